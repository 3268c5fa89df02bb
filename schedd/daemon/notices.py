"""Notices become runs of two built-in jobs, so that they are stored, retried and off the loop."""

import json
import os
from pathlib import Path

import schedd
from schedd.config.job import Job
from schedd.engine import roster
from schedd.engine.actions import Notice
from schedd.engine.state import Engine
from schedd.instance import Instance
from schedd.model import Run
from schedd.store.ledger import Ledger

BUILT_IN = ("@notify", "@ping")


def define_built_in(engine: Engine, instance: Instance, name: str) -> None:
    values = {
        "entrypoint": f"schedd.notify.delivery:{name.removeprefix('@')}",
        "workdir": str(Path(schedd.__file__).parent.parent),
        "args": [str(instance.database)],
        "worker": "warm",
        "timeout": 60.0,
        "retries": 30,
    }
    roster.define(engine, Job(name, "", values))


def queue(engine: Engine, ledger: Ledger, instance: Instance) -> None:
    """Call before the commit, so that a result and the word of it are stored together."""
    for notice in engine.notices:
        name = f"@{notice.to}"
        if name not in engine.jobs:
            define_built_in(engine, instance, name)
        channels = notice.job.notify if notice.to == "notify" else [""]
        items = [json.dumps(_content(notice) | {"channel": channel}) for channel in channels]
        ledger.add_like(
            Run(ledger.reserve(len(items)), name, "enqueue", 0, created=engine.now), items
        )
        engine.stir(name)
    engine.notices.clear()


def _content(notice: Notice) -> dict[str, object]:
    facts = ("id", "slot", "attempt", "started", "finished", "exit_code")
    return {
        "event": notice.event,
        "job": notice.job.name,
        "host": os.uname().nodename,
        "text": notice.text,
        "output": notice.output,
        "run": notice.run and {fact: getattr(notice.run, fact) for fact in facts},
    }
