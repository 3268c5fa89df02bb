"""The connection to Redis. Threads do the waiting, so a slow server never holds up the loop."""

import json
import os
import queue
import re
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from schedd.config.problems import without_urls
from schedd.config.settings import Cluster

KEY_VERSION = 1
_PARTS = (
    "keys",
    "streams",
    "checkpoints",
    "options",
    "queue",
    "permits",
    "jobs",
    "flows",
    "exchange",
)
_SCRIPT = "".join(files(__package__).joinpath(f"{part}.lua").read_text() for part in _PARTS)
_RETRY_SECONDS = 0.25


class Answer(NamedTuple):
    reply: dict[str, Any]
    results: list[Any] | None  # one for each operation; None if they were not carried out
    asked: float  # by `uptime`
    skew: tuple[float, float]  # the least and the most that our clock can be ahead


def uptime() -> float:
    """Leases run on through a suspend, which the monotonic clock leaves out."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class RedisLink:
    def __init__(self, settings: Cluster, me: str) -> None:
        self._settings, self._me = settings, me
        self._prefix = f"schedd:{settings.name}:v{KEY_VERSION}:"
        self._timeout = min(5.0, max(1.0, settings.lease / 4))
        self._secrets: list[str] = []
        self._questions: queue.SimpleQueue[tuple[str, str] | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._is_closed = threading.Event()
        # Never closed by hand: it goes with the last thread that might write to it.
        self._signal = os.fdopen(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), "r+b", 0)
        self.error: str | None = None  # why the question in hand is not answered yet
        self.warnings: list[str] = []
        self.is_woken = False
        for work in (self._exchange, self._listen):
            threading.Thread(target=work, daemon=True).start()

    def fileno(self) -> int:
        """Readable when there is an answer, an error or a wake-up from another host."""
        return self._signal.fileno()

    def clear_signal(self) -> None:
        self._signal.read(8)

    def ask(self, question: dict[str, Any], operations: str) -> None:
        """It is asked again and again until it is answered. One at a time."""
        self._questions.put((json.dumps(question), operations))

    def answer(self) -> Answer | None:
        return None if self._answers.empty() else self._answers.get()

    def close(self) -> None:
        self._is_closed.set()
        self._questions.put(None)

    def _wake(self) -> None:
        os.eventfd_write(self._signal.fileno(), 1)

    def _exchange(self) -> None:
        script = None
        while question := self._questions.get():
            for attempt in count():
                if self._is_closed.is_set():
                    return
                try:
                    if script is None:
                        client = self._connect(self._timeout)
                        self.warnings = _durability_warnings(client)
                        self.warnings += _memory_warnings(client, self._prefix)
                        script = client.register_script(_SCRIPT)
                    answer = self._call(script, question)
                    break
                except Exception as error:  # whatever it is, this thread must go on
                    script = None
                    if attempt:  # one dropped connection is no outage
                        self.error = self._describe(error)
                        self._wake()
                        self._is_closed.wait(_RETRY_SECONDS)
            self.error = None
            self._answers.put(answer)
            self._wake()

    def _call(self, script: Any, question: tuple[str, str]) -> Answer:
        asked, wall = uptime(), time.time()
        texts = script(args=[self._prefix, self._me, *question])
        took = uptime() - asked
        # The inbox can hold any bytes. As lone surrogates they are refused later.
        reply, results = (json.loads(text.decode(errors="surrogateescape")) for text in texts)
        ahead = wall - float(reply["now"])
        return Answer(reply, results, asked, (ahead, ahead + took))

    def _listen(self) -> None:
        """Only to be prompt: whatever it misses, the next heartbeat finds."""
        own_entry = {b"host": self._me.encode()}
        while not self._is_closed.is_set():
            with suppress(Exception):
                client = self._connect(self._timeout + 30)
                now = f"{client.time()[0]}000"
                streams = {self._prefix + key: now for key in ("bell", "inbox", f"mail:{self._me}")}
                while not self._is_closed.is_set():
                    for stream, entries in client.xread(streams, block=30_000) or ():
                        streams[stream.decode()] = entries[-1][0]
                        if any(fields != own_entry for _, fields in entries):
                            self.is_woken = True
                            self._wake()
            self._is_closed.wait(4 * _RETRY_SECONDS)

    def _connect(self, timeout: float) -> Any:
        settings = self._settings
        options: dict[str, Any] = {
            "socket_timeout": timeout,
            "socket_connect_timeout": self._timeout,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
        }
        in_url = urlsplit(settings.url).password or ""
        options |= parse_url(settings.url)  # type: ignore[no-untyped-call]
        if settings.password_file:
            options["password"] = Path(settings.password_file).read_text("utf-8-sig").rstrip("\r\n")
        passwords = in_url, unquote(in_url), options.get("password"), options.get("ssl_password")
        self._secrets = [*filter(None, passwords)]
        if settings.url.startswith("rediss"):
            options = _with_tls(options, settings)
        if not settings.sentinels:
            return redis.Redis.from_pool(redis.ConnectionPool(**options))
        for unused in ("host", "port", "connection_class"):
            options.pop(unused, None)
        options["ssl"] = settings.url.startswith("rediss")
        addresses = [address.rpartition(":") for address in settings.sentinels]
        sentinels = [(host.strip("[]"), int(port)) for host, _, port in addresses]
        # Sentinels may share the server's login, or have none.
        with_login = {key: value for key, value in options.items() if key != "db"}
        without = {k: v for k, v in with_login.items() if k not in ("username", "password")}
        sentinel_class: Any = redis.Sentinel
        sentinel = sentinel_class(sentinels, sentinel_kwargs=with_login)
        if with_login != without:
            sentinel.sentinels += sentinel_class(sentinels, sentinel_kwargs=without).sentinels
        return sentinel.master_for(settings.sentinel_service, **options)

    def _describe(self, error: Exception) -> str:
        text = str(error) or type(error).__name__
        # Each sentinel's error comes after all its options, the passwords among them.
        text = re.sub(r"<redis\.client\.Redis\(.*?\)>\)> - ", "", text)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        is_refusal = isinstance(error, redis.ResponseError | redis.AuthenticationError)
        what = "refuses this host" if is_refusal else "is out of reach"
        return f"Redis {what}: {without_urls(text).partition(' script: ')[0][:300]}"


def _with_tls(options: dict[str, Any], settings: Cluster) -> dict[str, Any]:
    """Add what TLS needs. A key of [cluster] comes first, then the URL's option, then a default."""
    files = {
        "ssl_ca_certs": settings.tls_ca_file,
        "ssl_certfile": settings.tls_cert_file,
        "ssl_keyfile": settings.tls_key_file,
    }
    # With no password at all, OpenSSL would wait for one at the terminal.
    defaults = {"ssl_check_hostname": options.get("ssl_cert_reqs") != "none", "ssl_password": ""}
    options = defaults | options | {name: path for name, path in files.items() if path}
    authority, certificate, key = (options.get(name) for name in files)
    # The library would blame the server, and name no file.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if authority:
        with _naming(authority, "certificates in PEM form"):
            context.load_verify_locations(authority)
    if certificate:
        names = f"{certificate} with {key}" if key else certificate
        with _naming(names, "a certificate and its unencrypted key, in PEM form"):
            context.load_cert_chain(certificate, key, options["ssl_password"])
    return options


