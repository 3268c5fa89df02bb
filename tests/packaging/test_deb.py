"""What the Debian package holds. tests/vm/test_deb.py installs it."""

import gzip
import importlib.metadata
import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from schedd.cli import COMMANDS
from schedd.config.job import Job
from schedd.config.settings import Settings, read_settings
from tests.packaging.building import CHECKOUT, build_deb, find_python
from tests.support import need_program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return build_deb(tmp_path_factory.mktemp("deb"))


@pytest.fixture(scope="module")
def root(package):
    subprocess.run(["dpkg-deb", "--extract", package, package.parent / "root"], check=True)
    return package.parent / "root"


def test_lintian_finds_no_error(package):
    need_program("lintian", "lintian")
    done = subprocess.run(["lintian", "--fail-on", "error", package], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_the_pins_meet_every_requirement_on_every_python(root, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "packaging")
    pins = runpy.run_path(str(CHECKOUT / "packaging/pins.py"))
    bundled = list(importlib.metadata.distributions(path=[str(root / "usr/lib/schedd")]))
    versions = {canonicalize_name(library.name): library.version for library in bundled}
    indirect = [Requirement(line) for library in bundled for line in library.requires or []]
    for wanted in filter(pins["is_needed"], pins["requirements"]() + indirect):
        version = versions.get(canonicalize_name(wanted.name))
        assert version and version in wanted.specifier, f"{wanted} is not met: run `make pins`"


@pytest.mark.parametrize("python", ["3.11", "3.13", "3.14"])
def test_the_bundle_is_pure_python_and_works_alone(root, python):
    assert not [path for path in root.rglob("*") if path.suffix in (".so", ".pyc")]
    script = (
        "import apprise, charset_normalizer, flask, markupsafe, redis, waitress, yaml\n"
        "assert yaml.safe_load('a: 1') == {'a': 1} and markupsafe.escape('<') == '&lt;'\n"
        "assert charset_normalizer.detect('déjà vu'.encode())['encoding'] == 'utf-8'\n"
        "assert apprise.Apprise().add('ntfy://localhost/topic')\n"
        "import schedd.cli; schedd.cli.schedd(['--help'])"
    )
    command = [find_python(python), "-BS", "-c", script]
    subprocess.run(command, cwd=root / "usr/lib/schedd", check=True)


def test_no_file_is_shipped_in_etc_so_an_upgrade_asks_nothing(root):
    assert [path for path in (root / "etc").rglob("*") if not path.is_dir()] == []


def test_the_package_holds_our_licence(root):
    notice = (root / "usr/share/doc/schedd/copyright").read_text()
    assert notice.startswith((CHECKOUT / "LICENSE").read_text())


def test_make_deb_installs_nothing_and_gives_the_same_bytes_with_no_network(package, tmp_path):
    def ignore(folder, names):
        at_top = ("dist", "state", "logs", "tests") if folder == str(CHECKOUT) else ()
        return shutil.ignore_patterns(".*", "__pycache__", *at_top)(folder, names)

    clone = shutil.copytree(CHECKOUT, tmp_path / "clone", symlinks=True, ignore=ignore)
    epoch = subprocess.check_output(["git", "log", "-1", "--format=%ct"], cwd=CHECKOUT, text=True)
    environment = {**os.environ, "SOURCE_DATE_EPOCH": epoch.strip()}
    environment |= {"TZ": "Asia/Tokyo", "LC_ALL": "C", "PIP_NO_INDEX": "1"}
    subprocess.run(["make", "deb"], cwd=clone, env=environment, umask=0o077, check=True)
    assert (clone / "dist" / package.name).read_bytes() == package.read_bytes()
    installed = {path.name.partition("-")[0] for path in clone.glob(".venv/lib/*/*/*.dist-info")}
    assert installed <= {"pip", "setuptools"}


def test_every_library_has_its_licence(root):
    notices = gzip.decompress((root / "usr/share/doc/schedd/bundled-licences.gz").read_bytes())
    pinned = (CHECKOUT / "packaging/libraries.txt").read_text().count("--hash=sha256:")
    assert len(re.findall(rb"\n={78}\n\S+-\d\S*\n={78}\n\n[^=]{100}", notices)) == pinned


@pytest.mark.parametrize(
    ("page", "terms"),
    [
        ("man1/schedd.1", [*(f"schedd {name} " for name in COMMANDS), "--json", "--home DIR"]),
        ("man5/schedd-job.5", [*Job.KEYS, 'Default: "1h".']),
        ("man5/schedd.toml.5", [*Settings.KEYS, "password_file"]),
    ],
)
def test_man_pages_render_cleanly_and_cover_everything(root, page, terms):
    need_program("man", "man-db")
    man = ["man", "--warnings", "--local-file", root / f"usr/share/man/{page}.gz"]
    done = subprocess.run(man, capture_output=True, text=True, env={"MANWIDTH": "1000"})
    assert done.stderr == ""
    assert [term for term in terms if term not in done.stdout] == []


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        (
            "bash",
            ". bash-completion/completions/schedd; COMP_WORDS=(schedd che); COMP_CWORD=1\n"
            "$(complete -p schedd | grep -o '_schedd\\w*') schedd; echo $COMPREPLY",
        ),
        ("fish", "source fish/vendor_completions.d/schedd.fish; complete -C 'schedd che'"),
        (
            "zsh",
            "fpath=(zsh/vendor-completions $fpath); autoload compinit; compinit -uD\n"
            "_describe() { print -l ${(P)3} }; words=(schedd che); CURRENT=2; $_comps[schedd]",
        ),
    ],
)
def test_each_shell_completes_a_command(root, tmp_path, shell, script):
    need_program(shell, shell)
    environment = {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}", "HOME": str(tmp_path)}
    done = subprocess.run(
        [shell, "-c", script], cwd=root / "usr/share", env=environment, capture_output=True
    )
    assert done.stdout.startswith(b"check"), done


def test_the_settings_file_sets_nothing_and_is_right_when_uncommented(root, tmp_path):
    shipped = root / "usr/share/schedd/schedd.toml"
    assert read_settings(str(shipped), check_trust=False).values == {}
    edited = tmp_path / "schedd.toml"
    edited.write_text(re.sub(r"(?m)^#(?=\S)", "", shipped.read_text()))
    settings = read_settings(str(edited), check_trust=False)
    assert len(settings.values) == len(Settings.KEYS)
    ages = ("history_max_age", "audit_max_age")
    for name in ("max_running", "history_max_runs", "history_max_size", *ages):
        assert getattr(settings, name) == getattr(Settings, name)


def test_the_schema_and_the_examples_are_shipped(root):
    schema = json.loads((root / "usr/share/schedd/job.schema.json").read_text())
    assert set(Job.KEYS) <= set(schema["properties"])
    assert list(root.glob("usr/share/doc/schedd/examples/*.toml"))


def test_the_whole_manual_is_shipped(root):
    for pattern in ("CHANGELOG.md", "docs/**/*.md", "docs/*.*", "docs/examples/**/*.toml"):
        expected = {file.relative_to(CHECKOUT) for file in CHECKOUT.glob(pattern)}
        shipped = root / "usr/share/doc/schedd"
        assert {file.relative_to(shipped) for file in shipped.glob(pattern)} == expected != set()
