"""The ordinary commands, as people without root give them."""

import json
import re
import socket
import subprocess
import sys

import pytest

from schedd.control.connection import Connection
from schedd.daemon.reader_process import MOST_A_USER
from schedd.errors import PermissionDenied, Unavailable
from schedd.system.wire import frame
from tests.access.people import (
    ADMIN,
    OPERATOR,
    OWN,
    READER,
    SETTINGS,
    STRANGER,
    TEAM_MEMBER,
    acting_as,
    commands,
    program,
)
from tests.hanging import dead_lookups, private_mounts
from tests.support import lines_of, until

pytestmark = pytest.mark.slow

THEIRS = re.compile("salaries|their-data|payroll|exit code 7")


def flow_of(home, job, **arguments):
    run = home.ask("trigger", job=job, **arguments)
    until(lambda: not home.ask("wait_for_flows", first=run, timeout=5)["unfinished"])
    return run


def test_a_reader_sees_what_root_sees_but_for_secrets(home):
    home.write_settings(**SETTINGS)
    home.write_job(
        "fetch",
        command="echo one; echo two >&2; : https://me:hunter2@example.org",
        schedule="0 3 1 1 *",
        env={"TOKEN": "hunter2"},
        ping="http://127.0.0.1:9/hunter2",
        enabled=False,
    )
    home.write_job("etl", steps={"a": {"command": "echo A"}, "b": {"command": "echo B; false"}})
    home.write_job("talk", command="seq 10000; echo oops >&2", log_max_size="300kB")
    home.start()
    etl, talk = flow_of(home, "etl"), flow_of(home, "talk")
    lines = [
        *("list --json", "history --json --since 1d", f"history --flow {etl} --json"),
        *("logs etl", f"logs --run {etl}", "logs talk", "logs talk -n 3", "logs talk --stderr"),
        *("logs talk --run last --grep ^999[0-3]", f"why talk --run {talk} --json"),
        *("next fetch --json", "next --json", "next @yearly --json", "audit --json"),
    ]
    for line, (status, output) in commands(home, READER, lines).items():
        assert (status, output) == (0, home.run(*line.split()).stdout), line
    seen = commands(
        home, READER, ["status", "status fetch --json", "status fech", "pause talk", "plan"]
    )
    assert seen["plan"][0] == 0, seen["plan"]
    assert "etl" in seen["status"][1] and "hunter2" not in str(seen)
    assert "example.org" in home.run("status", "fetch").stdout
    assert 'Did you mean "fetch"' in seen["status fech"][1]
    assert seen["pause talk"][0] == 1 and "admin_groups" in seen["pause talk"][1]

    home.stop()
    for line, (status, output) in commands(home, ADMIN, ["list", "logs talk", "pause etl"]).items():
        assert status == 1 and "daemon is not running" in output, line


def test_an_operator_learns_nothing_of_the_jobs_around_theirs(home):
    home.write_settings(**SETTINGS)
    home.write_job("source", command="echo salaries; echo '\"salaries\"' >$SCHEDD_RESULT")
    steps = {"a": {"command": "echo mine"}, "b": {"command": "true"}}
    home.write_job("own", steps=steps, depends_on=["source"], **OWN)
    home.write_job("payroll", command="echo salaries; exit 7", depends_on=["own"])
    home.write_job("payroll-gate", command="true", depends_on=["own"], approve=True)
    home.write_job("odd", command="true", depends_on=["payrol"], **OWN)
    (home.instance.jobs / "payroll-broken.toml").write_text("salaries = 1")
    home.start()
    first = home.ask("trigger", job="source", data='"their-data"')
    home.wait_for("payroll")
    (gate,) = home.wait_for("payroll-gate", "pending")
    own = home.runs("own")[0].id
    looks = ["status", "list", "history", "next", "audit", "status own", "why own", "logs own"]
    looks += ["status own:a", "why own:b", "status odd", f"history --flow {own}"]
    looks += [f"{line} --json" for line in looks]
    acts = [f"retry {own}", "retry own", "retry --all", f"approve {own}", "approve own"]
    acts += [f"retry {own} --from payrol", f"cancel {own}", "cancel --all", "pause --all"]
    acts += [f"cancel {first}", f"approve {gate.id}", f"logs --run {first}", "status ow"]
    seen = commands(home, OPERATOR, [*looks, *acts, "resume --all", "trigger own --wait"])
    for line, (status, output) in seen.items():
        assert not THEIRS.search(output), (line, output)
        assert status == 0 or line in acts, (line, output)
    flow = json.loads(seen[f"history --flow {own} --json"][1])
    assert [step["job"] for step in flow["steps"]] == ["own", "own:a", "own:b"]
    assert flow["state"] == "succeeded" and "mine" in seen["logs own"][1]
    assert seen["pause --all"][1] == "Paused odd, own, own:a, own:b.\n"
    assert home.runs("payroll")[0].reopened == 0
    assert home.runs("payroll-gate")[0].state == "pending"

    home.ask("cancel", job="payroll-gate")
    (home.instance.jobs / "payroll-gate.toml").unlink()
    home.ask("reload")
    ((status, output),) = commands(home, TEAM_MEMBER, ["trigger own --wait-flow --json"]).values()
    assert (status, json.loads(output)["state"]) == (0, "succeeded")


