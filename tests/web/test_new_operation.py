"""One definition is all that a control operation needs to be reached in every way."""

import sys

import pytest

from schedd.errors import Conflict, InvalidRequest, NotFound, PermissionDenied
from tests.daemon.helpers import NOBODY, as_user
from tests.web import server
from tests.web.test_api import validate

DEFINITION = """
from typing import Annotated, TypedDict
from schedd.control.operation import Route, operation
from schedd.control.parameters import About
from schedd.errors import Conflict

class Stamped(TypedDict):
    total: int

@operation(Route("stamp", "/jobs/{job}/stamp", "Stamp a job", ["times"]), works_offline=True)
def stamp(context, caller, *, job: str, times: Annotated[int, About(minimum=1)] = 1) -> Stamped:
    context.require_job(job)
    total = context.store.database.fact("stamps", 0) + times
    if total > 10:
        raise Conflict("There is no ink left.")
    context.store.database.set_fact("stamps", total)
    return {"total": total}
"""
DAEMON = [sys.executable, "-c", f"{DEFINITION}\nfrom schedd.cli import main\nmain()"]


def test_through_the_socket(home):
    home.write_job("job", command="true", enqueue_users=[str(NOBODY)])
    home.start(DAEMON)
    assert home.ask("stamp", job="job", times=2) == {"total": 2}
    for wrong, error in (
        ({"times": 0}, InvalidRequest),
        ({"time": 1}, InvalidRequest),
        ({"job": None}, InvalidRequest),
        ({"job": "none"}, NotFound),
        ({"times": 9}, Conflict),
    ):
        with pytest.raises(error):
            home.ask("stamp", **{"job": "job"} | wrong)
    with as_user(NOBODY), pytest.raises(PermissionDenied):
        home.ask("stamp", job="job")


def test_through_the_api_with_the_daemon_down_and_up(home, monkeypatch):
    home.write_job("job", command="true")
    monkeypatch.setattr(server, "WATCHED", DEFINITION + server.WATCHED)
    with server.serving(home, "--allow-control") as web:
        document, path = web.get("/api/openapi.json"), "/api/jobs/{job}/stamp"
        body = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        times = {"type": "integer", "minimum": 1, "default": 1}
        assert body["schema"]["properties"] == {"times": times}
        assert web.post("/api/jobs/job/stamp", times=3) == {"total": 3}
        home.start(DAEMON)
        reply = web.post("/api/jobs/job/stamp")
        assert reply == {"total": 4}
        validate(document, "post", path, reply)
        web.post("/api/jobs/job/stamp", 400, times=0)
        web.post("/api/jobs/none/stamp", 404)
        assert web.post("/api/jobs/job/stamp", 409, times=7) == {"error": "There is no ink left."}
    recorded = [(it["by"], it["action"], it["offline"]) for it in home.json("audit", "job")]
    assert recorded == [("web", "stamp", False), ("web", "stamp", True)]
