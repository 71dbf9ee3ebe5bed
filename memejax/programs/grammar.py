"""Which programs exist: the symbols, their numbering, and the limits on size."""

import dataclasses
import functools
from typing import overload

import numpy as np
from jax import Array

from memejax.programs.primitives import Primitive

EMPTY = -1
CONSTANT = 0


@dataclasses.dataclass(frozen=True)
class Grammar:
    """Symbols are numbered by arity: the constant, the variables, then `functions`.

    So the symbols that fit in what is left of a program are always the first few.
    """

    variables: tuple[str, ...]
    functions: tuple[Primitive, ...]
    max_depth: int
    max_nodes: int
    outputs: int
    constants: tuple[float, float] | None

    @property
    def first_function(self) -> int:
        return 1 + len(self.variables)

    @property
    def names(self) -> tuple[str, ...]:
        """Every symbol, in the order of its number."""
        return ("constant", *self.variables, *(function.name for function in self.functions))

    @functools.cached_property
    def arities(self) -> np.ndarray:
        return np.array([0] * self.first_function + [function.arity for function in self.functions], np.int32)

    @property
    def max_arity(self) -> int:
        return int(self.arities[-1])

    @property
    def stack_size(self) -> int:
        """The most values that wait for their function at one time."""
        return min(self.outputs + self.max_depth * max(self.max_arity - 1, 0), self.max_nodes)

    @property
    def first_drawn(self) -> int:
        """Random programs hold only the symbols from this one on."""
        return CONSTANT + (self.constants is None)

    def arity(self, symbols: Array) -> Array:
        """Each symbol's arity, by comparisons, which vectorise where a table would not. An empty place has 0."""
        steps = ((symbols >= self.count_up_to(arity)).astype(np.int32) for arity in range(self.max_arity))
        return sum(steps, 0 * symbols)

    @overload
    def count_up_to(self, arity: int) -> int: ...

    @overload
    def count_up_to(self, arity: Array) -> Array: ...

    def count_up_to(self, arity: int | Array) -> int | Array:
        """How many symbols take at most `arity` arguments."""
        counts = np.bincount(self.arities).tolist()
        return sum((arity >= own) * count for own, count in enumerate(counts))
