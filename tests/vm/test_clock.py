"""The machine's clock and zone change under a running daemon."""

import time
from datetime import datetime

import pytest

from tests.vm.service import NOTE_SLOT, history, more_slots, seconds, show, slots, start

DAY = "2031-03-10"


@pytest.fixture(autouse=True)
def morning(vm):
    step(vm, "08:00:00")
    yield
    vm.run(f"systemctl stop schedd; timedatectl set-timezone UTC; date -s @{time.time():.0f}")


def step(vm, clock):
    vm.run(f"date --utc --set '{DAY} {clock}'")


def instant(clock):
    return seconds(f"{DAY}T{clock}+00:00")


def test_a_step_forward_is_downtime(vm):
    vm.write_job("recent", schedule="30 11 * * *", command=NOTE_SLOT)
    vm.write_job("stale", schedule="0 9 * * *", command=NOTE_SLOT)
    start(vm)
    daemon = show(vm, "MainPID")
    step(vm, "12:00:00")
    vm.until("test -s /srv/recent")
    assert slots(vm, "recent") == [instant("11:30")]
    assert [run["trigger"] for run in history(vm, "recent")] == ["catch_up"]
    assert [run["state"] for run in history(vm, "stale")] == ["missed"]
    assert slots(vm, "stale") == []
    assert show(vm, "MainPID") == daemon


def test_a_small_step_back_repeats_no_fixed_time_and_a_large_one_is_a_correction(vm):
    vm.write_job("fixed", schedule="30 8 * * *", command=NOTE_SLOT)
    vm.write_job("tick", schedule="every 2s", command=NOTE_SLOT)
    start(vm)
    step(vm, "08:29:55")
    vm.until("test -s /srv/fixed")

    step(vm, "08:29:00")
    vm.until(lambda: slots(vm, "tick")[-1] < instant("08:29:55"), "tick to keep its pace")
    step(vm, "08:29:55")
    vm.until(lambda: slots(vm, "tick")[-1] > instant("08:30:04"), "the fixed time to pass again")
    assert slots(vm, "fixed") == [instant("08:30")]

    step(vm, "01:00:00")
    assert more_slots(vm, "tick", 3)[-1] < instant("02:00")


def test_a_new_host_zone_applies_without_a_restart(vm):
    vm.write_job("local", schedule="0 18 * * *", command=NOTE_SLOT)
    start(vm)
    daemon = show(vm, "MainPID")
    vm.run("timedatectl set-timezone Asia/Tokyo")

    def next_slot():
        return datetime.fromisoformat(vm.json("schedd list --json")[0]["next"]).timestamp()

    vm.until(lambda: next_slot() == instant("09:00"), "the slot to move")
    step(vm, "08:59:55")
    vm.until("test -s /srv/local")
    assert slots(vm, "local") == [instant("09:00")]
    assert show(vm, "MainPID") == daemon
