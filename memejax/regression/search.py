"""The search for formulas: short, restarting scouts on a few rows, and a main line that keeps their finds on many."""

import collections
import functools
import math
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from memejax.regression.algebra import rearranged
from memejax.regression.data import TILE, Data, View
from memejax.regression.edits import Editor
from memejax.regression.fitter import BATCH, THREADS, Fit, Fitter, Job, Ticket
from memejax.regression.formula import Factor, Sum, Term, calls, evaluate, measure, shape_of
from memejax.regression.library import SCREENED_ROWS, Inventor, Stock
from memejax.regression.normal import normalised
from memejax.regression.population import MOST_COST, Population
from memejax.regression.seeds import seeds
from memejax.regression.snapping import hopeful_cost, simplified
from memejax.regression.vocabulary import DEFAULT_FUNCTIONS, Vocabulary

T = dict(
    stall=10,
    age=28,
    lo=0.6,
    hi=2.5,
    slack=1.5,
    visit=1.5,
    main=(0.05, 1.5),
    caps=(36, 40, 34, 44, 56, 30),
    allow=(0.5, 8),
    share=0.45,
    steps=40,
    tol=3e-3,
    rel=0.65,
    refresh=30,
    gain=0.5,
) | eval(os.environ.get("T", "{}"))
_MAIN_TILES = 8
# The functions that each scout in turn may use. With all at once, nested functions imitate the law before it is found.
_THEMES = ((), ("sin", "cos"), ("exp", "log"), DEFAULT_FUNCTIONS, (), ("exp", "tanh"), ("sin", "cos", "exp", "log"))
# The loss that counts as exact, as a share of the variance.
_EXACT = 1e-21
# What a unit of cost must earn in log likelihood, and at the least in the logarithm of the loss.
_PRICE, _LEAST_PRICE = 3.2, 0.002


class Limits(NamedTuple):
    """`patience` is the evaluations without a better choice after which the search ends."""

    seconds: float
    evaluations: float
    patience: float


def merit(loss: float, baseline: float, rows: float, cost: int, numbers: int) -> float:
    """Lower is better: a description length, in which a formula pays for its size with what it explains."""
    spare = max(rows - numbers - 1, 0) / 2
    return spare * math.log(loss / baseline) + cost * max(_PRICE, _LEAST_PRICE * rows / 2)


