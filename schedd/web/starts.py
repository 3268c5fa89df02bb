"""When the next run will start, for jobs whose `spread` or `jitter` puts that after its slot."""

import json
import math
from collections import defaultdict
from collections.abc import Collection

from schedd.control.forecast.figures import Figures
from schedd.control.forecast.groups import groups_of
from schedd.control.forecast.outlook import QUICK
from schedd.control.forecast.scene import add_history, present_scene
from schedd.control.forecast.tracks import follow
from schedd.control.reports.view import View
from schedd.store import reader


def delayed_starts(view: View, names: Collection[str]) -> dict[str, float]:
    """By the forecast, as on the timeline. A job whose start is not found there is left out."""
    rows = reader.jobs(view.database, reader.Choice(among=names), 0, len(names))
    slots = {
        row.name: row.next_slot
        for row in rows
        if row.next_slot and any(map(json.loads(row.keys or "{}").get, ("spread", "jitter")))
    }
    if not (slots and view.is_current):
        return {}
    scene = present_scene(view, slots)
    groups: dict[float, list[list[str]]] = defaultdict(list)  # by how far to follow them
    for group in groups_of(scene):
        ends = []
        for job in (scene.jobs[name] for name in group if name in slots):
            slot = slots[job.name]
            following = job.timetable.next_after(slot) if job.spread and job.timetable else None
            ends.append(max(following or slot, view.now) + (job.jitter or 0) + 1)
        if ends:
            add_history(view, scene, filter(None, map(scene.jobs.get, group)))
            # Each forecast has a fixed cost, so groups with much the same reach share one.
            groups[view.now + 2 ** math.ceil(math.log2(max(ends) - view.now))].append(group)
    starts = {}
    for until, chosen in groups.items():
        for name, spans in Figures(follow(scene, until, chosen, QUICK)).spans(slots, 0).items():
            if start := next((start for start, _ in spans if start >= slots[name]), None):
                starts[name] = start
    return starts
