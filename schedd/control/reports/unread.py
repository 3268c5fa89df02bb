"""Changes to the job files that no daemon has read yet."""

import json
from dataclasses import replace

from schedd.config import folder
from schedd.config.job import Job
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings, load_settings
from schedd.config.trust import TrustCache
from schedd.instance import Instance
from schedd.model import Definition
from schedd.runner.files import signature
from schedd.store import definitions, reader
from schedd.store.database import Database


def read_files(instance: Instance, database: Database, only: str | None) -> list[str]:
    """Make `database` show the files as they stand. Returns what is wrong besides the jobs."""
    faults = []
    stored_settings = database.fact("settings", {})
    try:
        settings = load_settings(instance)
    except ConfigError as error:
        settings = Settings(stored_settings)
        faults.append(str(error))
    try:
        listing = folder.scan(instance.jobs)
    except OSError as error:
        return [*faults, f"cannot read {instance.jobs}: {error.strerror}"]

    signatures = reader.signatures(database)
    same_settings = json.loads(json.dumps(settings.values)) == stored_settings
    trust: TrustCache = {}

    def read(name: str, path: str) -> Definition:
        from schedd.config.load import load_job

        old = definitions.get(database, name) or Definition(name, path, "", 0.0)
        if name in listing.clashes:
            return replace(old, error=f"{instance.jobs}: {listing.clashes[name]}")
        try:
            keys = json.dumps(load_job(path, settings, cache=trust).values)
        except ConfigError as error:
            if old.keys and error.disables:
                old.keys = json.dumps(json.loads(old.keys) | {"enabled": False})
            return replace(old, error=str(error))
        return replace(old, path=path, keys=keys, error=None)

    paths = listing.files | {name: f"{instance.jobs}/{name}.toml" for name in listing.clashes}
    if only is not None and only in paths:
        alone = read(only, paths[only])
        if not {"depends_on", "spread"} & json.loads(alone.keys or "{}").keys():
            reader.assume(database, [replace(alone, conflict=None)], [])
            return faults
    changed = [
        read(name, path)
        for name, path in paths.items()
        if not same_settings or name in listing.clashes or signatures.get(name) != signature(path)
    ]
    removed = signatures.keys() - paths.keys()
    if changed or removed:
        reader.assume(database, changed, removed)
        _relate(database)
    return faults


def _relate(database: Database) -> None:
    from schedd.config.relations import relation_problems

    stored = [each for each in definitions.every(database) if each.keys]
    problems = relation_problems(
        {each.name: Job(each.name, each.path, json.loads(each.keys or "")) for each in stored}
    )
    for each in stored:
        if each.conflict != problems.get(each.name):
            definitions.set_conflict(database, each.name, problems.get(each.name))
