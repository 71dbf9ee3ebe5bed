"""A formula as a JAX function that computes in float64, whatever its caller's precision.

Formulas in the user's units pass through numbers that float32 cannot hold, and their terms may cancel.
"""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from memejax.core.checks import is_traced
from memejax.core.precision import has_64_bits
from memejax.symbolic.formulas.formula import Sum, evaluate
from memejax.symbolic.formulas.model import predict
from memejax.symbolic.tables.arrays import as_floats


def _float32_outside(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A function of one row that runs in float64, as its derivatives do, and rounds only what it returns.

    JAX transposes derivatives after the `with` block has ended, when it would truncate float64. So they get a rule
    whose linear part is all float32.
    """

    @jax.custom_jvp
    def rounded(row: Array) -> Array:
        with jax.enable_x64(True):
            return function(row.astype(np.float64)).astype(np.float32)

    def jacobian_factors(row: Array) -> Array:
        """Two factors, since a derivative may lie beyond float32 while its product with a tangent does not."""
        jacobian = jax.jacrev(function)(row)
        root = jnp.sqrt(jnp.abs(lax.stop_gradient(jacobian)))
        root = jnp.where(jnp.isfinite(root) & (root > 0), root, 1)
        return jnp.stack([jacobian / root, root])

    @rounded.defjvp
    def differentiate(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        first, second = _float32_outside(jacobian_factors)(*primals)
        change = jnp.broadcast_to(tangents[0], first.shape) * first * second
        return rounded(*primals), change.sum(axis=-1)

    return rounded


def _of_jax_array(formula: Sum, X: Array) -> Array:
    def of_row(row: Array) -> Array:
        return evaluate(formula, row.astype(float), jnp)

    function = of_row if has_64_bits() else _float32_outside(of_row)
    return jnp.vectorize(function, signature="(n)->()")(X)


def _of_numpy_array(formula: Sum, X: np.ndarray) -> Array:
    # A primitive of the user's own runs in JAX, and must not join the caller's trace.
    with jax.ensure_compile_time_eval():
        values = predict(formula, X.reshape(-1, X.shape[-1])).reshape(X.shape[:-1])
    with np.errstate(all="ignore"):
        rounded = values.astype(jnp.result_type(float))
        fits_default_dtype = np.allclose(rounded, values, rtol=1e-6, atol=0, equal_nan=True)
    return jnp.asarray(rounded) if fits_default_dtype else cast("Array", values)


def values_in_jax(formula: Sum, X: ArrayLike, num_columns: int) -> Array:
    """The values on one row or many, in JAX's default precision; or in NumPy, if only that can hold them."""
    rows = jnp.asarray(X) if isinstance(X, jax.Array) or is_traced(X) else as_floats(X)
    if rows.shape[-1:] != (num_columns,):
        raise ValueError(f"X must have {num_columns} columns, but its shape is {rows.shape}")
    return _of_jax_array(formula, rows) if isinstance(rows, jax.Array) else _of_numpy_array(formula, rows)
