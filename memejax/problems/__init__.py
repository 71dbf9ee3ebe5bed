"""Test problems."""

from memejax.problems.clusters import LENNARD_JONES_BEST, lennard_jones
from memejax.problems.functions import ellipsoid, max_abs, rastrigin, rosenbrock, sphere
from memejax.problems.mazes import maze
from memejax.problems.programs import ProgramTask, multiplexer, parity, regression_curve

__all__ = [
    "LENNARD_JONES_BEST",
    "ProgramTask",
    "ellipsoid",
    "lennard_jones",
    "max_abs",
    "maze",
    "multiplexer",
    "parity",
    "rastrigin",
    "regression_curve",
    "rosenbrock",
    "sphere",
]
