import os
import pty
import random
import subprocess
import sys
from contextlib import suppress

import click
import pytest

from schedd.cli import COMMANDS, schedd
from schedd.cli.tables import table, width, wrap
from tests.support import SCHEDD

NASTY = "a\x1b[2J\x07\r\x9b\u202eb"


def on_terminal(home, *arguments, **variables):
    ours, theirs = pty.openpty()
    env = {**home.env, "TERM": "xterm", "NO_COLOR": "", **variables}
    output = b""
    with subprocess.Popen([*SCHEDD, *arguments], env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with suppress(OSError):
            while block := os.read(ours, 4096):
                output += block
    os.close(ours)
    return output.decode().replace("\r\n", "\n")


def test_widths():
    assert [width(text) for text in ("abc", "夜間", "e\u0301", "🚀")] == [3, 4, 1, 2]


@pytest.mark.parametrize("columns", [60, 80, 132])
def test_any_table_or_paragraph_fits(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    chance = random.Random(columns)

    def text():
        return "".join(chance.choices("abc 夜é\u0301\x1b\n", k=chance.choice([0, 3, 9, 30, 200])))

    for _ in range(300):
        rows = [[text() for _ in range(5)] for _ in range(3)]
        lines = table("ABCDE", rows, right=[2], elastic=chance.choice([None, 1]), indent=2)
        for line in map(click.unstyle, lines + wrap(text(), "  label ", most=3)):
            assert width(line) <= columns and line.isprintable()


def test_columns_line_up_and_names_stay_whole(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    rows = [["夜間", "x", "", "fits"], ["ab", "yy", "", "a remark that is too long to fit in"]]
    assert table((), rows) == ["夜間  x   fits", "ab    yy", f"    {rows[1][3]}"]
    name = "n" * 38
    assert table((), [[name, "12345", ""]]) == [name, f"{'':35}12345"]
    assert table((), [[name, "1", "note"]] + [["a", "2", "note"]] * 9)[-1] == f"a{'':25}2  note"


def test_nothing_from_a_job_steers_the_terminal_or_overflows_a_table(home):
    code = f"def gives(run): return {NASTY * 30!r}\ndef raises(): raise OSError({NASTY * 30!r})\n"
    (home.path / "tasks.py").write_text(code, encoding="utf-8")
    long = "夜間\u200b" + "x" * 60
    keys = {"workdir": str(home.path), "description": NASTY}
    home.write_job("gives", entrypoint="tasks:gives", args=[NASTY], **keys)
    home.write_job(long, entrypoint="tasks:raises", schedule=["0 0 1 1 *"] * 9, **keys)
    home.write_job("bad\x1b[2J", command="true")
    home.start()
    for job in ("gives", long):
        home.run("trigger", job, "--wait", status=None)
    home.ask("pause", job="gives", reason=NASTY)
    fitting = [["list"], ["history"], ["history", long], ["next"], ["why", long], ["why", "gives"]]
    fitting += [["status", "gives"]]
    for command in [*fitting, ["status"], ["status", long], ["logs", long], ["why", NASTY]]:
        lines = on_terminal(home, *command, NO_COLOR="1").split("\n")
        assert all(map(str.isprintable, lines)) and "Traceback" not in lines[0], command
        if command in fitting:
            assert all(width(line) <= 80 for line in lines if "warning" not in line), command
    assert "\\u591c" in home.run("list", env={**home.env, "PYTHONIOENCODING": "latin-1"}).stdout


def test_colour_is_only_for_a_terminal_that_wants_it(home):
    home.write_job("typo", comand="true")
    for command in ("list", "status", "check"):
        assert "\x1b[31m" in on_terminal(home, command)
        assert "\x1b" not in on_terminal(home, command, NO_COLOR="1")
        done = home.run(command, status=None)
        assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize("command", ["status", "history", "logs", "why", "next", "remove"])
def test_job_names_are_suggested_and_completed(home, command):
    for name in ("backup", "backfill", "mail"):
        home.write_job(name, command="true")
    assert 'Did you mean "backup"?' in home.run(command, "bakup", status=1).stderr
    assert "no job" in home.run(command, os.fsdecode(b"\xff"), status=1).stderr
    words = {"COMP_WORDS": f"schedd --home {home.path} {command} ba", "COMP_CWORD": "4"}
    offered = home.run(env={**os.environ, "_SCHEDD_COMPLETE": "bash_complete", **words}).stdout
    assert offered.split() == ["plain,backfill", "plain,backup"]


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("stauts", 'Did you mean "status"?'),
        ("ls", 'Did you mean "list"?'),
        ("list --home x", "schedd --home DIR list"),
    ],
)
def test_a_mistyped_command_gets_a_hint(home, typed, hint):
    assert hint in home.run(*typed.split(), status=2).stderr


def test_help_fits_and_has_examples():
    root = click.Context(schedd, info_name="schedd", terminal_width=80)
    overview = schedd.get_help(root)
    assert max(map(len, overview.split("\n"))) <= 80
    for name in COMMANDS:
        assert f"\n  {name} " in overview
        command = schedd.get_command(root, name)
        text = command.get_help(click.Context(command, root, name))
        assert "Example" in text and max(map(len, text.split("\n"))) <= 80, name


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [("--help", "schedd.instance"), ("status", "schedd.config"), ("history", "schedd.config")],
)
def test_quick_commands_import_little(home, command, unwanted):
    home.start()
    arguments = [sys.executable, "-X", "importtime", *SCHEDD[1:], command]
    imported = subprocess.run(arguments, env=home.env, capture_output=True, text=True).stderr
    assert "schedd.cli" in imported
    assert not [name for name in (unwanted, "croniter", "structlog") if name in imported]
