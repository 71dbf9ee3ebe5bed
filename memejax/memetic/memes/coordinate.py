"""Coordinate search, with parabolic steps and probes of each variable's whole range."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.checks import require_range
from memejax.core.outcome import worst
from memejax.core.pytree import Struct, select, take
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import alone, finite, inward, next_in, one_hot, resolution, unknown

# The stages of a visit to a variable. Negative ones count down its probes.
_FIRST, _SECOND, _VERTEX = 0, 1, 2
_GOLDEN = 0.6180339887498949
_LONGEST_BURST = 15
_MOST_EXTRAPOLATION = 30.0


class Visit(Struct):
    """The line search along one variable.

    Attributes:
        origin: The variable's coordinate when its local steps began, and `level` the value there.
        first: The offset of the first trial from it, and `rise` the change in value that it made.
        target: The coordinate of the second trial or of the vertex.
        flat: A trial has made no change at all.
    """

    variable: Array
    stage: Array
    origin: Array
    level: Array
    first: Array
    rise: Array
    target: Array
    flat: Array


class Schedule(Struct):
    """What the sweeps over the variables have brought.

    Attributes:
        burst: The probes in each visit of this sweep, and `probed` in all of a variable's earlier visits.
        jumped: A probe has gained in this sweep. `gained` says the same of any trial.
        idle: How many sweeps in a row have gained nothing.
    """

    burst: Array
    probed: Array
    jumped: Array
    gained: Array
    idle: Array


class CoordinateState(Struct):
    """The best point, each variable's signed step, and its last probe as a share of its range (0 before any)."""

    point: Array
    value: Array
    steps: Array
    shares: Array
    visit: Visit
    schedule: Schedule
    done: Array


