"""Notices become runs of two built-in jobs, so that they are stored, retried and off the loop."""

import json
import math
import os
import shlex
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from schedd.config.job import DEFAULT_PATH, Job
from schedd.engine.actions import Notice, Request
from schedd.engine.api import Engine
from schedd.engine.events import JobChanged
from schedd.instance import Instance
from schedd.lifecycle import FINAL, WAITING
from schedd.model import RunRecord, failure_text
from schedd.notify import grouping
from schedd.notify.channels import find_sendmail, network_variables
from schedd.notify.lanes import LONGEST_RETRY_DELAY, Lanes
from schedd.notify.message import Message
from schedd.notify.pacing import Pacer
from schedd.store.retention import PING_FACT
from schedd.store.runs import RunStore
from schedd.system import scope
from schedd.text import iso

# Past this many undelivered messages, only trouble and recovery are queued: those are throttled.
MOST_WAITING = 10_000
_ROUTINE = ("success", "output")


def built_in_job(instance: Instance, name: str) -> Job:
    env = {
        # The daemon's own path in its own order, however it was installed, and nothing before it.
        "PYTHONPATH": ":".join(filter(os.path.isabs, sys.path)),
        "PYTHONNOUSERSITE": "1",
        "PATH": os.environ.get("PATH", DEFAULT_PATH),
        **scope.environment(),
        **network_variables(),
    }
    values = {
        "entrypoint": f"schedd.notify.delivery:{name.removeprefix('@')}",
        "args": [str(instance.database)],
        "workdir": str(instance.runners),  # it leads sys.path, and holds no module
        "env": env,
        "worker": "warm",
        "concurrency": 32,  # destinations at once: see `Lanes`
        "worker_idle": 90.0,
        "timeout": 60.0,
        "retries": 440,  # three days
        "retry_delay": 5.0,
        "retry_max_delay": LONGEST_RETRY_DELAY,
    }
    return Job(name, "", values)


class _Deliveries:
    """The runs of one built-in job. All that deliveries ask of the engine goes through here."""

    def __init__(self, engine: Engine, store: RunStore, instance: Instance, name: str) -> None:
        self._engine, self._store, self._instance, self._name = engine, store, instance, name

    @property
    def now(self) -> float:
        return self._engine.now

    def add_held(self, data: object) -> int:
        if self._engine.job(self._name) is None:
            self._engine.define(built_in_job(self._instance, self._name))
        request = Request(self._name, "enqueue", due=math.inf)
        return self._engine.submit(request, [json.dumps(data)]).id

    def get(self, run: int) -> RunRecord | None:
        return self._store.get(run)

    def set_data(self, run: RunRecord, data: object) -> None:
        run.data = json.dumps(data)
        self._store.rewrite(run)

    def wake_at(self, at: float) -> None:
        self._engine.wake(self._name, at)

    def hold(self, run: RunRecord) -> None:
        self._engine.reschedule(run, math.inf)

    def release(self, run: RunRecord, due: float) -> None:
        self._engine.reschedule(run, due)

    def cancel(self, run: RunRecord, reason: str) -> None:
        self._engine.cancel_run(run, reason)

    def take_over(self) -> Iterator[tuple[RunRecord, dict[str, Any], float]]:
        """Hold the runs that an earlier daemon left. Yields each, its data, and when it is due."""
        if not self._store.total(self._name, "open"):
            return
        left = [run for run in self._store.active() if run.job == self._name]
        left += self._store.waiting_of(self._name, ["enqueue"])
        for run in sorted(left, key=lambda run: run.id):
            due = 0.0 if run.state == "pending" else run.due
            if run.state in WAITING and run.state != "pending":
                self.hold(run)
            yield run, json.loads(run.data or "{}"), due


