"""Species that can share compiled code."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax import Array

from memejax.coevolution.presets import Role, default_algorithm
from memejax.composites.restarts import Restarts
from memejax.core.algorithm import Algorithm
from memejax.core.task import Task
from memejax.spaces.domain import Traits

# Groups are padded to the largest in their class, so that there are few kinds and none is padded very much.
_SIZE_CLASSES = (2, 16, 128, 1024, 8192, 65536)


class Kind(NamedTuple):
    """Species with one algorithm and one shape.

    Attributes:
        members: Their numbers among all species.
        indices: A row for each, with its variables, and then the problem's size as padding.
        traits: The static fields of their domain.
    """

    algorithm: Algorithm
    members: np.ndarray
    indices: np.ndarray
    traits: Traits

    def task(self, whole: Task, indices: Array | np.ndarray) -> Task:
        """The problem as the member with these variables sees it."""
        return _subtask(whole, indices, self.traits)


class _Likeness(NamedTuple):
    """What the species of one kind have in common."""

    algorithm_id: int
    role: Role
    size_class: int
    traits: Traits


def _subtask(whole: Task, indices: Array | np.ndarray, traits: Traits) -> Task:
    domain = whole.domain.subset(indices, traits)
    return whole.replace(domain=domain, layout=None, gradients=whole.gradients and domain.is_differentiable)


def _size_class(size: int, role: Role, traits: Traits) -> int:
    if not traits.can_be_padded:
        return size
    # Random groups trade variables, so they must all be of one kind.
    return 0 if role == "random" else int(np.searchsorted(_SIZE_CLASSES, size))


def _padded(groups: list[np.ndarray], padding: int) -> np.ndarray:
    indices = np.full((len(groups), max(map(len, groups))), padding, np.int32)
    for row, group in zip(indices, groups, strict=True):
        row[: len(group)] = group
    return indices


def sort_into_kinds(
    task: Task, groups: list[np.ndarray], algorithms: Sequence[Algorithm | None], roles: Sequence[Role]
) -> list[Kind]:
    """`algorithms` and `roles` have an entry for each group. None stands for the default algorithm."""
    layout = None if "random" in roles else task.layout
    members_of: dict[_Likeness, list[int]] = {}
    for number, (group, algorithm, role) in enumerate(zip(groups, algorithms, roles, strict=True)):
        traits = task.domain.traits(layout, group)
        size_class = _size_class(len(group), role, traits)
        likeness = _Likeness(algorithm_id=id(algorithm), role=role, size_class=size_class, traits=traits)
        members_of.setdefault(likeness, []).append(number)

    kinds = []
    for likeness, members in members_of.items():
        traits = likeness.traits
        indices = _padded([groups[number] for number in members], task.domain.size)
        given = algorithms[members[0]]
        if given is None:
            algorithm = default_algorithm(_subtask(task, indices[0], traits), likeness.role)
        else:
            algorithm = Restarts(given)
        kinds.append(Kind(algorithm=algorithm, members=np.array(members, np.int32), indices=indices, traits=traits))
    return kinds
