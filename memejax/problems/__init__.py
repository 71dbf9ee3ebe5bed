"""Test problems."""

from memejax.problems.clusters import LENNARD_JONES_BEST, lennard_jones
from memejax.problems.ecosystems import (
    Testbed,
    cascade,
    coded_function,
    cover_shares,
    forager,
    niche_targets,
    schema_targets,
    spiral_points,
    string_cover,
    two_spirals,
)
from memejax.problems.functions import ellipsoid, max_abs, rastrigin, rosenbrock, sphere
from memejax.problems.mazes import maze
from memejax.problems.programs import ProgramTask, multiplexer, parity, regression_curve

__all__ = [
    "LENNARD_JONES_BEST",
    "ProgramTask",
    "Testbed",
    "cascade",
    "coded_function",
    "cover_shares",
    "ellipsoid",
    "forager",
    "lennard_jones",
    "max_abs",
    "maze",
    "multiplexer",
    "niche_targets",
    "parity",
    "rastrigin",
    "regression_curve",
    "rosenbrock",
    "schema_targets",
    "sphere",
    "spiral_points",
    "string_cover",
    "two_spirals",
]
