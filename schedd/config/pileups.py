"""The coming instants at which the most jobs are due together."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from schedd.config.job import Job

if TYPE_CHECKING:
    from schedd.schedule import Schedule

_MOST_LOOKS = 2000  # at a schedule, beyond three at each


class Group(NamedTuple):
    """Jobs that have the same slots."""

    names: Sequence[str]
    next_slot: int
    timetable: "Schedule | None"  # without it, they count at their next slot alone


def can_pile_up(job: Job) -> bool:
    return bool(job.enabled and job.schedule and not (job.jitter or job.spread))


def pile_ups(groups: Sequence[Group]) -> list[tuple[int, list[str]]]:
    """Slots with the jobs that are due at each: the fullest first, and then the earliest."""
    firsts: Counter[int] = Counter()
    for group in groups:
        firsts[group.next_slot] += len(group.names)
    # Frequent jobs are also due at the first slots of rare ones, so each candidate is recounted.
    candidates = firsts.most_common(max(3, _MOST_LOOKS // (len(groups) + 1)))
    found = [
        (slot, sorted(name for group in groups if _is_due(group, slot) for name in group.names))
        for slot, _ in candidates
    ]
    return sorted(found, key=lambda pile: (-len(pile[1]), pile[0]))


def _is_due(group: Group, slot: int) -> bool:
    if group.next_slot >= slot or group.timetable is None:
        return group.next_slot == slot
    return group.timetable.next_after(slot - 1) == slot
