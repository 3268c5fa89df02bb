"""The runner under a real systemd, driven with no daemon: scope, cgroups, clock and shutdown."""

import json
import textwrap
from pathlib import Path

import pytest

HARNESS = Path(__file__).parent.parent / "runner" / "harness.py"
PYTHON = "/opt/schedd/bin/python"
PRELUDE = """
import json, os, pathlib, subprocess, sys, time
from harness import *
from schedd.runner.foreground import run_here
home = pathlib.Path("/srv/home")
home.mkdir(exist_ok=True)
def answer(*values):
    print(json.dumps([v._asdict() if hasattr(v, "_asdict") else v for v in values]), flush=True)
def appeared(name):
    while not (home / name).exists():
        time.sleep(0.05)
"""
HOG = ["python3", "-c", "b'x' * 300_000_000"]


def put_script(vm, source):
    vm.put("/srv/harness.py", HARNESS.read_text())
    vm.put("/srv/drive.py", PRELUDE + textwrap.dedent(source))


def drive(vm, source, user=None):
    put_script(vm, source)
    return vm.json(f"{PYTHON} /srv/drive.py", user=user)


def test_limits_and_figures(vm):
    hog, neighbour, tasks, cpu, plain, cgroups = drive(
        vm,
        f"""
        runner = Driver(home)
        neighbour = runner.launch(script="until [ -e go ]; do sleep 0.5; done")
        hog = runner.run(argv={HOG}, memory_max=50_000_000)
        (home / "go").touch()
        tasks = runner.run(script="for n in 1 2 3 4; do sleep 2 & done; wait", tasks_max=3, tail=99)
        cpu = runner.run(script="while :; do :; done", cpu_max=0.1, timeout=4)
        script = "python3 -c 'chr(9) * 60_000_000'; cat /proc/self/cgroup"
        plain = runner.run(script=script, tail=200)
        neighbour = runner.result(neighbour)
        scope = "/sys/fs/cgroup" + plain.tail.strip()[3:].rpartition("/")[0]
        runner.wait(lambda: not any(name.startswith("run-") for name in os.listdir(scope)))
        answer(hog, neighbour, tasks, cpu, plain, scope)
        """,
    )
    assert (hog["exit_code"], hog["reason"]) == (137, "killed: out of memory (limit 50MB)")
    assert neighbour["outcome"] == "succeeded"
    assert tasks["outcome"] == "failed" and "fork" in tasks["tail"]
    assert cpu["outcome"] == "timed_out"
    assert 0 < cpu["cpu"] < 0.25 * (cpu["finished"] - cpu["started"])
    assert "/run-" in plain["tail"] and 60e6 < plain["memory"] < 200e6
    assert cgroups.startswith("/sys/fs/cgroup/system.slice/schedd-runner-")


def test_each_forked_run_has_a_cgroup_and_a_limit_of_its_own(vm):
    source = "def main(run):\n    b'x' * run.data\n    return open('/proc/self/cgroup').read()\n"
    vm.put("/srv/forked/app.py", source)
    first, hog, second = drive(
        vm,
        """
        runner = Driver(home)
        keys = dict(entrypoint="app:main", forks="1", workdir="/srv/forked", memory_max=50_000_000)
        answer(*[runner.run(data=size, **keys) for size in ("1", "300000000", "1")])
        """,
    )
    assert hog["reason"] == "killed: out of memory (limit 50MB)"
    assert first["outcome"] == second["outcome"] == "succeeded"
    assert "/run-" in first["result"] and first["result"] != second["result"]


def test_a_cgroup_holds_what_has_shed_every_other_trace(vm):
    result, left = drive(
        vm,
        """
        runner = Driver(home)
        escape = "(prlimit --locks=unlimited setsid sh -c 'echo $$ >p; mv p pid; exec sleep 999' &)"
        run = runner.launch(script=f"{escape}; sleep 999", kill_after=1)
        appeared("pid")
        pid = int((home / "pid").read_text())
        start = processes.start_time(pid)
        runner.send("stop", [[run], "cancelled"])
        answer(runner.result(run), processes.is_alive(pid, start))
        """,
    )
    assert result["outcome"] == "stopped" and not left


def test_an_ordinary_users_manager(vm):
    vm.run("loginctl enable-linger alice; systemctl start user@$(id -u alice)")
    try:
        put_script(vm, f"answer(Driver(home).run(argv={HOG}, memory_max=50_000_000))")
        script = f"XDG_RUNTIME_DIR=/run/user/$(id -u) {PYTHON} /srv/drive.py"
        [result] = vm.json(script, user="alice")
    finally:
        vm.run("loginctl disable-linger alice")
    assert result["reason"] == "killed: out of memory (limit 50MB)"


def test_with_no_manager_to_ask_jobs_run_and_limits_are_refused(vm):
    put_script(
        vm,
        """
        runner = Driver(home)
        answer(runner.run(script="true"), runner.run(script="true", memory_max=10**8))
        """,
    )
    plain, limited = vm.json(f"systemd-run -q --pipe --uid=alice {PYTHON} /srv/drive.py")
    assert plain["outcome"] == "succeeded"
    assert limited["reason"].startswith("memory_max cannot be enforced")


