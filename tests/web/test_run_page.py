"""A run's page and a flow's graph, in a browser."""

import errno
import re
import socket
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from schedd.control.reports import run_logs
from schedd.web import main
from tests.support import new_home, scratch_folder, until
from tests.web.conftest import CODES, MARKUP, assert_fits, press, type_into
from tests.web.server import serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site():
    """Its own, since a long flow would fill the first page of the shared one's jobs."""
    with scratch_folder() as folder, new_home(folder / "home", is_shared=True) as home:
        home.start()
        yield home


@pytest.fixture(scope="module")
def web(site):
    with serving(site, "--allow-control") as server:
        yield server


@pytest.fixture(scope="module")
def tried_twice(site):
    """An error in the middle of each attempt's output, which fills several files."""
    command = (
        'n=$SCHEDD_ATTEMPT; seq -f "before $n %g" 1200; echo "Kein Überlauf $n $0" >&2;'
        ' seq -f "after $n %g" 1200; exit 3'
    )
    site.write_job(
        "twice",
        command=["sh", "-c", command, MARKUP + CODES],
        retries=1,
        retry_delay="0.01s",
        log_max_size="40KB",
        log_keep=20,
    )
    site.ask("reload")
    site.result(run := site.ask("trigger", job="twice"))
    until(lambda: site.json("logs", "twice", "-n", "1")[0]["text"].startswith("failed after"))
    return run


@pytest.fixture
def name(request):
    """A job's name that no other test has."""
    return re.sub(r"\W+", "-", request.node.name)[-40:].strip("-_")


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def step(page, name):
    return page.locator(".graph li").filter(has=link(page, name))


def test_a_failure_is_traced_through_attempts_search_and_download(tried_twice, each_look):
    page = each_look
    page.goto(f"/runs/{tried_twice}")
    last = page.get_by_role("region", name="Last lines")
    expect(last).to_contain_text(f"Kein Überlauf 2 {MARKUP}")
    expect(last).to_contain_text("after 2 1200")
    expect(page.locator("#attempts tbody .state")).to_have_text(["✕ failed"] * 2)
    expect(page.locator("#acts")).to_contain_text("triggered this run")
    assert_fits(page)

    log = page.get_by_role("region", name="Log")
    press(link(page, "Attempt 1: its output"))
    expect(log).to_contain_text("after 1 1200")
    expect(log).not_to_contain_text("attempt 2")
    press(link(page, "All attempts"))
    expect(log).to_contain_text("after 2 1200")

    type_into(page.get_by_label("Text to find"), "üBERLAUF")
    page.keyboard.press("Enter")
    hits = page.get_by_role("list", name="Lines found").get_by_role("link")
    expect(hits.locator("mark")).to_have_text(["Überlauf"] * 2)
    assert_fits(page)
    press(hits.first)
    expect(page.locator("#hit")).to_contain_text("Kein Überlauf 1")
    expect(page.locator("#hit")).to_be_in_viewport()

    with page.expect_download() as started:
        press(link(page, "Download"))
    assert started.value.suggested_filename == f"twice-{tried_twice}.log"
    text = started.value.path().read_text()
    assert text.count("\n") - text.count(" out+ ") == 2 * 2403


def test_a_waiting_run_says_why_and_keeps_its_hits(site, each_look, add_job, name):
    page = each_look
    add_job(name, command="echo no luck; exit 1", retries=1, retry_delay="1h")
    run = site.ask("trigger", job=name)
    page.goto(f"/runs/{run}")
    expect(page.locator("#why")).to_contain_text("It waits for its retry in")
    expect(page.get_by_role("region", name="Last lines")).to_contain_text("no luck")
    page.goto(f"/runs/{run}?find=luck")
    site.ask("pause", job=name, reason=MARKUP)
    site.ask("cancel", run=run)
    expect(page.locator("#acts li")).to_contain_text(
        ["cancelled this run", f"paused the job {name}: {MARKUP}", "triggered this run"]
    )
    expect(page.locator("#hits mark")).to_have_text("luck")


