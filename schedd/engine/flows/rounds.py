"""The rule for parents that end in different flows: which of their runs belong together.

A *round* is one run of each parent, and leads to one run of the child. The *leaders* are the
parents that decide how often that is: those with no schedule or, if there are none, the slowest.
This module only computes a join's next state, so that a cluster can compare and swap that state.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from schedd.engine.flows import rules
from schedd.engine.flows.rules import Decision, Outcome

if TYPE_CHECKING:
    from schedd.schedule import Schedule

_SAME_PACE = 1.5  # the ratio of intervals up to which they match: weekdays and daily have 1.4
_A_SHORT_DAY = 20 * 3600
_KEYS_KEPT = 50

Timetables = Mapping[str, "Schedule | None"]  # by parent, in the order of `depends_on`
Leaders = dict[str, int]  # in that order, each with its place in it


@dataclass
class Arrival:
    """A parent's latest result."""

    flow: str  # the name of its flow
    source: str  # the job whose slot this is
    slot: int | None
    previous_slot: int | None
    finished: float
    outcome: Outcome
    result: str = "null"
    is_used: bool = False  # its round is over
    is_recorded: bool = False  # the child has a record for its round, which may yet be completed


@dataclass
class Join:
    arrivals: dict[str, Arrival] = field(default_factory=dict)
    seen: dict[str, str] = field(default_factory=dict)  # recent arrivals' keys -> the flow's token

    @classmethod
    def parse(cls, text: str | None) -> "Join":
        stored = json.loads(text or "{}")
        arrivals = {name: Arrival(**it) for name, it in stored.get("arrivals", {}).items()}
        for arrival in arrivals.values():
            arrival.outcome = Outcome(*arrival.outcome)
        return cls(arrivals, stored.get("seen", {}))

    def text(self) -> str:
        return json.dumps(self, default=vars, separators=(",", ":"))

    def unused(self) -> list[str]:
        """The parents whose latest result is of a round that is not over."""
        return [name for name, it in self.arrivals.items() if not it.is_used]

    def counted(self) -> list[str]:
        """The parents with a success that the child has not used."""
        return [name for name in self.unused() if self.arrivals[name].outcome.state == "succeeded"]

    def note_seen(self, key: str, token: str) -> None:
        self.seen = dict([*self.seen.items(), (key, token)][-_KEYS_KEPT:])


class JoinResult(NamedTuple):
    # "wait": the child is not for this flow to run. "look_back": the others have moved on.
    kind: Literal["decided", "wait", "look_back"]
    decision: Decision | None = None
    source: str = ""
    slot: int | None = None
    previous_slot: int | None = None
    results: Mapping[str, str] = {}
    dropped: tuple[int | None, str] | None = None  # the slot and the cause of an unfinished round


def arrive(
    join: Join, new: dict[str, Arrival], timetables: Timetables, when: str, *, is_retry: bool
) -> JoinResult:
    """Add the results that one flow has for some of the parents. Changes `join`."""
    held = join.arrivals = {name: it for name, it in join.arrivals.items() if name in timetables}
    leaders = _leaders(timetables, max(it.slot or it.finished for it in new.values()))
    lead = next((name for name in leaders if name in new), None)
    dropped = None
    if any(name in held and _is_before(it, held[name]) for name, it in new.items()):
        return JoinResult("look_back" if lead else "wait")
    if lead is not None:
        # The parents of a wide join mostly share schedules and slots, and so their answers.
        order = cache(partial(_order, timetables[lead], new[lead]))
        orders = {
            name: order(timetables[name], it.slot, it.slot or it.finished, leaders[lead] < place)
            for name, place in leaders.items()
            if (it := held.get(name)) and name not in new
        }
        is_over = is_retry and any(not by and held[name].is_used for name, by in orders.items())
        if is_over or any(by > 0 for by in orders.values()):
            return JoinResult("look_back")
        replaced = [name for name in new if name in leaders and name in held]
        stale = [name for name in replaced if held[name].flow != new[name].flow]
        dropped = _drop(held, [*stale, *(name for name, by in orders.items() if by)], leaders)
    held.update(new)
    verdict = _complete(held, timetables, leaders, when, has_leader=lead is not None)
    return verdict._replace(dropped=dropped)


def abandon(join: Join, timetables: Timetables, now: float) -> tuple[int | None, str] | None:
    """End the open round. Returns what `JoinResult.dropped` holds."""
    names = join.unused()
    dropped = _drop(join.arrivals, names, _leaders(timetables, now)) if names else None
    for name in names:
        join.arrivals[name].is_used = True
    return dropped


def missing(join: Join, timetables: Timetables, now: float) -> dict[str, int | None]:
    """The parents of which the child still needs a success, each with the slot if it has one."""
    leaders = _leaders(timetables, now)
    present = _present(join.arrivals, timetables, leaders)
    lead = next((name for name in leaders if name in present and present[name].slot), None)

    @cache
    def slot_in(schedule: "Schedule | None") -> int | None:
        if lead is None or schedule is None:
            return None
        return matching_slot(timetables[lead], present[lead].slot or 0, schedule)

    return {
        name: present[name].slot if name in present else slot_in(schedule)
        for name, schedule in timetables.items()
        if name not in present or present[name].outcome.state != "succeeded"
    }


