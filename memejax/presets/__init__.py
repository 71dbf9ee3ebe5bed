"""The default algorithms: named recipes, and the rules that choose among them."""

from memejax.presets.recipes import (
    averaging,
    basin_hopping,
    constrained,
    cooperative,
    derivative_free,
    genetic,
    integers,
    memetic_genetic,
    programs,
    surrogates,
    wide_generations,
)
from memejax.presets.rules import RULES, default
from memejax.presets.situation import Situation

__all__ = [
    "RULES",
    "Situation",
    "averaging",
    "basin_hopping",
    "constrained",
    "cooperative",
    "default",
    "derivative_free",
    "genetic",
    "integers",
    "memetic_genetic",
    "programs",
    "surrogates",
    "wide_generations",
]
