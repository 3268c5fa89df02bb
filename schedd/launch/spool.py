"""The files that jobs read and write: results, and each flow's inputs and scratch folder.

    results/UID/RUN-RANDOM.json    the user's folder; the job makes the file
    results/UID.JOB/               the same for a sandboxed job, which sees no other
    flows/FLOW/scratch/            belongs to the users of the flow's steps
    flows/FLOW/STEP.UID.json       inputs, which that user can only read
    trials/PID-START-RANDOM/       a spool of its own for one `run-once`

Every other folder is schedd's, and can be passed through but not listed. So no job can replace any
of these, and schedd writes nothing inside a folder that is a job's.
"""

import errno
import os
import stat
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar
from weakref import WeakValueDictionary

from schedd.config.trust import distrust
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.launch.accounts import Account
from schedd.runner.protocol import Spec
from schedd.system import acl, processes, space
from schedd.system.files import signature
from schedd.system.mounts import Mounts
from schedd.system.removal import remove_trees
from schedd.system.shortage import is_shortage

K = TypeVar("K")
V = TypeVar("V")

SCRATCH = "scratch"
_TRAVERSABLE = 0o711
_CACHE_SECONDS = 0.25  # a queue's runs share one look at their folder
_CHARACTERS_A_STEP = 1 << 18
_MOST_REMEMBERED = 4096
_LONGEST_NAME = 200  # bytes


def place_of(instance: Instance) -> str:
    """The instance's spool; or, if that cannot be made or trusted, one in the state folder."""
    nearest = next(filter(os.path.lexists, (instance.spool, *instance.spool.parents)))
    is_usable = os.access(nearest, os.W_OK) and not distrust(str(nearest))
    return os.path.realpath(instance.spool if is_usable else instance.state / "spool")


@contextmanager
def trial_spool(instance: Instance) -> Iterator["Spool"]:
    """A temporary spool for `run-once`. It lies in the daemon's, so the same users reach it."""
    import tempfile

    parent = None
    with suppress(OSError):
        if instance.state.stat().st_uid == os.geteuid():
            parent = _make_traversable(f"{place_of(instance)}/trials")
    prefix = "{}-{}-".format(*processes.identity(os.getpid())) if parent else "schedd-"
    root = os.path.realpath(tempfile.mkdtemp(prefix=prefix, dir=parent))
    mounts = Mounts(root)
    try:
        os.chmod(root, _TRAVERSABLE)
        yield Spool(root, mounts)
    finally:
        mounts.close()
        remove_trees([root])


