"""Building the jobs of a file of steps: one for each step, and a *head* for the file as a whole."""

from collections.abc import Collection, Mapping
from typing import Any

from schedd.config import rules
from schedd.config.job import FILE_KEYS, MAX_CONCURRENCY, Job
from schedd.config.job_kinds import reserved_variables
from schedd.config.names import name_problem
from schedd.config.problems import shown
from schedd.config.record import Key, Place, read_table
from schedd.config.relations import cycles, listed
from schedd.config.settings import Settings
from schedd.text import shortened, suggestion

MAX_STEPS = 1000

# For the manuals: what the keys of each place do at the top of the file, and in a step.
PLACES: dict[Place, tuple[str, str]] = {
    "flow": ("they apply to the flow as a whole", "they are an error"),
    "own": ("they apply to the flow as a whole", "they apply to that step"),
    "first": ("they apply to each step that has no parent", "they apply to that step"),
    "step": ("they are an error", "they apply to that step"),
    "both": (
        "they apply to the flow, and are also the default for every step",
        "they override the default for that step",
    ),
    "default": ("they are the default for every step", "they override the default for that step"),
}
_PLACE_OF = {key.attribute: key.place for key in FILE_KEYS.values()}
_FORM = "a [steps.NAME] header for each step, with its command below it"
_MOST_SUGGESTIONS = 20  # each compares a mistake with every name

Values = dict[str, Any]


def read_top(table: Mapping[str, Any], folder: str, problems: list[str]) -> Values:
    """The values above the first step."""
    misplaced = _with_place(table, "step")
    problems += [
        f"{name}: in a file of steps it belongs to one step. Move it below a [steps.NAME] header"
        + ('. To follow another job, write "depends_on"' if name == "after" else "")
        for name in misplaced
    ]
    rest = {name: it for name, it in table.items() if name != "steps" and name not in misplaced}
    return _read(Job.KEYS, rest, folder, problems)


def _read(keys: Mapping[str, Key], table: Values, folder: str, problems: list[str]) -> Values:
    values = read_table(keys, table, folder, problems)
    problems += reserved_variables(values)
    return values


def build(
    name: str,
    path: str,
    table: Mapping[str, Any],
    top: Values,
    settings: Settings,
    text: str,
    problems: list[str],
) -> list[Job]:
    """The head and then the steps. They are invalid if anything was added to `problems`."""
    tables = _step_tables(name, table["steps"], problems)
    top_values = rules.over_defaults(top, settings.defaults)
    if top.get("wait_up_to") and not (top_values.get("only_if") or table.get("only_if")):
        problems.append(rules.NEEDS_ONLY_IF)
    values = _only(top_values, "flow", "own", "both")
    values["steps"] = [f"{name}:{step}" for step in tables]
    head = rules.finish(name, path, table, values, settings, problems)

    jobs, above = [head], None
    for step, keys in tables.items():
        found = rules.misplaced_keys(text, keys, f"steps.{step}.")
        own = _read_step(step, keys, path.rpartition("/")[0] or "/", found)
        others = tables.keys() - {step} if len(problems) < _MOST_SUGGESTIONS else ()
        _link(head, keys, own, above, tables, others, found)
        if above and jobs[-1].when == "failure" and not keys.keys() & {"after", "for_each"}:
            own["follows_failure_step"] = True
        defaults = _defaults(head, top_values, own)
        if _is_nested(keys):
            found = [f'a step\'s name cannot hold ".": write [steps.{step}-{next(iter(keys))}]']
        elif not keys.keys() & rules.PROGRAM_KEYS:
            found.append('there is nothing to run: add command = "..." or entrypoint = "..."')
        else:
            own = rules.process_values(keys, own, defaults, found)
        problems += [f"[steps.{shortened(step)}] {problem}" for problem in found]
        jobs.append(Job(f"{name}:{step}", path, own | {"step_of": name}))
        above = step
    problems += _cycle_problems(jobs[1:])
    return jobs


def _with_place(names: Collection[str], place: Place) -> list[str]:
    return [name for name in names if name in FILE_KEYS and FILE_KEYS[name].place == place]


def _only(values: Values, *places: Place) -> Values:
    return {name: value for name, value in values.items() if _PLACE_OF[name] in places}


