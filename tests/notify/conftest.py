import pytest

from tests.notify.servers import MailServer, Sendmail, WebServer


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def web():
    server = WebServer()
    yield server
    server.close()


@pytest.fixture
def dripping():
    server = WebServer()
    server.is_dripping = True
    server.open()
    yield server
    server.close()


@pytest.fixture
def smtp():
    server = MailServer()
    yield server
    server.close()


@pytest.fixture
def sendmail(home):
    sendmail = Sendmail(home.path / "bin")
    home.env["PATH"] = f"{sendmail.folder}:{home.env['PATH']}"
    return sendmail
