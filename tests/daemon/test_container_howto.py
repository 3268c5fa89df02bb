"""docs/howto/container.md. A PID namespace stands in for Docker, and this checkout for pip.

This is the quick check. tests/vm/test_docker.py runs the page on a real engine.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.daemon.test_container import CONTAINER, children, namespaces  # noqa: F401
from tests.support import lines_of, until

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/howto/container.md").read_text()


class Docker:
    def __init__(self, home, context):
        self.home, self.context = home, context
        self.env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        self.output = context / "stdout"

    def shell(self, line):
        done = subprocess.run(line, shell=True, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, (line, done.stdout, done.stderr)
        return done.stdout

    def build(self, *_):
        recipe = (self.context / "Dockerfile").read_text()
        for line in recipe.replace("/srv/schedd", str(self.home.path)).splitlines():
            word, rest = line.split(" ", 1)
            if word == "FROM" or ".whl" in rest:
                continue
            if word == "COPY":
                self.shell(f"cd {self.context} && cp -rT {rest}")
            elif word == "ENV":
                self.env.update([rest.split("=")])
            elif word == "RUN":
                self.shell(rest)
            else:
                *self.program, _ = json.loads(rest)

    def run(self, *words):
        variable = dict([words[words.index("-e") + 1].split("=")])
        with self.output.open("w") as output:
            self.home.start([*CONTAINER, *self.program], env=self.env | variable, stdout=output)

    def exec(self, name, *command):
        return self.shell(shlex.join(command))

    def logs(self, name):
        until(lambda: "succeeded" in self.output.read_text())
        return lines_of(self.output)

    def stop(self, name):
        os.kill(children(self.home.daemon.pid)[0], signal.SIGTERM)
        assert self.home.daemon.wait(60) == 0

    def rm(self, name):
        shutil.rmtree(self.home.instance.logs)


def test_the_page_as_written(home, tmp_path):
    for name, text in re.findall(r"^`([\w./]+)` [^\n]*\n\n```\w+\n(.*?)```", PAGE, re.S | re.M):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        # Its one slot a day must not fall in the test.
        (tmp_path / name).write_text(text.replace("every day at 06:00", "2099-01-01 06:00"))
    docker = Docker(home, tmp_path)
    first, second = (
        [getattr(docker, it[1])(*it[2:]) for it in map(shlex.split, block.splitlines())]
        for block in re.findall(r"```sh\n(.*?)```", PAGE, re.S)
    )
    assert re.fullmatch(r"report \S+ 1 schedd started \(attempt 1, pid \d+\)", first[-1][0])
    assert re.fullmatch(r"report \S+ 1 out reporting on Harbour", first[-1][1])
    assert docker.logs("jobs")[1].endswith(" 2 out reporting on Quay")
    assert second[-1].count("succeeded") == 2
