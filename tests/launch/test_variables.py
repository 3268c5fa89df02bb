"""`env_file` and `secrets`: what they may hold, and with whose rights they are read."""

import os

import pytest

from schedd.errors import ScheddError
from schedd.launch import envfile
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
        ("OPTS=-v \\\n  --host=hunter2", "does not continue"),
        ("OPTS=a,\\\n  b=hunter2", "does not continue"),
        ("OPTS=hunter2 \\\nB=1", "does not continue"),
        ("--password=hunter2", "with a name"),
        ("A+=hunter2", "with a name"),
        ("A:=hunter2", "with a name"),
        (". /etc/hunter2", "list the other file"),
        ("source /etc/hunter2", "list the other file"),
        ("A='hunter2'x", "after the closing quote"),
    ],
)
def test_a_bad_line_is_named_and_not_shown(scratch, line, cause):
    with pytest.raises(ScheddError, match=f"line 3: .*{cause}") as caught:
        read_env_file(put(scratch, f"GOOD=1\n\n{line}\n"), ME)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("typed", "value", "reading"),
    [
        ("${HOST}/hunter2", "${HOST}/hunter2", "nothing is expanded"),
        ('"$(hunter2)"', "$(hunter2)", "nothing is expanded"),
        ("`hunter2`", "`hunter2`", "nothing is expanded"),
        ("~/hunter2", "~/hunter2", "nothing is expanded"),
        (r'"C:\new"', "C:\new", "line break"),
        (r'"hunter2\$"', r"hunter2\$", "keeps its backslash"),
        ('"hunter2\\\nx"', "hunter2\\\nx", "keeps its backslash"),
        ("C:\\\nB=1", "C:\\", "keeps its backslash"),
        (r"'\\hunter2'", r"\hunter2", "one backslash"),
        ("hunter2\u200b", "hunter2\u200b", "zero-width"),
        ("hunter2 #word", "hunter2", "ends before the #"),
        (" #hunter2", "", "ends before the #"),
        ('"a"#hunter2', "a", "ends before the #"),
        ('-p"hunter2"', '-p"hunter2"', "keeps its quotes"),
        ("hunter2; export A", "hunter2; export A", "rest of its line"),
        ("hunter2 B=2", "hunter2 B=2", "rest of its line"),
        ('"a\nB=hunter2"', "a\nB=hunter2", "still open"),
    ],
)
def test_a_line_that_others_read_differently_is_explained(typed, value, reading):
    text = f"GOOD=1\n\nA={typed}\n"
    assert envfile.parse("f", text)["A"] == value
    [warning] = envfile.ambiguities("f", text)
    assert warning.startswith("env_file f, line 3: A ") and reading in warning
    assert "hunter2" not in warning


@pytest.mark.parametrize(
    "line",
    [
        "A='${HOST} ~/ C:\\new #x'",
        'A="pass #word" # comment with $HOME and "quotes" \\',
        r'A="C:\\new"',
        "A=pass#word",
        "A=#fff",
        "A=it's 5$",
        "A=-Xmx1g -Dx=1",
        "spring.profiles-active=a;b",
        'A="-----BEGIN\nAB==\nCD=\n-----END"',
    ],
)
def test_a_plain_line_raises_no_doubt(line):
    assert not list(envfile.ambiguities("f", line))


def test_the_longest_variable_is_the_kernels(home):
    longest = 32 * os.sysconf("SC_PAGE_SIZE") - len("KEY=") - 1
    home.write_job("a", command='printf %s "$KEY" | wc -c', env={"KEY": "x" * longest})
    assert int(home.run("run-once", "a").stdout) == longest
    home.write_job("a", command="true", secrets={"KEY": put(home.path, "é" * (longest // 2 + 1))})
    assert "the variable KEY takes" in home.run("run-once", "a", status=1).stderr


def test_secrets_with_too_many_lines_to_mask_are_refused(home):
    home.write_job("a", command="true", secrets={"KEY": put(home.path, "a line of it\n" * 2001)})
    assert "the secrets have 2,001 lines" in home.run("run-once", "a", status=1).stderr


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
