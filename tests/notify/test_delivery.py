"""From a job's result to a real receiver, through a real daemon."""

import json
import os
import signal
import sys
import sysconfig
from pathlib import Path

import pytest

import schedd
from schedd.text import iso
from tests.notify.servers import TOKEN, WebServer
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
    home.wait_for("@ping", "succeeded", count=2)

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


@pytest.mark.slow
def test_of_many_pings_to_a_dead_server_only_the_last_is_kept(home, web):
    home.write_job("job", command="true", ping=web.url)
    home.start()
    for count in range(1, 6):
        run(home, "job", count)
    home.wait_for("@ping", "succeeded", count=9)
    web.open()
    home.wait_for("@ping", "succeeded", count=10)
    assert web.paths == [""]


@pytest.mark.slow
def test_a_server_that_hangs_is_waited_for_once(home, web):
    hanging = WebServer()
    try:
        hanging.hang()
        web.open()
        for number in range(8):
            home.write_job(f"job{number}", command="true", ping=hanging.url)
        home.write_job("healthy", command="true", ping=web.url)
        home.start()
        for job in (*(f"job{number}" for number in range(8)), "healthy"):
            run(home, job)
        until(lambda: "" in web.paths, timeout=60)
    finally:
        hanging.close()
    reasons = [run.reason for run in home.runs("@ping") if run.reason]
    assert sum("not tried" not in reason for reason in reasons) <= 1
    assert len(reasons) >= 7


def test_with_nothing_configured_a_failure_reaches_the_journal_and_the_status(home):
    home.write_job("backup", command="exit 3")
    (log := home.path / "daemon.err").touch()
    home.start(env={"JOURNAL_STREAM": f"{log.stat().st_dev}:{log.stat().st_ino}"})
    run(home, "backup")
    assert home.told("failing: backup").startswith("STATUS=")
    [line] = until(lambda: [line for line in home.stderr().split("\n") if "job failed" in line])
    assert line.startswith("<3>") and "exit status 3" in line
    assert not home.runs("@notify")
