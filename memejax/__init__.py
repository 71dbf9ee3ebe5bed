"""Evolutionary and memetic search in JAX."""

import importlib
from types import ModuleType

from memejax import problems, programs
from memejax.coevolution.cooperative import Cooperative
from memejax.coevolution.emergence import Emergence
from memejax.composites.islands import Islands
from memejax.composites.portfolio import Portfolio
from memejax.composites.restarts import Restarts
from memejax.core import random
from memejax.core.algorithm import Algorithm, Population, Task
from memejax.core.ask_tell import ask, evaluate, tell
from memejax.core.driver import Info, State, init, run, step
from memejax.core.outcome import Outcome, Score
from memejax.core.plan import Reply, Request
from memejax.core.problem import Problem
from memejax.core.pytree import Struct, static
from memejax.core.spaces import Bits, Box, Choice
from memejax.evolvers.cmaes import CMAES
from memejax.evolvers.de import DE
from memejax.evolvers.ga import GA
from memejax.evolvers.growing_cmaes import GrowingCMAES
from memejax.evolvers.hopping import Hopping
from memejax.frontends.minimize import maximize, minimize
from memejax.frontends.result import Result
from memejax.memetic import memes, selectors
from memejax.memetic.algorithm import Memetic
from memejax.programs import Primitive, Program, Programs
from memejax.programs.pipe import PIPE

__all__ = [
    "CMAES",
    "DE",
    "GA",
    "PIPE",
    "Algorithm",
    "Bits",
    "Box",
    "Choice",
    "Cooperative",
    "Emergence",
    "GrowingCMAES",
    "Hopping",
    "Info",
    "Islands",
    "Memetic",
    "Outcome",
    "Population",
    "Portfolio",
    "Primitive",
    "Problem",
    "Program",
    "Programs",
    "Reply",
    "Request",
    "Restarts",
    "Result",
    "Score",
    "State",
    "Struct",
    "Task",
    "ask",
    "evaluate",
    "init",
    "maximize",
    "memes",
    "minimize",
    "problems",
    "programs",
    "random",
    "run",
    "selectors",
    "static",
    "step",
    "tell",
]


def __getattr__(name: str) -> ModuleType:
    """`mj.plot` is imported on first use, since Matplotlib is slow to load."""
    if name == "plot":
        return importlib.import_module("memejax.plot")
    raise AttributeError(f"module 'memejax' has no attribute {name!r}")
