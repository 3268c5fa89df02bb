"""Finding a run, on a history that is written straight into the database."""

import html
import re
import time
from contextlib import closing
from datetime import datetime, timedelta
from urllib.parse import quote

import pytest

from schedd.model import RunRecord
from schedd.store.database import Database
from schedd.store.runs import RunStore
from schedd.text import iso
from schedd.web import charts
from schedd.web.privileged import PrivilegedBackend
from tests.support import new_home, scratch_folder, write_tree
from tests.web.server import client_of

JOBS = ("sales/sync", "sales/eu/tax", "salesman", "Überprüfung")
FIRST = datetime(2024, 1, 1, 3, 10)  # a Monday
COUNT = 160


@pytest.fixture(scope="module")
def client():
    """Each job runs daily, and run n + 1 is on day n // 4. Every seventh fails."""
    with scratch_folder() as folder, new_home(folder / "home") as home:
        files = {f"{job}.toml": 'command = "true"' for job in JOBS}
        defaults = dict.fromkeys(["sales/_defaults.toml", "sales/eu/_defaults.toml"], "")
        write_tree(home.instance.jobs, files | defaults)
        home.instance.state.mkdir(exist_ok=True)
        with closing(Database(home.instance.database, writer=True)) as database:
            store = RunStore(database)
            for n in range(COUNT):
                at = (FIRST + timedelta(days=n // 4)).timestamp()
                state = "succeeded" if n % 7 else "failed"
                times = {"created": at, "started": at, "finished": at + 5}
                store.add(RunRecord(store.reserve(1), JOBS[n % 4], "manual", state=state, **times))
                store.totals.update({(JOBS[n % 4], kind): 1 for kind in (state, "kept")})
                store.totals[JOBS[n % 4], "open"] -= 1
            store.commit()
        backend = PrivilegedBackend(home.instance, False)
        client = client_of(lambda operation, **arguments: backend.carry_out(operation, arguments))
        client.environ_base["HTTP_AUTHORIZATION"] = "Bearer t"
        yield client


def page(client, path):
    """The ids on a page, and its links to the newer and the older one."""
    text = client.get(path, follow_redirects=True).text
    links = {
        rel: html.unescape(to) for to, rel in re.findall(r'href="([^"#]*)#\w+" rel="(\w+)', text)
    }
    return [*map(int, re.findall(r">#(\d+)</a>", text))], links.get("prev"), links.get("next")


@pytest.mark.parametrize(
    ("query", "holds"),
    [
        ("", lambda n: True),
        ("job=salesman", lambda n: n % 4 == 2),
        ("job=sales/*", lambda n: n % 4 < 2),
        ("job=sales*&state=failed", lambda n: n % 4 < 3 and n % 7 == 0),
        ("job=*[xg]&folder=sales", lambda n: n % 4 == 1),
        ("job=salesma?", lambda n: n % 4 == 2),
        ("folder=sales/", lambda n: n % 4 < 2),
        ("folder=sales/eu&state=failed,lost", lambda n: n % 4 == 1 and n % 7 == 0),
        ("since=2024-01-03&until=2024-01-30&state=succeeded", lambda n: 8 <= n < 120 and n % 7),
    ],
)
def test_pages_join_up_both_ways(client, query, holds):
    pages = [page(client, f"/runs?{query}")]
    while pages[-1][2]:
        pages.append(page(client, pages[-1][2]))
    wanted = [n + 1 for n in reversed(range(COUNT)) if holds(n)]
    assert [run for ids, *_ in pages for run in ids] == wanted
    back = [pages[-1]]
    while back[-1][1]:
        back.append(page(client, back[-1][1]))
    assert back[::-1] == pages


def test_a_jump_to_a_time_or_an_id(client):
    ids, newer, _ = page(client, "/runs?to=2024-01-09+03:10")
    assert ids[0] == 36 and page(client, newer)[0] == [*range(86, 36, -1)]
    found = client.get("/runs?job=salesman&to=2024-01-09+03:10", follow_redirects=True).text
    assert re.search(r">(\w+ [\d-]+ [\d:]+)</time>", found)[1] == "Tue 2024-01-09 03:10:00"
    ids, newer, older = page(client, "/runs?to=2020-01-01")
    assert (ids, older) == ([], None) and page(client, newer)[0] == [*range(50, 0, -1)]
    assert page(client, "/runs?to=last+tuesday+03:10")[0][0] == COUNT
    assert client.get("/runs?to=%2377").location == "/runs/77"


@pytest.mark.parametrize(
    ("query", "words"),
    [("to=999", "no run 999"), ("to=soon", "not a time"), ("since=soon", "not a time")],
)
def test_a_bad_filter_keeps_the_form(client, query, words):
    reply = client.get(f"/runs?{query}")
    assert reply.status_code in (400, 404) and words in reply.text
    assert f'value="{query.partition("=")[2]}"' in reply.text


@pytest.mark.parametrize(
    ("match", "count"), [("über", 1), ("PRÜF", 1), ("SALES/", 2), ("^", 0), ("s]", 0)]
)
def test_a_name_is_found_in_any_case(client, match, count):
    assert client.get(f"/api/jobs?match={quote(match)}").json["total"] == count


def test_the_pace_of_a_queue_counts_only_time_in_which_it_had_work():
    zero = int(time.time()) - 100

    def pace(*runs):
        times = [map(iso, (zero + made, zero + at, zero + at + 1)) for made, at in runs]
        names = ("created", "started", "finished")
        return charts.pace([dict(zip(names, it, strict=True), due=None) for it in times])

    five = [(0, at) for at in range(5)]
    assert pace(*five) == pace(*five, (50, 50), (50, 51)) == 1
    assert pace(*five, *five) == 2  # side by side
    assert pace((0, 0), (0, 9)) == 0.2  # held by a rate limit


def test_a_pattern_counts_for_a_retry_and_must_match_a_job(client):
    count = sum(n % 4 < 2 and n % 7 == 0 for n in range(COUNT))
    assert f"Retry {count} runs?" in client.get("/runs/retry?job=sales/*").text
    for path in ("/runs", "/runs/retry", "/api/runs"):
        reply = client.get(f"{path}?job=Sales/*")
        assert reply.status_code == 404 and "No job matches" in reply.text
