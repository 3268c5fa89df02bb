"""Imported jobs whose timer this host's systemd runs as well."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from schedd.config.job import Job
from schedd.errors import ScheddError


def also_run_by_systemd(jobs: Iterable[Job]) -> Iterator[tuple[Job, str]]:
    """Yield each such job with its warning."""
    # An import sets both these keys, and few other jobs have both. That spares reading the files.
    likely = {
        it.name: it for it in jobs if it.enabled and (it.overlap, it.run_on) == ("wait", "all")
    }
    if not likely:
        return
    from schedd.switch import jobfile
    from schedd.systemd.host import Systemd
    from schedd.systemd.plan import MARK

    systemd = Systemd()
    for name, text in jobfile.texts({name: job.path for name, job in likely.items()}):
        with suppress(ScheddError):
            if (mark := MARK.search(text)) and systemd.is_active(mark[1]):
                cure = "To mend that, use import-timers --switch"
                yield likely[name], f"systemd runs this too ({mark[1]}). {cure}"
