"""This host's part in the cluster: one exchange with Redis at a time, stored before it is sent."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any

from schedd import __version__
from schedd.cluster import mirror
from schedd.cluster.claims import Claims
from schedd.cluster.link import Answer, Link, uptime
from schedd.cluster.permits import Permits
from schedd.cluster.queue import Queue
from schedd.cluster.roll import Roll
from schedd.config.settings import Cluster
from schedd.engine import chains, cycle, downtime, room, steering, timing
from schedd.engine.actions import Order, Start
from schedd.engine.state import Engine, Fleet
from schedd.store import sharing
from schedd.store.ledger import Ledger
from schedd.text import duration

MOST_SKEW = 5.0
_SKEW_IGNORED = 0.02
_LEASE_LOST = "stopped: this host could not renew its lease in Redis"


@dataclass
class Position:
    """How far this host has got with Redis. It is stored with whatever an exchange changed."""

    serial: int = 0
    events: str = ""
    mail: str = "0-0"
    pauses: dict[str, str] = field(default_factory=dict)


class Member:
    def __init__(self, settings: Cluster, engine: Engine, fleet: Fleet, ledger: Ledger) -> None:
        self._settings, self._engine, self._fleet, self._ledger = settings, engine, fleet, ledger
        self._name = settings.host or os.uname().nodename
        self._session = os.urandom(6).hex()
        self._position = Position(**ledger.database.fact("cluster_position", {}))
        self._pause_version = ""
        self.link = Link(settings, fleet.me)
        self.roll = Roll(engine, fleet)
        self._queue = Queue(engine, fleet, ledger)
        self._claims = Claims(engine, fleet, ledger)
        self._permits = Permits(engine, fleet, self._queue)

        self._sent: list[Any] | None = None  # the operations of the exchange under way
        self._unsent: str | None = None  # the same as text, until they are committed
        self._is_inherited = False  # whether the last daemon made that exchange
        self._heartbeat = min(1.0, settings.lease / 8)
        self._last_contact = uptime()
        self._lease_until = self._next_exchange = self._next_retry = 0.0
        self._inbox_size = 0
        self._outage_since: float | None = None
        self._is_renewed = self.is_leaving = False
        self.fault: str | None = None  # why nothing shared starts here
        self.to_cancel: list[str] = []  # jobs; for the caller to empty

        fleet.reachable_since = engine.now
        self._push_pauses()
        if inherited := sharing.unanswered(ledger.database):
            self._sent, self._unsent, self._is_inherited = (
                json.loads(inherited[1]),
                inherited[1],
                True,
            )

    def receive(self) -> None:
        """Call before the engine's tick."""
        if answer := self.link.answer():
            self._apply(answer)
        if self.link.has_rung and self._sent is None:
            self.link.has_rung, self._next_exchange = False, 0.0
            self._permits.try_again()
        self._set_fault(self._diagnosis())
        if self.fault:
            self._fleet.verdicts.clear()

    def prepare(self) -> None:
        """Call after the tick and before the commit."""
        engine, fleet, database = self._engine, self._fleet, self._ledger.database
        if cycle.deadline(engine) > engine.now:
            fleet.verdicts.clear()
        # What no run of ours caused is noticed by every host, and told by one.
        engine.notices[:] = [
            notice
            for notice in engine.notices
            if (notice.run and not notice.run.host)
            or not engine.fleet_of(notice.job)
            or timing.has_turn(fleet, notice.job.name)
        ]
        for name in fleet.redefined & self._position.pauses.keys():
            self._follow_pause(name)
        if self.fault:
            self._claims.note_outage(self.fault)
        mirror.publish(engine, fleet, self._name)
        self._queue.lend()
        operations: list[list[object]] = []
        if self._sent is None:
            operations, is_behind = sharing.collect(database)
            if not is_behind:
                operations += fleet.operations + self._questions()
                fleet.operations = []
            if operations or uptime() >= self._next_exchange:
                self._seal(operations)
        if fleet.operations:
            sharing.post(database, fleet.operations)
            fleet.operations = []

    def send(self) -> None:
        """Call after the commit, and before the engine's actions are carried out."""
        if self._unsent is not None:
            position = self._position
            about = {"name": self._name, "version": __version__, "jobs": self.roll.version}
            question = {
                "about": {**about, "session": self._session, "lease": self._settings.lease},
                "serial": position.serial + 1 if self._sent else 0,
                "events": position.events,
                "mail": position.mail,
                "pause_version": self._pause_version,
            }
            self.link.ask(question, self._unsent)
            self._unsent = None
        self._tie_runs_to_lease()

    def wait_time(self) -> float:
        """How long the loop may sleep before it calls again, with no signal from the link."""
        now = self._engine.now
        if self._fleet.stirred - self._fleet.verdicts.keys():
            return 0.0
        claiming = self._fleet.claiming.first() - now
        if self._sent is not None:
            return min(self._heartbeat, claiming) if self.fault else self._heartbeat
        waits = [self._next_exchange - uptime(), self._permits.next_ready() - now]
        if self._inbox_size and not (self.fault or self.is_leaving):
            return 0.0
        return min(waits if self.is_leaving and not self.fault else [*waits, claiming])

    def owns_slots(self) -> bool:
        won = any(entry.state.owned_until for entry in self._engine.jobs.values())
        return not self.fault and (won or bool(self._claims.asked))

    def has_news(self) -> bool:
        return not self.fault and bool(self._sent)

    def report(self) -> dict[str, Any]:
        own = {"name": self._settings.name, "connected": self.fault is None}
        return {**own, **self.roll.report(), "warnings": self.link.warnings}

    def _questions(self) -> list[list[object]]:
        operations = self.roll.update() + self._permits.declarations()
        if not self.fault and self._lease_until:
            operations += self._permits.requests(taking=not self.is_leaving)
            if not self.is_leaving:
                operations += self._claims.due()
                operations += [["read_inbox"]] * bool(self._inbox_size)
                self._inbox_size = 0
        return operations

    def _seal(self, operations: list[list[object]]) -> None:
        self._sent, self._unsent = operations, json.dumps(operations)
        if operations:
            sharing.seal(self._ledger.database, self._position.serial + 1, self._unsent)

    def _apply(self, answer: Answer) -> None:
        fleet, position, reply = self._fleet, self._position, answer.reply
        sent, before = self._sent or [], asdict(position)
        if sent and answer.results is None:  # our database is older than Redis's record of us
            position.serial = reply["serial"]
            self._seal(sent)
            return
        if reply["serial"] < position.serial:
            self._recover_lost_writes()
        if reply["expired"]:
            self._permits.forget_declarations()
        if answer.skew is not None:
            fleet.skew = answer.skew if abs(answer.skew) > _SKEW_IGNORED else 0.0
        self._lease_until, self._is_renewed = answer.asked + self._settings.lease, True
        self._last_contact = uptime()
        self._next_exchange = self._last_contact + self._heartbeat
        if self._last_contact >= self._next_retry:
            self._next_retry = self._last_contact + self._heartbeat / 2
            self._permits.try_again()  # a holder may have died
        self._set_fault(self._diagnosis())

        self.roll.note_hosts(reply["hosts"])
        ready = _pairs(reply["ready"])
        self._permits.note_ready({job: float(due) + fleet.skew for job, due in ready.items()})
        self._hear(reply)
        self._inbox_size = 0 if ["read_inbox"] in sent else reply["inbox"]
        if sent:
            position.serial += 1
            sharing.answered(self._ledger.database)
        for operation, result in zip(sent, answer.results or (), strict=True):
            self._apply_result(operation, result)
        self._sent, self._is_inherited = None, False
        if asdict(position) != before:
            self._ledger.database.set_fact("cluster_position", asdict(position))

    def _apply_result(self, operation: list[Any], result: Any) -> None:
        engine, kind = self._engine, operation[0]
        if not result:
            return
        if kind == "claim":
            self._claims.apply(operation[1], operation[2], result)
        elif kind == "acquire":
            self._permits.apply(operation[1], result, is_current=not self._is_inherited)
        elif kind == "put":
            with mirror.quietly(engine, self._fleet):
                self._queue.close_duplicates(result)
        elif kind == "parent" and operation[1] in engine.jobs:
            chains.release(engine, engine.jobs[operation[1]])
        elif kind == "read_inbox":
            self._queue.admit(result, self.roll)
        elif kind == "jobs_of":
            self.roll.learn(result)
        elif kind == "finish":
            event = "results refused: the runs were given to another host"
            engine.log("warning", event, job=operation[1], runs=result)

    def _hear(self, reply: dict[str, Any]) -> None:
        position = self._position
        position.events = reply.get("events_from", position.events)
        for stream in ("mail", "events"):
            if entries := reply.get(stream):
                self.to_cancel += mirror.hear(self._engine, self._fleet, self._ledger, entries)
                setattr(position, stream, entries[-1][0])
                if stream == "mail" or len(entries) > 100:
                    self._next_exchange = 0.0  # there may be more
        if "pauses" in reply:
            before, position.pauses = position.pauses, _pairs(reply["pauses"])
            self._pause_version = reply["pause_version"]
            for name in before.keys() ^ position.pauses.keys():
                self._follow_pause(name)

    def _follow_pause(self, name: str) -> None:
        engine, entry = self._engine, self._engine.jobs.get(name)
        if entry and engine.fleet_of(entry.job):
            told = len(self._fleet.operations)
            if name in self._position.pauses:
                steering.pause(engine, entry, self._position.pauses[name])
            else:
                steering.resume(engine, entry)
            del self._fleet.operations[told:]

    def _push_pauses(self) -> None:
        """Those made before this host joined, or while its daemon was down."""
        for name, entry in self._engine.jobs.items():
            is_paused = entry.state.paused_at is not None and self._engine.fleet_of(entry.job)
            if is_paused and name not in self._position.pauses:
                self._fleet.operations.append(["pause", name, entry.state.pause_reason])

    def _recover_lost_writes(self) -> None:
        event = "Redis has lost writes that it acknowledged; queueing this host's runs again"
        self._engine.log("error", event)
        self._position.pauses, self.roll.version, self._pause_version = {}, "", ""
        self._push_pauses()
        self._permits.forget_declarations()
        self._fleet.stirred.update(sharing.recall(self._ledger))

    def _diagnosis(self) -> str | None:
        silence = uptime() - self._last_contact
        if error := self.link.error:
            return f"Redis is out of reach: {error}"
        if silence > self._settings.lease / 2:
            return self.fault or "Redis is out of reach: it does not answer"
        if abs(skew := self._fleet.skew) > MOST_SKEW:
            side = "ahead of" if skew > 0 else "behind"
            return f"this host's clock is {duration(round(abs(skew)))} {side} Redis's: set it right"
        return None

    def _set_fault(self, fault: str | None) -> None:
        engine = self._engine
        if fault and not self.fault:
            self._outage_since = engine.now
            engine.log("error", "no shared job starts on this host", reason=fault)
        elif self.fault and not fault:
            engine.log("info", "back in the cluster")
            self._fleet.reachable_since = engine.now
            self._claims.ask_again()
            for name in self._fleet.waiting & engine.jobs.keys():
                downtime.expire_waiting(engine, engine.jobs[name], self._outage_since or 0)
                engine.stir(name)
        self.fault = fault

    def _tie_runs_to_lease(self) -> None:
        """The runner ends each shared run before the lease does, also if this daemon is gone."""
        engine = self._engine
        if self._is_renewed:
            places = room.holders(engine, room.HOST)
            started = [(it.job, list(it.runs.values())) for it in places if it.job]
        else:
            started = [(it.job, it.runs) for it in engine.actions if isinstance(it, Start)]
        self._is_renewed = False
        by_runner: dict[str, list[int]] = {}
        for job, runs in started:
            for run in runs if engine.fleet_of(job) else ():
                by_runner.setdefault(run.runner or "", []).append(run.id)
        left = max(0.0, self._lease_until - uptime()) * 0.95
        for runner, ids in by_runner.items():
            engine.actions.append(Order(runner, "deadline", [ids, left, _LEASE_LOST]))


def _pairs(flat: Any) -> dict[str, str]:
    """Lua's JSON writes an empty list as an empty object."""
    return dict(zip(flat[::2], flat[1::2], strict=True)) if flat else {}