def test_a_flow_is_approved_and_carried_on_in_its_graph(site, each_look, add_job, name):
    page, mended = each_look, site.path / f"{name}-mended"
    steps = {
        "dump": {"command": "true"},
        "left": {"command": "true", "after": ["dump"]},
        "right": {"command": f"test -e {mended} || ! echo no table", "after": ["dump"]},
        "load": {"command": "true", "after": ["left", "right"], "approve": True},
    }
    run = site.ask("trigger", job=add_job(name, steps=steps))
    site.result(run)
    page.goto(f"/runs/{run}")
    expect(page.get_by_role("region", name="Last lines")).to_contain_text("no table")
    expect(step(page, f"{name}:load")).to_contain_text("after left, right")
    expect(step(page, f"{name}:left").locator(".times")).to_contain_text(re.compile(r"Took \d"))
    mended.touch()

    press(link(page, "Carry on…"))
    question = page.get_by_role("group", name="Carry on")
    expect(question).to_contain_text(f"2 steps will run again: {name}:right, {name}:load.")
    assert_fits(page)
    press(question.get_by_role("button", name="Carry on"))
    expect(page.locator("#outcome")).to_contain_text(f"To run again: {name}:right, {name}:load.")
    page.once("dialog", lambda dialog: dialog.accept())
    press(step(page, f"{name}:load").get_by_role("button", name="Approve"))
    expect(page.locator("#outcome")).to_contain_text(f"Approved {name}:load")
    expect(page.locator("h1")).to_have_text(f"{name} #{run}")
    expect(page.locator(".graph .state")).to_have_text(["✓ succeeded"] * 5)

    press(link(page, f"Run again from here: {name}:left"))
    expect(question).to_contain_text(f"2 steps will run again: {name}:left, {name}:load.")
    expect(page.get_by_text("↻ runs again")).to_have_count(2)
    press(question.get_by_role("button", name="Carry on"))
    expect(step(page, f"{name}:load")).to_contain_text("awaits approval")
    assert [len(site.runs(f"{name}:{it}")) for it in ("dump", "left")] == [1, 2]
    expect(page.locator("#acts")).to_contain_text(f"retried this run, from {name}:left")

    page.goto(f"/runs/{run}?again=from:{name}:dump")
    expect(question).to_contain_text("is still going")
    expect(question.get_by_role("button")).to_have_count(0)
    site.ask("cancel", run=run)


def test_a_long_flow_is_folded_and_opens(site, web, add_job):
    steps = {f"s{n}": {"command": "false"} for n in range(120)}
    site.result(run := site.ask("trigger", job=add_job("long", steps=steps)))
    page = web.get(f"/runs/{run}")
    assert "115 more steps" in page and "long:s119" in page and "long:s40<" not in page
    page = web.get(f"/runs/{run}?steps=3")
    assert "65 more steps" in page and "long:s40<" in page


def test_the_log_of_steps_is_searched_and_downloaded(site, web, add_job):
    steps = {
        "list": {"command": "echo '[1,2,3,4,5,6]' > $SCHEDD_RESULT; echo seen none"},
        "each": {"command": "echo seen $(cat)", "for_each": "list"},
    }
    add_job("fanned", steps=steps)
    for _ in range(2):
        site.result(run := site.ask("trigger", job="fanned"))
    until(lambda: web.get(f"/runs/{run}/log.txt").count("succeeded after") == 7)
    text = web.get(f"/runs/{run}/log.txt")
    assert re.findall(r"(?m)^(\w+) \| \S+ \d+ out seen", text) == ["list"] + ["each"] * 6
    places = re.findall(r'href="([^"]*around=[^"]*)#hit"', web.get(f"/runs/{run}?find=seen"))
    assert len(places) == 7
    assert re.search(r'id="hit".*?<span>(.*?)<', web.get(places[0]))[1] == "seen none"


def test_a_bad_address_gets_a_clear_answer(tried_twice, web):
    page = f"/runs/{tried_twice}"
    assert "has been rotated out" in web.get(f"{page}?around=1-1-0")
    assert "no such lines" in web.get(f"{page}?attempt=9")
    assert "No line with" in web.get(f"{page}?find=.*")
    for query in ("around=../x", "attempt=x", "attempt=0", f"find={'x' * 1001}"):
        web.get(f"{page}?{query}", 400)
    web.get("/runs/99999999/log.txt", 404)


def test_stalled_downloads_leave_the_pages_working(site, web, add_job, tried_twice):
    add_job("huge", command="head -c 30000000 /dev/zero | tr '\\0' x", log_max_size="50MB")
    site.result(run := site.ask("trigger", job="huge"))
    path, headers = f"/runs/{run}/log.txt", {"Authorization": f"Bearer {web.token}"}
    request = f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {web.token}\r\n\r\n"
    with ExitStack() as stack:
        for _ in range(3):
            client = stack.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.connect((web.host, web.port))
            client.sendall(request.encode())
            assert client.recv(12) == b"HTTP/1.1 200"
        refused = web.send("GET", path, **headers)
        assert (refused.status, refused.headers["Retry-After"]) == (503, "10")
        assert "3 logs are being downloaded" in refused.text
        web.get(f"/runs/{run}?stderr=true")
    small = f"/runs/{tried_twice}/log.txt"
    until(lambda: web.send("GET", small, **headers).status == 200)


