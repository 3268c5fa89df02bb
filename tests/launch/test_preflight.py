"""`schedd check` names whatever makes every run fail, and nothing of a job that works."""

import json
import os
import random
import subprocess
import sys
import venv

import pytest
from click.testing import CliRunner

from schedd.cli import schedd
from schedd.launch import preflight, syntax
from tests.hanging import dead_mount, private_mounts
from tests.support import need_root

FILES = {
    "bad.env": "A=1\n. /etc/x\n",
    "doubtful.env": "A=${HOST}\n",
    "path.env": "PATH={home}/bin:/usr/bin:/bin\n",
    "empty": "",
    "long": "x" * 200_000,
    "bin/good": "#!/usr/bin/env sh\ntouch {home}/ran\n",
    "bin/bare": "true\n",
    "bin/windows": "#!/bin/sh\r\ntrue\r\n",
    "bin/orphan": "#!/no/such\n",
    "bin/envious": "#!/usr/bin/env no-such\n",
    "bin/option": "#!/bin/sh -e\r\ntrue\r\n",
    "bin/two-words": "#!/usr/bin/env sh -e\n",
    "bin/unclosed": "#!/bin/sh\nif true; then\n",
    "bin/archive": "#!/bin/sh\nexit 0\n) (\n",
    "bin/needy": f"#!{sys.executable}\nimport no_such\n",
    "shop/__init__.py": "open('{home}/ran', 'w')\n",
    "shop/tasks.py": "def main(): pass\n",
}
PYTHON = {"command": None, "workdir": ".."}
ON_4K_PAGES = pytest.mark.skipif(os.sysconf("SC_PAGE_SIZE") > 4096, reason="the limit is higher")


@pytest.fixture
def check(home):
    for name, text in FILES.items():
        (path := home.path / name).parent.mkdir(exist_ok=True, mode=0o755)
        path.write_bytes(text.replace("{home}", str(home.path)).encode())
        path.chmod(0o755 if name.startswith("bin/") else 0o644)

    def findings(**keys):
        keys = {"command": "true", "workdir": "..", **keys}
        home.write_job("a", **{key: value for key, value in keys.items() if value is not None})
        done = CliRunner().invoke(schedd, ["check", "--json"], env=home.env, catch_exceptions=False)
        report = json.loads(done.stdout)
        assert done.exit_code == bool(report["errors"]) and not (home.path / "ran").exists()
        return [
            f"{kind}: {it['message']}" for kind in ("errors", "warnings") for it in report[kind]
        ]

    return findings


