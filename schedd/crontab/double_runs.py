"""Jobs whose entry this host's cron runs as well."""

from collections.abc import Iterable, Iterator

from schedd.config.job import Job


def also_run_by_cron(jobs: Iterable[Job]) -> Iterator[tuple[Job, str]]:
    """Yield each such job with its warning."""
    likely = [job for job in jobs if job.enabled and job.user and len(job.schedule) == 1]
    if not likely:
        return
    from schedd.crontab import host
    from schedd.crontab.installed import Crontabs
    from schedd.crontab.lines import identity

    candidates = {identity(it.schedule[0], it.user, it.command, it.stdin): it for it in likely}
    crontabs = Crontabs(host.has_debians_cron())
    for location, entry, _ in crontabs.originals(crontabs.locations()):
        if not entry.move and (job := candidates.get(entry.identity)):
            where = f"{location}, line {entry.line}"
            yield job, f"cron runs this too ({where}). To mend that, use import-crontab --switch"
