"""The tasks of the PIPE paper. Each is `minimize(task.loss, task.space, target=task.target)`."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.programs import Program, Programs

PAPER_FUNCTIONS = ("add", "sub", "mul", "pdiv", "sin", "cos", "exp", "rlog")


class ProgramTask(NamedTuple):
    """A space, the loss of one program, and the loss that solves the task. `test_loss` is on cases held out."""

    space: Programs
    loss: Callable[[Program], Array]
    target: float | None = None
    test_loss: Callable[[Program], Array] | None = None


def regression_curve(max_depth: int = 9, max_nodes: int = 96) -> ProgramTask:
    """`x^3 exp(-x) cos(x) sin(x) (sin(x)^2 cos(x) - 1)` at 101 points on [0, 10], by the sum of absolute errors.

    The test points are shifted by 0.05.
    """
    space = Programs(["x"], PAPER_FUNCTIONS, max_depth, max_nodes, constants=(0, 1))

    def loss_at(x: np.ndarray) -> Callable[[Program], Array]:
        y = x**3 * np.exp(-x) * np.cos(x) * np.sin(x) * (np.sin(x) ** 2 * np.cos(x) - 1)
        return lambda program: jnp.abs(space.evaluate(program, x[:, None]) - y).sum()

    x = np.linspace(0, 10, 101)
    return ProgramTask(space, loss_at(x), test_loss=loss_at(x + 0.05))


def _truth_table(space: Programs, rule: Callable[[np.ndarray], np.ndarray]) -> ProgramTask:
    """The number of wrong rows. A negative output reads as 0, any other as 1, and NaN is wrong."""
    bits = (np.arange(2 ** len(space.variables))[:, None] >> np.arange(len(space.variables))) & 1
    wanted = rule(bits) > 0

    def loss(program: Program) -> Array:
        output = space.evaluate(program, bits.astype(float))
        return jnp.where(jnp.where(wanted, output >= 0, output < 0), 0.0, 1.0).sum()

    return ProgramTask(space, loss, 0.0)


def parity(bits: int = 6, max_depth: int = 8, max_nodes: int = 48) -> ProgramTask:
    """Whether an odd number of the inputs is 1, with the paper's real-valued functions and no Boolean ones."""
    space = Programs(bits, PAPER_FUNCTIONS, max_depth, max_nodes, constants=(0, 1))
    return _truth_table(space, lambda rows: rows.sum(axis=1) % 2)


def multiplexer(max_depth: int = 8, max_nodes: int = 48) -> ProgramTask:
    """The one of four data bits that two address bits point at, with the same functions as `parity`."""
    space = Programs(["a0", "a1", "d0", "d1", "d2", "d3"], PAPER_FUNCTIONS, max_depth, max_nodes, constants=(0, 1))
    return _truth_table(space, lambda rows: rows[np.arange(len(rows)), 2 + rows[:, 0] + 2 * rows[:, 1]])
