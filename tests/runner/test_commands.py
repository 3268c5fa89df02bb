"""Shell and list commands: what they are given, and how their ends are told."""

import os
import pwd
import sys
import time
from pathlib import Path

import pytest

from tests.support import need, need_root, until

NOBODY = pwd.getpwnam("nobody")
AS_NOBODY = (NOBODY.pw_uid, NOBODY.pw_gid, [NOBODY.pw_gid, 4242])


@pytest.fixture(params=["sh", "bash", "list", "forked list", "forked shell", "unknown shell"])
def command(request):
    """Each way in which a command is held at its gate."""
    return lambda script: {
        "sh": {"script": script},
        "bash": {"script": script, "shell": ["/bin/bash", "-eo", "pipefail"]},
        "list": {"argv": ["sh", "-c", script], "is_loadable": True},
        "forked list": {"argv": ["sh", "-c", script]},
        "forked shell": {"script": script, "nice": 19},
        "unknown shell": {"script": script, "shell": ["/usr/bin/env", "sh"]},
    }[request.param]


def test_output_and_status(runner, command):
    result = runner.run(**command("echo one; echo two >&2; exit 3"), tail=100)
    assert (result.outcome, result.exit_code, result.reason) == (
        "failed",
        3,
        "exit status 3",
    )
    assert sorted(result.tail.split()) == ["one", "two"]
    first, *middle, last = runner.log(result.run)
    assert first.text.startswith("started (attempt 1, pid ")
    assert sorted((line.stream, line.text) for line in middle) == [("err", "two"), ("out", "one")]
    assert last.text.startswith("failed after") and last.text.endswith("exit status 3")


@pytest.mark.parametrize(
    ("script", "status", "output"),
    [
        ("/bin/echo a --b=c\n", 0, "a --b=c\n"),
        ("/bin/echo a\n/bin/echo b", 0, "a\nb\n"),
        ("/bin/false || /bin/echo b", 0, "b\n"),
        ("/no/such", 127, ""),
        ("/usr/bin/setsid /bin/false", 1, ""),
    ],
)
def test_a_script_that_names_a_program(runner, script, status, output):
    result = runner.run(script=script)
    assert (result.exit_code, runner.output(result.run)) == (status, output)


def test_death_by_signal(runner, command):
    result = runner.run(**command("kill -SEGV $$"))
    assert (result.exit_code, result.reason) == (139, "killed by SIGSEGV")


def test_the_process_is_ordinary(runner, command):
    script = "pwd; umask; ulimit -n; grep -E 'Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd"
    run = runner.run(**command(script), umask=0o077).run
    folder, umask, files, _, blocked, _, ignored, *descriptors = runner.output(run).split()
    assert (folder, umask, files) == (str(runner.path), "0077", "1024")
    # The C library keeps signals 32 and 33 for itself.
    assert int(blocked, 16) == int(ignored, 16) & ~(3 << 31) == 0
    assert descriptors == ["0", "1", "2", "3"]  # the last is ls's own


def test_environment(runner, command):
    run = runner.run(**command("env"), env={"GREETING": "привет"}).run
    env = dict(line.split("=", 1) for line in runner.output(run).splitlines())
    for name in ("PWD", "SHLVL", "_", "PATH", "LANG", "PYTHONUNBUFFERED"):
        env.pop(name, None)
    assert env == {
        "GREETING": "привет",
        "SCHEDD_JOB": "job",
        "SCHEDD_RUN_ID": str(run),
        "SCHEDD_SLOT": "",
        "SCHEDD_PREVIOUS_SLOT": "",
        "SCHEDD_ATTEMPT": "1",
    }


def test_a_list_gets_exactly_its_variables(runner):
    special = "a.b 1a é _ IFS LINENO OLDPWD OPTIND PPID PWD SHLVL PS1 PS4 CDPATH ENV MAIL BASH_ENV"
    cases = [{}, {"PATH": "/%builtin:/usr/bin"}, *({it: "$x 'é'\n\\"} for it in special.split())]
    for env in cases:
        run = runner.run(argv=["env"], is_loadable=True, env=env).run
        plain = runner.run(argv=["env"], env=env).run
        expected = runner.output(plain).replace(f"RUN_ID={plain}", f"RUN_ID={run}")
        assert all(f"{name}={value}\n" in expected for name, value in env.items())
        assert sorted(runner.output(run).splitlines()) == sorted(expected.splitlines())


def test_a_list_waits_in_dash_and_gets_exactly_its_arguments(runner):
    need(os.path.exists("/bin/dash"), "sudo apt install dash")
    runner.launch(argv=["true"], is_loadable=True, at=time.time() + 1000)
    [pid] = until(runner.children)
    until(lambda: Path(f"/proc/{pid}/comm").read_text() == "dash\n")
    argv = ["sh", "-c", r"tr '\0' '|' </proc/$$/cmdline; :", "", "$HOME *", "'\"\n;", "-é"]
    assert runner.output(runner.run(argv=argv, is_loadable=True).run) == "|".join(argv) + "|"


@pytest.mark.parametrize(
    ("program", "status", "cause"),
    [
        ("no-such", 127, "No such file or directory"),
        ("exit", 127, "No such file or directory"),
        ("/etc/passwd", 126, "Permission denied"),
    ],
)
def test_a_program_that_is_lost_after_it_was_seen(runner, program, status, cause):
    result = runner.run(argv=[program], is_loadable=True, success_codes=[0, 126, 127])
    assert (result.outcome, result.exit_code) == ("failed", status)
    assert result.reason == f"cannot run {program}: {cause}"
    own_choice = ["sh", "-c", f"exit {status}"]
    assert runner.run(argv=own_choice, is_loadable=True).reason == f"exit status {status}"


