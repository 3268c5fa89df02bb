"""Which hosts there are, and which jobs each of them has."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from schedd.cluster.coordinator import RedisCoordinator
from schedd.cluster.messages import FetchJobs, Message, PublishJobs
from schedd.engine.actions import Notice
from schedd.engine.api import Engine
from schedd.text import iso

_MOST_LISTED = 100
_SILENCE = 3.0  # after this many seconds a host gets no more turns, though it keeps its lease


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


class Membership:
    def __init__(self, engine: Engine, coordinator: RedisCoordinator) -> None:
        self._engine, self._coordinator = engine, coordinator
        self._hosts: dict[str, dict[str, Any]] = {}
        self._own: dict[str, str] = {}  # job -> a digest of its definition, which stays here
        self._lists: dict[str, dict[str, str]] = {}  # each such table, by its own digest
        self.version = ""

    def update(self, redefined: set[str]) -> list[Message]:
        """Messages that publish this host's jobs, and fetch those of hosts that differ."""
        outgoing: list[Message] = []
        for name in redefined:
            self._own.pop(name, None)
            if (job := self._engine.job(name)) and not name.startswith("@"):
                self._own[name] = digest(job.values)
        if redefined or not self.version:
            self.version = digest(self._own)
            self._lists[self.version] = dict(self._own)
            outgoing.append(PublishJobs(self.version, json.dumps(self._own)))
        one_host_each = {host["jobs"]: host_id for host_id, host in self._hosts.items()}
        wanted = {self.version, *one_host_each}
        self._lists = {key: jobs for key, jobs in self._lists.items() if key in wanted}
        for key, host_id in one_host_each.items():
            if key and key not in self._lists and host_id != self._coordinator.me:
                self._lists[key] = {}
                outgoing.append(FetchJobs(host_id))
        return outgoing

    def learn(self, text: str) -> None:
        jobs = json.loads(text)
        self._lists[digest(jobs)] = jobs

    def note_hosts(self, hosts: dict[str, dict[str, Any]]) -> None:
        self._hosts = hosts
        alive = {host["name"] for host in self._alive()}
        self._coordinator.silent_hosts = {host["name"] for host in hosts.values()} - alive
        lately = hosts[self._coordinator.me]["seen"] - _SILENCE
        self._coordinator.hosts = sorted(
            key for key, host in hosts.items() if host["seen"] > lately
        )

    def sends_alerts_for(self, job: str) -> bool:
        """Whether this host sends the alerts for what all hosts notice, as an overdue job."""
        hosts = sorted(self._coordinator.hosts, key=self._is_drained)  # those notice less
        has_it = (it for it in hosts if job in self._lists.get(self._jobs_of(it), ()))
        return next(has_it, self._coordinator.me) == self._coordinator.me

    def all_support(self, protocol: int) -> bool:
        """Whether every live host has this version of the script, or a later one."""
        return bool(self._alive()) and not self.has_older_than(protocol)

    def has_older_than(self, protocol: int) -> bool:
        """Whether a live host is known to have an earlier version of the script."""
        return any(host.get("protocol", 1) < protocol for host in self._alive())

    def _alive(self) -> list[dict[str, Any]]:
        return [host for host in self._hosts.values() if not host["expired"]]

    def _is_drained(self, host: str) -> bool:
        return bool(self._hosts[host].get("is_drained"))

    def _jobs_of(self, host: str) -> str:
        return str(self._hosts[host]["jobs"])

    def warnings(self) -> list[str]:
        if len({host["zone"] for host in self._alive()}) < 2:
            return []
        return ["The hosts are in different time zones: set timezone under [defaults]"]

    def runs_in_doubt(self, only_of: str | None = None) -> Iterator[tuple[str, str]]:
        """Each job that a silent host was running and still has a permit for, and what to say."""
        for host_id, host in self._hosts.items():
            if not host["expired"] or only_of not in (None, host_id):
                continue
            for name, ends in sorted(host.get("kept", {}).items()):
                job = self._engine.job(name)
                whole, zone = (job.step_of or name, job.zone) if job else (name, None)
                text = (
                    f"{host['name']} went silent while it was running {name}. That may still be "
                    f"going, so it is not given up until {iso(ends, zone)}. If {host['name']} is "
                    f"dead, run: schedd cancel {whole}"
                )
                yield whole, text

    def report_silence(self, host_id: str) -> None:
        """Alert, once for each job, if the host that has lost its lease is still silent."""
        for name, text in dict(self.runs_in_doubt(host_id)).items():
            self._engine.log("error", "run in doubt", job=name, reason=text)
            job = self._engine.job(name)
            if job and job.notify and "failure" in job.notify_on and self.sends_alerts_for(name):
                self._engine.notify(Notice("notify", "silent", job, None, text))

    def __contains__(self, job: object) -> bool:
        return any(job in jobs for jobs in (self._own, *self._lists.values()))

    def names(self, *, with_silent: bool) -> list[str]:
        return [it["name"] for it in self._hosts.values() if with_silent or not it["expired"]]

    def report(self) -> dict[str, Any]:
        alive = {host["jobs"] for host in self._alive()}
        lists = [self._lists[key] for key in alive if key in self._lists]
        versions = (
            Counter(item for jobs in lists for item in jobs.items()) if len(lists) > 1 else {}
        )
        differing = sorted({job for (job, _), count in versions.items() if count < len(lists)})
        hosts = [
            {
                "name": host["name"],
                "id": host_id,
                "last_contact": iso(host["seen"]),
                "is_alive": not host["expired"],
                "is_drained": self._is_drained(host_id),
                "version": host["version"],
            }
            for host_id, host in self._hosts.items()
        ]
        hosts.sort(key=lambda host: (host["name"], host["id"]))
        return {"hosts": hosts, "differing": differing[:_MOST_LISTED]}
