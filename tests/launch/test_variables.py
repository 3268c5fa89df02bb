"""`env_file` and `secrets`: what they may hold, and with whose rights they are read."""

import os

import pytest

from schedd.errors import ScheddError
from schedd.launch.accounts import Account, look_up
from schedd.launch.variables import read_env_file, read_secret
from tests.support import need_root

ME = look_up(None, None)
OTHER = Account("other", 61001, 61001, [61001, 61002], "/")
READERS = pytest.mark.parametrize("read", [read_env_file, read_secret])

TEXT = """# comment

PLAIN=two words # comment
export QUOTED = "héllo 日本"
LITERAL='a$b#c'
UNEXPANDED=$HOME/${PLAIN}
LINES="one
two"
CURLY="“kept”"
EMPTY=
"""
VARIABLES = {
    "PLAIN": "two words",
    "QUOTED": "héllo 日本",
    "LITERAL": "a$b#c",
    "UNEXPANDED": "$HOME/${PLAIN}",
    "LINES": "one\ntwo",
    "CURLY": "“kept”",
    "EMPTY": "",
}


def put(folder, content, mode=0o600, owner=-1, group=-1):
    path = folder / "file"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)
    os.chown(path, owner, group)
    return str(path)


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_they_are_saved(scratch, start, newline):
    for text in (TEXT, TEXT.rstrip()):
        assert read_env_file(put(scratch, start + text.replace("\n", newline)), ME) == VARIABLES
    assert read_secret(put(scratch, f"{start} pass wörd {newline}"), ME) == " pass wörd "


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("hunter2", "NAME=value"),
        ("A: hunter2", "NAME=value"),
        ('A="hunter2', "NAME=value"),
        ("A\u200b=hunter2", "invisible"),
        ("\ufeffA=hunter2", "invisible"),
        ("A=“hunter2”", "curly"),
    ],
)
def test_a_bad_line_is_named_and_not_shown(scratch, line, cause):
    with pytest.raises(ScheddError, match=f"line 3: .*{cause}") as caught:
        read_env_file(put(scratch, f"GOOD=1\n\n{line}\n"), ME)
    assert "hunter2" not in str(caught.value)


@READERS
def test_files_that_cannot_be_used(scratch, read):
    contents = {"A=b".encode("utf-16"): "not UTF-8", b"A=\0": "NUL", b"#" * 2**21: "1 MiB"}
    for content, cause in contents.items():
        with pytest.raises(ScheddError, match=cause):
            read(put(scratch, content), ME)
    os.mkfifo(scratch / "pipe", 0o600)
    for name, cause in (("pipe", "regular file"), (".", "regular file"), ("none", "No such file")):
        with pytest.raises(ScheddError, match=cause):
            read(str(scratch / name), ME)


def test_an_empty_secret_is_a_mistake(scratch):
    with pytest.raises(ScheddError, match="is empty"):
        read_secret(put(scratch, "\n"), ME)


@READERS
def test_roots_rights_are_lent_only_for_a_path_that_root_controls(scratch, read):
    need_root()
    groups = os.getgroups()
    private = put(scratch, "A=1")
    assert read(private, OTHER)
    theirs = scratch / "theirs"
    theirs.mkdir()
    os.chown(theirs, OTHER.uid, -1)
    (theirs / "symbolic").symlink_to(private)
    os.link(private, theirs / "hard")
    os.chmod(private, 0o640)  # nor does root's group count
    for name in ("symbolic", "hard"):
        with pytest.raises(ScheddError, match="Permission denied as other"):
            read(str(theirs / name), OTHER)
    assert read(put(theirs, "A=1", owner=OTHER.uid), OTHER)
    assert read(put(theirs, "A=1", 0o640, owner=0, group=OTHER.groups[1]), OTHER)
    assert os.getgroups() == groups and read(private, ME)


def test_root_takes_no_variables_from_a_file_that_another_can_write(scratch):
    need_root()
    with pytest.raises(ScheddError, match=r"not trusted.*chown root"):
        read_env_file(put(scratch, "LD_PRELOAD=x", owner=OTHER.uid), ME)
    with pytest.raises(ScheddError, match=r"not trusted.*chmod go-w"):
        read_env_file(put(scratch, "LD_PRELOAD=x", 0o666, owner=0), ME)
