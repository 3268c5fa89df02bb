"""What the audit record keeps, and the names in the settings."""

import math
from contextlib import closing

import pytest

from schedd.config.job import Job
from schedd.config.record import read_table
from schedd.config.settings import Settings
from schedd.control.reports.audit_record import list_actions
from schedd.store import audit, retention
from schedd.store.database import Database
from schedd.store.runs import RunStore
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


def test_a_program_and_a_webhook_push_out_only_their_own_entries(database, monkeypatch):
    monkeypatch.setattr(audit, "MOST_ENTRIES", 20)
    typed = entry(1, action="enqueue")
    delivered = entry(2, "webhook", "enqueue")._replace(via="webhook")
    for each in [typed, delivered]:
        audit.add(database, each)
    for time in range(10, 60):
        audit.add(database, typed._replace(time=time, via="client"))
        audit.add(database, delivered._replace(time=time, jobs=["b"]))
    assert kept(database)[:2] == [typed, delivered] and len(kept(database)) == 42


def test_a_programs_enqueues_share_an_entry_whose_count_outlasts_a_crash_and_the_job(scratch):
    def counts():
        return [(*it["jobs"], it["details"]["added"]) for it in host.report(list_actions)][::-1]

    with World(scratch) as world:
        host = world.add_host()
        for name in "ab":
            host.write(name)
        host.enqueue("a")
        host.enqueue("b", 7)
        host.enqueue("a", 3)
        for _ in range(2):
            host.enqueue("a", id="once", delay=60)
        host.kill()
        assert counts() == [("a", 5), ("b", 7)]
        host.start()
        host.enqueue("a")
        host.step_clock(86000)
        host.enqueue("a")
        host.run_for(500)
        host.enqueue("a", 4)
        host.stop()
        with host.acting(), closing(Database(host.instance.database, writer=True)) as database:
            retention.forget(RunStore(database), "a", keep_state=False)
            database.commit()
        assert counts() == [("a", 5), ("b", 7), ("a", 2), ("a", 4)]


def test_deliveries_are_counted_but_for_those_that_add_no_run(home):
    (secret := home.path / "secret").write_text("s" * 32)
    secret.chmod(0o600)
    home.write_job("hook", command="true", webhook={"secret_file": str(secret)})
    home.start()
    first, *_ = (home.ask("deliver", job="hook", name=name)["run"] for name in "aba")
    (it,) = home.json("audit")
    assert (it["by"], it["via"], it["run"]) == ("webhook", "webhook", first)
    assert it["details"] == {"added": 2}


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
