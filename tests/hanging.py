"""Mounts and user lookups that never answer. They exist only in a private mount namespace."""

import ctypes
import errno
import os
import select
import struct
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import need, need_root

_libc = ctypes.CDLL(None, use_errno=True)
_NEW_NAMESPACE = 0x20000
_BIND, _ALL_PRIVATE = 0x1000, 0x44000
_DETACH = 2
_FUSE_INIT = 26


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount(source, target, kind=None, flags=0, options=None):
    _check(
        _libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options)
    )


@contextmanager
def private_mounts():
    """Give this thread, and the processes that it starts, a mount table of their own.

    Enter this before starting a daemon that is to see the mounts.
    """
    need_root()
    need(os.access("/dev/fuse", os.W_OK), "sudo modprobe fuse")
    with open("/proc/thread-self/ns/mnt") as before:
        folder = os.getcwd()
        need(_libc.unshare(_NEW_NAMESPACE) == 0, "run the tests with CAP_SYS_ADMIN")
        try:
            _mount("none", "/", flags=_ALL_PRIVATE)
            yield
        finally:
            _libc.unshare(_NEW_NAMESPACE)  # threads started meanwhile share what setns must own
            _check(_libc.setns(before.fileno(), _NEW_NAMESPACE))
            os.chdir(folder)


@contextmanager
def dead_mount(folder, *, unkillable=False, owner=None, mirror=None):
    """A FUSE mount whose server never answers. Use it within `private_mounts`.

    With `unkillable` the server takes each request, after which not even KILL ends the caller.
    With `owner`, a uid and gid, it is that user's own mount, which refuses root at once.
    With a `mirror`, it is dead only to those whom that does not admit.
    """
    folder.mkdir(exist_ok=True)
    device = os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK)
    over = threading.Event()
    server = threading.Thread(
        target=mirror.serve if mirror else _take_requests, args=(device, over)
    )
    access = "user_id={},group_id={}".format(*owner or (0, 0)) + ("" if owner else ",allow_other")
    try:
        _mount("dead", folder, b"fuse", 0, f"fd={device},rootmode=40755,{access}".encode())
        if unkillable or mirror:
            server.start()
        yield folder
    finally:
        over.set()
        if server.is_alive():
            server.join()
        os.close(device)  # which aborts every request
        _libc.umount2(os.fsencode(folder), _DETACH)


def _take_requests(device, over):
    while not over.is_set():
        if select.select([device], [], [], 0.05)[0]:
            try:
                _, operation, unique = struct.unpack_from("IIQ", os.read(device, 1 << 20))
            except OSError:
                continue
            if operation == _FUSE_INIT:
                reply = struct.pack("IIIIHHI", 7, 22, 0, 0, 0, 0, 4096)
                os.write(device, struct.pack("IiQ", 16 + len(reply), 0, unique) + reply)


class Mirror:
    """A read-only FUSE server of a folder, which answers only the processes that `admits` does."""

    def __init__(self, source):
        self.admits = lambda pid: True
        self.callers = set()
        self.unanswered = (2, 36, 42)  # the operations forget, interrupt, and forget many
        self._paths = [None, str(source)]  # by node

    def serve(self, device, over):
        while not over.is_set():
            if select.select([device], [], [], 0.05)[0]:
                with suppress(OSError):
                    self._take(device, os.read(device, 1 << 20))

    def _take(self, device, request):
        _, operation, unique, node, _, _, pid, _ = struct.unpack_from("IIQQIIII", request)
        if operation in self.unanswered:
            return
        if operation != _FUSE_INIT and pid:
            self.callers.add(pid)
            if not self.admits(pid):
                return
        try:
            error, reply = 0, self._answer(operation, self._paths[node], request[40:])
        except OSError as failure:
            error, reply = -failure.errno, b""
        os.write(device, struct.pack("IiQ", 16 + len(reply), error, unique) + reply)

    def _answer(self, operation, path, body):
        if operation == _FUSE_INIT:
            return struct.pack("IIIIHHI", 7, 22, 0, 0, 0, 0, 4096)
        if operation == 1:  # look up
            attributes = _attributes(path := f"{path}/{os.fsdecode(body[:-1])}")
            self._paths += [path] * (path not in self._paths)
            return struct.pack("QQ24x", self._paths.index(path), 0) + attributes
        if operation == 3:  # get attributes
            return bytes(16) + _attributes(path)
        if operation in (15, 28):  # read a file, or a folder
            offset, size = struct.unpack_from("QI", body, 8)
            if operation == 15:
                return Path(path).read_bytes()[offset : offset + size]
            name = os.fsencode(next(iter(sorted(os.listdir(path))[offset:]), ""))
            entry = struct.pack("QQII", 1, offset + 1, len(name), 0) + name
            return name and entry + bytes(-len(entry) % 8)
        if operation in (sizes := {14: 16, 27: 16, 17: 80}):  # open either, and statfs
            return bytes(sizes[operation])
        raise OSError(errno.ENOSYS, "")