@contextmanager
def _naming(paths: str, expected: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"expected {expected}" if isinstance(error, ssl.SSLError) else error.strerror
        raise OSError(f"cannot use {paths}: {cause}") from None


def _memory_warnings(client: Any, prefix: str) -> list[str]:
    try:
        client.memory_usage(f"{prefix}versions")
    except redis.ResponseError:
        return ["Redis refuses MEMORY USAGE, so results may fill it: allow that command"]
    return []


def _durability_warnings(client: Any) -> list[str]:
    """The ways in which this server can lose writes, and those that it does not let us check."""
    try:
        info = client.info()
    except redis.ResponseError:
        return ["could not check that Redis keeps its writes: it refuses INFO"]
    warnings, wanted = [], {}
    if info.get("aof_enabled"):
        wanted["appendfsync"] = "always"
    else:
        warnings.append("Redis loses recent writes if it restarts: set appendonly yes")
    if info.get("connected_slaves"):
        wanted["min-replicas-to-write"] = "1"
    found: dict[str, str] = {}
    for name in wanted:
        with suppress(redis.ResponseError):  # an ACL or a managed server may hide it
            found |= client.config_get(name)
    if found.get("appendfsync", "always") != "always":
        warnings.append("Redis loses recent writes in a power cut: set appendfsync always")
    if found.get("min-replicas-to-write") == "0":
        warnings.append("Redis can lose many writes in a failover: set min-replicas-to-write 1")
    if hidden := [f"{name} {value}" for name, value in wanted.items() if name not in found]:
        warnings.append(
            "could not check that Redis keeps its writes: it does not answer CONFIG GET. "
            f"See that it has {' and '.join(hidden)}"
        )
    if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
        warnings.append("Redis drops keys when it is full: set maxmemory-policy noeviction")
    return warnings
