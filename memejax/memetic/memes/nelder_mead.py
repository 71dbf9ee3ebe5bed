"""The Nelder-Mead simplex search, one point at a time."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core.outcome import worst
from memejax.core.pytree import Struct, select, take
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import alone, epsilon, inward, next_in, one_hot, resolution, unknown
from memejax.spaces.domain import Domain

# What the trial is: a vertex whose value is not known, or a candidate to replace the worst one.
_VERTEX, _REFLECTION, _EXPANSION, _OUTSIDE, _INSIDE = range(5)
_INFLATION = 30.0


class SimplexState(Struct):
    """A vertex for each variable after the first. Those of variables that cannot move are never used.

    Attributes:
        pending: The vertices whose values are not known. `slot` is the vertex that the trial is for.
        reflected: The last reflection, and `reflected_value` its value.
        growing: The simplex has never had to contract, and may be far too small.
        settled: The point at which it last collapsed, and `settled_value` its value.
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
    settled: Array
    settled_value: Array
    done: Array


class NelderMead(Meme):
    """The simplex search of Nelder and Mead (1965). It needs only the order of values, and suits few variables.

    In n dimensions it expands by `1 + 2/n`, contracts by `3/4 - 1/(2n)` and shrinks by `1 - 1/n` (Gao and Han 2012).
    A vertex beyond the bounds has the value of the nearest point inside, so a bound does not flatten the simplex.
    A new simplex across which the function is linear is inflated. One that collapses is built anew, until that brings
    nothing. Its time and memory for each step grow with the square of the dimension.
    """

    def applies(self, task: Task) -> bool:
        return task.domain.has_smooth

    def window(self, task: Task) -> int:
        return 10 * task.domain.size + 10

    def init(self, task: Task, point: Array, radius: Array) -> SimplexState:
        vertices, used = _simplex(task.domain, point, radius), _used(task.domain)
        return SimplexState(
            vertices=vertices,
            values=jnp.full(len(used), worst(), float),
            pending=used,
            slot=jnp.int32(0),
            move=jnp.int32(_VERTEX),
            trial=point,
            reflected=point,
            reflected_value=unknown(),
            growing=jnp.bool(True),
            settled=jnp.full_like(point, worst()),
            settled_value=unknown(),
            done=jnp.bool(False),
        )

    def resume(self, task: Task, state: SimplexState, point: Array, radius: Array) -> SimplexState:
        """The simplex keeps its shape, and is carried along so that its best vertex is the point."""
        slot = lax.argmin(state.values, 0, np.int32)
        shift, best = point - task.domain.clip(take(state.vertices, slot)), one_hot(slot, len(state.values))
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
        return alone(task.domain.clip(state.trial))

    def hear(self, task: Task, state: SimplexState, points: Array, feedback: Feedback) -> SimplexState:
        domain, move, heard, used = task.domain, state.move, feedback.value[0], _used(task.domain)
        count = jnp.maximum(domain.smooth.sum(), 2).astype(float)
        expansion, contraction, shrinkage = 1 + 2 / count, 0.75 - 0.5 / count, 1 - 1 / count

        # Judge the trial against the vertex that it would replace.
        slot = one_hot(state.slot, len(used))
        highest, runner_up = take(state.values, state.slot), jnp.where(used & ~slot, state.values, -worst()).max()
        reflecting = move == _REFLECTION
        expand = reflecting & (heard < state.values.min())
        contract = reflecting & ~expand & (heard >= runner_up)
        shrink = ((move == _OUTSIDE) & (heard > state.reflected_value)) | ((move == _INSIDE) & (heard >= highest))
        overshot = (move == _EXPANSION) & (heard >= state.reflected_value)
        entrant, entrant_value = select(overshot, (state.reflected, state.reflected_value), (state.trial, heard))
        replaced = slot & ~(expand | contract | shrink)
        vertices, values = select(replaced, (entrant[None], entrant_value), (state.vertices, state.values))
        pending = state.pending & ~slot

        # Shrink, inflate or rebuild the whole simplex around its best vertex.
        leader = lax.argmin(values, 0, np.int32)
        best, lowest = take((vertices, values), leader)
        straightness = 2 * (heard - state.reflected_value) / (state.reflected_value - highest) / (expansion - 1)
        inflate = state.growing & (move == _EXPANSION) & (jnp.abs(straightness - 1) < 0.1 / _INFLATION)
        edges = jnp.where(used[:, None], vertices - best[None], 0)
        rounding = 4 * epsilon() * jnp.abs(lowest)
        level = jnp.where(used, values, lowest).max() - lowest <= rounding
        grain = count * resolution(jnp.abs(best).max())
        collapsed = ~pending.any() & (level | (jnp.abs(edges) <= grain).all())
        returned = (state.settled_value - lowest <= 4 * rounding) | (jnp.abs(best - state.settled) <= 4 * grain).all()
        rebuilt = inflate | collapsed
        size = jnp.where(inflate, _INFLATION * jnp.abs(edges).max(), epsilon() ** (1 / 3))
        vertices = jnp.where(shrink, best[None] + shrinkage * edges, vertices)
        vertices = jnp.where(rebuilt, _simplex(domain, domain.clip(best), size), vertices)
        kept = one_hot(jnp.where(rebuilt, 0, leader), len(used))
        pending = jnp.where(shrink | rebuilt, used & ~kept, pending)
        values = jnp.where(shrink | rebuilt, jnp.where(kept, lowest, worst()), values)

        # The next trial is a vertex, or lies on the line from the worst one through the centroid of the others.
        following = jnp.where(contract, jnp.where(heard < highest, _OUTSIDE, _INSIDE), _REFLECTION)
        move = jnp.where(pending.any(), _VERTEX, jnp.where(expand, _EXPANSION, following)).astype(jnp.int32)
        last = lax.argmax(jnp.where(used, values, -jnp.inf), 0, np.int32)
        index = jnp.where(pending.any(), next_in(pending, -1), last)
        vertex = take(vertices, index)
        way = jnp.where(used[:, None], vertices - vertex[None], 0).sum(axis=0) / jnp.maximum(domain.smooth.sum(), 1)
        beyond = take(
            jnp.stack([-jnp.ones_like(count), jnp.ones_like(count), expansion, contraction, -contraction]), move
        )
        reflected, reflected_value = select(reflecting, (state.trial, heard), (state.reflected, state.reflected_value))
        return SimplexState(
            vertices=vertices,
            values=values,
            pending=pending,
            slot=index,
            move=move,
            trial=jnp.clip(vertex + (1 + beyond) * way, domain.lower - 1, domain.upper + 1),
            reflected=reflected,
            reflected_value=reflected_value,
            growing=collapsed | (state.growing & ~contract),
            settled=jnp.where(collapsed, best, state.settled),
            settled_value=jnp.where(collapsed, lowest, state.settled_value),
            done=collapsed & returned,
        )


def _used(domain: Domain) -> Array:
    return jnp.concatenate([jnp.ones(1, bool), domain.smooth])


def _simplex(domain: Domain, point: Array, size: Array) -> Array:
    """The point, and a vertex `size` away from it along each variable."""
    moved = domain.clip(point + inward(domain, point, jnp.full_like(point, size)))
    along = jnp.eye(len(point) + 1, len(point), -1, dtype=bool) & domain.smooth[None]
    return jnp.where(along, moved[None], point[None])
