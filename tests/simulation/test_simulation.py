import pytest

from schedd.config.job import FILE_KEYS
from schedd.control.operation import OPERATIONS
from schedd.daemon import requests  # noqa: F401 (it registers the last of the operations)
from tests.simulation import cases
from tests.simulation.drawn_outages import OUTAGE_STEPS
from tests.simulation.kinds import KINDS, case_of
from tests.simulation.player import ClusterPlayer
from tests.simulation.shrinking import check
from tests.soak.sizes import amount

SEEDS = [(name, seed) for name, it in KINDS.items() for seed in range(amount(it.short, it.full))]


def test_each_key_is_drawn_or_cannot_affect_a_decision():
    listed = [
        *cases.DRAWN_KEYS | cases.STEP_KEYS,
        *cases.KEYS_OF_THE_PROCESS,
        *cases.KEYS_OF_ACCESS,
        *cases.DERIVED_KEYS,
        *cases.KEYS_OF_ALERTS,
        *cases.KEYS_OF_LOADING,
        *cases.KEYS_OF_EVENTS,
    ]
    assert sorted(listed) == sorted(FILE_KEYS), (
        "give a new key its place in cases.py and the models"
    )


def test_each_operation_is_drawn_or_only_reads():
    names = {operation.name for operation in OPERATIONS.values()}
    names -= cases.OPERATIONS_OF_EVENTS | cases.OPERATIONS_OF_DRAINS
    assert sorted([*cases.OPERATIONS, *cases.OPERATIONS_THAT_ONLY_READ]) == sorted(names)


def test_the_seeds_of_the_soak_reach_every_key_and_step():
    drawn = [case_of(name, seed) for name, kind in KINDS.items() for seed in range(kind.full // 3)]
    steps = [step for case in drawn for step in case.steps]
    written = {key for step in steps if step[1] == "write" for key in step[3]}
    assert written == {*cases.DRAWN_KEYS, *cases.DERIVED_KEYS, *cases.KEYS_OF_ALERTS}
    wanted = {*cases.STEPS, *cases.SINGLE_HOST_STEPS, *cases.CLUSTER_STEPS, *OUTAGE_STEPS}
    assert {step for each in cases.OPERATIONS.values() for step in each} <= wanted
    wanted |= {"back_up", "restore", "crash_in_bulk", "set_defaults", "write_alike", "drain"}
    assert wanted <= {step[1] for step in steps} <= set(dir(ClusterPlayer))


@pytest.mark.slow
@pytest.mark.timeout(1800)  # shrinking a failure takes minutes
@pytest.mark.parametrize(("kind", "seed"), SEEDS)
def test_a_drawn_case_keeps_the_promises(kind, seed, server):
    """Each seed is a test, so that its number is shown however it fails."""
    replay = f"python -m tests.simulation {kind} {seed}"
    try:
        check(case_of(kind, seed), server)
    except BaseException as error:  # a time limit too
        error.add_note(f"To play this seed again: {replay}")
        raise
