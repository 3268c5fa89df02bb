"""What each release stored opens whole. `record.py` says what is in it."""

import json

import pytest

from schedd import Client
from tests.releases.recordings import FOLDER, load_home

RELEASES = sorted(FOLDER.glob("[0-9]*[0-9]"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def upgraded(request, home):
    load_home(request.param, home)
    home.start()
    return home


def test_job_files_and_last_good_versions(upgraded):
    jobs = {job["name"]: job for job in upgraded.json("list")}
    assert jobs.keys() == {"echo", "edited", "flaky", "mail", "nightly", "report", "slow"}
    assert [name for name, job in jobs.items() if job["error"]] == ["edited"]
    assert jobs["nightly"]["description"] == "Sauvegarde de nuit ☾"
    assert upgraded.run("run-once", "nightly").stdout == "hello\n"
    assert upgraded.run("trigger", "edited", "--wait").stdout == "last good\n"


def test_history_and_a_result_that_only_the_journal_had(upgraded):
    def results(job):
        return [(run["state"], run["exit_code"]) for run in upgraded.json("history", job)]

    assert results("flaky") == [("failed", 3)]
    assert results("slow") == [("failed", 7)]
    assert results("echo")[-1] == ("succeeded", 0)


def test_the_queue_with_its_pause_order_delay_and_ids(upgraded):
    with Client(upgraded.path) as client:
        assert client.enqueue("echo", id="first") == 1
        *due, _ = (run.id for run in upgraded.runs("echo", "waiting"))
        assert len(due) == 2
        client.resume("echo")
        client.wait(due)
    log = upgraded.instance.job_log("echo").read_text().splitlines()
    data = [json.loads(line.partition(" out ")[2]) for line in log if " out " in line]
    assert data == [{"from": "file", "n": 4}, {"from": "file", "n": 3}]
    assert [run.due for run in upgraded.runs("echo", "waiting")] == [4_000_000_000]
    assert json.loads(upgraded.runs("flaky")[0].data) == {"n": 2}
