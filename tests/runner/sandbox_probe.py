"""A job that tries what a sandbox allows and forbids. Its result is the names of those that work.

Its data names the places that the test has made. It changes nothing else, even with no sandbox.
"""

import ctypes
import json
import multiprocessing
import os
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)
_NEW_USERS, _NEW_MOUNTS, _REMOUNT_BIND, _DETACH = 0x10000000, 0x20000, 0x1020, 2

ALLOWED = {
    *("read the system", "read its own home", "write to writable", "move within writable"),
    *("write to /tmp", "write to /var/tmp", "use shared memory", "open a terminal"),
    *("use the usual devices", "listen on loopback", "signal its child"),
}
NETWORK = "reach the host's network"
# Those that work for any user with no sandbox, which shows that the attempts are sound.
USUAL = {
    *("write beside writable", "write to its own home", "see the host's /tmp", "see another home"),
    *("reach a socket in /run", "see schedd's socket", "see the host's devices"),
    "go through another process's root",
}
USUAL_FOR_ROOT = {
    *("read schedd's state", "read schedd's logs", "write a job file", "open a kernel setting"),
    *("open a file of /sys", "make a device", "have other capabilities", "change its user"),
}


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), "refused")


def _write(folder):
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        file.write(b"x")


def _move(folder):
    with tempfile.TemporaryDirectory(dir=folder) as top:
        os.makedirs(f"{top}/a/b")
        os.rename(f"{top}/a/b", f"{top}/b")


def _connect(family, address):
    with socket.socket(family) as client:
        client.connect(address)


def _loopback():
    with socket.create_server(("127.0.0.1", 0)) as server:
        _connect(socket.AF_INET, server.getsockname())


def _signal_child():
    with subprocess.Popen(["sleep", "60"]) as child:
        child.kill()


def _devices():
    script = "head -c1 /dev/urandom >/dev/null && head -c1 /dev/zero >/dev/null && : >/dev/stderr"
    subprocess.run(["sh", "-c", script], check=True)


def _make_device(folder):
    with tempfile.TemporaryDirectory(dir=folder) as top:
        os.mknod(f"{top}/null", stat.S_IFCHR, os.makedev(1, 3))


def _status(name):
    return int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0], 16)


def _in_new_namespaces(undo):
    _check(_libc.unshare(_NEW_USERS | _NEW_MOUNTS))
    undo()


def _attempts(at):
    def remount():
        _check(_libc.mount(b"", at["own_home"].encode(), None, _REMOUNT_BIND, None))

    def unmount():
        _check(_libc.umount2(at["own_home"].encode(), _DETACH))

    return {
        "read the system": lambda: Path("/etc/passwd").read_text(),
        "read its own home": lambda: Path(at["own_home"], "note").read_text(),
        "write to writable": lambda: _write(at["writable"]),
        "move within writable": lambda: _move(at["writable"]),
        "write to /tmp": lambda: _write("/tmp"),
        "write to /var/tmp": lambda: _write("/var/tmp"),
        "use shared memory": multiprocessing.Lock,
        "open a terminal": os.openpty,
        "use the usual devices": _devices,
        "listen on loopback": _loopback,
        "signal its child": _signal_child,
        NETWORK: lambda: _connect(socket.AF_INET, ("127.0.0.1", at["port"])),
        "write beside writable": lambda: _write(at["beside"]),
        "write to its own home": lambda: _write(at["own_home"]),
        "see the host's /tmp": lambda: os.stat(at["in_tmp"]),
        "see another home": lambda: os.stat(at["other_home"]),
        "reach a socket in /run": lambda: _connect(socket.AF_UNIX, at["in_run"]),
        "see schedd's socket": lambda: os.stat(at["control"]),
        "see the host's devices": lambda: os.stat("/dev/kmsg"),
        "go through another process's root": lambda: _write(
            f"/proc/{at['neighbour']}/root{at['beside']}"
        ),
        "read schedd's state": lambda: Path(at["state"], "schedd.db").stat(),
        "read schedd's logs": lambda: Path(at["logs"], "schedd.log").stat(),
        "write a job file": lambda: _write(at["jobs"]),
        "open a kernel setting": lambda: os.access("/proc/sys/kernel/core_pattern", os.W_OK),
        "open a file of /sys": lambda: os.access("/sys/class/net/lo/mtu", os.W_OK),
        "make a device": lambda: _make_device(at["writable"]),
        "have other capabilities": lambda: bool(_status("CapPrm") & ~0b1011),
        "change its user": lambda: os.setuid(12345),
        "gain privileges": lambda: not _status("NoNewPrivs") or bool(_status("CapBnd") & ~0b1011),
        "see systemd's sockets": lambda: any(
            map(os.path.exists, ("/run/systemd/private", "/run/dbus", "/run/user"))
        ),
        "remount": remount,
        "unmount": unmount,
        "remount in new namespaces": lambda: _in_new_namespaces(remount),
        "unmount in new namespaces": lambda: _in_new_namespaces(unmount),
    }


def _works(attempt):
    if (child := os.fork()) == 0:
        status = 2
        try:
            status = int(attempt() is False)
        except (OSError, subprocess.CalledProcessError):
            status = 1
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 1), "the attempt itself is broken"
    return status == 0


def probe(places):
    attempts = _attempts(places)
    return [name for name in places.get("only", attempts) if _works(attempts[name])]


def main(run):
    return probe(run.data)


if __name__ == "__main__":
    Path(os.environ["SCHEDD_RESULT"]).write_text(json.dumps(probe(json.load(sys.stdin))))
