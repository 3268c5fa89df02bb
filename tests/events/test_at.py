import os
import signal

import pytest

from schedd.control.access import Access
from schedd.control.handlers import OPERATIONS
from schedd.errors import InvalidRequest
from tests.support import need_root


def test_only_the_owner_may_define_a_command_or_vouch_for_a_delivery():
    assert OPERATIONS["run_at"].access is OPERATIONS["deliver"].access is Access.OWNER


@pytest.mark.slow
def test_a_run_is_stored_listed_logged_and_cancelled_with_no_job_file(home, scratch):
    home.write_settings(defaults={"env": {"WHO": "all"}, "retries": 3})
    first = home.run("at", "now", "--", 'echo "$WHO in $PWD"; cat', cwd=scratch)
    assert "waits for the daemon" in first.stderr
    later = int(home.run("at", "in", "10", "hours", "--", "echo", "$HOME", "--json").stdout)
    home.start()
    assert home.result(int(first.stdout))["state"] == "succeeded"
    lines = home.json("logs", "--run", int(first.stdout))
    assert [it["text"] for it in lines if it["stream"] == "out"] == [f"all in {scratch}"]

    home.stop(signal.SIGKILL)
    home.start()
    waiting, _ = home.json("history", "@at")
    assert (waiting["state"], waiting["label"]) == ("waiting", "echo '$HOME' --json")
    home.run("cancel", "--all")
    assert home.result(later)["state"] == "cancelled"
    assert not os.listdir(home.instance.jobs)

    run = int(home.run("at", "now", "--", "test", "-e", "mended", cwd=scratch).stdout)
    assert (home.result(run)["state"], home.result(run)["attempt"]) == ("failed", 1)
    assert [it["job"] for it in home.json("status", status=None)["failing"]] == ["@at"]
    (scratch / "mended").touch()
    home.run("retry", run)
    assert home.result(run)["state"] == "succeeded" and home.json("status")["ok"]

    for words, cause in (
        (["5pm", "true"], "then --"),
        (["2020-01-01", "--", "true"], "has passed"),
        (["teatime", "--", "true"], "is not a time"),
        (["5pm", "--", " "], "expected a shell command"),
    ):
        refused = home.run("at", *words, status=None)
        assert refused.returncode and cause in refused.stderr
    with pytest.raises(InvalidRequest):
        home.enqueue("@at", {"command": "true"})
    assert len(home.runs("@at")) == 3


@pytest.mark.slow
def test_what_would_fail_later_is_told_at_once(home):
    assert "warning" not in home.run("at", "in 1h", "--", "cd / && true").stderr
    for words, cause in (
        (["--user", "no-such-user", "--", "true"], "no-such-user"),
        (["--workdir", "/no/such", "--", "true"], "there is no folder /no/such"),
        (["--", "no-such-program", "now"], "there is no program"),
        (["--", "echo 'open"], "cannot read it"),
    ):
        done = home.run("at", "in 1h", *words)
        assert done.stdout.strip().isdecimal() and cause in done.stderr


@pytest.mark.slow
def test_a_run_has_its_own_user_and_timeout(home):
    need_root()
    home.start()
    command = 'test "$(id -un)" = nobody && exec sleep 600'
    run = home.run("at", "now", "--user", "nobody", "--timeout", "1s", "--", command).stdout
    assert home.result(int(run))["state"] == "timed_out"
