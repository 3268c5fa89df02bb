"""This host's part in the cluster: one exchange with Redis at a time, stored before it is sent.

In each turn the daemon calls `receive`, ticks the engine, calls `prepare`, commits, calls `send`,
and only then carries out the engine's actions.
"""

import json
import time
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

from schedd import __version__
from schedd.cluster import pauses
from schedd.cluster.claims import Claims
from schedd.cluster.lease import Lease
from schedd.cluster.link import Answer, Link, uptime
from schedd.cluster.mirror import Mirror
from schedd.cluster.permits import Permits
from schedd.cluster.queue import Queue
from schedd.cluster.roll import Roll
from schedd.config.settings import Cluster
from schedd.engine import chains, downtime
from schedd.engine.actions import Notice
from schedd.engine.state import Engine, Entry, Fleet
from schedd.store import sharing
from schedd.store.ledger import Ledger


@dataclass
class Position:
    """How far this host has got with Redis. It is stored with whatever an exchange changed."""

    answered: int = 0  # exchanges that had operations
    events: str = ""
    mail: str = "0-0"
    pauses: dict[str, str] = field(default_factory=dict)
    forgotten: str = ""  # when Redis was last found to have lost writes of ours
    must_recall: bool = False  # since then, until the mail is read
    stored_at: float = 0.0


