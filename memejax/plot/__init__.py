"""Pictures. Each function draws on `ax`, or on a new figure, and returns the axes."""

from memejax.plot.clusters import cluster
from memejax.plot.ecosystems import groups, species, spirals
from memejax.plot.programs import program, prototype
from memejax.plot.runs import convergence, memes

__all__ = ["cluster", "convergence", "groups", "memes", "program", "prototype", "species", "spirals"]
