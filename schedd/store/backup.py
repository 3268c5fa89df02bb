"""Copying the database to a file, and putting such a copy in its place."""

import fcntl
import glob
import os
import shutil
import sqlite3
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from schedd.errors import ScheddError
from schedd.store import schema
from schedd.store.database import BACKUP_FACT, backup_time, check_format, connect, is_backup
from schedd.system import space
from schedd.system.files import sync
from schedd.text import size

_PAGES_A_STEP = 512
_DRAFT_SUFFIX = ".partial"
SET_ASIDE_SUFFIX = ".before-restore"


def open_snapshot(path: Path) -> sqlite3.Connection:
    """A connection that sees the database as it is now, whatever is written to it later."""
    path.stat()
    connection = connect(path, "mode=ro")
    try:
        connection.execute("BEGIN")
        if not check_format(connection, path):
            raise ScheddError(f"{path} holds no state of schedd's.")
    except BaseException:
        connection.close()
        raise
    return connection


def write(snapshot: sqlite3.Connection, live: Path, target: Path) -> None:
    """Copy the live database to `target`, which appears whole or not at all."""
    _check_target(target, live)
    with _draft_for(target) as draft:
        disk = space.disk_of(draft)
        is_shared = draft.stat().st_dev == live.stat().st_dev
        _check_space(snapshot, target, disk.spare(space.FOR_BACKUPS) if is_shared else disk.free)
        _copy(snapshot, draft, live)
        draft.rename(target)


def put_in_place(snapshot: sqlite3.Connection, source: Path, live: Path) -> float:
    """Replace the live database, which is set aside. Returns when the backup was taken."""
    with _draft_for(live) as draft:
        _check_space(snapshot, live, space.disk_of(draft).free)
        taken = _copy(snapshot, draft, source, _next_run(live))
        # Each step leaves a usable state, since a WAL beside a backup is known to be stale.
        is_worth_keeping = live.exists() and not is_backup(live)  # as after a restore by mistake
        for suffix in ("-shm", "-wal", "") if is_worth_keeping else ():
            aside = Path(f"{live}{SET_ASIDE_SUFFIX}{suffix}")
            aside.unlink(missing_ok=True)
            if suffix != "-shm" and os.path.exists(f"{live}{suffix}"):
                os.link(f"{live}{suffix}", aside)
        draft.rename(live)
        _sync_folder(live.parent)
        for suffix in ("-wal", "-shm"):
            Path(f"{live}{suffix}").unlink(missing_ok=True)
    return taken


def count_unfinished(snapshot: sqlite3.Connection) -> int:
    """How many enqueued runs a daemon would start from this state."""
    [(unfinished,)] = snapshot.execute(
        "SELECT count(*) + (SELECT total(size) FROM intake WHERE request NOTNULL) FROM runs"
        " WHERE trigger = 'enqueue' AND job NOT GLOB '@*' AND state IN"
        " ('waiting', 'ready', 'delayed', 'retrying', 'pending', 'claimed', 'running')"
        " AND NOT (state = 'running' AND runner ISNULL)"  # a file of steps is not begun again
    )
    return int(unfinished)


def _check_target(target: Path, live: Path) -> None:
    if not target.parent.is_dir():
        raise ScheddError(f"There is no folder {target.parent}.")
    if target.parent.samefile(live.parent):
        raise ScheddError(f"{target} is in the state folder. Keep a backup somewhere else.")
    if not os.path.lexists(target):
        return
    status = target.lstat()
    if not stat.S_ISREG(status.st_mode):
        raise ScheddError(f"{target} is not a regular file. Give the name of the file to write.")
    if target.samefile(live) or (target.name == live.name and _is_state_folder(target.parent)):
        raise ScheddError(f"{target} is a live database. Choose another name.")
    application = 0
    with suppress(sqlite3.Error), closing(connect(target, "immutable=1")) as connection:
        [(application,)] = connection.execute("PRAGMA application_id")
    if status.st_size and application != schema.APPLICATION_ID:
        raise ScheddError(f"{target} exists and is not a backup of schedd's. Choose another name.")
    if os.path.exists(wal := f"{target}-wal") and os.path.getsize(wal):
        raise ScheddError(f"{target} has changes in {wal}, so it may be in use. Move both away.")


def _is_state_folder(folder: Path) -> bool:
    return (folder / "daemon.lock").exists()


def _check_space(snapshot: sqlite3.Connection, target: Path, spare: float) -> None:
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    [(needed,)] = snapshot.execute(query)
    if needed > spare:
        raise ScheddError(
            f"The copy needs {size(needed)}, and the disk of {target} can spare "
            f"{size(max(0, spare))}. Nothing was written."
        )


@contextmanager
def _draft_for(target: Path) -> Iterator[Path]:
    """An empty file beside `target`, in a private folder that is removed afterwards."""
    prefix = f".{target.name[:50]}."
    for left in target.parent.glob(f"{glob.escape(prefix)}*{_DRAFT_SUFFIX}"):
        with suppress(OSError), _locked(left):  # its writer was killed
            shutil.rmtree(left)
    try:
        folder = Path(tempfile.mkdtemp(_DRAFT_SUFFIX, prefix, target.parent))
    except OSError as error:
        raise ScheddError(f"Cannot write in {target.parent}: {error.strerror}.") from None
    try:
        with _locked(folder):
            (draft := folder / "copy").touch(0o600)
            yield draft
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # some file systems refuse to sync a folder
        sync(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _copy(snapshot: sqlite3.Connection, draft: Path, source: Path, next_run: int = 1) -> float:
    """Copy, check and mark as a backup. Returns the time of the state that it holds."""
    now = time.time()
    with draft.open("rb") as file, closing(connect(draft, "mode=rw")) as copy:
        copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        # Synced as it grows: one large sync would hold up the daemon's own, on the same disk.
        snapshot.backup(copy, pages=_PAGES_A_STEP, progress=lambda *_: os.fdatasync(file))
        snapshot.rollback()  # so that the daemon can empty its WAL again
        copy.execute("PRAGMA journal_mode = DELETE")
        [(check,)] = copy.execute("PRAGMA quick_check(1)")
        if check != "ok":
            raise ScheddError(
                f"{source} is damaged ({check.splitlines()[-1]}), and was not copied."
            )
        taken = backup_time(copy) or now
        mark = "REPLACE INTO facts SELECT ?, json_array(?, max(id)) FROM uptimes"
        copy.execute(mark, (BACKUP_FACT, taken))
        copy.execute(
            "INSERT INTO facts VALUES ('next_run', ?1)"
            " ON CONFLICT (name) DO UPDATE SET value = max(value + 0, ?1)",
            (next_run,),
        )
        os.fsync(file)
    return taken


def _next_run(path: Path) -> int:
    """The first id that a database has not used, as far as it can still be read."""
    with suppress(sqlite3.Error), closing(connect(path, "mode=ro")) as connection:
        query = "SELECT max(id) + 1 FROM runs UNION SELECT value FROM facts WHERE name = 'next_run'"
        return max(int(value or 1) for (value,) in connection.execute(query))
    return 1
