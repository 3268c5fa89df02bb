"""`schedd backup` and `schedd restore`, judged by what the jobs themselves did."""

import json
import os
import shutil
import signal
import sqlite3
import stat
import subprocess
from contextlib import closing

import pytest

from schedd.store.database import RESTORED_REASON, is_backup
from tests.daemon.test_disks import damage_runs
from tests.simulation.world import taking
from tests.support import SCHEDD, need_root, until


def side_file(host, suffix):
    return host.instance.database.with_name(f"schedd.db{suffix}")


def by_command(host, copy):
    result = host.command("restore", copy)
    assert result.exit_code == 0, result.output


def by_hand_beside_a_stale_wal(host, copy):
    shutil.copyfile(copy, host.instance.database)
    side_file(host, "-wal").write_bytes(host.stale_wal)


def on_a_new_disk(host, copy):
    shutil.rmtree(host.instance.state)
    by_command(host, copy)


@pytest.mark.parametrize("restore", [by_command, by_hand_beside_a_stale_wal, on_a_new_disk])
@pytest.mark.parametrize("taken_at", [19.9, 21, 24], ids=["claimed", "running", "retrying"])
def test_no_slot_runs_again_and_no_id_is_used_again(world, host, tmp_path, restore, taken_at):
    world.behave = lambda it: taking(3, "failed" if it.attempt == 1 else "succeeded")(it)
    host.write("tick", schedule="every 10s", catch_up="all", retries=1, retry_delay="2s")
    host.write("boot", schedule="@reboot")
    host.write("work")
    host.call("pause", "work")
    waiting = host.enqueue("work")
    host.run_to(taken_at)
    host.command("backup", copy := tmp_path / "copy.db")
    host.run_to(49)
    forgotten = host.enqueue("work")
    host.stale_wal = side_file(host, "-wal").read_bytes()
    host.kill()
    host.run_to(55)
    before = host.started("tick")
    restore(host, copy)
    host.start()
    host.run_to(61)
    assert host.started("tick") == [*before, 60] and not host.started("boot")
    runs = host.runs("tick")
    assert sum(run["count"] for run in runs) == 6
    assert [(run["state"], run["reason"]) for run in runs[1:3]] == [
        ("lost", RESTORED_REASON),
        ("missed", RESTORED_REASON),
    ]
    assert [(run["id"], run["state"]) for run in host.runs("work")] == [(waiting, "waiting")]
    assert runs[-1]["id"] > forgotten and "restored" in " ".join(host.log.events("warning"))
    host.run_to(69)
    host.down_for(12)  # an ordinary restart catches up as ever
    host.run_to(82)
    assert host.started("tick")[-1] == 81


def test_why_promises_no_catch_up_between_a_restore_and_the_next_daemon(host, tmp_path):
    host.write("tick", schedule="every 10s", catch_up="all")
    host.run_to(15)
    host.command("backup", copy := tmp_path / "copy.db")
    host.run_to(35)
    host.stop()
    by_command(host, copy)
    answer = " ".join(host.command("why", "tick").output.split())
    assert RESTORED_REASON in answer and "catch it up" not in answer and "crashed" not in answer


@pytest.mark.parametrize("restore", [by_command, on_a_new_disk])
def test_commands_before_the_start_blame_a_lost_run_on_the_restore(world, host, tmp_path, restore):
    world.behave = taking(3)
    host.write("going")
    host.write("other")
    host.call("trigger", "going")
    host.run_for(1)
    host.command("backup", copy := tmp_path / "copy.db")
    host.run_for(10)
    host.stop()
    restore(host, copy)
    (shown,) = json.loads(host.command("history", "going", "--json").stdout)
    assert (shown["state"], shown["reason"]) == ("lost", RESTORED_REASON)
    assert host.command("cancel", "other").exit_code == 0
    host.start()
    assert [(it["state"], it["reason"]) for it in host.runs("going")] == [("lost", RESTORED_REASON)]


def test_restore_waits_for_the_daemon_and_its_jobs_and_keeps_the_old_state(world, host, tmp_path):
    world.behave = taking(30)
    host.write("a")
    host.call("pause", "a")
    host.enqueue("a", 3)
    host.command("backup", copy := tmp_path / "copy.db")
    host.call("trigger", "a")
    assert "Stop it first" in host.command("restore", copy).output
    host.stop()
    assert 'Run 4 of "a" is still going' in host.command("restore", copy).output
    host.run_for(31)
    (junk := tmp_path / "junk").write_text("no database " * 100)
    for wrong, words in ((junk, "not a database"), (host.instance.database, "live database")):
        assert words in host.command("restore", wrong).output
    assert len(host.runs("a")) == 4
    assert "3 enqueued runs that may have run since" in host.command("restore", copy).output
    assert len(host.runs("a")) == 3
    by_command(host, copy)
    with closing(sqlite3.connect(side_file(host, ".before-restore"))) as old:
        assert old.execute("SELECT count(*) FROM runs").fetchone() == (4,)
    assert host.command("cancel", "a").exit_code == 0
    host.start()
    assert {run["state"] for run in host.runs("a")} == {"cancelled"}


