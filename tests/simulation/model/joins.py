"""Parents in different flows: which of their runs belong together.

Pairs are judged where each parent's pace is plain, and no link or schedule has changed since the
runs began. Elsewhere it is enough that each result is a true one.
"""

from typing import NamedTuple

from tests.simulation.model import schedules
from tests.simulation.model.common import ROUNDING
from tests.simulation.model.files import group_of

_SAME_PACE = 1.5


class Joined(NamedTuple):
    flow: object
    keys: dict
    inside: dict  # parent -> its End in this flow
    run: object
    said: str


class JoinRules:
    """A part of HostModel."""

    def note_join(self, flow, name, keys, inside, run, said):
        self.joined[name, flow] = Joined(flow, keys, inside, run, said)

    def check_join(self, flow, name, results, what):
        """Other flows may be yet to be judged."""
        self._unjudged_joins.append((name, self.joined[name, flow], results, what))

    def judge_joins(self):
        unjudged, self._unjudged_joins = self._unjudged_joins, []
        for name, joined, results, what in unjudged:
            self._judge_pairs(name, joined, results, what)
        for name, keys in self.in_force().items():
            if keys["enabled"] and keys["when"] == "success" and (paces := self._paces(name)):
                self._check_rounds(name, paces)

    def _source(self, name):
        """The one job at which its flows begin."""
        keys = self.in_force().get(name)
        above = keys and ([group_of(name)] if group_of(name) else keys["depends_on"])
        if not keys or not keys["enabled"] or (above and "schedule" in keys):
            return None
        sources = set(map(self._source, above)) or {name}
        return sources.pop() if len(sources) == 1 else None

    def _paces(self, name):
        """Each parent's seconds between slots, if all have one or none has, and they are apart."""
        parents = self.job(name).keys["depends_on"] if self.job(name).keys else []
        sources = list(map(self._source, parents))
        if len(sources) < 2 or None in sources or len({*sources}) < len(sources):
            return None
        paces = [schedules.pace(self.job(it).keys) for it in sources]
        is_plain = schedules.UNKNOWN not in paces and (all(paces) or not any(paces))
        return dict(zip(parents, paces, strict=True)) if is_plain else None

    def _ends_of(self, parent):
        ends = ((flow, flow.course.ends.get(parent)) for flow in self.flows.values())
        return [(flow, end) for flow, end in ends if end and end.state != "absent"]

    def _judge_pairs(self, name, joined, results, what):
        flow, run, paces = joined.flow, joined.run, self._paces(name)
        used = {parent: (flow, end) for parent, end in joined.inside.items()}
        for parent, result in results.items():
            own = [it for it in self.successes[parent] if it.result == result]
            ends = [
                it
                for it in self._ends_of(parent)
                if it[1].state == "succeeded" and it[1].result == result
            ]
            times = [it.ends for it in own] + [end.at for _, end in ends]
            is_true = any(at <= run.created + 2 * ROUNDING for at in times) or self.was_redone(
                parent
            )
            self.require(is_true, "a join has its parents' results", what)
            if len(ends) == 1 and len(own) <= 1 and result:
                used[parent] = ends[0]
        if not paces or used.keys() != paces.keys() or joined.keys["when"] != "success":
            return
        if any(it.began <= self.relinked for it, _ in used.values()):
            return
        self.counts["joins"] += 1
        slots = {parent: end.slot for parent, (_, end) in used.items()}
        leaders = _leaders(paces)
        if not flow.is_independent:
            self.require(
                not any(it.is_independent for it, _ in used.values())
                or self._may_look_back(flow, paces),
                "independent flows stay apart",
                what,
            )
            # A triggered run stands in for a slot, which may still get a round of its own.
            has_stand_in = any(paces.values()) and not all(slots.values())
            is_retried = any(it.is_retried for it, _ in used.values())
            for parent in () if has_stand_in or is_retried else leaders:
                other = self.used.setdefault((name, parent, used[parent][0]), flow)
                self.require(
                    other is flow, "a child runs once a round", f"{what}, as in flow {other.id}"
                )
        if all(paces.values()) and all(slots.values()):
            lead = next(iter(joined.inside)) if flow.is_independent else leaders[0]
            is_right = all(
                _go_together(paces[lead], slots[lead], paces[it], slots[it]) for it in paces
            )
            self.require(is_right, "a join has the right slots", f"{what}: {slots}")
            is_right = run.as_of == slots[lead] or (
                self._may_look_back(flow, paces) and run.as_of == flow.slot
            )
            self.require(is_right, "a join has its slowest parent's slot", f"{what}: {slots}")

    def was_redone(self, parent):
        """Whether a retry has replaced a result that was made of several."""
        runs = (run for flow in self.flows.values() for run in flow.former if run.job == parent)
        is_made_up = any(it.keys() & {"steps", "for_each"} for it in self.job(parent).history)
        return is_made_up and (any(runs) or any(it.is_retried for it, _ in self._ends_of(parent)))

    def _may_look_back(self, flow, paces):
        """Whether another parent had moved on to a later slot."""
        later = (end for parent in paces for _, end in self._ends_of(parent) if end.slot)
        return flow.is_retried or any(end.slot > (flow.slot or 0) for end in later)

    def _check_rounds(self, name, paces):
        """No round is dropped: the child runs, or has a record of why not."""
        ends = {
            parent: sorted(
                (it for it in self._ends_of(parent) if not it[0].is_independent),
                key=lambda it: it[1].at,
            )
            for parent in paces
        }
        ends = {
            parent: [it for it in each if it[0].began > self.relinked]
            for parent, each in ends.items()
        }
        flows = [flow for each in ends.values() for flow, _ in each]
        if any(flow.is_retried or (any(paces.values()) and not flow.slot) for flow in flows):
            return
        if any(
            flow.began <= self.relinked and flow.course.ends.get(it, _OPEN).at > self.relinked
            for flow in self.flows.values()
            for it in paces
            if it in flow.course.plan
        ):
            return
        ends = {parent: [end for _, end in each] for parent, each in ends.items()}
        runs = [
            run for run in self.runs.values() if run.job == name and run.trigger == "dependency"
        ]
        runs = [run for run in runs if not (run.flow and run.flow.is_independent)]
        leaders = _leaders(paces)
        if all(paces.values()) and len({paces[it] for it in leaders}) == 1:
            recorded = {run.as_of for run in runs}
            for each in map(ends.get, leaders):
                for end in each:
                    is_settled = end.state == "failed" or end.slot < each[-1].slot
                    detail = f"{name} for slot {self.clock(end.slot)}"
                    self.require(
                        end.slot in recorded or not is_settled,
                        "no round is dropped without a record",
                        detail,
                    )
        if not all(ends.values()) or any(each[-1].state != "succeeded" for each in ends.values()):
            return
        latest = {parent: each[-1] for parent, each in ends.items()}
        went = [
            it.run.created
            for (child, flow), it in self.joined.items()
            if child == name and it.said == "run" and not flow.is_independent
        ]
        if all(paces.values()):
            lead = leaders[0]
            is_due = all(
                end.slot == max(it.slot for it in ends[parent]) for parent, end in latest.items()
            )
            is_due &= all(
                _surely_go_together(paces[lead], latest[lead].slot, paces[it], latest[it].slot)
                for it in paces
            )
            since = max(latest[it].at for it in leaders)
        else:
            is_due, since = True, min(end.at for end in latest.values())
        has_run = any(at >= since - 2 * ROUNDING for at in went)
        self.require(
            has_run or not is_due or len(leaders) > 2, "a join runs after its parents", name
        )


class _OPEN:
    at = float("inf")


def _leaders(paces):
    """The parents that set the pace, in the order of `depends_on`."""
    slowest = max(pace or 0 for pace in paces.values())
    return [parent for parent, pace in paces.items() if not pace or pace * _SAME_PACE > slowest]


def _go_together(pace, slot, other_pace, other_slot):
    if max(pace, other_pace) < min(pace, other_pace) * _SAME_PACE:
        return abs(slot - other_slot) <= max(pace, other_pace) / 2
    return other_slot >= slot - slot % other_pace


def _surely_go_together(pace, slot, other_pace, other_slot):
    if max(pace, other_pace) < min(pace, other_pace) * _SAME_PACE:
        return abs(slot - other_slot) < min(pace, other_pace) / 2
    return _go_together(pace, slot, other_pace, other_slot)
