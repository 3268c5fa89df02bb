"""`schedd check` finds Python code that fails every run, without running it. Real runs judge."""

import json
import shutil
import subprocess
import sys
import venv

import pytest
from click.testing import CliRunner

from schedd.cli import schedd
from schedd.launch import python_files
from schedd.launch.accounts import look_up
from tests.support import need_root

MAIN = "def main(): pass\n"
ADDS_LIB = "import sys\nsys.path.append('lib')"
DASH_M = {"entrypoint": None, "command": [sys.executable, "-B", "-m", "m"]}
TASKS = {"entrypoint": None, "tasks": "m", "data": {"task": "m.main"}}
TASK = "import schedd\nNAME = 'a'\n@schedd.task(job={})\ndef {}(): pass\n"
# The source of m.py, or several files; what check must say; and any keys but the usual.
FAILING = [
    ("def mian(): pass", 'has no "main". Did you mean "mian"'),
    ("def other():\n    def main(): pass", 'has no "main"'),
    ("class A:\n    def main(self): pass", 'has no "main"'),
    ("main = 3", "is not a function: it is of the type int"),
    (f"{MAIN}main = None", "is not a function: it is None"),
    ("jobs = {}\nmain = jobs", "is of the type dict"),
    ({"m/__init__.py": "", "m/main.py": MAIN}, "it is a module"),
    ("class A:\n    def run(): pass", 'class A in', {"entrypoint": "m:A.go"}),
    ("def main(a, b): pass", "needs (a, b)"),
    ("async def main(run, *, day): pass", "needs (run, day)"),
    ("main = lambda a, b: 0", "needs (a, b)"),
    ("class main:\n    def __init__(self, a, b): pass", "needs (a, b)"),
    ("class A:\n    def go(self, run): pass", "needs (self, run)", {"entrypoint": "m:A.go"}),
    ({"m.py": "from n import f as main", "n.py": "def f(a, b): pass"}, "needs (a, b)"),
    (f"from contextlib import contextmanager\n@contextmanager\n{MAIN}", "context manager"),
    ("def main(:", "m.py, line 1: "),
    (f"{MAIN}return", "line 2: 'return' outside function"),
    ({"m.py": f"import n\n{MAIN}", "n.py": "\nprint 1"}, "n.py, line 2: "),
    ({"m/__init__.py": "(", "m/n.py": MAIN}, "__init__.py, line 1", {"entrypoint": "m.n:main"}),
    (f"print()\nimport os, no_such\n{MAIN}", 'line 2: there is no module "no_such"'),
    ("def main():\n    from no_such.a import b", 'no module "no_such.a"'),
    ({"m/__init__.py": f"from .gone import x\n{MAIN}"}, 'no module "m.gone"'),
    ({"m.py": f"from n import gone\n{MAIN}", "n.py": "x = 1"}, 'n.py has no "gone"'),
    ({"m.py": f"from n import gone\n{MAIN}", "n/a.py": ""}, 'n has no "gone"'),
    (f"from . import n\n{MAIN}", "relative import"),
    (f"HOME = os.environ['HOME']\n{MAIN}", 'the name "os" is not defined'),
    ("def main():\n    return prnit(1)", 'line 2: the name "prnit"'),
    (f"{MAIN}raise RuntimeError('no')", "it raises RuntimeError"),
    ({"time.py": MAIN}, "Python has its own time", {"entrypoint": "time:main"}),
    ("import no_such", "tasks: ", {"entrypoint": None, "tasks": ["json", "m"]}),
    ({"m.py": f"try: import p\nexcept Exception: pass\nimport n\n{MAIN}", "p.py": "import gone"},
     'line 3: there is no module "n"'),
    ({"m.py": f"import n, p\n{MAIN}", "p.py": ADDS_LIB, "lib/n.py": ""}, 'no module "n"'),
    ({"m/__init__.py": ""}, "no __main__.py", DASH_M),
    ({"m/__init__.py": "", "m/__main__.py": "from . import gone"}, 'has no "gone"', DASH_M),
    (TASK.format("'b'", "main"), 'no task names the job "a": one has job="b"', TASKS),
]  # fmt: skip
WORKING = [
    (TASK.format("'b'", "other") + TASK.format("'a'", "main"), TASKS),
    (TASK.format("'b'", "other") + TASK.format("NAME", "main"), TASKS),
    ({"m.py": "from n import *", "n.py": MAIN},),
    ({"m.py": "main = 1\nfrom n import *", "n.py": MAIN},),
    ("def __getattr__(name): return print",),
    ("globals()['main'] = print",),
    ("exec('main = print')",),
    ("vars().update(main=print)",),
    ("import sys\nsetattr(sys.modules[__name__], 'main', print)",),
    ("main = None\ndef set_up():\n    global main\n    main = print\nset_up()",),
    ("main = None\nif True:\n    main = print",),
    ("try:\n    from no_such import main\nexcept ImportError:\n    main = print",),
    ("for main in [print]: pass",),
    ("a, main = 1, print",),
    ("(main := print)",),
    ("def bare(f): return lambda: 0\n@bare\ndef main(a, b): pass",),
    ("import functools\ndef main(a, b): pass\nmain = functools.partial(main, 1, 2)",),
    ("def main(run, day=1, *more, key=2): pass",),
    ("def main(a=1, b=2): pass",),
    ("def main():\n    if True: return\n    import no_such",),
    ("import sys\ndef main():\n    sys.exit(0)\n    no_such()",),
    (f"import typing\nif typing.TYPE_CHECKING:\n    import no_such\n{MAIN}",),
    (f"x = 1 or no_such\ny = lambda: no_such\nz = __file__\n{MAIN}",),
    (f"import os.path, click.core\nfrom click import Group\n{MAIN}",),
    ({"m.py": f"import sys\nsys.path.append('lib')\nimport n\n{MAIN}", "lib/n.py": ""},),
    ({"m.py": f"import p, n\n{MAIN}", "p.py": "from sys import path\npath += ['lib']",
      "lib/n.py": ""},),
    ({"m.py": "import n\n@n.as_main\ndef f(): pass",
      "n.py": "def as_main(f): f.__globals__['main'] = f"},),
    ({"m.py": "import n", "n.py": "import m\nm.main = print"},),
    ({"m.py": f"import n\nshout()\n{MAIN}", "n.py": "import builtins\nbuiltins.shout = print"},),
    ({"m/__init__.py": "from .main import main", "m/main.py": MAIN},),
    ({"m/__init__.py": "from . import n", "m/n.py": MAIN}, {"entrypoint": "m:n.main"}),
    ({"m/n.py": f"from . import o\n{MAIN}", "m/o.py": ""}, {"entrypoint": "m.n.main"}),
    ({"m.py": f"import click.core\n{MAIN}", "click/notes.txt": ""},),
    ("class A:\n    @classmethod\n    def go(cls, run): pass", {"entrypoint": "m:A.go"}),
    ("class B:\n    go = print\nclass A(B): pass", {"entrypoint": "m:A.go"}),
    ("class A: pass\nA.go = print", {"entrypoint": "m:A.go"}),
    ("class A:\n    def go(self, run): pass\na = A()", {"entrypoint": "m:a.go"}),
    ({"m.py": f"try: import p\nexcept ImportError: pass\nimport n\n{MAIN}", "p.py": ADDS_LIB,
      "lib/n.py": ""},),
    ({"m.py": "def set_up():\n    from p import q\ndef main():\n    set_up()\n    import n",
      "p/q.py": "import r", "r.py": ADDS_LIB, "lib/n.py": ""},),
    ({"m.py": f"if True: import n\nshout()\n{MAIN}",
      "n.py": "import builtins\nbuiltins.shout = print"},),
    ({"m/__init__.py": "from .n import x\ndef main(): print(n.x)", "m/n.py": "x = 1"},),
    ({"m/__init__.py": "", "m/__main__.py": "from . import n", "m/n.py": ""}, DASH_M),
    (f"\ufeff'\\d'\r\n{MAIN}",),
]  # fmt: skip


