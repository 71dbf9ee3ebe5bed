"""A long list in bounded memory."""

import contextlib
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Any

BYTES_IN_MEMORY = 2**26
BYTES_ON_DISK = 2**32


class SpillingList:
    """Items in the order in which they were added. The older ones move to a temporary file that has no name.

    Attributes:
        is_full: The file has reached its limit, or the disk has, and later items were not kept.
    """

    def __init__(self) -> None:
        self.is_full = False
        self._recent: list[Any] = []
        self._recent_bytes = 0
        self._file: IO[bytes] | None = None
        # A list that could not be pickled, or the place of one in the file.
        self._older: list[list[Any] | int] = []
        self._older_bytes = 0

    def add(self, item: object, size: int) -> None:
        """`size` is about how many bytes it takes."""
        if self.is_full:
            return
        self._recent.append(item)
        self._recent_bytes += size
        if self._recent_bytes > BYTES_IN_MEMORY:
            self._move_to_disk()

    def _move_to_disk(self) -> None:
        stored: list[Any] | int = self._recent
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the list)
                weakref.finalize(self, _discard, self._file)
            start = self._file.seek(0, os.SEEK_END)
            pickle.dump(self._recent, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
            stored = start
        except OSError:
            self.is_full = True
        except Exception:  # an object can refuse to be pickled in any way, and then stays in memory
            pass
        self._older.append(stored)
        self._older_bytes += self._recent_bytes
        self._recent = []
        self._recent_bytes = 0
        self.is_full |= self._older_bytes > BYTES_ON_DISK

    def __iter__(self) -> Iterator[Any]:
        for stored in self._older:
            if isinstance(stored, int):
                assert self._file is not None
                self._file.seek(stored)
                yield from pickle.load(self._file)
            else:
                yield from stored
        yield from self._recent

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recent": list(self), "_file": None, "_older": []}


def _discard(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # on a full disk it still has something to flush
        file.close()
