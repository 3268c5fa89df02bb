"""Joining the cluster that the settings name, and leaving one that they no longer do."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from schedd.config.settings import Settings
from schedd.engine.actions import Order
from schedd.engine.state import Engine, Fleet
from schedd.store import sharing
from schedd.store.database import Database
from schedd.store.ledger import Ledger

if TYPE_CHECKING:
    from schedd.cluster.member import Member

_FOR_EVER = 100 * 365 * 86400


def fleet_for(settings: Settings, ledger: Ledger) -> Fleet | None:
    """Call before the engine is built."""
    database, cluster = ledger.database, settings.cluster
    name = cluster and cluster.name
    if database.fact("cluster") != name:
        sharing.leave(ledger)
        database.set_fact("cluster", name)
    if cluster is None:
        return None
    host = cluster.host or os.uname().nodename
    return Fleet(_host_id(database, host), host)


def join(engine: Engine, ledger: Ledger) -> "Member | None":
    for run_id, place in engine.places.items():  # any that had a lease, and no longer needs one
        if not engine.is_leased(place):
            runner = place.runs[run_id].runner or ""
            engine.actions.append(Order(runner, "deadline", [[run_id], _FOR_EVER, ""]))
    if engine.settings.cluster is None or engine.fleet is None:
        return None
    from schedd.cluster.member import Member

    return Member(engine.settings.cluster, engine, engine.fleet, ledger)


def _host_id(database: Database, host: str) -> str:
    """Tied to the state, and to the machine as well: a disk image may be copied with its state."""
    if (token := database.fact("host_token")) is None:
        database.set_fact("host_token", token := os.urandom(16).hex())
    machine = b""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_bytes()
    return hashlib.sha256(f"{token}{host}".encode() + machine).hexdigest()[:12]
