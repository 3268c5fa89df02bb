"""`import-crontab --switch` and `--undo`. tests/vm/test_cron.py has them against a real cron."""

import errno
import itertools
import json
import os
import subprocess
import time
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from schedd.cli import schedd
from schedd.config.job import Job
from schedd.switch.timing import quiet_moment
from tests.hanging import private_mounts
from tests.support import lines_of, need, until

pytestmark = pytest.mark.slow

USER = subprocess.getoutput("id -un")
HOUR = (time.localtime().tm_hour + 12) % 24  # so that no slot is near
BACKUP = f"0 {HOUR} * * * {USER} /srv/backup"
TEXT = f"MAILTO=''\n# Nightly\n{BACKUP}\n{BACKUP}\n@reboot {USER} /srv/warm-up\n"
JOBS = ["backup", "backup-2", "warm-up"]


@pytest.fixture
def tab(home):
    """A crontab in a tree that is laid out as cron's, beside a running daemon."""
    (folder := home.path / "cron.d").mkdir(mode=0o755)
    (folder / "shop").write_text(TEXT)
    (folder / "shop").chmod(0o640)
    home.start()
    return folder / "shop"


@pytest.fixture
def installed(home):
    """The host's own folders, empty and seen by this test alone."""
    need(os.path.isdir("/etc/cron.d"), "sudo mkdir /etc/cron.d")
    with private_mounts():
        for folder in ("/etc/cron.d", "/var/spool"):
            subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", folder], check=True)
        (spool := Path("/var/spool/cron/crontabs")).mkdir(parents=True)
        spool.chmod(0o1730)
        Path("/etc/cron.d/shop").write_text(TEXT)
        (spool / "nobody").write_text(f"MAILTO=''\n0 {HOUR} * * * /srv/report\n")
        (spool / "nobody").chmod(0o600)
        os.chown(spool / "nobody", 65534, 1)
        yield Path("/etc/cron.d/shop"), spool / "nobody"


def jobs_on(home):
    tables = {it.stem: tomllib.loads(it.read_text()) for it in home.instance.jobs.glob("*.toml")}
    return sorted(name for name, table in tables.items() if table.get("enabled", True))


def entries_on(tab):
    return [line for line in tab.read_text().splitlines() if line[:1] in tuple("0123456789@*")]


def call(home, *arguments):
    """Run the command in this process, where its writes can be made to fail."""
    words = ["import-crontab", *map(str, arguments), "--json"]
    return CliRunner().invoke(schedd, words, env=home.env, catch_exceptions=False)


def test_what_cron_still_runs_is_disabled_until_the_switch(home, installed):
    system, own = installed
    report = home.json("import-crontab", system.parent, own.parent)
    assert len(report["jobs"]) == 4 and jobs_on(home) == []
    done = home.run("import-crontab", system, "--switch", status=1)
    assert "is not running" in done.stderr and system.read_text() == TEXT

    home.start()
    [step] = report["switch_off"]
    home.run(*step.split()[1:])
    assert jobs_on(home) == sorted([*JOBS, "report"])
    assert entries_on(system) == entries_on(own) == []
    assert (own.stat().st_uid, own.stat().st_gid, own.stat().st_mode) == (65534, 1, 0o100600)

    assert home.json("import-crontab", own.parent, "--undo")["undone"] == ["report"]
    assert jobs_on(home) == JOBS and len(entries_on(own)) == 1
    assert "cron runs" not in home.run("check").stderr
    system.write_text(TEXT)
    assert f"cron runs this too ({system}, line 5)" in home.run("check").stderr


def test_a_copy_is_matched_with_the_installed_crontab(home, installed):
    own = installed[1]
    copy = own.read_text() + f"0 {HOUR} * * 1 /srv/new\n"
    home.run("import-crontab", "-", "--run-as", "nobody", input=copy)
    assert jobs_on(home) == ["new"]
    home.start()
    home.run("import-crontab", "-", "--run-as", "nobody", "--switch", input=copy)
    assert jobs_on(home) == ["new", "report"] and entries_on(own) == []
    assert installed[0].read_text() == TEXT


def test_a_stale_copy_does_not_start_what_cron_runs_at_another_time(home, installed):
    own = installed[1]
    arguments, copy = ("import-crontab", "-", "--run-as", "nobody"), own.read_text()
    home.run(*arguments, input=copy)
    own.write_text(copy.replace("* * *", "* * 1"))
    home.start()
    assert "cron also runs this command" in home.run(*arguments, "--switch", input=copy).stderr
    assert jobs_on(home) == []
    own.unlink()
    home.run(*arguments, "--switch", input=copy)
    assert jobs_on(home) == ["report"]


