"""The compiled part of the search: Levenberg-Marquardt on the free numbers of a batch of formulas, one by one.

It works on the normal equations, summed over tiles of rows, so that one compilation serves every table.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from memejax.core.pytree import select, take
from memejax.programs.grammar import Grammar
from memejax.programs.schedules import run_taped
from memejax.symbolic.fitting.encoding import LAW_WIDTH, MAX_FREE, MAX_LAWS, MAX_NODES, MAX_SLOTS, TABLE_SIZE
from memejax.symbolic.formulas.formula import TINY

# `loss(y_true, y_pred)` gives each row's loss, or their mean.
type Loss = Callable[..., Array]

_FIRST_DAMPING = 1e-5
_MIN_DAMPING = 1e-14
_MAX_DAMPING = 1e5
# The damping falls by the first factor after a step that gains, and rises by the second after one that does not.
_DAMPING_FALL = 10
_DAMPING_RISE = 20
_MIN_DAMPING_AFTER_FAILURE = 1e-6
# Under more damping than this, a short step does not show that the fit has converged.
_MAX_DAMPING_TO_CONVERGE = 1e-3
# After its first steps, a fit that trails its goal stops if it could not close the gap in so many more like its last.
_MIN_STEPS = 3
_PATIENCE_STEPS = 12
# After more steps, it also stops if its loss is still this many times its goal.
_LATE_STEPS = 10
_MAX_LATE_RATIO = 3
# The search for a row's ideal prediction zooms in on a grid in asinh(prediction).
_GRID_POINTS = 33
_GRID_REACH = 8
_ZOOMS = 8
_ZOOM_FACTOR = 12.0

_LAWS_END = MAX_LAWS * LAW_WIDTH


class Tiles[Values: (np.ndarray, Array)](NamedTuple):
    """The sample, as [tiles, columns, TILE] for the first two, and [tiles, TILE] for the others."""

    logs: Values
    negative: Values
    target: Values
    ideal: Values
    weights: Values


class Jobs[Values: (np.ndarray, Array)](NamedTuple):
    """A row for each formula, as in `Encoding`, and the loss that would make it of use."""

    symbols: Values
    columns: Values
    table: Values
    free: Values
    goal: Values


class Settings[Values: (np.ndarray, Array)](NamedTuple):
    """Scalars: how many jobs there are, the `View` with a knee of 0 for none, and when to stop."""

    num_jobs: Values
    first: Values
    tiles: Values
    max_steps: Values
    knee: Values
    tolerance: Values


class Fitted[Values: (np.ndarray, Array)](NamedTuple):
    """The free numbers, the weighted sum of the losses, half its Gauss-Newton Hessian, and the evaluations taken."""

    numbers: Values
    loss: Values
    curvature: Values
    evaluations: Values


class _Iterate(NamedTuple):
    """The best numbers so far with their normal equations, and the numbers to try next."""

    numbers: Array
    system: Array
    trial: Array
    damping: Array
    steps: Array
    done: Array


def _squared(knee: Array, target: Array, predicted: Array) -> tuple[Array, Array, Array]:
    """Each row's loss, half its slope, and half its curvature."""

    def warped() -> tuple[Array, Array]:
        scaled_prediction = predicted / knee
        scaled_target = target / knee
        error = knee * (jnp.arcsinh(scaled_prediction) - jnp.arcsinh(scaled_target))
        return error, lax.rsqrt(1 + scaled_prediction**2)

    error, slope = lax.cond(knee > 0, warped, lambda: (predicted - target, jnp.ones_like(target)))
    return error**2, error * slope, slope**2


def _row_loss(loss: Loss, predicted: Array, target: Array) -> Array:
    return jnp.sum(loss(target[None], predicted[None])).astype(predicted.dtype)


def row_losses(loss: Loss, target: Array, predicted: Array) -> Array:
    return jax.vmap(functools.partial(_row_loss, loss))(predicted, target)


