"""The output of a file of steps, which is in the logs of those steps."""

import json
import shlex
from collections.abc import Callable, Collection, Container, Iterable, Iterator

from schedd.config import folder, search
from schedd.config.names import name_problem
from schedd.control.access import Access
from schedd.control.reports.log_files import log_of
from schedd.control.reports.registry import served
from schedd.control.reports.view import bounded, open_view
from schedd.instance import Instance
from schedd.runner.logread import ALL, LogLine, Selection, read_merged
from schedd.store import reader


@served(Access.VIEWER)
def steps_of(instance: Instance, job: str) -> list[str]:
    """The full names of the job's steps. Empty if it has none."""
    with open_view(instance, ask=False) as view:
        view.require_right(job)
        row = reader.job(view.database, job)
    if row and row.keys:
        names: list[str] = json.loads(row.keys).get("steps", [])
        return names
    return [name for name in search.names_near(instance, job) if folder.head_name(name) == job]


@served(Access.VIEWER)
def no_file_notice(instance: Instance, job: str) -> str | None:
    """A message that says where the job's output goes, if that is not to a file."""
    with open_view(instance, ask=False) as view:
        row = reader.job(view.database, job)
    places = json.loads(row.keys).get("log_to", ["file"]) if row and row.keys else ["file"]
    if "file" in places:
        return None
    hint = f" Try: journalctl -t {shlex.quote(job)}" if "journal" in places else ""
    return f'"{job}" keeps no log file, since it has log_to = {json.dumps(places)}.{hint}'


def read_logs(
    instance: Instance,
    jobs: Iterable[str],
    *,
    runs: Collection[int] | None = None,
    only: Selection = ALL,
    last: int | None = None,
    follow: Callable[[], bool] | None = None,
) -> Iterator[tuple[str, LogLine]]:
    """As `read_log`, with the job that each line is of. Each of `runs` stands for its whole flow.

    Name a file of steps along with those: its own log is from a time when it had none.
    """
    paths = {
        name: log_of(instance, name) for name in jobs if not name_problem(name.removeprefix("@"))
    }
    wanted = None if runs is None else _AnyOf([_RunsOfFlow(instance, run) for run in runs])
    return read_merged(paths, runs=wanted, only=only, last=last, follow=follow)


class _AnyOf:
    def __init__(self, parts: list[Container[int]]) -> None:
        self._parts = parts

    def __contains__(self, run: object) -> bool:
        return any(run in part for part in self._parts)


@served(Access.VIEWER)
def runs_in_flow_of(instance: Instance, run: int, after: int) -> tuple[int, list[int]]:
    """The highest id of any run, and the ids above `after` in this run's flow."""
    with open_view(instance, ask=False) as view:
        return reader.runs_in_flow_of(view.database, bounded(run), bounded(after))


class _RunsOfFlow:
    """A run and the others of its flow, including those that are added while a log is read."""

    def __init__(self, instance: Instance, run: int) -> None:
        self._instance, self._run = instance, run
        self._found, self._known_to = {run}, run

    def __contains__(self, run: object) -> bool:
        if isinstance(run, int) and run > self._known_to:  # a run is stored before it prints
            newest, added = runs_in_flow_of(self._instance, self._run, self._known_to)
            self._found.update(added)
            self._known_to = max(run, newest)
        return run in self._found
