"""An evolution strategy that estimates a gradient, for very many parameters."""

__lazy_modules__ = ["optax"]

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from memejax.core import random
from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_range, require_size
from memejax.core.outcome import Score
from memejax.core.plan import Loop, Plan, Reply, Request, Update
from memejax.core.population import Population
from memejax.core.pytree import Struct, learned, repeat, select, static, take
from memejax.core.summary import Details, Summary
from memejax.core.task import Task
from memejax.evolvers.stagnation import is_point
from memejax.spaces.domain import Domain

# How many numbers one batch of points holds by default: what stays in a CPU's cache, or fills an accelerator.
_CPU_BATCH_NUMBERS = 2**19
_ACCELERATOR_BATCH_NUMBERS = 2**24
# The default optimiser's learning rate, as a share of sigma.
_LEARNING_SHARE = 0.25
# The most that the logarithm of the scale changes in a generation.
_ADAPTATION_RATE = 0.4
_MIN_SCALE = 1e-15
_MAX_SCALE = 100.0
# A bounded variable's steps grow with the scale only up to this factor.
_MAX_BOUNDED_STEP_SCALE = 4
# The narrowest noise of a discrete variable, as a share of the distance between its values.
_MIN_CELL_SHARE = 0.3
# Sums of up to this many rows are written out, so that they fuse into one pass with their noise.
_MAX_FUSED_ROWS = 4


# A field that named optax itself, even in quotes, would import it with this module.
type _Optimiser = optax.GradientTransformation
type _OptimiserState = optax.OptState


class ESState(Struct):
    """The distribution, and the scores of this generation so far.

    Attributes:
        scale: What multiplies both `sigma` and the optimiser's steps.
        last_step: The optimiser's last update.
        seeds: For each pair, the two words that its noise is made from.
        score: [pairs, 2], for the mean plus the noise and minus it.
        filled: How many pairs were asked for.
        population: The best point of the last generation.
    """

    mean: Array = learned("mean", "point")
    optimiser: _OptimiserState = learned("optimiser")
    scale: Array = learned("scale")
    last_step: Array = learned("last_step")
    seeds: Array
    score: Score
    filled: Array
    population: Population = learned("population")


