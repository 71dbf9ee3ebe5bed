"""The folder of a run: what it is a run of, its snapshots, and its journal."""

import dataclasses
import json
import os
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from memejax.core.checks import require_range
from memejax.storage.codec import agrees, encode
from memejax.storage.journal import Journal
from memejax.storage.snapshots import FORMAT, CheckpointError, checkpointer, intact_snapshots, require_format, save

# By default a run goes on for this many times as long as a snapshot takes, and at least for these seconds.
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


def write_atomically(path: Path, text: str) -> None:
    """The file holds its old contents or the new ones, whatever happens."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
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
        self._saved_at, tree = seconds, contents()
        if tree is None:
            return
        checkpointer()  # loads Orbax off the clock
        started = time.perf_counter()
        save(self.path, tree)
        took = time.perf_counter() - started
        # Processes that share a run must agree on when the next is due, so they cannot go by their own clocks.
        if self._every is None:
            self._interval = max(_LEAST_INTERVAL, _WORK_PER_SAVE * took) if jax.process_count() == 1 else 60
