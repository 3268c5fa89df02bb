"""Finding a job's user, folder, variables and program, without ever waiting for one.

Each method is a generator. What cannot hang it does itself. Anything else it yields as a `Call`,
and expects to be sent the value. Most jobs yield nothing.
"""

import os
import re
import time
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple, TypeVar

from schedd.config.job import DEFAULT_PATH, Job
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.launch.accounts import Account, look_up
from schedd.launch.inspection import is_loadable
from schedd.launch.probes import inode_of, is_program, probe
from schedd.launch.variables import read_env_file, read_secret, read_systemd_env_file
from schedd.system import local_accounts
from schedd.system.files import signature
from schedd.system.helpers import LIMIT, Call
from schedd.system.mounts import Mounts

T = TypeVar("T")
Steps = Generator[Call, Any, T]

DIRECTORY_LANE = "directory users"
_CACHE_SECONDS = 0.25  # a queue's runs share an answer, and a schedule's slots do not
# Beyond these, the work would hold up a loop even on a healthy disk.
_MOST_FILES = 32
_MOST_PARSED_BYTES = 8192
_MOST_FOLDERS = 64
# Only a plain first word: anything else takes a shell to understand.
_FIRST_WORD = re.compile(r"\s*([\w./+-]+)(?:[ \t]+(?![ \t(])|[;|&\n]|$)")
_SHELL_WORDS = re.compile(
    r"\.|alias|case|cd|command|declare|eval|exec|exit|export|for|function|hash|if|let|local|read"
    r"|readonly|return|select|set|setopt|shift|shopt|source|time|trap|type|typeset|ulimit|umask"
    r"|unset|until|wait|while|echo|printf|test|true|false|pwd|kill|pushd"
)


class Resolved(NamedTuple):
    workdir: str
    variables: dict[str, str]  # from the daemon and the env files
    secrets: dict[str, str]
    signatures: dict[str, str]  # of those files, if the runner can check them at the gate
    python: str | None
    overrides: dict[str, str]  # from the env files of systemd's kind
    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()  # the home, the workdir and any virtualenv
    inodes: tuple[str, ...] = ()  # of what a sandbox mounts, for a worker that keeps those mounts
    is_loadable: bool = False  # it has a list command, and each such is ELF or has a #! line

    def environment(self, job: Job) -> dict[str, str]:
        return self.variables | job.env | self.overrides | self.secrets


def time_limit(job: Job) -> float:
    """How long each of a job's paths and lookups may take."""
    return min(LIMIT, job.timeout or LIMIT)


