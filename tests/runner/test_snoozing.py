"""An attempt's own timeout, and the outcome "snoozed"."""

import pytest

from schedd.runner.protocol import Attempt
from tests.runner.harness import make_spec

pytestmark = pytest.mark.slow

SNOOZER = """
    class Snooze(Exception):
        __module__ = "schedd.errors"
    class Later(Snooze):
        seconds = float(%r)
    def main():
        raise Later
"""


def test_a_snooze_is_no_failure(call, runner):
    ended = call(SNOOZER % "90", worker_max_failures=1)
    assert (ended.outcome, ended.result, ended.exception) == ("snoozed", "90.0", None)
    _, last = [line.text for line in runner.log(ended.run)]
    assert last.startswith("snoozed after")
    assert last.endswith("it asks to run again in 90s")


@pytest.mark.parametrize("seconds", ["nan", "-1"])
def test_a_snooze_needs_a_duration(call, seconds):
    assert call(SNOOZER % seconds).outcome == "failed"


@pytest.mark.parametrize("keys", [{}, {"warm": "digest"}])
def test_an_attempt_has_its_own_timeout(runner, keys):
    (runner.path / "app.py").write_text("import time\ndef main(): time.sleep(600)")
    spec = make_spec(runner.path, entrypoint="app:main", timeout=500, **keys)
    attempt = Attempt(1, 1, "", None, timeout=0.3)
    runner.send("launch", {"at": None, "spec": spec, "attempts": [attempt]})
    assert runner.result(1).reason == "still running at its timeout of 0.3s"
