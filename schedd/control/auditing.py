"""The entries that requests make in the audit record."""

from typing import Any

from schedd.config.folder import MAX_JOBS
from schedd.control.operation import Caller, Context, Operation, Steps, sender_of
from schedd.control.parameters import LONGEST_TEXT
from schedd.errors import PermissionDenied, ScheddError
from schedd.store import audit, lookup, receipts
from schedd.text import printable

# The texts that the record keeps. Any other may be a run's data or a command, and hold a secret.
_KEPT_TEXTS = ("reason", "slot", "start", "end", "from_step", "duration")
_NOT_KEPT = ("run", "serial", "data", "at")
_COMMANDS = {"retry_runs": "retry", "run_at": "at"}
_LONGEST_NAME = 300
_MOST_REFUSED = 10  # names in the entry of a refusal, which anyone can cause
_A_DAY = 86400


def command_name(operation: Operation) -> str:
    """The operation's name as users know it."""
    return _COMMANDS.get(operation.name, operation.name)


def count_enqueued(
    context: Context, job: str, first: int, runs: int, by: str, user: str, via: str
) -> None:
    """Record runs that a program has added. Its enqueues for one job share an entry for a day."""
    store, now = context.store, context.engine.now
    since, counter = store.counting.get((job, by, via), (now, ""))
    if not (counter and 0 <= now - since < min(_A_DAY, context.engine.settings.audit_max_age)):
        audit.move_counts(store, job)
        details = {"added": None}  # which is all that the other hosts of a cluster learn of it
        context.record(
            audit.Entry(now, by, user, via, False, None, "enqueue", [job], first, details, "done")
        )
        counter = audit.newest_counter(store.database)
        store.counting[job, by, via] = now, counter
    store.totals[job, counter] += runs


class Recorder:
    """Builds the entry as the request goes on, and stores it."""

    def __init__(self, context: Context, caller: Caller, asked: Operation, offline: bool) -> None:
        self._context, self._caller, self._asked = context, caller, asked
        self._entry = audit.Entry(
            time=context.engine.now,
            actor=caller.by,
            account=caller.rights.user,
            via=caller.via,
            is_offline=offline,
            host=None,
            action=command_name(asked),
            jobs=[],
            run=None,
            details={},
            outcome="unfinished",
        )
        self._draft = 0  # the id of the "unfinished" entry, once one is stored

    def begin(self, arguments: dict[str, Any]) -> bool:
        """Fill the entry in. Returns False for a dry run, a part of a batch, or a repeat."""
        store, caller = self._context.store, self._caller
        if arguments.get("dry_run") or arguments.get("more"):
            return False
        if "client" in arguments:
            sender = sender_of(caller, arguments["client"])
            if receipts.first_run(store.database, sender, arguments.get("serial", 0)) is not None:
                return False
        run = store.get(arguments.get("run", 0))
        jobs = [run.job] if run else _named(arguments, MAX_JOBS)
        if self._entry.action in ("cancel", "retry") and "job" in arguments:  # or a flow's name
            jobs = [it.job for it in store.flows.select("ref = ?", arguments["job"])] or jobs
        if arguments.get("all") and not jobs and not caller.rights.controls_all:
            jobs = caller.rights.controlled(self._context.all_jobs())
        details = {
            name: it
            for name, it in arguments.items()
            if it and name not in _NOT_KEPT and _is_kept(name, it)
        }
        if runs := arguments.get("runs"):
            jobs = sorted({*lookup.jobs_of(store.database, runs).values()})
            details["runs"] = runs
        self._entry = self._entry._replace(jobs=jobs, run=arguments.get("run"), details=details)
        return True

    def during(self, steps: Steps[Any]) -> Steps[Any]:
        """Run a long handler, and store the entry as "unfinished" with its first change."""
        while True:
            try:
                until = next(steps)
            except StopIteration as end:
                return end.value
            if not self._draft and self._context.store.has_changes:
                self._draft = audit.add(self._context.store.database, self._entry)
            yield until

    def end(self, reply: Any) -> None:
        entry, kind = self._entry, self._asked.reply
        if kind == list[str] and reply:  # the jobs that it has changed
            entry = entry._replace(jobs=reply)
        elif self._asked.name == "approve":  # which may be asked for by a step's short name
            entry = entry._replace(jobs=list(dict.fromkeys(it["job"] for it in reply["approved"])))
        elif self._asked.name in ("trigger", "run_at") and (run := self._context.store.get(reply)):
            entry = entry._replace(jobs=[run.job], run=run.id)
        elif isinstance(reply, dict) and reply.get("first"):
            entry = entry._replace(run=reply["first"])
        if not entry.run and "runs" not in entry.details and (flows := _flows(self._asked, reply)):
            entry = entry._replace(details=entry.details | {"flows": flows})
        self._store(entry._replace(outcome="done"))

    def fail(self, error: ScheddError, given: dict[str, Any]) -> None:
        """Record a refusal, or a failure that came after some changes. Others are left out."""
        entry = self._entry
        if isinstance(error, PermissionDenied):
            jobs = _named(given, _MOST_REFUSED) or entry.jobs[:1] * bool(entry.run)
            self._store(entry._replace(outcome="refused", jobs=jobs))
        elif self._draft:
            self._store(entry._replace(outcome="failed"))

    def _store(self, entry: audit.Entry) -> None:
        if self._draft:
            audit.remove(self._context.store.database, self._draft)
        self._context.record(entry)


def _flows(asked: Operation, reply: Any) -> list[int]:
    """The flows that an approval or a retry has chosen, if its reply names them all."""
    if asked.name == "approve":
        return sorted({it["flow"] for it in reply["approved"]})
    if asked.name == "retry_runs" and len(reply.get("flows", ())) == reply.get("flow_count"):
        return [it["id"] for it in reply["flows"]]
    return []


def _is_kept(name: str, value: object) -> bool:
    is_text = isinstance(value, str) and len(value) <= LONGEST_TEXT
    return isinstance(value, int | float) or (is_text and name in _KEPT_TEXTS)


def _named(arguments: dict[str, Any], most: int) -> list[str]:
    """The jobs that a request names. It may not have been checked."""
    several = arguments.get("jobs")
    names = [arguments.get("job"), *(several[:most] if isinstance(several, list) else ())]
    texts = dict.fromkeys(name[:_LONGEST_NAME] for name in names if isinstance(name, str))
    return list(map(printable, texts))
