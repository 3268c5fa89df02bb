"""What follows from the runners' journals, and no daemon has stored yet."""

from typing import NamedTuple

from schedd.model import AttemptRecord, Flow, Item, Step


class Unstored(NamedTuple):
    attempts: dict[int, list[AttemptRecord]]  # by run
    flows: dict[int, Flow]
    steps: dict[int, list[Step]]  # by flow. One that is "open" has no run if a daemon must add it
    items: dict[tuple[int, str], list[Item]]  # by flow and job
    held_back: dict[str, str]  # by job, the reason
