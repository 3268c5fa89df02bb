"""`schedd retry` and `schedd cancel`, for runs that may belong to a flow."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from schedd.engine import plans, steering
from schedd.engine.actions import Retry
from schedd.engine.flows import handover
from schedd.engine.flows.listeners import save_flow
from schedd.engine.flows.loaded import LoadedFlow
from schedd.engine.state import EngineState
from schedd.errors import Conflict, NotFound
from schedd.lifecycle import FAILED
from schedd.model import Flow, RunRecord, Step
from schedd.text import suggestion


def retry_run(engine: EngineState, run: RunRecord, retry: Retry) -> None:
    flow = engine.store.flows.get(run.flow or 0)
    _check_host(engine, run)
    if run.flow is None or (run.state == "retrying" and retry.from_step is None):
        if retry.from_step is not None:
            raise Conflict(f"Run {run.id} is not part of a flow, so it has no steps.")
        steering.check_retry(engine, run)
        _retry_alone(engine, run, retry)
    elif flow is None:
        raise _too_old(run.flow)
    else:
        _retry_flow(engine, flow, retry)


def retry_job(engine: EngineState, name: str, retry: Retry) -> Iterator[None]:
    """Retry the job's newest run or flow if it failed, and all that was enqueued or backfilled."""
    store = engine.store
    newest = store.newest_result(name) if name in engine.jobs else None
    flow = store.flows.newest_with(name)
    if retry.from_step is not None:
        if flow is None:
            raise Conflict(f'"{name}" has no flow on record.')
        _retry_flow(engine, flow, retry)
        return
    runs = [newest] if newest and newest.state in FAILED else []
    flows = [flow] if flow and flow.trigger not in ("enqueue", "backfill") else []
    after_run = after_flow = 0
    while True:
        enqueued, has_more = store.failed_enqueued(name, after_run)
        for run in (*runs, *enqueued):
            if run.flow is None and (run.finished or 0) >= retry.since:
                _check_host(engine, run)
                _retry_alone(engine, run, retry)
        failed = store.flows.failed_independent(name, after_flow)
        for each in (*flows, *failed):
            _retry_if_failed(engine, each, retry)
        if not (has_more or failed):
            return
        after_run = enqueued[-1].id if enqueued else after_run
        runs, flows, after_flow = [], [], failed[-1].id if failed else after_flow
        yield


def cancel_flow(engine: EngineState, first: RunRecord) -> bool:
    """Cancel the rest of the flow of a first run that has ended. False if it has none open."""
    flow = engine.store.flows.get(first.id)
    if flow is None or flow.state != "running":
        return False
    if flow.is_copy:
        step = engine.store.flows.step(flow.id, flow.job)  # a file of steps counts its own cancels
        engine.coordinator.forward(flow, "cancel", [str(step.cancels)] if step else [])
        return True
    flow.cancels += 1
    save_flow(engine, flow)
    return True


def abandon_all(engine: EngineState) -> None:
    """Cancel every open flow, except those that are still only an enqueued first run."""
    for flow in filter(None, map(engine.store.flows.get, engine.store.flows.open_ids())):
        first = engine.store.flows.step(flow.id, flow.job)
        has_gone_on = flow.id in engine.groups or (first and first.has_ended)
        if flow.trigger != "enqueue" or has_gone_on:
            flow.cancels = 2  # which spares no step, whatever its `when`
            save_flow(engine, flow)


def _retry_alone(engine: EngineState, run: RunRecord, retry: Retry) -> None:
    retry.runs += 1
    if not retry.dry_run:
        steering.retry_run(engine, run)


def _retry_if_failed(engine: EngineState, flow: Flow, retry: Retry) -> None:
    if flow.id in retry.flows:
        return
    steps = LoadedFlow(engine, flow).steps.values()
    has_failed = any(step.state in FAILED and retry.may_repeat(step.job) for step in steps)
    if not has_failed or flow.is_cleared or (flow.finished or engine.now) < retry.since:
        return
    try:
        _retry_flow(engine, flow, retry)
    except Conflict as error:
        if flow.trigger not in ("enqueue", "backfill"):
            retry.left.append(str(error))