def write(home, files, keys=()):
    for name, text in ({"m.py": files} if isinstance(files, str) else files).items():
        (path := home.path / "app" / name).parent.mkdir(exist_ok=True, parents=True)
        path.write_text(text)
    keys = {"entrypoint": "m:main", "workdir": "../app", **dict(keys)}
    home.write_job("a", **{key: value for key, value in keys.items() if value})


def warnings(home):
    done = CliRunner().invoke(schedd, ["check", "--json"], env=home.env, catch_exceptions=False)
    report = json.loads(done.stdout)
    assert not report["errors"] and not list(home.path.glob("app/**/__pycache__"))
    return [it["message"] for it in report["warnings"]]


@pytest.mark.parametrize("case", FAILING, ids=lambda case: case[1])
def test_what_fails_every_run_is_found(home, case):
    write(home, case[0], *case[2:])
    [warning] = warnings(home)
    assert case[1] in warning


@pytest.mark.parametrize("case", WORKING, ids=range(len(WORKING)))
def test_what_is_made_as_the_code_runs_is_left_alone(home, case):
    write(home, *case)
    assert warnings(home) == []


@pytest.mark.slow
def test_real_runs_agree(home):
    cases = [(True, it[0], *it[2:]) for it in FAILING] + [(False, *it) for it in WORKING]
    for fails, *case in cases:
        write(home, *case)
        assert bool(home.run("run-once", "a", status=None).returncode) == fails, case
        shutil.rmtree(home.path / "app")


