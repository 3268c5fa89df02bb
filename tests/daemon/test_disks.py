"""Disks that are full or read-only, and databases that are not to be touched."""

import resource
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from schedd import Client
from schedd.errors import ScheddError
from schedd.runner.journal import Journal, journal_path, read_journal
from schedd.runner.protocol import AttemptResult
from schedd.system.space import FOR_TRIGGERS, disk_of
from tests.hanging import private_mounts
from tests.support import lines_of, need, until

pytestmark = pytest.mark.slow


@pytest.fixture
def small_disk():
    mounted = []

    def mount(folder, size="8m"):
        folder.mkdir(exist_ok=True)
        options = f"size={size},mode=700"
        done = subprocess.run(["mount", "-t", "tmpfs", "-o", options, "test", folder])
        need(done.returncode == 0, "allow root to mount a tmpfs")
        mounted.append(folder)

    with private_mounts():
        yield mount
        for folder in mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with suppress(OSError), (folder / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(1 << 16))
    return (folder / "ballast").unlink


def make_read_only(folder):
    subprocess.run(["mount", "-o", "remount,ro", folder], check=True)
    return lambda: subprocess.run(["mount", "-o", "remount,rw", folder], check=True)


@pytest.mark.parametrize(
    ("harm", "words"), [(fill, "No space left"), (make_read_only, "Read-only")]
)
def test_jobs_go_on_without_logs(home, small_disk, harm, words):
    small_disk(home.instance.logs)
    mend = harm(home.instance.logs)
    home.write_job("a", command="seq 10000", schedule="every 1s")
    home.start()
    home.wait_for("a", "succeeded", count=2)
    faults = home.ask("status")["faults"]
    assert len(faults) == 2 and all(words in fault for fault in faults)
    assert words in home.told("STATUS=")
    until(lambda: f"schedd.log: {words}" in home.stderr())
    mend()
    until(lambda: not home.ask("status")["faults"])
    home.stop()
    assert home.events("stopped") and "10000" in home.instance.job_log("a").read_text()
    assert not home.runs("a", "failed")