@pytest.mark.parametrize(
    ("keys", "level", "cause"),
    [
        ({"user": "no-such-user"}, "warning", "there is no user"),
        ({"group": "no-such-group"}, "warning", "there is no group"),
        ({"workdir": "/no/such"}, "warning", "no folder /no/such"),
        ({"workdir": "/etc/passwd"}, "warning", "no folder /etc/passwd"),
        ({"env_file": "/no/such"}, "warning", "does not exist"),
        ({"env_file": "../bad.env"}, "error", "bad.env, line 2"),
        ({"env_file": "/etc"}, "error", "regular file"),
        ({"secrets": {"A": "/no/such"}}, "warning", "does not exist"),
        ({"secrets": {"A": "../empty"}}, "error", "is empty"),
        pytest.param({"secrets": {"A": "../long"}}, "error", "variable A", marks=ON_4K_PAGES),
        pytest.param({"env": {"A": FILES["long"]}}, "error", "variable A", marks=ON_4K_PAGES),
        pytest.param({"command": f": {FILES['long']}"}, "error", "command", marks=ON_4K_PAGES),
        pytest.param({"command": ["ls", FILES["long"]]}, "error", "argument", marks=ON_4K_PAGES),
        ({"python": "/etc"}, "warning", "no interpreter at /etc/bin/python"),
        ({"shell": "/no/such"}, "warning", "shell: the program /no/such does not exist"),
        ({"command": ["/etc/passwd"]}, "warning", "not executable"),
        ({"command": ["/etc"]}, "warning", "not a file"),
        ({"command": "./no-such -x"}, "warning", "/./no-such does not exist"),
        ({"command": "ls", "env": {"PATH": "/none"}}, "warning", 'no program "ls"'),
        ({"command": "none", "env_file": "../path.env"}, "warning", 'no program "none"'),
        ({"command": ["bin/bare"]}, "warning", "#!/bin/sh"),
        ({"command": "bin/windows"}, "warning", "Windows line ends"),
        ({"command": "bin/orphan"}, "warning", "/no/such does not exist"),
        ({"command": "bin/envious"}, "warning", 'no program "no-such"'),
        ({"command": ["bin/option"]}, "warning", "Windows line ends"),
        ({"command": "sh bin/windows"}, "warning", "Windows line ends"),
        ({"command": "bin/unclosed"}, "warning", "cannot read"),
        ({"command": "sh gone.sh -x >out"}, "warning", "gone.sh does not exist"),
        ({"command": [sys.executable, "-u", "gone.py"]}, "warning", "gone.py does not exist"),
        ({"command": [sys.executable, "-m", "gone"]}, "warning", 'no module "gone"'),
        ({"command": "bin/needy"}, "warning", 'line 2: there is no module "no_such"'),
        ({"only_if": "bin/needy"}, "warning", "only_if: "),
        ({"only_if": "no-such -x"}, "warning", 'only_if: there is no program "no-such"'),
        ({"command": "touch ran; echo 'open"}, "warning", "cannot read it"),
        ({"shell": "bash -eo pipefial"}, "warning", "shell: bash refuses its options"),
        ({"command": "ls <(touch ran)"}, "warning", "cannot read it"),
        (PYTHON | {"entrypoint": "no_such:main"}, "warning", 'no module "no_such"'),
        (PYTHON | {"entrypoint": "shop.task.main"}, "warning", 'no module "shop.task"'),
    ],
)
def test_what_fails_a_run_is_found(home, check, keys, level, cause):
    if "<(" in str(keys) and "bash" in os.path.realpath("/bin/sh"):
        pytest.skip("this host's sh is bash")
    [finding] = check(**keys)
    assert finding.startswith(level) and cause in finding
    assert home.run("run-once", "a", status=None).returncode


@pytest.mark.parametrize(
    "keys",
    [
        *(
            {"command": it}
            for it in ("cd / && x", "A=1 x", "$X", "if x; then y; fi", "f () { x; }")
        ),
        {"command": "bin/bare"},
        {"command": "bin/archive"},
        *({"command": it} for it in ("sh $X", "sh -c x", "sh <x", "sh 2>x", "sh x*", "bash good")),
        {"command": "echo $(touch ran)"},
        {"command": ["good"], "env_file": "../path.env"},
        {"command": "cat <(bin/good)", "shell": "bash"},
        {"command": "print(')", "shell": sys.executable},
        PYTHON | {"entrypoint": "shop.tasks:main"},
        PYTHON | {"entrypoint": "tasks.main", "env": {"PYTHONPATH": "shop"}},
        PYTHON | {"entrypoint": "click.testing:main"},
        PYTHON | {"entrypoint": "os.path:exists"},
    ],
)
def test_what_may_work_is_left_alone(check, keys):
    assert check(**keys) == []


def test_no_command_is_taken_for_plain_that_the_shell_refuses():
    parts = ["a", " ", " ", "'", '"', "$", ">", "<", "&", "|", ";", "2", "fi", "=", "`", "(", "\\"]
    draw = random.Random(1)
    scripts = {"".join(draw.choices(parts, k=draw.randint(2, 9))) for _ in range(3000)}
    plain = [it for it in scripts if syntax._PLAIN.fullmatch(it) and not syntax._KEYWORD.search(it)]
    assert len(plain) > 100
    subprocess.run(["sh", "-n"], input="\n".join(plain), text=True, check=True)