class Search:
    """The path depends on the clock only through the time limit, so a count of evaluations makes it repeatable."""

    def __init__(self, data: Data, vocabulary: Vocabulary, fitter: Fitter, max_size: int, dice: random.Random) -> None:
        self.data, self.vocabulary, self.fitter, self.max_size, self._dice = data, vocabulary, fitter, max_size, dice
        self.started = time.perf_counter()
        self._whole = View(0, min(data.tiles, _MAIN_TILES))
        self.main, self.baseline = self._population(self._whole, 1.05, 2 * max_size + 2)
        self._queue: collections.deque[Sum] = collections.deque()
        self._tickets: collections.deque[Ticket] = collections.deque()
        self.scout, self.choice, self._chosen_at = self.main, self.main.front()[0], 0

    def _population(self, view: View, slack: float, most_cost: int) -> tuple[Population, float]:
        """One that holds the best constant, and the loss of that."""
        rows = self.data.rows(view)
        middle, size = float(np.median(rows.target)), float(np.abs(rows.target).mean())
        (constant,) = self.fitter.fitted([(Term(middle or 1e-3 * size),)], view)
        if constant is None:
            raise ValueError("the loss is not finite even for a constant; check it, and the scale of the target")
        warped = view.warp(rows.target)
        rounding = (30 * np.finfo(float).eps * np.abs(warped).max() / (warped.std() + 1e-300)) ** 2
        share = min(max(_EXACT, rounding), 1e-3)
        # Another loss may fall more slowly than the square of the error.
        floor = self.fitter.loss_at(rows, math.sqrt(share) * float(warped.std())) if view.knee is None else None
        population = Population(view, len(warped), max(floor or share * constant.loss, 1e-300), slack, most_cost)
        population.admit(constant)
        return population, max(constant.loss, population.floor)

    def is_presentable(self, member: Fit) -> bool:
        return member.size <= self.max_size and self.vocabulary.allows(member.formula)

    def _is_tame(self, fit: Fit) -> bool:
        """A rough fit must also be sound between the rows. A close one may have the poles of the true law."""
        if fit.loss < 1e-3 * self.baseline:
            return True
        low, high = self.data.sample.target.min(), self.data.sample.target.max()
        values = evaluate(fit.formula, self.data.between)
        return bool(np.abs(values - (low + high) / 2).max() < 1.5 * (high - low))

    def _hear(self, population: Population, fit: Fit) -> None:
        loss, hope, is_main = population.loss(fit), hopeful_cost(fit), population is self.main
        exact = loss == population.floor
        promising = exact or (
            hope <= population.most_cost + 4 and loss < (1 - population.margin) * population.least[hope]
        )
        welcome = population.welcomes(fit)
        if welcome and is_main:
            welcome = (
                (exact or fit.size <= self.max_size) and self.vocabulary.allows(fit.formula) and self._is_tame(fit)
            )
        if welcome:
            population.admit(fit)
            if is_main and self.is_presentable(fit) and self._merit(fit) < self._merit(self.choice) - 1e-6:
                self.choice, self._chosen_at = fit, self.fitter.evaluations
        standing = fit.shape, round(math.log(loss))
        if (
            (promising or fit is self.choice)
            and standing not in population.shortened
            and (not exact or hope <= population.exact_cost + 4)
        ):
            population.shortened.add(standing)
            noise = loss / max(population.rows - fit.free, 1)
            allowances = (0,) if exact else (0, 0.2 * loss) if is_main else T["allow"]
            self._queue.extend(
                self._normal(
                    simplified(
                        fit, noise, allowances if exact or is_main else tuple(each * loss for each in allowances)
                    )
                )
            )
            if exact or (welcome and fit is self.choice):
                others = [
                    own for own in self._normal(rearranged(fit.formula)) if measure(own)[0] < fit.size + 4 * exact
                ]
                self._queue.extend(sorted(others, key=measure)[:6])
                self._queue.extend(self._normal(self._editor(population, fit, self.vocabulary).trimmed()))

    def _merit(self, fit: Fit) -> float:
        return merit(self.main.loss(fit), self.baseline, self.main.rows, fit.cost, fit.free)

    def _normal(self, formulas: Iterable[Sum]) -> list[Sum]:
        """Those that have a normal form. One whose making fails is left out with the rest of its source."""
        found = []
        try:
            for formula in formulas:
                try:
                    found.append(normalised(formula))
                except ArithmeticError:
                    continue
        except (ArithmeticError, ValueError, np.linalg.LinAlgError):
            pass
        return found

    def _send(self, population: Population, formulas: list[Sum]) -> None:
        """Start to fit those that have not been tried too often."""
        jobs, view = [], population.view
        for formula in formulas:
            shape = shape_of(formula)
            population.tries[shape] += 1
            if population.tries[shape] < 3 or self._dice.random() * population.tries[shape] < 1:
                size, free, cost = measure(formula)
                goal = (
                    population.slack
                    * population.least[min(max(min(size - free, population.most_cost), 2), MOST_COST - 1)]
                )
                jobs.append(Job(formula, shape, size, free, cost, goal))
        size = max(BATCH // view.tiles, 8)
        for start in range(0, len(jobs), size):
            self._tickets.append(
                self.fitter.submit(jobs[start : start + size], view, T["tol"] / view.tiles, T["steps"])
            )
            self._receive(population, THREADS)

    def _receive(self, population: Population, left: int) -> None:
        while len(self._tickets) > left:
            # The cheapest first, since they raise the bar for the rest.
            for fit in sorted(self.fitter.collect(self._tickets.popleft()), key=hopeful_cost):
                self._hear(population, fit)

    def _settle(self, population: Population, stop: Callable[[], bool]) -> None:
        """Finish the fits under way, and a few rounds of the shortenings that come of them."""
        for _ in range(12):
            self._receive(population, 0)
            if not self._queue or stop():
                break
            self._flush(population)
        self._receive(population, 0)
        self._queue.clear()

    def _flush(self, population: Population) -> None:
        formulas = list(self._queue)[-3 * BATCH :]
        self._queue.clear()
        self._send(population, formulas)

    def _renew(self, population: Population, inventor: Inventor) -> None:
        members = [*population.front()[-6:], *self.main.front()[-6:]]
        parts = [Factor(each.base, each.power) for own in members for each in calls(own.formula)]
        self._stock.renew(inventor, [each for each in dict.fromkeys(parts) if measure((Term(1.0, (each,)),)).cost < 26])

    @functools.cached_property
    def _stock(self) -> Stock:
        return Stock(self.data, Inventor(self.data, self.vocabulary, self._dice))

    def _editor(self, population: Population, parent: Fit, vocabulary: Vocabulary) -> Editor:
        rows = self.data.rows(population.view, SCREENED_ROWS)
        return Editor(parent.formula, self.data, rows, population.view, vocabulary, self._dice)

    def _breed(self, population: Population, vocabulary: Vocabulary, prices: tuple[float, float]) -> Iterator[int]:
        """Expand one parent after another. Gives the expansions since the population last clearly gained."""
        view, rows, dice = population.view, self.data.rows(population.view, SCREENED_ROWS), self._dice
        record, stall, inventor = population.least.copy(), 0, Inventor(self.data, vocabulary, dice)
        while True:
            if population is not self.main or len(population.tries) < 1000 or dice.random() < 0.2:
                plain = self._stock.library(view, vocabulary, dice.choice((5, 7, 9, 14)))
                self._send(population, self._normal(seeds(self.data, rows, view, vocabulary, plain, dice)))
                yield stall
            self._renew(population, inventor)
            libraries = [self._stock.library(view, vocabulary, most) for most in (8, math.inf)]
            for _ in range(T["refresh"]):
                editor = self._editor(population, population.parent(dice, prices, T["visit"]), vocabulary)
                self._queue.extend(self._normal(editor.children(dice.choice(libraries), inventor)))
                self._flush(population)
                if (population.least < T["gain"] * record).any():
                    record, stall = population.least.copy(), 0
                stall += 1
                yield stall

    def offer(self, formulas: list[Sum], stop: Callable[[], bool]) -> None:
        """Fit formulas from elsewhere on the main line."""
        self._send(self.main, formulas)
        self._settle(self.main, stop)

    def _scout(self, number: int, stop: Callable[[], bool]) -> None:
        magnitudes = np.abs(self.data.sample.target)
        signed = self.data.sample.target.min() < 0 < self.data.sample.target.max()
        relative = number == 0 or (number > 1 and self._dice.random() < T["rel"])
        share = self._dice.uniform(0.05, 0.5) if signed or self._is_noisy() else 0
        knee = float(np.quantile(magnitudes[magnitudes > 0], share)) if relative else None
        view = View(self._dice.randrange(max(min(len(magnitudes), SCREENED_ROWS) // TILE, 1)) if number else 0, 1, knee)
        if np.ptp(self.data.rows(view).target) == 0:
            view = self._whole
        self.scout = population = self._population(
            view, T["slack"], min(T["caps"][number % len(T["caps"])], self.main.most_cost)
        )[0]
        vocabulary = self.vocabulary.narrowed(_THEMES[number % len(_THEMES)])
        for age, stall in enumerate(self._breed(population, vocabulary, (T["lo"], T["hi"]))):
            if stall > T["stall"] or age > T["age"] or population.is_exact or stop():
                break
        self._settle(population, stop)
        self._report(lambda: stop() and not population.is_exact)

    def _report(self, stop: Callable[[], bool]) -> None:
        finds = [own for own in self.scout.front() if own.size <= self.max_size + 10]
        self.offer([own.formula for own in finds[-16:]], stop)

    def interrupt(self) -> None:
        """Drop the work under way, and keep what the last scout has found."""
        self._tickets.clear()
        self._queue.clear()
        self._report(lambda: True)

    def _is_noisy(self) -> bool:
        return self.main.least[-1] > 2e-5 * self.baseline

    def run(self, limits: Limits, watch: Callable[["Search"], Any]) -> None:
        def share() -> float:
            return max(
                (time.perf_counter() - self.started) / limits.seconds, self.fitter.evaluations / limits.evaluations
            )

        def stop() -> bool:
            watch(self)
            return share() >= 1 or self.fitter.evaluations - self._chosen_at > limits.patience

        main_line, on_main, number = self._breed(self.main, self.vocabulary, T["main"]), 0, 0
        while self.data.varying and not self._is_solved() and not stop():
            self._scout(number, stop)
            number += 1
            wanted = T["share"] if self._is_noisy() else 0.1
            while (
                not self._is_solved()
                and not stop()
                and on_main < wanted * self.fitter.evaluations
                and (number > 1 or share() > 0.3)
            ):
                before = self.fitter.evaluations
                next(main_line)
                on_main += self.fitter.evaluations - before
            self._settle(self.main, stop)
        if self._is_solved() and self.choice.size > 12:
            self._seek_shorter(number, stop)

    def _is_solved(self) -> bool:
        return self.main.loss(self.choice) <= self.main.floor

    def _seek_shorter(self, number: int, stop: Callable[[], bool]) -> None:
        """Another scout may find the same law in a better form."""
        end = 1.5 * self.fitter.evaluations + 4000
        while self.fitter.evaluations < end and not stop():
            number += 1
            self._scout(number, lambda: stop() or self.fitter.evaluations > end)
