"""When a search is compiled as one with its JAX objective.

Until then the host calls the two in turn. That starts at once, since the search's code is on disk, but costs about 60
microseconds an evaluation. The two ways round differently, so only a call's arguments decide, and a seed repeats.
"""

import math

import jax

from memejax.core.count import UNLIMITED
from memejax.core.mesh import host_device
from memejax.core.problem import Problem
from memejax.frontends.search import Limits

# A run of unknown length is fused once it has lost about half the time that compiling takes.
_OPEN_RUN_EVALUATIONS = 50_000
# A larger budget than this, or a time limit alone, says that the run is meant to be long.
_SHORT_RUN_EVALUATIONS = 10_000
# Such a run is fused from the start; or with a target, once that has turned out not to be easy.
_EASY_TARGET_EVALUATIONS = 2000
# So that a tenth of a time limit at most goes to the slower way.
_EVALUATIONS_PER_SECOND_OF_LIMIT = 1500


def _is_plainly_on_host(problem: Problem) -> bool:
    has_mesh = problem.mesh is not None or not jax.sharding.get_abstract_mesh().empty
    is_on_host = all(leaf.devices() == {host_device()} for leaf in jax.tree.leaves(problem))
    # With several CPU devices an objective may spread its own work over them, as the interpreter does.
    is_alone = len(jax.devices(host_device().platform)) == 1
    return is_on_host and is_alone and not has_mesh and not jax.config.jax_disable_jit


def fuse_at(problem: Problem, limits: Limits, fuse: bool | None) -> int:
    """The count of evaluations from which it is fused."""
    if fuse or not _is_plainly_on_host(problem):
        return 0
    if fuse is not None:
        return UNLIMITED
    max_evals = math.inf if limits.max_evals is None else limits.max_evals
    max_time = math.inf if limits.max_time is None else limits.max_time
    has_limit = limits.max_evals is not None or limits.max_time is not None
    count = _OPEN_RUN_EVALUATIONS
    if has_limit and max_evals > _SHORT_RUN_EVALUATIONS and limits.tol is None:
        count = 0 if limits.target is None else _EASY_TARGET_EVALUATIONS
    return int(min(count, _EVALUATIONS_PER_SECOND_OF_LIMIT * max_time))
