"""Pictures. Each function draws on `ax`, or on a new figure, and returns the axes."""

from memejax.plot.clusters import cluster
from memejax.plot.ecosystems import groups, species, spirals
from memejax.plot.formulas import front, predictions
from memejax.plot.programs import program, prototype
from memejax.plot.runs import convergence, memes, models

__all__ = [
    "cluster",
    "convergence",
    "front",
    "groups",
    "memes",
    "models",
    "predictions",
    "program",
    "prototype",
    "species",
    "spirals",
]
