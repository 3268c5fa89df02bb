import textwrap

import pytest

from tests.runner.harness import Driver


@pytest.fixture
def runner(scratch):
    driver = Driver(scratch)
    driver.find_pid()
    yield driver
    driver.close()
    assert "Traceback" not in driver.errors()


@pytest.fixture(params=["fresh", "warm", "shared"])
def call(request, runner):
    def call(source, entrypoint="app:main", **keys):
        (runner.path / "app.py").write_text(textwrap.dedent(source))
        if request.param != "fresh":
            keys["warm"] = "digest"
        if request.param == "shared":
            keys["per_worker"] = 2
        return runner.run(entrypoint=entrypoint, **keys)

    return call
