"""Start again whenever a search has converged."""

from collections.abc import Generator
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core.algorithm import Algorithm, Wrapper, WrapperState, init_at_random, init_state
from memejax.core.checks import require_instance, require_one_of, require_size
from memejax.core.plan import Loop, Plan, Update, focus_on
from memejax.core.population import Population
from memejax.core.pytree import learned, select, static
from memejax.core.summary import Summary
from memejax.core.task import Task
from memejax.evolvers.cmaes import CMAES


class RestartsState(WrapperState):
    """`earlier` is the best recommendation of the runs that have ended."""

    restarts: Array = learned("restarts")
    earlier: Population = learned("earlier")


class Restarts(Wrapper[RestartsState]):
    """Run an algorithm until it converges, then again from a random point.

    Under `step`, and inside another algorithm, the population keeps its size. Otherwise `minimize` multiplies each
    `population_size` between runs, and compiles each size once.

    Args:
        algorithm: What to restart; `CMAES` if left out.
        strategy: "ipop" doubles the population each time (Auger and Hansen 2005). "bipop" spends as much again on
            runs with smaller populations and first steps (Hansen 2009). "same" keeps the size.
        max_doublings: How often the population may double.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 2)
        >>> algorithm = mj.Restarts(mj.DE(10))
        >>> state, history = mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 500)
        >>> bool(history.details["restarts"][-1] > 0)
        True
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
        inner = init_state(self.algorithm, task, key, start)
        return RestartsState(inner=inner, restarts=jnp.int32(0), earlier=Population(start, task.unheard()))

    def plan(self, task: Task) -> Plan:
        def restart(state: RestartsState, key: Array) -> RestartsState:
            earlier = self.summary(task, state).recommendation if task.noisy else state.earlier
            return RestartsState(init_at_random(self.algorithm, task, key), state.restarts + 1, earlier)

        # The restart comes at the start of the next generation, so that a converged run can still be looked at.
        when_converged = Loop(lambda state: self.algorithm.summary(task, state.inner).converged, (Update(restart),))
        return (when_converged, *focus_on("inner", self.algorithm.plan(task)))

    def summary(self, task: Task, state: RestartsState) -> Summary:
        inner = super().summary(task, state)

        def recommendation() -> Population:
            current = inner.recommendation
            return select(state.earlier.score.beats(current.score), state.earlier, current)

        return inner.replace(
            converged=False,
            recommendation=recommendation,
            details=lambda: inner.details | {"restarts": state.restarts},
            endings=lambda: inner.endings.within(state.restarts),
        )

    def stages(self, task: Task, rng: np.random.Generator) -> Generator[Algorithm, int, None]:
        """The algorithm for each run of `minimize`, which sends back the evaluations that the run took."""
        doublings = 0
        large_evals = 0
        small_evals = 0
        max_doublings = 0 if self.strategy == "same" else self.max_doublings
        yield self.algorithm
        while True:
            if self.strategy == "bipop" and small_evals < large_evals:
                # Sizes stay powers of two, so that few are compiled.
                small = enlarged(self.algorithm, task, 2 ** int(doublings * rng.uniform() ** 2))
                if isinstance(small, CMAES):
                    small = small.replace(sigma=small.sigma * 10 ** (-2 * float(rng.uniform())))
                small_evals += yield small
            else:
                doublings = min(doublings + 1, max_doublings)
                large_evals += yield enlarged(self.algorithm, task, 2**doublings)


def enlarged(algorithm: Algorithm, task: Task, factor: int) -> Algorithm:
    """The algorithm with `factor` times its `population_size`, or that of the one that it wraps."""
    fields = vars(algorithm)
    if "population_size" not in fields:
        inner = {name: enlarged(own, task, factor) for name, own in fields.items() if isinstance(own, Algorithm)}
        return algorithm.replace(**inner) if inner else algorithm
    # An algorithm that lets its size be None works it out from the task.
    size = algorithm.size(task) if hasattr(algorithm, "size") else fields["population_size"]
    return algorithm if size is None else algorithm.replace(population_size=size * factor)
