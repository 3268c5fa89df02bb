"""What a job finds around it when a daemon starts it."""

import json
import os
import pwd
import signal
import subprocess
import time
from datetime import datetime

from schedd.config.job import Job
from schedd.launch.blocking import Preparer
from schedd.runner.logread import read_log
from tests.support import SCHEDD, lines_of, need, need_root, only_at, until


def output_of(home, name, data=None, /, **keys):
    home.write_job(name, **keys)
    run = home.result(home.enqueue(name, data))
    assert run["state"] == "succeeded", run["reason"]
    lines = read_log(home.instance.job_log(name), run=run["id"])
    return [line.text for line in lines if line.stream == "out"]


def test_the_environment_is_clean_and_layered(home):
    (home.path / "first.env").write_text("A=first\nB=first\nC=first\nLANG=de_DE.UTF-8\n")
    (home.path / "second.env").write_text("B=second\nC=second\n")
    home.start(env={"WATCHDOG_USEC": "60000000", "LEAK": "1", "TZ": "Asia/Tokyo"})
    keys = {"env_file": ["../first.env", "../second.env"], "env": {"C": "own"}}
    lines = output_of(home, "a", {"data": "kept out"}, command=["env"], **keys)
    me = pwd.getpwuid(os.geteuid())
    env = dict(line.split("=", 1) for line in lines)
    assert env.pop("SCHEDD_RESULT").startswith(f"{home.instance.spool}/results/{me.pw_uid}/1-")
    assert env == {
        "A": "first",
        "B": "second",
        "C": "own",
        "LANG": "de_DE.UTF-8",
        "HOME": me.pw_dir,
        "USER": me.pw_name,
        "LOGNAME": me.pw_name,
        "SHELL": "/bin/sh",
        "SCHEDD_HOME": str(home.path),
        "SCHEDD_JOB": "a",
        "SCHEDD_RUN_ID": "1",
        "SCHEDD_SLOT": "",
        "SCHEDD_PREVIOUS_SLOT": "",
        "SCHEDD_ATTEMPT": "1",
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "PYTHONUNBUFFERED": "1",
    }


def test_a_list_is_never_taken_for_a_script(home):
    (script := home.path / "script").write_text("echo ran\n")
    script.chmod(0o755)
    home.write_job("a", command=[str(script)])
    home.start()
    assert home.result(home.enqueue("a"))["reason"] == f"cannot run {script}: Exec format error"


def test_which_lists_may_wait_in_a_shell(home):
    (home.path / "script").write_text("#!/bin/sh\n")
    (home.path / "script").chmod(0o755)
    with Preparer(home.instance) as preparer:

        def is_loadable(**keys):
            job = Job("a", "", {"workdir": str(home.path), **keys})
            return "is_loadable" in preparer.spec(job, preparer.account(None, None))

        assert is_loadable(command=["true"]) and is_loadable(command=["./script"], only_if="true")
        assert not is_loadable(command=["no-such"])
        assert not is_loadable(command=["true"], only_if=["no-such"])


def test_folder_umask_and_data(home):
    home.start(umask=0)
    own_home = pwd.getpwuid(os.geteuid()).pw_dir
    own_home = own_home if os.path.isdir(own_home) else "/"
    assert output_of(home, "a", command="pwd -P; umask") == [os.path.realpath(own_home), "0022"]
    assert output_of(home, "a", command="pwd", workdir="..") == [str(home.path)]
    odd = {"b": "$(id) ü \ud800"}
    [stdin] = output_of(home, "a", odd, command="cat", data={"a": 1, "b": 2})
    assert json.loads(stdin) == {"a": 1, **odd}


