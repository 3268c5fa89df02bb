"""Joining the cluster that the settings name, and leaving one that they no longer do."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from schedd.config.settings import Settings
from schedd.store import reader, sharing
from schedd.store.database import Database
from schedd.store.runs import RunStore

if TYPE_CHECKING:
    from schedd.cluster.coordinator import RedisCoordinator


def coordinator_for(settings: Settings, store: RunStore) -> "RedisCoordinator | None":
    """The coordinator of the cluster that the settings name. Any earlier cluster is left first."""
    database, cluster = store.database, settings.cluster
    name = cluster and cluster.name
    if database.fact("cluster") != name:
        sharing.leave(store)
        database.set_fact("cluster", name)
    if cluster is None:
        return None
    if database.fact("cluster_host") != cluster.host:
        database.set_fact("cluster_host", cluster.host)
    from schedd.cluster.coordinator import RedisCoordinator

    host = reader.host_name(database)
    return RedisCoordinator(_host_id(database, host), host, cluster)


def _host_id(database: Database, host: str) -> str:
    """This host's id. It depends on the machine too: a disk image may be copied with its state."""
    import hashlib  # which loads OpenSSL

    if (token := database.fact("host_token")) is None:
        database.set_fact("host_token", token := os.urandom(16).hex())
    machine = b""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_bytes()
    return hashlib.sha256(f"{token}{host}".encode() + machine).hexdigest()[:12]
