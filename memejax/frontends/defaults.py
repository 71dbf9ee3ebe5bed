"""What `minimize` uses when it is not told: the algorithm and the budget."""

import math

from memejax.coevolution.cooperative import Cooperative
from memejax.composites.portfolio import Portfolio
from memejax.composites.restarts import Restarts
from memejax.core.algorithm import Algorithm, Task
from memejax.evolvers.cmaes import CMAES
from memejax.evolvers.de import DE
from memejax.evolvers.ga import GA
from memejax.evolvers.growing_cmaes import GrowingCMAES
from memejax.evolvers.hopping import Hopping
from memejax.memetic.algorithm import Memetic
from memejax.memetic.memes import Coordinate, LevenbergMarquardt
from memejax.memetic.memes.pool import MOST_FOR_JACOBIAN, descent_for
from memejax.memetic.selectors import Roulette
from memejax.programs.pipe import PIPE

# Above this dimension a dense matrix costs more time than it saves evaluations.
_DENSE_CMAES = 64
# From this dimension on, finding the groups of variables is worth a second compilation.
_LARGE = 500


def default_budget(task: Task) -> int:
    return min(10_000 * (task.domain.size + 1), 2_000_000)


def default_algorithm(task: Task, budget: int) -> Algorithm:
    """Its shapes do not depend on how far a run gets, so that a second call has nothing left to compile."""
    size = task.domain.size
    diagonal = size > _DENSE_CMAES
    if task.domain.structures:
        alone = len(task.domain.structures) == 1 and not task.domain.has_numbers
        return GA() if task.noisy else Restarts(Memetic(PIPE(patience=3000) if alone else GA()), "same")
    if task.noisy:
        population = 2 ** min(max(round(math.log2(budget) / 2), 3), 10)
        return GA(population) if task.domain.has_unordered else CMAES(population, diagonal=diagonal)
    if task.domain.has_unordered:
        return Memetic(GA())
    if size >= _LARGE and not (task.constrained or task.residuals or task.domain.has_integer):
        cooperative = Cooperative()
        if cooperative.prelude(task, budget) is not None:
            return cooperative
    wide = GrowingCMAES(diagonal=diagonal)
    if task.constrained:
        return Portfolio((Restarts(DE()), wide))
    if not task.domain.has_real:
        return Portfolio((Restarts(Memetic(GA())), wide))
    # A quasi-Newton step is worth so many coordinate steps that a wrong choice is costly, so trials are few and short.
    selector = Roulette(trial=0.05, retrial=0.01)
    pool = [*([LevenbergMarquardt()] if size <= MOST_FOR_JACOBIAN else []), descent_for(task), Coordinate()]
    if task.gradients:
        return Portfolio((Memetic(Hopping(), pool, selector, patience=40), wide), (0.25, 0.025), 100 * size)
    # Finite differences fill a batch by themselves, and CMA-ES is as likely as they are to win in the end.
    return Portfolio((Memetic(Hopping(1), pool, selector, patience=40), wide), (0.15, 1.0), 100 * size)