class ES(Algorithm[ESState]):
    """Follows a gradient that it estimates from mirrored samples (Salimans, Ho, Chen, Sidor and Sutskever 2017).

    With u the samples' ranks, scaled to [-1/2, 1/2], the optimiser gets the gradient
    `sum((u(m + sigma e_i) - u(m - sigma e_i)) * e_i) / (population_size * sigma)`. Points are asked for in batches and
    each e_i is made again from its seed, so memory does not grow with population times parameters.

    Args:
        population_size: Even, and at least 2. None is about 4 + 6 ln(n) for n variables.
        sigma: The noise's standard deviation: a share of the range, or for an unbounded variable in its own units.
        optimizer: Any optax optimiser, whose steps are in the same units. None is Adam at a quarter of `sigma`.
        adapt: Widen the noise and the steps while gradients agree with the last step, and narrow them while not. By
            default only with the default optimiser.
        batch_size: The most points that are held at once. None suits the device.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 20)
        >>> algorithm = mj.ES(population_size=32)
        >>> state, history = mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 100)
        >>> bool(history.best[-1] < history.best[0] / 10)
        True
    """

    population_size: int | None = static(default=None)
    sigma: float | Array = 0.1
    optimizer: _Optimiser | None = static(default=None)
    adapt: bool | None = static(default=None)
    batch_size: int | None = static(default=None)

    def __post_init__(self) -> None:
        require_size("population_size", self.population_size, 2)
        if (self.population_size or 0) % 2:
            raise ValueError(f"population_size must be even and at least 2, not {self.population_size}")
        require_size("batch_size", self.batch_size, 2)
        require_range("sigma", self.sigma, 1e-30)
        if self.optimizer is not None and not hasattr(self.optimizer, "update"):
            raise TypeError(f"optimizer must be an optax optimiser such as optax.adam(0.01), not {self.optimizer!r}")

    def size(self, task: Task) -> int:
        """How many points a generation has."""
        return 2 * self._pairs(task)

    def _pairs(self, task: Task) -> int:
        return self.population_size // 2 if self.population_size else 2 + round(3 * math.log(1 + task.domain.size))

    def _pairs_at_once(self, task: Task) -> int:
        """The size of a batch, such that the batches of a generation are as equal as they can be."""
        devices = 1 if task.mesh is None else task.mesh.size
        numbers = _CPU_BATCH_NUMBERS if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_NUMBERS
        max_points = self.batch_size or devices * max(numbers // task.domain.size, 2)
        num_batches = math.ceil(self._pairs(task) / (max_points // 2))
        return math.ceil(self._pairs(task) / num_batches)

    def _num_batches(self, task: Task) -> int:
        return math.ceil(self._pairs(task) / self._pairs_at_once(task))

    @property
    def _optimiser(self) -> _Optimiser:
        return self.optimizer or optax.adam(_LEARNING_SHARE * self.sigma, b1=0.8, b2=0.99)

    def init(self, task: Task, key: Array, start: Array) -> ESState:
        pairs = self._pairs(task)
        zeros = jnp.zeros_like(start)
        return ESState(
            mean=start,
            optimiser=self._optimiser.init(zeros),
            scale=jnp.ones(()),
            last_step=zeros,
            seeds=random.bits(key, (pairs, 2)),
            score=task.unheard(pairs, 2),
            filled=jnp.int32(0),
            population=Population(start[None], task.unheard(1)),
        )

    def _widths(self, domain: Domain, state: ESState) -> Array:
        widths = jnp.minimum(self.sigma * state.scale * _units(domain), (domain.upper - domain.lower) / 3)
        return jnp.maximum(widths, jnp.where(domain.free, _MIN_CELL_SHARE * domain.cells_at(lambda: state.mean), 0))

    def _batch(self, task: Task, first: Array) -> tuple[Array, Array]:
        """The pairs of a batch, and which of them exist."""
        pairs = first + jnp.arange(self._pairs_at_once(task), dtype=jnp.int32)
        return jnp.minimum(pairs, self._pairs(task) - 1), pairs < self._pairs(task)

    def plan(self, task: Task) -> Plan:
        pairs = self._pairs(task)
        batches = self._num_batches(task)
        ticks = super().plan(task)
        sampling = ticks if batches == 1 else (Loop(lambda state: state.filled < pairs, ticks, batches),)
        return (*sampling, Update(functools.partial(self._learn, task)))

    def ask(self, task: Task, state: ESState, key: Array) -> Request:
        domain = task.domain
        pairs, live = self._batch(task, state.filled)
        noise = _noise(take(state.seeds, pairs), domain.size)
        moves = lax.optimization_barrier(noise * self._widths(domain, state)[None])
        signs = np.array([1, -1], np.float32)
        points = state.mean[None, None] + signs[None, :, None] * moves[:, None]
        all_batches_full = self._pairs(task) % len(pairs) == 0
        return Request(domain.clip(points.reshape(-1, domain.size)), None if all_batches_full else jnp.repeat(live, 2))

    def tell(self, task: Task, state: ESState, request: Request, reply: Reply, key: Array) -> ESState:
        places = state.filled + jnp.arange(self._pairs_at_once(task), dtype=jnp.int32)
        score = jax.tree.map(
            lambda whole, part: whole.at[places].set(part.reshape(-1, 2), mode="drop"), state.score, reply.score
        )
        return state.replace(score=score, filled=state.filled + len(places))

    def _learn(self, task: Task, state: ESState, key: Array) -> ESState:
        """The update at the end of a generation."""
        domain = task.domain
        pairs = self._pairs(task)
        score = jax.tree.map(jnp.ravel, state.score)
        ranks = score.ranks().reshape(pairs, 2)
        plus = jax.tree.map(lambda leaf: leaf[:, 0], state.score)
        minus = jax.tree.map(lambda leaf: leaf[:, 1], state.score)
        # Ranks would break a tie by position, which on a plateau is a gradient of pure noise.
        differs = plus.beats(minus) | minus.beats(plus)
        weights = jnp.where(differs, ranks[:, 0] - ranks[:, 1], 0) / (2 * pairs - 1)

        gradient = self._weighted_noise(task, state, weights) / (2 * pairs * self.sigma)
        units = _units(domain)
        step, optimiser = self._optimiser.update(gradient, state.optimiser, state.mean / units)
        scale = self._next_scale(state, gradient, weights)
        step_scale = jnp.minimum(scale, jnp.where(units == 1, _MAX_BOUNDED_STEP_SCALE, jnp.inf))
        mean = domain.clip(state.mean + step_scale * units * step)

        best = self._best_sample(domain, state, score)
        # With no finite value there is no gradient, so it walks at random.
        all_failed = score.failed.all()
        mean = select(all_failed & state.population.score.failed[0], best.points, mean)
        return ESState(
            mean=mean,
            optimiser=optimiser,
            scale=scale,
            last_step=jnp.where(mean == state.mean, 0, step),
            seeds=random.bits(key, (pairs, 2)),
            score=task.unheard(pairs, 2),
            filled=jnp.int32(0),
            population=select(all_failed, state.population, repeat(best, 1)),
        )

    def _weighted_noise(self, task: Task, state: ESState, weights: Array) -> Array:
        """The sum of each pair's noise times its weight. The noise is made again, a batch at a time."""
        at_once = self._pairs_at_once(task)

        def add(batch: Array, total: Array) -> Array:
            pairs, live = self._batch(task, batch * at_once)
            terms = (take(weights, pairs) * live)[:, None] * _noise(take(state.seeds, pairs), task.domain.size)
            return total + (sum(terms) if at_once <= _MAX_FUSED_ROWS else terms.sum(axis=0))

        return lax.fori_loop(jnp.int32(0), jnp.int32(self._num_batches(task)), add, jnp.zeros_like(state.mean))

    def _next_scale(self, state: ESState, gradient: Array, weights: Array) -> Array:
        """It grows with the cosine between the last step and the way downhill, and slowly on a plateau."""
        adapts = self.optimizer is None if self.adapt is None else self.adapt
        if not adapts:
            return state.scale
        lengths = jnp.linalg.norm(gradient) * jnp.linalg.norm(state.last_step)
        cosine = -(gradient * state.last_step).sum() / lengths
        on_plateau = (weights == 0).all()
        agreement = jnp.where(lengths > 0, cosine, on_plateau / 4)
        return jnp.clip(state.scale * jnp.exp(_ADAPTATION_RATE * agreement), _MIN_SCALE, _MAX_SCALE)

    def _best_sample(self, domain: Domain, state: ESState, score: Score) -> Population:
        """The best point of the generation, made again from its seed."""
        row = score.argbest()
        sign = 1 - 2 * (row % 2)
        noise = _noise(take(state.seeds, row // 2)[None], domain.size)[0]
        move = sign * self._widths(domain, state) * noise
        return Population(domain.clip(state.mean + move), take(score, row))

    def observe(self, task: Task, state: ESState, points: Array, reply: Reply, slots: Array | None = None) -> ESState:
        """A newcomer that beats the last generation becomes the mean."""
        best = Population(points, reply.score).best()
        moved = state.replace(mean=best.points, population=repeat(best, 1))
        return select(best.score.beats(take(state.population.score, 0)), moved, state)

    def summary(self, task: Task, state: ESState) -> Summary:
        def has_converged() -> Array:
            return (is_point(self._widths(task.domain, state), state.mean) | ~task.domain.free).all()

        def details() -> Details:
            return {"sigma": self.sigma * state.scale}

        return Summary(
            task,
            state.population,
            converged=has_converged,
            recommendation=lambda: Population(state.mean, take(state.population.score, 0)),
            radius=lambda: self._widths(task.domain, state).mean(),
            details=details,
        )


def _units(domain: Domain) -> Array:
    """The length in coordinates of a range, or of 1 where there is no range, so that all weights move alike."""
    return jnp.where(domain.upper - domain.lower > 2, 1 / domain.unit, 1)


def _noise(seeds: Array, size: int) -> Array:
    return jax.vmap(lambda words: random.to_normal(random.bits(random.from_words(words), (size,))))(seeds)
