"""The jobs that some names and patterns stand for, among those that the caller may see."""

from collections.abc import Sequence

from schedd.config.patterns import choose, is_pattern
from schedd.control.access import Access
from schedd.control.reports.registry import served
from schedd.control.reports.view import View, open_view
from schedd.instance import Instance
from schedd.store import reader
from schedd.text import is_utf8


@served(Access.VIEWER)
def choose_jobs(instance: Instance, words: Sequence[str]) -> dict[str, list[str]]:
    """Each job, with its steps. Raises NotFound if any word stands for none."""
    with open_view(instance, ask=False) as view:
        view.follow_files()
        return {name: view.steps_of_files.get(name, []) for name in chosen(view, words)}


def chosen(view: View, words: Sequence[str]) -> list[str]:
    if any(map(is_pattern, words)):
        view.follow_files()
    jobs = jobs_to_match(view)
    names = choose(words, jobs, lambda name: is_job(view, name))
    for name in names:
        if name not in jobs:
            view.require(name)
    return names


def jobs_to_match(view: View) -> dict[str, bool]:
    """Every job, and whether it is a step, as `config.patterns` takes them."""
    steps = {step for each in view.steps_of_files.values() for step in each}
    return {name: name in steps for name in reader.names(view.database)}


def is_job(view: View, name: str) -> bool:
    """Whether a job has had this very name, or has a file that the daemon has yet to read."""
    from schedd.config.folder import files_of

    if not is_utf8(name):
        return False
    is_new = not view.operator and files_of(view.instance, name)
    return bool(is_new or reader.job_state(view.database, name))
