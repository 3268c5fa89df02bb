"""Telling cheaply whether a file has changed."""

import os


def signature(path: str | os.PathLike[str]) -> str:
    """Differs after any write, replacement or change of permissions; empty if there is no file."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
