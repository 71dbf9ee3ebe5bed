"""Where each of the user's variables sits in one flat vector of values."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from memejax.core.checks import is_traced, namespace
from memejax.core.precision import require_distinct
from memejax.spaces.box import Box, to_floats
from memejax.spaces.branches import (
    OWN_KEYS,
    Branches,
    Condition,
    combinations,
    is_branches,
    leaves_given,
    resolved,
    switched,
)
from memejax.spaces.choice import AnySpace, Bits, Options, is_space
from memejax.spaces.space import Space, Values

# The sorts of variable.
REAL, INTEGER, UNORDERED, STRUCTURED = range(4)
# A JAX objective is traced once for each combination of the branches of conditional choices.
_MOST_COMBINATIONS = 256


class Part(NamedTuple):
    """One array of a point."""

    shape: tuple[int, ...]
    whole: bool = False
    options: Options | None = None
    structure: Space | None = None
    sorts: bytes = b""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def cell(self, values: np.ndarray) -> object:
        """An option, or a structure, as a table holds it: a plain array as it is, and anything else as text."""
        if self.options is not None:
            return self.options.items[int(values[0])]
        assert self.structure is not None
        point = self.structure.unravel(values)
        return point if isinstance(point, np.ndarray | dict | tuple | list) else str(point)


class Columns(NamedTuple):
    """What is known of each variable, as flat vectors."""

    low: Any
    high: Any
    log: np.ndarray
    discrete: np.ndarray
    unordered: np.ndarray

    def filled(self, values: Values, in_use: np.ndarray) -> Values:
        """Flat values, with each number of an unchosen branch at the value nearest to 0 that it can take."""
        xp = namespace(self, values)
        low = xp.where(self.discrete, xp.ceil(self.low), self.low)
        high = xp.where(self.discrete, xp.floor(self.high), self.high)
        return xp.where(xp.isnan(values) & ~in_use, xp.clip(0, low, high), values)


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
    def structures(self) -> tuple[tuple[int, Space], ...]:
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

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """One for each branch of each conditional choice, the outer ones first."""
        return _conditions(self)

    def _numbered_parts(self) -> object:
        return self.structure.unflatten(range(len(self.parts)))

    def _paths(self) -> list[tuple[object, ...]]:
        paths = jax.tree.leaves_with_path(self._numbered_parts())
        hidden = OWN_KEYS if self.conditions else ()
        return [tuple(key for key in path if key not in hidden) for path, _ in paths]

    def can_be_switched(self, variables: np.ndarray) -> bool:
        """Whether these variables are all bits or choices."""
        return bool((self.sorts[variables] == UNORDERED).all())

    def in_use(self, values: np.ndarray) -> np.ndarray:
        """Which of some flat values are outside the branches that they have not chosen."""
        used = np.ones(values.shape, bool)
        for start, stop, selector, option in self.conditions:
            used[..., start:stop] &= values[..., selector, None] == option
        return used

    def indicators(self, most_options: int) -> tuple[np.ndarray, np.ndarray]:
        """The variable and the option of each 0-or-1 feature that could stand in for a `Choice` among three or more."""
        pairs = []
        for part, start in self._spans():
            count = 0 if part.options is None else len(part.options.items)
            if 2 < count <= most_options:
                pairs += [(start, option) for option in range(count)]
        variables, options = np.array(pairs, int).reshape(-1, 2).T
        return variables, options

    def anonymous(self) -> "Layout":
        """The same variables without the user's names, shapes and options, so that like spaces share their code."""
        parts: list[Part] = []
        for part in self.parts:
            if part.options is not None:
                parts.append(part._replace(options=Options(range(len(part.options.items)))))
            elif part.structure is not None:
                parts.append(part)
            else:
                follows_numbers = parts and parts[-1].options is None and parts[-1].structure is None
                sorts = (parts.pop().sorts if follows_numbers else b"") + part.sorts
                parts.append(Part((len(sorts),), sorts=sorts))
        return Layout(jax.tree.structure([0] * len(parts)), tuple(parts))

    def described(self) -> list[tuple[object, ...]]:
        """Each part's shape, options and space, which with the bounds say whether two runs search the same."""
        return [(part.shape, part.options and part.options.items, part.structure) for part in self.parts]

    def require_traceable(self) -> None:
        """Raise unless a JAX objective can take these points."""
        selectors = {condition.selector for condition in self.conditions}
        for part, start in self._spans():
            if part.options is None or start in selectors:
                continue
            if part.options.table is None:
                raise TypeError(f"JAX cannot choose among {part.options}. Use numbers as options, or pass jit=False")
            require_distinct(f"the options {part.options}", part.options.table)
        if (count := combinations(self._numbered_parts())) > _MOST_COMBINATIONS:
            raise ValueError(
                f"a JAX objective is traced for each of the {count:,} combinations of conditional choices, and "
                f"{_MOST_COMBINATIONS} is the most. Pass jit=False"
            )

    def call[Result](self, function: Callable[[object], Result], values: Values) -> Result:
        """`function` of the point with these traced flat values."""
        point = self._with_all_branches(values)
        return switched(function, point) if self.conditions else function(point)

    def numbered(self) -> Any:
        """A point that holds each variable's index in the flat vector."""
        return self.structure.unflatten(
            start + np.arange(part.size).reshape(part.shape) for part, start in self._spans()
        )

    def unravel(self, values: Values) -> Any:
        """Points from flat values on the last axis. An option that is not a number stays an index.

        Points of a conditional space differ in structure, so several come as a list, and they cannot be traced.
        """
        if self.is_vector or not self.conditions:
            return self._with_all_branches(values)
        if is_traced(values):
            raise TypeError("a point of a conditional Choice holds a name, so it can be read only outside jit and vmap")
        if values.ndim > 1:
            return [self.unravel(row) for row in values]
        return resolved(self._with_all_branches(values))

    def _with_all_branches(self, values: Values) -> object:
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
        point = self.structure.unflatten(leaves)
        return resolved(point) if self.conditions else point

    def to_python_rows(self, rows: list[np.ndarray]) -> object:
        """Several points: the rows of an array if a point is an array of numbers, and otherwise a list."""
        points = [self.to_python(values) for values in rows]
        part = self.parts[0]
        if self.structure.num_nodes > 1 or part.options is not None or part.structure is not None:
            return points
        return np.array(points, int if part.whole else float).reshape(-1, *part.shape)

    def ravel(self, point: object) -> Any:
        """The flat values of a point that the user gave as `x0`. Numbers in unchosen branches are NaN."""
        if self.is_vector and type(point) is np.ndarray and point.shape == self.parts[0].shape:
            return point.astype(float)
        try:
            leaves = leaves_given(self._numbered_parts(), point)
        except ValueError as error:
            raise ValueError(f"x0 does not have the variables of the space: {error}") from None
        return self._flat(leaves)

    def _flat(self, leaves: dict[int, Any]) -> Any:
        flat = []
        for number, (part, start) in enumerate(self._spans()):
            if number not in leaves:
                flat.append(np.full(part.size, np.nan) if part.structure is None else part.structure.cheapest)
                continue
            leaf = leaves[number]
            leaf = leaf if part.structure is None else part.structure.ravel(leaf)
            leaf = to_floats(leaf if part.options is None else self._option_index(part.options, leaf, start))
            if leaf.shape != part.shape and (leaf.size, part.size) != (1, 1):
                raise ValueError(
                    f"x0 has shape {leaf.shape} but the bounds have shape {part.shape}, "
                    f"near {self.name(start + min(leaf.size, part.size - 1))}"
                )
            flat.append(leaf.reshape(-1))
        return namespace(flat).concatenate(flat)

    def _option_index(self, options: Options, given: object, position: int) -> int:
        index = options.index(given)
        if index is None:
            raise ValueError(f"x0 of {self.name(position)} is {given!r}, which is not among {options}")
        return index

    def _column_names(self) -> Iterator[tuple[Part, int, list[str]]]:
        for (part, start), path in zip(self._spans(), self._paths(), strict=True):
            stem = jax.tree_util.keystr(path, simple=True, separator=".")
            places = [()] if part.structure else np.ndindex(part.shape)
            indices = ["_".join(map(str, place)) for place in places]
            yield part, start, [f"{stem}_{index}" if stem and index else stem or f"x{index}" for index in indices]

    def named_columns(self, table: np.ndarray) -> Iterator[tuple[str, np.ndarray | list[object]]]:
        """A column of a table for each variable, from rows of flat values. Unchosen branches are missing values."""
        used = self.in_use(table)
        for part, start, names in self._column_names():
            is_used = used[:, start]
            if part.structure is None and part.options is None:
                for index, name in enumerate(names):
                    column = table[:, start + index]
                    is_whole = part.sorts[index] != REAL and is_used.all()
                    yield name, column.astype(int) if is_whole else np.where(is_used, column, np.nan)
            else:
                cells = zip(table[:, start : start + part.size], is_used, strict=True)
                yield names[0], [part.cell(values) if counts else None for values, counts in cells]

    def rows_of(self, frame: Any) -> list[np.ndarray]:
        """The flat values of each row of a DataFrame that has the columns of `named_columns`."""
        parts = [
            (part, [f"x.{name}" if f"x.{name}" in frame else name for name in own])
            for part, _, own in self._column_names()
        ]
        missing = [name for _, names in parts for name in names if name not in frame]
        if missing:
            raise ValueError(f"the table has no column {missing[0]!r}; it has {', '.join(map(str, frame.columns))}")

        starts = [start for _, start in self._spans()]

        def flat(row: dict[str, object]) -> np.ndarray:
            leaves: dict[int, object] = {}
            selected = np.full(self.size, np.nan)
            for number, (part, names) in enumerate(parts):
                if self.conditions and not self.in_use(selected)[starts[number]]:
                    continue
                cells = [row[name] for name in names]
                leaves[number] = cells[0] if part.options or part.structure else np.reshape(np.array(cells), part.shape)
                if part.options is not None:
                    selected[starts[number]] = self._option_index(part.options, cells[0], starts[number])
            return self._flat(leaves)

        return [flat(row) for row in frame.to_dict("records")]

    def name(self, position: int) -> str:
        """The variable at a position of the flat vector, as the user would write it."""
        for (part, start), path in zip(self._spans(), self._paths(), strict=True):
            if position < start + part.size:
                index = ", ".join(map(str, np.unravel_index(position - start, part.shape)))
                return f"x{jax.tree_util.keystr(path)}" + (f"[{index}]" if index else "")
        raise IndexError(position)


