"""A job, and the one table of its keys."""

import functools
import os
from collections.abc import Mapping, Sequence
from datetime import UTC, tzinfo
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfoNotFoundError

from schedd.config import job_kinds, kinds, triggers
from schedd.config.data import merge_data
from schedd.config.kinds import choice, duration, integer, several, size
from schedd.config.record import Kind, Record, key
from schedd.config.zones import named_zone
from schedd.errors import ScheddError
from schedd.model import ONE_OFF

if TYPE_CHECKING:
    from schedd.model import Options
    from schedd.schedule import Schedule

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
DJANGO_TASKS = "schedd.django.worker:run"  # the entrypoint of a job that serves only those

_what = functools.partial(key, topic="What to run")
_when = functools.partial(key, topic="When", place="flow")
_flow = functools.partial(key, topic="Flows")
_how = functools.partial(key, topic="The process")
_sandbox = functools.partial(key, topic="The sandbox")
_load = functools.partial(key, topic="Load")
_failure = functools.partial(key, topic="Failure")
_logs = functools.partial(key, topic="Logs and access")


class Job(Record):
    """Durations are in seconds, sizes in bytes, and instants in seconds since the epoch.

    The constructor checks nothing, so that stored `values` become a job again at no cost. Files
    go through `load.load_jobs`.
    """

    __slots__ = ("_timetable", "name", "path")
    name: str
    path: str
    _timetable: "Schedule | str"

    command: str | list[str] | None = _what(
        job_kinds.command,
        None,
        "A string for `shell` to run, or a list of a program and its arguments, run with no shell.",
        personal=True,
        place="step",
    )
    entrypoint: str | None = _what(
        job_kinds.entrypoint,
        None,
        "A Python function, plain or `async`, in place of `command`: `pkg.mod:func` or "
        "`pkg.mod.func`.",
        personal=True,
        place="step",
    )
    tasks: list[str] = _what(
        several(job_kinds.module),
        [],
        "A module of `@schedd.task` functions, or a list, in place of `command`. Each run calls "
        "the task that its data names. Its workers are warm, unless it sets `worker`.",
        personal=True,
        place="step",
    )
    python: str | None = _what(
        job_kinds.python,
        None,
        "An interpreter or virtualenv, which need not have schedd installed. For a `command`, its "
        "`bin` comes first in `PATH`.",
        unset="schedd's own",
    )
    django: str | None = _what(
        job_kinds.settings_module,
        None,
        "A Django settings module, set up before the job's code. With no `command` or "
        "`entrypoint`, the job runs the project's `django.tasks`.",
    )
    outbox_every: float = _what(
        duration(),
        "1m",
        "How often a job that runs `django.tasks` looks for tasks that were committed and never "
        "handed over. `0` leaves that to another job.",
        personal=True,
    )
    args: list[str] = _what(
        job_kinds.arguments, [], "What an entrypoint finds in `sys.argv[1:]`.", personal=True
    )
    worker: str = _what(
        choice("fresh", "warm", "forked"),
        "fresh",
        '`"fresh"` starts an interpreter for each run of an entrypoint. `"warm"` keeps one for '
        "many runs, until a timeout, a crash or a change to the job or its code. "
        '`"forked"` imports once, and forks a clean process for each run.',
    )
    per_worker: int = _what(
        integer(1, 10_000),
        1,
        "How many runs a warm worker has at once: coroutines on its loop, or threads. It is also "
        "the default for `concurrency`.",
    )
    worker_max_runs: int | None = _what(
        integer(1, 10**9), None, "A warm worker is replaced after this many runs.", unset="no limit"
    )
    worker_idle: float = _what(
        duration("1s"), "10m", "A warm worker exits when it has had no run for this long."
    )
    data: str | None = _what(  # JSON text
        job_kinds.data,
        None,
        "Any value, handed to each run as JSON. A run's own data takes its place; two tables are "
        "merged.",
        personal=True,
        place="both",
    )
    stdin: str | None = _what(
        kinds.text, None, "Input for a command whose run has no data.", personal=True
    )
    description: str | None = _what(
        kinds.text, None, "What the job is for.", personal=True, place="own"
    )
    enabled: bool = _what(
        kinds.boolean, True, "`false` keeps the file and starts no runs.", place="own"
    )

    schedule: list[str] = _when(
        several(job_kinds.schedule),
        [],
        "A cron expression, interval, phrase, date, or wait after each run or boot; or a list, to "
        "run at the times of each.",
        unset="on demand",
        personal=True,
    )
    on_calendar: list[str] = _when(  # loading moves these into `schedule`
        several(job_kinds.calendar_event),
        [],
        'Times in the syntax of systemd\'s `OnCalendar`, such as `"Mon..Fri 02:30"`; or a list. '
        "They add to those of `schedule`.",
        personal=True,
    )
    timezone: str | None = _when(
        job_kinds.timezone,
        None,
        'The IANA zone of the job\'s times, such as `"Europe/Berlin"`.',
        unset="the host's",
        place="both",
    )
    excepting: list[str] = _when(
        several(job_kinds.exception),
        [],
        "Dates or schedules to leave out.",
        name="except",
    )
    holidays: list[str] = _when(  # loading puts a file's dates in place of its path
        job_kinds.holidays,
        [],
        "The days that are no business days: a list of dates, or a file of them.",
    )
    start_at: float | None = _when(job_kinds.moment, None, "No slot falls before this time.")
    end_at: float | None = _when(
        job_kinds.moment, None, "No slot falls after this time. A date includes that whole day."
    )
    catch_up: str = _when(
        choice("latest", "all", "none"),
        "latest",
        'Which slots that passed during downtime still run: `"latest"`, `"all"` or `"none"`.',
    )
    catch_up_within: float = _when(
        duration(), "1h", "A slot older than this is not caught up, and is recorded as `missed`."
    )
    jitter: float = _when(
        duration(),
        0,
        "Delays each slot by up to this long. A slot's delay is the same after a restart.",
    )
    spread: str | None = _when(
        kinds.name,
        None,
        "The name of a pool. Its jobs have the same interval, and start evenly spaced within it.",
        personal=True,
    )
    watch: list[str] = _when(
        several(triggers.pattern),
        [],
        'A pattern such as `"/srv/in/*.csv"`, or a list. Each file that arrives or changes gets '
        'one run, with `{"path": ...}` as its data.',
        personal=True,
    )
    watch_settle: float = _when(
        duration("10ms"), "1s", "How long a watched file must be still before its run."
    )
    webhook: dict[str, Any] | None = _when(
        triggers.webhook,
        None,
        '`{ secret_file = "FILE" }` lets those who know that secret enqueue the job through '
        "`schedd web`. The table also takes `max_size` and `rate`.",
        personal=True,
    )
    only_if: str | list[str] | None = _when(
        job_kinds.command,
        None,
        "A command that runs first, as the job would. If it fails, the run is skipped.",
        place="first",
    )
    wait_up_to: float | None = _when(
        duration("1s"),
        None,
        "Tries `only_if` again for this long, and then fails the run.",
        place="first",
    )

    depends_on: list[str] = _flow(
        several(kinds.name),
        [],
        "Jobs to follow. This one runs in their flow, once they have ended.",
        personal=True,
        place="flow",
    )
    when: str = _flow(
        choice("success", "failure", "always"),
        "success",
        'Whether to run after the `"success"` of all parents, the `"failure"` of one, or '
        '`"always"`.',
        personal=True,
        place="own",
    )
    for_each: str | None = _flow(
        kinds.name,
        None,
        "A parent whose result is a list. There is one run for each item, with that as its data.",
        personal=True,
        place="step",
    )
    approve: bool = _flow(
        kinds.boolean,
        False,
        "After its parents, it waits for `schedd approve` or `schedd cancel`.",
        personal=True,
        place="step",
    )

    user: str | None = _how(
        job_kinds.account,
        None,
        "The user to run as, by name or id, with that user's groups.",
        unset="the daemon's",
    )
    group: str | None = _how(
        job_kinds.account, None, "The primary group, by name or id.", unset="the user's"
    )
    workdir: str | None = _how(
        job_kinds.workdir,
        None,
        "The folder to start in, from which an entrypoint also imports. `~` is the user's home.",
        unset="the user's home, or `/`",
    )
    shell: list[str] = _how(
        job_kinds.shell,
        "/bin/sh",
        'What runs a string `command`, with any options: `"bash -eo pipefail"`.',
    )
    umask: int = _how(job_kinds.umask, "022", "The file mode mask, in octal and in quotes.")
    nice: int = _how(integer(-20, 19), 0, "CPU priority, from -20 (highest) to 19.")
    io_priority: str | None = _how(
        job_kinds.io_priority,
        None,
        'Disk priority, as with `ionice`: `"idle"`, a level from 0 (highest) to 7, or a class and '
        'a level, as in `"best-effort:7"` and `"realtime:0"`.',
        unset="follows `nice`",
    )
    env: dict[str, str] = _how(
        job_kinds.variables, {}, "Variables to add to the job's clean environment."
    )
    pass_env: list[str] = _how(
        job_kinds.passed_variables,
        [],
        "Variables of the daemon's own that the job is given, if the daemon has them.",
    )
    env_file: list[str] = _how(
        several(kinds.path), [], "Files of `NAME=value` lines, read at each start."
    )
    systemd_env_file: list[str] = _how(
        several(job_kinds.optional_path),
        [],
        "Files that are read at each start as systemd reads an `EnvironmentFile`. They go over "
        "`env`, and one with `-` before its path may be missing.",
    )
    secrets: dict[str, str] = _how(
        job_kinds.secret_files,
        {},
        "Variables, each with the file that holds its value. The values are read at each start, "
        "masked in output and never stored.",
    )
    timeout: float | None = _how(
        duration("1ms"), None, "After this long, every process of the run gets TERM."
    )
    kill_after: float = _how(duration(), "10s", "The time from TERM to KILL.")
    memory_max: int | None = _how(size("1MB"), None, "A run's memory limit. Needs cgroup v2.")
    cpu_max: float | None = _how(
        job_kinds.cpus, None, 'A run\'s CPU limit: `2`, `0.5` or `"50%"`. Needs cgroup v2.'
    )
    tasks_max: int | None = _how(
        integer(1), None, "The most processes and threads in a run. Needs cgroup v2."
    )
    open_files_max: int | None = _how(
        integer(16, 1_073_741_816),  # the most that Linux can be set to allow
        None,
        "The most files that each process of a run may have open, as with `ulimit -n`.",
        unset="1024, which the job may raise",
    )

    sandbox: bool = _sandbox(
        kinds.boolean,
        False,
        "Gives the job a read-only system, a private `/tmp`, no other users' homes and no new "
        "privileges. If that cannot be enforced, the run fails.",
    )
    writable: list[str] = _sandbox(
        several(job_kinds.writable),
        [],
        "The folders and files that a sandboxed job may change, and the sockets and devices that "
        "it may use. Each must exist. `~` is the user's home.",
    )
    network: bool = _sandbox(
        kinds.boolean, True, "`false` leaves a sandboxed job only a loopback of its own."
    )

    concurrency: int = _load(integer(1), 1, "How many runs of the job may go at once.", place="own")
    overlap: str = _load(
        choice("skip", "wait", "replace", "allow"),
        "skip",
        'What a slot does when `concurrency` is used up: `"skip"`, `"wait"` (one slot at most), '
        '`"replace"` the old run, or `"allow"` another. Runs with other triggers wait.',
        place="own",
    )
    lock: str | None = _load(
        kinds.name,
        None,
        "Jobs that name the same lock take turns. `[locks]` in schedd.toml can admit several.",
    )
    rate_limit: list[Any] | None = _load(  # [starts, seconds]
        job_kinds.rate, None, 'The most starts in a period: `"10/s"`, `"100/1h"`.'
    )
    run_on: str = _load(
        choice("one", "all"),
        "one",
        'In a cluster, a slot runs on `"one"` host or on `"all"`.',
        place="flow",
    )

    success_codes: list[int] = _failure(
        several(integer(0, 255)), [0], "The exit statuses that count as success."
    )
    no_retry_codes: list[int] = _failure(
        several(integer(0, 255)), [], "The exit statuses after which no retry follows."
    )
    retries: int = _failure(integer(0), 0, "Further attempts after a failed one.")
    retry_delay: float = _failure(duration(), "10s", "The wait before the first retry.")
    retry_backoff: float = _failure(
        kinds.number(1, 1000), 2, "Each later wait is this many times the one before."
    )
    retry_max_delay: float = _failure(duration(), "1h", "The longest wait before a retry.")
    pause_after_failures: int | None = _failure(
        integer(1),
        None,
        "Pauses the job when this many runs in a row have failed.",
        unset="never",
        place="flow",
    )
    notify: list[str] = _failure(
        several(job_kinds.recipient),
        [],
        'Whom to tell: names from `[channels]` in schedd.toml, or `"mail:ADDRESS"`.',
        place="flow",
    )
    notify_on: list[str] = _failure(
        several(choice("failure", "recovery", "overdue", "success", "output")),
        ["failure", "recovery", "overdue"],
        'What to tell. There are also `"success"`, and `"output"` for any run that prints.',
        place="flow",
    )
    alert_after: int = _failure(
        integer(1), 1, "How many runs in a row must fail before that is told.", place="flow"
    )
    warn_after: float | None = _failure(
        duration("1s"),
        None,
        "Tells of a run that is still going after this long, and lets it go on.",
        unset="never",
        place="flow",
    )
    expect_success_within: float | None = _failure(
        duration("1s"), None, "With no success for this long, the job is overdue.", place="flow"
    )
    ping: str | None = _failure(
        job_kinds.web_address,
        None,
        "A Healthchecks-style URL to call at each start, success and failure.",
        personal=True,
        place="flow",
    )

    log_to: list[str] = _logs(
        job_kinds.log_places,
        ["file"],
        'Where output goes: any of `"file"`, `"journal"` and the daemon\'s `"stdout"`.',
    )
    log_max_size: int = _logs(size("1kB"), "10MB", "The job's log is rotated at this size.")
    log_keep: int = _logs(integer(0, 999), 5, "How many rotated logs to keep.")
    enqueue_users: list[str] = _logs(
        several(job_kinds.account),
        [],
        "Other local users who may enqueue this job and wait for the runs that they added.",
        place="flow",
    )
    operators: list[str] = _logs(
        several(job_kinds.user_or_group),
        [],
        'Users, and groups as `"@name"`, who may read and steer this job without root.',
        place="flow",
    )

    # These are not keys.
    needs_daemon: bool = False  # a sandbox then leaves it the control socket
    shared: bool = False  # whether the hosts of a cluster share each slot
    steps: Sequence[str] = ()  # of a file of steps: their full names, in the file's order
    step_of: str | None = None  # of a step: the job that stands for its file
    follows_failure_step: bool = False  # of a step: only because that is the step above it
    instance: str | None = None  # which of its file's `instances` it is of
    parents_as_typed: Mapping[str, Any] = {}  # `depends_on` and `for_each`, if not full names

    def __init__(self, name: str, path: str, values: dict[str, Any]) -> None:
        assign = object.__setattr__
        assign(self, "name", name)
        assign(self, "path", path)
        assign(self, "__dict__", values)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Job)
            and self.name == other.name
            and self.path == other.path
            and self.__dict__ == other.__dict__
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self.name, self.path, self.values)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<Job {self.name}>"  # not the values, which may hold passwords

    @property
    def zone(self) -> tzinfo:
        """UTC if the host no longer has a stored job's zone, which `schedule_problem` tells."""
        try:
            return named_zone(self.timezone)
        except ZoneInfoNotFoundError:
            return UTC

    @property
    def is_related(self) -> bool:
        """Whether it has to be seen together with other jobs."""
        return bool(self.depends_on or self.spread or self.steps or self.step_of)

    @property
    def variable_files(self) -> list[str]:
        """The paths of its env files and secrets."""
        systemds = (path.removeprefix("-") for path in self.systemd_env_file)
        return [*self.env_file, *systemds, *self.secrets.values()]

    @property
    def short_name(self) -> str:
        """Of a step, its name in its file. Of any other job, its name."""
        return self.name[len(self.step_of) + 1 :] if self.step_of else self.name

    def retries_of(self, own: "Options") -> int:
        """A run's own `retries`, within the job's if its file or the defaults set any."""
        if own.retries is None:
            return self.retries
        return min(own.retries, self.values.get("retries", own.retries))

    def data_of(self, own: str | None) -> str | None:
        """What a run with this data is given."""
        if self.data is None:
            return None if self.name == ONE_OFF else own  # whose data is its command
        is_call = bool(self.tasks) or self.entrypoint == DJANGO_TASKS
        return merge_data(self.data, own, is_call=is_call)

    def timeout_of(self, own: "Options") -> float | None:
        return min(filter(None, (own.timeout, self.timeout)), default=None)

    @property
    def seed(self) -> str:
        """What `H`, `~` and jitter are drawn from. Hosts that share a slot must agree on it."""
        return self.name if self.shared else f"{self.name}@{os.uname().nodename}"

    @property
    def timetable(self) -> "Schedule | None":
        """None if it has no schedule, or a stored one that is now refused.

        It is parsed at first use, and kept: after a change of time zones, make a new Job.
        """
        parsed = self._parsed() if self.schedule else None
        return None if isinstance(parsed, str) else parsed

    @property
    def schedule_problem(self) -> str | None:
        """Why the schedule is refused. An earlier release may have accepted and stored it."""
        parsed = self._parsed() if self.schedule else None
        return parsed if isinstance(parsed, str) else None

    def slot_before(self, slot: int | None) -> int | None:
        return self.timetable.previous(slot - 1) if slot and self.timetable else None

    @property
    def limits_catching_up(self) -> bool:
        """Whether `catch_up_within` is set, and so applies to a slot that counts from a run too."""
        return "catch_up_within" in self.values

    def is_counted(self, slot: int) -> bool:
        """Whether the slot came from the end of a run, so that no backfill can ask for it."""
        return bool(self.timetable and self.timetable.after_run and not self.timetable.has(slot))

    def _parsed(self) -> "Schedule | str":
        try:
            return self._timetable
        except AttributeError:
            from schedd.schedule import parse

        parsed: Schedule | str
        try:
            parsed = parse(
                self.schedule,
                named_zone(self.timezone),
                seed=self.seed,
                excepting=self.excepting,
                start=self.start_at,
                end=self.end_at,
                holidays=self.holidays,
            )
        except ScheddError as error:
            parsed = str(error)
        except ZoneInfoNotFoundError:
            parsed = f'this host has no time zone "{self.timezone}"'
        object.__setattr__(self, "_timetable", parsed)
        return parsed


class Layout(Record):
    """The keys that say which jobs a file defines, and in what order its steps run."""

    instances: None = _what(
        Kind(
            lambda value, folder: value,
            {"type": ["array", "object", "string"], "items": kinds.argument.schema},
        ),
        None,
        "Makes a job `FILE@NAME` for each name: in a list, in a table with each one's own keys, or "
        "in a file with one a line.",
        personal=True,
        place="flow",
    )
    steps: None = _flow(
        Kind(lambda value, folder: value, {"type": "object"}),
        None,
        "One `[steps.NAME]` table for each step, in place of `command`.",
        personal=True,
        place="flow",
    )
    after: list[str] = _flow(
        several(kinds.name),
        [],
        "In a step, the steps to follow. With `[]` it starts with the flow.",
        unset="the step above",
        personal=True,
        place="step",
    )


# All that a job file may hold, topic by topic.
_TOPICS = [declared.topic for declared in Job.KEYS.values()]
FILE_KEYS = dict(
    sorted((Layout.KEYS | Job.KEYS).items(), key=lambda it: _TOPICS.index(it[1].topic))
)
