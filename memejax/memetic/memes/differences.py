"""Finite differences for any meme that needs a gradient or a Jacobian."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from memejax.core.outcome import worst
from memejax.core.plan import Needs
from memejax.core.pytree import Struct, select, static, take
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import epsilon, finite, inward, unknown
from memejax.spaces.domain import Domain

# A difference step suits a variable when its second difference is this many times the rounding error.
_SIGNAL = 1e3
_MOST_RESIZE = 100.0
_MOST_RECHECKS = 3
_MOST_STRETCH = 30.0
_MOST_STRETCHES = 4
_CLOSE_ENOUGH = 0.1


class Sample(Struct):
    """An evaluated point. `outputs` are what is differenced: the residuals, or the value alone."""

    point: Array
    value: Array
    outputs: Array

    def precision(self) -> Array:
        """The outputs' relative rounding error. An objective may well work in float32 inside a float64 search."""
        single = (lax.reduce_precision(self.outputs, exponent_bits=8, mantissa_bits=23) == self.outputs).all()
        return jnp.where(single & (self.outputs != 0).any(), 2.0**-23, epsilon())


class Stencil(Struct):
    """One-sided differences around a point, with one row for each variable.

    Attributes:
        slopes: The difference quotients over `offsets`. An offset is 0 where nothing was measured.
        bends: Half the second derivatives, from the last two stencils that shared a point.
        spacing: The least length of each variable's next offset, with the sign of the side that it goes to.
    """

    slopes: Array
    offsets: Array
    bends: Array
    spacing: Array

    def derivative(self) -> Array:
        return finite(self.slopes - self.offsets[:, None] * self.bends)


class DifferencesState(Struct):
    """The inner meme's state, and the measurement under way.

    Attributes:
        best: The best trial so far, and `base` the last that the inner meme was given derivatives at.
        pending: The variables whose stencil points around `best` are still to be evaluated.
        stretch: If not 0, the next trial is this multiple of the step from `base` to `best`.
        rechecking: The stencil is a second one around the same point.
        checked: The value at the last such stencil, and `rechecks` how many in a row have brought nothing.
    """

    inner: Any
    best: Sample
    base: Sample
    stencil: Stencil
    pending: Array
    stretch: Array
    stretches: Array
    rechecking: Array
    checked: Array
    rechecks: Array
    radius: Array
    done: Array


