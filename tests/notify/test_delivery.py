"""From a job's result to a real receiver, through a real daemon."""

import json
import os
import re
import shlex
import signal
import sys
import sysconfig
from pathlib import Path
from uuid import UUID

import pytest

import schedd
from schedd.text import iso
from tests.notify.servers import TOKEN
from tests.support import until

HOSTILE = "x\r\nBcc: evil@example.org\r\n\r\n.\r\nRCPT TO:<evil@example.org>\n.\nthe end"


def run(home, job, count=1):
    home.ask("trigger", job=job)
    return home.wait_for(job, count=count)[-1]


def retrying(home, job, count=1):
    def found():
        runs = [run for run in home.runs(job, "waiting") if run.attempt]
        return runs if len(runs) >= count else None

    return until(found, "a failed delivery", timeout=60)


def everything_shown(home):
    texts = [home.stderr(), *(path.read_text() for path in home.instance.logs.rglob("*.log"))]
    texts += [repr(home.runs(job)) for job in ("@notify", "@ping")]
    return "\n".join([*texts, home.run("status", "--json", status=None).stdout])


@pytest.mark.slow
def test_messages_outlast_an_outage_and_a_crash_and_no_url_is_shown(home, web, smtp):
    secret = home.path / "secret"
    secret.write_text("hunter2-hunter2\n")
    home.write_settings(channels={"hook": web.channel, "post": smtp.channel})
    home.write_job(
        "backup",
        command='printf "%s\\n" "key $KEY" "$TEXT"; exit 3',
        env={"TEXT": HOSTILE},
        secrets={"KEY": str(secret)},
        notify=["hook", "post"],
        ping=web.url,
    )
    home.start()
    failed = run(home, "backup")
    for delivery in [*retrying(home, "@notify", 2), *retrying(home, "@ping")]:
        assert delivery.reason.endswith("connection refused")
    shown = everything_shown(home)
    home.stop(signal.SIGKILL)
    web.open()
    smtp.open()
    home.start()
    home.wait_for("@notify", "succeeded", count=2)
    until(lambda: "/fail" in web.paths, timeout=60)

    [mail] = smtp.mails
    assert mail.envelope == ["ops@example.org"]
    assert "evil" not in str(mail.message.items())
    assert mail.message["Subject"] == f"[schedd] backup failed on {os.uname().nodename}"
    assert sorted(web.paths) == ["", "/fail"]  # the start is stale by now
    [hook] = [json.loads(each.body) for each in web.requests if each.path.endswith(TOKEN)]
    assert hook["type"] == "failure"
    for text in (mail.text, hook["message"]):
        assert "hunter2" not in text
        for fact in ("Job: backup", f"Run: {failed.id}", "Exit status: 3", "Duration: "):
            assert fact in text
        assert "key ***" in text and "the end" in text
    shown += everything_shown(home)
    assert "connection refused" in shown
    for private in (TOKEN, web.address, smtp.address, "hunter2"):
        assert private not in shown


def test_output_is_mailed_as_it_is_and_cannot_add_a_header(home, sendmail):
    keys = {"notify": "mail:ops@example.org", "notify_on": "output"}
    home.write_job("quiet", command="true", **keys)
    home.write_job("käse", command=["printf", "%s", f"Bcc: evil@example.org\n{HOSTILE} ü"], **keys)
    home.start()
    run(home, "quiet")
    run(home, "käse")
    home.wait_for("@notify", "succeeded")
    [mail] = sendmail.mails
    assert len(home.runs("@notify")) == 1
    assert mail.envelope == ["-i", "ops@example.org"]
    assert "evil" not in str(mail.message.items())
    assert "käse wrote output" in mail.message["Subject"]
    expected = "Bcc: evil@example.org\n" + HOSTILE.replace("\r", "\\r") + " ü\n\n-- \nJob: käse\n"
    assert mail.text.startswith(expected)


@pytest.mark.parametrize(("size", "is_cut"), [(16_000, False), (100_000, True)])
def test_mail_says_when_output_is_cut(home, sendmail, size, is_cut):
    command = f"printf %0{size}d 7"
    home.write_job("long", command=command, notify="mail:root", notify_on="output")
    home.start()
    run(home, "long")
    [mail] = until(lambda: sendmail.mails)
    assert ("is cut" in mail.text) == is_cut
    assert "7".zfill(16_000) + "\n" in mail.text


