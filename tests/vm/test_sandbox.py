"""The sandbox under the real unit, on Debian's own kernel."""

from pathlib import Path

from tests.runner import sandbox_probe as probe
from tests.vm.service import finished, start

PREPARE = """
install -d -m 777 /srv/out /srv/beside /home/other /home/work /tmp/of-the-host
echo mine | tee /home/alice/note >/home/work/note
systemd-run --quiet --collect --unit=neighbour --uid=alice python3 /srv/app/neighbour.py
"""
NEIGHBOUR = """
import os, signal, socket
local = socket.create_server("/run/lock/service.sock", family=socket.AF_UNIX)
server = socket.create_server(("127.0.0.1", 0))
with open("/srv/out/neighbour", "w") as file:
    print(os.getpid(), server.getsockname()[1], file=file)
signal.pause()
"""
CLEAN_UP = """
systemctl stop neighbour
rm -rf /home/other /home/work /home/alice/note /tmp/of-the-host /run/lock/service.sock
"""


def test_what_is_forbidden_fails_and_what_is_allowed_works(vm):
    vm.put("/srv/app/sandbox_probe.py", Path(probe.__file__).read_text())
    vm.put("/srv/app/neighbour.py", NEIGHBOUR)
    vm.run(PREPARE)
    try:
        neighbour, port = map(int, vm.until("grep ' ' /srv/out/neighbour").split())
        places = {
            "writable": "/srv/out",
            "beside": "/srv/beside",
            "other_home": "/home/other",
            "in_tmp": "/tmp/of-the-host",
            "in_run": "/run/lock/service.sock",
            "port": port,
            "neighbour": neighbour,
            "state": "/var/lib/schedd",
            "logs": "/var/log/schedd",
            "jobs": "/etc/schedd/jobs.d",
            "control": "/run/schedd/control.sock",
        }
        keys = {"sandbox": True, "writable": "/srv/out", "memory_max": "200MB"}
        keys["command"] = ["python3", "/srv/app/sandbox_probe.py"]
        vm.write_job("root", workdir="/home/work", data=places | {"own_home": "/home/work"}, **keys)
        places["own_home"] = "/home/alice"
        vm.write_job("alice", user="alice", network=False, data=places, **keys)
        script = "ionice; ulimit -Hn; cat /proc/self/cgroup; head -c 300M /dev/zero >/tmp/large"
        limits = {"io_priority": "idle", "open_files_max": 1_000_000, "memory_max": "30MB"}
        vm.write_job("hog", command=script, sandbox=True, **limits)
        start(vm)
        vm.run("for job in root alice hog; do schedd trigger $job; done")
        # Far cheaper to repeat under emulation than `history` is.
        vm.until("[ $(grep -lE 'succeeded|failed' /var/log/schedd/jobs/*.log | wc -l) = 3 ]")
        root, alice, hog = (finished(vm, job) for job in ("root", "alice", "hog"))
    finally:
        vm.run(CLEAN_UP, status=None)
    assert (root["reason"], alice["reason"]) == (None, None)
    assert set(root["result"]) == probe.ALLOWED | {probe.NETWORK}
    assert set(alice["result"]) == probe.ALLOWED
    assert "out of memory" in hog["reason"]
    log = vm.output("cat /var/log/schedd/jobs/hog.log")
    assert all(word in log for word in ("idle", "1000000", ".scope/run-")), log
