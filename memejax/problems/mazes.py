"""A maze that an agent sees only a little of. The layout is our own."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.problems.programs import ProgramTask
from memejax.programs import Program, Programs

# The three corridors look alike from inside, and the way leads east along two of them and west along the other.
LAYOUT = (
    "#######",
    "#S....#",
    "#####.#",
    "#.....#",
    "#.#####",
    "#....G#",
    "#######",
)
SIDES = {"north": (-1, 0), "east": (0, 1), "south": (1, 0), "west": (0, -1)}
MOVES = 24


def cells() -> tuple[np.ndarray, np.ndarray, int]:
    """For each open cell, where each move leads and the moves left to the goal; and the cell to start in."""
    open_cells = [(row, column) for row, line in enumerate(LAYOUT) for column, mark in enumerate(line) if mark != "#"]
    number = {cell: index for index, cell in enumerate(open_cells)}
    # A move into a wall leaves the agent where it is.
    leads = np.array(
        [
            [number.get((row + down, column + right), index) for down, right in SIDES.values()]
            for index, (row, column) in enumerate(open_cells)
        ]
    )
    marks = np.array([LAYOUT[row][column] for row, column in open_cells])
    distance = np.where(marks == "G", 0, len(marks))
    for _ in marks:
        distance = np.minimum(distance, distance[leads].min(axis=1) + 1)
    return leads, distance, int((marks == "S").argmax())


def maze(memory: int = 1, max_depth: int = 6, max_nodes: int = 48) -> ProgramTask:
    """Walk to the goal of a small maze within 24 moves. The loss is the fewest moves that were ever left.

    A program reads which of the sides `north`, `east`, `south` and `west` are walls, as 1 or 0, and its memory cells
    `m0`, `m1`, …, which start at 0. Its first output is the move: north under -1, then east under 0, south under 1, and
    else west. The others are what the cells hold on the next move. No program without memory can reach the goal.

    Args:
        memory: The number of memory cells.
        max_depth: The limit on a program's depth, as in `mj.Programs`.
        max_nodes: The limit on its nodes.

    Example:
        >>> import memejax as mj
        >>> task = mj.problems.maze(memory=0)
        >>> float(task.loss(task.space.parse("-0.5")))  # always east
        12.0
    """
    names = [*SIDES, *(f"m{index}" for index in range(memory))]
    space = Programs(names, ("add", "sub", "mul", "neg", "if"), max_depth, max_nodes, outputs=1 + memory)
    leads, distance, start = cells()
    walls = (leads == np.arange(len(leads))[:, None]).astype(float)

    def loss(program: Program) -> Array:
        def move(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            cell, remembered = carry
            inputs = jnp.concatenate([jnp.asarray(walls, float)[cell], remembered])
            outputs = jnp.atleast_1d(space.evaluate(program, inputs))
            side = (outputs[0] >= np.array([-1, 0, 1])).sum()
            cell = jnp.asarray(leads, jnp.int32)[cell, side]
            return (cell, outputs[1:]), jnp.asarray(distance, float)[cell]

        _, moves_left = lax.scan(move, (jnp.int32(start), jnp.zeros(memory)), length=MOVES)
        return moves_left.min()

    return ProgramTask(space, loss, target=0.0)
