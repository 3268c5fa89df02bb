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
MAX_CONCURRENCY = 1_000_000
DJANGO_TASKS = "schedd.django.worker:run"  # the entrypoint of a job that serves only those

_what = functools.partial(key, topic="What to run")
_when = functools.partial(key, topic="When", place="flow")
_flow = functools.partial(key, topic="Flows")
_how = functools.partial(key, topic="The process")
_sandbox = functools.partial(key, topic="The sandbox")
_load = functools.partial(key, topic="Load")
_failure = functools.partial(key, topic="Failure")
_logs = functools.partial(key, topic="Logs and access")


# With the job's name, these keys decide its `timetable`.
TIMETABLE_KEYS = "schedule", "timezone", "excepting", "start_at", "end_at", "holidays"


class Job(Record):
    """Durations are in seconds, sizes in bytes, and instants in seconds since the epoch.

    The constructor checks nothing, so that stored `values` become a job again at no cost. Files
    go through `job_file.load_jobs`.
    """

    __slots__ = ("_timetable", "name", "path")
    name: str
    path: str
    _timetable: "Schedule | str"

    command: str | list[str] | None = _what(
        job_kinds.command,
        None,
        'What to run. A string is run by `shell`. A list such as `["ls", "-l"]` is a program and '
        "its arguments, and is run with no shell.",
        per_job=True,
        place="step",
    )
    entrypoint: str | None = _what(
        job_kinds.entrypoint,
        None,
        'A Python function to call in place of a `command`, as `"pkg.mod:func"` or '
        '`"pkg.mod.func"`. It may be plain or `async`.',
        per_job=True,
        place="step",
    )
    tasks: list[str] = _what(
        several(job_kinds.module),
        [],
        "A module of `@schedd.task` functions to serve in place of a `command`, or a list of "
        "modules. Each run's data names the task to call. With this key, the default for "
        '`worker` is `"warm"`.',
        per_job=True,
        place="step",
    )
    python: str | None = _what(
        job_kinds.python,
        None,
        "The interpreter or virtualenv to use. An entrypoint does not need schedd to be "
        "installed there. A `command` gets the virtualenv's `bin` first in its `PATH`.",
        unset="schedd's own",
    )
    django: str | None = _what(
        job_kinds.settings_module,
        None,
        'A Django settings module, such as `"shop.settings"`, to set up before the job\'s code '
        "runs. With no `command` or `entrypoint`, the job runs the project's `django.tasks`.",
    )
    outbox_every: float = _what(
        duration(),
        "1m",
        "How often a job that runs `django.tasks` looks for tasks that the application committed "
        "to its database and never handed to schedd. Set `0` if another job of the project looks "
        "for them.",
        per_job=True,
    )
    args: list[str] = _what(
        job_kinds.arguments,
        [],
        "The arguments that an entrypoint finds in `sys.argv[1:]`.",
        per_job=True,
    )
    worker: str = _what(
        choice("fresh", "warm", "forked"),
        "fresh",
        'How Python code is started. `"fresh"` starts an interpreter for each run. `"warm"` '
        "keeps one interpreter for many runs, until a timeout, a crash or a change to the job or "
        'its code. `"forked"` imports the code once, and forks a clean process for each run.',
    )
    per_worker: int = _what(
        integer(1, 10_000),
        1,
        "How many runs one warm worker serves at once, as coroutines or in threads. This number "
        "is also the default for `concurrency`.",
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
        "Any value, handed to each run as JSON. If a run is given data of its own, that data "
        "replaces this value; if both are tables, they are merged.",
        per_job=True,
        place="both",
    )
    stdin: str | None = _what(
        kinds.text,
        None,
        "Text for a command's standard input. A run that has data gets the data there instead.",
        per_job=True,
    )
    description: str | None = _what(
        kinds.text, None, "What the job is for.", per_job=True, place="own"
    )
    enabled: bool = _what(
        kinds.boolean, True, "With `false`, the job keeps its file and starts no runs.", place="own"
    )

    schedule: list[str] = _when(
        several(job_kinds.schedule),
        [],
        'When the job is due, such as `"30 2 * * *"`, `"every 5m"`, `"every monday at 6am"` or '
        '`"15m after each run"`. With a list, the job is due at the times of every entry.',
        unset="on demand",
        per_job=True,
    )
    on_calendar: list[str] = _when(  # loading moves these into `schedule`
        several(job_kinds.calendar_event),
        [],
        "When the job is due, in the syntax of systemd's `OnCalendar`, such as `\"Mon..Fri "
        '02:30"`; or a list. These times add to those of `schedule`.',
        per_job=True,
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
        'Dates or times at which the job is not due, such as `["dec 25", "on sunday"]`.',
        name="except",
    )
    holidays: list[str] = _when(  # loading puts a file's dates in place of its path
        job_kinds.holidays,
        [],
        'The days that a schedule such as `"every business day"` leaves out. Give a list of '
        "dates, or the path of a file of dates.",
    )
    start_at: float | None = _when(job_kinds.moment, None, "The job is not due before this time.")
    end_at: float | None = _when(
        job_kinds.moment,
        None,
        "The job is not due after this time. A date includes that whole day.",
    )
    catch_up: str = _when(
        choice("latest", "all", "none"),
        "latest",
        'Which of the slots that passed while the daemon was down still run: the `"latest"`, '
        '`"all"` or `"none"`.',
    )
    catch_up_within: float = _when(
        duration(), "1h", "A slot older than this is not caught up, and is recorded as `missed`."
    )
    jitter: float = _when(
        duration(),
        0,
        "Delays each slot by a random time of up to this long. A restart does not change a "
        "slot's delay.",
    )
    spread: str | None = _when(
        kinds.name,
        None,
        "The name of a pool. The jobs that name one pool must have the same interval, and start "
        "evenly spaced within that interval.",
        per_job=True,
    )
    watch: list[str] = _when(
        several(triggers.pattern),
        [],
        'A pattern such as `"/srv/in/*.csv"`, or a list. Each file that arrives or changes gets '
        'one run, with `{"path": ...}` as its data.',
        per_job=True,
    )
    watch_settle: float = _when(
        duration("10ms"),
        "1s",
        "How long a watched file must stay unchanged before it gets its run.",
    )
    webhook: dict[str, Any] | None = _when(
        triggers.webhook,
        None,
        '`{ secret_file = "FILE" }` lets anyone who knows the secret in that file enqueue the '
        "job with an HTTP request to `schedd web`. The table also takes `max_size` and `rate`.",
        per_job=True,
    )
    only_if: str | list[str] | None = _when(
        job_kinds.command,
        None,
        "A command to try before each run, with the job's user and environment, such as `\"test "
        '-s /in/orders.csv"`. If the command fails, the run is skipped.',
        place="first",
    )
    wait_up_to: float | None = _when(
        duration("1s"),
        None,
        "How long to keep trying a failing `only_if`. If it has not passed by then, the run fails.",
        place="first",
    )

    depends_on: list[str] = _flow(
        several(kinds.name),
        [],
        "The jobs that must end before this one starts: its parents. This job then runs as part "
        "of their flow.",
        per_job=True,
        place="flow",
    )
    when: str = _flow(
        choice("success", "failure", "always"),
        "success",
        'What a step or job needs of its parents. With `"success"` all must succeed, with '
        '`"failure"` one must fail, and with `"always"` they need only end.',
        per_job=True,
        place="own",
    )
    for_each: str | None = _flow(
        kinds.name,
        None,
        "The name of a parent whose result is a list. This step or job runs once for each item, "
        "with the item as its data.",
        per_job=True,
        place="step",
    )
    approve: bool = _flow(
        kinds.boolean,
        False,
        "With `true`, the step or job waits after its parents have ended, until someone gives "
        "`schedd approve` or `schedd cancel`.",
        per_job=True,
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
        "The folder in which the job starts. An entrypoint also imports from this folder. `~` is "
        "the home of the job's user.",
        unset="the user's home, or `/`",
    )
    shell: list[str] = _how(
        job_kinds.shell,
        "/bin/sh",
        'The shell that runs a string `command`, with any options, such as `"bash -eo pipefail"`.',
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
        job_kinds.variables,
        {},
        'Variables to set for the job, as in `env.TEAM = "sales"`. A job inherits none from the '
        "daemon.",
    )
    pass_env: list[str] = _how(
        job_kinds.passed_variables,
        [],
        'The names of variables to copy from the daemon\'s environment, such as `["TZ"]`. One '
        "that the daemon lacks is left unset.",
    )
    env_file: list[str] = _how(
        several(kinds.path), [], "Files of `NAME=value` lines, read at each start."
    )
    systemd_env_file: list[str] = _how(
        several(job_kinds.optional_path),
        [],
        "Files of variables, read at each start as systemd reads an `EnvironmentFile`. Their "
        "values override `env`. A file with `-` before its path may be missing.",
    )
    secrets: dict[str, str] = _how(
        job_kinds.secret_files,
        {},
        'Variables whose values are in files, as in `secrets.TOKEN = "/etc/app/token"`. The '
        "values are read at each start, masked in output and never stored.",
    )
    timeout: float | None = _how(
        duration("1ms"),
        None,
        "How long a run may take. Every process of the run then gets the signal TERM.",
    )
    kill_after: float = _how(
        duration(), "10s", "How long a run that is being stopped has between TERM and KILL."
    )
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
        "With `true`, the job gets a read-only system and a private `/tmp`, sees no other user's "
        "home, and can gain no privileges. If the host cannot enforce this, the run fails.",
    )
    writable: list[str] = _sandbox(
        several(job_kinds.writable),
        [],
        "The folders and files that a sandboxed job may change, and the sockets and devices that "
        "it may use. Each must exist. `~` is the user's home.",
    )
    network: bool = _sandbox(
        kinds.boolean,
        True,
        "With `false`, a sandboxed job has no network but a loopback interface of its own.",
    )

    concurrency: int = _load(
        integer(1, MAX_CONCURRENCY), 1, "How many runs of the job may go at once.", place="own"
    )
    overlap: str = _load(
        choice("skip", "wait", "replace", "allow"),
        "skip",
        "What happens when a slot comes and the job already has `concurrency` runs going. "
        '`"skip"` skips the slot, `"wait"` lets one slot at most wait, `"replace"` stops the old '
        'run, and `"allow"` starts one more. Other runs, such as triggered and enqueued ones, '
        "wait.",
        place="own",
    )
    lock: str | None = _load(
        kinds.name,
        None,
        "The name of a lock. Jobs that name the same lock take turns, unless `[locks]` in "
        "schedd.toml lets several hold it at once.",
    )
    rate_limit: list[Any] | None = _load(  # [starts, seconds]
        job_kinds.rate,
        None,
        'The most runs that may start in a period, such as `"10/s"` or `"100/1h"`.',
    )
    run_on: str = _load(
        choice("one", "all"),
        "one",
        'Whether each slot runs on `"one"` host of a cluster, or on `"all"` of them.',
        place="flow",
    )

    success_codes: list[int] = _failure(
        several(integer(0, 255)), [0], "The exit statuses that count as success."
    )
    no_retry_codes: list[int] = _failure(
        several(integer(0, 255)), [], "The exit statuses after which no retry follows."
    )
    retries: int = _failure(
        integer(0), 0, "How many more attempts a run gets after its first one fails."
    )
    retry_delay: float = _failure(duration(), "10s", "The wait before the first retry.")
    retry_backoff: float = _failure(
        kinds.number(1, 1000),
        2,
        "The wait before each further retry is this many times the previous wait.",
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
        "Where to send the job's notifications: names from `[channels]` in schedd.toml, or "
        '`"mail:ADDRESS"`.',
        place="flow",
    )
    notify_on: list[str] = _failure(
        several(choice("failure", "recovery", "overdue", "success", "output")),
        ["failure", "recovery", "overdue"],
        'The events that send a notification. Besides the defaults there are `"success"`, and '
        '`"output"` for any run that prints something.',
        place="flow",
    )
    alert_after: int = _failure(
        integer(1),
        1,
        "How many runs in a row must fail before a notification is sent.",
        place="flow",
    )
    warn_after: float | None = _failure(
        duration("1s"),
        None,
        "Sends a notification if a run is still going after this long. The run is not stopped.",
        unset="never",
        place="flow",
    )
    expect_success_within: float | None = _failure(
        duration("1s"),
        None,
        "If no run has succeeded for this long, the job is reported as overdue.",
        place="flow",
    )
    ping: str | None = _failure(
        job_kinds.web_address,
        None,
        "A Healthchecks-style URL to call at each start, success and failure.",
        per_job=True,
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
        "Local users who may enqueue this job without root, and wait for the runs that they added.",
        place="flow",
    )
    operators: list[str] = _logs(
        several(job_kinds.user_or_group),
        [],
        'Users, and groups as `"@name"`, who may read this job\'s history and logs and steer it '
        "(pause, trigger, cancel and so on) without root.",
        place="flow",
    )

    # These are not keys.
    needs_daemon: bool = False  # a sandbox then leaves it the control socket
    shared: bool = False  # whether the hosts of a cluster share each slot
    steps: Sequence[str] = ()  # of a file of steps: their full names, in the file's order
    step_of: str | None = None  # of a step: the job that stands for its file
    follows_failure_step: bool = False  # the step above has when = "failure", and this no `after`
    instance: str | None = None  # its name among its file's `instances`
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
        """The job's time zone, or UTC if the host no longer has it: see `schedule_problem`."""
        try:
            return named_zone(self.timezone)
        except ZoneInfoNotFoundError:
            return UTC

    @property
    def is_related(self) -> bool:
        """Whether it is linked to other jobs, by `depends_on`, `spread` or a file of steps."""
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
        """How many retries a run gets. Its own number is capped by the job's, if that is set."""
        if own.retries is None:
            return self.retries
        return min(own.retries, self.values.get("retries", own.retries))

    def data_of(self, own: str | None) -> str | None:
        """The data that a run is given: the job's, merged with the run's `own`."""
        if self.data is None:
            return None if self.name == ONE_OFF else own  # the data of `at` is its command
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
        """The parsed schedule. None if there is none, or if a stored one is now refused.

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
        """Whether `catch_up_within` is set. Only then does it apply to "after each run" slots."""
        return "catch_up_within" in self.values

    def is_counted(self, slot: int) -> bool:
        """Whether the slot comes from "after each run", and not from a fixed time."""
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
        "Makes one job for each name, such as `sync@acme` from `sync.toml`. Give a list of "
        "names, a table with keys for each name, or the path of a file with one name a line.",
        per_job=True,
        place="flow",
    )
    steps: None = _flow(
        Kind(lambda value, folder: value, {"type": "object"}),
        None,
        "One `[steps.NAME]` table for each step, in place of `command`.",
        per_job=True,
        place="flow",
    )
    after: list[str] = _flow(
        several(kinds.name),
        [],
        "In a step, the steps that must end before this one starts: its parents. With `[]`, the "
        "step starts as soon as the flow does.",
        unset="the step above",
        per_job=True,
        place="step",
    )


# All that a job file may hold, topic by topic.
_TOPICS = [declared.topic for declared in Job.KEYS.values()]
FILE_KEYS = dict(
    sorted((Layout.KEYS | Job.KEYS).items(), key=lambda it: _TOPICS.index(it[1].topic))
)
