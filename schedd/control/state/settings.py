"""The settings that hold while no daemon is there to say."""

from schedd.config.problems import ConfigError
from schedd.config.settings import Settings, load_settings
from schedd.instance import Instance
from schedd.store.database import Database


def stored_settings(database: Database) -> Settings:
    """The last valid settings that a daemon has read."""
    return Settings(database.fact("settings", {}))


def next_settings(instance: Instance, database: Database) -> tuple[Settings, str | None]:
    """The settings that the next daemon will use, and the error in schedd.toml if it has one."""
    try:
        return load_settings(instance), None
    except ConfigError as error:
        return stored_settings(database), str(error)
