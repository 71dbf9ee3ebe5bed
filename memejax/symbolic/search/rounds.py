"""The search for formulas. Each round is a short restart on a few rows, whose finds a main pool keeps on many."""

import itertools
import json
import random
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypedDict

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

# The functions and the complexity that each restart in turn may use. With all functions at once, nested ones imitate
# a law before it is found.
_TRIGONOMETRIC = ("sin", "cos")
_EXPONENTIAL = ("exp", "log")
_FUNCTION_SETS = (
    _TRIGONOMETRIC,
    _EXPONENTIAL,
    (),
    DEFAULT_FUNCTIONS,
    ("exp", "tanh"),
    _TRIGONOMETRIC,
    (),
    _EXPONENTIAL,
)
_COMPLEXITY_LIMITS = (36, 40, 34, 44, 56, 30, 46)

# A restart ends after this many parents, or this many in a row that do not halve the loss at any complexity.
_MAX_RESTART_PARENTS = 28
_PATIENCE_PARENTS = 10
# The range of the parsimony pressure in the choice of a parent.
_RESTART_PARSIMONY = (0.6, 2.5)
_MAIN_PARSIMONY = (0.05, 1.5)
# The share of restarts that go by relative errors; on noisy data, the share of those that exempt the smallest values;
# and the range of the quantile under which they do.
_RELATIVE_SHARE = 0.65
_RAISED_KNEE_SHARE = 0.7
_KNEE_QUANTILES = (0.05, 0.5)
# A restart hands on this many formulas. They may be over the size limit by this much, since they may yet shrink.
_MAX_PROMOTED = 16
_SIZE_MARGIN = 10

# The data seem noisy while the best loss is over this share of a constant's.
_NOISY_LOSS = 2e-5
# The main pool's share of the evaluations.
_MAIN_SHARE_IF_NOISY = 0.5
_MAIN_SHARE_IF_CLEAN = 0.1
# A shorter turn of the main pool would not pay for the libraries that it builds.
_MIN_MAIN_EVALUATIONS = 2000
_RESEED_CHANCE = 0.2

# Limits on the complexity of library terms: for seeds, for the library of short terms, and for calls that are taken
# from the best formulas, of which each pool gives `_NUM_DONORS`.
_SEED_COMPLEXITIES = (5, 7, 9, 14)
_SHORT_COMPLEXITY = 8
_REUSED_COMPLEXITY = 26
_NUM_DONORS = 6
_PARENTS_PER_LIBRARY = 30

# An exact formula of more nodes than this may have a shorter form. The search goes on for a share of the evaluations
# that it has taken, and a fixed number more.
_SHORT_SIZE = 12
_SHORTENING_SHARE = 0.5
_SHORTENING_EVALUATIONS = 3000


class FitLimits(NamedTuple):
    """`patience_evaluations` is how many may pass without a better choice."""

    seconds: float
    evaluations: float
    patience_evaluations: float


class Snapshot(TypedDict):
    """What a checkpoint stores. Users' folders hold these keys and orders, so they must never change.

    Attributes:
        formulas: JSON of `[terms, loss, visits]` for each member of the main pool, and last for its choice.
        counts: The rounds; the evaluations of the main pool, of all pools, and until the choice was found.
    """

    formulas: str
    counts: list[int]
    seconds: float


