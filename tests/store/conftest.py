from contextlib import closing

import pytest

from schedd.store.database import Database
from schedd.store.ledger import Ledger


@pytest.fixture
def ledger(tmp_path):
    with closing(Database(tmp_path / "schedd.db", writer=True)) as database:
        yield Ledger(database)
