"""Joining the cluster that the settings name, and leaving one that they no longer do."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from schedd.config.settings import Cluster, Settings
from schedd.store import reader, sharing
from schedd.store.database import Database
from schedd.store.runs import RunStore

if TYPE_CHECKING:
    from schedd.cluster.coordinator import RedisCoordinator

_UNSETTLED = (
    'paused since this host left the cluster "{}" without telling it: other hosts may run the '
    "same waiting work. Resume the job to run that here too, or cancel it first"
)


def coordinator_for(settings: Settings, store: RunStore, now: float) -> "RedisCoordinator | None":
    """The coordinator of the cluster that the settings name, or of one that is yet to be left."""
    database, cluster = store.database, settings.cluster
    name, former = cluster and cluster.name, database.fact("cluster")
    if former != name and (unleft := _to_leave(database)):
        cluster = unleft
    elif former != name or database.fact("cluster_has_left"):
        if database.fact("cluster_position"):  # it has reached Redis, and has not settled with it
            sharing.pause_shared_work(store, now, _UNSETTLED.format(former))
        sharing.leave(store)
        database.set_fact("cluster", name)
    if cluster is None:
        return None
    for fact, value in ("cluster_host", cluster.host), ("cluster_settings", cluster.values):
        if database.fact(fact) != value:
            database.set_fact(fact, value)
    from schedd.cluster.coordinator import RedisCoordinator

    host = reader.host_name(database)
    return RedisCoordinator(_host_id(database, host), host, cluster)


def _to_leave(database: Database) -> Cluster | None:
    """The cluster that this host must tell of its leaving.

    A restored or copied state tells nobody: the host that it came from may still be a member.
    """
    values, position = database.fact("cluster_settings"), database.fact("cluster_position")
    if not (values and position):
        return None
    me = _host_id(database, reader.host_name(database))
    return Cluster(values) if me in (position.get("peers") or [me]) else None


def _host_id(database: Database, host: str) -> str:
    """This host's id. It depends on the machine too: a disk image may be copied with its state."""
    import hashlib  # which loads OpenSSL

    if (token := database.fact("host_token")) is None:
        database.set_fact("host_token", token := os.urandom(16).hex())
    machine = b""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_bytes()
    return hashlib.sha256(f"{token}{host}".encode() + machine).hexdigest()[:12]
