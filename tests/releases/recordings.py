"""Saving an instance or a cluster, and setting it up again on any machine."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from schedd.system.processes import boot_id
from tests.releases.redating import Redating
from tests.releases.released import stored

FOLDER = Path(__file__).parent
_EARLIER_BOOT = b"00000000-0000-0000-0000-000000000000"


def save_home(home, target):
    with closing(sqlite3.connect(home.instance.database)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    unwanted = shutil.ignore_patterns("*.sock*", "*.lock", "*.err", "*.log", "logs", "*.db-*")
    shutil.copytree(home.path, target, ignore=unwanted)
    # So that it opens alike on the machine that recorded it and on any other.
    for path in (target / "state").rglob("*.*"):
        path.write_bytes(path.read_bytes().replace(boot_id().encode(), _EARLIER_BOOT))


def load_home(source, home, redating=None):
    shutil.copytree(source, home.path, dirs_exist_ok=True)
    for path in (home.path, *home.path.rglob("*")):
        path.chmod(path.stat().st_mode & ~0o022)  # whatever the umask of the checkout
    (redating or Redating(source)).home(home)


def save_cluster(group, server, target):
    for host in group:
        save_home(host, target / host.name)
    for trace in group.path.glob("*.trace"):
        shutil.copy(trace, target)
    keys = {key: _read_key(server.client, key) for key in sorted(server.client.scan_iter())}
    saved = {"hosts": {host.name: _host_id(host) for host in group}, "keys": keys}
    (target / "redis.json").write_text(json.dumps(saved, indent=1) + "\n")


def load_cluster(source, group, server):
    """A host's id depends on its machine, so each is replaced by the one that it has here."""
    redating = Redating(source)
    text, renamed = redating.value((source / "redis.json").read_text()), {}
    for name, recorded_id in json.loads(text)["hosts"].items():
        load_home(source / name, host := group.add(), redating)
        group.configure(host, server.url)
        renamed[recorded_id] = _host_id(host)
    for pair in renamed.items():
        text = text.replace(*pair)
        for host in group:
            with closing(sqlite3.connect(host.instance.database)) as database, database:
                database.execute("UPDATE runs SET ref = replace(ref, ?, ?)", pair)
                database.execute("UPDATE outbox SET operations = replace(operations, ?, ?)", pair)
    for trace in source.glob("*.trace"):
        (group.path / trace.name).write_text(redating.value(trace.read_text()))
    for key, saved in json.loads(text)["keys"].items():
        _write_key(server.client, key, **saved)


def _host_id(host):
    """As 0.1.0 works it out. A release that did otherwise would come back as a stranger."""
    ((token,),) = stored(host, "SELECT value FROM facts WHERE name = 'host_token'")
    machine = Path("/etc/machine-id")
    text = f"{json.loads(token)}{host.name}".encode()
    return hashlib.sha256(text + (machine.read_bytes() if machine.exists() else b"")).hexdigest()[
        :12
    ]


def _read_key(client, key):
    kind = client.type(key)
    value = {
        "string": client.get,
        "hash": client.hgetall,
        "list": lambda key: client.lrange(key, 0, -1),
        "set": lambda key: sorted(client.smembers(key)),
        "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
        "stream": lambda key: dict(client.xrange(key)),
    }[kind](key)
    saved = {"kind": kind, "value": value, "seconds": client.ttl(key)}
    if kind == "stream" and (groups := client.xinfo_groups(key)):
        assert not any(group["pending"] for group in groups)
        saved["groups"] = {group["name"]: group["last-delivered-id"] for group in groups}
    return saved


def _write_key(client, key, kind, value, seconds, groups=None):
    if kind == "stream":
        for entry, fields in value.items():
            client.xadd(key, fields, id=entry)
        for name, position in (groups or {}).items():
            client.xgroup_create(key, name, position, mkstream=True)
    else:
        {
            "string": lambda: client.set(key, value),
            "hash": lambda: client.hset(key, mapping=value),
            "list": lambda: client.rpush(key, *value),
            "set": lambda: client.sadd(key, *value),
            "zset": lambda: client.zadd(key, value),
        }[kind]()
    if seconds > 0:
        client.expire(key, seconds)
