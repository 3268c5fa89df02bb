"""A system that lacks something is refused at the start, with the cause."""

import subprocess
import sys

import pytest

from tests.support import SCHEDD

# A table of that name hides the function.
NO_JSON = """
connect = sqlite3.connect
def without_json(*arguments):
    database = connect(*arguments)
    database.execute("CREATE TABLE json_each (value)")
    return database
sqlite3.connect = without_json
"""


def changed(change):
    imports = "import ctypes, sqlite3, schedd.cli; from schedd.system import kernel"
    return [sys.executable, "-c", f"{imports}\n{change}\nschedd.cli.main()"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["setarch", "--uname-2.6", *SCHEDD], "needs Linux 3.17 or later, and found 2.6."),
        (changed("sqlite3.sqlite_version = '3.7.17'"), "or later, and found 3.7.17"),
        (changed(NO_JSON), "JSON functions"),
        (
            changed("kernel._libc.memfd_create = lambda *_: (ctypes.set_errno(1), -1)[1]"),
            "memfd_create, which fails here: [Errno 1] Operation not permitted",
        ),
    ],
    ids=["kernel", "sqlite", "json", "seccomp"],
)
def test_the_daemon_names_what_is_missing_and_writes_nothing(home, command, words):
    done = subprocess.run(
        [*command, "daemon"], env=home.env, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr
    assert not home.instance.state.exists()
