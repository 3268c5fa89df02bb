"""Flows' files, results and conditions, with job files and a real daemon."""

import json
import os
import subprocess
from contextlib import closing

import pytest

from schedd.launch.accounts import look_up
from schedd.launch.spool import Spool, place_of
from schedd.system.mounts import Mounts
from schedd.system.removal import remove_trees
from tests.hanging import private_mounts
from tests.support import lines_of, need_root, until


@pytest.fixture
def spool(scratch):
    with closing(Mounts()) as mounts:
        yield Spool(str(scratch / "spool"), mounts)


def as_user(uid, script):
    done = subprocess.run(
        ["sh", "-c", script], user=uid, group=uid, extra_groups=[], capture_output=True, umask=0o22
    )
    return done.returncode == 0


def finish(steps):
    """The generator's value, and how often it paused."""
    pauses = 0
    try:
        while True:
            next(steps)
            pauses += 1
    except StopIteration as end:
        return end.value, pauses


def test_steps_pass_results_and_share_a_folder(home):
    (home.path / "app.py").write_text(
        "def main(run):\n return [run.inputs, open(f'{run.flow_dir}/note').read() == run.flow]"
    )
    steps = {
        "a": {
            "command": "printf $SCHEDD_FLOW_ID >${SCHEDD_FLOW_DIR:?}/note;"
            " echo [1,2] >$SCHEDD_RESULT"
        },
        "b": {"for_each": "a", "command": "echo $(($(cat) * 10)) >$SCHEDD_RESULT"},
        "c": {"command": "cp $SCHEDD_INPUTS $SCHEDD_RESULT"},
        "d": {"entrypoint": "app:main", "worker": "warm", "after": ["b"]},
    }
    home.write_job("etl", workdir=str(home.path), steps=steps)
    home.start()
    assert home.result(home.enqueue("etl", "é"))["state"] == "succeeded"
    inputs = {"data": "é", "results": {"a": [1, 2], "b": [10, 20]}}
    assert json.loads(home.runs("etl:c")[0].result) == inputs
    assert json.loads(home.runs("etl:d")[0].result) == [inputs, True]


def test_large_inputs_reach_every_item(home):
    big = "printf '\"%0900000d\"' 0 >$SCHEDD_RESULT"
    steps = {
        "big": {"command": big},
        "list": {"command": "echo [1,2,3,4] >$SCHEDD_RESULT"},
        "each": {
            "for_each": "list",
            "concurrency": 4,
            "command": "stat -c [%i,%s] $SCHEDD_INPUTS >$SCHEDD_RESULT",
        },
    }
    home.write_job("etl", steps=steps)
    home.start()
    assert home.result(home.enqueue("etl"))["state"] == "succeeded"
    (result,) = {run.result for run in home.runs("etl:each")}
    assert json.loads(result)[1] > 900_000


def test_steps_with_different_users_use_each_others_files(home):
    need_root()
    steps = {
        "a": {"user": "54321", "command": "cd ${SCHEDD_FLOW_DIR:?}; mkdir d; echo 1 >d/f"},
        "b": {"command": "cd ${SCHEDD_FLOW_DIR:?}; echo 2 >>d/f; echo 3 >d/g"},
        "c": {
            "user": "54322",
            "command": "set -e; cd ${SCHEDD_FLOW_DIR:?}/d; cat $SCHEDD_INPUTS; echo 4 >>f;"
            " echo 5 >>g; echo [$(cat f g | paste -sd,)] >$SCHEDD_RESULT; rm f",
        },
    }
    home.write_job("etl", steps=steps)
    home.start()
    assert home.result(home.enqueue("etl"))["result"] == "[1, 2, 4, 3, 5]"


