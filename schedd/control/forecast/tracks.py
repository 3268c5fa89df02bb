"""A forecast: for each group of jobs, what it does in each hour."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain

from schedd.config.delays import pool_shares
from schedd.config.job import Job
from schedd.control.forecast import groups
from schedd.control.forecast.arrivals import Arrivals, arrivals_of
from schedd.control.forecast.memo import NOTHING, Follower, Interval, Memo, cut
from schedd.control.forecast.scenario import Scenario
from schedd.control.forecast.simulator import Event, Simulator, duration_of
from schedd.schedule.listing import HOUR
from schedd.store.database import Database
from schedd.store.excerpt import Excerpt

_A_DELAY = 0.15  # the effort of working out one slot's jitter, where a run's is 1
_AN_INSTANT = 2**-10
_BEFORE_UNDRAIN = 60  # by when the slots that a drain holds are to be in line


@dataclass(frozen=True)
class Effort:
    """How many runs may go through the engine. One takes about a third of a millisecond."""

    in_all: float
    for_a_group: float
    for_a_job: float = 0  # a large group may use this much for each of its jobs


@dataclass
class Track:
    equivalents: Sequence[Sequence[str]]  # groups that all do this, job for job
    hours: list[Interval]  # for each hour of the forecast. The first may have begun already


@dataclass
class Forecast:
    scenario: Scenario
    until: float
    tracks: list[Track] = field(default_factory=list)
    # The jobs that took too much effort, each with the time from which it is only estimated.
    estimated: dict[str, float] = field(default_factory=dict)
    rests_until: float = 0.0  # as for `Simulator`

    @property
    def hours(self) -> range:
        """When each begins."""
        return range(int(self.scenario.now // HOUR) * HOUR, math.ceil(self.until), HOUR)


def follow(
    scenario: Scenario,
    until: float,
    chosen: Sequence[list[str]],
    effort: Effort,
    *,
    is_rough: bool = False,
    takes_shortcuts: bool = True,
) -> Forecast:
    """Follow these groups, each as if the others did not exist."""
    forecast = Forecast(scenario, until)
    if takes_shortcuts and (drain := scenario.present.drain).is_on:
        forecast.rests_until = min(drain.ends - _BEFORE_UNDRAIN, until - _AN_INSTANT)
    sets = groups.equivalents(scenario, chosen, is_rough=is_rough)
    memos: dict[Hashable, Memo] = defaultdict(Memo)
    left, fair_share = effort.in_all, effort.in_all / (2 * len(sets) or 1)
    with closing(Database.in_memory()) as database:
        for number, equivalents in enumerate(sets, 1):
            names = equivalents[0]
            wanted = max(effort.for_a_group, effort.for_a_job * len(names))
            allowed = min(wanted, max(fair_share, left - fair_share * (len(sets) - number)))
            memo = memos[groups.behaviour(scenario, names)] if takes_shortcuts else None
            hours, used, stopped_at = _follow(forecast, scenario, names, memo, database, allowed)
            forecast.tracks.append(Track(equivalents, hours))
            left -= used
            if stopped_at is not None:
                forecast.estimated |= dict.fromkeys(chain(*equivalents), stopped_at)
                _estimate(forecast, equivalents, stopped_at, memos, database)
    return forecast


def _follow(
    forecast: Forecast,
    scenario: Scenario,
    names: Sequence[str],
    memo: Memo | None,
    database: Database,
    allowed: float,
) -> tuple[list[Interval], float, float | None]:
    """The group's hours, the effort that they took, and the time at which that ran out."""
    jobs = [scenario.jobs[name] for name in names if name in scenario.jobs]
    arrivals = arrivals_of(jobs, shares_of(scenario, jobs))
    if not _repeats_itself(jobs):
        memo = None
    follower = Follower(
        lambda: Simulator(scenario, names, arrivals, database, forecast.rests_until),
        memo,
        is_idle=_is_idle(scenario, names, arrivals),
    )
    starts = range(int(scenario.now // HOUR) * HOUR, math.ceil(forecast.until), HOUR)
    # A group with no slots still needs a pattern for each hour.
    sources = [it for it in arrivals.values() if memo] or [Arrivals(Job("", "", {}), 0)]
    patterns = zip(*(source.by_hour(starts[0] // HOUR) for source in sources), strict=True)
    delayed = [place for place, source in enumerate(sources) if source.is_delayed]
    hours, spent = [NOTHING] * (len(forecast.hours) - len(starts)), 0.0
    follower.most_effort = allowed
    for hour, pattern in zip(starts, patterns, strict=False):
        if scenario.now <= hour <= forecast.until - HOUR:
            hours.append(follower.follow(hour, HOUR, pattern))
        else:
            first, end = max(0, scenario.now - hour), min(HOUR, forecast.until - hour)
            part = follower.follow(hour + first, end - first, cut(pattern, first, end))
            hours.append(Interval(part.before, part.after, (), [(first, part)]))
        if delayed:
            spent += _A_DELAY * sum(len(pattern[place]) for place in delayed)
            follower.most_effort = allowed - spent
            if spent > allowed + 1 and hour + HOUR < forecast.until:
                follower.stopped_at = follower.stopped_at or hour + HOUR
        if follower.stopped_at is not None:
            _end_open_runs(hours, follower.stopped_at - hour)
            break
    database.connection.rollback()
    hours += [NOTHING] * (len(forecast.hours) - len(hours))
    return hours, spent + follower.effort, follower.stopped_at


def shares_of(scenario: Scenario, jobs: Iterable[Job]) -> dict[str, float]:
    """How far into its pool's cycle each of these starts. They must include whole pools."""
    pooled = (job for job in jobs if job.enabled and job.name not in scenario.conflicts)
    pools = pool_shares((job.name, job.spread) for job in pooled if job.spread)
    return {name: share for pool in pools.values() for name, share in pool.items()}


def _repeats_itself(jobs: Sequence[Job]) -> bool:
    """Whether the past cannot affect an idle group.

    It can if flows with different slots are joined, since a result may count for a later round.
    """
    if any(map(_waits_unevenly, jobs)):
        return False
    by_name = {job.name: job for job in jobs}

    @cache
    def source(name: str) -> Hashable:
        """The slots, or else the job, that this one's flows begin with, if its parents agree."""
        seen = set()
        while (job := by_name.get(name)) and not job.schedule and name not in seen:
            seen.add(name)
            name = job.step_of or next(iter(job.depends_on), name)
        timetable = job and job.timetable
        return timetable if timetable and not timetable.has_wait else name

    has_two_sources = any(job.schedule and job.depends_on for job in jobs)
    joins = [job.depends_on for job in jobs if len(job.depends_on) > 1]
    return not any(has_two_sources or len(set(map(source, parents))) > 1 for parents in joins)


def _waits_unevenly(job: Job) -> bool:
    """Whether its wait after a run depends on when that run ends."""
    if not (job.timetable and job.timetable.after_run):
        return False
    return bool(job.jitter or job.spread or job.excepting or job.start_at or job.end_at)


def _is_idle(scenario: Scenario, names: Sequence[str], arrivals: dict[str, Arrivals]) -> bool:
    """Whether the group is known to be idle and in step, with no need to ask an engine."""
    for name in names:
        job, state = scenario.jobs.get(name), scenario.present.states.get(name)
        if job is None or name in scenario.present.rows or scenario.present.drain.is_on:
            return False
        if job.timetable and (job.timetable.after_run or job.timetable.boot_delay):
            return False
        slot = arrivals[name].first_from(scenario.now)
        if state is None:  # a new job has no slots from before its time
            if slot is not None and slot <= scenario.now:
                return False
        elif job != scenario.stored.get(name) or state.next_slot != slot or state.fixed_after:
            return False
    return len({name in scenario.stored for name in names}) == 1  # or the turns in a pool change


def _end_open_runs(hours: list[Interval], time: float) -> None:
    going: dict[int, int] = defaultdict(int)
    for interval, times in Counter(hours).items():
        for _, event in interval.events():
            going[event.job] += times * event.change
    ends = [Event(0, "end", job) for job, count in going.items() for _ in range(count)]
    hours[-1] = Interval(None, None, (), [(0, hours[-1]), (time, Interval(None, None, ends))])


def _estimate(
    forecast: Forecast,
    equivalents: Sequence[Sequence[str]],
    since: float,
    memos: dict[Hashable, Memo],
    database: Database,
) -> None:
    """Go on with each scheduled job alone, with nothing but its slots and its duration."""
    scenario, jobs = forecast.scenario, {}
    if (
        scenario.present.drain.is_on
        and (since := max(since, scenario.present.drain.ends)) >= forecast.until
    ):
        return
    for name in chain(*equivalents):
        job, state = scenario.jobs.get(name), scenario.present.states.get(name)
        if job and job.schedule and not (state and state.paused_at is not None):
            kept = {*groups.TIMING, "enabled", "concurrency", "timeout", "shared"}
            values = {
                key: job.values[key] for key in (kept - {"jitter", "spread"}) & set(job.values)
            }
            if job.timetable and (wait := job.timetable.after_run):
                values["schedule"] = [f"every {math.ceil(wait + duration_of(scenario, job))}s"]
            jobs[name] = Job(name, job.path, values)
    # A new job's first slot is one after its time.
    alone = replace(
        scenario,
        now=max(scenario.now, since - _AN_INSTANT),
        jobs=jobs,
        stored={},
        present=Excerpt(),
        recover=None,
    )
    for each in groups.equivalents(alone, [[name] for name in jobs], is_rough=False):
        memo = memos[groups.behaviour(alone, each[0])]
        hours, _, _ = _follow(forecast, alone, each[0], memo, database, HOUR)
        forecast.tracks.append(Track(each, hours))
