"""Keep BLAS to one thread during a search, whose cores are better spent on fits."""

import contextlib
import threading
from collections.abc import Iterator

from threadpoolctl import threadpool_limits

_LIMITING = threading.Lock()


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Of searches that overlap, only the first sets the limit. A second would take it for the one to restore."""
    if not _LIMITING.acquire(blocking=False):
        yield
        return
    try:
        with threadpool_limits(1):
            yield
    finally:
        _LIMITING.release()
