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


class EmergenceState(Struct):
    """What tells when the ecosystem has stagnated, and what is then still to be done.

    Attributes:
        recent_scores: The best collaboration's score after each recent round, newest first.
        rounds: How many have ended since the last stagnation.
        is_culling: Whether the weakest species is to be judged.
        is_birth_due: Whether a species is to be born after that.
    """

    recent_scores: Score = learned("recent")
    rounds: Array = learned("rounds")
    is_culling: Array = learned("culling")
    is_birth_due: Array = learned("birth")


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

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(None, {"posts": mj.Box(0, 50, shape=3), "alive": mj.Bits(3)})
        >>> algorithm = mj.Cooperative(mj.DE(8), groups="each", emergence=mj.Emergence(start=2, gain=0.1))
        >>> state = mj.init(algorithm, problem, 0)
        >>> algorithm.summary(problem.task, state.search).details["alive"].tolist()
        [True, True, False]
    """

    mask: str = static(default="alive")
    start: int = static(default=1)
    window: int = static(default=5)
    gain: float = 0.5
    least_contribution: float = 0.5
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
            if task.layout.can_be_switched(bits):
                return bits
        raise ValueError(f"Emergence needs a space that holds {self.mask!r}: mj.Bits(the most species)")

    def living(self, task: Task, point: Array) -> Array:
        return task.domain.decode(point)[self.bits(task)] > 0

    def masked(self, task: Task, point: Array, living: Array) -> Array:
        bits = self.bits(task)
        return point.at[bits].set(living / task.domain.unit[bits])

    def first_point(self, task: Task, start: Array) -> Array:
        given = self.living(task, start)
        default = np.arange(len(given)) < self.start
        return self.masked(task, start, jnp.where(task.has_x0 & given.any(), given, default))

    def begin(self, task: Task) -> EmergenceState:
        return EmergenceState(
            recent_scores=task.unheard(self.window),
            rounds=jnp.int32(0),
            is_culling=jnp.bool(False),
            is_birth_due=jnp.bool(False),
        )

    def review(self, task: Task, state: EmergenceState, score: Score) -> EmergenceState:
        """The state after a round that has ended with this score. Stagnation clears its history."""
        window_gain = score.gain_over(take(state.recent_scores, -1))
        has_stagnated = (state.rounds >= self.window) & (window_gain < self.gain)
        return EmergenceState(
            recent_scores=take(concatenate(repeat(score, 1), state.recent_scores), slice(-1)),
            rounds=jnp.where(has_stagnated, 0, state.rounds + 1),
            # While the collaboration fails, nothing shows what any species contributes.
            is_culling=has_stagnated & ~score.failed,
            is_birth_due=has_stagnated,
        )

    def survivors(self, living: Array, contributions: Array, fewest: int) -> Array:
        """Only the weakest dies at a time, since two species that duplicate each other both seem to add nothing."""
        contributions = jnp.where(living, contributions, jnp.inf)
        one_dies = (contributions.min() < self.least_contribution) & (living.sum() > fewest)
        is_weakest = jnp.arange(len(living)) == contributions.argmin()
        return living & ~(one_dies & is_weakest)
