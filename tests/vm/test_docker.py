"""docs/howto/container.md, with its files and commands as they stand there, on Debian's Docker.

The machine has no network, so the base image is not Docker Hub's. It is made here from Debian 13's
packages and given that image's name, and its pip finds schedd's libraries in a folder of wheels.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.packaging.building import build_wheel
from tests.vm import image

PAGE = (Path(__file__).parents[2] / "docs/howto/container.md").read_text()
FILES = dict(re.findall(r"^`([\w./]+)` [^\n]*\n\n```\w+\n(.*?)```", PAGE, re.S | re.M))
START, REPLACE = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
BASE = """
FROM debian-with-python
COPY . /wheels
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels
"""
LONG = 1200


@pytest.fixture(scope="module")
def host(new_machine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    ours = build_wheel(folder)
    fetch = [sys.executable, "-m", "pip", "wheel", "--use-pep517", "--wheel-dir", folder, ours]
    subprocess.run(fetch, check=True)
    base = image.built("build-python.sh") / "root.tar"
    with new_machine(packages=["docker.io"], files=[base]) as machine:
        for wheel in folder.glob("*.whl"):
            place = "jobs" if wheel.name == ours.name else "base"
            machine.put(f"/srv/{place}/{wheel.name}", wheel.read_bytes())
        machine.put("/srv/base/Dockerfile", BASE)
        name = FILES["Dockerfile"].split()[1]
        machine.run("docker import - debian-with-python </dev/vdc", timeout=LONG)
        machine.run(f"docker build -t {name} /srv/base", timeout=LONG)
        for name, text in FILES.items():
            machine.put(f"/srv/jobs/{name}", text)
        yield machine


def test_the_page_as_written(host):
    lines = host.output(f"cd /srv/jobs\n{START}", timeout=LONG)
    assert re.search(r"^report \S+ \d+ schedd started \(attempt 1, pid \d+\)$", lines, re.M)
    assert re.search(r"^report \S+ \d+ out reporting on Harbour$", lines, re.M)

    host.run(REPLACE, timeout=LONG)
    assert " out reporting on Quay" in host.output("docker logs jobs")
    runs = host.json("docker exec jobs schedd history report --json")
    assert [it["state"] for it in runs if it["trigger"] == "manual"] == ["succeeded"] * 2


@pytest.mark.parametrize(("end", "state"), [("stop", "failed"), ("kill", "lost")])
def test_the_next_container_knows_how_a_run_ended_with_no_drain(host, end, state):
    run, wait = REPLACE.splitlines()[3:5]
    job = 'command = "echo begun; exec sleep 3600"'
    host.run(f"docker exec -i jobs sh -c 'cat >/srv/schedd/jobs.d/{end}.toml'", stdin=job)
    host.run(f"docker exec jobs schedd trigger {end}")
    host.until(f"docker logs jobs | grep '^{end} .* out begun'")
    host.run(f"docker {end} jobs")
    assert host.output("docker wait jobs") == ("0" if end == "stop" else "137")
    host.run(f"docker rm jobs\n{run}\n{wait}\ndocker exec jobs schedd trigger report --wait")
    assert [it["state"] for it in host.json(f"docker exec jobs schedd history {end} --json")] == [
        state
    ]
