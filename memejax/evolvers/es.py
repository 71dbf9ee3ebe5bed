"""An evolution strategy that estimates a gradient, for very many parameters."""

__lazy_modules__ = ["optax"]

import functools
import math
from typing import Any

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
from memejax.core.summary import Summary
from memejax.core.task import Task
from memejax.evolvers.stagnation import is_point
from memejax.spaces.domain import Domain

# How many numbers one batch of points holds by default: what stays in a CPU's cache, or fills an accelerator.
_BATCH_NUMBERS = {True: 2**19, False: 2**24}
_LEARNING_SHARE = 0.25
_ADAPTATION = 0.4
_MOST_SCALE = 100.0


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
    optimiser: Any = learned("optimiser")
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
    """

    population_size: int | None = static(default=None)
    sigma: Any = 0.1
    optimizer: Any = static(default=None)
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
        devices = 1 if task.mesh is None else task.mesh.size
        points = self.batch_size or devices * max(_BATCH_NUMBERS[jax.default_backend() == "cpu"] // task.domain.size, 2)
        return math.ceil(self._pairs(task) / math.ceil(self._pairs(task) / (points // 2)))

    @property
    def _optimiser(self) -> Any:
        return self.optimizer or optax.adam(_LEARNING_SHARE * self.sigma, b1=0.8, b2=0.99)

    def init(self, task: Task, key: Array, start: Array) -> ESState:
        pairs, zeros = self._pairs(task), jnp.zeros_like(start)
        optimiser, population = self._optimiser.init(zeros), Population(start[None], task.unheard(1))
        seeds, score = random.bits(key, (pairs, 2)), task.unheard(pairs, 2)
        return ESState(start, optimiser, jnp.ones(()), zeros, seeds, score, jnp.int32(0), population)

    def _widths(self, domain: Domain, state: ESState) -> Array:
        widths = jnp.minimum(self.sigma * state.scale * _units(domain), (domain.upper - domain.lower) / 3)
        return jnp.maximum(widths, jnp.where(domain.free, 0.3 * domain.cells_at(lambda: state.mean), 0))

    def _batch(self, task: Task, first: Array) -> tuple[Array, Array]:
        """The pairs of a batch, and which of them exist."""
        pairs = first + jnp.arange(self._pairs_at_once(task), dtype=jnp.int32)
        return jnp.minimum(pairs, self._pairs(task) - 1), pairs < self._pairs(task)

    def plan(self, task: Task) -> Plan:
        pairs, batches = self._pairs(task), -(-self._pairs(task) // self._pairs_at_once(task))
        ticks = super().plan(task)
        sampling = ticks if batches == 1 else (Loop(lambda state: state.filled < pairs, ticks, batches),)
        return (*sampling, Update(functools.partial(self._learn, task)))

    def ask(self, task: Task, state: ESState, key: Array) -> Request:
        domain, (pairs, live) = task.domain, self._batch(task, state.filled)
        moves = lax.optimization_barrier(
            _noise(take(state.seeds, pairs), domain.size) * self._widths(domain, state)[None]
        )
        points = state.mean[None, None] + np.array([1, -1], np.float32)[None, :, None] * moves[:, None]
        whole = self._pairs(task) % len(pairs) == 0
        return Request(domain.clip(points.reshape(-1, domain.size)), None if whole else jnp.repeat(live, 2))

    def tell(self, task: Task, state: ESState, request: Request, reply: Reply, key: Array) -> ESState:
        places = state.filled + jnp.arange(self._pairs_at_once(task), dtype=jnp.int32)
        score = jax.tree.map(
            lambda whole, part: whole.at[places].set(part.reshape(-1, 2), mode="drop"), state.score, reply.score
        )
        return state.replace(score=score, filled=state.filled + len(places))

    def _learn(self, task: Task, state: ESState, key: Array) -> ESState:
        domain, pairs, at_once = task.domain, self._pairs(task), self._pairs_at_once(task)
        score = jax.tree.map(jnp.ravel, state.score)
        ranks = score.ranks().reshape(pairs, 2)
        plus, minus = (jax.tree.map(lambda leaf, side=side: leaf[:, side], state.score) for side in (0, 1))
        # Ranks would break a tie by position, which on a plateau is a gradient of pure noise.
        pulls = jnp.where(plus.beats(minus) | minus.beats(plus), ranks[:, 0] - ranks[:, 1], 0) / (2 * pairs - 1)

        def add(batch: Array, total: Array) -> Array:
            own, live = self._batch(task, batch * at_once)
            terms = (take(pulls, own) * live)[:, None] * _noise(take(state.seeds, own), domain.size)
            # Written out, a few rows fuse into one pass with their noise.
            return total + (sum(terms) if at_once <= 4 else terms.sum(axis=0))

        total = lax.fori_loop(jnp.int32(0), jnp.int32(-(-pairs // at_once)), add, jnp.zeros_like(state.mean))
        gradient, units = total / (2 * pairs * self.sigma), _units(domain)
        step, optimiser = self._optimiser.update(gradient, state.optimiser, state.mean / units)
        blind = score.failed.all()
        scale = state.scale
        if self.optimizer is None if self.adapt is None else self.adapt:
            lengths = jnp.linalg.norm(gradient) * jnp.linalg.norm(state.last_step)
            agreement = jnp.where(lengths > 0, -(gradient * state.last_step).sum() / lengths, (pulls == 0).all() / 4)
            scale = jnp.clip(scale * jnp.exp(_ADAPTATION * agreement), 1e-15, _MOST_SCALE)
        winner = score.argbest()
        move = (
            (1 - 2 * (winner % 2))
            * self._widths(domain, state)
            * _noise(take(state.seeds, winner // 2)[None], domain.size)[0]
        )
        best = Population(domain.clip(state.mean + move), take(score, winner))
        mean = domain.clip(state.mean + jnp.minimum(scale, jnp.where(units == 1, 4, jnp.inf)) * units * step)
        # With no finite value there is no gradient, so it walks at random.
        mean = select(blind & state.population.score.failed[0], best.points, mean)
        population = select(blind, state.population, repeat(best, 1))
        seeds, last_step = random.bits(key, (pairs, 2)), jnp.where(mean == state.mean, 0, step)
        return ESState(mean, optimiser, scale, last_step, seeds, task.unheard(pairs, 2), jnp.int32(0), population)

    def observe(self, task: Task, state: ESState, points: Array, reply: Reply, slots: Array | None = None) -> ESState:
        """A newcomer that beats the last generation becomes the mean."""
        best = Population(points, reply.score).best()
        moved = state.replace(mean=best.points, population=repeat(best, 1))
        return select(best.score.beats(take(state.population.score, 0)), moved, state)

    def summary(self, task: Task, state: ESState) -> Summary:
        def has_converged() -> Array:
            return (is_point(self._widths(task.domain, state), state.mean) | ~task.domain.free).all()

        return Summary(
            task,
            state.population,
            converged=has_converged,
            recommendation=lambda: Population(state.mean, take(state.population.score, 0)),
            radius=lambda: self._widths(task.domain, state).mean(),
            details=lambda: {"sigma": self.sigma * state.scale},
        )


def _units(domain: Domain) -> Array:
    """The length in coordinates of a range, or of 1 where there is no range, so that all weights move alike."""
    return jnp.where(domain.upper - domain.lower > 2, 1 / domain.unit, 1)


def _noise(seeds: Array, size: int) -> Array:
    return jax.vmap(lambda words: random.to_normal(random.bits(random.from_words(words), (size,))))(seeds)
