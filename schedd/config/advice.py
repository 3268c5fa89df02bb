"""Warnings about jobs and settings that are valid, but probably not what their author meant."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator

from schedd.config.job import Job
from schedd.config.job_kinds import reserved_variables
from schedd.config.settings import Settings

MANY_AT_ONCE = 5  # `check` warns if this many jobs start in the same second


def job_warnings(job: Job, now: float) -> list[str]:
    warnings = (
        [f"schedule: {text}" for text in job.timetable.warnings(now)] if job.timetable else []
    )
    return [*warnings, *_likely_mistakes(job), *reserved_variables(job.values)]


def may_pile_up(jobs: Collection[Job]) -> bool:
    """Whether so many have a time of day in common that a forecast is worth its cost."""
    if len(jobs) < MANY_AT_ONCE:
        return False
    from schedd.schedule.times import bits_of

    zone = Counter(job.timezone for job in jobs).most_common(1)[0][0]
    shared = [-1] + [0] * MANY_AT_ONCE  # the seconds of the day that at least n jobs have
    for job in jobs:
        schedule, times = job.timetable, 0
        is_moved = job.is_related or job.jitter or job.timezone != zone
        if is_moved or (schedule and (schedule.at_boot or schedule.has_wait)):
            times = -1
        elif schedule:
            for rule in schedule.rules:
                times |= (
                    -1 if rule.zone or str(schedule.zone) != str(job.zone) else bits_of(rule.times)
                )
        for count in range(MANY_AT_ONCE, 0, -1):
            shared[count] |= shared[count - 1] & times
        if shared[-1]:
            return True
    return False


def settings_warnings(settings: Settings, is_missing: Callable[[str], bool]) -> list[str]:
    from importlib.util import find_spec

    files = {f"channels.{name}.url_file": c.url_file for name, c in settings.channels.items()}
    extras = {}
    if any(channel.url or channel.url_file for channel in settings.channels.values()):
        extras["channels"] = ("apprise", "notify")
    if cluster := settings.cluster:
        files["cluster.password_file"] = cluster.password_file
        files["cluster.tls_cert_file"] = cluster.tls_cert_file
        files["cluster.tls_key_file"] = cluster.tls_key_file
        files["cluster.tls_ca_file"] = cluster.tls_ca_file
        extras["cluster"] = ("redis", "cluster")
    return [
        *(
            f"{key}: its file does not exist"
            for key, path in files.items()
            if path and is_missing(path)
        ),
        *(
            f"{key}: needs the {module} package. Install it with: pip install 'schedd[{extra}]'"
            for key, (module, extra) in extras.items()
            if not find_spec(module)
        ),
    ]


def _likely_mistakes(job: Job) -> Iterator[str]:
    if job.stdin is not None and job.data is not None:
        yield "stdin: never used, because the command gets data in its place"
    if job.follows_failure_step and job.when == "success":
        yield (
            'it follows the step above, which has when = "failure", so it runs only after a '
            'failure. Name the steps that it should follow in "after"'
        )
    if both := sorted(set(job.success_codes) & set(job.no_retry_codes)):
        yield f"no_retry_codes: {both[0]} has no effect, because it is one of success_codes"
    if job.holidays and not (job.step_of or (job.timetable and job.timetable.holidays)):
        yield (
            "holidays: has no effect, because the schedule has no business days. Write one such as "
            '"at 09:00 on business days" or "on the last business day"'
        )
    if not job.schedule:
        if job.data and job.data.startswith("{") and "schedule" in json.loads(job.data):
            yield "data.schedule: if it is the job's schedule, move it above the [data] header"
        for key in ("start_at", "end_at"):
            if getattr(job, key) is not None:
                yield f"{key}: has no effect, because it limits slots and the job has no schedule"
    if isinstance(job.command, str):
        if re.search(r"[\u00a0\u202f\u200b]", job.command):
            yield "command: holds a no-break or zero-width space, at which no shell splits words"
        if re.search(r"(^|[ =])[“”„‘]", job.command) and not re.search("[\"']", job.command):
            yield "command: holds typographic quotes, which a shell does not take as quotes"
