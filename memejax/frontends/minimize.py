"""`minimize` and `maximize`: one call from a function to its best point."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_instance, require_range
from memejax.core.problem import Problem
from memejax.frontends.device_runner import DeviceRunner
from memejax.frontends.progress import ProgressBar
from memejax.frontends.python_runner import FirstOutcome, PythonRunner
from memejax.frontends.result import Result
from memejax.frontends.runner import Runner
from memejax.frontends.search import Search


def _frontend(maximize: bool) -> Callable[..., Result]:
    def optimize(
        fun: Callable[..., Any],
        bounds: Any,
        x0: Any = None,
        args: Any = (),
        algorithm: Algorithm | None = None,
        max_evals: int | None = None,
        max_time: float | None = None,
        target: float | None = None,
        seed: Any = 0,
        jit: bool = True,
        grad: bool | None = None,
        progress: bool | None = None,
        callback: Callable[[Result], Any] | None = None,
        checkpoint: Any = None,
        *,
        noisy: bool = False,
        batch_size: int | None = None,
    ) -> Result:
        """Find the point with the lowest value of `fun` (`minimize`), or the highest (`maximize`).

        Args:
            fun: `fun(x, *args)` scores one point, and returns a number or an `Outcome`.
            bounds: A list of `(low, high)` pairs, a space, or a dict of either. None is unbounded, and needs `x0`.
            x0: A point that is evaluated first, exactly as given.
            args: More arguments for `fun`.
            algorithm: What to run. The default suits the space and uses any gradients.
            max_evals: The most evaluations. With this or `max_time`, the search restarts until the limit or the
                target. With neither, it has a default budget and stops when it has converged.
            max_time: The most seconds, without compilation. On the device it is checked between generations.
            target: Stop at a feasible value that is this good.
            seed: A whole number or a JAX key. None is a fresh one.
            jit: True if `fun` is JAX code. With False it can be any callable; it gets float64 NumPy points.
            grad: None uses gradients where they exist and prove useful, True insists, and False never does.
            progress: Whether to show a bar. By default, in a terminal or notebook after two seconds.
            callback: Called with the `Result` so far after each generation. It stops the search by returning True
                or raising `StopIteration`.
            checkpoint: Reserved; must be None.
            noisy: `fun(x, key, *args)` gets a fresh JAX key, or with `jit=False` a NumPy generator. The answer is
                the algorithm's recommendation, valued by fresh samples.
            batch_size: Evaluate at most this many points at once on the device.

        An exception from `fun`, or Ctrl-C, reaches the caller with the `Result` so far as its `result` attribute.
        """
        require_range("max_evals", max_evals, 1)
        require_range("max_time", max_time)
        require_range("target", target, -math.inf)
        if algorithm is not None:
            require_instance("algorithm", algorithm, Algorithm, "mj.CMAES()")
        if checkpoint is not None:
            raise NotImplementedError("this version of memejax has no checkpoints")
        if isinstance(seed, jax.Array):
            seed = np.asarray(
                seed if jax.dtypes.issubdtype(seed.dtype, np.integer) else jax.random.key_data(seed)
            ).tolist()
        rng = np.random.default_rng(seed % 2**128 if isinstance(seed, int) else seed)
        args = args if isinstance(args, tuple) else (args,)
        settings: dict[str, Any] = {"maximize": maximize, "grad": grad, "noisy": noisy, "batch_size": batch_size}

        def search(runner: Runner) -> Result:
            limits = max_evals, max_time, target
            return Search(runner, algorithm, *limits, rng, jit).run(ProgressBar(progress), callback)

        if jit:
            return search(DeviceRunner(Problem(fun, bounds, args, x0, **settings), is_default=algorithm is None))
        runner = PythonRunner(fun, bounds, args, x0, rng, **settings)
        try:
            return search(runner)
        except FirstOutcome as found:
            runner.start_from(*found.args)
        return search(runner)

    optimize.__name__ = optimize.__qualname__ = "maximize" if maximize else "minimize"
    return optimize


minimize = _frontend(maximize=False)
maximize = _frontend(maximize=True)
