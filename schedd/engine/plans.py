"""The jobs that follow from one job, and how they are linked. A flow keeps its plan as text."""

import json
from collections.abc import Iterable, Iterator

from schedd.config.job import Job
from schedd.engine.state import EngineState, ScheduledJob
from schedd.model import Node, Plan, parse_plan


def link(engine: EngineState, entries: Iterable[ScheduledJob]) -> None:
    """Rebuild the index of each job's children, and drop the cached plans."""
    engine.children = {}
    engine.plans.clear()
    for entry in entries:
        if entry.job.step_of is None and entry.job.enabled and not entry.conflicted:
            for parent in entry.job.depends_on:
                engine.children.setdefault(parent, []).append(entry.job.name)
    for children in engine.children.values():
        children.sort()  # or they would start in whatever order their files were read


def children_of(engine: EngineState, parent: str) -> list[Job]:
    """The jobs in other files that follow this one."""
    linked = filter(None, map(engine.jobs.get, engine.children.get(parent, ())))
    return [it.job for it in linked if it.job.enabled and parent in it.job.depends_on]


def begins_flows(engine: EngineState, job: Job) -> bool:
    """Whether the job's runs need a flow. Those of a job that is linked to no other do not."""
    return bool(job.name in engine.children or job.depends_on or job.steps)


def text_for(engine: EngineState, first: Job) -> str:
    """The plan of a flow that begins with this job, as JSON."""
    if first.name not in engine.plans:
        nodes = {job.name: _node(job) for job in _in_order(engine, first)}
        nodes[first.name] = Node([], "success", None, False, None, [])
        for name, node in nodes.items():
            if node.group:
                nodes[node.group].members.append(name)
        engine.plans[first.name] = json.dumps(nodes, separators=(",", ":"))
    return engine.plans[first.name]


def with_steps(engine: EngineState, text: str, job: Job) -> str:
    """The plan, after one of its jobs has become a file of steps."""
    own, nodes = parse_plan(text_for(engine, job)), {}
    for name, node in parse_plan(text).items():
        members = own[name].members if name == job.name else []
        nodes[name] = node._replace(members=members or node.members)
        nodes.update({member: own[member] for member in members})
    return json.dumps(nodes, separators=(",", ":"))


def ancestors(plan: Plan, name: str) -> list[str]:
    """The jobs in the plan that must end before this one starts, in the plan's order."""
    found, to_visit = set[str](), [name]
    while to_visit:
        node = plan[to_visit.pop()]
        for parent in node.parents + plan[node.group].parents if node.group else node.parents:
            if parent not in found and parent in plan:
                new = [parent, *plan[parent].members]
                found.update(new)
                to_visit += new
    return [each for each in plan if each in found]


def followers(plan: Plan, names: Iterable[str]) -> set[str]:
    """The jobs to decide again if these are repeated. Their own groups are not included."""
    changed, found = set(names), set[str]()
    changed |= {group for name in changed if (group := plan[name].group)}
    for name, node in plan.items():
        if node.group in found or not changed.isdisjoint(node.parents):
            found.add(name)
            changed.add(name)
    return found


def _node(job: Job) -> Node:
    return Node(job.depends_on, job.when, job.for_each, job.approve, job.step_of, [])


def _step(engine: EngineState, group: Job, name: str) -> Job:
    """The step's job. If another file took its name, a placeholder, so no flow succeeds."""
    entry = engine.jobs.get(name)
    is_own = entry is not None and entry.job.step_of == group.name
    return entry.job if entry and is_own else Job(name, group.path, {"step_of": group.name})


def _in_order(engine: EngineState, first: Job) -> list[Job]:
    """This job and all that follow it, each after its parents."""
    later_steps: dict[str, list[Job]] = {}

    def onward(job: Job) -> Iterator[Job]:
        steps = [_step(engine, job, name) for name in job.steps]
        for step in steps:
            for parent in step.depends_on:
                later_steps.setdefault(parent, []).append(step)
        after_file = children_of(engine, job.step_of) if job.step_of else []
        within = [*steps, *later_steps.get(job.name, ())]
        return iter([*within, *children_of(engine, job.name), *after_file][::-1])

    # Depth first with a stack, not recursion, since a chain can be any length.
    seen, stack, finished = {first.name}, [(first, onward(first))], []
    while stack:
        following = next((job for job in stack[-1][1] if job.name not in seen), None)
        if following is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(following.name)
            stack.append((following, onward(following)))
    return finished[::-1]
