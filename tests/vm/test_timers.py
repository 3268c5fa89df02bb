"""Timers run by systemd and, once imported and switched, by schedd."""

import json
import shlex

from tests.launch.test_systemd_envfile import READINGS
from tests.timers import samples
from tests.vm.service import start

DEBIANS = ["apt-daily", "e2scrub_all", "fstrim", "logrotate", "man-db"]
TIMERS = " ".join(f"{name}.timer" for name in DEBIANS)
ETC = "/etc/systemd/system"
SAMPLE = shlex.quote(samples.NAME)

WHO = "$${SCHEDD_JOB:+schedd}$${INVOCATION_ID:+systemd}"
NOTE = f"Type=oneshot\nExecStart=sh -c 'echo {WHO} >>/srv/%N'"
# Its random delay is so long that systemd never gets to a slot.
DELAYED = "Persistent=yes\nRandomizedDelaySec=30y\nOnCalendar="
OWN = {
    "own-owed": (f"{DELAYED}2020-01-01", NOTE),
    "own-frequent": (f"{DELAYED}*:*:0/15", NOTE),
    "own-counted": ("OnUnitInactiveSec=1d", NOTE),
    "own-guarded": (
        "OnCalendar=2099-01-01",
        "PrivateTmp=yes\nExecStart=sh -c 'echo said; touch /srv/begun; "
        "[ -e /srv/linger ] && exec sleep 999; exit 7'",
    ),
}
SET_UP = f"""
chmod +x /srv/sample/record
cp /usr/share/man/man1/man.1.gz /srv
mount -t tmpfs none /usr/share/man  # one page is enough
install -D /srv/man.1.gz /usr/share/man/man1/man.1.gz
rm -rf /var/cache/man /var/lib/logrotate/status /var/lib/apt/daily_lock
mkdir -p /var/lib/systemd/timers
touch -d 2019-01-01 /var/lib/systemd/timers/stamp-own-owed.timer
systemctl unmask --no-reload {TIMERS}
systemctl enable {TIMERS}
systemctl start {TIMERS} own-owed.timer own-{{frequent,counted}}.timer own-counted {SAMPLE}.service
mv /srv/sample/seen /srv/seen-under-systemd
"""
CLEAN_UP = f"""
systemctl stop {TIMERS} 'my-*' 'own-*' || true
umount /usr/share/man || true
rm -rf {ETC}/my-* {ETC}/own-* {ETC}/*.timer.d /var/lib/systemd/timers/stamp-*
systemctl mask {TIMERS}
"""
STANDING = f"""
systemctl show -p Id,ActiveState,UnitFileState,DropInPaths {TIMERS} own-{{owed,counted}}.timer
find {ETC} -path '*.timer*' -printf '%p %l\\n' | sort
"""
# One interpreter for all of it, since each is slow to start here.
RUN_ALL = """
import json, os, subprocess, sys, time
from schedd import Client
client, ended = Client(), {}
client.pause("own-frequent")
for job in sys.argv[1:]:
    ended[job] = client.wait(client.trigger(job))
os.unlink("/srv/begun")
open("/srv/linger", "w").close()
run = client.trigger("own-guarded")
while not os.path.exists("/srv/begun"):
    time.sleep(0.2)
client.cancel(run)
ended["cancelled"] = client.wait(run)
client.resume("own-frequent")
print(json.dumps({job: [run["state"], run["exit_code"]] for job, run in ended.items()}))
"""


def write_units(vm):
    files = {f"{ETC}/{name}": text for name, text in samples.unit_files("/srv/sample").items()}
    files |= {"/srv/sample/record": samples.RECORD, "/srv/sample/variables": samples.VARIABLES}
    for name, (timer, service) in OWN.items():
        files[f"{ETC}/{name}.timer"] = f"[Timer]\n{timer}\n"
        files[f"{ETC}/{name}.service"] = f"[Service]\n{service}\n"
    for number, (text, _) in enumerate(READINGS):
        files[f"/srv/env/{number}"] = text
    vm.run(
        "\n".join(
            f"mkdir -p {path.rpartition('/')[0]}; printf %s {shlex.quote(text)} >{path}"
            for path, text in files.items()
        )
    )


def check_env_files(vm):
    for number, (_, expected) in enumerate(READINGS):
        run = f"systemd-run -q --pipe -p EnvironmentFile=/srv/env/{number} env -0"
        pairs = (pair.partition("=") for pair in vm.run(run).stdout.split("\0"))
        assert {name: value for name, _, value in pairs if len(name) == 1} == expected


def test_debians_timers_are_switched_run_as_they_did_and_are_restored(vm):
    start(vm)
    try:
        write_units(vm)
        vm.run(SET_UP)
        assert vm.run("cat /srv/seen-under-systemd").stdout == samples.SEEN
        check_env_files(vm)
        before = vm.output(STANDING)

        report = vm.json("schedd import-timers --json")
        starting = {job["name"]: job["starts_service"] for job in report["jobs"]}
        assert [starting[name] for name in DEBIANS] == [False, False, True, True, True]
        assert vm.output("grep -L '^enabled = false' /etc/schedd/jobs.d/* || true") == ""
        assert vm.output(STANDING) == before

        chosen = [*DEBIANS, *OWN, samples.NAME]
        report = vm.json(f"schedd import-timers {shlex.join(chosen)} --switch --json")
        assert report["switched"] == chosen
        # Not even asking for them brings them back.
        vm.run(f"systemctl start {TIMERS}")
        states = vm.output(f"systemctl show --value -p ActiveState,UnitFileState {TIMERS}")
        assert set(states.split()) == {"inactive", "disabled"}

        jobs = [*DEBIANS, samples.NAME, "own-guarded"]
        ended = vm.json(f"/opt/schedd/bin/python - {shlex.join(jobs)}", stdin=RUN_ALL, timeout=900)
        assert (
            ended.pop("own-guarded") == ["failed", 7] and ended.pop("cancelled")[0] == "cancelled"
        )
        assert list(ended.values()) == [["succeeded", 0]] * 6, json.dumps(ended)
        assert vm.output("systemctl show --value -p MainPID own-guarded.service") == "0"
        vm.run("grep -q said /var/log/schedd/jobs/own-guarded.log")
        assert vm.run("cat /srv/sample/seen").stdout == samples.SEEN
        assert vm.output("stat -c %U /var/cache/man/index.db") == "man"
        vm.run("ls /var/lib/logrotate/status /var/lib/apt/daily_lock")

        # A slot that passes with the daemon down is owed, and the undo hands that back too.
        vm.until("grep -q schedd /srv/own-frequent && grep -q schedd /srv/own-owed")
        vm.run("systemctl stop schedd; sleep 6; sleep $((16 - $(date +%s) % 15))")
        assert vm.json("schedd import-timers --undo --json")["undone"] == chosen
        vm.until("grep -q systemd /srv/own-frequent && [ $(wc -l </srv/own-counted) = 2 ]")
        assert vm.output(STANDING) == before
        assert vm.output("grep -c systemd /srv/own-frequent") == "1"
        assert vm.output("cat /srv/own-owed") == "schedd"
        assert vm.output("grep -L '^enabled = false' /etc/schedd/jobs.d/* || true") == ""
    finally:
        vm.run(CLEAN_UP)