class NoticeQueue:
    """Turns the engine's notices into delivery runs, and releases those in order."""

    def __init__(self, engine: Engine, store: RunStore, instance: Instance) -> None:
        self._engine, self._store, self._instance = engine, store, instance
        self._messages = _Deliveries(engine, store, instance, "@notify")
        self._lanes = Lanes(self._messages)
        self._grouper = grouping.Grouper(self._messages)
        self._users: Counter[str] = Counter()  # jobs by channel; counted when it is needed
        engine.subscribe(JobChanged, lambda _: self._users.clear())
        for run, data, due in self._messages.take_over():
            self._lanes.add(_destination(data["channel"]), run.id, due)

        pings = _Deliveries(engine, store, instance, "@ping")
        self._pacer = Pacer(pings, self._ping_url)
        query = "SELECT name, value FROM facts WHERE name GLOB ?"
        for name, value in store.database.rows(query, f"{PING_FACT}*"):
            self._pacer.remember(name.removeprefix(PING_FACT), json.loads(value))
        for run, data, _ in pings.take_over():
            self._pacer.adopt(run.id, data, has_failed=run.state in WAITING and run.attempt > 0)
        self._unchecked = self._pacer.awaiting_end()  # they may have ended with no daemon
        self._advance()  # before the result of an attempt that is under way can arrive

    def queue(self, closed: Collection[int] = ()) -> None:
        """Queue the notices, and an end for each of the `closed` runs that has only a start ping.

        Call before the commit, so that a result and its notification are stored together.
        """
        for notice in self._engine.take_notices():
            if notice.to == "notify":
                self._queue_messages(notice)
            elif notice.run:
                self._pacer.note(notice.job.name, notice.event, notice.run)
        if closed or self._unchecked:
            self._end_pings(self._pacer.awaiting_end() & {*closed, *self._unchecked})
            self._unchecked = set()
        self._advance()

    def _advance(self) -> None:
        for channel, run in self._grouper.advance():
            self._lanes.add(_destination(channel), run)
        self._lanes.advance()
        for job, memory in self._pacer.advance().items():
            if memory:
                self._store.database.set_fact(PING_FACT + job, memory)
            else:
                self._store.database.write("DELETE FROM facts WHERE name = ?", PING_FACT + job)

    def _queue_messages(self, notice: Notice) -> None:
        message = _message(notice, self._instance, self._engine.now)
        for channel in dict.fromkeys(notice.job.notify):
            if why := _reason_to_drop(self._store, notice, channel):
                self._engine.log("warning", "message dropped", job=notice.job.name, reason=why)
            elif notice.event in grouping.EVENTS and self._is_shared(channel):
                last_line = notice.run.last_line if notice.run else None
                self._grouper.add(channel, message, failure_text(notice.text, last_line))
            else:
                run = self._messages.add_held(grouping.data_of(channel, message))
                self._lanes.add(_destination(channel), run)

    def _is_shared(self, channel: str) -> bool:
        """Whether several jobs use this channel. If not, an alert has none to be grouped with."""
        if not self._users:
            jobs = filter(None, map(self._engine.job, self._engine.job_names()))
            self._users.update(each for job in jobs for each in set(job.notify))
        return self._users[channel] > 1

    def _end_pings(self, runs: set[int]) -> None:
        """Queue the end ping of each run that ended with no notice, as a cancelled one does."""
        for number in sorted(runs):
            if (run := self._store.get(number)) is None:
                self._pacer.forget([number])
            elif run.state in FINAL:
                self._pacer.note(run.job, "success" if run.state == "succeeded" else "failure", run)

    def _ping_url(self, job: str) -> str:
        definition = self._engine.job(job)
        return (definition.ping or "") if definition else ""


def _destination(channel: str) -> str:
    return "mail:" if channel.startswith("mail:") else channel  # there is only one sendmail


def _reason_to_drop(store: RunStore, notice: Notice, channel: str) -> str | None:
    if notice.event not in _ROUTINE:
        return None
    if channel.startswith("mail:") and not find_sendmail():
        return "there is no sendmail"  # as under cron, on the many hosts that have none
    if store.total("@notify", "open") >= MOST_WAITING:
        return f"{MOST_WAITING:,} messages are waiting: see schedd logs @notify"
    return None


def _message(notice: Notice, instance: Instance, now: float) -> Message:
    job, run = notice.job, notice.run
    time = iso(int(now), job.zone)
    message = Message(notice.event, job.name, os.uname().nodename, time, notice.text)
    if run is None:
        return message
    slot, schedd = run.slot or run.as_of, f"schedd {instance.options}"
    message = message._replace(run_id=run.id, slot=iso(slot, job.zone) if slot else None)
    if notice.event == "approval":
        return message._replace(approve=f"{schedd}approve {run.id}")
    logs = f"{schedd}logs {shlex.quote(job.name)} --run {run.id}"
    if notice.event == "slow":
        return message._replace(attempt=run.attempt, logs=logs)
    if run.started is None or run.finished is None:
        return message
    return message._replace(
        attempt=run.attempt,
        exit_code=run.exit_code,
        duration=round(max(0.0, run.finished - run.started), 3),
        output=notice.output or "",
        logs=logs,
    )
