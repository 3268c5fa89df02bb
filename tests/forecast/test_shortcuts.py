"""Every shortcut of the forecast against one engine that does everything, for all jobs together."""

import math
import random
from collections import Counter
from contextlib import closing
from copy import copy
from dataclasses import replace
from itertools import chain

import pytest

from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.config.zones import named_zone
from schedd.control.forecast import forecasts
from schedd.control.forecast.figures import Figures
from schedd.control.forecast.groups import groups_of
from schedd.control.forecast.scenario import Scenario, runs_that_count
from schedd.control.forecast.simulator import Simulator
from schedd.control.forecast.tracks import Effort, follow
from schedd.model import Drain
from schedd.schedule import parse
from schedd.schedule.listing import HOUR, slots_by_hour
from schedd.store import excerpt
from schedd.store.database import Database
from tests.forecast.helpers import timed_events

SPRING = 1806195600  # 2027-03-28 01:00 UTC, when the clocks of Berlin go forward
AUTUMN = 1824944400
ENDLESS = Effort(10**9, 10**9)
# Schedules, durations, and how long to look.
PACES = [
    (
        ["every 1s", "every 2s", "every 5s", "every 7s", "*/20 * * * * *", "* * * * *"],
        [0.01, 0.5, 1, 1.5, 2, 3, 7, 12.5],
        240,
    ),
    (
        ["*/10 * * * *", "every 7m", "H * * * *", "0 * * * *", "30 2 * * *", "*/15 1-2 * * *"],
        [0.01, 30, 300, 420, 600, 900, 1500, 4000],
        8 * HOUR,
    ),
]


def drawn(seed):
    draw = random.Random(seed)
    schedules, lengths, reach = draw.choice(PACES)
    jobs = {}

    def add(name, **values):
        options = {
            "overlap": ["wait", "wait", "replace", "allow"],
            "lock": ["a", "a", "b"],
            "concurrency": [2],
        }
        for key, choices in options.items():
            if draw.random() < 0.35 and not (key == "lock" and "steps" in values):
                values[key] = draw.choice(choices)
        if draw.random() < 0.08:
            values["rate_limit"] = [draw.randint(1, 2), draw.choice(lengths[2:])]
        jobs[name] = Job(name, "", {"timezone": "Europe/Berlin", **values})

    for number in range(draw.randint(1, 4)):
        name, timing = f"job{number}", {"schedule": [draw.choice(schedules)]}
        if draw.random() < 0.2:
            wait = f"{math.ceil(draw.choice(lengths))}s after each run"
            timing["schedule"] = [wait, *timing["schedule"][: draw.randrange(2)]]
        if draw.random() < 0.15:
            timing["jitter"] = draw.choice(lengths[2:])
        kind = draw.choice(["plain"] * 4 + ["equivalents", "pool", "steps", "child"])
        if kind == "equivalents":
            add(name, **timing)
            jobs[f"{name}-twin"] = Job(f"{name}-twin", "", jobs[name].values)
        elif kind == "pool" and "after" not in timing["schedule"][0]:
            for member in "abc":
                add(name + member, spread=name, **timing)
        elif kind == "steps":
            add(name, steps=[f"{name}:a", f"{name}:b"], **timing)
            add(f"{name}:a", step_of=name)
            extra = draw.choice([{}, {"for_each": f"{name}:a"}, {"approve": True}])
            add(f"{name}:b", step_of=name, depends_on=[f"{name}:a"], **extra)
        elif kind == "child" and (parents := [it for it in jobs if ":" not in it]):
            add(name, depends_on=draw.sample(parents, min(len(parents), draw.randint(1, 2))))
        else:
            add(name, **timing)
    settings = Settings({"max_running": draw.choice([2000, 2000, 2, 3]), "locks": {"b": 2}})
    now = draw.choice([SPRING, AUTUMN]) - round(reach * draw.random() * 4) / 4
    scenario = Scenario(now, settings, jobs, items=dict.fromkeys(jobs, 2))
    scenario.durations = {name: draw.choice(lengths) for name in jobs}
    scenario.durations |= {f"{name}-twin": length for name, length in scenario.durations.items()}
    return scenario, now + reach


def events(forecast):
    return Counter(
        (time, job, *event[1:2], *event[3:]) for time, job, event in timed_events(forecast)
    )


def plainly(scenario, until):
    everything = [sorted(chain(*groups_of(scenario)))]
    return follow(scenario, until, everything, ENDLESS, takes_shortcuts=False)