def _retry_flow(engine: EngineState, flow: Flow, retry: Retry) -> None:
    """Make the steps that are to be repeated undecided again. `progress` does the rest."""
    from_step = retry.from_step
    if flow.is_cleared:
        raise _too_old(flow.id)
    if flow.is_erased and from_step is not None:
        raise Conflict(f"Flow {flow.id} has succeeded, and its data was erased. Start a new one.")
    earlier_plan = flow.nodes
    if flow.state != "running" and (entry := engine.jobs.get(flow.job)):
        flow = replace(flow, plan=plans.text_for(engine, entry.job))
    loaded = LoadedFlow(engine, flow)
    chosen = _named(loaded, from_step, retry.may_repeat) if from_step is not None else []
    repeated = {*chosen, *(name for name, it in loaded.steps.items() if it.is_unfinished)}
    if not all(map(retry.may_repeat, loaded.plan)):
        if flow.is_copy:  # its host would repeat all that has failed
            raise Conflict(f"Flow {flow.id} has others' jobs too. Give the command on {flow.host}.")
        if not (repeated := {*filter(retry.may_repeat, repeated)}):
            raise Conflict(
                f"No job of yours has failed or was cancelled in flow {flow.id}. "
                "To repeat a step that succeeded, add --from STEP."
            )
    if not repeated:
        state = "is still going" if flow.state == "running" else f"has ended as {flow.state}"
        raise Conflict(
            f"Flow {flow.id} {state}, and no step of it has failed or was cancelled. "
            "To repeat a step that succeeded, add --from STEP."
        )
    following = plans.followers(loaded.plan, repeated)
    for name in loaded.plan:
        is_going = loaded.steps[name].state in ("open", "joining")
        is_stopping = flow.cancels or loaded.steps[name].cancels
        if is_going and (name in following or name in repeated or is_stopping):
            which = name if retry.may_repeat(name) else "Another's job"
            raise Conflict(f"{which} is still going in flow {flow.id}. Wait for it, or cancel it.")
    if first := engine.store.get(flow.id):
        steering.check_key(engine, first)
        if handover.is_part(loaded) and not repeated.isdisjoint(_named(loaded, flow.job)):
            raise Conflict(f"Run {first.id} has its flow on {first.host}. Give the command there.")
    again = repeated | following | (loaded.plan.keys() - earlier_plan.keys())
    retry.flows[flow.id] = [
        it for it, node in loaded.plan.items() if it in again and not node.members
    ]
    if flow.is_copy:
        engine.coordinator.forward(flow, "retry", chosen[:1], dry_run=retry.dry_run)
    elif not retry.dry_run:
        # Such a step's runs and items were made from another list, or were never approved.
        for name in again & earlier_plan.keys():
            now, then = loaded.plan[name], earlier_plan[name]
            is_unapproved = now.approve and not then.approve and not now.for_each
            if name != flow.job and (now.for_each != then.for_each or is_unapproved):
                engine.store.flows.drop_items(old := loaded.steps[name])
                loaded.steps[name] = replace(old, run=None, result_bytes=0, is_approved=False)
            if (set(now.parents), now.when) != (set(then.parents), then.when):
                loaded.steps[name].outside = None  # it was joined on other terms
        _reset(loaded, repeated - following, following, chosen)


def _named(loaded: LoadedFlow, typed: str, is_known: Callable[[str], bool] = bool) -> list[str]:
    """The step with this full or short name. A group stands for all its steps."""
    plan = {name: node for name, node in loaded.plan.items() if is_known(name)}
    short = {name.removeprefix(f"{node.group}:"): name for name, node in plan.items()}
    if (name := typed if typed in plan else short.get(typed)) is None:
        raise NotFound(f'Flow {loaded.flow.id} has no step "{typed}".{suggestion(typed, short)}')
    return [name, *loaded.plan[name].members]


def _reset(loaded: LoadedFlow, repeated: set[str], following: set[str], chosen: list[str]) -> None:
    engine, flow = loaded.engine, loaded.flow
    flow.state, flow.finished, flow.cancels = "running", None, 0
    flow.generation += 1
    save_flow(engine, flow)
    engine.store.flows.drop_versions(flow.id, but_of=engine.retired)
    # A group whose steps run again must itself, and so must one whose file has gained steps.
    undecided = {name for name, step in loaded.steps.items() if step.state == "ahead"}
    groups = {loaded.plan[name].group for name in (*repeated, *following, *undecided)}
    for name, old in list(loaded.steps.items()):
        is_group = name in groups and old.has_ended
        if not (name in following or name in repeated or is_group):
            continue
        step = Step(flow.id, name)
        if name not in following and old.state != "held_back":
            step.run, step.is_approved, step.outside = old.run, old.is_approved, old.outside
            step.source, step.slot, step.previous_slot = old.source, old.slot, old.previous_slot
        elif old.state in FAILED and not old.items:
            step.run = old.run
        keeps_items = name not in following and name not in chosen
        if old.items:
            step.run, step.result_bytes = None, old.result_bytes if keeps_items else 0
        if not keeps_items:
            engine.store.flows.drop_items(old)
        loaded.save(step)


def _check_host(engine: EngineState, run: RunRecord) -> None:
    if run.flow is None and (host := engine.coordinator.flow_host(run)):
        raise Conflict(
            f"Run {run.id} is a step of a flow that is still going on {host}, or that this host "
            f"has no record of. Give the command on {host}."
        )


def _too_old(flow: int) -> Conflict:
    return Conflict(
        f"Flow {flow} is too old to be retried: its inputs have been pruned. Start a new one, "
        "with `schedd trigger`."
    )
