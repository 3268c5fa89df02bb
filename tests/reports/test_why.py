import time

import pytest

from schedd.control import reports
from schedd.text import iso
from tests.reports.conftest import DAY, MIDNIGHT
from tests.support import until


def slot(days_ago):
    return MIDNIGHT - days_ago * DAY + 9000


def ask(home, job, when=None, **options):
    report = reports.why(home.instance, job, when, **options)
    return report["answer"], " ".join([report["text"], *report["details"]])


@pytest.fixture
def nightly(past):
    """Twenty days in the life of a job that is due at 02:30."""
    schedule = ["30 2 * * *"]
    past.define("backup", slot(20) - 60, schedule=schedule)
    past.run("backup", "succeeded", slot=slot(18), started=slot(18))
    waited = 'lock "db", held by run 1 of vacuum'
    past.run("backup", "failed", slot=slot(17), started=slot(17) + 300, reason="exit status 2")
    past.run("backup", "succeeded", slot=slot(16), started=slot(16) + 60, waited_for=waited)
    stretch = {"slot": slot(15), "last_slot": slot(13), "count": 3}
    past.run("backup", "skipped", reason="paused: migration", **stretch)
    past.uptime(slot(21), slot(12) - 600, clean=False)
    past.run("backup", "missed", slot=slot(12), last_slot=slot(12), reason="the daemon was down")
    past.uptime(slot(12) + 7200, slot(3) + 60)
    past.run("backup", "succeeded", "manual", started=slot(12) + 7230, finished=slot(12) + 9000)
    past.define("backup", slot(11) - 60, schedule=schedule, enabled=False)
    past.remove("backup", slot(9) - 60)
    past.define("backup", slot(7) - 60, schedule=["30 3 * * *"])
    past.define("backup", slot(5) - 60, schedule=schedule)
    past.state("backup", cursor=slot(3))


@pytest.mark.parametrize(
    ("when", "answer", "words"),
    [
        (slot(40), "pruned", "the history keeps 30d"),
        (slot(21), "no_job", "first saw it at"),
        (slot(19), "pruned", "has been pruned"),
        (slot(18), "succeeded", "Run 1 started on time and succeeded after 2s"),
        (slot(18) + 3600, "not_due", "hour"),
        (slot(17), "failed", "started 5m later and failed after 2s: exit status 2"),
        (slot(17) + 300, "failed", "was not due"),
        (slot(16), "succeeded", 'wait for lock "db", held by run 1 of vacuum'),
        (slot(14), "skipped", "paused: migration. It is one of 3 slots"),
        (slot(12), "missed", "crashed or was killed some time after"),
        (slot(12) + 7200, "succeeded", "triggered by hand"),
        (slot(12) + 8400, "succeeded", "triggered by hand"),
        (slot(10), "disabled", "enabled = false"),
        (slot(8), "no_job", "it was removed at"),
        (slot(6), "not_due", "03:30"),
        (slot(2), "daemon_down", "02:31:00 UTC. The next daemon will record the slot as missed"),
        (slot(-2), "due", "will be due"),
        (None, "daemon_down", "The daemon was stopped"),
        (iso(slot(17))[:10], "failed", "exit status 2"),
    ],
)
def test_any_instant_has_an_answer(home, nightly, when, answer, words):
    found, text = ask(home, "backup", when)
    assert found == answer and words in text, text


def test_a_time_is_read_in_the_zone_of_the_job(home, past):
    past.define("tokyo", slot(5), schedule=["30 11 * * *"], timezone="Asia/Tokyo")
    past.run("tokyo", "succeeded", slot=slot(3), started=slot(3))
    past.store.commit()
    day = time.strftime("%Y-%m-%d", time.gmtime(slot(3)))
    report = home.json("why", "tokyo", day, "11:30")
    assert report["run"]["state"] == "succeeded" and "11:30:00 JST" in report["text"]
    assert "is not a time" in home.run("why", "tokyo", "teatime", status=2).stderr


