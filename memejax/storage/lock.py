"""The right to write to a run's folder. The operating system takes it back from a process that dies."""

__lazy_modules__ = ["filelock"]

import gc
import sys
import weakref
from pathlib import Path

import filelock

from memejax.storage.files import CheckpointError

# Long enough to outlast another process that only tests the lock.
_WAIT_SECONDS = 0.5

_HELD: "weakref.WeakValueDictionary[Path, FolderLock]" = weakref.WeakValueDictionary()


class FolderLock:
    """`yields` says that its holder is idle between a user's calls, and can catch up with another writer later."""

    def __init__(self, folder: Path, yields: bool) -> None:
        self.path = folder.resolve() / "lock"
        self._yields = yields
        self._lock = filelock.FileLock(self.path, thread_local=False)

    @property
    def is_held(self) -> bool:
        return self._lock.is_locked

    def acquire(self) -> None:
        rival = _HELD.get(self.path)
        if rival is not None and rival.is_held:
            # A prompt or a notebook keeps replaced objects alive, in its outputs and its last traceback.
            if rival._yields and hasattr(sys, "ps1"):
                rival.release()
            else:
                gc.collect()
        try:
            self._lock.acquire(timeout=_WAIT_SECONDS)
        except TimeoutError:
            raise CheckpointError(
                f"{self.path.parent} is in use by another run. Wait for it to end, close it if it is an Optimizer, "
                "or use another folder"
            ) from None
        _HELD[self.path] = self

    def release(self) -> None:
        self._lock.release(force=True)
