"""Reaching Redis, and what happens when it refuses, forgets, or has another time."""

import subprocess
import sys
import time

import pytest

from tests.cluster.group import await_accounts, cluster_of, fault_of
from tests.cluster.servers import PREFIX, free_port
from tests.support import need_program, until

pytestmark = pytest.mark.slow
PASSWORD = "s3cret/pass@word"
IN_URL = "s3cret%2Fpass%40word"

# The daemon, with a wall clock that is off by the number of seconds in a file.
SKEWED = """
import os, sys, time
path, true_time = sys.argv.pop(1), time.time
time.time = lambda: true_time() + float(os.readlink(path))
from schedd.cli import main
main()
"""


def works(group, host):
    group.job("proof", on=[host])
    return host.result(host.enqueue("proof"))["state"] == "succeeded"


def all_that_it_says(host):
    commands = [["status"], ["status", "--json"], ["check"], ["history"]]
    outputs = [host.run(*command, status=None) for command in commands]
    said = [it.stdout + it.stderr for it in outputs]
    return "".join([*said, host.stderr(), host.instance.daemon_log.read_text()])


def test_passwords_log_in_and_are_never_shown(group):
    server = group.server(f"requirepass {PASSWORD}")
    address, file = f"127.0.0.1:{server.port}", group.path / "password"
    file.write_text(f"\ufeff{PASSWORD}-old\r\n")
    from_url = group.add(f"redis://:{IN_URL}@{address}")
    from_file = group.add(server.url, password_file=str(file))
    wrong = group.add(f"redis://nobody:{IN_URL}@{address}")
    group.each(lambda host: host.start())
    for host in (from_file, wrong):
        fault_of(host, "Redis refuses this host")
    file.write_text(f"\ufeff{PASSWORD}\r\n")  # read anew for each connection
    assert works(group, from_url) and works(group, from_file)
    server.kill()
    fault_of(from_url, "Redis is out of reach")
    assert "s3cret" not in "".join(group.each(all_that_it_says))


def test_the_documented_acl_is_enough_and_a_unix_socket_works(group):
    path = group.path / "redis.sock"
    server = group.server(f"unixsocket {path}")
    rights = "on >word ~schedd:* +@all -@dangerous +info"
    server.client.execute_command("ACL", "SETUSER", "schedd", *rights.split())
    host = group.add(f"unix://schedd:word@{path}")
    group.start()
    assert works(group, host)


def test_tls_checks_the_certificate_and_its_name(group):
    need_program("openssl", "openssl")
    key, certificate, port = group.path / "key.pem", group.path / "certificate.pem", free_port()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    files = "-keyout", key, "-out", certificate
    subprocess.run(["openssl", *request.split(), "subjectAltName=IP:127.0.0.1", *files], check=True)
    files = f"tls-cert-file {certificate}", f"tls-key-file {key}"
    group.server(f"tls-port {port}", *files, "tls-auth-clients no")
    good = group.add(f"rediss://127.0.0.1:{port}", tls_ca_file=str(certificate))
    untrusting = group.add(f"rediss://127.0.0.1:{port}")
    misnamed = group.add(f"rediss://localhost:{port}", tls_ca_file=str(certificate))
    group.each(lambda host: host.start())
    assert works(group, good)
    fault_of(untrusting, "certificate verify failed")
    fault_of(misnamed, "mismatch")


def test_an_error_is_no_claim_and_no_run(group, server):
    host = group.add(server.url)
    group.start()
    group.job("tick", schedule="every 1s", catch_up="all", overlap="allow")
    first, nowhere = group.starts("tick", 1)[0].slot, group.proxy(server)
    nowhere.mode = "cut"
    for refuse, relent, words in [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "maxmemory"),
        (f"REPLICAOF 127.0.0.1 {nowhere.port}", "REPLICAOF NO ONE", "read only"),
        ("ACL SETUSER default -@scripting", "ACL SETUSER default +@all", "no permissions"),
    ]:
        server.client.execute_command(*refuse.split())
        assert fault_of(host, words).startswith("Redis refuses this host")
        since = time.time()
        until(lambda: any(run.count >= 3 for run in host.runs("tick", "missed")))
        assert all(start.slot < since + 1 for start in group.starts("tick"))
        server.client.execute_command(*relent.split())
        await_accounts([host], "tick", first, int(time.time()))
    slots = [start.slot for start in group.starts("tick")]
    assert len(set(slots)) == len(slots) and not host.runs("tick", "missed")


