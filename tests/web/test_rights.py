"""Every operation and page, for real users of each kind, with the daemon up and down."""

import html
import json
import re
import signal
from itertools import product
from urllib.parse import urldefrag

import pytest

from schedd.control.access import Access
from schedd.control.client import actions
from schedd.control.forecast import plan
from schedd.control.reports.view import open_view
from schedd.web.channel import Refusal
from schedd.web.operations import OPERATIONS
from schedd.web.operations.registry import operation
from schedd.web.privileged import PrivilegedBackend
from tests.access.people import ADMIN, OPERATOR, OWN, READER, SETTINGS, STRANGER
from tests.support import until
from tests.web.server import serving
from tests.web.team import BOTH, PRIVATE, Visit, team_home

NO_JOB, NO_RUN = "nothing", 987654


@pytest.fixture(scope="module")
def team():
    with team_home() as home:
        yield home


@pytest.fixture(scope="module")
def server(team):
    with serving(team, "--allow-control") as web:
        yield web


@pytest.fixture(params=["up", pytest.param("down", marks=pytest.mark.slow)])
def daemon(request, team):
    if request.param == "down":
        team.stop()
    yield request.param
    if not team.daemon:
        team.start()


def caller(team, person):
    """Gives the status and the text of an operation's reply."""
    backend = PrivilegedBackend(team.instance, True)
    user = backend.users.of_process(person.uid, tuple(person.groups))

    def call(name, /, **arguments):
        try:
            return 200, json.dumps(backend.carry_out(name, arguments, user))
        except Refusal as refusal:
            return refusal.status, str(refusal)

    return call


def requests_on(name, job, run):
    """Arguments that point an operation at a job or a run, found from its parameters alone."""
    named = {"job": job, "jobs": [job], "match": job, "folder": job, "run": run, "flow": str(run)}
    named |= {"runs": [run], "start": "yesterday", "end": "today", "state": "failed"}
    parameters = OPERATIONS[name].parameters
    by_kind = {str: job, int: 1, float: 1.0, bool: False}
    required = {
        key: named.get(key, by_kind.get(it.kind))
        for key, it in parameters.items()
        if it.is_required
    }
    optional = [{key: named[key]} for key in parameters.keys() & named.keys() - required.keys()]
    return [required | more for more in ({}, *sorted(optional, key=list))]


def rows_of(team, pattern):
    runs = team.rows("SELECT id, state, attempt FROM runs WHERE job GLOB ?", pattern)
    pauses = team.rows("SELECT name, paused_at FROM job_states WHERE name GLOB ?", pattern)
    return runs, pauses, team.rows("SELECT * FROM facts WHERE name = 'drain'")


def test_no_operation_tells_an_operator_of_anothers_job_or_acts_on_it(team, daemon):
    call, before = caller(team, OPERATOR), rows_of(team, "payroll*")
    for name, job in product(OPERATIONS, ("payroll", "payroll-steps")):
        asked = requests_on(name, job, run := team.run_of[job])
        for on_theirs, on_none in zip(asked, requests_on(name, NO_JOB, NO_RUN), strict=True):
            if OPERATIONS[name].is_control and not on_theirs:
                continue  # which may be all of their own
            (status, text), missing = call(name, **on_theirs), call(name, **on_none)
            assert not [it for it in PRIVATE if it in text], (name, on_theirs)
            assert status == missing[0], (name, text, missing)
            if status != 200:
                assert text == missing[1].replace(NO_JOB, job).replace(str(NO_RUN), str(run))
            elif job not in str(on_theirs):
                assert "payroll" not in text, (name, on_theirs)
    assert rows_of(team, "payroll*") == before


def test_nor_does_any_report_on_their_own(team, daemon):
    call, reader, seen = caller(team, OPERATOR), caller(team, READER), ""
    for name in (name for name, it in OPERATIONS.items() if not it.is_control):
        statuses = set()
        for job in ("own", "own-steps", "follower"):
            for arguments in requests_on(name, job, team.run_of[job]):
                status, text = call(name, **arguments)
                statuses.add(status)
                assert not [it for it in (*PRIVATE, "payroll") if it in text], (name, arguments)
                if OPERATIONS[name].access is Access.VIEWER:
                    assert status == reader(name, **arguments)[0], (name, text)
        assert statuses & {200, 403}, f"requests_on needs arguments that {name} takes"
        for job in ("payroll", "payroll-steps"):
            seen += reader(name, **requests_on(name, job, team.run_of[job])[0])[1]
    assert [it for it in PRIVATE if it in seen] == [*PRIVATE]  # so the search can find each


