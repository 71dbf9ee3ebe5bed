"""Coordinate search, with parabolic steps and probes of each variable's whole range."""

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.checks import require_range
from memejax.core.outcome import worst
from memejax.core.pytree import Struct, select, take
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import (
    finite_or_zero,
    inward,
    next_in,
    one_hot,
    resolution,
    single_proposal,
    unknown_value,
)

# The stages of a visit to a variable. Negative ones count down its probes.
_FIRST = 0
_SECOND = 1
_VERTEX = 2
# Each probe is this share of the range beyond the last, going round at the end.
_GOLDEN = 0.6180339887498949
_MAX_PROBES_PER_VISIT = 15
# Counts stop here, so that they never overflow.
_MAX_COUNT = 2**30
# In multiples of the first step: the second trial after a gain, and the farthest vertex.
_ONWARD = 3
_MAX_EXTRAPOLATION = 30.0
# Where the parabola has no minimum, the third trial goes this many times as far as the second.
_DOWNHILL = 10
# Factors on a variable's step after a visit that was flat, that moved on a tie, or that failed.
_PLATEAU_GROWTH = 3
_TIE_DECAY = 0.5
_FAILURE_DECAY = 0.1
# The step after a probe that gained, as a share of the probe's distance.
_STEP_AFTER_PROBE = 0.1
# The longest step, as a share of the range or of the coordinate's size.
_MAX_STEP = 0.5


class Visit(Struct):
    """The line search along one variable.

    Attributes:
        variable: Its index.
        stage: Which trial is next.
        origin: The variable's coordinate when its local steps began.
        origin_value: The value there.
        last_offset: The distance of the last trial from the origin, with its sign.
        last_rise: The change in value that it made.
        target: The coordinate of the second trial or of the vertex.
        flat: A trial has made no change at all.
    """

    variable: Array
    stage: Array
    origin: Array
    origin_value: Array
    last_offset: Array
    last_rise: Array
    target: Array
    flat: Array


class Sweeps(Struct):
    """What the sweeps over the variables have brought.

    Attributes:
        probes_per_visit: The probes in each visit of this sweep.
        past_probes: The probes in all of a variable's earlier visits.
        probe_gained: A probe has gained in this sweep.
        gained: Any trial has gained in this sweep.
        idle_sweeps: How many sweeps in a row have gained nothing.
    """

    probes_per_visit: Array
    past_probes: Array
    probe_gained: Array
    gained: Array
    idle_sweeps: Array


class CoordinateState(Struct):
    """The best point, each variable's signed step, and its last probe as a share of its range (0 before any)."""

    point: Array
    value: Array
    steps: Array
    probe_shares: Array
    visit: Visit
    sweeps: Sweeps
    done: Array