def test_files_are_closed_to_other_users(spool):
    need_root()
    one, two, stranger = 54321, 54322, 54323
    folder = spool.scratch("1-a", look_up(str(one), None), [one, two])
    inputs = spool.inputs_now("1-a", "sales/etl:a", look_up(str(one), None), ["{}"])
    assert as_user(one, f"cat {inputs} && echo 1 >{folder}/f")
    for change in ("echo >>", "chmod 666 ", "rm -f "):
        assert not as_user(one, f"{change}{inputs}")
    assert not as_user(one, f"mv {folder} {folder}2")
    assert not as_user(two, f"cat {inputs}")
    for look in (f"cat {inputs}", f"cat {folder}/f", f"ls {folder}", f"ls {spool.flows}"):
        assert not as_user(stranger, look)
    spool.scratch("1-a", look_up(str(stranger), None))  # the file was edited before a retry
    assert as_user(stranger, f"cat {folder}/f") and as_user(two, f"echo 2 >>{folder}/f")


def test_inputs_are_written_once_and_again_if_they_change(spool):
    me, calls = look_up(None, None), []
    spool.scratch("1-a", me)

    def inputs(generation=0):
        return spool.inputs(
            "1-a", generation, "a", me, lambda: calls.append(1) or ["x" * 2**19] * 3
        )

    dropped = inputs()
    next(dropped)
    dropped.close()
    assert os.listdir(f"{spool.flows}/1-a") == ["scratch"]
    calls.clear()
    first, second = inputs(), inputs()
    next(first)
    path, pauses = finish(second)
    assert (pauses, finish(first), finish(inputs()), calls) == (2, (path, 0), (path, 0), [1])
    os.chmod(path, 0o600)
    os.truncate(path, 1)
    finish(inputs())
    assert os.path.getsize(path) == 3 * 2**19
    finish(inputs(generation=1))
    assert len(calls) == 3


def test_a_spool_that_others_could_change_is_not_used(home):
    need_root()
    home.instance.spool.mkdir()
    assert place_of(home.instance) == str(home.instance.spool.resolve())
    home.instance.spool.chmod(0o777)
    assert place_of(home.instance) == str(home.instance.state.resolve() / "spool")


def test_removal_follows_no_link_and_copes_with_any_depth(scratch):
    (kept := scratch / "kept").mkdir()
    (kept / "file").touch()
    (tree := scratch / "flows/1-a").mkdir(parents=True)
    (tree / "link").symlink_to(kept)
    (tree / "closed/inner").mkdir(parents=True)
    (tree / "closed").chmod(0)
    folder = os.open(tree, os.O_RDONLY)
    for _ in range(1500):
        os.mkdir("deep", dir_fd=folder)
        outer, folder = folder, os.open("deep", os.O_RDONLY, dir_fd=folder)
        os.close(outer)
    os.close(folder)
    remove_trees([str(tree), str(scratch / "no/such")])
    assert not os.listdir(tree.parent) and os.listdir(kept) == ["file"]


def test_removal_enters_no_mount(scratch):
    (kept := scratch / "kept").mkdir()
    (kept / "file").touch()
    (point := scratch / "tree/point").mkdir(parents=True)
    (scratch / "tree/other").touch()
    with private_mounts():
        subprocess.run(["mount", "--bind", kept, point], check=True)
        remove_trees([str(point.parent)])
    assert (os.listdir(kept), os.listdir(point.parent)) == (["file"], ["point"])


def test_without_acls_steps_have_the_folder_in_turn(scratch):
    with private_mounts(), closing(Mounts()) as mounts:
        subprocess.run(["mount", "-t", "ramfs", "-o", "mode=755", "test", scratch], check=True)
        spool, uids = Spool(str(scratch / "spool"), mounts), [54321, 54322]
        for uid in uids:
            folder = spool.scratch("1-a", account := look_up(str(uid), None), uids)
            inputs = spool.inputs_now("1-a", "a", account, ["{}"])
            assert as_user(uid, f"cat {inputs} >{folder}/{uid} && cat {folder}/*")
            assert not as_user(54323, f"cat {inputs} || cat {folder}/{uid}")


