"""A real PostgreSQL server for one test, on a Unix socket in a scratch folder."""

import os
import pwd
import shutil
import signal
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support import need_program, scratch_folder, until

USER = DATABASE = "postgres"
PORT = 5432  # which only names the socket


def _programs():
    """Debian keeps the server's programs off the PATH, in a folder for each version."""
    found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(found, key=lambda path: float(path.parts[-3]), default="initdb")
    need_program(str(newest), "postgresql")
    return Path(shutil.which(newest)).resolve().parent


@contextmanager
def new_postgres():
    """A server that runs, and lets any local user in as `postgres`."""
    programs = _programs()
    with scratch_folder() as path, closing(Postgres(path, programs)) as server:
        server.start()
        yield server


class Postgres:
    def __init__(self, path, programs):
        self.host, self.programs, self.process = str(path), programs, None
        self.env = {"PGHOST": self.host, "PGPORT": str(PORT)}
        self.env |= {"PGUSER": USER, "PGDATABASE": DATABASE}
        self._data, self._log = path / "data", path / "server.log"
        self._options = {"cwd": path, "env": {}, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:  # as which it refuses to run
            nobody = pwd.getpwnam("nobody")
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        command = [programs / "initdb", self._data, f"--username={USER}", "--auth=trust"]
        command += ["--no-sync", "--no-locale", "--encoding=UTF8"]
        done = subprocess.run(command, capture_output=True, text=True, **self._options)
        assert done.returncode == 0, done.stderr

    def start(self):
        """Return once it takes connections. What was committed before a stop is still there."""
        settings = {"listen_addresses": "", "unix_socket_directories": self.host, "port": PORT}
        settings |= {"fsync": "off", "shared_buffers": "16MB", "timezone": "UTC"}
        command = [self.programs / "postgres", "-D", self._data]
        command += [f"--{name}={value}" for name, value in settings.items()]
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._options)

        def is_ready():
            assert self.process.poll() is None, self._log.read_text()
            return subprocess.call([self.programs / "pg_isready", "-q"], env=self.env) == 0

        until(is_ready, "PostgreSQL to start", timeout=120)

    def stop(self, how=signal.SIGINT):
        """SIGINT drops the clients and shuts down cleanly. SIGQUIT is like a crash."""
        self.process.send_signal(how)
        self.process.wait(120)
        self.process = None

    def rows(self, sql):
        """Run statements, and return their rows as tuples of text."""
        command = [self.programs / "psql", "-XqAt", "-F\t", "--set=ON_ERROR_STOP=1"]
        done = subprocess.run(command, input=sql, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return [tuple(line.split("\t")) for line in done.stdout.splitlines()]

    def close(self):
        if self.process:
            self.stop(signal.SIGQUIT)