def test_switch_and_undo_twice_each(home, tab):
    home.run("import-crontab", tab, "--switch", "--dry-run")
    assert tab.read_text() == TEXT and not os.listdir(home.instance.jobs)
    report = home.json("import-crontab", tab, "--switch")
    assert report["switched"] == jobs_on(home) == JOBS and entries_on(tab) == []
    assert [Path(backup).read_text() for backup in report["backups"]] == [TEXT]
    switched = tab.read_text()
    again = home.json("import-crontab", tab, "--switch")
    assert (again["switched"], again["warnings"], tab.read_text()) == ([], [], switched)
    home.stop()
    home.start()
    assert home.json("history") == []  # cron ran the @reboot entry in this boot

    assert home.json("import-crontab", "--undo", "--dry-run")["undone"] == jobs_on(home) == JOBS
    home.stop()
    for undone in (JOBS, []):
        assert home.json("import-crontab", "--undo")["undone"] == undone
        assert (tab.read_text(), jobs_on(home)) == (TEXT, [])
    assert tab.stat().st_mode & 0o777 == 0o640 and os.listdir(tab.parent) == ["shop"]


def test_a_line_that_is_not_imported_stays_with_cron_byte_for_byte(home, tab):
    saved = f"\ufeff{BACKUP}\r\n".encode() + b"# K\xe4se\n0 22-2 * * * root odd"
    tab.write_bytes(saved)
    home.run("import-crontab", tab, "--switch", status=1)
    assert tab.read_bytes().startswith(b"# moved") and tab.read_bytes().endswith(saved)
    home.run("import-crontab", "--undo")
    assert tab.read_bytes() == saved


def test_edits_on_both_sides_survive_an_undo(home, tab):
    call(home, tab, "--switch")
    job = (home.instance.jobs / "backup.toml").rename(home.instance.jobs / "renamed.toml")
    job.write_text(f'timeout = "1h" # mine\n{job.read_text()}[data]\nenabled = true\n')
    home.write_job("backup-2", command="replaced", schedule=f"0 {HOUR} * * *")
    added = f"0 {HOUR} * * * {USER} /srv/added\n"
    kept = [line for line in tab.read_text().splitlines(True) if "warm-up" not in line]
    tab.write_text("".join([added, *kept, f"{BACKUP}\n"]))

    report = json.loads(call(home, "--undo").stdout)
    assert entries_on(tab) == [added.strip(), BACKUP, BACKUP]
    assert jobs_on(home) == ["warm-up"] and "no longer there" in report["warnings"][0]
    assert "# mine" in job.read_text() and tomllib.loads(job.read_text())["data"]["enabled"]


def test_a_crontab_that_is_deployed_again_is_switched_again(home, tab):
    call(home, tab, "--switch")
    tab.write_text(TEXT)
    call(home, tab, "--switch")
    assert (jobs_on(home), entries_on(tab)) == (JOBS, [])
    with tab.open("a") as file:  # and one entry is typed again
        file.write(TEXT.splitlines(True)[-1])
    call(home, tab, "--switch")
    assert (jobs_on(home), entries_on(tab)) == (JOBS, [])
    call(home, "--undo")
    assert (jobs_on(home), tab.read_text()) == ([], TEXT)


def test_the_same_entry_in_two_crontabs_is_two_jobs(home, installed):
    home.start()
    (other := installed[0].with_name("other")).write_text(TEXT)
    for tab in (installed[0], other, installed[0]):
        call(home, tab, "--switch")
    home.run("import-crontab", "-", "--system-format", input=TEXT)  # a copy adds nothing
    assert len(jobs_on(home)) == 6
    call(home, "--undo")
    assert (jobs_on(home), installed[0].read_text(), other.read_text()) == ([], TEXT, TEXT)


def test_the_entry_of_a_broken_job_stays_with_cron(home, tab):
    call(home, tab, "--switch")
    call(home, "--undo")
    with (home.instance.jobs / "warm-up.toml").open("a") as file:
        file.write("tiemout = 1\n")
    assert "tiemout" in json.loads(call(home, tab, "--switch").stdout)["errors"][0]
    assert (jobs_on(home), entries_on(tab)) == (JOBS[:2], [f"@reboot {USER} /srv/warm-up"])


