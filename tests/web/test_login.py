"""`schedd web-login`, its links, and the sessions that they begin."""

import json
import os
import socket
import time

import pytest

from schedd.control.client.web_login import socket_folder
from schedd.system import identity, sockets
from schedd.web import users
from schedd.web.channel import WHO, Refusal
from schedd.web.operations import OPERATIONS
from schedd.web.privileged import PrivilegedBackend
from schedd.web.sessions import Sessions
from tests.access.people import ADMIN, OPERATOR, OWN, SETTINGS, STRANGER, acting_as, commands
from tests.support import need_root, new_home, scratch_folder
from tests.web.server import serving
from tests.web.team import link_of


@pytest.fixture(scope="module")
def team():
    """Its daemon is down."""
    need_root()
    with scratch_folder() as scratch, new_home(scratch / "home") as home:
        home.write_settings(**SETTINGS)
        home.write_job("own", command="true", **OWN)
        home.start()
        home.stop()
        yield home


@pytest.fixture(scope="module")
def server(team):
    with serving(team, "--allow-control") as web:
        yield web


def test_the_command_prints_a_link_or_says_what_would_give_one(team, server):
    lines = ["web-login", "web-login --url http://localhost:9000/", "web-login --url here/there"]
    plain, tunnelled, wrong = commands(team, OPERATOR, lines).values()
    assert plain[0] == 0 and plain[1].startswith(f"{server.url}/login/")
    assert plain[1].endswith("\nIt logs in as nobody, once, within 5 minutes.\n")
    assert tunnelled[1].startswith("http://localhost:9000/login/")
    assert wrong[0] == 2 and "such as https://" in wrong[1]
    [(status, said)] = commands(team, STRANGER, ["web-login"]).values()
    assert (
        status == 1 and f"{STRANGER.name} may not use web-login" in said and "read_groups" in said
    )


def test_the_user_is_the_sockets_peer_whatever_is_sent(team, server):
    with acting_as(OPERATOR):
        connection = sockets.connect(socket_folder(team.instance) / f"{server.port}.sock", 60)
    with connection, connection.makefile() as replies:
        try:
            connection.sendall(b'{"via": "sudo", "name": "root", "uid": 0}\n')
        except ConnectionError:
            assert sockets.has_hung_up(connection)
        link = json.loads(replies.readline())["ok"]
    cookie, root, _ = server.log_in(link["path"])
    assert "<b>nobody</b> (operator)" in server.send("GET", f"{root}/", Cookie=cookie).text


def test_through_sudo_it_has_the_owners_rights_and_the_persons_name(team, server):
    env = team.env | {"SUDO_USER": "ann", "SUDO_UID": "1000"}
    link = team.run("web-login", env=env).stdout.strip().removeprefix(server.url)
    cookie, root, csrf = server.log_in(link)
    server.form(f"{root}/jobs/own/pause", {"csrf": csrf}, Cookie=cookie)
    page = server.send("GET", f"{root}/jobs/own", Cookie=cookie).text
    assert "<b>ann</b> (owner)" in page and "paused by ann" in page
    [entry] = team.json("audit", "-n", 1)
    assert (entry["by"], entry["user"], entry["via"]) == ("ann", "root", "web")


def test_only_sending_its_form_uses_a_link_up(team, server):
    link = link_of(team, server, ADMIN)
    for method in ("GET", "HEAD", "GET"):
        preview = server.send(method, link)
        assert preview.status == 200 and "Set-Cookie" not in preview.headers
    assert ADMIN.name in preview.text
    assert server.form(link, {}, Origin="http://elsewhere.example").status == 403
    first, double_click = (server.form(link, {"once": "mine"}) for _ in range(2))
    assert first.status == 303 and first.headers["Location"] == double_click.headers["Location"]
    for reply in (
        server.send("GET", link),
        server.form(link, {}),
        server.form(link, {"once": "another's"}),
        server.form("/login/guess", {}),
    ):
        assert reply.status == 401 and "has been used" in reply.text
    assert server.send("GET", "/api/jobs", Authorization=f"Bearer {link[7:]}").status == 401


def test_links_and_sessions_end(monkeypatch):
    sessions, now = Sessions("token"), time.time()

    def after(seconds):
        monkeypatch.setattr(time, "time", lambda: now + seconds)

    after(0)
    ann = users.User(1000, "ann", False)
    early, late = sessions.new_link(ann), sessions.new_link(ann)
    after(299)
    session = sessions.use_link(early, "mark", "browser")
    after(301)
    for code in (early, late):
        with pytest.raises(Refusal):
            sessions.use_link(code, "mark", "browser")
    after(12 * 3600)
    assert sessions.find(*session).user == ann
    after(12 * 3600 + 300)
    with pytest.raises(Refusal):
        sessions.find(*session)


def test_nobody_pushes_out_anothers_session():
    sessions = Sessions("token")
    anns = sessions.begin(users.User(1000, "ann", False), "")
    bobs = [sessions.begin(users.User(1001, "bob", False), "") for _ in range(1001)]
    assert sessions.find(*anns) and sessions.find(*bobs[1])
    with pytest.raises(Refusal):
        sessions.find(*bobs[0])


def test_a_group_that_the_user_database_takes_away_ends_at_once(team, monkeypatch):
    groups = [ADMIN.groups[0]]
    monkeypatch.setattr(os, "getgrouplist", lambda *_: groups)
    backend = PrivilegedBackend(team.instance, True)
    user = backend.users.of_process(OPERATOR.uid, tuple(groups))
    assert "ADMIN" in backend.carry_out(WHO, {}, user)["roles"]
    groups.clear()
    assert backend.carry_out(WHO, {}, user)["roles"] == ["OPERATOR"]


def test_a_directory_server_that_hangs_leaves_the_local_files(team, monkeypatch):
    ours, theirs = socket.socketpair()
    monkeypatch.setattr(users, "LIMIT", 0)
    monkeypatch.setattr(identity, "look_up", lambda *key: theirs.recv(1))
    with ours:
        backend = PrivilegedBackend(team.instance, True)
        user = backend.users.of_process(OPERATOR.uid, ())
        assert backend.carry_out("jobs", {}, user)["total"] == 1


def test_the_http_process_gets_nothing_without_a_credential(team):
    backend = PrivilegedBackend(team.instance, True, "the-token")
    for name in [WHO, *OPERATIONS.keys() - {"is_up"}]:
        for shown in (
            None,
            {},
            {"token": ""},
            {"token": None},
            {"key": "", "root": ""},
            {"uid": 0},
        ):
            with pytest.raises(Refusal) as refusal:
                backend.answer(name, {}, shown)
            assert refusal.value.status == 401
    assert backend.answer("jobs", {}, {"token": "the-token"})["total"] == 1


def test_with_no_server_or_with_several(team, server):

    with serving(team, "--public-url", "https://Jobs.example.org/") as second:
        assert "--port" in team.run("web-login", status=1).stderr
        link = team.run("web-login", "--port", second.port).stdout
        assert link.startswith("https://jobs.example.org/login/")
        second.get("/api/jobs", Host="jobs.example.org")
        second.process.kill()  # which leaves its socket behind
        second.process.wait()
        assert team.run("web-login").stdout.startswith(server.url)
    assert "is not running" in team.run("web-login", "--port", second.port, status=1).stderr


def test_the_token_works_where_the_socket_cannot_be_made(home):
    home.instance.state.mkdir()
    socket_folder(home.instance).touch()
    with serving(home) as web:
        assert web.get("/api/jobs")["total"] == 0
    assert "web-login will not work" in web.errors.read_text()
