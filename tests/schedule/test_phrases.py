import random
from itertools import pairwise

import pytest

from schedd.schedule import ScheduleError
from tests.schedule.helpers import MONDAY, at, make, slots, upcoming

SAME_AS_CRON = [
    ("every 10s", "*/10 * * * * *"),
    ("Every  5 Minutes", "*/5 * * * *"),
    ("@every 60s", "* * * * *"),
    ("every hour", "0 * * * *"),
    ("every hour of the day", "0 * * * *"),
    ("every 120 minutes", "0 */2 * * *"),
    ("every 24 hours", "0 0 * * *"),
    ("every 2 hours at :15 and :45", "15,45 */2 * * *"),
    ("daily at 2:30", "30 2 * * *"),
    ("weekly", "@weekly"),
    ("every month", "@monthly"),
    ("every 3 months on the 15th", "0 0 15 */3 *"),
    ("every year", "@yearly"),
    ("every year in march", "0 0 1 3 *"),
    ("in march", "0 0 1 3 *"),
    ("at 12am", "0 0 * * *"),
    ("at 12 p.m.", "0 12 * * *"),
    ("at 09:00:30", "30 0 9 * * *"),
    ("at 10:15 am and 5pm", ["15 10 * * *", "0 17 * * *"]),
    ("at 8am, at noon, and at 5pm", "0 8,12,17 * * *"),
    ("every weekday at 9am", "0 9 * * 1-5"),
    ("every monday", "0 0 * * 1"),
    ("mondays and fridays at noon", "0 12 * * 1,5"),
    ("at 5:00 pm on Weds,Thurs and Fri", "0 17 * * 3-5"),
    ("every 5 mins every weekend", "*/5 * * * 6,0"),
    ("every hour from friday to monday", "0 * * * fri-mon"),
    ("on the first day of the week", "0 0 * * 0"),
    ("on the last day of the week", "0 0 * * 6"),
    ("on the last day of the month at 18:00", "0 18 L * *"),
    ("on the last day of the year", "0 0 31 12 *"),
    ("on the last weekday of the month", "0 0 LW * *"),
    ("on the 15th through 20th day of the month", "0 0 15-20 * *"),
    ("on the 1st and 15th of every month", "0 0 1,15 * *"),
    ("on the 2nd tuesday", "0 0 * * 2#2"),
    ("every second tuesday of the month", "0 0 * * 2#2"),
    ("on the 2nd day instance on tuesday", "0 0 * * 2#2"),
    ("on the first and last friday", "0 0 * * 5#1,5L"),
    ("on the 32nd day of the year", "0 0 1 2 *"),
    ("25 dec and 1 jan at noon", ["0 12 25 12 *", "0 12 1 1 *"]),
    ("on dec 30 to jan 2", ["0 0 30,31 12 *", "0 0 1,2 1 *"]),
    ("every 20 mins starting on the 7th min", "7/20 * * * *"),
    ("every 5 mins between the 1st and 30th minute", "1-30/5 * * * *"),
    ("every 30 mins between the 9th and 17th hour", "*/30 9-17 * * *"),
    ("after 12th hour", "0 12-23 * * *"),
    ("on the 5th minute after the 9th hour before the 17th hour", "5 9-16 * * *"),
    ("at 5:00 pm every 1 day of March in 2028", "0 0 17 * 3 * 2028"),
    ("every 15 minutes after 09:00 before 17:00 on mon-fri of march-dec", "*/15 9-16 * 3-12 1-5"),
    ("every 30 minutes between 9am and 5pm", ["*/30 9-16 * * *", "0 17 * * *"]),
    ("every hour after 22:00 before 02:00", "*/60 22-1 * * *"),
    ("every hour after 22:00 before midnight", "0 22,23 * * *"),
    ("at 10:15 am also at 5:15pm except on Tuesday", "15 10,17 * * wed-mon"),
    ("every 30 mins after 9:00am and before 5:00pm", "*/30 9-16 * * *"),
    ("every hour before 09:00, and after 17:00", "*/60 0-8,17-23 * * *"),
    ("every 2 hours until midnight", "0 */2 * * *"),
    ("at 10:15am on Friday on the last day instance", "15 10 * * 5L"),
    ("on the first hour", "0 0 * * *"),
    ("on the first minute of the hour", "0 * * * *"),
    ("on the 1st minute", "1 * * * *"),
    ("every 20 mins start at 7 min", "7/20 * * * *"),
    ("every 15th day of the month", "0 0 15 * *"),
    ("every 3m", "*/3 * * * *"),
    ("EVERY DAY AT 9 A.M.", "0 9 * * *"),
    ("0 9 * * * except sat also sun", "0 9 * * 1-5"),
]


