"""The covariance matrix adaptation evolution strategy."""

import math
from typing import cast

import jax.numpy as jnp
from jax import Array

from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_range, require_size
from memejax.core.outcome import Score
from memejax.core.plan import Reply, Request
from memejax.core.population import Population
from memejax.core.pytree import Struct, learned, repeat, select, static
from memejax.core.summary import Summary
from memejax.core.task import Task
from memejax.evolvers.bounds import fold, unfold
from memejax.evolvers.cma_rates import Rates
from memejax.evolvers.gaussian import Gaussian


class CMAESState(Struct):
    """The distribution, and its latest samples."""

    gaussian: Gaussian = learned("")
    population: Population = learned("population")


class CMAES[State: CMAESState](Algorithm[State]):
    """Active CMA-ES: samples a Gaussian, and moves and reshapes it toward the best samples.

    With the steps y_i = (x_i - m) / sigma ranked best first, and weights w_i that are negative for the worse half::

        m     <- m + sigma * sum(max(w_i, 0) * y_i)
        C     <- (1 - c_1 - c_mu * sum(w_i)) * C + c_1 * p_c p_c' + c_mu * sum(w_i * y_i y_i')
        sigma <- sigma * exp(c_sigma / d_sigma * (|p_sigma| / E|N(0, I)| - 1))

    See Hansen (2016), "The CMA evolution strategy: a tutorial", and for `observe`, Hansen (2011), "Injecting external
    solutions into CMA-ES".

    Args:
        population_size: At least 2. None is 4 + 3 ln(n) for n variables.
        sigma: The first standard deviation, as a share of each range. A third is the most that is used.
        diagonal: Learn only a width for each variable (sep-CMA), in time and memory linear in n.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> algorithm = mj.CMAES(sigma=0.3)
        >>> state, history = mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 60)
        >>> bool(state.best.value < 0.01)
        True
    """

    population_size: int | None = static(default=None)
    sigma: float | Array = 0.2
    diagonal: bool = static(default=False)

    def __post_init__(self) -> None:
        require_size("population_size", self.population_size, 2)
        require_range("sigma", self.sigma, 1e-30)

    def size(self, task: Task) -> int:
        """How many points one request holds."""
        return self.population_size or 4 + int(3 * math.log(task.domain.size))

    def init(self, task: Task, key: Array, start: Array) -> State:
        gaussian = Gaussian.start(task, unfold(task.domain, start, start), self.sigma, self.diagonal)
        population = repeat(Population(start, task.unheard()), self.size(task))
        return cast(State, CMAESState(gaussian, population))

    def rates(self, task: Task, state: State) -> Rates:
        """The weights and learning rates now in use."""
        return Rates.of([self.size(task)], 0, task.domain.free, self.diagonal)

    def ask(self, task: Task, state: State, key: Array) -> Request:
        points, steps = state.gaussian.sample(task.domain, key, self.size(task))
        return Request(points, memo=steps)

    def tell(self, task: Task, state: State, request: Request, reply: Reply, key: Array) -> State:
        gaussian = state.gaussian.adapt(task.domain, self.rates(task, state), request.memo, reply.score, reply.heard)
        population = select(reply.heard, Population(request.points, reply.score), state.population)
        return state.replace(gaussian=gaussian, population=population)

    def observe(self, task: Task, state: State, points: Array, reply: Reply, slots: Array | None = None) -> State:
        state = super().observe(task, state, points, reply, slots)
        best = Population(points, reply.score).best()
        return state.replace(gaussian=state.gaussian.inject(task.domain, self.rates(task, state), best))

    def rescore(self, task: Task, state: State, score: Score) -> State:
        # The injected point's score is out of date too, and it has no row through which to get a new one.
        gaussian = state.gaussian.replace(injected=state.gaussian.injected.only(jnp.asarray(False)))
        return super().rescore(task, state.replace(gaussian=gaussian), score)

    def summary(self, task: Task, state: State) -> Summary:
        domain = task.domain
        gaussian = state.gaussian
        plain = Summary(task, state.population, converged=lambda: gaussian.converged(domain, self.rates(task, state)))
        return plain.replace(
            recommendation=lambda: plain.recommendation.replace(points=fold(domain, gaussian.mean)),
            radius=lambda: jnp.sqrt(jnp.where(domain.free, gaussian.covariance.widths**2, 0).mean()),
        )
