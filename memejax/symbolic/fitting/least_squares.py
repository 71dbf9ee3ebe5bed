"""The compiled part of the search: Levenberg-Marquardt on the free numbers of a batch of formulas, one by one.

It works on the normal equations, summed over tiles of rows, so that one compilation serves every table.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from memejax.core.pytree import select, take
from memejax.programs.grammar import Grammar
from memejax.programs.schedules import run_taped
from memejax.symbolic.fitting.encoding import LAWS, NODES, NUMBERS, SLOTS, TABLE

_FIRST_DAMPING = 1e-5
_MIN_DAMPING = 1e-14
_MAX_DAMPING = 1e5
# A fit that trails its goal stops when it could not close the gap in this many steps like its last.
_PATIENCE = 12


class Tiles(NamedTuple):
    """[tiles, columns, TILE] for the first two, and [tiles, TILE] for the others."""

    logs: Any
    negative: Any
    target: Any
    ideal: Any
    weights: Any


class Jobs(NamedTuple):
    """A row for each formula, as in `Encoding`, and the loss that would make it of use."""

    symbols: Any
    columns: Any
    table: Any
    free: Any
    goal: Any


class Settings(NamedTuple):
    """How many jobs there are, the `View` with a knee of 0 for none, and when to stop."""

    count: Any
    first: Any
    tiles: Any
    steps: Any
    knee: Any
    tolerance: Any


class Fitted(NamedTuple):
    """The free numbers, the weighted sum of the losses, half its Gauss-Newton Hessian, and the evaluations taken."""

    numbers: Any
    loss: Any
    curvature: Any
    evaluations: Any


def _squared(knee: Array, target: Array, predicted: Array) -> tuple[Array, ...]:
    """Each row's loss, half its slope, and half its curvature."""

    def warped() -> tuple[Array, Array]:
        own = predicted / knee
        wanted = target / knee
        return knee * (jnp.arcsinh(own) - jnp.arcsinh(wanted)), lax.rsqrt(1 + own**2)

    error, slope = lax.cond(knee > 0, warped, lambda: (predicted - target, jnp.ones_like(target)))
    return error**2, error * slope, slope**2


def _of_row(loss: Callable[..., Any], predicted: Array, target: Array) -> Array:
    return jnp.sum(loss(target[None], predicted[None])).astype(predicted.dtype)


def row_losses(loss: Any, target: Any, predicted: Any) -> Array:
    return jax.vmap(functools.partial(_of_row, loss))(predicted, target)


def ideal_predictions(loss: Any, target: Any) -> Array:
    """Where each row's loss is least: at the target, unless a search finds better, as under a link function."""

    def losses(places: Array) -> Array:
        values = jax.vmap(row_losses, (None, None, 0))(loss, target, places)
        return jnp.where(jnp.isfinite(values), values, jnp.inf)

    def zoom(centre: Array, reach: Array) -> tuple[Array, None]:
        places = centre[None] + reach * jnp.linspace(-1, 1, 33)[:, None]
        return jnp.take_along_axis(places, losses(jnp.sinh(places)).argmin(axis=0)[None], 0)[0], None

    found = jnp.sinh(lax.scan(zoom, jnp.zeros_like(target), 8 * 12.0 ** -jnp.arange(8))[0])
    there, here = losses(jnp.stack([found, target]))
    return jnp.where(there + 1e-9 * jnp.abs(there) < here, found, target)


def _reweighted(
    loss: Callable[..., Any], target: Array, ideal: Array, weights: Array, predicted: Array
) -> tuple[Array, ...]:
    """The same for any loss, by the parabola that touches it here and has its vertex at the ideal prediction."""
    values, slopes = jax.vmap(jax.value_and_grad(functools.partial(_of_row, loss)))(predicted, target)
    excess = values - row_losses(loss, target, ideal)
    error = jnp.abs(predicted - ideal)
    slopes = jnp.where(jnp.isfinite(slopes), slopes / 2, 0)
    # An ideal that is endlessly far, as a logistic loss has, says less than the height above it.
    error = jnp.where(ideal == target, error, jnp.minimum(error, 2 * excess / (jnp.abs(slopes) + 1e-300)))
    # Rows count by their pull on the fit, so that large errors that hardly matter do not flatten the other parabolas.
    pulls = weights * jnp.abs(slopes)
    usual_error = (pulls * error).sum() / (pulls.sum() + 1e-300)
    return excess, slopes, jnp.abs(slopes) / (error + 1e-3 * usual_error + 1e-300)


