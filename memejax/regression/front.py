"""The end of a search: polish its best formulas, score them on every row, and choose one."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from memejax.core.mesh import float64
from memejax.regression.data import Data, View
from memejax.regression.fitter import Fit
from memejax.regression.formula import Sum
from memejax.regression.model import Entry, predict
from memejax.regression.search import Search, merit
from memejax.regression.snapping import rounded
from memejax.regression.writing import size_of

_MOST_ENTRIES = 16
# Beyond this many numbers in all, fewer formulas are scored, so that the time limit holds.
_MOST_WORK = 8e6


def candidates(search: Search) -> list[Fit]:
    """The choice so far, and the presentable formulas that gain most over the smaller ones."""
    best: list[Fit] = []
    for member in sorted(
        filter(search.is_presentable, search.main.members()),
        key=lambda own: (own.size, search.main.loss(own), own.free),
    ):
        if not best or search.main.loss(member) < 0.998 * search.main.loss(best[-1]):
            best.append(member)
    losses = [math.inf, *map(search.main.loss, best)]
    room = int(min(_MOST_ENTRIES, max(_MOST_WORK / len(search.data.y), 5)))
    order = sorted(range(len(best)), key=lambda at: losses[at + 1] / losses[at])[:room]
    return list(dict.fromkeys([search.choice, *(best[at] for at in order)]))


def _polished(search: Search, members: list[Fit]) -> list[tuple[Fit, Sum]]:
    """Fitted on the whole sample, with the digits that matter."""
    view, fitter, rows = View(0, search.data.tiles), search.fitter, len(search.data.sample.target)
    steps = 30 if view.tiles <= 8 else 6
    floor = search.main.floor * rows / search.main.rows

    def short(fit: Fit) -> Sum:
        try:
            return rounded(fit, max(fit.loss, 1e-4 * floor) / search.data.distinct)
        except (ArithmeticError, np.linalg.LinAlgError):
            return fit.formula

    found = fitter.fitted([member.formula for member in members], view, steps=steps)
    members, fits = [own for own, fit in zip(members, found, strict=True) if fit], [fit for fit in found if fit]
    # Exponents are rounded first, and only then do the coefficients have known units.
    current = fits
    for _ in range(2):
        current = [
            new or old
            for new, old in zip(fitter.fitted([short(fit) for fit in current], view, steps=1), current, strict=True)
        ]
    kept = [
        new if new.loss <= max(old.loss * (1 + 2 / rows), floor) else old
        for new, old in zip(current, fits, strict=True)
    ]
    return [(member, fit.formula) for member, fit in zip(members, kept, strict=True)]


def loss_on(data: Data, loss: Callable[..., Any] | None, predicted: np.ndarray) -> float:
    """The weighted mean loss on every row. A loss that gives one number is called on all rows at once."""
    if loss is None:
        return float(np.square(predicted - data.y) @ data.weights / data.weights.sum())
    with float64():
        losses = np.asarray(loss(data.y, predicted), float)
        if losses.size == 1 and data.has_weights:
            losses = np.asarray(jax.vmap(loss)(data.y[:, None], predicted[:, None]), float)
    return float(losses.item() if losses.size == 1 else losses.ravel() @ data.weights / data.weights.sum())


def _effective_rows(data: Data, errors: np.ndarray) -> float:
    """Fewer than there are, where a few rows hold most of the error. Gaussian errors give them all."""
    squares = data.weights * np.square(errors / (np.abs(errors).max() + 1e-300))
    return float(min(len(errors), 3 * squares.sum() ** 2 / (np.square(squares).sum() + 1e-300) + 3))


def final_front(search: Search, loss: Callable[..., Any] | None) -> tuple[tuple[Entry, ...], int]:
    """The formulas that no smaller one matches, smallest first, and the place of the one to use."""
    data, members = search.data, candidates(search)
    scored: list[tuple[Entry, int, float]] = []
    for member, formula in _polished(search, members):
        predicted, size = predict(formula, data.X), size_of(formula)
        entry = Entry(formula, size, loss_on(data, loss, predicted))
        if np.isfinite(predicted).all() and math.isfinite(entry.loss) and size <= search.max_size:
            rows = _effective_rows(data, predicted - data.y) if loss is None else len(data.y)
            scored.append((entry, member.cost, member.free, rows))  # type: ignore[arg-type]
    perfect = 0.0 if loss is None else loss_on(data, loss, data.y)
    perfect = perfect if math.isfinite(perfect) else 0.0
    floor = search.main.floor / data.rows(search.main.view).weights.sum()
    known = min(own[3] for own in scored) if scored else 0

    def standing(own: Any) -> tuple[int, float]:
        return own[0].size, merit(
            max(own[0].loss - perfect, floor),
            floor,
            min(max(known, len(data.y) / 4), len(data.sample.target)),
            *own[1:3],
        )

    front: list[Any] = []
    for own in sorted(scored, key=standing):
        if not front or (
            own[0].size > front[-1][0].size and own[0].loss < front[-1][0].loss and front[-1][0].loss - perfect > floor
        ):
            front.append(own)
    if not front:
        raise ValueError("no formula has a finite loss on every row; check the loss, and the scale of the target")
    losses = [max(own[0].loss - perfect, floor) for own in front]
    # The errors of the most exact formula are the nearest to the noise itself.
    rows = min(math.inf if losses[-1] == floor else front[-1][3], len(data.sample.target))
    merits = [merit(own, losses[0], rows, *each[1:3]) for own, each in zip(losses, front, strict=True)]
    return tuple(own[0] for own in front), int(np.argmin(merits))
