"""Showing the changes to job files that no daemon has read yet."""

import time
from dataclasses import replace

from schedd.config import folder
from schedd.config.loader import Loader, fingerprint, read_file
from schedd.config.settings import Settings
from schedd.config.trust import TrustCache
from schedd.control.reports.changed_files import find_changes
from schedd.control.state.settings import next_settings
from schedd.instance import Instance
from schedd.store import definitions, overlay
from schedd.store.database import Database


def read_files(instance: Instance, database: Database, only: str | None) -> list[str]:
    """Make `database` show the files as they stand. Returns the faults that are of no one job."""
    settings, fault = next_settings(instance, database)
    faults = [fault] if fault else []
    now, jobs = time.time(), str(instance.jobs)
    loader = None if only is None else _load_alone(instance, database, only, settings)
    is_outdated = database.fact("fingerprint") != fingerprint(jobs, settings)
    if loader is None and not is_outdated:
        loader = _load_changed(instance, database, settings, now)
    if loader is None:
        loader = Loader(definitions.every(database))
        try:
            loader.load_folder(jobs, settings, now, all_=is_outdated)
        except OSError as error:
            faults.append(f"cannot read {jobs}: {error.strerror}")
            if is_outdated:
                loader.review(list(loader.jobs), now)
    if loader.before:
        loader.settle(now)
    if names := _changed_names(loader):
        changed = [loader.definitions[name] for name in sorted(names & loader.definitions.keys())]
        overlay.assume_definitions(database, changed, names - loader.definitions.keys())
    return faults


def _changed_names(loader: Loader) -> set[str]:
    """A broken file is always read again, which changes nothing but the time."""
    return {
        name
        for name, (old, _) in loader.before.items()
        if not (old and (new := loader.definitions.get(name)))
        or replace(new, since=old.since) != old
    }


def _load_changed(
    instance: Instance, database: Database, settings: Settings, now: float
) -> Loader | None:
    """Load the changed files and the linked jobs, unless any others may have a bearing on them."""
    jobs, trust = str(instance.jobs), TrustCache()
    try:
        changes = find_changes(instance, database, trust)
    except OSError:
        return None
    if not (changes.paths or changes.listing):
        return Loader()
    readings = [
        read_file(path, settings, trust, folder.prefix_of(file))
        for file, path in changes.to_read.items()
    ]
    new_jobs = [job for reading in readings for job in reading.jobs]
    names = {*changes.to_read, *(job.name for job in new_jobs), *definitions.linked(database)}
    names |= definitions.names_in(database, changes.paths)
    names |= changes.listing.clashes.keys() if changes.listing else set()
    loader = Loader(definitions.among(database, names, as_stored=False))
    others = {name for name, it in loader.definitions.items() if it.path not in changes.paths}
    if changes.listing:
        for file in loader.gone(changes.listing):
            loader.remove(file)
        readings[:0] = loader.refusals(jobs, changes.listing)
    for reading in readings:
        loader.apply(reading, now)
    loader.settle(now)
    # Which job a parent's name stands for, and the hint for a wrong one, depend on all the names.
    needs_all = (
        loader.conflicts
        or any(job.depends_on and not job.step_of for job in new_jobs)
        or not others.isdisjoint(_changed_names(loader))
        or definitions.count(database) + len(new_jobs) > folder.MAX_JOBS
    )
    return None if needs_all else loader


def _load_alone(
    instance: Instance, database: Database, name: str, settings: Settings
) -> Loader | None:
    """Load one job from the file of its name, unless other jobs have a bearing on it."""
    paths = folder.files_of(instance, name)
    if len(paths) != 1:
        return None
    loader = Loader(filter(None, [definitions.get(database, name)]))
    if loader.related:  # such as a file that had steps, which may have to be removed
        return None
    loader.apply(read_file(paths[0], settings, {}, folder.prefix_of(name)), time.time())
    return None if loader.related or loader.definitions.keys() != {name} else loader
