"""When the engine speaks up, over hours and days of an injected clock."""

import json

import pytest

from schedd.config.load import build_job
from schedd.config.settings import Settings
from schedd.daemon import notices
from schedd.engine import clock, cycle, outcomes, recovery, roster
from schedd.engine.actions import Log, Start
from schedd.instance import at_home
from schedd.runner import protocol
from schedd.store.database import Database
from schedd.store.ledger import Ledger

MIDNIGHT, HOUR, DAY = 1_800_057_600, 3600, 86400
SETTINGS = Settings({"_channels": {"ops": {"command": "true"}}})


class World:
    """One job, whose runs end at once with `outcome`, or never if that is None."""

    def __init__(self, path):
        self.ledger = Ledger(Database(path / "db", writer=True))
        self.engine = recovery.rebuild(self.ledger, SETTINGS, [], MIDNIGHT + 0.5, 0)
        self.outcome, self.output, self.errors = "failed", None, []
        self.told = []  # (hours, event, text)

    def define(self, **keys):
        table = {"command": "x", "timezone": "UTC", "notify": "mail:root", **keys}
        self.job = build_job("job", "/job.toml", table, SETTINGS)
        roster.define(self.engine, self.job)

    def restart(self, after):
        self.ledger.commit()
        self.engine = recovery.rebuild(
            self.ledger, SETTINGS, [self.job], self.engine.now + after, 0
        )

    def live(self, seconds):
        engine = self.engine
        end = engine.now + seconds
        while True:
            self._settle()
            if engine.now >= end:
                return
            now = max(engine.now, min(end, cycle.deadline(engine)))
            clock.advance(engine, now, engine.monotonic + now - engine.now)
            cycle.tick(engine)

    def _settle(self):
        engine = self.engine
        while engine.actions:
            action = engine.actions.pop(0)
            if isinstance(action, Log) and action.level == "error":
                self.errors.append(action.event)
            elif isinstance(action, Start):
                run, now = action.runs[0].id, max(engine.now, action.at or 0)
                clock.advance(engine, now, engine.monotonic + now - engine.now)
                outcomes.started(engine, [protocol.Start(run, now, 1, 1)])
                if self.outcome:
                    ending = protocol.Ending(run, self.outcome, now, now, reason="why")
                    outcomes.ended(engine, [ending._replace(tail=self.output)])
        hours = round((engine.now - MIDNIGHT) / HOUR, 2)
        self.told += [(hours, notice.event, notice.text) for notice in engine.notices]
        engine.notices.clear()

    @property
    def events(self):
        return [told[:2] for told in self.told]


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    yield world
    world.ledger.database.close()


def test_constant_failure_is_told_hourly_also_across_a_restart(world):
    world.define(schedule="every 10s")
    world.live(HOUR / 2)
    world.restart(after=0)
    world.live(2 * HOUR)
    world.outcome = "succeeded"
    world.live(HOUR)
    assert world.events == [(0, "failure"), (1, "failure"), (2, "failure"), (2.5, "recovery")]
    assert world.told[1][2].endswith("(361 failed runs in a row)")


def test_flapping_is_held_to_the_same_pace_and_the_last_state_is_told(world):
    world.define(schedule="every 1m")
    for _ in range(20):
        for world.outcome in ("failed", "succeeded"):
            world.live(60)
    assert [event for _, event in world.events] == ["failure", "recovery"] * 3
    world.outcome = "failed"
    world.live(60)
    world.define()  # no later run will bring it up
    world.live(DAY)
    [(hours, event)] = world.events[6:]
    assert event == "failure" and 1 <= hours <= 1.1


def test_overdue_is_told_once_and_so_is_its_end(world):
    world.outcome = "succeeded"
    world.define(schedule="0 5 * * *", expect_success_within="2h")
    world.live(6 * HOUR)
    assert world.events == [(2, "overdue"), (5, "recovery")]
    assert world.errors == ["job overdue"]


def test_a_longer_expectation_ends_being_overdue(world):
    world.define(expect_success_within="1h")
    world.live(2 * HOUR)
    assert world.engine.troubled == {"job"}
    world.define(expect_success_within="3h")
    assert not world.engine.troubled
    world.live(2 * HOUR)
    assert world.events == [(1, "overdue"), (3, "overdue")]


def test_a_missed_slot_is_told_and_does_not_hide_the_failure_after_it(world):
    world.define(schedule="@hourly")
    world.restart(after=3.5 * HOUR)
    world.live(60)
    missed, failed = (text for _, _, text in world.told)
    assert missed.startswith("missed 2 slots") and failed.endswith("failed: why")


@pytest.mark.parametrize(
    ("schedule", "hours"),
    [("*/10 * * * *", [0.67, 1.67, 2.67]), ("0 1,13 * * *", [25, 37]), ("0 1 * * *", [25, 49])],
)
def test_a_hung_run_is_told_after_three_slots_or_a_day_and_then_again(world, schedule, hours):
    world.outcome = None
    world.define(schedule=schedule)
    world.live(hours[-1] * HOUR + 60)
    assert world.events == [(at, "failure") for at in hours]
    assert "still running" in world.told[0][2]


def test_a_pause_after_failures_is_told_although_failure_just_was(world):
    world.define(schedule="every 1m", pause_after_failures=5)
    world.live(DAY)
    assert len(world.told) == 2 and "now paused" in world.told[1][2]


def test_a_clock_that_was_years_ahead_silences_nothing(world):
    world.define(schedule="@hourly", expect_success_within="3h")
    for world.outcome in ("failed", "succeeded"):
        world.live(HOUR)
    clock.advance(world.engine, MIDNIGHT - 1000 * DAY + 0.5, world.engine.monotonic)
    world.outcome, world.told = "failed", []
    world.live(3.5 * HOUR)
    assert {"failure", "overdue"} == {event for _, event in world.events}


def test_output_is_told_for_each_run_that_has_some(world):
    world.define(schedule="every 1m", notify_on="output")
    for world.outcome in ("failed", "succeeded"):
        for world.output in (None, "text", "text"):
            world.live(60)
    assert [event for _, event in world.events] == ["output"] * 4


def test_a_full_queue_takes_only_trouble(world, tmp_path, monkeypatch):
    monkeypatch.setattr(notices, "MOST_WAITING", 3)
    world.define(notify="ops")
    for event in ("output", "success", "output", "output", "success", "failure"):
        world.engine.notices.append(notices.Notice("notify", event, world.job))
    notices.queue(world.engine, world.ledger, at_home(tmp_path))
    queued = [
        json.loads(run.data)["message"]["event"] for run in world.ledger.waiting("@notify", 9)
    ]
    assert queued == ["output", "success", "output", "failure"]
    assert [log.event for log in world.engine.actions] == ["message dropped"] * 2