def test_the_foreground_gets_a_scope_for_its_limits(vm):
    put_script(
        vm,
        f"""
        attempt = Attempt(1, 1, "", None)
        run_here(make_spec(home, script="echo hello", memory_max=50_000_000), attempt)
        answer(run_here(make_spec(home, argv={HOG}, memory_max=50_000_000), attempt))
        """,
    )
    greeting, answer = vm.output(f"{PYTHON} /srv/drive.py").splitlines()
    assert greeting == "hello"
    assert json.loads(answer)[0]["reason"] == "killed: out of memory (limit 50MB)"


def test_jobs_outlive_their_service_and_get_one_term_when_the_scope_stops(vm):
    put_script(
        vm,
        """
        runner = Driver(home)
        for _ in range(20):
            runner.start(runner.launch(script="sleep 999"))
        trap = "trap 'echo TERM >>terms' TERM; touch up; while :; do sleep 0.2; done"
        runner.launch(script=trap, kill_after=3)
        time.sleep(999)
        """,
    )
    vm.run(f"systemd-run --unit=driver {PYTHON} /srv/drive.py")
    vm.until("test -e /srv/home/up")
    vm.run("systemctl stop driver; sleep 1; test ! -e /srv/home/terms")
    vm.run("systemctl stop 'schedd-runner-*.scope'")
    assert vm.output("cat /srv/home/terms") == "TERM"
    *sleepers, result = drive(
        vm,
        """
        from schedd.runner.journal import runner_ids
        answer(*sorted(read_journal(home / "runners", *runner_ids(home / "runners")).ended))
        """,
    )
    assert (result["outcome"], result["exit_code"]) == ("stopped", 137)
    assert [run["reason"] for run in (*sleepers, result)] == ["the system is shutting down"] * 21


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_clock_step_disarms_and_leaves_timeouts_alone(vm, step):
    armed, running, seen = drive(
        vm,
        f"""
        from schedd.system.timer import WallTimer
        def move(seconds):
            time.clock_settime(time.CLOCK_REALTIME, time.time() + seconds)
        runner, timer = Driver(home), WallTimer()
        armed = runner.launch(script="touch ran", at=time.time() + 3595)
        running = runner.launch(script="until [ -e go ]; do sleep 0.2; done", timeout=600)
        runner.start(running)
        move({step})
        try:
            timer.set(None)  # must not swallow the news
            seen = [bool(select.select([timer], [], [], 9)[0]), timer.read(), timer.read()]
            armed = runner.result(armed)
            (home / "go").touch()
            answer(armed, runner.result(running), seen)
        finally:
            move({-step})
        """,
    )
    assert (armed["outcome"], armed["reason"]) == ("unstarted", "the clock was set")
    assert running["outcome"] == "succeeded" and seen == [True, True, False]
    vm.run("test ! -e /srv/home/ran")


def test_a_workdir_that_hangs_holds_up_no_other_job(vm):
    # A FUSE mount whose server never answers.
    *hung, other = drive(
        vm,
        """
        os.mkdir("/srv/hung")
        fuse = os.open("/dev/fuse", os.O_RDWR)
        options = f"fd={fuse},rootmode=40000,user_id=0,group_id=0"
        subprocess.run(["mount", "-ict", "fuse", "-o", options, "x", "/srv/hung"], pass_fds=[fuse])
        try:
            runner = Driver(home)
            kinds = [{"script": "true"}, {"argv": ["true"]}, {"entrypoint": "a:b"}]
            kinds.append({"entrypoint": "a:b", "warm": "1"})
            keys = {"workdir": "/srv/hung/x", "timeout": 5, "kill_after": 1}
            hung = [runner.launch(**kind, **keys) for kind in kinds]
            other = runner.run(script="true")
            answer(*map(runner.result, hung), other)
        finally:
            os.close(fuse)
            subprocess.run(["umount", "--lazy", "/srv/hung"])
        """,
    )
    assert [result["outcome"] for result in hung] == ["timed_out"] * 4
    assert other["outcome"] == "succeeded"


def test_full_disks(vm):
    faults, flood, refused, recovered, log = drive(
        vm,
        """
        def mount(name):
            (home / name).mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "x", home / name], check=True)
        def fill(name):
            subprocess.run(f"cat /dev/zero >{home}/{name}/filler", shell=True)
        mount("logs"), mount("runners")
        try:
            runner = Driver(home)
            runner.run(script="true")
            fill("logs")
            flood = runner.run(script="seq 100000")
            (home / "logs/filler").unlink()
            runner.wait(lambda: runner.faults[-1] is None)
            fill("runners")
            while (refused := runner.run(script="touch $SCHEDD_RUN_ID")).outcome != "unstarted":
                pass
            (home / "runners/filler").unlink()
            recovered = runner.run(script="true")
            assert not (home / str(refused.run)).exists()
            answer(runner.faults, flood, refused, recovered, runner.log(flood.run))
        finally:
            subprocess.run(["umount", "--lazy", home / "logs", home / "runners"])
        """,
    )
    assert flood["outcome"] == recovered["outcome"] == "succeeded"
    assert "job.log: No space left on device" in faults[0] and faults[-1] is None
    assert "journal" in refused["reason"] and "No space left" in refused["reason"]
    assert any("lines were lost" in line[3] for line in log)
