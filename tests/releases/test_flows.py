"""Flows that a release left half done, on one host and on two. See `record_flows.py`."""

import pytest

from schedd import Client
from tests.releases.record_busy import FAR
from tests.releases.recordings import FOLDER, load_cluster, load_home
from tests.support import lines_of, until

pytestmark = pytest.mark.slow


def recordings(pattern):
    return pytest.mark.parametrize("source", sorted(FOLDER.glob(pattern)), ids=lambda it: it.name)


def finish_the_work(host, folder):
    def trace(job):
        return [line.strip() for line in lines_of(folder / f"{job}.trace")]

    actions = [entry["action"] for entry in host.json("audit")]
    assert {"at", "backfill", "drain", "pause"} <= set(actions)
    assert [run.due for run in host.runs("@at", "waiting")] == [FAR]
    assert host.run("run-once", "sales/sync@eu").stdout == "sales eu\n"

    assert trace("filled") == []
    host.run("undrain")
    host.wait_for("filled", "succeeded", count=3)
    assert trace("filled") == sorted(set(trace("filled")))

    [publish] = host.runs("approved:publish")
    host.run("approve", publish.id)
    host.wait_for("approved", "succeeded")
    inputs = {"data": {"region": "eu"}, "results": {"list": [1, 2, 3], "each": [10, 20, 30]}}
    assert host.json("history", "approved:publish")[0]["result"] == inputs
    assert (trace("each"), trace("note")) == (["1", "2", "3"], ["kept"])

    (folder / "go").touch()
    host.run("retry", "failed")
    host.wait_for("failed", "succeeded")
    assert trace("picky") == ["1", "2", "3", "2"]
    assert len(trace("numbers")) == len(trace("last")) == 1

    with Client(host.path) as client:
        client.enqueue("options", "unique", unique=True)
        client.enqueue("options", "last")
        client.resume("options")
    until(lambda: '1 "last"' in trace("options"), "the queue to drain")
    assert trace("options") == ['1 "unique"', '1 "keyed"', '1 "last"']


@recordings("*-flows")
def test_on_one_host(home, source):
    load_home(source, home)
    home.start()
    finish_the_work(home, home.path)


@recordings("*-flows-cluster")
def test_in_a_cluster(group, server, source):
    load_cluster(source, group, server)
    group.start()
    finish_the_work(group[0], group.path)
