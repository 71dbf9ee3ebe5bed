"""CMA-ES that restarts itself with ever larger populations, in one fixed shape."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.core.checks import require_size
from memejax.core.outcome import Score
from memejax.core.plan import Loop, Plan, Reply, Request, Update
from memejax.core.population import Population
from memejax.core.pytree import learned, repeat, select, static, take
from memejax.core.summary import Details, Endings, Summary
from memejax.core.task import Task
from memejax.evolvers.cma_rates import Rates
from memejax.evolvers.cmaes import CMAES, CMAESState
from memejax.evolvers.gaussian import Gaussian

# A run that has narrowed is given up when it trails an earlier one by this many times the spread of its values.
_HOPELESS_SPREADS = 20
# A run has narrowed when every width is below this share of sigma.
_NARROW_SHARE = 0.1


class GrowingState(CMAESState):
    """The present run.

    Attributes:
        population: The latest batch.
        steps: This generation's steps and their scores, with room for the largest population.
        heard: Which of those rows were told.
        filled: How many rows were asked for.
        best: The best point of this run.
        finished: The best point of a run that the last generation ended, or an empty row.
        record: The best score of the runs before this one.
        hopeless: This run has narrowed to values that are all far worse than that.
    """

    steps: Population
    heard: Array
    filled: Array
    best: Population = learned("best")
    finished: Population
    restarts: Array = learned("restarts")
    record: Score = learned("record")
    hopeless: Array


class GrowingCMAES(CMAES[GrowingState]):
    """IPOP-CMA-ES that compiles once: each converged run is followed by one with twice the population.

    A generation asks for `2**restarts` batches of the base population, and adapts when all are in. New runs start
    from a random point, and one that narrows to values far worse than an earlier run's is cut short. See Auger and
    Hansen (2005), "A restart CMA evolution strategy with increasing population size".

    Args:
        population_size: The size of a batch, and of the first run. At least 2. None is 4 + 3 ln(n) for n variables.
        sigma: As in `CMAES`; `diagonal` likewise.
        max_batches: Where the growth stops. Every update costs what one of this size does. None is 32, or less
            above 64 variables.
        batches_at_once: Ask for up to this many in one request. Small generations then leave lanes idle, which cost
            a Python objective nothing.
        first_growth: The factor at the first restart. Where one run has failed, a slightly larger one seldom succeeds.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.rastrigin, [(-5, 5)] * 2)
        >>> algorithm = mj.GrowingCMAES(population_size=6, max_batches=4)
        >>> state, history = mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 300)
        >>> sorted(set(history.details["population_size"].tolist()))
        [6, 12, 24]
    """

    max_batches: int | None = static(default=None)
    batches_at_once: int = static(default=1)
    first_growth: int = static(default=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_size("max_batches", self.max_batches)
        require_size("batches_at_once", self.batches_at_once)
        require_size("first_growth", self.first_growth, 2)

    def _max_batches(self, task: Task) -> int:
        return self.max_batches or min(max(2048 // task.domain.size, 4), 32)

    def _points_per_request(self, task: Task) -> int:
        return self.size(task) * min(self.batches_at_once, self._max_batches(task))

    def _max_requests(self, task: Task) -> int:
        """The most requests that a generation takes."""
        return math.ceil(self._max_batches(task) / self.batches_at_once)

    def init(self, task: Task, key: Array, start: Array) -> GrowingState:
        first = super().init(task, key, start)
        capacity = self._points_per_request(task) * self._max_requests(task)
        empty = Population(start, task.unheard())
        return GrowingState(
            gaussian=first.gaussian,
            population=first.population,
            steps=repeat(first.gaussian.injected, capacity),
            heard=jnp.zeros(capacity, bool),
            filled=jnp.int32(0),
            best=empty,
            finished=empty,
            restarts=jnp.int32(0),
            record=empty.score,
            hopeless=jnp.bool(False),
        )

    def rates(self, task: Task, state: GrowingState) -> Rates:
        most = self._max_batches(task)
        growths = [1, *(self.first_growth << level for level in range(most.bit_length()))]
        sizes = sorted({self.size(task) * min(growth, most) for growth in growths})
        return Rates.of(sizes, jnp.minimum(state.restarts, len(sizes) - 1), task.domain.free, self.diagonal)

    def plan(self, task: Task) -> Plan:
        def needs_samples(state: GrowingState) -> Array:
            return state.filled < self.rates(task, state).size

        def needs_restart(state: GrowingState) -> Array:
            return state.hopeless | state.gaussian.converged(task.domain, self.rates(task, state))

        return (
            Loop(needs_samples, super().plan(task), self._max_requests(task)),
            Update(functools.partial(self._adapt, task)),
            Loop(needs_restart, (Update(functools.partial(self._restart, task)),)),
        )

    def ask(self, task: Task, state: GrowingState, key: Array) -> Request:
        count = self._points_per_request(task)
        points, steps = state.gaussian.sample(task.domain, key, count)
        live = state.filled + jnp.arange(count) < self.rates(task, state).size
        return Request(points, None if count == self.size(task) else live, steps)

    def tell(self, task: Task, state: GrowingState, request: Request, reply: Reply, key: Array) -> GrowingState:
        steps, heard = jax.tree.map(
            lambda buffer, batch: lax.dynamic_update_slice_in_dim(buffer, batch, state.filled, 0),
            (state.steps, state.heard),
            (Population(request.memo, reply.score), reply.heard),
        )
        batch = Population(request.points, reply.score)
        first = slice(self.size(task))
        population = select(reply.heard[first], take(batch, first), state.population)
        state = state.replace(
            population=population, steps=steps, heard=heard, filled=state.filled + self._points_per_request(task)
        )
        return _keep_best(state, batch)

    def _is_hopeless(self, task: Task, state: GrowingState) -> Array:
        """Such a run is cut short, because polishing a poor optimum would take as long again as finding it."""
        batch = state.population.score
        best = take(batch, batch.order()[0])
        worst = take(batch, batch.order()[-1])
        behind = state.record.gain_over(state.best.score)
        is_narrow = (state.gaussian.covariance.widths < _NARROW_SHARE * self.sigma).all(where=task.domain.free)
        is_far_behind = best.gain_over(worst) < behind / _HOPELESS_SPREADS
        return is_narrow & ~state.best.score.failed & is_far_behind & (behind > 0)

    def _adapt(self, task: Task, state: GrowingState, key: Array) -> GrowingState:
        rates = self.rates(task, state)
        nothing = jnp.zeros_like(state.heard)
        return state.replace(
            hopeless=self._is_hopeless(task, state),
            gaussian=state.gaussian.adapt(task.domain, rates, state.steps.points, state.steps.score, state.heard),
            steps=state.steps.only(nothing),
            heard=nothing,
            filled=jnp.int32(0),
            finished=state.finished.only(jnp.asarray(False)),
        )

    def _restart(self, task: Task, state: GrowingState, key: Array) -> GrowingState:
        return state.replace(
            gaussian=Gaussian.start(task, task.domain.sample(key, 1)[0], self.sigma, self.diagonal),
            best=state.best.only(jnp.asarray(False)),
            finished=state.best.only(~state.hopeless),
            record=select(state.best.score.beats(state.record), state.best.score, state.record),
            hopeless=jnp.bool(False),
            restarts=state.restarts + 1,
        )

    def observe(
        self, task: Task, state: GrowingState, points: Array, reply: Reply, slots: Array | None = None
    ) -> GrowingState:
        return _keep_best(super().observe(task, state, points, reply, slots), Population(points, reply.score))

    def summary(self, task: Task, state: GrowingState) -> Summary:
        """It never converges, since it restarts itself."""

        def details() -> Details:
            return {"restarts": state.restarts, "population_size": self.rates(task, state).size.astype(jnp.int32)}

        return (
            super()
            .summary(task, state)
            .replace(
                converged=False,
                optimum=state.finished,
                details=details,
                endings=lambda: Endings.at(state.finished, state.restarts),
            )
        )


def _keep_best(state: GrowingState, candidates: Population) -> GrowingState:
    best = candidates.best()
    return state.replace(best=select(best.score.beats(state.best.score), best, state.best))
