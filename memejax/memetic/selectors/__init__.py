"""Ways of choosing a meme, and the kernels that they stand on."""

from memejax.core.random import roulette
from memejax.memetic.selector import NO_MEME, Candidates, ChainResults, Pick, Selector
from memejax.memetic.selectors.evolvability import Evolvability
from memejax.memetic.selectors.learner import Learner
from memejax.memetic.selectors.lookup import nearest
from memejax.memetic.selectors.memeplex import Memeplex
from memejax.memetic.selectors.neighbors import Neighbors
from memejax.memetic.selectors.roulette_wheel import Roulette
from memejax.memetic.selectors.uniform import Uniform

__all__ = [
    "NO_MEME",
    "Candidates",
    "ChainResults",
    "Evolvability",
    "Learner",
    "Memeplex",
    "Neighbors",
    "Pick",
    "Roulette",
    "Selector",
    "Uniform",
    "nearest",
    "roulette",
]
