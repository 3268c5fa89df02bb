import json
import signal

import pytest

from tests.client.helpers import NOBODY, Gate, as_nobody, background, give_to_nobody
from tests.support import is_alive, need_root, until


def test_output_status_and_no_history(home):
    home.write_job("job", command="cat; echo err >&2; exit 3", data={"a": 1}, retries=5)
    done = home.run("run-once", "job", "--data", '{"b": 2}', status=3)
    assert (json.loads(done.stdout), done.stderr) == ({"a": 1, "b": 2}, "err\n")
    assert home.runs("job") == [] and not home.instance.logs.exists()
    assert list(home.instance.holds.iterdir()) == []


def test_it_sees_what_a_run_by_the_daemon_sees(home):
    script = r"id; pwd; umask; nice; env | sed -E 's/^(SCHEDD_(RUN_ID|RESULT)=).*/\1/' | sort"
    home.write_job("job", command=script, env={"A": "b"}, umask="027", nice=19, workdir="..")
    home.start()
    here = home.run("run-once", "job").stdout
    assert "A=b" in here and f"SCHEDD_HOME={home.path}\n" in here
    assert here == home.run("trigger", "job", "--wait").stdout


def test_an_entrypoint_shows_its_result(home, task):
    task("echo")
    assert home.run("run-once", "echo", "--data", "7").stderr == "schedd: result: 7\n"


@pytest.mark.parametrize(
    ("keys", "status", "words"),
    [
        ({"command": "sleep 600", "timeout": "100ms"}, 124, "timeout"),
        ({"command": "kill -USR1 $$"}, 138, "SIGUSR1"),
        ({"command": ["no-such-program"]}, 127, "no-such-program"),
        ({"command": "true", "user": "no-such-user"}, 1, "no-such-user"),
        ({"comand": "true"}, 1, 'Did you mean "command"?'),
    ],
)
def test_failures(home, keys, status, words):
    home.write_job("job", **keys)
    assert words in home.run("run-once", "job", status=status).stderr


def test_ctrl_c_stops_the_whole_tree(home):
    gate = Gate(home)
    home.write_job("job", command=f"setsid sh -c '{gate.command}' & wait")
    with background(home, "run-once", "job") as process:
        pid = gate.pid()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert not is_alive(pid)


def test_dry_run_runs_nothing_and_shows_no_value(home):
    (secret := home.path / "token").write_text("value-1")
    (env_file := home.path / "vars").write_text("FILED=value-2")
    keys = {"secrets": {"TOKEN": str(secret)}, "env_file": str(env_file), "env": {"K": "value-3"}}
    home.write_job("job", command=f"touch {home.path}/ran", workdir="/tmp", **keys)
    shown = home.run("run-once", "job", "--dry-run").stdout
    assert all(f"{name}=(hidden)" in shown for name in ("TOKEN", "FILED", "K"))
    assert "value-" not in shown and "SCHEDD_JOB=job" in shown and "/bin/sh -c 'touch" in shown
    plan = home.json("run-once", "job", "--dry-run")
    assert (plan["workdir"], plan["env"]["TOKEN"]) == ("/tmp", None)
    assert not (home.path / "ran").exists()
    home.write_job("job", command="echo $TOKEN $FILED", **keys)
    assert home.run("run-once", "job").stdout == "*** value-2\n"


def test_no_argument_lists_the_jobs(home):
    for name in ("b", "a"):
        home.write_job(name, command="true")
    assert home.run("run-once").stdout == "a\nb\n"
    assert "no job" in home.run("run-once", "c", status=1).stderr


def test_trust_is_needed_in_jobs_d_and_only_mentioned_elsewhere(home):
    inside = home.write_job("job", command="echo ran")
    inside.chmod(0o666)
    for target in ("job", inside):
        assert "not trusted" in home.run("run-once", target, status=1).stderr
    inside.rename(home.path / "draft.toml")
    done = home.run("run-once", "draft.toml", cwd=home.path)
    assert done.stdout == "ran\n" and "the daemon would refuse" in done.stderr


