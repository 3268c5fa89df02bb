"""Which job files differ from the stored ones, at the cost of little more than a stat of each."""

import os
from collections import Counter
from collections.abc import Collection, Set
from functools import cache
from itertools import filterfalse
from typing import NamedTuple

from schedd.config import folder
from schedd.config.folder import DEFAULTS
from schedd.config.sources import is_unchanged, unstamp
from schedd.config.trust import TrustCache
from schedd.instance import Instance
from schedd.store import definitions
from schedd.store.database import Database
from schedd.system.files import signature

_FEW_EDITS = 100  # for more, it is quicker to list the folder than to look for each


class Changes(NamedTuple):
    paths: set[str]  # of the files that are edited, broken, new or gone
    to_read: dict[str, str]  # the paths of those that are there, by file
    listing: folder.Listing | None  # unless it is sure that no file has come or gone


def find_changes(instance: Instance, database: Database, trust: TrustCache) -> Changes:
    """Raises OSError if jobs.d cannot be read."""
    jobs = str(instance.jobs)
    stored, stale = _stored_files(jobs, database, trust)
    if len(stale) <= _FEW_EDITS and not _may_have_others(jobs, stored):
        edited = {folder.job_name(path) or "": f"{jobs}/{path}" for path in sorted(stale)}
        if all(folder.files_of(instance, file) == [path] for file, path in edited.items()):
            return Changes({*edited.values()}, edited, None)
    listing = folder.scan(jobs)
    listed = {path[len(jobs) + 1 :] for path in listing.files.values()}
    paths = {f"{jobs}/{path}" for path in stale.union(stored ^ listed)}
    return Changes(paths, {file: it for file, it in listing.files.items() if it in paths}, listing)


def _stored_files(jobs: str, database: Database, trust: TrustCache) -> tuple[Set[str], set[str]]:
    """The paths in jobs.d of the stored files, and of those that fail `Loader.is_current`."""

    @cache
    def jobs_if_unchanged(rest: str) -> int:
        """The files of a folder mostly share this part of their stamps."""
        _, sources, count = unstamp(f" {rest}")
        return count if all(is_unchanged(*it, trust) for it in sources.items()) else 0

    def is_current(path: str, stamp: str | None) -> bool:
        own, _, rest = (stamp or "").partition(" ")
        return bool(own) and own == present[path] and jobs_if_unchanged(rest) == counts[path]

    paths, stamps = definitions.stamps(database, jobs)
    counts, descriptor = Counter(paths), os.open(jobs, os.O_PATH)
    try:
        present = {path: signature(path, descriptor) for path in counts}
    finally:
        os.close(descriptor)
    return counts.keys(), {
        path
        for path, stamp in zip(paths, stamps, strict=True)
        # The stamp of a file with one job and no sources is just its signature.
        if not ((stamp and stamp == present[path] and counts[path] == 1) or is_current(path, stamp))
    }


def _may_have_others(jobs: str, known: Collection[str], prefix: str = "") -> bool:
    """Whether `folder.scan`, which takes several times as long, may find a file not `known`."""
    entries = os.listdir(f"{jobs}/{prefix}")
    paths = [prefix + entry for entry in entries if entry != DEFAULTS] if prefix else entries
    for path in filterfalse(known.__contains__, paths):
        if path.lower().endswith(".toml"):
            return True
        if os.path.lexists(f"{jobs}/{path}/{DEFAULTS}"):
            is_known = any(it.startswith(f"{path}/") for it in known)
            if not is_known or _may_have_others(jobs, known, f"{path}/"):
                return True
    return False
