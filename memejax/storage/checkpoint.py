"""The folder of a run: what it is a run of, its snapshots, and its journal."""

import dataclasses
import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from memejax.core.checks import require_range
from memejax.core.mesh import to_host
from memejax.storage.codec import agrees, encode
from memejax.storage.journal import Journal
from memejax.storage.snapshots import FORMAT, CheckpointError, intact_snapshots, require_format, save

# By default a run goes on for this many times as long as its last snapshot took, and at least for these seconds.
_WORK_PER_SAVE, _LEAST_INTERVAL = 150, 10.0


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A `checkpoint=` folder with its own interval.

    Args:
        every: The seconds of search between snapshots. None keeps them under 1% of the time.
    """

    folder: str | os.PathLike
    every: float | None = None

    def __post_init__(self) -> None:
        require_range("every", self.every)


def digest(value: Any) -> str:
    """A hash of the contents of arrays, tables and plain objects. Functions and handles count by their names."""
    hasher = hashlib.blake2b(digest_size=16)
    seen: dict[int, Any] = {}

    def visit(node: Any) -> None:
        if isinstance(node, jax.Array):
            node = to_host(
                jax.random.key_data(node) if jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key) else node
            )
        if isinstance(node, np.ndarray) and node.dtype.kind != "O":
            hasher.update(f"{node.dtype}{node.shape}".encode())
            hasher.update(np.ravel(node).view(np.uint8))
        elif node is None or isinstance(node, bool | int | float | complex | str | bytes | np.generic | os.PathLike):
            hasher.update(f"{node!s:}\0{isinstance(node, str)}".encode(errors="backslashreplace"))
        elif id(node) not in seen:
            seen[id(node)] = node
            hasher.update(b"(")
            for part in _parts(node):
                visit(part)
            hasher.update(b")")

    visit(value)
    return hasher.hexdigest()


def _parts(node: Any) -> Any:
    if isinstance(node, dict):
        return [part for pair in sorted(node.items(), key=lambda pair: str(pair[0])) for part in pair]
    if isinstance(node, list | tuple):
        return node
    if isinstance(node, set | frozenset):
        return sorted(map(digest, node))
    if isinstance(node, np.ndarray):
        return [node.shape, *node.ravel()]
    if hasattr(node, "to_numpy"):
        return [node.to_numpy(), list(getattr(node, "columns", ()))]
    if hasattr(node, "__qualname__"):
        return [node.__qualname__]
    if hasattr(node, "__dict__"):
        return [type(node).__qualname__, vars(node)]
    slots = [getattr(node, name, None) for name in getattr(node, "__slots__", ())]
    return [type(node).__qualname__, *slots, repr(node) if " at 0x" not in repr(node) else None]


def write_atomically(path: Path, text: str) -> None:
    """The file holds its old contents or the new ones, whatever happens."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with scratch.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


class RunFolder:
    """Opening one checks that it is new or holds a run with the same `identity`.

    Attributes:
        choices: What the first run decided, which later ones must follow, such as its random seed.
    """

    def __init__(self, where: Any, identity: dict[str, Any], choices: dict[str, Any]) -> None:
        where = where if isinstance(where, Checkpoint) else Checkpoint(where)
        self.path, self._every = Path(where.folder).absolute(), where.every
        self._interval, self._saved_at = _LEAST_INTERVAL if where.every is None else where.every, 0.0
        self._manifest, self.choices = self.path / "run.json", choices
        self._identity = json.loads(json.dumps({name: encode(part) for name, part in identity.items()}))
        if self._manifest.exists():
            self.choices = self._check()
        elif (self.path / "journal").exists() or any(self.path.glob("snapshot-*")):
            raise CheckpointError(f"{self.path} has no run.json, so what it holds cannot be checked")
        else:
            self.path.mkdir(parents=True, exist_ok=True)
            self.record()

    def record(self, **choices: Any) -> None:
        self.choices |= choices
        if jax.process_index() == 0:
            manifest = {"format": FORMAT, "identity": self._identity, "choices": self.choices}
            write_atomically(self._manifest, json.dumps(manifest, indent=1))

    def _check(self) -> dict[str, Any]:
        try:
            manifest = json.loads(self._manifest.read_text(encoding="utf-8"))
            version, identity, choices = manifest["format"], manifest["identity"], manifest["choices"]
        except (ValueError, KeyError, TypeError) as error:
            raise CheckpointError(f"{self._manifest} is damaged: {error}") from None
        require_format(version, self.path)
        for name, part in self._identity.items():
            if not agrees(identity.get(name), part):
                self.refuse(name)
        return choices

    def refuse(self, difference: str) -> None:
        raise CheckpointError(
            f"{self.path} holds a run that differs from this one in its {difference}. Use another folder, or delete it"
        )

    def journal(self) -> Journal:
        return Journal(self.path / "journal")

    def snapshots(self) -> Iterator[Any]:
        return intact_snapshots(self.path)

    def resumed_at(self, seconds: float) -> None:
        self._saved_at = seconds

    def keep(self, seconds: float, contents: Callable[[], Any], now: bool = False) -> None:
        """Take a snapshot if one is due at this many seconds of search."""
        if not now and seconds - self._saved_at < self._interval:
            return
        tree, started = contents(), time.perf_counter()
        if tree is not None:
            save(self.path, tree)
        self._saved_at, took = seconds, time.perf_counter() - started
        # Processes that share a run must agree on when the next is due, so they cannot go by their own clocks.
        if self._every is None:
            own = _WORK_PER_SAVE * took if jax.process_count() == 1 else 6 * _LEAST_INTERVAL
            self._interval = min(max(_LEAST_INTERVAL, own), math.inf if self._interval > _LEAST_INTERVAL else 60)