def test_an_operator_is_not_told_which_job_blocks_theirs(home):
    home.write_job("payroll", command=f"{home.held_until('go')}; exit 7", lock="db")
    home.write_job("between", command="true", depends_on=["payroll"])
    home.write_job("own", steps={"a": {"command": "true"}}, depends_on=["between"], **OWN)
    home.write_job("locked", command="false", lock="db", **OWN)
    home.write_job("child", command="true", depends_on=["locked"], **OWN)
    for name, parent in [("ring", "link"), ("link", "payroll-ring"), ("payroll-ring", "ring")]:
        home.write_job(name, command="true", depends_on=[parent], **OWN if name == "ring" else {})
    home.start()
    flow = home.ask("trigger", job="payroll")
    home.wait_for("payroll", "running")
    locked = home.ask("trigger", job="locked")
    looks = ["status", "list", "history"]
    looks += [
        f"{it} {job}" for it in ("status", "why") for job in ("own", "own:a", "locked", "ring")
    ]
    looks += [f"{line} --json" for line in looks]
    seen = commands(home, OPERATOR, looks)
    assert not THEIRS.search(str(seen)), seen
    assert 'lock "db", held by another job' in seen["why locked"][1]
    assert "in a cycle" in seen["status ring"][1]

    (home.path / "go").touch()
    (own,), _ = home.wait_for("own"), home.wait_for("child")
    assert own.reason == f"held back: payroll failed in run {flow}"
    seen = commands(home, OPERATOR, [*looks, f"history --flow {own.id} --json"])
    assert not THEIRS.search(str(seen)), seen
    assert "a job that it follows did not succeed" in seen["why own"][1]
    assert f"held back: locked failed in run {locked}" in seen["history --json"][1]
    with acting_as(OPERATOR):
        replies = [home.ask("get_runs", ids=[own.id, locked])]
        for run in (own.id, locked):
            replies += [home.ask(op, first=run) for op in ("wait", "wait_for_reports")]
            replies += [home.ask("wait_for_flows", first=run, with_steps=True)]
    assert not THEIRS.search(str(replies)), replies
    assert replies[0][1]["waited_for"] == 'lock "db", held by another job'


def test_an_operator_is_told_the_turn_in_a_pool_of_others_jobs(home):
    keys = {"command": "true", "schedule": "every 1h", "spread": "pool", "jitter": "1m"}
    home.write_job("a payroll", **keys)
    home.write_job("own", **keys, **OWN)
    home.start()
    lines = [f"next {it} --after 2099-01-01 --timezone UTC --json" for it in ("own", "o*")]
    for line, seen in commands(home, OPERATOR, lines).items():
        assert seen == (0, home.run(*line.split()).stdout)
        assert "2099-01-01T00:30:" in seen[1]


