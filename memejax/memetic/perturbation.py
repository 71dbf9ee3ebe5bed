"""Where each meme has converged, and how far a start must be perturbed to get away from there."""

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.outcome import Score
from memejax.core.pytree import Struct, select, take
from memejax.core.task import Task
from memejax.memetic.selector import Candidates, Pick
from memejax.memetic.variation import GAUSSIAN

# The size of a perturbation, in coordinates, adapts so that this share of the searches returns to a known optimum.
_TARGET_RETURN_RATE = 0.3
_ADAPTATION_RATE = 0.3
_INITIAL_STEP_SIZE = 0.1
_MIN_STEP_SIZE = 1e-4
_MAX_STEP_SIZE = 0.5
# Values that share this part of their digits count as the same optimum.
_SHARED_DIGITS = 0.75


def rounding(value: Array) -> Array:
    """A change in `value` that polishing an optimum could explain."""
    return float(jnp.finfo(value.dtype).eps) ** _SHARED_DIGITS * jnp.abs(value)


class PerturbationState(Struct):
    """Perturbs the start of a search whose meme has already converged there.

    A population keeps offering its best individual, and a meme that has converged on it has nothing to add.

    Attributes:
        scores: For each meme, the best score at which it has converged.
        step_size: The standard deviation of a perturbation.
        perturbed: The lanes whose search began with a perturbation.
    """

    scores: Score
    step_size: Array
    perturbed: Array

    @classmethod
    def start(cls, task: Task, num_memes: int, num_lanes: int) -> "PerturbationState":
        return cls(task.unheard(num_memes), jnp.asarray(_INITIAL_STEP_SIZE, float), jnp.zeros(num_lanes, bool))

    def has_converged_at(self, score: Score) -> Array:
        """Whether each meme has converged at each of the scores, [scores, memes]."""
        size = score.value if score.violation is None else jnp.where(score.feasible, score.value, score.violation)
        difference = jax.vmap(self.scores.gain_over)(score)
        return (jnp.abs(difference) <= rounding(size)[:, None]) & ~score.failed[:, None]

    def mark(self, candidates: Candidates) -> Candidates:
        """The candidates, with the memes that have converged on each, and a step that can leave those points."""
        converged = self.has_converged_at(candidates.parents.score)
        radius = jnp.where(converged.any(axis=1), self.step_size, candidates.radius)
        return candidates.replace(converged=converged, radius=radius)

    def perturb(self, task: Task, candidates: Candidates, pick: Pick, key: Array) -> tuple[Pick, Array]:
        """The pick, perturbed wherever its first meme has converged, and which lanes start somewhere new."""
        parents = candidates.parents.points

        def mutate(key: Array, parent: Array) -> Array:
            return GAUSSIAN.vary(key, task.domain, parent, self.step_size, parents)

        stuck = candidates.has_converged(pick.chain[:, 0])
        varied_by_selector = (pick.points != parents).any(axis=1)
        mutants = jax.vmap(mutate)(random.split(key, len(parents)), parents)
        points = select(varied_by_selector | ~stuck, pick.points, mutants)
        return pick.replace(points=points), stuck | (varied_by_selector & candidates.fresh)

    def update(self, score: Score, converged: Array, final: Array) -> "PerturbationState":
        """Take in the lanes' scores, which memes have `converged` in each, and whose searches are `final`."""
        judged = final & self.perturbed
        returned = self.has_converged_at(score).any(axis=1)
        excess_rate = jnp.where(judged, returned - _TARGET_RETURN_RATE, 0).sum() / jnp.maximum(judged.sum(), 1)
        step_size = self.step_size * jnp.exp(_ADAPTATION_RATE * excess_rate)
        step_size = jnp.clip(step_size, _MIN_STEP_SIZE, _MAX_STEP_SIZE)

        unheard = Score.unheard((), score.violation is not None)
        by_meme = jax.vmap(lambda in_lanes: select(in_lanes, score, unheard), in_axes=1)(converged)
        best = jax.vmap(lambda row: take(row, row.argbest()))(by_meme)
        return self.replace(scores=select(best.beats(self.scores), best, self.scores), step_size=step_size)
