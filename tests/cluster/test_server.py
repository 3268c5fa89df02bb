"""Reaching Redis, and what happens when it refuses, forgets, or has another time."""

import subprocess
import sys
import time

import pytest

from tests.cluster.group import await_accounts, cluster_of, cut_off, fault_of
from tests.cluster.servers import PREFIX
from tests.support import free_port, need_program, until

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


def new_certificate(group):
    """A certificate that is its own authority, its key, and the lines that serve with them."""
    need_program("openssl", "openssl")
    key, certificate = str(group.path / "key.pem"), str(group.path / "certificate.pem")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    files = "-keyout", key, "-out", certificate
    subprocess.run(["openssl", *request.split(), "subjectAltName=IP:127.0.0.1", *files], check=True)
    lines = f"tls-cert-file {certificate}", f"tls-ca-cert-file {certificate}", f"tls-key-file {key}"
    return certificate, key, lines


def test_tls_checks_the_certificate_and_its_name(group):
    (certificate, _, lines), port = new_certificate(group), free_port()
    group.server(f"tls-port {port}", *lines, "tls-auth-clients no")
    good = group.add(f"rediss://127.0.0.1:{port}", tls_ca_file=certificate)
    untrusting = group.add(f"rediss://127.0.0.1:{port}")
    misnamed = group.add(f"rediss://localhost:{port}", tls_ca_file=certificate)
    group.each(lambda host: host.start())
    assert works(group, good)
    fault_of(untrusting, "certificate verify failed")
    fault_of(misnamed, "mismatch")


def test_a_client_certificate_comes_from_the_keys_or_the_url(group):
    (certificate, key, lines), port = new_certificate(group), free_port()
    group.server(f"tls-port {port}", *lines)
    locked = str(group.path / "locked.pem")
    lock = "pkey", "-aes128", "-passout", "pass:s3cret", "-in", key, "-out", locked
    subprocess.run(["openssl", *lock], check=True)
    url, files = f"rediss://127.0.0.1:{port}", {"tls_ca_file": certificate}
    options = f"ssl_ca_certs={certificate}&ssl_certfile={certificate}&ssl_keyfile={locked}"
    from_url = group.add(f"{url}?{options}&ssl_password=s3cret")
    files["tls_cert_file"] = certificate
    from_keys = group.add(url, **files, tls_key_file=key)
    unusable = group.add(url, **files, tls_key_file=locked)
    group.each(lambda host: host.start())
    assert works(group, from_url) and works(group, from_keys)
    fault_of(unusable, f"{locked}: expected a certificate and its unencrypted key")


def test_sentinels_are_shown_the_certificate_too(group):
    (certificate, key, lines), port, sentinel = new_certificate(group), free_port(), free_port()
    group.server(f"tls-port {port}", *lines)
    watch = (
        f"tls-port {sentinel}",
        "tls-replication yes",
        f"sentinel monitor main 127.0.0.1 {port} 1",
    )
    group.server(*lines, *watch, name="sentinel", is_sentinel=True)
    keys = {"sentinels": [f"127.0.0.1:{sentinel}"], "sentinel_service": "main"}
    keys |= {"tls_cert_file": certificate, "tls_key_file": key}
    good = group.add(f"rediss://?ssl_ca_certs={certificate}", **keys)
    untrusting = group.add("rediss://:s3cret%5Cword@", **keys)
    group.each(lambda host: host.start())
    assert works(group, good)
    assert "s3cret" not in fault_of(untrusting, "certificate verify failed")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"url": "redis://host", "tls_cert_file": "a.pem"}, "turns TLS on"),
        ({"url": "rediss://host", "tls_key_file": "a.pem"}, "needed with tls_key_file"),
    ],
)
def test_a_certificate_that_would_go_unused_is_refused(group, keys, words):
    done = group.add(**keys).run("check", status=1)
    assert words in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("rights", "words"),
    [("+info", "See that it has appendfsync always"), ("", "it refuses INFO")],
)
def test_status_says_what_an_acl_keeps_it_from_checking(group, server, rights, words):
    rights = f"on >word ~schedd:* +@all -@dangerous {rights}"
    server.client.execute_command("ACL", "SETUSER", "schedd", *rights.split())
    host = group.add(f"redis://schedd:word@127.0.0.1:{server.port}")
    group.start()
    status = " ".join(host.run("status").stdout.split())
    assert "could not check that Redis keeps its writes" in status and words in status


def test_an_error_is_no_claim_and_no_run(group, server):
    host = group.add(server.url)
    group.start()
    group.job("tick", schedule="every 1s", catch_up="all", overlap="allow")
    first, nowhere = group.starts("tick", 1)[0].slot, group.proxy(server)
    nowhere.mode = "cut"
    for refuse, relent, words in [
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


def assert_each_slot_once(group, job):
    slots = [start.slot for start in group.starts(job)]
    assert len(set(slots)) == len(slots)


@pytest.mark.parametrize("first_back", ["runner", "absentee", "absentee alone", "stranger"])
def test_a_slot_does_not_run_again_when_redis_restarts_empty(group, server, first_back):
    """A "stranger" is an absentee that has never heard of the host that ran the slot."""
    a, b = (group.add(server.url, lease=6) for _ in range(2))
    group.job("tick", schedule="every 1s", catch_up="all", overlap="allow")
    group.start([b] if first_back == "stranger" else [a, b])
    group.starts("tick", 2)
    b.stop()
    if first_back == "stranger":
        group.start([a])
    since = int(time.time()) + 2
    await_accounts([a], "tick", since, since + 1)
    if first_back != "runner":
        a.stop()
    server.client.flushall()
    if first_back == "runner":
        until(lambda: "has lost writes" in a.stderr())
    group.start([b, a] if first_back == "absentee" else [b])
    await_accounts([b], "tick", since, int(time.time()) + 2)
    until(lambda: group.starts("tick")[-1].host == "b")
    assert_each_slot_once(group, "tick")
    if not a.daemon:
        assert any("Redis lost" in run.reason for run in b.runs("tick", "missed"))


def test_an_outage_is_caught_up_once_every_host_has_restored_its_cursors(group, server):
    proxy = group.proxy(server)
    group.add(proxy.url), group.add(proxy.url)
    group.start()
    group.job("tick", schedule="every 1s", catch_up="all", overlap="allow")
    first = group.starts("tick", 2)[-1].slot
    with cut_off(proxy):
        cut = time.time()
        server.client.flushall()
        until(lambda: time.time() > cut + 3)
    slots = set(range(first, int(time.time()) + 2))
    until(lambda: slots <= {start.slot for start in group.starts("tick")})
    assert_each_slot_once(group, "tick")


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
