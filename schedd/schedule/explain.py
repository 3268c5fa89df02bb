"""Why an instant is no slot, and what in a rule may surprise its author."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo

from schedd.schedule import describe
from schedd.schedule.days import (
    BUSINESS_DAY,
    MONDAY_TO_FRIDAY,
    Days,
    Filter,
    Holidays,
    days_in,
    days_passing,
    locate,
)
from schedd.schedule.effort import Effort, OutOfEffort
from schedd.schedule.fields import LIMITS, MONTH_DAY, MONTHS, WEEKDAYS, Field
from schedd.schedule.rule import Rule
from schedd.schedule.times import bits_of, lowest
from schedd.schedule.zones import (
    DAY,
    FOREVER,
    LONGEST_SHIFT,
    Segment,
    changes_in_year_from,
    date_of,
    segment_at,
)

_MOST_REASONS = 3


def why_not(rules: Sequence[Rule], zone: tzinfo, instant: int) -> str:
    if not 0 <= instant <= FOREVER:
        return "schedules run only from 1970 to 9998"
    placed = [(it, it.zone or zone, segment_at(it.zone or zone, instant)) for it in rules]
    # A rule that would have fired says more than those that never match this time.
    for each in placed:
        if reason := _why_suppressed(*each, instant):
            return reason
    reasons = list(
        dict.fromkeys(_mismatch(*each, instant) + describe.own_zone(each[0]) for each in placed)
    )
    more = len(reasons) - _MOST_REASONS
    return "; ".join(reasons[:_MOST_REASONS]) + (
        f"; and {more} more like these" if more > 0 else ""
    )


def _why_suppressed(rule: Rule, zone: tzinfo, segment: Segment, instant: int) -> str | None:
    """Why the rule does not fire at a time that it names: an exception, or a change of clocks."""
    bare = rule._replace(exceptions=(), exceptions_cost=0)

    def fires(rule: Rule) -> bool:
        return bool(rule.slots(segment) >> instant - segment.midnight & 1)

    if fires(rule):
        return "that time had already come once before the clock was set back"
    if fires(bare):
        causes = [other for other in rule.exceptions if not fires(bare.less((other,)))]
        words = describe.rules(causes[:1] or rule.exceptions, zone, is_exception=True)
        return f"an exception covers it ({words})"
    if bare.covers(segment, instant):
        return "daylight saving repeated that time, and a fixed time runs in the first pass only"
    if instant < segment.start + segment.skipped and not rule.step and bare.skipped_before(segment):
        if rule.fixed and segment.skipped < LONGEST_SHIFT:
            moved_to = describe.clock(segment.start - segment.midnight)
            return f"daylight saving skipped {_gap(segment)}, which moved the run to {moved_to}"
        return f"the clocks skipped {_gap(segment)}, and nothing runs in that gap"
    return None


def _mismatch(rule: Rule, zone: tzinfo, segment: Segment, instant: int) -> str:
    if not rule.start <= instant <= rule.end:
        return f"it runs only {describe.bounds(rule.start, rule.end, zone)}"
    if not rule.days.has(segment.day):
        return _wrong_day(rule.days, segment.day)
    time = instant - segment.midnight
    hours, minutes, seconds, _ = rule.times
    for field, value in ((hours, time // 3600), (minutes, time // 60 % 60), (seconds, time % 60)):
        if not field.bits >> value & 1:
            return _field_mismatch(field, value)
    if not bits_of(rule.times) >> time & 1:
        return f"it runs only {describe.window(rule.times)}"
    before = instant - instant % rule.step
    around = " and ".join(
        describe.moment(min(t, FOREVER), zone) for t in (before, before + rule.step)
    )
    return f"the interval ({describe.every(rule.step)}) falls on {around}"


def _wrong_day(days: Days, day: int) -> str:
    when = date_of(day)
    month, number = locate(day)
    if days.years and not days.years.bits >> when.year & 1:
        return _field_mismatch(days.years, when.year)
    if not days.months.bits >> when.month & 1:
        return _field_mismatch(days.months, MONTHS[when.month - 1].title())
    for condition in days.filters:
        if not days_passing(condition, month) >> number & 1:
            return f"it runs only {condition.words}, and {when} is {_kind_of_day(condition, day)}"
    weekday = WEEKDAYS[when.isoweekday() % 7].title()
    if days.weekdays.moving:
        weekday += f" {when}"
    return " and ".join(
        _field_mismatch(field, value)
        for field, value in ((days.month_days, number), (days.weekdays, weekday))
        if not days_in(field, month) >> number & 1
    )


def _kind_of_day(condition: Filter, day: int) -> str:
    """What a day is that does not meet the condition."""
    if condition.holidays is None:
        return "not such a day"
    month, number = locate(day)
    off = condition.holidays.of_month(month) & days_in(MONDAY_TO_FRIDAY, month)
    kind = "a holiday" if off >> number & 1 else "not such a day"
    if condition.measure == BUSINESS_DAY and (days := days_passing(condition, month)):
        kind += f": in that month it runs on {describe.dates(days)}"
        kind += f", given the holidays on {describe.dates(off)}" if off else ""
    return kind


def holiday_warnings(holidays: Holidays, today: int) -> Iterator[str]:
    month = locate(today)[0]
    if holidays.months and max(holidays.months) // 12 < month // 12:
        yield f"its holidays have no date after {max(holidays.months) // 12}; add this year's"
    for ahead in range(month, min(month + 13, locate(FOREVER // DAY)[0])):
        if not days_in(MONDAY_TO_FRIDAY, ahead) & ~holidays.of_month(ahead):
            yield f"its holidays leave {MONTHS[ahead % 12].title()} {ahead // 12} no business day"


def _field_mismatch(field: Field, value: object) -> str:
    return f"the {field.name} field ({field.text}) does not match {value}"


def _gap(segment: Segment) -> str:
    end = segment.start - segment.midnight
    if segment.skipped >= DAY:
        return "a whole day"
    return f"from {describe.clock((end - segment.skipped) % DAY)} to {describe.clock(end)}"


def warnings(
    rule: Rule, zone: tzinfo, now: int, start: int, end: int, effort: Effort
) -> Iterator[str]:
    yield from (each.remark for each in (rule, *rule.exceptions) if each.remark)
    try:
        has_passed = rule.seek(zone, now, 1, effort, FOREVER) is None
    except OutOfEffort:
        has_passed = False
    if has_passed:
        if rule.is_one_off:
            yield f"the one-off at {describe.moment(rule.end, zone)} has passed"
        else:
            yield f"all of its times have passed ({describe.rules([rule], zone)})"
        return
    for field in (*rule.times[:3], *rule.days[:3]):
        if warning := _uneven_step(field):
            yield warning
    rule = rule.within(start, end)
    first_day = max(now, min(rule.start, FOREVER - 400 * DAY)) // DAY
    yield from (effect for at, effect in clock_effects(rule, zone, first_day) if at >= now)


def _uneven_step(field: Field) -> str | None:
    """Warn of a step such as */7, which starts again when the field wraps round."""
    extent, _, digits = field.text.partition("/")
    low, high = LIMITS[field.name]
    if (
        not digits.isdigit()
        or "," in extent
        or not (extent in ("*", f"{low}-{high}") or extent.isdigit())
    ):
        return None
    step = int(digits)
    if step == 1 or ((high - low + 1) % step == 0 and field.name != MONTH_DAY):
        return None
    unit = "day" if "day" in field.name else field.name
    return (
        f"the step in the {field.name} field ({field.text}) is uneven, because it starts again "
        f'when the field wraps round; for equal gaps write "every {step} {unit}s"'
    )


def clock_effects(rule: Rule, zone: tzinfo, utc_day: int) -> Iterator[tuple[int, str]]:
    """Each change of the clocks in a year from that day that affects the rule's hours, and how."""
    if rule.step or rule.times.hours.text[0] == "*":
        return
    for at, _ in changes_in_year_from(zone, utc_day):
        if effect := _clock_effect(rule, segment_at(zone, at)):
            yield at, effect


def _clock_effect(rule: Rule, segment: Segment) -> str | None:
    """What the change of clocks that begins this segment does to the rule."""
    if segment.repeated and (bits := rule.covered(segment)):
        passes = "in the first pass only" if rule.fixed else "in both passes"
        return (
            f"on {date_of(segment.day)} daylight saving repeats {describe.clock(lowest(bits))}; "
            f"the job runs {passes}"
        )
    if segment.skipped and rule.skipped_before(segment):
        outcome = "the job does not run in that gap"
        if rule.fixed and segment.skipped < LONGEST_SHIFT:
            outcome = f"the job runs once at {describe.clock(segment.start - segment.midnight)}"
        return f"on {date_of(segment.day)} daylight saving skips {_gap(segment)}; {outcome}"
    return None
