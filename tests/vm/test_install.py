"""`schedd install` and `schedd uninstall`, on a schedd in a virtualenv."""

import subprocess
import sys

import pytest

from tests.packaging.building import build_wheel
from tests.vm.service import NOTE_SLOT, more_slots, show

UNIT = "/etc/systemd/system/schedd.service"
PACKAGES = "/opt/schedd/lib/python3.11/site-packages"


def test_from_the_wheel_to_a_running_service(vm, tmp_path):
    # The machine has no network, so the libraries come along as wheels.
    fetch = [sys.executable, "-m", "pip", "wheel", "--use-pep517", "--wheel-dir", tmp_path]
    subprocess.run([*fetch, build_wheel(tmp_path)], check=True)
    for wheel in tmp_path.glob("*.whl"):
        vm.put(f"/srv/dist/{wheel.name}", wheel.read_bytes())
    vm.run("python3 -m venv /srv/venv", timeout=900)
    vm.run("/srv/venv/bin/pip install --no-index /srv/dist/*.whl", timeout=900)
    try:
        vm.run("/srv/venv/bin/schedd install; systemctl start schedd")
        assert "/srv/venv/bin/schedd" in show(vm, "ExecStart")
        vm.write_job("tick", schedule="every 1s", command=NOTE_SLOT)
        more_slots(vm, "tick")
    finally:
        vm.run("/srv/venv/bin/schedd uninstall")


def test_install_again_restarts_and_uninstall_keeps_jobs_and_data(vm):
    vm.run("rm -r /etc/schedd; umask 077; schedd install; systemctl start schedd")
    assert vm.output("systemctl is-enabled schedd") == "enabled"
    assert vm.output("systemctl is-enabled schedd-web", status=1) == "disabled"
    assert vm.output(f"stat -c %a {UNIT} /etc/schedd/jobs.d").split() == ["644", "755"]
    vm.write_job("tick", schedule="every 1s", command=NOTE_SLOT)
    more_slots(vm, "tick")

    daemon = show(vm, "MainPID")
    vm.run("/opt/schedd/bin/python -m schedd install")
    assert show(vm, "MainPID") != daemon
    more_slots(vm, "tick")

    vm.run("schedd uninstall")
    assert (show(vm, "ActiveState"), show(vm, "LoadState")) == ("inactive", "not-found")
    assert vm.output("find /etc/systemd -name 'schedd*'") == ""
    vm.run("test -s /etc/schedd/jobs.d/tick.toml -a -s /var/log/schedd/jobs/tick.log")
    assert vm.json("schedd history tick --json")
    assert "not installed" in vm.output("schedd uninstall")


@pytest.mark.parametrize(
    ("path", "spoil", "mend"),
    [
        ("/opt/schedd/bin/schedd", "chown alice", "chown root"),
        ("/opt/schedd/pyvenv.cfg", "chmod o+w", "chmod o-w"),
        ("/opt", "chown alice", "chown root"),
        (f"{PACKAGES}/schedd/runner/protocol.py", "chown alice", "chown root"),
        (f"{PACKAGES}/redis/__pycache__", "chmod o+w", "chmod o-w"),
        ("/usr/bin/python3.11", "chown alice", "chown root"),
        ("/usr/lib/python3.11/smtplib.py", "chmod g+w", "chmod g-w"),
    ],
)
def test_root_is_never_set_to_run_code_that_another_user_can_write(vm, path, spoil, mend):
    vm.run(f"rm -f {UNIT}; {spoil} {path}")
    try:
        refusal = vm.run("schedd install", status=1).stderr
    finally:
        vm.run(f"{mend} {path}")
    assert f"another user can change: {path} " in refusal
    vm.run(f"test ! -e {UNIT}")


def test_the_admins_own_unit_is_neither_replaced_nor_removed(vm):
    own = "[Service]\nExecStart=/bin/true\n"
    vm.put(UNIT, own)
    try:
        assert "systemctl edit schedd" in vm.run("schedd install", status=1).stderr
        assert f"Kept {UNIT}" in vm.output("schedd uninstall")
        assert vm.run(f"cat {UNIT}").stdout == own
    finally:
        vm.run(f"rm -f {UNIT}; systemctl daemon-reload")


@pytest.mark.parametrize(
    ("command", "cure"),
    [
        ("schedd install --user", "leave out --user"),
        ("schedd --home /srv install", "Leave out --home"),
        ("runuser -u alice -- schedd install", "use sudo, or --user"),
        ("runuser -u daemon -- schedd install --user", "sudo loginctl enable-linger daemon"),
    ],
)
def test_a_mistaken_install_names_the_cure(vm, command, cure):
    assert cure in vm.run(command, status=1).stderr


def test_a_user_service_follows_the_users_xdg_folders(vm):
    variables = "export XDG_CONFIG_HOME=~/'my config' XDG_STATE_HOME=~/state"
    vm.run("loginctl enable-linger alice")
    try:
        vm.run(f"{variables}; schedd install --user; systemctl --user start schedd", user="alice")
        job = 'schedule = "every 1s"\ncommand = "id -un"\n'
        vm.put("/home/alice/my config/schedd/jobs.d/who.toml", job, user="alice")
        vm.until("grep 'alice$' /home/alice/state/schedd/logs/jobs/who.log")
        vm.run(f"{variables}; schedd uninstall --user", user="alice")
        assert vm.output("find /home/alice -name schedd.service") == ""
    finally:
        vm.run("loginctl disable-linger alice; systemctl stop user@1000")
