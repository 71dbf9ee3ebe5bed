"""L-BFGS, on optax's two-loop recursion."""

__lazy_modules__ = ["optax"]

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from memejax.core.checks import require_size
from memejax.core.pytree import Struct, select, static
from memejax.memetic.memes.descent import Descent, Secant


class Pairs(Struct):
    """Steps, their changes in the gradient, and one over their products: the newest, then the rest from the oldest."""

    steps: Array
    changes: Array
    weights: Array


class LBFGS(Descent[Pairs]):
    """Limited-memory BFGS (Liu and Nocedal 1989). It needs gradients, and its cost is linear in the dimension.

    Args:
        memory: How many steps the model of the curvature is built from.

    Example:
        >>> import memejax as mj
        >>> meme = mj.memes.LBFGS(memory=10)
        >>> algorithm = mj.Memetic(mj.Hopping(), memes=[meme])
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> meme.applies(problem.task)
        True
        >>> meme.applies(mj.Problem(mj.problems.sphere, [(-5, 5)] * 3, grad=False).task)
        False
    """

    memory: int = static(default=6)

    def __post_init__(self) -> None:
        require_size("memory", self.memory, 2)

    def init_curvature(self, point: Array) -> Pairs:
        empty = jnp.zeros((self.memory, *point.shape), float)
        return Pairs(empty, empty, jnp.zeros(self.memory, float))

    def precondition(self, curvature: Pairs, secant: Secant, gradient: Array) -> tuple[Pairs, Array]:
        # optax writes the new pair at a rotating index, which would be a scatter across lanes. With its count held
        # at 1 it writes row 0, so the rows are rotated here instead. Without a new pair, row 0 is written as it was.
        memory = Pairs(
            curvature.steps,
            curvature.changes * secant.rescale,
            jnp.where(secant.first, 0, curvature.weights / secant.rescale),
        )
        step, change = select(secant.usable, (secant.step, secant.change), (memory.steps[0], memory.changes[0]))
        rotated = jax.tree.map(lambda rows: jnp.roll(rows, -1, axis=0), memory)
        memory = select(secant.usable, rotated, memory)
        state = optax.ScaleByLBFGSState(
            count=np.int32(1),
            params=jnp.zeros_like(step),
            updates=gradient - change,
            diff_params_memory=memory.steps,
            diff_updates_memory=memory.changes,
            weights_memory=memory.weights,
        )
        newton, state = optax.scale_by_lbfgs(self.memory).update(gradient, state, step)
        return Pairs(state.diff_params_memory, state.diff_updates_memory, state.weights_memory), newton
