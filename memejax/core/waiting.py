"""The time that a thread has waited for the compiler, which searches keep off their clocks and show to the user."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

type Display = Callable[[], contextlib.AbstractContextManager[object]]


class _Waits(threading.local):
    def __init__(self) -> None:
        self.seconds = 0.0
        self.display: Display = contextlib.nullcontext


_waits = _Waits()


def seconds_waited() -> float:
    return _waits.seconds


def search_clock() -> float:
    """Seconds on a clock that stands still while this thread waits for the compiler."""
    return time.perf_counter() - _waits.seconds


@contextlib.contextmanager
def waiting_for_compiler() -> Iterator[None]:
    resume_at = search_clock()
    try:
        with _waits.display():
            yield
    finally:
        _waits.seconds = time.perf_counter() - resume_at


@contextlib.contextmanager
def showing_waits(display: Display) -> Iterator[None]:
    """Each of this thread's waits takes place inside `display()`.

    For a search around this one, whose objective it is a part of, they are time spent like any other.
    """
    previous = _waits.display
    seconds = _waits.seconds
    _waits.display = display
    try:
        yield
    finally:
        _waits.display = previous
        _waits.seconds = seconds
