"""docs/tutorial.md as it is written. The suite's own virtualenv stands in for the first block."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support import new_home, until

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


class Reader:
    """Types the page's blocks of commands in turn."""

    def __init__(self, home):
        self.home = home
        self.blocks = re.findall(r"(?s)```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", PAGE)
        self.env = home.env | {
            "HOME": str(home.path.parent),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }

    def skip(self):
        return self.blocks.pop(0)[0]

    def output(self, commands, status):
        script = ["sh", "-ec", f"umask 022; exec 2>&1\n{commands}"]
        done = subprocess.run(
            script, cwd=self.home.path, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout
        return " ".join(done.stdout.replace(self.env["HOME"], "/home/you").split())

    def type(self, *phrases, status=0):
        """The output is what the page shows. Where that has times, both hold the phrases."""
        commands, shown = self.blocks.pop(0)
        output, shown = self.output(commands, status), " ".join(shown.split())
        assert phrases or output == shown
        for phrase in phrases:
            assert phrase in shown
            assert phrase in output

    def look(self, *phrases):
        """As `type`, but asks again if the job happens to be in the middle of a run."""
        commands, shown = self.blocks.pop(0)
        assert all(phrase in " ".join(shown.split()) for phrase in phrases)

        def is_as_shown():
            output = self.output(commands, 0)
            return all(phrase in output for phrase in phrases)

        until(is_as_shown, f"{phrases} from {commands}", timeout=60)


@pytest.mark.slow
def test_the_page_as_it_is_written(scratch):
    with new_home(scratch / "tutorial") as home:
        reader = Reader(home)
        assert "pip install" in reader.skip()
        reader.type()
        reader.type()
        reader.type(status=1)
        reader.type("1 valid job, 0 errors, 0 warnings at 02:30 every day")
        reader.type()

        assert reader.skip().startswith("schedd daemon ")
        home.start()
        reader.type()
        home.wait_for("backup", "succeeded")
        reader.look("RUN TRIGGER WHEN STATE", "schedule", "succeeded")

        reader.type()
        home.wait_for("backup", "failed")
        reader.look("1 job, 1 failing", "Failing backup")
        reader.look("backup was due at", "exit status 2 (tar: Exiting with failure status")
        reader.look("err tar: notes: Cannot stat: No such file or directory", "schedd failed after")

        edits = len(home.events("job changed"))
        reader.type()
        until(lambda: len(home.events("job changed")) > edits, "the edit to take effect")
        reader.type("documents/ documents/monday.txt", "1 job, no trouble")
        assert home.json("status", "backup")["schedule"] == "30 2 * * *"

        assert reader.blocks == [("kill $!\n", "")]
        home.stop()
        home.await_runners()
        with tarfile.open(home.path / "backup.tar.gz") as backup:
            assert backup.extractfile("documents/monday.txt").read() == b"buy tea\n"
