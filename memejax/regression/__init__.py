"""Pickles of a `SymbolicRegressor` from memejax 0.1.0 name classes in this package. The code is in `symbolic`."""
