"""Past slots: backfills, the record of successes, and how long flows are kept."""

import pytest

from tests.engine.flows import DAY, HOUR, day_and_time, ok, refusal, starts, states

WEEK = "--from", "2030-01-01", "--to", "2030-01-06"


@pytest.fixture(params=["job", "steps", "chain"])
def write(request, host, work):
    """Writes "etl" in one of its forms, in which the job `write.last` does the last of the work."""

    def write(**keys):
        shape = {"steps": {"a": {}, "last": {}}} if request.param == "steps" else {}
        host.write("etl", **{"schedule": "at 02:00", **shape, **keys})
        if request.param == "chain":
            host.write("last", depends_on="etl", concurrency=keys.get("concurrency", 1))

    write.last = {"job": "etl", "steps": "etl:last", "chain": "last"}[request.param]
    return write


def days(host, job):
    return [int(day_and_time(it.slot)[:2]) for it in starts(host, job)]


def most_at_once(host):
    return max(sum(it.began <= at.began < it.ends for it in host.starts) for at in host.starts)


def test_slots_go_oldest_first_one_at_a_time_and_through_a_restart(host, work, write):
    write(concurrency=3)
    ok(host, "backfill", "etl", *WEEK)
    host.run_for(2.5)
    host.down_for(3 * HOUR)
    host.run_for(60)
    assert days(host, write.last) == [1, 2, 3, 4, 5, 6] and most_at_once(host) == 1
    assert {it.slot - it.previous_slot for it in host.starts} == {DAY}


def test_parallel(host, work, write):
    write(concurrency=3)
    ok(host, "backfill", "etl", *WEEK, "--parallel", 2)
    host.run_for(60)
    assert len(days(host, write.last)) == 6 and most_at_once(host) == 2


def test_a_failure_stops_nothing_tells_nobody_and_is_all_that_is_left(world, host, work, write):
    work.fail(write.last, only=lambda process: day_and_time(process.slot) == "03 02:00")
    write(notify="ops", pause_after_failures=1)
    for _ in range(2):
        ok(host, "backfill", "etl", *WEEK)
        host.run_for(60)
        job = host.job("etl")
        assert not (host.failing() or job["paused"] or job["last_run"] or world.messages())
    assert days(host, write.last) == [1, 2, 3, 4, 5, 6, 3]
    assert host.call("retry", "etl") == 0


def test_retry_takes_up_the_slots_that_failed(host, work, write):
    work.fail(write.last, 2)
    write()
    ok(host, "backfill", "etl", *WEEK)
    host.run_for(60)
    assert host.call("retry", "etl") == 2
    host.run_for(60)
    assert days(host, write.last)[6:] == [1, 2]


def test_the_record_of_successes_outlasts_the_runs(host, work, write):
    host.configure(history_max_runs=1, history_max_age="1d")
    work.fail(write.last, only=lambda process: day_and_time(process.slot) == "09 02:00")
    write()
    host.run_for(6 * DAY)
    assert len(host.runs("etl")) < 4
    ok(host, "backfill", "etl", "--from", "2030-01-07", "--to", "2030-01-13")
    host.run_for(60)
    assert days(host, write.last) == [8, 9, 10, 11, 12, 13, 7, 9]


def test_a_live_slot_waits_for_the_run_in_its_way_and_then_goes_first(host, work, write):
    work.seconds[write.last] = 50
    write(schedule="at 12:01")
    ok(host, "backfill", "etl", *WEEK)
    host.run_for(HOUR)
    assert days(host, write.last) == [1, 2, 7, 3, 4, 5, 6]


def test_cancel_ends_a_backfill(host, work, write):
    write()
    ok(host, "backfill", "etl", *WEEK)
    host.call("cancel", "etl")
    host.run_for(60)
    assert states(host, "etl") == ["cancelled"] * 6


def test_only_the_latest_flows_that_succeeded_can_be_repeated_in_part(host, work):
    work.fail("etl:b")
    host.write("etl", steps={"a": {}, "b": {}})
    runs = []
    for _ in range(5):
        runs.append(host.call("trigger", "etl"))
        host.run_for(60)
    assert "too old" in refusal(host, "retry", runs[1], "--from", "b")
    ok(host, "retry", runs[2], "--from", "b")
    ok(host, "retry", runs[0])


def test_a_flow_goes_on_though_the_runs_of_its_earlier_steps_are_pruned(host, work):
    host.configure(history_max_runs=1)
    host.write("top")
    host.write("a", depends_on="top")
    host.write("b", depends_on="a")
    host.call("pause", "b")
    host.enqueue("top", 5)
    host.run_for(HOUR)
    assert len(host.runs("a")) == 1
    host.call("resume", "b")
    host.run_for(60)
    results = [it.inputs["results"]["a"] for it in starts(host, "b")]
    assert results == [f"a {it.run}" for it in starts(host, "a")] and len(results) == 5
