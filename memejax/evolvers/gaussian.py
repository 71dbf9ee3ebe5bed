"""The search distribution of CMA-ES: how it is sampled, how it adapts, and when it has converged.

A sample is `fold(mean + widths * (factor @ z))` for a standard normal step z. All learning happens in the basis of
the steps, where the covariance stays close to the identity. So float32 copes with condition numbers at which the
covariance itself could not be stored, and a Cholesky factor serves in place of eigenvectors.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from memejax.core import random
from memejax.core.algorithm import Population, Task
from memejax.core.domain import Domain
from memejax.core.outcome import Score
from memejax.core.pytree import Struct, concatenate, repeat, select, take
from memejax.evolvers.bounds import fold, unfold
from memejax.evolvers.cma_rates import Rates
from memejax.evolvers.stagnation import Stagnation, clearly_beats, is_point

# Up to this dimension a factorisation costs less than the branch that would put it off.
_ALWAYS_FACTORISE = 24


def _product(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


class Shape(Struct):
    """The covariance `B @ pending @ B.T`, where `B = widths[:, None] * factor`.

    Attributes:
        widths: The standard deviation of each coordinate, step size included.
        factor: The Cholesky factor of the correlations. None for a diagonal covariance.
        pending: What was learned since the last factorisation. A vector for a diagonal covariance.
        path: The evolution path p_c, in the basis of the steps.
        wait: How much of the covariance `pending` has replaced.
    """

    widths: Array
    factor: Array | None
    pending: Array
    path: Array
    wait: Array

    @classmethod
    def of(cls, widths: Array, diagonal: bool) -> "Shape":
        identity = jnp.ones_like(widths) if diagonal else jnp.eye(len(widths))
        return cls(widths, None if diagonal else identity, identity, jnp.zeros_like(widths), jnp.zeros(()))

    def stretch(self, steps: Array) -> Array:
        """Steps as moves in coordinates."""
        moves = steps if self.factor is None else jnp.inner(steps, self.factor, precision=lax.Precision.HIGHEST)
        return moves * jnp.broadcast_to(self.widths, moves.shape)

    def whiten(self, move: Array) -> Array:
        """A move in coordinates as a step."""
        return move / self.widths if self.factor is None else _solve(self.factor, move / self.widths)

    def factorised(self) -> "Shape":
        """The same covariance, with `pending` moved into the widths and the factor."""
        eps = jnp.finfo(self.widths.dtype).eps
        fresh = Shape.of(self.widths, self.factor is None)
        if self.factor is None:
            root = jnp.sqrt(jnp.maximum(self.pending, eps))
            return fresh.replace(widths=self.widths * root, path=self.path / root)
        root = lax.linalg.cholesky(self.pending, symmetrize_input=False)
        # A failed factorisation is NaN throughout; that generation's lesson is dropped.
        root = jnp.where(root[-1, -1] > 0, root, fresh.pending)
        factor = _product(self.factor, root)
        lengths = jnp.sqrt(jnp.square(factor).sum(axis=1))
        factor = factor / lengths[:, None]
        factor = jnp.where(fresh.pending > 0, jnp.maximum(factor, eps), factor)
        return fresh.replace(widths=self.widths * lengths, factor=factor, path=_solve(root, self.path))


def _solve(lower: Array, vector: Array) -> Array:
    return lax.linalg.triangular_solve(lower, vector[:, None], left_side=True, lower=True)[:, 0]


class Gaussian(Struct):
    """One run of CMA-ES.

    Attributes:
        mean: The centre, before it is folded into the box.
        step_path: The evolution path p_sigma.
        step_path_variance: What its entries' variance would be by now without selection.
        guest: The best point injected since the last update, as a step. It is ranked with the next samples.
        median: The median score of the last generation.
        stagnation: Watches that median.
        flat: For how many generations in a row the best sample was no better than the median.
    """

    rates: Rates
    mean: Array
    shape: Shape
    step_path: Array
    step_path_variance: Array
    guest: Population
    median: Score
    stagnation: Stagnation
    flat: Array

    @classmethod
    def start(cls, task: Task, rates: Rates, centre: Array, sigma: Any, diagonal: bool) -> "Gaussian":
        mean, zeros = unfold(task.domain, centre, centre), jnp.zeros_like(centre)
        shape = Shape.of(_limit_widths(task.domain, zeros + sigma, mean), diagonal)
        nobody = Population(zeros, task.unheard())
        return cls(rates, mean, shape, zeros, jnp.zeros(()), nobody, nobody.score, Stagnation.start(task), jnp.int32(0))

    def sample(self, domain: Domain, key: Array, count: int) -> tuple[Array, Array]:
        """Points in the box, and the steps behind them."""
        steps = jnp.where(domain.free[None], random.normal(key, (count, domain.size)), 0)
        return fold(domain, self.mean[None] + self.shape.stretch(steps)), steps

    def invite(self, domain: Domain, newcomer: Population) -> "Gaussian":
        """Take a point from outside as the guest, its step cut to a length that a sample could have."""
        move = unfold(domain, newcomer.points, self.mean) - self.mean
        step = self.shape.whiten(jnp.where(domain.free, move, 0))
        n, largest = self.rates.dimension, jnp.maximum(jnp.abs(step).max(), 1)
        # Dividing by the largest entry first keeps the squares of a far point finite.
        step = step / largest
        step *= jnp.minimum(largest, (jnp.sqrt(n) + 2 * n / (n + 2)) / jnp.linalg.norm(step))
        welcome = newcomer.score.beats(self.guest.score) & jnp.isfinite(step).all()
        return self.replace(guest=select(welcome, Population(step, newcomer.score), self.guest))

    def adapt(self, domain: Domain, steps: Array, score: Score, heard: Array) -> "Gaussian":
        """One generation's update. Rows that were not `heard` have the worst score, and count for nothing."""
        rates, guest = self.rates, self.guest.points
        score = concatenate(score, repeat(self.guest.score, 1))
        ranks = score.ranks()
        weights = take(rates.weights, ranks)
        good = jnp.where(score.failed, 0, jnp.maximum(weights, 0))
        total, squares = good.sum(), jnp.square(good).sum()
        informed = total > 0
        good /= jnp.where(informed, total, 1)
        # A bad step counts by its direction alone, which bounds the variance that it can take away.
        bad = jnp.where(heard & informed, jnp.minimum(weights[:-1], 0), 0)
        signed = good[:-1] + bad * rates.dimension / jnp.maximum(jnp.square(steps).sum(axis=1), 1e-12)

        shift = _product(good[:-1], steps) + good[-1] * guest
        standard_shift = shift * total * lax.rsqrt(jnp.where(informed, squares, 1))
        step_path = _cumulate(self.step_path, standard_shift, rates.step_path)
        variance = 1 - (1 - rates.step_path) ** 2 * (1 - self.step_path_variance)
        length = jnp.linalg.norm(step_path)
        growth = jnp.exp(jnp.minimum(rates.step_path / rates.damping * (length / rates.expected_norm - 1), 1))
        # While the step size is far too small, the path would stretch the covariance in its place.
        steady = length < jnp.sqrt(variance) * (1.4 + 2 / (rates.dimension + 1)) * rates.expected_norm
        path = _cumulate(self.shape.path, jnp.where(steady, standard_shift, 0), rates.path)

        replaced = rates.rank_one * jnp.where(steady, 1, (1 - rates.path) ** 2) + rates.rank_mu * (1 + bad.sum())
        if self.shape.factor is None:
            rank_one, rank_mu = path**2, _product(signed, steps**2) + good[-1] * guest**2
        else:
            rank_one = jnp.outer(path, path)
            rank_mu = _product((signed[:, None] * steps).T, steps) + good[-1] * jnp.outer(guest, guest)
        pending = (1 - replaced) * self.shape.pending + rates.rank_one * rank_one + rates.rank_mu * rank_mu

        # With no finite value to go by, look farther afield. With no value at all, stay.
        anything = heard.any()
        shape = self.shape.replace(
            widths=self.shape.widths * jnp.where(informed, growth, jnp.where(anything, 1.5, 1)),
            pending=jnp.where(informed, pending, self.shape.pending),
            path=jnp.where(informed, path, self.shape.path),
            wait=self.shape.wait + jnp.where(informed, rates.rank_one + rates.rank_mu, 0),
        )
        if shape.factor is None or domain.size <= _ALWAYS_FACTORISE:
            shape = shape.factorised()
        else:
            shape = lax.cond(shape.wait * rates.dimension > 0.5, Shape.factorised, lambda shape: shape, shape)
        mean = self.mean + self.shape.stretch(shift)
        best, median = (_at_rank(score, ranks, place) for place in (0, (rates.size // 2).astype(jnp.int32)))
        watch = (median, self.stagnation.after(median), jnp.where(clearly_beats(best, median), 0, self.flat + 1))
        return Gaussian(
            rates,
            mean,
            shape.replace(widths=_limit_widths(domain, shape.widths, mean)),
            *select(informed, (step_path, variance), (self.step_path, self.step_path_variance)),
            self.guest.only(jnp.asarray(False)),
            *select(anything, watch, (self.median, self.stagnation, self.flat)),
        )

    def converged(self, domain: Domain) -> Array:
        """Whether the distribution has shrunk to a point, the values are flat, or their median no longer falls."""
        n, size = self.rates.dimension, self.rates.size
        return (
            (is_point(self.shape.widths, self.mean) | ~domain.free).all()
            | (self.flat >= 10 + 10 * n / size)
            | (self.stagnation.age >= 100 + 30 * n * jnp.sqrt(n) / size)
        )


def _cumulate(path: Array, step: Array, rate: Array) -> Array:
    return (1 - rate) * path + jnp.sqrt(rate * (2 - rate)) * step


def _at_rank(score: Score, ranks: Array, place: Any) -> Score:
    return take(score, jnp.where(ranks == place, jnp.arange(len(ranks), dtype=jnp.int32), 0).max())


def _limit_widths(domain: Domain, widths: Array, mean: Array) -> Array:
    """At most a third of the range, and enough to reach the next float or the next whole number."""
    limits = jnp.finfo(widths.dtype)
    least = jnp.maximum(limits.eps / 2 * jnp.abs(mean), math.sqrt(limits.tiny))
    if domain.has_discrete:
        cell = 1 / domain.unit
        if domain.has_log:
            cell /= jnp.where(domain.log, domain.decode(fold(domain, mean)), 1)
        # About one sample in three then leaves the mean's cell, whatever the number of variables.
        least = jnp.where(domain.discrete, cell / math.sqrt(8 * math.log(2 + domain.size)), least)
    return jnp.maximum(jnp.minimum(widths, (domain.upper - domain.lower) / 3), least)