@pytest.mark.parametrize("cause", ["file size limit", "full disk"])
def test_nothing_starts_unrecorded_and_scheduling_recovers(home, request, cause):
    if cause == "full disk":
        request.getfixturevalue("small_disk")(home.instance.state)
    starts = home.path / "starts"
    home.write_job("tick", command=f"echo $SCHEDD_RUN_ID >>{starts}", schedule="every 1s")
    home.write_job("slow", command=f"{home.held_until('go')}; echo done; exit 7")
    pid = home.start(env={"WATCHDOG_USEC": "1000000"}).pid
    slow = home.enqueue("slow")
    home.wait_for("slow", "running")
    home.wait_for("tick", "succeeded")
    if cause == "full disk":
        mend = fill(home.instance.state)
    else:
        limits = resource.prlimit(pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
    assert "schedd.db" in home.told("STATUS=no job can start")
    (home.path / "go").touch()
    with pytest.raises(ScheddError, match="no job can start"):
        home.enqueue("slow")
    for _ in range(6):  # through a second try
        home.told("WATCHDOG=1")
    assert any(event["level"] == "error" for event in home.events())
    if cause == "full disk":
        mend()
    else:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
    until(lambda: home.events("the database can be written again"))
    home.wait_for("tick", "succeeded", count=len(home.runs("tick", "succeeded")) + 2)
    home.stop()
    assert [(run.id, run.exit_code) for run in home.runs("slow")] == [(slow, 7)]
    ticks = home.runs("tick")
    recorded = [run.id for run in ticks if run.started]
    assert sorted(map(int, lines_of(starts))) in (recorded, recorded[:-1])
    slots = sorted(slot for run in ticks for slot in range(run.slot, run.slot + run.count))
    assert slots == list(range(slots[0], slots[-1] + 1))


@pytest.fixture
def cramped(home, small_disk):
    """A client of a daemon whose state and logs share 20 MB. Its slots must never stop."""
    small_disk(home.instance.state, "20m")
    (home.instance.state / "logs").mkdir()
    home.instance.logs.symlink_to("state/logs")
    home.write_job("tick", command="true", schedule="every 1s")
    home.start()
    with Client(home.path) as client:
        yield client
    home.wait_for("tick", "succeeded", count=len(home.runs("tick", "succeeded")) + 1)
    assert "no job can start" not in home.stderr()


@pytest.mark.parametrize(("count", "size"), [(250_000, 0), (10_000, 2100), (30, 10**6)])
def test_a_batch_that_does_not_fit_is_refused_and_gone(home, cramped, count, size):
    home.write_job("a", command="true")
    with pytest.raises(ScheddError, match=r"too little space.*Nothing was added"):
        cramped.enqueue_many("a", ["x" * size or None] * count)
    assert not home.rows("SELECT 1 FROM intake") and not home.runs("a")
    assert cramped.wait(cramped.enqueue("a"), 30)["state"] == "succeeded"


@pytest.mark.parametrize(("count", "size"), [(6000, 0), (100, 2100), (1, 10**6)])
def test_a_queue_that_fills_its_disk_can_be_cancelled_and_retried(home, cramped, count, size):
    home.write_job("a", command="true")
    cramped.pause("a")
    added = []
    with pytest.raises(ScheddError, match="too little space"):
        while True:
            added += cramped.enqueue_many("a", ["x" * size or None] * count)
    assert cramped.cancel("a") == len(added) > 0
    cramped.retry(added[0])
    cramped.resume("a")
    assert cramped.wait(added[0], 30)["state"] == "succeeded"


GREEDY = """
def work(run):
    print("x" * 10**6)
    run.progress("p" * 60_000)
    return "r" * 10**6
"""


def test_results_and_logs_stop_short_of_the_reserve(home, cramped):
    (home.path / "greedy.py").write_text(GREEDY)
    home.write_job("a", entrypoint="greedy:work", workdir=str(home.path), concurrency=2)
    runs = cramped.wait(cramped.enqueue_many("a", [None] * 40), 120)
    assert {run["state"] for run in runs} == {"succeeded"} and runs[0]["result"]
    assert all(run["result"] or "was not kept" in run["reason"] for run in runs)
    assert "reserve; output is dropped" in home.stderr()
    assert cramped.wait(cramped.trigger("tick"), 30)["state"] == "succeeded"


def test_results_that_no_daemon_takes_stop_short_of_the_reserve(home, cramped):
    (home.path / "held.py").write_text(
        f"import os\ndef work(run):\n os.system({home.held_until('go')!r})\n return 'r' * 10**6"
    )
    home.write_job("a", entrypoint="held:work", workdir=str(home.path), concurrency=22)
    added = cramped.enqueue_many("a", [None] * 22)
    home.wait_for("a", "running", count=22)
    home.stop()
    (home.path / "go").touch()
    home.await_runners()
    assert disk_of(home.instance.state).spare(FOR_TRIGGERS) > 0
    home.start()
    runs = cramped.wait(added, 120)
    assert {(run["state"], run["attempt"]) for run in runs} == {("succeeded", 1)}
    assert all(run["result"] or "was not kept" in run["reason"] for run in runs)


def large_result(run):
    return AttemptResult(run, "succeeded", 1.0, 2.0, 0, result=f'"{"r" * 10**6}"')


def test_a_journal_gives_back_the_space_of_stored_results(scratch):
    with closing(Journal(journal_path(scratch, "a"))) as journal:
        for run in range(0, 12, 2):
            journal.ended([large_result(run), large_result(run + 1)])
            journal.compact()
            assert read_journal(scratch, "a").ended == [large_result(run), large_result(run + 1)]
            journal.stored([run, run + 1])
            journal.compact()
            assert (scratch / "a.journal").stat().st_size < 2**20


def test_a_journal_that_fills_its_disk_keeps_nothing_of_the_writes_that_failed(scratch, small_disk):
    small_disk(folder := scratch / "runners", "1m")
    with closing(Journal(journal_path(folder, "a"))) as journal:
        free = disk_of(folder).free
        journal.opening(1.0, [("job", None, 1, 1, list(range(10**6, 12 * 10**5)))])
        assert journal.error and disk_of(folder).free == free
        journal.rewrite()
        assert journal.error and disk_of(folder).free == free


def test_failed_attempts_stop_short_of_the_reserve(home, cramped):
    home.write_job(
        "a", command="printf %02000d 0 >&2; exit 1", retries=2, retry_delay="1s", concurrency=4
    )
    cramped.pause("a")
    added = cramped.enqueue_many("a", [None] * 200)
    with (home.instance.state / "ballast").open("wb") as ballast:
        ballast.write(bytes(15 * 2**20))
    # The daemon trusts its last measure of the disk for a moment.
    home.wait_for("tick", "succeeded", count=len(home.runs("tick", "succeeded")) + 2)
    cramped.resume("a")
    assert {run["state"] for run in cramped.wait(added, 300)} == {"failed"}
    assert not home.rows("SELECT 1 FROM attempts")


def test_a_batch_that_was_accepted_is_acknowledged_though_the_disk_fails_after(home):
    home.write_job("a", command="true")
    pid = home.start().pid
    home.ask("pause", job="a")
    # Enough for the parts, and not for their runs.
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE, (2_000_000, resource.RLIM_INFINITY))
    with Client(home.path) as client:
        added = client.enqueue_many("a", [None] * 50_000)
    home.told("STATUS=no job can start")
    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
    until(lambda: home.rows("SELECT count(*) FROM runs") == [(len(added),)])


