"""The key tables in docs/ and the JSON Schema, made from the declarations of the keys.

To bring them up to date: python -m schedd.config.reference docs
"""

import itertools
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from schedd.config.job import FILE_KEYS
from schedd.config.record import Key
from schedd.config.rules import PROGRAM_KEYS
from schedd.config.settings import Channel, Cluster, Settings
from schedd.config.steps import MAX_STEPS, PLACES


def default_of(key: Key) -> str:
    """In Markdown."""
    if key.unset:
        return key.unset
    return "" if key.default in (None, [], {}) else f"`{json.dumps(key.default)}`"


def _table(keys: Iterable[Key]) -> str:
    rows = (f"| `{key.name}` | {default_of(key)} | {key.meaning} |" for key in keys)
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


def places() -> Iterator[tuple[str, str, str]]:
    """In Markdown: some keys, what they are at the top of a file of steps, and what in a step."""
    for place, meanings in PLACES.items():
        names = (f"`{key.name}`" for key in FILE_KEYS.values() if key.place == place)
        others = "all others, such as `user`, `timeout` and `retries`"
        yield others if place == "default" else ", ".join(names), *meanings


def _blocks() -> dict[str, str]:
    topics = itertools.groupby(FILE_KEYS.values(), lambda key: key.topic)
    return {
        "job keys": "\n\n".join(f"### {topic}\n\n{_table(keys)}" for topic, keys in topics),
        "places": "\n".join(
            [
                "| Keys | Above the first step | Below a `[steps.NAME]` header |",
                "|---|---|---|",
                *(
                    f"| {keys} | {at_top.capitalize()}. | {in_step.capitalize()}. |"
                    for keys, at_top, in_step in places()
                ),
            ]
        ),
        "personal keys": ", ".join(f"`{key.name}`" for key in FILE_KEYS.values() if key.per_job),
        "settings": _table(Settings.KEYS.values()),
        "channel keys": _table(Channel.KEYS.values()),
        "cluster keys": _table(Cluster.KEYS.values()),
    }


def job_schema() -> dict[str, Any]:
    """The usual spelling of each value. schedd itself also takes, say, a number in quotes."""
    properties = {}
    for name, key in FILE_KEYS.items():
        schema = key.kind.schema
        if key.default is None and not key.per_job:
            schema = {"anyOf": [schema, {"const": False}]}
        default = {} if key.default in (None, [], {}) else {"default": key.default}
        properties[name] = {"description": key.meaning, **schema, **default}
    step_keys = [name for name, key in FILE_KEYS.items() if key.place != "flow"]
    only_in_steps = [name for name, key in FILE_KEYS.items() if key.place == "step"]
    runs_something = [{"required": [name]} for name in PROGRAM_KEYS]
    properties["steps"] |= {
        "minProperties": 1,
        "maxProperties": MAX_STEPS,
        "propertyNames": {"pattern": "^[^:/@.#-][^:/@]*$"},
        "additionalProperties": {
            "type": "object",
            "properties": {name: {"$ref": f"#/properties/{name}"} for name in step_keys},
            "additionalProperties": False,
            "oneOf": runs_something,
        },
    }
    kinds_of_file = [*runs_something, {"required": ["steps"]}]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "schedd job file",
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
        "oneOf": [*kinds_of_file, {"required": ["django"], "not": {"anyOf": kinds_of_file}}],
        "not": {"required": ["after"]},
        "dependencies": {"steps": {"properties": dict.fromkeys(only_in_steps, False)}},
    }


def current_docs(docs: Path) -> dict[Path, str]:
    """What each file that is generated, in whole or in part, should hold."""
    blocks = _blocks()
    files = {docs / "job.schema.json": json.dumps(job_schema(), indent=2) + "\n"}
    for page in (docs / "job-files.md", docs / "settings.md", docs / "flows.md"):
        files[page] = with_blocks(page, blocks)
    return files


def with_blocks(page: Path, blocks: dict[str, str]) -> str:
    """The page's text, with each generated part filled in by its name."""
    return re.sub(
        r"(?s)(<!-- generated: ([a-z ]+) -->).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n\n{blocks[match[2]]}\n\n{match[3]}",
        page.read_text(encoding="utf-8"),
    )


if __name__ == "__main__":
    for file, content in current_docs(Path(sys.argv[1])).items():
        file.write_text(content, encoding="utf-8")
