"""Expanding the names and patterns on a command line into jobs, and acting on each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import click

from schedd.errors import DaemonDown, PermissionDenied, ScheddError, Unavailable
from schedd.instance import Instance
from schedd.text import printable_lines

T = TypeVar("T")


class Chosen(NamedTuple):
    """The jobs that a command's arguments stand for."""

    steps: dict[str, list[str]]  # by job, in order. They are looked up only if `is_several`
    is_several: bool  # as typed, so that the form of the output does not depend on what matches

    @property
    def names(self) -> list[str]:
        return list(self.steps)

    def one_or_list(self, results: Iterable[T]) -> list[T] | T:
        """For --json: a list for several jobs or a pattern, and the one result for a name."""
        return list(results) if self.is_several else next(iter(results))


def job_names(instance: Instance, words: Sequence[str]) -> str | list[str] | None:
    """The jobs as requests take them: a name, a list for several or a pattern, or None."""
    if not words:
        return None
    chosen = choose(instance, words)
    return chosen.one_or_list(chosen.names)


def choose(instance: Instance, words: Sequence[str], *, may_be_unseen: bool = False) -> Chosen:
    """Expand patterns, and check that the jobs exist. A single name is passed on unchecked.

    With `may_be_unseen`, so are several, if the caller has no right to list the jobs.
    """
    from schedd.config.patterns import is_pattern

    as_typed = Chosen({word: [] for word in words}, len(words) > 1)
    if not (as_typed.is_several or any(map(is_pattern, words))):
        return as_typed
    from schedd.config.folder import files_of
    from schedd.control.reports.job_choice import choose_jobs

    try:
        found = choose_jobs(instance, words)
    except PermissionDenied:  # a user in enqueue_users can name jobs, and list none
        if may_be_unseen and all(files_of(instance, word) for word in filter(is_pattern, words)):
            return as_typed
        raise
    return Chosen(found, as_typed.is_several or list(found) != list(words))


class PerJob:
    """Acts on several jobs in order. An error is printed and sets `status`, and the rest go on."""

    def __init__(self) -> None:
        self.status = 0

    def results(self, chosen: Chosen, act: Callable[[str], T]) -> dict[str, T]:
        """The result of `act` for each job. If only one job was named, its error is raised."""
        if chosen.is_several:
            return dict(self.each(chosen.names, act))
        return {name: act(name) for name in chosen.names}

    def each(self, names: Iterable[str], act: Callable[[str], T]) -> Iterator[tuple[str, T]]:
        for name in names:
            try:
                done = act(name)
            except (DaemonDown, Unavailable):
                raise
            except ScheddError as error:
                click.echo(printable_lines(f"Error: {name}: {error}"), err=True)
                self.status = 1
            else:
                yield name, done
