"""schedd.toml: the settings for all jobs."""

import os
import re
from collections.abc import Collection
from typing import Any

from schedd.config import job_kinds, kinds
from schedd.config.job import Job
from schedd.config.kinds import STRING, duration, integer, kind, size, word
from schedd.config.problems import ConfigError, shown
from schedd.config.record import Record, key, read_table
from schedd.config.tomlfile import parse_toml, read_text
from schedd.instance import Instance
from schedd.text import suggestion


@kind(STRING, secret=True)
def _apprise_url(value: object, folder: str) -> str:
    expected = 'an Apprise URL such as "ntfy://topic", "mail:ADDRESS" or { command = ... }'
    if not re.match(r"\w+://", url := word(value, expected)):
        raise ValueError(f"expected {expected}")
    return url


@kind(STRING)
def _address(value: object, folder: str) -> str:
    recipient: str = job_kinds.recipient.read(f"mail:{word(value, 'an address')}", folder)
    return recipient.removeprefix("mail:")


class Channel(Record):
    """Where notifications go. Exactly one attribute is set."""

    url: str | None = key(
        _apprise_url,
        None,
        "The URL of a service such as Slack or ntfy, in the form that the Apprise library takes. "
        "Needs the `notify` extra.",
    )
    url_file: str | None = key(
        kinds.path._replace(secret=True),
        None,
        "A file that holds an Apprise URL, to keep its token private.",
    )
    mail: str | None = key(_address, None, "An address to reach through the host's `sendmail`.")
    command: str | list[str] | None = key(
        job_kinds.command._replace(secret=True),
        None,
        "A command to run for each notification, as a string or a list.",
    )


@kind({"type": ["string", "object"]}, secret=True)
def _channel(value: object, folder: str) -> Any:
    if not isinstance(value, dict):
        if isinstance(value, str) and value.startswith("mail:"):
            return {"mail": _address.read(value.removeprefix("mail:"), folder)}
        return {"url": _apprise_url.read(value, folder)}
    values = kinds.table_with(Channel.KEYS, lambda table: []).read(value, folder)
    if len(values) != 1 or None in values.values():
        raise ValueError(f"expected exactly one of {', '.join(Channel.KEYS)}")
    return values


@kind(STRING, secret=True)
def _redis_url(value: object, folder: str) -> str:
    from urllib.parse import urlsplit

    expected = 'a URL such as "redis://host:6379/0", "rediss://host" or "unix:///run/redis.sock"'
    url = word(value, expected)
    try:
        if re.match(r"(rediss?|unix)://\S*$", url) and urlsplit(url).port != 0:
            return url
    except ValueError:
        pass  # its text would quote a part of the URL
    raise ValueError(f"expected {expected}, with any special character of a password %-encoded")


@kind(STRING)
def _cluster_name(value: object, folder: str) -> str:
    expected = 'a name of letters, digits, ".", "-" and "_"'
    if not re.fullmatch(r"[\w.-]{1,100}", name := word(value, expected)):
        raise ValueError(f"expected {expected}")
    return name


@kind(STRING)
def _host_and_port(value: object, folder: str) -> str:
    expected = 'a host and a port, such as "10.0.0.1:26379"'
    match = re.fullmatch(r"[^\s/@,]+:([0-9]{1,5})", word(value, expected))
    if not match or not 0 < int(match[1]) < 65536:
        raise ValueError(f"expected {expected}")
    return match[0]


class Cluster(Record):
    url: str = key(
        _redis_url,
        "redis://",
        "The Redis or Valkey server: `redis://`, `rediss://` for TLS, or `unix://`. Required, "
        "unless there are `sentinels`.",
        unset="none",
    )
    name: str = key(
        _cluster_name,
        "schedd",
        "The cluster's name. Give different names to clusters that share one Redis server.",
    )
    host: str | None = key(
        kinds.name, None, "What `status` and `history` call this host.", unset="its host name"
    )
    password_file: str | None = key(
        kinds.path._replace(secret=True), None, "A file that holds the Redis server's password."
    )
    tls_ca_file: str | None = key(
        kinds.path, None, "Certificates to trust for `rediss://`.", unset="the system's"
    )
    tls_cert_file: str | None = key(
        kinds.path, None, "This host's certificate, for a server that asks for one."
    )
    tls_key_file: str | None = key(
        kinds.path,
        None,
        "The unencrypted private key of `tls_cert_file`.",
        unset="in `tls_cert_file`",
    )
    sentinels: list[str] = key(
        kinds.several(_host_and_port),
        [],
        'Redis Sentinels to ask for the server\'s address, each as `"host:port"`.',
    )
    sentinel_service: str | None = key(
        kinds.name, None, "The name under which the sentinels monitor the server."
    )
    lease: float = key(
        duration("1s"),
        "60s",
        "How long a host may be out of touch before the other hosts take over its runs.",
    )


