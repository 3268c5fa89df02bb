"""The README's examples, with the test's own folders and user in place of a server's."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support import write_tree

README = (Path(__file__).parents[2] / "README.md").read_text()


def save_files(home, section):
    """Save each block that starts with its path, and return the section's other blocks."""
    text = README.partition(f"# {section}\n")[2].partition("\n## ")[0]
    for theirs, ours in {
        "/srv/shop/.venv": sys.executable,
        "/etc/schedd": home.path,
        "/srv/shop": home.path / "shop",
        "/var/log": home.path / "log",
        "www-data": os.geteuid(),
        "every monday at 6am": "2099-01-05 06:00",  # no slot may fall in the test
    }.items():
        text = text.replace(theirs, str(ours))
    blocks = re.findall(r"(?s)```\w+\n(?:# (/\S+)\n)?(.*?)```", text)
    write_tree(home.path, {path: content for path, content in blocks if path})
    return [content for path, content in blocks if not path]


def test_the_first_job(home):
    [session] = save_files(home, "schedd")
    words = home.run("next", "backup").stdout.partition(" (")[0]
    assert words == "at 02:30 every day"
    assert words in session


def test_the_flow(home):
    save_files(home, "A flow")
    assert "`sudo schedd run-once sizes`" in README
    write_tree(home.path, {f"log/{n}.log": os.urandom(n * 200_000) for n in range(1, 5)})
    for log in home.path.glob("log/*"):
        with log.open() as file:
            os.fsync(file)  # some file systems count a file's blocks only then
    assert re.findall(r"(\d)\.log", home.run("run-once", "sizes").stdout) == ["4", "3", "2"]


def test_the_task(home):
    [application] = save_files(home, "A task")
    home.start()
    command = [sys.executable, "-c", application]
    assert subprocess.check_output(command, cwd=home.path / "shop", env=home.env) == b"600\n"
    assert application.endswith("# 600\n")
    assert home.wait_for("shop", "succeeded")
