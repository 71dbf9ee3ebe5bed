"""Local searches."""

from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.adam import Adam
from memejax.memetic.memes.bfgs import BFGS
from memejax.memetic.memes.bit_climber import BitClimber
from memejax.memetic.memes.coordinate import Coordinate
from memejax.memetic.memes.fit_constants import FitConstants
from memejax.memetic.memes.integer_climber import IntegerClimber
from memejax.memetic.memes.lbfgs import LBFGS
from memejax.memetic.memes.levenberg_marquardt import LevenbergMarquardt
from memejax.memetic.memes.nelder_mead import NelderMead
from memejax.memetic.memes.pool import applicable
from memejax.memetic.memes.quasi_newton import QuasiNewton
from memejax.memetic.memes.simplify import Simplify
from memejax.memetic.memes.solis_wets import SolisWets
from memejax.memetic.memes.tree_edits import TreeEdits

__all__ = [
    "BFGS",
    "LBFGS",
    "Adam",
    "BitClimber",
    "Coordinate",
    "Feedback",
    "FitConstants",
    "IntegerClimber",
    "LevenbergMarquardt",
    "Meme",
    "NelderMead",
    "QuasiNewton",
    "Simplify",
    "SolisWets",
    "TreeEdits",
    "applicable",
]