@pytest.mark.parametrize("is_down", [False, True])
def test_it_does_not_start_beside_a_live_run(home, is_down):
    gate = Gate(home)
    home.write_job("long", command=gate.command, lock="db")
    home.write_job("rival", command="true", lock="db")
    home.write_job("free", command="true")
    home.start()
    home.run("trigger", "long")
    pid = gate.pid()
    if is_down:
        home.stop()
    assert "run 1" in home.run("run-once", "long", status=1).stderr
    assert 'lock "db", held by run 1 of long' in home.run("run-once", "rival", status=1).stderr
    home.run("run-once", "free")
    home.run("run-once", "rival", "--force")
    home.write_settings(locks={"db": 2})
    home.run("run-once", "rival")
    gate.open()
    until(lambda: not is_alive(pid))
    until(lambda: home.run("run-once", "long", status=None).returncode == 0)


@pytest.mark.parametrize("daemon_first", [False, True])
def test_nothing_starts_beside_it(home, daemon_first):
    gate = Gate(home)
    home.write_job("long", command=gate.command, lock="db")
    home.write_job("rival", command="true", lock="db")
    if daemon_first:
        home.start()
    with background(home, "run-once", "long") as process:
        gate.pid()
        assert "a run-once" in home.run("run-once", "long", status=1).stderr
        if not daemon_first:
            home.start()
        home.run("trigger", "rival")
        home.write_job("long", command="true", lock="db", schedule="every 1s")
        assert "run-once" in home.wait_for("long", "skipped")[0].reason
        assert [run.state for run in home.runs("rival")] == ["ready"]
        gate.open()
        assert process.wait() == 0
    home.wait_for("rival", "succeeded")


def test_root_becomes_the_jobs_user(home):
    need_root()
    home.write_job("job", command="id -un", user="nobody")
    assert home.run("run-once", "job").stdout == "nobody\n"
    assert home.run("run-once", "job", "--as-me").stdout == "root\n"


def test_another_user_needs_as_me_and_no_state(home):
    home.write_job("job", command="id -un")
    assert "--as-me" in as_nobody(home, "run-once", "job", status=1).stderr
    done = as_nobody(home, "run-once", "job", "--as-me")
    assert done.stdout == "nobody\n" and "were not checked" in done.stderr
    home.instance.jobs.chmod(0o700)
    assert "Permission denied" in as_nobody(home, "run-once", "job", status=1).stderr


def test_root_in_a_users_instance_runs_as_that_user_and_leaves_nothing_of_its_own(home):
    home.write_job("job", command=f"id -un; stat -c '%U %a' {home.instance.holds}/*")
    home.instance.state.mkdir(0o700)
    give_to_nobody(home.instance.state)
    assert home.run("run-once", "job").stdout == "nobody\nnobody 600\n"
    assert home.instance.holds.stat().st_uid == NOBODY.pw_uid
    give_to_nobody(home.path)  # or that user could have root run anything
    assert "not trusted" in home.run("run-once", "job", status=1).stderr


def test_an_ascii_locale_changes_no_name_path_or_command(home):
    home.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (folder := home.path / "日報").mkdir()
    (folder / "é.env").write_text("WORD=héllo\n", encoding="utf-8")
    command = 'echo "$WORD ☾ ${PWD##*/}"'
    home.write_job("nuit-☾", command=command, workdir=str(folder), env_file=f"{folder}/é.env")
    assert home.run("run-once", "nuit-☾", encoding="utf-8").stdout == "héllo ☾ 日報\n"
    home.start()
    assert home.run("trigger", "nuit-☾", "--wait", encoding="utf-8").stdout == "héllo ☾ 日報\n"


def test_a_job_with_a_follower_is_in_a_flow_whether_or_not_a_daemon_says_so(home):
    def flow_id():
        return home.run("run-once", "a").stdout.strip()

    home.write_job("a", command="echo $SCHEDD_FLOW_ID")
    home.write_job("b", command="true", depends_on="a")
    assert flow_id() == "0"
    home.start()
    assert home.ask("has_followers", job="a") is True and flow_id() == "0"
    home.write_job("b", command="true", depends_on="a", enabled=False)
    assert not home.ask("has_followers", job="a") and flow_id() == ""
    assert home.ask("has_followers", job="unread") is None