@pytest.mark.parametrize(("phrase", "cron"), SAME_AS_CRON, ids=str)
def test_a_phrase_means_what_its_cron_expression_does(phrase, cron):
    ours, theirs = make(phrase, "Europe/Berlin"), make(cron, "Europe/Berlin")
    for start in (at(MONDAY), at("2027-03-28 00:50"), at("2027-10-30 23:50")):
        assert slots(ours, start, 60) == slots(theirs, start, 60) != []


@pytest.mark.parametrize(
    ("text", "gap"),
    [
        ("every 7 minutes", 420),
        ("every 1h30m", 5400),
        ("every 45s", 45),
        ("every 36 hours", 129600),
    ],
)
def test_a_true_interval_counts_from_the_epoch_through_daylight_saving(text, gap):
    found = slots(make(text, "Europe/Berlin"), at("2027-03-28 00:00"), 200)
    assert found[0] % gap == 0
    assert {after - before for before, after in pairwise(found)} == {gap}


def test_days_and_weeks_are_calendar_days():
    def days(text):
        return upcoming(text, 3, "2027-03-24 12:00", "Europe/Berlin", "%a %d %H:%M")

    assert days("every 2 days") == ["Thu 25 00:00", "Sat 27 00:00", "Mon 29 00:00"]
    assert days("every 2 weeks") == ["Thu 25 00:00", "Thu 08 00:00", "Thu 22 00:00"]
    assert days("every other friday at 9am") == ["Fri 26 09:00", "Fri 09 09:00", "Fri 23 09:00"]


def test_two_day_conditions_must_both_hold():
    assert upcoming("on friday on the 13th", 1) == ["2027-08-13 00:00"]
    assert upcoming("on the 2nd week of the year on monday", 1) == ["2027-01-11 00:00"]
    assert upcoming("on the 2nd week of the month on sunday", 1) == ["2027-02-07 00:00"]


@pytest.mark.parametrize(
    "text",
    [
        "at 2027-03-01 09:00",
        "on 2027-03-01 at 9am",
        "at 9am on 2027-03-01",
        "2027-03-01T08:00:00Z",
        "at 2027-03-01T03:00-05:00",
        "2027-03-01T08:00:00.000Z",
        "at 2027-03-01 08:59:59,5+01",
        "20270301T080000Z",
        "20270301T0900+0100",
        "at 2027-03-01T08Z",
        "2027-03-01T0900",
        "2027-W09-1T09:00",
        "2027-060T09:00",
        "2027-03-01 08:00 GMT",
    ],
)
def test_a_one_off_runs_then_and_only_then(text):
    assert upcoming(text, 2, "2027-02-04", "Europe/Berlin") == ["2027-03-01 09:00"]


