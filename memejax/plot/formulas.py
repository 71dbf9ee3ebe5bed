"""Pictures of a fitted `SymbolicRegressor`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from memejax.plot.canvas import axes_or_new
from memejax.symbolic.formulas.model import Model, predict
from memejax.symbolic.tables.arrays import as_floats


def _model_of(fitted: Any) -> Model:
    model = getattr(fitted, "model_", fitted)
    if not isinstance(model, Model):
        raise TypeError("expected a fitted mj.SymbolicRegressor")
    return model


def front(regressor: Any, ax: Axes | None = None) -> Axes:
    """The loss of each formula on the front against its size, with the chosen one marked."""
    model = _model_of(regressor)
    axes = axes_or_new(ax)
    sizes, losses = np.array([entry[1:] for entry in model.front]).T
    if (losses >= 0).all() and losses.max() > 0:
        losses = np.maximum(losses, 1e-32 * losses.max())
        axes.set_yscale("log")
    axes.step(sizes, losses, "o-", where="post")
    axes.plot(sizes[model.chosen], losses[model.chosen], "*", markersize=16, label="chosen")
    axes.set(xlabel="size", ylabel="loss")
    axes.legend()
    return axes


def predictions(regressor: Any, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """The chosen formula's values against the true ones."""
    model = _model_of(regressor)
    axes = axes_or_new(ax)
    y = as_floats(y)
    axes.plot(y, predict(model.formula(), as_floats(X)) if model is regressor else regressor.predict(X), ".")
    axes.axline((np.nanmean(y),) * 2, slope=1, color="grey", linewidth=1)
    axes.set_xlabel(model.target or "y", parse_math=False)
    axes.set_ylabel("predicted")
    return axes
