"""CMA-ES that restarts itself with ever larger populations, in one fixed shape."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.core.checks import require_size
from memejax.core.outcome import Score
from memejax.core.plan import Loop, Plan, Reply, Request, Update
from memejax.core.population import Population
from memejax.core.pytree import learned, repeat, select, static, take
from memejax.core.summary import Details, Summary
from memejax.core.task import Task
from memejax.evolvers.cma_rates import Rates
from memejax.evolvers.cmaes import CMAES, CMAESState
from memejax.evolvers.gaussian import Gaussian

# A run that has narrowed is given up when it trails an earlier one by this many times the spread of its values.
_HOPELESS_SPREADS = 20


class GrowingState(CMAESState):
    """The present run.

    Attributes:
        population: The latest batch.
        steps: This generation's steps and their scores, with room for the largest population.
        heard: Which of those rows were told.
        filled: How many rows were asked for.
        champion: The best point of this run.
        finished: The champion of a run that the last generation ended, or an empty row.
        record: The best score of the runs before this one.
        hopeless: This run has narrowed to values that are all far worse than that.
    """

    steps: Population
    heard: Array
    filled: Array
    champion: Population = learned("best")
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

    def _width(self, task: Task) -> int:
        return self.size(task) * min(self.batches_at_once, self._max_batches(task))

    def _requests(self, task: Task) -> int:
        """The most in a generation."""
        return -(-self._max_batches(task) // self.batches_at_once)

    def init(self, task: Task, key: Array, start: Array) -> GrowingState:
        first, capacity = super().init(task, key, start), self._width(task) * self._requests(task)
        nobody, zero = Population(start, task.unheard()), jnp.int32(0)
        steps, heard = repeat(first.gaussian.guest, capacity), jnp.zeros(capacity, bool)
        return GrowingState(
            first.gaussian, first.population, steps, heard, zero, nobody, nobody, zero, nobody.score, jnp.bool(False)
        )

    def rates(self, task: Task, state: GrowingState) -> Rates:
        most = self._max_batches(task)
        growths = [1, *(self.first_growth << level for level in range(most.bit_length()))]
        sizes = sorted({self.size(task) * min(growth, most) for growth in growths})
        return Rates.of(sizes, jnp.minimum(state.restarts, len(sizes) - 1), task.domain.free, self.diagonal)

    def plan(self, task: Task) -> Plan:
        return (
            Loop(lambda state: state.filled < self.rates(task, state).size, super().plan(task), self._requests(task)),
            Update(functools.partial(self._adapt, task)),
            Loop(
                lambda state: state.hopeless | state.gaussian.converged(task.domain, self.rates(task, state)),
                (Update(functools.partial(self._restart, task)),),
            ),
        )

    def ask(self, task: Task, state: GrowingState, key: Array) -> Request:
        width = self._width(task)
        points, steps = state.gaussian.sample(task.domain, key, width)
        live = state.filled + jnp.arange(width) < self.rates(task, state).size
        return Request(points, None if width == self.size(task) else live, steps)

    def tell(self, task: Task, state: GrowingState, request: Request, reply: Reply, key: Array) -> GrowingState:
        steps, heard = jax.tree.map(
            lambda buffer, batch: lax.dynamic_update_slice_in_dim(buffer, batch, state.filled, 0),
            (state.steps, state.heard),
            (Population(request.memo, reply.score), reply.heard),
        )
        batch = Population(request.points, reply.score)
        first = slice(self.size(task))
        population = select(reply.heard[first], take(batch, first), state.population)
        state = state.replace(population=population, steps=steps, heard=heard, filled=state.filled + self._width(task))
        return _challenge(state, batch)

    def _adapt(self, task: Task, state: GrowingState, key: Array) -> GrowingState:
        nothing, batch = jnp.zeros_like(state.heard), state.population.score
        best, worst = (take(batch, batch.order()[place]) for place in (0, -1))
        # Polishing a poor optimum would take as long again as finding it.
        behind = state.record.gain_over(state.champion.score)
        narrow = (state.gaussian.covariance.widths < 0.1 * self.sigma).all(where=task.domain.free)
        return state.replace(
            hopeless=narrow
            & ~state.champion.score.failed
            & (best.gain_over(worst) < behind / _HOPELESS_SPREADS)
            & (behind > 0),
            gaussian=state.gaussian.adapt(
                task.domain, self.rates(task, state), state.steps.points, state.steps.score, state.heard
            ),
            steps=state.steps.only(nothing),
            heard=nothing,
            filled=jnp.int32(0),
            finished=state.finished.only(jnp.asarray(False)),
        )

    def _restart(self, task: Task, state: GrowingState, key: Array) -> GrowingState:
        return state.replace(
            gaussian=Gaussian.start(task, task.domain.sample(key, 1)[0], self.sigma, self.diagonal),
            champion=state.champion.only(jnp.asarray(False)),
            finished=state.champion.only(~state.hopeless),
            record=select(state.champion.score.beats(state.record), state.champion.score, state.record),
            hopeless=jnp.bool(False),
            restarts=state.restarts + 1,
        )

    def observe(
        self, task: Task, state: GrowingState, points: Array, reply: Reply, slots: Array | None = None
    ) -> GrowingState:
        return _challenge(super().observe(task, state, points, reply, slots), Population(points, reply.score))

    def summary(self, task: Task, state: GrowingState) -> Summary:
        """It never converges, since it restarts itself."""

        def details() -> Details:
            return {"restarts": state.restarts, "population_size": self.rates(task, state).size.astype(jnp.int32)}

        return super().summary(task, state).replace(converged=False, optimum=state.finished, details=details)


def _challenge(state: GrowingState, candidates: Population) -> GrowingState:
    best = candidates.best()
    return state.replace(champion=select(best.score.beats(state.champion.score), best, state.champion))
