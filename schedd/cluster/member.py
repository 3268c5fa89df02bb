"""This host's part in the cluster: one exchange with Redis at a time, stored before it is sent.

In each turn the daemon calls `receive`, ticks the engine, calls `prepare`, commits, calls `send`,
and carries out the engine's actions and then the `deadlines`.
"""

import json
import time
from collections.abc import Generator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from schedd import __version__
from schedd.cluster import messages, names, pauses
from schedd.cluster.adoption import Adoption
from schedd.cluster.claims import Claims
from schedd.cluster.departure import Departure
from schedd.cluster.flows import Flows
from schedd.cluster.gathering import Gathering
from schedd.cluster.lease import Lease
from schedd.cluster.link import Answer, RedisLink, uptime
from schedd.cluster.membership import Membership
from schedd.cluster.messages import Message
from schedd.cluster.mirror import Mirror
from schedd.cluster.permits import Permits
from schedd.cluster.queue import Queue
from schedd.cluster.replication import Replication
from schedd.cluster.retries import Retries
from schedd.config.job import Job
from schedd.config.settings import Cluster
from schedd.engine.actions import Order, Request
from schedd.engine.api import Engine
from schedd.errors import Conflict
from schedd.store import outbox, sharing
from schedd.store.runs import RunStore
from schedd.text import duration

_PROTOCOL = 2  # 0.1.0 has 1, and does not respect a kept permit
_FORMER_IDS = _MOST_FAULTS = 20
_EQUAL_SECONDS, _EQUAL_POLL = 2.0, 0.001


@dataclass
class Position:
    """How far this host has got with Redis. It is stored with whatever an exchange changed."""

    answered: int = 0  # exchanges that had messages
    events: str = ""
    mail: str = "0-0"
    pauses: dict[str, str] = field(default_factory=dict)
    forgotten: str = ""  # when Redis was last found to have lost writes of ours
    must_recall: bool = False  # since then, until the mail is read
    must_adopt: bool = False  # since this host's id changed, until the events are read
    must_check: bool = False  # results were dropped unread, and the runs are not closed yet
    peers: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)  # that this state has had in Redis, oldest first
    recovery: str = ""  # the last loss after which this host restored its cursors


