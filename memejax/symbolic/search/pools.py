"""Feeds a population: it has formulas fitted, admits the good ones, and tries shorter forms of the promising."""

import collections
import math
import random
from collections.abc import Callable

import numpy as np

from memejax.symbolic.fitting.data import Data, View
from memejax.symbolic.fitting.fitter import BATCH, THREADS, Fit, Fitter, Job, PendingBatch
from memejax.symbolic.fitting.snapping import simplified, snapped_complexity
from memejax.symbolic.formulas.algebra import rearranged
from memejax.symbolic.formulas.formula import Sum, Term, evaluate, measure, shape_of
from memejax.symbolic.formulas.normal_form import normal_forms
from memejax.symbolic.formulas.vocabulary import Vocabulary
from memejax.symbolic.search.mutation import Mutator
from memejax.symbolic.search.population import Population

_MAIN_TILES = 8
_TOLERANCE = 3e-3
_STEPS = 40
# What a unit of complexity must earn in log likelihood, more on large tables; and at the least in the logarithm of the loss.
_PRICE = 3.2
_MIN_PRICE = 0.002
# Fewer rows than this could pay for no formula at all, so their price is lower.
_FEW_ROWS = 12


def description_length(loss: float, baseline: float, rows: float, fit: Fit) -> float:
    """Lower is better: a description length, in which a formula pays for its complexity with what it explains."""
    spare = max(rows - fit.free, 0) / 2
    price = max(_PRICE, math.log(rows / 30)) * min(rows / _FEW_ROWS, 1)
    return spare * math.log(loss / baseline) + fit.complexity * max(price, _MIN_PRICE * rows / 2)


