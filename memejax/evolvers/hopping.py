"""Basin hopping: one parent, Gaussian jumps whose width adapts, and Metropolis acceptance."""

import math

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_range, require_size
from memejax.core.outcome import Score, worst
from memejax.core.plan import Reply, Request
from memejax.core.population import Population
from memejax.core.pytree import Struct, learned, repeat, rows, select, static, take
from memejax.core.task import Task

# Results within this share of the typical change count as the same minimum.
_RESOLUTION = 0.01
# So do results within this many rounding errors of each other.
_ROUNDING_ERRORS = 16
# And so do results that are nearer to the parent than this share of a typical jump.
_SAME_PLACE_SHARE = 0.02
# How far one result moves the logarithms of the width and of the typical change.
_WIDTH_RATE = 0.1
_MEDIAN_RATE = 0.1
# A batch of more results than this counts as only this many, so that large batches do not overshoot.
_MAX_BATCH_WEIGHT = 8
_ONE_FIFTH = 0.2
# Counters stop or wrap here, well within int32.
_MAX_COUNT = 2**30


class HoppingState(Struct):
    """One walk from minimum to minimum.

    Attributes:
        population: The parent, or the walk's start while it has none.
        record: The best score of this walk.
        width: The standard deviation of a jump.
        results_since_gain: How many results there have been since the record clearly improved.
        change: The running median of the change in score between different minima; 0 until one is seen.
        walk: How many restarts there have been. Results from an earlier walk are ignored.
        results: How many results this walk has had.
    """

    population: Population = learned("population")
    record: Score = learned("record")
    width: Array = learned("width")
    change: Array = learned("change")
    results_since_gain: Array
    walk: Array = learned("walk")
    results: Array = learned("results")


