import contextlib
import os
from pathlib import Path

import pytest

from tests.support import need, need_program
from tests.vm import image
from tests.vm.machine import QEMU, Machine

# It takes minutes, so it runs only by name: make test-all ARGS=tests/vm/test_docker.py
collect_ignore = ["test_docker.py"]

RESET = """
systemctl stop schedd || true
systemctl stop schedd-web || true
rm -f /etc/systemd/system/*.wants/schedd*
for scope in $(systemctl list-units --plain --no-legend 'schedd*.scope' | cut -d' ' -f1); do
    systemctl kill --signal KILL "$scope" || true
    systemctl stop "$scope" || true
done
systemctl reset-failed
umount --quiet --lazy /var/lib/schedd /var/log/schedd || true
rm -rf /{etc,run,var/lib,var/log}/schedd /etc/systemd/system/schedd*.d /srv/*
install -d /etc/schedd/jobs.d
chmod 1777 /srv
ln -sf /opt/schedd/bin/schedd /usr/local/bin/schedd
"""

LAST_WORDS = """
journalctl -n 30 -o short-precise
tail -n 10 /var/log/schedd/jobs/*.log /var/lib/schedd/runners/errors.log
"""


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.vm)
            item.add_marker(pytest.mark.timeout(1800))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call":
        for machine in item.funcargs.values():
            if isinstance(machine, Machine) and machine.process:
                with contextlib.suppress(BaseException):  # the machine may be what failed
                    logs = machine.output(LAST_WORDS, status=None, timeout=60)
                    report.sections.append(("logs of the virtual machine", logs))
    return report


@pytest.fixture(scope="session")
def new_machine(tmp_path_factory):
    """`with new_machine() as machine` boots a Debian that has nothing but /opt/schedd."""
    how = "sudo bash .ci/setup.d/vm.sh && sudo .venv/bin/python -m tests.vm.image"
    need(os.geteuid() == 0 or image.folder_of().exists(), how)
    need_program(QEMU[0], "qemu-system")
    need_program("qemu-img", "qemu-utils")
    if not image.folder_of().exists():
        need_program("debootstrap", "debootstrap")
    disk = tmp_path_factory.mktemp("vm") / "checkout.img"
    image.write_checkout_disk(disk)

    @contextlib.contextmanager
    def booted(packages=(), files=()):
        machine = Machine(tmp_path_factory.mktemp("vm"), image.debian(*packages), disk, files)
        try:
            machine.boot()
            yield machine
        finally:
            machine.cut_power()
            for overlay in machine.folder.glob("*.qcow2"):
                overlay.unlink()

    yield booted
    disk.unlink()


@pytest.fixture(scope="session")
def shared_machine(new_machine):
    with new_machine() as machine:
        yield machine


@pytest.fixture
def vm(shared_machine):
    """One machine for all tests: `schedd` is on PATH and stopped, with no jobs and no state."""
    if not shared_machine.process:
        shared_machine.boot()
    shared_machine.run(RESET)
    yield shared_machine
    if shared_machine.process:  # left to tick, it would slow the tests that follow
        shared_machine.run("systemctl stop schedd", status=None)
