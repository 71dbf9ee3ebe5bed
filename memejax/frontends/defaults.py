"""What `minimize` uses when it is not told: the algorithm and the budget."""

import math

from memejax.composites.portfolio import Portfolio
from memejax.composites.restarts import Restarts
from memejax.core.algorithm import Algorithm, Task
from memejax.evolvers.cmaes import CMAES
from memejax.evolvers.de import DE
from memejax.evolvers.ga import GA
from memejax.evolvers.growing_cmaes import GrowingCMAES
from memejax.evolvers.hopping import Hopping
from memejax.memetic import memes
from memejax.memetic.algorithm import Memetic
from memejax.memetic.memes.pool import descent_for

# Above this dimension a dense matrix costs more time than it saves evaluations.
_DENSE_CMAES = 64


def default_budget(task: Task) -> int:
    return min(10_000 * (task.domain.size + 1), 2_000_000)


def default_algorithm(task: Task, budget: int, on_device: bool) -> Algorithm:
    """One algorithm of one shape, so that a second call has nothing left to compile however far it gets."""
    size = task.domain.size
    diagonal = size > _DENSE_CMAES
    if task.noisy:
        population = 2 ** min(max(round(math.log2(budget) / 2), 3), 10)
        return GA(population) if task.domain.has_unordered else CMAES(population, diagonal=diagonal)
    if task.domain.has_unordered:
        return Memetic(GA())
    wide = GrowingCMAES(diagonal=diagonal)
    if task.constrained:
        return Portfolio((Restarts(DE()), wide))
    if not task.domain.has_real:
        return Portfolio((Restarts(Memetic(GA())), wide))
    pool = [memes.LevenbergMarquardt(), descent_for(task)]
    return Portfolio((Memetic(Hopping(), pool), wide), (0.25, 0.05))
