"""The timeline's page: its busiest moments, its zoom, and its axis."""

import re
import subprocess
import time
from contextvars import copy_context
from datetime import datetime
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from schedd.control.access import Role
from schedd.control.forecast import busiest
from schedd.control.forecast.timeline import Zoom, timeline
from schedd.control.reports import view
from schedd.control.rights import Rights
from schedd.web.charts import Axis
from schedd.web.starts import delayed_starts
from tests.forecast.history import write_history
from tests.simulation.host import NOON
from tests.simulation.runner import Behaviour
from tests.simulation.world import World
from tests.support import until
from tests.web.conftest import press
from tests.web.server import serving
from tests.web.test_timeline import record

HOUR = 3600


@pytest.fixture
def set_clock(monkeypatch):
    """The time that reports see, on a host in Berlin."""
    begin, now = view.View.__init__, []

    def at_that_time(self, *arguments):
        begin(self, *arguments)
        self.now = now[-1]

    def set_to(moment):
        now.append(datetime.fromisoformat(moment).timestamp())
        return now[-1]

    with monkeypatch.context() as patch:
        patch.setattr(view.View, "__init__", at_that_time)
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield set_to
    time.tzset()


@pytest.mark.parametrize(
    ("day", "labels", "nightly"),
    [
        ("2030-03-31", ["Sun 31", "01:00 CET", "03:00 CEST", "04:00 CEST", "05:00 CEST"], 1),
        ("2030-10-27", ["01:00 CEST", "02:00 CEST", "02:00 CET", "03:00 CET", "04:00 CET"], 0.5),
    ],
)
def test_across_a_clock_change(home, set_clock, day, labels, nightly):
    """The clocks change at 01:00 in UTC. It is looked at from before, and from after."""
    midnight = set_clock(f"{day}T00:00Z")
    zone = {"command": "true", "timezone": "Europe/Berlin"}
    home.write_job("hourly", schedule="0 * * * *", **zone)
    for name in ("night-a", "night-b", "night-c"):
        home.write_job(name, schedule="30 2 * * *", **zone)
    record(home, "past", [(midnight + HOUR - 600, midnight + HOUR + 600, "succeeded")])

    def look(moment):
        set_clock(f"{day}T{moment}Z")
        page = timeline(home.instance, 6 * HOUR, "", 0, 50, Zoom(midnight + HOUR, 3 * HOUR))
        axis = Axis(page)
        assert axis.ticks() == [(round(100 * n / 6, 2), it) for n, it in enumerate(labels, 1)]
        marks = {lane["job"]: lane["marks"] for lane in page["lanes"]}
        return page, axis, marks

    page, _, marks = look("00:10")
    assert [(mark[0] - midnight) / HOUR for mark in marks["hourly"]] == [1, 2, 3, 4]
    assert [(mark[0] - midnight) / HOUR for mark in marks["night-a"]] == [nightly]
    assert page["pile_ups"][0][:2] == (midnight + nightly * HOUR, 4 if nightly == 1 else 3)
    _, axis, marks = look("03:10")
    [(start, end, *_)] = marks["past"]
    assert (axis.x(start), axis.x(end), marks["night-a"]) == (47.22, 52.78, [])


def test_a_zoom_into_the_past_has_the_runs_of_that_time(home):
    t = int(time.time())
    record(home, "busy", [(t - n, t - n + 0.1, "succeeded") for n in range(9000, 0, -1)])
    page = timeline(home.instance, HOUR, "", 0, 50, Zoom(t - 8900, 15))
    [lane] = page["lanes"]
    assert [t - mark[0] for mark in lane["marks"]] == list(range(8915, 8884, -1))
    assert lane["complete_from"] == page["since"]


def test_a_zoom_ahead_has_the_runs_that_began_before_it(home, set_clock):
    now = set_clock("2030-01-07T12:00Z")
    home.write_job("long", command="true", schedule="30 */2 * * *", timezone="UTC", concurrency=2)
    write_history(home.instance, {"long": 3 * HOUR})
    page = timeline(home.instance, HOUR, "", 0, 50, Zoom(now + 25.25 * HOUR, 60))
    spans = [((a - now) / HOUR, b) for a, b, *_ in page["lanes"][0]["marks"]]
    assert spans == [(22.5, page["until"]), (24.5, page["until"])]


