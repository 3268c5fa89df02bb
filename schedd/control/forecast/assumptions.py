"""Where a forecast had to assume something, in words."""

from collections.abc import Collection, Iterable, Iterator

from schedd.control.forecast.tracks import Forecast
from schedd.model import is_delivery
from schedd.text import abridged, plural, wall_time

_MOST_NAMED = 5


def assumptions(forecast: Forecast, starting: Collection[str]) -> Iterator[str]:
    """`starting` names the jobs that have a run in the forecast."""
    scenario = forecast.scenario
    jobs = [job for name, job in scenario.jobs.items() if name in starting]
    if scenario.recover:
        yield "The daemon is not running. This is what it would do if it started now."
    if (drain := scenario.present.drain).is_on and drain.ends > scenario.now:
        end = wall_time(drain.until) if drain.until else "`schedd undrain`"
        yield f"This host is drained, so nothing starts until {end}."
    if scenario.settings.cluster:
        yield (
            "This host is taken to run every shared slot, with no other host holding a lock or "
            "taking a share. Runs on other hosts and in the cluster's queue are left out."
        )
    late = [
        name
        for name, started in scenario.present.running_since.items()
        if started + scenario.durations.get(name, 0) < scenario.now - 1 and not is_delivery(name)
    ]
    unsized = (job.name for job in jobs if job.for_each and job.name not in scenario.items)
    for text, names in (
        (
            "A run that has gone on for longer than usual, or has no history, is taken to end now",
            late,
        ),
        ("only_if is taken to be met", (job.name for job in jobs if job.only_if)),
        ("Approval is taken to be given at once", (job.name for job in jobs if job.approve)),
        ("With no history, a for_each is taken to have one item", unsized),
    ):
        if named := some_of(names):
            yield f"{text}: {named}."
    for name, count in scenario.present.left_out.items():
        yield f"The end of the queue of {name} is left out: {plural(count, 'run')}."
    if forecast.estimated:
        since = wall_time(min(forecast.estimated.values()))
        yield (
            f"{some_of(forecast.estimated)}: too many different runs to follow to the end. From "
            f"{since} at the earliest, each is taken to be alone, with no "
            "lock, delay, limit, wait or later step."
        )


def some_of(names: Iterable[str]) -> str:
    return abridged(sorted(names), _MOST_NAMED)
