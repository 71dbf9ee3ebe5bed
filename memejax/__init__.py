"""Evolutionary and memetic search in JAX."""

import importlib
from typing import Any

from memejax import presets, problems, programs, surrogates
from memejax.coevolution.cooperative import Cooperative
from memejax.coevolution.emergence import Emergence
from memejax.composites.islands import Islands
from memejax.composites.portfolio import Portfolio
from memejax.composites.restarts import Restarts
from memejax.core import random
from memejax.core.algorithm import Algorithm
from memejax.core.ask_tell import ask, evaluate, tell
from memejax.core.driver import Info, State, export, init, run, step
from memejax.core.outcome import Outcome, Score
from memejax.core.plan import Reply, Request
from memejax.core.population import Population
from memejax.core.problem import Problem
from memejax.core.pytree import Struct, learned, select, static
from memejax.core.summary import Summary
from memejax.core.task import Task
from memejax.evolvers.axis_search import AxisSearch
from memejax.evolvers.cmaes import CMAES
from memejax.evolvers.de import DE
from memejax.evolvers.es import ES
from memejax.evolvers.ga import GA
from memejax.evolvers.growing_cmaes import GrowingCMAES
from memejax.evolvers.hopping import Hopping
from memejax.frontends.minimize import maximize, minimize
from memejax.frontends.optimizer import Optimizer
from memejax.frontends.result import Result
from memejax.memetic import memes, selectors
from memejax.memetic.algorithm import Memetic
from memejax.programs import Primitive, Program, Programs
from memejax.programs.pipe import PIPE
from memejax.spaces.box import Box
from memejax.spaces.choice import Bits, Choice
from memejax.spaces.space import Space
from memejax.storage.checkpoint import Checkpoint
from memejax.storage.files import CheckpointError
from memejax.storage.snapshots import load, save
from memejax.surrogates.assisted import SurrogateAssisted

__all__ = [
    "CMAES",
    "DE",
    "ES",
    "GA",
    "PIPE",
    "Algorithm",
    "AxisSearch",
    "Bits",
    "Box",
    "Checkpoint",
    "CheckpointError",
    "Choice",
    "Cooperative",
    "Emergence",
    "GrowingCMAES",
    "Hopping",
    "Info",
    "Islands",
    "Memetic",
    "Optimizer",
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
    "Space",
    "State",
    "Struct",
    "Summary",
    "SurrogateAssisted",
    "SymbolicRegressor",
    "Task",
    "ask",
    "evaluate",
    "export",
    "init",
    "learned",
    "load",
    "maximize",
    "memes",
    "minimize",
    "presets",
    "problems",
    "programs",
    "random",
    "run",
    "save",
    "select",
    "selectors",
    "static",
    "step",
    "surrogates",
    "tell",
]


def __getattr__(name: str) -> Any:
    """These are imported on first use, since Matplotlib and scikit-learn are slow to load."""
    if name in ("plot", "testing"):
        return importlib.import_module(f"memejax.{name}")
    if name == "SymbolicRegressor":
        return importlib.import_module("memejax.symbolic.regressor").SymbolicRegressor
    raise AttributeError(f"module 'memejax' has no attribute {name!r}")
