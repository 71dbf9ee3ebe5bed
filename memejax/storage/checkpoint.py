"""The folder of a run: what it is a run of, its snapshots, and its journal."""

import contextlib
import dataclasses
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn, Self

import jax

from memejax.core.checks import require_range
from memejax.storage.codec import agrees, encode
from memejax.storage.files import CheckpointError, local_path, write_atomically
from memejax.storage.journal import Journal
from memejax.storage.lock import FolderLock
from memejax.storage.snapshots import FORMAT, intact_snapshots, require_format, snapshot_paths, write_snapshot

# By default a run goes on for this many times as long as a snapshot takes, and at least for these seconds.
_WORK_PER_SAVE = 150
_LEAST_INTERVAL = 10.0


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A `checkpoint=` folder with its own settings.

    Args:
        every: The seconds of search between snapshots. None keeps them under 1% of the time.
        verify: On a resume, evaluate the best point again, to see that the objective has not changed. False spares a
            simulation of hours that call, and leaves it to you to resume only the same objective.

    Example:
        >>> import memejax as mj
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     settings = {'algorithm': mj.DE(), 'checkpoint': mj.Checkpoint(folder, every=60)}
        ...     first = mj.minimize(lambda x: (x[0] - 1) ** 2, [(-5, 5)], max_evals=100, **settings)
        ...     longer = mj.minimize(lambda x: (x[0] - 1) ** 2, [(-5, 5)], max_evals=200, **settings)
        >>> first.nfev, longer.nfev
        (100, 200)
    """

    folder: str | os.PathLike
    every: float | None = None
    verify: bool = True

    def __post_init__(self) -> None:
        require_range("every", self.every)


type Location = str | os.PathLike | Checkpoint


def _as_checkpoint(where: Location) -> Checkpoint:
    return where if isinstance(where, Checkpoint) else Checkpoint(where)


def _read_manifest(folder: Path) -> dict[str, Any] | None:
    path = folder / "run.json"
    if not path.exists():
        if (folder / "journal").exists() or snapshot_paths(folder):
            raise CheckpointError(f"{folder} has no run.json, so what it holds cannot be checked")
        return None
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        manifest = {name: stored[name] for name in ("format", "identity", "choices")}
    except (ValueError, KeyError, TypeError) as error:
        raise CheckpointError(f"{path} is damaged: {error}") from None
    require_format(manifest["format"], folder)
    return manifest


def stored_identity(where: Location) -> dict[str, Any]:
    """What the run in a checkpoint folder is a run of. It is empty if there is none."""
    manifest = _read_manifest(local_path(_as_checkpoint(where).folder))
    return {} if manifest is None else manifest["identity"]


class RunFolder:
    """Opening one checks that it is new or holds a run with the same `identity`. Nothing is written before `claim`.

    Args:
        shared: Several processes make this run together. The first writes for all.
        catches_up: The owner can take in what another writer adds to the journal before it claims the folder.

    Attributes:
        choices: What the first run decided, which later ones must follow, such as its random seed.
    """

    def __init__(
        self,
        where: Location,
        identity: dict[str, Any],
        choices: dict[str, Any],
        shared: bool = False,
        catches_up: bool = False,
    ) -> None:
        self.settings = _as_checkpoint(where)
        self.path = local_path(self.settings.folder)
        self._interval = _LEAST_INTERVAL if self.settings.every is None else self.settings.every
        self._saved_at = 0.0
        self._shared = shared
        self._is_writer = not shared or jax.process_index() == 0
        self._catches_up = catches_up
        self._lock = FolderLock(self.path, yields=catches_up)
        self._journal: Journal | None = None
        self._identity = json.loads(json.dumps({name: encode(part) for name, part in identity.items()}))
        self._seen = self._contents()
        manifest = self._checked_manifest()
        self.choices = choices if manifest is None else manifest["choices"]
        if self._is_writer and not catches_up:
            self._require_free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _contents(self) -> tuple[int, list[Path]]:
        journal = self.path / "journal"
        return journal.stat().st_size if journal.exists() else 0, snapshot_paths(self.path)

    def _checked_manifest(self) -> dict[str, Any] | None:
        manifest = _read_manifest(self.path)
        for name, part in self._identity.items():
            if manifest is not None and not agrees(manifest["identity"].get(name), part):
                self.refuse(name)
        return manifest

    def _require_free(self) -> None:
        """So that a second run is refused before it has paid for anything. A read-only folder has no writer."""
        if self._lock.path.exists() and os.access(self._lock.path, os.W_OK):
            self._lock.acquire()
            self._lock.release()

    def claim(self) -> None:
        """Become the folder's one writer, until `close`."""
        if self._lock.is_held or not self._is_writer:
            return
        self.path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as on_failure:
            self._lock.acquire()
            on_failure.callback(self._lock.release)
            manifest = self._checked_manifest()
            has_other_seed = manifest is not None and manifest["choices"]["seed"] != self.choices["seed"]
            if has_other_seed or (not self._catches_up and self._contents() != self._seen):
                raise CheckpointError(f"another run has written to {self.path} since this one opened it. Start again")
            self._write_manifest()
            if self._journal is not None:
                self._journal.mend()
            on_failure.pop_all()

    def close(self) -> None:
        try:
            if self._journal is not None:
                self._journal.close()
        finally:
            self._lock.release()

    def record(self, **choices: object) -> None:
        """They are written now if the folder is claimed, and otherwise when it is."""
        self.choices |= choices
        if self._lock.is_held:
            self._write_manifest()

    def _write_manifest(self) -> None:
        manifest = {"format": FORMAT, "identity": self._identity, "choices": self.choices}
        write_atomically(self.path / "run.json", json.dumps(manifest, indent=1))

    def refuse(self, difference: str, evidence: str = "") -> NoReturn:
        raise CheckpointError(
            f"{self.path} holds a run that differs from this one in its {difference}{evidence}. "
            "Use another folder, or delete it"
        )

    def journal(self) -> Journal:
        if self._journal is None:
            self._journal = Journal(self.path / "journal", self.claim)
        return self._journal

    def snapshots(self) -> Iterator[Any]:
        return intact_snapshots(self.path)

    def resumed_at(self, seconds: float) -> None:
        self._saved_at = seconds

    def keep(self, seconds: float, contents: Callable[[], Any], now: bool = False) -> None:
        """Take a snapshot if one is due at this many seconds of search."""
        if not now and seconds - self._saved_at < self._interval:
            return
        self._saved_at = seconds
        tree = contents()
        if tree is None:
            return
        self.claim()
        started = time.perf_counter()
        write_snapshot(self.path, tree, self._shared)
        took = time.perf_counter() - started
        # Processes that share a run must agree on when the next is due, so they cannot go by their own clocks.
        if self.settings.every is None:
            self._interval = 60 if self._shared else max(_LEAST_INTERVAL, _WORK_PER_SAVE * took)
