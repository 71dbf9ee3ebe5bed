"""Short terms for the library: all of the shortest, and random ones beyond those."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from memejax.symbolic.fitting.data import Data
from memejax.symbolic.formulas.formula import Factor, Product, Sum, Term, applied, bracket, product_of
from memejax.symbolic.formulas.vocabulary import Vocabulary

_MAX_PAIRS = 700
_RANDOM_LAWS = 200
_RANDOM_CALLS = 400
_SCALES = (1.0, 1.0, 1.0, 2.0, 0.5, math.pi, 2 * math.pi)
_WAVES = ("sin", "cos", "tan")
_SYMMETRIC = (*_WAVES, "tanh", "asin", "atan", "abs", "log")


class TermGenerator:
    def __init__(self, data: Data, vocabulary: Vocabulary, rng: random.Random) -> None:
        self._data = data
        self._vocabulary = vocabulary
        self._rng = rng
        self._columns = data.sample.columns[:, :128]
        self._unary = [f for f in vocabulary.functions if f.arity == 1]

    def _powers(self, column: int, wanted: tuple[float, ...]) -> list[float]:
        signed = not self._data.unsigned[column]
        return [power for power in wanted if self._vocabulary.allows_power(power) and not (signed and power % 1)]

    def _some(self, entries: list[Any], most: int) -> list[Any]:
        return entries if len(entries) <= most else self._rng.sample(entries, most)

    def law(self, most: int, least: int = 1) -> Product:
        """A product of powers of some columns."""
        varying = self._data.varying
        rng = self._rng
        chosen = sorted(rng.sample(varying, min(rng.randint(least, most), len(varying))))
        return tuple(Factor(each, rng.choice(self._powers(each, (1, 1, 1, 1, -1, -1, -1, 2, -2)))) for each in chosen)

    def _argument(self, is_wave: bool) -> Sum:
        rng = self._rng
        product = self.law(3 + (rng.random() < 0.3))
        kind = rng.random()
        terms: Sum = (Term(1.0, product),)
        if kind < 0.2:
            common = self.law(1) if kind < 0.1 else ()
            terms = (Term(1.0, self.law(1) + common), Term(rng.choice((1.0, -1.0, -1.0)), self.law(1) + common))
        values = sum(term.coefficient * product_of(term.factors, self._columns) for term in terms)
        size = float(np.ptp(values) if is_wave else np.median(np.abs(values))) + 1e-300
        scale = rng.choice(_SCALES)
        if rng.random() < 0.5 or not 0.03 < scale * size < 60:
            scale = (rng.uniform(1, 6) ** 2 if is_wave else 0.2 * 20 ** rng.random()) / size
        sign = 1 if is_wave else rng.choice((1, -1))
        return tuple(Term(sign * scale * term.coefficient, term.factors) for term in terms)

    def call(self) -> Factor:
        """A random function or bracket."""
        rng = self._rng
        functions = self._vocabulary.functions
        if not functions or rng.random() < 0.3:
            inner = self._argument(False)
            kind = rng.random()
            if kind < 0.3 and (exp := self._vocabulary.named("exp")) is not None:
                inner = (Term(rng.choice((1.0, -1.0)), (applied(exp, inner),)),)
            return bracket((Term(1.0), *inner), rng.choice((1, -1, -1, 2, 0.5, -0.5, -2)))
        function = rng.choice([*functions, *(each for each in functions if each.name in _WAVES)])
        arguments = (self._argument(function.name in _WAVES) for _ in range(function.arity))
        return applied(function, *arguments, power=rng.choice((1, 1, 1, 1, 2, -1)))

    def shortest(self) -> Iterator[Product]:
        varying = self._data.varying
        functions = self._vocabulary.functions
        pairs = self._some(list(itertools.combinations(varying[:200], 2)), 60)

        def plain(*factors: Factor, sign: float = 1.0) -> Sum:
            return (Term(sign, factors),)

        wanted: tuple[float, ...]
        for wanted in ((1,), (2, -1), (3, 0.5, -2, 4, -0.5)):
            yield from ((Factor(each, power),) for each in varying for power in self._powers(each, wanted))
        for wanted in ((1, -1), (1, -1, 2, -2)):
            each = [
                (Factor(a, p), Factor(b, q))
                for a, b in pairs
                for p in self._powers(a, wanted)
                for q in self._powers(b, wanted)
            ]
            yield from self._some(each, _MAX_PAIRS)
        for powers in ((1, 1, 1), (1, 1, -1), (1, 1, -2)):
            triples = [(*pair, other) for pair in pairs for other in varying[:12] if other not in pair]
            yield from (
                tuple(sorted(map(Factor, own, powers)))
                for own in self._some(triples, 150)
                if self._vocabulary.allows_power(powers[2])
            )
        for power in filter(self._vocabulary.allows_power, (1, 2, -1, 3)):
            yield from ((applied(f, plain(Factor(x)), power=power),) for f in self._unary for x in varying[:40])
        laws = [(Factor(x),) for x in varying[:20]] + [
            (Factor(a, p), Factor(b, q)) for a, b in pairs[:28] for p, q in ((1, 1), (1, -1), (-1, 1))
        ]
        for law in laws:
            yield from (
                (applied(f, (Term(scale, law),)),) for f in self._unary if f.name in _WAVES for scale in (0.5, 2.0)
            )
            squared = tuple(Factor(base, 2 * power) for base, power, _ in law)
            yield from ((bracket(plain() + plain(*own, sign=sign)),) for own in (law, squared) for sign in (1.0, -1.0))
        for a, b in pairs:
            joined = [plain(Factor(a)) + plain(Factor(b), sign=sign) for sign in (-1.0, 1.0)]
            yield from ((bracket(terms, power),) for terms in joined for power in (1, 2, -1))
            products = [plain(Factor(a, p), Factor(b, q)) for p, q in ((1, 1), (1, -1), (-1, 1))]
            yield from (
                (applied(f, inner),)
                for f in self._unary
                if f.name in (*_WAVES, "log")
                for inner in (joined[0], *products)
            )
            yield from ((applied(f, plain(Factor(a)), plain(Factor(b))),) for f in functions if f.arity == 2)

    def family(self, law: Product, values: np.ndarray) -> Iterator[Factor]:
        """Calls of one power law, whose `values` are given, at many scales."""
        rng = self._rng
        middle = float(np.median(np.abs(values)))
        span = float(np.ptp(values))
        for scale in [*_SCALES[2:], *(0.05 * 2 ** (step + rng.random()) / middle for step in range(8))]:
            for sign in (1.0, -1.0):
                inner = (Term(sign * scale, law),)
                yield bracket((Term(1.0), *inner))
                for function in self._unary:
                    if sign > 0 or function.name not in _SYMMETRIC:
                        yield applied(function, inner)
                    if function.name in ("exp", "cos", "log") and sign > 0:
                        yield from (bracket((Term(1.0), Term(own, (applied(function, inner),)))) for own in (1.0, -1.0))
        for function in (each for each in self._unary if each.name in _WAVES):
            yield from (applied(function, (Term((step + rng.random()) / span, law),)) for step in range(2, 16))

    def random(self, parts: list[Factor]) -> Iterator[Product]:
        """`parts` are calls that have proved useful, which are tried in new places and with new factors."""
        rng = self._rng
        yield from ((part,) for part in parts)
        yield from (self.law(4, 2) for _ in range(min(_RANDOM_LAWS, 5 * len(self._data.varying) ** 2)))
        for _ in range(_RANDOM_CALLS):
            kind = rng.random()
            if kind < 0.4 and (self._unary or parts):
                known = parts and (not self._unary or rng.random() < 0.4)
                plain = (
                    rng.choice(parts)
                    if known
                    else applied(rng.choice(self._unary), (Term(1.0, (Factor(rng.choice(self._data.varying)),)),))
                )
                other = (
                    applied(
                        rng.choice(self._unary),
                        (Term(1.0, (Factor(rng.choice(self._data.varying)),)),),
                        power=rng.choice((1, 1, -1)),
                    )
                    if self._unary
                    else plain
                )
                yield (*self.law(2), plain) if kind < 0.3 else (plain, other)
            else:
                yield (self.call(),)