def _step_tables(head: str, steps: object, problems: list[str]) -> dict[str, Values]:
    """Each step's keys as they were typed, by its name."""
    if isinstance(steps, list) and steps and all(isinstance(each, dict) for each in steps):
        problems.append(f"steps: expected {_FORM}, and not [[steps]] or a list of tables")
    elif not isinstance(steps, dict):
        problems.append(f"steps: expected {_FORM}")
    elif not steps:
        problems.append(f"steps: there are none. Write {_FORM}")
    elif len(steps) > MAX_STEPS:
        problems.append(f"steps: there are {len(steps):,}, and the limit is {MAX_STEPS:,}")
    else:
        for step, keys in steps.items():
            if isinstance(keys, list) and keys and isinstance(keys[0], dict):
                problems.append(f"[[steps.{shortened(step)}]]: write it with single brackets")
            elif not isinstance(keys, dict):
                problems.append(f"steps.{shortened(step)}: expected {_FORM}")
            elif problem := _name_problem(head, step):
                problems.append(f"[steps.{shown(step)}] {problem}")
        return {step: keys for step, keys in steps.items() if isinstance(keys, dict)}
    return {}


def _name_problem(head: str, step: str) -> str | None:
    if marks := [mark for mark in ":/@" if mark in step]:
        return f'a step\'s name cannot hold "{marks[0]}"'
    problem = name_problem(step) or (None if name_problem(head) else name_problem(f"{head}:{step}"))
    return problem and problem.replace("a job's", "a step's")


def _is_nested(keys: Values) -> bool:
    """Whether the header was such as [steps.load.users], which TOML takes as a table in a table."""
    return bool(keys) and all(
        name not in FILE_KEYS and isinstance(value, dict) for name, value in keys.items()
    )


def _read_step(step: str, keys: Values, folder: str, problems: list[str]) -> Values:
    refused = _with_place(keys, "flow")
    for name in refused:
        if name == "steps":
            problems.append("steps: a step cannot have steps of its own")
        else:
            problems.append(
                f"{name}: this key is for the flow as a whole, and below a header it belongs to "
                "that step. Move it above the first [steps.NAME] header"
                + ('. To follow another step, write "after"' if name == "depends_on" else "")
            )
    for name, value in keys.items():
        if name not in FILE_KEYS and isinstance(value, dict) and "command" in value:
            refused.append(name)
            problems.append(f'{name}: a step\'s name cannot hold ".": write [steps.{step}-{name}]')
    rest = {name: value for name, value in keys.items() if name not in refused}
    return _read(FILE_KEYS, rest, folder, problems)


def _link(
    head: Job,
    keys: Values,
    own: Values,
    above: str | None,
    steps: Collection[str],
    suggestions: Collection[str],
    problems: list[str],
) -> None:
    """Turn a step's `after` and `for_each` into full names in `depends_on`."""

    def full_name(key: str, typed: str) -> str:
        step = typed.removeprefix(f"{head.name}:")
        if step not in steps:
            hint = suggestion(step[:100], suggestions) if len(problems) < 5 else ""
            hint = (
                hint
                or f" It has {listed([*map(shortened, steps)])}. For another job, use depends_on."
            )
            problems.append(f"{key} = {shown(typed)}: this file has no such step.{hint}")
        return f"{head.name}:{step}"

    by_default = [] if above is None or keys.keys() & {"after", "for_each"} else [above]
    parents = [full_name("after", typed) for typed in own.pop("after", by_default)]
    if "for_each" in own:
        own["for_each"] = full_name("for_each", own["for_each"])
        parents.append(own["for_each"])
    if parents:
        own["depends_on"] = list(dict.fromkeys(parents))
    elif own.get("when") == "failure" and not problems:
        problems.append('when = "failure": it follows no step, so it would never run. Add "after"')


def _defaults(head: Job, top: Values, own: Values) -> Values:
    defaults = _only(top, "default", "both")
    if "depends_on" not in own:
        defaults |= _only(top, "first")
    defaults |= {
        name: head.values[name]
        for name in ("run_on", "shared", "concurrency")
        if name in head.values
    }
    if head.overlap == "allow" and "for_each" not in own:
        defaults["concurrency"] = MAX_CONCURRENCY
    return defaults


def _cycle_problems(steps: list[Job]) -> list[str]:
    names = {step.name: step.short_name for step in steps}
    return [
        f"after: the steps {listed([names[name] for name in group])} wait for each other in a "
        'cycle. Remove one link. With no "after", a step follows the one above it'
        if len(group) > 1
        else f"[steps.{names[group[0]]}] a step cannot follow itself, which is a cycle"
        for group in cycles({step.name: step.depends_on for step in steps if step.depends_on})
    ]