class FiniteDifferences(Meme):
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
        ticks = -(-task.domain.size // self.batch)
        return -(-task.domain.size // ticks)

    def window(self, task: Task) -> int:
        return self.inner.window(task) * (task.domain.size + 2)

    def init(self, task: Task, point: Array, radius: Array) -> DifferencesState:
        outputs = jnp.zeros(task.residuals if self._of_residuals(task) else 1, float)
        table, zeros = jnp.zeros((len(point), len(outputs)), float), jnp.zeros_like(point)
        start, no, zero = Sample(point, unknown(), outputs), jnp.bool(False), jnp.int32(0)
        return DifferencesState(
            inner=self.inner.init(task, point, radius),
            best=start,
            base=start,
            stencil=Stencil(table, zeros, table, zeros + 0.1 * epsilon() ** 0.5),
            pending=jnp.zeros(len(point), bool),
            stretch=jnp.zeros((), float),
            stretches=zero,
            rechecking=no,
            checked=unknown(),
            rechecks=zero,
            radius=radius,
            done=no,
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
        best, rows = state.best.point, jnp.arange(self.width(task), dtype=jnp.int32)
        measured, row = self._rows(task, state.pending)
        moves = measured[None] & (row[None] == rows[:, None])
        stencil = jnp.where(moves, _neighbours(task.domain, state)[None], best[None])
        stretched = task.domain.clip(best + (state.stretch - 1) * (best - state.base.point))
        trial = jnp.where(state.stretch > 0, stretched, self.inner.propose(task, state.inner, key)[0][0])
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
        pending = jnp.where(measuring, state.pending & ~measured, task.domain.smooth & ~rejected & (stretch == 0))
        complete = ~rejected & (stretch == 0) & ~pending.any()

        # The inner meme hears either a trial that failed, or the best one with its derivatives.
        inner = select(state.rechecking, self._revived(task, state), state.inner)
        told = select(complete, best, trial)
        derivative = jnp.where(complete, stencil.derivative(), jnp.nan)
        inner = self.inner.hear(task, inner, told.point[None], self._feedback(task, told, derivative))
        inner = select(complete | rejected, inner, state.inner)

        # A step as short as the differences' own says that their error now leads the search.
        lost = rejected & (jnp.abs(trial.point - best.point) <= jnp.abs(stencil.offsets)).all()
        stalled = (complete | rejected) & (inner.done | (lost & (state.rechecks == 0) & self._has_gained(state, best)))
        rechecks = jnp.where(stalled, jnp.where(self._has_gained(state, best), 0, state.rechecks + 1), state.rechecks)
        done = (stalled & (rechecks >= _MOST_RECHECKS)) | (best.value >= worst())
        return DifferencesState(
            inner=inner,
            best=best,
            base=select(complete, best, state.base),
            stencil=stencil,
            pending=pending | (stalled & task.domain.smooth),
            stretch=stretch,
            stretches=jnp.where(stretch > 0, state.stretches + 1, 0),
            rechecking=stalled | (state.rechecking & ~complete),
            checked=jnp.where(stalled, best.value, state.checked),
            rechecks=rechecks,
            radius=state.radius,
            done=done,
        )

    def _revived(self, task: Task, state: DifferencesState) -> Any:
        """The inner state after a stall. Before giving up it starts afresh, in case noise has spoiled its model."""
        where = (state.best.point, state.radius)
        resumed = self.inner.resume(task, state.inner, *where)
        return select(state.rechecks == _MOST_RECHECKS - 1, self.inner.init(task, *where), resumed)

    def _has_gained(self, state: DifferencesState, best: Sample) -> Array:
        return state.checked - best.value > 16 * best.precision() * jnp.abs(best.value)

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
        stretch = 0.5 / jnp.maximum(1 - share, 0.5 / _MOST_STRETCH)
        worthwhile = (slope < 0) & (jnp.abs(stretch - 1) > _CLOSE_ENOUGH) & (state.stretches < _MOST_STRETCHES)
        return jnp.where(worthwhile, stretch, 0)


def _neighbours(domain: Domain, state: DifferencesState) -> Array:
    """Where each variable goes in its own stencil point."""
    point, stencil = state.best.point, state.stencil
    size = jnp.abs(point)
    length = jnp.sqrt(state.best.precision() * size) * jnp.sqrt(jnp.minimum(size, domain.upper - domain.lower))
    length = jnp.maximum(length, jnp.abs(stencil.spacing))
    again = state.rechecking & (stencil.offsets != 0)
    step = inward(domain, point, length * jnp.sign(jnp.where(again, -stencil.offsets, stencil.spacing)))
    # Beside a bound the second point is on the same side as the first, at another distance.
    return domain.clip(point + jnp.where(again & (step * stencil.offsets > 0), 0.5 * stencil.offsets, step))


def _measure(domain: Domain, state: DifferencesState, measured: Array, outputs: Array) -> Stencil:
    """The stencil with the outputs at the neighbours of the `measured` variables taken in."""
    old, centre, neighbours = state.stencil, state.best, _neighbours(domain, state)
    # The offsets as the objective saw them, since decoding rounds.
    values = domain.decode(centre.point)
    offsets = (domain.decode(neighbours) - values) / domain.pull_back(values, jnp.ones_like(values))
    slopes = (outputs - centre.outputs[None]) / offsets[:, None]
    usable = measured & jnp.isfinite(slopes).all(axis=1) & jnp.isfinite(offsets)
    bends = (slopes - old.slopes) / (offsets - old.offsets)[:, None]
    paired = usable & state.rechecking & (old.offsets != 0) & jnp.isfinite(bends).all(axis=1)

    rounding = centre.precision() * jnp.abs(centre.outputs).max()
    signal = jnp.abs(bends).max(axis=1) * offsets**2
    resize = jnp.where(signal > 0, jnp.sqrt(_SIGNAL * rounding / signal), _MOST_RESIZE)
    length = jnp.abs(offsets) * jnp.clip(resize, 1 / _MOST_RESIZE, _MOST_RESIZE)
    spacing = jnp.where(paired, jnp.sign(old.spacing) * jnp.clip(length, epsilon() ** 2, 0.01), old.spacing)
    # After a failed point the other side is tried.
    spacing = jnp.where(measured & ~usable, -jnp.copysign(spacing, neighbours - centre.point), spacing)
    kept = ~measured | state.rechecking
    slopes, offsets = select(usable, (slopes, offsets), (old.slopes * kept[:, None], old.offsets * kept))
    return Stencil(slopes, offsets, select(paired, bends, old.bends), spacing)