def ideal_predictions(loss: Loss, target: Array) -> Array:
    """Where each row's loss is least: at the target, unless a search finds better, as under a link function."""

    def losses(predictions: Array) -> Array:
        values = jax.vmap(row_losses, (None, None, 0))(loss, target, predictions)
        return jnp.where(jnp.isfinite(values), values, jnp.inf)

    def zoom(centre: Array, reach: Array) -> tuple[Array, None]:
        grid = centre[None] + reach * jnp.linspace(-1, 1, _GRID_POINTS)[:, None]
        best = losses(jnp.sinh(grid)).argmin(axis=0)
        return jnp.take_along_axis(grid, best[None], 0)[0], None

    found = jnp.sinh(lax.scan(zoom, jnp.zeros_like(target), _GRID_REACH * _ZOOM_FACTOR ** -jnp.arange(_ZOOMS))[0])
    at_found, at_target = losses(jnp.stack([found, target]))
    return jnp.where(at_found + 1e-9 * jnp.abs(at_found) < at_target, found, target)


def _reweighted(
    loss: Loss, target: Array, ideal: Array, weights: Array, predicted: Array
) -> tuple[Array, Array, Array]:
    """`_squared` for any loss, by the parabola that touches it here and has its vertex at the ideal prediction."""
    values, slopes = jax.vmap(jax.value_and_grad(functools.partial(_row_loss, loss)))(predicted, target)
    excess = values - row_losses(loss, target, ideal)
    error = jnp.abs(predicted - ideal)
    slopes = jnp.where(jnp.isfinite(slopes), slopes / 2, 0)
    # An ideal that is endlessly far, as a logistic loss has, says less than the height above it.
    error = jnp.where(ideal == target, error, jnp.minimum(error, 2 * excess / (jnp.abs(slopes) + TINY)))
    # Rows count by their pull on the fit, so that large errors that hardly matter do not flatten the other parabolas.
    pulls = weights * jnp.abs(slopes)
    usual_error = (pulls * error).sum() / (pulls.sum() + TINY)
    return excess, slopes, jnp.abs(slopes) / (error + 1e-3 * usual_error + TINY)


def _linearisation(
    grammar: Grammar, loss: Loss | None, data: Tiles[Array], settings: Settings[Array], job: Jobs[Array]
) -> Callable[[Array], Array]:
    """From free numbers to their normal equations: the curvature, bordered by the gradient, with the loss last."""
    # For each free number: the node of the program that it moves, and its law and slot if it is in one.
    used = job.free < TABLE_SIZE - 1
    law, slot = jnp.divmod(job.free, LAW_WIDTH)
    in_law = job.free < _LAWS_END
    node = (job.symbols[None] == law[:, None] + 1).argmax(axis=1)
    node = jnp.where(in_law, node, jnp.minimum(job.free - _LAWS_END, MAX_NODES - 1))
    law = jnp.minimum(law, MAX_LAWS - 1)
    is_exponent = in_law & (slot < MAX_SLOTS)
    slot = jnp.minimum(slot, MAX_SLOTS - 1)
    is_odd = job.table[:_LAWS_END].reshape(MAX_LAWS, LAW_WIDTH)[:, :MAX_SLOTS] % 2 == 1
    corner = np.zeros((MAX_FREE + 1, MAX_FREE + 1), bool)
    corner[-1, -1] = True

    def row_terms(tile: Array, predicted: Array) -> tuple[Array, Array, Array]:
        arguments = (settings.knee, data.target[tile], predicted)
        if loss is None:
            return _squared(*arguments)

        def custom(knee: Array, target: Array, predicted: Array) -> tuple[Array, Array, Array]:
            return _reweighted(loss, target, data.ideal[tile], data.weights[tile], predicted)

        return lax.cond(settings.knee > 0, _squared, custom, *arguments)

    def linearise(numbers: Array) -> Array:
        table = job.table.at[job.free].set(numbers)
        laws = table[:_LAWS_END].reshape(MAX_LAWS, LAW_WIDTH)
        constants = table[_LAWS_END:-1]

        def add_tile(tile: Array, total: Array) -> Array:
            logs = take(data.logs, (tile, job.columns))
            negative = take(data.negative, (tile, job.columns))
            # A law is negative where it has an odd number of odd powers of negative values.
            flips = (is_odd.astype(jnp.float32) @ negative).astype(jnp.int32) & 1
            products = lax.optimization_barrier(jnp.exp(laws[:, :MAX_SLOTS] @ logs) * (1 - 2 * flips))
            outputs, tape = run_taped(grammar, job.symbols[None], constants[None], 0, laws[:, MAX_SLOTS:] * products)
            losses, slopes, curvatures = (part * data.weights[tile] for part in row_terms(tile, outputs[0]))
            root = jnp.sqrt(curvatures)
            # The chain rule: the tape has the output's slope in each node, and the rest is the node's in the number.
            inner = jnp.where(is_exponent[:, None], take(logs, slot) * take(laws[:, MAX_SLOTS], law)[:, None], 1)
            jacobian = take(tape.slopes, node) * jnp.where(in_law[:, None], take(products, law) * inner, 1) * root[None]
            bordered = jnp.vstack([jnp.where(used[:, None], jacobian, 0), jnp.where(root > 0, slopes / root, 0)])
            bordered = lax.optimization_barrier(bordered)
            return total + jnp.where(corner, losses.sum(), bordered @ bordered.T)

        return lax.fori_loop(settings.first, settings.first + settings.tiles, add_tile, jnp.zeros(corner.shape))

    return linearise


