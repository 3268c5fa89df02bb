"""What docs/cluster-flows.md says of flows on several hosts.

No host has the whole history, so this goes by what the processes were given, and by each host's
report of each flow once all has drained.
"""

import json
from collections import defaultdict

from schedd.control import reports
from tests.simulation.model.common import FAILED, NEWS, OPEN
from tests.simulation.model.files import file_of, group_of


class ClusterFlowRules:
    """A part of ClusterModel."""

    def on_approved(self, host, record, reply):
        self.approvals += isinstance(reply, list)

    def on_backfilled(self, host, job, first, last, options, reply):
        self.backfilled.add(job)

    def check_step(self, process, keys, what):
        self.counts["steps"] += 1
        job, group = process.job, group_of(process.job)
        is_first = not group and self.trigger_of(process) not in ("dependency", "backfill")
        if is_first or (job in self.backfilled and not process.inputs["results"]):
            return
        given = {
            f"{group}:{key}" if f"{group}:{key}" in self.history else key: result
            for key, result in process.inputs["results"].items()
        }
        versions = self.history[job]
        needed = set.intersection(*({*it["depends_on"]} for it in versions))
        if all(it["when"] == "success" for it in versions):
            self.require(needed <= given.keys(), "no step starts early", f"{what} got {given}")
        if all(it.get("approve") for it in versions):
            self.require(self.approvals, "a step waits for its approval", what)
        for parent, result in given.items():
            self._check_result(process, parent, result, f"{what} got {given}")
        if all(it.get("for_each") == keys.get("for_each", "") for it in versions):
            is_item = process.data in (given.get(keys["for_each"]) or ())
            self.require(is_item, "a run has its own data", f"{what}: {process.data}")
        if not process.is_condition:
            self._check_repeat_in_flow(process, keys, what)
        if group:
            self._check_flows_at_once(process, group, what)

    def _check_result(self, process, parent, result, what):
        def makers(value):
            """The attempts that returned it. The result of a `for_each` is made of its items'."""
            starts = (
                it
                for job, each in self.starts_of.items()
                if parent in (job, file_of(job))
                for it in each
            )
            found = [it for it in starts if it.outcome == "succeeded" and it.result == value]
            if found or not isinstance(value, list):
                self.require(found, "a join has its parents' results", what)
                return found
            return [it for item in value if item for it in makers(item)]

        is_own = group_of(parent) and group_of(parent) == group_of(process.job)
        for maker in makers(result) if result else ():
            self.require(maker.ends <= self.now, "no step starts early", what)
            if is_own or self._is_plain_chain(process.job):
                self.require(maker.slot == process.slot, "no step joins two flows", what)
                is_same = (
                    maker.flow in (None, process.flow)
                    and (maker.inputs or process.inputs)["data"] == process.inputs["data"]
                )
                self.require(is_same, "no step joins two flows", what)

    def _is_plain_chain(self, job):
        """Whether all that it follows is in its flow, on whichever host that is."""
        versions = self.history[file_of(job)]
        parents = {parent for keys in versions for parent in keys["depends_on"]}
        is_whole = (
            self.is_shared(job) and file_of(job) not in self.ever_lacking and len(versions) == 1
        )
        return is_whole and len(parents) <= 1 and all(map(self._is_plain_chain, parents))

    def _check_repeat_in_flow(self, process, keys, what):
        if any("for_each" in it for it in self.history[process.job]) and not process.data:
            return  # empty items cannot be told apart
        earlier = self.attempts[process.flow, process.job, json.dumps(process.data)]
        for other in earlier if self.wiped < self.began else ():
            member = self.members[other.host]
            if (
                member.was_steady(other.began - NEWS, other.ends + NEWS)
                or other.host is process.host
            ):
                what = f"{what} follows {self.describe(other)}"
                self.require(
                    other.ends <= self.now or other.outcome == "lost", "one attempt at a time", what
                )
            if (
                member.was_steady(other.began - NEWS, other.ends + NEWS)
                and other.outcome == "succeeded"
            ):
                # A retry repeats what follows a failure, and with --from anything.
                may_follow = self.retries_asked and (
                    keys["when"] != "success" or not self._follows_only_successes(process.job)
                )
                self.require(may_follow or self.has_repeats, "a success is not repeated", what)
        earlier.append(process)

    def _follows_only_successes(self, job):
        names = [job, *filter(None, [group_of(job)])]
        versions = [keys for name in names for keys in self.history[name]]
        parents = {parent for keys in versions for parent in keys["depends_on"]}
        is_plain = all(keys["when"] == "success" for keys in versions) and len(versions) == len(
            names
        )
        return is_plain and all(map(self._follows_only_successes, parents))

    def _check_flows_at_once(self, process, group, what):
        versions = self.history[group]
        if self.is_shared(group) and all(it["overlap"] != "allow" for it in versions):
            rivals = (it for it in self.alive if group_of(it.job) == group and it.outcome != "lost")
            flows = {process.flow, *(it.flow for it in rivals if not self._may_be_forgotten(it))}
            most = max(it["concurrency"] for it in versions)
            self.require(len(flows) <= most, "concurrency", f"{what} makes {len(flows)} flows")

    def check_flows_ended(self):
        states = defaultdict(dict)
        for host, member in self.members.items():
            firsts = (it for it in member.records.values() if it["flow"] == it["id"])
            for report in (host.report(reports.show_flow, it["id"]) for it in firsts):
                self.counts["flows"] += 1
                what = f"flow {report['id']} on {host.name}"
                self.require(report["state"] not in OPEN, "flows end", what)
                # A host may follow another's run in a flow of its own, for some of the children.
                if member.records[report["id"]]["host"] == report["host"]:
                    states[report["name"]][host.name] = report["state"]
                    self._check_flow(report, what)
        for name, shown in states.items() if self.wiped < self.began else ():
            is_agreed = len({*shown.values()}) == 1 or self.ever_lacking
            self.require(is_agreed, "the hosts' histories agree", f"flow {name}: {shown}")

    def _check_flow(self, report, what):
        steps = {step["job"]: step for step in report["steps"]}
        for job, step in steps.items():
            detail = f"{job} in {what} is {step['state']}: {step['reason']}"
            self.require(step["state"] not in OPEN, "flows end", detail)
            is_plain = not any(it.keys() & {"steps", "for_each"} for it in self.history[job])
            if is_plain and job != report["job"]:
                outcomes = [it.outcome for it in self.starts_of[job] if it.flow == report["name"]]
                is_true = step["state"] != "succeeded" or "succeeded" in outcomes
                self.require(is_true, "the history is right", detail)
            above = [steps.get(it, {}).get("state") for it in step["after"]]
            is_due = step["when"] == "success" and {*above} == {"succeeded"}
            is_dropped = step["state"] in ("other_flow", "held_back") and not step["step_of"]
            self.require(
                not (is_due and is_dropped and self.is_shared(job)), "a step is not dropped", detail
            )
        has_failed = any(step["state"] in FAILED for step in steps.values())
        rule = "a flow ends, and in the right state"
        self.require(
            has_failed == (report["state"] == "failed"), rule, f"{what}: {report['state']}"
        )

    def check_alert(self, process):
        """The alerts of all hosts about one failure of a file of steps."""
        told, records = process.data["message"], self.members[process.host].records
        record = records.get(told["run_id"])
        is_single = len(self.history[told["job"]]) == 1 and not self.retries_asked
        if told["event"] == "failure" and record and record["flow"] == record["id"] and is_single:
            name = process.host.report(reports.show_flow, record["id"])["name"]
            first = self.alerts.setdefault((told["job"], name), (process.host, process.run))
            is_only = first == (process.host, process.run) or self.wiped > self.began
            is_only |= "steps" not in self.history[told["job"]][0]
            self.require(is_only, "a failed flow sends one alert", told["reason"])
