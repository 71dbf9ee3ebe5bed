"""A few thousand short terms with their values, and the test of which would explain most of a residual."""

import functools
import itertools
import math
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from memejax.regression.data import TILE, Data, View
from memejax.regression.formula import Call, Factor, Sum, Term, applied, bracket, calls, measure, product_of
from memejax.regression.vocabulary import Vocabulary

Product = tuple[Factor, ...]

SCREENED_ROWS = 4 * TILE
_MOST_PAIRS, _RANDOM_LAWS, _RANDOM_CALLS, _LOTS = 700, 200, 400, 3
# A term whose values lie in the span of the model's own, but for this share of their square, is left out.
_LEAST_NEW = 3e-6
_SCALES = (1.0, 1.0, 1.0, 2.0, 0.5, math.pi, 2 * math.pi)
_WAVES = ("sin", "cos", "tan")
_SYMMETRIC = (*_WAVES, "tanh", "asin", "atan", "abs", "log")


class Probe(NamedTuple):
    """One way in which a term T could enter a formula: to first order it adds a multiple of `direction * T`.

    Attributes:
        basis: Orthonormal rows for the changes that refitting the formula's own numbers can make.
        residual: What is left to explain after those.
    """

    direction: Any
    basis: Any
    residual: Any

    @classmethod
    def of(cls, direction: np.ndarray, changes: list[np.ndarray], residual: np.ndarray) -> "Probe":
        rows = np.nan_to_num(np.array(changes), posinf=0, neginf=0)
        rows /= np.abs(rows).max(axis=1, keepdims=True) + 1e-300
        sizes, axes = np.linalg.eigh(rows @ rows.T)
        kept = sizes > 1e-13 * sizes[-1]
        basis = (axes[:, kept] / np.sqrt(sizes[kept])).T @ rows
        return cls(direction, basis, residual - basis @ residual @ basis)

    def coefficient(self, column: np.ndarray) -> float:
        moved = self.direction * column
        moved = moved - self.basis @ moved @ self.basis
        return float(moved @ self.residual / (moved @ moved + 1e-300))

    def gains(self, columns: Any, squares: Any, xp: Any = np) -> Any:
        """For each row of values of about 1, the share of the residual's square that it would remove."""
        direction, residual = (each / (xp.abs(each).max() + 1e-300) for each in (self.direction, self.residual))
        tests = (xp.vstack([residual / (xp.linalg.norm(residual) + 1e-30), self.basis]) * direction[None]).astype(
            columns.dtype
        )
        products, lengths = columns @ tests.T, squares @ (direction**2).astype(columns.dtype)
        new = lengths - xp.einsum("ij,ij->i", products[:, 1:], products[:, 1:])
        return xp.where(new > _LEAST_NEW * lengths, products[:, 0] ** 2 / xp.maximum(new, 1e-30), 0)


class Shelf:
    """Terms and their standardised values, in single precision since a screen is bound by memory."""

    def __init__(self, products: list[Product], values: np.ndarray, centred: bool) -> None:
        sound = np.isfinite(values).all(axis=1)
        values = np.where(sound[:, None], values, 0)
        values /= np.abs(values).max(axis=1, keepdims=True) + 1e-300
        means = values.mean(axis=1, keepdims=True)
        spreads = np.sqrt(np.square(values - means).mean(axis=1))
        # Terms that are the same but for scale and offset have one fingerprint.
        prints = np.abs((values - means) @ np.sin(np.arange(values.shape[1]) ** 2.0)) / (spreads + 1e-300)
        prints = prints if centred else prints + np.abs(means[:, 0])
        firsts = np.unique(np.where(spreads > 1e-9, prints.round(9), -1), return_index=True)[1]
        kept = np.sort(firsts[spreads[firsts] > 1e-9])
        self.products = [products[index] for index in kept]
        self.values = (((values - means) / (spreads[:, None] + 1e-300) if centred else values)[kept]).astype(np.float32)
        self.values[np.abs(self.values) < 1e-15] = 0
        self.squares = self.values**2
        # Among equals the shorter wins, and those come first.
        self._handicap = np.linspace(1, 0.93, len(kept), dtype=np.float32)

    def best(self, probe: Probe, count: int) -> list[tuple[float, Product]]:
        gains = np.nan_to_num(probe.gains(self.values, self.squares)).clip(max=1) * self._handicap
        top = np.argpartition(-gains, count)[:count] if len(gains) > count else np.arange(len(gains))
        return sorted(((float(gains[at]), self.products[at]) for at in top if gains[at] > 0), key=lambda pair: -pair[0])


