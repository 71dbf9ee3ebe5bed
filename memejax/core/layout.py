"""Where each of the user's variables sits in one flat vector of values."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from memejax.core.checks import is_traced
from memejax.core.spaces import Bits, Box, Options, is_space, to_floats
from memejax.core.structure import Structure

# The sorts of variable.
REAL, INTEGER, UNORDERED, STRUCTURED = range(4)


class Part(NamedTuple):
    """One array of a point."""

    shape: tuple[int, ...]
    whole: bool = False
    options: Options | None = None
    structure: Structure | None = None
    sorts: bytes = b""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Columns(NamedTuple):
    """What is known of each variable, as flat vectors."""

    low: Any
    high: Any
    log: np.ndarray
    discrete: np.ndarray
    unordered: np.ndarray


class Layout(NamedTuple):
    """The structure of a point. In the flat vector a `Choice` is its option's index."""

    structure: Any
    parts: tuple[Part, ...]

    def _spans(self) -> Iterator[tuple[Part, int]]:
        start = 0
        for part in self.parts:
            yield part, start
            start += part.size

    @property
    def structures(self) -> tuple[tuple[int, Structure], ...]:
        """Each structure, and where it starts."""
        return tuple((start, part.structure) for part, start in self._spans() if part.structure is not None)

    @property
    def sorts(self) -> np.ndarray:
        return np.frombuffer(b"".join(part.sorts for part in self.parts), np.uint8)

    @property
    def is_vector(self) -> bool:
        """A point is its own flat values. It is the usual case, and loops in Python take a short cut for it."""
        only = self.parts[0]
        return len(only.shape) == 1 and not only.whole and only.structure is None and self.structure.num_nodes == 1

    def numbered(self) -> Any:
        """A point that holds each variable's index in the flat vector."""
        return self.structure.unflatten(
            start + np.arange(part.size).reshape(part.shape) for part, start in self._spans()
        )

    def unravel(self, values: Any) -> Any:
        """Points from flat values on the last axis. An option that is not a number stays an index."""
        if self.is_vector:
            return values
        leaves = []
        for part, start in self._spans():
            leaf = values if len(self.parts) == 1 else values[..., start : start + part.size]
            leaf = leaf.reshape(values.shape[:-1] + part.shape)
            leaf = leaf.astype(int) if part.whole else leaf
            if part.options is not None and part.options.table is not None:
                leaf = (np if isinstance(leaf, np.ndarray) else jnp).asarray(part.options.table)[leaf]
            leaves.append(leaf if part.structure is None else part.structure.unravel(leaf))
        return self.structure.unflatten(leaves)

    def to_python(self, values: np.ndarray) -> Any:
        """One point as NumPy arrays of its own, Python numbers, and the options themselves."""
        if self.is_vector:
            return values.copy()
        leaves = []
        for part, start in self._spans():
            leaf = values[start : start + part.size].reshape(part.shape).astype(int if part.whole else values.dtype)
            if part.options is not None:
                leaves.append(part.options.items[leaf.item()])
            elif part.structure is not None:
                leaves.append(part.structure.unravel(leaf))
            else:
                leaves.append(leaf if part.shape else leaf.item())
        return self.structure.unflatten(leaves)

    def ravel(self, point: Any) -> Any:
        """The flat values of a point that the user gave as `x0`."""
        if self.is_vector and type(point) is np.ndarray and point.shape == self.parts[0].shape:
            return point.astype(float)
        try:
            leaves = self.structure.flatten_up_to(point)
        except ValueError as error:
            raise ValueError(f"x0 does not have the variables of the space: {error}") from None
        flat = []
        for (part, start), leaf in zip(self._spans(), leaves, strict=True):
            leaf = leaf if part.structure is None else part.structure.ravel(leaf)
            leaf = to_floats(leaf if part.options is None else self._option_index(part.options, leaf, start))
            if leaf.shape != part.shape and (leaf.size, part.size) != (1, 1):
                raise ValueError(
                    f"x0 has shape {leaf.shape} but the bounds have shape {part.shape}, "
                    f"near {self.name(start + min(leaf.size, part.size - 1))}"
                )
            flat.append(leaf.reshape(-1))
        return (jnp if is_traced(flat) else np).concatenate(flat)

    def _option_index(self, options: Options, given: Any, position: int) -> int:
        index = options.index(given)
        if index is None:
            raise ValueError(f"x0 of {self.name(position)} is {given!r}, which is not among {options}")
        return index

    def _column_names(self) -> Iterator[tuple[Part, int, list[str]]]:
        paths = jax.tree.leaves_with_path(self.structure.unflatten(range(len(self.parts))))
        for (part, start), (path, _) in zip(self._spans(), paths, strict=True):
            stem = jax.tree_util.keystr(path, simple=True, separator=".")
            places = [()] if part.structure else np.ndindex(part.shape)
            indices = ["_".join(map(str, place)) for place in places]
            yield part, start, [f"{stem}_{index}" if stem and index else stem or f"x{index}" for index in indices]

    def named_columns(self, table: np.ndarray) -> Iterator[tuple[str, Any]]:
        """A column of a table for each variable, from rows of flat values."""
        for part, start, names in self._column_names():
            if part.structure is not None:
                yield names[0], [str(part.structure.unravel(row)) for row in table[:, start : start + part.size]]
            elif part.options is not None:
                yield names[0], [part.options.items[int(index)] for index in table[:, start]]
            else:
                for index, name in enumerate(names):
                    yield name, table[:, start + index].astype(float if part.sorts[index] == REAL else int)

    def rows_of(self, frame: Any) -> list[np.ndarray]:
        """The flat values of each row of a DataFrame that has the columns of `named_columns`."""
        parts = [
            (part, [f"x.{name}" if f"x.{name}" in frame else name for name in own])
            for part, _, own in self._column_names()
        ]
        missing = [name for _, names in parts for name in names if name not in frame]
        if missing:
            raise ValueError(f"the table has no column {missing[0]!r}; it has {', '.join(map(str, frame.columns))}")

        def leaf(part: Part, cells: list[Any]) -> Any:
            return cells[0] if part.options or part.structure else np.reshape(cells, part.shape)

        return [
            self.ravel(self.structure.unflatten(leaf(part, [row[name] for name in names]) for part, names in parts))
            for row in frame.to_dict("records")
        ]

    def name(self, position: int) -> str:
        """The variable at a position of the flat vector, as the user would write it."""
        paths = jax.tree.leaves_with_path(self.structure.unflatten(range(len(self.parts))))
        for (part, start), (path, _) in zip(self._spans(), paths, strict=True):
            if position < start + part.size:
                index = ", ".join(map(str, np.unravel_index(position - start, part.shape)))
                return f"x{jax.tree_util.keystr(path)}" + (f"[{index}]" if index else "")
        raise IndexError(position)


