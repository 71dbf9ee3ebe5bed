"""Lennard-Jones clusters: a smooth function with a number of minima that is exponential in the atoms."""

import jax.numpy as jnp
import numpy as np
from jax import Array

# From Wales and Doye (1997), as listed in the Cambridge Cluster Database.
LENNARD_JONES_BEST = {
    7: -16.505384,
    13: -44.326801,
    19: -72.659782,
    26: -108.315616,
    31: -133.586422,
    35: -155.756643,
    38: -173.928427,
}


def lennard_jones(x: Array) -> Array:
    """The energy `4 * sum(r**-12 - r**-6)` over all pairs of atoms, where `r` is a pair's distance.

    `LENNARD_JONES_BEST` gives the best known energy by the number of atoms, from Wales and Doye (1997).

    Args:
        x: The coordinates, of shape [atoms, 3], or the same as one vector.

    Example:
        >>> import jax.numpy as jnp
        >>> import memejax as mj
        >>> pair = jnp.array([[0, 0, 0], [0, 0, 2 ** (1 / 6)]])
        >>> round(float(mj.problems.lennard_jones(pair)), 4)
        -1.0
    """
    atoms = x.reshape(-1, 3)
    first, second = np.triu_indices(len(atoms), 1)
    inverse_sixth = 1 / jnp.sum((atoms[first] - atoms[second]) ** 2, axis=-1) ** 3
    return 4 * jnp.sum(inverse_sixth * (inverse_sixth - 1))
