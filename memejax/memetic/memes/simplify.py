"""Make a program smaller without making it worse."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import random
from memejax.core.checks import require_size
from memejax.core.outcome import Score, worst
from memejax.core.pytree import Struct, select, static, take
from memejax.core.task import Task
from memejax.memetic.meme import Feedback
from memejax.memetic.memes.moves import unknown
from memejax.memetic.memes.on_programs import ProgramMeme
from memejax.programs import Program
from memejax.programs.trees import Anatomy, argument_of, folded, hoisted


class SimplifyState(Struct):
    """`tried` counts the cuts that have failed on this program."""

    point: Array
    value: Array
    tried: Array
    done: Array


class Simplify(ProgramMeme):
    """Replaces a function by one of its arguments, or by its value at a random input, wherever that is no worse.

    That folds constants and removes `x * 1`, `x - x`, dead branches and whatever else the objective cannot see, with
    no rule for any function. It is done when no such cut is left.

    Args:
        batch: How many cuts are tried at once.
    """

    batch: int = static(default=16)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_size("batch", self.batch, 2)

    def width(self, task: Task) -> int:
        return self.batch

    def window(self, task: Task) -> int:
        return 4 * self.space(task).max_nodes

    def init(self, task: Task, point: Array, radius: Array) -> SimplifyState:
        return SimplifyState(point, unknown(), jnp.int32(-1), jnp.bool(False))

    def _cuts(self, task: Task, point: Array) -> Array:
        """How many cuts each node has: one for each argument, and one more where constants are allowed."""
        space = self.space(task)
        arity = space.arity(self.program(task, point).symbols)
        return arity + ((arity > 0) & (space.constants is not None))

    def propose(self, task: Task, state: SimplifyState, key: Array) -> tuple[Array, Array]:
        space, program, cuts = self.space(task), self.program(task, state.point), self._cuts(task, state.point)
        anatomy, ends = Anatomy.of(program), jnp.cumsum(cuts, dtype=jnp.int32)
        probe = 0.5 + random.uniform(key, (len(space.variables),))

        def cut(number: Array) -> Program:
            node = jnp.minimum((ends <= number).sum(dtype=jnp.int32), program.size - 1)
            index = number - take(ends - cuts, node)
            shorter = hoisted(program, anatomy, node, argument_of(anatomy, space.max_arity, node, index))
            if space.constants is None:
                return shorter
            value = space.evaluate(hoisted(program, anatomy, 0, node), probe).ravel()[0]
            constant = folded(program, anatomy, node, jnp.where(jnp.isfinite(value), value, 0))
            return select(index < space.arity(take(program.symbols, node)), shorter, constant)

        numbers = state.tried + np.arange(self.batch, dtype=np.int32)
        points = task.domain.clip(self.holding(task, state.point, jax.vmap(cut)(numbers)))
        is_cut = (numbers >= 0) & (numbers < ends[-1])
        return jnp.where(is_cut[:, None], points, state.point[None]), is_cut | (np.arange(self.batch) == 0)

    def hear(self, task: Task, state: SimplifyState, points: Array, feedback: Feedback) -> SimplifyState:
        held = jnp.where(state.tried < 0, feedback.value[0], state.value)
        sizes = self.program(task, points).size
        best = Score(sizes.astype(float), feedback.value).argbest()
        shrunk = (take(feedback.value, best) <= held) & (take(sizes, best) < self.program(task, state.point).size)
        point, value = select(shrunk, take((points, feedback.value), best), (state.point, held))
        tried = jnp.where(shrunk, 0, state.tried + self.batch)
        return SimplifyState(point, value, tried, (tried >= self._cuts(task, point).sum()) | (value >= worst()))