class Member:
    def __init__(
        self, settings: Cluster, engine: Engine, replication: Replication, store: RunStore
    ) -> None:
        coordinator = self._coordinator = replication.coordinator
        self._settings, self._engine, self._store = settings, engine, store
        self._replication = replication
        self._position = Position(**store.database.fact("cluster_position", {}))
        if self._has_new_id():
            self._position.forgotten, self._position.must_adopt = "", True
        coordinator.former_ids = [it for it in self._position.ids if it != coordinator.me]
        self.link = RedisLink(settings, coordinator.me)
        self.membership = Membership(engine, coordinator)
        self._lease = Lease(settings.lease, engine, replication, self.link, store)
        self._queue = Queue(engine, replication, store)
        self._gathering = Gathering(engine, replication)
        self._flows = Flows(engine, replication, self._queue, store)
        self._adoption = Adoption(engine, replication, self._queue, self._flows, store)
        self._mirror = Mirror(engine, replication, self._queue, self._flows, self.membership, store)
        self._retries = Retries(engine, replication, self._queue, store)
        self._claims = Claims(engine, coordinator, store)
        self._permits = Permits(engine, replication, self._queue, store, self._adoption.groups)
        self._departure = Departure(engine, replication, self._queue, store)

        # The exchange under way, which may be the last daemon's: as text until it is sent.
        self._unsent = outbox.unanswered(store.database)
        self._asked = messages.decode(json.loads(self._unsent)) if self._unsent else None
        # Redis may have carried out a `Leave`, even if the settings name the cluster again.
        self._departure.is_on |= any(type(it) is messages.Leave for it in self._asked or ())
        self._queue.is_closed = self._departure.is_on
        self._next_exchange = self._next_retry = self._outage_since = 0.0
        self._pause_version = self._lapsed = ""
        self._inbox_size = 0  # negative if the key is no stream
        self._was_in_touch = False  # when the exchange under way began
        self.is_leaving = False
        self.fault: str | None = None  # why nothing shared starts here

        coordinator.reachable_since = engine.now
        coordinator.is_alert_sender = lambda job: (
            bool(self.fault) or self.membership.sends_alerts_for(job)
        )

    @property
    def has_left(self) -> bool:
        """Whether the host is out of the cluster, so that the daemon must build all anew."""
        return self._departure.is_over

    def receive(self) -> None:
        if self.has_left:
            return
        if not self._gathering.holds_runs():
            self._queue.publish()
        if answer := self.link.answer():
            self._apply(answer)
        if self.link.is_woken and self._asked is None:
            self.link.is_woken, self._next_exchange = False, 0.0
            self._permits.try_again()
        self._mirror.continue_cancels()
        self._check_lease()
        if self._departure.is_on and self._lease.has_run_out() and not self.has_left:
            self._departure.give_up()

    def prepare(self) -> None:
        if self.has_left:
            return
        coordinator, database = self._coordinator, self._store.database
        self._permits.drop_unused()
        paused = self._position.pauses
        pauses.follow(
            self._engine, coordinator, paused, self._replication.redefined & paused.keys()
        )
        if self.fault:
            self._claims.note_outage(self.fault)
        if self.is_leaving or self._queue.is_closed or self._queue.equals:
            self._gathering.end()
        if self._gathering.holds_runs():
            return
        self._queue.publish()
        if self._asked is None:
            pauses.push(self._engine, coordinator, paused, self._replication.redefined)
            self._replication.note_flows()
            asked = messages.decode(outbox.take_oldest(database))
            has_backlog = bool(asked) and outbox.has_more(database)
            if not has_backlog:
                asked += coordinator.outgoing
                coordinator.outgoing.clear()
            # Runs that are taken faster than their results leave would outrun a mailbox's bound.
            is_behind = has_backlog and any(type(it) is messages.Finish for it in asked)
            asked += self._questions(taking=not is_behind, has_backlog=has_backlog)
            if self._departure.is_ready and not has_backlog:
                asked += self._departure.last_messages()
            if asked or self._replication.reopened or uptime() >= self._next_exchange:
                self._seal(asked)

    def send(self) -> None:
        if self._unsent is not None:
            position = self._position
            about = {"name": self._coordinator.name, "version": __version__}
            about["zone"] = f"{time.timezone} {time.altzone}"
            terms = {"lease": self._settings.lease, "protocol": _PROTOCOL}
            terms["is_drained"] = self._engine.is_drained
            terms["key_lifetime"] = self._engine.settings.history_max_age
            self._was_in_touch = self._lease.is_granted and self._lease.is_fresh()
            question = {
                "about": {**about, **terms},
                "answered": position.answered,
                "events": position.events,
                "mail": position.mail,
                "pause_version": self._pause_version,
                "recovery": position.recovery,
                "former_peers": position.peers if self._has_new_id() else [],
                "former_ids": self._coordinator.former_ids,
            }
            self.link.ask(question, self._unsent)
            self._unsent = None

    def deadlines(self) -> list[Order]:
        return self._lease.deadlines()

    def wait_time(self) -> float:
        """How long the loop may sleep before it calls again, with no signal from the link."""
        coordinator, now = self._coordinator, self._engine.now
        if self._mirror.cancelling:
            return 0.0
        if self._replication.unpublished - coordinator.permits.keys():
            return max(0.0, self._gathering.until - uptime())
        is_idle = self._asked is None
        waits = [self._next_exchange - uptime() if is_idle else self._lease.heartbeat]
        if is_idle and self._takes_work():
            waits += self._permits.next_ready() - now, coordinator.claiming.first() - now
        elif self.fault:  # to note the slots that pass
            waits.append(coordinator.claiming.first() - now)
        return min(waits)

    def owns_slots(self) -> bool:
        return not self.fault and self._claims.owns_any()

    def has_news(self) -> bool:
        return not self.fault and bool(self._asked)

    def obstacle_to(self, pid: int, job: Job) -> Generator[float, None, str | None]:
        """What on other hosts leaves no capacity for a `run-once` that has its hold here."""
        if self._departure.is_on or not self._coordinator.shares(job):
            return None
        self._permits.check_hold(pid, job)
        while pid not in self._permits.in_the_way and not self.fault:
            yield time.monotonic() + 0.02
        unknown = f"the cluster ({self.fault})"
        return self._permits.in_the_way.pop(pid, unknown) or None

    def require_options(self, job: str) -> None:
        """Refuse a run's own options while a host that cannot read them might get it."""
        if self._replication.is_shared(job) and self.membership.has_older_than(_PROTOCOL):
            raise Conflict(
                "A host of the cluster has schedd 0.1.0, which cannot run this. Upgrade it."
            )

    def equal_of(self, run_id: int) -> Generator[float, None, int | None]:
        """The id here of the equal run that Redis has for a new one, if it says so promptly."""
        deadline = time.monotonic() + _EQUAL_SECONDS
        self._queue.equals[run_id] = None
        try:
            while not (self.fault or self._queue.is_closed) and time.monotonic() < deadline:
                run = self._store.get(run_id)
                if not (run and self._replication.is_shared(run.job) and names.is_unnamed(run)):
                    break
                yield time.monotonic() + _EQUAL_POLL
        finally:
            equal = self._queue.equals.pop(run_id)
        if equal and equal != run_id and (merged := self._store.get(run_id)):
            sharing.forget(self._store, merged)  # nobody has been told its id
        return equal

    def faults(self) -> list[str]:
        doubts = (text for _, text in self.membership.runs_in_doubt())
        return [self.fault] if self.fault else list(islice(doubts, _MOST_FAULTS))

    def report(self) -> dict[str, Any]:
        warnings = self.link.warnings + self.membership.warnings()
        if self._inbox_size < 0:
            warnings.append("The inbox key is not a stream: delete it, and add runs with XADD")
        if self._queue.is_full:
            warnings.append("Redis is full, so new runs wait on their hosts: raise maxmemory")
        if self._departure.is_on:
            warnings.append(
                "This host is leaving the cluster, and starts no shared job until it has. It "
                f"waits up to {duration(self._settings.lease)} for Redis to answer"
            )
        own = {"name": self._settings.name, "connected": self._lease.is_granted and not self.fault}
        return {**own, **self.membership.report(), "warnings": warnings}

    def _has_new_id(self) -> bool:
        """Whether the state last reached Redis by another id: before a restore, or a new name."""
        return bool(self._position.peers) and self._coordinator.me not in self._position.peers

    def _takes_work(self) -> bool:
        is_able = self._lease.is_granted and bool(self._engine.runner)
        return is_able and not (self.fault or self.is_leaving or self._departure.is_on)

    def _questions(self, *, taking: bool, has_backlog: bool) -> list[Message]:
        is_anew, is_respected = not self._permits.is_in_step, self.membership.all_support(_PROTOCOL)
        asked = self.membership.update(self._replication.redefined) + self._permits.declarations()
        asked += self._lease.keep(is_respected=is_respected, anew=is_anew)
        self._permits.reconsider(self._replication.redefined)
        self._replication.redefined.clear()
        if self._lease.is_granted and not (self.fault or self._departure.is_on):
            taking = taking and self._takes_work()
            asked += self._permits.requests(taking=taking, is_behind=has_backlog)
        if self._takes_work():
            asked += self._claims.due() + self._adoption.questions()
            if self._inbox_size > 0:
                asked.append(messages.ReadInbox())
        return asked

    def _seal(self, asked: list[Message]) -> None:
        self._asked, self._unsent = asked, messages.as_text(asked)
        self._gathering.follow(asked)
        if asked:
            outbox.mark_sent(self._store.database, self._unsent)

    def _apply(self, answer: Answer) -> None:
        position, reply, asked = self._position, answer.reply, self._asked or []
        own, before = reply["hosts"][self._coordinator.me], dict(vars(position))
        if answer.results is None:  # our database is older than Redis's record of us
            position.answered = own["serial"]
            self._seal(asked)
            return
        self._lease.renew(answer)
        self._check_lease()
        self._next_exchange = answer.asked + self._lease.heartbeat
        if answer.asked >= self._next_retry:
            self._next_retry = answer.asked + self._lease.heartbeat / 2
            self._permits.try_again()  # a holder may have died
            self._retries.try_again()
        if own["lapsed"] != self._lapsed:
            self._lapsed = own["lapsed"]
            self._permits.forget_declarations()
        me, hosts = self._coordinator.me, reply["hosts"].items()
        reply["hosts"] = {key: it for key, it in hosts if key == me or not it.get("has_left")}
        self.membership.note_hosts(reply["hosts"])
        self._queue.is_full = reply["is_full"]
        self._adoption.apply_news(reply)
        self._recover(reply, own["forgotten"])

        self._apply_news(reply, has_read_inbox=any(type(it) is messages.ReadInbox for it in asked))
        for message, result in zip(asked, answer.results, strict=True):
            if result or type(message) in (messages.Follow, messages.CloseSchedule):
                self._apply_result(message, result)
        if asked:
            position.answered += 1
            outbox.mark_answered(self._store.database)
        if self.has_left:
            self._asked = None
            return
        if not (reply["mail"] or reply.get("has_more_events")):
            if self._departure.is_on and not outbox.has_more(self._store.database):
                self._departure.go_on()
            # What Redis still has of a leaving host's runs must first be taken out of it.
            if self._departure.is_ready or not self._departure.is_on:
                self._settle_published()
        if not reply.get("has_more_events"):
            self._retries.ask()
        if outbox.has_more(self._store.database):
            self._gathering.end()
        else:
            self._queue.publish_refused()
        self._asked = None
        if vars(position) != before:
            self._store.database.set_fact("cluster_position", vars(position))

    def _apply_news(self, reply: dict[str, Any], *, has_read_inbox: bool) -> None:
        engine, position, skew = self._engine, self._position, self._coordinator.skew
        ready = messages.as_pairs(reply["ready"]).items()
        self._permits.note_ready({job: float(due) + skew for job, due in ready})
        # What is still there just after a read is with other hosts.
        self._inbox_size = min(0, reply["inbox"]) if has_read_inbox else reply["inbox"]
        if reply.get("has_gap") or reply.get("has_mail_gap"):
            engine.log("warning", "this host was away too long: its history lacks others' runs")
            position.must_check = True
            sharing.forget_open_copies(self._store)
        position.events = reply.get("events_from", position.events)
        for stream in ("mail", "events"):
            if entries := reply.get(stream):
                self._mirror.apply_news(entries, is_mail=stream == "mail")
                setattr(position, stream, entries[-1][0])
                if stream == "mail" or reply["has_more_events"]:
                    self._next_exchange = 0.0  # there may be more
        if "pauses" in reply:
            before, position.pauses = position.pauses, messages.as_pairs(reply["pauses"])
            self._pause_version = reply["pause_version"]
            changed = {name for name, _ in before.items() ^ position.pauses.items()}
            pauses.follow(engine, self._coordinator, position.pauses, changed)

    def _apply_result(self, message: Message, result: Any) -> None:
        match message:
            case messages.ClaimSlot():
                self._claims.apply(message, result)
            case messages.CloseSchedule():
                self._claims.close(message, result)
            case messages.Acquire():
                if result.get("is_unknown") and message.start:
                    self._flows.renew(message.start["flow"])
                self._permits.apply(message, result)
            case messages.FindExcess(pid):
                self._permits.apply_to_hold(pid, result)
            case messages.Keep(job):
                self._lease.confirm(job)
            case messages.Put():
                self._queue.apply_put(result)
            case messages.Reopen(job, retries):
                self._retries.apply(job, [retry[0] for retry in retries], result)
            case messages.FindEnded():
                self._queue.close_ended(result)
            case messages.Finish(job):
                self._queue.take_back_results(job, result)
            case messages.Reclaim():
                self._departure.apply_reclaim(message, result)
            case messages.Leave():
                self._departure.apply_leave(result["cursors"])
            case messages.ParentEnded(child):
                if (definition := self._engine.job(child)) and definition.enabled:
                    self._engine.submit(Request(child, "dependency"))
            case messages.SaveFlow(flow):
                self._flows.renew(flow)
            case messages.Adopt():
                self._adoption.note_adopted(result)
                self._permits.forget_declarations()
            case messages.ReadFlow():
                self._adoption.read(message, result)
            case messages.AskOwner() if result == "gone":
                self._flows.note_gone(message.flow)
            case messages.Follow(runs=runs, own_children=own):
                self._flows.follow(runs, [*result, *own])
            case messages.ReadJoin(child) | messages.SwapJoin(child):
                self._coordinator.join_versions[child] = result["version"]
                if type(message) is messages.SwapJoin:
                    self._coordinator.joining.discard(child)
                self._engine.settle_join(child, result["text"], list(result["parents"]))
            case messages.ReadInbox():
                self._queue.admit(result, self.membership)
            case messages.FetchJobs():
                self.membership.learn(result)

    def _recover(self, reply: dict[str, Any], forgotten: str) -> None:
        """Make up for writes that Redis has lost, this host's or another's."""
        position, coordinator = self._position, self._coordinator
        is_forgotten, position.forgotten = forgotten != position.forgotten, forgotten
        recovery = reply.get("recovery") or position.recovery
        # A host that is new to the cluster has no slots to tell of.
        if position.answered and (is_forgotten or recovery != position.recovery):
            self._claims.restore(position.peers, was_in_touch=is_forgotten and self._was_in_touch)
        position.recovery, position.peers = recovery, sorted(reply["hosts"])
        position.ids = [*coordinator.former_ids[-_FORMER_IDS:], coordinator.me]
        if is_forgotten:
            event = "Redis has lost writes that it acknowledged; queueing this host's runs again"
            self._engine.log("error", event)
            position.pauses, position.must_recall = {}, True
            self._adoption.restore_copies()
            sharing.forget_runs_elsewhere(self._store)  # their owners tell of them again
            self.membership.version = self._pause_version = ""
            pauses.push(self._engine, coordinator, {}, self._engine.job_names())
            self._permits.forget_declarations()
            coordinator.outgoing.append(
                messages.AskForRecords(messages.time_of(position.events or "0"))
            )

    def _settle_published(self) -> None:
        """See to the runs whose results will never come. Call when nothing is left to read."""
        position = self._position
        if position.must_check:
            position.must_check = False
            self._queue.check_published()
        elif position.must_recall or position.must_adopt:
            if position.must_recall:
                self._queue.recall()
            else:
                self._queue.check_published()
            position.must_recall = position.must_adopt = False
            self._retries.recall()

    def _check_lease(self) -> None:
        engine, fault = self._engine, self._lease.fault()
        coordinator = self._coordinator
        coordinator.is_in_touch = self._lease.is_granted and self._lease.is_fresh()
        coordinator.kept_flows = set() if coordinator.is_in_touch else self._lease.kept_flows()
        while coordinator.is_in_touch and coordinator.held_up:
            engine.wake_flow(coordinator.held_up.pop())
        if fault:
            coordinator.permits.clear()
        if fault and not self.fault:
            self._outage_since = engine.now
            engine.log("error", "no shared job starts on this host", reason=fault)
        elif self.fault and not fault:
            engine.log("info", "back in the cluster")
            self._coordinator.reachable_since = engine.now
            self._claims.ask_again()
            for name in self._store.jobs_with_open_runs():
                if engine.job(name) and self._replication.is_shared(name):
                    engine.expire_waiting(name, self._outage_since)
                    engine.wake(name)
        self.fault = fault
