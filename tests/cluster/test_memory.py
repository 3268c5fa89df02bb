"""What schedd keeps in Redis is bounded in bytes, and a full Redis drains."""

import json
from collections import Counter

import pytest

from tests.cluster.group import await_sent, cluster_of
from tests.cluster.servers import PREFIX
from tests.support import until

pytestmark = pytest.mark.slow
MAXMEMORY = 32 * 2**20
FILLER = "x" * 500_000


@pytest.fixture
def server(group):
    return group.server(f"maxmemory {MAXMEMORY}", "appendonly no")


def size_of(server, key):
    return server.client.memory_usage(PREFIX + key, samples=0) or 0


def enqueue_large_results(group, origin, runner, count):
    for host in (origin, runner):
        group.echo_job("large", [host], "large", worker="warm", enabled=host is runner)
    origin.ask("pause", job="large")
    origin.ask("enqueue", job="large", items=[str(number) for number in range(count)])
    await_sent(origin)


def test_large_results_all_reach_their_origin_and_do_not_fill_redis(group, server):
    a, b = group.add(server.url), group.add(server.url)
    group.start()
    enqueue_large_results(group, a, b, 70)
    b.ask("resume", job="large")
    assert {len(run.result) for run in a.wait_for("large", "succeeded", count=70)} == {500_002}
    for _ in range(70):
        b.ask("trigger", job="large")
    b.wait_for("large", "succeeded", count=140)
    await_sent(b)
    assert size_of(server, "events") < MAXMEMORY / 3


def test_the_mailbox_of_an_absent_host_is_bounded_and_it_notices(group, server):
    a, b = (group.add(server.url, lease=6) for _ in range(2))
    group.start()
    enqueue_large_results(group, a, b, 70)
    a.stop()
    b.ask("resume", job="large")
    b.wait_for("large", "succeeded", count=70)
    await_sent(b)
    assert server.client.info("memory")["used_memory"] < MAXMEMORY * 0.75
    a.start()
    states = Counter(run.state for run in a.wait_for("large", count=70))
    assert states.keys() == {"succeeded", "skipped"} and "away too long" in a.stderr()
    assert len(group.echoed("large")) == 70


def test_a_stream_that_an_earlier_release_left_full_is_trimmed(group, server):
    server.client.config_set("maxmemory", 0)
    for _ in range(70):
        server.client.xadd(PREFIX + "events", {"ended": "x" * 500_000, "host": "gone"})
    server.client.config_set("maxmemory", MAXMEMORY)
    host = group.add(server.url)
    group.start()
    group.job("mail")
    assert host.result(host.enqueue("mail"))["state"] == "succeeded"
    assert size_of(server, "events") < MAXMEMORY / 3 and "away too long" not in host.stderr()


def test_a_full_redis_drains_while_new_runs_wait_on_their_host(group, server):
    host = group.add(server.url)
    group.start()
    group.echo_job("bulk", worker="warm")
    group.job("tick", schedule="every 1s")
    host.ask("pause", job="bulk")
    for number in range(90):
        host.enqueue("bulk", f"{number} {FILLER}", key=str(number) if number % 2 else None)
    until(lambda: any("Redis is full" in it for it in cluster_of(host)["warnings"]))
    await_sent(host)
    assert server.client.hlen(PREFIX + "runs:bulk") < 70
    group.starts("tick", len(group.starts("tick")) + 2)
    host.ask("resume", job="bulk")
    # Reading the large results again and again would take the CPU from the daemon.
    left = "SELECT 1 FROM totals WHERE job = 'bulk' AND kind = 'open' AND count"
    until(lambda: not host.rows(left), "the queue to drain", timeout=120)
    ended = host.wait_for("bulk", "succeeded", count=90)
    assert [int(json.loads(run.result).split()[0]) for run in ended] == list(range(90))
    assert len(group.echoed("bulk")) == 90