class Resolver:
    def __init__(
        self,
        instance: Instance,
        daemon_variables: Callable[[], Mapping[str, str]] = lambda: os.environ,
    ) -> None:
        self._daemon_variables = daemon_variables
        self.mounts = Mounts(instance.state)
        self._cache: dict[object, Any] = {}
        self._cache_until = 0.0
        self._mounts_version = 0

    def close(self) -> None:
        self.mounts.close()

    def account(self, user: str | None, group: str | None) -> Steps[Account]:
        self._expire_cache()
        account: Account | None = self._cache.get((user, group))
        if account:
            return account
        key = user, group, local_accounts.version()
        other: Account | None = self._cache.get(key)
        if other:
            return other
        local = local_accounts.user(user or str(os.geteuid()))
        if local and local.uid == os.geteuid() and group is None:
            account = Account(local.name, local.uid, os.getegid(), os.getgroups(), local.home)
            self._cache[user, group] = account
            return account
        what = f'the lookup of user "{user or os.geteuid()}"'
        what += f' and group "{group}"' if group else ""
        is_local = local and (group is None or local_accounts.has_group(group))
        call = Call(look_up, (user, group), what, "local users" if is_local else DIRECTORY_LANE)
        found: Account = yield from self._cached(call, key)
        return found

    def can_watch_files(self, job: Job) -> bool:
        """Whether the runner can tell at a gate that an env file or a secret has changed."""
        paths = job.variable_files
        return len(paths) <= _MOST_FILES and not any(map(self.mounts.unsafe_mount, paths))

    def resolve(self, job: Job, account: Account) -> Steps[Resolved]:
        if os.geteuid() != 0 and not account.is_ours:
            raise ScheddError(
                f'only root can run a job as user "{account.name}" or in another group'
            )
        self._expire_cache()
        found = Resolved((yield from self._workdir(job, account)), {}, {}, {}, None, {})
        if job.pass_env:
            offered = self._daemon_variables()
            found.variables.update({it: offered[it] for it in job.pass_env if it in offered})
        if job.variable_files:
            yield from self._read_files(job, account, found)
        search_path = found.environment(job).get("PATH", DEFAULT_PATH)
        if job.python:
            python = yield from self._interpreter(job.python, search_path, found.workdir, account)
            found = found._replace(python=python)
            search_path = f"{os.path.dirname(python)}:{search_path}"
        if job.sandbox:
            found = yield from self._with_sandbox(job, account, found)
        # The job's process finds these itself. If one hung there, the run would never end.
        loadable = []
        for what, name, is_list in _programs(job):
            key = name, is_list, search_path, found.workdir, account.uid
            if (answer := self._cache.get(key)) is None:
                path = yield from self.which(what, name, search_path, found.workdir, account)
                answer = bool(is_list and path and (yield from self._is_loadable(path, account)))
                self._cache[key] = answer
            if is_list:
                loadable.append(answer)
        return found._replace(is_loadable=True) if loadable and all(loadable) else found

    def _is_loadable(self, path: str, account: Account) -> Steps[bool]:
        if self.mounts.unsafe_mount(path) is None:
            return is_loadable(path, account)
        return bool((yield self._reading("the program", is_loadable, path, account)))

    def _workdir(self, job: Job, account: Account) -> Steps[str]:
        if job.workdir is None:
            has_home = yield from self._test(
                "the home folder", account.home, account, os.path.isdir
            )
            return account.home if has_home else "/"
        return (yield from self._expanded("workdir", job.workdir, account))

    def _with_sandbox(self, job: Job, account: Account, found: Resolved) -> Steps[Resolved]:
        """Add the paths that the sandbox shows."""
        # Looking at a path makes an automounter mount it, which it cannot do inside the sandbox.
        yield from self._test("the home folder", account.home, account, bool)
        paths, inodes = [], []
        for path in job.writable:
            paths.append((yield from self._expanded("writable", path, account)))
        readable = [account.home, found.workdir]
        if found.python:
            root = os.path.dirname(os.path.dirname(found.python))
            if (yield from self._test("python", f"{root}/pyvenv.cfg", account, os.path.isfile)):
                readable.append(root)
        for path in (*readable, *paths, "/etc/resolv.conf") if job.worker != "fresh" else ():
            inodes.append((yield from self._test("the path", path, account, inode_of)))
        return found._replace(writable=tuple(paths), readable=tuple(readable), inodes=tuple(inodes))

    def _expanded(self, key: str, path: str, account: Account) -> Steps[str]:
        """The path with its `~` expanded, once its mount has answered."""
        if path == "~" or path.startswith("~/"):
            path = account.home + path[1:]
        elif path.startswith("~"):
            what = f"the lookup of the user in {key} {path}"
            call = Call(os.path.expanduser, (path,), what, DIRECTORY_LANE)
            path = yield from self._cached(call, path)
        if (answered := ("answered", path, account.uid)) not in self._cache:
            self._cache[answered] = yield from self._test(key, path, account, bool)
        return path

    def _read_files(self, job: Job, account: Account, found: Resolved) -> Steps[None]:
        """Fill in the variables, the secrets and the signatures."""
        is_watched = self.can_watch_files(job)
        if is_watched:  # taken before the files are read, so that a change in between is one
            found.signatures.update({path: signature(path) for path in job.variable_files})
        for typed in job.systemd_env_file:
            path, read = typed.removeprefix("-"), read_systemd_env_file
            if is_watched and _size(path) <= _MOST_PARSED_BYTES:
                found.overrides.update(read(typed, account))
            else:
                call = self._reading("systemd_env_file", read, path, account)
                found.overrides.update((yield call._replace(arguments=(typed, account))))
        if is_watched and sum(map(_size, job.env_file)) <= _MOST_PARSED_BYTES:
            for name, path in job.secrets.items():
                found.secrets[name] = read_secret(path, account)
            for path in job.env_file:
                found.variables.update(read_env_file(path, account))
            return
        for name, path in job.secrets.items():
            found.secrets[name] = yield self._reading("secret", read_secret, path, account)
        for path in job.env_file:
            found.variables.update((yield self._reading("env_file", read_env_file, path, account)))

    def _reading(self, what: str, read: Callable[..., object], path: str, account: Account) -> Call:
        lane = self.mounts.unsafe_mount(path) or "large files"
        return Call(read, (path, account), f"{what} {path}", lane)

    def _interpreter(self, python: str, search: str, workdir: str, account: Account) -> Steps[str]:
        if "/" in python and (yield from self._test("python", python, account, os.path.isdir)):
            python = os.path.join(python, "bin", "python")
        if found := (yield from self.which("python", python, search, workdir, account)):
            return found
        raise ScheddError(f"python: there is no interpreter at {python}")

    def which(
        self, what: str, name: str, search_path: str, workdir: str, account: Account
    ) -> Steps[str | None]:
        folders = [""] if "/" in name else search_path.split(":", _MOST_FOLDERS)[:_MOST_FOLDERS]
        what = what if "/" in name else "the search of PATH at"
        for folder in folders:
            path = os.path.join(workdir, folder, name)
            if (yield from self._test(what, path, account, is_program)):
                return path
        return None

    def _test(self, what: str, path: str, account: Account, test: Callable[[str], T]) -> Steps[T]:
        if (mount := self.mounts.unsafe_mount(path)) is None:
            return test(path)
        call = Call(probe, (path, account, test), f"{what} {path}", mount)
        answer: T = yield from self._cached(call, (path, account.uid, test))
        return answer

    def _cached(self, call: Call, key: object) -> Steps[Any]:
        if value := self._cache.get(key):
            return value
        self._cache[key] = value = yield call
        return value

    def _expire_cache(self) -> None:
        now, version = time.monotonic(), self.mounts.version()
        if now >= self._cache_until or version != self._mounts_version:
            self._cache.clear()
            self._cache_until, self._mounts_version = now + _CACHE_SECONDS, version


def _programs(job: Job) -> list[tuple[str, str, bool]]:
    """What the job's process executes before any code of its own, and whether a list names it."""
    programs = []
    for command in (job.only_if, job.command):
        if isinstance(command, list):
            programs.append(("the program", command[0], True))
        elif command is not None:
            # For any other script, the folders that come before the system's own must answer.
            programs.append(("the shell", job.shell[0], False))
            programs.append(("the program", first_word(command) or "sh", False))
    return programs


def first_word(script: str) -> str | None:
    """Return the program with which a script begins, if that is plain to see."""
    match = _FIRST_WORD.match(script)
    return match[1] if match and not _SHELL_WORDS.fullmatch(match[1]) else None


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0
