import hmac
import json
from urllib.parse import quote, urlencode

import pytest

from tests.support import new_home, scratch_folder
from tests.web.server import serving

pytestmark = pytest.mark.slow

# The example in GitHub's "Validating webhook deliveries".
SECRET = "It's a Secret to Everybody"
SIGNATURE = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
BEARER = {"Authorization": f"Bearer {SECRET}"}


@pytest.fixture(scope="module")
def site():
    with scratch_folder() as folder, new_home(folder / "home", is_shared=True) as home:
        for name, text in (("secret", f"\ufeff{SECRET}\r\n"), ("other", "another secret, of b's")):
            (folder / name).write_text(text)
            (folder / name).chmod(0o600)
        hook = {"secret_file": str(folder / "secret")}
        for name in ("signed", "bodies", "quiet", "restarted"):
            home.write_job(name, command="cat > $SCHEDD_RESULT", webhook=hook)
        home.write_job("small", command="true", webhook=hook | {"max_size": 10, "rate": "2/1h"})
        home.write_job("other", command="true", webhook={"secret_file": str(folder / "other")})
        home.write_job("unfiled", command="true", webhook={"secret_file": str(folder / "none")})
        home.write_job("plain", command="true")
        (sales := home.instance.jobs / "sales").mkdir(mode=0o700)
        (sales / "_defaults.toml").touch(mode=0o600)
        home.write_job("sales/sync", command="true", webhook=hook, instances=["a", "b"])
        home.start()
        with serving(home) as home.web:
            yield home


def signed(body, name=None):
    digest = hmac.new(SECRET.encode(), body.encode(), "sha256").hexdigest()
    return {"X-Hub-Signature-256": f"sha256={digest}"} | (
        {"X-GitHub-Delivery": name} if name else {}
    )


def post(site, job, body, headers):
    reply = site.web.send("POST", f"/hooks/{quote(job)}", body, Host="hooks.example.org", **headers)
    return reply.status, json.loads(reply.text)


def test_a_signed_delivery_runs_once_under_any_name(site):
    headers = {"X-Hub-Signature-256": SIGNATURE, "X-GitHub-Delivery": "one"}
    status, reply = post(site, "signed", "Hello, World!", headers)
    assert (status, reply["added"]) == (202, True)
    site.result(reply["id"])
    repeat = 200, {"id": reply["id"], "added": False}
    for name in ("one", "two"):
        assert post(site, "signed", "Hello, World!", signed("Hello, World!", name)) == repeat
    assert [run.result for run in site.runs("signed")] == ['"Hello, World!"']
    assert post(site, "signed", "{}", signed("{}", "two"))[0] == 202  # a replay takes no name


@pytest.mark.parametrize(
    "body, media_type, data",
    [
        ('{"a": "é; $(id)"}'.encode(), "application/json", {"a": "é; $(id)"}),
        (b"\xef\xbb\xbf[1]\r\n", "application/x-www-form-urlencoded", [1]),
        (urlencode({"payload": '{"a": "b c"}'}), "application/x-www-form-urlencoded", {"a": "b c"}),
        (b"a=1", "text/plain", "a=1"),
        (b"", "application/json", None),
    ],
)
def test_the_body_is_the_data(site, body, media_type, data):
    _, reply = post(site, "bodies", body, BEARER | {"Content-Type": media_type})
    site.result(reply["id"])
    assert site.web.get(f"/api/runs/{reply['id']}")["result"] == data


def test_an_instance_in_a_folder_has_a_hook_of_its_own(site):
    _, reply = post(site, "sales/sync@a", "", BEARER)
    assert site.result(reply["id"])["job"] == "sales/sync@a" and not site.runs("sales/sync@b")
    assert post(site, "sales/sync", "", BEARER)[0] == 401


def test_every_refusal_of_an_outsider_is_the_same_and_adds_nothing(site):
    replies = set()
    for job in ("quiet", "plain", "unfiled", "none", "@at", "../x", "a\0"):
        for headers in (
            {},
            signed("another body"),
            {"X-Hub-Signature-256": "sha256=é"},
            {"Authorization": "Bearer "},
            {"Authorization": f"Bearer {site.web.token}"},
        ):
            reply = site.web.send("POST", f"/hooks/{quote(job)}", "{}", **headers)
            fields = frozenset(it for it in reply.headers.items() if it[0] != "Date")
            replies.add((reply.status, reply.text, fields))
    assert [status for status, *_ in replies] == [401]
    assert post(site, "other", "{}", BEARER)[0] == post(site, "plain", "{}", BEARER)[0] == 401
    assert site.web.send("GET", "/api/jobs", **BEARER).status == 401

    large = " " * 2**20 + "1"
    assert post(site, "quiet", large, signed(large)) == post(site, "none", large, {})
    assert post(site, "quiet", large, signed(large))[0] == 413
    assert post(site, "quiet", "{", BEARER | {"Content-Type": "application/json"})[0] == 400
    assert post(site, "quiet", b"\xff", BEARER)[0] == 400
    assert not any(map(site.runs, ("quiet", "plain", "other", "unfiled")))


def test_a_job_has_its_own_limits_which_only_senders_use_up_or_learn(site):
    assert post(site, "small", "12345678901", {})[0] == 401
    assert post(site, "small", "12345678901", BEARER)[0] == 413
    statuses = [post(site, "small", body, signed(body))[0] for body in "11231"]
    assert statuses == [202, 200, 202, 429, 200]
    reply = site.web.send("POST", "/hooks/small", "4", **BEARER)
    assert 0 < int(reply.headers["Retry-After"]) <= 3600 and len(site.runs("small")) == 2


def test_a_repeat_is_known_after_a_restart_and_only_a_sender_hears_of_downtime(site):
    headers = BEARER | {"Idempotency-Key": "k"}
    assert post(site, "restarted", "1", headers)[0] == 202
    site.stop()
    assert [post(site, "restarted", "2", it)[0] for it in (BEARER, {})] == [503, 401]
    site.start()
    assert [post(site, "restarted", "1", it)[0] for it in (headers, BEARER)] == [200, 202]
