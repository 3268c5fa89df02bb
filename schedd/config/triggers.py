"""The values of `watch` and `webhook`, and their conflicts with a job's other keys."""

import os
import re
from collections.abc import Mapping
from typing import Any

from schedd.config import job_kinds, kinds
from schedd.config.data import MAX_BYTES
from schedd.config.kinds import STRING, kind, word
from schedd.config.patterns import is_pattern
from schedd.config.record import Record, key

ANY_DEPTH = "**"
DELIVERIES_KEPT = 100_000  # of each job


def _escaped(path: str) -> str:
    return re.sub(r"[*?[]", r"[\g<0>]", path)


def resolved(pattern: str) -> str:
    """The pattern with no `..`, so that a file has one path however the pattern is spelt.

    It looks at the disk, since above a link lies the parent of its target.
    """
    while "/../" in pattern:
        head, _, rest = pattern.partition("/../")
        folder = re.sub(r"\[([*?[])\]", r"\1", head)
        above = os.path.dirname(os.path.realpath(folder) if os.path.islink(folder) else folder)
        pattern = f"{_escaped(above).rstrip('/')}/{rest}"
    return pattern


@kind(STRING)
def pattern(value: object, folder: str) -> str:
    """An absolute pattern, in which `**` is always a whole part, and never repeated or last."""
    typed = word(value, 'a path with wildcards, such as "/srv/in/*.csv"')
    if re.search(r"\{[^/]*,[^/]*\}", typed):
        raise ValueError('braces are not expanded: write a list, such as ["/in/*.a", "/in/*.b"]')
    if any(ANY_DEPTH in part and part != ANY_DEPTH for part in typed.split("/")):
        raise ValueError('"**" stands for folders, between slashes: write "/in/**/*.csv"')
    if is_pattern(f"{typed}/".rpartition("/../")[0]):
        raise ValueError('".." cannot follow a wildcard: name the folder that it leads to')
    typed += "*" * typed.endswith("/")
    full: str = kinds.path.read(typed, _escaped(folder))
    full = re.sub(r"(/\*\*)+", "/**", full)
    return f"{full.rstrip('/')}/*" if full.endswith(("/", ANY_DEPTH)) else full


class Webhook(Record):
    secret_file: str = key(  # not shown, because someone will paste the secret itself
        kinds.path._replace(secret=True), None, "The file that holds the secret.", per_job=True
    )
    max_size: int = key(kinds.size("1B"), "1MiB", "The largest body, up to the default.")
    rate: list[Any] = key(job_kinds.rate, "600/1m", "The most deliveries in a period.")


_table = kinds.table_with(Webhook.KEYS, lambda table: [])


@kind(
    {
        "type": "object",
        "properties": {name: it.kind.schema for name, it in Webhook.KEYS.items()},
        "required": ["secret_file"],
        "additionalProperties": False,
    },
    secret=True,
)
def webhook(value: object, folder: str) -> dict[str, Any]:
    if not (isinstance(value, dict) and "secret_file" in value):
        raise ValueError('expected { secret_file = "FILE" }, with the secret in that file')
    hook = Webhook(_table.read(value, folder))
    if hook.max_size > MAX_BYTES:
        raise ValueError("max_size can be 1MiB at most, like any run's data")
    if hook.rate[0] > DELIVERIES_KEPT:
        raise ValueError(f"rate can count {DELIVERIES_KEPT:,} deliveries at most")
    return hook.values


def problems(table: Mapping[str, Any], *, runs_tasks: bool) -> list[str]:
    found = [
        f"{name}: its data would have to name a task. Use an entrypoint or a command"
        for name in ("watch", "webhook")
        if runs_tasks and table.get(name)
    ]
    if "watch_settle" in table and not table.get("watch"):
        found.append('watch_settle: there is nothing to watch. Add watch = "/FOLDER/*"')
    return found
