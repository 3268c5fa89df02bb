"""The tables of a run's life are whole, are the only way to change it, and stand in the manual."""

import ast
from pathlib import Path
from typing import get_args

import schedd
from schedd.lifecycle import FINAL, TRANSITIONS, TRIGGERS, Event, State, Trigger

SOURCE = Path(schedd.__file__).parent
MANUAL = (Path(__file__).parents[2] / "docs/architecture.md").read_text()


def rows(first_cell):
    """The rows of the manual's table with this first heading, without their marks for code."""
    table = MANUAL[MANUAL.index(f"| {first_cell} |") :].partition("\n\n")[0]
    return [line.replace("`", "").strip("| ").split(" | ") for line in table.split("\n")[2:]]


def test_every_state_can_be_reached_and_every_open_one_left():
    assert TRANSITIONS.keys() == set(get_args(Event)) and TRIGGERS.keys() == set(get_args(Trigger))
    steps = [step for step in TRANSITIONS.values() if step.target]
    assert {step.target for step in steps} == set(get_args(State)) - {"new"}
    left = {state for step in steps for state in step.sources}
    assert set(get_args(State)) - left <= {*FINAL, "withdrawn"}


def assignments_of(attribute):
    return {
        str(path.relative_to(SOURCE))
        for folder in ("engine", "store", "daemon", "control")
        for path in (SOURCE / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if node.attr == attribute
        if not (
            path.parent.name == "flows" and ast.unparse(node.value) in ("step", "parent", "flow")
        )
    }


def test_one_module_changes_a_state_and_one_a_cursor():
    assert assignments_of("state") == {"engine/transitions.py"}
    assert assignments_of("cursor") == {"engine/timing.py"}


def test_the_manual_shows_the_transitions():
    assert rows("Event") == [
        [event, ", ".join(step.sources), step.target or "as reported", step.meaning]
        for event, step in TRANSITIONS.items()
    ]


def test_the_manual_shows_the_triggers():
    assert rows("Trigger") == [[trigger, *map(str, rule)] for trigger, rule in TRIGGERS.items()]