class CandidatePool:
    """Its population starts with the best constant, whose loss is the `baseline`."""

    # How many times the least loss at its complexity a member's may be; and the rises in the loss that a shorter form may
    # bring, as multiples of it. Only 0 makes coefficients simple.
    _SLACK = 1.5
    _ALLOWANCES: tuple[float, ...] = (0.5, 8)

    def __init__(
        self, data: Data, vocabulary: Vocabulary, fitter: Fitter, rng: random.Random, view: View, max_complexity: int
    ) -> None:
        self.data = data
        self.vocabulary = vocabulary
        self._fitter = fitter
        self._rng = rng
        rows = data.rows(view)
        median = float(np.median(rows.target)) or 1e-3 * float(np.abs(rows.target).mean())
        # Under relative errors the best constant is among the smallest values, too many decades from the median.
        smallest = float(rows.target[np.abs(rows.target).argmin()])
        fits = fitter.fitted([(Term(median),), (Term(smallest),)], view)
        constant = min(filter(None, fits), key=lambda fit: fit.loss, default=None)
        if constant is None:
            raise ValueError("the loss is not finite even for a constant; check it, and the scale of the target")
        floor = max(fitter.floor(view, constant.formula[0].coefficient), 1e-300)
        self.population = Population(view, len(rows.target), floor, self._SLACK, max_complexity)
        self.baseline = max(constant.loss, floor)
        self.population.admit(constant)
        self.forget()

    def forget(self) -> None:
        """Drop the work under way, and the record of what has been tried."""
        self._queue: list[Sum] = []
        self._pending: collections.deque[PendingBatch] = collections.deque()
        self._tries: collections.Counter[tuple] = collections.Counter()
        self._shortened: set[tuple] = set()

    def offer(self, formulas: list[Sum]) -> None:
        """Start to fit these, and any shorter forms that wait, unless they have been tried too often."""
        population = self.population
        jobs = []
        formulas = formulas + self._queue[-2 * BATCH :]
        self._queue = []
        for formula in formulas:
            shape = shape_of(formula)
            self._tries[shape] += 1
            if self._tries[shape] < 3 or self._rng.random() * self._tries[shape] < 1:
                size, free, complexity = measure(formula)
                goal = population.slack * population.best_losses[min(max(size - free, 2), population.max_complexity)]
                jobs.append(Job(formula, shape, size, free, complexity, goal))
        view = population.view
        size = max(BATCH // view.tiles, 8)
        for start in range(0, len(jobs), size):
            self._pending.append(self._fitter.submit(jobs[start : start + size], view, _TOLERANCE / view.tiles, _STEPS))
            self._receive(THREADS)

    def _receive(self, left: int) -> None:
        while len(self._pending) > left:
            # The cheapest first, since they raise the bar for the rest.
            for fit in sorted(self._fitter.collect(self._pending.popleft()), key=snapped_complexity):
                self._observe(fit)

    def settle(self, stop: Callable[[], bool]) -> None:
        """Finish the fits under way, and a few rounds of the shorter forms that come of them."""
        for turn in range(12):
            self._receive(0)
            if not self._queue or (turn > 0 and stop()):
                break
            self.offer([])
        self._receive(0)
        self._queue = []

    def _admit(self, fit: Fit) -> bool:
        """True if it deserves every effort to shorten it."""
        self.population.admit(fit)
        return False

    def _observe(self, fit: Fit) -> None:
        population = self.population
        hope = snapped_complexity(fit)
        loss = population.loss(fit)
        exact = loss == population.floor
        if exact:
            promising = hope <= population.exact_complexity + 4
        else:
            promising = (
                hope <= population.max_complexity + 4 and loss < (1 - population.margin) * population.best_losses[hope]
            )
        precious = population.accepts(fit) and self._admit(fit)
        standing = fit.shape, round(math.log(loss))
        if not (promising or precious) or standing in self._shortened:
            return
        self._shortened.add(standing)
        allowances = (0.0,) if exact else tuple(loss * each for each in self._ALLOWANCES)
        self._queue += normal_forms(simplified(fit, loss / max(population.rows - fit.free, 1), allowances))
        if exact or precious:
            others = [own for own in normal_forms(rearranged(fit.formula)) if measure(own).size < fit.size + 4 * exact]
            rows = self.data.rows(View(population.view.first, 1))
            mutator = Mutator(fit.formula, self.data, rows, population.view, self.vocabulary, self._rng)
            self._queue += [*sorted(others, key=measure)[:6], *normal_forms(mutator.trimmed())]


class MainPool(CandidatePool):
    """Under the user's loss, on about a thousand rows. It admits only what the user could be given.

    Attributes:
        choice: The formula of the best description_length so far, and `chosen_at` the evaluations when it came.
    """

    _SLACK = 1.05
    _ALLOWANCES = (0, 0.2)

    def __init__(self, data: Data, vocabulary: Vocabulary, fitter: Fitter, rng: random.Random, max_size: int) -> None:
        super().__init__(data, vocabulary, fitter, rng, View(0, min(data.tiles, _MAIN_TILES)), 2 * max_size + 2)
        self.max_size = max_size
        self.choice = self.population.front()[0]
        self.chosen_at = 0

    def resume(self, members: list[Fit], choice: Fit, chosen_at: int) -> None:
        self.population.hold(members)
        self.choice = choice
        self.chosen_at = chosen_at

    @property
    def is_solved(self) -> bool:
        return self.choice.loss <= self.population.floor

    def _description_length(self, fit: Fit) -> float:
        return description_length(
            self.population.loss(fit), self.baseline, self.population.rows * self.data.repeats, fit
        )

    def _is_tame(self, fit: Fit) -> bool:
        """A rough fit must also be sound between the rows. A close one may have the poles of the true law."""
        if fit.loss < 1e-3 * self.baseline or not self._fitter.aims_at_target:
            return True
        low = self.data.sample.target.min()
        high = self.data.sample.target.max()
        return bool(np.abs(evaluate(fit.formula, self.data.between) - (low + high) / 2).max() < 1.5 * (high - low))

    def _admit(self, fit: Fit) -> bool:
        if fit.size > self.max_size or not self.vocabulary.allows(fit.formula) or not self._is_tame(fit):
            return False
        self.population.admit(fit)
        leads = self._description_length(fit) < self._description_length(self.choice) - 0.01
        if leads:
            self.choice = fit
            self.chosen_at = self._fitter.evaluations
        return leads
