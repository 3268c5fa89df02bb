"""What an importer warns of, whatever it imports from."""

import os
from collections.abc import Iterator, Mapping

from schedd.config.settings import Settings
from schedd.launch.accounts import uid_of

# It is there while systemd runs. Cron entries test for it, to leave their work to a timer.
SYSTEMD_MARK = "/run/systemd/system"

_HARMLESS_DEFAULTS = ("notify", "notify_on", "log_max_size", "log_keep", "kill_after", "worker")


def of_user(user: str | None) -> Iterator[str]:
    if user is None:
        return
    if (uid := uid_of(user)) is None:
        yield f'there is no user "{user}" on this host, so runs will fail until there is'
    elif os.geteuid() not in (0, uid):
        yield f'only a daemon that runs as root can run a job as "{user}"'


def of_defaults(table: Mapping[str, object], settings: Settings) -> Iterator[str]:
    unset = (key for key in settings.defaults if table.get(key) is None)
    if applying := [key for key in unset if key not in _HARMLESS_DEFAULTS]:
        yield f"[defaults] in schedd.toml also apply: {', '.join(applying)}"