def drawn_with_a_join(seed):
    """Some more jobs get the slots of a drawn one, and a child follows them all."""
    (scenario, until), draw = drawn(seed), random.Random(seed)
    first = next(job for job in scenario.jobs.values() if job.schedule)
    kept = {key: first.values[key] for key in ("timezone", "schedule")}
    options = [{}, {}, {"overlap": "wait"}, {"lock": "a"}, {"overlap": "allow"}]
    jobs = [Job(name, "", kept | draw.choice(options)) for name in ("x", "y", "z")]
    when = draw.choice(["success", "always", "failure"])
    jobs.append(Job("join", "", {"depends_on": [first.name, "x", "y", "z"], "when": when}))
    lengths = [0.01, *scenario.durations.values()]
    scenario.jobs |= {job.name: job for job in jobs}
    scenario.durations |= {job.name: draw.choice(lengths) for job in jobs}
    return scenario, until


def compare(seed, draw=drawn):
    scenario, until = draw(seed)
    quick, plain = forecasts.whole(scenario, until, ENDLESS), plainly(scenario, until)
    found, right = events(quick.forecast), events(plain)
    assert (sorted(found - right)[:3], sorted(right - found)[:3]) == ([], []), seed

    starts = [(int(time), job) for time, job, kind, *_ in right.elements() if kind == "start"]
    seconds = Counter(second for second, _ in starts)
    assert [(peak.time, peak.runs, peak.jobs) for peak in quick.peaks()] == [
        (second, runs, sorted({job for time, job in starts if time == second}))
        for second, runs in sorted(seconds.items(), key=lambda it: (-it[1], it[0]))[:10]
    ]
    assert quick.tallies == Figures(plain).tallies
    assert list(quick.gaps()) == list(Figures(plain).gaps())


@pytest.mark.parametrize("seed", range(1, 4))
def test_the_shortcuts_change_nothing(seed):
    compare(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [range(4, 24), range(24, 44), [76, 333, 489]])
def test_the_shortcuts_change_nothing_for_many_seeds(seeds):
    for seed in seeds:
        compare(seed)


@pytest.mark.slow
def test_the_shortcuts_change_nothing_for_a_join():
    for seed in range(4):
        compare(seed, drawn_with_a_join)


def joined(schedules):
    jobs = [Job(f"p{n}", "", {"schedule": [text]}) for n, text in enumerate(schedules)]
    jobs.append(Job("child", "", {"depends_on": [job.name for job in jobs]}))
    return Scenario(SPRING - 0.5, Settings({}), {job.name: job for job in jobs})


def test_a_join_of_parents_with_one_schedule_takes_the_engine_one_round():
    scenario = joined(["0 * * * *"] * 20)
    figures = forecasts.whole(scenario, scenario.now + 30 * 24 * HOUR, Effort(200, 200))
    assert not figures.forecast.estimated
    assert figures.tallies["child", "start", ""].count == 30 * 24


def test_the_width_of_a_join_counts_as_effort():
    scenario = joined([f"{n % 60} {n // 60} * * *" for n in range(64)])
    for allowed, is_estimated in ((150, True), (200, False)):
        figures = forecasts.whole(scenario, scenario.now + 24 * HOUR, Effort(allowed, allowed))
        assert bool(figures.forecast.estimated) == is_estimated


@pytest.mark.parametrize(
    "values",
    [{}, {"overlap": "wait"}, {"overlap": "allow"}, {"overlap": "replace"}, {"lock": "a"}],
    ids=str,
)
def test_a_job_due_every_second_takes_the_engine_few_runs(values):
    jobs = [
        Job("tick", "", {"schedule": ["every 1s"], **values}),
        Job("hourly", "", {"schedule": ["0 * * * *"], "lock": "a"}),
    ]
    scenario = Scenario(SPRING - 0.5, Settings({}), {job.name: job for job in jobs})
    scenario.durations = {"tick": 2.5, "hourly": 10}
    figures = forecasts.whole(scenario, scenario.now + 30 * 24 * HOUR, Effort(400, 200))
    assert not figures.forecast.estimated
    ticks = [
        it.count
        for (job, kind, _), it in figures.tallies.items()
        if job == "tick" and kind in ("start", "skip")
    ]
    assert 30 * 24 * HOUR - sum(ticks) in (0, 1)  # the last slot may still wait


def test_an_hour_that_repeats_is_not_leapt_over_while_a_rate_limit_remembers():
    job = Job("a", "", {"schedule": ["*/10 * * * *"], "rate_limit": [1, 900]})
    scenario = Scenario(SPRING + 930.5, Settings({}), {"a": job}, durations={"a": 30})
    until = scenario.now + 8 * HOUR
    quick = forecasts.whole(scenario, until, Effort(40, 40)).forecast
    assert (events(quick), quick.estimated) == (events(plainly(scenario, until)), {})


