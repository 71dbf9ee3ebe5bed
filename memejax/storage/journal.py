"""An append-only file of the evaluations of a Python objective.

A record is its length, a CRC-32 of that length, a CRC-32 of the rest, then `_HEAD`, the point as float64, and JSON for
anything else. All numbers are little-endian.
"""

import json
import os
import struct
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from memejax.core.outcome import Outcome
from memejax.storage.codec import Opaque, decode, encode, without_opaque
from memejax.storage.snapshots import CheckpointError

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
    values, rest = np.frombuffer(payload, "<f8", size, _HEAD.size), payload[_HEAD.size + 8 * size :]
    error, numbers, stored_aux = json.loads(rest) if rest else ("", None, None)
    try:
        aux = decode(without_opaque(stored_aux))
    except Opaque:
        aux = None
    details = None if numbers is None else Outcome(value, *decode(numbers)).replace(aux=aux)
    return Trial(values.copy(), value, details, seconds, clock, asked, error)


class Journal:
    """Opening one checks it, and cuts off a last record that was only partly written."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch()
        self._size, self.count, self._synced = 0, 0, time.monotonic()
        for payload in self._payloads(path.stat().st_size):
            self._size, self.count = self._size + _FRAME.size + len(payload), self.count + 1
        os.truncate(path, self._size)
        self._descriptor: int | None = None

    def _payloads(self, end: int) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            while file.tell() + _FRAME.size <= end:
                start, frame = file.tell(), file.read(_FRAME.size)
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

    def recorded(self) -> Iterator[Trial]:
        """The trials that are in it now."""
        return map(_decoded, self._payloads(self._size))

    def append(self, trial: Trial) -> None:
        values, value, details, seconds, clock, asked, error = trial
        payload = _HEAD.pack(value, seconds, clock, asked, len(values)) + values.astype("<f8", copy=False).tobytes()
        if details is not None:
            payload += json.dumps(
                [error, encode([details.constraints, details.residuals]), encode(details.aux)]
            ).encode()
        elif error:
            payload += json.dumps([error, None, None]).encode()
        length = len(payload)
        record = _FRAME.pack(length, zlib.crc32(length.to_bytes(4, "little")), zlib.crc32(payload)) + payload
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))
        if os.lseek(self._descriptor, 0, os.SEEK_END) != self._size:
            raise CheckpointError(f"{self._path} was changed by another run that uses the same folder")
        try:
            written = 0
            while written < len(record):
                written += os.write(self._descriptor, record[written:])
            self._size, self.count = self._size + written, self.count + 1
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
