"""Test problems."""

from memejax.problems.clusters import LENNARD_JONES_BEST, lennard_jones
from memejax.problems.functions import ellipsoid, max_abs, rastrigin, rosenbrock, sphere

__all__ = ["LENNARD_JONES_BEST", "ellipsoid", "lennard_jones", "max_abs", "rastrigin", "rosenbrock", "sphere"]
