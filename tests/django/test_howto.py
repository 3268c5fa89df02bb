"""docs/howto/django.md, with the commands that it gives."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.django.environments import on_django6
from tests.support import free_port, until

DOCS = Path(__file__).parents[2] / "docs"


@on_django6
def test_try_it(home, postgres, virtualenv):
    page = (DOCS / "howto/django.md").read_text().replace(":8000", f":{(port := free_port())}")
    page = page.replace(".venv/bin/schedd", "schedd")  # the test's virtualenv has only the client
    install, _, prepare, use = re.findall(r"```sh\n(.*?)```", page.partition("## Try it")[2], re.S)
    # The copy is this test's home, and the virtualenv is made from the cache.
    assert install.splitlines()[0] == "cp -r docs/examples/django ~/shop && cd ~/shop"
    shutil.copytree(DOCS / "examples/django", home.path, dirs_exist_ok=True)
    subprocess.run(["chmod", "-R", "go-w", home.path], check=True)
    (home.path / ".venv").symlink_to(virtualenv)
    # Where the page relies on libpq's defaults, these lead to the test's server.
    home.write_settings(defaults={"env": postgres.env})
    folders = postgres.programs, Path(sys.executable).parent, os.environ["PATH"]
    env = home.env | postgres.env | {"PATH": ":".join(map(str, folders))}

    def shell(line):
        done = subprocess.run(line, shell=True, cwd=home.path, env=env, capture_output=True)
        return done.stdout.decode() if done.returncode == 0 else None

    *steps, export, daemon, server = prepare.splitlines()
    for step in steps:
        assert shell(step) is not None, step
    assert (export, daemon) == ("export SCHEDD_HOME=$PWD", "schedd daemon &")
    home.start()
    command = server.removesuffix(" &").split()
    web = subprocess.Popen(command, cwd=home.path, env=env, start_new_session=True)
    try:
        until(lambda: shell(f"curl -s http://127.0.0.1:{port}/"), "the web server", 120)
        too_many, order, look, history = use.splitlines()
        assert "400" in shell(too_many)
        look = look.replace("ID", json.loads(shell(order))["invoice"])
        until(lambda: json.loads(shell(look))["status"] == "SUCCESSFUL", "the invoice", 120)
        assert shell(look) in page
        home.wait_for("shop")
        assert shell(history).count("succeeded") == len(home.runs("shop")) == 1
    finally:
        os.killpg(web.pid, signal.SIGKILL)
        web.wait()
