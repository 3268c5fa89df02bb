"""The sandbox, seen from inside real jobs. /home, /run and /srv are folders of the test's own."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from schedd.runner.protocol import FlowPaths
from schedd.system.confinement import landlock_version
from schedd.timers import Timers
from tests.hanging import dead_mount, private_mounts, replaced, user_at_home_in
from tests.runner import sandbox_probe as probe
from tests.runner.harness import make_spec
from tests.support import SCHEDD, is_alive, need, new_home, scratch_folder, until

pytestmark = pytest.mark.slow

FAR = 64001
AS_FAR = {"user": FAR, "group": FAR, "extra_groups": []}
PROBE = [os.path.realpath(sys.executable), "-I", "/srv/app/sandbox_probe.py"]
OUT = Path("/srv/out")
OWN_CODE = sorted(map(os.path.realpath, (Path(__file__).parents[2], sys.prefix, sys.base_prefix)))


def _replace_folders(stack, scratch):
    """The checkout and Python stay where they are, even in /home."""
    handles = {path: os.open(path, os.O_PATH) for path in OWN_CODE}
    for name in ("home", "run", "srv"):
        (scratch / name).mkdir()
        stack.enter_context(replaced(f"/{name}", scratch / name))
    for path, handle in handles.items():
        stack.callback(os.close, handle)
        if not os.path.exists(path):
            os.makedirs(path)
            stack.enter_context(replaced(path, f"/proc/self/fd/{handle}"))


@pytest.fixture(scope="module")
def host():
    """The places that the probe tries."""
    need(landlock_version(), "use Linux 5.19 or later, with Landlock")
    with scratch_folder() as scratch, private_mounts(), ExitStack() as stack:
        _replace_folders(stack, scratch)
        stack.enter_context(user_at_home_in("/home", scratch))
        for name in ("/srv/app", "/srv/beside", OUT, "/home/far", "/home/other", "/home/work"):
            os.mkdir(name)
            os.chmod(name, 0o777 if name in ("/srv/beside", OUT) else 0o755)
        for name in ("/home/far", "/home/work"):
            Path(name, "note").write_text("mine")
        for name in ("/home/far", OUT):
            os.chown(name, FAR, FAR)
        OUT.chmod(0o755)
        shutil.copy(probe.__file__, "/srv/app")
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.enter_context(socket.create_server("/run/service.sock", family=socket.AF_UNIX))
        os.chmod("/run/service.sock", 0o777)
        neighbour = stack.enter_context(subprocess.Popen(["sleep", "3600"], **AS_FAR))
        stack.callback(neighbour.kill)
        yield {
            "writable": str(OUT),
            "beside": "/srv/beside",
            "own_home": "/home/far",
            "other_home": "/home/other",
            "in_tmp": stack.enter_context(tempfile.NamedTemporaryFile(dir="/tmp")).name,
            "in_run": "/run/service.sock",
            "port": server.getsockname()[1],
            "neighbour": neighbour.pid,
        }


@pytest.fixture(scope="module")
def home(host):
    with new_home(Path("/srv/schedd"), is_shared=True) as home:
        home.start()
        yield home


def places_of(home):
    instance = home.instance
    names = {"state": instance.state, "logs": instance.logs, "jobs": instance.jobs}
    return {name: str(path) for name, path in {**names, "control": instance.socket}.items()}


def run(home, name, data=None, **keys):
    home.write_job(name, **{"sandbox": True, **keys})
    home.ask("reload")
    return home.result(home.enqueue(name, data))


def result(home, name, data=None, **keys):
    ended = run(home, name, data, **keys)
    assert ended["state"] == "succeeded", home.run("logs", name).stdout
    return json.loads(ended["result"])


def printed(home, name, command, **keys):
    """The words that a script prints."""
    script = f'printf \'"%s"\' "$(echo $({command}))" >"$SCHEDD_RESULT"'
    return result(home, name, command=script, **keys).split()


@pytest.mark.parametrize("user", ["root", "far"])
def test_what_is_forbidden_fails_and_what_is_allowed_works(host, home, user):
    places, keys = host | places_of(home), {"user": user, "command": PROBE}
    if user == "root":  # the real home of root is not the test's to use
        places["own_home"] = keys["workdir"] = "/home/work"
    usual = probe.USUAL | (probe.USUAL_FOR_ROOT if user == "root" else set())
    usual -= set() if user == "root" else {"see schedd's socket"}  # it lies in the state folder
    outside = result(home, "outside", places | {"only": list(usual)}, sandbox=False, **keys)
    assert set(outside) == usual

    keys["writable"] = str(OUT)
    assert set(result(home, "inside", places, **keys)) == probe.ALLOWED | {probe.NETWORK}
    assert set(result(home, "offline", places, network=False, **keys)) == probe.ALLOWED


def test_a_daemon_that_is_not_roots_has_the_same_sandbox(host):
    with new_home(Path("/home/far/schedd")) as home:
        home.write_job("inside", command=PROBE, sandbox=True, writable=str(OUT), network=False)
        subprocess.run(["chown", "-R", f"{FAR}:{FAR}", home.path], check=True)
        home.start(cwd="/", **AS_FAR)
        ended = home.result(home.enqueue("inside", host | places_of(home)))
        assert ended["reason"] is None and set(json.loads(ended["result"])) == probe.ALLOWED


@pytest.mark.parametrize(
    "worker", [{}, {"worker": "forked"}, {"worker": "warm"}, {"worker": "warm", "per_worker": 2}]
)
def test_each_kind_of_python_worker_is_confined(host, home, worker):
    places = host | places_of(home)
    keys = {"entrypoint": "sandbox_probe:main", "workdir": "/srv/app", "user": "far", **worker}
    first = result(home, "python", places, writable=str(OUT), network=False, **keys)
    second = json.loads(home.result(home.enqueue("python", places))["result"])
    assert set(first) == set(second) == probe.ALLOWED


def test_the_exit_status_and_the_signals_are_the_jobs_own(home):
    ended = run(home, "status", command="exit 143")
    assert (ended["exit_code"], ended["reason"]) == (143, "exit status 143")
    ended = run(home, "crash", command=["sh", "-c", "kill -USR1 $$"])
    assert ended["exit_code"] == 128 + signal.SIGUSR1 and "SIGUSR1" in ended["reason"]

    script = (
        f"trap 'touch {OUT}/term; exit' TERM; (setsid sleep 600 & echo $! >{OUT}/orphan); "
        f"touch {OUT}/ready; while :; do sleep 0.05; done"
    )
    home.write_job("stopped", command=script, sandbox=True, writable=str(OUT), user="far")
    home.ask("reload")
    started = home.enqueue("stopped")
    until((OUT / "ready").exists)
    home.run("cancel", "stopped")
    assert home.result(started)["state"] == "cancelled"
    assert (OUT / "term").exists() and not is_alive(int((OUT / "orphan").read_text()))
    assert run(home, "slow", command="sleep 600", timeout="200ms")["state"] == "timed_out"


def test_a_slot_with_a_secret_and_a_condition_outlives_a_restart(home):
    secret = home.path / "state" / "secret"  # which the job could not read for itself
    secret.write_text("hunter2-hunter2")
    file = home.write_job(
        "slot",
        schedule="every 1s",
        only_if=f"! touch /srv/beside/condition && touch {OUT}/condition",
        command=f"echo $KEY; touch {OUT}/began; {home.held_until('go')}; echo after; exit 7",
        secrets={"KEY": str(secret)},
        sandbox=True,
        writable=str(OUT),
    )
    until((OUT / "began").exists)
    home.stop()
    home.start()
    (home.path / "go").touch()
    first = home.wait_for("slot", "failed", "lost")[0]
    log = home.run("logs", "slot", "--run", first.id).stdout
    file.unlink()
    assert first.exit_code == 7
    assert "***" in log and "after" in log and "hunter2" not in log


STEPS = """
import json, os

