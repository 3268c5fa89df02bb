"""Carrying out a request for a caller, with or without a daemon: rights, handler, audit record."""

from types import GeneratorType
from typing import Any, cast

from schedd.config.folder import MAX_JOBS
from schedd.control import origin
from schedd.control.access import Access
from schedd.control.operation import Caller, Context, Operation, Steps
from schedd.control.parameters import LONGEST_TEXT
from schedd.control.rights import Rights
from schedd.errors import PermissionDenied, ScheddError
from schedd.store import audit, intake, lookup
from schedd.text import printable

# The texts that the record keeps. Any other may be a run's data or a command, and hold a secret.
_KEPT_TEXTS = ("reason", "slot", "start", "end", "from_step", "duration")
_NOT_KEPT = ("run", "serial", "data", "at")
_COMMANDS = {"retry_runs": "retry", "run_at": "at"}
_LONGEST_NAME = 300
_MOST_REFUSED = 10  # names in the entry of a refusal, which anyone can cause


def note_origin(caller: Caller, claim: object) -> None:
    """Set `by` and `via`, from what `origin.py` has sent."""
    caller.by, caller.via = caller.rights.user, "client"
    if isinstance(claim, dict):
        if caller.is_owner and (name := origin.person_in(claim)):
            caller.by, caller.via = name, claim["via"]
        else:
            caller.via = "command"


def signature(caller: Caller) -> str:
    """For a reason that others will read, such as " by ann". Empty for the owner."""
    is_plain = caller.is_owner and caller.via != "sudo" and caller.by in (caller.rights.user, "web")
    return "" if is_plain else f" by {caller.by}"


def perform(
    context: Context, caller: Caller, asked: Operation, given: dict[str, Any], *, is_offline: bool
) -> Steps[Any]:
    """An action's entry is committed with the first of its changes."""
    # A program's enqueues are its traffic. Each of those runs says who added it.
    is_traffic = asked.name == "enqueue" and caller.via == "client"
    note = _Note(context, caller, asked, is_offline) if asked.is_action and not is_traffic else None
    try:
        if not caller.is_owner:
            caller.rights.require(asked.access, _verb(asked))
        arguments = asked.parameters.check(given)
        if note and not note.begin(arguments):
            note = None
        if not caller.rights.steers_all and _is_as_operator(caller.rights, asked, arguments):
            context = _own_context(context, caller.rights, asked, arguments)
        reply = asked.handler(context, caller, **arguments)
        if isinstance(reply, GeneratorType):
            reply = yield from (note.during(reply) if note else reply)
    except ScheddError as error:
        if note:
            note.fail(error, given)
        raise
    if note:
        note.end(reply)
    return reply


def _verb(asked: Operation) -> str:
    if asked.name == "read":
        return "read the jobs, their history or their logs"
    return f"use {_COMMANDS.get(asked.name, asked.name)}"


def _is_as_operator(rights: Rights, asked: Operation, arguments: dict[str, Any]) -> bool:
    if asked.access is Access.ENQUEUER:
        return "run" not in arguments and arguments.get("job", "") in rights.jobs
    return asked.access is Access.OPERATOR


def _own_context(
    context: Context, rights: Rights, asked: Operation, arguments: dict[str, Any]
) -> Context:
    """Keep an operator to their jobs. A handler that admits enqueuers checks all else itself."""
    if "run" in arguments:
        run = context.store.get(arguments["run"])
        if run is None or not rights.steers(run.job):
            raise rights.refusal(Access.OPERATOR, f"{_verb(asked)} on run {arguments['run']}")
    return cast(Context, _OwnJobs(context, rights, f"{_verb(asked)} on"))


class _OwnJobs:
    """A context in which only the caller's jobs can be listed or named."""

    def __init__(self, whole: Context, rights: Rights, verb: str) -> None:
        vars(self).update(_whole=whole, _rights=rights, _verb=verb)

    def all_jobs(self) -> list[str]:
        names: list[str] = self._rights.steered(self._whole.all_jobs())
        return names

    def require_job(self, name: str) -> None:
        self._require_own(name)
        try:
            self._whole.require_job(name)
        finally:  # its file has been read again, and an error may suggest another's name
            self._require_own(name)

    def _require_own(self, name: str) -> None:
        if not self._rights.steers(name):
            raise self._rights.refusal(Access.OPERATOR, self._verb, name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._whole, name, value)


class _Note:
    """The entry of one request."""

    def __init__(self, context: Context, caller: Caller, asked: Operation, offline: bool) -> None:
        self._context, self._caller, self._asked = context, caller, asked
        self._entry = audit.Entry(
            *(context.engine.now, caller.by, caller.rights.user, caller.via, offline, None),
            *(_COMMANDS.get(asked.name, asked.name), [], None, {}, "unfinished"),
        )
        self._draft = 0

    def begin(self, arguments: dict[str, Any]) -> bool:
        """Returns False for what is no action: a dry run, a part of a batch, or a repeat."""
        store, caller = self._context.store, self._caller
        if arguments.get("dry_run") or arguments.get("more"):
            return False
        if "client" in arguments:
            sender = f"{caller.uid}:{arguments['client']}"
            if intake.receipt(store.database, sender, arguments.get("serial", 0)) is not None:
                return False
        run = store.get(arguments.get("run", 0))
        jobs = [run.job] if run else _named(arguments, MAX_JOBS)
        if arguments.get("all") and not jobs and not caller.rights.steers_all:
            jobs = caller.rights.steered(self._context.all_jobs())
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
        self._store(entry._replace(outcome="done"))

    def fail(self, error: ScheddError, given: dict[str, Any]) -> None:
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


def _is_kept(name: str, value: object) -> bool:
    is_text = isinstance(value, str) and len(value) <= LONGEST_TEXT
    return isinstance(value, int | float) or (is_text and name in _KEPT_TEXTS)


def _named(arguments: dict[str, Any], most: int) -> list[str]:
    """The jobs that a request names. It may not have been checked."""
    several = arguments.get("jobs")
    names = [arguments.get("job"), *(several[:most] if isinstance(several, list) else ())]
    texts = dict.fromkeys(name[:_LONGEST_NAME] for name in names if isinstance(name, str))
    return list(map(printable, texts))
