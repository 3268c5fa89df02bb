"""Several jobs, and patterns, in every command that takes a job."""

import json

import pytest
from click.testing import CliRunner

from schedd import cli
from schedd.config.patterns import choose
from schedd.errors import NotFound
from tests.daemon.helpers import source
from tests.support import lines_of, write_tree

JOBS = {"b": False, "a/x": False, "a/e/y": False, "a/etl": False, "a/etl:1": True, "a[b]": False}
SYNCS = ["sales/sync@p", "sales/sync@q"]
SALES = ["sales/etl", *SYNCS]


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["a/*"], ["a/e/y", "a/etl", "a/x"]),
        (["a/etl:*"], ["a/etl:1"]),
        (["b", "?", "*/x", "b"], ["b", "a/x"]),
        (["a[b]"], ["a[b]"]),
        (["[ab]"], ["b"]),
        (["unknown"], ["unknown"]),
    ],
)
def test_the_rule(words, names):
    assert choose(words, JOBS) == names


@pytest.mark.parametrize("word", ["c*", "A/*", "[", "[b-a]", "*a" * 5000 + "z"], ids=range(5))
def test_a_pattern_that_matches_nothing(word):
    with pytest.raises(NotFound, match="No job matches"):
        choose(["b", word], JOBS | {"a" * 240: False})


@pytest.fixture
def schedd(home, monkeypatch):
    """Runs a command in this process, on a home with a few jobs. With --json, parses its output."""
    say = f'echo "said $SCHEDD_JOB" | tee -a {home.path}/out'
    write_tree(
        home.instance.jobs,
        {
            "sales/_defaults.toml": "",
            "sales/sync.toml": source(say, instances=["p", "q"], schedule="0 0 1 1 *"),
            "sales/etl.toml": "[steps.one]\n" + source(say),
            "top.toml": source(say, schedule="0 0 2 1 *"),
            "to[p].toml": source(f"{say}; exit 3"),
        },
    )

    def schedd(*words, status=0):
        done = CliRunner().invoke(cli.schedd, ["--home", str(home.path), *map(str, words)])
        assert done.exit_code == status, (done.output, done.exception)
        return json.loads(done.stdout) if "--json" in words else done.output

    return schedd


def field(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize("is_up", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_commands_that_need_no_daemon(home, schedd, is_up):
    if is_up:
        home.start()
    down = int(not is_up)
    for command in ("pause", "cancel", "approve", "status", "why", "history", "logs", "next"):
        assert "No job matches" in schedd(command, "top", "sails/*", status=1)
        assert 'no job "sails"' in schedd(command, "sails", "top", status=1)
    for command in ("list", "check", "remove", "run-once"):
        assert "No job matches" in schedd(command, "top", "sails/*", status=1)
    assert not schedd("list", "--only", "paused", "--json")

    assert schedd("pause", "sales/*", "top", "--json") == {"paused": [*SALES, "top"]}
    assert schedd("pause", "to[p]", "--json") == {"paused": ["to[p]"]}
    listed = schedd("list", "sales/*", "--only", "paused", "--json")
    assert field(listed, "name") == SALES
    assert field(schedd("list", "*/e*", "--json"), "name") == ["sales/etl", "sales/etl:one"]
    assert field(schedd("status", "*@?", "--json", status=down), "name") == SYNCS
    assert field(schedd("status", "*@p", "--json", status=down), "name") == SYNCS[:1]
    assert schedd("status", "to[p]", "--json", status=down)["name"] == "to[p]"
    assert field(schedd("why", "*@*", "top", "yesterday", "02:30", "--json"), "job") == [
        *SYNCS,
        "top",
    ]
    assert sorted(field(schedd("next", "*@*", "--json"), "job")) == SYNCS
    assert sorted(field(schedd("next", "top", "sales/sync@q", "--json"), "job")) == [
        SYNCS[1],
        "top",
    ]
    assert len(schedd("next", "*", "*", "*", "*", "*", "--json")) == 5
    assert schedd("check", "*@p", "--json")["jobs"] == SYNCS
    assert schedd("cancel", "sales/*", "--json") == {"waiting": 0, "running": []}
    assert "awaits approval" in schedd("approve", "sales/*", status=1)
    assert schedd("history", "sales/*", "--json") == schedd("logs", "sales/*", "--json") == []

    assert "is an instance" in schedd("remove", "top", "*@p", status=1)
    assert schedd("remove", "sales/*", "to[p]").count("Removed") == 3
    left = sorted(path.name for path in home.instance.jobs.rglob("*.toml"))
    assert left == ["_defaults.toml", "top.toml"]


@pytest.mark.slow
def test_commands_that_start_runs(home, schedd):
    out = home.path / "out"
    done = home.run("run-once", "to[p]", "sales/*", status=3)
    assert lines_of(out) == [f"said {job}" for job in ("to[p]", "sales/etl:one", *SYNCS)]
    assert "to[p] ended with status 3" in done.stderr
    assert field(home.json("run-once", "sales/*", "--dry-run"), "job") == SALES

    home.write_job("sales/off", command="true", enabled=False)
    home.write_job("sales/typo", comand="true")
    home.start()
    said = schedd("trigger", "sales/*", "--wait", status=1)
    assert said.count("succeeded") == 3
    assert "Error: sales/off" in said
    assert "Error: sales/typo" in said
    assert field(schedd("trigger", "*@*", "--wait-flow", "--json"), "state") == ["succeeded"] * 2
    runs = schedd("enqueue", "*@*", "to[p]", "--id", "k", "--wait", "--json", status=3)
    assert field(runs, "state") == ["succeeded", "succeeded", "failed"]
    assert field(schedd("history", "*@*", "to[p]", "-n", 3, "--json"), "id") == [
        *reversed(field(runs, "id"))
    ]
    lines = [it for it in schedd("logs", "sales/[es]*", "--json") if it["stream"] == "out"]
    assert sorted(field(lines, "job")) == sorted(["sales/etl:one", *SYNCS * 3])
    assert all(line["text"] == f"said {line['job']}" for line in lines)
    last = schedd("logs", "*@*", "--run", "last", "--grep", "said", "--json")
    assert sorted(field(last, "run")) == field(runs, "id")[:2]
    assert schedd("retry", "*@*", "to[p]", "--dry-run", "--json") == {"retried": 1}
    days = "--from", "2020-01-01", "--to", "2021-01-01"
    filled = schedd("backfill", "*@*", *days, "--wait", "--json")
    assert field(filled, "states") == [{"succeeded": 2}] * 2

    assert "sales/typo" in schedd("pause", "sales/*")
    ids = field(schedd("enqueue", "*@*", "--json"), "id")
    assert schedd("cancel", *ids, "--json")["waiting"] == 2
    schedd("enqueue", "*@*")
    assert schedd("cancel", "sales/*", "--json")["waiting"] == 2
    assert schedd("resume", "*@*", "top", "--json") == {"resumed": SYNCS}

    home.write_job("ask", instances=["p", "q"], steps={"go": {"command": "true", "approve": True}})
    schedd("trigger", "ask@p", "ask@q")
    for name in "pq":
        home.wait_for(f"ask@{name}:go", "pending")
    assert field(schedd("approve", "*", "--json")["approved"], "job") == ["ask@p:go", "ask@q:go"]
