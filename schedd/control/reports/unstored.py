"""What follows from the runners' journals, and no daemon has stored yet."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import NamedTuple

from schedd.model import AttemptRecord, Flow, Item, Step


class Unstored(NamedTuple):
    attempts: dict[int, list[AttemptRecord]]  # by run
    flows: dict[int, Flow]
    steps: dict[int, list[Step]]  # by flow. One that is "open" has no run if a daemon must add it
    items: dict[tuple[int, str], list[Item]]  # by flow and job
    held_back: dict[str, str]  # by job, the reason

    def part(self, is_own: Callable[[str], bool], own_runs: Container[int]) -> "Unstored":
        """What an operator may see of it."""
        from schedd.store.concealing import cause, in_step

        flows = (it for it in self.flows.values() if any(map(is_own, it.nodes)))
        return Unstored(
            {run: it for run, it in self.attempts.items() if run in own_runs},
            {flow.id: replace(flow, data=None) for flow in flows},
            {
                flow: [in_step(it, is_own) for it in each if is_own(it.job)]
                for flow, each in self.steps.items()
            },
            {key: it for key, it in self.items.items() if is_own(key[1])},
            {job: cause(it, is_own) or "" for job, it in self.held_back.items() if is_own(job)},
        )
