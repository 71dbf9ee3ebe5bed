"""Pictures of a program, and of what PIPE learns."""

import itertools
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from memejax.core.driver import Info
from memejax.frontends.result import Result
from memejax.plot.canvas import axes_or_new, history_of
from memejax.programs import Primitive, Program, Programs
from memejax.programs.text import fold

Node = tuple[str, str, tuple[Any, ...]]


def program(program: Program, ax: Axes | None = None) -> Axes:
    """One program as a tree, or a tree for each output."""
    if not isinstance(program, Program) or program.shape:
        raise TypeError("expected one program, such as result.x or programs[0]")
    axes = axes_or_new(ax)
    columns = itertools.count()

    def apply(primitive: Primitive, *arguments: Node) -> Node:
        return primitive.sign or primitive.name, "#cfe2f3", arguments

    def draw(node: Node, depth: int) -> float:
        label, colour, arguments = node
        below = [draw(argument, depth + 1) for argument in arguments]
        column = float(np.mean(below)) if below else next(columns)
        for other in below:
            axes.plot([column, other], [-depth, -depth - 1], color="0.6", linewidth=1)
        box = {"boxstyle": "round", "facecolor": colour, "edgecolor": "0.4"}
        axes.text(column, -depth, label, ha="center", va="center", bbox=box, parse_math=False)
        axes.update_datalim([(column - 0.5, -depth - 0.3), (column + 0.5, 0.3)])
        return column

    leaves = lambda number: (f"{number:.4g}", "#fff2cc", ()), lambda name: (name, "#d9ead3", ())
    for root in fold(program.grammar, np.asarray(program.symbols), np.asarray(program.constants), *leaves, apply):
        draw(root, 0)
    axes.autoscale_view()
    axes.set_axis_off()
    return axes


def prototype(run: Result | Info, space: Programs, ax: Axes | None = None, island: int = 0) -> Axes:
    """The probabilities at the first three levels of PIPE's prototype as the run goes on, a band for each node."""
    history = history_of(run)
    if "probabilities" not in history.details:
        raise ValueError("this run has no prototype; its algorithm must be, or contain, mj.PIPE")
    evaluations = np.asarray(history.evaluations)
    shares = np.asarray(history.details["probabilities"])
    shares = shares.reshape(len(shares), -1, *shares.shape[-2:])[:, island]
    axes = axes_or_new(ax)
    palette = matplotlib.colormaps["tab20"]
    colours = [palette((2 * symbol + symbol // 10) % 20) for symbol in range(len(space.names))]
    names = [f"output {index}" if space.outputs > 1 else "root" for index in range(space.outputs)]
    for node in range(shares.shape[1]):
        names += [f"{names[node]}.{index}" for index in range(space.max_arity)]
        edges = np.cumsum(np.pad(shares[:, node], ((0, 0), (1, 0))), axis=1).T * 0.9 - node - 0.45
        bands = [
            axes.fill_between(evaluations, *pair, color=colour, linewidth=0)
            for *pair, colour in zip(edges, edges[1:], colours, strict=False)
        ]
    axes.set_yticks(-np.arange(shares.shape[1]), names[: shares.shape[1]])
    axes.set(xlabel="evaluations", ylabel="probabilities at each node")
    axes.margins(0)
    for label in axes.legend(bands, space.names, loc="center left", bbox_to_anchor=(1, 0.5)).get_texts():
        label.set_parse_math(False)
    return axes
