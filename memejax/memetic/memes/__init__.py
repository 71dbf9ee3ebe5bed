"""Local searches."""

from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.bfgs import BFGS
from memejax.memetic.memes.lbfgs import LBFGS
from memejax.memetic.memes.pool import applicable

__all__ = ["BFGS", "LBFGS", "Feedback", "Meme", "applicable"]