def _attributes(path):
    it = os.stat(path)
    (modified, rest), ids = divmod(it.st_mtime_ns, 10**9), (it.st_uid, it.st_gid)
    return struct.pack(
        "=QQ16xQ12xI4xIIII12x", it.st_ino, it.st_size, modified, rest, it.st_mode, 1, *ids
    )


@contextmanager
def replaced(path, by):
    """Show the file `by` at `path`. Use it within `private_mounts`."""
    _mount(by, path, flags=_BIND)
    try:
        yield
    finally:
        _libc.umount2(os.fsencode(path), _DETACH)


@contextmanager
def dead_lookups(scratch, database="group"):
    """Every lookup in /etc/group, or /etc/passwd, hangs. Use it within `private_mounts`."""
    os.mkfifo(pipe := scratch / f"dead-{database}")
    with replaced(f"/etc/{database}", pipe):
        yield


@contextmanager
def user_at_home_in(folder, scratch):
    """Add a user whose home is under `folder`. Use it within `private_mounts`."""
    with open("/etc/passwd") as users:
        (scratch / "passwd").write_text(f"{users.read()}far:x:64001:64001::{folder}/far:/bin/sh\n")
    with replaced("/etc/passwd", scratch / "passwd"):
        yield "far"


def jobs_that_hang(dead, scratch, user):
    """For each path that a job can name: its keys, and what its failure must say hangs."""
    (scratch / "link").symlink_to(dead / "linked")
    true, search = {"command": "true"}, {"env": {"PATH": f"{dead}/bin:/usr/bin:/bin"}}
    return {
        "python": ({"entrypoint": "a:b", "python": f"{dead}/venv"}, f"python {dead}/venv"),
        "python-in-path": (
            {"entrypoint": "a:b", "python": "python3", **search},
            f"the search of PATH at {dead}/bin/python3",
        ),
        "program": ({"command": [f"{dead}/tool"]}, f"the program {dead}/tool"),
        "script": ({"command": f"{dead}/tool --now >out"}, f"the program {dead}/tool"),
        "shell": ({**true, "shell": f"{dead}/sh"}, f"the shell {dead}/sh"),
        "path": ({"command": ["date"], **search}, f"the search of PATH at {dead}/bin/date"),
        "path-of-script": (
            {"command": "cd; date", **search},
            f"the search of PATH at {dead}/bin/sh",
        ),
        "workdir": ({**true, "workdir": f"{dead}/work"}, f"workdir {dead}/work"),
        "home": ({**true, "user": user}, f"the home folder {dead}/far"),
        "home-by-name": ({**true, "workdir": f"~{user}/x"}, f"workdir {dead}/far/x"),
        "env-file": ({**true, "env_file": f"{dead}/env"}, f"env_file {dead}/env"),
        "secret": ({**true, "secrets": {"KEY": f"{dead}/key"}}, f"secret {dead}/key"),
        "link": ({**true, "env_file": f"{scratch}/link"}, f"env_file {scratch}/link"),
    }