class Spool:
    def __init__(self, root: str, mounts: Mounts) -> None:
        self.results, self.flows, self.trials = (
            f"{root}/{name}" for name in ("results", "flows", "trials")
        )
        self._mounts = mounts
        self._seen_until: dict[str, float] = {}  # by folder of results
        self._granted: dict[tuple[str, int], None] = {}  # flow folder and uid
        self._written: dict[str, tuple[int, str]] = {}  # inputs file -> generation, signature
        # A writer lives for as long as some launch waits for it.
        self._writers: WeakValueDictionary[str, Generator[bool, None, None]] = WeakValueDictionary()

    def has_mount_at(self, path: str) -> bool:
        """Whether a job has mounted something there that might never answer."""
        return self._mounts.is_unsafe_mount_point(path)

    def give_result_folder(self, spec: Spec, account: Account) -> None:
        if "entrypoint" in spec and "only_if" not in spec:
            return
        own = f".{_file_name(spec['job'])}" if "sandbox" in spec else ""
        folder = spec["results"] = f"{self.results}/{account.uid}{own}"
        if (now := time.monotonic()) >= self._seen_until.get(folder, 0):
            _remember(self._seen_until, folder, now + _CACHE_SECONDS)
            with suppress(OSError):  # most jobs write no result, and must run on a full disk too
                if account.is_ours or not self.has_mount_at(folder):
                    _keep_private(folder, account)

    def has_scratch_for(self, flow: str, account: Account) -> bool:
        path = self.scratch_path(flow)
        is_known = (flow, account.uid) in self._granted
        is_mount = is_known and not account.is_ours and self.has_mount_at(path)
        return is_mount or (is_known and os.path.isdir(path))

    def scratch_path(self, flow: str) -> str:
        return f"{self.flows}/{flow}/{SCRATCH}"

    def scratch(self, flow: str, account: Account, uids: Collection[int] = ()) -> str:
        """Make the flow's scratch folder for the account, and share it with the other users."""
        path = self.scratch_path(flow)
        with _explained("the flow's scratch folder", path):
            try:
                _make_folder(path, 0o700)
            except FileExistsError:
                is_new = False
            else:
                is_new = True
            if is_new or not self.has_mount_at(path):
                _grant_access(path, account, uids, is_new)
        _remember(self._granted, (flow, account.uid), None)
        return path

    def inputs(
        self,
        flow: str,
        generation: int,
        step: str,
        account: Account,
        text: Callable[[], Iterable[str]],
    ) -> Generator[None, None, str]:
        """Write the step's inputs unless they are there, with a pause after each large part."""
        path = self._inputs_path(flow, step, account)
        # Root's jobs can change any file, and none is synced: so none is trusted unseen.
        while self._written.get(path) != (generation, signature(path)):
            if (writer := self._writers.get(path)) is None:
                writer = self._writers[path] = self._write(path, generation, account, text())
            if next(writer, False):
                yield
            else:
                del self._writers[path]
        return path

    def inputs_now(self, flow: str, step: str, account: Account, text: Iterable[str]) -> str:
        """As `inputs`, for a caller that has no loop. The flow's scratch folder must exist."""
        path = self._inputs_path(flow, step, account)
        for _ in self._write(path, 0, account, text):
            pass
        return path

    def _inputs_path(self, flow: str, step: str, account: Account) -> str:
        return f"{self.flows}/{flow}/{_file_name(step)}.{account.uid}.json"

    def _write(
        self, path: str, generation: int, account: Account, text: Iterable[str]
    ) -> Generator[bool, None, None]:
        draft = f"{path}.{os.urandom(4).hex()}"
        with _explained("the step's inputs", path):
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400)
            try:
                with open(descriptor, "wb") as file:
                    is_other = account.uid != os.geteuid()
                    if is_other and not acl.grant(descriptor, [account.uid], os.R_OK, 0o400):
                        os.fchown(descriptor, account.uid, account.gid)
                    size = 0
                    for part in text:
                        file.write(part.encode(errors="backslashreplace"))
                        if (size := size + len(part)) >= _CHARACTERS_A_STEP:
                            size = 0
                            if space.disk_of(descriptor).spare(space.FOR_EXTRAS) < 0:
                                raise OSError(errno.ENOSPC, "the disk is nearly full")
                            yield True
                os.rename(draft, path)
            except BaseException:
                with suppress(OSError):
                    os.unlink(draft)
                raise
        _remember(self._written, path, (generation, signature(path)))


@contextmanager
def _explained(what: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_shortage(error):
            raise
        raise ScheddError(f"{what} cannot be made at {path}: {error.strerror}") from None


def _remember(memory: dict[K, V], key: K, value: V) -> None:
    memory[key] = value
    if len(memory) > _MOST_REMEMBERED:
        del memory[next(iter(memory))]


def _file_name(step: str) -> str:
    name = step.replace("%", "%25").replace("/", "%2F")
    if len(encoded := os.fsencode(name)) <= _LONGEST_NAME:
        return name
    import hashlib

    return f"%{hashlib.sha256(encoded).hexdigest()}"


def _make_traversable(path: str) -> str:
    with suppress(FileExistsError):
        _make_folder(path, _TRAVERSABLE)
    return path


def _make_folder(path: str, mode: int) -> None:
    try:
        os.mkdir(path, mode)
    except FileNotFoundError:
        _make_traversable(os.path.dirname(path))
        os.mkdir(path, mode)
    if mode & 0o077:  # which the umask has taken away
        os.chmod(path, mode)


def _keep_private(folder: str, account: Account) -> None:
    """Make the user's folder, or mend what an earlier job has done to it."""
    try:
        status = os.lstat(folder)
    except FileNotFoundError:
        _make_folder(folder, 0o700)
        status = os.lstat(folder)
    if stat.S_ISDIR(status.st_mode):
        if status.st_uid != account.uid:
            os.chown(folder, account.uid, account.gid)
        if stat.S_IMODE(status.st_mode) != 0o700:
            os.chmod(folder, 0o700)


def _grant_access(path: str, account: Account, uids: Collection[int], is_new: bool) -> None:
    """Let these users into a scratch folder.

    A single user simply owns it, so that files which they move out of it carry no ACL.
    """
    if is_new and {account.uid, *uids} == {os.geteuid()}:
        return
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if is_new:
            os.fchown(descriptor, account.uid, account.gid)
        users = {account.uid, os.fstat(descriptor).st_uid, *uids, *acl.named_users(descriptor)}
        if len(users) == 1:
            return
        if acl.grant(descriptor, users, 0o7, 0o700):
            # Only the folder keeps others out, so that a user who joins later can read old files.
            acl.grant(descriptor, users, 0o7, 0o755, default=True)
        else:  # the steps can at least have it in turn
            os.fchown(descriptor, account.uid, account.gid)
    finally:
        os.close(descriptor)
