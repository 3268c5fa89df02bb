"""Instances that come and go while another job follows them all."""

import pytest

from tests.engine.flows import DAY, HOUR, day_and_time, starts


def write_sync(host, **hours):
    instances = {name: {"schedule": f"at {hour:02}:00"} for name, hour in hours.items()}
    host.write("sync", instances=instances)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hours", "that_day", "times"),
    [
        ({"a": 0, "b": 1, "c": 3, "d": 4}, "succeeded", ["08 04:00", "09 04:00"]),
        ({"a": 0, "b": 1, "d": 4}, "succeeded", ["08 04:00", "09 04:00"]),
        ({"a": 0, "b": 1, "c": 3, "d": 1}, "skipped", ["09 03:00"]),
        ({"a": 0, "b": 1}, "skipped", ["09 01:00"]),
    ],
    ids=["one is added", "one is replaced", "one is added after its slot", "the last is removed"],
)
def test_a_change_between_their_slots_leaves_no_day_unaccounted_for(host, hours, that_day, times):
    write_sync(host, a=0, b=1, c=3)
    host.write("report", depends_on="sync")
    host.run_for(14 * HOUR)  # to 02:00
    write_sync(host, **hours)
    host.run_for(DAY + 4 * HOUR)
    assert [run["state"] for run in host.runs("report")] == [that_day, "succeeded"]
    assert [day_and_time(it.started) for it in starts(host, "report")] == times
    for it in starts(host, "report"):
        assert it.inputs["results"].keys() == {f"sync@{name}" for name in hours}


@pytest.mark.slow
@pytest.mark.parametrize("hours", [0, 13.5, 14.5, 16])
def test_a_trigger_of_them_all_reaches_their_follower_at_any_time_of_day(host, hours):
    host.run_for(hours * HOUR)
    write_sync(host, a=1, b=3)
    host.write("report", depends_on="sync")
    assert host.command("trigger", "sync@*").exit_code == 0
    host.run_for(60)
    assert [run["state"] for run in host.runs("report")] == ["succeeded"]
