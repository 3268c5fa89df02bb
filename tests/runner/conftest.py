import pytest

from tests.runner.harness import Driver


@pytest.fixture
def runner(scratch):
    driver = Driver(scratch)
    driver.find_pid()
    yield driver
    driver.close()
    assert "Traceback" not in driver.errors()