def planned(home):
    """How many jobs each of the busiest moments has, or None while they are being found."""
    page = timeline(home.instance, 6 * HOUR, "", 0, 50)
    assert page["is_finding"] == (page["planned"] is None)
    return page["planned"] and [count for _, count, _ in page["pile_ups"]]


@pytest.fixture
def searches(monkeypatch):
    """Any jobs count as many. Each search is listed, and is over before its page is."""
    asked = []

    def in_this_process(question):
        asked.append(question)
        return busiest.find(question)

    def at_once(target, args, daemon):
        return SimpleNamespace(start=lambda: copy_context().run(target, *args))

    monkeypatch.setattr("schedd.control.forecast.timeline._FEW_JOBS", 1)
    monkeypatch.setattr(busiest, "_ask_child", in_this_process)
    monkeypatch.setattr(busiest, "threading", SimpleNamespace(Thread=at_once))
    return asked


def test_the_busiest_moments_of_many_jobs_are_current_or_else_absent(home, set_clock, searches):
    set_clock("2030-01-07T12:00Z")
    for name, minute in zip("abcde", (8, 8, 8, 30, 30), strict=True):
        home.write_job(name, command="true", schedule=f"{minute} 12 * * *", timezone="UTC")
    home.start()
    home.ask("pause", job="a")
    assert [planned(home) for _ in range(3)] == [None, [2, 2], [2, 2]] and len(searches) == 1
    home.ask("resume", job="a")
    assert [planned(home), planned(home)] == [None, [3, 2]]
    # It is recent; it is renewed before it is too old; and one of its moments has passed.
    for later, first, count in (("02:30", [3, 2], 2), ("04:30", [3, 2], 3), ("08:10", [2], 4)):
        set_clock(f"2030-01-07T12:{later}Z")
        assert (planned(home), len(searches)) == (first, count)
    set_clock("2030-01-07T12:20Z")
    assert [planned(home), planned(home)] == [None, [2]]


def test_the_busiest_moments_follow_edits_that_no_daemon_has_read(home, searches):
    def write(name, hours):
        hour = time.gmtime(time.time() + hours * HOUR).tm_hour
        home.write_job(name, command="true", schedule=f"0 {hour} * * *", timezone="UTC")

    for name in "abc":
        write(name, 3)
    assert [planned(home) for _ in range(3)] == [None, [3], [3]] and len(searches) == 1
    write("c", 4)
    assert [planned(home), planned(home)] == [None, [2]]


def test_a_search_that_fails_is_told_and_not_repeated_at_once(home, searches, monkeypatch, caplog):
    monkeypatch.setattr(busiest, "_ask_child", lambda _: subprocess.run("false", check=True))
    for name in "ab":
        home.write_job(name, command="true")
    pages = [timeline(home.instance, HOUR, "", 0, 50) for _ in range(3)]
    assert [(it["is_finding"], it["planned"]) for it in pages[1:]] == [(False, None)] * 2
    assert caplog.text.count("cannot find the busiest moments") == 1


def test_the_server_finds_the_busiest_moments_apart_from_its_pages(home):
    hour = time.gmtime(time.time() + 3 * HOUR).tm_hour
    names = [str(number) for number in range(201)]
    home.write_job("n", command="true", schedule=f"0 {hour} * * *", timezone="UTC", instances=names)
    with serving(home) as web:
        first = web.get("/timeline?moment=5")
        assert "They are being found" in first and "not known yet" in first
        assert "<b>201 jobs</b>" in until(
            lambda: "as planned at" in (text := web.get("/timeline")) and text
        )


def test_the_child_finds_an_operator_only_their_own_busiest_moments(home):
    for name in "abc":
        home.write_job(name, command="true", schedule="@hourly")
    rights = Rights("ann", [Role.OPERATOR], {"a", "b"})
    question = busiest.Question(home.instance, view.ask_daemon(home.instance), rights, HOUR)
    assert [peak.jobs for peak in busiest._ask_child(question).peaks] == [["a", "b"]]


