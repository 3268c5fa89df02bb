import signal

import pytest

from tests.postgres import new_postgres


@pytest.mark.slow
def test_the_server_keeps_its_rows_through_a_stop_and_a_crash():
    with new_postgres() as server:
        server.rows("CREATE TABLE stops (signal text)")
        for how in (signal.SIGINT, signal.SIGQUIT):
            server.rows(f"INSERT INTO stops VALUES ('{how.name}')")
            server.stop(how)
            with pytest.raises(AssertionError, match="connection to server"):
                server.rows("SELECT 1")
            server.start()
        assert server.rows("SELECT * FROM stops") == [("SIGINT",), ("SIGQUIT",)]
