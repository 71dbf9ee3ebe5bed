"""Several reductions in one kernel."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def totals(*vectors: Array, largest: tuple[Array, ...] = ()) -> tuple[Array, ...]:
    """The sum of each of some vectors of one length, then the largest magnitude in each of others. Masks are counted.

    On a CPU every `sum` is up to three kernels, which dominate a small generation's time to compile and to run.
    """
    operations = (lax.add,) * len(vectors) + (lax.max,) * len(largest)
    operands = [*(each.astype(jnp.int32) if each.dtype == bool else each for each in vectors), *map(jnp.abs, largest)]
    return lax.reduce(
        tuple(operands),
        tuple(np.zeros((), operand.dtype) for operand in operands),
        lambda left, right: tuple(combine(*pair) for combine, *pair in zip(operations, left, right, strict=True)),
        (0,),
    )