def test_an_approval_that_is_taken_for_granted_is_told_where_it_matters(home, monkeypatch):
    def taken(match, zoom=None):
        page = timeline(home.instance, 6 * HOUR, match, 0, 50, zoom or Zoom())
        return page["taken_as_approved"]

    steps = {"ask": {"command": "true", "approve": True}, "then": {"command": "true"}}
    home.write_job("ship", schedule="every 1h", steps=steps)
    home.write_job("by-hand", steps=steps)
    home.write_job("other", command="true", schedule="every 1h")
    for few in (200, 1):
        monkeypatch.setattr("schedd.control.forecast.timeline._FEW_JOBS", few)
        monkeypatch.setattr(busiest, "as_known", lambda *_: None)
        assert [*map(taken, ("", "ship:then", "other", "by-hand"))] == [*["ship:ask"] * 2, "", ""]
        assert taken("", Zoom(time.time() - HOUR, 60)) == ""


@pytest.fixture(scope="module")
def crowd(site):
    """More jobs than fit a window, which start together in three hours."""
    at = time.gmtime(time.time() + 3 * HOUR)
    names = [f"crowd-{number:02}" for number in range(30)]
    keys = {"command": "true", "schedule": f"7 {at.tm_min} {at.tm_hour} * * *", "timezone": "UTC"}
    files = [site.write_job(name, **keys) for name in names]
    site.ask("reload")
    yield names
    for file in files:
        file.unlink()
    site.ask("reload")


@pytest.mark.slow
def test_from_the_busiest_moment_in_sideways_and_back(crowd, each_look):
    page = each_look
    coming = page.locator("#lanes .coming")

    def go(link, reach):
        """The middle of the range that the link leads to."""
        before = page.locator("#range").inner_text()
        press(link)
        expect(page.locator("#range")).not_to_have_text(before)
        expect(page).to_have_url(re.compile(rf"reach={reach}\b"))
        return int(re.search(r"\bat=(\d+)", page.url)[1])

    page.goto("/timeline")
    first = page.locator("#busiest li a").filter(has_text="crowd-00")
    expect(first).to_contain_text("30 jobs")
    moment = go(first, 300)
    expect(page.locator("#lanes > a")).to_have_text(crowd)
    expect(coming).to_have_count(30)
    page.locator("#lanes > a").last.scroll_into_view_if_needed()
    expect(page.locator("#busiest")).not_to_be_in_viewport()
    expect(page.locator("#axis")).to_be_in_viewport(ratio=0.9)
    assert go(page.get_by_role("link", name="Zoom to").nth(4), 38) == round(moment + 37.5)
    go(page.get_by_role("link", name="Later"), 38)
    expect(coming).to_have_count(0)
    go(page.get_by_role("link", name="Zoom out"), 304)
    expect(coming).to_have_count(30)
    press(page.get_by_role("link", name="Reset"))
    expect(page.locator("#axis")).to_contain_text("now")
    expect(page.get_by_role("searchbox")).to_be_visible()


def test_any_zoom_gets_an_answer(web):
    for query in ("at=1", f"at={2**35}", "reach=15", "at=1&reach=604800", "moment=5"):
        assert 'id="axis"' in web.get(f"/timeline?{query}")
    assert "reach" in web.get("/timeline?reach=1", 400)


@pytest.mark.parametrize("keys", [{}, {"jitter": "3m"}, {"lock": "one"}])
def test_the_next_starts_of_a_pool_are_those_that_come_true(scratch, keys):
    names = [f"pool-{number}" for number in range(4)]
    with World(scratch) as world:
        host = world.add_host()
        world.behave = lambda it: Behaviour(1200 if it.job == "holder" else 10, "succeeded")
        host.write("holder", schedule="55 * * * *", lock="one")
        for name in names:
            host.write(name, schedule="0 * * * *", spread="p", **keys)
        host.run_to(2 * HOUR - 10 * 60)
        with host.acting(), view.open_view(host.instance) as seen:
            starts = delayed_starts(seen, names)
        host.run_for(HOUR)
        assert sorted(starts) == names
        for name, start in starts.items():
            assert start - NOON == pytest.approx(host.started(name)[-1], abs=0.2), name
