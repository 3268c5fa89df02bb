import json
import random
import tomllib
from datetime import UTC, date, datetime, time
from pathlib import Path

import jsonschema
import pytest

from schedd.config.job import Job
from schedd.config.job_file import build_job
from schedd.config.problems import ConfigError
from schedd.config.reference import current_docs, job_schema
from schedd.config.settings import Settings

ROOT = Path(__file__).parents[2]
NO_SETTINGS = Settings({})


def instant(text):
    return datetime.fromisoformat(text).timestamp()


def table_of(lines):
    table = tomllib.loads(lines)
    return (
        table if table.keys() & {"entrypoint", "django", "tasks"} else {"command": "true", **table}
    )


def build(lines):
    return build_job("job", "/etc/jobs.d/job.toml", table_of(lines), NO_SETTINGS)


# The last key of each is the one that is looked at.
USUAL = [
    ('entrypoint = "a:b"\nworker = "warm"\nper_worker = 200', 200),
    ('command = "date +%H:%M"', "date +%H:%M"),
    ('command = ["sleep", 5]', ["sleep", "5"]),
    ('entrypoint = "a.b:c"', "a.b:c"),
    ('django = "shop.settings"', "shop.settings"),
    ('django = "shop.settings"\noutbox_every = "5m"', 300.0),
    ('tasks = "a.b"', ["a.b"]),
    ('python = "venv"', "venv"),
    ('python = ".venv"', "/etc/jobs.d/.venv"),
    ('python = "./venv/bin/python"', "/etc/jobs.d/venv/bin/python"),
    ('entrypoint = "a.b"\nargs = ["-n", 7]', ["-n", "7"]),
    ('entrypoint = "a.b"\nworker = "warm"', "warm"),
    ('entrypoint = "a.b"\nworker = "warm"\nworker_max_runs = 500', 500),
    ('entrypoint = "a.b"\nworker = "warm"\nworker_idle = "2m"', 120.0),
    ('data = {on = 2027-03-01, who = ["é"]}', '{"on":"2027-03-01","who":["é"]}'),
    ("data = false", "false"),
    ('stdin = " a\\n"', " a\n"),
    ('description = "日次"', "日次"),
    ("enabled = false", False),
    ('schedule = "@daily"', ["@daily"]),
    ('holidays = ["2027-12-25", "jan 1"]', ["2027-12-25", "jan 1"]),
    ('on_calendar = "daily"', []),  # it is moved into schedule
    ('timezone = "america/new york"', "America/New_York"),
    ('except = ["2027-12-25", "on sunday"]', ["2027-12-25", "on sunday"]),
    ('timezone = "Asia/Tokyo"\nstart_at = "2027-03-01"', instant("2027-03-01T00:00+09:00")),
    ('timezone = "Asia/Tokyo"\nend_at = "2027-03-01"', instant("2027-03-01T23:59:59+09:00")),
    ('timezone = "Asia/Tokyo"\nend_at = "2027-03-01 09:00"', instant("2027-03-01T09:00+09:00")),
    ('catch_up = "all"', "all"),
    ('catch_up_within = "2 days"', 172800.0),
    ("jitter = 30", 30.0),
    ('schedule = "every 10s"\nspread = "pollers"', "pollers"),
    ('depends_on = ["a", "b", "a"]', ["a", "b"]),
    ('depends_on = "a"\nwhen = "always"', "always"),
    ('for_each = "a"', "a"),
    ('depends_on = "a"\napprove = true', True),
    ('watch = ["/in/*.csv", "/in/x/"]', ["/in/*.csv", "/in/x/*"]),
    ('watch = "/in/*"\nwatch_settle = "5s"', 5.0),
    ('webhook = { secret_file = "/s", rate = "9/m" }', {"secret_file": "/s", "rate": [9, 60.0]}),
    ('only_if = "test -e /in"', "test -e /in"),
    ('only_if = ["test", "-e", "/in"]\nwait_up_to = "2h"', 7200.0),
    ("success_codes = [0, 24]", [0, 24]),
    ("no_retry_codes = 64", [64]),
    ("user = 0", "0"),
    ('group = "adm"', "adm"),
    ('workdir = "../app/"', "/etc/jobs.d/../app"),
    ('workdir = "~/app"', "~/app"),
    ('shell = "bash -eo pipefail"', ["bash", "-eo", "pipefail"]),
    ('shell = "bash -c"', ["bash"]),
    ('umask = "027"', 0o27),
    ("umask = 0o077", 0o77),
    ("nice = -5", -5),
    (
        'env = {A = 1, B = true, C = "", "d.e" = " x "}',
        {"A": "1", "B": "true", "C": "", "d.e": " x "},
    ),
    ('env_file = "app.env"', ["/etc/jobs.d/app.env"]),
    ('systemd_env_file = ["a", "-b"]', ["/etc/jobs.d/a", "-/etc/jobs.d/b"]),
    ('secrets.KEY = "key"', {"KEY": "/etc/jobs.d/key"}),
    ('timeout = "1h30m"', 5400.0),
    ("timeout = false", None),
    ("kill_after = 0", 0.0),
    ('memory_max = "512M"', 512 * 2**20),
    ('cpu_max = "50%"', 0.5),
    ("cpu_max = 2", 2.0),
    ("tasks_max = 10", 10),
    ("open_files_max = 65536", 65536),
    ('io_priority = "idle"', "idle"),
    ("io_priority = 0", "best-effort:0"),
    ('io_priority = "Best-Effort"', "best-effort:4"),
    ('io_priority = "realtime: 7"', "realtime:7"),
    ("sandbox = true", True),
    ('sandbox = true\nwritable = ["/srv/out/", "~/cache"]', ["/srv/out", "~/cache"]),
    ("sandbox = true\nnetwork = false", False),
    ("concurrency = 4", 4),
    ('overlap = "replace"', "replace"),
    ('lock = "db"', "db"),
    ('rate_limit = "10/s"', [10, 1.0]),
    ('rate_limit = "100 per 2 hours"', [100, 7200.0]),
    ('run_on = "all"', "all"),
    ("retries = 3", 3),
    ('retry_delay = "500ms"', 0.5),
    ("retry_backoff = 1.5", 1.5),
    ('retry_max_delay = "1d"', 86400.0),
    ("pause_after_failures = 5", 5),
    ('notify = "mail:root"', ["mail:root"]),
    ('notify_on = ["output"]', ["output"]),
    ("alert_after = 3", 3),
    ('warn_after = "2h"', 7200.0),
    ('expect_success_within = "25h"', 90000.0),
    ('ping = "https://example.org/x"', "https://example.org/x"),
    ('log_max_size = "1.5kB"', 1500),
    ('log_to = "journal"', ["journal"]),
    ('pass_env = ["TZ", "http_proxy"]', ["TZ", "http_proxy"]),
    ("log_keep = 0", 0),
    ('operators = ["ann", "@ops"]', ["ann", "@ops"]),
    ('enqueue_users = ["www-data", 33]', ["www-data", "33"]),
]
TOLERATED = [
    ('retries = "3"', 3),
    ('retries = " 3\u00a0"', 3),
    ("retries = 3.0", 3),
    ('retry_backoff = "1.5"', 1.5),
    ('enabled = "False"', False),
    ('timeout = "90"', 90.0),
    ('timeout = "5\u00a0Minutes"', 300.0),
    ('overlap = "Wait "', "wait"),
    ("except = 2027-12-25", ["2027-12-25"]),
    ("start_at = 2027-03-01T09:00:00+01:00", instant("2027-03-01T08:00Z")),
    ('timezone = "Asia/Tokyo"\nstart_at = 2027-03-01T09:00:00', instant("2027-03-01T00:00Z")),
    ('timezone = "Europe/Berlin"\nend_at = 2027-03-28', instant("2027-03-28T23:59:59+02:00")),
]


