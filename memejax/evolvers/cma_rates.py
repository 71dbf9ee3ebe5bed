"""The recombination weights and learning rates of CMA-ES, for a population size that may be traced.

The weights and the step-size rates are those of Hansen (2016), "The CMA evolution strategy: a tutorial". The
covariance rates are those of Akimoto and Hansen (2020), "Diagonal acceleration for covariance matrix adaptation
evolution strategies", which cover full and diagonal matrices with one formula.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from memejax.core.pytree import Struct


class Rates(Struct):
    """What stays fixed during one run.

    Attributes:
        size: The population size, lambda.
        dimension: How many variables are free, n.
        weights: One for each rank: positive with sum 1, then negative, then 0 from `size` on.
        rank_one: c_1; `rank_mu` is c_mu, `path` is c_c, `step_path` is c_sigma and `damping` is d_sigma.
        expected_norm: The mean length of a standard normal vector.
    """

    size: Array
    dimension: Array
    weights: Array
    rank_one: Array
    rank_mu: Array
    path: Array
    step_path: Array
    damping: Array
    expected_norm: Array

    @classmethod
    def of(cls, population_size: ArrayLike, capacity: int, free: Array, diagonal: bool) -> "Rates":
        """The rates for a population of at most `capacity`, and the mask of free variables."""
        size, n = jnp.asarray(population_size, float), jnp.maximum(free.sum(dtype=float), 1)
        places = jnp.arange(1, capacity + 2, dtype=float)
        raw = jnp.where(places <= size, jnp.log((size + 1) / (2 * places)), 0)
        good, bad = jnp.maximum(raw, 0), jnp.maximum(-raw, 0)
        good_sum, bad_sum, good_squares, bad_squares = jnp.stack([good, bad, good**2, bad**2]).sum(axis=1)
        mass, bad_mass = good_sum**2 / good_squares, bad_sum**2 / bad_squares

        entries_per_variable = 1 if diagonal else (n + 1) / 2
        rank_one = 1 / (2 * (entries_per_variable + 1) * (n + 1) ** 0.75 + mass / 2)
        rank_mu = jnp.minimum((mass + 1 / mass - 2 + size / (2 * size + 10)) * rank_one, 1 - rank_one)
        # The last limit keeps the covariance positive definite.
        bad_total = jnp.minimum(1 + rank_one / rank_mu, 1 + 2 * bad_mass / (mass + 2))
        bad_total = jnp.minimum(bad_total, (1 - rank_one - rank_mu) / (n * rank_mu))
        step_path = (mass + 2) / (n + mass + 5)
        return cls(
            size=size,
            dimension=n,
            weights=good / good_sum - bad_total * bad / bad_sum,
            rank_one=rank_one,
            rank_mu=rank_mu,
            path=jnp.sqrt(mass * rank_one) / 2,
            step_path=step_path,
            damping=1 + step_path + 2 * jnp.maximum(jnp.sqrt((mass - 1) / (n + 1)) - 1, 0),
            expected_norm=jnp.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2)),
        )
