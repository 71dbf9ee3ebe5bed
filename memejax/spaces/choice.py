"""Options that have no order, and the spaces that depend on which one is taken."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from memejax.core.checks import require_size
from memejax.core.missing import is_missing, unmasked
from memejax.core.pytree import Struct, static
from memejax.spaces.box import Box, as_box, as_pair
from memejax.spaces.space import Space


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

    def index(self, given: object) -> int | None:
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
    """One of some options that have no order.

    Args:
        options: A list, or a count n for 0 to n - 1. A JAX objective needs numbers, or arrays of one shape, and with
            `jit=False` they can be anything. A dict makes the choice conditional: each name has a space of its own,
            or `{}` for none, and a point is the pair of a name and a point of that name's space.

    Example:
        >>> import memejax as mj
        >>> kernel = mj.Choice({"linear": {}, "poly": {"degree": mj.Box(2, 5, integer=True)}})
        >>> def loss(x):
        ...     name, settings = x
        ...     return 0.5 if name == "linear" else (settings["degree"] - 3) ** 2
        >>> mj.minimize(loss, kernel, algorithm=mj.GA(), max_evals=200).x
        ('poly', {'degree': 3})
    """

    options: Options = static()
    branches: "dict[str, AnySpace] | None"

    def __init__(self, options: Iterable[object] | int) -> None:
        if isinstance(options, str | set):
            raise TypeError(f"Choice takes a list of options, a count or a dict of spaces, not {options!r}")
        branches = None
        if isinstance(options, Mapping):
            if not all(isinstance(name, str) for name in options):
                raise TypeError(f"the names of a conditional Choice must be strings, not {list(options)}")
            branches = {name: _as_part(name, space) for name, space in options.items()}
        items = range(options) if isinstance(options, int | np.integer) else options
        self._set(options=Options(list(items)), branches=branches)
        if not self.options.items:
            raise ValueError("Choice needs at least one option")


class Bits(Struct):
    """A vector of `length` zeros and ones, as integers.

    Example:
        >>> import memejax as mj
        >>> mj.maximize(lambda bits: bits.sum(), mj.Bits(4), algorithm=mj.GA(), max_evals=500).x.tolist()
        [1, 1, 1, 1]
    """

    length: int = static()

    def __post_init__(self) -> None:
        require_size("length", self.length)


type AnySpace = Box | Choice | Bits | Space | dict[str, AnySpace]


def is_space(node: object) -> bool:
    return isinstance(node, Box | Choice | Bits | Space)


def as_space(bounds: object, x0: object = None) -> AnySpace:
    """A space, or a dict of spaces, from any of the ways in which bounds are written."""
    if isinstance(bounds, Box | Choice | Bits | Space):
        return bounds
    if isinstance(bounds, Mapping):
        return {name: _as_part(name, part) for name, part in bounds.items()}
    return as_box(bounds, x0)


def _as_part(name: str, part: object) -> AnySpace:
    return as_space(part) if is_space(part) or isinstance(part, Mapping) else Box(*as_pair(repr(name), part))