def test_status_reports_a_server_that_may_drop_writes(group):
    server = group.server("appendonly no", "maxmemory 1gb", "maxmemory-policy allkeys-lru")
    host = group.add(server.url)
    group.start()
    status = " ".join(host.run("status").stdout.split())
    assert "set appendonly yes" in status and "set maxmemory-policy noeviction" in status


def test_when_redis_loses_everything(group, server):
    """Enqueued runs and pauses come back from the hosts. What only Redis knew does not."""
    a, b = group.add(server.url), group.add(server.url)
    group.start()
    group.job("mail", concurrency=3)
    group.job("long", group.gate())
    a.ask("pause", job="mail")
    runs = [(host, host.enqueue("mail", f"{host.name}{n}")) for host in group for n in range(3)]
    server.client.xadd(PREFIX + "inbox", {"job": "mail", "data": '"only in Redis"'})
    a.ask("trigger", job="long")
    until(lambda: server.client.hlen(PREFIX + "runs:mail") == 7 and group.starts("long"))
    server.client.flushall()

    until(lambda: server.client.hlen(PREFIX + "runs:mail") == 6)
    assert all("has lost writes" in host.stderr() for host in group)
    assert server.client.hkeys(PREFIX + "pauses") == ["mail"] and not group.starts("mail")
    assert server.client.hkeys(PREFIX + "room") == ["job/long"]
    b.ask("resume", job="mail")
    assert {host.result(run)["state"] for host, run in runs} == {"succeeded"}
    assert len(group.starts("mail")) == 6


def test_a_forgotten_claim_lets_only_a_host_that_had_not_asked_run_the_slot_again(group, server):
    a, b, away = (group.add(server.url) for _ in range(3))
    group.start()
    group.job("tick", schedule="every 1s", catch_up="all", overlap="allow")
    away.stop()
    since = int(time.time()) + 2
    await_accounts([a, b], "tick", since, since + 1)
    for host in (a, b):
        host.stop()
    server.client.flushall()
    away.start()
    await_accounts([away], "tick", since, since + 1)
    group.start([a, b])
    await_accounts([a, b], "tick", int(time.time()) + 1, int(time.time()) + 2)
    hosts = [start.host for start in group.starts("tick") if start.slot == since]
    assert hosts in (["a", "c"], ["b", "c"])


@pytest.mark.parametrize(("offset", "words"), [(3600, "1h ahead of"), (-30, "30s behind")])
def test_a_host_whose_clock_leaps_claims_nothing_and_stalls_nobody(group, server, offset, words):
    a, b = group.add(server.url), group.add(server.url)
    clock = group.path / "offset"

    def set_clock(seconds):
        clock.with_name("draft").symlink_to(str(seconds))
        clock.with_name("draft").rename(clock)

    set_clock(0)
    a.start([sys.executable, "-c", SKEWED, clock])
    group.start([b])
    group.job("tick", schedule="every 1s", overlap="allow")
    first = group.starts("tick", 2)[-1].slot
    set_clock(offset)
    fault_of(a, f"clock is {words}")
    since = int(time.time()) + 2
    await_accounts([b], "tick", since, since + 3)
    assert {start.host for start in group.starts("tick") if start.slot >= since} == {"b"}
    set_clock(0)
    b.stop()
    until(lambda: cluster_of(a)["connected"])
    until(lambda: group.starts("tick")[-1].host == "a")
    slots = [start.slot for start in group.starts("tick") if start.slot >= first]
    assert len(set(slots)) == len(slots)


def test_a_host_whose_clock_is_a_little_fast_waits_for_redis(group, server):
    host, clock = group.add(server.url), group.path / "offset"
    clock.symlink_to("3")
    host.start([sys.executable, "-c", SKEWED, clock])
    group.job("tick", schedule="every 1s", overlap="allow")
    # For a slot, `created` is when it is due by the host's own clock.
    until(
        lambda: any(2.5 < run.created - run.slot < 3.01 for run in host.runs("tick", "succeeded"))
    )
    assert not host.ask("status")["faults"]
