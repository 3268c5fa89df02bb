import time
from contextlib import closing
from contextvars import copy_context

import pytest

from schedd.control.access import Role
from schedd.control.forecast.timeline import timeline
from schedd.control.reports.registry import viewer
from schedd.control.reports.view import open_view
from schedd.control.rights import Rights
from schedd.model import RunRecord
from schedd.store.database import Database
from schedd.store.runs import RunStore
from schedd.web.starts import delayed_starts


def lanes(home, reach):
    page = timeline(home.instance, reach, "", 0, 50)
    return {lane["job"]: lane["marks"] for lane in page["lanes"]}, page


def record(home, job, spans):
    home.write_job(job, command="true")
    home.instance.state.mkdir(exist_ok=True)
    with closing(Database(home.instance.database, writer=True)) as database:
        store = RunStore(database)
        for start, end, state in spans:
            store.add(
                RunRecord(store.reserve(1), job, "manual", state=state, started=start, finished=end)
            )
        store.commit()


def test_overlapping_runs_are_stacked_and_a_failure_among_many_stands_out(home):
    t = int(time.time())
    spans = [(-9000, -8000), (-4000, -3000), (-3500, -2000), (-1000, -900)]
    record(home, "slow", [(t + start, t + end, "succeeded") for start, end in spans])
    record(
        home,
        "busy",
        [(t - n, t - n + 0.5, "failed" if n == 50 else "succeeded") for n in range(99, 0, -1)],
    )
    marks, _ = lanes(home, 3600)
    assert [(start - t, level) for start, *_, level in marks["slow"]] == [
        (-4000, 0),
        (-3500, 1),
        (-1000, 0),
    ]
    assert [(mark[2], mark[4]) for mark in marks["busy"]] == [("succeeded", 98), ("failed", 1)]


def test_what_is_too_much_to_draw_is_marked_as_left_out(home):
    t = int(time.time())
    record(home, "busy", [(t - n, t - n + 0.5, "succeeded") for n in range(9000, 0, -1)])
    _, page = lanes(home, 86400)
    assert page["lanes"][0]["complete_from"] == t - 8001 + 0.5


@pytest.mark.parametrize("is_up", [True, False])
def test_an_operator_sees_the_true_turn_in_a_pool_with_others_jobs(home, is_up):
    hour = (int(time.time()) // 3600 + 2) % 24
    keys = {"command": "true", "schedule": f"0 {hour} * * *", "timezone": "UTC", "spread": "p"}
    for name in ("a-theirs", "b", "b-theirs", "b-theirs-2", "c", "d-theirs"):
        home.write_job(name, **keys)
    home.start()
    if not is_up:
        home.stop()

    def forecast():
        with open_view(home.instance) as view:
            return *lanes(home, 86400), delayed_starts(view, ["b", "c"])

    def as_operator():
        viewer.set(Rights("ann", [Role.OPERATOR], {"b", "c"}))
        return forecast()

    marks, _, starts = forecast()
    own_marks, page, own_starts = copy_context().run(as_operator)
    assert own_marks == {"b": marks["b"], "c": marks["c"]}
    assert marks["c"][0][0] - marks["b"][0][0] == 12 * 3600
    assert own_starts == starts
    assert "theirs" not in str(page) and "x01" not in str(page)


def test_jobs_that_are_due_together_pile_up_unless_they_keep_apart(home):
    # Counted from now, since a new pool starts nothing for a slot that has passed.
    hour = int(time.time()) // 3600 + 2
    first, later = (
        {"command": "true", "schedule": f"0 {each % 24} * * *", "timezone": "UTC"}
        for each in (hour, hour + 2)
    )
    for name in "abc":
        home.write_job(f"same-{name}", **first)
        home.write_job(f"pool-{name}", **later, spread="p")
    home.write_job("paused", **first)
    home.write_job("off", **first, enabled=False)
    home.start()
    home.ask("pause", job="paused")
    marks, page = lanes(home, 86400)
    hours = {
        job: [start / 3600 - hour for start, _, state, *_ in drawn if state == "coming"]
        for job, drawn in marks.items()
    }
    assert hours == {
        **{f"same-{name}": [0] for name in "abc"},
        **{
            f"pool-{name}": [pytest.approx(offset)]
            for name, offset in zip("abc", (2, 10, 18), strict=True)
        },
        "paused": [],
        "off": [],
    }
    assert max(page["active"]) == 3
    assert page["pile_ups"] == [(hour * 3600, 3, ["same-a", "same-b", "same-c"])]


def test_a_job_due_every_second_is_one_mark_for_the_week(home):
    home.write_job("tick", command="true", schedule="every 1s")
    marks, page = lanes(home, 7 * 86400)
    ((start, end, *_),) = marks["tick"]
    assert start - page["now"] <= 1 and page["until"] - end < 3600


def test_frequent_jobs_count_in_the_pile_up_of_rare_ones(home):
    at = time.gmtime(time.time() + 3 * 3600).tm_hour
    for name, count, schedule in (("h", 4, "0 * * * *"), ("d", 3, f"0 {at} * * *")):
        for number in range(count):
            home.write_job(f"{name}{number}", command="true", schedule=schedule, timezone="UTC")
    home.start()
    slot, jobs, _ = lanes(home, 86400)[1]["pile_ups"][0]
    assert (slot % 86400, jobs) == (at * 3600, 7)
    assert "7 jobs pile up" in home.run("check").stdout + home.run("check").stderr
