"""What holds on one host with SQLite holds on three with Redis: the same tests run on both."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

import pytest

from schedd.errors import Conflict
from tests.cluster.group import await_accounts, await_sent, new_group
from tests.support import lines_of, only_at, until

pytestmark = pytest.mark.slow
EVERY_SECOND = "every 1s"


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def daemons(request):
    with new_group(is_shared=True) as group:
        url = group.server().url if request.param == "redis" else None
        channel = {"command": f"echo $SCHEDD_JOB $SCHEDD_EVENT >> {group.path}/told"}
        for _ in range(3 if url else 1):
            group.add(url, {"locks": {"pair": 2}, "channels": {"ops": channel}})
        group.start()
        yield group


@pytest.fixture
def group(daemons):
    yield daemons
    daemons.open()
    daemons.remove_jobs()
    for host in daemons:
        until(lambda host=host: not host.rows("SELECT 1 FROM runs WHERE state = 'running'"))
    (daemons.path / "go").unlink()


def enqueue_in_turn(group, job, count):
    hosts = [group[number % len(group.hosts)] for number in range(count)]
    return [(host, host.enqueue(job, number)) for number, host in enumerate(hosts)]


def states(runs):
    return {host.result(run)["state"] for host, run in runs}


def await_pause(group, job, is_paused=True):
    query = "SELECT paused_at NOTNULL FROM job_states WHERE name = ?"
    until(lambda: all(host.rows(query, job) == [(is_paused,)] for host in group), "the pause")


def test_a_slot_starts_once_and_never_early_and_every_history_has_it(group):
    group.job("tick", schedule=EVERY_SECOND, overlap="allow")
    starts = group.starts("tick", 5)
    slots = [start.slot for start in starts]
    assert len(set(slots)) == len(slots)
    assert all(start.at >= start.slot for start in starts)
    await_accounts(group, "tick", min(slots), max(slots))


def test_catch_up(group):
    policies = ("all", "latest", "none")
    for policy in policies:
        group.job(policy, schedule=EVERY_SECOND, catch_up=policy, overlap="allow")
    first = max(group.starts(policy, 1)[0].slot for policy in policies)
    group.each(lambda host: host.stop())
    down = range(int(time.time()) + 2, int(time.time()) + 5)
    until(lambda: time.time() > down[-1] + 1)
    group.start()
    for policy in policies:
        await_accounts(group, policy, first, down[-1] + 1)
        slots = [start.slot for start in group.starts(policy)]
        assert len(set(slots)) == len(slots)
        assert [slot for slot in slots if slot in down] == (list(down) if policy == "all" else [])
    for host in group:
        assert any('catch_up is "none"' in run.reason for run in host.runs("none", "missed"))


def test_overlap_skip_is_one_record_and_counts_as_trouble(group):
    group.job("skip", group.gate(), schedule=EVERY_SECOND)
    for host in group:
        until(lambda host=host: any(run.count >= 4 for run in host.runs("skip", "skipped")))
        [(trouble,)] = host.rows("SELECT trouble FROM job_states WHERE name = 'skip'")
        assert "slots in a row skipped" in trouble
    assert len(group.starts("skip")) == 1
    assert sum(it["job"] == "skip" for host in group for it in host.events("job failed")) == 1
    group.open()
    group.starts("skip", 2)


def test_overlap_wait_keeps_one_slot(group):
    group.job("wait", group.gate(), schedule=EVERY_SECOND, overlap="wait")
    until(lambda: sum(run.count for run in group[0].runs("wait", "skipped")) >= 3)
    [waiting] = [run for host in group for run in host.runs("wait", "waiting")]
    group.open()
    assert group.starts("wait", 2)[1].slot == waiting.slot
    assert group.most_at_once("wait") == 1


def test_overlap_replace(group):
    # The lock on the file is free only if the run before is dead.
    alone = f"exec 9>{group.path}/alone; flock -n 9 || touch {group.path}/overlapped"
    group.job("replace", f"{alone}; {group.gate()}", schedule=EVERY_SECOND, overlap="replace")
    for host in group:
        assert "replaced" in host.wait_for("replace", "cancelled", count=4)[0].reason
    assert not (group.path / "overlapped").exists()


def test_overlap_allow_lets_slots_through_but_no_other_trigger(group):
    group.job("allow", group.gate(), schedule=EVERY_SECOND, overlap="allow")
    group.starts("allow", 1)
    runs = [(host, host.ask("trigger", job="allow")) for host in group]
    assert all(start.slot for start in group.starts("allow", 5))
    group.open()
    assert states(runs) == {"succeeded"}


def test_concurrency(group):
    group.job("two", f"{group.gate()}; sleep 0.05", concurrency=2)
    runs = enqueue_in_turn(group, "two", 9)
    runs += [(host, host.ask("trigger", job="two")) for host in group]
    group.starts("two", 2)
    group.open()
    assert states(runs) == {"succeeded"}
    assert len(group.starts("two")) == len(runs)
    assert group.most_at_once("two") == 2


@pytest.mark.parametrize(("lock", "holders"), [("single", 1), ("pair", 2)])
def test_lock(group, lock, holders):
    jobs, runs = [f"{lock}{number}" for number in range(3)], []
    for job in jobs:
        group.job(job, f"{group.gate()}; sleep 0.05", lock=lock, concurrency=3)
        runs += enqueue_in_turn(group, job, 3)
    until(lambda: group.most_at_once(*jobs) >= holders)
    group.open()
    assert states(runs) == {"succeeded"}
    assert group.most_at_once(*jobs) == holders


def test_rate_limit_lets_its_number_through_and_no_more(group):
    group.job("rated", rate_limit="3/1h", concurrency=5)
    enqueue_in_turn(group, "rated", 6)
    group.starts("rated", 3)
    group.job("paced", rate_limit="2/1s", concurrency=5)
    began = time.time()
    assert states(enqueue_in_turn(group, "paced", 6)) == {"succeeded"}
    assert group.starts("paced")[4].at >= began + 2
    assert len(group.starts("rated")) == 3


def test_pause_and_resume(group):
    group.job("held", schedule=EVERY_SECOND)
    group[0].ask("pause", job="held", reason="repairs")
    await_pause(group, "held")
    since, run = time.time(), group[-1].enqueue("held", 7)
    for host in group:
        until(lambda host=host: sum(it.count for it in host.runs("held", "skipped")) >= 3)
        assert host.runs("held", "skipped")[-1].reason == "paused: repairs"
    assert all(start.slot and start.slot < since + 1 for start in group.starts("held"))
    group[-1].ask("pause", job="held", reason="more repairs")
    for host in group:
        query = "SELECT pause_reason FROM job_states WHERE name = 'held'"
        until(lambda host=host, query=query: host.rows(query) == [("paused: more repairs",)])
    group[-1].ask("resume", job="held")
    await_pause(group, "held", False)
    assert group[-1].result(run)["state"] == "succeeded"


def test_failures_in_a_row_pause_the_job(group):
    group.job("failing", "exit 1", schedule=EVERY_SECOND, pause_after_failures=2)
    await_pause(group, "failing")
    assert len(group[-1].wait_for("failing", "failed", count=2)) == len(group.starts("failing"))


def test_spread(group):
    jobs = ["pool0", "pool1", "pool2"]
    for job in jobs:
        group.job(job, schedule="every 3s", spread="pool")
    for place, job in enumerate(jobs):
        starts = group.starts(job, 3)
        assert len({start.slot for start in starts}) == len(starts)
        assert starts[-1].at >= starts[-1].slot + place


def test_depends_on(group):
    group.job("mother")
    group.job("father")
    group.job("child", depends_on=["mother", "father"])
    for round in (1, 2):
        assert group[0].result(group[0].ask("trigger", job="mother"))["state"] == "succeeded"
        group[-1].wait_for("mother", count=round)
        assert len(group.starts("child")) == round - 1
        group[-1].ask("trigger", job="father")
        for host in group:
            assert len(host.wait_for("child", count=round)) == round
    assert len(group.starts("child")) == 2


def test_each_enqueued_run_reaches_the_end_of_a_diamond_with_its_own_results(group):
    group.define("source", command="cat > $SCHEDD_RESULT", concurrency=3)
    for name in ("east", "west"):
        group.define(name, command='cp "$SCHEDD_INPUTS" "$SCHEDD_RESULT"', depends_on=["source"])
    note = f'cat "$SCHEDD_INPUTS" >> {group.path}/met'
    group.define("meeting", command=note, depends_on=["east", "west"])
    enqueue_in_turn(group, "source", 6)
    for host in group:
        host.wait_for("meeting", count=6)
    met = [json.loads(line) for line in lines_of(group.path / "met")]
    assert sorted(inputs["data"] for inputs in met) == list(range(6))
    for inputs in met:
        seen = {"data": inputs["data"], "results": {"source": inputs["data"]}}
        assert inputs["results"] == {"source": inputs["data"], "east": seen, "west": seen}


def test_a_failed_flow_is_told_once_and_carried_on_from_any_host(group):
    def step(command, **keys):
        note = f'read -r data; echo "$SCHEDD_JOB $data" >> {group.path}/steps'
        return {"command": f"{note}; {command}", **keys}

    steps = {
        "list": step('echo [1,2,3] > $SCHEDD_RESULT; touch "${SCHEDD_FLOW_DIR:?}/kept"'),
        "each": step(f'[ "$data" != 2 ] || [ -e {group.path}/go ]', for_each="list"),
        "load": step('[ -e "$SCHEDD_FLOW_DIR/kept" ]'),
    }
    channel = group.path / "told"
    group.define("etl", steps=steps, notify="ops", notify_on=["failure"])
    group[0].ask("trigger", job="etl")
    for host in group:
        assert "step each failed: 1 of 3 items" in host.wait_for("etl", "failed")[0].reason
    until(lambda: lines_of(channel))
    group.open()
    group[-1].run("retry", "etl")
    for host in group:
        (run,) = host.wait_for("etl", "succeeded")
        until(lambda host=host, run=run: host.json("history", "--flow", run.id)["retries"] == 1)
    ran = [line.removeprefix("etl:").strip() for line in lines_of(group.path / "steps")]
    assert ran == ["list", "each 1", "each 2", "each 3", "each 2", "load"]
    assert lines_of(channel) == ["etl failure"]
    channel.unlink()


def test_a_backfill_on_any_host_skips_what_has_succeeded(group):
    group.job("daily", schedule="0 2 1 1 *", timezone="UTC")
    group.job("report", depends_on=["daily"])
    group[0].run("backfill", "daily", "--from", "2020-01-01", "--to", "2021-01-01", "--wait")
    for host in group:
        until(
            lambda host=host: host.rows(
                "SELECT 1 FROM succeeded_slots WHERE last > 1.6e9 AND job = 'daily'"
            )
        )
    group[-1].run("backfill", "daily", "--from", "2020-01-01", "--to", "2022-01-01", "--wait")
    slots = [time.gmtime(start.slot).tm_year for start in group.starts("report")]
    assert slots == [2020, 2021, 2022]
    for host in group:
        assert [time.gmtime(run.as_of).tm_year for run in host.wait_for("report", count=3)] == slots


def test_delay(group):
    group.job("later")
    at = time.time() + 2
    late, early = group[0].enqueue("later", 1, at=at), group[-1].enqueue("later", 2)
    assert states([(group[0], late), (group[-1], early)]) == {"succeeded"}
    assert [start.at >= at for start in group.starts("later") if start.data == "1"] == [True]


def test_higher_priority_first_and_then_oldest_first(group):
    group.job("ranked", group.gate())
    group[0].enqueue("ranked", "first")
    group.starts("ranked", 1)
    for host, priority, label in [
        (0, 0, "c"),
        (-1, -5, "e"),
        (-1, 9, "a"),
        (0, 0, "d"),
        (0, 3, "b"),
    ]:
        group[host].enqueue("ranked", label, priority=priority)
    await_sent(*group)
    group.open()
    assert [json.loads(start.data) for start in group.starts("ranked", 6)] == ["first", *"abcde"]


def test_an_id_adds_one_run(group):
    group.job("keyed", group.gate(), concurrency=3)
    runs = [(host, host.enqueue("keyed", key="order-1")) for host in group]
    group.open()
    assert states(runs) == {"succeeded"}
    for host in group:
        assert not host.ask("enqueue", job="keyed", items=[None], key="order-1")["added"]
    assert len(group.starts("keyed")) == 1


@pytest.mark.parametrize("worker", ["fresh", "warm"])
def test_results(group, worker):
    group.echo_job(worker, on=[group[-1]], worker=worker, concurrency=2)
    count = 3000 if worker == "warm" else 2
    items = [json.dumps(f"é😀 {number}") for number in range(count)]
    until(lambda: group[0].run("enqueue", worker, "--data", "0", status=None).returncode == 0)
    first = group[0].ask("enqueue", job=worker, items=items)["first"]
    runs = until(lambda: group[0].ask("wait", first=first, count=count, timeout=5)["runs"], "", 90)
    assert [json.loads(run["result"]) for run in runs] == [json.loads(item) for item in items]
    assert len(set(group.echoed(worker))) == len(group.echoed(worker)) == count + 1


def test_retries_and_retry(group):
    group.job("flaky", f"[ -e {group.path}/go ] || exit 3", retries=2, retry_delay=0.3)
    run = group[0].enqueue("flaky", "input")
    ended = group[0].result(run)
    assert (ended["state"], ended["attempt"], ended["exit_code"]) == ("failed", 3, 3)
    starts = group.starts("flaky")
    assert len(starts) == 3
    assert all(later.at >= earlier.at + 0.3 for earlier, later in pairwise(starts))
    group.open()
    group[-1].ask("retry", run=group[-1].wait_for("flaky", "failed")[0].id)
    assert group.starts("flaky", 4)[3].data == '"input"'
    group[-1].wait_for("flaky", "succeeded")


@pytest.mark.parametrize("kind", ["scheduled", "triggered", "enqueued", "keyed"])
def test_a_run_that_all_hosts_retry_is_tried_once_and_every_history_agrees(group, kind):
    job, mended = f"pay-{kind}", group.path / f"{kind}-mended"
    slot = {"schedule": only_at(int(time.time()) + 3), "timezone": "UTC"}
    work = f"[ -e {mended} ] || exit 3; {group.gate()}"
    group.job(job, work, concurrency=3, **(slot if kind == "scheduled" else {}))
    if kind == "triggered":
        group[0].ask("trigger", job=job)
    elif kind != "scheduled":
        group[0].enqueue(job, "input", key="order" if kind == "keyed" else None)
    ids = {host: host.wait_for(job, "failed")[0].id for host in group}

    def retry(host):
        with suppress(Conflict):  # it has heard that the run is under way again
            host.ask("retry", run=ids[host])

    def await_everywhere(*standing):
        until(
            lambda: all([(it.state, it.attempt) for it in h.runs(job)] == [standing] for h in group)
        )

    group[-1].ask("retry", job=job)
    await_everywhere("failed", 2)
    mended.touch()
    group.each(retry)
    group.starts(job, 3)
    group.open()
    await_everywhere("succeeded", 3)
    for host in group:
        assert host.ask("retry", job=job) == 0
        [report] = host.json("history", job)
        assert report["id"] == ids[host]
        assert [it["state"] for it in report["attempts"]] == ["failed", "failed", "succeeded"]
    assert len(group.starts(job)) == 3
    assert len({(start.slot, start.data) for start in group.starts(job)}) == 1


@pytest.mark.parametrize("how", ["trigger", "enqueue"])
def test_any_host_can_cancel_a_run_that_is_being_retried(group, how):
    job, mended = f"again-{how}", group.path / f"{how}-mended"
    group.job(job, f"[ -e {mended} ] || exit 3; {group.gate()}")
    run = group[0].ask("trigger", job=job) if how == "trigger" else group[0].enqueue(job)
    [copy] = group[-1].wait_for(job, "failed")
    group[0].wait_for(job, "failed")
    mended.touch()
    group[0].ask("retry", run=run)
    group.starts(job, 2)
    group[-1].wait_for(job, "waiting", "running")
    group[-1].ask("cancel", run=copy.id)
    for host in group:
        until(lambda h=host: [(it.state, it.attempt) for it in h.runs(job)] == [("cancelled", 2)])


def test_retry_starts_a_run_that_awaits_a_retry_and_its_attempts_are_known(group):
    origin = group[0]
    group.job("patient", "exit 3", on=[group[-1]], retries=5, retry_delay="1h")
    until(lambda: origin.run("enqueue", "patient", status=None).returncode == 0)
    for count in (1, 2):
        until(lambda n=count: [it.attempt for it in origin.runs("patient", "retrying")] == [n])
        [report] = origin.json("history", "patient")
        assert report["waiting_for"].startswith("its retry in")
        host = group[-1].name if len(group.hosts) > 1 else os.uname().nodename
        assert [(it["exit_code"], it["host"]) for it in report["attempts"]] == [(3, host)] * count
        origin.ask("retry", run=report["id"])
    group.starts("patient", 3)


@pytest.mark.parametrize("what", ["run", "job"])
def test_cancelling_frees_an_id_at_once(group, what):
    job = f"freed-{what}"
    group.job(job, group.gate(), concurrency=3)
    old = group[0].enqueue(job, "old", key="order")
    group.starts(job, 1)
    group[0].ask("cancel", **({"run": old} if what == "run" else {"job": job}))
    assert group[0].result(old)["state"] == "cancelled"
    await_sent(group[0])
    runs = [(group[0], group[0].enqueue(job, "new", key="order"))]
    group.starts(job, 2)
    until(lambda: sum(len(host.runs(job, "claimed", "running")) for host in group) == 1)
    runs.append((group[-1], group[-1].enqueue(job, "third", key="order")))
    group.open()
    assert states(runs) == {"succeeded"}
    assert [start.data for start in group.starts(job)] == ['"old"', '"new"']
    assert group[0].result(old)["state"] == "cancelled"
    with pytest.raises(Conflict, match="its id is now"):
        group[0].ask("retry", run=old)


def test_a_rate_limit_counts_retries_through_an_edit_and_a_restart(group):
    keys = {"rate_limit": "3/1h", "retries": 9, "retry_delay": 0.1}
    group.job("capped", "exit 1", **keys)
    group[0].enqueue("capped")
    group.starts("capped", 3)
    group.job("capped", "exit 1", description="edited", **keys)
    group.each(lambda host: host.stop())
    group.start()
    for host in group:
        host.ask("trigger", job="capped")
    query = "SELECT 1 FROM job_states WHERE name = 'capped' AND blocked_by = 'rate_limit'"
    until(lambda: all(host.rows(query) for host in group))
    assert len(group.starts("capped")) == 3


def test_overlap_allow_still_overlaps_after_a_restart(group):
    group.job("crowd", group.gate(), schedule=EVERY_SECOND, overlap="allow")
    group.starts("crowd", 2)
    group.each(lambda host: host.stop())
    down = time.time()
    until(lambda: time.time() > down + 2)
    group.start()
    back = time.time()
    until(lambda: sum(start.slot > back for start in group.starts("crowd")) >= 3)
    assert all(trace.kind == "start" for trace in group.traces("crowd"))


def test_removal_cancels_a_triggered_retry_and_keeps_an_enqueued_run(group):
    group.job("gone", "exit 1", retries=3, retry_delay="1h")
    group[0].ask("trigger", job="gone")
    group[0].wait_for("gone", "retrying")
    kept = group[-1].enqueue("gone", "kept", delay=4)
    group.remove_jobs()
    assert group[0].wait_for("gone", "cancelled")[0].reason == "the job was removed"
    group.job("gone")
    assert group[-1].result(kept)["state"] == "succeeded"
    assert [start.data for start in group.starts("gone")] == ["", '"kept"']


def test_cancel_a_run(group):
    group.job("victim", group.gate())
    running = group[0].enqueue("victim", 1)
    group.starts("victim", 1)
    waiting, spared = group[-1].enqueue("victim", 2), group[-1].enqueue("victim", 3)
    group[-1].ask("cancel", run=waiting)
    await_sent(group[-1])
    group[0].ask("cancel", run=running)
    assert [start.data for start in group.starts("victim", 2)] == ["1", "3"]
    group.open()
    assert states([(group[0], running), (group[-1], waiting)]) == {"cancelled"}
    assert group[-1].result(spared)["state"] == "succeeded"


def test_cancel_a_job(group):
    group.job("doomed", group.gate())
    runs = enqueue_in_turn(group, "doomed", 6)
    group.starts("doomed", 1)
    group[-1].ask("cancel", job="doomed")
    assert states(runs) == {"cancelled"}
    after = group[0].enqueue("doomed", "after")
    assert group.starts("doomed", 2)[-1].data == '"after"'
    group.open()
    assert group[0].result(after)["state"] == "succeeded"


def test_run_once_and_the_daemons_make_way_for_each_other(group):
    group.job("solo", group.gate(), lock="gate")
    group.job("mate", lock="gate")
    run = group[0].ask("trigger", job="solo")
    group.starts("solo", 1)
    for job in ("solo", "mate"):
        assert "cannot start now" in group[-1].run("run-once", job, status=1).stderr
    group.open()
    group[0].result(run)

    group.job("solo", group.gate("done"), lock="gate")
    with ThreadPoolExecutor() as pool:
        once = pool.submit(group[-1].run, "run-once", "solo")
        group.starts("solo", 2)
        run = group[0].ask("trigger", job="mate")
        query = "SELECT 1 FROM job_states WHERE name = 'mate' AND blocked_by LIKE 'lock%'"
        try:
            until(lambda: group[0].rows(query))
        finally:
            group.open("done")
        once.result()
    assert group[0].result(run)["state"] == "succeeded"
    assert group.most_at_once("solo", "mate") == 1


def test_trouble_is_told_once(group):
    told = group.path / "told"
    group.job("frail", f"[ -e {group.path}/go ] || exit 1", notify="ops")
    group.job("idle", notify="ops", expect_success_within=3)
    group[0].ask("trigger", job="frail")
    for host in group:
        host.wait_for("frail", "failed")
        until(lambda host=host: host.events("job overdue"))
    group.open()
    group[-1].ask("trigger", job="frail")
    for host in group:
        host.wait_for("frail", "succeeded")
        until(lambda host=host: not host.runs("@notify", "waiting", "claimed", "running"))
    assert sorted(lines_of(told)) == ["frail failure", "frail recovery", "idle overdue"]