def test_a_backup_replaces_only_a_backup_and_only_with_a_sound_one(host, tmp_path):
    host.write("a")
    host.enqueue("a")
    live, folder = host.instance.database, tmp_path / "backups"
    folder.mkdir()
    (folder / "notes").write_text("mine")
    (folder / "link").symlink_to(live)
    (folder / "state").symlink_to(live.parent)
    os.link(live, folder / "hard")
    other = host.world.add_host("b").instance.database
    names = "notes", "link", "hard", "state/schedd.db", "state/schedd.db-wal", "no/folder"
    for target in (*(folder / name for name in names), live, other, folder):
        assert host.command("backup", target).exit_code == 1, target
    assert (folder / "notes").read_text() == "mine" and len(host.runs("a")) == 1

    copy = folder / "copy.db"
    (folder / ".copy.db.left.partial").mkdir()
    assert host.command("backup", copy).exit_code == 0
    host.stop()
    assert host.command("backup", copy).exit_code == 0
    sound = copy.read_bytes()
    damage_runs(live)
    assert host.command("backup", copy).exit_code == 1
    assert copy.read_bytes() == sound and stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert sorted(os.listdir(folder)) == ["copy.db", "hard", "link", "notes", "state"]


def test_a_backup_that_0_1_0_has_used_since_is_a_live_database(host, tmp_path):
    host.command("backup", copy := tmp_path / "copy.db")
    assert is_backup(copy)
    with closing(sqlite3.connect(copy, isolation_level=None)) as connection:
        connection.execute("INSERT INTO uptimes (since, until) VALUES (1, 1)")
    assert not is_backup(copy)


@pytest.mark.slow
def test_root_leaves_nothing_of_its_own_in_a_users_state(home, scratch):
    need_root()
    home.start()
    home.stop()
    home.await_runners()  # root's, which writes its journal anew as it starts
    subprocess.run(["chown", "-R", "65534:65534", home.path], check=True)
    (private := scratch / "private").mkdir(0o700)
    home.run("backup", private / "copy")
    home.run("restore", private / "copy")
    assert {path.lstat().st_uid for path in home.instance.state.iterdir()} == {65534}


@pytest.mark.slow
@pytest.mark.parametrize("older", ["a plain copy", "none"])
def test_the_logs_show_that_a_database_is_behind(home, scratch, older):
    slots = home.path / "slots"
    command = f"echo $SCHEDD_RUN_ID $SCHEDD_SLOT >>{slots}"
    home.write_job("a", command=command, schedule="every 1s", catch_up="all")
    home.start()
    home.stop()
    shutil.copy(home.instance.database, scratch / "copy")
    home.start()
    home.wait_for("a", "succeeded", count=len(home.runs("a")) + 1)
    home.stop()
    home.instance.database.unlink()
    if older != "none":
        shutil.copy(scratch / "copy", home.instance.database)
    home.start()
    home.wait_for("a", "succeeded", count=len(home.runs("a", "succeeded")) + 1)
    home.stop()
    for column in zip(*map(str.split, slots.read_text().splitlines()), strict=True):
        assert len(set(column)) == len(column) > 1


@pytest.mark.slow
def test_a_large_and_busy_database(home, scratch):
    home.write_job("a", command="true")
    home.start()
    home.ask("pause", job="a")
    for _ in range(30):
        home.ask("enqueue", job="a", items=['"%s"' % ("x" * 10**6)] * 10)
    home.write_job("b", command="true")
    (folder := scratch / "backups").mkdir()
    command = [*SCHEDD, "backup", folder / "copy.db"]
    with subprocess.Popen(command, env=home.env) as interrupted:
        until(lambda: any(folder.glob(".*/copy")))
        interrupted.send_signal(signal.SIGTERM)
    assert interrupted.returncode and not os.listdir(folder)
    with subprocess.Popen(command, env=home.env) as backup:
        until(lambda: home.enqueue("b") and backup.poll() is not None, timeout=120)
    assert backup.returncode == 0
    with closing(sqlite3.connect(folder / "copy.db")) as copy:
        counted = "SELECT sum(count) FROM totals WHERE kind IN ('open', 'kept')"
        [(runs, totals)] = copy.execute(f"SELECT count(*), ({counted}) FROM runs")
    assert runs == totals > 300
    until(lambda: home.enqueue("b") and side_file(home, "-wal").stat().st_size < 9 * 2**20)
