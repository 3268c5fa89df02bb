"""The entrypoint of a job that runs Django's tasks. Django is set up before this is imported."""

import json
import os
import socket
import sys
import time
import traceback
from typing import Any

from django import db
from django.db.models import BigIntegerField
from django.db.models.functions import Coalesce
from django.utils.module_loading import autodiscover_modules

from schedd.django import api, outbox, results
from schedd.django.backend import Backend
from schedd.django.lookup import argument_problem, find_task
from schedd.django.models import Attempt, Entry, State
from schedd.django.settling import padded
from schedd.errors import CannotRun, Snooze
from schedd.runner.masking import Secrets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from schedd import Run

_DATABASE_PAUSE = 0.5

autodiscover_modules("tasks")


def run(run: "Run") -> object:
    """Run the task that the data names. Its `outbox` is missing if Django did not enqueue it."""
    data = run.data
    if not (isinstance(data, dict) and isinstance(data.get("task"), str)):
        raise CannotRun('the data names no task: expected {"task": "app.tasks.name"}')
    try:
        entry, task = _take(run)
    except (db.OperationalError, db.InterfaceError) as error:
        print(f"the task waits for its database: {error}", file=sys.stderr)
        time.sleep(_DATABASE_PAUSE)  # or the worker would race through the whole queue
        raise Snooze(_DATABASE_PAUSE) from None
    if task is None:
        print(f"task {entry.id} has succeeded before, and is not run again", file=sys.stderr)
        return json.loads(entry.result)
    # The row outlives the run, and is read by whoever has the application's database.
    return _attempt(entry, task, Secrets(getattr(run, "_masks", None) or []))


def _take(run: "Run") -> tuple[Entry, Any | None]:
    """The entry, and its task unless that has succeeded.

    A history that has forgotten a run takes its key again. So an attempt whose end is in the entry
    is not repeated, and ends as it did then.
    """
    entry = _stored_entry(run.data) if "outbox" in run.data else _entry_for(run)
    if entry.state == State.SUCCEEDED:
        return entry, None
    attempts = padded(entry.tries, run.attempt)
    if exception := attempts[run.attempt - 1]["exception"]:
        raise CannotRun(f"task {entry.id} has had this attempt before, and failed: {exception}")
    task, now = _task_of(entry), time.time()
    worker = f"{socket.gethostname()}:{os.getpid()}"
    attempt = Attempt(worker=worker, started=now, exception=None, traceback="")
    entry.state, entry.attempts = State.RUNNING, json.dumps([*attempts[: run.attempt - 1], attempt])
    if _is_stored(entry):
        changes = {"state": entry.state, "attempts": entry.attempts, "reason": "", "changed": now}
        entry.row.update(run=Coalesce("run", run.id, output_field=BigIntegerField()), **changes)
    return entry, task


def _stored_entry(data: dict[str, Any]) -> Entry:
    entry = Entry.find(data["outbox"])
    if not entry or entry.task != data["task"]:
        raise CannotRun(
            f"the outbox has no task {data['outbox']}. Was it enqueued with another database?"
        )
    return entry


def _entry_for(run: "Run") -> Entry:
    """An entry that is never stored, for a slot or a run that was enqueued from outside Django."""
    call = {"args": run.data.get("args", []), "kwargs": run.data.get("kwargs", {})}
    if not (isinstance(call["args"], list) and isinstance(call["kwargs"], dict)):
        raise CannotRun('in the data, "args" must be a list and "kwargs" an object')
    task, now = run.data["task"], time.time()
    return Entry(id=outbox.new_id(), task=task, data=json.dumps(call), created=now)


def _is_stored(entry: Entry) -> bool:
    return entry._state.db is not None


def _task_of(entry: Entry) -> Any:
    # Importing runs code, so the name must come from the application, and not only from a request.
    task = find_task(entry.task, may_import=_is_stored(entry))
    if not task:
        where = "" if _is_stored(entry) else " in the `tasks` module of an installed app"
        raise CannotRun(f"there is no task {entry.task}{where}")
    call = json.loads(entry.data)
    if problem := argument_problem(task, call["args"], call["kwargs"]):
        raise CannotRun(problem)
    if _is_stored(entry):
        return results.as_enqueued(entry, task)
    entry.backend = task.backend
    return task


def _attempt(entry: Entry, task: Any, secrets: Secrets) -> object:
    sender, attempts = type(task.get_backend()), entry.tries
    started, has_returned = results.result_of(entry, task), False
    try:
        api.signals.task_started.send(sender, task_result=started)
        context = [api.TaskContext(task_result=started)] * task.takes_context
        returned = task.call(*context, *started.args, **started.kwargs)
        has_returned = True
        value = api.normalize_json(returned)
        entry.result = json.dumps(secrets.hide_in_value(value))
    except Snooze:
        entry.attempts = json.dumps(attempts[:-1])
        _store(entry, State.SENT)
        raise
    except BaseException as error:
        attempts[-1]["exception"] = f"{type(error).__module__}.{type(error).__qualname__}"
        text = "".join(traceback.format_exception(error))
        attempts[-1]["traceback"] = secrets.hide_in_value(text)
        entry.attempts, entry.state = json.dumps(attempts), State.FAILED
        _store(entry, State.UNSETTLED)
        _announce_end(sender, entry, task)
        if has_returned and isinstance(error, Exception):  # a retry would do the work again
            raise CannotRun(f"the task has run, but its result is not JSON: {error}") from error
        raise
    entry.state = State.SUCCEEDED
    _store(entry, State.SUCCEEDED)
    _announce_end(sender, entry, task)
    return value


def _store(entry: Entry, state: str) -> None:
    """Store the attempt's end. A failure is only printed, since the history has the end too."""
    entry.changed = time.time()
    if not _is_stored(entry):
        return
    changes = {"attempts": entry.attempts, "result": entry.result, "changed": entry.changed}
    for is_last_try in (False, True):
        try:
            entry.row.update(state=state, **changes)
            return
        except db.Error as error:
            db.connections[entry._state.db].close()
            if is_last_try:
                print(f"the end of the task is not in the database: {error}", file=sys.stderr)


def _announce_end(sender: type[Backend], entry: Entry, task: Any) -> None:
    """Send `task_finished`. A receiver that raises is logged, and does not fail the task."""
    api.signals.task_finished.send_robust(sender, task_result=results.result_of(entry, task))
