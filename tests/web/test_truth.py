"""What the pages and the API say when something is amiss."""

import http.client
import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from schedd.control.forecast.timeline import timeline
from schedd.text import iso
from tests.support import until
from tests.web.server import serving

pytestmark = pytest.mark.slow


class Visitor:
    """A session without JavaScript."""

    def __init__(self, web):
        self.web = web
        self.cookie, self.root, self.csrf = web.log_in()

    def send(self, path, **fields):
        reply = self.web.form(self.root + path, {"csrf": self.csrf, **fields}, Cookie=self.cookie)
        return reply.headers["Location"]

    def read(self, address, **headers):
        page = self.web.send("GET", address, Cookie=self.cookie, **headers).text
        return re.search(r'(?s)id="outcome" data-keep>(.*?)</div>', page)[1]

    def does(self, path, **fields):
        return self.read(self.send(path, **fields))


def working_buttons(page):
    return re.findall(r'<button class="\w*"(?: data-confirm="[^"]*")?>(?!Log out)([\w ]+)<', page)


def test_a_form_that_is_sent_twice_acts_once(site, web, add_job):
    add_job("resent", command="true")
    visitor = Visitor(web)
    with ThreadPoolExecutor(4) as pool:
        pages = set(pool.map(lambda _: visitor.send("/jobs/resent/trigger", once="a"), range(4)))
    assert len(pages) == len(site.runs("resent")) == 1
    visitor.send("/jobs/resent/trigger", once="b")
    assert len(site.runs("resent")) == 2


def test_every_action_says_what_it_did_once(site, web, add_job):
    add_job("told", command="false")
    visitor, waiting = Visitor(web), site.enqueue("told", delay=3600)
    page = visitor.send(f"/runs/{waiting}/cancel")
    assert not visitor.read(page, **{"X-Refresh": "1"}).strip()  # as from another tab
    assert "Cancelled 1 waiting run." in visitor.read(page)
    assert not visitor.read(page).strip()
    assert "has already ended" in visitor.does(f"/runs/{waiting}/cancel")
    assert "nothing to cancel" in visitor.does("/jobs/told/cancel")
    assert "nothing to retry" in visitor.does("/jobs/told/retry")
    assert "was not paused" in visitor.does("/jobs/told/resume")
    assert "was not drained" in visitor.does("/undrain")
    assert "Retrying 1 run." in visitor.does(f"/runs/{waiting}/retry")


def test_only_a_new_reason_replaces_that_of_a_pause(site, web, add_job):
    add_job("noted", command="true")
    web.post("/api/jobs/noted/pause")
    assert "The reason is saved" in site.run("pause", "noted", "--reason", "a move").stdout
    assert web.post("/api/jobs/noted/pause") == {"changed": False}
    assert web.get("/api/jobs/noted")["pause_reason"] == "paused: a move"


def test_a_removed_job_offers_only_what_works(site, web, add_job):
    site.result(run := site.enqueue(add_job("gone", command="false")))
    site.ask("pause", job="gone")
    site.enqueue("gone")
    assert {"Resume", "Retry failed"} < set(working_buttons(web.get("/jobs/gone")))
    assert working_buttons(web.get(f"/runs/{run}")) == ["Retry"]
    (site.instance.jobs / "gone.toml").unlink()
    site.ask("reload")
    assert working_buttons(web.get("/jobs/gone")) == ["Cancel all"]
    assert not working_buttons(web.get(f"/runs/{run}"))
    assert "Cancelled 1 waiting run." in Visitor(web).does("/jobs/gone/cancel")


def test_output_that_has_rotated_away_is_said_to_have(site, web, add_job):
    add_job("rotated", command="seq 600", log_max_size="4KB", log_keep=1)
    runs = []
    for _ in range(2):
        runs.append(site.ask("trigger", job="rotated"))
        site.result(runs[-1])
    until(lambda: "succeeded after" in web.get(f"/runs/{runs[1]}"), "the end of the log")
    assert "no longer holds this run" in web.get(f"/runs/{runs[0]}")
    assert "has been rotated out" in web.get(f"/runs/{runs[1]}")
    assert "rotated" not in web.get(f"/runs/{site.run_of['backup']}")


