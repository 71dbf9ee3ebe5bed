"""The tasks of the PIPE paper (Salustowicz and Schmidhuber 1997)."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.programs import Program, Programs

PAPER_FUNCTIONS = ("add", "sub", "mul", "pdiv", "sin", "cos", "exp", "rlog")


class ProgramTask(NamedTuple):
    """A problem whose solution is a program. Run it as `minimize(task.loss, task.space, target=task.target)`.

    Attributes:
        space: The programs to search among.
        loss: A JAX function from one program to a number.
        target: The loss that solves the task, if there is one.
        test_loss: The loss on cases that are held out, if there are any.

    Example:
        >>> import memejax as mj
        >>> task = mj.problems.parity(bits=2)
        >>> task.target
        0.0
    """

    space: Programs
    loss: Callable[[Program], Array]
    target: float | None = None
    test_loss: Callable[[Program], Array] | None = None


def regression_curve(max_depth: int = 9, max_nodes: int = 96) -> ProgramTask:
    """Fit `x^3 exp(-x) cos(x) sin(x) (sin(x)^2 cos(x) - 1)`, from Salustowicz and Schmidhuber (1997).

    The loss is the sum of the absolute errors at 101 points on [0, 10]. The test points are shifted by 0.05.

    Args:
        max_depth: The limit on a program's depth, as in `mj.Programs`.
        max_nodes: The limit on its nodes.

    Example:
        >>> import memejax as mj
        >>> task = mj.problems.regression_curve()
        >>> round(float(task.loss(task.space.parse("x - x"))))
        20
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

    return ProgramTask(space, loss, target=0.0)


def parity(bits: int = 6, max_depth: int = 8, max_nodes: int = 48) -> ProgramTask:
    """Tell whether an odd number of the inputs is 1, as in Salustowicz and Schmidhuber (1997).

    Programs have that paper's real-valued functions, and no Boolean ones. A negative output reads as 0, and any other
    as 1. The loss is the number of wrong rows in the truth table.

    Args:
        bits: The number of inputs.
        max_depth: The limit on a program's depth, as in `mj.Programs`.
        max_nodes: The limit on its nodes.

    Example:
        >>> import memejax as mj
        >>> task = mj.problems.parity(bits=2)
        >>> float(task.loss(task.space.parse("(x0 - x1) * (x0 - x1) - 0.5")))
        0.0
    """
    space = Programs(bits, PAPER_FUNCTIONS, max_depth, max_nodes, constants=(0, 1))
    return _truth_table(space, lambda rows: rows.sum(axis=1) % 2)


def multiplexer(max_depth: int = 8, max_nodes: int = 48) -> ProgramTask:
    """Give the one of four data bits, `d0` to `d3`, that the address bits `a0` and `a1` point at.

    The functions and the loss are those of `parity`.

    Args:
        max_depth: The limit on a program's depth, as in `mj.Programs`.
        max_nodes: The limit on its nodes.

    Example:
        >>> import memejax as mj
        >>> task = mj.problems.multiplexer()
        >>> float(task.loss(task.space.parse("d0 - 0.5")))  # of 64 rows
        24.0
    """
    space = Programs(["a0", "a1", "d0", "d1", "d2", "d3"], PAPER_FUNCTIONS, max_depth, max_nodes, constants=(0, 1))
    return _truth_table(space, lambda rows: rows[np.arange(len(rows)), 2 + rows[:, 0] + 2 * rows[:, 1]])
