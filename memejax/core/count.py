"""A counter that outlasts int32, which a GPU passes within seconds, without needing 64-bit mode."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from memejax.core.checks import is_traced
from memejax.core.pytree import Struct, learned

_BASE = 2**30
UNLIMITED = 2**60


@functools.total_ordering
class Count(Struct):
    """A whole number up to 2**60. Read it with `int()`, or with `np.asarray()` when it is batched.

    Under `jit`, `astype(float)` gives it as an array.
    """

    high: Array = learned("high")
    low: Array = learned("low")

    @classmethod
    def of(cls, number: Any) -> "Count":
        if isinstance(number, Count):
            return number
        if is_traced(number):
            return cls((number // _BASE).astype(jnp.int32), (number % _BASE).astype(jnp.int32))
        high, low = divmod(int(min(np.asarray(number).item(), UNLIMITED)), _BASE)
        return cls(np.int32(high), np.int32(low))  # type: ignore[arg-type]

    @staticmethod
    def whole(high: int, low: int) -> int:
        return high * _BASE + low

    def add(self, amount: Array) -> "Count":
        """The count plus an int32 of at most 2**30."""
        low = self.low + amount
        return Count(self.high + (low >> 30), low & (_BASE - 1))

    def until(self, limit: "Count") -> Array:
        """`limit` minus the count, as an int32. It is exact up to 2**30, and at least that beyond."""
        high = limit.high - self.high
        low = limit.low - self.low
        return jnp.where(high > 1, _BASE, jnp.maximum(high, -1) * _BASE + low)

    def astype(self, dtype: DTypeLike) -> Array:
        return jnp.asarray(self.high, dtype) * _BASE + jnp.asarray(self.low, dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(np.asarray(self.high, np.int64) * _BASE + np.asarray(self.low, np.int64), dtype)

    def __index__(self) -> int:
        return int(np.asarray(self))

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == np.asarray(other)

    def __lt__(self, other: object) -> Any:
        return np.asarray(self) < np.asarray(other)

    def __format__(self, spec: str) -> str:
        return format(int(self), spec) if spec else repr(self)

    def __repr__(self) -> str:
        return "Count(traced)" if is_traced(self) else str(np.asarray(self))