class Coordinate(Meme):
    """Searches along one variable at a time. It suits functions that are nearly separable, even with many optima.

    A visit tries two steps and then the vertex of the parabola through the three values. The vertex is taken on a
    tie too, which centres a variable on a plateau. Before that come probes of the variable's whole range, spaced by
    the golden ratio so that they cover it evenly. There are more of them while they gain or the steps do not.

    Args:
        probes: How many probes each variable gets before the search may end. 0 makes it purely local.
        patience: How many sweeps without a gain end it.
    """

    probes: Any = 100
    patience: Any = 6

    def __post_init__(self) -> None:
        require_range("probes", self.probes, 0, 2**24)
        require_range("patience", self.patience, 1, 2**24)

    def applies(self, task: Task) -> bool:
        return task.domain.has_smooth

    def window(self, task: Task) -> int:
        return 10 * task.domain.size + 10

    def init(self, task: Task, point: Array, radius: Array) -> CoordinateState:
        zeros, zero, count, no = jnp.zeros_like(point), jnp.zeros((), float), jnp.int32(0), jnp.bool(False)
        burst = jnp.asarray(self.probes >= 1, jnp.int32)
        visit = Visit(next_in(task.domain.smooth, -1), -burst, zero, zero, zero, zero, zero, no)
        return CoordinateState(
            point, unknown(), zeros + radius, zeros, visit, Schedule(burst, count, no, no, count), no
        )

    def resume(self, task: Task, state: CoordinateState, point: Array, radius: Array) -> CoordinateState:
        steps = jnp.copysign(jnp.maximum(jnp.abs(state.steps), jnp.abs(point - state.point)), state.steps)
        visit = state.visit.replace(stage=jnp.minimum(state.visit.stage, _FIRST))
        schedule = state.schedule.replace(gained=state.schedule.gained | (point != state.point).any())
        return CoordinateState(point, unknown(), steps, state.shares, visit, schedule, jnp.bool(False))

    def propose(self, task: Task, state: CoordinateState, key: Array) -> tuple[Array, Array]:
        domain, visit = task.domain, state.visit
        shares = jnp.where(state.shares > 0, state.shares + _GOLDEN, random.uniform(key))
        probe = domain.home_lower + (shares - jnp.floor(shares)) * (domain.home_upper - domain.home_lower)
        first = state.point + inward(domain, state.point, state.steps)
        moved = jnp.where(visit.stage < _FIRST, probe, jnp.where(visit.stage == _FIRST, first, visit.target))
        moving = one_hot(visit.variable, domain.size) & domain.smooth & (state.value < worst())
        return alone(jnp.where(moving, domain.clip(moved), state.point))

    def hear(self, task: Task, state: CoordinateState, points: Array, feedback: Feedback) -> CoordinateState:
        domain, visit, heard = task.domain, state.visit, feedback.value[0]
        here = one_hot(visit.variable, domain.size)
        tried, held, step, lower, upper = take(
            (points[0], state.point, state.steps, domain.lower, domain.upper), visit.variable
        )
        gained, probing = heard < state.value, visit.stage < _FIRST
        accepted = gained | ((visit.stage == _VERTEX) & (heard == state.value))
        point, value = select(accepted, (points[0], heard), (state.point, state.value))
        visit, ended = _advance(visit, held, state.value, tried, heard, lower, upper)

        moved = jnp.where(accepted, tried, held) - visit.origin
        length = _next_length(jnp.abs(step), jnp.abs(moved), value < visit.level, visit.flat)
        length = jnp.clip(length, resolution(tried), 0.5 * jnp.maximum(1, jnp.abs(tried)))
        step = jnp.where(ended, jnp.copysign(length, jnp.where(moved == 0, -step, moved)), step)
        # The old step says nothing about a new basin.
        step = jnp.where(probing & gained, 0.1 * (tried - held), step)
        shares = finite((points[0] - domain.home_lower) / (domain.home_upper - domain.home_lower))

        following = next_in(domain.smooth, visit.variable)
        schedule = state.schedule.replace(
            jumped=state.schedule.jumped | (probing & gained), gained=state.schedule.gained | gained
        )
        schedule = select(ended & (following <= visit.variable), self._next_sweep(schedule), schedule)
        visit = select(ended, visit.replace(variable=following, stage=-schedule.burst), visit)
        going = CoordinateState(
            point,
            value,
            jnp.where(here, step, state.steps),
            jnp.where(here & probing, shares, state.shares),
            visit,
            schedule,
            (schedule.idle >= self.patience) & (schedule.probed >= self.probes),
        )
        return select(state.value >= worst(), state.replace(value=heard, done=heard >= worst()), going)

    def _next_sweep(self, schedule: Schedule) -> Schedule:
        probed = jnp.minimum(schedule.probed + schedule.burst, 2**30)
        more = jnp.minimum(2 * schedule.burst + 1, _LONGEST_BURST)
        burst = jnp.where(schedule.jumped | ~schedule.gained, more, schedule.burst // 2)
        burst = jnp.where((probed < self.probes) | schedule.jumped, burst, 0)
        no = jnp.bool(False)
        return Schedule(burst, probed, no, no, jnp.where(schedule.gained, 0, schedule.idle + 1))


def _advance(
    visit: Visit, held: Array, value: Array, tried: Array, heard: Array, lower: Array, upper: Array
) -> tuple[Visit, Array]:
    """The visit after a trial that moved its variable from `held` to `tried`, and whether it has ended."""
    opening = visit.stage <= _FIRST
    origin, level = select(opening, (held, value), (visit.origin, visit.level))
    offset, rise = tried - origin, jnp.clip(heard - level, -worst(), worst())

    # The second trial goes on after a gain and back otherwise; halfway, where a bound leaves no room for that.
    second = jnp.clip(origin + jnp.where(rise < 0, 3, -1) * offset, lower, upper)
    second = jnp.where((second == origin) | (second == tried), origin + 0.5 * offset, second)

    # Slopes in units of the first offset and of the larger rise, so that nothing overflows.
    unit, ratio = jnp.maximum(jnp.abs(visit.rise), jnp.abs(rise)), offset / visit.first
    slope = visit.rise / unit
    bend = (rise / unit / ratio - slope) / (ratio - 1)
    multiple = jnp.where(bend > 0, 0.5 - 0.5 * slope / bend, jnp.where(rise < visit.rise, 10 * ratio, 0))
    multiple = jnp.clip(finite(multiple), -_MOST_EXTRAPOLATION, _MOST_EXTRAPOLATION)
    vertex = jnp.clip(origin + multiple * visit.first, lower, upper)
    known = (vertex == origin) | (vertex == tried) | (vertex == held)

    ended = (visit.stage == _VERTEX) | ((visit.stage == _SECOND) & known)
    flat = jnp.where(opening, False, visit.flat) | ((rise == 0) & (visit.stage != _VERTEX))
    target = jnp.where(opening, second, vertex)
    return Visit(visit.variable, visit.stage + 1, origin, level, offset, rise, target, flat), ended


def _next_length(length: Array, moved: Array, gained: Array, flat: Array) -> Array:
    """A variable's step after a visit: as long as a move that gained, longer on a plateau, and otherwise shorter."""
    shorter = jnp.where(moved > 0, 0.5, 0.1) * length
    return jnp.where(gained, jnp.maximum(moved, 0.1 * length), jnp.where(flat, 3 * length, shorter))
