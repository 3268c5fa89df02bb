"""Single lines. What Debian's cron makes of them is checked in tests/vm/test_cron.py."""

import itertools

import pytest

from schedd.crontab.lines import Entry, Mistake, read_lines
from schedd.crontab.naming import Names
from schedd.crontab.sources import Source
from schedd.crontab.times import schedule_of
from schedd.schedule import fields


def read(text, is_debian=True):
    return list(read_lines(Source("/crontab", "alice", text), is_debian))


@pytest.mark.parametrize(
    ("typed", "debian", "cronie", "stdin"),
    [
        (r"date +\%F", "date +%F", "date +%F", None),
        (r"a\\b \n", r"a\b \n", r"a\\b \n", None),
        (r"a\\%b", "a\\", "a\\\\", "b\n"),
        (r'mail -s "a"%it\'s "b', 'mail -s "a"', 'mail -s "a"', "it\\'s \"b\n"),
        (r"a%b\%c\\%d\\e%", "a", "a", "b%c\\%d\\\\e\n"),
        ("a %", "a ", "a ", None),
        ("a%%", "a", "a", "\n"),
        ("a\\ ", "a\\ ", "a\\ ", None),
    ],
)
def test_percent_signs(typed, debian, cronie, stdin):
    for is_debian, command in ((True, debian), (False, cronie)):
        [entry] = read(f"* * * * * {typed}", is_debian)
        assert (entry.command, entry.stdin) == (command, stdin)


@pytest.mark.parametrize(
    ("typed", "debian", "cronie"),
    [
        ("A = b  c ", "b  c", "b  c"),
        ("A=' b '", " b", " b "),
        ("A=\"'b'\"", "b", "'b'"),
        ("'A'=$HOME # c", "$HOME # c", "$HOME # c"),
        ("A=", "", ""),
    ],
)
def test_variables(typed, debian, cronie):
    for is_debian, value in ((True, debian), (False, cronie)):
        before, after = read(f"@daily x\n{typed}\n@daily A=1 x", is_debian)
        assert (before.variables, after.variables) == ({}, {"A": value})


@pytest.mark.parametrize("command", ["7z a b", "2>&1 work", "2to3 x", "monit x", "sun.sh x"])
def test_a_program_is_not_taken_for_a_sixth_field(command):
    [entry] = read(f"0 3 * * * {command}")
    assert entry.command == command


def test_cronies_options():
    [entry] = read("-0~30 * * * * -n work")
    assert (entry.schedule, entry.command) == ("0~30 * * * *", "work")
    assert entry.mails_only_failure


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("5/15 * * * * x", 'write "5-59/15"'),
        ("0 22-2 * * * x", 'write "22-23,0-2"'),
        ("0 0 * * sat-sun x", "backward range"),
        ("0 0 L * * x", 'day-of-month field has "l"'),
        ("0 0 * * 1#2 x", "day-of-week field"),
        ("H * * * * x", "minute field"),
        ("0 0 * * /bin/x now", "day-of-week field"),
        ("0 */5 * * * * x", "six time fields"),
        ("0 15 3 * * 1 cmd", "six time fields"),
        ("0 15 3 * * 1-5,0 cmd", "six time fields"),
        ("0 15 3 * * MON-FRI cmd", "six time fields"),
        ("0 15 3 * * sat cmd", "six time fields"),
        ("0 15 3 * * */2 cmd", "six time fields"),
        ("0 15 3 * * 6#3 cmd", "six time fields"),
        ("15 3 * * * 2030 cmd", "six time fields"),
        ('@daily tar cf "/b/$(date +%F).tar" /a', "first %"),
        ("@daily tar cf /b/$(date +%F).tar /a", "first %"),
        ("@daily tar cf /b/`date +%F`.tar /a", "first %"),
        ("@daily curl 'http://x/a%20b'", "first %"),
        ("@daily if x; then date +%s; fi", "first %"),
        ("every 5 minutes on monday x", "minute field"),
        ("@every 5m x", "cron has no"),
        ("* * * * *", "no command"),
        ("* * *", "five time fields"),
        ("export A=b", "export"),
        ('A="b" # c', "closing quote"),
        ("0\u00a00 * * * x", "no-break space"),
        ("\u00a0A=b", "no-break space"),
        ("A=\u00a0b\n0 1–5 * * * x", "en dash"),
        ("@daily echo \udce4", "not UTF-8"),
    ],
)
def test_mistakes(line, cause):
    [mistake] = read(f"# first\n{line}")
    assert isinstance(mistake, Mistake) and cause in mistake.cause
    assert mistake.line == 2 + line.count("\n")


@pytest.mark.parametrize(
    ("above", "description"),
    [
        ("# One\n## two ##", "One two"),
        ("# Old\n\n", ""),
        ("# Edit this file\n# m h  dom mon dow   command\n# Mine", "Mine"),
        ("# Old\n#0 5 * * * curl -u a:secret", ""),
        ("# TOKEN=secret", ""),
    ],
)
def test_descriptions(above, description):
    [entry] = read(f"{above}\n@daily x")
    assert isinstance(entry, Entry) and entry.description == description


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/usr/local/bin/Backup.sh --all >/dev/null 2>&1", "backup"),
        (
            "test -x /usr/sbin/anacron || { cd / && run-parts --report /etc/cron.daily; }",
            "cron-daily",
        ),
        ("PASSWORD='a secret' flock -n /run/x.lock timeout 5m python3 /opt/sync.py", "sync"),
        ("[ -x /usr/lib/php/sessionclean ] && if [ ! -d /x ]; then /usr/lib/clean; fi", "clean"),
        ("sudo -u postgres vacuumdb -a", "vacuumdb"),
        ("sleep 5", "sleep"),
        (":", "job"),
    ],
)
def test_names(command, name):
    assert Names([]).new(command) == name


@pytest.mark.parametrize("name", [fields.HOUR, fields.MONTH_DAY, fields.MONTH, fields.WEEKDAY])
def test_every_range_that_is_let_through_means_what_it_does_to_cron(name):
    low, high = (0, 7) if name == fields.WEEKDAY else fields.LIMITS[name]
    column = list(fields.LIMITS).index(name)
    pairs = itertools.combinations_with_replacement(range(low, high + 1), 2)
    spans = [("*", low, high), *((f"{first}-{last}", first, last) for first, last in pairs)]
    for (span, first, last), step in itertools.product(spans, (1, 2, 3, 5, 6, 7, 90)):
        words = ["*"] * 5
        words[column] = f"{span}/{step}"
        values = range(first, last + 1, step)
        expected = {value % 7 if name == fields.WEEKDAY else value for value in values}
        assert set(fields.field(name, schedule_of(words).split()[column]).values) == expected, words
