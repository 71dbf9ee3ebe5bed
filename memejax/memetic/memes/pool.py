"""The pool that `Memetic` uses when it is given none."""

from memejax.core.algorithm import Task
from memejax.memetic.meme import Meme
from memejax.memetic.memes.lbfgs import LBFGS


def applicable(task: Task) -> tuple[Meme, ...]:
    """Every meme that applies to the task."""
    return tuple(meme for meme in (LBFGS(),) if meme.applies(task))