class Coordinate(Meme[CoordinateState]):
    """Searches along one variable at a time. It suits functions that are nearly separable, even with many optima.

    A visit tries two steps and then the vertex of the parabola through the three values. The vertex is taken on a
    tie too, which centres a variable on a plateau. Before that come probes of the variable's whole range, spaced by
    the golden ratio so that they cover it evenly. There are more of them while they gain or the steps do not.

    Args:
        probes: How many probes each variable gets before the search may end. 0 makes it purely local.
        patience: How many sweeps without a gain end it.

    Example:
        >>> import memejax as mj
        >>> meme = mj.memes.Coordinate(probes=20)
        >>> algorithm = mj.Memetic(mj.Hopping(), memes=[meme])
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3, grad=False)
        >>> meme.applies(problem.task)
        True
        >>> meme.applies(mj.Problem(lambda bits: bits.sum(), mj.Bits(8)).task)
        False
    """

    probes: int = 100
    patience: int = 6

    def __post_init__(self) -> None:
        require_range("probes", self.probes, 0, 2**24)
        require_range("patience", self.patience, 1, 2**24)

    def applies(self, task: Task) -> bool:
        return task.domain.has_smooth

    def window(self, task: Task) -> int:
        return 10 * task.domain.size + 10

    def init(self, task: Task, point: Array, radius: Array) -> CoordinateState:
        zeros = jnp.zeros_like(point)
        zero = jnp.zeros((), float)
        count = jnp.int32(0)
        false = jnp.bool(False)
        probes_per_visit = jnp.asarray(self.probes >= 1, jnp.int32)
        visit = Visit(
            variable=next_in(task.domain.smooth, -1),
            stage=-probes_per_visit,
            origin=zero,
            origin_value=zero,
            last_offset=zero,
            last_rise=zero,
            target=zero,
            flat=false,
        )
        return CoordinateState(
            point=point,
            value=unknown_value(),
            steps=zeros + radius,
            probe_shares=zeros,
            visit=visit,
            sweeps=Sweeps(
                probes_per_visit=probes_per_visit,
                past_probes=count,
                probe_gained=false,
                gained=false,
                idle_sweeps=count,
            ),
            done=false,
        )

    def resume(self, task: Task, state: CoordinateState, point: Array, radius: Array) -> CoordinateState:
        steps = jnp.copysign(jnp.maximum(jnp.abs(state.steps), jnp.abs(point - state.point)), state.steps)
        visit = state.visit.replace(stage=jnp.minimum(state.visit.stage, _FIRST))
        sweeps = state.sweeps.replace(gained=state.sweeps.gained | (point != state.point).any())
        return CoordinateState(
            point=point,
            value=unknown_value(),
            steps=steps,
            probe_shares=state.probe_shares,
            visit=visit,
            sweeps=sweeps,
            done=jnp.bool(False),
        )

    def propose(self, task: Task, state: CoordinateState, key: Array) -> tuple[Array, Array]:
        domain = task.domain
        visit = state.visit
        probe_shares = jnp.where(state.probe_shares > 0, state.probe_shares + _GOLDEN, random.uniform(key))
        probe = domain.home_lower + (probe_shares - jnp.floor(probe_shares)) * (domain.home_upper - domain.home_lower)
        first_trial = state.point + inward(domain, state.point, state.steps)
        local_trial = jnp.where(visit.stage == _FIRST, first_trial, visit.target)
        moved = jnp.where(visit.stage < _FIRST, probe, local_trial)
        moving = one_hot(visit.variable, domain.size) & domain.smooth & (state.value < worst())
        return single_proposal(jnp.where(moving, domain.clip(moved), state.point))

    def hear(self, task: Task, state: CoordinateState, points: Array, feedback: Feedback) -> CoordinateState:
        domain = task.domain
        visit = state.visit
        heard = feedback.value[0]
        here = one_hot(visit.variable, domain.size)
        tried = take(points[0], visit.variable)
        held = take(state.point, visit.variable)
        step = take(state.steps, visit.variable)
        lower, upper = take((domain.lower, domain.upper), visit.variable)
        gained = heard < state.value
        probing = visit.stage < _FIRST
        accepted = gained | ((visit.stage == _VERTEX) & (heard == state.value))
        point, value = select(accepted, (points[0], heard), (state.point, state.value))
        visit, ended = _advance(visit, held, state.value, tried, heard, lower, upper)

        moved = jnp.where(accepted, tried, held) - visit.origin
        length = _next_length(jnp.abs(step), jnp.abs(moved), value < visit.origin_value, visit.flat)
        length = jnp.clip(length, resolution(tried), _MAX_STEP * jnp.maximum(1, jnp.abs(tried)))
        # The next visit goes the way that this one moved, or tries the other way if it did not move.
        direction = jnp.where(moved == 0, -step, moved)
        step = jnp.where(ended, jnp.copysign(length, direction), step)
        # The old step says nothing about a new basin.
        step = jnp.where(probing & gained, _STEP_AFTER_PROBE * (tried - held), step)
        probe_shares = finite_or_zero((points[0] - domain.home_lower) / (domain.home_upper - domain.home_lower))

        following = next_in(domain.smooth, visit.variable)
        sweeps = state.sweeps.replace(
            probe_gained=state.sweeps.probe_gained | (probing & gained), gained=state.sweeps.gained | gained
        )
        sweep_ended = ended & (following <= visit.variable)
        sweeps = select(sweep_ended, self._next_sweep(sweeps), sweeps)
        visit = select(ended, visit.replace(variable=following, stage=-sweeps.probes_per_visit), visit)
        stepped = CoordinateState(
            point=point,
            value=value,
            steps=jnp.where(here, step, state.steps),
            probe_shares=jnp.where(here & probing, probe_shares, state.probe_shares),
            visit=visit,
            sweeps=sweeps,
            done=(sweeps.idle_sweeps >= self.patience) & (sweeps.past_probes >= self.probes),
        )
        # The first value that it hears is that of its start, which is no trial.
        started = state.replace(value=heard, done=heard >= worst())
        return select(state.value >= worst(), started, stepped)

    def _next_sweep(self, sweeps: Sweeps) -> Sweeps:
        past_probes = jnp.minimum(sweeps.past_probes + sweeps.probes_per_visit, _MAX_COUNT)
        more = jnp.minimum(2 * sweeps.probes_per_visit + 1, _MAX_PROBES_PER_VISIT)
        probes_per_visit = jnp.where(sweeps.probe_gained | ~sweeps.gained, more, sweeps.probes_per_visit // 2)
        probes_per_visit = jnp.where((past_probes < self.probes) | sweeps.probe_gained, probes_per_visit, 0)
        false = jnp.bool(False)
        return Sweeps(
            probes_per_visit=probes_per_visit,
            past_probes=past_probes,
            probe_gained=false,
            gained=false,
            idle_sweeps=jnp.where(sweeps.gained, 0, sweeps.idle_sweeps + 1),
        )


def _advance(
    visit: Visit, held: Array, value: Array, tried: Array, heard: Array, lower: Array, upper: Array
) -> tuple[Visit, Array]:
    """The visit after a trial that moved its variable from `held` to `tried`, and whether it has ended."""
    is_first = visit.stage <= _FIRST
    origin, origin_value = select(is_first, (held, value), (visit.origin, visit.origin_value))
    offset = tried - origin
    rise = jnp.clip(heard - origin_value, -worst(), worst())

    # The second trial goes on after a gain and back otherwise; halfway, where a bound leaves no room for that.
    second = jnp.clip(origin + jnp.where(rise < 0, _ONWARD, -1) * offset, lower, upper)
    second = jnp.where((second == origin) | (second == tried), origin + 0.5 * offset, second)

    # Slopes in units of the first offset and of the larger rise, so that nothing overflows.
    unit = jnp.maximum(jnp.abs(visit.last_rise), jnp.abs(rise))
    ratio = offset / visit.last_offset
    slope = visit.last_rise / unit
    bend = (rise / unit / ratio - slope) / (ratio - 1)
    without_minimum = jnp.where(rise < visit.last_rise, _DOWNHILL * ratio, 0)
    multiple = jnp.where(bend > 0, 0.5 - 0.5 * slope / bend, without_minimum)
    multiple = jnp.clip(finite_or_zero(multiple), -_MAX_EXTRAPOLATION, _MAX_EXTRAPOLATION)
    vertex = jnp.clip(origin + multiple * visit.last_offset, lower, upper)
    already_tried = (vertex == origin) | (vertex == tried) | (vertex == held)

    ended = (visit.stage == _VERTEX) | ((visit.stage == _SECOND) & already_tried)
    flat = jnp.where(is_first, False, visit.flat) | ((rise == 0) & (visit.stage != _VERTEX))
    target = jnp.where(is_first, second, vertex)
    advanced = Visit(
        variable=visit.variable,
        stage=visit.stage + 1,
        origin=origin,
        origin_value=origin_value,
        last_offset=offset,
        last_rise=rise,
        target=target,
        flat=flat,
    )
    return advanced, ended


def _next_length(length: Array, moved: Array, gained: Array, flat: Array) -> Array:
    """A variable's step after a visit: as long as a move that gained, longer on a plateau, and otherwise shorter."""
    shorter = jnp.where(moved > 0, _TIE_DECAY, _FAILURE_DECAY) * length
    without_gain = jnp.where(flat, _PLATEAU_GROWTH * length, shorter)
    return jnp.where(gained, jnp.maximum(moved, _FAILURE_DECAY * length), without_gain)
