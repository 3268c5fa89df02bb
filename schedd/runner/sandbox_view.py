"""The files that a sandboxed job sees: the host's, read-only, with layers mounted over them."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from schedd.runner.protocol import Sandbox
from schedd.system import confinement as kernel

# The first three are new file systems in memory, and the last two bring the host's files back.
# What lies under "empty" or "temporary" can be brought back, and what lies under "closed" cannot.
Layer = Literal["empty", "temporary", "closed", "readable", "writable"]
_NEW = ("empty", "temporary", "closed")

# A read-only mount keeps nobody from a socket or a device, so those must be out of sight.
_EMPTY = ("/home", "/run", "/var/run", "/dev", "/sys/fs/bpf")
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
_ALWAYS_READABLE = (
    *("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"),
    *("/dev/log", "/etc/resolv.conf"),  # often links into /run
)
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}
_INERT = kernel.NO_SETUID | kernel.NO_DEVICES
_MOST_LINKS = 40  # the kernel's own limit


class SandboxError(Exception):
    """Why a sandbox cannot be set up."""


@contextmanager
def explained(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SandboxError(f"{what}: {error.strerror}") from None


class View:
    """Plans and mounts the layers, in the job's mount namespace and as the job's user."""

    def __init__(self, sandbox: Sandbox, spool_readable: list[str], spool_writable: list[str]):
        self._layers: dict[str, Layer] = {}  # by real path
        self._links = dict(_DEVICE_LINKS)  # those on the way to a layer, with their targets
        self._add("empty", _EMPTY if os.getuid() == 0 else (*_EMPTY, "/root"))
        self._add("temporary", _TEMPORARY)
        self._add("closed", sandbox["closed"])
        self._add_writable(sandbox)
        for real, links in sorted(_reachable((*_ALWAYS_READABLE, *sandbox["readable"]))):
            if not self._job_link(links):
                self._links |= links
                if self._layer_at(real) in ("empty", "temporary"):
                    self._layers.setdefault(real, "readable")
        for real, _ in _reachable((sandbox["config"], sandbox["jobs"])):
            if self._layer_at(real) == "writable":
                self._layers[real] = "readable"
        self._add("readable", spool_readable)
        self._add("writable", spool_writable)
        for path, layer in sorted(self._layers.items()):
            if layer == "closed" and self._layer_at(os.path.dirname(path)) in _NEW:
                del self._layers[path]  # it is out of sight already

    def build(self) -> None:
        layers = sorted(self._layers.items())  # each folder before what is in it
        trees = {path: _copy(path, layer) for path, layer in layers if layer not in _NEW}
        with explained("making the system read-only"):
            kernel.restrict_mount("/", kernel.READ_ONLY | _INERT, recursive=True)
        umask = os.umask(0o022)
        for path, layer in layers:
            with explained(path):
                self._mount(path, layer, trees.get(path))
        with explained("/dev/pts"):
            if self._layer_at("/dev/pts") == "empty":
                os.makedirs("/dev/pts", exist_ok=True)
                kernel.mount("devpts", "/dev/pts", kernel.NO_SETUID, "newinstance,ptmxmode=0666")
        for path, target in self._links.items():
            if self._layer_at(path) in _NEW:
                with explained(path), suppress(FileExistsError):
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    os.symlink(target, path)
        for path, layer in layers:
            if layer in ("empty", "closed"):
                with explained(path):
                    kernel.restrict_mount(path, kernel.READ_ONLY, recursive=False)
        os.umask(umask)

    def _mount(self, path: str, layer: Layer, tree: int | None) -> None:
        if self._layer_at(os.path.dirname(path)) in _NEW:
            is_folder = tree is None or stat.S_ISDIR(os.fstat(tree).st_mode)
            os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
            if not is_folder:
                os.mknod(path)
        if tree is None:
            kernel.mount("tmpfs", path, _INERT, "mode=1777" if layer == "temporary" else "mode=755")
        else:
            kernel.attach_tree(tree, path)
            os.close(tree)

    def _add(self, layer: Layer, paths: list[str] | tuple[str, ...]) -> None:
        for real, links in _reachable(paths):
            self._layers[real] = layer
            self._links |= links

    def _add_writable(self, sandbox: Sandbox) -> None:
        found = {}
        for path in sandbox["writable"]:
            with explained(f"writable {path}"):
                found[path] = _resolve(path)
        fixed = ["/", *(real for real, _ in _reachable([sandbox["config"]]))]
        jobs = [real for real, _ in _reachable([sandbox["jobs"]])]
        control = [real for real, _ in _reachable(sandbox["control"])]
        for path, (real, _) in found.items():
            is_closed = self._layer_at(real) == "closed" and real not in control
            if is_closed or real in fixed or any(_is_within(real, it) for it in jobs):
                raise SandboxError(f"writable {path}: it would let the job change schedd's files")
        self._layers |= {real: "writable" for real, _ in found.values()}
        for path, (real, links) in found.items():
            if link := self._job_link(links):
                raise SandboxError(
                    f"writable {path}: the job could point the link {link} anywhere. "
                    f"If {real} is meant, name that"
                )
            self._links |= links

    def _job_link(self, links: dict[str, str]) -> str | None:
        """The first of the links that an earlier run could have made."""
        return next((link for link in links if self._layer_at(link) == "writable"), None)

    def _layer_at(self, path: str) -> Layer | None:
        while path and path not in self._layers:
            path = path.rpartition("/")[0]
        return self._layers.get(path)


def _copy(path: str, layer: Layer) -> int:
    flags = kernel.NO_SETUID if _is_within(path, "/dev") else _INERT
    with explained(path):
        descriptor = os.open(path, os.O_PATH)
        if os.readlink(f"/proc/self/fd/{descriptor}") != path:
            raise SandboxError(f"{path} was replaced meanwhile")
        tree = kernel.copy_tree(descriptor, flags | (layer == "readable") * kernel.READ_ONLY)
        os.close(descriptor)
        return tree


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _reachable(paths: list[str] | tuple[str, ...]) -> list[tuple[str, dict[str, str]]]:
    """Resolve the paths, leaving out those that the job's user cannot reach."""
    found = []
    for path in paths:
        with explained(path), suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            found.append(_resolve(path))
    return [(real, links) for real, links in found if real != "/"]


def _resolve(path: str) -> tuple[str, dict[str, str]]:
    """The real path, and the links on the way to it. It asks a mount nothing about its root."""
    real, ahead, followed = "", path.split("/")[::-1], 0
    links = {}
    while ahead:
        if (name := ahead.pop()) in ("", "."):
            continue
        step = real.rpartition("/")[0] if name == ".." else f"{real}/{name}"
        try:
            target = links[step] = os.readlink(step or "/")
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            real = step
            continue
        if (followed := followed + 1) > _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        ahead += target.split("/")[::-1]
        real = "" if target.startswith("/") else real
    return real or "/", links
