"""Search spaces as users describe them. `Domain` turns them into what algorithms search."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from memejax.core.checks import is_traced, require_size
from memejax.core.missing import is_missing, unmasked
from memejax.core.pytree import Struct, static
from memejax.core.structure import Structure


def _is_array_like(node: Any) -> bool:
    """Lists of numbers are arrays; lists of arrays are pytrees."""
    if isinstance(node, list | tuple) and not hasattr(node, "_fields"):
        return all(
            isinstance(leaf, numbers.Real) or getattr(leaf, "shape", None) == () for leaf in jax.tree.leaves(node)
        )
    return False


def to_floats(value: Any) -> Any:
    """Float64 on the host, so that no precision is lost before the search's own is known."""
    return jnp.asarray(value, float) if is_traced(value) else np.asarray(unmasked(value), np.float64)


def _broadcast(tree: Any, template: Any, name: str) -> Any:
    """`tree` with the structure and shapes of `template`. Only single numbers are spread out."""

    def spread(value: Any, like: Any) -> Any:
        value = to_floats(value)
        if value.ndim and value.shape != like.shape:
            raise ValueError(
                f"{name} has shape {value.shape} where the box has shape {like.shape}, "
                f"so variable x[{min(value.size, like.size)}] is not fully described"
            )
        return (jnp if is_traced(value) else np).broadcast_to(value, like.shape)

    if isinstance(tree, numbers.Real | np.bool_) or getattr(tree, "shape", None) == ():
        return jax.tree.map(lambda like: spread(tree, like), template)
    return jax.tree.map(lambda like, value: spread(value, like), template, tree)


class Box(Struct):
    """Numbers between bounds, which are included.

    Args:
        lower: A number, an array, or any pytree of them. Points have the same structure.
        upper: Likewise. Either bound may be a single number for all. Infinite bounds need an `x0`.
        log: Search the logarithm, for positive ranges that span decades. One flag, or one for each variable.
        integer: Whole numbers only. An array that holds nothing else reaches the objective as integers.
        shape: The shape of a point, when both bounds are single numbers.
    """

    lower: Any
    upper: Any
    log: tuple[bytes, ...] = static()
    integer: tuple[bytes, ...] = static()

    def __init__(
        self, lower: Any, upper: Any, log: Any = False, integer: Any = False, shape: int | Sequence[int] | None = None
    ) -> None:
        lower, upper = (jax.tree.map(to_floats, bound, is_leaf=_is_array_like) for bound in (lower, upper))
        template = upper if getattr(lower, "shape", None) == () else lower
        if shape is not None:
            template = np.empty(shape)

        def flags(tree: Any, name: str) -> tuple[bytes, ...]:
            return tuple(leaf.astype(bool).tobytes() for leaf in jax.tree.leaves(_broadcast(tree, template, name)))

        self._set(lower=_broadcast(lower, template, "lower"), upper=_broadcast(upper, template, "upper"))
        self._set(log=flags(log, "log"), integer=flags(integer, "integer"))

    def replace(self, **changes: Any) -> Self:
        structure: Any
        leaves, structure = jax.tree.flatten(self.lower)

        def flags(packed: tuple[bytes, ...]) -> Any:
            return structure.unflatten(
                np.frombuffer(own, bool).reshape(leaf.shape) for own, leaf in zip(packed, leaves, strict=True)
            )

        return type(self)(**(vars(self) | {"log": flags(self.log), "integer": flags(self.integer)} | changes))

    def __repr__(self) -> str:
        return f"Box({self.lower}, {self.upper})"


def _equal(first: Any, second: Any) -> bool:
    """By content, through containers and arrays, with NaN equal to NaN."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_equal(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_equal, first, second))
    try:
        return np.array_equal(first, second, equal_nan=True)
    except TypeError:  # only numbers can be NaN
        return np.array_equal(first, second)


class Options:
    """The options of a `Choice`, hashable whatever they are, so that they can be static."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = tuple(items)
        numeric = all(isinstance(item, numbers.Real | np.ndarray | jax.Array | np.bool_) for item in self.items)
        stackable = numeric and len({np.shape(item) for item in self.items}) == 1
        self.table = np.asarray(unmasked(self.items)) if stackable else None
        # By text, since NaN is unequal to itself and -0.0 equals 0.0.
        self._identity = tuple(
            (type(item), str(item)) if isinstance(item, str | numbers.Real) else id(item) for item in self.items
        )

    def index(self, given: Any) -> int | None:
        """Which option a value is. The closest kind of match wins, since 0, 0.0 and False may all be options."""
        matches = (
            lambda item: item is given,
            lambda item: type(item) is type(given) and _equal(item, given),
            lambda item: _equal(item, given),
            # A table that has been through a file has NaN for None, or the reverse.
            lambda item: is_missing(item) and is_missing(given),
        )
        return next((index for match in matches for index, item in enumerate(self.items) if match(item)), None)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Options) and self._identity == other._identity

    def __repr__(self) -> str:
        return repr(list(self.items))


class Choice(Struct):
    """One of some options that have no order. A count n stands for the options 0 to n - 1.

    A JAX objective needs options that are numbers, or arrays of one shape. With `jit=False` they can be anything.
    """

    options: Options = static()

    def __init__(self, options: Any) -> None:
        if isinstance(options, str | set):
            raise TypeError(f"Choice takes a list of options or a count, not {options!r}")
        self._set(options=Options(range(options) if isinstance(options, numbers.Integral) else options))
        if not self.options.items:
            raise ValueError("Choice needs at least one option")


class Bits(Struct):
    """A vector of `length` zeros and ones, as integers."""

    length: int = static()

    def __post_init__(self) -> None:
        require_size("length", self.length)


def is_space(node: Any) -> bool:
    return isinstance(node, Box | Choice | Bits | Structure)


def as_space(bounds: Any, x0: Any = None) -> Any:
    """A space, or a dict of spaces, from any of the ways in which bounds are written."""
    if is_space(bounds):
        return bounds
    if isinstance(bounds, Mapping):
        return {name: _as_part(name, part) for name, part in bounds.items()}
    if bounds is None:
        if x0 is None:
            raise ValueError("with no bounds, x0 is needed to say what the variables are")
        start = jax.tree.map(to_floats, x0, is_leaf=_is_array_like)
        return Box(jax.tree.map(lambda leaf: np.full(leaf.shape, -np.inf), start), np.inf)
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):  # scipy.optimize.Bounds
        return Box(np.squeeze(bounds.lb), np.squeeze(bounds.ub), shape=len(bounds.lb) if x0 is None else len(x0))
    if hasattr(bounds, "__array__") and not isinstance(bounds, jax.Array):
        bounds = np.asarray(unmasked(bounds))
    if getattr(bounds, "ndim", 0) == 2 and bounds.shape[1] == 2 and bounds.dtype != object:
        return Box(bounds[:, 0], bounds[:, 1])
    pairs = [_as_pair(f"x[{index}]", pair) for index, pair in enumerate(bounds)]
    return Box([low for low, _ in pairs], [high for _, high in pairs])


def _as_part(name: str, part: Any) -> Any:
    return as_space(part) if is_space(part) or isinstance(part, Mapping) else Box(*_as_pair(repr(name), part))


def _as_pair(variable: str, pair: Any) -> tuple[Any, Any]:
    try:
        low, high = pair
        return to_floats(-np.inf if low is None else low), to_floats(np.inf if high is None else high)
    except (TypeError, ValueError):
        raise ValueError(f"the bounds of {variable} must be a (low, high) pair of numbers, not {pair!r}") from None
