"""`per_worker` and `worker = "forked"` in a job's file."""

import pytest

from schedd.config.problems import ConfigError
from tests.config.test_keys import build

WARM = 'entrypoint = "a:b"\nworker = "warm"\n'


def test_concurrency_is_per_worker_unless_it_is_set():
    assert build(f"{WARM}per_worker = 50").concurrency == 50
    assert build(f"{WARM}per_worker = 50\nconcurrency = 1").concurrency == 1


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ('entrypoint = "a:b"\nper_worker = 2', "per_worker: only a warm worker has it"),
        ('entrypoint = "a:b"\nworker = "forked"\nper_worker = 2', "only a warm worker"),
        ('worker = "forked"', "only an entrypoint can be forked"),
    ],
)
def test_keys_that_do_not_go_together(lines, problem):
    with pytest.raises(ConfigError, match=problem):
        build(lines)
