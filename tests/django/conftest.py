import itertools
import json
import pwd
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.django.environments import VERSIONS, make_virtualenv
from tests.postgres import USER, new_postgres
from tests.support import lines_of, scratch_folder, until

WEB_USER = "www-data"
_PREAMBLE = """
import json, os, signal, sys, time, django
django.setup()
from django.db import connection, connections, transaction
from site_.tasks import *
from schedd.django import api, backend, outbox
USUAL_SECONDS = outbox._COMMIT_SECONDS
outbox._COMMIT_SECONDS = backend._READ_SECONDS = 60  # so that a stalled machine changes nothing
def say(value): print(json.dumps(value, default=str), flush=True)
def die(*_): os.kill(os.getpid(), signal.SIGKILL)
def ended(result):
    while not result.is_finished:
        time.sleep(0.03)
        result.refresh()
    return result
"""
_serial = itertools.count()


@pytest.fixture(scope="module")
def postgres():
    with new_postgres() as server:
        yield server


@pytest.fixture(scope="module", params=VERSIONS)
def virtualenv(request, postgres):
    with scratch_folder() as path:
        yield make_virtualenv(path / request.param, request.param)


@pytest.fixture
def site(home, postgres, virtualenv):
    site = Site(home, postgres, virtualenv)
    yield site
    for process in site.processes:
        process.kill()
        process.communicate()
    if not postgres.process:
        postgres.start()


class Site:
    """A Django project with databases of its own. Its web process is an ordinary user's."""

    def __init__(self, home, postgres, virtualenv):
        self.home, self.postgres, self.virtualenv = home, postgres, virtualenv
        self.path, self.processes, self.settings = home.path.parent / "project", [], {}
        shutil.copytree(Path(__file__).with_name("project"), self.path)
        for file in ("marks", "signals"):
            (self.path / file).touch()
            (self.path / file).chmod(0o666)
        self.configure(DATABASES={"default": self.new_database()})

    def new_database(self, **options):
        """A copy of one that the migration has made."""
        name, template = f"site{next(_serial)}", self.virtualenv.name
        server = {"ENGINE": "django.db.backends.postgresql", "HOST": self.postgres.host}
        server["USER"] = USER
        if not self.postgres.rows(f"SELECT 1 FROM pg_database WHERE datname = '{template}'"):
            self.postgres.rows(f"CREATE DATABASE {template}")
            self.configure(DATABASES={"default": server | {"NAME": template}})
            self.manage("migrate")
        self.postgres.rows(f"CREATE DATABASE {name} TEMPLATE {template}")
        return server | {"NAME": name} | options

    def configure(self, **settings):
        self.settings |= settings
        (self.path / "settings.json").write_text(json.dumps(self.settings))

    def configure_database(self, **options):
        self.settings["DATABASES"]["default"] |= options
        self.configure()

    def write_job(self, name="site", **keys):
        usual = {"django": "site_.settings", "workdir": str(self.path), "user": WEB_USER}
        usual["python"] = str(self.virtualenv)
        if not keys.keys() & {"command", "entrypoint"}:
            usual["outbox_every"] = "1000d"  # a test that wants a sweep asks for one
        keys = {key: value for key, value in (usual | keys).items() if value is not None}
        self.home.write_job(name, **keys)

    def start(self, **keys):
        self.write_job(**keys)
        self.home.start()

    def launch(self, *arguments, user=WEB_USER):
        account = pwd.getpwnam(user)
        process = subprocess.Popen(
            [self.virtualenv / "bin/python", *arguments],
            cwd=self.path,
            env={"DJANGO_SETTINGS_MODULE": "site_.settings", "SCHEDD_HOME": str(self.home.path)},
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=[],
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )
        self.processes.append(process)
        return process

    def finish(self, process, status=0):
        output, errors = process.communicate(timeout=120)
        self.processes.remove(process)
        assert process.returncode == status, errors
        return output, errors

    def manage(self, *arguments, status=0):
        return "".join(self.finish(self.launch("-m", "django", *arguments), status))

    def spawn(self, code, **options):
        return self.launch("-c", _PREAMBLE + textwrap.dedent(code), **options)

    def web(self, code, status=0, **options):
        """Run code in a process of the application. Returns what it has passed to `say`."""
        output, _ = self.finish(self.spawn(code, **options), status)
        return [json.loads(line) for line in output.splitlines()]

    def sweep(self):
        return self.home.result(self.home.ask("trigger", job="site:outbox"))

    def sql(self, query, alias="default"):
        return self.postgres.rows(f"\\c {self.settings['DATABASES'][alias]['NAME']}\n{query}")

    def marks(self, count=0):
        until(lambda: len(lines_of(self.path / "marks")) >= count, f"{count} marks", 90)
        return lines_of(self.path / "marks")

    def all_marks(self):
        """Once a sweep has handed over all that it can, and the job has run that."""
        assert self.sweep()["state"] == "succeeded"
        until(lambda: not self.home.runs("site", "waiting", "running"), "an empty queue", 90)
        return self.marks()
