"""When the engine speaks up, over hours and days of an injected clock."""

import pytest

from schedd.control.state import notices
from tests.simulation.runner import Behaviour
from tests.simulation.world import World, taking

MIDNIGHT, HOUR, DAY = 1_800_057_600, 3600, 86400


class Watched:
    """One job, whose runs end at once with `outcome`, or never if that is None."""

    def __init__(self, world):
        self.world, self.host = world, world.add_host()
        self.outcome, self.output = "failed", None
        world.behave = self._behave

    def _behave(self, process):
        return Behaviour(0 if self.outcome else 1000 * DAY, self.outcome, self.output)

    def define(self, **keys):
        self.host.write("job", notify="ops", **keys)

    def live(self, seconds):
        self.host.run_for(seconds)

    @property
    def told(self):
        """(hours, event, text)"""
        return [
            (round((at - MIDNIGHT) / HOUR, 2), message["event"], message["reason"])
            for at, message in self.world.messages()
        ]

    @property
    def events(self):
        return [told[:2] for told in self.told]


@pytest.fixture
def job(scratch):
    with World(scratch, MIDNIGHT + 0.5) as world:
        yield Watched(world)


def test_constant_failure_is_told_hourly_also_across_a_restart(job):
    job.define(schedule="every 10s")
    job.live(HOUR / 2)
    job.host.down_for(0)
    job.live(2 * HOUR)
    job.outcome = "succeeded"
    job.live(HOUR)
    assert job.events == [(0, "failure"), (1, "failure"), (2, "failure"), (2.5, "recovery")]
    assert job.told[1][2].endswith("(361 failed runs in a row)")


def test_flapping_is_held_to_the_same_pace_and_the_last_state_is_told(job):
    job.define(schedule="every 1m")
    for _ in range(20):
        for job.outcome in ("failed", "succeeded"):
            job.live(60)
    assert [event for _, event in job.events] == ["failure", "recovery"] * 3
    job.outcome = "failed"
    job.live(60)
    job.define()  # no later run will bring it up
    job.live(DAY)
    [(hours, event)] = job.events[6:]
    assert event == "failure" and 1 <= hours <= 1.1


def test_overdue_is_told_once_and_so_is_its_end(job):
    job.outcome = "succeeded"
    job.define(schedule="0 5 * * *", expect_success_within="2h")
    job.live(6 * HOUR)
    assert job.events == [(2, "overdue"), (5, "recovery")]
    assert job.host.log.events("error") == ["job overdue"]


def test_a_longer_expectation_ends_being_overdue(job):
    job.define(expect_success_within="1h")
    job.live(2 * HOUR)
    assert job.host.job("job")["overdue"]
    job.define(expect_success_within="3h")
    assert job.host.health()["ok"]
    job.live(2 * HOUR)
    assert job.events == [(1, "overdue"), (3, "overdue")]


def test_a_missed_slot_is_told_and_does_not_hide_the_failure_after_it(job):
    job.define(schedule="@hourly")
    job.host.down_for(3.5 * HOUR)
    job.live(60)
    missed, failed = (text for _, _, text in job.told)
    assert missed.startswith("missed 2 slots") and failed.endswith("failed: exit status 1")


@pytest.mark.parametrize(
    ("schedule", "hours"),
    [("*/10 * * * *", [0.67, 1.67, 2.67]), ("0 1,13 * * *", [25, 37]), ("0 1 * * *", [25, 49])],
)
def test_a_hung_run_is_told_after_three_slots_or_a_day_and_then_again(job, schedule, hours):
    job.outcome = None
    job.define(schedule=schedule)
    job.live(hours[-1] * HOUR + 60)
    assert job.events == [(at, "failure") for at in hours]
    assert "still running" in job.told[0][2]


def test_a_pause_after_failures_is_told_although_failure_just_was(job):
    job.define(schedule="every 1m", pause_after_failures=5)
    job.live(DAY)
    assert len(job.told) == 2 and "now paused" in job.told[1][2]


def test_a_clock_that_was_years_ahead_silences_nothing(job):
    job.define(schedule="@hourly", expect_success_within="3h")
    for job.outcome in ("failed", "succeeded"):
        job.live(HOUR)
    job.host.step_clock(-1000 * DAY)
    job.outcome, before = "failed", len(job.told)
    job.live(3.5 * HOUR)
    assert {"failure", "overdue"} == {event for _, event in job.events[before:]}


def test_output_is_told_for_each_run_that_has_some(job):
    job.define(schedule="every 1m", notify_on="output")
    for job.outcome in ("failed", "succeeded"):
        for job.output in (None, "text", "text"):
            job.live(60)
    assert [event for _, event in job.events] == ["output"] * 4


def test_a_full_queue_takes_only_trouble(job, monkeypatch):
    monkeypatch.setattr(notices, "MOST_WAITING", 3)
    job.world.deliver = taking(1, "failed")
    job.define(schedule="every 10s", notify_on=["success", "failure"])
    for job.outcome in ["succeeded"] * 5 + ["failed"]:
        job.live(10)
    assert [event for _, event in job.events] == ["success"] * 3 + ["failure"]
    assert job.host.log.events("warning").count("message dropped") == 2


def test_a_channel_that_is_added_to_a_failing_job_is_told_at_once(job):
    job.host.write("job", schedule="every 1m")
    job.live(HOUR / 2)
    job.define(schedule="every 1m")
    job.live(HOUR / 2)
    assert job.events == [(0.5, "failure")]
