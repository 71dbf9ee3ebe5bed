"""The search for formulas: short scouts on a few rows, and a main line that keeps their finds on many."""

import itertools
import json
import math
import random
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from memejax.symbolic.fitting.data import TILE, Data, View
from memejax.symbolic.fitting.fitter import Fit, Fitter
from memejax.symbolic.formulas.formula import Factor, Sum, Term, calls, measure
from memejax.symbolic.formulas.model import from_json, to_json
from memejax.symbolic.formulas.normal_form import normal_forms
from memejax.symbolic.formulas.vocabulary import DEFAULT_FUNCTIONS, Vocabulary
from memejax.symbolic.search.library import SCREENED_ROWS, TermCache
from memejax.symbolic.search.mutation import Mutator
from memejax.symbolic.search.pools import CandidatePool, MainPool
from memejax.symbolic.search.seeds import products, seeds
from memejax.symbolic.search.term_generator import TermGenerator

# The functions and the complexity that each scout in turn may use. With all at once, nested functions imitate a law before
# it is found.
_TRIGONOMETRIC = ("sin", "cos")
_EXPONENTIAL = ("exp", "log")
_THEMES = (_TRIGONOMETRIC, _EXPONENTIAL, (), DEFAULT_FUNCTIONS, ("exp", "tanh"), _TRIGONOMETRIC, (), _EXPONENTIAL)
_COSTS = (36, 40, 34, 44, 56, 30, 46)
# A scout ends after this many parents, or this many in a row that do not halve the loss at any complexity.
_SCOUT_LIFE = 28
_SCOUT_PATIENCE = 10
_SCOUT_PRICES = (0.6, 2.5)
_MAIN_PRICES = (0.05, 1.5)
_RELATIVE_SHARE = 0.65
# The main line's share of the evaluations, where the data seem noisy and where they do not.
_MAIN_SHARE = {True: 0.5, False: 0.1}
_NOISY = 2e-5
_PARENTS_PER_LIBRARY = 30


class Limits(NamedTuple):
    """`patience` is the evaluations without a better choice after which the search ends."""

    seconds: float
    evaluations: float
    patience: float


