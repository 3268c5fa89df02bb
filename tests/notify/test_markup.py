"""What chat services are sent when a job writes mentions and markup."""

import json
import re
from urllib.parse import parse_qsl

import pytest
import requests

from schedd.notify import services
from schedd.notify.message import Message

MENTIONS = ["@everyone", "@here", "@all", "@room", "<@1>", "<@&2>", "<!channel>", "<at>a</at>"]
MENTIONS += ["<users/all>", "@**all**", "[bank](http://evil)", "<http://evil|bank>", "<b>x</b>"]
WORDS = f"{' '.join(MENTIONS)} ``` ```` **bold**"
MESSAGE = Message("failure", "a", "h", "now", WORDS, output=f"{WORDS}\n```\n# big\n**bold**\n")

DISCORD = f"discord://{'1' * 18}/{'a' * 64}"
WITH_CODE_BLOCKS = {
    DISCORD: 2000,
    f"{DISCORD}?format=markdown": 2000,
    "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ": 40_000,
    f"mmost://127.0.0.1/{'a' * 26}": 4000,
    "gchat://space/key/token": 4096,
    "rocket://web/token@127.0.0.1": 5000,
    f"zulip://bot@org/{'a' * 32}": 10_000,
}
OTHERS = {
    "tgram://123456789:abcdefg_hijklmnop/123": 4096,
    "workflows://127.0.0.1:443/abc/signature": 28_000,
    f"wxteams://{'a' * 80}": 7439,
    "matrix://me:token@127.0.0.1/?mode=matrix": 65_536,
}


@pytest.fixture
def texts_sent(monkeypatch, web):
    """Send through the real library, with every service's address replaced by the mock's."""
    web.open()
    real_send = requests.Session.send

    def send(session, request, **options):
        request.url = web.url
        reply = real_send(session, request, **options)
        reply._content = b"ok"  # which Slack must say
        return reply

    def texts(url, message):
        services.send(url, message)
        [request] = web.requests
        if not request.body.startswith("{"):
            return [value for _, value in parse_qsl(request.body)]
        return [json.loads(text) for text in re.findall(r'"(?:[^"\\]|\\.)*"', request.body)]

    monkeypatch.setattr(requests.Session, "send", send)
    return texts


@pytest.mark.parametrize("url", WITH_CODE_BLOCKS | OTHERS)
def test_mentions_and_markup_stay_text(texts_sent, url):
    [text] = [text for text in texts_sent(url, MESSAGE) if "bold" in text]
    assert not [mention for mention in MENTIONS if mention in text]
    assert text.replace("\u200b", "").count("@everyone") == 2
    if url in WITH_CODE_BLOCKS:
        _, inside, after = text.split("```")
        assert inside.count("**bold**") == 3 and not after.strip()
    elif url.startswith(("workflows", "wxteams")):
        assert "**" not in text


@pytest.mark.parametrize(("url", "limit"), (WITH_CODE_BLOCKS | OTHERS).items())
def test_what_is_added_to_disarm_a_long_output_still_fits(texts_sent, url, limit):
    message = MESSAGE._replace(reason="", output="@é<`*" * 3000 + "\nlast")
    [text] = [text for text in texts_sent(url, message) if "last" in text]
    assert len(text.encode()) <= limit


def test_a_webhook_gets_the_words_unchanged(texts_sent, web):
    assert MESSAGE.body().rstrip() in texts_sent(web.channel, MESSAGE)
