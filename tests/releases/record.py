"""Record what this version stores, for later ones to open: python -m tests.releases.record

Run it once, for a release that changes a stored format. What it wrote is never edited.
"""

import shutil
import tempfile
from pathlib import Path

import schedd
from tests.support import Home, until

SETTINGS = {
    "max_running": 50,
    "history_max_age": "36500d",
    "defaults": {"timeout": "1h"},
    "locks": {"db": 2},
    "channels": {"ops": {"command": "true"}},
}
JOBS = {
    "nightly": {
        "description": "Sauvegarde de nuit ☾",
        "schedule": ["30 2 * * *", "every sunday at 6pm"],
        "timezone": "Europe/Paris",
        "except": ["2030-12-25"],
        "command": "echo $GREETING",
        "env": {"GREETING": "hello"},
        "catch_up": "none",
        "jitter": "5m",
        "lock": "db",
        "notify": ["ops"],
    },
    "mail": {"entrypoint": "builtins:repr", "worker": "warm", "rate_limit": "10/s"},
    "echo": {"command": ["cat"], "data": {"from": "file"}},
    "flaky": {"command": "exit 3"},
    "slow": {"command": "sleep 2; exit 7"},
    "report": {"command": "true", "depends_on": ["echo", "flaky"]},
    "edited": {"command": "echo last good"},
}


def record(home):
    home.write_settings(**SETTINGS)
    for name, keys in JOBS.items():
        home.write_job(name, **keys)
    home.start()
    with schedd.Client(home.path) as client:
        client.wait(client.enqueue("echo", {"n": 1}, id="first"))
        home.run("enqueue", "flaky", "--data", '{"n": 2}', "--wait", status=None)
        client.pause("echo")
        client.enqueue("echo", {"n": 3})
        client.enqueue("echo", {"n": 4}, priority=5)
        client.enqueue("echo", {"n": 5}, at=4_000_000_000)
        client.trigger("slow")
    (home.instance.jobs / "edited.toml").write_text("command = \n")
    home.run("reload")
    home.wait_for("slow", "running")
    home.stop()  # so that the result of "slow" is only in the runner's journal
    until(lambda: not home.runner_pids())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(home := Home(Path(folder) / "home"))
        unwanted = shutil.ignore_patterns("*.socket", "*.lock", "*.err", "*.log", "logs")
        shutil.copytree(home.path, Path(__file__).with_name(schedd.__version__), ignore=unwanted)
