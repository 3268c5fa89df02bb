"""Taking other people's jobs out of the reasons that the engine has given for an operator's."""

import re
from collections.abc import Callable
from dataclasses import replace

from schedd.model import RunRecord, Step

IsOwn = Callable[[str], bool]

FROM_PARENTS = ("held_back", "parent", "superseded")  # the codes of the reasons that quote them
_HELD_BACK = "held back: "
_HOLDER = re.compile(r'(lock ".*?", held by )(?:run \d+|a run-once) of (.+)')
# The causes that may be shown, if each group holds only own jobs. Any other cause is replaced.
_CAUSES = [
    re.compile(it)
    for it in (
        r"(.+) (?:failed|timed out|was held back|was \w+)(?: in run \d+)?",
        r"(.+) (?:is disabled|no longer has steps|has not ended yet)",
        r"(.+) has not succeeded(?: for its slot \S+| since (.+) last ran)?",
        r"the results? of (.+) (?:are no longer kept|is over 1 MiB, too large for another flow)",
        r"superseded: (.+) has a newer run, and (?:another parent|(.+)) had no result for this one",
        r"superseded: (?:a parent has a newer run, .*|its depends_on was changed .*)",
        r"merged into run \d+|nothing that it follows has failed|",
    )
]
_CYCLE = re.compile(r"depends_on: (.+)(?= wait for each other in a cycle)")


def _names_only_own(found: re.Match[str], is_own: IsOwn) -> bool:
    return all(is_own(it) or all(map(is_own, it.split(", "))) for it in found.groups() if it)


def conflict(text: str | None, is_own: IsOwn) -> str | None:
    """What is wrong with a job's links, with no suggested name and no other's job in a cycle."""

    def members(found: re.Match[str]) -> str:
        return found[0] if _names_only_own(found, is_own) else "depends_on: this job and others"

    return text and _CYCLE.sub(members, text.partition(" Did you mean")[0])


def obstacle(text: str | None, is_own: IsOwn) -> str | None:
    """What a run waits for, without the holder of a lock if that is another's job."""
    found = _HOLDER.fullmatch(text or "")
    return f"{found[1]}another job" if found and not is_own(found[2]) else text


def cause(text: str | None, is_own: IsOwn) -> str | None:
    """Why a job's parents kept it from running, without the name or the fate of another's job."""
    if text is None:
        return None
    rest = text.removeprefix(_HELD_BACK)
    for found in filter(None, (it.fullmatch(rest) for it in _CAUSES)):
        if _names_only_own(found, is_own):
            return text
    if text.startswith("superseded: "):
        return "superseded: a parent has a newer run"
    return f"{text.removesuffix(rest)}a job that it follows did not succeed"


def step_reason(reason: str, its_cause: str, state: str, is_own: IsOwn) -> str:
    """A step's reason is of its parents only if it repeats its cause."""
    is_of_parents = reason.removeprefix(_HELD_BACK) == its_cause or state == "superseded"
    return cause(reason, is_own) or "" if is_of_parents else reason


def in_run(run: RunRecord, is_own: IsOwn) -> RunRecord:
    reason = cause(run.reason, is_own) if run.reason_code in FROM_PARENTS else run.reason
    waited_for = obstacle(run.waited_for, is_own)
    is_same = (reason, waited_for) == (run.reason, run.waited_for)
    return run if is_same else replace(run, reason=reason, waited_for=waited_for)


def in_step(step: Step, is_own: IsOwn) -> Step:
    reason = step_reason(step.reason, step.cause, step.state, is_own)
    return replace(step, reason=reason, cause=cause(step.cause, is_own) or "")
