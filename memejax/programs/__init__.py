"""Programs as points: their primitives, text, interpreter and edits, and PIPE."""

from memejax.programs.primitives import BUILT_IN, Primitive
from memejax.programs.program import Program
from memejax.programs.prototype import Prototype
from memejax.programs.space import Programs

__all__ = ["BUILT_IN", "Primitive", "Program", "Programs", "Prototype"]
