"""Five daemons share 10,000 slots while hosts, the network and Redis fail in turn."""

import random
import signal
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from itertools import cycle

import pytest

from schedd.lifecycle import FINAL
from tests.cluster.group import new_group
from tests.soak.sizes import PATIENCE, amount, size
from tests.support import lines_of, until

JOBS, SECONDS, LEASE = size(4, 40), amount(40, 250), 6
POLICIES = [{"overlap": "allow", "catch_up": "all"}, {}, {"overlap": "wait", "catch_up": "none"}]


class Mishaps:
    """Hosts a to c reach Redis through proxies, and d and e ask Sentinel for it."""

    def __init__(self, group):
        self.group, self.random, self.done = group, random.Random(5), Counter()
        self.primary = group.server("repl-diskless-sync-delay 0")
        self.replica = group.server(f"replicaof 127.0.0.1 {self.primary.port}", name="replica")
        watch = f"sentinel monitor main 127.0.0.1 {self.primary.port} 1"
        patience = "sentinel down-after-milliseconds main 600000"
        self.sentinel = group.server(watch, patience, name="sentinel", is_sentinel=True)
        self.proxies = [group.proxy(self.primary) for _ in range(3)]
        for proxy in self.proxies:
            group.add(proxy.url, lease=LEASE)
        for _ in range(2):
            address = f"127.0.0.1:{self.sentinel.port}"
            group.add(sentinels=[address], sentinel_service="main", lease=LEASE)

    def last_a_while(self):
        """Sometimes within the lease, and sometimes past it."""
        time.sleep(self.random.choice([0.5, 2, LEASE + 1]))

    def kill(self):
        host = self.random.choice(self.group.hosts)
        host.stop(signal.SIGKILL)
        self.last_a_while()
        host.start()

    def freeze(self):
        host = self.random.choice(self.group.hosts)
        host.daemon.send_signal(signal.SIGSTOP)
        self.last_a_while()
        host.daemon.send_signal(signal.SIGCONT)

    def cut(self, mode="cut"):
        proxies = self.random.sample(self.proxies, 2)
        for proxy in proxies:
            proxy.mode = mode
        self.last_a_while()
        for proxy in proxies:
            proxy.mode = "open"

    def lose_replies(self):
        self.cut("lossy")

    def restart_redis(self):
        self.primary.kill()
        self.last_a_while()
        self.primary.start()

    def fail_over(self):
        """The replica is let catch up first: the promise is for a Redis that keeps its writes."""
        old, new, sentinel = self.primary.client, self.replica.client, self.sentinel.client

        def offset(server):
            return server.info("replication")["master_repl_offset"]

        def is_known():
            return [
                it for it in sentinel.sentinel_slaves("main") if it["master-link-status"] == "ok"
            ]

        until(lambda: new.info("replication")["master_link_status"] == "up" and is_known(), "", 60)
        old.execute_command("CLIENT", "PAUSE", 60_000, "WRITE")
        until(lambda: offset(new) == offset(old), "the replica")
        self.primary.kill()
        for option, value in [("down-after-milliseconds", 1500), ("failover-timeout", 3000)]:
            sentinel.execute_command("SENTINEL", "SET", "main", option, value)
        # After each stall of two seconds, Sentinel does nothing for thirty.
        promoted = self.replica.port
        until(lambda: sentinel.sentinel_master("main")["port"] == promoted, "a failover", PATIENCE)
        self.primary = self.replica
        for proxy in self.proxies:
            proxy.target = self.primary.port


@pytest.mark.slow
@pytest.mark.timeout(SECONDS + 3 * PATIENCE)
def test_no_slot_twice_and_every_slot_accounted_for():
    with new_group() as group:
        mishaps = Mishaps(group)
        group.start()
        first = int(time.time()) + 12
        window = [datetime.fromtimestamp(at, UTC) for at in (first, first + SECONDS - 1)]
        slots = {"schedule": "every 1s", "start_at": window[0], "end_at": window[1]}
        jobs = [f"job{number}" for number in range(JOBS)]
        for job, policy in zip(jobs, cycle(POLICIES), strict=False):
            for host in group:
                command = f"echo $SCHEDD_SLOT >> {group.path}/{job}.slots"
                host.write_job(job, command=command, **slots, **policy)
        group.echo_job("queue", worker="warm", concurrency=3, retries=5, retry_delay=0)
        assert time.time() < first, "the jobs were loaded too late for the test to be valid"
        until(lambda: time.time() > first)

        usual = [mishaps.kill, mishaps.freeze, mishaps.cut, mishaps.lose_replies]
        usual.append(mishaps.restart_redis)
        plan = [*usual * amount(1, 5), mishaps.fail_over, *usual * amount(0, 20)]
        enqueued = []
        for mishap in plan:
            if mishaps.done["fail_over"] and time.time() > first + SECONDS:
                break
            for host in group:
                items = [str(len(enqueued) * 20 + number) for number in range(20)]
                enqueued.append((host, host.ask("enqueue", job="queue", items=items)["first"]))
            mishap()
            mishaps.done[mishap.__name__] += 1
        until(lambda: time.time() > first + SECONDS, timeout=SECONDS)

        for host, run in enqueued:
            request = {"first": run, "count": 20, "timeout": 5}
            runs = until(lambda h=host, r=request: h.ask("wait", **r)["runs"], "", PATIENCE)
            assert [it["state"] for it in runs] == ["succeeded"] * 20
        echoed = group.echoed("queue")
        assert set(echoed) == set(map(str, range(20 * len(enqueued))))

        fates = Counter()
        for job in jobs:
            fates += check(group, job)
        assert sum(proxy.replies_lost for proxy in mishaps.proxies)
        assert not any("has lost writes" in host.stderr() for host in group)
        print(f"\n{dict(mishaps.done)}\nslots: {dict(fates)}")
        print(f"enqueued: {len(set(echoed))}, started again: {len(echoed) - len(set(echoed))}")


def check(group, job):
    def counts(host):
        counted = Counter()
        for run in host.runs(job, *FINAL):
            counted[run.state] += run.count
        return counted

    def agree():
        each = [counts(host) for host in group]
        return each[0].total() == SECONDS and all(it == each[0] for it in each)

    with suppress(pytest.fail.Exception):
        until(agree, timeout=60)
    assert agree(), "\n".join(
        f"{host.name}: {run}"
        for host in group
        for run in host.runs(job)
        if run.state != "succeeded"
    )
    lines = lines_of(group.path / f"{job}.slots")
    started = [int(datetime.fromisoformat(line).timestamp()) for line in lines]
    assert len(set(started)) == len(started), f"a slot of {job} started twice"
    for host in group:
        succeeded = {run.slot for run in host.runs(job, "succeeded")}
        cut_short = {run.slot for run in host.runs(job, "failed", "lost")}
        assert succeeded <= set(started) <= succeeded | cut_short
    return counts(group[0])
