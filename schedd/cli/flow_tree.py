"""A flow as a tree, for `schedd history --flow` and `schedd status JOB`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from schedd.cli.run_table import COLOURS, value_text
from schedd.cli.tables import Cell, clip, clock, paint, table, wrap
from schedd.lifecycle import FAILED
from schedd.text import duration, plural, printable, relative, seconds_since

Report = Mapping[str, Any]

_DEEPEST = 5
_MOST_PARENTS = 3
_MOST_APPROVALS = 10
_ITEM_WIDTH = 30


def flow_lines(flow: Report, options: str, most: int | None = None) -> Iterator[str]:
    """The flow with its first `most` steps. `options` select the instance in hints."""
    slot = f", for {clock(flow['slot'])}" if flow["slot"] else ""
    title = printable(f"Flow {flow['name']} of {flow['job']}{slot}")
    yield f"{paint(title, 'bold')}: {paint(flow['state'], COLOURS.get(flow['state']))}"
    facts = [f"Trigger: {flow['trigger']}"]
    facts += [f"on {flow['host']}"] * (flow["name"] != str(flow["id"]))  # in a cluster
    facts += [f"began {relative(flow['created'])}"] * (flow["state"] != "waiting")
    facts += [f"ended {relative(flow['finished'])}"] * bool(flow["finished"])
    facts += [f"retried {plural(flow['retries'], 'time')}"] * bool(flow["retries"])
    yield from wrap("; ".join(facts), "  ")
    yield from wrap(flow["reason"] or "", "  ", most=4)

    steps = flow["steps"][:most]
    header = ("STEP", "STATE", "RUN", "WHEN", "TOOK", "AFTER", "NOTE")
    yield from ("", *table(header, _rows(steps), right=(2, 4), elastic=5, indent=2))
    if rest := len(flow["steps"]) - len(steps):
        yield printable(f"  and {rest:,} more: schedd {options}history --flow {flow['id']}")
    for step in steps:
        yield from _failed_items(step, options)
    if advice := list(_advice(flow, options)):
        yield from ("", *map(printable, advice))  # not wrapped, so that a command can be copied


def _rows(steps: Sequence[Report]) -> Iterator[list[Cell]]:
    files = {step["step_of"] for step in steps}
    below: dict[str, int] = {}  # for each job, the depth of the jobs that follow it
    for step in steps:
        name, file = step["job"], step["step_of"]
        if file:  # what follows a file stands level with it, so as not to pass for a step
            depth, below[name] = below[file] + 1, below[file]
        else:
            depth = max((below.get(parent, 0) for parent in step["after"]), default=0)
            below[name] = depth + (name not in files)
        is_running = step["state"] == "running" and step["started"]
        took = seconds_since(step["started"]) if is_running else step["duration"]
        yield [
            "  " * min(depth, _DEEPEST) + _short(step["job"], step),
            (
                step["state"].replace("_back", " back").replace("_flow", " flow"),
                COLOURS.get(step["state"]),
            ),
            str(step["run"] or ""),
            relative(step["started"] or step["finished"]),
            "" if took is None else duration(max(0, took)),
            _after(step),
            "" if name in files and step["state"] == "failed" else _note(step),  # a step has it
        ]


def _short(name: str, step: Report) -> str:
    return name.removeprefix(f"{step['step_of']}:") if step["step_of"] else name


def _after(step: Report) -> str:
    names = [_short(name, step) for name in step["after"]]
    shown = names[:_MOST_PARENTS] + ["..."] * (len(names) > _MOST_PARENTS)
    event = {"failure": " fails", "always": " ends"}.get(step["when"], "")
    return ", ".join(shown) + event if names else ""


def _note(step: Report) -> str:
    parts = [f"for {step['waiting_for']}"] if step["waiting_for"] else []
    if items := step["items"]:
        counts = ", ".join(f"{count:,} {state}" for state, count in items["counts"].items())
        parts.append(plural(items["total"], "item") + (f": {counts}" if counts else ""))
    if step["reason"] and not (items and items["failed"]):
        parts.append(step["reason"].removeprefix("held back: "))
    return ", ".join(parts)


def _failed_items(step: Report, options: str) -> Iterator[str]:
    if not (items := step["items"]) or not items["failed"]:
        return
    rows = (
        [
            f"item {item['item']}",
            f"run {item['run']}",
            "" if item["data"] is None else clip(value_text(item["data"])[:1000], _ITEM_WIDTH),
            item["reason"] or item["state"],
        ]
        for item in items["failed"]
    )
    yield from ("", paint(printable(f"Failed items of {step['job']}"), "red"))
    yield from table((), rows, indent=2)
    if rest := sum(items["counts"].get(state, 0) for state in FAILED) - len(items["failed"]):
        import shlex

        job = shlex.quote(step["job"])
        yield printable(f"  and {rest:,} more: schedd {options}history {job} --state failed")


def _advice(flow: Report, options: str) -> Iterator[str]:
    asking = [step for step in flow["steps"] if step["awaits_approval"]]
    for step in asking[:_MOST_APPROVALS]:  # in another host's flow, it has no run here
        yield f"To let {step['job']} run: schedd {options}approve {step['run'] or step['job']}"
    if flow["made_good"]:
        yield "Its slot has succeeded in another flow."
    elif flow["can_retry"]:
        yield f"To carry on: schedd {options}retry {flow['id']}"
