"""A pytree as one vector of words, since a call of compiled code pays for each array that crosses it.

Every bit is kept. Leaves that are large, or that no word holds, travel beside the vector and are never copied.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core.pytree import Struct, static

# Up to this size, copying a leaf costs less than passing it.
MAX_PACKED_SIZE = 64
_MAX_FUSED_PIECES = 8
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}

# The vector, and then the loose leaves.
type Packed = tuple[Any, ...]


class Leaf(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    weak_type: bool

    @classmethod
    def of(cls, leaf: Any) -> "Leaf":
        is_weak = type(leaf) in (int, float) or getattr(leaf, "weak_type", False)
        return cls(np.shape(leaf), jnp.result_type(leaf), is_weak)

    @property
    def bits(self) -> np.dtype:
        """The unsigned type of its width."""
        return _UNSIGNED[self.dtype.itemsize]


class Packing:
    """The structure, shapes and dtypes of some trees, and the place of each leaf. Equal ones pack alike.

    Args:
        max_size: Larger leaves stay loose.
    """

    def __init__(self, like: object, max_size: float = MAX_PACKED_SIZE) -> None:
        self._structure: Any
        leaves, self._structure = jax.tree.flatten(like)
        self._leaves = tuple(map(Leaf.of, leaves))
        self._word = np.dtype(jax.dtypes.canonicalize_dtype(np.uint64))
        # For each leaf, its words in the vector or its index among the loose ones.
        self._places: list[slice | int] = []
        self._size = 0
        loose = itertools.count(1)
        for leaf in self._leaves:
            size = math.prod(leaf.shape)
            if size <= max_size and isinstance(leaf.dtype, np.dtype) and leaf.dtype.kind in "biuf":
                self._places.append(slice(self._size, self._size + size))
                self._size += size
            else:
                self._places.append(next(loose))
        self._identity = (self._structure, self._leaves, self._word, max_size)
        self._hash = hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Packing) and self._identity == other._identity)

    def __getstate__(self) -> dict[str, Any]:
        """A hash holds only within its process."""
        return vars(self) | {"_hash": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _hash=hash(state["_identity"]))

    @property
    def like(self) -> Any:
        """The shapes of a tree."""
        return self._structure.unflatten([jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in self._leaves])

    @property
    def shapes(self) -> Packed:
        """Those of a packed tree."""
        loose = [leaf for leaf, place in zip(self._leaves, self._places, strict=True) if isinstance(place, int)]
        vector = jax.ShapeDtypeStruct((self._size,), self._word)
        return vector, *(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in loose)

    def pack(self, tree: object) -> Packed:
        """On the host."""
        return self.pack_leaves(jax.tree.leaves(tree))

    def pack_leaves(self, arrays: Sequence[Any]) -> Packed:
        vector = np.empty(self._size, self._word)
        loose = []
        for array, leaf, place in zip(arrays, self._leaves, self._places, strict=True):
            if isinstance(place, int):
                loose.append(array)
            else:
                vector[place] = np.asarray(array, leaf.dtype).view(leaf.bits).ravel()
        return vector, *loose

    def unpack(self, packed: Packed) -> Any:
        """On the host. Any leading axes of the vector lead every leaf."""
        return self._structure.unflatten(self.unpack_leaves(packed, len(self._leaves)))

    def unpack_leaves(self, packed: Packed, count: int) -> list[Any]:
        """The first few."""
        vector = np.asarray(packed[0])
        return [
            packed[place]
            if isinstance(place, int)
            else vector[..., place].astype(leaf.bits).view(leaf.dtype).reshape(vector.shape[:-1] + leaf.shape)
            for leaf, place in zip(self._leaves[:count], self._places, strict=False)
        ]

    def read(self, packed: Packed) -> Any:
        """`unpack`, inside a jitted function."""
        return self._structure.unflatten(_read(self, packed))

    def write(self, tree: object) -> Packed:
        """`pack`, inside a jitted function."""
        vector, loose = self.rewrite(None, None, tree)
        return vector, *loose.values()

    def rewrite(self, packed: Packed | None, old: object, new: object) -> tuple[Array, dict[int, Array]]:
        """The vector of a tree that was made from what `read` gave, and those of its loose leaves that have changed."""
        arrays = self._structure.flatten_up_to(new)
        before = [None] * len(arrays) if packed is None else jax.tree.leaves(old)
        entries = zip(arrays, before, self._leaves, self._places, strict=True)
        pieces = []
        loose = {}
        copied_to = 0
        for array, earlier, leaf, place in entries:
            if array is earlier:
                continue
            if isinstance(place, int):
                loose[place] = array
                continue
            if packed is not None and copied_to < place.start:
                pieces.append(packed[0][copied_to : place.start])
            pieces.append(_words(array, leaf, self._word))
            copied_to = place.stop
        if packed is not None and copied_to < self._size:
            pieces.append(packed[0][copied_to:])
        return _joined(pieces or [np.zeros(0, self._word)]), loose


class Parcel(Struct):
    """A packed tree that brings its packing, so that compiled code from disk can say what it returns."""

    packed: Packed
    packing: Packing = static()

    @classmethod
    def of(cls, tree: object, max_size: float = MAX_PACKED_SIZE) -> "Parcel":
        """Inside a jitted function."""
        packing = Packing(tree, max_size)
        return cls(packing.write(tree), packing)


def updated(packed: Packed, vector: Array, changed: dict[int, Array]) -> Packed:
    """A packed tree after `rewrite`."""
    return vector, *(changed.get(place, packed[place]) for place in range(1, len(packed)))


def _joined(pieces: list[Any]) -> Array:
    """XLA makes one kernel of a few pieces and all that leads to them, but a kernel for each of many."""
    if len(pieces) <= _MAX_FUSED_PIECES:
        return lax.concatenate(pieces, 0)
    groups = [lax.concatenate(group, 0) for group in itertools.batched(pieces, _MAX_FUSED_PIECES)]
    return lax.concatenate(lax.optimization_barrier(groups), 0)


def _words(array: Array, leaf: Leaf, word: np.dtype) -> Array:
    array = lax.reshape(lax.convert_element_type(array, leaf.dtype), (math.prod(leaf.shape),))
    bits = array if leaf.dtype == bool else lax.bitcast_convert_type(array, leaf.bits)
    return lax.convert_element_type(bits, word)


# Traced once for all the functions that share a packing.
@jax.jit(static_argnums=0, inline=True)
def _read(packing: Packing, packed: Packed) -> list[Array]:
    arrays = []
    for leaf, place in zip(packing._leaves, packing._places, strict=True):
        if isinstance(place, int):
            arrays.append(packed[place])
            continue
        words = lax.reshape(lax.slice(packed[0], (place.start,), (place.stop,)), leaf.shape)
        if leaf.dtype == bool:
            array = lax.convert_element_type(words, bool)
        else:
            array = lax.bitcast_convert_type(lax.convert_element_type(words, leaf.bits), leaf.dtype)
        # A setting that was a Python number must not widen the arrays that it meets.
        if leaf.weak_type:
            array = lax.full_like(leaf.dtype.type(0).item(), array, shape=leaf.shape)
        arrays.append(array)
    return arrays
