"""Carrying out a request for a caller, with or without a daemon: rights, handler, audit record."""

from types import GeneratorType
from typing import Any, cast

from schedd.control import origin
from schedd.control.access import Access
from schedd.control.auditing import Recorder, command_name
from schedd.control.operation import Caller, Context, Operation, Steps
from schedd.control.rights import Rights
from schedd.errors import ScheddError


def note_origin(caller: Caller, claim: object) -> None:
    """Set `by` and `via`, from what `origin.py` has sent."""
    caller.by, caller.via = caller.rights.user, "client"
    if isinstance(claim, dict):
        if caller.is_owner and (name := origin.person_in(claim)):
            caller.by, caller.via = name, claim["via"]
        else:
            caller.via = "command"


def attribution(caller: Caller) -> str:
    """Text such as " by ann", to end a reason that others will read. Empty for the owner."""
    is_plain = caller.is_owner and caller.via != "sudo" and caller.by in (caller.rights.user, "web")
    return "" if is_plain else f" by {caller.by}"


def perform(
    context: Context, caller: Caller, asked: Operation, given: dict[str, Any], *, is_offline: bool
) -> Steps[Any]:
    """Check the caller's rights and the arguments, call the handler, and return its reply.

    The audit entry of an action is committed with the first of its changes.
    """
    # An entry for each of these would flood the audit record, so their handlers count them.
    is_routine = asked.name == "deliver" or (asked.name == "enqueue" and caller.via == "client")
    recorder = (
        Recorder(context, caller, asked, is_offline) if asked.is_action and not is_routine else None
    )
    try:
        if not caller.is_owner:
            caller.rights.require(asked.access, _verb(asked))
        arguments = asked.parameters.check(given)
        if recorder and not recorder.begin(arguments):
            recorder = None
        if not caller.rights.controls_all and _is_as_operator(caller.rights, asked, arguments):
            context = _own_context(context, caller.rights, asked, arguments)
        reply = asked.handler(context, caller, **arguments)
        if isinstance(reply, GeneratorType):
            reply = yield from (recorder.during(reply) if recorder else reply)
    except ScheddError as error:
        if is_routine:
            recorder = Recorder(context, caller, asked, is_offline)
        if recorder:
            recorder.fail(error, given)
        raise
    if recorder:
        recorder.end(reply)
    return reply


def _verb(asked: Operation) -> str:
    if asked.name == "read":
        return "read the jobs, their history or their logs"
    return f"use {command_name(asked)}"


def _is_as_operator(rights: Rights, asked: Operation, arguments: dict[str, Any]) -> bool:
    """Whether the request relies on the caller's place in a job's `operators`."""
    if asked.access is Access.ENQUEUER:
        return "run" not in arguments and arguments.get("job", "") in rights.jobs
    return asked.access is Access.OPERATOR


def _own_context(
    context: Context, rights: Rights, asked: Operation, arguments: dict[str, Any]
) -> Context:
    """Keep an operator to their jobs. A handler that admits enqueuers checks all else itself."""
    if "run" in arguments:
        run = context.store.get(arguments["run"])
        if run is None or not rights.controls(run.job):
            raise rights.refusal(Access.OPERATOR, f"{_verb(asked)} on run {arguments['run']}")
    return cast(Context, _OwnJobs(context, rights, f"{_verb(asked)} on"))


class _OwnJobs:
    """A context in which only the caller's jobs can be listed or named."""

    def __init__(self, whole: Context, rights: Rights, verb: str) -> None:
        vars(self).update(_whole=whole, _rights=rights, _verb=verb)

    def all_jobs(self) -> list[str]:
        names: list[str] = self._rights.controlled(self._whole.all_jobs())
        return names

    def require_job(self, name: str) -> None:
        self._require_own(name)
        try:
            self._whole.require_job(name)
        finally:  # its file has been read again, and an error may suggest another's name
            self._require_own(name)

    def _require_own(self, name: str) -> None:
        if not self._rights.controls(name):
            raise self._rights.refusal(Access.OPERATOR, self._verb, name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._whole, name, value)
