"""The jobs that a file defines, and the flow that follows from one of them."""

DEFAULTS = {
    "enabled": True,
    "catch_up": "latest",
    "catch_up_within": 3600,
    "concurrency": 1,
    "overlap": "skip",
    "run_on": "one",
    "retries": 0,
    "retry_delay": 10,
    "retry_backoff": 2,
    "retry_max_delay": 3600,
    "notify_on": ["failure", "recovery", "overdue"],
    "when": "success",
}
_STEPS_DEFAULTS = {
    *("timeout", "kill_after", "lock", "rate_limit", "success_codes", "no_retry_codes"),
    *("retries", "retry_delay", "retry_backoff", "retry_max_delay"),
}
_OF_FIRST_STEPS = {"only_if", "wait_up_to"}


def file_of(job):
    return job.partition(":")[0]


def group_of(job):
    """The file of steps that it belongs to, if it is a step."""
    return file_of(job) if ":" in job else None


def with_defaults(job, keys, defaults):
    """The nearest value wins. `defaults` has the keys of each folder."""
    above = [defaults[folder] for folder in sorted(defaults) if job.startswith(f"{folder}/")]
    version = ".".join(table["version"] for table in (keys, *above))
    return {key: it for table in (*above, keys) for key, it in table.items()} | {"version": version}


def jobs_of(name, table):
    """The keys of each. `steps`, `depends_on` and `for_each` have full names."""
    if "steps" not in table:
        return {name: _linked(DEFAULTS | table, table.get("depends_on", []))}
    head = {key: it for key, it in table.items() if key not in _STEPS_DEFAULTS | _OF_FIRST_STEPS}
    head = DEFAULTS | head | {"steps": [f"{name}:{step}" for step in table["steps"]]}
    jobs, above = {name: _linked(head, table.get("depends_on", []))}, []
    for step, own in table["steps"].items():
        after = own.get("after", [] if "for_each" in own else above)
        inherited = _STEPS_DEFAULTS | {"version", "run_on", "concurrency"}
        inherited |= set() if after or "for_each" in own else _OF_FIRST_STEPS
        keys = DEFAULTS | {key: table[key] for key in inherited & table.keys()}
        if head["overlap"] == "allow" and "for_each" not in own:
            keys["concurrency"] = 10**6
        keys |= own | ({"for_each": f"{name}:{own['for_each']}"} if "for_each" in own else {})
        jobs[f"{name}:{step}"] = _linked(keys, [f"{name}:{it}" for it in after])
        above = [step]
    return jobs


def _linked(keys, parents):
    listing = [keys["for_each"]] if "for_each" in keys else []
    return keys | {"depends_on": [*dict.fromkeys([*parents, *listing])]}


def plan_of(jobs, first):
    """The keys of each job that follows from the first. Those that it waits for come before it.

    The generator links a job only to files whose names sort before its own.
    """
    plan = {}
    for name in sorted(it for it in jobs if not group_of(it)):
        keys, parents = jobs[name], {*jobs[name]["depends_on"]}
        if name == first:
            keys = keys | {"depends_on": [], "when": "success", "for_each": None, "approve": False}
        elif not (keys["enabled"] and parents <= jobs.keys() and parents & plan.keys()):
            continue
        plan |= {step: jobs[step] for step in keys.get("steps", ())} | {name: keys}
    return plan


def ancestors(plan, name):
    """All in the plan that it follows, directly or not. To follow a file is to follow its steps."""
    found = set()
    for each in filter(None, (name, group_of(name))):
        for parent in filter(plan.__contains__, plan[each]["depends_on"]):
            found |= {parent, *plan[parent].get("steps", ())} | ancestors(plan, parent)
    return found