def test_nor_does_the_preview_of_a_retry_that_anothers_job_would_follow(team):
    asked = {"run": team.run_of["follower"], "from_step": "follower", "dry_run": True}
    assert "payroll-after" in caller(team, ADMIN)("retry_run", **asked)[1]
    assert "payroll" not in caller(team, OPERATOR)("retry_run", **asked)[1]


def test_a_reader_steers_nothing_and_a_stranger_sees_nothing(team, daemon):
    reader, stranger, before = caller(team, READER), caller(team, STRANGER), rows_of(team, "*")
    for name, each in OPERATIONS.items():
        arguments = requests_on(name, "own", team.run_of["own"])[0]
        for call, person in [(stranger, STRANGER), *[(reader, READER)] * each.is_control]:
            status, text = call(name, **arguments)
            assert status != 200, name
            if status == 403:
                assert f"{person.name} may not" in text and "admin_groups" in text
    assert rows_of(team, "*") == before


def test_a_new_operation_is_kept_to_the_rights_without_doing_anything_for_it(team, monkeypatch):
    for name in ("names", "output", "forecast", "halt", "settings"):
        monkeypatch.setitem(OPERATIONS, name, None)

    @operation()
    def names(instance) -> object:
        with open_view(instance) as view:
            return view.database.rows("SELECT DISTINCT job FROM runs WHERE instr(job, ':') = 0")

    @operation()
    def output(instance) -> object:
        return instance.job_log("payroll").read_text()

    @operation()
    def forecast(instance) -> object:
        return plan.plan(instance, 60)

    @operation(is_control=True)
    def halt(instance) -> object:
        return actions.pause(instance, "upstream")

    @operation(access=Access.OWNER)
    def settings(instance) -> object:
        return instance.settings_file.read_text()

    call = caller(team, OPERATOR)
    assert sorted(json.loads(call("names")[1])) == [["follower"], ["own"], ["own-steps"]]
    assert [call(name)[0] for name in ("output", "forecast", "halt", "settings")] == [403] * 4


def crawl(visit, most):
    """Pages that links lead to, each kind of address twice at most."""
    waiting, pages, kinds = ["/", "/metrics", "/api/status", "/api/jobs", "/api/runs"], {}, []
    while waiting and len(pages) < most:
        path = waiting.pop(0)
        kind = (
            re.sub(r"=[^&]*", "", path) if "?" not in path else re.sub(r"^.*?\?|=[^&]*", "", path)
        )
        if path not in pages and kinds.count(kind) < 2:
            kinds.append(kind)
            pages[path] = reply = visit.send(path)
            links = re.findall(rf'href="{visit.root}(.*?)"', reply.text)
            waiting += [urldefrag(html.unescape(link)).url for link in links]
    return pages


def controls(visit, page):
    return set(re.findall(rf'method="post" action="{visit.root}(/(?!logout).*?)"', page))


@pytest.mark.slow
def test_an_operators_pages_have_only_their_jobs(team, server, daemon):
    pages = crawl(Visit(team, server, OPERATOR), 60)
    assert {"/timeline", "/runs", "/jobs/own", f"/runs/{team.run_of['own']}"} <= pages.keys()
    for path, reply in pages.items():
        assert reply.status in (200, 303), (path, reply.text)
        assert not [it for it in (*PRIVATE, "payroll") if it in reply.text], path
    assert 'schedd_job_failing{job_name="own"} 1.0' in pages["/metrics"].text
    assert "sales/own" in "".join(reply.text for reply in pages.values())
    assert "<b>nobody</b> (operator)" in pages["/"].text


