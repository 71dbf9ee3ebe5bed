"""Short terms for the library: all of the shortest, and random ones beyond those.

In the tuples that values are drawn from, a repeated value is that much more likely.
"""

import itertools
import math
import random
from collections.abc import Iterator

import numpy as np

from memejax.symbolic.fitting.data import TILE, Data
from memejax.symbolic.formulas.formula import TINY, Factor, Product, Sum, Term, applied, bracket, product_of
from memejax.symbolic.formulas.vocabulary import Vocabulary

_WAVES = ("sin", "cos", "tan")
# For these, the sign of the argument makes no new term.
_SYMMETRIC = (*_WAVES, "tanh", "asin", "atan", "abs", "log")

# Limits that keep the shortest terms of a wide table to a few thousand.
_MAX_PAIRED_COLUMNS = 200
_MAX_PAIRS = 60
_MAX_PAIR_LAWS = 700
_MAX_THIRD_COLUMNS = 12
_MAX_TRIPLE_LAWS = 150
_MAX_CALLED_COLUMNS = 40
_MAX_SCALED_COLUMNS = 20
_MAX_SCALED_PAIRS = 28
_PRODUCT_AND_RATIOS = ((1, 1), (1, -1), (-1, 1))

# The size of a random batch.
_RANDOM_LAWS = 200
_RANDOM_CALLS = 400
# Of its calls, this share is plain calls times a power law; and up to the second share, times another call.
_TIMES_LAW_SHARE = 0.3
_PRODUCT_SHARE = 0.4
_REUSE_CHANCE = 0.4

_LAW_POWERS = (1, 1, 1, 1, -1, -1, -1, 2, -2)
_BRACKET_POWERS = (1, -1, -1, 2, 0.5, -0.5, -2)
_CALL_POWERS = (1, 1, 1, 1, 2, -1)
_BRACKET_CHANCE = 0.3
_EXP_IN_BRACKET_CHANCE = 0.3

# An argument may have a fourth column, or two terms, which may have a factor in common.
_FOURTH_COLUMN_CHANCE = 0.3
_TWO_TERMS_CHANCE = 0.2
_COMMON_FACTOR_CHANCE = 0.1
# Its scale is a round one, or one that suits the data. It is always the latter if a round one is out of range.
_ROUND_SCALES = (1.0, 2.0, 0.5, math.pi, 2 * math.pi)
_SCALES = (1.0, 1.0, *_ROUND_SCALES)
_DATA_SCALE_CHANCE = 0.5
_MIN_ARGUMENT = 0.03
_MAX_ARGUMENT = 60
# A family has arguments from this size up, in doublings, and waves that span each of these numbers of radians.
_SMALLEST_IN_FAMILY = 0.05
_FAMILY_DOUBLINGS = 8
_FAMILY_RADIANS = range(2, 16)


def _sum_of(*factors: Factor, scale: float = 1.0) -> Sum:
    """A sum of one term."""
    return (Term(scale, factors),)


