"""Frozen dataclasses that are pytrees, and the few tree operations that the library repeats."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self, dataclass_transform

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def static(*, default: object = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Mark a field that shapes the compiled code. It must be hashable, and a new value compiles anew.

    Example:
        >>> import memejax as mj
        >>> import jax
        >>> class Swarm(mj.Struct):
        ...     size: int = mj.static(default=16)
        ...     speed: float = 0.5
        >>> jax.tree.leaves(Swarm())
        [0.5]
    """
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


type Unit = Literal["point", "length", "value", "violation", "variables"]


def learned(name: str, unit: Unit | None = None, *, default: object = dataclasses.MISSING) -> Any:
    """Mark a field of a state as something that the search has learned, which is exported and stored.

    Once a class marks any field, its other fields are private. They come from `init` when a search starts from an
    export, so they can be renamed, added and removed without harm to what users have stored.

    Args:
        name: Its public name, which must never change. With "" the names inside it count as its owner's.
        unit: What its last axis holds, so that it can be given in the user's units: a "point" or a "length" in
            coordinates, or a score's "value" or "violation". "variables" are the indices of the variables that the
            later fields of the class are about.

    Example:
        >>> import jax, memejax as mj
        >>> class Walk(mj.Struct):
        ...     centre: jax.Array = mj.learned("mean", "point")
        ...     scratch: jax.Array
    """
    return dataclasses.field(default=default, metadata={"name": name, "unit": unit})


def _getter(names: list[str]) -> Callable[[Any], tuple[Any, ...]]:
    """Of some attributes as a tuple, which `attrgetter` gives only for two or more."""
    if len(names) > 1:
        return operator.attrgetter(*names)
    return (lambda node: (getattr(node, names[0]),)) if names else lambda node: ()


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static, learned))
class Struct:
    """Base of frozen dataclasses that are pytrees. Fields are traced unless marked `static()`.

    `__init__` and `__post_init__` run when a user builds one, and not when JAX rebuilds one from its leaves.
    So they may check and convert their input.

    Example:
        >>> import memejax as mj
        >>> class Pair(mj.Struct):
        ...     left: float
        ...     right: float
        >>> Pair(1.0, 2.0).replace(right=3.0)
        Pair(left=1.0, right=3.0)
    """

    _prints_itself: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(frozen=True, eq=False, init="__init__" not in vars(cls), repr=not cls._prints_itself)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        traced = [field.name for field in fields if field.name not in fixed]

        names = traced + fixed
        children_of = _getter(traced)
        statics_of = _getter(fixed)

        def flatten(node: object) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
            return children_of(node), statics_of(node)

        def flatten_with_keys(node: object) -> tuple[list[Any], tuple[Any, ...]]:
            children, statics = flatten(node)
            return list(zip(map(jax.tree_util.GetAttrKey, traced), children, strict=True)), statics

        def unflatten(statics: tuple[Any, ...], children: Any) -> Any:
            node = object.__new__(cls)
            node.__dict__.update(zip(names, (*children, *statics)))  # noqa: B905 (every call of a jitted function pays)
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def replace(self, **changes: object) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def _set(self, **fields: object) -> None:
        """Fill in fields during construction."""
        vars(self).update(fields)


def select[Tree](condition: ArrayLike, if_true: Tree, if_false: Tree) -> Tree:
    """`where` over two like trees. The condition's axes are the leaves' leading ones.

    Example:
        >>> import memejax as mj
        >>> import jax.numpy as jnp
        >>> mj.select(jnp.array([True, False]), {'a': jnp.ones((2, 2))}, {'a': jnp.zeros((2, 2))})['a'].tolist()
        [[1.0, 1.0], [0.0, 0.0]]
    """

    def choose(yes: ArrayLike, no: ArrayLike) -> Any:
        if yes is no:
            return yes
        extra = max(jnp.ndim(yes), jnp.ndim(no)) - jnp.ndim(condition)
        return jnp.where(jnp.reshape(condition, jnp.shape(condition) + (1,) * extra), yes, no)

    return jax.tree.map(choose, if_true, if_false)


def take[Tree](tree: Tree, index: object) -> Tree:
    """Rows of every leaf. An array index must be in range and not negative, which spares the checks."""
    if isinstance(index, int | slice):
        return jax.tree.map(lambda leaf: leaf[index], tree)
    return jax.tree.map(
        lambda leaf: jnp.asarray(leaf).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False), tree
    )


def columns(array: Any, indices: Any) -> Any:
    """Some entries of the last axis, with 0 for an index past its end. None stays None."""
    return None if array is None else jnp.take(array, indices, axis=-1, mode="fill", fill_value=0)


def concatenate[Tree](*trees: Tree) -> Tree:
    """Like trees, joined along the first axis."""
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *trees)


def repeat[Tree](tree: Tree, count: int) -> Tree:
    """`count` copies of a tree along a new first axis."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *jnp.shape(leaf))), tree)


def with_entry(entries: tuple[Any, ...], index: int, entry: object) -> tuple[Any, ...]:
    """A tuple with one entry replaced."""
    return (*entries[:index], entry, *entries[index + 1 :])


def rows(tree: object) -> int:
    """The length of the leaves' first axis."""
    return jax.tree.leaves(tree)[0].shape[0]
