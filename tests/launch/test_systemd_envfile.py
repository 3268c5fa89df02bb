"""`systemd_env_file`. tests/vm/test_timers.py compares its reading with systemd's own."""

import pytest

from schedd.launch.systemd_envfile import parse

READINGS = [
    ("A=two  words # no comment  \n", {"A": "two  words # no comment"}),
    ("; A=1\n  # B=2\nexport C=3\nno assignment\n1D=4\n=5\n E = 6", {"E": "6"}),
    ("A=one \\\n  two\nB=a\\ \\\\b\\n\\ \n", {"A": "one   two", "B": "a \\bn "}),
    ("A='a\\\nb' \"\\$\\n\\\"\\\nc\" d'e'\n", {"A": "a\\\nb$\\n\"cd'e'"}),
    ("A=\r\nB=$HOME\r\nB=${B}x\r\n", {"A": "", "B": "${B}x"}),
    ("#A=1 \\\nB=2\nC='open\nD=3", {"C": "open\nD=3"}),
]


@pytest.mark.parametrize(("text", "expected"), READINGS)
def test_a_file_is_read_as_systemd_reads_it(text, expected):
    assert parse(text) == expected


def test_the_files_go_over_env_and_one_may_be_missing(home):
    (first := home.path / "first").write_text("A=file # too\n")
    first.chmod(0o600)
    files = [str(first), f"-{home.path}/second"]
    home.write_job("job", command='echo "$A/$B"', env={"A": "a", "B": "b"}, systemd_env_file=files)
    assert home.run("run-once", "job").stdout == "file # too/b\n"
    first.rename(home.path / "second")
    assert (
        f"systemd_env_file {first}: No such file" in home.run("run-once", "job", status=None).stderr
    )
    [warning] = home.json("check")["warnings"]
    assert warning["message"] == f"systemd_env_file {first} does not exist"
