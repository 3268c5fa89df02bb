"""The plan for calendar events, business days, and waits after a run or the boot."""

import json

import pytest

from schedd.control.forecast import forecasts
from schedd.control.forecast.tracks import Effort
from tests.forecast.test_command import at_noon, job, offset, run  # noqa: F401 (a fixture)
from tests.simulation.host import NOON, instant
from tests.simulation.world import World, taking


@pytest.mark.usefixtures("at_noon")
def test_events_keep_their_own_zones_and_holidays_move_a_day(home):
    job(home, "zones", "at 00:10", on_calendar="02:30 Europe/Berlin")
    job(home, "books", "on the last business day", holidays=["2027-03-30 to 2027-03-31"])
    report = json.loads(run(home, "--for", "2d", "--json"))
    minutes = sorted(offset(peak["time"]) / 60 - 720 for peak in report["peaks"])
    assert minutes == [10, 60, 1440, 1450, 1470]
    assert [change["jobs"] for change in report["clock_changes"]] == [["zones"]]


@pytest.mark.usefixtures("at_noon")
def test_a_wait_that_is_too_short_to_follow_is_estimated(home, monkeypatch):
    monkeypatch.setattr(forecasts, "THOROUGH", Effort(20, 20))
    job(home, "poll", "9s after each run")
    report = json.loads(run(home, "--for", "1d", "--json"))
    assert report["runs"] == pytest.approx(8640, abs=2)
    assert "too many different runs" in " ".join(report["assumptions"])
    assert report["estimated"]["jobs"] == ["poll"]
    assert report["since"] < report["estimated"]["since"] < report["until"]
    text = run(home, "--for", "1d")
    assert "an estimated 8,6" in text and "Quiet (estimated from " in text
    folder = json.loads(run(home, str(home.instance.jobs), "--for", "1d", "--json"))
    assert folder["estimated"] == report["estimated"]
    assert json.loads(run(home, "--for", "1m", "--json"))["estimated"] is None
    assert "estimated" not in run(home, "--for", "1m")


@pytest.mark.parametrize("is_up", [True, False])
def test_the_plan_has_the_starts_that_then_follow(scratch, is_up):
    with World(scratch) as world:
        world.behave = taking(100)
        host = world.add_host()
        host.write("a", schedule=["20m after boot", "5m after each run"])
        host.run_to(650)  # one run gives it a usual duration
        host.cut_power()
        host.start()
        host.run_to(700)
        if not is_up:
            host.stop()
        report = json.loads(host.command("plan", "--for", "30m", "--json").stdout)
        if not is_up:
            host.start()
        host.run_to(2500)
        planned = sorted(instant(peak["time"]) - NOON for peak in report["peaks"])
        assert planned == host.started("a")[-2:] == [1850, 2250]
