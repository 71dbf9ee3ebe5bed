"""Pictures of how a run went."""

from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from memejax.core.driver import Info
from memejax.frontends.result import Result
from memejax.plot.canvas import axes_or_new, history_of


def convergence(run: Result | Info, ax: Axes | None = None, optimum: float | None = None, **style: Any) -> Axes:
    """The best value against evaluations, or its distance from a known `optimum`. `style` goes to the line."""
    history = history_of(run)
    axes = axes_or_new(ax)
    best = np.asarray(history.best, float)
    shown = best if optimum is None else np.abs(best - optimum)
    seen = np.isfinite(shown)
    axes.step(np.asarray(history.evaluations)[seen], shown[seen], where="post", **style)
    positive = shown[seen & (shown > 0)]
    if (shown[seen] >= 0).all() and positive.size and positive.max() > 100 * positive.min():
        axes.set_yscale("log")
    axes.set(xlabel="evaluations", ylabel="best value" if optimum is None else "distance from the optimum")
    return axes


def memes(run: Result | Info, ax: Axes | None = None, bins: int = 40) -> Axes:
    """Each meme's share of the evaluations spent on local search, as the run goes on."""
    history = history_of(run)
    if "meme_evaluations" not in history.details:
        raise ValueError("this run used no memes; its algorithm must be, or contain, mj.Memetic")
    usage = history.details["meme_evaluations"]
    evaluations = np.asarray(history.evaluations)
    edges = np.linspace(0, evaluations[-1], bins + 1)
    # Islands report a column each.
    spent = [np.reshape(jax.device_get(own), (len(evaluations), -1)).sum(axis=1) for own in usage.values()]
    totals = np.array([np.histogram(evaluations, edges, weights=own.astype(float))[0] for own in spent])
    used = totals.sum(axis=0) > 0
    shares = totals[:, used] / totals[:, used].sum(axis=0)
    axes = axes_or_new(ax)
    if used.any():
        axes.stackplot([0, *edges[1:][used]], np.hstack([shares[:, :1], shares]), labels=list(usage), step="pre")
        axes.legend(loc="lower right")
    axes.set(xlabel="evaluations", ylabel="share of local search", xlim=(0, edges[-1]), ylim=(0, 1))
    return axes


def models(run: Result | Info, ax: Axes | None = None) -> Axes:
    """The weight of each surrogate model in the ensemble, as the run goes on."""
    history = history_of(run)
    if "model_weights" not in history.details:
        raise ValueError("this run used no surrogates; its algorithm must be, or contain, mj.SurrogateAssisted")
    weights = history.details["model_weights"]
    evaluations = np.asarray(history.evaluations)
    # Islands report a column each.
    shares = [np.reshape(jax.device_get(own), (len(evaluations), -1)).mean(axis=1) for own in weights.values()]
    axes = axes_or_new(ax)
    axes.stackplot(evaluations, shares, labels=list(weights), step="pre")
    axes.legend(loc="lower right")
    axes.set(xlabel="evaluations", ylabel="weight in the ensemble", xlim=(0, evaluations[-1]), ylim=(0, 1))
    return axes
