"""Pictures of a program, and of what PIPE learns."""

import itertools
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from memejax.core.driver import Info
from memejax.frontends.result import Result
from memejax.plot.canvas import axes_or_new, history_of
from memejax.programs import Primitive, Program, Programs
from memejax.programs.text import fold

_FUNCTION_COLOUR = "#cfe2f3"
_NUMBER_COLOUR = "#fff2cc"
_VARIABLE_COLOUR = "#d9ead3"
# The height of a node's band, where the bands are 1 apart.
_BAND_HEIGHT = 0.9


class _Node(NamedTuple):
    label: str
    colour: str
    arguments: "tuple[_Node, ...]" = ()


def _number_node(number: float) -> _Node:
    return _Node(f"{number:.4g}", _NUMBER_COLOUR)


def _variable_node(name: str) -> _Node:
    return _Node(name, _VARIABLE_COLOUR)


def _function_node(primitive: Primitive, *arguments: _Node) -> _Node:
    return _Node(primitive.sign or primitive.name, _FUNCTION_COLOUR, arguments)


def program(program: Program, ax: Axes | None = None) -> Axes:
    """One program as a tree, or a tree for each output.

    Args:
        program: One program, such as `result.x`, and not a batch of them.
        ax: The axes to draw on; by default those of a new figure.

    Example:
        >>> import memejax as mj
        >>> ax = mj.plot.program(mj.Programs(["x"], ["add", "sin"]).parse("sin(x) + 2"))
        >>> [text.get_text() for text in ax.texts]
        ['x', 'sin', '2', '+']
    """
    if not isinstance(program, Program) or program.shape:
        raise TypeError("expected one program, such as result.x or programs[0]")
    axes = axes_or_new(ax)
    columns = itertools.count()

    def draw(node: _Node, depth: int) -> float:
        """Gives its column. Each leaf takes the next one, and a function stands over the middle of its arguments."""
        label, colour, arguments = node
        below = [draw(argument, depth + 1) for argument in arguments]
        column = float(np.mean(below)) if below else next(columns)
        for other in below:
            axes.plot([column, other], [-depth, -depth - 1], color="0.6", linewidth=1)
        box = {"boxstyle": "round", "facecolor": colour, "edgecolor": "0.4"}
        axes.text(column, -depth, label, ha="center", va="center", bbox=box, parse_math=False)
        axes.update_datalim([(column - 0.5, -depth - 0.3), (column + 0.5, 0.3)])
        return column

    symbols = np.asarray(program.symbols)
    constants = np.asarray(program.constants)
    for root in fold(program.grammar, symbols, constants, _number_node, _variable_node, _function_node):
        draw(root, 0)
    axes.autoscale_view()
    axes.set_axis_off()
    return axes


def prototype(run: Result | Info, space: Programs, ax: Axes | None = None, island: int = 0) -> Axes:
    """The probabilities at the first three levels of PIPE's prototype as the run goes on, a band for each node.

    Args:
        run: The result of `minimize`, or the history of one run, with `mj.PIPE` in its algorithm.
        space: The programs that it searched among.
        ax: The axes to draw on; by default those of a new figure.
        island: Whose prototype to show, if there are several.

    Example:
        >>> import memejax as mj
        >>> task = mj.problems.parity(bits=2, max_depth=3, max_nodes=8)
        >>> result = mj.minimize(task.loss, task.space, algorithm=mj.PIPE(), max_evals=500, seed=0)
        >>> mj.plot.prototype(result, task.space).get_ylabel()
        'probabilities at each node'
    """
    history = history_of(run)
    if "probabilities" not in history.details:
        raise ValueError("this run has no prototype; its algorithm must be, or contain, mj.PIPE")
    evaluations = np.asarray(history.evaluations)
    shares = np.asarray(history.details["probabilities"])
    shares = shares.reshape(len(shares), -1, *shares.shape[-2:])[:, island]
    axes = axes_or_new(ax)
    palette = matplotlib.colormaps["tab20"]
    # The palette has a dark and a light shade of each of ten hues. The dark ones come first.
    colours = [palette((2 * symbol + symbol // 10) % 20) for symbol in range(len(space.names))]
    names = [f"output {index}" if space.outputs > 1 else "root" for index in range(space.outputs)]
    for node in range(shares.shape[1]):
        names += [f"{names[node]}.{index}" for index in range(space.max_arity)]
        cumulative = np.cumsum(np.pad(shares[:, node], ((0, 0), (1, 0))), axis=1).T
        edges = cumulative * _BAND_HEIGHT - node - _BAND_HEIGHT / 2
        bands = [
            axes.fill_between(evaluations, lower, upper, color=colour, linewidth=0)
            for lower, upper, colour in zip(edges, edges[1:], colours, strict=False)
        ]
    axes.set_yticks(-np.arange(shares.shape[1]), names[: shares.shape[1]])
    axes.set(xlabel="evaluations", ylabel="probabilities at each node")
    axes.margins(0)
    for label in axes.legend(bands, space.names, loc="center left", bbox_to_anchor=(1, 0.5)).get_texts():
        label.set_parse_math(False)
    return axes