def test_both_commands_wait_for_a_slot_to_pass(home, tab, monkeypatch):
    tab.write_text(f"MAILTO=''\n0 {HOUR} * * * {USER} /srv/backup\n")
    slot = time.mktime((*time.localtime()[:3], HOUR, 0, 0, 0, 0, -1))
    clock, seen = [0], []

    def sleep(seconds):
        seen.append((seconds, len(entries_on(tab)), jobs_on(home)))
        clock[0] += seconds

    monkeypatch.setattr(time, "time", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", sleep)
    for option, offset in (("--switch", -2), ("--undo", 1)):
        clock[0] = slot + offset
        assert call(home, tab, option).exit_code == 0
    monkeypatch.undo()
    assert seen == [(12, 1, []), (9, 0, ["backup"])]


def test_a_slot_that_cron_may_still_be_delaying_is_left_to_it(home, tab):
    slot = time.localtime(time.time() - 300)
    tab.write_text(f"RANDOM_DELAY=30\n{slot.tm_min} {slot.tm_hour} * * * {USER} /srv/backup\n")
    assert "try again at" in json.loads(call(home, tab, "--switch").stdout)["errors"][0]
    assert (len(entries_on(tab)), jobs_on(home)) == (1, [])


class Killed(BaseException):
    """No code of the command's handles it, so the files stay as KILL would leave them."""


def failing(monkeypatch, home, step, error, *arguments):
    """Run the command with its nth change of a file failing. False if it makes fewer changes."""
    rename, count = os.rename, itertools.count()

    def faulty(*paths):
        if next(count) == step:
            raise error
        rename(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", faulty)
        try:
            call(home, *arguments)
        except Killed:
            return True
    return next(count) > step


@pytest.mark.parametrize("error", [Killed(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("first", ["--switch", "--undo"])
def test_no_interruption_leaves_both_on_and_either_command_mends_it(
    home, tab, monkeypatch, first, error
):
    for step, then in ((step, it) for step in itertools.count() for it in ("--switch", "--undo")):
        call(home, tab, "--undo" if first == "--switch" else "--switch")
        if not failing(monkeypatch, home, step, error, tab, first):
            break
        running = len(jobs_on(home)) + len(entries_on(tab))
        assert running <= 3 if isinstance(error, Killed) else running == 3, step
        assert call(home, tab, then).exit_code == 0
        expected = (JOBS, 0) if then == "--switch" else ([], 3)
        assert (jobs_on(home), len(entries_on(tab))) == expected, (step, then)
    assert step > 5
    call(home, "--undo")
    assert tab.read_text() == TEXT


def test_what_fell_due_during_an_interruption_is_made_up_or_named(home, tab, monkeypatch):
    recent, old = (time.localtime(time.time() - ago) for ago in (600, 3 * 3600))
    note = f"{USER} echo $SCHEDD_JOB >>{home.path}/ran"
    tab.write_text(
        f"MAILTO=''\n{recent.tm_min} {recent.tm_hour} * * * {note}\n"
        f"{old.tm_min} {old.tm_hour} * * * {note}\n@reboot {note}\n"
    )
    failing(monkeypatch, home, 3, Killed(), tab, "--switch")
    assert jobs_on(home) == entries_on(tab) == []
    assert 'the switch of "echo" was interrupted' in home.run("check").stderr
    record = home.path / "switched/cron.json"
    earlier = {"since": time.time() - 4 * 3600}
    record.write_text(json.dumps([move | earlier for move in json.loads(record.read_text())]))

    started, named = home.json("import-crontab", tab, "--switch")["warnings"]
    assert "started once now" in started and "run-once echo-2" in named
    assert home.json("import-crontab", tab, "--switch")["warnings"] == []
    until(lambda: lines_of(home.path / "ran") == ["echo"])
    assert len(home.json("history")) == 1


@pytest.mark.parametrize(
    ("schedule", "jitter", "now", "moment"),
    [
        ("* * * * *", 0, 30, 30),
        ("* * * * *", 0, 1, 10),
        ("* * * * *", 0, 55, 70),
        ("30 * * * *", 0, 59, 59),
        ("0 * * * *", 900, 100, 910),
        ("* * * * *", 60, 30, None),
        ("@reboot", 0, 0, 0),
    ],
)
def test_a_switch_keeps_clear_of_every_slot(schedule, jitter, now, moment):
    hour = 1_800_000_000
    job = Job("a", "", {"schedule": [schedule], "timezone": "UTC", "jitter": jitter})
    assert quiet_moment([job], hour + now) == (None if moment is None else hour + moment)
