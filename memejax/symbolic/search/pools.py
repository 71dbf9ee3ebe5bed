"""Candidate pools: they have formulas fitted, admit the good ones, and try shorter forms of the promising."""

import collections
import math
import random
from collections.abc import Callable

import numpy as np

from memejax.symbolic.fitting.data import Data, View
from memejax.symbolic.fitting.fitter import BATCH, THREADS, Fit, Fitter, Job, PendingBatch
from memejax.symbolic.fitting.snapping import simplified, snapped_complexity
from memejax.symbolic.formulas.algebra import rearranged
from memejax.symbolic.formulas.formula import TINY, Shape, Sum, Term, evaluate, measure, shape_of
from memejax.symbolic.formulas.normal_form import normal_forms
from memejax.symbolic.formulas.vocabulary import Vocabulary
from memejax.symbolic.search.mutation import Mutator
from memejax.symbolic.search.population import Population

_MAIN_TILES = 8
# Candidates are fitted roughly: to this share of the loss on one tile, and in this many steps.
_TOLERANCE = 3e-3
_MAX_STEPS = 40
_MIN_BATCH = 8
# The first tries of a shape are all fitted. After those, try number n is fitted with the chance 1 / n.
_SURE_TRIES = 2

# Shorter forms: how many may wait, how many rounds of them end a turn, and how many of one formula come from algebra.
_MAX_QUEUED = 2 * BATCH
_MAX_SHORTENING_ROUNDS = 12
_MAX_REARRANGED = 6
# How far over a limit on size or complexity a formula may be, and still be expected to shrink under it.
_SHORTENING_MARGIN = 4

# What a unit of complexity must earn in log likelihood. On large tables that grows to log(rows / _PENALTY_ROWS), and
# is at least `_MIN_PENALTY` in the logarithm of the loss.
_PENALTY = 3.2
_PENALTY_ROWS = 30
_MIN_PENALTY = 0.002
# Fewer rows than this could pay for no formula at all, so their penalty is lower.
_FEW_ROWS = 12
# By how much a description must be shorter to replace the choice.
_MIN_GAIN = 0.01

# A fit is close if its loss is under this share of a constant's. Any other must stay, between the rows, within this
# many times the target's range of its middle.
_CLOSE_LOSS = 1e-3
_MAX_EXCURSION = 1.5


def description_length(loss: float, baseline: float, rows: float, fit: Fit) -> float:
    """Lower is better. A formula pays for its complexity with what it explains."""
    degrees_of_freedom = max(rows - fit.num_free, 0)
    penalty = max(_PENALTY, math.log(rows / _PENALTY_ROWS)) * min(rows / _FEW_ROWS, 1)
    return degrees_of_freedom / 2 * math.log(loss / baseline) + fit.complexity * max(penalty, _MIN_PENALTY * rows / 2)


