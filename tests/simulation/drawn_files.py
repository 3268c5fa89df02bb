"""Keeping a drawn job file valid, whichever of its keys an edit adds or shrinking takes away."""

from tests.simulation.model.schedules import EVENTS, INTERVALS, after_run


def made_valid(keys):
    keys = _without_strays(keys, has_parents=bool(keys.get("depends_on")))
    if steps := keys.pop("steps", None):
        keys = {key: it for key, it in keys.items() if key not in ("for_each", "approve", "worker")}
        keys = _without_strays(keys, has_parents=bool(keys.get("depends_on")))
        keys["steps"] = {}
        for name, own in sorted(steps.items()):
            keys["steps"][name] = _valid_step(own, keys["steps"])
    if keys.get("schedule") not in INTERVALS or keys.keys() & {"spread", "start_at", "end_at"}:
        keys.pop("holidays", None)
    if after_run(keys) > 3 and (keys.get("overlap") == "allow" or "concurrency" in keys):
        keys = made_valid({k: it for k, it in keys.items() if k not in ("overlap", "concurrency")})
    # Some files give their times as a calendar event. The models go on reading "schedule".
    keys.pop("on_calendar", None)
    if keys.get("schedule") in EVENTS and "notify" in keys and "holidays" not in keys:
        keys["on_calendar"] = EVENTS[keys["schedule"]]
    return keys


def _valid_step(keys, above):
    keys = {key: it for key, it in keys.items() if key != "for_each" or it in above}
    if "after" in keys:
        keys["after"] = [step for step in keys["after"] if step in above]
    approval = {"approve": True} if keys.get("approve") else {}  # a first step may have it
    return _without_strays(keys, has_parents=bool(keys.get("after", above))) | approval


def _without_strays(keys, has_parents):
    strays = set() if "only_if" in keys else {"wait_up_to"}
    if not (has_parents or "for_each" in keys):
        strays |= {"when", "approve"}
    if keys.get("worker") == "warm":
        strays |= {"success_codes", "no_retry_codes"}
    # Half of the warm jobs that may have several runs share their workers.
    strays.add("per_worker")
    keys = {key: value for key, value in keys.items() if key not in strays}
    is_shared = keys.get("worker") == "warm" and keys.get("concurrency") == 3
    return keys | ({"per_worker": 2} if is_shared else {})
