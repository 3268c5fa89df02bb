"""An entrypoint's argument, made by hand."""

import json
from dataclasses import dataclass, field
from typing import Any

from schedd.config.data import encode_data


@dataclass
class FakeRun:
    """A `schedd.Run` for tests. `reported` lists what `progress` was given."""

    data: Any
    job: str
    id: int
    attempt: int
    slot: str | None
    previous_slot: str | None
    flow: str | None
    flow_dir: str | None
    inputs: dict[str, Any]
    reported: list[object] = field(default_factory=list)

    def progress(self, value: object) -> None:
        self.reported.append(value)


def make_run(
    data: object = None,
    *,
    job: str = "test",
    id: int = 1,
    attempt: int = 1,
    slot: str | None = None,
    previous_slot: str | None = None,
    flow: str | None = None,
    flow_dir: str | None = None,
    results: dict[str, object] | None = None,
) -> FakeRun:
    """An entrypoint's argument. `data` and `results` go through JSON, as for a real run."""
    data, results = (json.loads(encode_data(it)) for it in (data, results or {}))
    inputs = {"data": data, "results": results}
    return FakeRun(data, job, id, attempt, slot, previous_slot, flow, flow_dir, inputs)
