import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from schedd import Conflict, DaemonDown, InvalidRequest, NoAnswer, NotFound
from schedd.control.client import actions
from schedd.control.connection import no_answer
from schedd.control.state.lock import marked_as_command, try_lock
from tests.client.helpers import NOBODY, Gate, background, give_to_nobody
from tests.support import is_alive, until


def states(home, job):
    return [run.state for run in home.runs(job)]


def test_trigger_streams_only_its_own_run_and_exits_with_its_status(home):
    script = "echo out $SCHEDD_RUN_ID; echo err >&2; printf unfinished; exit 5"
    home.write_job("job", command=script)
    home.start()
    home.run("pause", "job")
    assert home.run("trigger", "job").stdout == "1\n"
    done = home.run("trigger", "job", "--wait", status=5)
    assert done.stdout == "out 2\nunfinished"
    assert "err\n" in done.stderr and "run 2 failed: exit status 5" in done.stderr
    assert home.json("trigger", "job", "--wait", status=5)["trigger"] == "manual"


def test_trigger_does_not_take_a_condition_for_an_attempt(home):
    script = "echo $SCHEDD_ATTEMPT; test $SCHEDD_ATTEMPT = 2"
    home.write_job("flaky", command=script, only_if="true", retries=1, retry_delay=0)
    home.start()
    [notice] = home.run("trigger", "flaky", "--wait").stderr.splitlines()
    assert notice.endswith("exit status 1; trying again")


def test_trigger_follows_retries_and_timeouts(home):
    script = "echo $SCHEDD_ATTEMPT; test $SCHEDD_ATTEMPT = 2"
    home.write_job("flaky", command=script, retries=1, retry_delay=0)
    home.write_job("slow", command="sleep 600", timeout="100ms")
    home.start()
    done = home.run("trigger", "flaky", "--wait")
    assert done.stdout == "1\n2\n" and "trying again" in done.stderr
    assert "timed out" in home.run("trigger", "slow", "--wait", status=124).stderr


def test_the_hint_for_a_run_that_waits_names_the_instance(home):
    gate = Gate(home)
    home.write_job("job", command=gate.command)
    home.start()
    home.run("trigger", "job")
    with background(home, "trigger", "job", "--wait") as process:
        hint = process.stderr.readline()
        gate.open()
        assert process.wait() == 0
    assert f"`schedd --home {home.path} status job` says why" in hint


def test_trigger_waits_across_a_restart(home):
    gate = Gate(home)
    home.write_job("job", command=f"echo before; {gate.command}; echo after; exit 9")
    home.start()
    with background(home, "trigger", "job", "--wait") as process:
        assert process.stdout.readline() == "before\n"
        home.stop(signal.SIGKILL)
        gate.open()
        home.start()
        assert (process.stdout.read(), process.wait()) == ("after\n", 9)
    assert len(home.runs("job")) == 1


def test_interrupting_the_wait_leaves_the_run_alone(home):
    gate = Gate(home)
    home.write_job("job", command=f"echo begun; {gate.command}")
    home.start()
    with background(home, "trigger", "job", "--wait") as process:
        assert process.stdout.readline() == "begun\n"
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and "cancel 1" in process.stderr.read()
    gate.open()
    assert home.wait_for("job")[0].state == "succeeded"


@pytest.mark.parametrize("is_down", [False, True])
def test_cancel_one_run_and_then_the_rest(home, client, is_down):
    gate = Gate(home)
    home.write_job("job", command=gate.command, retries=3)
    home.write_job("other", command="true", enabled=False)
    home.start()
    client.enqueue_many("job", range(2500))
    client.enqueue("other")
    pid = gate.pid()
    home.wait_for("job", "running")
    if is_down:
        home.stop()
    assert home.json("cancel", 2) == {"waiting": 1, "running": []}
    assert "already ended" in home.run("cancel", 2, status=1).stderr
    assert "no run 9999" in home.run("cancel", 9999, status=1).stderr
    assert 'Did you mean "job"' in home.run("cancel", "jbo", status=1).stderr
    assert home.json("cancel", "job") == {"waiting": 2498, "running": [1]}
    until(lambda: not is_alive(pid), "the job to be stopped")
    assert states(home, "other") == ["ready"]
    assert home.json("cancel", "--all") == {"waiting": 1, "running": []}
    if is_down:
        home.start()
    assert len(home.wait_for("job", "cancelled", count=2500)) == 2500


