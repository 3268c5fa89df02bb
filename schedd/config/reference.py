"""The key tables in docs/ and the JSON Schema, made from the declarations of the keys.

To bring them up to date: python -m schedd.config.reference docs
"""

import itertools
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from schedd.config.job import Job
from schedd.config.record import Key
from schedd.config.settings import Channel, Cluster, Settings


def default_of(key: Key) -> str:
    """In Markdown."""
    if key.unset:
        return key.unset
    return "" if key.default in (None, [], {}) else f"`{json.dumps(key.default)}`"


def _table(keys: Iterable[Key]) -> str:
    rows = (f"| `{key.name}` | {default_of(key)} | {key.meaning} |" for key in keys)
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


def _blocks() -> dict[str, str]:
    topics = itertools.groupby(Job.KEYS.values(), lambda key: key.topic)
    return {
        "job keys": "\n\n".join(f"### {topic}\n\n{_table(keys)}" for topic, keys in topics),
        "personal keys": ", ".join(f"`{key.name}`" for key in Job.KEYS.values() if key.personal),
        "settings": _table(Settings.KEYS.values()),
        "channel keys": _table(Channel.KEYS.values()),
        "cluster keys": _table(Cluster.KEYS.values()),
    }


def job_schema() -> dict[str, Any]:
    """The usual spelling of each value. schedd itself also takes, say, a number in quotes."""
    properties = {}
    for name, key in Job.KEYS.items():
        schema = key.kind.schema
        if key.default is None and not key.personal:
            schema = {"anyOf": [schema, {"const": False}]}
        default = {} if key.default in (None, [], {}) else {"default": key.default}
        properties[name] = {"description": key.meaning, **schema, **default}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "schedd job file",
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
        "oneOf": [{"required": ["command"]}, {"required": ["entrypoint"]}],
    }


def current_docs(docs: Path) -> dict[Path, str]:
    """What each file that is generated, in whole or in part, should hold."""
    blocks = _blocks()
    files = {docs / "job.schema.json": json.dumps(job_schema(), indent=2) + "\n"}
    for page in (docs / "job-files.md", docs / "settings.md"):
        files[page] = re.sub(
            r"(?s)(<!-- generated: ([a-z ]+) -->).*?(<!-- end -->)",
            lambda match: f"{match[1]}\n\n{blocks[match[2]]}\n\n{match[3]}",
            page.read_text(encoding="utf-8"),
        )
    return files


if __name__ == "__main__":
    for file, content in current_docs(Path(sys.argv[1])).items():
        file.write_text(content, encoding="utf-8")
