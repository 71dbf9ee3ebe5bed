"""`SymbolicRegressor`: the search for formulas as a scikit-learn estimator."""

import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from jax import Array
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from memejax.symbolic.formulas.jax_function import values_in_jax
from memejax.symbolic.formulas.model import Model, predict
from memejax.symbolic.formulas.writing import to_latex, to_sympy
from memejax.symbolic.search.discovery import DEFAULT_SIZE, discover
from memejax.symbolic.tables.arrays import with_nan


class SymbolicRegressor(RegressorMixin, BaseEstimator):
    """Finds a short formula for a target.

    Args:
        functions: Names from `mj.programs.BUILT_IN`, and any `mj.Primitive` of your own. By default arithmetic,
            powers, sqrt, exp, log, sin, cos, tanh, asin and atan.
        loss: A JAX function `loss(y_true, y_pred)` that gives each row's loss, or their mean. By default the square
            of the error.
        max_size: The most nodes in the SymPy expression, up to 100.
        max_time: The most seconds, without compilation. The search ends sooner if it fits the data to rounding.
        max_evals: The most times that a formula is run on 128 rows. Unlike a time, it makes a fit repeatable. With
            neither limit it is 400,000, and the search ends when a fifth of that brings no better formula.
        warm_start: Start from the formulas of the last fit.
        random_state: A seed, or None for a fresh one.
        checkpoint: A folder in which the search is kept as it goes. The same fit on the same folder goes on.

    Attributes:
        front_: A DataFrame of the formulas that no smaller one matches: `size`, `loss` on all rows, and `formula`.
        index_: The row of `front_` that the methods use unless given an `index`.
    """

    def __init__(
        self,
        *,
        functions: Any = None,
        loss: Callable[..., Any] | None = None,
        max_size: int = DEFAULT_SIZE,
        max_time: float | None = None,
        max_evals: int | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        checkpoint: Any = None,
    ) -> None:
        self.functions = functions
        self.loss = loss
        self.max_size = max_size
        self.max_time = max_time
        self.max_evals = max_evals
        self.warm_start = warm_start
        self.random_state = random_state
        self.checkpoint = checkpoint

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = self.max_time is not None
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """After Ctrl-C the estimator holds what was found so far."""
        warm = self.warm_start and hasattr(self, "model_")
        target = getattr(y, "name", None)
        X, y = validate_data(self, with_nan(X), with_nan(y), dtype=np.float64, y_numeric=True, reset=not warm)
        weights = None
        if sample_weight is not None:
            weights = _check_sample_weight(with_nan(sample_weight), X, ensure_non_negative=True)
            if not weights.any():
                raise ValueError("sample_weight must hold at least one weight that is not zero")
        names = [str(name) for name in getattr(self, "feature_names_in_", [f"x{at}" for at in range(X.shape[1])])]
        if len(set(names)) < len(names):
            raise ValueError("the columns must have distinct names")
        seed = None if self.random_state is None else int(check_random_state(self.random_state).randint(2**31))
        settings = {
            name: getattr(self, name)
            for name in ("functions", "loss", "max_size", "max_time", "max_evals", "checkpoint")
        }
        known = [entry.formula for entry in self.model_.front] if warm else []
        try:
            self._hold(
                discover(
                    X,
                    y.astype(float),
                    names,
                    weights,
                    seed=seed,
                    known=known,
                    target=None if target is None else str(target),
                    **settings,
                )
            )
        except KeyboardInterrupt as interrupt:
            if hasattr(interrupt, "model"):
                self._hold(interrupt.model)
            raise
        return self

    def _hold(self, model: Model) -> None:
        self.model_: Model = model
        self.index_ = model.chosen
        rows = [(entry.size, entry.loss, model.text(index)) for index, entry in enumerate(model.front)]
        self.front_ = pd.DataFrame(rows, columns=["size", "loss", "formula"])

    def _fitted(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def predict(self, X: Any, index: int | None = None) -> np.ndarray:
        """The formula's values in float64: NaN or infinite where it is undefined."""
        return predict(self._fitted().formula(index), validate_data(self, with_nan(X), dtype=np.float64, reset=False))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The chosen formula's R²."""
        return super().score(X, with_nan(y), with_nan(sample_weight))

    def formula(self, index: int | None = None) -> str:
        """The formula as text. A name that is not an identifier is in backticks."""
        return self._fitted().text(index)

    def sympy(self, index: int | None = None) -> Any:
        """The SymPy expression, with a plain `Symbol` for each column."""
        return to_sympy(self._fitted().formula(index), self.model_.variables)

    def latex(self, index: int | None = None) -> str:
        return to_latex(self._fitted().formula(index), self.model_.variables)

    def jax(self, index: int | None = None) -> Callable[[Any], Array]:
        """The formula as a JAX function of one row or of many, which goes under `jit`, `vmap` and `grad`.

        It computes in float64 whatever JAX's settings, and rounds only its result to JAX's default precision.
        """
        formula = self._fitted().formula(index)
        names = list(self.model_.variables)
        is_named = hasattr(self, "feature_names_in_")

        def function(X: Any) -> Array:
            if is_named and isinstance(X, pd.DataFrame) and list(X.columns) != names:
                raise ValueError(f"X must have the columns {names} in that order, but it has {list(X.columns)}")
            return values_in_jax(formula, X, len(names))

        return function

    def save(self, path: str | os.PathLike) -> None:
        """Write the front as plain JSON, which `load` and `memejax predict` read."""
        self._fitted().save(path, named=hasattr(self, "feature_names_in_"))

    @classmethod
    def load(cls, path: str | os.PathLike, functions: Any = None) -> Self:
        """A fitted estimator from a saved model. `functions` must hold any `Primitive` of your own that it uses."""
        (model, saved) = Model.load(path, functions)
        estimator = cls(functions=functions)
        estimator._hold(model)
        estimator.n_features_in_ = len(model.variables)
        if saved.get("named", True):
            estimator.feature_names_in_ = np.array(model.variables, object)
        return estimator
