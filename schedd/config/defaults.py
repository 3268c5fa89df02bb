"""The `_defaults.toml` of a sub-folder: job keys that hold for the files below it."""

from typing import Any, cast

from schedd.config import rules
from schedd.config.folder import DEFAULTS
from schedd.config.job import FILE_KEYS, Job
from schedd.config.problems import ConfigError
from schedd.config.record import read_table
from schedd.config.settings import Settings, unknown_channels
from schedd.config.sources import Sources
from schedd.config.tomlfile import parse_toml


def settings_in(folder: str, depth: int, settings: Settings, sources: Sources) -> Settings:
    """The settings with the defaults of a folder and those above it.

    `depth` is how far the folder lies below jobs.d. Raises the ConfigError of a defaults file.
    """
    if not depth:
        return settings
    cache, key = {} if sources.trust is None else sources.trust, ("defaults", folder)
    found: Settings | ConfigError
    if key not in cache:
        own = Sources(sources.trust, sources.guard)
        try:
            outer = settings_in(folder.rpartition("/")[0], depth - 1, settings, own)
            values = rules.over_defaults(_read(folder, settings, own), outer.defaults)
            found = Settings(settings.values | {"defaults": values})
        except ConfigError as error:
            found = error
        cache[key] = found, own.signatures
    found, signatures = cast("tuple[Settings | ConfigError, dict[str, str]]", cache[key])
    sources.signatures |= signatures
    if isinstance(found, ConfigError):
        raise found.with_traceback(None)
    return found


def _read(folder: str, settings: Settings, sources: Sources) -> dict[str, Any]:
    path = f"{folder}/{DEFAULTS}"
    text = sources.text(path)
    table = parse_toml(path, text)
    per_job = [name for name in table if name in FILE_KEYS and FILE_KEYS[name].per_job]
    problems = rules.misplaced_keys(text, table)
    problems += [f"{name}: cannot be a folder's default. Set it in a job file" for name in per_job]
    rest = {name: value for name, value in table.items() if name not in per_job}
    values = read_table(Job.KEYS, rest, folder, problems)
    problems += unknown_channels(values.get("notify", []), settings.channels)
    if problems:
        raise ConfigError(path, problems, disables=values.get("enabled") is False)
    return values
