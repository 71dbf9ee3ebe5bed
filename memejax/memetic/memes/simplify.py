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
from memejax.memetic.memes.moves import unknown_value
from memejax.memetic.memes.on_programs import ProgramMeme
from memejax.programs import Program
from memejax.programs.trees import Anatomy, argument_of, folded, hoisted


class SimplifyState(Struct):
    """`tried` counts the cuts that have failed on this program. It is -1 until the start has been evaluated."""

    point: Array
    value: Array
    tried: Array
    done: Array


class Simplify(ProgramMeme[SimplifyState]):
    """Replaces a function by one of its arguments, or by its value at a random input, wherever that is no worse.

    That folds constants and removes `x * 1`, `x - x`, dead branches and whatever else the objective cannot see, with
    no rule for any function. It is done when no such cut is left.

    Args:
        batch: How many cuts are tried at once.
        part: Which of the space's programs it works on, in the order of their keys.

    Example:
        >>> import memejax as mj
        >>> meme = mj.memes.Simplify(batch=8)
        >>> algorithm = mj.Memetic(mj.GA(), memes=[meme])
        >>> problem = mj.Problem(lambda program: program.size, mj.Programs(2))
        >>> meme.applies(problem.task), meme.width(problem.task)
        (True, 8)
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
        return SimplifyState(point=point, value=unknown_value(), tried=jnp.int32(-1), done=jnp.bool(False))

    def _num_cuts(self, task: Task, point: Array) -> Array:
        """How many cuts each node has: one for each argument, and one more where constants are allowed."""
        space = self.space(task)
        arity = space.arity(self.program(task, point).symbols)
        return arity + ((arity > 0) & (space.constants is not None))

    def propose(self, task: Task, state: SimplifyState, key: Array) -> tuple[Array, Array]:
        space = self.space(task)
        program = self.program(task, state.point)
        cuts = self._num_cuts(task, state.point)
        anatomy = Anatomy.of(program)
        ends = jnp.cumsum(cuts, dtype=jnp.int32)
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
        # The best value wins, as a violation would, and the size breaks ties.
        best = Score(sizes.astype(float), feedback.value).argbest()
        no_worse = take(feedback.value, best) <= held
        shrunk = no_worse & (take(sizes, best) < self.program(task, state.point).size)
        point, value = select(shrunk, take((points, feedback.value), best), (state.point, held))
        tried = jnp.where(shrunk, 0, state.tried + self.batch)
        done = (tried >= self._num_cuts(task, point).sum()) | (value >= worst())
        return SimplifyState(point=point, value=value, tried=tried, done=done)
