"""Global searches along each axis, for objectives that are a sum of one term for each variable."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core import random
from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_size
from memejax.core.outcome import Score, worst
from memejax.core.plan import Reply, Request
from memejax.core.population import Population
from memejax.core.pytree import Struct, learned, repeat, select, static, take
from memejax.core.summary import Summary
from memejax.core.task import Task
from memejax.spaces.domain import Domain

_BATCH_SIZE = 8
# This many points of a batch are vertices of parabolas. The others halve intervals.
_NUM_VERTICES = 2
# The gain that is looked for, as a share of the median height in the first sweep.
_LEAST_GAIN = 1e-4
# Sums that differ by fewer rounding errors than this count as equal.
_ROUNDING_ERRORS = 64
_MAX_VISITS = 2**30


class AxisState(Struct):
    """The best point, and what is known along each axis through it.

    Attributes:
        places: The coordinates that were tried, [variables, trials], in the order of arrival.
        heights: By how much the value at each of them is above the best point's.
        visits: How many batches have been asked for since the test, or -1 before it.
        additive: Whether the objective has passed the test.
    """

    population: Population = learned("population")
    places: Array
    heights: Array
    visits: Array
    additive: Array


class AxisSearch(Algorithm[AxisState]):
    """Tests with 8 evaluations whether the objective is additive, and has converged at once if it is not.

    Otherwise it visits each variable in turn with 8 points. Six split the intervals in which a new best is easiest to
    imagine (STEP: Swarzberg, Seront and Bersini 1994), and two are the vertices of the most promising parabolas.

    Args:
        sweeps: How often each variable is visited before it has converged.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.rastrigin, [(-5, 5)] * 3)
        >>> algorithm = mj.AxisSearch(sweeps=8)
        >>> state, history = mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 25)
        >>> bool(algorithm.summary(problem.task, state.search).converged)  # after the test and 3 * 8 visits
        True
    """

    sweeps: int = static(default=32)

    def __post_init__(self) -> None:
        require_size("sweeps", self.sweeps)

    def init(self, task: Task, key: Array, start: Array) -> AxisState:
        places = jnp.repeat(start[:, None], _BATCH_SIZE * self.sweeps + 1, axis=1)
        return AxisState(
            population=Population(start[None], task.unheard(1)),
            places=places,
            heights=jnp.zeros_like(places),
            visits=jnp.int32(-1),
            additive=jnp.bool(False),
        )

    def _visit(self, task: Task, state: AxisState) -> tuple[Array, Array]:
        """The number of the sweep, and the variable that is due. Fixed variables are skipped."""
        num_free = jnp.maximum(task.domain.free.sum(dtype=jnp.int32), 1)
        sweep, turn = jnp.divmod(jnp.maximum(state.visits, 0), num_free)
        return sweep, (jnp.cumsum(task.domain.free) > turn).argmax()

    def ask(self, task: Task, state: AxisState, key: Array) -> Request:
        domain = task.domain
        point = state.population.points[0]
        sweep, variable = self._visit(task, state)
        low, high, places, heights = take((domain.home_lower, domain.home_upper, state.places, state.heights), variable)
        evenly_spaced = low + (high - low) * jnp.linspace(0, 1, _BATCH_SIZE)
        along = jnp.where(sweep == 0, evenly_spaced, _next_places(places, heights))
        line = jnp.where(jnp.arange(domain.size)[None] == variable, along[:, None], point[None])
        test = _test_points(domain, point, key)
        return Request(domain.clip(jnp.where(state.visits < 0, test, line)))

    def tell(self, task: Task, state: AxisState, request: Request, reply: Reply, key: Array) -> AxisState:
        score = reply.score
        old_best = take(state.population, 0)
        best = old_best.or_better(task.domain, Population(request.points, score).best())

        # The batch was either the test or a visit. Both outcomes are worked out, and one is selected.
        additive = _passes_test(score) & (not task.constrained)
        tested = self.init(task, key, best.points).replace(population=repeat(best, 1), additive=additive)

        sweep, variable = self._visit(task, state)
        first = 1 + _BATCH_SIZE * jnp.minimum(sweep, self.sweeps - 1)
        gain = old_best.score.value - best.score.value
        old_heights = jnp.minimum(take(state.heights, variable) + gain, worst())
        new_heights = jnp.clip(score.value - best.score.value, 0, worst())
        places = lax.dynamic_update_slice(take(state.places, variable), request.points[:, variable], (first,))
        heights = lax.dynamic_update_slice(old_heights, new_heights, (first,))
        visited = state.replace(
            population=repeat(best, 1),
            places=state.places.at[variable].set(places),
            heights=state.heights.at[variable].set(heights),
        )
        return select(state.visits < 0, tested, visited).replace(visits=jnp.minimum(state.visits + 1, _MAX_VISITS))

    def observe(
        self, task: Task, state: AxisState, points: Array, reply: Reply, slots: Array | None = None
    ) -> AxisState:
        """Outside points count only before the test, since the heights hold for the search's own best point alone."""
        return select(state.visits < 0, super().observe(task, state, points, reply, slots), state)

    def summary(self, task: Task, state: AxisState) -> Summary:
        def has_converged() -> Array:
            return (state.visits >= 0) & (~state.additive | (self._visit(task, state)[0] >= self.sweeps))

        def optimum() -> Population:
            return take(state.population, 0).only(has_converged() & state.additive)

        return Summary(task, state.population, converged=has_converged, optimum=optimum)