@pytest.mark.parametrize("is_loadable", [False, True])
def test_the_search_passes_over_what_cannot_run(runner, is_loadable):
    (runner.path / "folder/echo").mkdir(parents=True)
    (runner.path / "echo").touch()
    env = {"PATH": f"/no/such:{runner.path}/folder::/usr/bin:/bin"}
    run = runner.run(argv=["echo", "found"], env=env, is_loadable=is_loadable).run
    assert runner.output(run) == "found\n"


def test_stdin(runner, command):
    data = '"' + "x" * 1_000_000 + '"'
    assert runner.output(runner.run(**command("wc -c"), data=data, stdin="no").run) == "1000003\n"
    assert runner.output(runner.run(**command("cat"), stdin="héllo").run) == "héllo"
    assert runner.output(runner.run(**command("cat")).run) == ""
    assert runner.run(**command("true"), data=data).outcome == "succeeded"


def test_never_early(runner, command):
    at = time.time() + 0.3
    result = runner.run(**command("date +%s.%N"), at=at)
    assert at <= result.started <= float(runner.output(result.run))


def test_workdir_counts_as_it_is_at_the_slot(runner, command):
    link = runner.path / "it's current"
    for name in ("old", "new"):
        (runner.path / name).mkdir()
    link.symlink_to("old")
    run = runner.launch(**command("pwd -P"), workdir=str(link), at=time.time() + 1)
    until(runner.children)
    link.unlink()
    link.symlink_to("new")
    assert runner.result(run).outcome == "succeeded"
    assert runner.output(run) == f"{runner.path}/new\n"


@pytest.mark.parametrize("lead", [None, 0.2])
def test_missing_workdir(runner, command, lead):
    result = runner.run(**command("echo ran"), workdir="/no/such", at=lead and time.time() + lead)
    assert result.outcome == "failed"
    assert result.reason.startswith("cannot enter workdir /no/such: ")
    assert runner.output(result.run) == ""


@pytest.mark.parametrize("lead", [None, 0.2])
@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"argv": ["no-such"]}, "cannot run no-such: No such file or directory"),
        ({"argv": ["/etc/passwd"]}, "cannot run /etc/passwd: Permission denied"),
        ({"script": "true", "shell": ["/no/sh"]}, "cannot run /no/sh: No such file"),
        ({"script": "true\0"}, "null byte"),
        ({"script": "#" * 200_000}, "Argument list too long"),
        ({"entrypoint": "a:b", "python": "/no/python"}, "cannot run /no/python: No such file"),
    ],
)
def test_failure_to_start(runner, keys, reason, lead):
    at = lead and time.time() + lead
    result = runner.run(**keys, at=at)
    assert result.outcome == "failed" and result.exit_code in (126, 127)
    assert reason in result.reason and reason in runner.log(result.run)[-1].text
    assert result.finished >= (at or 0)


def test_another_user(runner, command):
    need_root()
    script = "id -u; id -G; echo x >/dev/stderr; cat /dev/stdin"
    result = runner.run(**command(script), credentials=AS_NOBODY, stdin="in")
    assert runner.output(result.run) == f"{NOBODY.pw_uid}\n{NOBODY.pw_gid} 4242\nin"
    assert runner.output(result.run, "err") == "x\n"


def test_a_list_that_waits_as_another_user(runner):
    need_root()
    keys = {"argv": ["id", "-G"], "is_loadable": True, "credentials": AS_NOBODY}
    run = runner.run(**keys, at=time.time() + 0.3).run
    assert runner.output(run) == f"{NOBODY.pw_gid} 4242\n"


def test_workdir_is_entered_as_the_user(runner, command):
    need_root()
    result = runner.run(**command("true"), credentials=AS_NOBODY, workdir=str(runner.folder))
    assert result.reason.startswith("cannot enter workdir")


def test_nice(runner):
    assert runner.output(runner.run(script="nice", nice=19).run) == "19\n"


def test_limits_are_enforced_or_refused(runner):
    result = runner.run(
        script="cat /sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)/pids.max", tasks_max=9
    )
    if result.outcome == "succeeded":
        assert runner.output(result.run) == "9\n"
    else:
        assert result.reason.startswith("tasks_max cannot be enforced")
        assert len(runner.log(result.run)) == 1


def test_cpu_and_memory(runner):
    code = "import time\nb = b'x' * 80_000_000\nwhile time.process_time() < 0.2: pass"
    result = runner.run(argv=[sys.executable, "-c", code])
    assert result.cpu >= 0.19 and 80e6 < result.memory < 200e6
    assert (runner.run(script="true").memory or 0) < 5e6  # not the runner's own


def test_background_processes_outlive_the_run_and_are_logged(runner):
    result = runner.run(script="(until [ -e go ]; do sleep 0.02; done; echo later; exit 9) &")
    assert (result.outcome, result.exit_code) == ("succeeded", 0)
    (runner.path / "go").touch()
    until(lambda: runner.output(result.run) == "later\n")
    until(lambda: not runner.children(), "the orphan to be reaped")
