"""Shutdowns, reboots and power cuts."""

import time

from tests.vm.service import NOTE_SLOT, finished, history, more_slots, seconds, slots, start

CHECK_DATABASE = """
import sqlite3
print(*sqlite3.connect("/var/lib/schedd/schedd.db").execute("PRAGMA integrity_check").fetchone())
"""


def test_a_reboot_ends_jobs_gently_then_gives_one_catch_up_and_one_boot_run(vm):
    tidy = "trap 'sleep 3; echo tidied; exit 5' TERM; touch /srv/a; while :; do sleep 1; done"
    deaf = "trap '' TERM; touch /srv/b; while :; do sleep 1; done"
    vm.write_job("tidy", command=tidy, kill_after="60s")
    vm.write_job("deaf", command=deaf, kill_after="5s")
    vm.write_job("tick", schedule="every 3s", command=NOTE_SLOT)
    vm.write_job("boot", schedule="@reboot", command="cat /proc/sys/kernel/random/boot_id >>/srv/c")
    start(vm)
    vm.run("schedd trigger tidy; schedd trigger deaf")
    vm.until("test -e /srv/a -a -e /srv/b -a -e /srv/tick")
    last_before = history(vm, "tick")[-1]["id"]

    vm.shut_down()
    time.sleep(7)  # several slots pass, however fast the machine boots
    vm.boot()

    more_slots(vm, "tick")
    since = [run for run in history(vm, "tick") if run["id"] > last_before]
    missed = max((run for run in since if run["state"] == "missed"), key=lambda run: run["count"])
    last_missed = seconds(missed["last_slot"])
    [latest] = [run for run in since if seconds(run["slot"]) == last_missed + 3]
    # Only the latest slot that was due has run. One that fell as the daemon started is no catch-up.
    assert last_missed + 3 <= seconds(missed["finished"]) < last_missed + 6
    assert latest["state"] == "succeeded"

    tidy, deaf = finished(vm, "tidy"), finished(vm, "deaf")
    assert (tidy["exit_code"], deaf["exit_code"]) == (5, 137)
    assert "lost" not in (tidy["state"], deaf["state"])
    vm.run("grep tidied /var/log/schedd/jobs/tidy.log")

    this_boot = "grep -c -f /proc/sys/kernel/random/boot_id /srv/c"
    vm.until(this_boot)
    vm.run("systemctl restart schedd")
    started = more_slots(vm, "tick")
    assert vm.output(this_boot) == "1"
    assert len(started) == len(set(started))


def test_a_power_cut_leaves_a_sound_database_and_a_lost_record(vm):
    vm.write_job("long", command="echo >>/srv/long; sync /srv/long /srv; touch /srv/a; sleep 1000")
    vm.write_job("tick", schedule="every 1s", command=f"{NOTE_SLOT}; sync /srv/tick")
    start(vm)
    vm.run("sync; schedd trigger long")
    vm.until("test -e /srv/a")
    more_slots(vm, "tick")

    vm.cut_power()
    vm.boot()

    assert finished(vm, "long")["state"] == "lost"
    assert vm.output("wc -l </srv/long") == "1"
    assert vm.output("python3", stdin=CHECK_DATABASE) == "ok"
    more_slots(vm, "tick")
    started = slots(vm, "tick")
    assert len(started) == len(set(started))
