"""The operations as the privileged process carries them out. Nothing that it is sent is trusted."""

import re
import threading
import time
from collections import deque
from typing import Any

from schedd.config.data import encode_data
from schedd.config.problems import shortened, without_urls
from schedd.config.units import parse_duration
from schedd.config.zones import host_zone
from schedd.control import actions, queue, reports
from schedd.control.reports.view import Report, look
from schedd.control.session import Session
from schedd.control.timeline import timeline
from schedd.errors import DaemonDown, ScheddError
from schedd.instance import Instance
from schedd.runner.logread import LogLine, read_log
from schedd.schedule import parse_time
from schedd.store import activity
from schedd.text import suggestion
from schedd.web.channel import Refusal
from schedd.web.operations import JOBS_A_PAGE, OPERATIONS, Schema

_LONGEST_LIST = 20
_MOST_LOG_CHARACTERS = 2**21
_IS_UP_SECONDS = 1.0


class Keeper:
    """Has a method for each of OPERATIONS, named `_do_NAME`."""

    def __init__(self, instance: Instance, allow_control: bool) -> None:
        self._instance, self._allow_control = instance, allow_control
        self._asking = threading.Lock()
        self._is_up, self._is_up_until = False, 0.0

    def carry_out(self, name: object, given: object) -> object:
        if not (isinstance(name, str) and name in OPERATIONS and isinstance(given, dict)):
            raise Refusal(404, "There is no such operation.")
        operation = OPERATIONS[name]
        if operation.is_control and not self._allow_control:
            raise Refusal(403, "This server is read-only. To change that: --allow-control")
        for unknown in given.keys() - operation.arguments.keys():
            hint = suggestion(unknown[:100], operation.arguments)
            raise Refusal(400, f'"{shortened(unknown)}" is not an argument of this call.{hint}')
        arguments = {
            key: _checked(key, schema, given.get(key))
            for key, schema in operation.arguments.items()
        }
        try:
            return getattr(self, f"_do_{name}")(**arguments)
        except (ScheddError, OSError) as error:
            if str(error).startswith("There is no "):
                raise Refusal(404, str(error)) from None
            is_refused = operation.is_control and not isinstance(error, DaemonDown | OSError)
            raise Refusal(409 if is_refused else 503, str(error)) from None

    def _do_status(self) -> object:
        return _hide_urls(reports.health(self._instance, _LONGEST_LIST))

    def _do_jobs(self, **choice: Any) -> Report:
        return reports.list_jobs(self._instance, in_words=True, **choice)

    def _do_job(self, job: str) -> Report:
        """The report has hidden what is known to be secret. A command's URL may be, too."""
        report = reports.show_job(self._instance, job, in_words=True)
        return report | {key: _hide_urls(report[key]) for key in ("keys", "daemon", "faults")}

    def _do_runs(self, job: str | None, state: str | None, **page: Any) -> list[Report]:
        return reports.list_runs(
            self._instance, job, states=state.split(",") if state else (), **page
        )

    def _do_run(self, run: int) -> Report:
        return reports.show_run(self._instance, run)

    def _do_run_log(self, run: int, lines: int) -> Report:
        report = self._do_run(run)
        if report["attempt"] == 0:  # it has not started: spare the search through every file
            return {"lines": [], "truncated": False}
        return self._do_job_log(report["job"], lines, run)

    def _do_job_log(self, job: str, lines: int, run: int | None = None) -> Report:
        kept: deque[LogLine] = deque()
        size, is_cut = 0, False
        for line in read_log(reports.log_path(self._instance, job), run=run, last=lines + 1):
            kept.append(line)
            size += len(line.text)
            while len(kept) > lines or size > _MOST_LOG_CHARACTERS:
                size, is_cut = size - len(kept.popleft().text), True
        entries = [
            {"time": at or None, "run": by or None, "stream": stream, "text": text}
            | {"continued": not end}
            for at, by, stream, text, end, _ in kept
        ]
        return {"lines": entries, "truncated": is_cut}

    def _do_timeline(self, hours: int, match: str, offset: int) -> Report:
        return timeline(self._instance, hours * 3600, match, offset, JOBS_A_PAGE)

    def _do_figures(self) -> list[Any]:
        with look(self._instance) as view:
            return activity.figures(view.database)

    def _do_is_up(self) -> bool:
        """Anyone can ask this, so the daemon is troubled with it once a second at most."""
        with self._asking:
            if time.monotonic() >= self._is_up_until:
                try:
                    with look(self._instance, ask=True) as view:
                        self._is_up = view.is_current
                except ScheddError:
                    self._is_up = False
                self._is_up_until = time.monotonic() + _IS_UP_SECONDS
            return self._is_up

    def _do_trigger(self, job: str) -> Report:
        with Session(self._instance, patience=0) as session:
            return {"id": queue.trigger(session, job), "added": True}

    def _do_enqueue(
        self, job: str, data: object, delay: object, at: str | None, priority: int, id: str | None
    ) -> Report:
        if delay is not None and at is not None:
            raise Refusal(400, 'Give "delay" or "at", not both.')
        try:
            item = None if data is None else encode_data(data)
            seconds = None if delay is None else parse_duration(delay)
            start = None if at is None else parse_time(at, host_zone(), time.time())
        except ValueError as error:
            raise Refusal(400, f"delay: {error}") from None
        except ScheddError as error:
            raise Refusal(400, str(error)) from None
        with Session(self._instance, patience=0) as session:
            ids, is_new = queue.enqueue(
                session, job, [item], delay=seconds, at=start, priority=priority, key=id
            )
        return {"id": ids[0], "added": is_new}

    def _do_pause(self, job: str, reason: str | None) -> Report:
        return {"changed": bool(actions.pause(self._instance, job, reason))}

    def _do_resume(self, job: str) -> Report:
        return {"changed": bool(actions.resume(self._instance, job))}

    def _do_cancel(self, job: str) -> Report:
        return actions.cancel(self._instance, job)._asdict()

    def _do_cancel_run(self, run: int) -> Report:
        return actions.cancel(self._instance, run)._asdict()

    def _do_retry(self, job: str) -> Report:
        return {"retried": actions.retry(self._instance, job)}

    def _do_retry_run(self, run: int) -> Report:
        return {"retried": actions.retry(self._instance, run)}


def _checked(name: str, schema: Schema, value: Any) -> Any:
    """An empty field of a form counts as not given, and a query's numbers come as text."""
    kind = schema.get("type")
    if value is None or (kind and value == ""):
        if "default" not in schema:
            raise Refusal(400, f'"{name}" is missing.')
        return schema["default"]
    if kind == "integer":
        if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,19}", value):
            value = int(value)
        least, most = schema["minimum"], schema["maximum"]
        if type(value) is not int or not least <= value <= most:
            raise Refusal(400, f'"{name}" must be a whole number from {least:,} to {most:,}.')
    elif kind == "string":
        if not isinstance(value, str) or len(value) > schema["maxLength"]:
            raise Refusal(400, f'"{name}" must be text of up to {schema["maxLength"]} characters.')
        if value not in schema.get("enum", [value]):
            raise Refusal(400, f'"{name}" must be one of {", ".join(schema["enum"])}.')
        if not re.fullmatch(schema.get("pattern", "(?s).*"), value):
            meaning = schema.get("description", "")
            raise Refusal(400, f'"{shortened(value)}" cannot be a {name}. {meaning}'.strip())
    return value


def _hide_urls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _hide_urls(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_hide_urls, value))
    return without_urls(value) if isinstance(value, str) else value
