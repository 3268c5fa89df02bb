"""Phrases and near misses, drawn at random: whatever is accepted means what its words say."""

import random
from datetime import UTC, date, timedelta

import pytest

from schedd.schedule import ScheduleError, parse
from tests.schedule.judge import MONTHS, WEEKDAYS, meaning_of

DAYS = [date(2027, 11, 1) + timedelta(n) for n in range(430)]

# Words of one kind, which a near miss exchanges.
KINDS = {
    "opener": ["every", "in", "on", "at", "of", "after", "before", "until", "from"],
    "joint": ["and", "to", "through", ","],
    "count": ["2", "3", "5", "10", "15", "7", "other"],
    "small": ["minutes", "hours", "minute", "hour"],
    "large": ["days", "weeks", "months", "day", "week", "month", "year"],
    "clock": ["9am", "5pm", "10:15", "9:00am", "5:30 pm", "noon", "midnight", "22:00", "12am"],
    "rank": ["1st", "2nd", "3rd", "15th", "first", "last", "third"],
    "day": [*WEEKDAYS, "weekday", "weekends", "fridays"],
    "month": MONTHS,
    "adverb": ["hourly", "daily", "weekly", "monthly"],
}
KINDS["number"] = KINDS["count"] + KINDS["rank"]
KINDS["unit"] = KINDS["small"] + KINDS["large"]

TIMES = [
    "at {clock}",
    "at {clock} and {clock}",
    "every {count} {small}",
    "every {count} {small} after {clock} and before {clock}",
    "every {count} {small} between {clock} and {clock}",
    "every {count} {small} until {clock}",
    "every {count} {small} from {clock} to {clock}",
    "on the {rank} {small}",
    "",
]
DAYS_OF = [
    "every {count} {large}",
    "{adverb}",
    "on {day}",
    "every {day} and {day}",
    "on {day} to {day}",
    "every other {day}",
    "on the {rank}",
    "on the {rank} and {rank} day of the month",
    "on the {rank} through {rank}",
    "on the {rank} {day}",
    "on {day} on the {rank} day instance",
    "every month on the {rank} {day}",
    "on {month} {count}",
    "",
]
SEASONS = ["in {month}", "of {month} to {month}", "in 2028", "", "", ""]


def draw(rng):
    clauses = [rng.choice(forms) for forms in (TIMES, DAYS_OF, SEASONS)]
    if rng.random() < 0.3:
        rng.shuffle(clauses)
    words = " ".join(clauses).split()
    return [rng.choice(KINDS[word[1:-1]]) if word[0] == "{" else word for word in words]


def near_miss(rng, words):
    words, index = list(words), rng.randrange(len(words))
    kinds = [kind for kind in KINDS.values() if words[index] in kind]
    match rng.randrange(5):
        case 0:
            del words[index]
        case 1:
            words.insert(index, rng.choice([*KINDS["opener"], *KINDS["joint"], "the", "10"]))
        case 2:
            words[index : index + 2] = reversed(words[index : index + 2])
        case _:
            words[index] = rng.choice(rng.choice(kinds or [KINDS["opener"]]))
    return words


def fault(text):
    """None if the text is refused, and otherwise what is wrong with its slots, if anything."""
    try:
        schedule = parse(text, UTC)
    except ScheduleError:
        return None
    if (meaning := meaning_of(text)) is None:
        return "accepted, though it says no schedule"
    compared = 0
    for day in DAYS:
        midnight = (day - date(1970, 1, 1)).days * 86400
        slot, found = schedule.next_after(midnight - 1), []
        is_due = slot is not None and slot < midnight + 86400
        if not meaning.has_day(day):
            if is_due:
                return f"runs on {day}"
        elif compared < 2 or not is_due:
            compared += 1
            while slot is not None and slot < midnight + 86400:
                found.append((slot - midnight) / 60)
                slot = schedule.next_after(slot)
            if found != meaning.times(day):
                return f"runs on {day} at minutes {found[:5]}, not {meaning.times(day)[:5]}"
    return ""


@pytest.mark.parametrize(("seed", "count"), [(1, 40), pytest.param(2, 600, marks=pytest.mark.slow)])
def test_whatever_is_accepted_means_what_its_words_say(seed, count):
    rng, phrases, misses = random.Random(seed), {}, {}
    while len(phrases) < count:
        if words := draw(rng):
            phrases[" ".join(words)] = fault(" ".join(words))
            for _ in range(3):
                text = " ".join(near_miss(rng, words))
                misses[text] = fault(text)
    assert {text: found for text, found in (phrases | misses).items() if found} == {}
    # Refusing everything would pass, and so would near misses that miss by far.
    assert sum(found == "" for found in phrases.values()) > len(phrases) * 0.6
    assert 0.15 < sum(found == "" for found in misses.values()) / len(misses) < 0.6
