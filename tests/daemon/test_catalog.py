"""The daemon's record of which jobs are in force."""

from contextlib import closing

from schedd.config.loader import read_file
from schedd.config.settings import Settings
from schedd.daemon.catalog import Catalog
from schedd.engine.api import Engine
from schedd.store import definitions
from schedd.store.database import Database
from schedd.store.runs import RunStore


def test_a_job_is_in_force_from_the_turn_in_which_the_engine_hears_of_it(home):
    home.write_job("a", command="true", schedule="every 1s")
    settings, read_at = Settings({}), 1_900_000_000.5
    with closing(Database.in_memory()) as database:
        catalog, engine = Catalog(database), Engine(RunStore(database), settings, [], read_at, 0.0)
        catalog.loader.apply(read_file(f"{home.instance.jobs}/a.toml", settings, {}, ""), read_at)
        engine.advance(read_at + 2, 2.0)
        catalog.publish(engine, settings)
        assert definitions.get(database, "a").since == engine.job_state("a").cursor == read_at + 2
