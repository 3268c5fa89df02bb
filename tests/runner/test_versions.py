"""A runner outlives an upgrade, so what an earlier version wrote and says is still read."""

import json
import socket

from schedd.runner.journal import read_journal
from schedd.runner.link import RunnerLink
from schedd.runner.protocol import AttemptResult, Live, Snapshot, Start
from schedd.system.processes import boot_id

ENDED_IN_VERSION_1 = [7, "failed", 10.0, 11.5, 3, 0.25, 4096, None, "exit status 3", "oops\n"]
RESULT = AttemptResult(
    7, "failed", 10.0, 11.5, 3, cpu=0.25, memory=4096, reason="exit status 3", tail="oops\n"
)
SNAPSHOT = Snapshot(1, [Live(Start(8, 10.0, 51, 900), "b", "db")], [RESULT], True)


def lines(*messages):
    return "".join(f"{json.dumps(message)}\n" for message in messages)


def test_a_journal_of_version_1(tmp_path):
    (tmp_path / "old.journal").write_text(
        lines(
            ["boot", [1, boot_id()]],
            ["opening", [10.0, [["a", None, 50, 900, [7]], ["b", "db", 51, 900, [8]]]]],
            ["ended", [ENDED_IN_VERSION_1]],
        )
    )
    assert read_journal(tmp_path, "old") == SNAPSHOT


def test_the_reports_of_version_1():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        snapshot = [1, [[[8, 10.0, 51, 900], "b", "db"]], [ENDED_IN_VERSION_1], True]
        theirs.sendall(lines(["snapshot", snapshot], ["ended", [ENDED_IN_VERSION_1]]).encode())
        assert RunnerLink("old", ours).receive() == [("snapshot", SNAPSHOT), ("ended", [RESULT])]
