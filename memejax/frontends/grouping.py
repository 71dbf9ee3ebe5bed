"""The set-up stage of `minimize`: it finds the groups of variables for any `Cooperative`, however that is wrapped."""

import jax
import numpy as np

from memejax.coevolution.cooperative import Cooperative
from memejax.coevolution.discovery import Discovery
from memejax.core.algorithm import Algorithm
from memejax.core.task import Task
from memejax.surrogates.assisted import SurrogateAssisted


def _is_opaque(node: object) -> bool:
    """What is inside these searches a part of the problem, or a model of it."""
    return isinstance(node, Cooperative | SurrogateAssisted)


def cooperatives_in(algorithm: Algorithm) -> list[Cooperative]:
    """Those that search the whole problem, however they are wrapped."""
    return [node for node in jax.tree.leaves(algorithm, is_leaf=_is_opaque) if isinstance(node, Cooperative)]


def discovery_for(algorithm: Algorithm, task: Task, budget: int) -> Discovery | None:
    """The search for groups that must run before the algorithm, if any."""
    wanted = [each.discovery(task, budget) for each in cooperatives_in(algorithm)]
    return next((each for each in wanted if each is not None), None)


def with_groups(algorithm: Algorithm, task: Task, budget: int, labels: np.ndarray) -> Algorithm:
    """The algorithm, once that search has given each variable the label of its group."""

    def informed(node: object) -> object:
        if isinstance(node, Cooperative) and node.discovery(task, budget) is not None:
            return node.with_groups(labels)
        return node

    return jax.tree.map(informed, algorithm, is_leaf=_is_opaque)
