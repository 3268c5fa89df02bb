"""Changing a file that another program may read at any moment."""

import os
import shutil
import tempfile
from contextlib import suppress

from schedd.errors import ScheddError
from schedd.system.files import sync


def read(path: str) -> str:
    """Return the text in a form that `replace` writes back byte for byte."""
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="surrogateescape")
    except OSError as error:
        raise ScheddError(f"cannot read {path}: {error.strerror}") from None


def replace(path: str, text: str, *, expected: str | None = None, mode: int = 0o600) -> None:
    """Write the file whole and durably, keeping its owner, mode and labels, and any link to it.

    A new file has `mode`. With `expected`, a file that no longer holds that text is left alone.
    """
    real = os.path.realpath(path)
    folder = os.path.dirname(real)
    try:
        descriptor, draft = tempfile.mkstemp(prefix=".", suffix=".tmp", dir=folder)
        try:
            with open(descriptor, "wb") as file:
                os.fchmod(descriptor, mode)
                if os.path.exists(real):
                    old = os.stat(real)
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                    shutil.copystat(real, draft)
                file.write(text.encode(errors="surrogateescape"))
                file.flush()
                os.fsync(descriptor)
            if expected is not None and read(real) != expected:
                raise ScheddError(f"{path} was edited just now: try again")
            os.rename(draft, real)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
        sync(folder)
    except OSError as error:
        raise ScheddError(f"cannot write {path}: {error.strerror}") from None
