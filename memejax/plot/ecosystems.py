"""Pictures of cooperative coevolution."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from memejax.core.driver import Info
from memejax.frontends.result import Result
from memejax.plot.canvas import axes_or_new, history_of
from memejax.problems.ecosystems import cascade, spiral_points

_MAX_CELLS = 1000


def species(run: Result | Info, ax: Axes | None = None) -> Axes:
    """A bar for each life of each species."""
    history = history_of(run)
    if "alive" not in history.details:
        raise ValueError("no species were born in this run; its algorithm must be mj.Cooperative with emergence")
    axes = axes_or_new(ax)
    alive = np.asarray(history.details["alive"])
    edges = np.append(0, np.asarray(history.evaluations))
    for place, own in enumerate(alive.T):
        births, deaths = edges[np.flatnonzero(np.diff(own, prepend=False, append=False))].reshape(-1, 2).T
        axes.barh(np.full(len(births), place), deaths - births, left=births, color="C0", edgecolor="white")
    axes.set(xlabel="evaluations", ylabel="species", xlim=(0, edges[-1]), ylim=(-0.6, alive.shape[1] - 0.4))
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return axes


def groups(result: Result, ax: Axes | None = None) -> Axes:
    """Which pairs of variables were found to interact, with the variables in the order of their groups."""
    algorithm: Any = result.algorithm
    found = getattr(algorithm, "groups", None)
    if not isinstance(found, tuple) or not all(isinstance(variable, int) for group in found for variable in group):
        raise ValueError("this run discovered no groups: that takes mj.Cooperative, and the budget to finish discovery")
    sizes = [len(group) for group in found]
    labels = np.repeat(np.arange(len(sizes)), sizes)[:: -(-sum(sizes) // _MAX_CELLS)]
    linked = (labels[:, None] == labels[None]) & (labels < len(sizes) - algorithm.separable)[None]
    axes = axes_or_new(ax)
    axes.imshow(linked | np.eye(len(labels), dtype=bool), cmap="Blues", extent=(0, sum(sizes), sum(sizes), 0))
    axes.set(xlabel="variables, by group", ylabel="variables, by group")
    return axes


def spirals(x: dict[str, Any], ax: Axes | None = None) -> Axes:
    """The two spirals on the decision regions of a network from `mj.problems.two_spirals`."""
    axes = axes_or_new(ax)
    line = np.linspace(-7, 7, 250)
    (points, classes) = spiral_points()
    grid = np.stack(np.meshgrid(line, line), axis=-1)
    output = np.asarray(cascade(x, grid.reshape(-1, 2))).reshape(grid.shape[:2])
    axes.imshow(output > 0, cmap="coolwarm", alpha=0.35, origin="lower", extent=(-7, 7, -7, 7), vmin=0, vmax=1)
    axes.scatter(*points.T, c=classes, cmap="coolwarm", s=14, edgecolors="0.2", linewidths=0.5)
    return axes