@pytest.mark.parametrize(("lines", "expected"), USUAL + TOLERATED)
def test_a_value_is_read_and_survives_storage(lines, expected):
    job = build(lines)
    found = getattr(job, Job.KEYS[list(tomllib.loads(lines))[-1]].attribute)
    assert (found, type(found)) == (expected, type(expected))
    assert Job(job.name, job.path, json.loads(json.dumps(job.values))) == job


def test_every_key_has_a_case():
    assert {list(tomllib.loads(lines))[-1] for lines, _ in USUAL} == set(Job.KEYS)


def test_defaults():
    job = build("")
    assert job.values == {"command": "true"}
    assert (job.shell, job.umask, job.kill_after, job.timeout) == (["/bin/sh"], 0o22, 10, None)
    assert (job.catch_up, job.catch_up_within, job.jitter) == ("latest", 3600, 0)
    assert (job.concurrency, job.overlap, job.run_on, job.shared) == (1, "skip", "one", False)
    assert (job.retries, job.retry_delay, job.retry_backoff, job.retry_max_delay) == (
        0,
        10,
        2,
        3600,
    )
    assert (job.log_max_size, job.log_keep, job.timetable) == (10_000_000, 5, None)


def test_a_job_is_frozen_and_keeps_its_timetable_out_of_its_values():
    job = build('schedule = "0 9 * * *"\ntimezone = "UTC"\nexcept = 2027-03-01')
    assert job.timetable.next_after(instant("2027-02-28T10:00Z")) == instant("2027-03-02T09:00Z")
    assert job.timetable is job.timetable
    assert set(job.values) == {"command", "schedule", "timezone", "excepting"}
    with pytest.raises(AttributeError):
        job.timeout = 1


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("tiemout = 5", 'tiemout: unknown key. Did you mean "timeout"?'),
        ('cron = "@daily"', 'Did you mean "schedule"?'),
        ('on_failure = "mail"', 'unknown key. For an alert when a run fails, set "notify".'),
        ('after = "a"', 'Did you mean "depends_on"?'),
        ('when = "failure"', "needs depends_on"),
        ("approve = true", "needs depends_on"),
        ("network = false", "network = false: only a sandbox enforces it. Add sandbox = true"),
        ('sandbox = false\nwritable = "/srv"', "writable: only a sandbox enforces it"),
        ('sandbox = true\nwritable = "/"', "that would leave no sandbox"),
        ("priority = 1", 'unknown key. For the CPU set "nice", and for the disk "io_priority".'),
        ("io_priority = 8", 'expected "idle", a level from 0 (highest) to 7'),
        ('io_priority = "idle:3"', 'expected "idle"'),
        ('wait_up_to = "1h"', "Add only_if"),
        ("success_codes = []", "no run could succeed"),
        ("success_codes = [256]", "from 0 to 255"),
        ("[step.a]\ncommand = 'a'", "such as [steps.load]"),
        ("shared = true", "shared: unknown key"),
        ("[job]\nuser = 'a'", "remove the [header]"),
        ('command = " "', "expected a shell command"),
        ("command = []", "expected a shell command"),
        ('command = "a\\u0000"', "NUL"),
        ('command = "a"\nentrypoint = "a:b"', "not both"),
        ('entrypoint = "tasks"', "a module and a function"),
        ('entrypoint = "tasks.py:main"', 'no ".py"'),
        ('args = ["a"]', "only an entrypoint"),
        ('worker = "warm"', "only an entrypoint"),
        ('entrypoint = "a:b"\nworker_idle = "1m"', "only a warm worker"),
        ('entrypoint = "a:b"\nstdin = "x"', "only a command"),
        ("timeout = inf", "at most 100 years"),
        ("timeout = nan", "timeout = nan: expected a duration"),
        ("timeout = true", "expected a duration"),
        ("timeout = 0", "at least 1ms"),
        ("retries = -1", "retries = -1: expected a whole number from 0"),
        ("retries = 1.5", "whole number"),
        ("retries = 0x" + "f" * 5000, "a huge number"),
        ("data = [nan]", "JSON"),
        ("data = " + "[" * 65 + "]" * 65, "64 levels"),
        ("umask = 22", "octal digits in quotes"),
        ('umask = "089"', "octal"),
        ("memory_max = 512", "at least 1MB"),
        ("env.VERSION = 1.10", "env.VERSION: expected text in quotes"),
        ('env.SCHEDD_JOB = "x"', "schedd sets this"),
        ('env.A = "x"\nsecrets.A = "/a"', "also set in env"),
        ('env_file = "~/.env"', '"~" is not expanded'),
        ('user = "web:web"', "one name"),
        ("user = 4294967295", "one name"),
        ('overlap = "skipp"', 'Did you mean "skip"?'),
        ('timezone = "Europe/Berlni"', 'Did you mean "Europe/Berlin"?'),
        ('timezone = "Tokyo"', 'Did you mean "Asia/Tokyo"?'),
        ('timezone = "GMT+2"', "An offset"),
        ('timezone = "../../etc/passwd"', "IANA"),
        ('timezone = "' + "a/" * 5000 + 'a"', "IANA"),
        ('schedule = "0 0 30 2 *"', "never fire"),
        ('schedule = "@daily"\nexcept = "every day"', "never fire"),
        ('except = "christmas"', 'except = "christmas"'),
        ('schedule = "@reboot"\nexcept = "christmas"', 'except = "christmas"'),
        ('start_at = "tomorrow"', "expected a date"),
        ('start_at = "01/02/2027"', "expected a date"),
        ("start_at = 2027-03-02\nend_at = 2027-03-01", "after start_at"),
        ('spread = "a"\nschedule = "0 9,10 * * *"', "needs an interval"),
        ('rate_limit = "0/s"', "starts and a period"),
        ('notify = "ops@example.org"', 'Did you mean "mail:ops@example.org"?'),
        ('notify = "mail:-oQ/tmp"', "one address"),
        ('notify = "mail:a@b,c@d"', "one address"),
        ('notify = "mail:a@b\\nBcc: c@d"', "mail:ADDRESS"),
    ],
    ids=lambda value: value[:40],
)
def test_one_mistake_is_one_problem(lines, message):
    with pytest.raises(ConfigError) as caught:
        build(lines)
    [problem] = caught.value.problems
    assert message in problem