def _test_points(domain: Domain, point: Array, key: Array) -> Array:
    """Four pairs, each made by exchanging some variables between `point` and a random point.

    If the objective is additive, the two values of every pair have the same sum.
    """
    mask_key, point_key = random.split(key)
    index = np.arange(domain.size)
    at_random = random.uniform(mask_key, index.shape) < 0.5
    masks = jnp.stack([index < 0, index % 2 == 0, index < domain.size // 2, at_random])
    other = domain.sample(point_key, 1)
    return jnp.vstack([jnp.where(masks, other, point[None]), jnp.where(masks, point[None], other)])


def _passes_test(score: Score) -> Array:
    values = jnp.where(score.failed, 0, score.value)
    sums = values.reshape(2, -1).sum(axis=0)
    rounding = _ROUNDING_ERRORS * jnp.finfo(values.dtype).eps * jnp.abs(values).sum()
    return (jnp.ptp(sums) <= rounding) & ~score.failed.any()


def _next_places(places: Array, heights: Array) -> Array:
    """A batch of coordinates to try along one axis."""
    # Only a gain of this size is looked for, or else the best point's own neighbourhood would take every split.
    wanted = _LEAST_GAIN * jnp.median(heights[1 : 1 + _BATCH_SIZE])
    places, heights = lax.sort((places, heights), num_keys=1)
    # Rows that are not used yet repeat the first place. Each run of equal places counts once, as its first.
    is_new = jnp.append(True, places[1:] > places[:-1])
    order = jnp.flatnonzero(is_new, size=len(places), fill_value=len(places) - 1)
    places, heights = take((places, heights), order)
    widths = jnp.diff(places)
    roots = jnp.sqrt(heights + wanted)
    ease = jnp.where(widths > 0, widths / (roots[1:] + roots[:-1] + jnp.finfo(roots.dtype).tiny ** 0.25), -1)
    # The two intervals beside the best point are halved in any case, since a parabola is slow at a kink.
    is_beside = jnp.abs(jnp.arange(len(widths)) + 0.5 - heights.argmin()) < 1
    ease = jnp.where(is_beside & (widths > jnp.finfo(widths.dtype).eps ** 0.75), jnp.inf, ease)
    middles = take(places[:-1] + widths / 2, lax.top_k(ease.astype(jnp.float32), _BATCH_SIZE - _NUM_VERTICES)[1])

    # A parabola goes through each three neighbouring places. Those with the lowest vertices are tried.
    slopes = jnp.diff(heights) / widths
    bends = jnp.diff(slopes) / (widths[1:] + widths[:-1])
    moves = -(slopes[:-1] + bends * widths[:-1]) / (2 * bends)
    is_dip = (slopes[:-1] < 0) & (slopes[1:] > 0) & jnp.isfinite(moves) & (moves != 0)
    depths = jnp.where(is_dip, bends * moves**2 - heights[1:-1], -jnp.inf)
    chosen = lax.top_k(depths.astype(jnp.float32), _NUM_VERTICES)[1]
    fallbacks = (middles[:_NUM_VERTICES] + middles[-_NUM_VERTICES:]) / 2
    vertices = jnp.where(take(is_dip, chosen), take(places[1:-1] + moves, chosen), fallbacks)
    return jnp.append(middles, vertices)