def test_before_any_daemon(home):
    home.write_job("good", command="true", schedule="@daily")
    home.write_job("bad", comand="true")
    assert ask(home, "good")[0] == "daemon_down"
    answer, text = ask(home, "bad")
    assert answer == "broken" and "comand" in text


def test_overlaps_locks_pauses_and_retries(home):
    home.write_job("slow", command="sleep 600", schedule="every 1s", lock="db")
    home.write_job("other", command="true", lock="db")
    home.write_job("flaky", command="exit 4", retries=1, retry_delay="1h")
    home.start()
    (running,) = home.wait_for("slow", "running")
    (skipped,) = home.wait_for("slow", "skipped")
    assert ask(home, "slow", running.slot)[0] == "running"
    answer, text = ask(home, "slow", skipped.slot)
    assert answer == "skipped" and f"run {running.id} was still running" in text

    assert ask(home, "other")[0] == "not_due"
    home.run("pause", "other")
    enqueued = int(home.run("enqueue", "other").stdout)
    home.run("trigger", "other")
    until(lambda: f'waits for lock "db", held by run {running.id}' in ask(home, "other")[1])
    assert "waits for the job to be resumed" in ask(home, "other", run=enqueued)[1]
    assert "belongs to" in home.run("why", "slow", "--run", enqueued, status=1).stderr

    home.run("trigger", "flaky")
    until(lambda: "Attempt 1 ended: exit status 4" in ask(home, "flaky")[1])
    assert "waits for its retry in" in ask(home, "flaky")[1]


def test_a_chain_is_followed_to_the_failure(home):
    switch = home.path / "works"
    home.write_job("fetch", command=["test", "-e", str(switch)])
    home.write_job("clean", command="true")
    home.write_job("load", command="true", depends_on=["fetch", "clean"])
    home.write_job("report", command="true", depends_on=["load"])
    home.start()
    assert ask(home, "load")[0] == "not_due"
    home.run("trigger", "clean", "--wait")
    answer, text = ask(home, "load")
    assert answer == "held_back" and "waiting for fetch to succeed" in text
    assert home.json("status", "load")["parents_awaited"] == ["fetch"]
    assert home.json("status", "load")["children"] == ["report"]

    home.run("trigger", "fetch", "--wait", status=1)
    meanwhile = time.time()
    answer, text = ask(home, "report")
    assert answer == "held_back" and "fetch failed in run 2" in text

    time.sleep(1.1)  # an instant is taken to mean its whole second
    switch.touch()
    home.run("trigger", "fetch")
    home.wait_for("report", "succeeded")
    assert ask(home, "report")[0] == "succeeded"
    answer, text = ask(home, "report", meanwhile)
    assert answer == "held_back" and "fetch failed in run 2" in text


@pytest.mark.parametrize("is_down", [False, True])
def test_a_failure_is_shown_with_its_last_telling_line(home, is_down):
    script = "echo working; echo 'no route to db1' >&2; echo >&2; exit 3"
    home.write_job("dump", command=f"{home.held_until('go')}; {script}")
    home.start()
    home.run("trigger", "dump")
    home.wait_for("dump", "running")
    if is_down:
        home.stop()
    (home.path / "go").touch()
    until(lambda: home.json("history", "dump")[0]["state"] == "failed")
    for command in (["status"], ["status", "dump"], ["why", "dump"], ["history"]):
        shown = " ".join(home.run(*command, status=None).stdout.split())
        assert "exit status 3 (no route to db1)" in shown, command


def test_each_attempt_has_the_class_of_its_exception(home):
    code = "def main(run):\n    return {1: lambda: 1 / 0, 2: lambda: {}['a']}[run.attempt]()"
    (home.path / "flaky.py").write_text(code)
    keys = {"retries": 1, "retry_delay": 0, "workdir": str(home.path)}
    home.write_job("flaky", entrypoint="flaky:main", **keys)
    home.start()
    run = home.json("trigger", "flaky", "--wait", status=1)
    assert [it["exception"] for it in run["attempts"]] == ["ZeroDivisionError", "KeyError"]
    assert home.json("history", "flaky") == [run]
