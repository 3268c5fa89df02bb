"""Deadlines after January 2038, where time_t has 32 bits, as on Debian 12 for armhf and i386."""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest

from tests.support import until

FAR = datetime(2040, 7, 1, 12, tzinfo=UTC)

# The C library reads 32-bit fields, and Python refuses the instants that do not fit in one.
SIMULATED = """
import ctypes, datetime, time, zoneinfo

def checked(instant):
    if instant is not None and not -2**31 <= instant < 2**31:
        raise OverflowError("timestamp out of range for platform time_t")
    return instant

class narrow(datetime.datetime):
    @classmethod
    def fromtimestamp(cls, instant, tz=None):
        return super().fromtimestamp(checked(instant), tz)

    def astimezone(self, tz=None):
        tz or checked(self.timestamp())
        return super().astimezone(tz)

datetime.datetime = narrow
time.localtime = lambda instant=None, real=time.localtime: real(checked(instant))
wide, ctypes.c_long = ctypes.c_long, ctypes.c_int32
from schedd.system import kernel
ctypes.c_long = wide
settime = kernel._libc.timerfd_settime
kernel._libc.timerfd_settime = lambda descriptor, flags, fields, old: settime(
    descriptor, flags, (wide * 4)(*fields), old
)

import schedd.cli
schedd.cli.main()
"""
NARROW = [sys.executable, "-c", SIMULATED]


def report(home, *arguments):
    command = [*NARROW, *arguments]
    done = subprocess.run(command, env=home.env, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


def test_a_run_that_is_due_after_2038_waits_and_others_run(home):
    home.write_job("job", command="true")
    home.start(NARROW)
    far = home.enqueue("job", at=FAR.timestamp())
    assert home.result(home.enqueue("job"))["state"] == "succeeded"
    assert home.result(home.enqueue("job", at=time.time() + 0.3))["state"] == "succeeded"
    runs = {run["id"]: run for run in json.loads(report(home, "history", "job", "--json"))}
    assert runs[far]["state"] == "waiting"
    report(home, "status", "job")
    home.stop()


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_a_slot_after_2038_is_planned_and_shown(home, zone):
    hour = 12 if zone == "UTC" else 14
    home.write_job("job", command="true", schedule=f"0 0 {hour} 1 7 * 2040", timezone=zone)
    home.start(NARROW)
    slot = until(lambda: json.loads(report(home, "list", "--json"))[0]["next"])
    assert datetime.fromisoformat(slot) == FAR
    assert f"2040-07-01 {hour}:00:00" in report(home, "next", "job")
    assert "2040-07-01" in report(home, "status", "job")
    home.stop()
