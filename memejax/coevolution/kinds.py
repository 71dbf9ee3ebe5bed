"""Species that can share compiled code, and the algorithm that suits each sort of group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax import Array

from memejax.composites.restarts import Restarts
from memejax.core.algorithm import Algorithm
from memejax.core.task import Task
from memejax.evolvers.cmaes import CMAES
from memejax.evolvers.de import DE
from memejax.evolvers.ga import GA
from memejax.evolvers.growing_cmaes import GrowingCMAES
from memejax.evolvers.hopping import Hopping
from memejax.memetic.algorithm import Memetic
from memejax.memetic.memes import Coordinate
from memejax.memetic.memes.pool import descent_for
from memejax.memetic.selectors import Roulette
from memejax.programs.pipe import PIPE
from memejax.programs.space import is_one_program, program_parts
from memejax.spaces.domain import Traits

# Groups are padded to the widest in their class, so that there are few kinds and none is padded very much.
_WIDTH_CLASSES = (2, 16, 128, 1024, 8192, 65536)
_MOST_FOR_CMAES = 128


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
        return _subtask(whole, indices, self.traits)


def _subtask(whole: Task, indices: Array | np.ndarray, traits: Traits) -> Task:
    domain = whole.domain.subset(indices, traits)
    return whole.replace(domain=domain, layout=None, gradients=whole.gradients and domain.is_differentiable)


def sort_into_kinds(
    task: Task, groups: list[np.ndarray], algorithms: Sequence[Algorithm | None], roles: Sequence[str]
) -> list[Kind]:
    """`roles` says of each group whether it is "separable", "random" or "linked"."""
    layout = None if "random" in roles else task.layout
    found: dict[tuple[int, str, int, Traits], list[int]] = {}
    for number, (group, algorithm, role) in enumerate(zip(groups, algorithms, roles, strict=True)):
        traits = task.domain.traits(layout, group)
        width_class = 0 if role == "random" else int(np.searchsorted(_WIDTH_CLASSES, len(group)))
        width = width_class if traits.can_be_padded else len(group)
        found.setdefault((id(algorithm), role, width, traits), []).append(number)
    kinds = []
    for (_, role, _, traits), members in found.items():
        indices = np.full((len(members), max(len(groups[number]) for number in members)), task.domain.size, np.int32)
        for row, number in zip(indices, members, strict=True):
            row[: len(groups[number])] = groups[number]
        given = algorithms[members[0]]
        algorithm = _suited(_subtask(task, indices[0], traits), role) if given is None else Restarts(given)
        kinds.append(Kind(algorithm, np.array(members, np.int32), indices, traits))
    return kinds


def _suited(task: Task, role: str) -> Algorithm:
    domain = task.domain
    if program_parts(domain) and not task.noisy:
        return Restarts(Memetic(PIPE() if is_one_program(domain) else GA()))
    if domain.structures or domain.has_unordered or not domain.has_real:
        return Restarts(GA())
    if task.noisy:
        return CMAES(128, diagonal=domain.size > _MOST_FOR_CMAES)
    if task.constrained or domain.has_integer:
        return Restarts(DE())
    selector = Roulette(trial=0.1, retrial=0.03)
    if role == "separable" or domain.size == 1:
        return Memetic(Hopping(1), [Coordinate(), descent_for(task)], selector)
    # CMA-ES would forget its step size whenever the groups are drawn anew.
    if role == "random" or task.gradients or domain.size > _MOST_FOR_CMAES:
        return Memetic(Hopping(1), [descent_for(task), Coordinate()], selector)
    return GrowingCMAES(max_batches=8)