@pytest.mark.slow
def test_only_controls_that_one_may_use_are_offered(team, server):
    team.ask("drain")
    try:
        paths = ["/", "/runs?state=failed"]
        for job in ("own", "own-steps", "payroll", "payroll-steps"):
            paths += [f"/jobs/{job}", f"/runs/{team.run_of[job]}"]
        offered = {}
        for person in (READER, OPERATOR, BOTH, ADMIN):
            visit = Visit(team, server, person)
            pages = (visit.send(path).text for path in paths)
            offered[person.name] = set().union(*(controls(visit, page) for page in pages))
    finally:
        team.ask("undrain")
    assert offered[READER.name] == set()
    assert {"/jobs/own/trigger", f"/runs/{team.run_of['own']}/retry"} <= offered[OPERATOR.name]
    assert offered[BOTH.name] == offered[OPERATOR.name]
    for control in ("/undrain", "/jobs/payroll/trigger", f"/runs/{team.run_of['payroll']}/cancel"):
        assert control in offered[ADMIN.name] - offered[OPERATOR.name]


def test_actions_and_refusals_are_recorded_under_the_name(team, server, daemon):
    visit = Visit(team, server, BOTH)
    assert f"paused by {BOTH.name}: audit" in visit.submit("/jobs/own/pause", reason="audit")
    refusal = html.unescape(visit.submit("/jobs/upstream/pause"))
    assert f'{BOTH.name} may not use pause on "upstream"' in refusal and "admin_groups" in refusal
    entries = team.json("audit", "-n", 2)
    assert {(it["by"], it["via"], it["offline"]) for it in entries} == {
        (BOTH.name, "web", daemon == "down")
    }
    outcomes = {it["outcome"]: it["jobs"] for it in entries}
    assert outcomes == {"done": ["own"], "refused": ["upstream"]}
    if daemon == "down":
        team.start()
    assert "Resumed" in visit.submit("/jobs/own/resume")


def test_a_run_says_who_added_it(team, server):
    visit = Visit(team, server, OPERATOR)
    for action in ("trigger", "enqueue"):
        visit.submit(f"/jobs/follower/{action}")
        [run] = visit.get("/api/runs?job=follower&limit=1")
        assert run["by"] == "nobody"
        team.result(run["id"])
    until(lambda: not team.rows("SELECT 1 FROM flows WHERE state = 'running'"), "the flows to end")


def test_rights_that_are_taken_away_end_at_once(team, server, daemon):
    def edited():
        if team.daemon:
            team.ask("reload")

    team.write_job("lent", command="true", **OWN)
    if daemon == "down":
        team.start()
        team.stop()
    edited()
    reader, operator = Visit(team, server, READER), Visit(team, server, OPERATOR)
    for visit in (reader, operator):
        visit.get("/jobs/lent")
    try:
        team.write_settings(admin_groups=SETTINGS["admin_groups"])
        team.write_job("lent", command="true")
        edited()
        assert "read_groups" in reader.get("/api/jobs", 403)["error"]
        assert "(no rights)" in reader.get("/", 403)
        assert "nobody may not" in operator.get("/api/jobs/lent/log", 403)["error"]
        operator.submit("/jobs/lent/pause")
        assert not team.json("status", "lent", status=None)["paused"]
    finally:
        team.write_settings(**SETTINGS)
        edited()


@pytest.mark.slow
def test_a_frozen_daemon_keeps_nobody_from_logging_in(team):
    with serving(team) as web:
        team.daemon.send_signal(signal.SIGSTOP)
        try:
            page = Visit(team, web, OPERATOR).get("/")
        finally:
            team.daemon.send_signal(signal.SIGCONT)
    assert "unresponsive" in page and "own-steps" in page and "payroll" not in page


def test_with_no_daemon_an_operator_sees_how_their_runs_have_ended(team, server):
    team.write_job("late", command=f"{team.held_until('go')}; exit 7", **OWN)
    team.write_job("payroll-late", command=f"{team.held_until('go')}; exit 7")
    runs = [team.ask("trigger", job=job) for job in ("late", "payroll-late")]
    for job in ("late", "payroll-late"):
        team.wait_for(job, "running")
    team.stop()
    try:
        (team.path / "go").touch()
        visit = Visit(team, server, OPERATOR)
        for run in runs:
            until(lambda run=run: server.get(f"/api/runs/{run}")["state"] == "failed", "its end")
        assert visit.get(f"/api/runs/{runs[0]}")["exit_code"] == 7
        assert visit.get("/api/jobs/late")["failing"]
        for path in ("/", "/runs", "/timeline", "/metrics"):
            assert "late" in (page := visit.get(path)) and "payroll" not in page
    finally:
        team.start()
