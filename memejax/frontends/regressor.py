"""Only here so that pickles from memejax 0.1.0 open, since they name the estimator by this path."""

from memejax.symbolic.regressor import SymbolicRegressor

__all__ = ["SymbolicRegressor"]
