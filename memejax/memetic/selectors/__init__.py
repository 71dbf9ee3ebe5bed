"""Ways of choosing a meme."""

from memejax.memetic.selector import Candidates, Experience, Pick, Selector
from memejax.memetic.selectors.uniform import Uniform

Roulette = Uniform
