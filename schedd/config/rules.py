"""Checking a job's keys against each other, and merging them with their defaults."""

import math
import re
from collections.abc import Mapping
from typing import Any

from schedd.config import triggers
from schedd.config.job import DJANGO_TASKS, Job
from schedd.config.job_kinds import ON_CALENDAR
from schedd.config.problems import shown
from schedd.config.settings import Settings, unknown_channels
from schedd.config.zones import named_zone

PROGRAM_KEYS = ("command", "entrypoint", "tasks")
_ONLY_WARM = 'only a warm worker has it. Add worker = "warm", or remove it'
NEEDS_ONLY_IF = 'wait_up_to: there is nothing to wait for. Add only_if = "COMMAND"'


def misplaced_keys(text: str, table: Mapping[str, Any], within: str = "") -> list[str]:
    """A problem for each job key below an [env] or [secrets] header.

    TOML takes `user = "web"` there as a variable, so the job would run as root.
    """
    return [
        f"{header}.{name}: a job key below the [{within}{header}] header belongs to that table. "
        f'Move it above the header or, for a variable of that name, write {header}.{name} = "..." '
        "there"
        for header in ("env", "secrets")
        if isinstance(table.get(header), dict)
        for name in table[header]
        if (name in Job.KEYS or name == ("after" if within else "instances"))
        and _has_header(text, within + header)
    ]


def _has_header(text: str, dotted: str) -> bool:
    parts = (rf"""[ \t]*["']?{re.escape(part)}["']?[ \t]*""" for part in dotted.split("."))
    return bool(re.search(r"(?m)^[ \t]*\[" + r"\.".join(parts) + r"\]", text))


def process_values(
    table: Mapping[str, Any], own: dict[str, Any], defaults: dict[str, Any], problems: list[str]
) -> dict[str, Any]:
    """The values of a job or step that runs something: its `own`, over its defaults."""
    problems += _conflicts(table, own)
    if "tasks" in own and defaults.get("worker", "fresh") == "fresh":
        own.setdefault("worker", "warm")
    values = over_defaults(own, defaults) if defaults else own
    if values.get("worker") != "warm":
        if own.get("per_worker", 1) > 1 and not problems:
            problems.append(f"per_worker: {_ONLY_WARM}")
        values.pop("per_worker", None)
    elif values.get("per_worker", 1) > 1:
        values.setdefault("concurrency", values["per_worker"])
    if values.get("worker", "fresh") == "fresh" and not problems:
        problems += [
            f"{key}: {_ONLY_WARM}" for key in ("worker_max_runs", "worker_idle") if key in own
        ]
    if "wait_up_to" in values and not values.get("only_if"):
        if own.get("wait_up_to") and not table.get("only_if"):
            problems.append(NEEDS_ONLY_IF)
        del values["wait_up_to"]
    if not values.get("sandbox") and (values.get("writable") or not values.get("network", True)):
        problems += _without_sandbox(table, own, values)
    if "success_codes" in own and not own["success_codes"]:
        problems.append("success_codes = []: no run could succeed. List at least one status")
    return values


def _without_sandbox(
    table: Mapping[str, Any], own: dict[str, Any], values: dict[str, Any]
) -> list[str]:
    """A problem for each key that needs a sandbox. `sandbox = false` excuses those of defaults."""
    if "sandbox" in table and "sandbox" not in own:  # its value is bad, and was reported
        return []
    asked = own if "sandbox" in values else values
    keys = {"writable": asked.get("writable"), "network = false": not asked.get("network", True)}
    return [
        f"{key}: only a sandbox enforces it. Add sandbox = true, or remove it"
        for key, is_set in keys.items()
        if is_set
    ]


def finish(
    name: str,
    path: str,
    table: Mapping[str, Any],
    values: dict[str, Any],
    settings: Settings,
    problems: list[str],
) -> Job:
    """Make the job that a file is named after, and check its schedule, triggers and `notify`."""
    if "notify" in table and "notify" in values:
        problems += unknown_channels(values["notify"], settings.channels)
    if settings.cluster is not None and values.get("run_on") != "all":
        values["shared"] = True
    if "when" in table or "for_each" in values or "approve" in values:
        problems += _resolve_parents(table, values)
    if "start_at" in values or "end_at" in values:
        problems += _resolve_window(values)
    if not values.get("holidays"):
        values.pop("holidays", None)
    if events := values.pop("on_calendar", None):
        values["schedule"] = list(dict.fromkeys([*values.get("schedule", ()), *events]))
    runs_tasks = "tasks" in table or values.get("entrypoint") == DJANGO_TASKS
    problems += triggers.problems(table, runs_tasks=runs_tasks)
    job = Job(name, path, values)
    problems += _schedule_problems(job, table)
    return job


def _resolve_parents(table: Mapping[str, Any], values: dict[str, Any]) -> list[str]:
    """Add the parent that `for_each` names, and refuse the keys that need one if there is none."""
    if parent := values.get("for_each"):
        values["depends_on"] = list(dict.fromkeys([*values.get("depends_on", ()), parent]))
    if table.get("depends_on") or "for_each" in table:
        return []
    problems = []
    if "when" in table and "when" not in values:
        problems.append('when: it is about the parents in depends_on. Did you mean "schedule"?')
    elif values.get("when", "success") != "success":
        problems.append(f"when = {shown(values['when'])}: needs depends_on, to name the parents")
    if values.get("approve"):
        problems.append(
            "approve: needs depends_on. To approve each run of a job with no parents, make it a "
            "step: put approve and the command below a [steps.NAME] header"
        )
    return problems


