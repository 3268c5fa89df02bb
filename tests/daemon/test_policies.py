"""The engine's policies with real processes, and across a crash."""

import signal
import time
from itertools import pairwise

from tests.support import is_alive, lines_of, until


def crash(home):
    home.stop(signal.SIGKILL)
    home.start()


def test_retries_and_a_pause_survive(home):
    attempts = home.path / "attempts"
    command = f"echo $SCHEDD_ATTEMPT $(date +%s.%N) >>{attempts}; exit 1"
    home.write_job("a", command=command, retries=2, retry_delay="1s", pause_after_failures=1)
    home.start()
    run = home.enqueue("a")
    until(lambda: attempts.exists() and home.runs("a", "waiting"))
    crash(home)
    assert home.result(run)["state"] == "failed"
    numbers, times = zip(*(map(float, line.split()) for line in lines_of(attempts)), strict=True)
    assert numbers == (1, 2, 3)
    assert times[1] - times[0] >= 1 and times[2] - times[1] >= 2
    crash(home)
    assert home.ask("resume", job="a") == ["a"]


def test_a_lock_is_held_as_it_was_taken(home):
    home.write_job("a", command=home.held_until("go"), lock="db")
    home.write_job("b", command="true", lock="db")
    home.write_job("free", command="true")
    home.start()
    holder, waiter = home.enqueue("a"), home.enqueue("b")
    home.wait_for("a", "running")
    home.write_job("a", command="true")
    home.ask("reload")
    crash(home)
    home.result(home.enqueue("free"))
    assert home.runs("b", "waiting")
    (home.path / "go").touch()
    assert home.result(waiter)["started"] >= home.result(holder)["finished"]


def test_a_chain_fans_out_and_in_and_stops_at_a_failure(home):
    def step(name, then="true", **keys):
        home.write_job(name, command=f"{then} && echo {name} >>{home.path}/order", **keys)

    step("top")
    step("left", depends_on=["top"])
    step("right", f"{home.held_until('go')}; [ ! -e {home.path}/fail ]", depends_on=["top"])
    step("bottom", depends_on=["left", "right"])
    home.start()
    home.enqueue("top")
    home.wait_for("left")
    crash(home)
    (home.path / "go").touch()
    assert home.wait_for("bottom")[0].trigger == "dependency"
    assert lines_of(home.path / "order") == ["top", "left", "right", "bottom"]
    (home.path / "fail").touch()
    home.enqueue("top")
    home.wait_for("left", count=2)
    home.wait_for("right", "failed")
    assert home.wait_for("bottom", "skipped")[0].reason.startswith("held back: right failed")
    assert lines_of(home.path / "order").count("bottom") == 1


def test_a_missing_parent_is_an_error_until_it_comes(home):
    home.write_job("child", command="true", depends_on=["parent"])
    home.start()
    assert "no such job" in home.ask("reload")["broken"]["child"]
    home.write_job("parent", command="true")
    home.enqueue("parent")
    home.wait_for("child", "succeeded")
    assert home.definitions()["child"].conflict is None


def test_a_pool_rebalances_and_runs_each_member_once_a_cycle(home):
    def join(names):
        for name in names:
            home.write_job(name, command="true", schedule="every 1s", spread="p", overlap="allow")

    def offsets(names):
        """When each is due in a cycle that has yet to begin."""
        home.ask("reload")
        after = time.time() + 1

        def run_of(name):
            runs = home.runs(name, "succeeded")
            return next((r for r in runs if r.slot > after and r.trigger == "schedule"), None)

        runs = [until(lambda name=name: run_of(name)) for name in names]
        assert all(run.started >= run.created for run in runs)
        return [round(run.created - run.slot, 2) for run in runs]

    join("bd")
    home.start()
    assert offsets("bd") == [0, 0.5]
    join("ac")
    assert offsets("abcd") == [0, 0.25, 0.5, 0.75]
    home.stop()
    for name in "abcd":
        assert all(b.slot - a.slot == 1 for a, b in pairwise(home.runs(name)))
    (home.instance.jobs / "a.toml").unlink()
    home.start()
    assert offsets("bcd") == [0, 0.33, 0.67]


def test_catch_up_after_downtime(home):
    for policy in ("all", "latest", "none"):
        home.write_job(policy, command="true", schedule="every 1s", catch_up=policy)
    home.start()
    home.stop()
    time.sleep(3)
    home.start()
    home.wait_for("none", "succeeded", count=len(home.runs("none", "succeeded")) + 1)
    caught_up = {
        policy: [run.state for run in home.runs(policy) if run.trigger == "catch_up"]
        for policy in ("all", "latest", "none")
    }
    assert len(caught_up["all"]) >= 3 and not home.runs("all", "missed")
    assert len(caught_up["latest"]) <= 1 and home.runs("latest", "missed")[0].count >= 2
    assert not caught_up["none"] and home.runs("none", "missed")[0].count >= 3


