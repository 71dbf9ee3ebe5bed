"""Points that have not been evaluated, for when an algorithm asks only for known ones."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import random
from memejax.core.compiled import executables_for
from memejax.core.mesh import float64
from memejax.core.problem import Problem
from memejax.spaces.domain import Domain
from memejax.spaces.values import count_points, every_point

_BATCH = 128
_MOST_BATCHES = 256


def key_of(values: np.ndarray) -> bytes:
    """The same for equal points. Adding zero turns -0.0 into 0.0."""
    return (values + 0.0).tobytes()


def keys_of(rows: np.ndarray) -> list[bytes]:
    """`key_of` for each row."""
    return [values.tobytes() for values in rows + 0.0]


def _random_values(domain: Domain, best: Array, words: Array) -> Array:
    """First some at many distances from the best, then some from anywhere."""
    point_key, share_key = random.split(random.from_words(words))
    points = domain.sample(point_key, _BATCH)
    centre = domain.encode(best)[None]
    near = (np.arange(_BATCH)[:, None] < _BATCH // 4) & domain.smooth[None]
    shares = 1e-3 ** random.uniform(share_key, (_BATCH, 1))
    return domain.decode(jnp.where(near, centre + shares * (points - centre), points))


def _one_random_point(domain: Domain, words: Array) -> Array:
    return domain.random_values(words, 1)[0]


def random_start(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    # The first two words are the search's key.
    words = rng.integers(2**32, size=4, dtype=np.uint32)[2:]
    with float64():
        return np.asarray(executables_for(problem.domain).executable(_one_random_point)(problem.domain, words))


def spare_point(
    domain: Domain, best: np.ndarray, is_new: Callable[[np.ndarray], bool], rng: np.random.Generator
) -> np.ndarray | None:
    """The flat values of a new point, or None if the space is used up."""
    for _ in range(_MOST_BATCHES):
        with float64():
            batch = executables_for(domain).executable(_random_values)(
                domain, best, rng.integers(2**32, size=2, dtype=np.uint32)
            )
        found = next(filter(is_new, np.asarray(batch)), None)
        if found is not None:
            return found
    # Chance can miss the last few. Going through them in order passes only known points, so it ends soon.
    domain = jax.device_get(domain)
    return next(filter(is_new, every_point(domain)), None) if count_points(domain) < math.inf else None