def test_django_and_its_settings_are_looked_for(home):
    venv.create(home.path / "venv", symlinks=True)

    def found(files):
        write(home, {"m.py": MAIN, **files}, {"django": "conf", "python": "../venv"})
        return "".join(warnings(home))

    assert 'django: there is no module "django"' in found({})
    assert 'django: there is no module "conf"' in found({"django.py": ""})
    assert 'no module "environ"' in found({"conf.py": "import environ"})
    apps = "INSTALLED_APPS = ['django.contrib.auth', 'gone.apps.A']"
    assert 'INSTALLED_APPS of conf: there is no module "gone"' in found({"conf.py": apps})
    assert not found({"conf.py": f"{apps}\nINSTALLED_APPS.pop()"})
    for app in ("shop", "shop.apps.Shop"):
        files = {"conf.py": f"INSTALLED_APPS = ['{app}']", "shop/apps.py": "class Shop: pass"}
        assert not found({**files, "shop/models.py": ""})
        assert 'models.py, line 1: there is no module "gone"' in found(
            {"shop/models.py": "import gone"}
        )


def test_an_import_hook_is_not_run_and_may_supply_anything(home):
    venv.create(home.path / "venv", symlinks=True)
    site = next(home.path.glob("venv/lib/*/site-packages"))
    write(home, f"import click\n{MAIN}", {"python": "../venv"})
    assert 'no module "click"' in warnings(home)[0]
    (site / "hook.pth").write_text(f"import os; os.mkdir('{home.path}/ran')\n")
    assert warnings(home) == [] and not (home.path / "ran").exists()
    write(home, "import click", {"python": "../venv"})
    assert 'has no "main"' in warnings(home)[0]


@pytest.mark.parametrize("line", ["{app}", "import __editable___m_finder"])
def test_an_editable_install_is_followed(home, line):
    venv.create(home.path / "venv", symlinks=True)
    site, app = next(home.path.glob("venv/lib/*/site-packages")), home.path / "app"
    (site / "m.pth").write_text(line.format(app=app))
    (site / "__editable___m_finder.py").write_text(f"MAPPING = {{'m': '{app}/m'}}")
    write(home, {"m/__init__.py": f"import gone\n{MAIN}"}, {"python": "../venv", "workdir": "/"})
    assert 'line 1: there is no module "gone"' in warnings(home)[0]


def test_a_wrapper_is_not_run_and_may_be_any_python(home):
    (wrapper := home.path / "python3").write_text(f"#!/bin/sh\nmkdir {home.path}/ran\n")
    wrapper.chmod(0o755)
    write(home, {"m.py": f"import gone, n\n{MAIN}", "n.py": "new syntax"}, {"python": str(wrapper)})
    assert warnings(home) == [] and not (home.path / "ran").exists()


def test_another_version_judges_its_own_syntax_and_not_as_root(scratch):
    need_root()
    (other := scratch / "python").write_text('#!/bin/sh\n! grep -q bad || echo "7 as $(id -u)"')
    other.chmod(0o755)
    arguments = str(module := scratch / "m.py"), look_up(None, None), str(other), 99
    module.write_text("new syntax")
    assert python_files.outline(*arguments).syntax_error is None
    module.write_text("bad syntax")
    assert python_files.outline(*arguments).syntax_error[:2] == (7, "as 65534")
    command = [sys.executable, "-I", "-S", "-c", python_files._COMPILE]
    assert subprocess.check_output(command, input=b"\nreturn").startswith(b"2 'return'")


def test_endless_and_huge_code_is_given_up(home):
    files = {f"n{it}.py": f"import n{it + 1}" for it in range(400)}
    files |= {"deep.py": "x = 1" + "+1" * 50_000, "huge.py": "x = 1\n" * 200_000}
    files |= {"m.py": "import n0, deep, huge\nfrom o import main", "o.py": "from m import main"}
    write(home, files)
    assert warnings(home) == []
