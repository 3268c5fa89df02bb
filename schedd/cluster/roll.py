"""Which hosts there are, and which jobs each of them has."""

import hashlib
import json
from collections import Counter
from typing import Any

from schedd.engine.state import Engine, Fleet
from schedd.text import iso

_MOST_LISTED = 100
_SILENCE = 3.0  # after this many seconds a host gets no more turns, though it keeps its lease


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


class Roll:
    def __init__(self, engine: Engine, fleet: Fleet) -> None:
        self._engine, self._fleet = engine, fleet
        self._hosts: dict[str, dict[str, Any]] = {}
        self._own: dict[str, str] = {}  # job -> a digest of its definition, which stays here
        self._lists: dict[str, dict[str, str]] = {}  # each such table, by its own digest
        self.version = ""
        fleet.redefined.update(engine.jobs)

    def update(self) -> list[list[object]]:
        """Operations that publish this host's jobs, and fetch those of hosts that differ."""
        operations: list[list[object]] = []
        redefined, self._fleet.redefined = self._fleet.redefined, set()
        for name in redefined:
            self._own.pop(name, None)
            if (entry := self._engine.jobs.get(name)) and not name.startswith("@"):
                self._own[name] = digest(entry.job.values)
        if redefined or not self.version:
            self.version = digest(self._own)
            self._lists[self.version] = dict(self._own)
            operations.append(["publish_jobs", self.version, json.dumps(self._own)])
        one_host_each = {host["jobs"]: host_id for host_id, host in self._hosts.items()}
        wanted = {self.version, *one_host_each}
        self._lists = {key: jobs for key, jobs in self._lists.items() if key in wanted}
        for key, host_id in one_host_each.items():
            if key and key not in self._lists and host_id != self._fleet.me:
                self._lists[key] = {}
                operations.append(["jobs_of", host_id])
        return operations

    def learn(self, text: str) -> None:
        jobs = json.loads(text)
        self._lists[digest(jobs)] = jobs

    def note_hosts(self, hosts: dict[str, dict[str, Any]]) -> None:
        self._hosts = hosts
        lately = hosts[self._fleet.me]["seen"] - _SILENCE
        self._fleet.hosts = sorted(key for key, host in hosts.items() if host["seen"] > lately)

    def speaks_for(self, job: str) -> bool:
        """What all hosts notice, such as an overdue job, one of those that have it tells."""
        has_it = (it for it in self._fleet.hosts if job in self._lists.get(self._jobs_of(it), ()))
        return next(has_it, self._fleet.me) == self._fleet.me

    def _jobs_of(self, host: str) -> str:
        return str(self._hosts[host]["jobs"])

    def warnings(self) -> list[str]:
        if len({host["zone"] for host in self._hosts.values() if not host["expired"]}) < 2:
            return []
        return ["The hosts are in different time zones: set timezone under [defaults]"]

    def __contains__(self, job: object) -> bool:
        return any(job in jobs for jobs in (self._own, *self._lists.values()))

    def report(self) -> dict[str, Any]:
        alive = {host["jobs"] for host in self._hosts.values() if not host["expired"]}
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
                "version": host["version"],
            }
            for host_id, host in self._hosts.items()
        ]
        hosts.sort(key=lambda host: (host["name"], host["id"]))
        return {"hosts": hosts, "differing": differing[:_MOST_LISTED]}