def test_the_next_run_is_the_start_that_the_timeline_shows(site, web, add_job):
    daily = {"command": "true", "timezone": "UTC"}
    daily["schedule"] = f"0 {time.gmtime(time.time() + 3 * 3600).tm_hour} * * *"
    for name in "abc":
        site.write_job(f"apart-{name}", spread="apart", **daily)
    add_job("apart-jitter", jitter="1h", **daily)
    lanes = timeline(site.instance, 2 * 86400, "apart-", 0, 50)["lanes"]
    starts = [iso(lane["marks"][0][0]) for lane in lanes]
    assert len(set(starts[:3])) == 3
    assert re.findall(r'datetime="(.*?)"[^>]*>in ', web.get("/?match=apart-")) == starts
    assert f'datetime="{starts[2]}"' in web.get("/jobs/apart-c")


def test_errors_of_http_itself_are_as_the_manual_says(web):
    reply = web.send("DELETE", "/api/runs", Authorization=f"Bearer {web.token}")
    assert (reply.status, "GET" in reply.headers["Allow"]) == (405, True)
    assert json.loads(reply.text)["error"]
    with closing(http.client.HTTPConnection(web.host, web.port, timeout=60)) as connection:
        connection.request("POST", "/api/jobs/stale/enqueue", headers={"Content-Length": 5 * 2**20})
        refusal = connection.getresponse()
        assert refusal.status == 413 and "over the limit of 4" in json.load(refusal)["error"]


def test_a_daemon_that_is_frozen_then_down_and_then_its_database_damaged(home):
    (secret := home.path / "secret").write_text("a secret of some length")
    secret.chmod(0o600)
    hook = {"secret_file": str(secret)}
    home.write_job("nightly", command="true", schedule="0 0 1 1 *", webhook=hook)
    home.write_job("late", command=f"{home.held_until('go')}; exit 1")
    home.start()
    run = home.ask("trigger", job="late")
    home.wait_for("late", "running")
    pages = ("/", "/timeline", "/runs", f"/runs/{run}", "/jobs/nightly")
    with serving(home, "--allow-control") as web:
        assert ">in " in web.get("/jobs/nightly")
        home.daemon.send_signal(signal.SIGSTOP)
        try:
            paths = [f"/api/jobs/nightly/{action}" for action in ("trigger", "enqueue") * 5]
            with ThreadPoolExecutor(len(paths)) as pool:
                for reply in pool.map(lambda path: web.post(path, 503), paths):
                    assert "Nothing was done" in reply["error"]
            bearer = {"Authorization": f"Bearer {secret.read_text()}"}
            assert web.send("POST", "/hooks/nightly", "{}", **bearer).status == 503
            assert web.send("GET", "/healthz").status == 503
            assert web.get("/api/jobs")["daemon_running"] is False
            assert all("The daemon is unresponsive" in web.get(path) for path in pages)
        finally:
            home.daemon.send_signal(signal.SIGCONT)
        until(lambda: web.get("/api/jobs")["daemon_running"], "the server to notice")
        assert not home.runs("nightly")

        home.stop(signal.SIGKILL)
        (home.path / "go").touch()
        until(lambda: "state failing" in web.get("/jobs/late"), "the failure to show")
        assert "state failing" in web.get("/")
        for path in pages:
            page = web.get(path)
            assert "The daemon is down" in page and ">in " not in page, path
        assert working_buttons(web.get("/jobs/nightly")) == ["Pause"]

        for file in home.instance.state.glob("schedd.db-*"):
            file.unlink()
        home.instance.database.write_bytes(b"no database" * 1000)
        assert "damaged" in web.get("/api/jobs", 503)["error"]
        assert "damaged" in web.post("/api/jobs/nightly/pause", 503)["error"]
