"""An append-only file of the evaluations of a Python objective.

A record is its length, a CRC-32 of that length, a CRC-32 of the rest, then `_HEAD`, the point as float64, and JSON for
anything else. All numbers are little-endian.
"""

import itertools
import json
import os
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from memejax.core.outcome import Outcome
from memejax.storage import attachments
from memejax.storage.codec import decode, encode
from memejax.storage.files import CheckpointError

_FRAME = struct.Struct("<III")
_HEAD = struct.Struct("<dddQI")
# The operating system has each record at once, which survives a kill. This bounds what a power cut can take.
_SYNC_SECONDS = 1.0


class Trial(NamedTuple):
    """One evaluation.

    Attributes:
        values: The point as a flat vector. It is empty in a record that only notes `asked`.
        details: The whole outcome, if it was more than a number.
        seconds: How long it took, and `clock` how long the search had then run.
        asked: How many points had been handed out when it came back.
        error: What it raised, if that was skipped.
    """

    values: np.ndarray
    value: float
    details: Outcome | None = None
    seconds: float = np.nan
    clock: float = 0.0
    asked: int = 0
    error: str = ""


def _decoded(payload: bytes) -> Trial:
    value, seconds, clock, asked, size = _HEAD.unpack_from(payload)
    values = np.frombuffer(payload, "<f8", size, _HEAD.size)
    rest = payload[_HEAD.size + 8 * size :]
    error, numbers, stored_aux = json.loads(rest) if rest else ("", None, None)
    aux = attachments.decode(stored_aux)
    details = None if numbers is None else Outcome(value, *decode(numbers)).replace(aux=aux)
    return Trial(values.copy(), value, details, seconds, clock, asked, error)


class Journal:
    """Opening one checks it, and changes nothing. A last record that was only partly written is passed over.

    Attributes:
        claim: Makes this run the only writer. Call it before paying for what will be appended.
        count: How many records it holds.
    """

    def __init__(self, path: Path, claim: Callable[[], None]) -> None:
        self._path = path
        self.claim = claim
        self.count = 0
        self._size = 0
        self._synced = time.monotonic()
        self._descriptor: int | None = None
        self._scan()

    def _scan(self) -> int:
        """Count the whole records that have not been seen yet, and give the size of the file."""
        end = self._path.stat().st_size if self._path.exists() else 0
        if end < self._size:
            raise CheckpointError(f"{self._path} has been cut short or deleted since it was opened")
        for payload in self._payloads(self._size, end):
            self._size += _FRAME.size + len(payload)
            self.count += 1
        return end

    def mend(self) -> None:
        """For a new writer: count what others have added, and cut off a record that was only partly written."""
        if self._scan() > self._size:
            os.truncate(self._path, self._size)

    def _payloads(self, begin: int, end: int) -> Iterator[bytes]:
        if begin == end:
            return
        with self._path.open("rb") as file:
            file.seek(begin)
            while file.tell() + _FRAME.size <= end:
                start = file.tell()
                frame = file.read(_FRAME.size)
                length, length_check, check = _FRAME.unpack(frame)
                sound = zlib.crc32(frame[:4]) == length_check
                if sound and file.tell() + length > end:
                    return
                if not sound or zlib.crc32(payload := file.read(length)) != check:
                    raise CheckpointError(
                        f"{self._path} is damaged at byte {start}. Cut it to that length to go on from the "
                        "evaluations before it"
                    )
                yield payload

    def recorded(self, skip: int = 0) -> Iterator[Trial]:
        """The trials that are in it now, after the first `skip`."""
        return map(_decoded, itertools.islice(self._payloads(0, self._size), skip, None))

    def append(self, trial: Trial) -> None:
        """Raises `TypeError`, with nothing written, if its `aux` cannot be stored."""
        values, value, details, seconds, clock, asked, error = trial
        payload = _HEAD.pack(value, seconds, clock, asked, len(values)) + values.astype("<f8", copy=False).tobytes()
        if details is not None:
            payload += json.dumps(
                [error, encode([details.constraints, details.residuals]), attachments.encode(details.aux)]
            ).encode()
        elif error:
            payload += json.dumps([error, None, None]).encode()
        length = len(payload)
        record = _FRAME.pack(length, zlib.crc32(length.to_bytes(4, "little")), zlib.crc32(payload)) + payload
        if self._descriptor is None:
            self.claim()
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
            self._descriptor = os.open(self._path, flags, 0o666)
        if os.lseek(self._descriptor, 0, os.SEEK_END) != self._size:
            raise CheckpointError(f"{self._path} was changed by another run that uses the same folder")
        try:
            written = 0
            while written < len(record):
                written += os.write(self._descriptor, record[written:])
            self._size = self._size + written
            self.count = self.count + 1
        except BaseException:
            os.truncate(self._path, self._size)
            raise
        if time.monotonic() - self._synced > _SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        if self._descriptor is not None:
            os.fsync(self._descriptor)
        self._synced = time.monotonic()

    def close(self) -> None:
        """Flush it to the disk. A later `append` opens it again."""
        self.sync()
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None
