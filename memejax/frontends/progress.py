"""The progress bar of a long run, on standard error."""

__lazy_modules__ = ["rich"]

import sys
from typing import Any

from rich import console, progress

_QUIET_SECONDS = 2.0


class ProgressBar:
    """`wanted=None` shows it once a run has lasted two seconds, and only in a terminal or a notebook."""

    def __init__(self, wanted: bool | None) -> None:
        watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self._after = 0.0 if wanted else _QUIET_SECONDS if wanted is None and watched else float("inf")
        self._bar: Any = None

    def update(self, seconds: float, share: float, evaluations: int, best: float) -> None:
        if seconds < self._after:
            return
        if self._bar is None:
            columns = (progress.BarColumn(), progress.TaskProgressColumn(), progress.TextColumn("{task.description}"))
            # What the objective prints must stay on the stream that it chose.
            self._bar = progress.Progress(*columns, console=console.Console(stderr=True), redirect_stdout=False)
            self._task = self._bar.add_task("", total=1.0)
            self._bar.start()
        text = f"best {best:.8g}, {evaluations:,} evaluations, {seconds:.0f} s"
        self._bar.update(self._task, completed=min(share, 1.0), description=text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
