"""`minimize` and `maximize`: one call from a function to its best point."""

import contextlib
import functools
import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, Literal

import numpy as np
from jax.typing import DTypeLike

from memejax.core.algorithm import Algorithm
from memejax.core.arguments import Bounds, Devices, Seed
from memejax.core.checks import require_instance, require_one_of, require_range, require_size
from memejax.core.mesh import as_mesh, float64
from memejax.core.objective import as_args
from memejax.core.precision import has_64_bits
from memejax.core.problem import Problem
from memejax.core.task import Task
from memejax.core.waiting import showing_waits
from memejax.frontends.device_runner import DeviceRunner
from memejax.frontends.dtypes import FLOAT32, FLOAT64, as_dtype, computing_in, problem_in
from memejax.frontends.exchange import Exchange
from memejax.frontends.fusing import fuse_at
from memejax.frontends.host_runner import HostRunner
from memejax.frontends.opening import open_run
from memejax.frontends.progress import ProgressBar
from memejax.frontends.result import Result
from memejax.frontends.runner import Runner, is_costly
from memejax.frontends.search import Limits, Search
from memejax.frontends.trials import Caller, Trials
from memejax.frontends.verification import PythonCheck
from memejax.frontends.workers import Borrowed, Pool, Processes
from memejax.presets import Situation, default
from memejax.storage.checkpoint import Location, RunFolder, stored_identity
from memejax.storage.codec import decode, encode


def _kind_of(task: Task) -> str:
    return f"{task.constraints} constraints, {task.residuals} residuals"


def _jax_kind(dtype: np.dtype) -> str:
    return f"JAX objective in {dtype}"


def _stored_dtype(checkpoint: Location | None) -> np.dtype | None:
    kind = None if checkpoint is None else stored_identity(checkpoint).get("kind")
    return next((dtype for dtype in (FLOAT32, FLOAT64) if kind == _jax_kind(dtype)), None)


def _pool(executor: Executor | None, workers: int | None, timeout: float | None) -> Pool:
    if executor is not None:
        return Borrowed(executor, workers, timeout)
    # Only a call in another process can be ended.
    return Processes(workers or 1, timeout) if workers or timeout is not None else Pool()


class _Call:
    """What the searches of one call share. A Python objective may need several, as its shape becomes known."""

    def __init__(
        self,
        algorithm: Algorithm | None,
        limits: Limits,
        rng: np.random.Generator,
        folder: RunFolder | None,
        bar: ProgressBar,
        callback: Callable[[Result], Any] | None,
    ) -> None:
        self._algorithm = algorithm
        self._limits = limits
        self.rng = rng
        self.folder = folder
        self._bar = bar
        self._callback = callback
        self.latest: Search | None = None
        self._callers_dtype = FLOAT64 if has_64_bits() else FLOAT32
        # A run that is resumed with more evaluations or workers keeps the algorithm that it began with.
        self._choices: dict[str, Any] = {"max_evals": limits.max_evals} if folder is None else folder.choices

    def _situation(self, task: Task, workers: int | None) -> Situation:
        """`workers` is None for a JAX objective."""
        planned_workers = 1 if workers is None else self._choices.get("workers", workers)
        return Situation(
            task,
            self._choices["max_evals"],
            in_python=workers is not None,
            workers=planned_workers,
            may_stop_early=self._limits.may_stop_early,
        )

    def algorithm(self, task: Task, workers: int | None) -> Algorithm:
        if self._algorithm is not None:
            return self._algorithm
        if recorded := self._choices.get("algorithms", {}).get(_kind_of(task)):
            return decode(recorded)
        return default(self._situation(task, workers))

    def search(self, runner: Runner) -> Result:
        while True:
            task = runner.problem.task
            algorithm = self.algorithm(task, None if runner.trials is None else runner.workers)
            if self.folder is not None:
                algorithms = {_kind_of(task): encode(algorithm)} | self._choices.get("algorithms", {})
                self.folder.record(algorithms=algorithms, workers=self._choices.get("workers", runner.workers))
            is_foreign = runner.trials is None and task.domain.lower.dtype != self._callers_dtype
            state_dtype = self._callers_dtype if is_foreign else None
            search = Search(
                runner, algorithm, self._limits, self._situation(task, None).budget, self.rng, self.folder, state_dtype
            )
            self.latest = search
            result = search.run(self._bar, None if self._callback is None else self._call_back)
            if result is not None:
                return result

    def _call_back(self, result: Result) -> object:
        """The user's code runs under the user's settings."""
        with computing_in(self._callers_dtype):
            return self._callback and self._callback(result)

    def search_on_device(self, problem: Problem, fuse: bool | None) -> Result:
        has_deadline = self._limits.max_time not in (None, math.inf)
        with computing_in(problem.domain.lower.dtype):
            return self.search(
                DeviceRunner(
                    problem, self._algorithm is None, has_deadline, fuse_at(problem, self._limits, fuse), self.folder
                )
            )

    def search_in_python(
        self, caller: Caller, pool: Pool, bounds: Bounds, x0: object, settings: dict[str, Any]
    ) -> Result:
        journal = None if self.folder is None else self.folder.journal()
        with float64():
            problem = Problem(None, bounds, x0=x0, **settings)
        serial = type(pool) is Pool and self._choices.get("workers", 1) == 1
        try:
            if self.folder is not None and self.folder.settings.verify:
                PythonCheck(self.folder, problem).run(caller, pool)
            serial = serial and not is_costly(self.algorithm(problem.task, 1), problem.task)
            exchange = Exchange(bounds, x0, Trials(journal), serial, **settings)
            return self.search(HostRunner(exchange, caller, pool, self.rng))
        except BaseException as error:
            # It came before the first result, or while a search was being compiled.
            if not hasattr(error, "result"):
                error.result = None  # type: ignore[attr-defined]
                with contextlib.suppress(Exception):
                    error.result = self.latest and self.latest.result("stopped", True)  # type: ignore[attr-defined]
            raise
        finally:
            pool.close()


