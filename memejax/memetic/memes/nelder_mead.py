"""The Nelder-Mead simplex search, one point at a time."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core.outcome import worst
from memejax.core.pytree import Struct, select, take
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import epsilon, inward, next_in, one_hot, resolution, single_proposal, unknown_value
from memejax.spaces.domain import Domain

# What the trial is: a vertex whose value is not known, or a candidate to replace the worst one.
_VERTEX, _REFLECTION, _EXPANSION, _OUTSIDE, _INSIDE = range(5)
# A new simplex grows by this factor if the slope along an expansion changes by less than the tolerance.
_INFLATION = 30.0
_LINEAR_TOLERANCE = 0.1 / _INFLATION
# Values dimension as equal within this many value_tolerance errors.
_ROUNDING_ERRORS = 4
# A simplex that collapses within this many tolerances of where it last did has found nothing new.
_SAME_PLACE = 4


class SimplexState(Struct):
    """A vertex for each variable after the first. Those of variables that cannot move are never used.

    Attributes:
        pending: The vertices whose values are not known.
        slot: The vertex that the trial is for.
        move: What kind of trial it is.
        reflected: The last reflection.
        reflected_value: Its value.
        growing: The simplex has never had to contract, and may be far too small.
        collapse_point: The point at which it last collapsed.
        collapse_value: Its value.
    """

    vertices: Array
    values: Array
    pending: Array
    slot: Array
    move: Array
    trial: Array
    reflected: Array
    reflected_value: Array
    growing: Array
    collapse_point: Array
    collapse_value: Array
    done: Array


class NelderMead(Meme[SimplexState]):
    """The simplex search of Nelder and Mead (1965). It needs only the order of values, and suits few variables.

    In n dimensions it expands by `1 + 2/n`, contracts by `3/4 - 1/(2n)` and shrinks by `1 - 1/n` (Gao and Han 2012).
    A vertex beyond the bounds has the value of the nearest point inside, so a bound does not flatten the simplex.
    A new simplex across which the function is linear is inflated. One that collapses is built anew, until that brings
    nothing. Its time and memory for each step grow with the square of the dimension.

    Example:
        >>> import memejax as mj
        >>> meme = mj.memes.NelderMead()
        >>> algorithm = mj.Memetic(mj.Hopping(), memes=[meme])
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3, grad=False)
        >>> meme.applies(problem.task)
        True
        >>> meme.applies(mj.Problem(lambda bits: bits.sum(), mj.Bits(8)).task)
        False
    """

    def applies(self, task: Task) -> bool:
        return task.domain.has_smooth

    def window(self, task: Task) -> int:
        return 10 * task.domain.size + 10

    def init(self, task: Task, point: Array, radius: Array) -> SimplexState:
        vertices = _simplex(task.domain, point, radius)
        used = _used(task.domain)
        return SimplexState(
            vertices=vertices,
            values=jnp.full(len(used), worst(), float),
            pending=used,
            slot=jnp.int32(0),
            move=jnp.int32(_VERTEX),
            trial=point,
            reflected=point,
            reflected_value=unknown_value(),
            growing=jnp.bool(True),
            collapse_point=jnp.full_like(point, worst()),
            collapse_value=unknown_value(),
            done=jnp.bool(False),
        )

    def resume(self, task: Task, state: SimplexState, point: Array, radius: Array) -> SimplexState:
        """The simplex keeps its shape, and is carried along so that its best vertex is the point."""
        slot = lax.argmin(state.values, 0, np.int32)
        shift = point - task.domain.clip(take(state.vertices, slot))
        best = one_hot(slot, len(state.values))
        pending = state.pending | best | (_used(task.domain) & (shift != 0).any())
        vertices = jnp.where(task.domain.smooth[None], state.vertices + shift[None], point[None])
        return state.replace(
            vertices=vertices,
            values=jnp.where(pending, worst(), state.values),
            pending=pending,
            slot=slot,
            move=jnp.int32(_VERTEX),
            trial=jnp.where(shift == 0, take(vertices, slot), point),
            done=jnp.bool(False),
        )

    def propose(self, task: Task, state: SimplexState, key: Array) -> tuple[Array, Array]:
        return single_proposal(task.domain.clip(state.trial))

    def hear(self, task: Task, state: SimplexState, points: Array, feedback: Feedback) -> SimplexState:
        domain = task.domain
        move = state.move
        heard = feedback.value[0]
        used = _used(task.domain)
        dimension = jnp.maximum(domain.smooth.sum(), 2).astype(float)
        expansion = 1 + 2 / dimension
        contraction = 0.75 - 0.5 / dimension
        shrinkage = 1 - 1 / dimension

        # Judge the trial against the vertex that it would replace.
        slot = one_hot(state.slot, len(used))
        highest = take(state.values, state.slot)
        second_highest = jnp.where(used & ~slot, state.values, -worst()).max()
        reflecting = move == _REFLECTION
        expand = reflecting & (heard < state.values.min())
        contract = reflecting & ~expand & (heard >= second_highest)
        outside_failed = (move == _OUTSIDE) & (heard > state.reflected_value)
        inside_failed = (move == _INSIDE) & (heard >= highest)
        shrink = outside_failed | inside_failed
        overshot = (move == _EXPANSION) & (heard >= state.reflected_value)
        new_vertex, new_value = select(overshot, (state.reflected, state.reflected_value), (state.trial, heard))
        replaced = slot & ~(expand | contract | shrink)
        vertices, values = select(replaced, (new_vertex[None], new_value), (state.vertices, state.values))
        pending = state.pending & ~slot

        # Shrink, inflate or rebuild the whole simplex around its best vertex.
        best_slot = lax.argmin(values, 0, np.int32)
        best, lowest = take((vertices, values), best_slot)
        # The slope along the expansion over that along the reflection, which is 1 for a linear function.
        slope_ratio = 2 * (heard - state.reflected_value) / (state.reflected_value - highest) / (expansion - 1)
        inflate = state.growing & (move == _EXPANSION) & (jnp.abs(slope_ratio - 1) < _LINEAR_TOLERANCE)
        edges = jnp.where(used[:, None], vertices - best[None], 0)
        value_tolerance = _ROUNDING_ERRORS * epsilon() * jnp.abs(lowest)
        is_flat = jnp.where(used, values, lowest).max() - lowest <= value_tolerance
        point_tolerance = dimension * resolution(jnp.abs(best).max())
        collapsed = ~pending.any() & (is_flat | (jnp.abs(edges) <= point_tolerance).all())
        same_value = state.collapse_value - lowest <= _SAME_PLACE * value_tolerance
        same_point = (jnp.abs(best - state.collapse_point) <= _SAME_PLACE * point_tolerance).all()
        returned = same_value | same_point
        rebuilt = inflate | collapsed
        size = jnp.where(inflate, _INFLATION * jnp.abs(edges).max(), epsilon() ** (1 / 3))
        vertices = jnp.where(shrink, best[None] + shrinkage * edges, vertices)
        vertices = jnp.where(rebuilt, _simplex(domain, domain.clip(best), size), vertices)
        kept = one_hot(jnp.where(rebuilt, 0, best_slot), len(used))
        pending = jnp.where(shrink | rebuilt, used & ~kept, pending)
        values = jnp.where(shrink | rebuilt, jnp.where(kept, lowest, worst()), values)

        # The next trial is a vertex, or lies on the line from the worst one through the centroid of the others.
        next_move = jnp.where(contract, jnp.where(heard < highest, _OUTSIDE, _INSIDE), _REFLECTION)
        next_move = jnp.where(expand, _EXPANSION, next_move)
        move = jnp.where(pending.any(), _VERTEX, next_move).astype(jnp.int32)
        worst_slot = lax.argmax(jnp.where(used, values, -jnp.inf), 0, np.int32)
        index = jnp.where(pending.any(), next_in(pending, -1), worst_slot)
        vertex = take(vertices, index)
        to_others = jnp.where(used[:, None], vertices - vertex[None], 0)
        to_centroid = to_others.sum(axis=0) / jnp.maximum(domain.smooth.sum(), 1)
        # How far beyond the centroid each kind of trial goes, in the order of their numbers.
        coefficients = [-jnp.ones_like(dimension), jnp.ones_like(dimension), expansion, contraction, -contraction]
        beyond = take(jnp.stack(coefficients), move)
        reflected, reflected_value = select(reflecting, (state.trial, heard), (state.reflected, state.reflected_value))
        return SimplexState(
            vertices=vertices,
            values=values,
            pending=pending,
            slot=index,
            move=move,
            trial=jnp.clip(vertex + (1 + beyond) * to_centroid, domain.lower - 1, domain.upper + 1),
            reflected=reflected,
            reflected_value=reflected_value,
            growing=collapsed | (state.growing & ~contract),
            collapse_point=jnp.where(collapsed, best, state.collapse_point),
            collapse_value=jnp.where(collapsed, lowest, state.collapse_value),
            done=collapsed & returned,
        )


def _used(domain: Domain) -> Array:
    """Which vertices are in use: the first, and one for each variable that can move."""
    return jnp.concatenate([jnp.ones(1, bool), domain.smooth])


def _simplex(domain: Domain, point: Array, size: Array) -> Array:
    """The point, and a vertex `size` away from it along each variable."""
    moved = domain.clip(point + inward(domain, point, jnp.full_like(point, size)))
    along = jnp.eye(len(point) + 1, len(point), -1, dtype=bool) & domain.smooth[None]
    return jnp.where(along, moved[None], point[None])
