"""Feeds a population: it has formulas fitted, admits the good ones, and tries shorter forms of the promising."""

import collections
import math
import random
from collections.abc import Callable

import numpy as np

from memejax.regression.algebra import rearranged
from memejax.regression.data import Data, View
from memejax.regression.edits import Editor
from memejax.regression.fitter import BATCH, THREADS, Fit, Fitter, Job, Ticket
from memejax.regression.formula import Sum, Term, evaluate, measure, shape_of
from memejax.regression.normal import normal_forms
from memejax.regression.population import Population
from memejax.regression.snapping import hopeful_cost, simplified
from memejax.regression.vocabulary import Vocabulary

_MAIN_TILES = 8
_TOLERANCE, _STEPS = 3e-3, 40
# What a unit of cost must earn in log likelihood, more on large tables; and at the least in the logarithm of the loss.
_PRICE, _LEAST_PRICE = 3.2, 0.002
# Fewer rows than this could pay for no formula at all, so their price is lower.
_FEW_ROWS = 12


def merit(loss: float, baseline: float, rows: float, fit: Fit) -> float:
    """Lower is better: a description length, in which a formula pays for its cost with what it explains."""
    spare, price = max(rows - fit.free, 0) / 2, max(_PRICE, math.log(rows / 30)) * min(rows / _FEW_ROWS, 1)
    return spare * math.log(loss / baseline) + fit.cost * max(price, _LEAST_PRICE * rows / 2)


class Nursery:
    """Its population starts with the best constant, whose loss is the `baseline`."""

    # How many times the least loss at its cost a member's may be; and the rises in the loss that a shorter form may
    # bring, as multiples of it. Only 0 makes coefficients simple.
    _SLACK = 1.5
    _ALLOWANCES: tuple[float, ...] = (0.5, 8)

    def __init__(
        self, data: Data, vocabulary: Vocabulary, fitter: Fitter, dice: random.Random, view: View, most_cost: int
    ) -> None:
        self.data, self.vocabulary, self._fitter, self._dice = data, vocabulary, fitter, dice
        rows = data.rows(view)
        median = float(np.median(rows.target)) or 1e-3 * float(np.abs(rows.target).mean())
        # Under relative errors the best constant is among the smallest values, too many decades from the median.
        smallest = float(rows.target[np.abs(rows.target).argmin()])
        fits = fitter.fitted([(Term(median),), (Term(smallest),)], view)
        constant = min(filter(None, fits), key=lambda fit: fit.loss, default=None)
        if constant is None:
            raise ValueError("the loss is not finite even for a constant; check it, and the scale of the target")
        floor = max(fitter.floor(view, constant.formula[0].coefficient), 1e-300)
        self.population = Population(view, len(rows.target), floor, self._SLACK, most_cost)
        self.baseline = max(constant.loss, floor)
        self.population.admit(constant)
        self.forget()

    def forget(self) -> None:
        """Drop the work under way, and the record of what has been tried."""
        self._queue: list[Sum] = []
        self._tickets: collections.deque[Ticket] = collections.deque()
        self._tries: collections.Counter[tuple] = collections.Counter()
        self._shortened: set[tuple] = set()

    def offer(self, formulas: list[Sum]) -> None:
        """Start to fit these, and any shorter forms that wait, unless they have been tried too often."""
        population, jobs = self.population, []
        formulas, self._queue = formulas + self._queue[-2 * BATCH :], []
        for formula in formulas:
            shape = shape_of(formula)
            self._tries[shape] += 1
            if self._tries[shape] < 3 or self._dice.random() * self._tries[shape] < 1:
                size, free, cost = measure(formula)
                goal = population.slack * population.least[min(max(size - free, 2), population.most_cost)]
                jobs.append(Job(formula, shape, size, free, cost, goal))
        view = population.view
        size = max(BATCH // view.tiles, 8)
        for start in range(0, len(jobs), size):
            self._tickets.append(self._fitter.submit(jobs[start : start + size], view, _TOLERANCE / view.tiles, _STEPS))
            self._receive(THREADS)

    def _receive(self, left: int) -> None:
        while len(self._tickets) > left:
            # The cheapest first, since they raise the bar for the rest.
            for fit in sorted(self._fitter.collect(self._tickets.popleft()), key=hopeful_cost):
                self._hear(fit)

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

    def _hear(self, fit: Fit) -> None:
        population, hope = self.population, hopeful_cost(fit)
        loss = population.loss(fit)
        exact = loss == population.floor
        if exact:
            promising = hope <= population.exact_cost + 4
        else:
            promising = hope <= population.most_cost + 4 and loss < (1 - population.margin) * population.least[hope]
        precious = population.welcomes(fit) and self._admit(fit)
        standing = fit.shape, round(math.log(loss))
        if not (promising or precious) or standing in self._shortened:
            return
        self._shortened.add(standing)
        allowances = (0.0,) if exact else tuple(loss * each for each in self._ALLOWANCES)
        self._queue += normal_forms(simplified(fit, loss / max(population.rows - fit.free, 1), allowances))
        if exact or precious:
            others = [own for own in normal_forms(rearranged(fit.formula)) if measure(own).size < fit.size + 4 * exact]
            rows = self.data.rows(View(population.view.first, 1))
            editor = Editor(fit.formula, self.data, rows, population.view, self.vocabulary, self._dice)
            self._queue += [*sorted(others, key=measure)[:6], *normal_forms(editor.trimmed())]


class MainLine(Nursery):
    """Under the user's loss, on about a thousand rows. It admits only what the user could be given.

    Attributes:
        choice: The formula of the best merit so far, and `chosen_at` the evaluations when it came.
    """

    _SLACK, _ALLOWANCES = 1.05, (0, 0.2)

    def __init__(self, data: Data, vocabulary: Vocabulary, fitter: Fitter, dice: random.Random, max_size: int) -> None:
        super().__init__(data, vocabulary, fitter, dice, View(0, min(data.tiles, _MAIN_TILES)), 2 * max_size + 2)
        self.max_size, self.choice, self.chosen_at = max_size, self.population.front()[0], 0

    def resume(self, members: list[Fit], choice: Fit, chosen_at: int) -> None:
        self.population.hold(members)
        self.choice, self.chosen_at = choice, chosen_at

    @property
    def is_solved(self) -> bool:
        return self.choice.loss <= self.population.floor

    def _merit(self, fit: Fit) -> float:
        return merit(self.population.loss(fit), self.baseline, self.population.rows * self.data.repeats, fit)

    def _is_tame(self, fit: Fit) -> bool:
        """A rough fit must also be sound between the rows. A close one may have the poles of the true law."""
        if fit.loss < 1e-3 * self.baseline or not self._fitter.aims_at_target:
            return True
        low, high = self.data.sample.target.min(), self.data.sample.target.max()
        return bool(np.abs(evaluate(fit.formula, self.data.between) - (low + high) / 2).max() < 1.5 * (high - low))

    def _admit(self, fit: Fit) -> bool:
        if fit.size > self.max_size or not self.vocabulary.allows(fit.formula) or not self._is_tame(fit):
            return False
        self.population.admit(fit)
        leads = self._merit(fit) < self._merit(self.choice) - 0.01
        if leads:
            self.choice, self.chosen_at = fit, self._fitter.evaluations
        return leads