def test_a_client_that_stops_reading_is_cut_off(monkeypatch):
    monkeypatch.setattr(main, "_STALLED_MILLISECONDS", 200)
    with main._listen("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        with listener.accept()[0] as connection, pytest.raises(TimeoutError) as raised:
            connection.settimeout(30)
            connection.sendall(bytes(2**26))
        assert raised.value.errno == errno.ETIMEDOUT


def test_what_an_unmet_condition_printed_is_in_the_log(site, web, add_job):
    unmet = {"command": "true", "only_if": "echo looked for $((6 * 7)); false"}
    add_job("unmet", **unmet)
    add_job("patient", **unmet, wait_up_to="1h")
    add_job("unmet-step", steps={"first": unmet})
    for job in ("unmet", "patient", "unmet-step"):
        run = site.ask("trigger", job=job)
        until(lambda run=run: "looked for 42" in web.get(f"/runs/{run}/log.txt"), f"{job}'s log")
        assert "looked for 42" in web.get(f"/runs/{run}").partition('id="log"')[2]
        site.ask("cancel", job=job)


def test_a_search_says_that_the_start_has_been_rotated_away(site, web, add_job, tried_twice):
    add_job(
        "lengthy", command="echo boom >&2; sleep 0.1; seq 9000", log_max_size="40KB", log_keep=1
    )
    site.result(run := site.ask("trigger", job="lengthy"))
    until(lambda: "succeeded after" in web.get(f"/runs/{run}/log.txt"), "the log's last line")
    for query in ("find=boom", "stderr=true", "skip=0"):
        assert "has been rotated out" in web.get(f"/runs/{run}?{query}")
        assert "has been rotated out" not in web.get(f"/runs/{tried_twice}?{query}")


def acts(web, run):
    return re.findall(r"</b> (\w+)", web.get(f"/runs/{run}").partition('id="acts"')[2])


def test_a_run_has_only_those_actions_on_its_job_that_could_touch_it(site, web, add_job):
    add_job("steered", command="sleep 600")
    running = site.enqueue("steered")
    site.wait_for("steered", "running")
    waiting = site.enqueue("steered")
    for action in ("pause", "resume", "retry", "cancel"):
        site.ask(action, job="steered")
    assert acts(web, running) == ["cancelled"]
    assert acts(web, waiting) == ["cancelled", "resumed", "paused"]

    add_job("repeated", command="false")
    site.result(run := site.ask("trigger", job="repeated"))
    site.ask("retry", job="repeated")
    assert acts(web, run) == ["retried", "triggered"]


def test_a_flow_has_no_approval_or_retry_that_chose_another_flow_of_its_job(site, web, add_job):
    begun = site.path / "two-ways-begun"
    steps = {"first": {"command": f"! mkdir {begun} || sleep 600"}}
    steps["second"] = {"command": "false", "approve": True}
    add_job("two-ways", concurrency=2, steps=steps)
    slow = site.enqueue("two-ways")
    until(begun.exists, "the first flow's step")
    quick = site.enqueue("two-ways")
    until(lambda: "awaits approval" in web.get(f"/runs/{quick}"), "the wait for approval")
    site.ask("approve", job="second")
    site.result(quick)
    site.ask("retry_runs", job="two-ways")
    assert acts(web, quick)[:2] == ["retried", "approved"]
    assert not {"retried", "approved"} & {*acts(web, slow)}
    assert site.json("audit", "-n", "1")[0]["details"] == {"flows": [quick]}
    site.ask("cancel", job="two-ways")


@pytest.mark.slow
def test_a_step_with_many_items_has_only_the_lines_of_its_own_flow(site, add_job, monkeypatch):
    steps = {
        "list": {"command": "echo '[1,2,3,4,5,6]' > $SCHEDD_RESULT"},
        "each": {"command": "echo $SCHEDD_FLOW_ID $(cat)", "for_each": "list"},
    }
    add_job("interleaved", steps=steps, concurrency=2)
    runs = [site.ask("trigger", job="interleaved") for _ in range(2)]
    for run in runs:
        site.result(run)

    def read(run):
        log = run_logs.RunLog(site.instance, run)
        return log.after(0, 99), log.end_of_steps(99), log.piece(run_logs.Cursor())

    until(lambda: all(read(run)[2][0].count("succeeded after") == 7 for run in runs))
    listed = [*map(read, runs)]
    monkeypatch.setattr(run_logs, "_IDS_A_LOOKUP", 4)
    assert run_logs.RunLog(site.instance, runs[0])._sources[1].runs is None
    assert [*map(read, runs)] == listed
