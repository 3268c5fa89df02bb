"""Notices become runs of two built-in jobs, so that they are stored, retried and off the loop."""

import json
import os
import shlex
import sys

from schedd.config.job import DEFAULT_PATH, Job
from schedd.engine import roster
from schedd.engine.actions import Notice
from schedd.engine.state import Engine
from schedd.instance import Instance
from schedd.model import Run
from schedd.notify.channels import find_sendmail, network_variables
from schedd.notify.message import Message
from schedd.runner import scope
from schedd.store.ledger import Ledger
from schedd.text import iso

BUILT_IN = ("@notify", "@ping")

# Past this many undelivered messages, only trouble and recovery are queued: those are throttled.
MOST_WAITING = 10_000
_ROUTINE = ("success", "output")


def define_built_in(engine: Engine, instance: Instance, name: str) -> None:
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
        "concurrency": 1 if name == "@ping" else 4,  # a result must not overtake its start
        "timeout": 60.0,
        "retries": 440,  # three days
        "retry_delay": 5.0,
        "retry_max_delay": 600.0,
    }
    roster.define(engine, Job(name, "", values))


def queue(engine: Engine, ledger: Ledger, instance: Instance) -> None:
    """Call before the commit, so that a result and the word of it are stored together."""
    if not engine.notices:
        return
    notices, engine.notices = engine.notices, []
    pings: dict[tuple[str, str], Notice] = {}
    for notice in notices:
        if notice.to == "ping":  # of a batch of runs, the last of each kind says it all
            pings.pop((notice.job.name, notice.event), None)
            pings[notice.job.name, notice.event] = notice
            continue
        message = _message(notice, instance, engine.now)._asdict()
        for channel in dict.fromkeys(notice.job.notify):
            if why := _reason_to_drop(ledger, notice, channel):
                engine.log("warning", "message dropped", job=notice.job.name, reason=why)
            else:
                _add(engine, ledger, instance, "@notify", {"channel": channel, "message": message})
    for (job, event), notice in pings.items():
        ledger.database.write("UPDATE runs SET key = NULL WHERE job = '@ping' AND key = ?", job)
        data = {"job": job, "event": event, "reason": notice.text}
        _add(engine, ledger, instance, "@ping", data, key=job)


def _reason_to_drop(ledger: Ledger, notice: Notice, channel: str) -> str | None:
    if notice.event not in _ROUTINE:
        return None
    if channel.startswith("mail:") and not find_sendmail():
        return "there is no sendmail"  # as under cron, on the many hosts that have none
    if ledger.total("@notify", "open") >= MOST_WAITING:
        return f"{MOST_WAITING:,} messages are waiting: see schedd logs @notify"
    return None


def _add(
    engine: Engine,
    ledger: Ledger,
    instance: Instance,
    name: str,
    data: object,
    key: str | None = None,
) -> None:
    if name not in engine.jobs:
        define_built_in(engine, instance, name)
    run = Run(ledger.reserve(1), name, "enqueue", 0, data=json.dumps(data), key=key)
    run.created = engine.now
    ledger.add(run)
    engine.stir(name)


def _message(notice: Notice, instance: Instance, now: float) -> Message:
    job, run = notice.job, notice.run
    time = iso(int(now), job.zone)
    message = Message(notice.event, job.name, os.uname().nodename, time, notice.text)
    if run is None:
        return message
    message = message._replace(run_id=run.id, slot=iso(run.slot, job.zone) if run.slot else None)
    if run.started is None or run.finished is None:
        return message
    return message._replace(
        attempt=run.attempt,
        exit_code=run.exit_code,
        duration=round(max(0.0, run.finished - run.started), 3),
        output=notice.output or "",
        logs=f"schedd {instance.options}logs {shlex.quote(job.name)} --run {run.id}",
    )
