"""The end of a search: polish its best formulas, score them on every row, and choose one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from memejax.core.mesh import float64
from memejax.symbolic.fitting.data import Data, View
from memejax.symbolic.fitting.fitter import FULL_STEPS, Fit
from memejax.symbolic.fitting.least_squares import Loss
from memejax.symbolic.fitting.snapping import rounded
from memejax.symbolic.formulas.formula import TINY, Sum, mapped
from memejax.symbolic.formulas.model import Entry, predict
from memejax.symbolic.formulas.writing import size_of
from memejax.symbolic.search.pools import description_length
from memejax.symbolic.search.rounds import Search

_MAX_ENTRIES = 16
_MIN_ENTRIES = 5
# Beyond this many predictions in all, fewer formulas are scored, so that the time limit holds.
_MAX_PREDICTIONS = 8e6
# A larger formula is a candidate only if its loss is under this share of a smaller one's.
_MAX_LOSS_RATIO = 0.998
# On a sample of more tiles than this the polish takes only a few steps, also for the sake of the time limit.
_MAX_TILES_FOR_FULL_POLISH = 8
_SHORT_POLISH_STEPS = 6
# In choosing how many digits to keep, the loss counts as at least this share of the floor.
_ROUNDING_FLOOR = 1e-4


def _candidates(search: Search) -> list[Fit]:
    """The choice so far, and the formulas of the main pool that gain most over the smaller ones."""
    population = search.main.population
    best: list[Fit] = []
    for member in sorted(population.members(), key=lambda fit: (fit.size, population.loss(fit), fit.num_free)):
        if not best or population.loss(member) < _MAX_LOSS_RATIO * population.loss(best[-1]):
            best.append(member)
    losses = [math.inf, *map(population.loss, best)]
    count = int(min(_MAX_ENTRIES, max(_MAX_PREDICTIONS / len(search.data.y), _MIN_ENTRIES)))
    by_gain = sorted(range(len(best)), key=lambda at: losses[at + 1] / losses[at])
    chosen = [search.choice, *(best[at] for at in by_gain[:count])]
    return list({fit.formula: fit for fit in chosen}.values())


def _polished(search: Search, members: list[Fit]) -> list[tuple[Fit, Sum]]:
    """Each member with its formula as fitted on the whole sample, and cut to the digits that matter."""
    view = View(0, search.data.tiles)
    rows = len(search.data.sample.target)
    floor = search.main.population.floor * rows / search.main.population.rows

    def with_fewer_digits(fit: Fit) -> Sum:
        try:
            return rounded(fit, noise=max(fit.loss, _ROUNDING_FLOOR * floor) / search.data.num_distinct)
        except (ArithmeticError, np.linalg.LinAlgError):
            return fit.formula

    max_steps = FULL_STEPS if view.tiles <= _MAX_TILES_FOR_FULL_POLISH else _SHORT_POLISH_STEPS
    found = search.fitter.fit_all([member.formula for member in members], view, max_steps)
    members = [member for member, fit in zip(members, found, strict=True) if fit]
    full_fits = [fit for fit in found if fit]
    # Two passes: exponents are rounded first, and only then do the coefficients have known units.
    short_fits = full_fits
    for _ in range(2):
        rescored = search.fitter.fit_all(list(map(with_fewer_digits, short_fits)), view, max_steps=1)
        short_fits = [new or old for new, old in zip(rescored, short_fits, strict=True)]
    return [
        (member, short.formula if short.loss <= max(full.loss * (1 + 2 / rows), floor) else full.formula)
        for member, short, full in zip(members, short_fits, full_fits, strict=True)
    ]


def _mean_loss(data: Data, loss: Loss | None, predicted: np.ndarray) -> float:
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
    squares = np.square(errors / (np.abs(errors).max() + TINY))
    return float(min(len(errors), 3 * squares.sum() ** 2 / (np.square(squares).sum() + TINY) + 3))


class _Scored(NamedTuple):
    entry: Entry
    fit: Fit
    rows: float


def _score_candidates(search: Search, names: Sequence[str], loss: Loss | None) -> list[_Scored]:
    """Those that are within the size limit, and finite on every row."""
    data = search.data
    scored = []
    for fit, formula in _polished(search, _candidates(search)):
        if size_of(formula, names) > search.main.max_size:
            # As plain decimals, multiples of pi take fewer nodes.
            formula = mapped(formula, lambda term: term._replace(free=True))
        predicted = predict(formula, data.X)
        entry = Entry(formula, size_of(formula, names), _mean_loss(data, loss, predicted))
        if np.isfinite(predicted).all() and math.isfinite(entry.loss) and entry.size <= search.main.max_size:
            scored.append(_Scored(entry, fit, math.inf if loss else _effective_rows(data, predicted - data.y)))
    return scored


def final_front(search: Search, names: Sequence[str], loss: Loss | None) -> tuple[tuple[Entry, ...], int]:
    """The formulas that no smaller one matches, smallest first, and the place of the one to use."""
    data = search.data
    scored = _score_candidates(search, names, loss)
    if not scored:
        raise ValueError("no formula has a finite loss on every row; check the loss, and the scale of the target")
    ideal_loss = 0.0 if loss is None else _mean_loss(data, loss, search.fitter.ideal(data.y))
    floor = search.main.population.floor / data.rows(search.main.population.view).weights.sum()

    def excess(entry: Entry) -> float:
        return max(entry.loss - ideal_loss, floor)

    # The errors of the most exact formula are the nearest to the noise itself.
    closest = min(scored, key=lambda each: each.entry.loss)
    rows = len(data.sample.target) * data.repeats
    if excess(closest.entry) != floor:
        rows = min(rows, math.sqrt(closest.rows * rows))
    highest = max(excess(each.entry) for each in scored)
    chosen = min(scored, key=lambda each: description_length(excess(each.entry), highest, rows, each.fit)).entry
    # A formula that is no larger than the chosen one and closer has only fitted the noise.
    rest = [each.entry for each in scored if each.entry.size > chosen.size or excess(each.entry) > excess(chosen)]
    front: list[Entry] = []
    for entry in sorted([chosen, *rest], key=lambda entry: (entry.size, excess(entry))):
        if not front or excess(entry) < excess(front[-1]):
            front.append(entry)
    return tuple(front), front.index(chosen)
