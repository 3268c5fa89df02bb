"""Cutting a failing case down to one that breaks the same rule and has nothing to spare."""

from tests.simulation.model.common import Violation
from tests.simulation.player import play


def failure_of(case, server=None, ignored=()):
    """The Violation that a case ends in, or None. A crash of schedd's own code counts as one."""
    try:
        play(case, server, ignored)
    except Violation as violation:
        return violation
    except Exception as error:
        violation = Violation(f"no {type(error).__name__}", error)
        violation.__cause__ = error
        return violation
    return None


def check(case, server=None):
    """Play a case. If it fails, raise with the shortest case that fails in the same way."""
    if failure := failure_of(case, server):
        shortest = shrink(case, failure.rule, server)
        failure = failure_of(shortest, server) or failure
        raise AssertionError(f"{failure}\n\nTo see it again: play({shortest})") from failure


def shrink(case, rule, server=None, ignored=(), most_tries=600):
    tries = 0

    def still_fails(smaller):
        nonlocal tries
        tries += 1
        failure = tries <= most_tries and failure_of(smaller, server, ignored)
        return failure and failure.rule == rule

    before = None
    while case != before:
        before = case
        case = _without_steps(case, still_fails)
        position = 0
        while position < len(candidates := list(_simpler(case))):
            if still_fails(candidates[position]):
                case = candidates[position]
            else:
                position += 1
    return case


def _without_steps(case, still_fails):
    size = max(1, len(case.steps) // 2)
    while size:
        end = len(case.steps)
        while end > 0:
            smaller = case._replace(steps=case.steps[: max(0, end - size)] + case.steps[end:])
            if still_fails(smaller):
                case = smaller
            end -= size
        size //= 2
    return case


def _simpler(case):
    for settings in _without_a_key(case.settings):
        yield case._replace(settings=settings)
    for behaviours in _without_a_key(case.behaviours):
        yield case._replace(behaviours=behaviours)
    for job, rotation in case.behaviours.items():
        for position in range(len(rotation) if len(rotation) > 1 else 0):
            shorter = rotation[:position] + rotation[position + 1 :]
            yield case._replace(behaviours=case.behaviours | {job: shorter})
    for position, step in enumerate(case.steps):
        for keys in _with_less(step[-1]) if isinstance(step[-1], dict) else ():
            steps = [*case.steps[:position], (*step[:-1], keys), *case.steps[position + 1 :]]
            yield case._replace(steps=steps)
    if case.hosts > 2:
        yield case._replace(hosts=case.hosts - 1)


def _with_less(table):
    yield from _without_a_key(table)
    for key, value in table.items():
        for less in _with_less(value) if isinstance(value, dict) else ():
            yield table | {key: less}


def _without_a_key(table):
    return ({key: value for key, value in table.items() if key != left_out} for left_out in table)