class Member:
    def __init__(self, settings: Cluster, engine: Engine, fleet: Fleet, ledger: Ledger) -> None:
        self._settings, self._engine, self._fleet, self._ledger = settings, engine, fleet, ledger
        self._position = Position(**ledger.database.fact("cluster_position", {}))
        self.link = Link(settings, fleet.me)
        self.roll = Roll(engine, fleet)
        self._lease = Lease(settings.lease, engine, fleet, self.link)
        self._mirror = Mirror(engine, fleet, ledger, self.roll)
        self._queue = Queue(engine, fleet, ledger)
        self._claims = Claims(engine, fleet, ledger)
        self._permits = Permits(engine, fleet, self._queue)

        # The exchange under way, which may be the last daemon's: as text until it is sent.
        self._unsent = sharing.unanswered(ledger.database)
        self._operations: list[Any] | None = json.loads(self._unsent) if self._unsent else None
        self._next_exchange = self._next_retry = self._outage_since = 0.0
        self._pause_version = self._lapsed = ""
        self._inbox_size = 0  # negative if the key is no stream
        self.is_leaving = False
        self.fault: str | None = None  # why nothing shared starts here

        fleet.reachable_since = engine.now
        pauses.push(engine, fleet, self._position.pauses)
        if self._position.stored_at:  # `cancel` also works while the daemon is down
            fleet.closed += sharing.cancelled_since(ledger, self._position.stored_at, fleet.name)

    def receive(self) -> None:
        self._queue.lend()
        if answer := self.link.answer():
            self._apply(answer)
        if self.link.has_rung and self._operations is None:
            self.link.has_rung, self._next_exchange = False, 0.0
            self._permits.try_again()
        self._mirror.go_on_cancelling()
        self._check_standing()

    def prepare(self) -> None:
        engine, fleet, database = self._engine, self._fleet, self._ledger.database
        self._permits.drop_unused()
        engine.notices[:] = filter(self._is_ours_to_tell, engine.notices)
        paused = self._position.pauses
        pauses.follow(engine, fleet, paused, fleet.redefined & paused.keys())
        if self.fault:
            self._claims.note_outage(self.fault)
        self._mirror.publish()
        self._queue.lend()
        if self._operations is None:
            operations = sharing.collect(database)
            if not (operations and sharing.has_more(database)):
                operations, fleet.operations = operations + fleet.operations, []
            operations += self._questions()
            if operations or uptime() >= self._next_exchange:
                self._seal(operations)
        if fleet.operations:
            sharing.post(database, fleet.operations)
            fleet.operations = []

    def send(self) -> None:
        if self._unsent is not None:
            position = self._position
            about = {"name": self._fleet.name, "version": __version__}
            about["zone"] = f"{time.timezone} {time.altzone}"
            question = {
                "about": {**about, "lease": self._settings.lease},
                "answered": position.answered,
                "events": position.events,
                "mail": position.mail,
                "pause_version": self._pause_version,
            }
            self.link.ask(question, self._unsent)
            self._unsent = None
        self._lease.tie_runs()

    def wait_time(self) -> float:
        """How long the loop may sleep before it calls again, with no signal from the link."""
        fleet, now = self._fleet, self._engine.now
        if fleet.stirred - fleet.verdicts.keys() or self._mirror.cancelling:
            return 0.0
        is_idle = self._operations is None
        waits = [self._next_exchange - uptime() if is_idle else self._lease.heartbeat]
        if is_idle and self._takes_work():
            waits += self._permits.next_ready() - now, fleet.claiming.first() - now
        elif self.fault:  # to note the slots that pass
            waits.append(fleet.claiming.first() - now)
        return min(waits)

    def owns_slots(self) -> bool:
        won = any(entry.state.owned_until for entry in self._engine.jobs.values())
        return not self.fault and (won or bool(self._claims.asked))

    def has_news(self) -> bool:
        return not self.fault and bool(self._operations)

    def obstacle_to(self, pid: int, entry: Entry) -> Generator[float, None, str | None]:
        """What on other hosts leaves no room for a `run-once` that has its place here."""
        self._permits.check_hold(pid, entry)
        while pid not in self._permits.in_the_way and not self.fault:
            yield time.monotonic() + 0.02
        unknown = f"the cluster ({self.fault})"
        return self._permits.in_the_way.pop(pid, unknown) or None

    def report(self) -> dict[str, Any]:
        warnings = self.link.warnings + self.roll.warnings()
        if self._inbox_size < 0:
            warnings.append("The inbox key is not a stream: delete it, and add runs with XADD")
        own = {"name": self._settings.name, "connected": self._lease.is_granted and not self.fault}
        return {**own, **self.roll.report(), "warnings": warnings}

    def _takes_work(self) -> bool:
        is_able = self._lease.is_granted and bool(self._engine.runner)
        return is_able and not (self.fault or self.is_leaving)

    def _is_ours_to_tell(self, notice: Notice) -> bool:
        is_own = (notice.run and not notice.run.host) or not self._engine.fleet_of(notice.job)
        return bool(is_own or self.fault) or self.roll.speaks_for(notice.job.name)

    def _questions(self) -> list[list[object]]:
        operations = self.roll.update() + self._permits.declarations()
        if self._lease.is_granted and not self.fault:
            operations += self._permits.requests(taking=self._takes_work())
        if self._takes_work():
            operations += self._claims.due()
            if self._inbox_size > 0:
                operations.append(["read_inbox"])
        return operations

    def _seal(self, operations: list[list[object]]) -> None:
        self._operations, self._unsent = operations, json.dumps(operations)
        if operations:
            sharing.seal(self._ledger.database, self._unsent)

    def _apply(self, answer: Answer) -> None:
        position, reply, operations = self._position, answer.reply, self._operations or []
        own, before = reply["hosts"][self._fleet.me], dict(vars(position))
        if answer.results is None:  # our database is older than Redis's record of us
            position.answered = own["serial"]
            self._seal(operations)
            return
        self._lease.renew(answer)
        self._check_standing()
        self._next_exchange = answer.asked + self._lease.heartbeat
        if answer.asked >= self._next_retry:
            self._next_retry = answer.asked + self._lease.heartbeat / 2
            self._permits.try_again()  # a holder may have died
        if own["lapsed"] != self._lapsed:
            self._lapsed = own["lapsed"]
            self._permits.forget_declarations()
        self.roll.note_hosts(reply["hosts"])
        if own["forgotten"] != position.forgotten:
            position.forgotten = own["forgotten"]
            self._recover_lost_writes()

        self._hear(reply)
        for operation, result in zip(operations, answer.results, strict=True):
            if result:
                self._apply_result(operation, result)
        if operations:
            position.answered += 1
            sharing.answered(self._ledger.database)
        if position.must_recall and not reply["mail"]:
            position.must_recall = False
            self._fleet.stirred.update(sharing.recall(self._ledger))
        self._operations = None
        if vars(position) != before:
            position.stored_at = self._engine.now
            self._ledger.database.set_fact("cluster_position", vars(position))

    def _hear(self, reply: dict[str, Any]) -> None:
        engine, position = self._engine, self._position
        ready = _pairs(reply["ready"]).items()
        self._permits.note_ready({job: float(due) + self._fleet.skew for job, due in ready})
        # What is still there just after a read is with other hosts.
        is_read = ["read_inbox"] in (self._operations or ())
        self._inbox_size = min(0, reply["inbox"]) if is_read else reply["inbox"]
        if reply.get("has_gap"):
            engine.log("warning", "this host was away too long: its history lacks others' runs")
            self._queue.check_keyed()
        position.events = reply.get("events_from", position.events)
        for stream in ("mail", "events"):
            if entries := reply.get(stream):
                self._mirror.hear(entries)
                setattr(position, stream, entries[-1][0])
                if stream == "mail" or len(entries) > 100:
                    self._next_exchange = 0.0  # there may be more
        if "pauses" in reply:
            before, position.pauses = position.pauses, _pairs(reply["pauses"])
            self._pause_version = reply["pause_version"]
            changed = before.keys() ^ position.pauses.keys()
            pauses.follow(engine, self._fleet, position.pauses, changed)

    def _apply_result(self, operation: list[Any], result: Any) -> None:
        match operation:
            case ["claim", job, slot, _]:
                self._claims.apply(job, slot, result)
            case ["acquire", job, limits, *_]:
                self._permits.apply(job, limits, result)
            case ["excess", pid, _]:
                self._permits.apply_to_hold(pid, result)
            case ["put" | "over", *_]:
                with self._mirror.quietly():
                    self._queue.close_ended(result)
            case ["finish", job, _]:
                self._queue.take_back_results(job, result)
            case ["parent", child, *_] if child in self._engine.jobs:
                chains.release(self._engine, self._engine.jobs[child])
            case ["read_inbox"]:
                self._queue.admit(result, self.roll)
            case ["jobs_of", _]:
                self.roll.learn(result)

    def _recover_lost_writes(self) -> None:
        event = "Redis has lost writes that it acknowledged; queueing this host's runs again"
        self._engine.log("error", event)
        self._position.pauses, self._position.must_recall = {}, True
        self.roll.version = self._pause_version = ""
        pauses.push(self._engine, self._fleet, {})
        self._permits.forget_declarations()

    def _check_standing(self) -> None:
        engine, fault = self._engine, self._lease.fault()
        if fault:
            self._fleet.verdicts.clear()
        if fault and not self.fault:
            self._outage_since = engine.now
            engine.log("error", "no shared job starts on this host", reason=fault)
        elif self.fault and not fault:
            engine.log("info", "back in the cluster")
            self._fleet.reachable_since = engine.now
            self._claims.ask_again()
            for name, entry in engine.jobs.items():
                if entry.has_waiting and engine.fleet_of(entry.job):
                    downtime.expire_waiting(engine, entry, self._outage_since)
                    engine.stir(name)
        self.fault = fault


def _pairs(flat: Any) -> dict[str, str]:
    """Lua's JSON writes an empty list as an empty object."""
    return dict(zip(flat[::2], flat[1::2], strict=True)) if flat else {}
