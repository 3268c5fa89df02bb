"""The logs' disk, or the state's, fills up under a running daemon."""

from tests.vm.service import NOTE_SLOT, history, more_slots, seconds, show, slots, start


def small_disk(vm, folder):
    vm.run(f"mkdir -p {folder}; mount -t tmpfs -o size=16M,mode=700 small {folder}")


def fill(vm, folder):
    assert "No space left" in vm.run(f"cat /dev/zero >{folder}/ballast", status=1).stderr


def complaints(vm):
    """Wait for the journal to tell of the full disk."""
    this_daemon = f"_SYSTEMD_INVOCATION_ID={show(vm, 'InvocationID')}"
    vm.until(f"journalctl --priority warning {this_daemon} | grep -iE 'no space|disk is full'")


def test_jobs_go_on_when_the_log_disk_is_full(vm):
    small_disk(vm, "/var/log/schedd")
    vm.write_job("tick", schedule="every 2s", command=f"seq 3000 && {NOTE_SLOT}")
    start(vm)
    daemon = show(vm, "MainPID")
    more_slots(vm, "tick")

    fill(vm, "/var/log/schedd")
    complaints(vm)
    more_slots(vm, "tick", 3)
    assert "No space left" in vm.output("schedd status", status=None)
    assert "failed" not in [run["state"] for run in history(vm, "tick")]

    size = vm.output("stat -c %s /var/log/schedd/jobs/tick.log; rm /var/log/schedd/ballast")
    vm.until(f"[ $(stat -c %s /var/log/schedd/jobs/tick.log) -gt {size} ]")
    assert show(vm, "MainPID") == daemon


def test_nothing_starts_unrecorded_when_the_state_disk_is_full_and_scheduling_recovers(vm):
    small_disk(vm, "/var/lib/schedd")
    vm.write_job("tick", schedule="every 1s", command=NOTE_SLOT)
    start(vm)
    daemon = show(vm, "MainPID")
    more_slots(vm, "tick")

    fill(vm, "/var/lib/schedd")
    complaints(vm)
    vm.until("[ $(($(date +%s) - $(stat -c %Y /srv/tick))) -gt 5 ]", "starts to stop")

    vm.run("rm /var/lib/schedd/ballast")
    more_slots(vm, "tick", 3)
    assert show(vm, "MainPID") == daemon
    started = slots(vm, "tick")
    assert len(started) == len(set(started))

    def all_recorded():
        runs = history(vm, "tick")
        return set(started) <= {seconds(run["slot"]) for run in runs if run["started"]}

    vm.until(all_recorded, "every start to be in the history", timeout=60)
