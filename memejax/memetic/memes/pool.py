"""The pool that `Memetic` uses when it is given none."""

from memejax.core.task import Task
from memejax.memetic.meme import Meme
from memejax.memetic.memes.adam import Adam
from memejax.memetic.memes.bfgs import BFGS
from memejax.memetic.memes.bit_climber import BitClimber
from memejax.memetic.memes.coordinate import Coordinate
from memejax.memetic.memes.fit_constants import FitConstants
from memejax.memetic.memes.integer_climber import IntegerClimber
from memejax.memetic.memes.lbfgs import LBFGS
from memejax.memetic.memes.levenberg_marquardt import LevenbergMarquardt
from memejax.memetic.memes.nelder_mead import NelderMead
from memejax.memetic.memes.quasi_newton import QuasiNewton
from memejax.memetic.memes.simplify import Simplify
from memejax.memetic.memes.solis_wets import SolisWets
from memejax.memetic.memes.tree_edits import TreeEdits
from memejax.programs.space import program_parts

# Above these dimensions a dense matrix costs more time than it saves evaluations.
_MAX_FOR_BFGS = 32
_MAX_FOR_SIMPLEX = 64
MOST_FOR_JACOBIAN = 256


def descent_for(task: Task) -> Meme:
    """The quasi-Newton meme that suits the task's size and whether it has gradients."""
    if not task.gradients:
        return QuasiNewton()
    return BFGS() if task.domain.size <= _MAX_FOR_BFGS else LBFGS()


def applicable(task: Task) -> tuple[Meme, ...]:
    """Every meme that applies to the task and is affordable at its size.

    Args:
        task: What algorithms know of a problem, as in `problem.task`.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> mj.memes.applicable(problem.task)
        (BFGS(), Adam(), Coordinate(), NelderMead(), SolisWets())
    """
    size = task.domain.size
    # Selectors try memes in this order, so the likeliest come first.
    memes: list[Meme] = []
    if size <= MOST_FOR_JACOBIAN:
        memes.append(LevenbergMarquardt())
    memes += [descent_for(task), Adam(), Coordinate()]
    if size <= _MAX_FOR_SIMPLEX:
        memes.append(NelderMead())
    memes += [SolisWets(), BitClimber(), IntegerClimber()]
    for part in range(len(program_parts(task.domain))):
        memes += [TreeEdits(part=part), FitConstants(part=part), Simplify(part=part)]
    return tuple(meme for meme in memes if meme.applies(task))
