"""Many runs leave nothing behind."""

import os

import pytest

from tests.soak.harm import children, runners
from tests.soak.sizes import IS_FULL, PATIENCE, amount, total
from tests.support import is_alive, until, usage

ROUNDS = 10
RUNS_A_ROUND = 10 * amount(20, 1000)
KEEP = 500


def footprint(pids):
    return [(usage(pid, "VmRSS"), len(os.listdir(f"/proc/{pid}/fd"))) for pid in pids]


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.slow
def test_memory_descriptors_state_and_logs_stay_flat(home):
    home.write_settings(history_max_runs=KEEP)
    home.write_job(
        "job", command="echo some output", concurrency=4, log_max_size="20kB", log_keep=2
    )
    home.start()
    footprints = []
    for _ in range(ROUNDS):
        for _ in range(10):
            home.ask("enqueue", job="job", items=['{"n": 1}'] * (RUNS_A_ROUND // 10))
        until(lambda: not total(home, "job", "open"), "the round's end", PATIENCE)
        [runner] = runners(home)
        until(lambda runner=runner: not children(runner), "every process to be reaped")
        footprints.append(footprint([home.daemon.pid, runner]))
    assert total(home, "job", "succeeded") == ROUNDS * RUNS_A_ROUND
    for (memory, descriptors), (memory_now, descriptors_now) in zip(
        footprints[2], footprints[-1], strict=True
    ):
        assert memory_now - memory < 3000
        assert descriptors_now <= descriptors + 2  # a client that is leaving, and a log line
    assert all(map(is_alive, children(home.daemon.pid)))
    logs = sorted((home.instance.logs / "jobs").iterdir())
    assert [log.name for log in logs] == ["job.log", "job.log.1", "job.log.2"]
    assert all(log.stat().st_size <= 20_480 for log in logs)
    assert bytes_in(home.instance.runners) < 2_000_000
    if IS_FULL:  # an enqueued run is spared for a minute, for whoever waits for it
        until(lambda: len(home.runs("job")) == KEEP, "pruning, with nothing else going on", 120)
        assert bytes_in(home.instance.state) < 25_000_000
    print(
        f"\n(kB, descriptors) of daemon and runner after round 3: {footprints[2]}, after "
        f"{ROUNDS * RUNS_A_ROUND} runs: {footprints[-1]}; state {bytes_in(home.instance.state)} "
        f"bytes, logs {bytes_in(home.instance.logs)} bytes"
    )