class Search:
    """It goes in rounds, between which all that it knows is in `export`.

    Its path depends on the clock only through a time limit, so a limit on evaluations makes it repeatable.
    """

    def __init__(self, data: Data, vocabulary: Vocabulary, fitter: Fitter, max_size: int, seed: int) -> None:
        self.data = data
        self.vocabulary = vocabulary
        self.fitter = fitter
        self._started = time.perf_counter()
        self._seed = seed
        self._rng = random.Random(seed)
        self._round = 0
        self._main_evaluations = 0
        self._terms = TermCache(data, vocabulary, seed)
        self.main = MainPool(data, vocabulary, fitter, self._rng, max_size)
        self._restart: CandidatePool = self.main

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def choice(self) -> Fit:
        """The formula that the user would be given now."""
        return self.main.choice

    def export(self) -> Snapshot:
        fits = [*self.main.population.all_fits(), self.main.choice]
        return {
            "formulas": json.dumps([[to_json(fit.formula), fit.loss, fit.visits] for fit in fits]),
            "counts": [self._round, self._main_evaluations, self.fitter.evaluations, self.main.chosen_at],
            "seconds": self.seconds,
        }

    def restore(self, snapshot: Snapshot) -> None:
        functions = {function.name: function for function in self.vocabulary.functions}
        *members, choice = (
            self.fitter.restored(from_json(terms, self.data.X.shape[1], functions), loss, visits)
            for terms, loss, visits in json.loads(snapshot["formulas"])
        )
        self._round, self._main_evaluations, self.fitter.evaluations, chosen_at = snapshot["counts"]
        self.main.resume(members, choice, chosen_at)
        self._started -= snapshot["seconds"]

    def _useful_calls(self, pool: CandidatePool) -> list[Factor]:
        """The short calls in the most exact formulas of this pool and the main one."""
        donors = [*pool.population.front()[-_NUM_DONORS:], *self.main.population.front()[-_NUM_DONORS:]]
        found = dict.fromkeys(Factor(call.base, call.power) for fit in donors for call in calls(fit.formula))
        return [call for call in found if measure((Term(1.0, (call,)),)).complexity < _REUSED_COMPLEXITY]

    def _breed(
        self, pool: CandidatePool, vocabulary: Vocabulary, parsimony: tuple[float, float], add_seeds: bool
    ) -> Iterator[int]:
        """Mutate one parent after another. Yields how many there have been since the population last clearly gained."""
        population = pool.population
        data = self.data
        rng = self._rng
        view = population.view
        rows = data.rows(view, SCREENED_ROWS)
        generator = TermGenerator(data, vocabulary, rng)
        full_generator = TermGenerator(data, self.vocabulary, rng)
        record = population.best_losses.copy()
        stalled_parents = 0
        if add_seeds:
            library = self._terms.library(view, vocabulary, rng.choice(_SEED_COMPLEXITIES))
            pool.offer(normal_forms(seeds(data, rows, view, vocabulary, library, rng)))
            yield stalled_parents
        while True:
            self._terms.renew(generator, self._useful_calls(pool))
            short_library = self._terms.library(view, vocabulary, _SHORT_COMPLEXITY)
            full_library = self._terms.library(view, vocabulary)
            pool.offer(normal_forms(products(data, rows, full_library, rng)))
            for _ in range(_PARENTS_PER_LIBRARY):
                parent = population.select_parent(rng, parsimony)
                mutator = Mutator(parent.formula, data, rows, view, vocabulary, rng)
                library = rng.choice([short_library, full_library])
                pool.offer(normal_forms(mutator.children(library, generator, full_generator)))
                if (population.best_losses < record / 2).any():
                    record = population.best_losses.copy()
                    stalled_parents = 0
                stalled_parents += 1
                yield stalled_parents

    def _restart_view(self) -> View:
        """One tile. The first restart goes by relative errors, the second by the user's loss, and the rest by lot."""
        target = self.data.sample.target
        rng = self._rng
        is_relative = self._round == 0 or (self._round > 1 and rng.random() < _RELATIVE_SHARE)
        # Noise, or a change of sign, would swamp the relative errors of the smallest values.
        changes_sign = target.min() < 0 < target.max()
        raises_knee = changes_sign or (self._round > 0 and self._is_noisy() and rng.random() < _RAISED_KNEE_SHARE)
        knee = None
        if is_relative:
            quantile = rng.uniform(*_KNEE_QUANTILES) * raises_knee
            knee = float(np.quantile(np.abs(target[target != 0]), quantile))
        num_tiles = max(min(len(target), SCREENED_ROWS) // TILE, 1)
        view = View(first=rng.randrange(num_tiles) if self._round else 0, tiles=1, knee=knee)
        return view if np.ptp(self.data.rows(view).target) > 0 else self.main.population.view

    def _run_restart(self, stop: Callable[[], bool]) -> None:
        limit = _COMPLEXITY_LIMITS[self._round % len(_COMPLEXITY_LIMITS)]
        pool = CandidatePool(
            self.data,
            self.vocabulary,
            self.fitter,
            self._rng,
            view=self._restart_view(),
            max_complexity=min(limit, self.main.population.max_complexity),
        )
        self._restart = pool
        vocabulary = self.vocabulary.narrowed(_FUNCTION_SETS[self._round % len(_FUNCTION_SETS)])
        parents = self._breed(pool, vocabulary, _RESTART_PARSIMONY, add_seeds=True)
        for stalled_parents in itertools.islice(parents, _MAX_RESTART_PARENTS):
            if stalled_parents > _PATIENCE_PARENTS or pool.population.is_exact or stop():
                break
        pool.finish(stop)
        # An exact formula is worth shortening even after the budget has run out.
        self._promote(lambda: stop() and not pool.population.is_exact)

    def _promote(self, stop: Callable[[], bool]) -> None:
        """Offer the last restart's most exact formulas to the main pool."""
        finds = [fit for fit in self._restart.population.front() if fit.size <= self.main.max_size + _SIZE_MARGIN]
        self.offer([fit.formula for fit in finds[-_MAX_PROMOTED:]], stop)

    def offer(self, formulas: list[Sum], stop: Callable[[], bool] = lambda: False) -> None:
        """Fit formulas from elsewhere in the main pool."""
        self.main.offer(formulas)
        self.main.finish(stop)

    def interrupt(self) -> None:
        """Drop the work under way, and keep what the last restart has found."""
        self.main.clear_pending()
        self._promote(lambda: True)

    def _is_noisy(self) -> bool:
        return bool(self.main.population.best_losses[-1] > _NOISY_LOSS * self.main.baseline)

    def _run_main(self, evaluations: float, stop: Callable[[], bool]) -> None:
        before = self.fitter.evaluations
        add_seeds = self._main_evaluations == 0 or self._rng.random() < _RESEED_CHANCE
        for _ in self._breed(self.main, self.vocabulary, _MAIN_PARSIMONY, add_seeds):
            if self.fitter.evaluations - before > evaluations or self.main.is_solved or stop():
                break
        self.main.finish(stop)
        self._main_evaluations += self.fitter.evaluations - before

    def _run_round(self, stop: Callable[[], bool]) -> None:
        # Each round starts from its own seed and an empty queue, so that a resumed search takes the same path.
        self._rng.seed(self._seed + self._round + 1)
        self._terms.start_round(self._round)
        self.main.clear_pending()
        self._run_restart(stop)
        share = _MAIN_SHARE_IF_NOISY if self._is_noisy() else _MAIN_SHARE_IF_CLEAN
        owed = share * self.fitter.evaluations - self._main_evaluations
        # The main pool waits out the first round, since the next restart may well find an exact law.
        if self._round > 0 and owed > _MIN_MAIN_EVALUATIONS and not self.main.is_solved and not stop():
            self._run_main(2 * owed, stop)
        self._round += 1

    def _patience_evaluations(self, limits: FitLimits) -> float:
        if not self.main.is_solved:
            return limits.patience_evaluations
        if self.main.choice.size <= _SHORT_SIZE:
            return 0
        return _SHORTENING_SHARE * self.main.chosen_at + _SHORTENING_EVALUATIONS

    def run(
        self, limits: FitLimits, callback: Callable[["Search"], object], between_rounds: Callable[[], object]
    ) -> None:
        def stop() -> bool:
            callback(self)
            spent = self.fitter.evaluations
            has_stalled = spent - self.main.chosen_at >= self._patience_evaluations(limits)
            return self.seconds >= limits.seconds or spent >= limits.evaluations or has_stalled

        while self.data.varying and not stop():
            between_rounds()
            self._run_round(stop)
