"""The reasons that an operator of `own` and `mine` is shown."""

import pytest

from schedd.control.access import Role
from schedd.control.reports import list_runs, show_job
from schedd.control.reports.registry import viewer
from schedd.control.rights import Rights
from schedd.store import concealing
from tests.simulation.world import World, taking

is_own = {"own", "mine"}.__contains__


@pytest.mark.parametrize(
    "text",
    [
        "held back: {} timed out in run 7",
        "held back: {} was cancelled",
        "held back: {} was held back in run 7",
        "held back: {} has not succeeded for its slot 2027-01-05T03:00:00+00:00",
        "held back: own has not succeeded since {} last ran",
        "held back: the results of {} are no longer kept",
        "held back: the result of {} is over 1 MiB, too large for another flow",
        "{} was skipped in run 7",
        "{} is disabled",
        "superseded: own has a newer run, and own, {} had no result for this one",
    ],
)
def test_a_cause_is_shown_only_if_it_names_own_jobs_alone(text):
    assert concealing.cause(text.format("mine"), is_own) == text.format("mine")
    for other in ("payroll", "own failed payroll", "own was payroll"):
        shown = concealing.cause(text.format(other), is_own)
        assert "payroll" not in shown and "7" not in shown
        assert shown.startswith("held back: ") == text.startswith("held back: ")


def test_a_cause_of_an_unknown_form_is_not_shown():
    assert "payroll" not in concealing.cause("held back: own awaits payroll", is_own)


def test_what_ends_with_the_daemon_down_is_concealed_too(scratch):
    with World(scratch) as world:
        host = world.add_host()
        world.behave = taking(10, "failed")
        host.write("payroll")
        host.write("between", depends_on=["payroll"])
        host.write("own", depends_on=["between"])
        host.run_for(1)
        host.call("trigger", "payroll")
        host.run_for(1)
        host.stop()
        host.run_for(20)
        token = viewer.set(Rights("ann", [Role.OPERATOR], {"own"}))
        try:
            job = host.report(show_job, "own")
            seen = [job, host.report(list_runs)]
        finally:
            viewer.reset(token)
        assert "payroll failed" in host.report(show_job, "own")["held_back"]
        assert job["held_back"] and "payroll" not in str(seen)
