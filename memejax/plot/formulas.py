"""Pictures of a fitted `SymbolicRegressor`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from memejax.plot.canvas import axes_or_new
from memejax.symbolic.formulas.model import Model, predict
from memejax.symbolic.tables.arrays import as_floats

if TYPE_CHECKING:
    from memejax.symbolic.regressor import SymbolicRegressor

# A log scale has no place for a loss of 0, so it is drawn at this share of the largest.
_LEAST_LOSS_SHOWN = 1e-32


def _model_of(fitted: SymbolicRegressor | Model) -> Model:
    model = getattr(fitted, "model_", fitted)
    if not isinstance(model, Model):
        raise TypeError("expected a fitted mj.SymbolicRegressor")
    return model


def front(regressor: SymbolicRegressor | Model, ax: Axes | None = None) -> Axes:
    """The loss of each formula on the front against its size, with the chosen one marked.

    Args:
        regressor: A fitted `mj.SymbolicRegressor`.
        ax: The axes to draw on; by default those of a new figure.

    Example:
        >>> import numpy as np
        >>> import memejax as mj
        >>> X = np.linspace(1, 2, 20)[:, None]
        >>> y = 3 * X[:, 0] ** 2
        >>> regressor = mj.SymbolicRegressor(max_evals=500, random_state=0).fit(X, y)
        >>> mj.plot.front(regressor).get_xlabel()
        'size'
    """
    model = _model_of(regressor)
    axes = axes_or_new(ax)
    sizes = np.array([entry.size for entry in model.front], float)
    losses = np.array([entry.loss for entry in model.front])
    if (losses >= 0).all() and losses.max() > 0:
        losses = np.maximum(losses, _LEAST_LOSS_SHOWN * losses.max())
        axes.set_yscale("log")
    axes.step(sizes, losses, "o-", where="post")
    axes.plot(sizes[model.chosen], losses[model.chosen], "*", markersize=16, label="chosen")
    axes.set(xlabel="size", ylabel="loss")
    axes.legend()
    return axes


def predictions(regressor: SymbolicRegressor | Model, X: ArrayLike, y: ArrayLike, ax: Axes | None = None) -> Axes:
    """The chosen formula's values against the true ones, with the line on which they would be equal.

    Args:
        regressor: A fitted `mj.SymbolicRegressor`.
        X: Of shape [rows, columns], with the columns of the fit.
        y: The true values, of shape [rows].
        ax: The axes to draw on; by default those of a new figure.

    Example:
        >>> import numpy as np
        >>> import memejax as mj
        >>> X = np.linspace(1, 2, 20)[:, None]
        >>> y = 3 * X[:, 0] ** 2
        >>> regressor = mj.SymbolicRegressor(max_evals=500, random_state=0).fit(X, y)
        >>> mj.plot.predictions(regressor, X, y).get_ylabel()
        'predicted'
    """
    model = _model_of(regressor)
    axes = axes_or_new(ax)
    y = as_floats(y)
    # An estimator also checks the names of the columns.
    predicted = predict(model.formula(), as_floats(X)) if isinstance(regressor, Model) else regressor.predict(X)
    axes.plot(y, predicted, ".")
    mean = float(np.nanmean(y))
    axes.axline((mean, mean), slope=1, color="grey", linewidth=1)
    axes.set_xlabel(model.target or "y", parse_math=False)
    axes.set_ylabel("predicted")
    return axes