def lay_out(space: Any) -> tuple[Layout, Columns]:
    """Flatten a space, or a dict of spaces."""
    parts, columns = [], []

    def add(part: Part, low: Any, high: Any, log: Any, discrete: Any, unordered: bool) -> None:
        sort = STRUCTURED if part.structure else UNORDERED if unordered else np.where(discrete, INTEGER, REAL)
        parts.append(part._replace(sorts=np.broadcast_to(sort, part.size).astype(np.uint8).tobytes()))
        flags = (np.broadcast_to(flag, part.size) for flag in (log, discrete, unordered))
        columns.append((low.reshape(-1), high.reshape(-1), *flags))

    def visit(node: Any) -> Any:
        if isinstance(node, Box):
            bounds = zip(jax.tree.leaves(node.lower), jax.tree.leaves(node.upper), strict=True)
            for (low, high), log, integer in zip(bounds, node.log, node.integer, strict=True):
                whole = np.frombuffer(integer, bool)
                add(Part(low.shape, bool(whole.all())), low, high, np.frombuffer(log, bool), whole, False)
            return node.lower
        if isinstance(node, Structure):
            endless = np.full(node.width, np.inf)
            add(Part((node.width,), structure=node), -endless, endless, False, False, False)
        elif isinstance(node, Bits):
            add(Part((node.length,), True), np.zeros(node.length), np.ones(node.length), False, True, True)
        else:
            last = np.array(len(node.options.items) - 1.0)
            add(Part((), True, node.options), np.zeros(()), last, False, True, True)
        return 0

    structure = jax.tree.structure(jax.tree.map(visit, space, is_leaf=is_space))
    if not sum(part.size for part in parts):
        raise ValueError("the space has no variables")
    joined = ((jnp if is_traced(column) else np).concatenate(column) for column in zip(*columns, strict=True))
    return Layout(structure, tuple(parts)), Columns(*joined)