class Inventor:
    """Makes terms: all of the shortest, and random ones beyond those."""

    def __init__(self, data: Data, vocabulary: Vocabulary, dice: random.Random) -> None:
        self._data, self._vocabulary, self._dice = data, vocabulary, dice
        self._columns, self._unary = data.sample.columns[:, :128], [f for f in vocabulary.functions if f.arity == 1]

    def _powers(self, column: int, wanted: tuple[float, ...]) -> list[float]:
        signed = not self._data.unsigned[column]
        return [power for power in wanted if self._vocabulary.allows_power(power) and not (signed and power % 1)]

    def _some(self, entries: list[Any], most: int) -> list[Any]:
        return entries if len(entries) <= most else self._dice.sample(entries, most)

    def law(self, most: int, least: int = 1) -> Product:
        """A product of powers of some columns."""
        varying, dice = self._data.varying, self._dice
        chosen = sorted(dice.sample(varying, min(dice.randint(least, most), len(varying))))
        return tuple(Factor(each, dice.choice(self._powers(each, (1, 1, 1, 1, -1, -1, -1, 2, -2)))) for each in chosen)

    def _argument(self, is_wave: bool) -> Sum:
        dice = self._dice
        product, kind = self.law(3 + (dice.random() < 0.3)), dice.random()
        terms: Sum = (Term(1.0, product),)
        if kind < 0.2:
            common = self.law(1) if kind < 0.1 else ()
            terms = (Term(1.0, self.law(1) + common), Term(dice.choice((1.0, -1.0, -1.0)), self.law(1) + common))
        values = sum(term.coefficient * product_of(term.factors, self._columns) for term in terms)
        size = float(np.ptp(values) if is_wave else np.median(np.abs(values))) + 1e-300
        scale = dice.choice(_SCALES)
        if dice.random() < 0.5 or not 0.03 < scale * size < 60:
            scale = (dice.uniform(1, 6) ** 2 if is_wave else 0.2 * 20 ** dice.random()) / size
        sign = 1 if is_wave else dice.choice((1, -1))
        return tuple(Term(sign * scale * term.coefficient, term.factors) for term in terms)

    def call(self) -> Factor:
        """A random function or bracket."""
        dice, functions = self._dice, self._vocabulary.functions
        if not functions or dice.random() < 0.3:
            inner, kind = self._argument(False), dice.random()
            if kind < 0.3 and (exp := self._vocabulary.named("exp")) is not None:
                inner = (Term(dice.choice((1.0, -1.0)), (applied(exp, inner),)),)
            return bracket((Term(1.0), *inner), dice.choice((1, -1, -1, 2, 0.5, -0.5, -2)))
        function = dice.choice([*functions, *(each for each in functions if each.name in _WAVES)])
        arguments = (self._argument(function.name in _WAVES) for _ in range(function.arity))
        return applied(function, *arguments, power=dice.choice((1, 1, 1, 1, 2, -1)))

    def shortest(self) -> Iterator[Product]:
        varying, functions = self._data.varying, self._vocabulary.functions
        pairs = self._some(list(itertools.combinations(varying[:200], 2)), 60)

        def plain(*factors: Factor, sign: float = 1.0) -> Sum:
            return (Term(sign, factors),)

        for wanted in ((1,), (2, -1), (3, 0.5, -2, 4, -0.5)):
            yield from ((Factor(each, power),) for each in varying for power in self._powers(each, wanted))
        for wanted in ((1, -1), (1, -1, 2, -2)):
            each = [
                (Factor(a, p), Factor(b, q))
                for a, b in pairs
                for p in self._powers(a, wanted)
                for q in self._powers(b, wanted)
            ]
            yield from self._some(each, _MOST_PAIRS)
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
        dice, middle, span = self._dice, float(np.median(np.abs(values))), float(np.ptp(values))
        for scale in [*_SCALES[2:], *(0.05 * 2 ** (step + dice.random()) / middle for step in range(8))]:
            for sign in (1.0, -1.0):
                inner = (Term(sign * scale, law),)
                yield bracket((Term(1.0), *inner))
                for function in self._unary:
                    if sign > 0 or function.name not in _SYMMETRIC:
                        yield applied(function, inner)
                    if function.name in ("exp", "cos", "log") and sign > 0:
                        yield from (bracket((Term(1.0), Term(own, (applied(function, inner),)))) for own in (1.0, -1.0))
        for function in (each for each in self._unary if each.name in _WAVES):
            yield from (applied(function, (Term((step + dice.random()) / span, law),)) for step in range(2, 16))

    def random(self, parts: list[Factor]) -> Iterator[Product]:
        """`parts` are calls that have proved useful, which are tried in new places and with new factors."""
        dice = self._dice
        yield from ((part,) for part in parts)
        yield from (self.law(4, 2) for _ in range(min(_RANDOM_LAWS, 5 * len(self._data.varying) ** 2)))
        for _ in range(_RANDOM_CALLS):
            kind = dice.random()
            if kind < 0.4 and (self._unary or parts):
                known = parts and (not self._unary or dice.random() < 0.4)
                plain = (
                    dice.choice(parts)
                    if known
                    else applied(dice.choice(self._unary), (Term(1.0, (Factor(dice.choice(self._data.varying)),)),))
                )
                other = (
                    applied(
                        dice.choice(self._unary),
                        (Term(1.0, (Factor(dice.choice(self._data.varying)),)),),
                        power=dice.choice((1, 1, -1)),
                    )
                    if self._unary
                    else plain
                )
                yield (*self.law(2), plain) if kind < 0.3 else (plain, other)
            else:
                yield (self.call(),)