class Search:
    """It goes in rounds, between which all that it knows is in `export`.

    Its path depends on the clock only through a time limit, so a limit on evaluations makes it repeatable.
    """

    def __init__(self, data: Data, vocabulary: Vocabulary, fitter: Fitter, max_size: int, seed: int) -> None:
        self.data = data
        self.vocabulary = vocabulary
        self.fitter = fitter
        self.started = time.perf_counter()
        self._seed = seed
        self._rng = random.Random(seed)
        self._round = 0
        self._on_main = 0
        self._terms = TermCache(data, vocabulary, seed)
        self.main = MainPool(data, vocabulary, fitter, self._rng, max_size)
        self._scout: CandidatePool = self.main

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    def export(self) -> dict[str, Any]:
        members = self.main.population.all_fits()
        kept = [[to_json(own.formula), own.loss, own.visits] for own in (*members, self.main.choice)]
        counts = [self._round, self._on_main, self.fitter.evaluations, self.main.chosen_at]
        return {"formulas": json.dumps(kept), "counts": counts, "seconds": self.seconds}

    def restore(self, exported: dict[str, Any]) -> None:
        functions = {each.name: each for each in self.vocabulary.functions}
        width = self.data.X.shape[1]
        *members, choice = (
            self.fitter.known(from_json(terms, width, functions), *rest)
            for terms, *rest in json.loads(exported["formulas"])
        )
        self._round, self._on_main, self.fitter.evaluations, chosen_at = exported["counts"]
        self.main.resume(members, choice, chosen_at)
        self.started -= exported["seconds"]

    def _breed(
        self, pool: CandidatePool, vocabulary: Vocabulary, prices: tuple[float, float], seeded: bool
    ) -> Iterator[int]:
        """Expand one parent after another. Gives how many there have been since the population last clearly gained."""
        population = pool.population
        data = self.data
        rng = self._rng
        view = population.view
        rows = data.rows(population.view, SCREENED_ROWS)
        record = population.best_losses.copy()
        stall = 0
        generators = [TermGenerator(data, own, rng) for own in (vocabulary, self.vocabulary)]
        if seeded:
            plain = self._terms.library(view, vocabulary, rng.choice((5, 7, 9, 14)))
            pool.offer(normal_forms(seeds(data, rows, view, vocabulary, plain, rng)))
            yield stall
        while True:
            leaders = [*population.front()[-6:], *self.main.population.front()[-6:]]
            parts = dict.fromkeys(Factor(each.base, each.power) for own in leaders for each in calls(own.formula))
            self._terms.renew(generators[0], [each for each in parts if measure((Term(1.0, (each,)),)).complexity < 26])
            libraries = [self._terms.library(view, vocabulary, most) for most in (8, math.inf)]
            pool.offer(normal_forms(products(data, rows, libraries[-1], rng)))
            for _ in range(_PARENTS_PER_LIBRARY):
                mutator = Mutator(population.parent(rng, prices).formula, data, rows, view, vocabulary, rng)
                pool.offer(normal_forms(mutator.children(rng.choice(libraries), *generators)))
                if (population.best_losses < record / 2).any():
                    record = population.best_losses.copy()
                    stall = 0
                stall += 1
                yield stall

    def _scout_view(self) -> View:
        target = self.data.sample.target
        rng = self._rng
        relative = self._round == 0 or (self._round > 1 and rng.random() < _RELATIVE_SHARE)
        # Noise, or a change of sign, would swamp the relative errors of the smallest values.
        doubtful = target.min() < 0 < target.max() or (self._round > 0 and self._is_noisy() and rng.random() < 0.7)
        knee = float(np.quantile(np.abs(target[target != 0]), rng.uniform(0.05, 0.5) * doubtful)) if relative else None
        view = View(rng.randrange(max(min(len(target), SCREENED_ROWS) // TILE, 1)) if self._round else 0, 1, knee)
        return view if np.ptp(self.data.rows(view).target) > 0 else self.main.population.view

    def _send_scout(self, stop: Callable[[], bool]) -> None:
        max_complexity = min(_COSTS[self._round % len(_COSTS)], self.main.population.max_complexity)
        self._scout = scout = CandidatePool(
            self.data, self.vocabulary, self.fitter, self._rng, self._scout_view(), max_complexity
        )
        vocabulary = self.vocabulary.narrowed(_THEMES[self._round % len(_THEMES)])
        for stall in itertools.islice(self._breed(scout, vocabulary, _SCOUT_PRICES, True), _SCOUT_LIFE):
            if stall > _SCOUT_PATIENCE or scout.population.is_exact or stop():
                break
        scout.settle(stop)
        self._report(lambda: stop() and not scout.population.is_exact)

    def _report(self, stop: Callable[[], bool]) -> None:
        finds = [own for own in self._scout.population.front() if own.size <= self.main.max_size + 10]
        self.offer([own.formula for own in finds[-16:]], stop)

    def offer(self, formulas: list[Sum], stop: Callable[[], bool] = lambda: False) -> None:
        """Fit formulas from elsewhere on the main line."""
        self.main.offer(formulas)
        self.main.settle(stop)

    def interrupt(self) -> None:
        """Drop the work under way, and keep what the last scout has found."""
        self.main.forget()
        self._report(lambda: True)

    def _is_noisy(self) -> bool:
        return bool(self.main.population.best_losses[-1] > _NOISY * self.main.baseline)

    def _run_round(self, stop: Callable[[], bool]) -> None:
        self._rng.seed(self._seed + self._round + 1)
        self._terms.move_to(self._round)
        self.main.forget()
        self._send_scout(stop)
        # Not at first, when a law may still be a scout away; and then in stretches that are worth their libraries.
        owed = _MAIN_SHARE[self._is_noisy()] * self.fitter.evaluations - self._on_main
        if self._round > 0 and owed > 2000 and not self.main.is_solved and not stop():
            before = self.fitter.evaluations
            seeded = self._on_main == 0 or self._rng.random() < 0.2
            for _ in self._breed(self.main, self.vocabulary, _MAIN_PRICES, seeded):
                if self.fitter.evaluations - before > 2 * owed or self.main.is_solved or stop():
                    break
            self.main.settle(stop)
            self._on_main += self.fitter.evaluations - before
        self._round += 1

    def run(self, limits: Limits, watch: Callable[["Search"], Any], between_rounds: Callable[[], Any]) -> None:
        def stop() -> bool:
            watch(self)
            spent = self.fitter.evaluations
            main = self.main
            # Once the data are fitted to rounding, another scout or two may find the same law in a shorter form.
            patience = (0.5 * main.chosen_at + 3000) * (main.choice.size > 12) if main.is_solved else limits.patience
            return self.seconds >= limits.seconds or spent >= limits.evaluations or spent - main.chosen_at >= patience

        while self.data.varying and not stop():
            between_rounds()
            self._run_round(stop)

    @property
    def choice(self) -> Fit:
        return self.main.choice
