"""The daemon as a system service."""

import re

import pytest

from tests.vm.service import NOTE_SLOT, finished, more_slots, show, start

START_AND_CONNECT = """
import socket, subprocess
subprocess.run(["systemctl", "start", "schedd"], check=True)
socket.socket(socket.AF_UNIX).connect("/run/schedd/control.sock")
subprocess.run(["systemctl", "show", "schedd", "--property=StatusText"])
"""


def test_start_returns_only_when_jobs_are_loaded_and_the_socket_answers(vm):
    vm.run("schedd install")
    job = """'schedule = "@yearly"' 'command = "true"'"""
    vm.run(f"for n in {{1..237}}; do printf '%s\\n' {job} >/etc/schedd/jobs.d/$n.toml; done")
    assert "237 jobs" in vm.output("python3", stdin=START_AND_CONNECT)
    assert vm.output("systemd-analyze verify /etc/systemd/system/schedd*.service 2>&1") == ""

    assert vm.output("find /var/lib/schedd /var/log/schedd -maxdepth 0 -perm /o=rwx") == ""
    refused = vm.run("runuser -u alice -- schedd pause 1", status=1)
    assert "Traceback" not in refused.stderr
    assert not any(job["paused"] for job in vm.json("schedd list --json"))


def test_a_dropped_in_job_runs_as_its_user_and_as_under_cron(vm):
    start(vm)
    vm.put("/etc/sudoers.d/alice", "alice ALL=(ALL) NOPASSWD: ALL\n", mode=0o440)
    script = """
        echo "this is run $SCHEDD_RUN_ID"
        exec >/srv/draft
        id -un; id -Gn; pwd; umask
        touch /tmp/from-job from-job
        python3 -c 'import socket as s; own = s.create_server(("localhost", 0)); \
            s.create_connection(own.getsockname())'
        sudo sh -c 'mkdir /srv/disk && mount -t tmpfs disk /srv/disk && touch /srv/disk/file'
        env >/srv/env
        cat /proc/self/cgroup >/srv/cgroup
        mv /srv/draft /srv/facts
    """
    try:
        keys = {"user": "alice", "shell": "sh -e", "log_to": ["file", "journal"]}
        vm.write_job("probe", schedule="every 1s", command=script, **keys)
        facts = vm.until("cat /srv/facts").splitlines()
        vm.run("test -e /tmp/from-job -a -e /home/alice/from-job -a -e /srv/disk/file")
    finally:
        vm.run("rm /etc/schedd/jobs.d/probe.toml /etc/sudoers.d/alice; umount /srv/disk || true")
    assert facts == ["alice", "alice users", "/home/alice", "0022"]
    environment = vm.output("cat /srv/env")
    assert "SCHEDD_JOB=probe" in environment
    for own in ("NOTIFY_SOCKET", "WATCHDOG_", "INVOCATION_ID", "JOURNAL_STREAM", "_DIRECTORY="):
        assert own not in environment
    assert ".scope" in vm.output("cat /srv/cgroup")
    run = re.search(r"^SCHEDD_RUN_ID=(\d+)", environment, re.MULTILINE)[1]
    vm.until(f"journalctl -t probe | grep 'this is run {run}$'")
    of_run = f"journalctl -o cat SCHEDD_JOB=probe SCHEDD_RUN_ID={run} SCHEDD_STREAM=out"
    assert vm.output(of_run) == f"this is run {run}"


def test_a_flow_passes_files_and_results_between_users_under_the_service(vm):
    start(vm)
    steps = {
        "make": {"command": "echo made >${SCHEDD_FLOW_DIR:?}/file; echo '[1, 2]' >$SCHEDD_RESULT"},
        "each": {"for_each": "make", "user": "alice", "command": "cat >$SCHEDD_RESULT"},
        "use": {
            "user": "alice",
            "only_if": "grep made ${SCHEDD_FLOW_DIR:?}/file",
            "memory_max": "50MB",
            "command": "cp $SCHEDD_INPUTS $SCHEDD_RESULT",
        },
    }
    vm.write_job("flow", steps=steps)
    vm.run("schedd trigger flow --wait")
    [run] = vm.json("schedd history flow --json")
    assert run["result"]["results"] == {"make": [1, 2], "each": [1, 2]}
    scratch = vm.output("echo /var/spool/schedd/flows/*/scratch").strip()
    vm.run(f"test -s {scratch}/file && ! runuser -u nobody -- cat {scratch}/file")