def test_an_operator_steers_and_each_action_is_recorded(home):
    home.write_settings(**SETTINGS)
    steps = {"a": {"command": f"test -e {home.path}/mended"}, "b": {"command": "true"}}
    steps["b"] |= {"approve": True, "after": ["a"]}
    home.write_job("etl", steps=steps, **OWN)
    home.write_job("daily", command="echo hello", schedule="0 3 * * *", **OWN)
    home.write_job("slow", command=home.held_until("never"), **OWN)
    home.write_job("other", command="true")
    home.start()
    etl = flow_of(home, "etl")
    (home.path / "mended").touch()
    assert commands(home, OPERATOR, [f"retry {etl}"])[f"retry {etl}"][0] == 0
    home.wait_for("etl:b", "pending")
    lines = ["approve b", 'trigger daily --wait --data "private"', "enqueue daily --wait"]
    lines += ["backfill daily --from 2020-01-01 --to 2020-01-02 --wait", "trigger slow"]
    lines += ["cancel slow", "pause daily --reason why", "retry daily --dry-run", "pause other"]
    seen = commands(home, OPERATOR, lines)
    assert [status for status, _ in seen.values()] == [0] * 8 + [1], seen
    assert seen[lines[1]][1] == "hello\n"
    assert {run["by"] for run in home.json("history", "daily") if run["started"]} == {"nobody"}
    assert home.wait_for("slow")[0].reason == "cancelled on request by nobody"
    assert home.json("status", "daily")["pause_reason"] == "paused by nobody: why"
    assert commands(home, ADMIN, ["reload", "resume daily"])["reload"][0] == 0
    home.enqueue("other")
    home.stop()
    home.run("pause", "other", env=home.env | {"SUDO_USER": "ann", "SUDO_UID": "1000"})

    record = home.json("audit")[::-1]
    assert [(it["by"], it["action"], *it["jobs"]) for it in record] == [
        ("root", "trigger", "etl"),
        *(("nobody", *it) for it in [("retry", "etl"), ("approve", "etl:b"), ("trigger", "daily")]),
        *(("nobody", *it) for it in [("enqueue", "daily"), ("backfill", "daily")]),
        *(("nobody", *it) for it in [("trigger", "slow"), ("cancel", "slow"), ("pause", "daily")]),
        *[("nobody", "pause", "other"), (ADMIN.name, "reload"), (ADMIN.name, "resume", "daily")],
        *[("root", "enqueue", "other"), ("ann", "pause", "other")],
    ]
    assert "private" not in str(record)
    assert [record[-1][it] for it in ("user", "via", "offline")] == ["root", "sudo", True]
    assert home.json("audit", "--refused") == [record[-5]]
    assert home.json("audit", "d*", "--by", "nobody", "--action", "pause") == [record[-6]]
    assert home.json("audit", "--until", "1d") == []
    assert "ann (sudo)" in home.run("audit", "other").stdout


def test_patterns_and_a_drain_without_root(home):
    home.write_settings(**SETTINGS)
    home.write_job("a", command="echo mine", instances=["x", "y"], **OWN)
    home.write_job("a payroll", command="echo salaries")
    home.start()
    flow_of(home, "a payroll")
    lines = ["trigger a* --wait", "logs *", "status *", "history *", "why *", "next *", "list a*"]
    lines += ["pause *", "cancel *", "retry *", "resume *", "audit a@x --action pause --json"]
    seen = commands(home, OPERATOR, lines)
    assert not THEIRS.search(str(seen)) and {status for status, _ in seen.values()} == {0}, seen
    assert seen["logs *"][1].count(" out mine") == 2
    assert [it["jobs"] for it in json.loads(seen[lines[-1]][1])] == [["a@x", "a@y"]]
    seen = commands(home, ADMIN, ["drain --wait --for 1h", "undrain"])
    assert {status for status, _ in seen.values()} == {0}, seen
    (drain,) = home.json("audit", "--action", "drain")
    assert (drain["by"], drain["details"]) == (ADMIN.name, {"duration": "1h"})


def test_an_admins_wait_for_a_drain_outlasts_a_restart(home, scratch):
    home.write_settings(**SETTINGS)
    home.write_job("slow", command=home.held_until("go"))
    home.start()
    home.ask("trigger", job="slow")
    home.wait_for("slow", "running")
    command = [*program(ADMIN, "schedd.cli.main()"), "drain", "--wait"]
    with (scratch / "out").open("w") as out:
        waiter = subprocess.Popen(command, env=home.env, stdout=out, stderr=subprocess.STDOUT)
    try:
        until(lambda: "schedd: waiting for slow" in lines_of(scratch / "out"))
        home.stop()
        home.start()
        (home.path / "go").touch()
        assert waiter.wait(60) == 0, lines_of(scratch / "out")
    finally:
        waiter.kill()
        waiter.wait()


def test_check_warns_of_names_that_the_host_does_not_know(home):
    home.write_settings(read_groups=["daemon", "no-readers"], admin_groups="no-admins")
    home.write_job("own", command="true", operators=["nobody", "no-one", "@bin", "@no-team"])
    warnings = " ".join(it["message"] for it in home.json("check")["warnings"])
    assert sorted(re.findall('no [a-z]+ "(.*?)"', warnings)) == [
        *("no-admins", "no-one", "no-readers", "no-team")
    ]


def test_only_the_owner_can_speak_for_another(home):
    home.write_job("own", command="true", **OWN)
    home.start()
    with acting_as(OPERATOR):
        home.ask("pause", job="own", _origin={"via": "sudo", "name": "ann"})
    assert [(it["by"], it["via"]) for it in home.json("audit")] == [("nobody", "command")]