def test_a_backup_that_does_not_fit_leaves_the_earlier_one(home, scratch, small_disk):
    small_disk(folder := scratch / "backups", "1m")
    home.write_job("a", command="true")
    home.start()
    home.run("backup", copy := folder / "copy")
    earlier = copy.read_bytes()
    home.enqueue("a", "x" * 10**6, delay=3600)
    assert "Nothing was written" in home.run("backup", copy, status=1).stderr
    assert list(folder.iterdir()) == [copy] and copy.read_bytes() == earlier


def overwrite(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"garbage " * 512)


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def replace_with_foreign(path):
    path.unlink()
    execute(path, "CREATE TABLE accounts (name)")


def damage_runs(path):
    with closing(sqlite3.connect(path)) as connection:
        [(page,)] = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'runs'")
    overwrite(path, (page - 1) * 4096)


DAMAGE = {
    "header": (lambda path: overwrite(path, 0), "is damaged"),
    "table": (damage_runs, "is damaged"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:10_000]), "is damaged"),
    "table dropped": (lambda path: execute(path, "DROP TABLE totals"), "is damaged"),
    "foreign": (replace_with_foreign, "belongs to another program"),
    "newer": (lambda path: execute(path, "PRAGMA user_version = 99"), "a newer schedd"),
}


def test_a_database_that_cannot_be_used_is_left_as_it_is(home):
    home.write_job("a", command="true")
    home.start()
    home.result(home.enqueue("a"))
    home.stop(signal.SIGKILL)
    path = home.instance.database
    execute(path, "PRAGMA wal_checkpoint")
    sound = path.read_bytes()
    for name, (harm, words) in DAMAGE.items():
        path.write_bytes(sound)
        harm(path)
        before = path.read_bytes()
        error = home.run("daemon", status=1, timeout=30).stderr
        assert f"{path} " in error and words in error and "Traceback" not in error, name
        assert path.read_bytes() == before, name
    path.unlink()
    home.start()
    assert home.result(home.enqueue("a"))["state"] == "succeeded"
