import os
import random

import pytest

from schedd.control import reports
from schedd.errors import ScheddError
from schedd.lifecycle import FINAL, shown_state
from schedd.store import lookup
from tests.support import until


@pytest.mark.parametrize("long_queue", [0, 10**9])
@pytest.mark.parametrize("most_lines", [1, 1000])
def test_every_way_through_the_indexes_pages_like_a_sorted_list(
    past, monkeypatch, long_queue, most_lines
):
    monkeypatch.setattr(lookup, "_LONG_QUEUE", long_queue)
    monkeypatch.setattr(lookup, "_MOST_LINES", most_lines)
    chance = random.Random(7)
    names = [f"job{number}" for number in range(12)]
    for name in names:
        past.state(name)
    runs = []
    for _ in range(400):
        state = chance.choice(["ready"] * 5 + ["succeeded"] * 5 + list(FINAL[:4]))
        job = chance.choice(names[: chance.choice([1, 2, 12])])
        line = {"priority": chance.randrange(3), "due": chance.choice([0, 0, 5e9, 6e9])}
        line["in_cluster"] = chance.random() < 0.2
        state = "delayed" if state == "ready" and line["due"] else state
        runs.insert(0, past.run(job, state, chance.choice(["enqueue", "manual"]), **line))
    past.store.commit()
    for job in (None, "job0", "job7"):
        for states in ((), ["waiting"], ["succeeded"], ["failed", "waiting"], ["lost"], ["missed"]):
            limit, found = chance.choice([5, 9, 40]), []
            while page := reports.list_runs(
                past.instance, job, states=states, before=found[-1] if found else None, limit=limit
            ):
                assert len(page) <= limit
                found += [run["id"] for run in page]
            shown = (r for r in runs if not states or shown_state(r.state) in states)
            wanted = (run for run in shown if job in (None, run.job))
            assert found == [run.id for run in wanted], (job, states, limit)
            back = []
            while page := reports.list_runs(
                past.instance, job, states=states, after=back[0] if back else 0, limit=limit
            ):
                back[:0] = [run["id"] for run in page]
            assert back == found, (job, states, limit)


def test_a_run_has_its_measures_and_this_host(home):
    home.write_job("fails", command="exit 3")
    home.start()
    run_id = int(home.run("trigger", "fails").stdout)
    home.wait_for("fails")
    (run,) = home.json("history", "fails")
    assert run["started"] <= run["finished"] and run["duration"] > 0 and run["cpu"] >= 0
    expected = {"id": run_id, "trigger": "manual", "state": "failed", "exit_code": 3, "attempt": 1}
    assert run.items() >= (expected | {"host": os.uname().nodename, "slot": None}).items()
    assert "exit status 3" in home.run("history").stdout
    assert home.json("history", "--state", "succeeded") == []

    (home.instance.jobs / "fails.toml").unlink()
    until(lambda: reports.list_jobs(home.instance)["total"] == 0)
    assert home.json("history", "fails") == [run]
    assert home.run("status", "fails").stdout.startswith("fails: removed")


def test_an_armed_slot_is_hidden_and_other_claims_are_waiting(past, home, monkeypatch):
    monkeypatch.setattr("schedd.control.reports.view.ask_daemon", lambda *_: {"state": "running"})
    past.define("job", 1)
    past.run("job", "claimed", slot=5 * 10**9, attempt=1)
    again = past.run("job", "claimed", slot=10, attempt=2)
    past.store.commit()
    runs = reports.list_runs(home.instance, states=["waiting"])
    assert [(run["id"], run["state"], run["attempt"]) for run in runs] == [(again.id, "waiting", 1)]
    assert reports.list_jobs(home.instance)["jobs"][0]["waiting"] == 1


def test_a_result_that_is_not_strict_json_does_not_spoil_the_report(past, home):
    past.state("job")
    for result in ("NaN", "[" * 5000 + "]" * 5000, "[" * 900 + "]" * 900, '"\\ud800"', "9" * 5000):
        past.run("job", "succeeded", started=5, result=result)
    past.store.commit()
    assert [run["result"] for run in home.json("history")][-1] == "NaN"
    assert home.run("history").stdout.count("succeeded") == 5


@pytest.mark.parametrize("run_id", [0, -1, 99, 2**64])
def test_an_unknown_run_is_named(home, run_id):
    with pytest.raises(ScheddError, match=f"no run {run_id}"):
        reports.show_run(home.instance, run_id)


def test_extreme_numbers_and_unknown_states(past, home):
    past.state("job")
    past.run("job", "failed")
    past.store.commit()
    assert len(home.json("history", "-n", 2**70, "--before", 2**70)) == 1
    assert reports.list_jobs(home.instance, offset=2**70, limit=2**70)["jobs"] == []
    with pytest.raises(ScheddError, match='Did you mean "failed"'):
        reports.list_runs(home.instance, states=["faild"])


def test_hosts_are_named_only_if_there_are_several(home, past):
    past.state("job")
    past.run("job", "succeeded", started=1e9, host="db1")
    past.store.commit()
    assert "db1" not in home.run("history").stdout
    past.run("job", "succeeded", started=1e9, host="db2")
    past.store.commit()
    header, *rows = home.run("history").stdout.splitlines()
    assert [line.split()[-1] for line in (header, *rows)] == ["HOST", "db2", "db1"]