def test_failure_is_told_after_the_retries_and_recovery_once(home):
    told, mended = home.path / "told", home.path / "mended"
    record = f'echo "$SCHEDD_EVENT $SCHEDD_ATTEMPT $SCHEDD_SLOT" >>{told}'
    home.write_settings(channels={"ops": {"command": record}})
    home.write_job(
        "tick",
        schedule="every 1s",
        command=f"[ -e {mended} ]",
        retries=1,
        retry_delay=0,
        notify="ops",
    )
    home.start()
    first = home.wait_for("tick", "failed", count=3)[0]
    home.wait_for("@notify", "succeeded")
    mended.touch()
    home.wait_for("tick", "succeeded", count=2)
    home.wait_for("@notify", "succeeded", count=2)
    failure, recovery = map(str.split, told.read_text().splitlines())
    assert failure == ["failure", "2", iso(first.slot)]
    assert recovery[0] == "recovery"
    assert len(home.runs("@notify")) == 2


def test_a_late_failure_says_that_it_is_over(home):
    told, mended, up = (home.path / name for name in ("told", "mended", "up"))
    home.write_settings(channels={"ops": {"command": f"[ -e {up} ] && head -1 >>{told}"}})
    home.write_job("job", command=f"[ -e {mended} ]", notify="ops", notify_on="failure")
    home.start()
    run(home, "job")
    retrying(home, "@notify")
    mended.touch()
    run(home, "job", count=2)
    up.touch()
    home.wait_for("@notify", "succeeded")
    assert told.read_text().endswith("(it has since recovered)\n")


def test_a_lost_run_is_told(home, sendmail):
    home.write_job("job", command="sleep 600", notify="mail:root")
    home.start()
    home.ask("trigger", job="job")
    home.wait_for("job", "running")
    [runner] = home.runner_pids()
    children = Path(f"/proc/{runner}/task/{runner}/children").read_text().split()
    os.kill(runner, signal.SIGKILL)
    for child in children:
        os.killpg(int(child), signal.SIGKILL)
    [mail] = until(lambda: sendmail.mails, timeout=60)
    assert "lost: " in mail.text


def test_a_private_library_folder_is_found_and_does_not_reach_a_command(home, web):
    """As in the Debian package: an interpreter that cannot import schedd by itself."""
    web.open()
    seen = home.path / "seen"
    channels = {"ops": {"command": f"env >{seen}"}, "hook": web.channel}
    home.write_settings(channels=channels)
    home.write_job("job", command="false", notify=list(channels))
    folders = [str(Path(schedd.__file__).parent.parent), sysconfig.get_path("purelib")]
    code = f"import sys; sys.path[:0] = {folders}; from schedd.cli import main; main()"
    env = {"https_proxy": web.url, "OF_THE_DAEMON": "1"}
    home.start([sys._base_executable, "-I", "-c", code], env=env)
    run(home, "job")
    home.wait_for("@notify", "succeeded", count=2)
    variables = dict(line.split("=", 1) for line in seen.read_text().splitlines())
    assert variables["SCHEDD_JOB"] == "job" and variables["https_proxy"] == web.url
    assert not [name for name in variables if name.startswith(("PYTHON", "OF_THE", "NOTIFY"))]
    assert len(web.requests) == 1
    assert "note:" not in home.run("logs", "@notify").stdout


def test_pings_come_in_order_with_no_output(home, web):
    web.open()
    flag = home.path / "flag"
    home.write_job("job", command=f"echo private; [ -e {flag} ]", ping=web.url)
    home.start()
    run(home, "job")
    flag.touch()
    run(home, "job", count=2)
    home.wait_for("@ping", "succeeded", count=4)
    assert web.paths == ["/start", "/fail", "/start", ""]
    assert web.requests[1].body.endswith("failed: exit status 1")
    assert "private" not in repr(web.requests)
    first, first_end, second, second_end = map(UUID, web.rids)
    assert first == first_end != second == second_end


@pytest.mark.parametrize("worker", ["fresh", "warm"])
@pytest.mark.parametrize(
    "line", ["raise type('hunter2', (Exception,), {})('hunter2')", "raise SystemExit('hunter2')"]
)
def test_a_ping_holds_nothing_of_an_exception(home, web, line, worker):
    web.open()
    (home.path / "tasks.py").write_text(f"def main():\n    {line}\n")
    keys = {"entrypoint": "tasks:main", "workdir": str(home.path)}
    home.write_job("job", **keys, **{"worker": worker} if worker == "warm" else {}, ping=web.url)
    home.start()
    failed = run(home, "job")
    until(lambda: "/fail" in web.paths)
    assert "hunter2" in failed.reason
    assert web.requests[-1].body == f"run {failed.id} failed: exit status 1"


@pytest.mark.parametrize("is_daemon_down", [False, True])
@pytest.mark.parametrize("state", ["running", "waiting"])
def test_a_cancelled_run_ends_its_start(home, web, state, is_daemon_down):
    web.open()
    command = home.held_until("end") if state == "running" else "false"
    home.write_job("job", command=command, retries=1, retry_delay="1h", ping=web.url)
    home.start()
    number = home.ask("trigger", job="job")
    home.wait_for("@ping", "succeeded")
    home.wait_for("job", state)
    if is_daemon_down:
        home.stop()
    home.run("cancel", "job")
    if is_daemon_down:
        home.start()
    until(lambda: len(web.paths) == 2)
    assert web.paths == ["/start", "/fail"] and web.rids[0] == web.rids[1]
    assert web.requests[1].body == f"run {number} was cancelled"