class TermGenerator:
    """Makes terms from the columns that vary and the functions of a vocabulary."""

    def __init__(self, data: Data, vocabulary: Vocabulary, rng: random.Random) -> None:
        self._data = data
        self._vocabulary = vocabulary
        self._rng = rng
        self._columns = data.sample.columns[:, :TILE]
        self._unary = [function for function in vocabulary.functions if function.arity == 1]
        self._waves = [function for function in self._unary if function.name in _WAVES]

    def _allowed_powers(self, column: int, powers: tuple[float, ...]) -> list[float]:
        is_signed = not self._data.unsigned[column]
        return [power for power in powers if self._vocabulary.allows_power(power) and not (is_signed and power % 1)]

    def _at_most[T](self, count: int, entries: list[T]) -> list[T]:
        return entries if len(entries) <= count else self._rng.sample(entries, count)

    def law(self, max_columns: int, min_columns: int = 1) -> Product:
        """A product of powers of some random columns."""
        rng = self._rng
        count = min(rng.randint(min_columns, max_columns), len(self._data.varying))
        columns = sorted(rng.sample(self._data.varying, count))
        return tuple(Factor(column, rng.choice(self._allowed_powers(column, _LAW_POWERS))) for column in columns)

    def _argument(self, is_wave: bool) -> Sum:
        """One or two power laws, scaled to where a function of them is neither flat nor wild."""
        rng = self._rng
        terms = _sum_of(*self.law(4 if rng.random() < _FOURTH_COLUMN_CHANCE else 3))
        draw = rng.random()
        if draw < _TWO_TERMS_CHANCE:
            common = self.law(1) if draw < _COMMON_FACTOR_CHANCE else ()
            terms = (Term(1.0, self.law(1) + common), Term(rng.choice((1.0, -1.0, -1.0)), self.law(1) + common))
        values = sum(term.coefficient * product_of(term.factors, self._columns) for term in terms)
        size = float(np.ptp(values) if is_wave else np.median(np.abs(values))) + TINY
        scale = rng.choice(_SCALES)
        if rng.random() < _DATA_SCALE_CHANCE or not _MIN_ARGUMENT < scale * size < _MAX_ARGUMENT:
            # A wave then spans 1 to 36 radians, and any other argument is usually between 0.2 and 4.
            scale = (rng.uniform(1, 6) ** 2 if is_wave else 0.2 * 20 ** rng.random()) / size
        sign = 1 if is_wave else rng.choice((1, -1))
        return tuple(Term(sign * scale * term.coefficient, term.factors) for term in terms)

    def call(self) -> Factor:
        """A random function or bracket."""
        rng = self._rng
        functions = self._vocabulary.functions
        if not functions or rng.random() < _BRACKET_CHANCE:
            inner = self._argument(is_wave=False)
            if rng.random() < _EXP_IN_BRACKET_CHANCE and (exp := self._vocabulary.named("exp")) is not None:
                inner = _sum_of(applied(exp, inner), scale=rng.choice((1.0, -1.0)))
            return bracket((Term(1.0), *inner), rng.choice(_BRACKET_POWERS))
        # Waves are twice as likely, since only those of about the right frequency lead anywhere.
        function = rng.choice([*functions, *(each for each in functions if each.name in _WAVES)])
        arguments = [self._argument(function.name in _WAVES) for _ in range(function.arity)]
        return applied(function, *arguments, power=rng.choice(_CALL_POWERS))

    def shortest(self) -> Iterator[Product]:
        """About in the order of their size."""
        pairs = self._at_most(_MAX_PAIRS, list(itertools.combinations(self._data.varying[:_MAX_PAIRED_COLUMNS], 2)))
        yield from self._shortest_laws(pairs)
        for call in self._shortest_calls(pairs):
            yield (call,)

    def _shortest_laws(self, pairs: list[tuple[int, int]]) -> Iterator[Product]:
        """Power laws of one, two and three columns."""
        varying = self._data.varying
        powers: tuple[float, ...]
        for powers in ((1,), (2, -1), (3, 0.5, -2, 4, -0.5)):
            for column in varying:
                yield from ((Factor(column, power),) for power in self._allowed_powers(column, powers))
        for powers in ((1, -1), (1, -1, 2, -2)):
            laws = [
                (Factor(a, p), Factor(b, q))
                for a, b in pairs
                for p in self._allowed_powers(a, powers)
                for q in self._allowed_powers(b, powers)
            ]
            yield from self._at_most(_MAX_PAIR_LAWS, laws)
        triples = [(*pair, third) for pair in pairs for third in varying[:_MAX_THIRD_COLUMNS] if third not in pair]
        for power in (1, -1, -2):
            for a, b, c in self._at_most(_MAX_TRIPLE_LAWS, triples):
                if self._vocabulary.allows_power(power):
                    yield tuple(sorted([Factor(a, 1), Factor(b, 1), Factor(c, power)]))

    def _shortest_calls(self, pairs: list[tuple[int, int]]) -> Iterator[Factor]:
        """Functions and brackets of one or two columns."""
        varying = self._data.varying
        for power in filter(self._vocabulary.allows_power, (1, 2, -1, 3)):
            for function in self._unary:
                for column in varying[:_MAX_CALLED_COLUMNS]:
                    yield applied(function, _sum_of(Factor(column)), power=power)

        laws: list[Product] = [(Factor(column),) for column in varying[:_MAX_SCALED_COLUMNS]]
        laws += [(Factor(a, p), Factor(b, q)) for a, b in pairs[:_MAX_SCALED_PAIRS] for p, q in _PRODUCT_AND_RATIOS]
        for law in laws:
            for wave in self._waves:
                yield from (applied(wave, _sum_of(*law, scale=scale)) for scale in (0.5, 2.0))
            squared = tuple(Factor(base, 2 * power) for base, power, _ in law)
            for product in (law, squared):
                yield from (bracket((Term(1.0), Term(sign, product))) for sign in (1.0, -1.0))

        for a, b in pairs:
            first = _sum_of(Factor(a))
            second = _sum_of(Factor(b))
            difference = first + _sum_of(Factor(b), scale=-1.0)
            for terms in (difference, first + second):
                yield from (bracket(terms, power) for power in (1, 2, -1))
            products = [_sum_of(Factor(a, p), Factor(b, q)) for p, q in _PRODUCT_AND_RATIOS]
            for function in self._unary:
                if function.name in (*_WAVES, "log"):
                    yield from (applied(function, inner) for inner in (difference, *products))
            for function in self._vocabulary.functions:
                if function.arity == 2:
                    yield applied(function, first, second)

    def family(self, law: Product, values: np.ndarray) -> Iterator[Factor]:
        """Calls of one power law, whose `values` are given, at many scales."""
        rng = self._rng
        median = float(np.median(np.abs(values)))
        span = float(np.ptp(values))
        scales = [_SMALLEST_IN_FAMILY * 2 ** (step + rng.random()) / median for step in range(_FAMILY_DOUBLINGS)]
        for scale in [*_ROUND_SCALES, *scales]:
            for sign in (1.0, -1.0):
                inner = _sum_of(*law, scale=sign * scale)
                yield bracket((Term(1.0), *inner))
                for function in self._unary:
                    call = applied(function, inner)
                    if sign > 0 or function.name not in _SYMMETRIC:
                        yield call
                    if sign > 0 and function.name in ("exp", "cos", "log"):
                        yield bracket((Term(1.0), Term(1.0, (call,))))
                        yield bracket((Term(1.0), Term(-1.0, (call,))))
        for wave in self._waves:
            for radians in _FAMILY_RADIANS:
                yield applied(wave, _sum_of(*law, scale=(radians + rng.random()) / span))

    def _plain_call(self) -> Factor:
        """A random function of one random column."""
        function = self._rng.choice(self._unary)
        return applied(function, _sum_of(Factor(self._rng.choice(self._data.varying))))

    def random(self, useful_calls: list[Factor]) -> Iterator[Product]:
        """A batch of random terms, in which calls that have proved useful are tried with new factors."""
        rng = self._rng
        yield from ((call,) for call in useful_calls)
        for _ in range(min(_RANDOM_LAWS, 5 * len(self._data.varying) ** 2)):
            yield self.law(max_columns=4, min_columns=2)
        for _ in range(_RANDOM_CALLS):
            draw = rng.random()
            if draw < _PRODUCT_SHARE and (self._unary or useful_calls):
                reuses = useful_calls and (not self._unary or rng.random() < _REUSE_CHANCE)
                first = rng.choice(useful_calls) if reuses else self._plain_call()
                second = Factor(self._plain_call().base, rng.choice((1, 1, -1))) if self._unary else first
                yield (*self.law(2), first) if draw < _TIMES_LAW_SHARE else (first, second)
            else:
                yield (self.call(),)
