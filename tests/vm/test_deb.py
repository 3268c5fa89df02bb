"""The Debian package's whole life, on Debian's own Python. Each test goes on from the last."""

import itertools

import pytest

from schedd import __version__
from tests.packaging.building import build_deb
from tests.vm.service import NOTE_SLOT, finished, history, more_slots, show

APT = "DEBIAN_FRONTEND=noninteractive apt-get -y"
NEWER = f"{__version__}+1"


@pytest.fixture(scope="module")
def host(new_machine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    packages = {"old": build_deb(folder), "new": build_deb(folder, "--version", NEWER)}
    with new_machine() as machine:
        machine.run("umount /opt/schedd; chmod 1777 /srv")
        for name, package in packages.items():
            machine.put(f"/var/tmp/{name}.deb", package.read_bytes())
        machine.run(f"{APT} install /var/tmp/old.deb; systemctl start schedd", timeout=900)
        yield machine


def test_a_dropped_in_job_runs_and_sees_nothing_of_the_bundled_libraries(host):
    assert host.output("systemctl is-enabled schedd") == "enabled"
    assert host.output("ls -A /etc/schedd/jobs.d") == ""
    probe = "import os, sys\ndef main():\n    print('seen:', sys.path, dict(os.environ))\n"
    host.put("/srv/probe.py", probe + "    import croniter\n")
    host.write_job("python", entrypoint="probe:main", workdir="/srv", user="alice")
    host.write_job("shell", schedule="every 2s", command="env >/srv/.env; mv /srv/.env /srv/env")
    assert "/usr/lib/schedd" not in host.until("cat /srv/env")
    host.run("rm /etc/schedd/jobs.d/shell.toml; schedd trigger python --wait", status=1)
    log = host.output("cat /var/log/schedd/jobs/python.log")
    [seen] = [line for line in log.splitlines() if "seen:" in line]
    assert "/usr/lib/schedd" not in seen
    assert "No module named 'croniter'" in log


def test_units_verify_in_silence_and_the_manual_is_there(host):
    assert host.output("systemd-analyze verify /lib/systemd/system/schedd*.service 2>&1") == ""
    verify_user_unit = "systemd-analyze --user verify /usr/lib/systemd/user/schedd.service 2>&1"
    assert host.output(verify_user_unit, user="alice") == ""
    assert "catch_up_within" in host.output("man schedd-job")
    assert host.output("dpkg --verify schedd") == ""


def test_the_dashboard_is_off_until_enabled_and_has_its_own_user(host):
    host.run("systemctl is-active schedd-web", status=3)
    host.run("systemctl enable --now schedd-web")
    host.until("curl -fsS http://127.0.0.1:8470/healthz")
    host.run("pgrep --uid schedd-web")


def test_the_user_unit_works_for_an_ordinary_user(host):
    assert "sudo loginctl enable-linger alice" in host.output("schedd install --user", user="alice")
    host.run("loginctl enable-linger alice")
    host.run("systemctl --user start schedd", user="alice")
    job = 'command = "id -un >/srv/mine; until [ -e /srv/done ]; do sleep 1; done; exit 3"\n'
    host.put("/home/alice/.config/schedd/jobs.d/mine.toml", job, user="alice")
    host.run("systemctl --user reload schedd; schedd trigger mine", user="alice")
    assert host.until("grep . /srv/mine") == "alice"
    host.run("systemctl --user restart schedd; touch /srv/done", user="alice")

    def exit_codes():
        return [run["exit_code"] for run in host.json("schedd history mine --json", user="alice")]

    host.until(lambda: exit_codes() == [3], "the run to be recorded")
    host.run("schedd uninstall --user", user="alice")
    host.run("systemctl --user is-active schedd", user="alice", status=3)
    host.run("loginctl disable-linger alice")


def test_an_upgrade_disturbs_no_run_and_no_slot_and_keeps_settings(host):
    host.run("sed -i 's/^#max_running.*/max_running = 77/' /etc/schedd/schedd.toml")
    host.write_job("tick", schedule="every 3s", catch_up="all", overlap="allow", command=NOTE_SLOT)
    waits = "touch /srv/a; until [ -e /srv/go ]; do sleep 1; done; echo finished"
    host.write_job("long", command=waits)
    host.run("systemctl reload schedd; schedd trigger long")
    host.until("test -e /srv/a -a -e /srv/tick")
    daemon = show(host, "MainPID")

    host.run(f"{APT} install /var/tmp/new.deb; touch /srv/go", timeout=900)

    assert host.output("dpkg-query --show --showformat '${Version}' schedd") == NEWER
    assert show(host, "MainPID") not in (daemon, "0")
    assert finished(host, "long")["state"] == "succeeded"
    host.run("grep finished /var/log/schedd/jobs/long.log")
    host.run("grep -x 'max_running = 77' /etc/schedd/schedd.toml")

    def gaps():
        started = sorted(more_slots(host, "tick"))
        return {later - earlier for earlier, later in itertools.pairwise(started)}

    host.until(lambda: gaps() == {3}, "every slot to have started once")
    assert not {"missed", "skipped", "lost"} & {run["state"] for run in history(host, "tick")}


def test_a_change_of_debians_python_recompiles_and_restarts(host):
    daemon = show(host, "MainPID")
    stale = "/usr/lib/schedd/schedd/__pycache__/text.cpython-310.pyc"
    hook = "/usr/share/python3/runtime.d/schedd.rtupdate"
    host.run(f"touch {stale}; {hook} rtupdate python3.10 python3.11", timeout=900)
    host.run(f"test ! -e {stale} -a -e {stale.replace('310', '311')}")
    assert show(host, "MainPID") not in (daemon, "0")


def test_remove_keeps_jobs_history_and_logs_and_purge_keeps_only_jobs(host):
    host.write_job("mine", schedule="every 2s", command=NOTE_SLOT.replace("$SCHEDD_JOB", "ran"))
    more_slots(host, "ran")
    # As after a deploy from git.
    host.run("mv /etc/schedd/jobs.d /opt/deployed; ln -s /opt/deployed /etc/schedd/jobs.d")
    host.run(f"{APT} remove schedd")
    assert show(host, "ActiveState") == "inactive"
    host.run("pgrep --uid schedd-web", status=1)
    host.run("test ! -e /usr/lib/schedd -a ! -e /usr/bin/schedd")
    host.run("ls /etc/schedd/{schedd.toml,jobs.d/mine.toml} /var/log/schedd/jobs/mine.log")
    host.run("test -s /var/lib/schedd/schedd.db")

    host.run(f"{APT} purge schedd")
    left = host.output("find /etc /var/lib /var/log /run/schedd* -iname '*schedd*' || true")
    assert left == "/etc/schedd"
    assert host.output("ls /etc/schedd") == "jobs.d"
    host.run("test -s /etc/schedd/jobs.d/mine.toml")
