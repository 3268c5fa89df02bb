"""Whether a less privileged user could have written a file that schedd is about to use."""

import grp
import os
import pwd
import shlex
import stat
from typing import Any

from schedd.system import local_accounts

# Lets many calls for one user share what they learn of folders. Start with {}, and drop it when
# the scan is over: it does not notice changes.
TrustCache = dict[Any, Any]

_MOST_LINKS = 40  # as in the kernel


class _Untrusted(Exception):
    pass


def distrust(
    path: str | os.PathLike[str], uid: int | None = None, cache: TrustCache | None = None
) -> str | None:
    """Why someone other than root and `uid` could have written or replaced `path`, and the fix.

    A path that is missing or out of reach is checked as far as it can be followed.
    """
    walk = _Walk(os.geteuid() if uid is None else uid, {} if cache is None else cache)
    path = os.fspath(path)
    try:
        real, status = walk.follow(path if path.startswith("/") else f"{os.getcwd()}/{path}")
        if stat.S_ISDIR(status.st_mode):  # even with the sticky bit, others could add to it
            walk.check_mode(real or "/", status)
    except _Untrusted as reason:
        return str(reason)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        pass  # so it cannot be opened either
    except OSError as error:
        return f"{path} cannot be examined: {error.strerror}"
    return None


class _Walk:
    def __init__(self, uid: int, cache: TrustCache) -> None:
        self.uid = uid
        self.cache = cache
        self.links = 0

    def follow(self, path: str) -> tuple[str, os.stat_result]:
        """Resolve an absolute path as the kernel does, checking each step. The root is ""."""
        parent, _, name = path.rpartition("/")
        if parent not in self.cache:
            reached = self.checked("", os.lstat("/"))
            for step in parent.split("/"):
                reached = self.step(reached, step)
            self.cache[parent] = reached
        return self.step(self.cache[parent], name)

    def step(self, reached: tuple[str, os.stat_result], name: str) -> tuple[str, os.stat_result]:
        folder, folder_status = reached
        if name in ("", "."):
            return reached
        path = folder.rpartition("/")[0] if name == ".." else f"{folder}/{name}"
        try:
            status = os.lstat(path or "/")
        except FileNotFoundError:
            if folder_status.st_mode & stat.S_ISVTX and folder_status.st_mode & 0o022:
                raise _Untrusted(
                    f"{path} does not exist, and another user could create it"
                ) from None
            raise
        if not stat.S_ISLNK(status.st_mode):
            return self.checked(path, status)
        if folder_status.st_mode & stat.S_ISVTX:  # only there can a link's owner replace it
            self.check_owner(path, status)
        self.links += 1
        if self.links > _MOST_LINKS:
            raise _Untrusted(f"{path} is in a loop of symbolic links")
        return self.follow(os.path.join(folder or "/", os.readlink(path)))

    def checked(self, path: str, status: os.stat_result) -> tuple[str, os.stat_result]:
        self.check_owner(path or "/", status)
        # In a sticky folder such as /tmp, nobody can replace what belongs to another.
        if not (status.st_mode & stat.S_ISVTX and stat.S_ISDIR(status.st_mode)):
            self.check_mode(path or "/", status)
        return path, status

    def check_owner(self, path: str, status: os.stat_result) -> None:
        if status.st_uid not in (0, self.uid):
            chown = "chown -h" if stat.S_ISLNK(status.st_mode) else "chown"
            cure = f"To mend that: {chown} {_user_name(self.uid)} {shlex.quote(path)}"
            if (owner := local_accounts.user(str(status.st_uid))) and owner.home == path:
                cure = "Use a place outside that home folder"  # a chown would lock its user out
            raise _Untrusted(
                f"{path} belongs to {_user_name(status.st_uid)}, who could change it. {cure}"
            )

    def check_mode(self, path: str, status: os.stat_result) -> None:
        if status.st_mode & stat.S_IWOTH:
            writers = "any user"
        elif status.st_mode & stat.S_IWGRP and not self.is_private(path, status.st_gid):
            writers = "the members of its group"
        else:
            return
        raise _Untrusted(
            f"{path} can be changed by {writers}. To mend that: chmod go-w {shlex.quote(path)}"
        )

    def is_private(self, path: str, gid: int) -> bool:
        """Whether group write permission, as umask 002 leaves it, admits nobody else."""
        if gid not in self.cache:
            self.cache[gid] = self.uid != 0 and _is_own_group(self.uid, gid)
        try:
            # With an access control list, the group bits stand for everyone who is on it.
            return self.cache[gid] and "system.posix_acl_access" not in os.listxattr(path)
        except OSError:  # a file system with no such lists
            return True


def _is_own_group(uid: int, gid: int) -> bool:
    try:
        user, group = pwd.getpwuid(uid), grp.getgrgid(gid)
    except KeyError:
        return False
    return (
        group.gr_name == user.pw_name
        and set(group.gr_mem) <= {user.pw_name}
        and all(other.pw_uid == uid for other in pwd.getpwall() if other.pw_gid == gid)
    )


def _user_name(uid: int) -> str:
    """A directory server is not asked, since the daemon's loop comes here."""
    user = local_accounts.user(str(uid))
    return user.name if user else str(uid)