def item(run):
    folder = os.environ["SCHEDD_FLOW_DIR"]
    with open(f"{folder}/item-{run.data}", "w") as file:
        file.write(open(f"{folder}/first").read())
    json.load(open(os.environ["SCHEDD_INPUTS"]))
    return len(os.listdir(f"{folder}/../.."))
"""


@pytest.mark.parametrize("worker", ["fresh", "forked", "warm"])
def test_steps_have_their_flows_files_and_no_others(home, worker):
    Path("/srv/app/steps.py").write_text(STEPS)
    first = 'echo $SCHEDD_FLOW_ID >$SCHEDD_FLOW_DIR/first; echo "[1, 2, 3]" >$SCHEDD_RESULT'
    last = (
        "grep -q results $SCHEDD_INPUTS && ! touch $SCHEDD_INPUTS $SCHEDD_FLOW_DIR/../new && "
        f"cat $SCHEDD_FLOW_DIR/item-* >{OUT}/flow-$SCHEDD_FLOW_ID"
    )
    item = {"entrypoint": "steps:item", "worker": worker, "workdir": "/srv/app"}
    steps = {
        "first": {"command": first, "user": "far"},
        "item": {**item, "for_each": "first"},
        "last": {"command": last, "writable": str(OUT)},
    }
    home.write_job(worker, sandbox=True, concurrency=2, steps=steps)
    home.ask("reload")
    flows = [home.enqueue(worker), home.enqueue(worker)]
    for flow in flows:
        assert home.result(flow)["state"] == "succeeded", home.run("logs", worker).stdout
        assert (OUT / f"flow-{flow}").read_text().split() == [str(flow)] * 3
    assert [item.result for item in home.runs(f"{worker}:item")] == ["1"] * 6


def sandbox_of(runner):
    places = {"closed": [], "control": [], "config": "/none", "jobs": "/none"}
    return {"writable": [], "readable": [str(runner.path), *OWN_CODE], "network": True, **places}


def test_a_batch_hands_back_the_attempts_of_other_flows(host, runner):
    (runner.path / "app.py").write_text("def main():\n    pass\n")
    sandbox = sandbox_of(runner)
    flows = [FlowPaths(name, f"/srv/{name}/scratch", f"/srv/{name}/in.json") for name in "aba"]
    attempts = [[run, 1, "", None, "", flow, None] for run, flow in enumerate(flows)]
    spec = make_spec(runner.path, entrypoint="app:main", warm="1", per_worker=3, sandbox=sandbox)
    runner.send("launch", {"at": None, "spec": spec, "attempts": attempts})
    outcomes = [runner.result(run).outcome for run in range(3)]
    assert outcomes == ["succeeded", "unstarted", "succeeded"]


@pytest.mark.parametrize("worker", ["warm", "forked"])
def test_a_worker_follows_a_deploy_in_a_hidden_place(home, worker):
    top = Path("/home/other", worker)
    for release in "12":
        (top / release).mkdir(parents=True)
        (top / release / "app.py").write_text(f"def main(run):\n    return {release}\n")
    (top / "current").symlink_to("1")
    keys = {"entrypoint": "app:main", "worker": worker, "workdir": str(top / "current")}
    assert result(home, "deployed", **keys) == 1
    (top / "next").symlink_to("2")
    (top / "next").rename(top / "current")
    until(lambda: home.result(home.enqueue("deployed"))["result"] == "2", "the new code")


@pytest.mark.parametrize("program", [{"script": "true"}, {"argv": ["true"]}, {"entrypoint": "a:b"}])
def test_the_sandbox_is_ready_before_the_gate_opens(host, runner, program):
    runner.run(script="true")  # before its first shell, a runner has a child of its own
    run = runner.launch(at=time.time() + 3600, sandbox=sandbox_of(runner), **program)
    [pid] = until(runner.children)
    until(lambda: "NoNewPrivs:\t1" in Path(f"/proc/{pid}/status").read_text(), "the sandbox")
    assert os.listdir(f"/proc/{pid}/root/home") != os.listdir("/home")
    runner.send("disarm", [run])
    assert runner.result(run).outcome == "unstarted"


def test_a_crowd_of_sandboxed_jobs_counts_for_more():
    timers = Timers()
    timers.set("plain", 10.1)
    timers.set("sandboxed", 10.2, 3)
    assert timers.weight_at(10) == 4
    timers.set("sandboxed", 11)
    assert (timers.weight_at(10), timers.weight_at(11)) == (1, 1)


def test_no_job_sees_the_results_or_the_tmp_of_another(home):
    assert printed(home, "plain", "echo x", sandbox=False) == ["x"]
    for _ in range(2):
        seen = printed(home, "own", "ls /tmp; ls $(dirname $SCHEDD_RESULT)/..; touch /tmp/left")
        assert seen == ["0.own"]


def test_writable_takes_files_sockets_links_and_hidden_places(host, home):
    Path("/home/other/log").write_text("")
    os.symlink("/srv/beside", "/home/other/link")
    writable = ["/home/other/log", "/home/other/link", "/run/service.sock", "/tmp", "/dev/kmsg"]
    script = (
        "echo x >>/home/other/log && touch /home/other/link/made && test -S /run/service.sock && "
        f"test -c /dev/kmsg && ! touch /home/other/new && ls -d {host['in_tmp']}"
    )
    assert printed(home, "kinds", script, writable=writable) == [host["in_tmp"]]
    assert Path("/home/other/log").read_text() == "x\n" and os.path.exists("/srv/beside/made")
    assert printed(home, "tilde", "touch made; ls made", writable="~", user="far") == ["made"]


def test_schedds_files_stay_closed_inside_a_writable_folder(home):
    script = (
        f"touch /srv/new; ls {home.path}/state; ls {home.path}/logs; touch {home.instance.jobs}/x"
    )
    assert printed(home, "wide", f"{script} || echo refused", writable="/srv") == ["refused"]
    assert os.path.exists("/srv/new")
    control = str(home.instance.socket)
    assert printed(home, "door", f"ls {home.path}/state", writable=control) == ["control.sock"]


def test_a_run_fails_with_the_cause_and_check_has_told_it(home):
    os.symlink("/srv/beside", OUT / "link")
    os.makedirs("/home/closed/open")
    os.chmod("/home/closed", 0o700)
    causes = {
        "missing": ({"writable": "/srv/none"}, "writable /srv/none: No such file or directory"),
        "state": ({"writable": f"{home.path}/state/runners"}, "change schedd's files"),
        "jobs": ({"writable": str(home.instance.jobs)}, "change schedd's files"),
        "link": ({"writable": [str(OUT), f"{OUT}/link"]}, "If /srv/beside is meant, name that"),
        "closed": ({"writable": "/home/closed/open", "user": "far"}, "Permission denied"),
    }
    for name, (keys, cause) in causes.items():
        ended = run(home, name, command="touch /srv/beside/ran", **keys)
        assert (ended["state"], ended["exit_code"]) == ("failed", 126)
        assert ended["reason"].startswith("cannot set up the sandbox") and cause in ended["reason"]
    ended = run(home, "in-python", entrypoint="a:b", worker="warm", writable="/srv/none")
    assert causes["missing"][1] in ended["reason"]
    assert not os.path.exists("/srv/beside/ran")

    shutil.copy("/bin/true", "/home/other/tool")
    home.write_job("hidden", command="/home/other/tool", sandbox=True)
    lines = home.run("check", status=None).stderr
    assert all(cause in lines for _, cause in causes.values()), lines
    assert "it hides /home/other/tool from the job" in lines


def test_check_warns_of_a_watched_folder_that_the_sandbox_hides(home, scratch):
    plain = 'command = "true"\nsandbox = true\n'
    drafts = {
        "shown": f'{plain}watch = "/srv/beside/*"',
        "let-in": f'{plain}watch = "/home/work/*"\nwritable = "/home/work"',
        "homes": f'{plain}watch = "/home/*/in/*"',
        "flow": f'watch = "/home/other/*"\n[steps.load]\n{plain}',
    }
    for name, text in drafts.items():
        (scratch / f"{name}.toml").write_text(text)
    report = home.json("check", *(scratch / f"{name}.toml" for name in drafts))
    warnings = {Path(it["file"]).stem: it["message"] for it in report["warnings"]}
    assert warnings.keys() == {"homes", "flow"}
    assert "hides the watched folder /home from" in warnings["homes"]
    assert "hides the watched folder /home/other from" in warnings["flow"]


def test_root_without_the_capability_is_refused_and_run_once_is_confined(home):
    script = f"touch {OUT}/once; touch /srv/beside/once; exit 3"
    home.write_job("once", command=script, sandbox=True, writable=str(OUT))
    command = ["setpriv", "--bounding-set=-sys_admin", *SCHEDD, "run-once", "once"]
    done = subprocess.run(command, env=home.env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 126 and "without CAP_SYS_ADMIN" in done.stderr
    assert not (OUT / "once").exists()
    assert "Read-only file system" in home.run("run-once", "once", status=3).stderr
    assert (OUT / "once").exists()


def test_a_dead_mount_fails_only_the_job_that_names_it(home):
    with dead_mount(Path("/srv/dead")) as dead:
        home.write_job("dead", command="true", sandbox=True, writable=f"{dead}/x", timeout="2s")
        home.ask("reload")
        stuck = home.enqueue("dead")
        assert printed(home, "beside-dead", "echo fine", writable="/srv") == ["fine"]
        ended = home.result(stuck)
    assert ended["state"] == "failed" and f"writable {dead}/x" in ended["reason"]


@pytest.mark.parametrize("sandbox", [False, True])
def test_io_priority_and_open_files_max(home, sandbox):
    script = "ionice; ulimit -Sn; ulimit -Hn"
    keys = {"sandbox": sandbox, "user": "far", "io_priority": "realtime:3", "open_files_max": 16}
    assert printed(home, "low", script, **keys) == ["realtime:", "prio", "3", "16", "16"]
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    keys = {"sandbox": sandbox, "io_priority": "idle", "open_files_max": most}
    assert printed(home, "high", script, **keys) == ["idle", str(most), str(most)]