def _cluster_problems(table: dict[str, Any]) -> list[str]:
    from importlib.util import find_spec

    if find_spec("redis") is None:
        return ["url: a cluster needs the redis library. Install schedd with its [cluster] extra"]
    if table.get("tls_key_file") and not table.get("tls_cert_file"):
        return ["tls_cert_file: needed with tls_key_file"]
    if table.get("tls_cert_file") and not str(table.get("url")).startswith("rediss:"):
        return ['tls_cert_file: needs a url that starts with "rediss://", which turns TLS on']
    if table.get("sentinels"):
        return [] if table.get("sentinel_service") else ["sentinel_service: needed with sentinels"]
    if table.get("sentinel_service"):
        return ["sentinels: needed with sentinel_service"]
    return [] if "url" in table else ['url: missing. Add one such as url = "redis://host:6379"']


def _defaults_problems(table: dict[str, Any]) -> list[str]:
    per_job = (name for name in table if name in Job.KEYS and Job.KEYS[name].per_job)
    return [f"{name}: cannot be the same for all jobs. Set it in a job file" for name in per_job]


def _check_name(name: str) -> None:
    if not name or name != name.strip() or not name.isprintable():
        raise ValueError("expected a name with no control characters, or spaces around it")
    if name in Settings.KEYS:
        raise ValueError("this is a setting of its own: move it above the first [table]")


def _check_channel_name(name: str) -> None:
    _check_name(name)
    if ":" in name:
        raise ValueError('expected a name with no ":"')


class Settings(Record):
    """The constructor checks nothing, as with a Job. Files go through `read_settings`."""

    max_running: int = key(
        integer(1),
        2000,
        "The most runs that may go at once, over all jobs. Further runs wait their turn.",
    )
    history_max_age: float = key(duration("1s"), "30d", "How long a finished run is remembered.")
    history_max_runs: int = key(
        integer(1, 10**9), 10_000, "How many finished runs of each job are remembered."
    )
    history_max_size: int = key(
        size("1MB"), "1GB", "How much space the history of all jobs may take, with their results."
    )
    audit_max_age: float = key(duration("1s"), "365d", "How long the audit record keeps an action.")
    read_groups: list[str] = key(
        kinds.several(job_kinds.group),
        [],
        "Groups whose members may read every job's state, history and logs.",
    )
    admin_groups: list[str] = key(
        kinds.several(job_kinds.group),
        [],
        "Groups whose members may read every job, and also steer it (pause, trigger, cancel and "
        "so on).",
    )
    defaults: dict[str, Any] = key(
        kinds.table_with(Job.KEYS, _defaults_problems),
        {},
        "A table of job keys that apply to every job that does not set them itself.",
    )
    locks: dict[str, int] = key(
        kinds.table_of(integer(1), _check_name),
        {},
        "A table of how many runs may hold each `lock` at once. A lock that is not listed admits "
        "one run.",
    )
    _channels: dict[str, dict[str, Any]] = key(
        kinds.table_of(_channel, _check_channel_name),
        {},
        "A table of named places to send notifications to, for a job's `notify`.",
        name="channels",
    )
    _cluster: dict[str, Any] | None = key(
        kinds.table_with(Cluster.KEYS, _cluster_problems),
        None,
        "A table that names a Redis server, through which several hosts share their slots and "
        "queues.",
        name="cluster",
    )

    @property
    def channels(self) -> dict[str, Channel]:
        return {name: Channel(values) for name, values in self._channels.items()}

    @property
    def cluster(self) -> Cluster | None:
        return None if self._cluster is None else Cluster(self._cluster)


def unknown_channels(notify: list[str], channels: Collection[str]) -> list[str]:
    """A problem for each name in `notify` that is not among `channels`."""
    problems: list[str] = []
    for name in notify:
        if name not in channels and not name.startswith("mail:") and len(problems) < 100:
            is_address = "@" in name and "://" not in name
            address = name.removeprefix("mailto:")
            hint = (
                f' Did you mean "mail:{address}"?'
                if is_address
                else suggestion(name[:100], channels)
            )
            problems.append(
                f"notify = {shown(name)}: expected a name from [channels] in schedd.toml, "
                f'or "mail:ADDRESS".{hint}'
            )
    return problems


def load_settings(instance: Instance) -> Settings:
    path = str(instance.settings_file)
    try:
        os.lstat(path)
    except FileNotFoundError:
        return Settings({})
    except OSError:
        pass  # reading it says why
    return read_settings(path)


def read_settings(path: str, *, check_trust: bool = True) -> Settings:
    table = parse_toml(path, read_text(path, check_trust=check_trust))
    problems = [
        f"{name}: this is a job key. Put it under [defaults], or in a file in jobs.d"
        for name in table
        if name in Job.KEYS
    ]
    table = {name: value for name, value in table.items() if name not in Job.KEYS}
    settings = Settings(read_table(Settings.KEYS, table, os.path.dirname(path), problems))
    channels = table.get("channels")  # as typed: a broken channel is not also an unknown one
    notify = settings.defaults.get("notify", [])
    unknown = unknown_channels(notify, channels if isinstance(channels, dict) else {})
    problems += [f"defaults.{problem}" for problem in unknown]
    if problems:
        raise ConfigError(path, problems)
    return settings
