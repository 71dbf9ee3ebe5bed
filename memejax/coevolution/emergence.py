"""When species are born, and when they die out."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.coevolution.groups import variables_of
from memejax.core.checks import require_range, require_size
from memejax.core.outcome import Score
from memejax.core.pytree import Struct, concatenate, learned, repeat, static, take
from memejax.core.settings import Settings
from memejax.core.task import Task
from memejax.spaces.layout import UNORDERED


class Census(Struct):
    """`recent` is the best collaboration's score after each recent round, newest first.

    Attributes:
        rounds: How many have ended since the last stagnation.
        culling: The ecosystem has stagnated, and its weakest species is to be judged. A `birth` follows that.
    """

    recent: Score = learned("recent")
    rounds: Array = learned("rounds")
    culling: Array = learned("culling")
    birth: Array = learned("birth")


class Emergence(Settings):
    """Lets the number of species find itself (Potter and De Jong 2000).

    The space holds an `mj.Bits` that says which species live, and the objective must ignore the others' variables.
    When the ecosystem stagnates, the species that contribute too little die, the weakest first, and one is born with
    a random population. If none of the places is free, the search just goes on.

    Args:
        mask: The key of those bits. They belong to no group, and stand for the last groups; any others always live.
        start: How many of those species live at first, unless an `x0` has some alive.
        window: The ecosystem has stagnated when this many rounds have together gained less than `gain`.
        gain: In the objective's units.
        least_contribution: A species that contributes less dies.
        contribution: A JAX function from a point to a number for each bit. By default it is what the best
            collaboration loses without the species, at one evaluation each.
    """

    mask: str = static(default="alive")
    start: int = static(default=1)
    window: int = static(default=5)
    gain: Any = 0.5
    least_contribution: Any = 0.5
    contribution: Callable[[Any], Array] | None = static(default=None)

    def __post_init__(self) -> None:
        require_size("start", self.start, 0)
        require_size("window", self.window)
        require_range("gain", self.gain)
        require_range("least_contribution", self.least_contribution, -np.inf)

    def bits(self, task: Task) -> np.ndarray:
        """The mask's place among the variables."""
        numbered = None if task.layout is None else task.layout.numbered()
        if task.layout and isinstance(numbered, dict) and self.mask in numbered:
            bits = variables_of(task, self.mask)
            if (task.layout.sorts[bits] == UNORDERED).all():
                return bits
        raise ValueError(f"Emergence needs a space that holds {self.mask!r}: mj.Bits(the most species)")

    def living(self, task: Task, point: Array) -> Array:
        return task.domain.decode(point)[self.bits(task)] > 0

    def masked(self, task: Task, point: Array, living: Any) -> Array:
        bits = self.bits(task)
        return point.at[bits].set(living / task.domain.unit[bits])

    def first_point(self, task: Task, start: Array) -> Array:
        given = self.living(task, start)
        usual = np.arange(len(given)) < self.start
        return self.masked(task, start, jnp.where(task.has_x0 & given.any(), given, usual))

    def begin(self, task: Task) -> Census:
        return Census(task.unheard(self.window), jnp.int32(0), jnp.bool(False), jnp.bool(False))

    def review(self, task: Task, census: Census, score: Score) -> Census:
        """The census after a round. Stagnation clears its history."""
        stagnant = (census.rounds >= self.window) & (score.gain_over(take(census.recent, -1)) < self.gain)
        recent = take(concatenate(repeat(score, 1), census.recent), slice(-1))
        # While the collaboration fails, nothing shows what any species contributes.
        return Census(recent, jnp.where(stagnant, 0, census.rounds + 1), stagnant & ~score.failed, stagnant)

    def survivors(self, living: Array, contributions: Array, fewest: int) -> Array:
        """Only the weakest dies at a time, since two species that duplicate each other both seem to add nothing."""
        contributions = jnp.where(living, contributions, jnp.inf)
        dies = (contributions.min() < self.least_contribution) & (living.sum() > fewest)
        return living & ~(dies & (jnp.arange(len(living)) == contributions.argmin()))
