"""`SymbolicRegressor`: the search for formulas as a scikit-learn estimator."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from jax import Array
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from memejax.programs import Primitive
from memejax.storage.checkpoint import Checkpoint
from memejax.symbolic.fitting.least_squares import Loss
from memejax.symbolic.formulas.jax_function import values_in_jax
from memejax.symbolic.formulas.model import Model, predict
from memejax.symbolic.formulas.writing import to_latex, to_sympy
from memejax.symbolic.search.discovery import DEFAULT_SIZE, discover
from memejax.symbolic.tables.arrays import with_nan

if TYPE_CHECKING:
    from sympy import Expr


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

    Example:
        >>> import numpy as np
        >>> import memejax as mj
        >>> X = np.random.default_rng(0).uniform(1, 3, (100, 2))
        >>> model = mj.SymbolicRegressor(max_evals=2000, random_state=0).fit(X, 3 * X[:, 0] / X[:, 1])
        >>> model.formula()
        '3*x0/x1'
        >>> model.predict([[4.0, 2.0]])
        array([6.])
    """

    def __init__(
        self,
        *,
        functions: Sequence[str | Primitive] | None = None,
        loss: Loss | None = None,
        max_size: int = DEFAULT_SIZE,
        max_time: float | None = None,
        max_evals: int | None = None,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = None,
        checkpoint: str | os.PathLike | Checkpoint | None = None,
    ) -> None:
        self.functions = functions
        self.loss = loss
        self.max_size = max_size
        self.max_time = max_time
        self.max_evals = max_evals
        self.warm_start = warm_start
        self.random_state = random_state
        self.checkpoint = checkpoint

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = self.max_time is not None
        return tags

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds the model as `save` writes it, so that it names no private class or field."""
        state = dict(super().__getstate__())
        if "model_" in state:
            model = state.pop("model_")
            state["saved_model"] = {"json": model.to_json(), "functions": model.custom_functions()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "saved_model" in state:
            saved = state.pop("saved_model")
            state["model_"] = Model.from_json(saved["json"], saved["functions"])
        super().__setstate__(state)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Search for formulas, and return the estimator. After Ctrl-C it holds what was found so far.

        Args:
            X: Finite numbers of shape [rows, columns]. A DataFrame names the variables; an array's are `x0`, `x1`, …
            y: The target, of shape [rows].
            sample_weight: How much each row's loss counts, of shape [rows]. None may be negative.
        """
        is_warm = self.warm_start and hasattr(self, "model_")
        target_name = getattr(y, "name", None)
        inputs, target = validate_data(
            self, with_nan(X), with_nan(y), dtype=np.float64, y_numeric=True, reset=not is_warm
        )
        weights = None
        if sample_weight is not None:
            weights = _check_sample_weight(with_nan(sample_weight), inputs, ensure_non_negative=True)
            if not weights.any():
                raise ValueError("sample_weight must hold at least one weight that is not zero")
        default_names = [f"x{column}" for column in range(inputs.shape[1])]
        names = [str(name) for name in getattr(self, "feature_names_in_", default_names)]
        if len(set(names)) < len(names):
            raise ValueError("the columns must have distinct names")
        seed = None if self.random_state is None else int(check_random_state(self.random_state).randint(2**31))
        try:
            model = discover(
                inputs,
                target.astype(float),
                names,
                weights,
                functions=self.functions,
                loss=self.loss,
                max_size=self.max_size,
                max_time=self.max_time,
                max_evals=self.max_evals,
                seed=seed,
                target=None if target_name is None else str(target_name),
                checkpoint=self.checkpoint,
                starts=[entry.formula for entry in self.model_.front] if is_warm else [],
            )
        except KeyboardInterrupt as interrupt:
            if hasattr(interrupt, "model"):
                self._set_model(interrupt.model)
            raise
        self._set_model(model)
        return self

    def _set_model(self, model: Model) -> None:
        self.model_: Model = model
        self.index_ = model.chosen
        rows = [(entry.size, entry.loss, model.text(index)) for index, entry in enumerate(model.front)]
        self.front_ = pd.DataFrame(rows, columns=["size", "loss", "formula"])

    def _fitted_model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def predict(self, X: ArrayLike, index: int | None = None) -> np.ndarray:
        """The formula's values in float64, of shape [rows]: NaN or infinite where it is undefined.

        Args:
            X: Of shape [rows, columns], with the columns of the fit.
            index: A row of `front_`; by default `index_`.
        """
        formula = self._fitted_model().formula(index)
        return predict(formula, validate_data(self, with_nan(X), dtype=np.float64, reset=False))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The chosen formula's R².

        Args:
            X: Of shape [rows, columns], with the columns of the fit.
            y: The true values, of shape [rows].
            sample_weight: How much each row counts, of shape [rows].
        """
        return super().score(X, with_nan(y), with_nan(sample_weight))

    def formula(self, index: int | None = None) -> str:
        """The formula as text. A name that is not an identifier is in backticks.

        Args:
            index: A row of `front_`; by default `index_`.
        """
        return self._fitted_model().text(index)

    def sympy(self, index: int | None = None) -> Expr:
        """The SymPy expression, with a plain `Symbol` for each column.

        Args:
            index: A row of `front_`; by default `index_`.
        """
        model = self._fitted_model()
        return to_sympy(model.formula(index), model.variables)

    def latex(self, index: int | None = None) -> str:
        """The formula as LaTeX, without dollar signs around it.

        Args:
            index: A row of `front_`; by default `index_`.
        """
        model = self._fitted_model()
        return to_latex(model.formula(index), model.variables)

    def jax(self, index: int | None = None) -> Callable[[ArrayLike], Array]:
        """The formula as a JAX function from [..., columns] to [...], which goes under `jit`, `vmap` and `grad`.

        It computes in float64 whatever JAX's settings, and rounds only its result to JAX's default precision.

        Args:
            index: A row of `front_`; by default `index_`.
        """
        model = self._fitted_model()
        formula = model.formula(index)
        names = list(model.variables)
        is_named = hasattr(self, "feature_names_in_")

        def function(X: ArrayLike) -> Array:
            if is_named and isinstance(X, pd.DataFrame) and list(X.columns) != names:
                raise ValueError(f"X must have the columns {names} in that order, but it has {list(X.columns)}")
            return values_in_jax(formula, X, len(names))

        return function

    def save(self, path: str | os.PathLike) -> None:
        """Write the front as plain JSON, which `load` and `memejax predict` read.

        Args:
            path: The file. It is replaced only once the new one is whole.
        """
        self._fitted_model().save(path, named=hasattr(self, "feature_names_in_"))

    @classmethod
    def load(cls, path: str | os.PathLike, functions: Sequence[str | Primitive] | None = None) -> Self:
        """A fitted estimator from a saved model.

        Args:
            path: A file from `save` or `memejax fit --save`.
            functions: As in the constructor. It must hold any `Primitive` of your own that the model uses.
        """
        model, saved = Model.load(path, functions)
        estimator = cls(functions=functions)
        estimator._set_model(model)
        estimator.n_features_in_ = len(model.variables)
        if saved.get("named", True):
            estimator.feature_names_in_ = np.array(model.variables, object)
        return estimator


# Pickles name the class by its public path, so that they outlive a move of this file.
SymbolicRegressor.__module__ = "memejax"
# Without this, doctest would take the class for an import and skip its example.
__test__ = {"SymbolicRegressor": SymbolicRegressor.__doc__}
