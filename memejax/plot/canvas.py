"""What the pictures share."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from memejax.core.driver import Info
from memejax.frontends.result import Result


def history_of(run: Result | Info) -> Info:
    history = run.history if isinstance(run, Result) else run
    if not isinstance(history, Info) or np.ndim(history.best) != 1:
        raise TypeError("expected the result of minimize, or the history of one run")
    return history


def axes_or_new(ax: Axes | None, projection: str | None = None) -> Axes:
    return plt.figure(layout="constrained").add_subplot(projection=projection) if ax is None else ax
