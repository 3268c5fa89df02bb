"""Which job files differ from the stored ones, at the cost of little more than a stat of each."""

import os
from collections.abc import Collection
from functools import cache

from schedd.config.folder import DEFAULTS
from schedd.config.sources import is_unchanged, unstamp
from schedd.config.trust import TrustCache
from schedd.store import definitions
from schedd.store.database import Database
from schedd.system.files import signature


def stored_files(jobs: str, database: Database, trust: TrustCache) -> tuple[set[str], set[str]]:
    """The paths in jobs.d of the stored files, and of those that fail `Loader.is_current`."""

    @cache
    def jobs_if_unchanged(rest: str) -> int:
        """The files of a folder mostly share this part of their stamps."""
        _, sources, count = unstamp(f" {rest}")
        return count if all(is_unchanged(*it, trust) for it in sources.items()) else 0

    stamps, stale = definitions.stamps(database, jobs), set()
    folder = os.open(jobs, os.O_PATH)
    try:
        for (path, stamp), count in stamps.items():
            own, _, rest = stamp.partition(" ")
            if not own or own != signature(path, folder) or jobs_if_unchanged(rest) != count:
                stale.add(path)
    finally:
        os.close(folder)
    return {path for path, _ in stamps}, stale


def may_have_others(jobs: str, known: Collection[str], prefix: str = "") -> bool:
    """Whether `folder.scan`, which takes several times as long, may find a file not `known`."""
    entries = {prefix + entry for entry in os.listdir(f"{jobs}/{prefix}")}
    for path in entries.difference(known, [prefix and prefix + DEFAULTS]):
        if path.lower().endswith(".toml"):
            return True
        if os.path.lexists(f"{jobs}/{path}/{DEFAULTS}"):
            is_known = any(it.startswith(f"{path}/") for it in known)
            if not is_known or may_have_others(jobs, known, f"{path}/"):
                return True
    return False