def test_a_short_wait_after_each_run_is_followed_for_a_month():
    job = Job("poll", "", {"schedule": ["9s after each run"]})
    scenario = Scenario(SPRING - 0.5, Settings({}), {"poll": job}, durations={"poll": 0.5})
    figures = forecasts.whole(scenario, scenario.now + 30 * 24 * HOUR, Effort(1500, 1500))
    assert not figures.forecast.estimated
    assert figures.tallies["poll", "start", ""].count == 30 * 24 * 360


def test_what_takes_too_much_effort_is_estimated_from_there_on():
    job = Job("tick", "", {"schedule": ["* * * * *"], "rate_limit": [1000, HOUR]})
    scenario = Scenario(SPRING - 0.5, Settings({}), {"tick": job}, durations={"tick": 20})
    figures = forecasts.whole(scenario, scenario.now + 5 * HOUR, Effort(200, 100))
    assert figures.forecast.estimated == {"tick": SPRING + 99 * 60 + 20}
    assert [(hour.starts, hour.most_at_once) for hour in figures.hours[1:]] == [(60, 1)] * 5


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "Asia/Kathmandu"])
@pytest.mark.parametrize(
    "texts",
    [
        ["30 2 * * *"],
        ["*/20 1-3 * * *"],
        ["every 7m"],
        ["0 0 * * 0", "every 5h"],
        ["OnCalendar=*:0/25"],
    ],
    ids=str,
)
def test_the_slots_by_hour_are_those_of_the_search(zone, texts):
    for change in (SPRING, AUTUMN, SPRING + 6 * 86400):
        start, end = change - 20 * HOUR + 7, change + 30 * HOUR
        schedule = parse(texts, named_zone(zone), start=start, end=end)
        first = start // HOUR - 3
        hours = zip(range(first, first + 60), slots_by_hour(schedule, first), strict=False)
        right = [schedule.next_after(0)]
        while right[-1]:
            right.append(schedule.next_after(right[-1]))
        assert [hour * HOUR + second for hour, slots in hours for second in slots] == right[:-1]


def compare_from_midway(seed):
    """What is stored halfway through a simulation is the present for another forecast."""
    scenario, until = drawn(seed)
    scenario.settings = Settings({})
    for job in scenario.jobs.values():
        if job.lock:  # the order of turns is not stored, and is sure only for one run at a time
            job.values.pop("concurrency", None)
            job.values["overlap"] = "skip"
    midway = (scenario.now + until) // 2 + 1 / 128
    names = sorted(scenario.jobs)
    with closing(Database.in_memory()) as database:
        simulator = Simulator(scenario, names, {}, database)
        simulator.run_until(midway, math.inf)
        simulator._store.commit()
        present = excerpt.take(database, runs_that_count(scenario.jobs.values()))
        present.states = {name: copy(simulator._engine.job_state(name)) for name in names}
        later = simulator.run_until(until, math.inf)
    right = Counter((it.time, names[it.job], it.kind) for it in later)
    scenario = replace(scenario, now=midway, stored=scenario.jobs, present=present)
    events = timed_events(forecasts.whole(scenario, until, ENDLESS).forecast)
    found = Counter(
        (time, job, it.kind) for time, job, it in events if it.kind not in ("going", "is_open")
    )
    assert (sorted(found - right)[:3], sorted(right - found)[:3]) == ([], []), seed


@pytest.mark.slow
def test_a_forecast_goes_on_from_running_and_waiting_runs():
    for seed in range(100, 140):
        compare_from_midway(seed)


def compare_drained(seed):
    """A forecast sees to a drain's slots all at once, so only their records' times may differ."""
    scenario, until = drawn(seed)
    draw = random.Random(seed)
    end = draw.choice(
        [None, *[scenario.now + (until - scenario.now) // 4 * part for part in (1, 3)]]
    )
    scenario.present.drain = Drain(scenario.now - 1, end, is_on=True)
    for job in scenario.jobs.values():
        job.values["catch_up"] = draw.choice(["latest", "latest", "none"])
    quick, plain = forecasts.whole(scenario, until, ENDLESS), Figures(plainly(scenario, until))
    found, right = (
        sorted(it[:3] for it in events(each.forecast).elements() if it[2] != "skip")
        for each in (quick, plain)
    )
    assert found == right, seed
    assert all(end and time >= end for time, _, _ in found)
    skipped, rightly_skipped = Counter(), Counter()
    for counts, figures in ((skipped, quick), (rightly_skipped, plain)):
        for (job, kind, _), tally in figures.tallies.items():
            counts[job] += tally.count * (kind == "skip")
    assert skipped == rightly_skipped, seed


@pytest.mark.slow
def test_a_drain_holds_everything_until_it_ends():
    for seed in range(200, 225):
        compare_drained(seed)
