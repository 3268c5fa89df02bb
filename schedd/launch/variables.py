"""Reading `env_file` and `secrets`, without giving root's rights to whoever controls the path."""

import ctypes
import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from schedd.config.trust import distrust
from schedd.errors import ScheddError
from schedd.launch import envfile
from schedd.launch.accounts import Account
from schedd.system.shortage import is_shortage

_MAX_BYTES = 2**20


def read_env_file(path: str, account: Account) -> dict[str, str]:
    return envfile.parse(path, _read_variables("env_file", path, account))


def read_systemd_env_file(typed: str, account: Account) -> dict[str, str]:
    from schedd.launch import systemd_envfile

    path = typed.removeprefix("-")
    if path != typed and not os.path.exists(path):
        return {}
    return systemd_envfile.parse(_read_variables("systemd_env_file", path, account))


def _read_variables(what: str, path: str, account: Account) -> str:
    # Variables such as LD_PRELOAD are as good as code.
    if account.uid == 0 and (reason := distrust(path)):
        raise ScheddError(f"{what} is not trusted for a job that runs as root: {reason}")
    return read_text(what, path, account)


def read_secret(path: str, account: Account) -> str:
    # An export that failed leaves an empty file, and a job must not take that for its password.
    if secret := read_text("secret", path, account).rstrip("\r\n"):
        return secret
    raise ScheddError(f"secret {path} is empty: fill it, or set an empty variable in env")


def read_webhook_secret(path: str) -> str:
    """Read a webhook's secret, with our own rights since the job never gets it."""
    if reason := distrust(path):
        raise ScheddError(f"webhook.secret_file is not trusted: {reason}")
    ours = Account("", os.geteuid(), os.getegid(), [], "/")
    if secret := read_text("webhook.secret_file", path, ours).strip():
        return secret
    raise ScheddError(f"webhook.secret_file {path} is empty")


def read_text(what: str, path: str, account: Account) -> str:
    # Another user could point the path at a file that only root may read.
    untrusted = account.uid != os.geteuid() and distrust(path)
    try:
        with file_rights_of(account) if untrusted else nullcontext():
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_BYTES:
                raise ScheddError(f"{what} {path}: expected a regular file of at most 1 MiB")
            text = os.read(descriptor, _MAX_BYTES).decode("utf-8-sig")
        finally:
            os.close(descriptor)
    except OSError as error:
        if is_shortage(error) and error.errno != errno.EAGAIN:  # that is another process's lease
            raise
        as_user = f" as {account.name}, since {untrusted}" if untrusted else ""
        raise ScheddError(f"{what} {path}: {error.strerror}{as_user}") from None
    except UnicodeDecodeError:
        raise ScheddError(f"{what} {path} is not UTF-8: save it as UTF-8") from None
    if "\0" in text:
        raise ScheddError(f"{what} {path} holds a NUL byte, which a variable cannot")
    return text


@contextmanager
def file_rights_of(account: Account) -> Iterator[None]:
    """Open files with the user's rights, by changing only the file system ids and the groups."""
    libc, groups = ctypes.CDLL(None), os.getgroups()
    os.setgroups(account.groups)
    libc.setfsgid(account.gid)
    libc.setfsuid(account.uid)
    try:
        yield
    finally:
        libc.setfsuid(os.geteuid())
        libc.setfsgid(os.getegid())
        os.setgroups(groups)