def test_reload_finds_a_change_that_no_file_event_tells_of(vm):
    start(vm)
    daemon = show(vm, "MainPID")
    vm.put("/srv/jobs/new.toml", 'schedule = "every 1s"\ncommand = "touch /srv/ran"\n')
    vm.run("mount --bind /srv/jobs /etc/schedd/jobs.d")
    try:
        vm.run("systemctl reload schedd")
        vm.until("test -e /srv/ran")
    finally:
        vm.run("umount --lazy /etc/schedd/jobs.d")
    assert (show(vm, "MainPID"), show(vm, "ActiveState")) == (daemon, "active")


def test_systemctl_status_shows_a_broken_file_until_it_is_mended(vm):
    start(vm)
    vm.put("/etc/schedd/jobs.d/отчёт.toml", 'schedule = "@daily"\ncomand = "true"\n')
    vm.until("systemctl status schedd | grep 'Status:.*отчёт'")
    vm.write_job("отчёт", schedule="@daily", command="true")
    vm.until(lambda: "отчёт" not in show(vm, "StatusText"))
    assert show(vm, "ActiveState") == "active"


def test_the_watchdog_restarts_a_frozen_daemon(vm):
    vm.write_job("tick", schedule="every 2s", command=NOTE_SLOT)
    start(vm)
    more_slots(vm, "tick")
    frozen = show(vm, "MainPID")
    vm.run(f"kill -STOP {frozen}")
    vm.until(lambda: show(vm, "MainPID") not in (frozen, "0"), "a new daemon")
    vm.run(f"journalctl -u schedd | grep 'Killing process {frozen} .*SIGABRT'")
    started = more_slots(vm, "tick")
    assert len(started) == len(set(started))


@pytest.mark.parametrize("scope", [True, False], ids=["in a scope", "with no systemd-run"])
def test_jobs_keep_output_exit_code_and_timeout_across_a_restart(vm, scope):
    waits = "echo before; touch /srv/a; until [ -e /srv/go ]; do sleep 1; done; echo after; exit 7"
    vm.write_job("long", command=waits)
    vm.write_job("hung", command="cat /proc/self/cgroup >/srv/b; sleep 1000", timeout="30s")
    if not scope:
        vm.run("mount --bind /bin/false /usr/bin/systemd-run")
    try:
        start(vm)
        daemon = show(vm, "MainPID")
        vm.run("schedd trigger long; schedd trigger hung")
        vm.until("test -e /srv/a -a -s /srv/b")
        vm.run("systemctl restart schedd; touch /srv/go")
        long, hung = finished(vm, "long"), finished(vm, "hung")
    finally:
        vm.run("umount --quiet --lazy /usr/bin/systemd-run || true")
    assert show(vm, "MainPID") != daemon
    assert ("/schedd.service" not in vm.output("cat /srv/b")) == scope
    assert (long["state"], long["exit_code"]) == ("failed", 7)
    assert hung["state"] == "timed_out"
    vm.run("pgrep --full '^sleep 1000'", status=1)
    vm.run("grep before /var/log/schedd/jobs/long.log && grep after /var/log/schedd/jobs/long.log")


def test_memory_max_kills_only_its_own_job(vm):
    vm.write_job("calm", command="touch /srv/calm; until [ -e /srv/go ]; do sleep 1; done")
    vm.write_job("greedy", command="tail /dev/zero", memory_max="50MB")
    start(vm)
    daemon = show(vm, "MainPID")
    vm.run("schedd trigger calm")
    vm.until("test -e /srv/calm")
    vm.run("schedd trigger greedy")
    greedy = finished(vm, "greedy")
    assert greedy["state"] == "failed"
    assert "out of memory" in greedy["reason"]
    vm.run("touch /srv/go")
    assert finished(vm, "calm")["state"] == "succeeded"
    assert show(vm, "MainPID") == daemon


def test_a_killed_run_once_with_limits_holds_its_lock_while_the_job_lives(vm):
    waits = "touch /srv/a; until [ -e /srv/go ]; do sleep 1; done"
    vm.write_job("long", command=waits, lock="db", memory_max="50MB")
    vm.write_job("rival", command="true", lock="db")
    vm.run("schedd run-once long & until [ -e /srv/a ]; do sleep 0.5; done")
    vm.run("pkill -KILL --full 'run-once lon[g]|runner.foregroun[d]'")
    assert "a run-once of long" in vm.run("schedd run-once rival", status=1).stderr
    vm.run("touch /srv/go")
    vm.until("schedd run-once rival")
