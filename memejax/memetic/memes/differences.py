"""Finite differences for any meme that needs a gradient or a Jacobian."""

import math

import jax.numpy as jnp
from jax import Array, lax

from memejax.core.outcome import worst
from memejax.core.plan import Needs
from memejax.core.pytree import Struct, select, static, take
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme, MemeState
from memejax.memetic.memes.moves import epsilon, finite_or_zero, inward, unknown_value
from memejax.spaces.domain import Domain

# A difference step suits a variable when its second difference is this many times the rounding error.
_SIGNAL = 1e3
# The largest factor by which a difference step changes at once.
_MAX_RESIZE = 100.0
# The first difference step as a share of the square root of the rounding error, and the longest in coordinates.
_INITIAL_SPACING = 0.1
_MAX_SPACING = 0.01
# A gain is real if it is this many times the rounding error. The search ends after this many rechecks without one.
_REAL_GAIN = 16
_MAX_RECHECKS = 3
# A step is stretched by at most this factor, at most this often, and not if the factor is this close to 1.
_MAX_STRETCH = 30.0
_MAX_STRETCHES = 4
_CLOSE_ENOUGH = 0.1


class Sample(Struct):
    """An evaluated point. `outputs` are what is differenced: the residuals, or the value alone."""

    point: Array
    value: Array
    outputs: Array

    def precision(self) -> Array:
        """The outputs' relative rounding error. An objective may well work in float32 inside a float64 search."""
        as_float32 = lax.reduce_precision(self.outputs, exponent_bits=8, mantissa_bits=23)
        is_float32 = (as_float32 == self.outputs).all() & (self.outputs != 0).any()
        return jnp.where(is_float32, 2.0**-23, epsilon())


class Stencil(Struct):
    """One-sided differences around a point, with one row for each variable.

    Attributes:
        slopes: The difference quotients over `offsets`. An offset is 0 where nothing was measured.
        half_curvatures: Half the second derivatives, from the last two stencils that shared a point.
        spacing: The least length of each variable's next offset, with the sign of the side that it goes to.
    """

    slopes: Array
    offsets: Array
    half_curvatures: Array
    spacing: Array

    def derivative(self) -> Array:
        return finite_or_zero(self.slopes - self.offsets[:, None] * self.half_curvatures)


class DifferencesState(Struct):
    """The inner meme's state, and the measurement under way.

    Attributes:
        best: The best trial so far.
        base: The last trial that the inner meme was given derivatives at.
        pending: The variables whose stencil points around `best` are still to be evaluated.
        stretch: If not 0, the next trial is this multiple of the step from `base` to `best`.
        num_stretches: How many trials in a row have been stretched.
        rechecking: The stencil is a second one around the same point.
        rechecked_value: The value at the last such stencil.
        num_rechecks: How many of those in a row have brought nothing.
    """

    inner: MemeState
    best: Sample
    base: Sample
    stencil: Stencil
    pending: Array
    stretch: Array
    num_stretches: Array
    rechecking: Array
    rechecked_value: Array
    num_rechecks: Array
    radius: Array
    done: Array


