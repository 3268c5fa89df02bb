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
    trust: TrustCache = {}
    if only is not None and len(paths := folder.files_of(instance, only)) == 1:
        alone = _read(database, only, paths[0], settings, trust)
        if not {"depends_on", "spread"} & json.loads(alone.keys or "{}").keys():
            reader.assume(database, [replace(alone, conflict=None)], [])
            return faults
    try:
        listing = folder.scan(instance.jobs)
    except OSError as error:
        return [*faults, f"cannot read {instance.jobs}: {error.strerror}"]

    signatures = reader.signatures(database)
    same_settings = json.loads(json.dumps(settings.values)) == stored_settings
    changed = [
        _read(database, name, path, settings, trust)
        for name, path in listing.files.items()
        if not same_settings or signatures.get(name) != signature(path)
    ]
    for name, why in listing.clashes.items():
        stored = _stored(database, name, f"{instance.jobs}/{name}.toml")
        changed.append(replace(stored, error=f"{instance.jobs}: {why}"))
    removed = signatures.keys() - listing.files.keys() - listing.clashes.keys()
    if changed or removed:
        reader.assume(database, changed, removed)
        _relate(database)
    return faults


def _stored(database: Database, name: str, path: str) -> Definition:
    return definitions.get(database, name) or Definition(name, path, "", 0.0)


def _read(
    database: Database, name: str, path: str, settings: Settings, trust: TrustCache
) -> Definition:
    from schedd.config.load import load_job

    stored = _stored(database, name, path)
    try:
        keys = json.dumps(load_job(path, settings, cache=trust).values)
    except ConfigError as error:
        if stored.keys and error.disables:
            stored.keys = json.dumps(json.loads(stored.keys) | {"enabled": False})
        return replace(stored, error=str(error))
    return replace(stored, path=path, keys=keys, error=None)


def _relate(database: Database) -> None:
    from schedd.config.relations import relation_problems

    stored = [each for each in definitions.every(database) if each.keys]
    problems = relation_problems(
        {each.name: Job(each.name, each.path, json.loads(each.keys or "")) for each in stored}
    )
    for each in stored:
        if each.conflict != problems.get(each.name):
            definitions.set_conflict(database, each.name, problems.get(each.name))
