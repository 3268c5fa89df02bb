"""The run that stands for a file of steps: its end, and stopping its steps."""

from schedd.engine import capacity, per_key, steering, transitions
from schedd.engine.flows import rules
from schedd.engine.flows.loaded import LoadedFlow
from schedd.engine.registry import REMOVED
from schedd.model import ReasonCode, RunRecord, Step, latest_attempt


def running(loaded: LoadedFlow, name: str) -> RunRecord | None:
    """The group's run, if it has started and not ended."""
    run = loaded.steps[name].run or 0
    allocation = loaded.engine.groups.get(run)
    return allocation.runs[run] if allocation else None


def stop_reason(loaded: LoadedFlow, name: str) -> str | None:
    """Why the step must stop, if it must. One with `when = "always"` takes two cancels."""
    node = loaded.plan[name]
    cancels, reason = loaded.flow.cancels, steering.CANCELLED
    if node.group and (run := running(loaded, node.group)):
        if run.job_removed:
            return REMOVED
        # A cancel of the flow has reached the group by now, unless that is spared.
        cancels = cancels if cancels > 1 else loaded.steps[node.group].cancels
        reason = run.cancel_request or reason
    return reason if cancels > (node.when == "always") else None


def stop(loaded: LoadedFlow, step: Step, reason: str) -> None:
    """Cancel the step's runs. The attempts of a job that was removed are left to finish."""
    engine = loaded.engine
    if step.next_item < step.items:
        step.next_item = step.items
        loaded.save(step)
    waiting = engine.store.flows.waiting_runs(step)
    code: ReasonCode = "removed" if reason == REMOVED else "cancel"
    transitions.end_unstarted(engine, "cancel", waiting, code, reason)
    for allocation in list(capacity.holders(engine, ("job", step.job))):
        for run in allocation.runs.values():
            if run.flow != step.flow or run.cancel_request:
                continue
            if reason != REMOVED:
                steering.cancel_run(engine, run, reason, "host")
            elif not run.job_removed:
                run.job_removed = True
                engine.store.save([run])


def end(loaded: LoadedFlow, name: str, run: RunRecord) -> None:
    """Give the group's run the result of its steps, which have all ended."""
    engine, members = loaded.engine, set(loaded.plan[name].members)
    steps = [step for step in loaded.steps.values() if step.job in members]
    when = {it: loaded.plan[it].when for it in members}
    state, deciding = rules.overall(steps, when, loaded.steps[name].cancels)
    run.finished, run.reason_code, outputs = engine.now, "attempt", {}
    if state == "succeeded" and deciding:
        run.reason_code = None
        if deciding.result_bytes <= rules.LARGEST_RESULT:
            run.result = "".join(loaded.result_of(deciding.job))
            run.result = None if run.result == "null" else run.result
    elif deciding:
        verb, why = rules.verb_for(deciding.state), deciding.reason.removeprefix("superseded: ")
        run.reason = f"step {deciding.job.removeprefix(f'{name}:')} {verb}: {why}"
        if state == "failed" and (failed := engine.store.get(deciding.run or 0)):
            run.exit_code, run.exception = failed.exit_code, failed.exception
            run.last_line = failed.last_line
        outputs = {run.id: deciding.output} if deciding.output else {}
    else:
        run.reason = 'it has no step with when = "success"'
    if state == "cancelled":
        run.reason_code = "removed" if run.job_removed else "cancel"
        run.reason = REMOVED if run.job_removed else run.cancel_request or run.reason
    run.cancel_request, run.job_removed = None, False
    if state != "succeeded":
        engine.store.add_attempts([latest_attempt(run, state)])
    capacity.release(engine, engine.groups.pop(run.id))
    per_key.release(engine, [run])
    transitions.apply(engine, "conclude", [run], outputs=outputs, reported=state)
    if state == "succeeded":  # `per_key.on_ended` does this for the other states
        per_key.release(engine, [run])