class CandidatePool:
    """Feeds a population, which starts with the best constant. That one's loss is the `baseline`."""

    # How many times the best loss at its complexity a member's may be.
    _SLACK = 1.5
    # The rises in the loss that a shorter form may bring, as multiples of it. Only 0 makes coefficients simple.
    _ALLOWANCES: tuple[float, ...] = (0.5, 8)

    def __init__(
        self, data: Data, vocabulary: Vocabulary, fitter: Fitter, rng: random.Random, view: View, max_complexity: int
    ) -> None:
        self.data = data
        self.vocabulary = vocabulary
        self._fitter = fitter
        self._rng = rng
        target = data.rows(view).target
        median = float(np.median(target)) or 1e-3 * float(np.abs(target).mean())
        # Under relative errors the best constant is among the smallest values, too many decades from the median.
        smallest = float(target[np.abs(target).argmin()])
        fits = fitter.fit_all([(Term(median),), (Term(smallest),)], view)
        constant = min(filter(None, fits), key=lambda fit: fit.loss, default=None)
        if constant is None:
            raise ValueError("the loss is not finite even for a constant; check it, and the scale of the target")
        floor = max(fitter.floor(view, constant.formula[0].coefficient), TINY)
        self.population = Population(
            view=view, rows=len(target), floor=floor, slack=self._SLACK, max_complexity=max_complexity
        )
        self.baseline = max(constant.loss, floor)
        self.population.admit(constant)
        self.clear_pending()

    def clear_pending(self) -> None:
        """Drop the work under way, and the record of what has been tried."""
        self._queue: list[Sum] = []
        self._pending: collections.deque[PendingBatch] = collections.deque()
        self._tries: collections.Counter[Shape] = collections.Counter()
        self._shortened: set[tuple[Shape, int]] = set()

    def offer(self, formulas: list[Sum]) -> None:
        """Start to fit these, and any shorter forms that wait, unless they have been tried too often."""
        population = self.population
        formulas = formulas + self._queue[-_MAX_QUEUED:]
        self._queue = []
        jobs = []
        for formula in formulas:
            shape = shape_of(formula)
            self._tries[shape] += 1
            if self._tries[shape] <= _SURE_TRIES or self._rng.random() * self._tries[shape] < 1:
                measured = measure(formula)
                # Snapping may lower its complexity, so it need only rival the best formulas of a much lower one.
                rivalled = min(max(measured.size - measured.num_free, 2), population.max_complexity)
                goal = population.slack * population.best_losses[rivalled]
                jobs.append(Job(formula=formula, shape=shape, measure=measured, goal=goal))
        view = population.view
        size = max(BATCH // view.tiles, _MIN_BATCH)
        for start in range(0, len(jobs), size):
            batch = self._fitter.submit(jobs[start : start + size], view, _TOLERANCE / view.tiles, _MAX_STEPS)
            self._pending.append(batch)
            self._collect(max_pending=THREADS)

    def _collect(self, max_pending: int) -> None:
        while len(self._pending) > max_pending:
            # The simplest come first, since they raise the bar for the rest.
            for fit in sorted(self._fitter.collect(self._pending.popleft()), key=snapped_complexity):
                self._observe(fit)

    def finish(self, stop: Callable[[], bool]) -> None:
        """Finish the fits under way, and a few rounds of the shorter forms that come of them."""
        for turn in range(_MAX_SHORTENING_ROUNDS):
            self._collect(max_pending=0)
            if not self._queue or (turn > 0 and stop()):
                break
            self.offer([])
        self._collect(max_pending=0)
        self._queue = []

    def _admit(self, fit: Fit) -> bool:
        """True if it is the new choice, which deserves every effort to shorten it. Only the main pool has one."""
        self.population.admit(fit)
        return False

    def _is_promising(self, fit: Fit) -> bool:
        """Whether it would be on the front once its exponents were snapped."""
        population = self.population
        complexity = snapped_complexity(fit)
        loss = population.loss(fit)
        if loss == population.floor:
            return complexity <= population.exact_complexity + _SHORTENING_MARGIN
        if complexity > population.max_complexity + _SHORTENING_MARGIN:
            return False
        return loss < (1 - population.margin) * population.best_losses[complexity]

    def _observe(self, fit: Fit) -> None:
        """Admit a fit if it is good enough, and queue shorter forms of it if they might be."""
        population = self.population
        loss = population.loss(fit)
        is_exact = loss == population.floor
        is_promising = self._is_promising(fit)
        is_choice = population.accepts(fit) and self._admit(fit)
        # A shape is shortened again only if its loss has changed much.
        key = (fit.shape, round(math.log(loss)))
        if not (is_promising or is_choice) or key in self._shortened:
            return
        self._shortened.add(key)
        allowances = (0.0,) if is_exact else tuple(loss * allowance for allowance in self._ALLOWANCES)
        noise = loss / max(population.rows - fit.num_free, 1)
        self._queue += normal_forms(simplified(fit, noise, allowances))
        if is_exact or is_choice:
            size_limit = fit.size + _SHORTENING_MARGIN if is_exact else fit.size
            others = [other for other in normal_forms(rearranged(fit.formula)) if measure(other).size < size_limit]
            rows = self.data.rows(View(population.view.first, 1))
            mutator = Mutator(fit.formula, self.data, rows, population.view, self.vocabulary, self._rng)
            self._queue += sorted(others, key=measure)[:_MAX_REARRANGED]
            self._queue += normal_forms(mutator.trimmed())


class MainPool(CandidatePool):
    """Works under the user's loss, on about a thousand rows. It admits only what the user could be given.

    Attributes:
        choice: The formula of the shortest description so far, and `chosen_at` the evaluations when it came.
    """

    _SLACK = 1.05
    _ALLOWANCES = (0, 0.2)

    def __init__(self, data: Data, vocabulary: Vocabulary, fitter: Fitter, rng: random.Random, max_size: int) -> None:
        view = View(0, min(data.tiles, _MAIN_TILES))
        super().__init__(data, vocabulary, fitter, rng, view=view, max_complexity=2 * max_size + 2)
        self.max_size = max_size
        self.choice = self.population.front()[0]
        self.chosen_at = 0

    def resume(self, members: list[Fit], choice: Fit, chosen_at: int) -> None:
        self.population.restore(members)
        self.choice = choice
        self.chosen_at = chosen_at

    @property
    def is_solved(self) -> bool:
        return self.choice.loss <= self.population.floor

    def _description_length(self, fit: Fit) -> float:
        rows = self.population.rows * self.data.repeats
        return description_length(self.population.loss(fit), self.baseline, rows, fit)

    def _is_well_behaved(self, fit: Fit) -> bool:
        """A rough fit must also be sound between the rows. A close one may have the poles of the true law."""
        if fit.loss < _CLOSE_LOSS * self.baseline or not self._fitter.aims_at_target:
            return True
        low = self.data.sample.target.min()
        high = self.data.sample.target.max()
        excursion = np.abs(evaluate(fit.formula, self.data.midpoints) - (low + high) / 2).max()
        return bool(excursion < _MAX_EXCURSION * (high - low))

    def _admit(self, fit: Fit) -> bool:
        if fit.size > self.max_size or not self.vocabulary.allows(fit.formula) or not self._is_well_behaved(fit):
            return False
        self.population.admit(fit)
        is_choice = self._description_length(fit) < self._description_length(self.choice) - _MIN_GAIN
        if is_choice:
            self.choice = fit
            self.chosen_at = self._fitter.evaluations
        return is_choice
