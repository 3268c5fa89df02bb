import json
import tomllib

import pytest
from click.testing import CliRunner

from schedd.cli import schedd
from schedd.systemd import host

DAILY = "OnCalendar=daily"


class Units:
    """A folder of unit files, and an instance to import them into."""

    def __init__(self, home, folder):
        self.home, self.folder = home, folder

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(0o755, exist_ok=True)
        path.write_bytes(text.encode())
        path.chmod(0o644)
        return path

    def pair(self, name, service="", timer=DAILY, unit=""):
        start = "" if "ExecStart=" in service else "ExecStart=/bin/true"
        text = f"[Unit]\n{unit}\n[Service]\nType=oneshot\n{start}\n{service}\n"
        self.write(f"{name}.service", text)
        return self.write(f"{name}.timer", f"[Timer]\n{timer}\n")

    def call(self, *arguments, status=0):
        words = ["import-timers", *map(str, arguments), "--json"]
        done = CliRunner().invoke(schedd, words, env=self.home.env, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout)

    def table(self, job):
        return tomllib.loads((self.home.instance.jobs / f"{job}.toml").read_text())

    def imported(self, service="", **more):
        """Return the job's keys and the report."""
        report = self.call(self.pair("sample", service, **more))
        return self.table("sample"), report


@pytest.fixture
def units(home, monkeypatch):
    """Whatever this machine runs, the import sees no systemd."""
    monkeypatch.setattr(host, "SYSTEMD_MARK", str(home.path / "absent"))
    (folder := home.path / "sample").mkdir(0o755)
    return Units(home, folder)
