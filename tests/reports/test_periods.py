"""Choosing runs and lines by time, and lines by text and stream."""

import random
import re
import time
from datetime import UTC, datetime

import pytest

from schedd import Client
from schedd.config import zones
from schedd.config.periods import period
from schedd.control import reports
from schedd.errors import InvalidRequest
from schedd.model import AttemptRecord, Period
from schedd.runner import logread
from schedd.runner.logread import Selection, read_log
from tests.reports.conftest import DAY, MIDNIGHT

HOUR = 3600
THEN = MIDNIGHT - 3 * DAY
NOW = datetime(2027, 3, 4, 3, 30, tzinfo=UTC).timestamp()  # a Thursday


def stamp(instant):
    return datetime.fromtimestamp(instant, UTC).isoformat(timespec="milliseconds")


@pytest.mark.parametrize(
    ("since", "until", "start", "end"),
    [
        ("2h", "90 min", "04T01:30:00", "04T02:00:00"),
        ("2 hours ago", "now", "04T01:30:00", "04T03:30:00"),
        ("03:00", "04:00", "04T03:00:00", "04T04:00:00"),
        ("3am", "4am", "04T03:00:00", "04T04:00:00"),
        ("23:00", "01:00", "03T23:00:00", "04T01:00:00"),
        ("tuesday", "tuesday", "02T00:00:00", "02T23:59:59"),
        ("2027-03-01", "yesterday", "01T00:00:00", "03T23:59:59"),
    ],
)
def test_what_the_times_mean(monkeypatch, since, until, start, end):
    monkeypatch.setattr(zones, "host_zone", lambda: UTC)
    assert [stamp(it)[8:19] for it in period(since, until, NOW)] == [start, end]


@pytest.mark.parametrize(
    ("since", "until", "cause"),
    [
        ("1h", "2h", "later than the end"),
        ("2027-03-02", "2027-03-01", "later than the end"),
        ("2027", None, "since: .* is not a time"),
        ("", None, "since: .* is not a time"),
        (None, "yesterdy", "until: .* is not a time.*yesterday"),
    ],
)
def test_a_period_that_means_nothing_is_refused(since, until, cause):
    with pytest.raises(InvalidRequest, match=cause):
        period(since, until, NOW)


def test_a_run_is_found_at_any_time_when_it_was_under_way(past):
    def at(hour):
        return THEN + hour * HOUR

    for name in ("long", "missed", "late", "retried", "queued"):
        past.state(name)
    past.run("long", "succeeded", slot=at(1), started=at(1), finished=at(3))
    past.run("missed", "missed", slot=at(2), last_slot=at(4), created=at(9), finished=at(9))
    past.run("late", "succeeded", "enqueue", created=at(0), started=at(5))
    run = past.run("retried", "succeeded", "manual", created=at(0), started=at(7), attempt=2)
    past.store.add_attempts([AttemptRecord(run.id, 1, "failed", at(6), at(6) + 1, *[None] * 7)])
    past.run("queued", "ready", "enqueue", created=at(8))
    past.store.commit()

    def found(hour, **more):
        runs = reports.list_runs(past.instance, period=Period(at(hour), at(hour)), **more)
        return " ".join(run["job"] for run in reversed(runs))

    assert [*map(found, range(10))] == [
        *("", "long", "long missed", "long missed", "missed"),
        *("late", "retried", "retried", "queued", "queued"),
    ]
    assert found(2, states=["missed"]) == found(2, job="missed") == found(2, limit=1) == "missed"


@pytest.mark.parametrize("block", [128, 1 << 18])
def test_selections_agree_with_a_plain_filter(scratch, monkeypatch, block):
    monkeypatch.setattr(logread, "_BLOCK", block)
    chance = random.Random(3)
    words = ["error", "no error", "1 err x", "größe", ""]
    rows = [
        (NOW + n + chance.randrange(3), chance.choice([1, 11]), stream, chance.choice(words))
        for n, stream in enumerate(chance.choices(["out", "err", "err+", "schedd"], k=120))
    ]
    lines = [f"{stamp(at)} {run} {stream} {text}" for at, run, stream, text in rows]
    (scratch / "log.1").write_text("".join(f"{it}\n" for it in lines[:50]))
    (scratch / "log").write_text("".join(f"{it}\n" for it in lines[50:]) + lines[0])
    for _ in range(150):
        since, until = sorted(NOW + chance.randrange(-30, 150) for _ in range(2))
        pattern = chance.choice([None, *map(re.compile, ["err", "^error$", "ö", "2027", "^$"])])
        only = Selection(since, until, pattern, chance.random() < 0.5)
        run, last = chance.choice([None, 1]), chance.choice([None, 1, 7, 500])
        wanted = [
            line
            for line, (at, its_run, stream, text) in zip(lines, rows, strict=True)
            if since <= at <= until and run in (None, its_run)
            if not pattern or pattern.search(text)
            if not only.only_stderr or stream.startswith("err")
        ]
        found = [it.raw for it in read_log(scratch / "log", run=run, only=only, last=last)]
        assert found == wanted[-(last or 1000) :]


@pytest.mark.slow
def test_through_the_commands_and_the_client(home):
    home.write_job("job", command="echo Run $SCHEDD_RUN_ID; echo Denied $SCHEDD_RUN_ID >&2")
    home.write_job("flow", steps={"a": {"command": "echo a; echo b$SCHEDD_FLOW_ID >&2"}})
    home.write_job("going", command=f"echo going; {home.held_until('end')}")
    home.start()
    assert "no run of" in home.run("logs", "job", "--run", "last", status=1).stderr
    home.run("trigger", "job", "--wait")
    between = time.time()
    home.run("trigger", "job", "--wait")
    home.run("trigger", "flow", "--wait")
    last_flow = home.json("trigger", "flow", "--wait")["id"]
    going = home.json("trigger", "going")["id"]
    home.wait_for("going", "running")

    def texts(*arguments):
        return [line["text"] for line in home.json("logs", *arguments)]

    for _ in ("up", "down"):
        assert texts("job", "--run", "last", "--stderr") == ["Denied 2"]
        assert texts("job", "--grep", r"denied\S* \d") == ["Denied 1", "Denied 2"]
        assert texts("job", "--grep", "DENIED") == []
        assert texts("job", "--since", stamp(between), "--grep", "run") == ["Run 2"]
        assert texts("flow", "--run", "last", "--stderr") == [f"b{last_flow}"]
        assert {line["run"] for line in home.json("logs", "going", "--run", "last")} == {going}
        assert [run["id"] for run in home.json("history", "--since", "now")] == [going]
        assert [run["id"] for run in home.json("history", "--until", stamp(between))] == [1]
        with Client(home=home.path) as client:
            assert [run["id"] for run in client.history("job", since=between)] == [2]
        if home.daemon:
            home.stop()
    assert re.search(r"\d{4}-\d\d-\d\d", home.run("history", "--since", "1h").stdout)
    assert "--since" in home.run("history", "--since", "soon", status=2).stderr
    assert "--grep" in home.run("logs", "job", "--grep", "(", status=2).stderr
    assert "--run" in home.run("logs", "job", "--run", "first", status=2).stderr
    home.run("logs", "job", "-f", "--until", "1h")
