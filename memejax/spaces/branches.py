"""Points of conditional spaces. Every branch has variables of its own, of which only the chosen branch's count."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import lax

from memejax.core.pytree import Struct, static


class Condition(NamedTuple):
    """The variables from `start` to `stop` count only while variable `selector` holds this `option`."""

    start: int
    stop: int
    selector: int
    option: int


class Branches(Struct):
    """A conditional `Choice` in a point that still has all its branches. `selected` is an index or a name."""

    selected: Any
    subpoints: dict[str, Any]
    names: tuple[str, ...] = static()


# They are no part of a variable's name.
OWN_KEYS = (jax.tree_util.GetAttrKey("selected"), jax.tree_util.GetAttrKey("subpoints"))


def is_branches(node: object) -> bool:
    return isinstance(node, Branches)


def resolved(point: object) -> object:
    """The point with a pair of a name and its subpoint for each `Branches`. It must not be traced."""

    def resolve(node: object) -> object:
        if not isinstance(node, Branches):
            return node
        name = node.selected if isinstance(node.selected, str) else node.names[int(node.selected)]
        return name, resolved(node.subpoints[name])

    # An option may be any object, so only the containers that spaces are made of are entered.
    return jax.tree.map(resolve, point, is_leaf=lambda node: type(node) is not dict)


def switched[Result](function: Callable[[object], Result], point: object) -> Result:
    """`function(resolved(point))` for a traced point. The function is traced for each combination of branches."""
    nodes, structure = jax.tree.flatten(point, is_leaf=is_branches)
    place = next((place for place, node in enumerate(nodes) if is_branches(node)), None)
    if place is None:
        return function(point)
    branches = nodes[place]

    def take(name: str) -> Result:
        chosen = [*nodes[:place], (name, branches.subpoints[name]), *nodes[place + 1 :]]
        return switched(function, jax.tree.unflatten(structure, chosen))

    return lax.switch(branches.selected, [functools.partial(take, name) for name in branches.names])


def combinations(point: object) -> int:
    """How often `switched` would trace its function."""
    count = 1
    for node in filter(is_branches, jax.tree.leaves(point, is_leaf=is_branches)):
        count *= sum(map(combinations, node.subpoints.values()))
    return count


def leaves_given(numbered: object, point: object) -> dict[int, object]:
    """The leaves of a user's point by their numbers in a tree with all branches. Unchosen branches have none."""
    pairs: list[tuple[Any, object]] = []
    jax.tree.map(lambda *pair: pairs.append(pair), numbered, point, is_leaf=is_branches)
    found = {}
    for node, given in pairs:
        if not is_branches(node):
            found[node] = given
        elif (
            isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], str) and given[0] in node.names
        ):
            name, subpoint = given
            found[node.selected] = name
            found |= leaves_given(node.subpoints[name], subpoint)
        else:
            raise ValueError(f"expected a pair of one of {list(node.names)} and its point, not {given!r}")
    return found