@functools.lru_cache(maxsize=64)
def _conditions(layout: Layout) -> tuple[Condition, ...]:
    starts = [*(start for _, start in layout._spans()), layout.size]

    def within(numbered: object) -> Iterator[Condition]:
        for node in filter(is_branches, jax.tree.leaves(numbered, is_leaf=is_branches)):
            for option, name in enumerate(node.names):
                if parts := jax.tree.leaves(node.subpoints[name]):
                    yield Condition(starts[parts[0]], starts[parts[-1] + 1], starts[node.selected], option)
                else:
                    yield Condition(0, 0, starts[node.selected], option)
                yield from within(node.subpoints[name])

    return tuple(within(layout._numbered_parts()))


def lay_out(space: AnySpace) -> tuple[Layout, Columns]:
    """Flatten a space, or a dict of spaces."""
    parts = []
    columns = []

    def add(part: Part, low: Values, high: Values, log: Any, discrete: Any, unordered: bool) -> None:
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
        if isinstance(node, Space):
            endless = np.full(node.width, np.inf)
            add(Part((node.width,), structure=node), -endless, endless, False, False, False)
        elif isinstance(node, Bits):
            add(Part((node.length,), True), np.zeros(node.length), np.ones(node.length), False, True, True)
        else:
            last = np.array(len(node.options.items) - 1.0)
            add(Part((), True, node.options), np.zeros(()), last, False, True, True)
            if node.branches is not None:
                return Branches(0, jax.tree.map(visit, node.branches, is_leaf=is_space), node.options.items)
        return 0

    structure = jax.tree.structure(jax.tree.map(visit, space, is_leaf=is_space))
    if not sum(part.size for part in parts):
        raise ValueError("the space has no variables")
    joined = (namespace(column).concatenate(column) for column in zip(*columns, strict=True))
    return Layout(structure, tuple(parts)), Columns(*joined)
