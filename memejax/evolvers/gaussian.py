"""The search distribution of CMA-ES: how it is sampled, how it adapts, and when it has converged.

A sample is `fold(mean + covariance.stretch(step))` for a standard normal step.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.core import random
from memejax.core.outcome import Score
from memejax.core.population import Population
from memejax.core.pytree import Struct, concatenate, learned, repeat, select, take
from memejax.core.task import Task
from memejax.core.totals import totals
from memejax.evolvers.bounds import fold, unfold
from memejax.evolvers.cma_rates import Rates
from memejax.evolvers.covariance import Covariance
from memejax.evolvers.stagnation import BLIND_REACH, Stagnation, clearly_beats, is_point
from memejax.spaces.domain import Domain


class Gaussian(Struct):
    """One run of CMA-ES.

    Attributes:
        mean: The centre, before it is folded into the box.
        step_path: The evolution path p_sigma.
        injected: The best point injected since the last update, as a step. It is ranked with the next samples.
        stagnation: Watches the generations' median scores.
        flat_generations: For how many generations in a row the best sample was no better than the median.
    """

    mean: Array = learned("mean", "point")
    covariance: Covariance = learned("covariance")
    step_path: Array = learned("step_path")
    injected: Population
    stagnation: Stagnation = learned("stagnation")
    flat_generations: Array

    @classmethod
    def start(cls, task: Task, mean: Array, sigma: float | Array, diagonal: bool) -> "Gaussian":
        zeros = jnp.zeros_like(mean)
        return cls(
            mean=mean,
            covariance=Covariance.of(_limit_widths(task.domain, zeros + sigma, mean), diagonal),
            step_path=zeros,
            injected=Population(zeros, task.unheard()),
            stagnation=Stagnation.start(task),
            flat_generations=jnp.int32(0),
        )

    def sample(self, domain: Domain, key: Array, count: int) -> tuple[Array, Array]:
        """Points in the box, and the steps behind them."""
        steps = jnp.where(domain.free[None], random.normal(key, (count, domain.size)), 0)
        points = jax.vmap(lambda step: fold(domain, self.mean + self.covariance.stretch(step)))(steps)
        # The barrier has the points computed once, rather than again in every kernel that reads them.
        return lax.optimization_barrier(points), steps

    def inject(self, domain: Domain, rates: Rates, newcomer: Population) -> "Gaussian":
        """Keep a point from outside if it is the best so far. Its step is cut to a length that a sample could have."""
        move = unfold(domain, newcomer.points, self.mean) - self.mean
        step = self.covariance.whiten(jnp.where(domain.free, move, 0))
        # Dividing by the largest entry first keeps the squares of a far point finite.
        largest = jnp.maximum(jnp.abs(step).max(), 1)
        length = jnp.linalg.norm(step / largest)
        step = step / largest * jnp.minimum(largest, rates.max_injected_length / length)
        is_kept = newcomer.score.beats(self.injected.score) & jnp.isfinite(length)
        return self.replace(injected=select(is_kept, Population(step, newcomer.score), self.injected))

    def adapt(self, domain: Domain, rates: Rates, steps: Array, score: Score, heard: Array) -> "Gaussian":
        """One generation's update. Rows that were not `heard` have the worst score, and count for nothing."""
        # The injected point is the last row of the scores and the weights.
        score = concatenate(score, repeat(self.injected.score, 1))
        heard = jnp.pad(heard, (0, 1))
        ranks = score.ranks()
        weights = take(rates.weights, ranks)
        # A failed point never attracts, and the injected one never repels.
        good = jnp.where(score.failed, 0, jnp.maximum(weights, 0))
        bad = jnp.where(heard, jnp.minimum(weights, 0), 0)
        # The rows of the best and the median are found as sums, so that they share a kernel with the other sums.
        rows = jnp.arange(len(ranks), dtype=jnp.int32)
        at_best = jnp.where(ranks == 0, rows, 0)
        at_median = jnp.where(ranks == rates.size.astype(jnp.int32) // 2, rows, 0)
        sums = totals(good, good**2, bad, heard, at_best, at_median)
        good_sum, good_squares, bad_sum, num_heard, best_row, median_row = sums

        # With no finite value to go by, every rate is zero.
        informed = (good_sum > 0) & (num_heard > 0)
        good = jnp.where(informed, good / good_sum, 0)
        shift = (good[:-1, None] * steps).sum(axis=0) + good[-1] * self.injected.points
        standard_shift = shift * jnp.where(informed, good_sum * lax.rsqrt(good_squares), 0)
        step_path = (1 - informed * rates.step_path) * self.step_path + rates.step_path_gain * standard_shift
        length = jnp.linalg.norm(step_path)
        growth = jnp.exp(jnp.minimum(rates.growth * (length - rates.expected_length), 1))

        # While the step size is far too small, the path would stretch the covariance in its place.
        steady = length < rates.steady_length
        old = self.covariance
        path = (1 - informed * rates.path) * old.path + steady * rates.path_gain * standard_shift
        # A bad step counts by its direction alone, which bounds the variance that it can take away.
        signed = good[:-1] + bad[:-1] * rates.dimension / jnp.maximum(jnp.square(steps).sum(axis=1), 1e-12)
        scatter = old.scatter(steps, signed) + good[-1] * old.square(self.injected.points)
        rank_one = informed * rates.rank_one
        rank_mu = informed * rates.rank_mu
        kept = 1 - rank_one * jnp.where(steady, 1, (1 - rates.path) ** 2) - rank_mu * (1 + bad_sum)
        update = rank_one * old.square(path) + rank_mu * scatter
        new = old.replace(path=path).learn(kept, update, rank_one + rank_mu)

        mean = self.mean + old.stretch(shift)
        # If every value has failed, the search looks farther afield.
        widening = jnp.where(num_heard > 0, jnp.minimum(new.widths / 2, BLIND_REACH), 0)
        widths = jnp.where(informed, new.widths * growth, new.widths + widening)
        median = take(score, median_row)
        stagnation = self.stagnation.after(median)
        flat_generations = jnp.where(clearly_beats(take(score, best_row), median), 0, self.flat_generations + 1)
        any_heard = num_heard > 0
        return Gaussian(
            mean=mean,
            covariance=new.replace(widths=_limit_widths(domain, widths, mean)),
            step_path=step_path,
            injected=self.injected.only(num_heard == 0),
            stagnation=select(any_heard, stagnation, self.stagnation),
            flat_generations=select(any_heard, flat_generations, self.flat_generations),
        )

    def converged(self, domain: Domain, rates: Rates) -> Array:
        """Whether the distribution has shrunk to a point, the values are flat, or their median no longer falls."""
        shrunk = (is_point(self.covariance.widths, self.mean) | ~domain.free).all()
        is_flat = self.flat_generations >= rates.max_flat_generations
        is_stagnant = self.stagnation.age >= rates.max_stagnant_generations
        return shrunk | is_flat | is_stagnant


def _limit_widths(domain: Domain, widths: Array, mean: Array) -> Array:
    """At most a third of the range, and enough to reach the next float or the next whole number."""
    limits = jnp.finfo(widths.dtype)
    least = jnp.maximum(limits.eps / 2 * jnp.abs(mean), math.sqrt(limits.tiny))
    # Where a variable moves in steps, about one sample in three then leaves the mean's cell, at any dimension.
    cell_widths = domain.cells_at(lambda: fold(domain, mean))
    least = jnp.maximum(least, cell_widths / math.sqrt(8 * math.log(2 + domain.size)))
    return jnp.maximum(jnp.minimum(widths, (domain.upper - domain.lower) / 3), least)
