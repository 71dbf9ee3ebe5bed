"""Evolutionary and memetic search in JAX."""

from memejax.core import random
from memejax.core.algorithm import Algorithm, Population, Task
from memejax.core.ask_tell import ask, evaluate, tell
from memejax.core.driver import Info, State, init, run, step
from memejax.core.outcome import Outcome, Score
from memejax.core.plan import Reply, Request
from memejax.core.problem import Problem
from memejax.core.pytree import Struct, static
from memejax.core.spaces import Bits, Box, Choice
