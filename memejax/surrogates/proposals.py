"""Which points to pay for."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.core import random
from memejax.core.population import Population
from memejax.core.pytree import concatenate, repeat, take
from memejax.core.task import Task
from memejax.memetic.selectors.lookup import nearest
from memejax.surrogates.archive import Archive, fingerprints
from memejax.surrogates.chart import Chart
from memejax.surrogates.ensemble import Ensemble
from memejax.surrogates.forecast import Forecast

_ROUNDS = 3
_NEWTON_LENGTHS = (1, 1 / 3, 1 / 9, 1 / 27, 1 / 81, 1 / 243, 1e6)
_MUTANTS = 16
_MOST_FOR_NEWTON = 64


def latin_hypercube(task: Task, key: Array, count: int) -> Array:
    """`count` points of the home region, one in each of `count` slices of every variable."""
    domain, (order_key, place_key) = task.domain, random.split(key)
    shape = (count, domain.size)
    shares = (jnp.argsort(random.uniform(order_key, shape), axis=0) + random.uniform(place_key, shape)) / count
    return domain.clip(domain.home_lower[None] + shares * (domain.home_upper - domain.home_lower)[None])


def mutants(task: Task, chart: Chart, point: Array, radius: Any, key: Array, count: int) -> Array:
    """Random neighbours at many distances up to `radius`, some with a discrete variable drawn anew."""
    domain, (step_key, length_key, redraw_key, value_key) = task.domain, random.split(key, 4)
    lengths = radius * 0.03 ** random.uniform(length_key, (count, 1)) / domain.size**0.5
    points = chart.moved(task, point, lengths * random.normal(step_key, (count, domain.size)))
    points = domain.redraw_steps(redraw_key, value_key, points, 1 / (1 + (domain.free & ~domain.smooth).sum()))
    return domain.snap(domain.clip(points))


def ventures(task: Task, point: Array, key: Array, count: int) -> Array:
    """Copies of a point with one variable drawn anew, most often a discrete one."""
    domain, (variable_key, value_key) = task.domain, random.split(key)
    variables = random.roulette(variable_key, domain.free * (1.0 + 3 * ~domain.smooth), (count, 1))
    return jnp.where(jnp.arange(domain.size)[None] == variables, domain.sample(value_key, count), point[None])


def _newton_steps(task: Task, ensemble: Ensemble, forecast: Forecast, point: Array, radius: Array) -> Array:
    """The minima of the predicted value's Taylor expansion in balls of several sizes."""
    domain, chart = task.domain, forecast.chart

    def height(point: Array) -> Array:
        return forecast.heights(task, ensemble, point[None])[0, 0]

    slope, curve = jax.linearize(jax.grad(height), point)
    pinned = ((point <= domain.lower) & (slope > 0)) | ((point >= domain.upper) & (slope < 0))
    basis = chart.moved(task, jnp.zeros_like(point), jnp.eye(domain.size)) * (domain.smooth & ~pinned)[None]
    with jax.default_matmul_precision("highest"):
        hessian = jnp.nan_to_num(jax.vmap(curve)(basis) @ basis.T)
        curvatures, axes = jnp.linalg.eigh(hessian)
        pull = (basis @ slope) @ axes
        # Damping by the slope over a length keeps the step within that length.
        lengths = radius * jnp.array(_NEWTON_LENGTHS)[:, None]
        steps = -pull[None] / (jnp.abs(curvatures)[None] + jnp.linalg.norm(pull) / lengths + 1e-30)
        steps *= jnp.minimum(1, radius / (jnp.linalg.norm(steps, axis=1, keepdims=True) + 1e-30))
        return domain.clip(point[None] + jnp.nan_to_num(steps @ axes.T @ basis))


def predicted_optimum(
    task: Task, ensemble: Ensemble, forecast: Forecast, start: Array, radius: Array, key: Array
) -> Population:
    """The best predicted point about `radius` from `start`, by Newton steps and mutations."""
    smooth = task.domain.has_smooth and task.domain.size <= _MOST_FOR_NEWTON

    def improve(best: Population, key: Array) -> tuple[Population, None]:
        points = [best.points[None], mutants(task, forecast.chart, best.points, radius / _ROUNDS, key, _MUTANTS)]
        if smooth:
            points.append(_newton_steps(task, ensemble, forecast, best.points, radius / _ROUNDS))
        trials = jnp.concatenate(points)
        return Population(trials, forecast.score(task, ensemble, trials)).best(), None

    return lax.scan(improve, Population(start, task.unheard()), random.split(key, _ROUNDS))[0]


def choose(
    task: Task, forecast: Forecast, archive: Archive, tiers: list[Population], boldness: Array, count: int
) -> tuple[Array, Array]:
    """`count` distinct new points, and their places in the joined `tiers`.

    An earlier tier goes first. Within one, a point's rank counts against it, and its distance from known points for it.
    A point whose score is empty is taken only when no other is new.
    """
    candidates = concatenate(*tiers)
    merits = [
        (tier.score.ranks() / len(tier.points) + 2 * level + 4 * len(tiers) * tier.score.failed)
        for level, tier in enumerate(tiers)
    ]
    merit = jnp.concatenate(merits)
    inputs, asked = (forecast.chart.inputs(task, points)[0] for points in (candidates.points, archive.asked))
    known, valid = jnp.concatenate([forecast.neighbours, asked]), jnp.append(forecast.near, archive.was_asked)
    apart = jnp.minimum(nearest(inputs, known, valid=valid)[0][:, 0], 1e6)
    prints = fingerprints(task.domain, candidates.points)
    repeats = repeat(jnp.bool(False), len(prints)) if task.noisy else archive.holds(prints)

    def pick(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        apart, repeats = carry
        usual = jnp.where(candidates.score.failed, 0, apart).sum() / jnp.maximum((~candidates.score.failed).sum(), 1)
        bonus = boldness * jnp.minimum(apart / (usual + 1e-30), 1)
        place = (merit - bonus + 100 * len(tiers) * repeats).argmin().astype(jnp.int32)
        apart = jnp.minimum(apart, jnp.linalg.norm(inputs - take(inputs, place)[None], axis=1))
        return (apart, repeats | (prints == take(prints, place))), place

    places = lax.scan(pick, (apart, repeats), length=count)[1]
    return take(candidates.points, places), places
