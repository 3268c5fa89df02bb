"""What a cluster's hosts keep on their disks."""

import pytest

from tests.store.test_erasing import holders
from tests.support import until


@pytest.mark.slow
def test_data_leaves_the_files_of_every_host(group, server):
    taker, worker = group.add(server.url), group.add(server.url)
    group.start()
    group.define("a", [worker], command="true")
    until(lambda: "a" in taker.ask("status")["cluster"]["differing"])
    first = taker.ask("enqueue", job="a", items=['"s3cr3t"'] * 200)["first"]
    assert holders(taker.path)
    until(
        lambda: not taker.ask("wait", first=first, count=200, timeout=5)["unfinished"], timeout=90
    )
    until(lambda: not holders(taker.path) and not holders(worker.path))


@pytest.mark.slow
def test_a_restored_host_repeats_no_slot(group, server):
    host = group.add(server.url, lease=6)  # a permit that it has as it stops lasts that long
    group.start()
    group.job("a", schedule="every 1s", catch_up="all")
    group.starts("a", at_least=1)
    host.run("backup", group.path / "copy")
    group.starts("a", at_least=len(group.starts("a")) + 2)
    host.stop()
    until(lambda: host.run("restore", group.path / "copy", status=None).returncode == 0)
    before = len(group.starts("a"))
    group.start()
    slots = [start.slot for start in group.starts("a", at_least=before + 3)]
    assert len(slots) == len(set(slots))