def _fit_one(
    grammar: Grammar, loss: Loss | None, data: Tiles[Array], settings: Settings[Array], job: Jobs[Array]
) -> Fitted[Array]:
    linearise = _linearisation(grammar, loss, data, settings, job)

    def advance(last: _Iterate) -> _Iterate:
        tried = linearise(last.trial)
        old_loss = last.system[-1, -1]
        improved = tried[-1, -1] < old_loss
        numbers, system = select(improved, (last.trial, tried), (last.numbers, last.system))
        damping = jnp.where(
            improved,
            jnp.maximum(last.damping / jnp.where(last.steps > 0, _DAMPING_FALL, 1), _MIN_DAMPING),
            jnp.maximum(last.damping * _DAMPING_RISE, _MIN_DAMPING_AFTER_FAILURE),
        )

        curvature = system[:-1, :-1]
        gradient = system[:-1, -1]
        new_loss = system[-1, -1]
        diagonal = jnp.diagonal(curvature)
        ridge = jnp.where(diagonal > 0, damping * diagonal, 1)
        root = lax.linalg.cholesky(curvature + jnp.diag(ridge), symmetrize_input=False)
        step = -cho_solve((root, True), gradient)

        predicted_gain = (step * (ridge * step - gradient)).sum()
        gains_little = predicted_gain <= settings.tolerance * jnp.abs(new_loss)
        converged = gains_little & ((damping < _MAX_DAMPING_TO_CONVERGE) | ~improved)
        projected_loss = new_loss * (new_loss / old_loss) ** _PATIENCE_STEPS
        hopeless = improved & (last.steps >= _MIN_STEPS) & (projected_loss > job.goal)
        hopeless |= (last.steps >= _LATE_STEPS) & (new_loss > _MAX_LATE_RATIO * job.goal)
        steps = last.steps + 1
        done = converged | hopeless | (damping > _MAX_DAMPING) | (steps >= settings.max_steps) | ~(new_loss < jnp.inf)
        return _Iterate(numbers=numbers, system=system, trial=numbers + step, damping=damping, steps=steps, done=done)

    start = take(job.table, job.free)
    first = _Iterate(
        numbers=start,
        system=jnp.full((MAX_FREE + 1, MAX_FREE + 1), jnp.inf),
        trial=start,
        damping=jnp.asarray(_FIRST_DAMPING),
        steps=jnp.int32(0),
        done=jnp.bool(False),
    )
    last = lax.while_loop(lambda iterate: ~iterate.done, advance, first)
    return Fitted(
        numbers=last.numbers, loss=last.system[-1, -1], curvature=last.system[:-1, :-1], evaluations=last.steps
    )


def fit(
    grammar: Grammar, loss: Loss | None, data: Tiles[Array], settings: Settings[Array], jobs: Jobs[Array]
) -> Fitted[Array]:
    """Call it in float64. `loss` is None for squares, and must otherwise be hashable."""

    def fill(index: Array, results: Fitted[Array]) -> Fitted[Array]:
        new = _fit_one(grammar, loss, data, settings, jax.tree.map(lambda leaf: leaf[index], jobs))
        return jax.tree.map(lambda whole, part: lax.dynamic_update_index_in_dim(whole, part, index, 0), results, new)

    size = len(jobs.goal)
    blank = Fitted(
        numbers=jnp.zeros((size, MAX_FREE)),
        loss=jnp.zeros(size),
        curvature=jnp.zeros((size, MAX_FREE, MAX_FREE)),
        evaluations=jnp.zeros(size, jnp.int32),
    )
    return lax.fori_loop(0, settings.num_jobs, fill, blank)
