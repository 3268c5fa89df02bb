"""How things stand while no daemon keeps the database current, by the engine's own recovery."""

import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import astuple

from schedd.config.job import Job
from schedd.config.loader import Loader
from schedd.control.reports.unstored import Unstored
from schedd.control.state.journals import follow_journals, is_listening
from schedd.control.state.settings import stored_settings
from schedd.engine.api import Engine
from schedd.instance import Instance
from schedd.lifecycle import FINAL
from schedd.model import Flow, Item, JobState, RunRecord, Step
from schedd.store import definitions, flow_lookup, lookup, overlay, reader
from schedd.store.database import Database
from schedd.store.runs import RunStore

_MOST_ITEMS_COPIED = 10_000


def recover(
    instance: Instance, database: Database, active: list[RunRecord], watched: list[str], now: float
) -> tuple[list[RunRecord], Unstored]:
    """Run the recovery on a copy in memory, and make `database` show the states that follow.

    `watched` names the jobs that may have become overdue. Returns the runs that the database has
    as active, as they really are.
    """
    numbers = {run.flow for run in active if run.flow}
    flows = list(filter(None, (flow_lookup.by_id(database, number) for number in numbers)))
    steps = {flow.id: flow_lookup.steps(database, flow.id) for flow in flows}
    others = lookup.by_ids(database, (it.run for each in steps.values() for it in each if it.run))
    active = [*active, *filter(lookup.is_running_group, others)]
    names = {*watched, *(run.job for run in active), *(it for flow in flows for it in flow.nodes)}
    stored = filter(None, (definitions.get(database, name) for name in names))
    jobs: dict[str, Job] = Loader(stored).jobs
    with closing(Database.in_memory()) as copy:
        first_new = RunStore(database).next_run
        copy.set_fact("clock", database.fact("clock", ()))
        copy.set_fact("drain", database.fact("drain", ()))
        copy.set_fact("next_run", first_new)
        store = RunStore(copy)
        for run in (*active, *(run for run in others if run.state in FINAL)):
            store.add(run)
        for name in names:
            if state := reader.job_state(database, name):
                store.add_state(state)
            else:
                jobs.pop(name, None)
        for flow in flows:
            is_whole = _is_self_contained(flow, steps[flow.id], jobs)
            flow_lookup.copy(database, copy, flow.id, is_whole=is_whole)
        store.commit()

        engine = Engine(store, stored_settings(database), jobs.values(), now, 0.0)
        follow_journals(instance, engine, is_listening, is_restored=database.is_restored())
        engine.check_health(len(names))
        _advance_flows(database, engine, store, names, first_new)
        runs = list(filter(None, (store.get(run.id) for run in active)))
        unstored = Unstored(lookup.attempts(copy, runs), {}, {}, {}, {})
        for flow in flows:
            _note_flow(unstored, store, flow, runs, first_new)
        for run in store.select("id >= ? AND reason_code = 'held_back'", first_new):
            if run.trigger != "backfill":
                unstored.held_back[run.job] = run.reason or ""
        return runs, unstored


def _is_self_contained(flow: Flow, steps: list[Step], jobs: Mapping[str, Job]) -> bool:
    """Whether a small copy has all that it takes to decide the flow's next steps."""
    plan = flow.nodes
    return (
        flow.ref is None
        and sum(step.items for step in steps) <= _MOST_ITEMS_COPIED
        and all(name in jobs and set(node.parents) <= plan.keys() for name, node in plan.items())
    )


def _advance_flows(
    database: Database, engine: Engine, store: RunStore, names: set[str], first_new: int
) -> None:
    """Decide the next steps. The runs that this adds do not count: only a daemon gives out ids."""

    def states() -> dict[str, JobState]:
        return {it.name: JobState(*astuple(it)) for it in map(engine.job_state, names) if it}

    states_before = states()
    for _ in names:  # one round may end a step, and so call for another
        engine.advance_flows(sys.maxsize)
    new, totals = store.select("id >= ?", first_new), Counter(store.totals)
    for run in new:
        totals.subtract(
            (run.job, it) for it in ((run.state, "kept") if run.state in FINAL else ("open",))
        )
    with_new = {run.job for run in new}
    after = (states_before[name] if name in with_new else it for name, it in states().items())
    overlay.assume_states(database, after, totals)


def _note_flow(
    unstored: Unstored, store: RunStore, flow: Flow, runs: list[RunRecord], first_new: int
) -> None:
    unstored.flows[flow.id] = store.flows.get(flow.id) or flow
    unstored.steps[flow.id] = steps = store.flows.steps(flow.id)
    for step in steps:
        if (step.run or 0) >= first_new:
            step.run = None
    for run in runs:
        if run.flow == flow.id and run.item is not None and run.state in FINAL:
            item = Item(run.item, run.state, run.id, None)
            unstored.items.setdefault((flow.id, run.job), []).append(item)
