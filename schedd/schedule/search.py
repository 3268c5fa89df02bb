"""Finding the nearest slot of several rules, and making sure at load that this stays cheap."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, tzinfo

from schedd.schedule.effort import ALLOWANCE, TRIAL, Effort, OutOfEffort
from schedd.schedule.errors import ScheduleError
from schedd.schedule.rule import Rule
from schedd.schedule.zones import DAY, FOREVER, day_of

_HORIZONS = (DAY, 40 * DAY, 800 * DAY, FOREVER)
# An exception that is searched day by day counts once for each rule that it applies to.
_MOST_DAILY_EXCEPTIONS = 32
_FEW_RULES = 2  # so few, with no exception or interval, cannot use up the effort of a search
_TRIAL_DATES = ((2027, 1, 1), (2028, 3, 1), (2032, 7, 1), (2040, 10, 1), (2060, 1, 1))
_TRIAL_TIMES = [day_of(date(*each)) * DAY for each in _TRIAL_DATES]
_SIMPLER = "Use fewer times and exceptions, or cron expressions in place of intervals."


def nearest(
    rules: Sequence[Rule], zone: tzinfo, instant: int, way: int, limit: int, effort: Effort
) -> Iterator[int]:
    """Yield slots from `instant` to `limit`, both included, each nearer than the one before.

    All rules are searched a short way first, so that one with no slot for years costs little.
    """
    if way * limit < way * instant:
        return
    for reach in _HORIZONS if len(rules) > 1 else (FOREVER,):
        horizon = instant + way * min(reach, abs(limit - instant))
        for rule in rules:
            slot = rule.seek(zone, instant, way, effort, horizon)
            if slot is not None and way * slot <= way * limit:
                limit = slot
                horizon = way * min(way * horizon, way * slot)
                yield slot
        if horizon == limit:
            return


def with_exceptions(rules: Sequence[Rule], exceptions: tuple[Rule, ...]) -> list[Rule]:
    if len(rules) * len(exceptions) > ALLOWANCE:
        raise too_intricate()
    return [rule.less(exceptions) for rule in rules]


def surviving(
    rules: Sequence[Rule], zone: tzinfo, first: int, last: int, effort: Effort
) -> tuple[Rule, ...]:
    """Drop the rules that have no slot. One is kept if the effort runs out before that is shown."""
    _check_size(rules)
    with effort.part(ALLOWANCE) as part:
        return tuple(rule for rule in rules if _may_have_slot(rule, zone, first, last, part))


def _may_have_slot(rule: Rule, zone: tzinfo, first: int, last: int, effort: Effort) -> bool:
    # An exception that is searched day by day may reach back to 1970: look behind its end first.
    ends = [other.end + 1 for other in rule.exceptions if other.is_searched_daily]
    with suppress(OutOfEffort):
        slots = (rule.seek(zone, max(at, first), 1, effort, last) for at in (*ends, first))
        return any(slot is not None and slot <= last for slot in slots)
    return True


def check_cost(rules: Sequence[Rule], zone: tzinfo, first: int, last: int, effort: Effort) -> None:
    """Refuse rules whose search might not end within one call's effort.

    Long gaps come round with the calendar, or begin where a rule ends or an exception starts.
    """
    if len(rules) <= _FEW_RULES and not any(rule.exceptions or rule.step for rule in rules):
        return
    _check_size(rules)
    for origin in sorted({max(first, at) for at in (*_TRIAL_TIMES, *_edges(rules))}):
        try:
            with effort.part(TRIAL) as trial:
                if _TRIAL_TIMES[0] <= origin <= last:
                    list(nearest(rules, zone, origin, 1, last, trial))
        except OutOfEffort:
            raise not_found() from None


def _edges(rules: Sequence[Rule]) -> set[int]:
    exceptions = (other for rule in rules for other in rule.exceptions if not other.is_solid)
    edges = {max((rule.end + 1 for rule in rules if rule.end < FOREVER), default=0)}
    for other in set(exceptions):
        edges.add(other.start)
        years = other.days.years.values if other.days.years else []
        edges |= {day_of(date(year, 1, 1)) * DAY for year in years if year - 1 not in years}
    return edges


def _check_size(rules: Sequence[Rule]) -> None:
    if sum(rule.cost for rule in rules) > TRIAL // 2:
        raise too_intricate()
    daily = sum(other.is_searched_daily for rule in rules for other in rule.exceptions)
    if daily > _MOST_DAILY_EXCEPTIONS:
        raise too_intricate()


def not_found() -> ScheduleError:
    return ScheduleError(
        "a long search found no next time: it can never fire, or its exceptions remove every one "
        f"of its times, or it is too intricate. {_SIMPLER}"
    )


def too_intricate() -> ScheduleError:
    return ScheduleError(f"it would take too much work to find its times. {_SIMPLER}")