def test_a_job_named_with_digits_must_be_told_from_a_run(home, client):
    home.write_job("1", command="true", enabled=False)
    home.start()
    client.enqueue_many("1", ["a", "b", "c"])
    assert "--job 1 or --run 1" in home.run("cancel", 1, status=2).stderr
    assert home.json("cancel", "--run", 1)["waiting"] == 1
    assert home.json("cancel", "--job", 1)["waiting"] == 2
    for misuse in (["cancel"], ["retry", "1", "--all"], ["pause"], ["resume", "1", "--all"]):
        home.run(*misuse, status=2)


def test_retry_one_or_all(home, client, task):
    task("fail_once")
    home.start()
    ids = client.enqueue_many("fail_once", ["a", "b", "c", "d"])
    assert {run["state"] for run in client.wait(ids)} == {"failed"}
    assert home.json("retry", 2) == {"retried": 1}
    assert client.wait(2)["result"] == "b"
    assert "only one that failed" in home.run("retry", 2, status=1).stderr
    assert home.json("retry", "--all") == {"retried": 3}
    assert [run["result"] for run in client.wait(ids)] == ["a", "b", "c", "d"]
    assert home.json("retry", "fail_once") == {"retried": 0}


@pytest.mark.parametrize("has_run_before", [False, True])
def test_a_pause_set_with_no_daemon_holds_when_one_starts(home, has_run_before):
    home.write_job("tick", schedule="every 1s", command="true")
    if has_run_before:
        home.start()
        home.wait_for("tick", "succeeded")
        home.stop()
    assert home.json("pause", "--all", "--reason", "repairs") == {"paused": ["tick"]}
    assert home.json("pause", "tick") == {"paused": []}
    assert "no job" in home.run("pause", "tock", status=1).stderr
    assert "not running" in home.run("resume", "tick", status=1).stderr
    begun = len(home.runs("tick", "succeeded", "running", "claimed"))
    home.start()
    until(lambda: any(run.reason == "paused: repairs" for run in home.runs("tick", "skipped")))
    assert len(home.runs("tick", "succeeded", "running", "claimed")) <= begun
    assert home.json("resume", "tick") == {"resumed": ["tick"]}
    home.wait_for("tick", "succeeded", count=begun + 1)


def test_with_no_daemon_odd_input_leaves_no_trace(home):
    home.write_job("job", command="true")
    home.run("pause", "job", "--reason", "caf\udce9 \x1b[2J")
    assert home.json("status", "job", status=1)["pause_reason"] == r"paused: caf\udce9 \x1b[2J"
    typo = home.path / "typo"
    assert str(typo) in home.run("--home", typo, "pause", "--all", status=1).stderr
    assert not typo.exists()


def test_root_leaves_nothing_of_its_own_in_a_users_state(home):
    home.write_job("job", command="true")
    give_to_nobody(home.path)
    home.run("pause", "job")
    assert home.instance.database.exists()
    for path in (home.instance.state, *home.instance.state.iterdir()):
        assert (path.stat().st_uid, path.stat().st_mode & 0o077) == (NOBODY.pw_uid, 0)


def test_reload_reports_changes_and_broken_files(home):
    assert "not running" in home.run("reload", status=1).stderr
    # An edit through another hard link is one that no watcher of the folder is told of.
    (hidden := home.path / "link").hardlink_to(home.write_job("job", command="true"))
    (home.instance.jobs / "bad.toml").write_text('comand = "true"')
    home.start()
    hidden.write_text('command = "false"')
    done = home.run("reload")
    assert done.stdout == "Reloaded 2 jobs.\nChanged: job\n"
    assert "bad.toml" in done.stderr and 'Did you mean "command"' in done.stderr
    home.write_settings(max_running="many")
    assert "max_running" in home.json("reload", status=1)["errors"][0]


