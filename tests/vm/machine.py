"""A virtual machine with systemd as PID 1, no network, and a disk that is thrown away."""

import base64
import json
import os
import platform
import shlex
import socket
import subprocess
import time
from itertools import chain

import pytest
import tomli_w

PATIENCE = 300  # seconds: without KVM, on a busy host, everything is 20 times slower

# Under emulation these defences double the cost of starting a process, and schedd needs none.
UNHARDENED = "mitigations=off nokaslr norandmaps init_on_alloc=0 apparmor=0 selinux=0 audit=0"


def _qemu():
    kvm = os.access("/dev/kvm", os.R_OK | os.W_OK)
    speed = ["-accel", "kvm", "-cpu", "host"] if kvm else ["-accel", "tcg"]
    if platform.machine() != "aarch64":
        return ["qemu-system-x86_64", "-machine", "q35", *speed], "ttyS0"
    # The default processor is 32-bit, and "max" is slow for its pointer authentication.
    speed += [] if kvm else ["-cpu", "cortex-a72"]
    return ["qemu-system-aarch64", "-machine", "virt,gic-version=max", *speed], "ttyAMA0"


QEMU, CONSOLE = _qemu()


class Machine:
    def __init__(self, folder, debian, checkout_disk, files=()):
        """The guest can read `files` as /dev/vdc and so on, which is quicker than `put`."""
        self.folder = folder
        self.files = files
        self.debian = debian
        self.console = folder / "console.log"
        self.process = None
        for name, base in (("root", debian / "root.img"), ("checkout", checkout_disk)):
            overlay = ["-f", "qcow2", "-F", "raw", "-b", base, folder / f"{name}.qcow2"]
            subprocess.run(["qemu-img", "create", "-q", *overlay], check=True)

    def boot(self):
        ours, theirs = socket.socketpair()
        command = [
            *("setpriv", "--pdeathsig", "KILL"),  # a killed test run leaves no machine behind
            *QEMU,
            *("-m", "1024", "-smp", "2", "-nodefaults", "-display", "none", "-nic", "none"),
            *("-no-reboot", "-serial", f"file:{self.console}"),
            *("-kernel", self.debian / "kernel", "-initrd", self.debian / "initrd"),
            *("-append", f"root=/dev/vda rw console={CONSOLE} quiet panic=-1 {UNHARDENED}"),
            *("-drive", f"file={self.folder}/root.qcow2,if=virtio"),
            *("-drive", f"file={self.folder}/checkout.qcow2,if=virtio"),
            *chain(
                *(("-drive", f"file={it},if=virtio,format=raw,readonly=on") for it in self.files)
            ),
            *("-device", "virtio-rng-pci", "-device", "virtio-serial-pci"),
            *("-chardev", f"socket,id=agent,fd={theirs.fileno()}"),
            *("-device", "virtserialport,chardev=agent,name=agent"),
        ]
        with theirs:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )
        self.port, self.replies = ours, ours.makefile("rb")
        self.run("systemctl is-system-running --wait", status=None, timeout=2 * PATIENCE)

    def cut_power(self):
        """What the guest had not yet written to its disk is lost."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.replies.close()
            self.port.close()
            self.process = None

    def shut_down(self, command="systemctl poweroff"):
        self._send(command, b"", PATIENCE)
        self.process.wait(PATIENCE)
        self.cut_power()

    def reboot(self):
        self.shut_down()
        self.boot()

    def run(self, command, *, status=0, user=None, stdin=b"", timeout=PATIENCE):
        """Run a script in `bash -eo pipefail`, and check its status unless `status` is None."""
        script = command
        if user:  # a real login, with a session and a user manager
            inner = f"bash -eo pipefail -c {shlex.quote(command)}"
            script = f"su --login {user} --command {shlex.quote(inner)}"
        self._send(script, stdin, timeout)
        try:
            reply = json.loads(self.replies.readline())
        except (OSError, ValueError) as error:
            self.cut_power()
            console = self.console.read_text(errors="replace")[-3000:]
            pytest.fail(f"no answer to {command!r} ({error}). The console says:\n{console}")
        done = subprocess.CompletedProcess(command, *reply)
        report = f"{command}\n{done.stdout}{done.stderr}"
        assert done.returncode is not None, f"not done in {timeout} s: {report}"
        assert status in (None, done.returncode), f"exit status {done.returncode}: {report}"
        return done

    def _send(self, command, stdin, timeout):
        stdin = base64.b64encode(stdin.encode() if isinstance(stdin, str) else stdin).decode()
        request = {"command": command, "stdin": stdin, "timeout": timeout}
        self.port.settimeout(timeout + 60)
        self.port.sendall(json.dumps(request).encode() + b"\n")

    def output(self, command, **options):
        return self.run(command, **options).stdout.strip()

    def json(self, command, **options):
        return json.loads(self.run(command, **options).stdout)

    def put(self, path, content, mode=0o644, user=None):
        """Write text or bytes to a file, all at once, making its folders."""
        folder, name = os.path.split(path)
        draft, path = shlex.quote(f"{folder}/.{name}.draft"), shlex.quote(path)
        script = f"install -D -m {mode:o} <(cat) {draft}; mv {draft} {path}"
        self.run(script, stdin=content, user=user)

    def write_job(self, name, **keys):
        self.put(f"/etc/schedd/jobs.d/{name}.toml", tomli_w.dumps(keys))

    def until(self, condition, what=None, timeout=PATIENCE):
        """Wait for a script to succeed (returns its output) or a function to return a value."""
        deadline = time.monotonic() + timeout
        while True:
            if callable(condition):
                if last := condition():
                    return last
            elif (last := self.run(condition, status=None)).returncode == 0:
                return last.stdout.strip()
            if time.monotonic() > deadline:
                pytest.fail(f"waited {timeout} s for {what or condition}; last: {last}")
            time.sleep(0.5)
