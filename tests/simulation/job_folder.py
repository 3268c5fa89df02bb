"""One host's jobs.d, with sub-folders and with files that hold several instances."""

from pathlib import PurePath

from tests.simulation.host import REMOVAL_SECONDS, job_table


class JobFolder:
    def __init__(self, host):
        self.host, self.tables = host, {}  # by job

    def make_room_for(self, name):
        for folder in PurePath(name).parents[-2::-1]:
            if not (path := self.host.instance.jobs / folder).exists():
                path.mkdir(mode=0o700)
                self.host.save(f"{folder}/_defaults", {})
                self.host.run_for(REMOVAL_SECONDS)

    def write(self, jobs, keys):
        """The jobs are of one file."""
        self.tables |= dict.fromkeys(jobs, job_table(keys))
        self._save(jobs[0])

    def remove(self, job):
        del self.tables[job]
        if self._instances(job):
            self._save(job)
        else:
            self.host.remove(job.partition("@")[0])

    def _instances(self, job):
        start = job.partition("@")[0] + "@"
        tables = self.tables.items()
        return {name.removeprefix(start): it for name, it in tables if name.startswith(start)}

    def _save(self, job):
        """What all instances agree on stands at the top of their file."""
        if not (instances := self._instances(job)):
            return self.host.save(job, self.tables[job])
        first, *others = instances.values()
        common = {key: it for key, it in first.items() if all(o.get(key) == it for o in others)}
        own = {
            name: {key: it for key, it in table.items() if key not in common}
            for name, table in instances.items()
        }
        listed = own if any(own.values()) else list(own)
        self.host.save(job.partition("@")[0], common | {"instances": listed})
