"""Which points to evaluate with the real objective."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.core import random
from memejax.core.population import Population
from memejax.core.pytree import concatenate, repeat, take
from memejax.core.task import Task
from memejax.memetic.selectors.lookup import nearest
from memejax.surrogates.archive import Archive, hashes_of
from memejax.surrogates.ensemble import Ensemble
from memejax.surrogates.fitted import FittedModels
from memejax.surrogates.whitening import Whitening

# The shortest mutation, as a share of the longest.
_MIN_MUTATION_SHARE = 0.03
# The weight of a discrete variable to be redrawn is this much more than the 1 of a real one.
_EXTRA_DISCRETE_WEIGHT = 3

# The search for the predicted optimum.
_STEPS = 3
_MUTANTS_PER_ROUND = 12
_MAX_NEWTON_VARIABLES = 64
# In the models' features.
_DIFFERENCE_STEP = 0.01
# As shares of the radius. The last one gives a step that is all but undamped.
_NEWTON_LENGTHS = (1, 1 / 3, 1 / 9, 1 / 27, 1 / 81, 1 / 243, 1e6)

# What counts against a candidate. Its rank within its tier counts from 0 to 1, so each of these outweighs the last.
_TIER_PENALTY = 2
_EMPTY_PENALTY_PER_TIER = 4
_REPEAT_PENALTY_PER_TIER = 100
_MAX_DISTANCE = 1e6

# It keeps a divisor above 0.
_TINY = 1e-30


def latin_hypercube(task: Task, key: Array, count: int) -> Array:
    """`count` points of the home region, one in each of `count` slices of every variable."""
    domain = task.domain
    order_key, offset_key = random.split(key)
    shape = (count, domain.size)
    slices = jnp.argsort(random.uniform(order_key, shape), axis=0)
    shares = (slices + random.uniform(offset_key, shape)) / count
    return domain.clip(domain.home_lower[None] + shares * (domain.home_upper - domain.home_lower)[None])


def mutants(task: Task, whitening: Whitening, point: Array, radius: Array | float, key: Array, count: int) -> Array:
    """Random neighbours at many distances up to `radius`, some with a discrete variable drawn anew."""
    domain = task.domain
    step_key, length_key, redraw_key, value_key = random.split(key, 4)
    lengths = radius * _MIN_MUTATION_SHARE ** random.uniform(length_key, (count, 1))
    steps = lengths / domain.size**0.5 * random.normal(step_key, (count, domain.size))
    points = whitening.moved(task, point, steps)
    num_discrete = (domain.free & ~domain.smooth).sum()
    points = domain.redraw_steps(redraw_key, value_key, points, 1 / (1 + num_discrete))
    return domain.snap(domain.clip(points))


def with_one_redrawn(task: Task, point: Array, key: Array, count: int) -> Array:
    """Copies of a point with one variable drawn anew, most often a discrete one."""
    domain = task.domain
    variable_key, value_key = random.split(key)
    weights = domain.free * (1.0 + _EXTRA_DISCRETE_WEIGHT * ~domain.smooth)
    variables = random.roulette(variable_key, weights, (count, 1))
    is_redrawn = jnp.arange(domain.size)[None] == variables
    return jnp.where(is_redrawn, domain.sample(value_key, count), point[None])


def _newton_steps(task: Task, point: Array, gradient: Array, basis: Array, changes: Array, radius: Array) -> Array:
    """The minima of a Taylor expansion in balls of several sizes. `changes` are the gradient's along the `basis`."""
    domain = task.domain
    is_at_bound = ((point <= domain.lower) & (gradient > 0)) | ((point >= domain.upper) & (gradient < 0))
    basis *= (domain.smooth & ~is_at_bound)[None]
    with jax.default_matmul_precision("highest"):
        curvatures, axes = jnp.linalg.eigh(jnp.nan_to_num(changes @ basis.T))
        slopes = (basis @ gradient) @ axes
        # Damping by the slope over a length keeps the step within that length.
        lengths = radius * jnp.array(_NEWTON_LENGTHS)[:, None]
        damping = jnp.linalg.norm(slopes) / lengths
        steps = -slopes[None] / (jnp.abs(curvatures)[None] + damping + _TINY)
        steps *= jnp.minimum(1, radius / (jnp.linalg.norm(steps, axis=1, keepdims=True) + _TINY))
        return domain.clip(point[None] + jnp.nan_to_num(steps @ axes.T @ basis))


