"""Reading jobs and their states for the reports. The cost does not grow with the history."""

import json
import os
from collections.abc import Collection, Iterable
from itertools import islice
from typing import NamedTuple

from schedd.model import LETTERS, JobState, failure_text, overdue_text
from schedd.store.database import Database
from schedd.store.runs import JOB_STATE
from schedd.store.schema import LINKED, WATCHED

# What can be asked of a job, as conditions on `definitions` and `job_states`.
CONDITIONS = {
    # A step has the error of its file, which is one fault.
    "broken": "conflict NOTNULL OR error NOTNULL AND json_extract(keys, '$.step_of') ISNULL",
    "failing": "trouble != ''",
    "overdue": "overdue",
    "paused": "paused_at NOTNULL",
    "held_back": "name IN (SELECT value FROM json_each(?2))",
    "running": "name IN (SELECT value FROM json_each(?2))",
    "disabled": "keys LIKE '%\"enabled\": false%' AND NOT json_extract(keys, '$.enabled')",
}
TROUBLES = ("broken", "failing", "overdue", "paused")
CONDITIONS["trouble"] = " OR ".join(f"({CONDITIONS[name]})" for name in (*TROUBLES, "held_back"))
_JOBS = "definitions LEFT JOIN job_states USING (name)"
_STARTS_WITH = "name >= {0} AND name < {0} || char(0x10FFFF)"
_LONGEST_MATCH = 4096  # no name is longer, and SQLite limits a pattern


class Choice(NamedTuple):
    """Which jobs are asked for."""

    only: str | None = None  # one of CONDITIONS
    match: str = ""
    known: Collection[str] = ()  # those held back or running: the database alone may not know
    among: Collection[str] | None = None  # only these, in place of `match`

    @property
    def condition(self) -> str:
        kind = CONDITIONS[self.only] if self.only else 1
        named = "?1 = '**' OR name GLOB ?1"
        if self.among is not None:
            named = "name IN (SELECT value FROM json_each(?1))"
        return f"({named}) AND ?2 NOTNULL AND ({kind})"

    @property
    def values(self) -> tuple[str, str]:
        pattern = "".join(map(_in_any_case, self.match[:_LONGEST_MATCH]))
        named = f"*{pattern}*" if self.among is None else json.dumps(list(self.among))
        return named, json.dumps(list(self.known))


def _in_any_case(character: str) -> str:
    """As a GLOB. SQLite's `lower` and LIKE know only ASCII."""
    forms = {it for it in (character, character.lower(), character.upper()) if len(it) == 1}
    if len(forms) > 1 or character in "*?[":
        return f"[{''.join(sorted(forms))}]"
    return character.replace("\0", "\ufffd")  # which would end the pattern


class JobRow(NamedTuple):
    name: str
    path: str
    keys: str | None
    error: str | None
    next_slot: int | None
    paused_at: float | None
    recent: str | None
    trouble: str | None
    trouble_line: str | None
    overdue: int | None
    succeeded_at: float | None
    last_run: int | None
    last_time: float | None


class Uptime(NamedTuple):
    since: float
    until: float
    clean: bool


class Version(NamedTuple):
    since: float
    until: float
    keys: str


def jobs(database: Database, choice: Choice, offset: int, limit: int) -> list[JobRow]:
    """In order of name, but with the steps of a file after it and in its order."""
    if not (files := steps_of_files(database)):
        condition = f"{choice.condition} ORDER BY name LIMIT ? OFFSET ?"
        return _jobs(database, condition, *choice.values, limit, offset)
    steps = [step for each in files.values() for step in each]
    first = f"ORDER BY name LIMIT {min(offset + limit + len(steps), 2**62)}"
    found = _names(database, choice, first)
    listed = "AND name IN (SELECT value FROM json_each(?3))"
    found += _names(database, choice, listed, json.dumps(steps))
    return named(database, _in_order(dict.fromkeys(found), files)[offset:][:limit])


def names_in_order(database: Database, choice: Choice, prefix: str = "") -> list[str]:
    """In the order of `jobs`."""
    found = _names(database, choice, f"AND {_STARTS_WITH.format('?3')}", prefix)
    return _in_order(found, steps_of_files(database))


def _names(database: Database, choice: Choice, rest: str, *values: object) -> list[str]:
    query = f"SELECT name FROM {_JOBS} WHERE {choice.condition} {rest}"
    text = database.value(f"SELECT json_group_array(name) FROM ({query})", *choice.values, *values)
    found: list[str] = json.loads(text)
    return found


