"""Several sums in one kernel."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def totals(*vectors: Array) -> tuple[Array, ...]:
    """The sum of each of some vectors of one length. Masks are counted.

    On a CPU every `sum` is up to three kernels, which dominate a small generation's time to compile and to run.
    """
    vectors = tuple(vector.astype(jnp.int32) if vector.dtype == bool else vector for vector in vectors)
    zeros = tuple(np.zeros((), vector.dtype) for vector in vectors)
    return lax.reduce(vectors, zeros, lambda left, right: tuple(map(lax.add, left, right)), (0,))
