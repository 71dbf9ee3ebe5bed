"""The progress bar of a long run, on standard error."""

__lazy_modules__ = ["rich"]

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from rich import console, progress

_QUIET_SECONDS = 2.0
# How long the compiler may keep someone waiting in all before they are told: by default, and if they asked for the bar.
_QUIET_WAIT_SECONDS = 1.0
_BRIEF_WAIT_SECONDS = 0.3
_COMPILING = "compiling the search"


class ProgressBar:
    """`wanted=None` shows it only in a terminal or a notebook, once a run has lasted or waited for a while."""

    def __init__(self, wanted: bool | None) -> None:
        watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self._is_shown = watched if wanted is None else wanted
        self._after_seconds = 0.0 if wanted else _QUIET_SECONDS
        self._patience_seconds = _BRIEF_WAIT_SECONDS if wanted else _QUIET_WAIT_SECONDS
        self._bar: Any = None
        self._text = ""
        self._has_said_compiling = False

    def _show(self, **changes: object) -> None:
        if self._bar is None:
            columns = (progress.BarColumn(), progress.TaskProgressColumn(), progress.TextColumn("{task.description}"))
            # What the objective prints must stay on the stream that it chose.
            self._bar = progress.Progress(*columns, console=console.Console(stderr=True), redirect_stdout=False)
            self._task = self._bar.add_task("", total=1.0)
            self._bar.start()
        self._bar.update(self._task, **changes)

    def update(self, seconds: float, share: float, evaluations: int, best: float) -> None:
        if self._is_shown and (seconds >= self._after_seconds or self._bar is not None):
            self._text = f"best {best:.8g}, {evaluations:,} evaluations, {seconds:.0f} s"
            self._show(completed=min(share, 1.0), description=self._text)

    def _say_compiling(self) -> None:
        self._show(description=f"{self._text}; {_COMPILING}" if self._text else _COMPILING)
        # A log gets only the bar's last state.
        if not (self._bar.console.is_terminal or self._bar.console.is_jupyter or self._has_said_compiling):
            self._bar.console.print(_COMPILING)
        self._has_said_compiling = True

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Around a wait for the compiler."""
        if not self._is_shown:
            yield
            return
        started = time.perf_counter()
        timer = threading.Timer(max(self._patience_seconds, 0), self._say_compiling)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            self._patience_seconds -= time.perf_counter() - started
            if self._bar is not None and self._text:
                self._show(description=self._text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
