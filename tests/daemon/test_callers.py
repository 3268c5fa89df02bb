"""No caller gets what is another's, leaves anything behind, or ends the daemon."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from schedd.control.connection import MAX_ITEMS, Connection
from schedd.errors import DaemonDown, ScheddError
from schedd.system import sockets
from tests.daemon.helpers import NOBODY, as_user
from tests.support import until


@pytest.fixture
def user(home):
    """The connection of a user who may enqueue the job "open"."""
    home.write_job("private", command="true", enabled=False)
    home.write_job("open", command="true", enabled=False, enqueue_users=[str(NOBODY)])
    home.start()
    with as_user(NOBODY):
        connection = Connection(home.instance)
    with connection:
        yield connection


def refusal(connection, op, **arguments):
    with pytest.raises(ScheddError) as caught:
        connection.request(op, **arguments)
    return str(caught.value)


def start_large_batch(root):
    """Returns the id of the last of 30,000 runs, which are accepted and not all unpacked."""
    for more in [True] * 29 + [False]:
        request = {"op": "enqueue", "job": "private", "items": ['"x"'] * 1000, "more": more}
        root.sendall(json.dumps(request).encode() + b"\n")
        if more:
            root.recv(100)
    return 30_000


def test_runs_that_are_still_being_added_are_their_owners_too(home, user):
    with closing(sockets.connect(home.instance.socket, 30)) as root:
        last = start_large_batch(root)
        own = user.request("enqueue", job="open", items=[None])["first"]
        assert own == last + 1
        assert "Permission denied" in refusal(user, "wait", first=own - 3, count=4)


def test_a_run_that_is_still_being_added_is_not_taken_for_a_pruned_one(home, user):
    with (
        closing(sockets.connect(home.instance.socket, 30)) as root,
        Connection(home.instance) as other,
    ):
        other.request("status")
        assert other.request("wait", first=start_large_batch(root))["unfinished"] == 1


def test_a_refusal_does_not_tell_a_user_what_exists(home, user):
    roots = home.enqueue("open")
    assert len({refusal(user, "wait", first=run) for run in (roots, roots + 1, 10**9, 0)}) == 1
    home.write_job("open", command="true")
    text = refusal(user, "enqueue", job="open", items=[None])
    assert text == refusal(user, "enqueue", job="private", items=[None]).replace("private", "open")


def test_a_key_names_only_a_run_of_the_callers_own(home, user):
    home.enqueue("open", key="roots")
    assert "another user's run" in refusal(user, "enqueue", job="open", items=[None], key="roots")
    own = user.request("enqueue", job="open", items=[None], key="own")["first"]
    blocked = {"first": own, "added": False, "state": "waiting"}
    assert user.request("enqueue", job="open", items=[None], key="own") == blocked
    assert home.ask("enqueue", job="open", items=[None], key="own") == blocked


def test_a_receipt_is_good_only_for_the_user_who_got_it(home, user):
    request = {"job": "open", "items": [None], "client": "same", "serial": 1}
    roots = home.ask("enqueue", **request)["first"]
    assert user.request("enqueue", **request)["first"] == roots + 1


def test_a_part_sent_during_a_slow_start_goes_with_its_sender(home, user):
    home.write_job("long", command=home.held_until("never"))
    home.enqueue("long")
    home.wait_for("long", "running")
    home.stop()
    (runner,) = home.runner_pids()
    os.kill(runner, signal.SIGSTOP)  # the next daemon waits for its word

    def is_starting():
        try:
            return not home.ask("status")["ready"]
        except DaemonDown:
            return False

    with ThreadPoolExecutor() as pool:
        started = pool.submit(home.start)
        until(is_starting)
        home.instance.state.chmod(0o711)  # as the socket of the system's instance always is
        with as_user(NOBODY):
            leaver = sockets.connect(home.instance.socket, 30)
        with leaver:
            leaver.send(b'{"op": "enqueue", "job": "open", "items": ["666"], "more": true}\n')
            home.ask("status")
        os.kill(runner, signal.SIGCONT)
        started.result()
    home.ask("reload")
    assert home.rows("SELECT * FROM intake") == []


@pytest.mark.parametrize("wrong", [{"job": "private"}, {"items": 7}, {"items": ["{"]}])
def test_a_batch_with_a_refused_part_is_dropped_whole(home, user, wrong):
    part = {"job": "open", "items": [None] * MAX_ITEMS, "more": True}
    user.request("enqueue", **part)
    refusal(user, "enqueue", **part | wrong)
    user.request("enqueue", job="open", items=[None])
    assert len(home.runs("open")) == 1


# A receipt is written after the run that it is for.
FAULTY = """
import sqlite3
from schedd.cli import main
from schedd.store import receipts
def fail(*_):
    raise {}("a mistake")
receipts.add = fail
main()
"""


@pytest.mark.parametrize("fault", ["KeyError", "OSError", "sqlite3.IntegrityError"])
def test_a_fault_in_a_handler_is_undone_and_the_daemon_goes_on(home, fault):
    home.write_job("job", command="true")
    home.write_job("long", command=home.held_until("go"))
    home.start([sys.executable, "-c", FAULTY.format(fault)])
    long = home.enqueue("long")
    home.wait_for("long", "running")
    with pytest.raises(ScheddError, match="A fault in the daemon"):
        home.enqueue("job", client="c", serial=1)
    (home.path / "go").touch()
    assert [run.id for run in home.wait_for("long", "succeeded")] == [long]
    assert home.runs("job") == []
    assert home.result(home.enqueue("job"))["state"] == "succeeded"
    home.stop()
    assert "a mistake" in home.events("a request failed and was undone")[-1]["error"]


# The daemon must not look a user up itself, since a directory server may never answer.
NO_LOOKUPS = """
import pwd, time
from schedd.cli import main
pwd.getpwnam = lambda name: time.sleep(1000)
main()
"""


def test_enqueue_users_are_looked_up_off_the_loop(home):
    home.write_job("open", command="true", enqueue_users=["not-in-passwd", str(NOBODY)])
    home.write_job("closed", command="true", enqueue_users=["not-in-passwd"])
    home.start([sys.executable, "-c", NO_LOOKUPS])
    with as_user(NOBODY), Connection(home.instance, 20) as user:
        assert "Permission denied" in refusal(user, "enqueue", job="closed", items=[None])
        assert user.request("enqueue", job="open", items=[None])["added"]


def test_a_user_reads_and_cancels_their_own_runs_and_no_others(home, user):
    others = home.ask("enqueue", job="open", items=["1"], unique=True)["first"]
    own = user.request("enqueue", job="open", items=["1"], unique=True)
    assert own["added"]
    reports = user.request("get_runs", ids=[others, own["first"], 10**6])
    assert [it and it["state"] for it in reports] == [None, "waiting", None]
    for target in ({"run": others}, {"run": 10**6}, {"job": "open"}, {"all": True}):
        assert "only runs that you enqueued" in refusal(user, "cancel", **target)
    assert user.request("cancel", run=own["first"])["waiting"] == 1
    assert [run.state for run in home.runs("open")] == ["ready", "cancelled"]
