"""Regression models that stand in for a costly objective."""

from memejax.surrogates.ensemble import Ensemble
from memejax.surrogates.gaussian_process import GaussianProcess
from memejax.surrogates.kernels import Quadratic, RadialBasis
from memejax.surrogates.mlp import MLP
from memejax.surrogates.model import Samples, Surrogate

__all__ = ["MLP", "Ensemble", "GaussianProcess", "Quadratic", "RadialBasis", "Samples", "Surrogate"]
