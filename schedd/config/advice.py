"""What is valid, but will probably not do what its author meant on this host.

None of it stops a job from loading: a user, folder or program may well exist by the next slot.
"""

import grp
import json
import os
import pwd
import re
import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from schedd.config.job import DEFAULT_PATH, Job
from schedd.config.problems import shown
from schedd.config.settings import Settings
from schedd.text import iso

PILE = 5  # jobs at one instant

_CONTROLLERS = {"memory_max": "memory", "cpu_max": "cpu", "tasks_max": "pids"}
_SHELLS = ("sh", "dash", "bash", "ash", "ksh", "zsh")
_SHELL_WORDS = (
    ". alias case cd command declare eval exec exit export for function hash if let local read "
    "readonly return select set setopt shift shopt source time trap type typeset ulimit umask "
    "unset until wait while"
)


def job_warnings(job: Job, now: float) -> list[str]:
    warnings = (
        [f"schedule: {text}" for text in job.timetable.warnings(now)] if job.timetable else []
    )
    for check in (_accounts, _files, _programs, _limits, _surprises):
        warnings += check(job)
    return warnings


def settings_warnings(settings: Settings) -> list[str]:
    from importlib.util import find_spec

    files = {f"channels.{name}.url_file": c.url_file for name, c in settings.channels.items()}
    extras = {}
    if any(channel.url or channel.url_file for channel in settings.channels.values()):
        extras["channels"] = ("apprise", "notify")
    if cluster := settings.cluster:
        files["cluster.password_file"] = cluster.password_file
        files["cluster.tls_ca_file"] = cluster.tls_ca_file
        extras["cluster"] = ("redis", "cluster")
    return [
        *(f"{key}: its file does not exist" for key, path in files.items() if _is_missing(path)),
        *(
            f"{key}: needs the {module} package. Install it with: pip install 'schedd[{extra}]'"
            for key, (module, extra) in extras.items()
            if not find_spec(module)
        ),
    ]


def pile_up(jobs: Iterable[Job], now: float) -> str | None:
    """A warning about the most crowded of the instants that are coming."""
    names = defaultdict(list)
    for job in jobs:
        if job.enabled and job.timetable and not (job.jitter or job.spread):
            names[job.timetable].append(job.name)
    firsts: Counter[int] = Counter()
    for timetable, members in names.items():
        if (slot := timetable.next_after(now)) is not None:
            firsts[slot] += len(members)
    # Frequent jobs are also due at the first slots of rare ones, so each candidate is recounted.
    candidates = {slot for slot, _ in firsts.most_common(max(3, 2000 // (len(names) + 1)))}
    crowds = {
        slot: [name for t in names if t.next_after(slot - 1) == slot for name in names[t]]
        for slot in sorted(candidates)
    }
    slot, crowd = max(crowds.items(), key=lambda item: len(item[1]), default=(0, []))
    if len(crowd) < PILE:
        return None
    listed = ", ".join(sorted(crowd)[:PILE]) + (" and more" if len(crowd) > PILE else "")
    return (
        f"{len(crowd):,} jobs pile up at {iso(slot)}: {listed}. "
        "To ease the load, give them jitter or spread, or H as the minute"
    )


def _is_missing(path: str | None) -> bool:
    """False for a path that we may not look at: the daemon may be allowed to."""
    try:
        return path is not None and not os.stat(path)
    except OSError as error:
        return not isinstance(error, PermissionError)


def _user(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except KeyError:
        return None


def _workdir(job: Job) -> str:
    user = _user(job.user or str(os.geteuid()))
    home = user.pw_dir if user and os.path.isdir(user.pw_dir) else "/"
    if job.workdir and job.workdir.partition("/")[0] == "~":
        return home + job.workdir[1:]
    return os.path.expanduser(job.workdir or home)


def _accounts(job: Job) -> Iterator[str]:
    users = [("user", job.user), *(("enqueue_users", name) for name in job.enqueue_users)]
    for key, name in users:
        if name and not _user(name):
            yield f"{key} = {shown(name)}: there is no such user on this host"
    if job.group and not job.group.isdecimal():
        try:
            grp.getgrnam(job.group)
        except KeyError:
            yield f"group = {shown(job.group)}: there is no such group on this host"


def _files(job: Job) -> Iterator[str]:
    if job.workdir and _is_missing(f"{_workdir(job)}/."):
        yield f"workdir: there is no folder {_workdir(job)}"
    yield from (f"env_file: {path} does not exist" for path in job.env_file if _is_missing(path))
    for name, path in job.secrets.items():
        if _is_missing(path):
            yield f"secrets.{name}: its file does not exist"


def _programs(job: Job) -> Iterator[str]:
    search = job.env.get("PATH", DEFAULT_PATH)
    wanted = []
    if job.python and os.path.isdir(job.python):
        wanted.append(("python", f"{job.python}/bin/python"))
        search = f"{job.python}/bin:{search}"
    elif job.python:
        wanted.append(("python", job.python))
        search = f"{os.path.dirname(job.python) or search}:{search}"
    if isinstance(job.command, list):
        wanted.append(("command", job.command[0]))
    elif job.command:
        wanted.append(("shell", job.shell[0]))
        # Only a plain first word: anything else takes a shell to understand.
        first = re.match(r"\s*([\w./+-]+)(?:[ \t]+(?![ \t(])|[;|&\n]|$)", job.command)
        if first and Path(job.shell[0]).name in _SHELLS and first[1] not in _SHELL_WORDS.split():
            wanted.append(("command", first[1]))
    for key, program in wanted:
        if "/" in program:
            path = os.path.join(_workdir(job), program)
            if _is_missing(path):
                yield f"{key}: the program {path} does not exist"
            elif os.path.isfile(path) and not os.stat(path).st_mode & 0o111:
                yield f"{key}: {path} is not executable. To mend that, use chmod +x"
        elif not job.env_file and not shutil.which(program, path=search):  # which may set PATH
            yield f"{key}: there is no program {shown(program)} in the job's PATH"
    if job.entrypoint and not (job.python or job.env_file or "PYTHONPATH" in job.env):
        module = re.split(r"[.:]", job.entrypoint)[0]
        found = PathFinder.find_spec(module, [_workdir(job), *sys.path])
        if not found and module not in sys.stdlib_module_names:
            yield (
                f"entrypoint: there is no module {shown(module)} in {_workdir(job)} or in "
                "schedd's own Python. Set workdir or python"
            )


def _limits(job: Job) -> Iterator[str]:
    for key, controller in _CONTROLLERS.items():
        if getattr(job, key) and controller not in _cgroup_controllers():
            yield f"{key}: runs will fail, as this host has no cgroup v2 {controller} controller"


def _cgroup_controllers() -> list[str]:
    try:
        return Path("/sys/fs/cgroup/cgroup.controllers").read_text().split()
    except OSError:
        return []


def _surprises(job: Job) -> Iterator[str]:
    if job.stdin is not None and job.data is not None:
        yield "stdin: never used, because the command gets data in its place"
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
