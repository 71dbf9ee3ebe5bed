"""The covariance matrix adaptation evolution strategy."""

import math
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from memejax.core.algorithm import Algorithm, Population, Starts, Task
from memejax.core.checks import require_range, require_size
from memejax.core.outcome import Score
from memejax.core.plan import Reply, Request
from memejax.core.pytree import Struct, repeat, select, static
from memejax.evolvers.bounds import fold, unfold
from memejax.evolvers.cma_rates import Rates
from memejax.evolvers.gaussian import Gaussian


class CMAESState(Struct):
    """The distribution, and its latest samples."""

    gaussian: Gaussian
    population: Population


class CMAES(Algorithm):
    """Active CMA-ES: samples a Gaussian, and moves and reshapes it toward the best samples.

    With the steps y_i = (x_i - m) / sigma ranked best first, and weights w_i that are negative for the worse half::

        m     <- m + sigma * sum(max(w_i, 0) * y_i)
        C     <- (1 - c_1 - c_mu * sum(w_i)) * C + c_1 * p_c p_c' + c_mu * sum(w_i * y_i y_i')
        sigma <- sigma * exp(c_sigma / d_sigma * (|p_sigma| / E|N(0, I)| - 1))

    See Hansen (2016), "The CMA evolution strategy: a tutorial", and for `inject`, Hansen (2011), "Injecting external
    solutions into CMA-ES".

    Args:
        population_size: At least 2. None is 4 + 3 ln(n) for n variables.
        sigma: The first standard deviation, as a share of each range. A third is the most that is used.
        diagonal: Learn only a width for each variable (sep-CMA), in time and memory linear in n.
    """

    population_size: int | None = static(default=None)
    sigma: Any = 0.2
    diagonal: bool = static(default=False)

    def __post_init__(self) -> None:
        require_size("population_size", self.population_size, 2)
        require_range("sigma", self.sigma, 1e-30)

    def size(self, task: Task) -> int:
        """How many points one request holds."""
        return self.population_size or 4 + int(3 * math.log(task.domain.size))

    def init(self, task: Task, key: Array, start: Array) -> Any:
        task.domain.require_only_numbers("CMA-ES")
        gaussian = Gaussian.start(task, unfold(task.domain, start, start), self.sigma, self.diagonal)
        return CMAESState(gaussian, repeat(Population(start, task.unheard()), self.size(task)))

    def rates(self, task: Task, state: Any) -> Rates:
        """The weights and learning rates now in use."""
        return Rates.of([self.size(task)], 0, task.domain.free, self.diagonal)

    def ask(self, task: Task, state: Any, key: Array) -> Request:
        points, steps = state.gaussian.sample(task.domain, key, self.size(task))
        return Request(points, memo=steps)

    def tell(self, task: Task, state: Any, request: Request, reply: Reply, key: Array) -> Any:
        gaussian = state.gaussian.adapt(task.domain, self.rates(task, state), request.memo, reply.score, reply.heard)
        return CMAESState(gaussian, select(reply.heard, Population(request.points, reply.score), state.population))

    def inject(self, task: Task, state: Any, newcomers: Population, slots: Array | None = None) -> Any:
        state = super().inject(task, state, newcomers, slots)
        return state.replace(gaussian=state.gaussian.invite(task.domain, self.rates(task, state), newcomers.best()))

    def rescore(self, task: Task, state: Any, score: Score) -> Any:
        # The guest's score is out of date too, and it has no row through which to get a new one.
        gaussian = state.gaussian.replace(guest=state.gaussian.guest.only(jnp.asarray(False)))
        return super().rescore(task, state.replace(gaussian=gaussian), score)

    def converged(self, task: Task, state: Any) -> Array:
        return state.gaussian.converged(task.domain, self.rates(task, state))

    def recommend(self, task: Task, state: Any) -> Population:
        return super().recommend(task, state).replace(points=fold(task.domain, state.gaussian.mean))

    def starts(self, task: Task, state: Any, key: Array, lanes: int, share: Any) -> Starts:
        variance = jnp.where(task.domain.free, state.gaussian.covariance.widths**2, 0).mean()
        return super().starts(task, state, key, lanes, share).replace(radius=jnp.sqrt(variance))

    def resized(self, task: Task, factor: float) -> Self:
        return self.replace(population_size=max(round(self.size(task) * factor), 2))
