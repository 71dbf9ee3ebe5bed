"""The end of a search: polish its best formulas, score them on every row, and choose one."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from memejax.core.mesh import float64
from memejax.symbolic.fitting.data import Data, View
from memejax.symbolic.fitting.fitter import Fit
from memejax.symbolic.fitting.snapping import rounded
from memejax.symbolic.formulas.formula import Sum, mapped
from memejax.symbolic.formulas.model import Entry, predict
from memejax.symbolic.formulas.writing import size_of
from memejax.symbolic.search.pools import description_length
from memejax.symbolic.search.rounds import Search

_MAX_ENTRIES = 16
# Beyond this many numbers in all, fewer formulas are scored, so that the time limit holds.
_MAX_WORK = 8e6


def candidates(search: Search) -> list[Fit]:
    """The choice so far, and the presentable formulas that gain most over the smaller ones."""
    best: list[Fit] = []
    for member in sorted(
        search.main.population.members(),
        key=lambda own: (own.size, search.main.population.loss(own), own.free),
    ):
        if not best or search.main.population.loss(member) < 0.998 * search.main.population.loss(best[-1]):
            best.append(member)
    losses = [math.inf, *map(search.main.population.loss, best)]
    room = int(min(_MAX_ENTRIES, max(_MAX_WORK / len(search.data.y), 5)))
    order = sorted(range(len(best)), key=lambda at: losses[at + 1] / losses[at])[:room]
    return list({own.formula: own for own in (search.choice, *(best[at] for at in order))}.values())


def _polished(search: Search, members: list[Fit]) -> list[tuple[Fit, Sum]]:
    """Fitted on the whole sample, with the digits that matter."""
    view = View(0, search.data.tiles)
    fitter = search.fitter
    rows = len(search.data.sample.target)
    steps = 30 if view.tiles <= 8 else 6
    floor = search.main.population.floor * rows / search.main.population.rows

    def short(fit: Fit) -> Sum:
        try:
            return rounded(fit, max(fit.loss, 1e-4 * floor) / search.data.distinct)
        except (ArithmeticError, np.linalg.LinAlgError):
            return fit.formula

    found = fitter.fitted([member.formula for member in members], view, steps=steps)
    members = [own for own, fit in zip(members, found, strict=True) if fit]
    fits = [fit for fit in found if fit]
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
    errors = np.sqrt(data.weights) * errors
    squares = np.square(errors / (np.abs(errors).max() + 1e-300))
    return float(min(len(errors), 3 * squares.sum() ** 2 / (np.square(squares).sum() + 1e-300) + 3))


class _Scored(NamedTuple):
    entry: Entry
    fit: Fit
    rows: float


def final_front(search: Search, names: Sequence[str], loss: Callable[..., Any] | None) -> tuple[tuple[Entry, ...], int]:
    """The formulas that no smaller one matches, smallest first, and the place of the one to use."""
    data = search.data
    scored = []
    for fit, formula in _polished(search, candidates(search)):
        if size_of(formula, names) > search.main.max_size:
            # As plain decimals, multiples of pi take fewer nodes.
            formula = mapped(formula, lambda term: term._replace(free=True))
        predicted = predict(formula, data.X)
        entry = Entry(formula, size_of(formula, names), loss_on(data, loss, predicted))
        if np.isfinite(predicted).all() and math.isfinite(entry.loss) and entry.size <= search.main.max_size:
            scored.append(_Scored(entry, fit, math.inf if loss else _effective_rows(data, predicted - data.y)))
    if not scored:
        raise ValueError("no formula has a finite loss on every row; check the loss, and the scale of the target")
    perfect = 0.0 if loss is None else loss_on(data, loss, search.fitter.ideal(data.y))
    floor = search.main.population.floor / data.rows(search.main.population.view).weights.sum()

    def excess(entry: Entry) -> float:
        return max(entry.loss - perfect, floor)

    # The errors of the most exact formula are the nearest to the noise itself.
    closest = min(scored, key=lambda own: own.entry.loss)
    rows = len(data.sample.target) * data.repeats
    rows = rows if excess(closest.entry) == floor else min(rows, math.sqrt(closest.rows * rows))
    highest = max(excess(own.entry) for own in scored)
    chosen = min(scored, key=lambda own: description_length(excess(own.entry), highest, rows, own.fit)).entry
    # A formula that is no larger than the chosen one and closer has only fitted the noise.
    rest = [own.entry for own in scored if own.entry.size > chosen.size or excess(own.entry) > excess(chosen)]
    front: list[Entry] = []
    for entry in sorted([chosen, *rest], key=lambda own: (own.size, excess(own))):
        if not front or excess(entry) < excess(front[-1]):
            front.append(entry)
    return tuple(front), front.index(chosen)
