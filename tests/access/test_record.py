"""What the audit record keeps, and the names in the settings."""

import math
from contextlib import closing

import pytest

from schedd.config.job import Job
from schedd.config.record import read_table
from schedd.config.settings import Settings
from schedd.control.reports.audit_record import list_actions
from schedd.store import audit
from schedd.store.database import Database
from tests.simulation.world import World


@pytest.fixture
def database():
    with closing(Database.in_memory()) as database:
        yield database


def entry(time, actor="ann", action="pause", outcome="done"):
    return audit.Entry(time, actor, actor, "command", False, None, action, ["a"], None, {}, outcome)


def kept(database):
    return list(audit.newest(database, -math.inf, math.inf))[::-1]


def test_a_flood_pushes_out_only_its_own_kind(database, monkeypatch):
    monkeypatch.setattr(audit, "MOST_ENTRIES", 20)
    others = [entry(1, "bob", "trigger"), entry(2), entry(3, action="trigger", outcome="refused")]
    flood = [entry(time, action="trigger") for time in range(10, 60)]
    for each in others + flood:
        audit.add(database, each)
    assert kept(database) == others + flood[-20:]


def test_old_entries_go(database):
    for time in range(1500):
        audit.add(database, entry(time))
    list(audit.prune(database, 1498))
    assert [it.time for it in kept(database)] == [1498, 1499]


@pytest.mark.parametrize(
    ("key", "typed", "read"),
    [
        ("operators", "ann", ["ann"]),
        ("operators", ["@ops", 1000, "ann@example.org"], ["@ops", "1000", "ann@example.org"]),
        ("read_groups", ["@ops", 27, "domain users"], ["ops", "27", "domain users"]),
        *(("operators", typed, None) for typed in ("ann,bob", "%ops", "@", "*", "")),
        *(("admin_groups", typed, None) for typed in ("a,b", "%ops", "@", True)),
    ],
)
def test_names_as_people_type_them(key, typed, read):
    problems = []
    assert read_table({**Job.KEYS, **Settings.KEYS}, {key: typed}, "/", problems).get(key) == read
    assert bool(problems) == (read is None)


@pytest.mark.parametrize(
    ("word", "found"),
    [
        ("a[b]", ["a[b]"]),
        ("a*", ["a[b]", "ab"]),
        ("flow", ["flow:load"]),
        ("f*", ["flow:load"]),
        ("*:load", ["flow:load"]),
        ("none*", []),
    ],
)
def test_the_jobs_of_the_record_are_chosen_as_in_other_commands(scratch, word, found):
    with World(scratch) as world:
        host = world.add_host()
        host.stop()
        with host.acting(), closing(Database(host.instance.database, writer=True)) as database:
            for time, name in enumerate(["a[b]", "ab", "flow:load"]):  # all long removed
                audit.add(database, entry(time)._replace(jobs=[name]))
            audit.add(database, entry(9, outcome="refused")._replace(jobs=["a*"]))
            database.commit()
        assert [it["jobs"][0] for it in host.report(list_actions, [word])][::-1] == found
