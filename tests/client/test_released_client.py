"""The `Client` of 0.1.0, which applications keep: its recorded requests, and what it can read."""

import json
from contextlib import closing

import pytest

from schedd.system import sockets

RECEIPT = '"client":"5f0c1e9a77b2d4c3","serial"'
NULL, NUMBER = type(None), (int, float)

# It passes each run to a constructor that takes no other field, and computes with these types.
FIELDS = {
    **dict.fromkeys(("id", "priority", "attempt", "count"), int),
    **dict.fromkeys(("job", "trigger", "state"), str),
    **dict.fromkeys(("created", "due"), NUMBER),
    **dict.fromkeys(("slot", "last_slot", "exit_code", "memory"), (int, NULL)),
    **dict.fromkeys(("started", "finished", "cpu"), (*NUMBER, NULL)),
    **dict.fromkeys(("key", "host", "waited_for", "result", "progress", "reason"), (str, NULL)),
}


@pytest.fixture
def send(home, task):
    task("echo")
    task("fail_once")
    home.start()
    with closing(sockets.connect(home.instance.socket, 60)) as line, line.makefile() as replies:

        def send(request):
            line.sendall(f"{request}\n".encode())
            reply = json.loads(replies.readline())
            return reply["error"] if "error" in reply else reply["ok"]

        yield send


def wait(send, first, count=1):
    reply = send(f'{{"op":"wait","first":{first},"count":{count},"timeout":20.0}}')
    assert (reply["unfinished"], reply["count"], len(reply["runs"])) == (0, count, count)
    for run in reply["runs"]:
        assert run.keys() == FIELDS.keys()
        assert all(isinstance(run[name], kind) for name, kind in FIELDS.items()), run
    return reply["runs"]


def test_it_enqueues_and_waits(send):
    request = f'{{"op":"enqueue","items":["{{\\"n\\":1}}"],{RECEIPT}:1,"job":"echo"}}'
    assert send(request) == send(request) == {"first": 1, "added": True}
    (run,) = wait(send, 1)
    assert json.loads(run["result"]) == {"n": 1}
    assert (run["trigger"], run["state"], run["attempt"]) == ("enqueue", "succeeded", 1)
    assert send(f'{{"op":"enqueue","items":["2"],"more":true,{RECEIPT}:2,"job":"echo"}}') is None
    assert send(f'{{"op":"enqueue","items":["3"],{RECEIPT}:2,"job":"echo"}}')["first"] == 2
    assert [run["result"] for run in wait(send, 2, 2)] == ["2", "3"]
    assert send(f'{{"op":"trigger","job":"echo",{RECEIPT}:3}}') == 4
    assert wait(send, 4)[0]["trigger"] == "manual"
    assert "no job" in send(f'{{"op":"enqueue","items":[null],{RECEIPT}:4,"job":"none"}}')


def test_it_delays_and_steers(send):
    later = '"job":"fail_once","delay":600.0,"at":null,"priority":3,"key":"k"'
    assert send(f'{{"op":"enqueue","items":[null],{RECEIPT}:1,{later}}}')["added"]
    assert not send(f'{{"op":"enqueue","items":[null],{RECEIPT}:2,{later}}}')["added"]
    unfinished = send('{"op":"wait","first":1,"count":1,"timeout":0.0}')
    assert unfinished == {"unfinished": 1, "runs": [], "count": 1}
    assert send('{"op":"pause","reason":"","job":"fail_once"}') == ["fail_once"]
    assert send('{"op":"resume","job":"fail_once"}') == ["fail_once"]
    assert send('{"op":"cancel","run":1}') == {"waiting": 1, "running": []}
    (run,) = wait(send, 1)
    assert (run["state"], run["priority"], run["attempt"]) == ("cancelled", 3, 0)
    assert send('{"op":"retry","run":1}') == 1
    assert wait(send, 1)[0]["state"] == "failed"
    assert send('{"op":"retry","job":"fail_once"}') == 1
    assert wait(send, 1)[0]["state"] == "succeeded"
