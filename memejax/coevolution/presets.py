"""The algorithm that a species runs if the user names none."""

from typing import Literal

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

# Why variables are in one group: they interact, they were drawn at random, or each of them interacts with no other.
type Role = Literal["linked", "random", "separable"]

_MAX_FULL_COVARIANCE_VARIABLES = 128
_NOISY_POPULATION = 128
_MAX_GROWING_BATCHES = 8
_TRIAL_SHARE = 0.1
_RETRIAL_SHARE = 0.03


def default_algorithm(task: Task, role: Role) -> Algorithm:
    """The algorithm that suits a group. `task` is the problem on that group's variables alone."""
    domain = task.domain
    is_large = domain.size > _MAX_FULL_COVARIANCE_VARIABLES
    if program_parts(domain) and not task.noisy:
        return Restarts(Memetic(PIPE() if is_one_program(domain) else GA()))
    if domain.structures or domain.has_unordered or not domain.has_real:
        return Restarts(GA())
    if task.noisy:
        return CMAES(_NOISY_POPULATION, diagonal=is_large)
    if task.constrained or domain.has_integer:
        return Restarts(DE())
    selector = Roulette(trial=_TRIAL_SHARE, retrial=_RETRIAL_SHARE)
    if role == "separable" or domain.size == 1:
        return Memetic(Hopping(1), [Coordinate(), descent_for(task)], selector)
    # CMA-ES would forget its step size whenever random groups are drawn anew.
    if role == "random" or task.gradients or is_large:
        return Memetic(Hopping(1), [descent_for(task), Coordinate()], selector)
    return GrowingCMAES(max_batches=_MAX_GROWING_BATCHES)
