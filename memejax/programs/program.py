"""Programs as arrays."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core.checks import is_traced
from memejax.core.pytree import Struct, static
from memejax.programs.grammar import EMPTY, Grammar
from memejax.programs.text import write


class Program(Struct):
    """One program, or with leading axes a batch. It is a pytree, and `str` gives its formula.

    Attributes:
        symbols: `max_nodes` int32 indices into the space's `names`: each node, then its arguments in turn, and one
            such tree for each output. The rest is -1.
        constants: The number at each constant node. Both arrays are [*batch, max_nodes].
        grammar: The space that it belongs to.

    Example:
        >>> import memejax as mj
        >>> programs = mj.Programs(["x"], ["add", "sin"]).parse(["sin(x) + 2", "x"])
        >>> programs.shape, programs.size.tolist()
        ((2,), [4, 1])
        >>> print(programs[0])
        sin(x) + 2.0
    """

    # JAX arrays, or NumPy's for a Python objective. A union would make every reader in traced code narrow it.
    symbols: Any
    constants: Any
    grammar: Grammar = static()

    @classmethod
    def from_values(cls, grammar: Grammar, values: Array | np.ndarray) -> "Program":
        return cls(values[..., : grammar.max_nodes].astype(np.int32), values[..., grammar.max_nodes :], grammar)

    @property
    def values(self) -> Array:
        """The flat vector that algorithms hold: the symbols, then the constants."""
        xp: ModuleType = np if isinstance(self.constants, np.ndarray) else jnp
        return xp.concatenate([self.symbols.astype(self.constants.dtype), self.constants], axis=-1)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the batch; () for one program."""
        return self.symbols.shape[:-1]

    @property
    def size(self) -> Array:
        """The number of nodes."""
        return (self.symbols != EMPTY).sum(axis=-1, dtype=np.int32)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("this is one program and not a batch; `size` is its number of nodes")
        return self.shape[0]

    def __getitem__(self, index: object) -> "Program":
        len(self)  # Raises if this is not a batch.
        return Program(self.symbols[index], self.constants[index], self.grammar)

    def __iter__(self) -> Iterator["Program"]:
        return (self[index] for index in range(len(self)))

    def each(self, function: Callable[[Grammar, np.ndarray, np.ndarray], object]) -> Any:
        """`function(grammar, symbols, constants)` of one program on the host; nested lists of it for a batch."""
        host = Program(np.asarray(self.symbols), np.asarray(self.constants), self.grammar)
        if self.shape:
            return [one.each(function) for one in host]
        return function(self.grammar, host.symbols, host.constants)

    def __str__(self) -> str:
        return str(self.each(write)) if self._is_printable() else f"{self.symbols}, {self.constants}"

    def __repr__(self) -> str:
        return f"Program({self})"

    def _is_printable(self) -> bool:
        arrays = all(isinstance(leaf, np.ndarray | jnp.ndarray) for leaf in (self.symbols, self.constants))
        return arrays and not is_traced(self) and self.symbols.dtype == np.int32 and self.symbols.size < 2**16
