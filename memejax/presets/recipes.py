"""The algorithms that `minimize` and `Optimizer` choose among. Each is built for a `Situation`.

Their shapes do not depend on how far a run gets, so that a second call has nothing left to compile.
"""

import math

from memejax.coevolution.cooperative import Cooperative
from memejax.composites.portfolio import Portfolio
from memejax.composites.restarts import Restarts
from memejax.core.algorithm import Algorithm
from memejax.core.task import Task
from memejax.evolvers.axis_search import AxisSearch
from memejax.evolvers.cmaes import CMAES
from memejax.evolvers.convexity import TEST_EVALUATIONS, ConvexityTest
from memejax.evolvers.de import DE
from memejax.evolvers.ga import GA
from memejax.evolvers.growing_cmaes import GrowingCMAES
from memejax.evolvers.hopping import Hopping
from memejax.memetic.algorithm import Memetic
from memejax.memetic.meme import Meme
from memejax.memetic.memes import Coordinate, LevenbergMarquardt
from memejax.memetic.memes.pool import MOST_FOR_JACOBIAN, descent_for
from memejax.memetic.selectors import Roulette
from memejax.presets.situation import Situation
from memejax.programs.pipe import PIPE
from memejax.programs.space import is_one_program
from memejax.surrogates import GaussianProcess, Quadratic, RadialBasis
from memejax.surrogates.assisted import SurrogateAssisted

# Above this dimension a dense covariance costs more time than it saves evaluations.
_MOST_FOR_DENSE_CMAES = 64
# Up to this dimension, coordinate steps add nothing to quasi-Newton steps, `AxisSearch` and CMA-ES.
_FEW_VARIABLES = 32
# The evaluations for each variable that descents get before anything else runs.
_HEAD_START = 100
_DESCENTS_AT_ONCE = 4
_PIPE_PATIENCE = 3000


def _is_diagonal(situation: Situation) -> bool:
    return situation.size > _MOST_FOR_DENSE_CMAES


def _needs_genetic_operators(situation: Situation) -> bool:
    domain = situation.task.domain
    return domain.has_unordered or not domain.supports_arithmetic


def _growing_cmaes(situation: Situation) -> Algorithm:
    has_few = situation.size <= _FEW_VARIABLES
    return GrowingCMAES(
        diagonal=_is_diagonal(situation),
        first_growth=8 if has_few and not situation.task.gradients else 2,
        # Idle lanes cost a Python objective nothing, while each tick does.
        batches_at_once=8 if situation.in_python else 1,
        max_batches=64 if situation.in_python and has_few else None,
    )


def _descents(situation: Situation) -> list[Meme]:
    least_squares = [LevenbergMarquardt()] if situation.size <= MOST_FOR_JACOBIAN else []
    return [*least_squares, descent_for(situation.task)]


def _wary_selector() -> Roulette:
    """A quasi-Newton step is worth so many coordinate steps that a wrong choice is costly, so trials are few."""
    return Roulette(trial=0.05, retrial=0.01)


def least_evaluations(task: Task) -> int:
    """What a default has spent when its first descents and its test of convexity are over."""
    return _HEAD_START * task.domain.size + TEST_EVALUATIONS


def _descents_first(
    situation: Situation, members: list[Algorithm], trailing_shares: list[float], patience: float = math.inf
) -> Portfolio:
    """The first member has a head start. In a run that may stop early, a test for other optima comes next."""
    head_start = _HEAD_START * situation.size
    if not situation.may_stop_early:
        return Portfolio(members, trailing_shares, head_start, patience)
    members = [members[0], ConvexityTest(), *members[1:]]
    trailing_shares = [trailing_shares[0], 1.0, *trailing_shares[1:]]
    return Portfolio(members, trailing_shares, head_start, patience)


def surrogates(situation: Situation) -> Algorithm:
    """`SurrogateAssisted`: models choose each point that is paid for. Only with noise is `MLP` among them.

    Example:
        >>> import memejax as mj
        >>> situation = mj.presets.Situation(mj.Problem(None, [(-5, 5)] * 3).task)
        >>> type(mj.presets.surrogates(situation)).__name__
        'SurrogateAssisted'
    """
    if situation.task.noisy:
        return SurrogateAssisted()
    # Without noise the network adds nothing to these, and a tenth to the first wait.
    return SurrogateAssisted(models=[GaussianProcess(), Quadratic(), Quadratic(separable=True), RadialBasis()])


def wide_generations(situation: Situation) -> Algorithm:
    """`GrowingCMAES`, or `GA` with bits, choices or programs, with at least four points for each worker.

    Example:
        >>> import memejax as mj
        >>> situation = mj.presets.Situation(mj.Problem(None, [(-5, 5)] * 3).task)
        >>> type(mj.presets.wide_generations(situation)).__name__
        'GrowingCMAES'
    """
    if _needs_genetic_operators(situation):
        return GA(max(8 * situation.workers, 64))
    population = max(4 * situation.workers, CMAES().size(situation.task))
    kind = CMAES if situation.task.noisy else GrowingCMAES
    return kind(population, diagonal=_is_diagonal(situation))


