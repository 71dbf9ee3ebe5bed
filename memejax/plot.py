"""Pictures of a run. Each function draws on `ax`, or on a new figure, and returns the axes."""

from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from memejax.core.driver import Info
from memejax.frontends.result import Result

__all__ = ["cluster", "convergence", "memes"]


def _history(run: Result | Info) -> Info:
    history = run.history if isinstance(run, Result) else run
    if not isinstance(history, Info) or np.ndim(history.best) != 1:
        raise TypeError("expected the result of minimize, or the history of one run")
    return history


def _axes(ax: Axes | None, **settings: Any) -> Any:
    return plt.figure(layout="constrained").add_subplot(**settings) if ax is None else ax


def convergence(run: Result | Info, ax: Axes | None = None, optimum: float | None = None, **style: Any) -> Axes:
    """The best value against evaluations, or its distance from a known `optimum`. `style` goes to the line."""
    history = _history(run)
    axes = _axes(ax)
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
    history = _history(run)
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
    axes = _axes(ax)
    if used.any():
        axes.stackplot([0, *edges[1:][used]], np.hstack([shares[:, :1], shares]), labels=list(usage), step="pre")
        axes.legend(loc="lower right")
    axes.set(xlabel="evaluations", ylabel="share of local search", xlim=(0, edges[-1]), ylim=(0, 1))
    return axes


def cluster(x: Any, ax: Axes | None = None, bond: float = 1.3) -> Axes:
    """Atoms whose coordinates are `x` in threes, joined where they are nearer than `bond`. `ax` must be 3-D."""
    atoms = np.reshape(x, (-1, 3))
    atoms = atoms - atoms.mean(axis=0)
    bonded = np.linalg.norm(atoms[:, None] - atoms[None], axis=-1) < bond
    axes = _axes(ax, projection="3d")
    for pair in np.argwhere(np.triu(bonded, 1)):
        axes.plot(*atoms[pair].T, color="0.6", linewidth=1)
    axes.scatter(*atoms.T, c=bonded.sum(axis=1), s=220, cmap="viridis", edgecolors="0.2")
    reach = np.abs(atoms).max() or 1.0
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), zlim=(-reach, reach))
    axes.set_box_aspect((1, 1, 1), zoom=1.4)
    axes.set_axis_off()
    return axes