class Library:
    """The terms on some rows: as they are, and the logarithms of those that are one call."""

    def __init__(self, products: list[Product], values: np.ndarray) -> None:
        self._products, self._values, self.terms = products, values, Shelf(products, values, centred=False)

    @functools.cached_property
    def logarithms(self) -> Shelf:
        lone = [at for at, own in enumerate(self._products) if len(own) == 1 and isinstance(own[0].base, Call)]
        return Shelf([self._products[at] for at in lone], np.log(np.abs(self._values[lone])), centred=True)


class Lot(NamedTuple):
    """Terms with their values, their sizes, and the names of the functions in each."""

    products: list[Product]
    values: np.ndarray
    sizes: list[int]
    names: list[set[str]]


class Stock:
    """The shortest terms and some lots of random ones, with their values on the first rows of the sample.

    One lot is made for the scout at hand. The others depend only on the number of the round, and last for a few.
    """

    def __init__(self, data: Data, vocabulary: Vocabulary, seed: int) -> None:
        self._columns, self._lots = data.sample.columns[:, :SCREENED_ROWS], dict[int, Lot]()
        self._inventor = lambda number: Inventor(data, vocabulary, random.Random(f"{seed} {number}"))
        self._fresh: list[Lot] = []

    @functools.cached_property
    def _shortest(self) -> Lot:
        return self._lot(self._inventor(-1).shortest())

    def move_to(self, number: int) -> None:
        wanted, self._fresh = range(max(number // 2 - _LOTS, -1) + 1, number // 2 + 1), []
        self._lots = {each: self._lots.get(each) or self._lot(self._inventor(each).random([])) for each in wanted}

    def _lot(self, products: Iterator[Product]) -> Lot:
        listed = list(products)
        values = np.array([product_of(each, self._columns) for each in listed]).reshape(len(listed), -1)
        terms = [(Term(1.0, each, False),) for each in listed]
        return Lot(
            listed,
            values,
            [measure(each).cost for each in terms],
            [{own.base.name for own in calls(each)} for each in terms],
        )  # type: ignore[union-attr]

    def renew(self, inventor: Inventor, parts: list[Factor]) -> None:
        self._fresh = [self._lot(inventor.random(parts))]

    def library(self, view: View, vocabulary: Vocabulary, most_cost: float = math.inf) -> Library:
        span, allowed = (
            slice(view.first * TILE, (view.first + view.tiles) * TILE),
            {"", *(each.name for each in vocabulary.functions)},
        )
        products, values = [], []
        for lot in (self._shortest, *self._fresh, *self._lots.values()):
            kept = [
                at
                for at, (size, names) in enumerate(zip(lot.sizes, lot.names, strict=True))
                if size <= most_cost and names <= allowed
            ]
            products += [lot.products[at] for at in kept]
            values.append(lot.values[kept, span])
        return Library(products, np.vstack(values))
