"""Which variables each species owns."""

import math
import numbers
from collections.abc import Iterable, Mapping

import jax
import numpy as np

from memejax.core.task import Task

# An index, a key of the space, a `(key, row)` pair, or any tuple of those.
type Selection = int | str | tuple[Selection, ...]


def frozen(groups: object) -> Selection:
    """Nested lists as nested tuples, which can be static."""
    if isinstance(groups, str):
        return groups
    if isinstance(groups, numbers.Integral) and not isinstance(groups, bool):
        return int(groups)
    if hasattr(groups, "tolist"):
        return frozen(groups.tolist())
    if not isinstance(groups, Iterable) or isinstance(groups, Mapping):
        raise TypeError(f"a group holds the indices or the keys of variables, not {groups!r:.80}")
    return tuple(map(frozen, groups))


def _name_of(task: Task, variable: int) -> str:
    return f"x[{variable}]" if task.layout is None else task.layout.name(variable)


def variables_of(task: Task, selection: Selection) -> np.ndarray:
    """The flat indices of the variables in a selection."""
    size = task.domain.size
    if isinstance(selection, int):
        if not 0 <= selection < size:
            raise ValueError(f"a group holds the variable {selection}, but there are only x[0] to x[{size - 1}]")
        return np.array([selection])
    path = (selection,) if isinstance(selection, str) else selection
    is_key_and_row = bool(path) and isinstance(path[0], str) and all(isinstance(row, int) for row in path[1:])
    if not is_key_and_row:
        parts = [variables_of(task, each) for each in path]
        return np.concatenate([np.empty(0, int), *parts])
    key = path[0]
    row = path[1:]
    numbered = {} if task.layout is None else task.layout.numbered()
    if not isinstance(numbered, Mapping) or key not in numbered:
        raise ValueError(f"a group holds {key!r}, which is not a key of the space")
    try:
        return np.concatenate([np.ravel(leaf[row]) for leaf in jax.tree.leaves(numbered[key])])
    except IndexError:
        raise ValueError(f"a group holds {path!r}, but x[{key!r}] has no such row") from None


def resolve(task: Task, groups: Selection, group_size: int, unowned: np.ndarray) -> list[np.ndarray]:
    """Each group's flat indices. Together with the `unowned` ones, they must hold every variable once."""
    owned = np.setdiff1d(np.arange(task.domain.size), unowned)
    if groups == "parts":
        parts = [owned] if task.layout is None else jax.tree.leaves(task.layout.numbered())
        resolved = [part.ravel() for part in parts if not np.isin(part, unowned).all()]
    elif groups == "each":
        resolved = np.array_split(owned, len(owned))
    elif groups == "random":
        resolved = np.array_split(owned, math.ceil(len(owned) / group_size))
    elif isinstance(groups, tuple):
        resolved = [np.sort(variables_of(task, group)) for group in groups]
    else:
        raise TypeError(f"groups must be a list of groups, not {groups}; for random ones, set group_size")
    _require_partition(task, resolved, unowned)
    _require_whole_structures(task, resolved, is_random=groups == "random")
    return resolved


def _require_partition(task: Task, groups: list[np.ndarray], unowned: np.ndarray) -> None:
    counts = np.bincount(np.concatenate([unowned, *groups]), minlength=task.domain.size)
    empty = [number for number, group in enumerate(groups) if not group.size]
    if (counts > 1).any():
        name = _name_of(task, int((counts > 1).argmax()))
        raise ValueError(f"variable {name} is in more than one group, or twice in one")
    if (counts == 0).any():
        name = _name_of(task, int(counts.argmin()))
        also = f", and group {empty[0]} is empty" if empty else ""
        raise ValueError(f"variable {name} is in no group{also}")
    if empty:
        raise ValueError(f"group {empty[0]} is empty; each must hold a variable")


def _require_whole_structures(task: Task, groups: list[np.ndarray], is_random: bool) -> None:
    for span in task.domain.indivisible:
        if is_random or not any(span.start in group and np.isin(span, group).all() for group in groups):
            name = _name_of(task, span.start).removesuffix("[0]")
            raise ValueError(f"the program or other structure at {name} must be in one group, whole")
