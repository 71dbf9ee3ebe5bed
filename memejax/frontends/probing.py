"""Evaluate a JAX objective at a few points that the host chooses, outside any search."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import random
from memejax.core.compiled import compiled_for
from memejax.core.mesh import to_host
from memejax.core.problem import Problem

BATCH = 4


def _outcomes(problem: Problem, values: Array) -> Array:
    outcome = problem.evaluate(values, random.from_words(jnp.zeros(2, jnp.uint32))).outcome
    columns = [outcome.value[:, None], *([] if outcome.constraints is None else [outcome.constraints])]
    return jnp.concatenate(columns, axis=1)


def _random_values(problem: Problem) -> Array:
    return problem.domain.random_values(jnp.zeros(2, jnp.uint32), BATCH)


class Prober:
    """It compiles for one size of batch. The noise at each place in a batch is always the same."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.domain = jax.device_get(problem.domain)
        self._compiled = compiled_for(problem)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """For each row of flat values, the value and then any constraints."""
        dtype = self.domain.lower.dtype
        batches = np.resize(values.astype(dtype), (-(-len(values) // BATCH), BATCH, self.domain.size))
        found = [to_host(self._compiled.jit(_outcomes)(self.problem, batch)) for batch in batches]
        return np.concatenate(found)[: len(values)].astype(float)

    def random_values(self) -> np.ndarray:
        return to_host(self._compiled.jit(_random_values)(self.problem))