def test_a_burst_of_runs_stays_within_the_limit_also_across_a_restart(home, web):
    web.open()
    home.write_job("job", command="true", ping=web.url)
    home.start()
    for count in range(1, 11):
        run(home, "job", count)
    until(lambda: len(web.requests) >= 5)
    home.stop()
    home.write_job("marker", command="true", ping=f"{web.url}/marker")
    home.start()
    run(home, "job", 11)
    run(home, "marker")
    until(lambda: "/marker" in web.paths)
    assert [path for path in web.paths if "marker" not in path] == ["/start", "", "/start", "", ""]


def test_a_slow_destination_delays_no_other(home, web, dripping):
    web.open()
    home.write_settings(channels={"slow": dripping.channel, "quick": web.channel})
    slow = [f"slow{number}" for number in range(40)]
    for job in slow:
        home.write_job(job, command="false", ping=f"{dripping.url}/{job}", notify="slow")
    home.write_job("healthy", command="false", ping=f"{web.url}/check", notify="quick")
    home.start()
    for job in slow:
        home.ask("trigger", job=job)
    until(lambda: all(home.runs(job, "failed") for job in slow) and dripping.asked >= 2)
    run(home, "healthy")
    until(lambda: {"", "/check/fail"} <= set(web.paths))
    assert dripping.asked == 2  # one ping and one message, and neither has timed out yet


@pytest.mark.parametrize(
    ("status", "state"), [(400, "failed"), (403, "retrying"), (429, "retrying")]
)
def test_only_a_refusal_that_can_heal_is_retried(home, web, status, state):
    web.status = status
    web.open()
    home.write_settings(channels={"hook": web.channel})
    home.write_job("job", command="false", notify="hook")
    home.start()
    run(home, "job")
    [delivery] = until(lambda: [it for it in home.runs("@notify") if it.reason])
    assert delivery.state == state and delivery.reason.endswith(f"status {status}")
    assert f"status {status}" in home.json("status", status=None)["deliveries"][0]["error"]


def test_with_nothing_configured_a_failure_reaches_the_journal_and_the_status(home):
    home.write_job("backup", command="exit 3")
    (log := home.path / "daemon.err").touch()
    home.start(env={"JOURNAL_STREAM": f"{log.stat().st_dev}:{log.stat().st_ino}"})
    run(home, "backup")
    assert home.told("failing: backup").startswith("STATUS=")
    [line] = until(lambda: [line for line in home.stderr().split("\n") if "job failed" in line])
    assert line.startswith("<3>") and "exit status 3" in line
    assert not home.runs("@notify")


def test_the_commands_in_a_flows_messages_work(home, web, sendmail):
    web.open()
    told = home.path / "told"
    pager = f'echo "$SCHEDD_EVENT $SCHEDD_HOST $SCHEDD_APPROVE" >>{told}'
    home.write_settings(channels={"hook": web.channel, "pager": {"command": pager}})
    steps = {"load": {"command": "echo no such table; exit 3", "approve": True}}
    home.write_job("etl", steps=steps, notify=["hook", "pager", "mail:root"])
    home.start()
    home.ask("trigger", job="etl")
    home.wait_for("@notify", "succeeded", count=3)
    (mail,) = sendmail.mails
    approve = re.search(r"To approve, run there: schedd (.*)", mail.text)[1]
    assert f"etl awaits approval on {os.uname().nodename}" in web.requests[0].body
    assert approve in web.requests[0].body
    assert told.read_text() == f"approval {os.uname().nodename} schedd {approve}\n"

    home.run(*shlex.split(approve))
    home.wait_for("@notify", "succeeded", count=6)
    (alert,) = (it.text for it in sendmail.mails if "To approve" not in it.text)
    assert "step load failed: exit status 3" in alert and "\nno such table\n" in alert
    logs = re.search(r"Log: schedd (.*)", alert)[1]
    assert "no such table" in home.run(*shlex.split(logs)).stdout


def test_a_late_request_for_approval_says_that_it_is_over(home):
    told, up = home.path / "told", home.path / "up"
    home.write_settings(channels={"ops": {"command": f"[ -e {up} ] && head -1 >>{told}"}})
    home.write_job("etl", steps={"load": {"command": "true", "approve": True}}, notify="ops")
    home.start()
    home.ask("trigger", job="etl")
    retrying(home, "@notify")
    home.ask("approve", job="etl")
    up.touch()
    home.wait_for("@notify", "succeeded")
    assert told.read_text().endswith("(it has since been approved or cancelled)\n")
