"""Clearing the copies of rows that SQLite leaves behind, even with `secure_delete`.

When it moves rows from one page to another, their bytes stay in the first page's unallocated
region, which no statement can reach. The WAL tells which pages were written, and that region of
each is overwritten in the file. The layouts are those of https://sqlite.org/fileformat2.html.
"""

import os
import struct
from contextlib import suppress
from pathlib import Path

_WAL_HEADER, _LEAF_HEADER = 32, 8
_FRAMES_A_READ = 16
_TABLE_LEAF = b"\x0d"  # no other kind of page begins with it, in a file of under 200 million pages


class Remnants:
    def __init__(self, path: Path, page_size: int) -> None:
        """Close this only after the connection: closing a file drops SQLite's locks on it."""
        self._pages: set[int] = set()  # those that may hold some
        self._first_pages = 0  # and so may this many at the start of the file
        self._page_size = page_size
        self._frame = struct.Struct(f">II8s8x{page_size}x")  # page number, commit mark and salt
        self._file = os.open(path, os.O_RDWR)
        self._wal = os.open(f"{path}-wal", os.O_RDONLY)
        self._salt, self.frames_seen = b"", 0

    def note_written(self, least_frames: int = 1) -> None:
        """Note the pages in the WAL, if it has this many frames. Call before it can start over."""
        salt = os.pread(self._wal, 8, 16)  # which changes each time that it starts over
        if not salt or os.pread(self._wal, 8, self._offset(least_frames - 1) + 8) != salt:
            return
        if salt != self._salt:
            self._salt, self.frames_seen = salt, 0
        index = self.frames_seen
        while chunk := os.pread(self._wal, _FRAMES_A_READ * self._frame.size, self._offset(index)):
            whole = memoryview(chunk)[: len(chunk) - len(chunk) % self._frame.size]
            for page, is_commit, own_salt in self._frame.iter_unpack(whole):
                if own_salt != salt:
                    return
                self._pages.add(page)
                index += 1
                if is_commit:  # frames that follow the last commit may be overwritten
                    self.frames_seen = index
            if len(whole) < len(chunk):
                return

    def note_all(self) -> None:
        """Note every page of the file."""
        self._first_pages = os.fstat(self._file).st_size // self._page_size

    def clear(self, most_pages: int) -> bool:
        """Returns whether pages are left. Hold the write lock, so that an empty WAL stays so."""
        if os.fstat(self._wal).st_size:
            return True
        while self._first_pages and len(self._pages) < most_pages:
            self._pages.add(self._first_pages)
            self._first_pages -= 1
        is_changed = False
        for _ in range(min(most_pages, len(self._pages))):
            offset = (self._pages.pop() - 1) * self._page_size
            page = os.pread(self._file, self._page_size, offset)
            if page.startswith(_TABLE_LEAF):
                cells, end = struct.unpack_from(">HH", page, 3)
                start = _LEAF_HEADER + 2 * cells
                if start < end <= len(page) and page[start:end] != bytes(end - start):
                    os.pwrite(self._file, bytes(end - start), offset + start)
                    is_changed = True
        if is_changed:
            os.fdatasync(self._file)
        return bool(self._pages or self._first_pages)

    def close(self) -> None:
        for descriptor in (self._file, self._wal):
            with suppress(OSError):
                os.close(descriptor)

    def _offset(self, frame: int) -> int:
        return _WAL_HEADER + frame * self._frame.size
