"""Jobs whose entry this host's cron runs as well."""

from collections.abc import Iterable, Iterator

from schedd.config.job import Job
from schedd.crontab import host
from schedd.crontab.installed import Crontabs
from schedd.crontab.lines import identity


def also_run_by_cron(jobs: Iterable[Job]) -> Iterator[tuple[Job, str]]:
    """Yield each such job with its warning."""
    candidates = {
        identity(job.schedule[0], job.user, job.command, job.stdin): job
        for job in jobs
        if job.enabled and job.user and len(job.schedule) == 1
    }
    crontabs = Crontabs(host.has_debians_cron())
    for location, entry, _ in crontabs.originals(crontabs.locations()) if candidates else ():
        if not entry.move and (job := candidates.get(entry.identity)):
            where = f"{location}, line {entry.line}"
            yield job, f"cron runs this too ({where}). To mend that, use import-crontab --switch"
