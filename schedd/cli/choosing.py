"""Several jobs, and patterns, where a command takes a job."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import click

from schedd.errors import DaemonDown, PermissionDenied, ScheddError, Unavailable
from schedd.instance import Instance
from schedd.text import printable

T = TypeVar("T")


class Chosen(NamedTuple):
    steps: dict[str, list[str]]  # by job, in order. They are looked up only if `is_several`
    is_several: bool  # as typed, so that the form of the output does not depend on what matches

    @property
    def names(self) -> list[str]:
        return list(self.steps)

    def shaped(self, results: Iterable[T]) -> list[T] | T:
        """For --json: a list for several jobs or a pattern, and the one result for a name."""
        return list(results) if self.is_several else next(iter(results))


def named(instance: Instance, words: Sequence[str]) -> str | list[str] | None:
    """As requests take them: one name, a list for several or a pattern, or None for no words."""
    if not words:
        return None
    chosen = choose(instance, words)
    return chosen.shaped(chosen.names)


def choose(instance: Instance, words: Sequence[str], *, may_be_unseen: bool = False) -> Chosen:
    """One plain name costs nothing, and is left to the command to judge."""
    from schedd.config.patterns import is_pattern

    as_typed = Chosen({word: [] for word in words}, len(words) > 1)
    if not (as_typed.is_several or any(map(is_pattern, words))):
        return as_typed
    from schedd.config.folder import files_of
    from schedd.control.reports.choice import choose_jobs

    try:
        found = choose_jobs(instance, words)
    except PermissionDenied:  # a user in enqueue_users can name jobs, and list none
        if may_be_unseen and all(files_of(instance, word) for word in filter(is_pattern, words)):
            return as_typed
        raise
    return Chosen(found, as_typed.is_several or list(found) != list(words))


class Turns:
    """Does something for each of several jobs. One that is refused keeps no other from its turn."""

    def __init__(self) -> None:
        self.status = 0

    def of(self, chosen: Chosen, act: Callable[[str], T]) -> dict[str, T]:
        """The results by job. The refusal of a job that was named alone is raised."""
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
                lines = f"Error: {name}: {error}".split("\n")
                click.echo("\n".join(map(printable, lines)), err=True)
                self.status = 1
            else:
                yield name, done
