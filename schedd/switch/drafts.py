"""The file of an imported job and the warnings about it, whatever it is imported from."""

import os
import textwrap
from collections.abc import Iterable, Iterator, Mapping

from schedd.config.problems import ConfigError
from schedd.config.settings import Settings
from schedd.config.write import NewJobFile, draft_job
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.launch.accounts import uid_of
from schedd.switch import jobfile

_HARMLESS_DEFAULTS = ("notify", "notify_on", "log_max_size", "log_keep", "kill_after", "worker")


def imported_job(
    instance: Instance,
    name: str,
    table: Mapping[str, object],
    settings: Settings,
    *,
    mark: str,
    remarks: Iterable[str] = (),
    is_held: bool,
) -> NewJobFile:
    """Draft the job's file. Raises ConfigError.

    `mark` is the comment by which a later import knows the job. It `is_held`, and so disabled, if
    the other scheduler still runs its original.
    """
    lines = [f"{mark}: keep this line, or it is imported again"]
    lines += (line for text in remarks for line in textwrap.wrap(text, 96, subsequent_indent="  "))
    draft = draft_job(name, f"{instance.jobs}/{name}.toml", table, settings, "\n".join(lines))
    if is_held:
        return draft._replace(content=jobfile.held(draft.content.decode()).encode())
    return draft


def cause_of(error: ScheddError) -> str:
    """The error on one line, without the name of a job file that was never written."""
    return "; ".join(error.problems) if isinstance(error, ConfigError) else str(error)


def user_warnings(user: str | None) -> Iterator[str]:
    if user is None:
        return
    if (uid := uid_of(user)) is None:
        yield f'there is no user "{user}" on this host, so runs will fail until there is'
    elif os.geteuid() not in (0, uid):
        yield f'only a daemon that runs as root can run a job as "{user}"'


def defaults_warnings(table: Mapping[str, object], settings: Settings) -> Iterator[str]:
    unset = (key for key in settings.defaults if table.get(key) is None)
    if applying := [key for key in unset if key not in _HARMLESS_DEFAULTS]:
        yield f"[defaults] in schedd.toml also apply: {', '.join(applying)}"
