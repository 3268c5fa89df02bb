"""A job's slots as a grid, in its own zone: days of hours, or months of days."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta, tzinfo

from schedd.control.reports.slot_states import NEVER_DUE, STATES, SlotHistory, Slots, lowest_bit
from schedd.control.reports.view import Report, View
from schedd.schedule.listing import HOUR
from schedd.schedule.zones import DAY, date_of, day_of, instant_of, segment_at
from schedd.text import iso, to_datetime

_LONGEST_CHOICE = 32 * DAY
_DAYS, _MONTHS = 7, 4  # rows on a page
_MOST_PARTS = 60
_MINUTE = 60


def slot_grid(view: View, name: str, until: int | None, choice: range | None) -> Report | None:
    """The rows up to a time or the present, and the parts of a chosen range of seconds.

    None for a job with no slots by the clock.
    """
    history, now = SlotHistory(view, name), int(view.now)
    if not (history.job.timetable and history.job.timetable.rules):
        return None
    zone, end = history.job.zone, min(until or now, now)
    rows = list(_rows(history, end, _DAYS, by_month=False))
    by_month = all(history.count(*_bounds(zone, row)[0]) == 1 for row in rows)
    if by_month:
        rows = list(_rows(history, end, _MONTHS, by_month=True))
    found = history.of_days(day for row in reversed(rows) for day in _bounds(zone, row))
    days = {segment_at(zone, it.start).day: it for it in found}
    drawn = [_row(zone, row, days, by_month) for row in rows]
    while not until and len(drawn) > 1 and drawn[-1]["counts"].keys() <= NEVER_DUE:
        drawn.pop()
    return {
        "zone": to_datetime(end, zone).tzname(),
        "by_month": by_month,
        "rows": drawn,
        "earlier": drawn and history.previous(drawn[-1]["first"] - 1),
        "choice": _choice(history, choice, now) if choice else None,
    }


def _rows(history: SlotHistory, end: int, count: int, *, by_month: bool) -> Iterator[range]:
    """The days of each row that has a slot by then, the latest first."""
    zone = history.job.zone
    for _ in range(count):
        if (slot := history.previous(end)) is None:
            return
        first = segment_at(zone, slot).day
        days = range(first, first + 1)
        if by_month:
            month = date_of(first).replace(day=1)
            days = range(day_of(month), day_of((month + timedelta(31)).replace(day=1)))
        yield days
        end = instant_of(zone, days[0]) - 1


def _bounds(zone: tzinfo, days: range) -> list[tuple[int, int]]:
    return [(instant_of(zone, day), instant_of(zone, day + 1)) for day in days]


def _row(zone: tzinfo, row: range, days: dict[int, Slots], by_month: bool) -> Report:
    """Each column is a list of cells: none without a slot, and two for an hour that repeats."""
    own = [days[day] for day in row if day in days]
    columns: list[list[Report]] = [[] for _ in range(31 if by_month else 24)]
    for part in own if by_month else _cut(zone, own, HOUR):
        at = to_datetime(part.start, zone)
        columns[at.day - 1 if by_month else at.hour].append(_cell(zone, [part]))
    return _cell(zone, own) | {"columns": columns}


def _cut(zone: tzinfo, days: Sequence[Slots], unit: int) -> Iterator[Slots]:
    """The hours, minutes or seconds of the wall clock that have slots."""
    for day in days:
        start, bits = day.start, day.all
        while bits:
            slot = start + lowest_bit(bits)
            segment = segment_at(zone, slot)
            end = min(slot + unit - (slot - segment.midnight) % unit, segment.end)
            yield day.between(slot, end - 1)
            start, bits = end, bits >> end - start


def _cell(zone: tzinfo, parts: Sequence[Slots]) -> Report:
    """One cell. `first` and `last` are slots, and `since` and `until` the same in ISO 8601."""
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update({state: bits.bit_count() for state, bits in part.by_state.items()})
    first = parts[0].start + lowest_bit(parts[0].all)
    last = parts[-1].start + parts[-1].all.bit_length() - 1
    return {
        "first": first,
        "last": last,
        "since": iso(first, zone),
        "until": iso(last, zone),
        "zone": to_datetime(first, zone).tzname(),
        "counts": {state: counts[state] for state in STATES if state in counts},
    }


def _choice(history: SlotHistory, choice: range, now: int) -> Report | None:
    """The cell of a chosen range, in slots, minutes, hours or days: the finest that fit."""
    zone = history.job.zone
    first, last = choice[0], min(choice[:_LONGEST_CHOICE][-1], now + _LONGEST_CHOICE)
    whole = _bounds(zone, range(segment_at(zone, first).day, segment_at(zone, last).day + 1))
    days = [it for day in history.of_days(whole) if (it := day.between(first, last)).by_state]
    if not days:
        return None
    cell = _cell(zone, days)
    count, length = sum(cell["counts"].values()), cell["last"] - cell["first"]
    unit = 1 if count <= _MOST_PARTS else _MINUTE if length < HOUR else HOUR
    parts = days if unit == HOUR and len(days) > 1 else _cut(zone, days, unit)
    return cell | {
        "to_backfill": sum(day.to_backfill.bit_count() for day in days),
        "of_earlier_schedule": count - sum(day.present.bit_count() for day in days),
        "parts": [_cell(zone, [part]) for part in parts] if count > 1 else [],
    }
