"""What a precision can hold, and the full precision of matrix products."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def has_64_bits() -> bool:
    """Whether `jax_enable_x64` is on in this thread."""
    return jnp.result_type(float) == np.float64


class PrecisionError(ValueError):
    """A bound or a number is valid, but too large or too fine for the precision in use."""

    def __init__(self, fault: str) -> None:
        self.fault = fault
        remedy = "Use float64: leave `dtype` out of `minimize`, or turn on `jax_enable_x64` for a `Problem`"
        super().__init__(fault if has_64_bits() else f"{fault}. {remedy}")

    def __reduce__(self) -> tuple[Any, ...]:
        """From a worker it comes back as a plain error, with its message as it is."""
        return ValueError, self.args


def require_held(name: str, numbers: object) -> None:
    """Raise if JAX would wrap some of these whole numbers around, or turn some of these floats infinite."""
    given = np.asarray(numbers)
    if given.dtype.kind not in "iuf":
        return
    with np.errstate(over="ignore"):
        held = given.astype(jax.dtypes.canonicalize_dtype(given.dtype), copy=False)
    if held.dtype == given.dtype:
        return
    lost = np.isinf(held) & np.isfinite(given) if given.dtype.kind == "f" else held != given
    if lost.any():
        raise PrecisionError(f"{held.dtype} cannot hold {given[lost][0]}, in {name}")


def narrowed(name: str, leaf: object) -> Any:
    """An input of a trace, fit for the current precision. JAX narrows NumPy's arrays itself, but not its own."""
    if isinstance(leaf, jax.Array):
        is_wide = leaf.dtype in (np.float64, np.complex128, np.int64, np.uint64) and not has_64_bits()
        if not is_wide or isinstance(leaf, jax.core.Tracer):
            return leaf
        leaf = np.asarray(leaf)
    require_held(name, leaf)
    return leaf


def require_distinct(name: str, table: np.ndarray) -> None:
    """Raise unless the rows of a table, such as the options of a `Choice`, keep their values and stay apart."""
    if table.dtype.kind == "O":
        raise TypeError(f"JAX cannot hold {name}. Use floats, or whole numbers of up to 64 bits, or pass jit=False")
    require_held(name, table)
    held = table.astype(jax.dtypes.canonicalize_dtype(table.dtype))
    if held.dtype.kind == "f" and held.size:
        # XLA takes a subnormal number for zero.
        held = np.where(np.abs(held) < jnp.finfo(held.dtype).tiny, 0, held)
        if len({row.tobytes() for row in held}) < len({row.tobytes() for row in table + 0.0}):
            raise PrecisionError(f"{held.dtype} cannot tell {name} apart")


def full_matmul_precision() -> contextlib.AbstractContextManager:
    """Unless the user has chosen another. By default an accelerator rounds the factors to 10 bits or fewer."""
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")