def averaging(situation: Situation) -> Algorithm:
    """`CMAES`, or `GA` with bits, choices or programs. For numbers the population is near the budget's square root.

    Example:
        >>> import memejax as mj
        >>> situation = mj.presets.Situation(mj.Problem(None, [(-5, 5)] * 3).task)
        >>> type(mj.presets.averaging(situation)).__name__
        'CMAES'
    """
    if not situation.task.domain.supports_arithmetic:
        return GA()
    population = 2 ** min(max(round(math.log2(situation.budget) / 2), 3), 10)
    if _needs_genetic_operators(situation):
        return GA(population)
    return CMAES(population, diagonal=_is_diagonal(situation))


def genetic(situation: Situation) -> Algorithm:
    """`GA` with restarts.

    Example:
        >>> import memejax as mj
        >>> situation = mj.presets.Situation(mj.Problem(None, [(-5, 5)] * 3).task)
        >>> type(mj.presets.genetic(situation)).__name__
        'Restarts'
    """
    return Restarts(GA(), strategy="same")


def programs(situation: Situation) -> Algorithm:
    """`Memetic(PIPE())` with restarts, or `Memetic(GA())` if there is more than one program.

    Example:
        >>> import memejax as mj
        >>> situation = mj.presets.Situation(mj.Problem(None, mj.Programs(2)).task)
        >>> type(mj.presets.programs(situation)).__name__
        'Restarts'
    """
    evolver = PIPE(patience=_PIPE_PATIENCE) if is_one_program(situation.task.domain) else GA()
    return Restarts(Memetic(evolver), strategy="same")


def memetic_genetic(situation: Situation) -> Algorithm:
    """`Memetic(GA())`: a genetic algorithm whose best individuals are refined by every meme that applies.

    Example:
        >>> import memejax as mj
        >>> situation = mj.presets.Situation(mj.Problem(None, mj.Bits(8)).task)
        >>> type(mj.presets.memetic_genetic(situation)).__name__
        'Memetic'
    """
    return Memetic(GA())


def cooperative(situation: Situation) -> Algorithm:
    """`Cooperative()`, after a search for the groups of variables that interact.

    Example:
        >>> import memejax as mj
        >>> situation = mj.presets.Situation(mj.Problem(None, [(-5, 5)] * 3).task)
        >>> type(mj.presets.cooperative(situation)).__name__
        'Cooperative'
    """
    return Cooperative()


def constrained(situation: Situation) -> Algorithm:
    """`DE` with restarts and `GrowingCMAES` take turns.

    Example:
        >>> import memejax as mj
        >>> situation = mj.presets.Situation(mj.Problem(None, [(-5, 5)] * 3).task)
        >>> type(mj.presets.constrained(situation)).__name__
        'Portfolio'
    """
    return Portfolio([Restarts(DE()), _growing_cmaes(situation)])


def integers(situation: Situation) -> Algorithm:
    """`Memetic(GA())` with restarts and `GrowingCMAES` take turns.

    Example:
        >>> import memejax as mj
        >>> situation = mj.presets.Situation(mj.Problem(None, mj.Box(0, 9, integer=True, shape=3)).task)
        >>> type(mj.presets.integers(situation)).__name__
        'Portfolio'
    """
    return Portfolio([Restarts(Memetic(GA())), _growing_cmaes(situation)])


def basin_hopping(situation: Situation) -> Algorithm:
    """Basin hopping along gradients, with a little `GrowingCMAES` in case the gradients vanish or mislead.

    Example:
        >>> import memejax as mj
        >>> situation = mj.presets.Situation(mj.Problem(mj.problems.sphere, [(-5, 5)] * 3).task)
        >>> type(mj.presets.basin_hopping(situation)).__name__
        'Portfolio'
    """
    mesh = situation.task.mesh
    devices = 1 if mesh is None else mesh.size
    hopping = Memetic(
        Hopping(devices * math.ceil(_DESCENTS_AT_ONCE / devices)),
        memes=[*_descents(situation), Coordinate()],
        selector=_wary_selector(),
        patience=40,
    )
    return _descents_first(situation, [hopping, _growing_cmaes(situation)], trailing_shares=[0.25, 0.025])


def derivative_free(situation: Situation) -> Algorithm:
    """Descents on finite differences go first. Then they take turns with `AxisSearch` and `GrowingCMAES`.

    Example:
        >>> import memejax as mj
        >>> situation = mj.presets.Situation(mj.Problem(None, [(-5, 5)] * 3).task)
        >>> type(mj.presets.derivative_free(situation)).__name__
        'Portfolio'
    """
    coordinate_steps = [Coordinate()] if situation.size > _FEW_VARIABLES else []
    # Finite differences fill a batch by themselves. The hops are long, since CMA-ES is the better one in a funnel.
    hopping = Memetic(
        Hopping(1, width=0.4, return_rate=0.03),
        memes=[*_descents(situation), *coordinate_steps],
        selector=_wary_selector(),
        patience=30,
    )
    members: list[Algorithm] = [hopping, AxisSearch(), _growing_cmaes(situation)]
    return _descents_first(situation, members, trailing_shares=[0.2, 1.0, 1.0], patience=30 * situation.size)
