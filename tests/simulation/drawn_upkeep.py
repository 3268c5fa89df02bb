"""Drawn cases again, each time with more mixed in: drains, folders, or a history that is cut."""

import random

from tests.simulation import cases

# In the order of cases.JOBS. A job follows only those whose names sort before its own.
_NAMES = [
    ("j1", "k/j2", "k/j3@a", "k/j3@b"),
    ("j1@a", "j1@b", "k/j3", "k/m/j4"),
    ("k/j1@a", "k/j1@b", "k/m/j3@a", "k/m/j4"),
]
_DEFAULTS = {
    "retries": [1, 2],
    "retry_delay": [0, 3],
    "timeout": [2, 8],
    "lock": ["single", "pair"],
    "rate_limit": ["3/30s"],
    "catch_up": ["all", "none"],
    "enabled": [False, True, True],
}
_RETENTION = [
    {"history_max_runs": 1},
    {"history_max_runs": 3},
    {"history_max_age": 70},
    {"history_max_runs": 2, "history_max_age": 200},
    {"history_max_runs": 10_000},
]


def _plain_case(seed, hosts):
    return (cases.draw_flows if seed % 3 == 0 else cases.draw_case)(seed, hosts)


def with_drains(seed, hosts=1):
    """A drain leaves little to happen, so it has cases of its own and is kept out of the others."""
    case = _plain_case(seed, hosts)
    draw, steps = random.Random(seed), []
    for host, kind, *arguments in case.steps:
        if kind == "write":
            keys = {key: draw.choice(it) for key, it in cases.KEYS_OF_ALERTS.items()}
            arguments[1] = arguments[1] | {key: it for key, it in keys.items() if it}
        steps.append((host, kind, *arguments))
        if draw.random() < 0.15:
            timed = "drain_for", draw.choice([0.37, 6.37, 24.37])
            step = draw.choice([("drain",), ("drain",), ("undrain",), timed])
            steps.append((draw.randrange(hosts), *step))
    return case._replace(steps=steps)


def with_folders(seed, hosts=1):
    """Its jobs are instances or lie in sub-folders. It also has bulk enqueues and backups."""
    draw = random.Random(seed)
    names = dict(zip(cases.JOBS, draw.choice(_NAMES), strict=True))
    case = cases.Case(*_renamed(list(_plain_case(seed + 3 * 10**6, hosts)), names))
    jobs, steps = [], []
    for step in case.steps:
        steps.append(step)
        jobs += [step[2]] if step[1] == "write" else []
        if draw.random() < 0.25:
            steps.append((draw.randrange(hosts), *_step_of_folders(draw, jobs, names, hosts)))
    return case._replace(steps=steps)


def _step_of_folders(draw, jobs, names, hosts):
    job, count = draw.choice(jobs), draw.choice([3, 4, 7])
    keys = {key: draw.choice(it) for key, it in _DEFAULTS.items() if draw.random() < 0.3}
    crash = draw.choice(["before commit", "after commit"]), draw.randint(1, count)
    return draw.choice(
        [
            *[("set_defaults", draw.choice(["k", "k", "k/m"]), keys)] * 2,
            ("write_alike", [name for name in names.values() if "j1@" in name or "k/j3@" in name]),
            ("enqueue_bulk", job, count),
            ("crash_in_bulk", job, count, *crash) if hosts == 1 else ("enqueue_bulk", job, count),
            ("back_up",),
        ]
    )


def _renamed(value, names):
    if isinstance(value, str):
        job, colon, step = value.partition(":")
        return names.get(job, job) + colon + step
    if isinstance(value, dict):
        return dict(_renamed(list(value.items()), names))
    if isinstance(value, list | tuple):
        return type(value)(_renamed(it, names) for it in value)
    return value


def with_retention(seed, hosts=1):
    """Little of its history is kept, and now and then a backup takes the place of its state."""
    case, draw = _plain_case(seed + 6 * 10**6, hosts), random.Random(seed)
    retention, share_of_restores, steps = draw.choice(_RETENTION), draw.choice([0, 0.05, 0.1]), []
    for host, kind, *arguments in case.steps:
        if kind == "configure":
            arguments = [arguments[0] | retention]
        if kind != "step_clock":  # which would put the age of a record in doubt
            steps.append((host, kind, *arguments))
        if draw.random() < 0.1:
            steps.append((0, *draw.choice([("back_up",), ("back_up",), ("pass_time", 66.1)])))
        elif draw.random() < share_of_restores:
            wait = "pass_time", draw.choice([0.05, 4.9, 31.3])
            restore = [("stop",), wait, ("restore",), wait, ("start",)]
            steps += [(0, *step) for step in restore if draw.random() < 0.9]
    return case._replace(settings=case.settings | retention, steps=steps)