class FiniteDifferences(Meme[DifferencesState]):
    """Runs a meme of width 1 that needs derivatives on a problem that has none.

    A trial costs one evaluation, and only one that improves gets a stencil. A forward difference over h is off by
    `h f'' / 2`, which stalls the search short of the optimum. At a stall the other side is measured too. That gives
    central differences, `f''` to correct later forward ones with, and a better h (Gill, Murray, Saunders and Wright
    1983). The search is done when this brings nothing.

    A gradient costs far more than a trial here, so a step is first stretched to the minimum along its line.

    Args:
        inner: The meme. It hears NaN for the derivatives of trials that do not improve.
        batch: The most stencil points in one tick.
    """

    inner: Meme
    batch: int = static(default=64)

    def _of_residuals(self, task: Task) -> bool:
        return self.inner.needs(task) == "jacobian"

    def needs(self, task: Task) -> Needs:
        return "residuals" if self._of_residuals(task) else "value"

    def width(self, task: Task) -> int:
        # A stencil is spread evenly over the fewest ticks that can hold it.
        num_ticks = math.ceil(task.domain.size / self.batch)
        return math.ceil(task.domain.size / num_ticks)

    def window(self, task: Task) -> int:
        return self.inner.window(task) * (task.domain.size + 2)

    def init(self, task: Task, point: Array, radius: Array) -> DifferencesState:
        outputs = jnp.zeros(task.residuals if self._of_residuals(task) else 1, float)
        table = jnp.zeros((len(point), len(outputs)), float)
        zeros = jnp.zeros_like(point)
        start = Sample(point, unknown_value(), outputs)
        false = jnp.bool(False)
        zero = jnp.int32(0)
        return DifferencesState(
            inner=self.inner.init(task, point, radius),
            best=start,
            base=start,
            stencil=Stencil(
                slopes=table, offsets=zeros, half_curvatures=table, spacing=zeros + _INITIAL_SPACING * epsilon() ** 0.5
            ),
            pending=jnp.zeros(len(point), bool),
            stretch=jnp.zeros((), float),
            num_stretches=zero,
            rechecking=false,
            rechecked_value=unknown_value(),
            num_rechecks=zero,
            radius=radius,
            done=false,
        )

    def resume(self, task: Task, state: DifferencesState, point: Array, radius: Array) -> DifferencesState:
        inner = self.inner.resume(task, state.inner, point, radius)
        return self.init(task, point, radius).replace(inner=inner, stencil=state.stencil)

    def _rows(self, task: Task, pending: Array) -> tuple[Array, Array]:
        """Which variables this tick measures, and the row of each."""
        if self.width(task) == task.domain.size:
            return pending, jnp.arange(len(pending), dtype=jnp.int32)
        row = jnp.cumsum(pending, dtype=jnp.int32) - 1
        return pending & (row < self.width(task)), jnp.clip(row, 0, self.width(task) - 1)

    def propose(self, task: Task, state: DifferencesState, key: Array) -> tuple[Array, Array]:
        best = state.best.point
        rows = jnp.arange(self.width(task), dtype=jnp.int32)
        measured, row = self._rows(task, state.pending)
        moves = measured[None] & (row[None] == rows[:, None])
        stencil = jnp.where(moves, _neighbours(task.domain, state)[None], best[None])
        stretched = task.domain.clip(best + (state.stretch - 1) * (best - state.base.point))
        inner_points, _ = self.inner.propose(task, state.inner, key)
        trial = jnp.where(state.stretch > 0, stretched, inner_points[0])
        return select(state.pending.any(), (stencil, moves.any(axis=1)), (trial[None], rows == 0))

    def hear(self, task: Task, state: DifferencesState, points: Array, feedback: Feedback) -> DifferencesState:
        outputs = feedback.value[:, None] if feedback.residuals is None else feedback.residuals
        outputs = jnp.where((feedback.value < worst())[:, None], outputs, jnp.nan)
        trial = Sample(points[0], feedback.value[0], outputs[0])
        measuring = state.pending.any()
        improved = ~measuring & (trial.value < state.best.value) & jnp.isfinite(trial.outputs).all()
        rejected = ~measuring & ~improved & (state.stretch == 0)

        measured, row = self._rows(task, state.pending)
        stencil = _measure(task.domain, state, measured, take(outputs, row))
        best = select(improved, trial, state.best)
        stretch = jnp.where(improved, self._stretch(task, state, best), 0)
        new_stencil = task.domain.smooth & ~rejected & (stretch == 0)
        pending = jnp.where(measuring, state.pending & ~measured, new_stencil)
        complete = ~rejected & (stretch == 0) & ~pending.any()

        # The inner meme hears either a trial that failed, or the best one with its derivatives.
        inner = select(state.rechecking, self._restarted(task, state), state.inner)
        told = select(complete, best, trial)
        derivative = jnp.where(complete, stencil.derivative(), jnp.nan)
        inner = self.inner.hear(task, inner, told.point[None], self._feedback(task, told, derivative))
        inner = select(complete | rejected, inner, state.inner)

        # A step as short as the differences' own says that their error now leads the search.
        lost = rejected & (jnp.abs(trial.point - best.point) <= jnp.abs(stencil.offsets)).all()
        gained = self._has_gained(state, best)
        worth_rechecking = lost & (state.num_rechecks == 0) & gained
        stalled = (complete | rejected) & (inner.done | worth_rechecking)
        num_rechecks = jnp.where(stalled, jnp.where(gained, 0, state.num_rechecks + 1), state.num_rechecks)
        done = (stalled & (num_rechecks >= _MAX_RECHECKS)) | (best.value >= worst())
        return DifferencesState(
            inner=inner,
            best=best,
            base=select(complete, best, state.base),
            stencil=stencil,
            pending=pending | (stalled & task.domain.smooth),
            stretch=stretch,
            num_stretches=jnp.where(stretch > 0, state.num_stretches + 1, 0),
            rechecking=stalled | (state.rechecking & ~complete),
            rechecked_value=jnp.where(stalled, best.value, state.rechecked_value),
            num_rechecks=num_rechecks,
            radius=state.radius,
            done=done,
        )

    def _restarted(self, task: Task, state: DifferencesState) -> MemeState:
        """The inner state after a stall. Before giving up it starts afresh, in case noise has spoiled its model."""
        resumed = self.inner.resume(task, state.inner, state.best.point, state.radius)
        afresh = self.inner.init(task, state.best.point, state.radius)
        return select(state.num_rechecks == _MAX_RECHECKS - 1, afresh, resumed)

    def _has_gained(self, state: DifferencesState, best: Sample) -> Array:
        return state.rechecked_value - best.value > _REAL_GAIN * best.precision() * jnp.abs(best.value)

    def _feedback(self, task: Task, sample: Sample, derivative: Array) -> Feedback:
        if self._of_residuals(task):
            return Feedback(sample.value[None], residuals=sample.outputs[None], jacobian=derivative.T[None])
        return Feedback(sample.value[None], gradient=derivative.T)

    def _stretch(self, task: Task, state: DifferencesState, best: Sample) -> Array:
        """The minimum of the parabola along the step, as a multiple of it; 0 if that is not worth a trial."""
        if self._of_residuals(task):
            return jnp.zeros((), float)
        slope = (state.stencil.derivative()[:, 0] * (best.point - state.base.point)).sum()
        share = (best.value - state.base.value) / slope
        stretch = 0.5 / jnp.maximum(1 - share, 0.5 / _MAX_STRETCH)
        worthwhile = (slope < 0) & (jnp.abs(stretch - 1) > _CLOSE_ENOUGH) & (state.num_stretches < _MAX_STRETCHES)
        return jnp.where(worthwhile, stretch, 0)