def _in_order(names: Iterable[str], files: dict[str, list[str]]) -> list[str]:
    places = {it: f"{file}\0{at:09}" for file, each in files.items() for at, it in enumerate(each)}
    return sorted(names, key=lambda name: places.get(name, name))


def named(database: Database, names: list[str]) -> list[JobRow]:
    rows = _jobs(database, "name IN (SELECT value FROM json_each(?))", json.dumps(names))
    by_name = {row.name: row for row in rows}
    return [by_name[name] for name in names]


def conditions_under(database: Database, prefix: str) -> dict[str, set[str]]:
    """Of the jobs whose names start so, those with each of TROUBLES, and the disabled ones."""
    kinds = (*TROUBLES, "disabled")
    terms = [f"({CONDITIONS[kind]})" for kind in kinds]
    rows = database.rows(
        f"SELECT {', '.join(terms)}, name FROM {_JOBS}"
        f" WHERE {_STARTS_WITH.format('?1')} AND ({' OR '.join(terms)})",
        prefix,
    )
    return {kind: {row[-1] for row in rows if row[at]} for at, kind in enumerate(kinds)}


def in_trouble(database: Database, trouble: str) -> list[str]:
    """The names with one of TROUBLES. As a state outlasts its job, some may be of no job."""
    table = "definitions" if trouble == "broken" else "job_states"
    query = f"SELECT name FROM {table} WHERE {CONDITIONS[trouble]}"
    return [name for (name,) in database.rows(query)]


def has_results_under(database: Database, prefix: str) -> bool:
    query = f"SELECT 1 FROM {_JOBS} WHERE {_STARTS_WITH.format('?1')} AND recent != '' LIMIT 1"
    return bool(database.value(query, prefix))


def names(database: Database) -> list[str]:
    found: list[str] = json.loads(database.value("SELECT json_group_array(name) FROM definitions"))
    return found


def job(database: Database, name: str) -> JobRow | None:
    return next(iter(_jobs(database, "name = ?", name)), None)


def runs_in_flow_of(database: Database, run: int, after: int) -> tuple[int, list[int]]:
    """The highest id of any run, and the ids above `after` in this run's flow."""
    query = "SELECT id FROM runs WHERE flow = (SELECT flow FROM runs WHERE id = ?) AND id > ?"
    added = [number for (number,) in database.rows(query, run, after)]
    return database.value("SELECT max(id) FROM runs") or 0, added


def _jobs(database: Database, condition: str, *values: object) -> list[JobRow]:
    rows = database.rows(
        "SELECT name, path, keys, coalesce(error, conflict), next_slot, paused_at,"
        " recent, trouble, trouble_line, overdue, succeeded_at, last_run,"
        " (SELECT coalesce(started, finished) FROM runs WHERE id = last_run)"
        f" FROM {_JOBS} WHERE {condition}",
        *values,
    )
    return list(map(JobRow._make, rows))


def count_jobs(database: Database, choice: Choice) -> int:
    tables = _JOBS if choice.only else "definitions"
    query = f"SELECT count(*) FROM {tables} WHERE {choice.condition}"
    return int(database.value(query, *choice.values))


def troubled(database: Database, trouble: str, now: float) -> list[tuple[str, str]]:
    """The jobs that have one of TROUBLES, each with the reason."""
    condition = CONDITIONS[trouble]
    if trouble == "broken":
        query = (  # the first of a file's instances stands for them all
            f"SELECT min(name), coalesce(error, conflict) FROM definitions WHERE {condition}"
            " GROUP BY path, 2"
        )
        return sorted(database.rows(query))
    rows = database.rows(  # CROSS fixes the order: few states match, so few are looked up
        "SELECT name, pause_reason, trouble, trouble_line, succeeded_at"
        f" FROM job_states CROSS JOIN definitions USING (name) WHERE {condition} ORDER BY name"
    )
    if trouble == "failing":
        return [(name, failure_text(text, line)) for name, _, text, line, _ in rows]
    if trouble == "overdue":
        return [(name, overdue_text(succeeded_at, now)) for name, *_, succeeded_at in rows]
    return [(name, pause_reason) for name, pause_reason, *_ in rows]


def held_back(database: Database) -> dict[str, str]:
    """The jobs whose last run was held back, each with the reason."""
    rows = database.rows(
        "SELECT name, reason FROM job_states CROSS JOIN runs ON id = last_run"
        " CROSS JOIN definitions USING (name) WHERE recent GLOB ? AND reason_code = 'held_back'",
        f"*{LETTERS['skipped']}",
    )
    return dict(rows)


