"""Which precision a JAX objective runs in."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from memejax.core.driver import State
from memejax.core.precision import PrecisionError, has_64_bits
from memejax.core.problem import Problem

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
_WITHOUT_FLOAT64 = ("tpu", "metal")


def as_dtype(dtype: DTypeLike | None) -> np.dtype | None:
    try:
        if dtype is None or np.dtype(dtype) in (FLOAT32, FLOAT64):
            return None if dtype is None else np.dtype(dtype)
    except TypeError:
        pass
    raise ValueError(f"dtype must be float32, float64 or None, not {dtype!r}")


def computing_in(dtype: np.dtype) -> AbstractContextManager:
    """A context for this thread alone. Integers get the same width."""
    return jax.enable_x64(dtype == FLOAT64)


def state_in(dtype: np.dtype, state: State) -> State:
    """A state in NumPy that steps on in another precision. Its best point keeps every digit."""

    def converted(leaf: np.ndarray) -> np.ndarray:
        if leaf.dtype not in (FLOAT32, FLOAT64):
            return leaf
        # The largest float marks a point that failed, in either precision.
        is_largest = np.abs(leaf) >= min(float(np.finfo(leaf.dtype).max), float(np.finfo(dtype).max))
        largest = np.sign(leaf, dtype=float) * float(np.finfo(dtype).max)
        return np.where(is_largest & np.isfinite(leaf), largest, leaf).astype(dtype)

    state = jax.device_get(state)
    others = jax.tree.map(converted, state.replace(ledger=state.ledger.replace(archive=None)))
    best = state.best if dtype == FLOAT32 else jax.tree.map(converted, state.best)
    return others.replace(ledger=others.ledger.replace(archive=best))


def problem_in(dtype: np.dtype | None, build: Callable[[], Problem], mesh: Mesh | None) -> Problem:
    """The problem that `build` makes in this precision; for None, in the widest that it and the device allow."""
    platform = jax.default_backend() if mesh is None else mesh.devices.flat[0].platform
    if dtype is None and platform.lower() in _WITHOUT_FLOAT64:
        dtype = FLOAT32
    if dtype is not None:
        with computing_in(dtype):
            return build()
    try:
        with computing_in(FLOAT64):
            problem = build()
    except PrecisionError:
        raise
    except Exception as error:
        return _in_float32_after(error, build)
    # A host callback declares its dtypes, or runs in a thread that has the caller's settings and not ours.
    if problem.objective is not None and problem.objective.has_callbacks and not has_64_bits():
        try:
            return build()
        except PrecisionError:
            pass
    return problem


def _in_float32_after(error: Exception, build: Callable[[], Problem]) -> Problem:
    """For an objective that is tied to float32, as a `scan` over float32 weights is."""
    try:
        with computing_in(FLOAT32):
            return build()
    except PrecisionError as narrow:
        raise ValueError(f"the objective does not trace in float64 ({error!s:.200}), and {narrow.fault}") from error
    except Exception:
        pass
    raise error
