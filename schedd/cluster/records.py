"""A run as hosts tell each other of it: a list of fields, which only grows."""

import json
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from schedd.cluster import names
from schedd.config.enqueue import MAX_PRIORITY
from schedd.engine.actions import Reported
from schedd.lifecycle import SKIPPED, TRIGGERS, WAITING
from schedd.model import AttemptRecord, ReasonCode, RunRecord, latest_attempt

_facts = attrgetter(
    *("slot", "last_slot", "count", "state", "key", "attempt", "created", "started", "finished"),
    *("exit_code", "cpu", "memory", "result", "reason"),
)
_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_FIELDS_IN_0_1_0 = 20  # it passes over any more
_CHILDREN = 24


def encode(
    run: RunRecord,
    name: str,
    host: str,
    attempts: Sequence[AttemptRecord],
    children: list[str] | None = None,
) -> str:
    """`children` are the jobs that this host has counted the result for; None stands for all."""
    lane = TRIGGERS[run.trigger].lane
    priority = MAX_PRIORITY + lane if lane else run.priority  # one number orders both
    # Without its data, a failed run could not be retried from another host.
    data = None if run.state == "succeeded" or run.state in WAITING else run.data
    tried = (
        [attempt._replace(host=attempt.host or host)[1:] for attempt in attempts]
        if attempts
        else ()
    )
    more = run.reason_code, run.exception, run.last_line, tried, children, run.as_of, run.options
    waiting = (run.due, run.retried, run.losses, run.wait_until) if run.state in WAITING else ()
    head = name, host, run.job, run.trigger, priority
    return _dumps([*head, *_facts(run), data, *more, run.asked_by, *waiting])


def children_told(row: Sequence[Any]) -> list[str] | None:
    return row[_CHILDREN] if len(row) > _CHILDREN else None


def decode(row: Sequence[Any]) -> Reported:
    """The report, of a run that has no id here yet."""
    name, host, job, trigger, priority, slot, last_slot, count, state, key, attempt = row[:11]
    run = RunRecord(0, job, trigger, 0 if TRIGGERS[trigger].lane else priority, slot, None, attempt)
    run.ref, run.reopened = names.split(name)
    run.host, run.last_slot, run.count, run.key = host, last_slot, count, key
    run.created, run.started, run.finished, run.exit_code, run.cpu, run.memory = row[11:17]
    run.result, run.reason, run.data = row[17:_FIELDS_IN_0_1_0]
    if len(row) == _FIELDS_IN_0_1_0:
        run.reason_code = _code_in_0_1_0(state, run.reason)
        has_attempt = run.attempt and state not in ("succeeded", *SKIPPED)
        return Reported(run, state, [latest_attempt(run, state)] if has_attempt else [])
    run.reason_code, run.exception, run.last_line, tried = row[_FIELDS_IN_0_1_0:_CHILDREN]
    run.as_of, run.options, run.asked_by = row[_CHILDREN + 1 : _CHILDREN + 4]
    if state in WAITING:
        run.due, run.retried, run.losses, run.wait_until = row[_CHILDREN + 4 : _CHILDREN + 8]
    return Reported(run, state, tried and [AttemptRecord(0, *attempt) for attempt in tried])


def by_other_clock(run: RunRecord, lead: float) -> RunRecord:
    """The run, with the times that lie ahead as a clock has them that leads by so much."""
    due, wait_until = run.due and run.due + lead, run.wait_until and run.wait_until + lead
    return replace(run, due=due, wait_until=wait_until)


def take_row(run: RunRecord, row: RunRecord) -> None:
    """Let another host's account of a run replace this host's row for it."""
    run.id, run.state, run.key, run.owner = row.id, row.state, row.key, row.owner
    run.flow, run.asked_by = row.flow, row.asked_by or run.asked_by


def _code_in_0_1_0(state: str, reason: str | None) -> ReasonCode | None:
    if reason is None:
        return None
    if state == "skipped":
        return "overlap" if reason.startswith("overlap") else "paused"
    return "downtime" if state == "missed" else "cancel" if state == "cancelled" else "attempt"
