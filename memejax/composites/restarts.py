"""Start again whenever a search has converged."""

from collections.abc import Generator
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core.algorithm import Algorithm, Population, Task, Wrapper
from memejax.core.checks import require_instance, require_one_of, require_size
from memejax.core.plan import Loop, Plan, Update, focus_on
from memejax.core.pytree import Struct, select, static
from memejax.evolvers.cmaes import CMAES


class RestartsState(Struct):
    """`earlier` is the best recommendation of the runs that have ended."""

    inner: Any
    restarts: Array
    earlier: Population


class Restarts(Wrapper):
    """Run an algorithm until it converges, then again from a random point.

    Under `step` the population keeps its size. `minimize` changes it between runs, and compiles each size once.

    Args:
        algorithm: What to restart; `CMAES` if left out.
        strategy: "ipop" doubles the population each time (Auger and Hansen 2005). "bipop" spends as much again on
            runs with smaller populations and first steps (Hansen 2009). "same" keeps the size.
        max_doublings: How often the population may double.
    """

    algorithm: Algorithm = None  # type: ignore[assignment]
    strategy: Literal["ipop", "bipop", "same"] = static(default="ipop")
    max_doublings: int = static(default=7)

    def __post_init__(self) -> None:
        self._set(algorithm=CMAES() if self.algorithm is None else self.algorithm)
        require_instance("algorithm", self.algorithm, Algorithm, "mj.CMAES()")
        require_one_of("strategy", self.strategy, ("ipop", "bipop", "same"))
        require_size("max_doublings", self.max_doublings, 0)

    @property
    def inner(self) -> Algorithm:
        return self.algorithm

    def init(self, task: Task, key: Array, start: Array) -> RestartsState:
        return RestartsState(self.algorithm.init(task, key, start), jnp.int32(0), Population(start, task.unheard()))

    def plan(self, task: Task) -> Plan:
        def restart(state: RestartsState, key: Array) -> RestartsState:
            earlier = self.recommend(task, state) if task.noisy else state.earlier
            return RestartsState(self.algorithm.init_at_random(task, key), state.restarts + 1, earlier)

        # At the start of the next generation, so that a converged run can still be looked at.
        when_converged = Loop(lambda state: self.algorithm.converged(task, state.inner), (Update(restart),))
        return (when_converged, *focus_on("inner", self.algorithm.plan(task)))

    def recommend(self, task: Task, state: RestartsState) -> Population:
        current = self.algorithm.recommend(task, state.inner)
        return select(state.earlier.score.beats(current.score), state.earlier, current)

    def report(self, task: Task, state: RestartsState) -> dict[str, Any]:
        return self.algorithm.report(task, state.inner) | {"restarts": state.restarts}

    def resized(self, task: Task, factor: float) -> Self:
        return self.replace(algorithm=self.algorithm.resized(task, factor))

    def stages(self, task: Task, rng: np.random.Generator) -> Generator[Algorithm, int, None]:
        """The algorithm for each run of `minimize`, which sends back the evaluations that the run took."""
        doublings = large_spent = small_spent = 0
        most = 0 if self.strategy == "same" else self.max_doublings
        yield self.algorithm
        while True:
            if self.strategy == "bipop" and small_spent < large_spent:
                # Sizes stay powers of two, so that few are compiled.
                small = self.algorithm.resized(task, 2 ** int(doublings * rng.uniform() ** 2))
                if isinstance(small, CMAES):
                    small = small.replace(sigma=small.sigma * 10 ** (-2 * float(rng.uniform())))
                small_spent += yield small
            else:
                doublings = min(doublings + 1, most)
                large_spent += yield self.algorithm.resized(task, 2**doublings)
