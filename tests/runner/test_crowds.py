"""Many launches for one slot: how many may wait, and when their interpreters exit."""

import json
import subprocess
import sys
import time

import pytest

from schedd.runner.journal import journal_path
from schedd.system.shortage import spare_memory
from tests.runner.harness import make_spec

# Prints how many of six forks wait for a far slot, and the outcomes of six more at a near one.
WITH_LITTLE_MEMORY = """
import json, sys, time
from schedd.runner import foreground, gates, protocol
spec, spare = json.loads(sys.argv[1])
gates._LARGE_ALWAYS, gates.spare_memory = 2, lambda: spare
owner, results = foreground._Foreground(None, None), []
owner.ended = results.extend
for lead, runs in (1000, range(6)), (0.3, range(6, 12)):
    for run in runs:
        owner._gates.add(time.time() + lead, spec, [protocol.Attempt(run, 1, "", None)])
    while owner._gates._arming:
        owner._loop.turn()
    if lead == 1000:
        print(len(owner._host.children))
while len(results) < 6:
    owner._loop.turn()
print(*{result.outcome for result in results})
"""


@pytest.mark.parametrize(("megabytes", "waiting"), [(0, 2), (128, 4), (1024, 6)])
def test_large_processes_wait_only_while_memory_is_spare(scratch, megabytes, waiting):
    arguments = json.dumps([make_spec(scratch, argv=["true"]), megabytes << 20])
    said = subprocess.check_output([sys.executable, "-c", WITH_LITTLE_MEMORY, arguments], text=True)
    assert said.split() == [str(waiting), "succeeded"]


def test_spare_memory_is_part_of_the_hosts():
    with open("/proc/meminfo") as file:
        total = int(file.readline().split()[1]) * 1024
    assert 0 <= spare_memory() < total


def test_an_interpreter_exits_after_the_crowd_has_started(runner):
    (runner.path / "app.py").write_text(
        "import atexit, time\n"
        "def main(run):\n"
        "    atexit.register(lambda: print(time.time()))\n"
        "    return 7\n"
    )
    at = time.time() + 1
    run = runner.launch(entrypoint="app:main", at=at)
    for _ in range(100):
        runner.launch(script=":", job="other", at=at)
    assert (runner.result(run).outcome, runner.result(run).result) == ("succeeded", "7")
    with open(journal_path(runner.folder, runner.link.id)) as journal:
        openings = [payload[1] for kind, payload in map(json.loads, journal) if kind == "opening"]
    together = min(len(gates) for gates in openings if any(gate[4] == [run] for gate in gates))
    assert float(runner.output(run)) >= at + 0.0005 * (together - 1)
