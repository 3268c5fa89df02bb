"""Waiting for flows in a real terminal, with a real daemon."""

import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.client.helpers import background
from tests.support import SCHEDD, lines_of

pytestmark = pytest.mark.slow

RANGE = "--from", "2024-03-30", "--to", "2024-04-01"


def write_etl(home, command):
    steps = {"load": {"command": command}}
    home.write_job(
        "etl", schedule="at 02:30 until 2025-01-01", timezone="Europe/Berlin", steps=steps
    )


def test_a_backfill_draws_a_bar_on_a_terminal(home):
    write_etl(home, f"echo $SCHEDD_SLOT >> {home.path}/slots")
    home.start()
    terminal, end = pty.openpty()
    command = [*SCHEDD, "backfill", "etl", *RANGE, "--wait"]
    with subprocess.Popen(command, env=home.env, stdout=end, stderr=end) as process:
        os.close(end)
        shown = b""
        with open(terminal, "rb", 0) as screen, suppress(OSError):  # which is how a terminal ends
            while part := screen.read(4096):
                shown += part
    assert process.returncode == 0
    assert b"###]  3/3" in shown and b"3 succeeded." in shown and b"flow 1 succeeded" not in shown
    assert lines_of(home.path / "slots") == [
        "2024-03-30T02:30:00+01:00",
        "2024-03-31T03:00:00+02:00",
        "2024-04-01T02:30:00+02:00",
    ]


def test_ctrl_c_leaves_a_backfill_going(home, client):
    write_etl(home, home.held_until("go"))
    home.start()
    with background(home, "backfill", "etl", *RANGE, "--wait") as command:
        assert command.stdout.readline().startswith("Backfilling 3 slots")
        command.send_signal(signal.SIGINT)
        assert command.wait(60) == 130
        assert f"To stop it: schedd {home.instance.options}cancel etl" in command.stderr.read()
    (home.path / "go").touch()
    assert [flow["state"] for flow in client.wait_flow([1, 2, 3], 60)] == ["succeeded"] * 3