def test_all_mistakes_are_told_at_once():
    with pytest.raises(ConfigError) as caught:
        build('nice = 99\nusr = "a"\nschedule = ["61 * * * *", "@daily", "x"]\nenv = {A=[], B=[]}')
    keys = [problem.split()[0].rstrip(":") for problem in caught.value.problems]
    assert keys == ["nice", "usr", "env.A", "env.B", "schedule", "schedule"]
    assert str(caught.value).startswith("/etc/jobs.d/job.toml:\n  nice = 99")


def test_any_value_under_any_key_gives_a_storable_job_or_a_config_error():
    odd = [
        *("", " ", "0", "²", "٣", "~", "\n", "\x1b[2J", "'", "a:b", "mail:", "1e999", "@reboot"),
        *(0, -1, 1, 2**70, 0.5, float("inf"), float("nan"), True, False, "9999-12-31", "\udcff"),
        *(date(1, 1, 1), date(2027, 1, 1), datetime(9998, 12, 31, tzinfo=UTC), time(1), [], {}),
    ]
    values = [*odd, *([each] for each in odd), *({"A": each} for each in odd)]
    tables = [{key: value} for key in Job.KEYS for value in values]
    chance = random.Random(1)
    good = [tomllib.loads(lines) for lines, _ in USUAL]
    tables += [
        {**chance.choice(good), **chance.choice(good), **chance.choice(tables)} for _ in range(3000)
    ]
    accepted = 0
    for table in tables:
        try:
            job = build_job("job", "/job.toml", {"command": "true", **table}, NO_SETTINGS)
        except ConfigError as error:
            assert all(problem.isprintable() for problem in error.problems)
        else:
            json.dumps(job.values, allow_nan=False, ensure_ascii=False).encode()
            accepted += 1
    assert 0 < accepted < len(tables)


