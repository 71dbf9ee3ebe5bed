"""Where a Python objective runs: here, in local processes, or on someone's executor."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from typing import Any

from memejax.frontends import remote

_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# How often a cluster is asked for its size.
RECOUNT_SECONDS = 0.5


class Pool:
    """Runs each call at once, in this process.

    Attributes:
        timeout: The seconds after which a call raises `TimeoutError`, counted from when a worker begins it.
    """

    timeout: float | None = None

    @property
    def size(self) -> int:
        """How many calls may be under way now."""
        return 1

    @property
    def planned_size(self) -> int:
        """The size that the algorithm should suit."""
        return self.size

    def submit(self, fun: Callable[..., Any], *arguments: object) -> Future:
        future: Future = Future()
        try:
            future.set_result(fun(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def require_sound(self, finished: Future) -> None:
        """Raise if a call has failed through no fault of its own, and no later one can succeed."""

    def close(self) -> None:
        """Stop whatever is still under way."""


class Borrowed(Pool):
    """An executor that belongs to the caller, and is left running."""

    def __init__(self, executor: Executor, size: int | None, timeout: float | None) -> None:
        if not hasattr(executor, "get_executor") and not hasattr(executor, "submit"):
            raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}")
        # Dask would otherwise answer a repeated call of a noisy objective from its cache.
        self._executor = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
        self._cluster = getattr(self._executor, "_client", None) if size is None else None
        self._size = size or getattr(self._executor, "_max_workers", None) or os.cpu_count() or 1
        self._counted_at = -math.inf
        self._futures: set[Future] = set()
        self._settings = remote.jax_settings()
        self.timeout = timeout

    @property
    def size(self) -> int:
        if self._cluster is not None and time.monotonic() - self._counted_at > RECOUNT_SECONDS:
            # Work for a cluster that has no workers yet is what makes an adaptive one start some.
            self._size = sum(self._cluster.nthreads().values()) or os.cpu_count() or 1
            self._counted_at = time.monotonic()
        return self._size

    @property
    def planned_size(self) -> int:
        """A cluster of one may grow, and a serial algorithm would have nothing for the newcomers."""
        return self.size if self._cluster is None else max(self.size, 2)

    def submit(self, fun: Callable[..., Any], *arguments: object) -> Future:
        timeout = None if self.timeout == math.inf else self.timeout
        # A bare call spares another process the import of JAX. A thread has this process's settings, but no context.
        is_thread = isinstance(self._executor, ThreadPoolExecutor)
        if timeout is None and not is_thread and remote.are_defaults(self._settings):
            future = self._executor.submit(fun, *arguments)
        else:
            future = self._executor.submit(*remote.with_settings(self._settings, timeout, fun, arguments))
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        return future

    def require_sound(self, finished: Future) -> None:
        if not finished.cancelled() and isinstance(error := finished.exception(), BrokenExecutor):
            error.add_note("memejax: this executor cannot outlive a worker; workers= without an executor can")
            raise error

    def close(self) -> None:
        for future in self._futures.copy():
            future.cancel()


class Processes(Pool):
    """Fresh interpreters, since forking beside JAX's threads can deadlock. They take lambdas and closures too.

    Each has an executor to itself, so that a worker which dies takes only its own evaluation with it.
    """

    def __init__(self, size: int, timeout: float | None) -> None:
        self._size = size
        self._workers: dict[Any, Future | None] = {}
        self._settings = remote.jax_settings()
        self.timeout = timeout

    @property
    def size(self) -> int:
        return self._size

    def _start(self) -> Any:
        import loky  # here, since only these runs need it

        shared = dict.fromkeys(_THREAD_SETTINGS, str(max(loky.cpu_count() // self.size, 1)))
        shared["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

        # Nested and with its own imports, so that it is sent whole and a worker need not load memejax.
        def die_with(parent: int) -> None:
            import os
            import threading
            import time

            def watch() -> None:
                while os.getppid() == parent:
                    time.sleep(0.5)
                os._exit(1)

            if os.getppid() == parent:
                threading.Thread(target=watch, daemon=True).start()

        return loky.ProcessPoolExecutor(
            1,
            initializer=die_with,
            initargs=(os.getpid(),),
            env={name: value for name, value in shared.items() if name not in os.environ}
            | remote.as_environment(self._settings),
        )

    def submit(self, fun: Callable[..., Any], *arguments: object) -> Future:
        while True:
            idle = [worker for worker, job in self._workers.items() if job is None or job.done()]
            worker = idle[0] if idle else self._start()
            try:
                self._workers[worker] = future = self._submit_to(worker, not idle, fun, arguments)
                return future
            except RuntimeError:  # it has died, or was killed for overrunning
                if not idle:
                    raise
                del self._workers[worker]
                worker.shutdown(wait=True, kill_workers=True)

    def _submit_to(self, worker: Executor, is_new: bool, fun: Callable[..., Any], arguments: tuple) -> Future:
        if self.timeout is None or self.timeout == math.inf:
            return worker.submit(fun, *arguments)
        timed = _TimedCall(worker, self.timeout)
        # A new worker first loads the objective and its modules, which is no part of an evaluation.
        loaded = worker.submit(len, (fun, *arguments)) if is_new else None
        call = worker.submit(fun, *arguments)
        if loaded is None:
            timed.start()
        else:
            loaded.add_done_callback(lambda _: timed.start())
        call.add_done_callback(timed.settle)
        return timed.future

    def close(self) -> None:
        for worker in self._workers:
            worker.shutdown(wait=True, kill_workers=True)
        self._workers = {}


class _TimedCall:
    """Its `future` has the result of a worker's call, unless the time runs out first. Then the worker is killed."""

    def __init__(self, worker: Any, seconds: float) -> None:
        self.future: Future = Future()
        self._worker = worker
        self._seconds = seconds
        self._timer = threading.Timer(seconds, self._expire)
        self._timer.daemon = True
        # Whichever of the result and the timer takes this decides.
        self._decision = threading.Lock()

    def start(self) -> None:
        self._timer.start()

    def settle(self, call: Future) -> None:
        if self._decision.acquire(blocking=False):
            self._timer.cancel()
            try:
                self.future.set_result(call.result())
            except BaseException as error:
                self.future.set_exception(error)

    def _expire(self) -> None:
        if self._decision.acquire(blocking=False):
            with contextlib.suppress(Exception):  # the pool is being closed at the same moment
                self._worker.shutdown(wait=True, kill_workers=True)
            self.future.set_exception(remote.overran(self._seconds))