def test_a_programs_enqueues_are_counted_and_its_refusals_recorded(home):
    home.write_job("own", command="true", enabled=False, enqueue_users=["nobody"])
    home.write_job("other", command="true")
    home.start()
    with acting_as(OPERATOR):
        first, _ = home.enqueue("own"), home.enqueue("own")
        with pytest.raises(PermissionDenied):
            home.enqueue("other")
    fields = "by", "via", "jobs", "run", "details", "outcome"
    assert [[it[field] for field in fields] for it in home.json("audit")] == [
        ["nobody", "client", ["other"], None, {}, "refused"],
        ["nobody", "client", ["own"], first, {"added": 2}, "done"],
    ]
    assert re.search(r"nobody \(program\) +enqueue +own +1\s+2 runs", home.run("audit").stdout)


def test_client_needs_no_root(home):
    home.write_job("own", steps={"a": {"command": "true"}}, **OWN)
    home.start()
    code = """
client = schedd.client.Client()
run = client.trigger("own")
print(client.wait_flow(run)["state"], client.history("own")[0]["by"], client.flow(run)["job"])
"""
    done = subprocess.run(program(OPERATOR, code), env=home.env, capture_output=True, text=True)
    assert done.stdout == "succeeded nobody own\n", done.stderr


def test_following_outlasts_rotation_and_a_restart_and_ends_with_the_right(home, scratch):
    keys = {"command": 'seq -f "$SCHEDD_RUN_ID-%g" 20', "log_max_size": "1kB", "log_keep": 50}
    home.write_job("other", command="true", **OWN)
    home.write_job("own", **keys, **OWN)
    home.start()
    runs = [flow_of(home, "own")]
    command = [*program(OPERATOR, "schedd.cli.main()"), "logs", "own", "-f", "--since", "1d"]
    with (scratch / "out").open("w") as out:
        follower = subprocess.Popen(command, env=home.env, stdout=out, stderr=subprocess.STDOUT)

    def printed():
        return [line.split()[-1] for line in lines_of(scratch / "out") if " out " in line]

    try:
        for restarts in (False, True, False):
            until(lambda: f"{runs[-1]}-20" in printed())
            if restarts:
                home.stop()
                home.start()
            runs.append(flow_of(home, "own"))
        until(lambda: f"{runs[-1]}-20" in printed())
        assert printed() == [f"{run}-{n}" for run in runs for n in range(1, 21)]
        home.write_job("own", **keys)
        assert follower.wait(60) == 1
        assert "nobody may not read the log of" in lines_of(scratch / "out")[-1]
    finally:
        follower.kill()
        follower.wait()


def test_readers_that_never_read_hold_up_only_their_own_user(home):
    home.write_settings(**SETTINGS)
    home.write_job("talk", command="seq 200000")
    home.start()
    flow_of(home, "talk")
    with acting_as(READER):
        *stuck, one_more = [Connection(home.instance) for _ in range(MOST_A_USER + 1)]
    for connection in stuck:
        connection.request("read")
        ((inode, _),) = connection.request("log_files", args=["talk", []], kwargs={})
        request = {"op": "log_bytes", "args": ["talk", inode, 0, 2**20], "kwargs": {}}
        connection._wire.socket.sendall(frame(request))
    with one_more, pytest.raises(Unavailable, match="daemon has 32 commands reading"):
        one_more.request("read")
    assert home.result(home.ask("trigger", job="talk"))["state"] == "succeeded"
    assert commands(home, ADMIN, ["list"])["list"][0] == 0
    for connection in stuck:
        connection.close()
    until(lambda: commands(home, READER, ["list"])["list"][0] == 0)


def test_a_group_lookup_that_hangs_holds_up_only_that_user(home, scratch):
    home.write_settings(admin_groups=["far-away", 64201])
    home.write_job("open", command="true", enabled=False, enqueue_users=["nobody"])
    with private_mounts(), dead_lookups(scratch):
        home.start()
        with acting_as(STRANGER):
            waiting = Connection(home.instance)
        with waiting:
            waiting._wire.send({"op": "pause", "job": "open"})
            for person in (OPERATOR, ADMIN):
                with acting_as(person):
                    home.enqueue("open")
            assert "lookup of their groups did not answer" in waiting._wire.receive()["error"]


def test_a_report_that_takes_too_long_is_ended_with_a_message():
    code = """
import socket, sqlite3, sys
from schedd.daemon import reader_process
reader_process.REPORT_SECONDS = 0.1
with reader_process._time_limit(socket.socket(fileno=int(sys.argv[1]))):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    sqlite3.connect(":memory:").execute(endless)
"""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = [sys.executable, "-c", code, str(theirs.fileno())]
        assert subprocess.run(command, pass_fds=[theirs.fileno()], timeout=60).returncode == 1
        assert "which is the limit" in json.loads(ours.recv(1000))["error"]