def test_retry_takes_only_what_failed_since_and_a_dry_run_takes_nothing(home, client, task):
    task("fail_once")
    home.start()
    early = client.wait(client.enqueue("fail_once"))["id"]
    between = datetime.now()
    late = client.enqueue_many("fail_once", ["a", "b"])
    client.wait(late)
    assert home.run("retry", "fail_once", "--dry-run").stdout == "Would retry 3 runs.\n"
    assert client.retry("fail_once", since=between, dry_run=True) == 2
    assert client.retry(early, dry_run=True) == 1
    assert states(home, "fail_once") == ["failed"] * 3
    assert "--since" in home.run("retry", "fail_once", "--since", "soon", status=2).stderr
    with pytest.raises(InvalidRequest, match="since"):
        client.retry(early, since=between)
    assert home.json("retry", "fail_once", "--since", between.isoformat()) == {"retried": 2}
    assert [run["state"] for run in client.wait([early, *late])] == ["failed", *["succeeded"] * 2]


@pytest.mark.parametrize("is_down", [False, True])
def test_an_error_has_the_same_class_with_and_without_a_daemon(home, client, is_down):
    home.write_job("job", command="true")
    home.start()
    ended = client.wait(client.enqueue("job"))["id"]
    if is_down:
        home.stop()
    for target, error in (
        (ended, Conflict),
        (99, NotFound),
        ("jbo", NotFound),
        (-1, InvalidRequest),
    ):
        with pytest.raises(error):
            client.cancel(target)


def test_a_daemon_waits_for_a_command_that_works_on_its_state(home):
    with ThreadPoolExecutor() as pool:
        with try_lock(home.instance), marked_as_command(home.instance):
            started = pool.submit(home.start)
            with pytest.raises(TimeoutError):  # it gives another daemon one second
                started.result(timeout=2)
        started.result()


def test_steering_a_frozen_daemon_fails_soon_and_leaves_nothing_to_do_later(
    home, client, monkeypatch
):
    home.write_job("job", command="true", enabled=False)
    home.start()
    run = client.enqueue("job")
    home.daemon.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr("schedd.control.client.actions._ANSWER_SECONDS", 0.1)
        for steer in (client.pause, client.cancel, client.retry, client.resume):
            with pytest.raises(DaemonDown, match="Nothing was done") as refusal:
                steer("job")
            assert not isinstance(refusal.value, NoAnswer)
    home.daemon.send_signal(signal.SIGCONT)
    assert client.pause("job") and client.cancel(run) == 1


def test_alerts_cannot_be_paused(home):
    home.write_job("job", command="false", notify="hook")
    home.write_settings(channels={"hook": {"command": "true"}})
    refusals = [home.run("pause", "@notify", status=1).stderr]
    home.start()
    home.run("trigger", "job", "--wait", status=1)
    refusals += [home.run("pause", name, status=1).stderr for name in ("@notify", "@ping")]
    assert all("cannot be paused" in it for it in refusals)


def test_reload_names_the_job_whose_parent_is_missing(home):
    home.write_job("child", command="true", depends_on="gone")
    home.start()
    assert 'Broken: child: depends_on = "gone"' in home.run("reload").stderr


def test_a_cancel_or_an_approval_that_got_no_reply_is_not_repeated_offline(home, monkeypatch):
    """The daemon may have stored it before it died, and a second cancel stops more."""

    def unanswered(instance, seconds):
        raise no_answer(instance)

    home.write_job("job", command="true")
    monkeypatch.setattr(actions, "Connection", unanswered)
    for operation in (actions.cancel, actions.approve):
        with pytest.raises(NoAnswer):
            operation(home.instance, "job")
    assert actions.pause(home.instance, "job") == ["job"]