def _conflicts(table: Mapping[str, Any], values: dict[str, Any]) -> list[str]:
    """A problem for each pair of keys that cannot be used together."""
    problems = []
    programs = [key for key in PROGRAM_KEYS if key in table]
    if len(programs) > 1:
        problems.append(f"{', '.join(programs[:2])}: expected one of the two, not both")
    elif "command" in table:
        if values.get("args"):
            problems.append("args: only an entrypoint takes them. Put them in command")
        if values.get("worker") == "warm":
            problems.append('worker = "warm": only an entrypoint can stay warm, not a command')
        if values.get("worker") == "forked":
            problems.append('worker = "forked": only an entrypoint can be forked, not a command')
    elif "entrypoint" in table:
        if "stdin" in table:
            problems.append("stdin: only a command takes it. Give an entrypoint data")
    elif "tasks" in table:
        problems += _task_conflicts(table, values)
    else:
        found = "there is nothing to run" if table else "the file is empty"
        problems.append(f'{found}: add command = "..." or entrypoint = "module:function"')
    if "django" in values and "DJANGO_SETTINGS_MODULE" in values.get("env", ()):
        problems.append("env.DJANGO_SETTINGS_MODULE: django sets it. Remove one")
    if "env" in values and "secrets" in values:
        both = sorted(values["env"].keys() & values["secrets"].keys())
        problems += [f"secrets.{name}: also set in env. Remove one" for name in both]
    return problems


def _task_conflicts(table: Mapping[str, Any], values: dict[str, Any]) -> list[str]:
    problems = []
    if values.get("tasks") == []:
        problems.append("tasks = []: there is nothing to run. Name at least one module")
    if "stdin" in table:
        problems.append("stdin: only a command takes it. Give a task arguments")
    data = table.get("data")
    names_task = "for_each" in table or (isinstance(data, dict) and "task" in data)
    starters = ("schedule", "on_calendar", "depends_on")
    if not names_task and (key := next(filter(table.get, starters), None)):
        problems.append(f'{key}: its runs need a task. Add data = {{ task = "module.function" }}')
    return problems


def over_defaults(own: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    values = defaults | own
    # Variables merge one by one, and the job's own wins whichever of the two tables it is in.
    variables = own.get("env", {}) | own.get("secrets", {})
    for table in ("env", "secrets"):
        if table in defaults:
            kept = {name: value for name, value in defaults[table].items() if name not in variables}
            values[table] = kept | own.get(table, {})
    if "command" in own:
        values.pop("worker", None)
        values.pop("args", None)
    elif "entrypoint" in own or "tasks" in own:
        values.pop("stdin", None)
    return values


def _resolve_window(values: dict[str, Any]) -> list[str]:
    """Turn start_at and end_at from text into instants, in the job's zone."""
    from schedd.schedule import parse_time

    zone = named_zone(values.get("timezone"))
    typed = {name: values.pop(name, None) for name in ("start_at", "end_at")}
    for name, text in typed.items():
        if text is not None:
            values[name] = float(parse_time(text, zone, 0, end_of_day=name == "end_at"))
    if values.get("start_at", -math.inf) <= values.get("end_at", math.inf):
        return []
    del values["start_at"]  # or the schedule would get an error too
    start, end = map(shown, typed.values())
    return [f"end_at = {end}: expected a time after start_at, which is {start}"]


def _schedule_problems(job: Job, table: Mapping[str, Any]) -> list[str]:
    if job.schedule_problem:
        return _text_problems(job) or [f"schedule: {job.schedule_problem}"]
    timetable = job.timetable
    is_counted = timetable and timetable.after_run
    if is_counted and job.shared and (job.concurrency > 1 or job.overlap == "allow"):
        return [
            'schedule: in a cluster, "after each run" needs one run at a time to count from. Set '
            'concurrency = 1 and overlap = "skip", or run_on = "all"'
        ]
    schedule_is_broken = (table.get("schedule") or table.get("on_calendar")) and not job.schedule
    if job.spread and not (timetable and timetable.interval) and not schedule_is_broken:
        return [f'spread = {shown(job.spread)}: needs an interval, such as schedule = "every 10s"']
    has_times = timetable and timetable.rules  # otherwise nothing has read the exceptions
    return _text_problems(job) if job.excepting and not has_times else []


def _text_problems(job: Job) -> list[str]:
    """Name each schedule and exception that is wrong. A message starts by quoting its text."""
    from schedd.schedule import text_problems

    problems = (
        f"{name} = {problem}"
        for name, texts in (("schedule", job.schedule), ("except", job.excepting))
        for problem in text_problems(
            texts, job.zone, job.seed, is_exception=name == "except", holidays=job.holidays
        )
    )
    return [re.sub(f'^schedule = "{ON_CALENDAR}', 'on_calendar = "', it) for it in problems]