class Hopping(Algorithm[HoppingState]):
    """Basin hopping (Wales and Doye 1997) that tunes itself. Use it inside `Memetic`.

    Each local search starts from a Gaussian mutation of one shared parent. The result replaces the parent with
    probability `exp(-loss / T)`, where T is `temperature` times the running median change between minima.
    Without memes it keeps only the mutations that gain, which makes it a (1+lambda) evolution strategy that restarts.

    Args:
        population_size: How many mutations are tried at once. More suit a GPU, but need more evaluations.
        width: The first standard deviation of a mutation, as a share of each range.
        return_rate: The width adapts so that this share of the searches comes back to the parent's minimum.
        temperature: See above. 0 accepts only gains.
        restart_after: Start a new walk from a random point after this many results with no gain.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 2)
        >>> algorithm = mj.Hopping(width=0.2)  # mj.Memetic(algorithm) would add the local searches
        >>> state, history = mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 100)
        >>> bool(state.best.value < 0.01)
        True
    """

    searches_any_space = True

    population_size: int = static(default=4)
    width: float = 0.1
    return_rate: float = 0.25
    temperature: float = 0.2
    restart_after: int = 150

    def __post_init__(self) -> None:
        require_size("population_size", self.population_size)
        require_range("width", self.width, 1e-12)
        require_range("return_rate", self.return_rate, 0.01, 0.99)
        require_range("temperature", self.temperature)
        require_range("restart_after", self.restart_after, 1)

    def init(self, task: Task, key: Array, start: Array) -> HoppingState:
        return HoppingState(
            population=Population(repeat(start, 1), task.unheard(1)),
            record=task.unheard(),
            width=jnp.asarray(self.width, float),
            change=jnp.zeros((), float),
            results_since_gain=jnp.int32(0),
            walk=jnp.int32(0),
            results=jnp.int32(0),
        )

    def jumps(self, task: Task, state: HoppingState, key: Array, count: int) -> Array:
        """`count` mutations of the parent."""
        domain = task.domain
        parent = state.population
        home_key = random.split(key)[1]
        points = domain.mutate(key, jnp.broadcast_to(parent.points, (count, domain.size)), state.width)
        points = select(parent.score.failed[0], domain.sample(home_key, count), points)
        # A new walk tries its start itself.
        is_start = (state.results == 0) & (jnp.arange(count) == 0)
        return select(is_start, parent.points, points)

    def _judge(self, task: Task, state: HoppingState, found: Population, valid: Array, key: Array) -> HoppingState:
        """Take in results, of which the best may become the parent."""
        accept_key, restart_key = random.split(key)
        parent = take(state.population, 0)
        found = found.only(valid)
        loss = jnp.abs(parent.score.gain_over(found.score))
        distinct = valid & ~found.score.failed & ~parent.score.failed & (loss > self.resolution(state))
        change = _track_median(state.change, loss, distinct)

        top = found.best()
        allowance = -self.temperature * state.change * jnp.log(random.uniform(accept_key))
        keeps_feasible = top.score.feasible | ~parent.score.feasible
        accepted = ~top.score.failed & keeps_feasible & (parent.score.gain_over(top.score) <= allowance)
        gained = top.score.gain_over(state.record) > self.resolution(state)
        count = valid.sum(dtype=jnp.int32)
        state = state.replace(
            population=repeat(select(accepted, top, parent), 1),
            record=select(top.score.beats(state.record), top.score, state.record),
            change=jnp.minimum(change, worst() / 1e3),
            results_since_gain=jnp.where(gained, 0, state.results_since_gain + count),
            results=jnp.minimum(state.results + count, _MAX_COUNT),
        )
        fresh = self.init(task, key, task.domain.sample(restart_key, 1)[0])
        fresh = fresh.replace(walk=(state.walk + 1) % _MAX_COUNT, width=jnp.maximum(state.width, self.width / 4))
        max_results = self.restart_after * max(1, self.population_size // _MAX_BATCH_WEIGHT)
        return select(state.results_since_gain >= max_results, fresh, state)

    def resolution(self, state: HoppingState) -> Array:
        """The difference in score below which two minima count as the same."""
        parent = take(state.population.score, 0)
        magnitude = jnp.where(parent.failed, 0, jnp.abs(parent.value))
        rounding = _ROUNDING_ERRORS * jnp.finfo(state.change.dtype).eps * magnitude
        return jnp.maximum(_RESOLUTION * state.change, rounding)

    def _adapt_width(self, state: HoppingState, valid: Array, too_short: Array, rate: float) -> HoppingState:
        """Adapt the width so that the share `rate` of the jumps is `too_short`."""
        valid &= ~state.population.score.failed[0]
        push = _batch_sum(too_short - rate, valid)
        extent = jnp.maximum(1, jnp.abs(state.population.points).max())
        least = float(jnp.finfo(state.width.dtype).eps) ** 2
        return state.replace(width=jnp.clip(state.width * jnp.exp(_WIDTH_RATE * push), least, extent))

    def ask(self, task: Task, state: HoppingState, key: Array) -> Request:
        return Request(self.jumps(task, state, key, self.population_size))

    def tell(self, task: Task, state: HoppingState, request: Request, reply: Reply, key: Array) -> HoppingState:
        # With no local search nothing comes back to the parent, so the one-fifth rule sets the width.
        no_worse = ~take(state.population.score, 0).beats(reply.score)
        state = self._adapt_width(state, reply.heard, no_worse, _ONE_FIFTH)
        # Nor are there basins to climb out of: with no typical change, only gains are accepted.
        state = state if task.noisy else state.replace(change=jnp.zeros_like(state.change))
        return self._judge(task, state, Population(request.points, reply.score), reply.heard, key)

    def rescore(self, task: Task, state: HoppingState, score: Score) -> HoppingState:
        return super().rescore(task, state.replace(record=take(score, 0)), score)

    def after_descents(
        self, task: Task, state: HoppingState, found: Population, valid: Array, key: Array
    ) -> HoppingState:
        """Take in the minima that local searches reached from its `jumps`, in the rows that are `valid`."""
        parent = take(state.population, 0)
        same_score = jnp.abs(parent.score.gain_over(found.score)) <= 2 * self.resolution(state)
        distance = jnp.linalg.norm(found.points - parent.points[None], axis=1)
        same_place = distance < _SAME_PLACE_SHARE * state.width * math.sqrt(task.domain.size)
        state = self._adapt_width(state, valid, same_score | same_place, self.return_rate)
        found = select(same_place & ~found.score.beats(parent.score), repeat(parent, rows(found)), found)
        return self._judge(task, state, found, valid, key)


def _batch_sum(terms: Array, valid: Array) -> Array:
    """The sum of the valid terms, scaled down if there are more than `_MAX_BATCH_WEIGHT`."""
    return jnp.where(valid, terms, 0).sum() / jnp.maximum(valid.sum() / _MAX_BATCH_WEIGHT, 1)


def _track_median(median: Array, samples: Array, valid: Array) -> Array:
    """A running median after more samples. One that is still 0 starts at the least of them."""
    # It takes a step of fixed size toward each sample, in logarithms so that scale does not matter.
    steps = _batch_sum(jnp.sign(samples - median), valid)
    first = jnp.where(valid.any(), jnp.where(valid, samples, worst()).min(), 0)
    return jnp.where(median > 0, median * jnp.exp(_MEDIAN_RATE * steps), first)
