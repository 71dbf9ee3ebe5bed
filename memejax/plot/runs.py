"""Pictures of how a run went."""

from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from memejax.core.driver import Info
from memejax.frontends.result import Result
from memejax.plot.canvas import axes_or_new, history_of

# Values that span more than this ratio get a log scale.
_MAX_LINEAR_RATIO = 100


def _by_island(values: jax.Array | np.ndarray) -> np.ndarray:
    """One entry of a history, as [steps, islands]. Without islands there is one column."""
    return np.reshape(jax.device_get(values), (len(values), -1))


def convergence(run: Result | Info, ax: Axes | None = None, optimum: float | None = None, **style: Any) -> Axes:
    """The best value against evaluations.

    Args:
        run: The result of `minimize`, or the history of one run.
        ax: The axes to draw on; by default those of a new figure.
        optimum: The best possible value, if it is known. The distance from it is then drawn.
        style: Matplotlib's settings for the line, such as `label` and `color`.

    Example:
        >>> import memejax as mj
        >>> result = mj.minimize(mj.problems.sphere, [(-1, 1)] * 2, algorithm=mj.DE(8), max_evals=200, seed=0)
        >>> mj.plot.convergence(result, optimum=0, label="DE").get_ylabel()
        'distance from the optimum'
    """
    history = history_of(run)
    axes = axes_or_new(ax)
    best = np.asarray(history.best, float)
    shown = best if optimum is None else np.abs(best - optimum)
    seen = np.isfinite(shown)
    axes.step(np.asarray(history.evaluations)[seen], shown[seen], where="post", **style)
    positive = shown[seen & (shown > 0)]
    if (shown[seen] >= 0).all() and positive.size and positive.max() > _MAX_LINEAR_RATIO * positive.min():
        axes.set_yscale("log")
    axes.set(xlabel="evaluations", ylabel="best value" if optimum is None else "distance from the optimum")
    return axes


def memes(run: Result | Info, ax: Axes | None = None, bins: int = 40) -> Axes:
    """Each meme's share of the evaluations spent on local search, as the run goes on.

    Args:
        run: The result of `minimize`, or the history of one run, with `mj.Memetic` in its algorithm.
        ax: The axes to draw on; by default those of a new figure.
        bins: Into how many equal parts the run is divided.

    Example:
        >>> import memejax as mj
        >>> algorithm = mj.Memetic(mj.DE(8), [mj.memes.NelderMead()])
        >>> result = mj.minimize(mj.problems.sphere, [(-1, 1)] * 2, algorithm=algorithm, max_evals=200, seed=0)
        >>> mj.plot.memes(result).get_ylabel()
        'share of local search'
    """
    history = history_of(run)
    if "meme_evaluations" not in history.details:
        raise ValueError("this run used no memes; its algorithm must be, or contain, mj.Memetic")
    usage = history.details["meme_evaluations"]
    evaluations = np.asarray(history.evaluations)
    edges = np.linspace(0, evaluations[-1], bins + 1)
    spent = [_by_island(counts).sum(axis=1) for counts in usage.values()]
    totals = np.array([np.histogram(evaluations, edges, weights=counts.astype(float))[0] for counts in spent])
    used = totals.sum(axis=0) > 0
    shares = totals[:, used] / totals[:, used].sum(axis=0)
    axes = axes_or_new(ax)
    if used.any():
        axes.stackplot([0, *edges[1:][used]], np.hstack([shares[:, :1], shares]), labels=list(usage), step="pre")
        axes.legend(loc="lower right")
    axes.set(xlabel="evaluations", ylabel="share of local search", xlim=(0, edges[-1]), ylim=(0, 1))
    return axes


def models(run: Result | Info, ax: Axes | None = None) -> Axes:
    """The weight of each surrogate model in the ensemble, as the run goes on.

    Args:
        run: The result of `minimize`, or the history of one run, with `mj.SurrogateAssisted` in its algorithm.
        ax: The axes to draw on; by default those of a new figure.

    Example:
        >>> import memejax as mj
        >>> algorithm = mj.SurrogateAssisted(models=[mj.surrogates.Quadratic()])
        >>> result = mj.minimize(mj.problems.sphere, [(-1, 1)] * 2, algorithm=algorithm, max_evals=20, seed=0)
        >>> mj.plot.models(result).get_ylabel()
        'weight in the ensemble'
    """
    history = history_of(run)
    if "model_weights" not in history.details:
        raise ValueError("this run used no surrogates; its algorithm must be, or contain, mj.SurrogateAssisted")
    weights = history.details["model_weights"]
    evaluations = np.asarray(history.evaluations)
    shares = [_by_island(weight).mean(axis=1) for weight in weights.values()]
    axes = axes_or_new(ax)
    axes.stackplot(evaluations, shares, labels=list(weights), step="pre")
    axes.legend(loc="lower right")
    axes.set(xlabel="evaluations", ylabel="weight in the ensemble", xlim=(0, evaluations[-1]), ylim=(0, 1))
    return axes
