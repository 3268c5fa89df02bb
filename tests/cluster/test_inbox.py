"""Runs that other programs add."""

import json
import subprocess
import time
from pathlib import Path

import pytest
import redis

from tests.cluster.group import cluster_of
from tests.cluster.servers import PREFIX
from tests.support import need_program, until

INBOX = PREFIX + "inbox"


@pytest.fixture
def host(group, server):
    host = group.add(server.url, lease=6)
    group.start()
    group.echo_job("mail", worker="warm")
    return host


def test_node_enqueues_and_python_completes(server, host):
    need_program("node", "nodejs")
    subprocess.run(["node", Path(__file__).with_name("enqueue.js"), str(server.port)], check=True)
    [run] = host.wait_for("mail")
    assert (run.state, json.loads(run.result)) == ("succeeded", {"to": "zoë@example.org"})


def test_priority_delay_and_id(group, server, host):
    host.ask("pause", job="mail")
    until(lambda: "pauses" in server.key_names())
    added = time.time()
    for data, fields in enumerate([{}, {"priority": 5}, {"id": "é"}, {"id": "é"}, {"delay": "4s"}]):
        server.client.xadd(INBOX, {"job": "mail", "data": data, **fields})
    until(lambda: not server.client.xlen(INBOX))
    host.ask("resume", job="mail")
    assert host.wait_for("mail", count=4)[-1].started >= added + 3.99
    assert group.echoed("mail") == ["1", "0", "2", "4"]


def test_malformed_entries_are_set_aside(group, server, host):
    bad = [
        ({"data": "1"}, "no host has a job ''"),
        ({"job": "nail"}, "no host has a job 'nail'"),
        ({"job": "@notify"}, "no host has a job"),
        ({"job": b"\xff\x00"}, "no host has a job"),
        ({"job": "mail", "command": "true"}, "unknown field 'command'"),
        ({"job": "mail", "data": "{'a': 1}"}, "not valid JSON"),
        ({"job": "mail", "data": b'"\xff"'}, "not UTF-8"),
        ({"job": "mail", "data": "[" * 100_000}, "nested"),
        ({"job": "mail", "data": json.dumps("x" * 2**20)}, "1 MiB"),
        ({"job": "mail", "data": json.dumps("x" * 2**23)}, "1 MiB"),
        ({"job": "mail", "priority": "high"}, "A priority is"),
        ({"job": "mail", "priority": 2**31}, "A priority is"),
        ({"job": "mail", "delay": "soon"}, "expected a duration"),
        ({"job": "mail", "delay": "9" * 400}, "duration"),
        ({"job": "mail", "id": "x" * 1001}, "An id is"),
        ({"job": "mail", "id": b"\xff"}, "An id is"),
        ({f"field{n}": n for n in range(9000)}, "too large"),
    ]
    raw = redis.Redis("127.0.0.1", server.port, protocol=2)
    for count, (fields, words) in enumerate(bad, 1):
        raw.xadd(INBOX, fields)
        until(lambda count=count: raw.xlen(PREFIX + "rejected") == count, words)
        [(_, kept)] = raw.xrevrange(PREFIX + "rejected", count=1)
        assert words in kept[b"problem"].decode()
    assert raw.xrange(PREFIX + "rejected", count=2)[1][1][b"job"] == b"nail"
    raw.xadd(INBOX, {"job": "mail", "data": "7"})
    assert [run.result for run in host.wait_for("mail")] == ["7"]
    assert raw.xlen(INBOX) == 0


def test_an_entry_that_a_dead_host_had_read_is_taken_over(server, host):
    with server.client.pipeline() as steps:
        steps.xgroup_create(INBOX, "hosts", 0, mkstream=True)
        steps.xadd(INBOX, {"job": "mail", "data": "1"})
        steps.xreadgroup("hosts", "gone", {INBOX: ">"})
        steps.execute()
    assert [run.result for run in host.wait_for("mail")] == ["1"]


def test_an_inbox_of_the_wrong_type_is_reported_and_harms_nothing(server, host):
    server.client.lpush(INBOX, "mail")
    until(lambda: "not a stream" in str(cluster_of(host)["warnings"]))
    assert host.result(host.enqueue("mail"))["state"] == "succeeded"