def predicted_optimum(
    task: Task, ensemble: Ensemble, models: FittedModels, start: Array, radius: Array, key: Array
) -> Population:
    """The best predicted point within about `radius` of `start`, by Newton steps and mutations.

    Each round scores the last one's steps and differentiates the models in one pass, so they are compiled only once.
    """
    uses_newton = task.domain.has_smooth and task.domain.size <= _MAX_NEWTON_VARIABLES
    basis = models.whitening.moved(task, jnp.zeros_like(start), jnp.eye(len(start))) if uses_newton else None
    step_radius = radius / _STEPS

    def total_value(points: Array) -> tuple[Array, Array]:
        predicted = models.predict(task, ensemble, points)
        return predicted[0].sum(), predicted

    def improve(carry: tuple[Population, Array], key: Array) -> tuple[tuple[Population, Array], None]:
        best, steps = carry
        near = mutants(task, models.whitening, best.points, step_radius, key, _MUTANTS_PER_ROUND)
        points = jnp.concatenate([best.points[None], steps, near])
        if basis is None:
            return (Population(points, models.score(task, ensemble, points)).best(), steps), None
        # Differences of gradients are exact for a quadratic, and take far fewer kernels than second derivatives do.
        stencil = best.points[None] + _DIFFERENCE_STEP * basis
        gradients, predicted = jax.grad(total_value, has_aux=True)(jnp.concatenate([points, stencil]))
        changes = (gradients[len(points) :] - gradients[:1]) / _DIFFERENCE_STEP
        candidates = Population(points, models.score_of(task, points, predicted[:, : len(points)]))
        best, gradient = take((candidates, gradients), candidates.score.argbest())
        return (best, _newton_steps(task, best.points, gradient, basis, changes, step_radius)), None

    first = (Population(start, task.unheard()), repeat(start, len(_NEWTON_LENGTHS) * uses_newton))
    return lax.scan(improve, first, random.split(key, _STEPS + uses_newton))[0][0]


def _distances_to_known(task: Task, models: FittedModels, archive: Archive, inputs: Array) -> Array:
    """From each row of features to the nearest point that was trained on or asked for."""
    asked, _ = models.whitening.inputs(task, archive.asked)
    known = jnp.concatenate([models.neighbours, asked])
    valid = jnp.append(models.is_neighbour, archive.was_asked)
    distances, _ = nearest(inputs, known, valid=valid)
    return jnp.minimum(distances[:, 0], _MAX_DISTANCE)


def choose(
    task: Task, models: FittedModels, archive: Archive, tiers: list[Population], exploration: Array, count: int
) -> tuple[Array, Array]:
    """`count` distinct new points, and their indices in the joined `tiers`.

    An earlier tier goes first. Within one, a point's rank counts against it, and its distance from known points counts
    for it with the weight `exploration`. A point whose score is empty is taken only when no other is new.
    """

    def penalties_of(level: int, tier: Population) -> Array:
        relative_ranks = tier.score.ranks() / len(tier.points)
        return relative_ranks + _TIER_PENALTY * level + _EMPTY_PENALTY_PER_TIER * len(tiers) * tier.score.failed

    candidates = concatenate(*tiers)
    penalties = jnp.concatenate([penalties_of(level, tier) for level, tier in enumerate(tiers)])
    inputs, _ = models.whitening.inputs(task, candidates.points)
    distances = _distances_to_known(task, models, archive, inputs)
    hashes = hashes_of(task.domain, candidates.points)
    # A noisy objective may be worth evaluating twice at one point.
    is_repeat = repeat(jnp.bool(False), len(hashes)) if task.noisy else archive.holds(hashes)

    def pick(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        distances, is_repeat = carry
        num_scored = (~candidates.score.failed).sum()
        mean_distance = jnp.where(candidates.score.failed, 0, distances).sum() / jnp.maximum(num_scored, 1)
        bonuses = exploration * jnp.minimum(distances / (mean_distance + _TINY), 1)
        totals = penalties - bonuses + _REPEAT_PENALTY_PER_TIER * len(tiers) * is_repeat
        index = totals.argmin().astype(jnp.int32)
        # For the later picks, this one is a known point.
        distances = jnp.minimum(distances, jnp.linalg.norm(inputs - take(inputs, index)[None], axis=1))
        is_repeat = is_repeat | (hashes == take(hashes, index))
        return (distances, is_repeat), index

    indices = lax.scan(pick, (distances, is_repeat), length=count)[1]
    return take(candidates.points, indices), indices
