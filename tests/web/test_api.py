import json
from urllib.parse import quote

import jsonschema
import pytest

from tests.support import until
from tests.web.conftest import CODES, MARKUP, ODD_NAME


def strict(schema):
    """The same schema, refusing any field that it does not name."""
    if isinstance(schema, list):
        return list(map(strict, schema))
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if "properties" in schema else {}
    return {key: strict(value) for key, value in schema.items()} | closed


def validate(document, method, path, reply):
    content = document["paths"][path][method]["responses"]["200"]["content"]
    schema = content["application/json"]["schema"] | {"components": document["components"]}
    jsonschema.validate(reply, strict(schema))


def test_every_reply_is_as_the_description_says(site, web, add_job):
    document = web.get("/api/openapi.json")
    for schema in document["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)
    add_job("described", command="true", schedule="0 0 1 1 *")
    run = site.enqueue("described", delay=3600)
    add_job("described-flow", steps={"only": {"command": "true"}})
    flow = site.ask("trigger", job="described-flow")
    site.result(flow)
    # A run is cancelled and retried before its job is: that way each call has something to do.
    for path in sorted(document["paths"], key=lambda path: "{run}" not in path):
        if path.endswith(("/approve", "/backfill")):  # which the test of flows calls
            continue
        (method,) = document["paths"][path]
        if path.endswith("{run}/retry"):
            site.ask("pause", job="described")
        text = web.call(method.upper(), path.format(job="described", run=run, flow=flow))
        validate(document, method, path, json.loads(text))
    assert len(document["paths"]) >= 15
    for job in web.get("/api/jobs")["jobs"]:  # broken, failing and paused ones among them
        for path in ("/api/jobs/{job}", "/api/jobs/{job}/log"):
            validate(document, "get", path, web.get(path.format(job=quote(job["name"], safe=""))))


def test_a_flow_is_steered_as_the_description_says(site, web, add_job):
    document = web.get("/api/openapi.json")

    def post(path, target, **arguments):
        reply = web.post(path.format(job=target, run=target), **arguments)
        validate(document, "post", path, reply)
        return reply

    def held():
        return site.wait_for("gated:load", "pending")[0].id

    steps = {
        "dump": {"command": "cat > $SCHEDD_RESULT"},
        "load": {"command": "true", "approve": True},
    }
    add_job("gated", schedule="0 0 1 1 *", timezone="Asia/Tokyo", steps=steps)
    flow = post("/api/jobs/{job}/trigger", "gated", slot="2024-01-01", data=[7])["id"]
    run = held()
    approved = {"approved": [{"id": run, "job": "gated:load", "flow": flow}]}
    assert post("/api/jobs/{job}/approve", "gated:load") == approved
    assert site.result(flow)["state"] == "succeeded"
    assert site.runs("gated:dump")[0].result == "[7]"

    assert post("/api/runs/{run}/retry", flow, from_step="dump")["flows"] == [
        {
            "id": flow,
            "job": "gated",
            "slot": "2024-01-01T00:00:00+09:00",
            "steps": ["gated:dump", "gated:load"],
        }
    ]
    assert post("/api/runs/{run}/approve", held())["approved"][0]["flow"] == flow
    site.result(flow)

    years = {"start": "2023-01-01", "end": "2024-01-01"}
    planned = post("/api/jobs/{job}/backfill", "gated", **years, dry_run=True)
    assert (planned["slots"], planned["succeeded"]) == (["2023-01-01T00:00:00+09:00"], 1)
    flow = post("/api/jobs/{job}/backfill", "gated", **years)["first"]
    held()
    assert post("/api/jobs/{job}/cancel", "gated") == {"waiting": 1, "running": [], "flows": [flow]}
    assert post("/api/jobs/{job}/pause", "gated%3Aload") == {"changed": True}
    assert post("/api/jobs/{job}/resume", "gated:load") == {"changed": True}
    assert '"end" is missing' in web.post("/api/jobs/gated/backfill", 400, start="today")["error"]
    assert "no slot" in web.post("/api/jobs/gated/trigger", 400, slot="2024-01-02")["error"]
    assert "is a step" in web.post("/api/jobs/gated:load/enqueue", 409)["error"]


def test_retry_takes_a_time_and_a_dry_run(site, web, add_job):
    add_job("again", command="false")
    site.result(site.enqueue("again"))
    for since, count in (("yesterday", 1), ("2999-01-01T00:00Z", 0), (1, 1)):
        assert web.post("/api/jobs/again/retry", since=since, dry_run=True) == {"retried": count}
    assert [(run["state"], run["attempt"]) for run in web.get("/api/runs?job=again")] == [
        ("failed", 1)
    ]
    assert "since" in web.post("/api/jobs/again/retry", 400, since="soon")["error"]
    # A route passes on only what it names.
    assert "not an argument" in web.post("/api/jobs/again/cancel", 400, all=True)["error"]


def test_a_status_follows_from_the_class_of_the_error(site, web):
    assert web.post("/api/jobs/bakup/trigger", 404) and web.post("/api/runs/9999999/cancel", 404)
    assert "built in" in web.post("/api/jobs/@notify/trigger", 400)["error"]
    assert "hundred years" in web.post("/api/jobs/stale/enqueue", 400, at="2999-01-01")["error"]
    assert "broken" in web.post("/api/jobs/typo/trigger", 409)["error"]


def test_it_tells_what_the_commands_tell(site, web):
    assert web.get("/api/runs?job=report") == site.json("history", "report")
    (job,) = web.get("/api/jobs?match=BACK")["jobs"]
    assert job.items() >= site.json("list", "backup")[0].items()
    assert "02:30" in job["in_words"] and "Asia/Tokyo" in job["in_words"]
    assert [job["name"] for job in web.get("/api/jobs?only=broken")["jobs"]] == ["typo"]
    log = web.get(f"/api/runs/{site.run_of['report']}/log")
    assert log == {"lines": site.json("logs", "report"), "truncated": False}
    assert web.get("/api/jobs/report/log?lines=1") == {
        "lines": log["lines"][-1:],
        "truncated": True,
    }


def test_odd_names_and_data_arrive_unchanged(site, web):
    job = web.get(f"/api/jobs/{quote(ODD_NAME, safe='')}")
    assert (job["name"], job["description"]) == (ODD_NAME, MARKUP + CODES)
    assert web.get(f"/api/runs/{site.run_of[ODD_NAME]}")["data"] == {MARKUP: MARKUP + CODES}


def test_pages_of_jobs_and_runs_join_up(site, web, add_job):
    for number in range(55):
        site.write_job(f"paged{number:02}", command="true")
    add_job("paged55", command="true")
    pages = [web.get(f"/api/jobs?match=paged&limit=20&offset={n}") for n in (0, 20, 40)]
    assert [job["name"] for page in pages for job in page["jobs"]] == [
        f"paged{n:02}" for n in range(56)
    ]
    for path in ("/", "/timeline"):
        assert f'href="{path}?match=paged&amp;offset=50"' in web.get(f"{path}?match=paged")
        last = web.get(f"{path}?match=paged&offset=50")
        assert "paged50" in last and "paged49" not in last and "51 to 56 of 56 jobs" in last
    first = site.ask("enqueue", job="paged00", items=[None] * 30, delay=3600)["first"]
    assert f"before={first + 10}#" in web.get("/jobs/paged00?state=waiting")
    older = web.get(f"/api/runs?job=paged00&state=waiting&before={first + 5}")
    assert [run["id"] - first for run in older] == [4, 3, 2, 1, 0]
    for path in site.instance.jobs.glob("paged*"):
        path.unlink()
    site.ask("reload")
    assert "removed" in web.get("/jobs/paged00")


def test_steering(site, web, add_job):
    add_job("steered", command=f"cat; {site.held_until('never')}")
    assert web.post("/api/jobs/steered/pause", reason="a freeze") == {"changed": True}
    assert web.get("/api/jobs/steered")["pause_reason"] == "paused: a freeze"
    added = web.post("/api/jobs/steered/enqueue", data={"n": "é"}, id="once", priority=3)
    assert web.post("/api/jobs/steered/enqueue", id="once") == {
        "id": added["id"],
        "added": False,
        "state": "waiting",
    }
    later = web.post("/api/jobs/steered/enqueue", delay="1h")["id"]
    assert web.get(f"/api/runs/{later}")["due"]
    web.post("/api/jobs/steered/resume")
    until(lambda: '{"n":"é"}' in str(web.get(f"/api/runs/{added['id']}/log")), "the data")
    site.wait_for("steered", "running")
    assert "only one that failed" in web.post(f"/api/runs/{added['id']}/retry", 409)["error"]
    assert web.post("/api/jobs/steered/cancel") == {"waiting": 1, "running": [added["id"]]}
    site.wait_for("steered", "cancelled", count=2)
    assert "enabled = false" in web.post("/api/jobs/off/trigger", 409)["error"]


def test_a_flood_of_output_gives_a_bounded_reply(site, web, add_job):
    add_job("flood", command="head -c 5000000 /dev/zero | tr '\\0' x; echo; echo last")
    site.result(run := site.ask("trigger", job="flood"))
    log = web.get(f"/api/runs/{run}/log")
    assert log["truncated"] and log["lines"][-2]["text"] == "last"
    assert 2_000_000 < sum(len(line["text"]) for line in log["lines"]) <= 2**21
    assert f"schedd logs --run {run}" in web.get(f"/runs/{run}")


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/api/jobs/bakup", 404, 'Did you mean "backup"?'),
        ("/api/jobs/bakup/log", 404, "no job"),
        ("/api/jobs/..%2F..%2Fschedd/log", 400, "cannot be a job"),
        ("/api/jobs/a/../../schedd/log", 400, "cannot be a job"),
        ("/api/jobs/%ff%00", 400, "cannot be a job"),
        (f"/api/jobs/{'x' * 900}/log", 404, "no job"),
        ("/api/runs/99999999", 404, "no run"),
        (f"/api/runs/{'9' * 30}", 400, "whole number"),
        ("/api/runs?state=fialed", 400, "timed_out"),
        ("/api/runs?limt=5", 400, 'Did you mean "limit"?'),
        ("/api/runs?operation=1&name=1&self=1", 400, "not an argument"),
        ("/api/jobs?limit=-1", 400, "from 1 to 1,000"),
        ("/api/jobs?only=good", 400, "failing"),
    ],
)
def test_a_bad_query_gets_its_cause(web, path, status, words):
    assert words in web.get(path, status)["error"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("{data: 1}", "not valid JSON"),
        (b"\xff\xff", "not valid JSON"),
        ("[1]", "JSON object"),
        ('{"data": NaN}', "JSON"),
        ('{"data": "\\ud800"}', "UTF-8"),
        ('{"dat": 1}', 'Did you mean "data"?'),
        ('{"delay": "soon"}', "delay: expected"),
        ('{"at": "soon"}', "soon"),
        ('{"at": ""}', "at: "),
        ('{"id": ""}', "An id is"),
        ('{"at": "2999-01-01", "delay": 1}', "not both"),
        ('{"priority": true}', "whole number"),
        (json.dumps({"data": "x" * 2**20}), "1 MiB"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_bad_body_gets_its_cause_and_adds_nothing(site, web, body, words):
    assert words in json.loads(web.call("POST", "/api/jobs/stale/enqueue", body, 400))["error"]
    assert not site.runs("stale")


def test_data_nested_about_as_deep_as_python_can_go(web):
    for depth in (65, *range(960, 1010), 100_000):
        body = f'{{"data": {"[" * depth}{"]" * depth}}}'
        assert "nested" in web.call("POST", "/api/jobs/stale/enqueue", body, 400)


def test_a_page_gives_the_cause_too(web):
    assert "Did you mean" in web.get("/jobs/bakup", 404)
    assert "whole number" in web.get("/timeline?hours=x", 400)
    assert "not found" in web.get("/nowhere", 404)
    assert "No job matches" in web.get("/?offset=999999")


@pytest.mark.parametrize("name", ["dry_run", "since"])
def test_an_empty_limit_on_a_retry_is_refused(web, name):
    assert name in web.post("/api/jobs/stale/retry", 400, **{name: ""})["error"]
