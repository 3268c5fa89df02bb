"""`schedd notify-test`, and each kind of channel when it goes wrong."""

import base64
import json
import os
import sys

import pytest

from schedd.config.settings import Channel
from schedd.errors import ScheddError
from schedd.notify import channels, pings, services
from schedd.notify.message import Message
from tests.notify.servers import TOKEN
from tests.support import is_alive, until

MESSAGE = Message("failure", "backup", "web1", "2027-01-04T02:30:00+00:00", "exit status 1")


def failure(message=MESSAGE, **keys):
    with pytest.raises(ScheddError) as caught:
        channels.send(Channel(keys), message)
    assert TOKEN not in str(caught.value)
    return str(caught.value)


def test_notify_test_needs_no_daemon(home, web, sendmail):
    web.open()
    (url_file := home.path / "hook.url").write_text(f"\ufeff{web.channel}\r\n")
    home.write_settings(channels={"hook": {"url_file": str(url_file)}})
    assert "Sent" in home.run("notify-test", "hook").stdout
    assert "a test of hook" in json.loads(web.requests[0].body)["message"]
    home.run("notify-test", "mail:root")
    assert sendmail.mails[0].message["To"] == "root"


def test_notify_test_names_the_cause_and_never_the_url(home, web, sendmail):
    web.status = 403
    web.open()
    home.write_settings(channels={"hook": web.channel})
    done = home.run("notify-test", "hook", status=1)
    assert done.stderr == "Error: cannot send to hook: the server answered with status 403\n"
    assert 'Did you mean "hook"' in home.run("notify-test", "hok", status=1).stderr
    assert "one address" in home.run("notify-test", "mail:-oQ/tmp", status=2).stderr
    assert not sendmail.mails


def test_bad_urls_are_not_repeated(capfd):
    assert "does not accept the URL" in failure(url=f"nosuchservice://{TOKEN}")
    assert "url_file: No such file" in failure(url_file=f"/nowhere/{TOKEN}")
    assert capfd.readouterr() == ("", "")


def test_a_missing_extra_is_named(monkeypatch, web):
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert "schedd[notify]" in failure(url=web.channel)


@pytest.mark.parametrize("unit", ["line\n", "ошибка ", "🔥", '"\\', "\n"])
@pytest.mark.parametrize("part", ["output", "reason"])
def test_a_long_alert_fits_a_service_that_counts_bytes(web, unit, part):
    web.most_bytes = 8192  # ntfy's limit on the JSON
    web.open()
    message = MESSAGE._replace(**{part: f"first{unit * 5000}last"})
    channels.send(Channel({"url": f"ntfy://{web.address}/topic?mode=private"}), message)
    text = json.loads(web.requests[0].body)["message"]
    assert web.asked == 1 and 1500 < len(text.encode()) < 4096 and "Time: " in text
    assert ("is cut" in text and text.endswith("last")) if part == "output" else "first" in text


def test_a_server_with_a_lower_limit_gets_the_facts_alone(web):
    web.most_bytes = 1000
    web.open()
    channels.send(Channel({"url": web.channel}), MESSAGE._replace(output="line\n" * 1000))
    assert "exit status 1" in web.requests[0].body


def test_a_server_that_drips_is_given_a_limit_on_the_whole_request(dripping, monkeypatch):
    monkeypatch.setattr(pings, "SECONDS", 0.5)
    monkeypatch.setattr(services, "SECONDS", 0.5, raising=False)
    with pytest.raises(ScheddError, match="did not answer in time"):
        pings.send(dripping.url, "success", "")
    assert "did not answer in time" in failure(url=dripping.channel)


def test_mail_and_commands_need_no_memfd_create_of_pythons(monkeypatch, sendmail):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setenv("PATH", str(sendmail.folder))
    channels.send(Channel({"mail": "root"}), MESSAGE)
    assert "exit status 1" in sendmail.mails[0].text
    assert failure(command="head -1 >&2; false").endswith(MESSAGE.subject)


def test_a_command_gets_facts_as_text_and_never_as_code(tmp_path):
    trap = f"$(touch {tmp_path}/run)`touch {tmp_path}/run`'\"; touch {tmp_path}/run"
    message = MESSAGE._replace(job=trap, reason=trap, output=trap, exit_code=0)
    command = f'cd {tmp_path}; cat >stdin; echo "$SCHEDD_REASON|$SCHEDD_EXIT_CODE" >facts'
    channels.send(Channel({"command": command}), message)
    assert (tmp_path / "facts").read_text() == f"{trap}|0\n"
    assert (tmp_path / "stdin").read_text() == f"{message.subject}\n\n{message.body()}"
    assert not (tmp_path / "run").exists()


def test_a_command_that_fails_is_quoted_without_urls():
    cause = failure(command=f"echo cannot reach https://host/{TOKEN} >&2; exit 7")
    assert cause == "the command ended with exit status 7: cannot reach https://***"
    assert "No such file" in failure(command=[f"/nowhere/{TOKEN}"])


def test_a_command_that_hangs_is_killed_with_its_children(tmp_path, monkeypatch):
    monkeypatch.setattr(channels, "PROGRAM_SECONDS", 2)
    assert "did not end" in failure(command=f"sleep 600 & echo $! >{tmp_path}/pid; wait")
    until(lambda: not is_alive(int((tmp_path / "pid").read_text())))


@pytest.mark.parametrize(
    ("typed", "event", "path"),
    [
        ("/id/", "start", "/id/start"),
        ("/id?create=1", "failure", "/id/fail?create=1"),
        ("/käse/%20?a=b#c", "success", "/k%C3%A4se/%20?a=b"),
        ("", "start", "/start"),
    ],
)
def test_ping_addresses(web, typed, event, path):
    web.open()
    pings.send(f"http://me:p%40ss@{web.address}{typed}", event, "")
    [request] = web.requests
    assert request.path == path
    assert request.headers["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()


def test_ping_errors_hold_no_part_of_the_url(web):
    web.status = 404
    web.open()
    with pytest.raises(ScheddError, match=r"^the server answered with status 404$"):
        pings.send(web.url, "success", "")
    with pytest.raises(ScheddError, match=r"^the URL is malformed$"):
        pings.send(f"http://127.0.0.1:{TOKEN}/", "success", "")
