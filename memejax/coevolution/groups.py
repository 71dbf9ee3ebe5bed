"""Which variables each species owns."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from memejax.core.task import Task


def frozen(groups: Any) -> Any:
    """Nested lists as nested tuples, which can be static."""
    if isinstance(groups, str):
        return groups
    if isinstance(groups, numbers.Integral) and not isinstance(groups, bool):
        return int(groups)
    if isinstance(groups, np.ndarray) or hasattr(groups, "tolist"):
        return frozen(groups.tolist())
    if not isinstance(groups, Iterable) or isinstance(groups, Mapping):
        raise TypeError(f"a group holds the indices or the keys of variables, not {groups!r:.80}")
    return tuple(map(frozen, groups))


def name_of(task: Task, variable: int) -> str:
    return f"x[{variable}]" if task.layout is None else task.layout.name(variable)


def variables_of(task: Task, selection: Any) -> np.ndarray:
    """The flat indices of an index, a key of the space, a `(key, row)` pair, or any list of those."""
    size = task.domain.size
    if isinstance(selection, int):
        if not 0 <= selection < size:
            raise ValueError(f"a group holds the variable {selection}, but there are only x[0] to x[{size - 1}]")
        return np.array([selection])
    path = (selection,) if isinstance(selection, str) else selection
    if not (path and isinstance(path[0], str) and all(isinstance(row, int) for row in path[1:])):
        return np.concatenate([np.empty(0, int), *(variables_of(task, each) for each in selection)])
    numbered = {} if task.layout is None else task.layout.numbered()
    if not isinstance(numbered, Mapping) or path[0] not in numbered:
        raise ValueError(f"a group holds {path[0]!r}, which is not a key of the space")
    try:
        return np.concatenate([np.ravel(leaf[path[1:]]) for leaf in jax.tree.leaves(numbered[path[0]])])
    except IndexError:
        raise ValueError(f"a group holds {path!r}, but x[{path[0]!r}] has no such row") from None


def resolve(task: Task, groups: Any, group_size: int, unowned: np.ndarray) -> list[np.ndarray]:
    """Each group's flat indices. Together with the `unowned` ones, they must hold every variable once."""
    size = task.domain.size
    owned = np.setdiff1d(np.arange(size), unowned)
    if groups == "parts":
        numbered = [owned] if task.layout is None else jax.tree.leaves(task.layout.numbered())
        found = [part.ravel() for part in numbered if not np.isin(part, unowned).all()]
    elif groups in ("each", "random"):
        found = np.array_split(owned, len(owned) if groups == "each" else -(-len(owned) // group_size))
    else:
        found = [np.sort(variables_of(task, group)) for group in groups]
    counts = np.bincount(np.concatenate([unowned, *found]), minlength=size)
    empty = [number for number, group in enumerate(found) if not group.size]
    if (counts > 1).any():
        raise ValueError(
            f"variable {name_of(task, int((counts > 1).argmax()))} is in more than one group, or twice in one"
        )
    if (counts == 0).any():
        also = f", and group {empty[0]} is empty" if empty else ""
        raise ValueError(f"variable {name_of(task, int(counts.argmin()))} is in no group{also}")
    if empty:
        raise ValueError(f"group {empty[0]} is empty; each must hold a variable")
    for span in task.domain.indivisible:
        if groups == "random" or not any(span.start in group and np.isin(span, group).all() for group in found):
            name = name_of(task, span.start).removesuffix("[0]")
            raise ValueError(f"the program or other structure at {name} must be in one group, whole")
    return found
