"""A picture of a cluster of atoms."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from memejax.plot.canvas import axes_or_new


def cluster(x: Any, ax: Axes | None = None, bond: float = 1.3) -> Axes:
    """Atoms whose coordinates are `x` in threes, joined where they are nearer than `bond`. `ax` must be 3-D."""
    atoms = np.reshape(x, (-1, 3))
    atoms = atoms - atoms.mean(axis=0)
    bonded = np.linalg.norm(atoms[:, None] - atoms[None], axis=-1) < bond
    axes = axes_or_new(ax, projection="3d")
    for pair in np.argwhere(np.triu(bonded, 1)):
        axes.plot(*atoms[pair].T, color="0.6", linewidth=1)
    axes.scatter(*atoms.T, c=bonded.sum(axis=1), s=220, cmap="viridis", edgecolors="0.2")
    reach = np.abs(atoms).max() or 1.0
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), zlim=(-reach, reach))
    axes.set_box_aspect((1, 1, 1), zoom=1.4)
    axes.set_axis_off()
    return axes