def test_env_takes_the_rest_of_a_first_line_as_one_name(check):
    [finding] = check(command="bin/two-words")
    assert 'no program "sh -e"' in finding


def test_one_check_finds_every_cause(check):
    found = check(
        env_file=["../bad.env", "../doubtful.env"],
        secrets={"A": "../empty"},
        enqueue_users="no-such-user",
        workdir="/no/such",
    )
    causes = ["line 2", "is empty", "enqueue_users", "nothing is expanded", "no folder"]
    assert all(cause in finding for cause, finding in zip(causes, found, strict=True))


def test_a_blank_beside_a_secret_is_pointed_out(home, check):
    (home.path / "pasted").write_text("hunter2 \n")
    [finding] = check(secrets={"A": "../pasted"})
    assert "with a blank" in finding and "hunter2" not in finding


def test_the_whole_environment_has_a_limit(home, check):
    (home.path / "part").write_text("x" * 100_000)
    [finding] = check(secrets={f"A{n}": "../part" for n in range(70)})
    assert finding.startswith("errors: the variables and the command take")


def test_a_module_is_looked_for_in_the_jobs_virtualenv(home, check):
    venv.create(home.path / "venv", symlinks=True)
    keys = PYTHON | {"entrypoint": "extra:main", "python": "../venv"}
    assert 'no module "extra"' in check(**keys)[0]
    (next(home.path.glob("venv/lib/*/site-packages")) / "extra.py").write_text("main = print")
    assert check(**keys) == []


def test_limits_need_a_controller_and_systemd(check, monkeypatch):
    monkeypatch.setattr(preflight, "_cgroup_controllers", lambda: ["cpu"])
    monkeypatch.setattr(preflight.scope, "scope_command", lambda unit: None)
    memory, cpu = check(memory_max="1GB", cpu_max=1)
    assert "no cgroup v2 memory controller" in memory and "no systemd" in cpu


def test_paths_are_judged_with_the_rights_of_the_jobs_user(home, check):
    need_root()
    assert check(user="nobody", command="bin/good") == []
    (home.path / "bin/good").chmod(0o700)
    assert "nobody has no permission" in check(user="nobody", command="bin/good")[0]
    (home.path / "shop").chmod(0o700)
    assert "workdir: nobody has no permission" in check(user="nobody", workdir="../shop")[0]
    assert "no module" in check(user="nobody", **PYTHON, entrypoint="shop.tasks:main")[-1]
    os.chown(home.path / "path.env", 65534, -1)
    assert "not trusted" in check(env_file="../path.env")[0]


def test_a_daemon_that_is_not_root_cannot_do_everything(home, check):
    need_root()
    home.instance.state.mkdir()
    os.chown(home.instance.state, 65534, -1)
    (home.path / "path.env").chmod(0o600)
    assert "only root can change them" in check(user="daemon")[0]
    assert "only root can go below 0" in check(nice=-1)[0]
    assert "Permission denied for nobody" in check(env_file="../path.env")[0]


@pytest.mark.slow
def test_a_dead_mount_is_waited_for_once(home, scratch):
    with private_mounts(), dead_mount(scratch / "dead") as dead:
        jobs = [
            {"workdir": str(dead)},
            {"env_file": f"{dead}/env"},
            {"secrets": {"A": f"{dead}/secret"}},
            {"python": str(dead)},
            {"shell": f"{dead}/sh"},
            {"command": f"{dead}/work"},
            {"env": {"PATH": f"{dead}:/bin"}},
            {"command": None, "entrypoint": "a:b", "env": {"PYTHONPATH": str(dead)}},
        ]
        for number, keys in enumerate(jobs):
            keys = {"command": "ls", "timeout": "1s", **keys}
            home.write_job(f"j{number}", **{key: it for key, it in keys.items() if it})
        messages = [warning["message"] for warning in home.json("check")["warnings"]]
    assert len(messages) == len(jobs) and all("did not answer" in it for it in messages)
    assert sum("was not tried" in it for it in messages) == len(jobs) - 1