def _fit_one(grammar: Grammar, loss: Any, data: Tiles, order: Settings, job: Jobs) -> Fitted:
    used = job.free < TABLE - 1
    width = SLOTS + 1
    law, slot = jnp.divmod(job.free, width)
    in_law = job.free < LAWS * width
    node = (job.symbols[None] == law[:, None] + 1).argmax(axis=1)
    node = jnp.where(in_law, node, jnp.minimum(job.free - LAWS * width, NODES - 1))
    law = jnp.minimum(law, LAWS - 1)
    is_exponent = in_law & (slot < SLOTS)
    slot = jnp.minimum(slot, SLOTS - 1)
    odd = job.table[: LAWS * width].reshape(LAWS, width)[:, :SLOTS] % 2 == 1

    def linearise(numbers: Array) -> Array:
        """The curvature, bordered by the gradient, with the loss in the corner."""
        table = job.table.at[job.free].set(numbers)
        laws = table[: LAWS * width].reshape(LAWS, width)
        constants = table[LAWS * width : -1]

        def add_tile(tile: Array, total: Array) -> Array:
            logs, negative = (take(each, (tile, job.columns)) for each in (data.logs, data.negative))
            flips = (odd.astype(jnp.float32) @ negative).astype(jnp.int32) & 1
            bare = lax.optimization_barrier(jnp.exp(laws[:, :SLOTS] @ logs) * (1 - 2 * flips))
            outputs, tape = run_taped(grammar, job.symbols[None], constants[None], 0, laws[:, SLOTS:] * bare)
            rows = (order.knee, data.target[tile], outputs[0])
            if loss is None:
                parts = _squared(*rows)
            else:
                parts = lax.cond(
                    order.knee > 0,
                    _squared,
                    lambda _, target, own: _reweighted(loss, target, data.ideal[tile], data.weights[tile], own),
                    *rows,
                )
            losses, slopes, curvatures = (each * data.weights[tile] for each in parts)
            root = jnp.sqrt(curvatures)
            inner = jnp.where(is_exponent[:, None], take(logs, slot) * take(laws[:, SLOTS], law)[:, None], 1)
            jacobian = take(tape.slopes, node) * jnp.where(in_law[:, None], take(bare, law) * inner, 1) * root[None]
            bordered = jnp.vstack([jnp.where(used[:, None], jacobian, 0), jnp.where(root > 0, slopes / root, 0)])
            bordered = lax.optimization_barrier(bordered)
            return total + jnp.where(corner, losses.sum(), bordered @ bordered.T)

        corner = np.arange((NUMBERS + 1) ** 2).reshape(NUMBERS + 1, -1) == (NUMBERS + 1) ** 2 - 1
        return lax.fori_loop(order.first, order.first + order.tiles, add_tile, jnp.zeros(corner.shape))

    def advance(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        numbers, system, trial, damping, count, _ = carry
        new = linearise(trial)
        before = system[-1, -1]
        better = new[-1, -1] < before
        numbers, system = select(better, (trial, new), (numbers, system))
        damping = jnp.where(
            better, jnp.maximum(damping / jnp.where(count > 0, 10, 1), _MIN_DAMPING), jnp.maximum(damping * 20, 1e-6)
        )
        curvature = system[:-1, :-1]
        gradient = system[:-1, -1]
        now = system[-1, -1]
        diagonal = jnp.diagonal(curvature)
        ridge = jnp.where(diagonal > 0, damping * diagonal, 1)
        root = lax.linalg.cholesky(curvature + jnp.diag(ridge), symmetrize_input=False)
        step = -cho_solve((root, True), gradient)
        promise = (step * (ridge * step - gradient)).sum()
        settled = (promise <= order.tolerance * jnp.abs(now)) & ((damping < 1e-3) | ~better)
        hopeless = better & (count >= 3) & (now * (now / before) ** _PATIENCE > job.goal)
        hopeless |= (count >= 10) & (now > 3 * job.goal)
        done = settled | hopeless | (damping > _MAX_DAMPING) | (count + 1 >= order.steps) | ~(now < jnp.inf)
        return numbers, system, numbers + step, damping, count + 1, done

    start = take(job.table, job.free)
    unknown = jnp.full((NUMBERS + 1, NUMBERS + 1), jnp.inf)
    carry = start, unknown, start, jnp.asarray(_FIRST_DAMPING), jnp.int32(0), jnp.bool(False)
    numbers, system, _, _, count, _ = lax.while_loop(lambda carry: ~carry[-1], advance, carry)
    return Fitted(numbers, system[-1, -1], system[:-1, :-1], count)


def fit(grammar: Grammar, loss: Any, data: Tiles, order: Settings, jobs: Jobs) -> Fitted:
    """Call it in float64. `loss` is None for squares, or a hashable `loss(y_true, y_pred)`."""
    one = functools.partial(_fit_one, grammar, loss, data, order)
    size = len(jobs.goal)

    def fill(index: Array, results: Fitted) -> Fitted:
        new = one(jax.tree.map(lambda leaf: leaf[index], jobs))
        return jax.tree.map(lambda whole, part: lax.dynamic_update_index_in_dim(whole, part, index, 0), results, new)

    blank = Fitted(
        jnp.zeros((size, NUMBERS)), jnp.zeros(size), jnp.zeros((size, NUMBERS, NUMBERS)), jnp.zeros(size, jnp.int32)
    )
    return lax.fori_loop(0, order.count, fill, blank)
