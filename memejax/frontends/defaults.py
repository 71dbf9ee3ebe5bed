"""What `minimize` uses when it is not told: the algorithm and the budget."""

import math
from typing import Any

from memejax.coevolution.cooperative import Cooperative
from memejax.composites.portfolio import Portfolio
from memejax.composites.restarts import Restarts
from memejax.core.algorithm import Algorithm
from memejax.core.task import Task
from memejax.evolvers.axis_search import AxisSearch
from memejax.evolvers.cmaes import CMAES
from memejax.evolvers.de import DE
from memejax.evolvers.ga import GA
from memejax.evolvers.growing_cmaes import GrowingCMAES
from memejax.evolvers.hopping import Hopping
from memejax.memetic.algorithm import Memetic
from memejax.memetic.memes import Coordinate, LevenbergMarquardt
from memejax.memetic.memes.pool import MOST_FOR_JACOBIAN, applicable, descent_for
from memejax.memetic.selectors import Roulette
from memejax.programs.pipe import PIPE
from memejax.programs.space import is_one_program
from memejax.surrogates.assisted import SurrogateAssisted

# Above this dimension a dense matrix costs more time than it saves evaluations.
_DENSE_CMAES = 64
# Up to this dimension, coordinate steps add nothing to quasi-Newton steps, `AxisSearch` and CMA-ES.
_FEW = 32
# From this dimension on, finding the groups of variables is worth a second compilation.
_LARGE = 500
# Models are fitted to so few points that they help little above this dimension, and each constraint needs its own.
_MOST_MODELLED, _MOST_CONSTRAINTS = 200, 64


def default_budget(task: Task) -> int:
    return min(10_000 * (task.domain.size + 1), 2_000_000)


def _can_be_modelled(task: Task) -> bool:
    domain = task.domain
    return not domain.structures and domain.size <= _MOST_MODELLED and task.constraints <= _MOST_CONSTRAINTS


def costly_algorithm(task: Task, workers: int = 8) -> Algorithm:
    """For evaluations that take far longer than the search does, and come back in any order."""
    return SurrogateAssisted() if _can_be_modelled(task) else _parallel_algorithm(task, workers)


def _parallel_algorithm(task: Task, workers: int) -> Algorithm:
    """A wide generation, since workers that are free near its end can do little for it."""
    if task.domain.structures or task.domain.has_unordered:
        return GA(max(8 * workers, 64))
    population = max(4 * workers, CMAES().size(task))
    return (CMAES if task.noisy else GrowingCMAES)(population, diagonal=task.domain.size > _DENSE_CMAES)


def python_algorithm(task: Task, max_evals: float | None, workers: int) -> Algorithm:
    """A small budget, or the trouble taken to run workers, says that the objective is costly."""
    small = min(max(100 * task.domain.size, 500), 2000) * workers
    costly = workers > 1 if max_evals is None else max_evals <= small
    # Residuals say more than any model of their sum.
    if costly and _can_be_modelled(task) and not (task.residuals and workers == 1):
        return SurrogateAssisted()
    if workers > 1:
        return _parallel_algorithm(task, workers)
    return default_algorithm(task, default_budget(task) if max_evals is None else int(min(max_evals, 2**60)), True)


def default_algorithm(task: Task, budget: int, in_python: bool = False) -> Algorithm:
    """Its shapes do not depend on how far a run gets, so that a second call has nothing left to compile."""
    size = task.domain.size
    diagonal = size > _DENSE_CMAES
    if not applicable(task) and not task.noisy:
        return Restarts(GA(), "same")
    if task.domain.structures:
        return (
            GA()
            if task.noisy
            else Restarts(Memetic(PIPE(patience=3000) if is_one_program(task.domain) else GA()), "same")
        )
    if task.noisy:
        population = 2 ** min(max(round(math.log2(budget) / 2), 3), 10)
        return GA(population) if task.domain.has_unordered else CMAES(population, diagonal=diagonal)
    if task.domain.has_unordered:
        return Memetic(GA())
    if size >= _LARGE and not (task.constrained or task.residuals or task.domain.has_integer):
        cooperative = Cooperative()
        if cooperative.discovery(task, budget) is not None:
            return cooperative
    growth: dict[str, Any] = {"first_growth": 8} if size <= _FEW and not task.gradients else {}
    if in_python:
        growth |= {"batches_at_once": 8, "max_batches": 64 if size <= _FEW else None}
    wide = GrowingCMAES(diagonal=diagonal, **growth)
    if task.constrained:
        return Portfolio((Restarts(DE()), wide))
    if not task.domain.has_real:
        return Portfolio((Restarts(Memetic(GA())), wide))
    # A quasi-Newton step is worth so many coordinate steps that a wrong choice is costly, so trials are few and short.
    selector = Roulette(trial=0.05, retrial=0.01)
    pool = [*([LevenbergMarquardt()] if size <= MOST_FOR_JACOBIAN else []), descent_for(task), Coordinate()]
    if task.gradients:
        lanes = 4 if task.mesh is None else task.mesh.size * -(-4 // task.mesh.size)
        return Portfolio((Memetic(Hopping(lanes), pool, selector, patience=40), wide), (0.25, 0.025), 100 * size)
    # Finite differences fill a batch by themselves. Their hops are long, since CMA-ES is the better one in a funnel.
    hops = Memetic(Hopping(1, width=0.4, return_rate=0.03), pool[:-1] if size <= _FEW else pool, selector, patience=30)
    return Portfolio((hops, AxisSearch(), wide), (0.2, 1.0, 1.0), 100 * size, patience=30 * size)
