"""The lines of a flow's graph join exactly the steps that follow each other."""

from hypothesis import given, settings
from hypothesis import strategies as st

from schedd.web import graph


def step(job, *after, step_of=None):
    times = {"started": None, "duration": None, "state": "waiting", "awaits_approval": False}
    return {"job": job, "after": [*after], "step_of": step_of, **times}


@settings(deadline=None)
@given(st.lists(st.sets(st.integers(0, 10), max_size=3), min_size=1, max_size=12))
def test_following_the_lines_leads_to_the_parents(choices):
    parents = {
        str(n): frozenset(str(it) for it in chosen if it < n) for n, chosen in enumerate(choices)
    }
    order, carried = [*graph._in_order(parents)], {}
    rows, lacks_lines = graph._joints(order, parents)
    assert sorted(order) == sorted(parents) and not lacks_lines
    for name, row in zip(order, rows, strict=True):
        assert carried.get(row.comes_from, set()) == parents[name]
        assert row.lane not in row.passing
        carried = {lane: carried[lane] for lane in row.passing}
        for lane in row.goes_to:
            carried[lane] = carried.get(lane, set()) | {name}
    assert not carried


def test_what_depends_on_a_file_follows_its_last_steps():
    steps = [
        step("etl"),
        step("etl:a", step_of="etl"),
        step("etl:b", "etl:a", step_of="etl"),
        step("etl:c", step_of="etl"),
        step("report", "etl", "in-another-flow"),
    ]
    assert graph._parents(steps) == {
        "etl": set(),
        "etl:a": {"etl"},
        "etl:b": {"etl:a"},
        "etl:c": {"etl"},
        "report": {"etl:b", "etl:c"},
    }


def test_a_wide_flow_takes_three_lanes_and_a_tangled_one_says_what_it_lacks():
    middle = [str(n) for n in range(1000)]
    wide = graph.drawn([step("a"), *(step(it, "a") for it in middle), step("z", *middle)])
    assert (wide.width, wide.lacks_lines, len(wide.rows)) == (56, False, 7)
    first = [step(it, *middle[:n][-1:]) for n, it in enumerate(middle[:30])]
    tangled = graph.drawn([*first, *(step(f"x{it}", it, "29") for it in middle[:29])])
    assert tangled.lacks_lines and tangled.width < 100
