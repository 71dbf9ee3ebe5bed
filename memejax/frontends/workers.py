"""Where a Python objective runs: here, in local processes, or on someone's executor."""

import os
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any

_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Pool:
    """Runs each call at once, in this process. `size` is how many calls may be under way."""

    size = 1

    def submit(self, fun: Callable[..., Any], *arguments: Any) -> Future:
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

    def __init__(self, executor: Executor, size: int | None) -> None:
        if not hasattr(executor, "get_executor") and not hasattr(executor, "submit"):
            raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}")
        # Dask would otherwise answer a repeated call of a noisy objective from its cache.
        self._executor = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
        client = getattr(self._executor, "_client", None)
        own = getattr(self._executor, "_max_workers", None) if client is None else sum(client.nthreads().values())
        self.size, self._futures = size or own or os.cpu_count() or 1, set[Future]()

    def submit(self, fun: Callable[..., Any], *arguments: Any) -> Future:
        future = self._executor.submit(fun, *arguments)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        return future

    def require_sound(self, finished: Future) -> None:
        if isinstance(error := finished.exception(), BrokenExecutor):
            error.add_note("memejax: this executor cannot outlive a worker; workers= without an executor can")
            raise error

    def close(self) -> None:
        for future in self._futures.copy():
            future.cancel()


class Processes(Pool):
    """Fresh interpreters, since forking beside JAX's threads can deadlock. They take lambdas and closures too.

    Each has an executor to itself, so that a worker which dies takes only its own evaluation with it.
    """

    def __init__(self, size: int) -> None:
        self.size, self._workers = size, dict[Any, Future | None]()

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
            env={name: value for name, value in shared.items() if name not in os.environ},
        )

    def submit(self, fun: Callable[..., Any], *arguments: Any) -> Future:
        while True:
            idle = [worker for worker, job in self._workers.items() if job is None or job.done()]
            worker = idle[0] if idle else self._start()
            try:
                self._workers[worker] = future = worker.submit(fun, *arguments)
                return future
            except BrokenExecutor:
                del self._workers[worker]
                worker.shutdown(wait=True, kill_workers=True)

    def close(self) -> None:
        for worker in self._workers:
            worker.shutdown(wait=True, kill_workers=True)
        self._workers = {}
