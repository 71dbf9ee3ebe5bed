"""Global searches along each axis, for objectives that are a sum of one term for each variable."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core import random
from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_size
from memejax.core.outcome import worst
from memejax.core.plan import Reply, Request
from memejax.core.population import Population
from memejax.core.pytree import Struct, learned, repeat, select, static, take
from memejax.core.summary import Summary
from memejax.core.task import Task

_WIDTH, _VERTICES, _LEAST_GAIN = 8, 2, 1e-4


class AxisState(Struct):
    """For each variable, the `places` tried and their `heights` above the best point, in the order of arrival.

    Attributes:
        visits: How many batches have been asked for since the test, or -1 before it.
        additive: The objective has passed the test.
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
    """

    sweeps: int = static(default=32)

    def __post_init__(self) -> None:
        require_size("sweeps", self.sweeps)

    def init(self, task: Task, key: Array, start: Array) -> AxisState:
        places = jnp.repeat(start[:, None], _WIDTH * self.sweeps + 1, axis=1)
        return AxisState(
            Population(start[None], task.unheard(1)), places, jnp.zeros_like(places), jnp.int32(-1), jnp.bool(False)
        )

    def _visit(self, task: Task, state: AxisState) -> tuple[Array, Array]:
        """The sweep, and the variable."""
        sweep, turn = jnp.divmod(jnp.maximum(state.visits, 0), jnp.maximum(task.domain.free.sum(dtype=jnp.int32), 1))
        return sweep, (jnp.cumsum(task.domain.free) > turn).argmax()

    def ask(self, task: Task, state: AxisState, key: Array) -> Request:
        domain, point, (sweep, variable) = task.domain, state.population.points[0], self._visit(task, state)
        low, high, places, heights = take((domain.home_lower, domain.home_upper, state.places, state.heights), variable)
        spread = low + (high - low) * jnp.linspace(0, 1, _WIDTH)
        along = jnp.where(sweep == 0, spread, _next_places(places, heights))
        line = jnp.where(jnp.arange(domain.size)[None] == variable, along[:, None], point[None])
        # Exchanging some variables between two points leaves the sum of an additive objective's values as it was.
        index, (mask_key, point_key) = np.arange(domain.size), random.split(key)
        masks = jnp.stack(
            [index < 0, index % 2 == 0, index < domain.size // 2, random.uniform(mask_key, index.shape) < 0.5]
        )
        other = domain.sample(point_key, 1)
        test = jnp.vstack([jnp.where(masks, other, point[None]), jnp.where(masks, point[None], other)])
        return Request(domain.clip(jnp.where(state.visits < 0, test, line)))

    def tell(self, task: Task, state: AxisState, request: Request, reply: Reply, key: Array) -> AxisState:
        score, held, (sweep, variable) = reply.score, take(state.population, 0), self._visit(task, state)
        best = held.or_better(task.domain, Population(request.points, score).best())
        values = jnp.where(score.failed, 0, score.value)
        sums, rounding = values.reshape(2, -1).sum(axis=0), 64 * jnp.finfo(values.dtype).eps * jnp.abs(values).sum()
        additive = (jnp.ptp(sums) <= rounding) & ~score.failed.any() & (not task.constrained)
        tested = self.init(task, key, best.points).replace(population=repeat(best, 1), additive=additive)

        first = 1 + _WIDTH * jnp.minimum(sweep, self.sweeps - 1)
        tried = request.points[:, variable], jnp.clip(score.value - best.score.value, 0, worst())
        old = (
            take(state.places, variable),
            jnp.minimum(take(state.heights, variable) + (held.score.value - best.score.value), worst()),
        )
        places, heights = (lax.dynamic_update_slice(*pair, (first,)) for pair in zip(old, tried, strict=True))
        scanned = state.replace(
            population=repeat(best, 1),
            places=state.places.at[variable].set(places),
            heights=state.heights.at[variable].set(heights),
        )
        return select(state.visits < 0, tested, scanned).replace(visits=jnp.minimum(state.visits + 1, 2**30))

    def observe(
        self, task: Task, state: AxisState, points: Array, reply: Reply, slots: Array | None = None
    ) -> AxisState:
        """Only before the test, since the heights hold for its own best point alone."""
        return select(state.visits < 0, super().observe(task, state, points, reply, slots), state)

    def summary(self, task: Task, state: AxisState) -> Summary:
        def has_converged() -> Array:
            return (state.visits >= 0) & (~state.additive | (self._visit(task, state)[0] >= self.sweeps))

        def optimum() -> Population:
            return take(state.population, 0).only(has_converged() & state.additive)

        return Summary(task, state.population, converged=has_converged, optimum=optimum)


def _next_places(places: Array, heights: Array) -> Array:
    # Only a gain of this size is looked for, or else the best point's own neighbourhood would take every split.
    wanted = _LEAST_GAIN * jnp.median(heights[1 : 1 + _WIDTH])
    places, heights = lax.sort((places, heights), num_keys=1)
    # Rows that are not used yet repeat the first place. Each run of equal places counts once, as its first.
    is_new = jnp.append(True, places[1:] > places[:-1])
    order = jnp.flatnonzero(is_new, size=len(places), fill_value=len(places) - 1)
    places, heights = take((places, heights), order)
    widths, roots = jnp.diff(places), jnp.sqrt(heights + wanted)
    ease = jnp.where(widths > 0, widths / (roots[1:] + roots[:-1] + jnp.finfo(roots.dtype).tiny ** 0.25), -1)
    # The two intervals beside the best point are halved in any case, since a parabola is slow at a kink.
    is_beside = jnp.abs(jnp.arange(len(widths)) + 0.5 - heights.argmin()) < 1
    ease = jnp.where(is_beside & (widths > jnp.finfo(widths.dtype).eps ** 0.75), jnp.inf, ease)
    middles = take(places[:-1] + widths / 2, lax.top_k(ease.astype(jnp.float32), _WIDTH - _VERTICES)[1])

    slopes = jnp.diff(heights) / widths
    bends = jnp.diff(slopes) / (widths[1:] + widths[:-1])
    moves = -(slopes[:-1] + bends * widths[:-1]) / (2 * bends)
    is_dip = (slopes[:-1] < 0) & (slopes[1:] > 0) & jnp.isfinite(moves) & (moves != 0)
    depths = jnp.where(is_dip, bends * moves**2 - heights[1:-1], -jnp.inf)
    chosen = lax.top_k(depths.astype(jnp.float32), _VERTICES)[1]
    vertices = jnp.where(
        take(is_dip, chosen), take(places[1:-1] + moves, chosen), (middles[:_VERTICES] + middles[-_VERTICES:]) / 2
    )
    return jnp.append(middles, vertices)
