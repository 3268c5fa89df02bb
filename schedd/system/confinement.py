"""The system calls that a sandbox is made of: namespaces, mounts, capabilities and Landlock."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Iterable

from schedd.system.kernel import call, syscall

MOUNTS, IPC, USERS, NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000  # namespaces
READ_ONLY, NO_SETUID, NO_DEVICES = 1, 2, 4  # of a mount
CHOWN, DAC_OVERRIDE, FOWNER, SETPCAP, NET_ADMIN, SYS_ADMIN = 0, 1, 3, 8, 12, 21  # capabilities

# Calls since Linux 5.1 have one number on all machines but Alpha and MIPS, where these fail.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = 1, 4
_MS_REC, _MS_PRIVATE = 0x4000, 0x40000
_PR_SET_KEEPCAPS, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 8, 24, 38
_CAPABILITIES_VERSION = 0x20080522
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_WRITE_FILE, _MAKE_DIR, _REFER = 1 << 1, 1 << 7, 1 << 13
_SCOPES = 0b11  # abstract sockets and signals
_LANDLOCK_WITH_REFER, _LANDLOCK_WITH_SCOPES = 2, 6


def unshare(namespaces: int) -> None:
    call("unshare", namespaces)


def enter_user_namespace() -> None:
    """Keep the same ids, and gain the capabilities for namespaces of one's own."""
    uid, gid = os.geteuid(), os.getegid()
    unshare(USERS)
    texts = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, text in texts.items():
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def raise_loopback() -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def stop_propagation() -> None:
    """Make all mounts private, so that no new one leaves this namespace or enters it."""
    call("mount", b"none", b"/", 0, _MS_REC | _MS_PRIVATE, 0)


def mount(kind: str, path: str, flags: int, options: str) -> None:
    call("mount", kind.encode(), os.fsencode(path), kind.encode(), flags, options.encode())


def restrict_mount(path: str, flags: int, *, recursive: bool) -> None:
    """Add flags to a mount. No file system is asked, so one that hangs does no harm."""
    attributes = struct.pack("4Q", flags, 0, 0, 0)
    how = _AT_RECURSIVE if recursive else 0
    syscall(_MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), how, attributes, len(attributes))


def copy_tree(descriptor: int, flags: int) -> int:
    """A copy of what is mounted at and below a file, for `attach_tree`."""
    how = _AT_EMPTY_PATH | _AT_RECURSIVE
    tree = syscall(_OPEN_TREE, descriptor, b"", how | _OPEN_TREE_CLONE | os.O_CLOEXEC)
    attributes = struct.pack("4Q", flags, 0, 0, 0)
    syscall(_MOUNT_SETATTR, tree, b"", how, attributes, len(attributes))
    return tree


def attach_tree(tree: int, path: str) -> None:
    syscall(_MOVE_MOUNT, tree, b"", _AT_FDCWD, os.fsencode(path), _MOVE_MOUNT_F_EMPTY_PATH)


def capabilities() -> set[int]:
    """The permitted capabilities among the first 32."""
    sets = (ctypes.c_uint32 * 6)()
    call("capget", (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), sets)
    return {number for number in range(32) if sets[1] >> number & 1}


def set_capabilities(numbers: Iterable[int]) -> None:
    mask = sum(1 << number for number in set(numbers))
    header = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0)
    call("capset", header, (ctypes.c_uint32 * 6)(mask, mask))


def keep_capabilities() -> None:
    """Keep the capabilities through a change of user, though not through an exec."""
    call("prctl", _PR_SET_KEEPCAPS, 1, 0, 0, 0)


def drop_privileges(kept: set[int]) -> None:
    """Drop all other capabilities, so that no program can give them back, even to a child."""
    try:
        for number in sorted(set(range(64)) - kept):
            call("prctl", _PR_CAPBSET_DROP, number, 0, 0, 0)
    except OSError as error:
        if error.errno != errno.EINVAL:  # which is the answer past the last one
            raise
    set_capabilities(kept)
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def landlock_version() -> int:
    """The kernel's version of Landlock, or 0 if it has none that `enter_landlock` can use."""
    try:
        version = syscall(_CREATE_RULESET, 0, 0, 1)
    except OSError:
        return 0
    return version if version >= _LANDLOCK_WITH_REFER else 0


def enter_landlock() -> None:
    """Allow writing only below "/", which leaves out mounts that are attached nowhere.

    The rule matters less than being under one. The kernel then refuses to change the mounts, in
    any namespace, and to trace outside processes or follow their links in /proc.
    """
    rights = _WRITE_FILE | _MAKE_DIR | _REFER
    scopes = _SCOPES if landlock_version() >= _LANDLOCK_WITH_SCOPES else 0
    handled = struct.pack("3Q", rights, 0, scopes)
    ruleset = syscall(_CREATE_RULESET, handled, len(handled), 0)
    root = os.open("/", os.O_PATH)
    syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, root), 0)
    syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(root)
    os.close(ruleset)