def steps_of_files(database: Database) -> dict[str, list[str]]:
    """For each file of steps, their names in its order."""
    rows = database.rows(
        f"SELECT name, json_extract(keys, '$.steps') FROM definitions WHERE {LINKED}"
        """ AND instr(keys, '"steps"')"""
    )
    return {name: json.loads(steps) for name, steps in rows if steps}


def coming(database: Database, limit: int) -> list[tuple[str, int]]:
    cursor = database.connection.execute(
        "SELECT name, next_slot FROM job_states"
        " WHERE next_slot NOTNULL AND paused_at ISNULL ORDER BY next_slot, name"
    )
    query = "SELECT 1 FROM definitions WHERE name = ?"  # a state outlasts its job
    return list(islice((row for row in cursor if database.value(query, row[0])), limit))


def job_state(database: Database, name: str) -> JobState | None:
    rows = database.rows(f"SELECT {JOB_STATE} FROM job_states WHERE name = ?", name)
    return JobState(*rows[0]) if rows else None


def children(database: Database, parent: str) -> list[str]:
    rows = database.rows(
        f"SELECT name FROM definitions WHERE {LINKED}"
        " AND ? IN (SELECT value FROM json_each(keys, '$.depends_on'))",
        parent,
    )
    return sorted(name for (name,) in rows)


def totals(database: Database, name: str) -> dict[str, int]:
    return dict(database.rows("SELECT kind, count FROM totals WHERE job = ?", name))


def open_runs(database: Database) -> dict[str, int]:
    """By job, the runs that are not final, with those of a batch that is still being unpacked."""
    counts = dict(database.rows("SELECT job, count FROM totals WHERE kind = 'open' AND count > 0"))
    for name, size in database.rows("SELECT batch, size FROM intake WHERE request NOTNULL"):
        counts[name] = counts.get(name, 0) + size
    return counts


def versions(database: Database, name: str) -> list[Version]:
    """The job's definitions that were in force, oldest first."""
    rows = database.rows(
        "SELECT since, until, keys FROM past_definitions WHERE name = ?1 UNION ALL"
        " SELECT since, 1e999, keys FROM main.definitions WHERE name = ?1 AND keys NOTNULL",
        name,
    )
    return list(map(Version._make, rows))


def version_at(versions: list[Version], instant: float) -> Version | None:
    """The version that was in force at this time."""
    return next((each for each in reversed(versions) if each.since <= instant < each.until), None)


def uptimes_around(database: Database, instant: float) -> tuple[Uptime | None, Uptime | None]:
    """The last daemon that started by then, and the first that started later."""
    query = "SELECT since, until, clean FROM uptimes WHERE since {} ? ORDER BY id {} LIMIT 1"
    before = database.rows(query.format("<=", "DESC"), instant)
    after = database.rows(query.format(">", "ASC"), instant)
    return Uptime(*before[0]) if before else None, Uptime(*after[0]) if after else None


def conflicted(database: Database) -> set[str]:
    """The jobs whose `depends_on` or `spread` is in error."""
    return {
        name for (name,) in database.rows("SELECT name FROM definitions WHERE conflict NOTNULL")
    }


def watched(database: Database) -> list[str]:
    """The jobs that have `expect_success_within`."""
    query = f"SELECT name FROM definitions WHERE {WATCHED}"
    return [name for (name,) in database.rows(query)]


def operators(database: Database) -> list[tuple[str, str]]:
    """The jobs that have `operators`, each with those as JSON text."""
    return database.rows(
        "SELECT name, json_extract(keys, '$.operators') AS listed FROM definitions"
        " WHERE instr(keys, '\"operators\"') AND listed NOTNULL"
    )


def steps_under(database: Database, files: list[str]) -> list[str]:
    rows = database.rows(
        "SELECT name FROM definitions WHERE instr(name, ':')"
        " AND json_extract(keys, '$.step_of') IN (SELECT value FROM json_each(?))",
        json.dumps(files),
    )
    return [name for (name,) in rows]


def is_disabled(database: Database, name: str) -> bool:
    query = f"SELECT 1 FROM definitions WHERE name = ? AND {CONDITIONS['disabled']}"
    return bool(database.value(query, name))


def host_name(database: Database) -> str:
    """What reports and the other hosts of a cluster call this one."""
    return database.fact("cluster_host") or os.uname().nodename
