"""Showing the changes to job files that no daemon has read yet."""

import time

from schedd.config import folder
from schedd.config.loader import Loader, fingerprint, read_file
from schedd.config.settings import Settings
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
    if loader is None:
        loader = Loader(definitions.every(database))
        is_outdated = database.fact("fingerprint") != fingerprint(jobs, settings)
        try:
            loader.load_folder(jobs, settings, now, all_=is_outdated)
        except OSError as error:
            faults.append(f"cannot read {jobs}: {error.strerror}")
            if is_outdated:
                loader.review(list(loader.jobs), now)
    if loader.before:
        loader.settle(now)
        changed = [loader.definitions[name] for name in loader.before.keys() & loader.definitions]
        overlay.assume_definitions(
            database, changed, loader.before.keys() - loader.definitions.keys()
        )
    return faults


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