def _frontend(maximize: bool) -> Callable[..., Result]:
    def optimize(
        fun: Callable[..., Any],
        bounds: Bounds,
        x0: object = None,
        args: object = (),
        algorithm: Algorithm | None = None,
        max_evals: int | None = None,
        max_time: float | None = None,
        target: float | None = None,
        seed: Seed = 0,
        jit: bool = True,
        grad: bool | None = None,
        progress: bool | None = None,
        callback: Callable[[Result], Any] | None = None,
        checkpoint: Location | None = None,
        *,
        noisy: bool = False,
        batch_size: int | None = None,
        mesh: Devices = None,
        workers: int | None = None,
        executor: Executor | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        dtype: DTypeLike | None = None,
        timeout: float | None = None,
        tol: float | None = None,
        fuse: bool | None = None,
    ) -> Result:
        """Find the point with the lowest value of `fun` (`minimize`), or the highest (`maximize`).

        Args:
            fun: `fun(x, *args)` scores one point, and returns a number or an `Outcome`.
            bounds: A list of `(low, high)` pairs, a space, or a dict of either. None is unbounded, and needs `x0`.
            x0: A point that is evaluated first, exactly as given.
            args: More arguments for `fun`, as a tuple or a list.
            algorithm: What to run. The default suits the space and uses any gradients.
            max_evals: The most evaluations. With this or `max_time`, the search restarts until the limit or the
                target. With neither, it has a default budget and stops when it has converged.
            max_time: The most seconds, without compilation. It is kept to about one batch of evaluations.
            target: Stop at a feasible value that is this good.
            seed: A whole number, a JAX key or a NumPy generator. None is a fresh one.
            jit: True if `fun` is JAX code. With False it can be any callable; it gets float64 NumPy points.
            grad: None uses gradients where they exist and prove useful, True insists, and False never does.
            progress: Whether to show a bar. By default, in a terminal or notebook, once there is a wait.
            callback: Called with the `Result` so far after each generation. It stops the search by returning True
                or raising `StopIteration`.
            checkpoint: A folder, or a `Checkpoint`. The same call on the same folder goes on from where it stopped.
            noisy: `fun(x, key, *args)` gets a fresh JAX key, or with `jit=False` a NumPy generator. The answer is
                the algorithm's recommendation, valued by fresh samples.
            batch_size: Evaluate at most this many points at once on the device.
            mesh: A `jax.sharding.Mesh` or a list of devices, which share each batch.
            workers: With `jit=False`, how many local processes evaluate at once; or how many calls `executor` gets.
            executor: With `jit=False`, any `concurrent.futures` executor, or a Dask client.
            on_error: With `jit=False`, "skip" records an evaluation that raises, or whose worker dies, as failed.
            dtype: The precision of a JAX objective, float32 or float64. By default it is float64, unless the device or
                the objective works only in float32. Your JAX settings stay as they are.
            timeout: With `jit=False`, the seconds that one evaluation may take, in a worker. A call that overruns is
                ended, and treated as one that raised `TimeoutError`.
            tol: Stop once independent searches agree on the best value to `tol * (1 + abs(value))`. With it,
                `max_evals` and `max_time` are only caps.
            fuse: Whether to compile the search as one with a JAX objective. That takes seconds, and then each
                evaluation takes less time. By default only a long run is. Pass True to call `minimize` many times.

        An exception from `fun`, or Ctrl-C, reaches the caller with the `Result` so far as its `result` attribute,
        which is None if nothing had been evaluated.

        Example:
            >>> import memejax as mj
            >>> result = mj.minimize(lambda x: (x[0] - 1) ** 2, [(-5, 5)], algorithm=mj.DE(), max_evals=2000)
            >>> result.x.round(3).tolist(), result.success
            ([1.0], True)
        """
        require_range("max_evals", max_evals, 1)
        require_range("max_time", max_time)
        require_range("target", target, -math.inf)
        if algorithm is not None:
            require_instance("algorithm", algorithm, Algorithm, "mj.CMAES()")
        require_size("workers", workers)
        require_one_of("on_error", on_error, ("raise", "skip"))
        require_range("timeout", timeout, 1e-6)
        require_range("tol", tol)
        require_one_of("fuse", fuse, (None, True, False))
        dtype = as_dtype(dtype)
        if noisy and tol is not None:
            raise ValueError("tol is for objectives without noise, since noisy values never agree; give max_evals")
        if fuse and not jit:
            raise ValueError("fuse is for JAX objectives, since plain Python cannot be compiled")
        if jit and (workers or executor is not None or on_error == "skip" or timeout is not None):
            raise ValueError(
                "workers, executor, timeout and on_error are for Python objectives: pass jit=False, or use mesh"
            )
        if not jit and mesh is not None:
            raise ValueError("mesh is for JAX objectives; with jit=False use workers or executor")
        if not jit and dtype is not None and dtype != FLOAT64:
            raise ValueError("dtype is for JAX objectives; with jit=False the points are always float64")
        mesh = as_mesh(mesh)
        shared = mesh is not None and mesh.is_multi_process
        if seed is None and shared:
            raise ValueError("processes that share a mesh need the same seed, so it cannot be None")
        args = as_args(fun, args, noisy)
        identity: dict[str, Any] = {"grad": grad, "maximize": maximize, "noisy": noisy}
        settings: dict[str, Any] = identity | {"batch_size": batch_size}
        problem = None
        if jit:
            build = functools.partial(Problem, fun, bounds, args, x0, mesh=mesh, **settings)
            problem = problem_in(_stored_dtype(checkpoint) if dtype is None else dtype, build, mesh)
        kind = "Python objective" if problem is None else _jax_kind(problem.domain.lower.dtype)
        rng, folder = open_run(checkpoint, kind, bounds, x0, args, algorithm, seed, max_evals, shared, **identity)
        limits = Limits(*(None if limit is None else float(limit) for limit in (max_evals, max_time, target, tol)))
        bar = ProgressBar(progress)
        call = _Call(algorithm, limits, rng, folder, bar, callback)
        with folder or contextlib.nullcontext(), contextlib.closing(bar), showing_waits(bar.compiling):
            if problem is not None:
                return call.search_on_device(problem, fuse)
            caller = Caller(fun, args, rng.integers(2**32, size=4).tolist() if noisy else None, on_error == "skip")
            return call.search_in_python(caller, _pool(executor, workers, timeout), bounds, x0, settings)

    optimize.__name__ = optimize.__qualname__ = "maximize" if maximize else "minimize"
    return optimize


minimize = _frontend(maximize=False)
maximize = _frontend(maximize=True)
