"""docs/howto/git.md, with the commands that it gives."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import need_program

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_page_as_it_is_written(home, scratch):
    need_program("git", "git")
    page = re.sub(r"\):\n\n```sh", "", (ROOT / "docs/howto/git.md").read_text())
    begin, check, deploy = re.findall(r"```sh\n(.*?)```", page, re.S)
    repository = scratch / "company-jobs"
    env = home.env | {
        "HOME": str(scratch),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        **{f"GIT_{who}_NAME": "CI" for who in ("AUTHOR", "COMMITTER")},
        "EMAIL": "ci@example.org",
    }

    def shell(script, status=0, cwd=repository, **more):
        script = "umask 002\n" + script.replace("/etc/schedd", str(home.path))
        done = subprocess.run(
            ["sh", "-ec", script], cwd=cwd, env=env | more, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def since():
        return {name: each.since for name, each in home.definitions().items()}

    shell(begin, cwd=ROOT)
    in_ci = {"SCHEDD_HOME": str(scratch / "nothing-here")}
    assert shell(check, **in_ci) == "3 valid jobs, 0 errors, 0 warnings\n"
    home.start()
    said = shell(deploy)
    assert "sales: syncing acme" in said
    assert "sales: syncing globex" in said
    assert home.wait_for("sales/report", "succeeded")
    first = since()

    again, sales = "git add . && git commit -qm change && ./deploy .", repository / "jobs.d/sales"
    shell(f"echo initech >> jobs.d/sales/customers.txt; {again}")
    assert since()["sales/sync@acme"] == first["sales/sync@acme"]
    assert "sales/sync@initech" in home.json("status", "sales/report")["depends_on"]

    second = since()
    (sales / "new.toml").write_text('command = "true"\nuser = "only-on-the-servers"')
    assert "0 warnings" in shell(check, **in_ci)
    assert "only-on-the-servers" in shell(again, status=1)
    assert since() == second
    (sales / "new.toml").write_text('command = "true"\nnotify = "ops"')
    (repository / "schedd.toml").write_text('channels.ops = "mail:ops@example.org"')
    assert "0 warnings" in shell(check, **in_ci)
    assert 'notify = "ops"' in shell(again, status=1)  # this host has no such channel
    assert since() == second
    for name, text, said in [
        ("new.toml", 'command = "true"\ndepends_on = "snyc"', "no such job"),
        ("new.toml", 'command = "if true; then"', "cannot read it"),
        ("new.tml", 'command = "true"', "ignored"),
    ]:
        (sales / name).write_text(text)
        assert said in shell(check, status=1, **in_ci)
        (sales / name).unlink()
    shutil.rmtree(sales)
    assert "no job file" in shell(check, status=1, **in_ci)
