"""Mistakes that only show when jobs are seen together."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice

from schedd.config.job import Job
from schedd.config.problems import shown
from schedd.text import abridged, duration, suggestion

# A suggestion compares the mistake with every name, so with many jobs only the first few get one.
_LETTERS_TO_COMPARE = 50_000
_MOST_PROBLEMS = 10  # for one job
MAX_JOINED = 1000  # the work of a join grows with the square of the number of parents


def relation_problems(jobs: Mapping[str, Job]) -> dict[str, str]:
    """What is wrong with each job's `depends_on` or `spread`, by the job's name."""
    found = defaultdict(list)
    for check in (_unknown_parents, _wide_joins, _cycles, _uneven_pools):
        for name, problem in check(jobs):
            found[name].append(problem)
    return {name: "; ".join(problems) for name, problems in found.items()}


def _unknown_parents(jobs: Mapping[str, Job]) -> Iterator[tuple[str, str]]:
    budget = _LETTERS_TO_COMPARE
    for name, job in jobs.items():
        unknown = (parent for parent in job.depends_on if parent not in jobs)
        for parent in islice(unknown, _MOST_PROBLEMS):
            budget -= max(len(jobs), 10) * len(parent) * (1 + len(parent) // 20)
            others = (other for other in jobs if other != name)
            nearest = suggestion(parent, others) if budget >= 0 else ""
            yield name, f"depends_on = {shown(parent)}: there is no such job.{nearest}"


def _wide_joins(jobs: Mapping[str, Job]) -> Iterator[tuple[str, str]]:
    for name, job in jobs.items():
        if job.parents_as_typed and len(job.depends_on) > MAX_JOINED:
            yield (
                name,
                f"depends_on: with their instances these are {len(job.depends_on):,} jobs, and the "
                f"limit is {MAX_JOINED:,}. Give this job a schedule, or use one flow with for_each",
            )


def _cycles(jobs: Mapping[str, Job]) -> Iterator[tuple[str, str]]:
    # Every step waits for the parents of its file, so to follow a step is to follow those too.
    heads = {name: job.step_of for name, job in jobs.items() if job.step_of}
    parents = {
        name: [heads.get(parent, parent) for parent in job.depends_on]
        for name, job in jobs.items()
        if job.depends_on and not job.step_of
    }
    for group in cycles(parents):
        problem = f"{listed(group)} wait for each other in a cycle. Remove one link"
        if len(group) == 1:
            own = " or its own steps" if jobs[group[0]].steps else ""
            problem = f"a job cannot wait for itself{own}, which is a cycle"
        for name in group:
            yield name, f"depends_on: {problem}"


def cycles(parents: dict[str, list[str]]) -> Iterator[list[str]]:
    """The groups of names that wait for each other, each in order of name."""
    for group in _strong_components(parents):
        if len(group) > 1 or group[0] in parents[group[0]]:
            yield sorted(group)


def listed(names: list[str]) -> str:
    return abridged(names, 8)


def _strong_components(edges: dict[str, list[str]]) -> Iterator[list[str]]:
    """Tarjan's algorithm, with a list in place of recursion: a chain can be any length."""
    lowest: dict[str, int] = {}  # the lowest index in `open_nodes` that each node reaches
    open_nodes: list[str] = []
    for root in edges:
        if root in lowest:
            continue
        lowest[root] = 0
        open_nodes.append(root)
        stack = [(root, 0, iter(edges[root]))]
        while stack:
            node, index, targets = stack[-1]
            for target in targets:
                if target in edges and target not in lowest:
                    lowest[target] = len(open_nodes)
                    stack.append((target, len(open_nodes), iter(edges[target])))
                    open_nodes.append(target)
                    break
            else:
                stack.pop()
                lowest[node] = min(index, *(lowest.get(target, index) for target in edges[node]))
                if lowest[node] == index:
                    group = open_nodes[index:]
                    del open_nodes[index:]
                    lowest.update(dict.fromkeys(group, len(edges)))
                    yield group


def _uneven_pools(jobs: Mapping[str, Job]) -> Iterator[tuple[str, str]]:
    pools = defaultdict(list)
    for job in jobs.values():
        if job.spread and job.enabled:
            pools[job.spread].append(job)
    for pool, members in pools.items():
        # One job stands for all with the same text, so an even pool needs no parsing at all.
        samples = {tuple(job.schedule): job for job in members}
        if len(samples) == 1:
            continue
        by_text = {
            text: (job.timetable and job.timetable.interval) or 0 for text, job in samples.items()
        }
        intervals = {job.name: by_text[tuple(job.schedule)] for job in members}
        votes = Counter(intervals[name] for name in sorted(intervals))
        common = votes.most_common(1)[0][0]
        for name, interval in intervals.items():
            if interval != common:
                yield (
                    name,
                    f"spread = {shown(pool)}: the pool runs every {duration(common)}, and this job "
                    f"every {duration(interval)}. Give it the same interval, or another pool",
                )
