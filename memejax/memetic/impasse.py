"""Where each meme has converged, and how far a search must jump to get away from there."""

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.outcome import Score
from memejax.core.pytree import Struct, select, take
from memejax.core.task import Task
from memejax.memetic.selector import Candidates, Pick
from memejax.memetic.variation import GAUSSIAN

_FIRST_WIDTH = 0.1
_RETURN_RATE = 0.3
_WIDTH_RATE = 0.3


def rounding(value: Array) -> Array:
    """A change in `value` that polishing an optimum could explain."""
    return float(jnp.finfo(value.dtype).eps) ** 0.75 * jnp.abs(value)


class Impasse(Struct):
    """A population keeps offering its best individual, and a meme that has converged on it has nothing to add.

    Attributes:
        scores: For each meme, the best score at which it has converged.
        width: The standard deviation of a jump. It adapts so that a share of the searches comes back.
        jumped: The lanes whose search began with a jump.
    """

    scores: Score
    width: Array
    jumped: Array

    @classmethod
    def none(cls, task: Task, memes: int, lanes: int) -> "Impasse":
        return cls(task.unheard(memes), jnp.asarray(_FIRST_WIDTH, float), jnp.zeros(lanes, bool))

    def holds(self, score: Score) -> Array:
        """For each of the scores and each meme, whether the meme has converged there."""
        size = score.value if score.violation is None else jnp.where(score.feasible, score.value, score.violation)
        apart = jax.vmap(self.scores.gain_over)(score)
        return (jnp.abs(apart) <= rounding(size)[:, None]) & ~score.failed[:, None]

    def mark(self, candidates: Candidates) -> Candidates:
        """The candidates, with the memes that have converged on each, and a step that can leave those points."""
        converged = self.holds(candidates.parents.score)
        radius = jnp.where(converged.any(axis=1), self.width, candidates.radius)
        return candidates.replace(converged=converged, radius=radius)

    def escape(self, task: Task, candidates: Candidates, pick: Pick, key: Array) -> tuple[Pick, Array]:
        """The pick, with a jump wherever its first meme has converged, and which lanes start somewhere new."""
        parents = candidates.parents.points
        stuck = candidates.has_converged(pick.chain[:, 0])
        varied = (pick.points != parents).any(axis=1)
        mutants = jax.vmap(lambda key, parent: GAUSSIAN.vary(key, task.domain, parent, self.width, parents))(
            random.split(key, len(parents)), parents
        )
        return pick.replace(points=select(varied | ~stuck, pick.points, mutants)), stuck | (varied & candidates.fresh)

    def after(self, score: Score, converged: Array, final: Array) -> "Impasse":
        """Take in the lanes' scores, which memes have `converged` in each, and whose searches are `final`."""
        judged = final & self.jumped
        push = jnp.where(judged, self.holds(score).any(axis=1) - _RETURN_RATE, 0).sum() / jnp.maximum(judged.sum(), 1)
        width = jnp.clip(self.width * jnp.exp(_WIDTH_RATE * push), 1e-4, 0.5)
        unheard = Score.unheard((), score.violation is not None)
        found = jax.vmap(lambda own: select(own, score, unheard), 1)(converged)
        found = jax.vmap(lambda row: take(row, row.argbest()))(found)
        return Impasse(select(found.beats(self.scores), found, self.scores), width, self.jumped)
