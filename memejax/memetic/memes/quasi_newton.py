"""BFGS without gradients."""

from memejax.core.task import Task
from memejax.memetic.meme import Meme
from memejax.memetic.memes.bfgs import BFGS
from memejax.memetic.memes.delegating import Delegating
from memejax.memetic.memes.differences import FiniteDifferences
from memejax.memetic.memes.lbfgs import LBFGS

# A stencil already holds a number for each pair of variables, so a dense model pays for longer than with gradients.
_MAX_DENSE = 128
# Steps that are too long cost only trials, and those that are too short cost stencils.
_BOLDNESS = 1e3


class QuasiNewton(Delegating):
    """`BFGS`, or `LBFGS` above 128 variables, on finite differences. A step costs about one evaluation a variable.

    It suits smooth functions, however ill-conditioned. See `FiniteDifferences` for how it keeps its accuracy.

    Args:
        batch: The most points of a stencil that are asked for at once.

    Example:
        >>> import memejax as mj
        >>> meme = mj.memes.QuasiNewton()
        >>> algorithm = mj.Memetic(mj.Hopping(), memes=[meme])
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3, grad=False)
        >>> meme.applies(problem.task)
        True
        >>> meme.width(problem.task)  # A whole stencil at once.
        3
    """

    def applies(self, task: Task) -> bool:
        return task.domain.has_smooth

    def delegate(self, task: Task) -> Meme:
        inner: Meme = BFGS(_BOLDNESS) if task.domain.size <= _MAX_DENSE else LBFGS()
        return FiniteDifferences(inner, self.batch)
