"""A picture of a cluster of atoms."""

from typing import TYPE_CHECKING, cast

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from memejax.plot.canvas import axes_or_new

if TYPE_CHECKING:
    from mpl_toolkits.mplot3d import Axes3D  # type: ignore[import-untyped]


def cluster(x: ArrayLike, ax: Axes | None = None, bond: float = 1.3) -> Axes:
    """Atoms in space, coloured by their number of neighbours.

    Args:
        x: The coordinates, of shape [atoms, 3], or the same as one vector.
        ax: The 3-D axes to draw on; by default those of a new figure.
        bond: Atoms that are nearer than this are joined.

    Example:
        >>> import memejax as mj
        >>> ax = mj.plot.cluster([[0, 0, 0], [1, 0, 0], [0, 1, 0]])
        >>> len(ax.lines)  # the bonds
        2
    """
    atoms = np.reshape(x, (-1, 3))
    atoms = atoms - atoms.mean(axis=0)
    bonded = np.linalg.norm(atoms[:, None] - atoms[None], axis=-1) < bond
    axes = cast("Axes3D", axes_or_new(ax, projection="3d"))
    for pair in np.argwhere(np.triu(bonded, 1)):
        axes.plot(*atoms[pair].T, color="0.6", linewidth=1)
    axes.scatter(*atoms.T, c=bonded.sum(axis=1), s=220, cmap="viridis", edgecolors="0.2")
    reach = np.abs(atoms).max() or 1.0
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), zlim=(-reach, reach))
    axes.set_box_aspect((1, 1, 1), zoom=1.4)
    axes.set_axis_off()
    return axes
