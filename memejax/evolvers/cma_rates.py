"""The recombination weights and learning rates of CMA-ES, for a population size that may be traced.

The weights and the step-size rates are those of Hansen (2016), "The CMA evolution strategy: a tutorial". The
covariance rates are those of Akimoto and Hansen (2020), "Diagonal acceleration for covariance matrix adaptation
evolution strategies", which cover full and diagonal matrices with one formula.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core.pytree import Struct, take


class Rates(Struct):
    """What stays fixed during one run.

    Attributes:
        size: The population size, lambda.
        dimension: How many variables are free, n.
        weights: One for each rank: positive with sum 1, then negative, then 0 from `size` on.
        rank_one: c_1, the learning rate of the covariance from the evolution path.
        rank_mu: c_mu, its learning rate from the population.
        path: c_c, the rate of the evolution path p_c.
        step_path: c_sigma, the rate of the step size's path p_sigma.
        path_gain: sqrt(c_c (2 - c_c)).
        step_path_gain: sqrt(c_sigma (2 - c_sigma)).
        growth: c_sigma / (d_sigma E|N(0, I)|), by which the path's excess length sets the logarithm of the step size.
        expected_length: E|N(0, I)|.
        steady_length: The length of p_sigma above which p_c stalls.
        max_injected_length: The longest step that an injected point may be.
        max_flat_generations: For how long the values may be flat before the run has converged.
        max_stagnant_generations: For how long they may fail to fall.
    """

    size: Array
    dimension: Array
    weights: Array
    rank_one: Array
    rank_mu: Array
    path: Array
    step_path: Array
    path_gain: Array
    step_path_gain: Array
    growth: Array
    expected_length: Array
    steady_length: Array
    max_injected_length: Array
    max_flat_generations: Array
    max_stagnant_generations: Array

    @classmethod
    def of(cls, sizes: list[int], level: Array | int, free: Array, diagonal: bool) -> "Rates":
        """The rates for a population of `sizes[level]` and a mask of free variables, both of which may be traced.

        They are read from a table made on the host, since each formula would be one more kernel to compile.
        """
        size = np.array(sizes, float)[:, None]
        ranks = np.arange(1, max(sizes) + 2)
        raw_weights = np.where(ranks <= size, np.log((size + 1) / (2 * ranks)), 0)
        good_weights, mass = _normalised(np.maximum(raw_weights, 0))
        bad_weights, bad_mass = _normalised(np.maximum(-raw_weights, 0))
        dimensions = np.arange(len(free) + 1).clip(1)[None]
        columns = _formulas(size, dimensions, mass, bad_mass, diagonal)

        table = jnp.asarray(np.stack(np.broadcast_arrays(*columns.values()), axis=-1), float)
        rates = dict(zip(columns, take(table, (level, free.sum())), strict=True))
        bad_total = rates.pop("bad_total")
        weights = take(jnp.asarray(good_weights - bad_weights, float), level)
        return cls(weights=weights * jnp.where(weights < 0, bad_total, 1), **rates)


def _normalised(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row scaled to a sum of 1, and the effective number of points that it weighs."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    return weights, 1 / np.square(weights).sum(axis=1, keepdims=True)


def _formulas(
    size: np.ndarray, n: np.ndarray, mass: np.ndarray, bad_mass: np.ndarray, diagonal: bool
) -> dict[str, np.ndarray]:
    """`mass` is mu_eff, the effective number of parents, and `bad_mass` is the same for the negative weights."""
    entries_per_variable = 1 if diagonal else (n + 1) / 2
    rank_one = 1 / (2 * (entries_per_variable + 1) * (n + 1) ** 0.75 + mass / 2)
    rank_mu = np.minimum((mass + 1 / mass - 2 + size / (2 * size + 10)) * rank_one, 1 - rank_one)
    bad_total = np.minimum(1 + rank_one / rank_mu, 1 + 2 * bad_mass / (mass + 2))
    positive_definite = (1 - rank_one - rank_mu) / (n * rank_mu)
    path = np.sqrt(mass * rank_one) / 2
    step_path = (mass + 2) / (n + mass + 5)
    damping = 1 + step_path + 2 * np.maximum(np.sqrt((mass - 1) / (n + 1)) - 1, 0)
    expected_length = np.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
    return {
        "size": size,
        "dimension": n,
        "bad_total": np.minimum(bad_total, positive_definite),
        "rank_one": rank_one,
        "rank_mu": rank_mu,
        "path": path,
        "step_path": step_path,
        "path_gain": np.sqrt(path * (2 - path)),
        "step_path_gain": np.sqrt(step_path * (2 - step_path)),
        "growth": step_path / (damping * expected_length),
        "expected_length": expected_length,
        "steady_length": (1.4 + 2 / (n + 1)) * expected_length,
        "max_injected_length": np.sqrt(n) + 2 * n / (n + 2),
        "max_flat_generations": 10 + 10 * n / size,
        "max_stagnant_generations": 100 + 30 * n**1.5 / size,
    }
