"""The control socket, with clients that are slow, wrong or not allowed."""

import json
import os
import random
import resource
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from schedd.control.client import queue
from schedd.control.connection import MAX_REQUEST_BYTES, Connection
from schedd.control.handlers import OPERATIONS
from schedd.control.session import Session
from schedd.errors import Conflict, InvalidRequest, NotFound, ScheddError
from schedd.system import sockets
from schedd.system.coroutines import finish
from tests.daemon.helpers import NOBODY, as_user
from tests.support import until, usage

STATUS = b'{"op": "status"}\n'


@pytest.fixture
def connect(home):
    home.write_job("a", command="true")
    home.write_job("open", command="true", enqueue_users=[str(NOBODY)])
    home.start()
    with ExitStack() as stack:
        yield lambda: stack.enter_context(sockets.connect(home.instance.socket, 30))
    assert home.result(home.enqueue("a"))["state"] == "succeeded"


def reply(client):
    with client.makefile("rb") as lines:
        return json.loads(lines.readline())


def test_silent_slow_and_hasty_clients_hold_nobody_up(home, connect):
    for _ in range(200):
        connect()
    slow = connect()
    for byte in STATUS:
        slow.send(bytes([byte]))
        assert home.ask("status")["ready"]
    assert reply(slow)["ok"]["ready"]
    for request in (STATUS, STATUS[:5], b'{"op": "reload"}\n'):
        with connect() as hasty:
            hasty.send(request)
    deaf = connect()
    with pytest.raises(ConnectionError):
        while True:
            deaf.sendall(STATUS)
            home.ask("status")


def test_a_large_reply_waits_for_its_reader(home, connect):
    first = home.ask("enqueue", job="a", items=[None] * 3000, delay=1000)["first"]
    home.ask("cancel", job="a")
    client = connect()
    client.sendall(json.dumps({"op": "wait", "first": first, "count": 3000}).encode() + b"\n")
    assert home.ask("status")["ready"]
    assert len(reply(client)["ok"]["runs"]) == 3000


def test_garbage_gets_an_error(connect):
    client = connect()
    garbage = [b"", b"\xff\xfe\0", b"[]", b"null", b"{", b"[" * 100_000, b"9" * 10_000, b"{}"]
    for line in (*garbage, b'{"op": ["status"]}', b'{"op": "\\u001b"}', b'{"op": "\\ud800"}'):
        client.sendall(line + b"\n")
        assert reply(client)["error"].isprintable()


def test_no_arguments_can_hurt_the_daemon(home, connect):
    chance = random.Random(0)
    odd = [None, True, 0, -1, 2**53 - 1, 2**64, -(2**52), 0.5, 1e300, float("nan"), [], {}, [[]]]
    odd += ["", "\0", "\ud800", "../a", "/1", "@notify", "x" * 999, ['"\\ud800"'], ["{"], [1]]
    good = {"job": "a", "items": ["1"], "run": 1, "first": 1, "count": 1, "pid": 1, "key": "k"}
    good |= {"concurrency": 1, "client": "c", "serial": 1, "priority": 1, "at": 1, "delay": 1}
    good |= {"more": True, "all": True, "reason": "r", "since": 1, "dry_run": True}
    good |= {"slot": "yesterday", "data": "1", "start": "yesterday", "end": "now", "parallel": 2}
    good |= {"from_step": "a", "with_steps": True}
    accepted = set()
    with Connection(home.instance) as connection:
        for _ in range(2000):
            op = chance.choice(sorted(OPERATIONS.keys() - {"read"}))  # it hands the connection on
            arguments = {
                name: chance.choice(odd) if chance.random() < 0.2 else value
                for name, value in good.items()
                if name in OPERATIONS[op].parameters
                if name in ("job", "items") or chance.random() < 0.5
            }
            try:
                connection.request(op, **arguments)
                accepted.add(op)
            except ScheddError as error:
                assert type(error) in (InvalidRequest, NotFound, Conflict)
    assert accepted >= {"enqueue", "trigger", "wait", "cancel", "retry", "pause", "resume"}
    home.ask("resume", job="a")
    home.ask("undrain")


def test_an_oversized_request_is_refused(home, connect):
    for size in (MAX_REQUEST_BYTES, 3 * MAX_REQUEST_BYTES):
        with pytest.raises(ScheddError, match="too large"):
            home.ask("enqueue", job="a", items=["1" * size])


def test_running_out_of_descriptors_passes(home, connect):
    resource.prlimit(home.daemon.pid, resource.RLIMIT_NOFILE, (40, 40))
    crowd = [connect() for _ in range(60)]
    last = crowd.pop()
    last.send(STATUS)
    crowd[0].send(STATUS)
    assert reply(crowd[0])["ok"]
    for client in crowd:
        client.close()
    assert reply(last)["ok"]


