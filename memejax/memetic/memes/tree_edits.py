"""Hill climbing on the structure of a program."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import random
from memejax.core.checks import require_one_of, require_range, require_size
from memejax.core.outcome import worst
from memejax.core.pytree import Struct, select, static, take
from memejax.core.task import Task
from memejax.memetic.meme import Feedback
from memejax.memetic.memes.moves import unknown_value
from memejax.memetic.memes.on_programs import ProgramMeme, Stall
from memejax.programs.trees import EDITS, Anatomy, edit


class TreeEditsState(Struct):
    """The best point, and how long it has gone without a clear gain."""

    point: Array
    value: Array
    stall: Stall
    done: Array


class TreeEdits(ProgramMeme[TreeEditsState]):
    """Tries random edits of a program and moves to the best, also on a tie, which lets it drift across plateaus.

    Args:
        kinds: Any of "point", "wrap", "hoist" and "graft". Give the selector one meme of each to have it choose.
        batch: How many edits are tried at once.
        patience: It has converged after this many evaluations without a gain, for each of the space's `max_nodes`.
        least_gain: The share of the value that counts as a gain.
        part: Which of the space's programs it works on, in the order of their keys.

    Example:
        >>> import memejax as mj
        >>> meme = mj.memes.TreeEdits(kinds=["point", "hoist"])
        >>> algorithm = mj.Memetic(mj.GA(), memes=[meme])
        >>> problem = mj.Problem(lambda program: program.size, mj.Programs(2))
        >>> meme.applies(problem.task), meme.name
        (True, 'TreeEdits(point, hoist)')
    """

    kinds: tuple[str, ...] = static(default=EDITS)
    batch: int = static(default=24)
    patience: float = 32
    least_gain: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(kinds=(self.kinds,) if isinstance(self.kinds, str) else tuple(self.kinds))
        require_size("the number of kinds", len(self.kinds))
        for kind in self.kinds:
            require_one_of("each kind", kind, EDITS)
        require_size("batch", self.batch)
        require_range("patience", self.patience, 0, 2**20)
        require_range("least_gain", self.least_gain, 0, 1)

    @property
    def name(self) -> str:
        return "TreeEdits" if self.kinds == EDITS else f"TreeEdits({', '.join(self.kinds)})"

    def width(self, task: Task) -> int:
        return self.batch

    def window(self, task: Task) -> int:
        return 16 * self.space(task).max_nodes

    def init(self, task: Task, point: Array, radius: Array) -> TreeEditsState:
        return TreeEditsState(point=point, value=unknown_value(), stall=Stall.start(), done=jnp.bool(False))

    def resume(self, task: Task, state: TreeEditsState, point: Array, radius: Array) -> TreeEditsState:
        return self.init(task, point, radius).replace(stall=state.stall)

    def propose(self, task: Task, state: TreeEditsState, key: Array) -> tuple[Array, Array]:
        program = self.program(task, state.point)
        kind_key, edit_key = random.split(key)
        kinds = jnp.asarray([EDITS.index(kind) for kind in self.kinds], jnp.int32)
        kinds = take(kinds, random.integers(kind_key, (self.batch,), len(kinds)))
        keys = random.split(edit_key, self.batch)
        edited = jax.vmap(edit, (0, None, None, 0))(keys, program, Anatomy.of(program), kinds)
        # Until the start has a value, it takes the first row.
        is_start = (np.arange(self.batch) == 0) & (state.value >= worst())
        points = jnp.where(is_start[:, None], state.point[None], self.holding(task, state.point, edited))
        return points, jnp.ones(self.batch, bool)

    def hear(self, task: Task, state: TreeEditsState, points: Array, feedback: Feedback) -> TreeEditsState:
        best_point, best_value = take((points, feedback.value), feedback.value.argmin())
        point, value = select(best_value <= state.value, (best_point, best_value), (state.point, state.value))
        stall = state.stall.after(feedback.value, self.least_gain)
        done = (stall.idle_evals >= self.patience * self.space(task).max_nodes) | (value >= worst())
        return TreeEditsState(point=point, value=value, stall=stall, done=done)
