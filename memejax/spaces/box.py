"""Numbers between bounds, and the ways in which people write bounds."""

import numbers
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from memejax.core.checks import is_traced, namespace
from memejax.core.missing import unmasked
from memejax.core.pytree import Struct, static


def is_array_like(node: object) -> bool:
    """Lists of numbers are arrays; lists of arrays are pytrees."""
    if isinstance(node, list | tuple) and not hasattr(node, "_fields"):
        return all(
            isinstance(leaf, numbers.Real) or getattr(leaf, "shape", None) == () for leaf in jax.tree.leaves(node)
        )
    return False


def to_floats(value: object) -> Any:
    """Float64 on the host, so that no precision is lost before the search's own is known."""
    return jnp.asarray(value, float) if is_traced(value) else np.asarray(unmasked(value), np.float64)


def _broadcast(tree: object, template: object, name: str) -> Any:
    """`tree` with the structure and shapes of `template`. Only single numbers are spread out."""

    def spread(value: Any, like: Any) -> Any:
        value = to_floats(value)
        if value.ndim and value.shape != like.shape:
            raise ValueError(
                f"{name} has shape {value.shape} where the box has shape {like.shape}, "
                f"so variable x[{min(value.size, like.size)}] is not fully described"
            )
        return namespace(value).broadcast_to(value, like.shape)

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

    Example:
        >>> import memejax as mj
        >>> space = {"rate": mj.Box(1e-5, 1, log=True), "layers": mj.Box(1, 8, integer=True)}
        >>> result = mj.minimize(lambda x: (x["layers"] - 3) ** 2 + x["rate"], space, algorithm=mj.DE(), max_evals=2000)
        >>> result.x["layers"]
        3
    """

    lower: Any
    upper: Any
    log: tuple[bytes, ...] = static()
    integer: tuple[bytes, ...] = static()

    def __init__(
        self,
        lower: object,
        upper: object,
        log: object = False,
        integer: object = False,
        shape: int | Sequence[int] | None = None,
    ) -> None:
        lower, upper = (jax.tree.map(to_floats, bound, is_leaf=is_array_like) for bound in (lower, upper))
        template = upper if getattr(lower, "shape", None) == () else lower
        if shape is not None:
            template = np.empty(shape)

        def flags(tree: object, name: str) -> tuple[bytes, ...]:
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


def as_box(bounds: Any, x0: Any = None) -> Box:
    """From pairs, an array or table of two columns, SciPy's `Bounds`, or None."""
    if bounds is None:
        if x0 is None:
            raise ValueError("with no bounds, x0 is needed to say what the variables are")
        start = jax.tree.map(to_floats, x0, is_leaf=is_array_like)
        return Box(jax.tree.map(lambda leaf: np.full(leaf.shape, -np.inf), start), np.inf)
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):  # scipy.optimize.Bounds
        return Box(np.squeeze(bounds.lb), np.squeeze(bounds.ub), shape=len(bounds.lb) if x0 is None else len(x0))
    if hasattr(bounds, "__array__") and not isinstance(bounds, jax.Array):
        bounds = np.asarray(unmasked(bounds))
    if getattr(bounds, "ndim", 0) == 2 and bounds.shape[1] == 2 and bounds.dtype != object:
        return Box(bounds[:, 0], bounds[:, 1])
    pairs = [as_pair(f"x[{index}]", pair) for index, pair in enumerate(bounds)]
    return Box([low for low, _ in pairs], [high for _, high in pairs])


def as_pair(variable: str, pair: Any) -> tuple[Any, Any]:
    try:
        low, high = pair
        return to_floats(-np.inf if low is None else low), to_floats(np.inf if high is None else high)
    except (TypeError, ValueError):
        raise ValueError(f"the bounds of {variable} must be a (low, high) pair of numbers, not {pair!r}") from None