def test_user_and_groups(home):
    need_root()
    accounts = home.path / "passwd", home.path / "group"
    accounts[0].write_text(f"root:x:0:0::/:/bin/sh\nann:x:61001:61001::{home.path}:/bin/false\n")
    accounts[1].write_text("ann:x:61001:\nops:x:61002:ann\nweb:x:61003:\n")
    # These are the accounts in a mount namespace of the daemon's own.
    binds = "".join(f"mount --bind {path} /etc/{path.name} && " for path in accounts)
    private = ["unshare", "--mount", "sh", "-c", f'{binds} exec "$@"', "sh"]
    need(subprocess.run([*private, "true"]).returncode == 0, "allow root to make namespaces")
    home.start([*private, *SCHEDD], extra_groups=[4])

    def identity(**keys):
        return output_of(home, "a", command='id -u; id -G; echo "$USER $HOME $PWD"', **keys)

    names = f"ann {home.path} {home.path}"
    assert identity(user="ann") == identity(user=61001) == ["61001", "61001 61002", names]
    assert identity(user="ann", group="web") == ["61001", "61003 61001 61002", names]
    assert identity(user=4_000_000_000) == ["4000000000", "4000000000", "4000000000 / /"]
    for key in ("user", "group"):
        home.write_job("b", command="true", **{key: "missing"})
        assert f'no {key} "missing"' in home.result(home.enqueue("b"))["reason"]

    own = home.instance
    closed = own.database, own.runners, own.daemon_log, own.job_log("a")
    looks = "".join(f"test -r {path} && echo {path}; " for path in closed)
    assert output_of(home, "a", command=f"{looks} ls /proc/$$/fd", user="ann") == ["0", "1", "2"]


def test_an_ordinary_users_daemon_runs_jobs_only_as_itself(home):
    need_root()
    user = {"user": 61001, "group": 61001, "extra_groups": [], "cwd": "/"}
    can_run = subprocess.run(["sh", "-c", '"$@" --version', "sh", *SCHEDD], **user).returncode == 0
    need(can_run, "put the checkout and its Python where every user can read them")
    for folder in (home.path, home.instance.jobs):
        os.chown(folder, 61001, 61001)
    home.start(**user)
    assert output_of(home, "a", command="id -u") == ["61001"]
    home.write_job("b", command="true", user="root")
    assert "only root can" in home.result(home.enqueue("b"))["reason"]


def test_files_count_as_they_are_at_the_slot(home):
    def deploy(version):
        folder = home.path / version
        folder.mkdir()
        (folder / "env").write_text(f"VERSION={version}")
        (folder / "token").write_text(f"token-{version}")
        (home.path / "next").symlink_to(version)
        (home.path / "next").rename(home.path / "current")

    deploy("0")
    out, current = home.path / "out", home.path / "current"
    home.write_job(
        "a",
        command=f'echo "$SCHEDD_SLOT $VERSION $TOKEN $(pwd -P)" >>{out}',
        schedule="every 1s",
        workdir=str(current),
        env_file=str(current / "env"),
        secrets={"TOKEN": str(current / "token")},
    )
    home.start()
    for version in map(str, range(1, 40)):  # until a deploy falls between arming and slot
        [*_, armed] = home.wait_for("a", "claimed")
        time.sleep(0.05)
        deploy(version)
        if time.time() < armed.slot:
            break
    slot = datetime.fromtimestamp(armed.slot).astimezone().isoformat()
    seen = until(lambda: [line for line in lines_of(out) if line.startswith(slot)])
    assert seen == [f"{slot} {version} token-{version} {home.path / version}"]


def test_a_file_that_is_missing_at_the_slot_fails_that_run(home):
    home.start()
    schedule = {"schedule": only_at(time.time() + 3), "timezone": "UTC"}
    home.write_job("a", command="true", env_file="missing.env", **schedule)
    [run] = home.wait_for("a")
    assert run.state == "failed" and "missing.env: No such file" in run.reason
    assert run.finished >= run.slot


def test_secrets_are_stored_nowhere(home, scratch):
    secret = "correct-horse-battery"
    (scratch / "token").write_text(f"{secret}\n")
    (scratch / "task.py").write_text(
        "import os\n"
        "def give(run): run.progress(os.environ['TOKEN']); return os.environ['TOKEN']\n"
        "def fail(): raise ValueError(os.environ['TOKEN'])\n"
    )
    keys = {"secrets": {"TOKEN": str(scratch / "token")}, "workdir": str(scratch)}
    home.write_job("shell", command=f"echo $TOKEN >&2; [ $TOKEN = $(cat {scratch}/token) ]", **keys)
    home.write_job("give", entrypoint="task:give", worker="warm", **keys)
    home.write_settings(channels={"sink": {"command": "cat"}})
    home.write_job("fail", entrypoint="task:fail", notify=["sink"], **keys)
    home.start()
    runs = [home.result(home.enqueue(name)) for name in ("shell", "give", "fail")]
    assert [run["state"] for run in runs] == ["succeeded", "succeeded", "failed"]
    home.stop(signal.SIGKILL)  # which leaves the write-ahead log and the journal to look at
    files = [path for path in home.path.rglob("*") if path.is_file()]
    assert [path for path in files if secret.encode() in path.read_bytes()] == []
