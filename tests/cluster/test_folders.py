"""Jobs in sub-folders, and instances, on several hosts."""

import pytest

from tests.daemon.helpers import source
from tests.support import lines_of, until, write_tree


@pytest.mark.slow
def test_slots_flows_and_keys_of_such_names_are_shared_and_kept_apart(group, server):
    out = group.path / "out"
    say = f'echo "$SCHEDD_JOB $SCHEDD_SLOT" >> {out}'
    files = {
        "a.toml": source(say),
        "a/_defaults.toml": "",
        "a/b.toml": source(say),
        "a/etl.toml": f'instances = ["p", "q"]\nschedule = "every 2s"\n[steps.one]\n{source(say)}',
        "a/mail.toml": source(say, instances=["p"], depends_on="etl"),
    }
    one, other = group.add(server.url, lease=60), group.add(server.url, lease=60)
    for host in group:
        write_tree(host.instance.jobs, files)
    group.start()

    def runs_of(job):
        return [line for line in lines_of(out) if line.startswith(f"{job} ")]

    one.result(one.enqueue("a", key="b/1"))
    other.result(other.enqueue("a/b", key="1"))
    assert (len(runs_of("a")), len(runs_of("a/b"))) == (1, 1)
    one.result(one.enqueue("a/b", key="1"))
    assert len(runs_of("a/b")) == 1

    scheduled = "a/etl@p:one", "a/etl@q:one", "a/mail@p"
    until(lambda: all(len(runs_of(job)) >= 2 for job in scheduled), "two slots of each", 60)
    assert all(len(lines := runs_of(job)) == len(set(lines)) for job in scheduled)
