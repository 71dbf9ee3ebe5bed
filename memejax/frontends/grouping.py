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


def _discovery_of(node: object, task: Task, budget: int) -> Discovery | None:
    return node.discovery(task, budget) if isinstance(node, Cooperative) else None


def discovery_for(algorithm: Algorithm, task: Task, budget: int) -> Discovery | None:
    """The search for groups that must run before the algorithm, if any."""
    wanted = [_discovery_of(node, task, budget) for node in jax.tree.leaves(algorithm, is_leaf=_is_opaque)]
    return next((each for each in wanted if each is not None), None)


def with_groups(algorithm: Algorithm, task: Task, budget: int, labels: np.ndarray) -> Algorithm:
    """The algorithm, once that search has given each variable the label of its group."""

    def informed(node: object) -> object:
        is_waiting = isinstance(node, Cooperative) and _discovery_of(node, task, budget) is not None
        return node.with_groups(labels) if is_waiting and isinstance(node, Cooperative) else node

    return jax.tree.map(informed, algorithm, is_leaf=_is_opaque)