def matching_slot(own: "Schedule | None", slot: int, other: "Schedule") -> int | None:
    """The other parent's slot that goes with this one."""
    paces = own and own.around(slot).pace, other.around(slot).pace
    if own and paces[0] and paces[1] and max(paces[0] / paces[1], paces[1] / paces[0]) < _SAME_PACE:
        nearest = _nearest(other, slot)
        return next((it for it in nearest if slot in _nearest(own, it)), nearest[0])
    return other.previous(slot)


def _complete(
    held: dict[str, Arrival],
    timetables: Timetables,
    leaders: Leaders,
    when: str,
    *,
    has_leader: bool,
) -> JoinResult:
    present = _present(held, timetables, leaders)
    leading = [present[name] for name in leaders if name in present]
    is_whole = len(present) == len(timetables)
    # One leader's failure settles a round. A faster parent that failed may yet succeed in time.
    outcomes = [it.outcome for it in (present.values() if is_whole else leading)]
    decision = rules.decide(when, outcomes)
    if decision.kind == "run" and is_whole:
        for arrival in present.values():
            arrival.is_used = True
    elif (
        decision.kind == "run"
        or not leading
        or not (is_whole or (has_leader and when == "success"))
        or any(it.is_recorded for it in leading)
    ):
        return JoinResult("wait")
    else:
        for arrival in leading:
            arrival.is_recorded = True
    results = {name: it.result for name, it in present.items() if it.outcome.state == "succeeded"}
    first = next((it for it in leading if it.slot), leading[0])
    return JoinResult("decided", decision, first.source, first.slot, first.previous_slot, results)


def _present(
    held: dict[str, Arrival], timetables: Timetables, leaders: Leaders
) -> dict[str, Arrival]:
    """The arrivals that count for the round that is open."""
    slots = (held[name].slot for name in leaders if name in held and not held[name].is_used)
    slot = next(filter(None, slots), None)

    def counts(name: str, arrival: Arrival) -> bool:
        schedule = timetables[name]
        if name in leaders or slot is None or schedule is None:
            return not arrival.is_used
        return (arrival.slot or arrival.finished) >= (schedule.previous(slot) or 0)

    return {name: held[name] for name in timetables if name in held and counts(name, held[name])}


def _drop(
    held: dict[str, Arrival], names: list[str], leaders: Leaders
) -> tuple[int | None, str] | None:
    """End an earlier round. Returns what to record of it, if it has no record."""
    unused = {name for name in leaders if name in held and not held[name].is_used}
    dropped = [held[name] for name in names if name in unused]
    is_recorded = any(held[name].is_recorded for name in unused)
    for arrival in dropped:
        arrival.is_used = True
    if not dropped or is_recorded:
        return None
    absent = ", ".join(name for name in leaders if name not in unused) or "another parent"
    return dropped[0].slot, f"{names[0]} has a newer run, and {absent} had no result for this one"


def _is_before(arrival: Arrival, other: Arrival) -> bool:
    return bool(arrival.slot and other.slot and arrival.slot < other.slot)


def _order(
    mine: "Schedule | None",
    own: Arrival,
    theirs: "Schedule | None",
    other_slot: int | None,
    other_time: float,
    is_first: bool,
) -> int:
    """-1 if the other leader's run is of an earlier round, 1 if of a later one, or else 0."""
    if mine is None or theirs is None or not (own.slot or other_slot):
        return 0
    # A run with no slot stands in for its job's latest.
    slot = own.slot or mine.previous(own.finished) or 0
    other_slot = other_slot or theirs.previous(other_time) or 0
    # Between two that are equally near, the parent that is listed first takes the later one.
    forth, back = _nearest(theirs, slot), _nearest(mine, other_slot)
    if forth[-is_first] == other_slot and back[is_first - 1] == slot:
        return 0
    return 1 if other_slot > slot else -1


def _nearest(schedule: "Schedule", instant: int) -> list[int]:
    """The nearest slot, or the two that are equally near."""
    around = schedule.around(instant)
    slots = [it for it in (around.previous, around.following) if it]
    if len(slots) < 2:
        return slots or [0]
    times = [slots[0], instant, slots[1]]
    if slots[1] - slots[0] > _A_SHORT_DAY:  # by the wall clock, so that pairs hold as it changes
        times = [_on_wall_clock(it, schedule.zone) for it in times]
    before, after = times[1] - times[0], times[2] - times[1]
    return slots if before == after else [slots[before > after]]


@lru_cache(4096)
def _on_wall_clock(instant: int, zone: tzinfo) -> int:
    offset = datetime.fromtimestamp(instant, zone).utcoffset()
    return instant + int(offset.total_seconds() if offset else 0)


def _leaders(timetables: Timetables, at: float) -> Leaders:
    """The parents with no schedule or, if there are none, those with the longest interval."""
    paces = [(it and it.around(at).pace) or math.inf for it in timetables.values()]
    slowest = max(paces)
    return {
        name: place
        for place, (name, pace) in enumerate(zip(timetables, paces, strict=True))
        if pace == slowest or pace * _SAME_PACE > slowest
    }


def slowest(schedules: list["Schedule | None"], at: float) -> "Schedule | None":
    """The schedule that decides how often a job runs that follows them all."""
    timetables = {str(number): schedule for number, schedule in enumerate(schedules)}
    return timetables[next(iter(_leaders(timetables, at)))]