def test_the_generated_docs_are_current():
    for path, content in current_docs(ROOT / "docs").items():
        assert path.read_text("utf-8") == content, "run: python -m schedd.config.reference docs"
    page = (ROOT / "docs/job-files.md").read_text("utf-8")
    assert all(f"| `{key}` |" in page for key in Job.KEYS)


def test_the_schema_takes_usual_values_and_refuses_mistakes():
    jsonschema.Draft7Validator.check_schema(job_schema())
    validator = jsonschema.Draft7Validator(job_schema())
    for lines, _ in USUAL:
        validator.validate(table_of(lines))
    for lines in ("tiemout = 1", "nice = 99", 'overlap = "x"', 'entrypoint = "a:b"\ncommand = "a"'):
        assert not validator.is_valid(table_of(lines))
    assert not validator.is_valid({})


@pytest.mark.parametrize("key", ["tags", "log_file", "stdout", "on_error"])
def test_a_key_of_another_system_is_not_taken_for_a_typo(refusal, key):
    assert refusal(f'command = "a"\n{key} = "b"').problems == [f"{key}: unknown key."]


def test_a_time_needs_no_quotes(load):
    job = load('command = "a"\nschedule = 2027-03-01T09:00:00.000Z\nexcept = 2027-03-02T09:00:00')
    assert job.timetable.next_after(0) == instant("2027-03-01T09:00Z")