def _neighbours(domain: Domain, state: DifferencesState) -> Array:
    """Where each variable goes in its own stencil point."""
    point = state.best.point
    stencil = state.stencil
    size = jnp.abs(point)
    length = jnp.sqrt(state.best.precision() * size) * jnp.sqrt(jnp.minimum(size, domain.upper - domain.lower))
    length = jnp.maximum(length, jnp.abs(stencil.spacing))
    # A recheck goes to the other side.
    again = state.rechecking & (stencil.offsets != 0)
    side = jnp.sign(jnp.where(again, -stencil.offsets, stencil.spacing))
    step = inward(domain, point, length * side)
    # Beside a bound the second point is on the same side as the first, at another distance.
    same_side = again & (step * stencil.offsets > 0)
    return domain.clip(point + jnp.where(same_side, 0.5 * stencil.offsets, step))


def _measure(domain: Domain, state: DifferencesState, measured: Array, outputs: Array) -> Stencil:
    """The stencil with the outputs at the neighbours of the `measured` variables taken in."""
    old = state.stencil
    centre = state.best
    neighbours = _neighbours(domain, state)
    # The offsets as the objective saw them, since decoding rounds.
    values = domain.decode(centre.point)
    offsets = (domain.decode(neighbours) - values) / domain.pull_back(values, jnp.ones_like(values))
    slopes = (outputs - centre.outputs[None]) / offsets[:, None]
    usable = measured & jnp.isfinite(slopes).all(axis=1) & jnp.isfinite(offsets)
    half_curvatures = (slopes - old.slopes) / (offsets - old.offsets)[:, None]
    paired = usable & state.rechecking & (old.offsets != 0) & jnp.isfinite(half_curvatures).all(axis=1)

    # Two stencils around one point show the curvature, and so how long a difference step should be.
    rounding = centre.precision() * jnp.abs(centre.outputs).max()
    signal = jnp.abs(half_curvatures).max(axis=1) * offsets**2
    resize = jnp.where(signal > 0, jnp.sqrt(_SIGNAL * rounding / signal), _MAX_RESIZE)
    length = jnp.abs(offsets) * jnp.clip(resize, 1 / _MAX_RESIZE, _MAX_RESIZE)
    length = jnp.clip(length, epsilon() ** 2, _MAX_SPACING)
    spacing = jnp.where(paired, jnp.sign(old.spacing) * length, old.spacing)
    # After a failed point the other side is tried.
    spacing = jnp.where(measured & ~usable, -jnp.copysign(spacing, neighbours - centre.point), spacing)
    kept = ~measured | state.rechecking
    slopes, offsets = select(usable, (slopes, offsets), (old.slopes * kept[:, None], old.offsets * kept))
    return Stencil(
        slopes=slopes,
        offsets=offsets,
        half_curvatures=select(paired, half_curvatures, old.half_curvatures),
        spacing=spacing,
    )