def test_replace_ends_the_old_run_first(home):
    command = f"flock -n {home.path}/lock sleep 1000"
    home.write_job("a", command=command, schedule="every 1s", overlap="replace")
    home.start()
    assert "replaced by run" in home.wait_for("a", "cancelled", count=2)[0].reason
    assert not home.runs("a", "failed")


def test_a_warm_worker_serves_many_runs_and_no_stale_job(home):
    def ask(number):
        return home.result(home.enqueue("a", {"n": number}))["result"].strip("[]").split(",")

    def define(word):
        keys = {"worker": "warm", "workdir": str(home.path), "data": {"word": word}}
        home.write_job("a", entrypoint="task:work", **keys)

    code = "import os\ndef work(run): return [os.getpid(), run.data['word'], run.data['n']]"
    (home.path / "task.py").write_text(code)
    define(1)
    home.start()
    (pid, *first), (same_pid, *second) = (map(int, ask(number)) for number in (5, 6))
    assert (pid, first, second) == (same_pid, [1, 5], [1, 6])
    define(2)
    new_pid, word, _ = map(int, ask(7))
    assert word == 2
    until(lambda: not is_alive(pid))
    home.stop()
    until(lambda: not is_alive(new_pid))


def test_asking_again_after_a_crash_adds_no_second_run(home):
    home.write_job("a", command="true")
    home.start()
    by_receipt, by_key = home.enqueue("a", client="c", serial=1), home.enqueue("a", key="k")
    crash(home)
    assert home.enqueue("a", client="c", serial=1) == by_receipt
    assert home.enqueue("a", key="k") == by_key
    assert len(home.runs("a")) == 2


def test_history_is_pruned_by_count_and_by_age_and_data_is_erased(home):
    def states():
        return [run.state for run in home.runs("a")]

    home.write_job("a", command="grep -q good")
    home.start()
    for word in ("bad", "bad", "good", "good-7f3a91"):
        home.result(home.enqueue("a", word))
    home.write_job("tick", command="true", schedule="every 1s")
    home.wait_for("tick", count=4)
    home.write_job("tick", command="true")
    home.ask("reload")
    until(lambda: not home.runs("tick", "claimed", "running"))
    home.write_settings(history_max_runs=1)
    # The newest record stays, and so does the last success.
    until(lambda: len(home.runs("tick")) <= 2, "pruning, with nothing else going on")
    home.stop()
    files = [path for path in home.path.rglob("*") if path.is_file()]
    assert not [path for path in files if b"good-7f3a91" in path.read_bytes()]

    home.write_settings(history_max_age="1s")
    home.start(env={"WATCHDOG_USEC": "400000"})
    until(lambda: states() == ["failed", "succeeded"])
    of_runs = "count AND kind NOT GLOB 'audit *'"
    totals = home.rows(f"SELECT kind, count FROM totals WHERE job = 'a' AND {of_runs}")
    assert dict(totals) == {"failed": 2, "succeeded": 2, "kept": 2}


def test_a_slot_in_its_delay_is_recorded_when_its_job_is_removed(home):
    home.write_job("a", command="true", schedule="every 1s", spread="p")
    home.start()
    while True:  # until the removal comes while the slot, which has passed, is armed
        path = home.write_job("b", command="true", schedule="every 1s", spread="p")
        [*_, armed] = home.wait_for("b", "claimed")
        path.unlink()
        home.ask("reload")
        until(lambda: not home.runs("b", "claimed", "running"))
        if armed.slot < time.time() < armed.created:
            break
    assert armed.slot in [run.slot for run in home.runs("b")]


def test_an_armed_slot_runs_if_its_job_is_back_in_time(home):
    home.start()
    while True:
        path = home.write_job("a", command="true", schedule="every 1s")
        [*_, armed] = home.wait_for("a", "claimed")
        path.unlink()
        home.ask("reload")
        until(lambda: not home.runs("a", "claimed", "running"))
        home.write_job("a", command="true", schedule="every 1s")
        home.ask("reload")
        if time.time() < armed.slot:
            break
    until(lambda: any(run.slot >= armed.slot for run in home.runs("a", "succeeded")))
    assert armed.slot in [run.slot for run in home.runs("a")]
