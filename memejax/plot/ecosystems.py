"""Pictures of cooperative coevolution."""

import math
from collections.abc import Mapping

import numpy as np
from jax import Array
from matplotlib.axes import Axes

from memejax.core.driver import Info
from memejax.frontends.result import Result
from memejax.plot.canvas import axes_or_new, history_of
from memejax.problems.ecosystems import cascade, spiral_points

# With more variables than this, the picture of groups shows every second one, or every third, and so on.
_MAX_CELLS = 1000
# The decision regions reach this far from the origin, with this many pixels to a side.
_SPIRAL_EXTENT = 7
_SPIRAL_PIXELS = 250


def species(run: Result | Info, ax: Axes | None = None) -> Axes:
    """A bar for each life of each species, against evaluations.

    Args:
        run: The result of `minimize`, or the history of one run, of `mj.Cooperative` with `emergence`.
        ax: The axes to draw on; by default those of a new figure.

    Example:
        >>> import memejax as mj
        >>> bed = mj.problems.string_cover(mj.problems.niche_targets(2), species=2, emergent=True)
        >>> result = mj.minimize(bed.loss, bed.space, algorithm=bed.algorithm, max_evals=500, seed=0)
        >>> mj.plot.species(result).get_ylabel()
        'species'
    """
    history = history_of(run)
    if "alive" not in history.details:
        raise ValueError("no species were born in this run; its algorithm must be mj.Cooperative with emergence")
    axes = axes_or_new(ax)
    alive = np.asarray(history.details["alive"])
    edges = np.append(0, np.asarray(history.evaluations))
    for place, is_alive in enumerate(alive.T):
        changes = np.flatnonzero(np.diff(is_alive, prepend=False, append=False))
        births, deaths = edges[changes].reshape(-1, 2).T
        axes.barh(np.full(len(births), place), deaths - births, left=births, color="C0", edgecolor="white")
    axes.set(xlabel="evaluations", ylabel="species", xlim=(0, edges[-1]), ylim=(-0.6, alive.shape[1] - 0.4))
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return axes


def groups(result: Result, ax: Axes | None = None) -> Axes:
    """Which pairs of variables were found to interact, with the variables in the order of their groups.

    Args:
        result: Of `minimize` with an `mj.Cooperative` that was given no groups, and so discovered them.
        ax: The axes to draw on; by default those of a new figure.

    Example:
        >>> import memejax as mj
        >>> algorithm = mj.Cooperative(mj.DE(8))
        >>> result = mj.minimize(mj.problems.rosenbrock, [(-2, 2)] * 3, algorithm=algorithm, max_evals=300, seed=0)
        >>> mj.plot.groups(result).get_xlabel()
        'variables, by group'
    """
    found = getattr(result.algorithm, "groups", None)
    if not isinstance(found, tuple) or not all(isinstance(variable, int) for group in found for variable in group):
        raise ValueError("this run discovered no groups: that takes mj.Cooperative, and the budget to finish discovery")
    sizes = [len(group) for group in found]
    labels = np.repeat(np.arange(len(sizes)), sizes)[:: math.ceil(sum(sizes) / _MAX_CELLS)]
    # The last groups only pack variables that interact with none.
    num_linked = len(sizes) - getattr(result.algorithm, "separable", 0)
    linked = (labels[:, None] == labels[None]) & (labels < num_linked)[None]
    axes = axes_or_new(ax)
    axes.imshow(linked | np.eye(len(labels), dtype=bool), cmap="Blues", extent=(0, sum(sizes), sum(sizes), 0))
    axes.set(xlabel="variables, by group", ylabel="variables, by group")
    return axes


def spirals(x: Mapping[str, Array], ax: Axes | None = None) -> Axes:
    """The two spirals of Lang and Witbrock (1988) on the decision regions of a network.

    Args:
        x: A point of `mj.problems.two_spirals`, as `mj.problems.cascade` takes it.
        ax: The axes to draw on; by default those of a new figure.

    Example:
        >>> import jax.numpy as jnp
        >>> import memejax as mj
        >>> x = {"units": jnp.ones((1, 3)), "output": jnp.ones(4), "alive": jnp.ones(1)}
        >>> len(mj.plot.spirals(x).images)
        1
    """
    axes = axes_or_new(ax)
    points, classes = spiral_points()
    line = np.linspace(-_SPIRAL_EXTENT, _SPIRAL_EXTENT, _SPIRAL_PIXELS)
    extent = (-_SPIRAL_EXTENT, _SPIRAL_EXTENT, -_SPIRAL_EXTENT, _SPIRAL_EXTENT)
    grid = np.stack(np.meshgrid(line, line), axis=-1)
    output = np.asarray(cascade(x, grid.reshape(-1, 2))).reshape(grid.shape[:2])
    axes.imshow(output > 0, cmap="coolwarm", alpha=0.35, origin="lower", extent=extent, vmin=0, vmax=1)
    axes.scatter(points[:, 0], points[:, 1], c=classes, cmap="coolwarm", s=14, edgecolors="0.2", linewidths=0.5)
    return axes