def test_dates_limit_a_phrase():
    expected = ["2027-03-01 09:00", "2027-03-02 09:00"]
    assert upcoming("at 9am from 2027-03-01 to 2027-03-02", 5) == expected
    assert upcoming("at 9am after 2027-02-28 before 2027-03-03", 5) == expected
    assert upcoming("every month on the 2nd starting 2027-02-15", 1) == ["2027-03-02 00:00"]
    assert upcoming("every 2 weeks on monday starting 2027-03-08", 1) == ["2027-03-08 00:00"]
    assert upcoming("at 9am starting 2027-03-01 until 2027-03-02", 5) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("every", "found nothing"),
        ("every 5 minuts", 'Did you mean "minutes"'),
        ("evry monday", 'Did you mean "every"'),
        ("every monday please", 'found "please"'),
        ("every 0s", "from 1 second"),
        ("every 500ms", "shortest interval"),
        ("every 1.5 hours", "whole interval"),
        ("every 5 minutes every 2 hours", "two intervals"),
        ("every 5 minutes at 9am", "both a time of day and a rate"),
        ("every 7 minutes on the 5th second", "cannot keep to set minutes"),
        ("every second monday", "two meanings"),
        ("every 3rd day", "two meanings"),
        ("every month on monday", "a day of the month"),
        ("every year on the 15th", "a day of the year"),
        ("every week on the 15th", "a day of the week"),
        ("every weekday to friday", "two single days"),
        ("on monday on tuesday", "twice"),
        ("on monday at 9am and friday at 5pm", '"also"'),
        ("at 9", '"09:00" or "5pm"'),
        ("at 13pm", "there is no time"),
        ("at 24:00", "there is no time"),
        ("at 9am utc", '"timezone" key'),
        ("after 09:00", "no rate"),
        ("2027-03-01 to 2027-03-05", "no rate"),
        ("at 2027-02-30 09:00", "there is no date"),
        ("at 2027-03-01 09:00 every day", "one-off"),
        ("at 2027-03-01 09:00-12:00", "a range or a UTC offset"),
        ("on feb 30", "no day 30 in February"),
        ("on the 6th monday", "1st to 5th"),
        ("on the 31st of april", "never fire"),
        ("at 9am after 10am", "never fire"),
        ("in 10 minutes", 'a length of time.* "every 10 minutes".* --at'),
        ("in 112 days", '"the 112th day"'),
        ("in 2 hours", '"every 2 hours"'),
        ("in 3d", '"every 3 days"'),
        ("after 1 hour", "a length of time"),
        ("in 5 to 10 minutes", "a length of time"),
        ("every day in 2 weeks", "a length of time"),
        ("in 5", '"the 15th"'),
        ("every 3M", '"3 minutes" or "3 months"'),
        ("@every 1h 3 M", "minutes or months"),
        ("on monday and on the 15th", '"also"'),
        ("on the 2nd to last day of the month", "two meanings"),
        ("on the second-to-last friday", "expected"),
        ("on the last day of 2028", "in each month"),
        ("on the first monday in 2028", "in each month"),
        ("on the 1st week of january on monday", "week of the month"),
        ("on the 3rd hour of the month", "expected"),
        ("on the third weekend", "one day"),
        ("after the 2nd monday", "a day of every month"),
        ("every 3rd hour of the day", "two meanings"),
        ("every second january", "two meanings"),
        ("every month starting on the 5th", "add the unit"),
        ("every 90 minutes starting on the 7th minute", "at most 60"),
        ("every minute at :30", "a minute or a second"),
        ("at :30 every 10 seconds", "a minute or a second"),
        ("every day at :30", "no hour"),
        ("weekly at :30", "no hour"),
        ("every 3 months on the 30th minute", "no hour"),
        ("daily on the 5th second", "no hour"),
        ("every 15 minutes on the hour", "one minute"),
        ("weekly on the 15th", "a day of the week"),
        ("every 2 weeks starting 2027-03-01", "counts from 1970"),
        ("every month from 2027-03-15", "counts from 1970"),
        ("every hour between 1:00 and 5:00pm", "am or pm"),
        ("on 1 jan, 2 to 5 feb", "its month"),
        ("on dec 28-3", "its month"),
        ("after 2027-03-01 09:00", "no rate"),
        ("biweekly", '"every 2 weeks on monday"'),
        ("at 9am pst", '"timezone" key'),
        ("every monday except", 'each side of "except"'),
        ("every monday except on weekdays", "never fire"),
    ],
)
def test_a_phrase_is_understood_whole_or_refused(text, message):
    with pytest.raises(ScheduleError, match=message):
        make(text)


def test_an_unknown_word_is_refused_wherever_it_stands():
    for phrase, _ in SAME_AS_CRON:
        words = phrase.split()
        for index in range(len(words) + 1):
            with pytest.raises(ScheduleError):
                make(" ".join([*words[:index], "zebra", *words[index:]]))


def test_scrambled_phrases_work_or_are_refused():
    rng = random.Random(1)
    phrases = [phrase.split() for phrase, _ in SAME_AS_CRON]
    pool = [word for phrase in phrases for word in phrase]
    pool += ["0", "0th", "9" * 30, "²", "٣", "-", ",", ":", "2027-03-01", "9998-12-31", "H", "7m"]
    now, accepted = at(MONDAY), 0
    for _ in range(3000):
        words = list(rng.choice(phrases))
        for _ in range(rng.randint(1, 2)):
            index = rng.randint(0, len(words))
            more = rng.choice([[], [rng.choice(pool)], rng.choice(phrases)])
            words[index : index + rng.randint(0, 1)] = more
        try:
            schedule = make(" ".join(words), "Europe/Berlin")
        except ScheduleError:
            continue
        accepted += 1
        slot = schedule.next_after(-1)
        assert schedule.previous(slot) == slot, words
        assert schedule.why_not(slot) is None, words
        assert schedule.why_not(now + 1) != "", words
        assert schedule.describe(), words
        assert all(schedule.warnings(now)), words
    assert accepted > 300
