"""`for_each`: a run for each item of a parent's result, added a part at a time."""

import json
from itertools import groupby

from schedd.engine import health, steering
from schedd.engine.events import RunsEnded
from schedd.engine.flows import rules
from schedd.engine.flows.loaded import LoadedFlow
from schedd.lifecycle import FAILED
from schedd.model import Step
from schedd.text import plural

ITEMS_A_PART = 2000
_KINDS = {dict: "an object", str: "a string", bool: "true or false", type(None): "empty"}
_encode = json.JSONEncoder(ensure_ascii=False).encode


def begin(loaded: LoadedFlow, step: Step) -> None:
    parent = loaded.plan[step.job].for_each or ""
    if parent in loaded.steps and loaded.steps[parent].state not in ("succeeded", "absent"):
        return _fail_without_list(loaded, step, f"{parent} has no result, as it did not succeed")
    if parent in loaded.steps and loaded.steps[parent].items:
        count = loaded.steps[parent].items
    elif isinstance(value := _listed(loaded, step), list):
        count = len(value)
    else:
        found = _KINDS.get(type(value), "a number")
        return _fail_without_list(loaded, step, f"the result of {parent} is {found}")
    if not count:
        step.state = "succeeded"
        return loaded.record(step, "succeeded", None, "[]")
    step.state, step.run, step.items, step.next_item, step.open_items = "open", None, count, 0, 0
    loaded.save(step)
    advance(loaded, step)


def _fail_without_list(loaded: LoadedFlow, step: Step, why: str) -> None:
    step.state, step.cause = "failed", rules.cause_of(step.job, "failed", None)
    step.reason = f"for_each needs a list, and {why}"
    loaded.record(step, "failed", "attempt")


def advance(loaded: LoadedFlow, step: Step) -> None:
    """Add the next part's runs when few are left, or end the step after its last item."""
    entry = loaded.engine.jobs.get(step.job)
    if entry is None or step.next_item == step.items:
        if not step.open_items:
            _end(loaded, step)
    elif step.open_items <= max(ITEMS_A_PART // 10, entry.job.concurrency):
        _add_part(loaded, step)


def _listed(loaded: LoadedFlow, step: Step) -> object:
    parent = loaded.plan[step.job].for_each or ""
    outside = loaded.outside_results(step.job)
    if parent in outside or parent not in loaded.steps:
        return json.loads(outside.get(parent, "null"))
    return json.loads("".join(loaded.result_of(parent)))


def items_from(loaded: LoadedFlow, step: Step, start: int) -> list[str]:
    """The JSON text of some items, from this one on."""
    parent = loaded.plan[step.job].for_each or ""
    if parent in loaded.steps and loaded.steps[parent].items:
        parts = loaded.engine.store.flows.item_results(step.flow, parent, start)
        return next(parts)[:ITEMS_A_PART]
    values = _listed(loaded, step)
    assert isinstance(values, list)
    texts = map(_encode, values[start : start + ITEMS_A_PART])
    # UTF-8 cannot hold a lone surrogate, so that becomes a JSON escape again.
    return [text.encode(errors="backslashreplace").decode() for text in texts]


def _add_part(loaded: LoadedFlow, step: Step) -> None:
    """Add runs for the next items. On a retry, skip successes and reopen the failed runs."""
    engine, texts = loaded.engine, items_from(loaded, step, step.next_item)
    numbers = range(step.next_item, step.next_item + len(texts))
    ended = {item.number: item for item in engine.store.flows.items(step, numbers)}
    new, again = [], []
    for number, text in zip(numbers, texts, strict=True):
        item = ended.get(number)
        if item is None or item.state != "succeeded":
            run = engine.store.get(item.run) if item and item.run else None
            if run is not None and run.flow and run.state in FAILED:
                again.append(run)
            else:
                new.append((number, text))
    step.next_item, step.open_items = numbers.stop, step.open_items + len(new) + len(again)
    loaded.save(step)
    for run in again:
        steering.retry_run(engine, run)
    submit(loaded, step, new)


def submit(loaded: LoadedFlow, step: Step, items: list[tuple[int, str]]) -> None:
    for _, group in groupby(enumerate(items), lambda pair: pair[1][0] - pair[0]):
        adjacent = [item for _, item in group]
        loaded.submit(step, [text for _, text in adjacent], adjacent[0][0])


def _end(loaded: LoadedFlow, step: Step) -> None:
    engine, counts = loaded.engine, loaded.engine.store.flows.item_counts(step)
    total = plural(step.items, "item")
    failed = [counts[state] for state in FAILED if state in counts]
    unstarted = step.items - sum(count for count, _ in counts.values())
    if failed:
        step.state, step.run = "failed", min(run for _, run in failed)
        first = engine.store.get(step.run)
        why = step.reason or (first and first.reason) or "the run is no longer in the history"
        number = sum(count for count, _ in failed)
        step.reason = f"{number:,} of {total} failed, such as run {step.run}: {why}"
    elif unstarted or "cancelled" in counts:
        count, run = counts.get("cancelled", (0, None))
        step.state, step.run = "cancelled", run
        step.reason = f"{count + unstarted:,} of {total} were cancelled"
        step.reason += f", of which {unstarted:,} had no run yet" if unstarted else ""
    elif "succeeded" in counts:
        step.state = "succeeded"  # by the end of a long list, its first runs have been pruned
        step.run = engine.store.flows.last_good_item(step) or counts["succeeded"][1]
    else:
        step.state, step.reason = "skipped", f"all of its {total} were skipped"
    step.cause = rules.cause_of(step.job, step.state, step.run)
    loaded.save(step)
    if step.state != "cancelled" and step.run and (deciding := engine.store.get(step.run)):
        deciding.item, deciding.reason = None, step.reason or None  # it stands for them all
        outputs = {deciding.id: step.output} if step.output else {}
        ended = RunsEnded(step.job, [deciding], outputs, "host")
        health.on_ended(engine, ended)
        steering.pause_after_failures(engine, ended)
