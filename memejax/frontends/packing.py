"""A pytree as one float64 vector, since a jitted call pays for each array that crosses it."""

import math
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from memejax.spaces.space import Values


class Packing(NamedTuple):
    """The structure, shapes and dtypes that a vector was packed from. Whole numbers are exact up to 2**53."""

    structure: Any
    leaves: tuple[tuple[tuple[int, ...], Any], ...]

    @classmethod
    def of(cls, tree: object) -> "Packing":
        leaves, structure = jax.tree.flatten(tree)
        return cls(structure, tuple((jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves))

    def unpack(self, vector: Values) -> Any:
        """The tree, in NumPy or JAX as the vector is. Leading axes of the vector lead every leaf."""
        leaves = []
        start = 0
        for shape, dtype in self.leaves:
            end = start + math.prod(shape)
            leaves.append(vector[..., start:end].reshape(vector.shape[:-1] + shape).astype(dtype))
            start = end
        return self.structure.unflatten(leaves)


def pack(tree: object, xp: ModuleType = jnp) -> Any:
    return xp.concatenate([xp.asarray(leaf, xp.float64).reshape(-1) for leaf in jax.tree.leaves(tree)])