def test_a_listed_user_may_enqueue_and_wait_and_no_more(home, connect):
    roots = home.enqueue("open")
    with as_user(NOBODY):
        assert home.result(home.enqueue("open"))["state"] == "succeeded"
        for job in ("a", "no such job"):
            with pytest.raises(ScheddError, match="Permission denied"):
                home.enqueue(job)
        for op in ("wait", "status", "reload", "pause", "resume", "retry", "trigger"):
            with pytest.raises(ScheddError, match="Permission denied"):
                home.ask(op, first=roots)
        with pytest.raises(ScheddError, match="Permission denied"):
            home.ask("cancel", run=roots)
        assert home.ask("wait_for_any", ids=[roots], timeout=30) == [[roots, None]]
    with as_user(NOBODY - 1), pytest.raises(ScheddError, match="no job has it in enqueue_users"):
        home.enqueue("open")


def test_a_listed_user_learns_only_how_their_own_flows_end(home, connect):
    home.write_job("open", enqueue_users=[str(NOBODY)], steps={"own": {"command": "true"}})
    home.write_job("payroll", command="echo salaries; exit 7", depends_on=["open"])
    home.ask("reload")
    roots = home.enqueue("open")
    with as_user(NOBODY), Session(home.instance) as session:
        own = home.enqueue("open")
        (flow,) = queue.wait_for_flows(session, [own])
        reason = "a job that follows it did not succeed"
        assert (flow["state"], flow["reason"], flow["exit_code"]) == ("failed", reason, None)
        assert "steps" not in home.ask("wait_for_flows", first=own, with_steps=True)
        for other in (roots, own + 1, 10**6):
            with pytest.raises(ScheddError, match="only for runs that you enqueued"):
                home.ask("wait_for_flows", first=other)
        for op in ("approve", "backfill", "trigger_with", "retry_runs"):
            with pytest.raises(ScheddError, match="Permission denied"):
                home.ask(op, job="open")
        with pytest.raises(ScheddError, match="Permission denied"):
            home.enqueue("open:own")


def test_a_right_that_is_taken_away_ends_for_open_connections_too(home, connect):
    with as_user(NOBODY):
        connection = Connection(home.instance)
    with connection:
        home.write_job("open", command="true")
        until(lambda: "enqueue_users" not in home.definitions()["open"].keys)
        with pytest.raises(ScheddError, match="Permission denied"):
            connection.request("enqueue", job="open", items=[None])


def test_one_user_cannot_fill_the_daemon(home, connect):
    with as_user(NOBODY):
        clients = [connect() for _ in range(257)]
    assert "more than 256 connections" in reply(clients[-1])["error"]
    before = usage(home.daemon.pid, "VmRSS")
    for client in clients[:30]:
        with suppress(ConnectionError):
            client.sendall(b" " * (MAX_REQUEST_BYTES - 100))
    assert usage(home.daemon.pid, "VmRSS") - before < 150_000
    assert "too many large requests" in reply(clients[29])["error"]
    for client in clients:
        client.close()
    until(lambda: usage(home.daemon.pid, "VmRSS") - before < 40_000)


def test_a_crowd_of_idle_clients_starves_nothing(home, connect):
    resource.prlimit(home.daemon.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    own = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (own, own))
    crowd = [connect() for _ in range(1100)]
    until(lambda: len(os.listdir(f"/proc/{home.daemon.pid}/fd")) > 700, "the crowd to come in")
    crowd[-1].send(STATUS)
    assert reply(crowd[-1])["ok"]["faults"] == []
    home.write_job("new", command="true")
    assert home.result(home.enqueue("new"))["state"] == "succeeded"
    assert not home.events("job file is broken")


def test_clients_that_wait_for_runs_take_turns_at_the_descriptors(home, connect):
    run = home.enqueue("a", delay=1000)
    resource.prlimit(home.daemon.pid, resource.RLIMIT_NOFILE, (40, 40))
    is_over = threading.Event()

    def keep_waiting():
        with Session(home.instance) as session:
            while not is_over.is_set():
                assert finish(queue.poll(session, range(run, run + 1), 0.2))[0] == 1

    with ThreadPoolExecutor(20) as pool:
        waiters = [pool.submit(keep_waiting) for _ in range(20)]
        try:
            assert home.result(home.enqueue("a"))["state"] == "succeeded"
        finally:
            is_over.set()
    assert [waiter.result() for waiter in waiters] == [None] * 20


def test_a_request_that_was_given_up_is_not_carried_out_later(home, connect):
    home.daemon.send_signal(signal.SIGSTOP)
    with connect() as gone:
        gone.send(b'{"op": "trigger", "job": "open"}\n')
    piped = connect()
    piped.send(STATUS)
    piped.shutdown(socket.SHUT_WR)
    home.daemon.send_signal(signal.SIGCONT)
    assert reply(piped)["ok"]["ready"]
    assert home.runs("open") == []


def test_a_batch_that_is_cut_off_adds_nothing(home, connect):
    with Connection(home.instance) as connection:
        connection.request("enqueue", job="a", items=["1"] * 10, more=True)
        assert home.rows("SELECT size FROM intake") == [(10,)]
    until(lambda: not home.rows("SELECT * FROM intake_data"))
    assert home.runs("a") == []
