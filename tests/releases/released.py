"""The code of 0.1.0, taken from this repository's history and run with today's libraries."""

import io
import json
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

from tests.support import need

COMMIT = "07a733c"


class Released:
    def __init__(self, folder):
        need(shutil.which("git"), "sudo apt install git")
        archive = subprocess.run(
            ["git", "archive", COMMIT, "schedd", "docs", "README.md"],
            cwd=Path(__file__).parents[2],
            capture_output=True,
        )
        need(archive.returncode == 0, f"run it in a full git clone, which has {COMMIT}")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)
            files.extractall(folder)
        self.folder = folder
        self.python = ["env", f"PYTHONPATH={folder}", sys.executable, "-P"]
        self.command = [*self.python, "-m", "schedd"]

    def start(self, home):
        home.start(self.command)
        assert format_of(home) == 1

    def run(self, home, *arguments, status=0):
        command = [*self.command, *map(str, arguments)]
        done = subprocess.run(command, env=home.env, capture_output=True, text=True, timeout=120)
        assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def json(self, home, *arguments, status=0):
        return json.loads(self.run(home, *arguments, "--json", status=status).stdout)


def stored(home, query):
    """Rows of the database as it is on disk, in whatever format."""
    with closing(sqlite3.connect(f"{home.instance.database.as_uri()}?mode=ro", uri=True)) as file:
        return file.execute(query).fetchall()


def format_of(home):
    return stored(home, "PRAGMA user_version")[0][0]