def test_the_sweeper_leaves_only_what_is_needed(home):
    spool = home.path / os.path.relpath(place_of(home.instance), home.path.resolve())
    for left in ("flows/1-olddatabase/scratch/a", f"results/{os.geteuid()}/999-a.json", "trials/x"):
        (spool / left).mkdir(parents=True)
    home.write_job("bad", steps={"a": {"command": "touch ${SCHEDD_FLOW_DIR:?}/kept; false"}})
    home.write_job("good", steps={"a": {"command": "touch ${SCHEDD_FLOW_DIR:?}/file"}})
    home.start()
    for job in ("bad", *["good"] * 6):
        home.result(home.enqueue(job))

    def names():
        flows = os.listdir(spool / "flows")
        return len(flows) == 4 and not [*spool.glob("results/*/*"), *spool.glob("trials/*")]

    until(names, "the sweep")
    assert sorted(it.name for it in spool.glob("flows/*/scratch/*")) == [*["file"] * 3, "kept"]


def test_a_chains_data_is_erased_from_the_inputs_too(home):
    home.write_job("a", command="true")
    home.write_job("b", depends_on=["a"], command="grep private $SCHEDD_INPUTS")
    home.start()
    home.enqueue("a", "private")
    home.wait_for("b", "succeeded")
    (folder,) = home.path.glob("**/spool/flows/*")
    until(lambda: os.listdir(folder) == ["scratch"], "the inputs to go")


def test_finished_work_is_not_repeated_for_its_result_or_a_listed_code(home):
    keys = {"retries": 2, "retry_delay": "10ms", "success_codes": [0, 24], "no_retry_codes": [64]}
    home.write_job("a", command='eval "$(tr -d \\")"', **keys)
    home.start()
    for script, expected in {
        "echo done >$SCHEDD_RESULT": ("failed", 0, 1),
        "echo 1 >$SCHEDD_RESULT; exit 24": ("succeeded", 24, 1),
        "exit 64": ("failed", 64, 1),
        "exit 65": ("failed", 65, 3),
    }.items():
        home.result(home.enqueue("a", script))
        run = home.runs("a")[-1]
        assert (run.state, run.exit_code, run.attempt) == expected


def test_a_wait_outlasts_a_restart_and_fills_no_log(home):
    tries = home.path / "tries"
    condition = f"echo >>{tries}; echo not yet; test -e {home.path}/go"
    home.write_job("a", command="echo $SCHEDD_ATTEMPT", only_if=condition, wait_up_to="1h")
    home.start()
    run = home.enqueue("a")
    until(lambda: len(lines_of(tries)) >= 2)
    deadline = home.runs("a")[0].wait_until
    assert "its only_if" in home.run("why", "a").stdout
    home.stop()
    home.start()
    assert home.runs("a")[0].wait_until == deadline > 0
    (home.path / "go").touch()
    assert home.result(run)["state"] == "succeeded"
    assert (home.runs("a")[0].attempt, home.runs("a")[0].reason) == (1, None)
    assert home.run("logs", "a").stdout.count("not yet") == 1


def test_run_once(home):
    home.write_job("a", command="echo 5 >$SCHEDD_RESULT; exit 24", success_codes=[24])
    assert "result: 5" in home.run("run-once", "a").stderr
    home.write_job("a", command="echo five >$SCHEDD_RESULT")
    assert "not JSON" in home.run("run-once", "a", status=1).stderr
    home.write_job("a", command="true", only_if="false")
    assert "only_if was not met" in home.run("run-once", "a", status=75).stderr
    home.write_job("a", command="true", only_if="exit 3", wait_up_to="1s")
    assert "only_if was not met within 1s" in home.run("run-once", "a", status=3).stderr
    second_time = f"cd {home.path}; test -e seen || ! touch seen"
    home.write_job("a", command="echo ran", only_if=second_time, wait_up_to="1h")
    assert home.run("run-once", "a").stdout == "ran\n"


def test_check_probes_the_condition(home):
    home.write_job("a", command="true", only_if="no-such-program -x")
    home.write_job("b", entrypoint="json:dumps", only_if="if true")
    done = home.run("check", status=None)
    assert 'only_if: there is no program "no-such-program"' in done.stdout + done.stderr
    assert "only_if: /bin/sh cannot read it" in done.stdout + done.stderr
