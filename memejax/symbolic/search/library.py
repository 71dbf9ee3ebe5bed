"""A few thousand short terms with their values."""

import functools
import math
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memejax.symbolic.fitting.data import TILE, Data, View
from memejax.symbolic.formulas.formula import Call, Factor, Product, Term, calls, measure, product_of
from memejax.symbolic.formulas.vocabulary import Vocabulary
from memejax.symbolic.search.screening import TermMatrix
from memejax.symbolic.search.term_generator import TermGenerator

SCREENED_ROWS = 4 * TILE
_LOTS = 3
# Under this, a term's smallest values may count as much as its largest, and float32 cannot hold the squares of both.
_MIN_WEIGHT_IN_FLOAT32 = 1e-8


class Library:
    """The terms on some rows: as they are, and the logarithms of those that are one call."""

    def __init__(self, products: list[Product], values: np.ndarray, dtype: type) -> None:
        self._products = products
        self._values = values
        self.terms = TermMatrix(products, values, centred=False, dtype=dtype)

    @functools.cached_property
    def logarithms(self) -> TermMatrix:
        lone = [at for at, own in enumerate(self._products) if len(own) == 1 and isinstance(own[0].base, Call)]
        return TermMatrix([self._products[at] for at in lone], np.log(np.abs(self._values[lone])), centred=True)


class TermBatch(NamedTuple):
    """Terms with their values, their sizes, and the names of the functions in each."""

    products: list[Product]
    values: np.ndarray
    sizes: list[int]
    names: list[set[str]]


class TermCache:
    """The shortest terms and some lots of random ones, with their values on the first rows of the sample.

    One lot is made for the scout at hand. The others depend only on the number of the round, and last for a few.
    """

    def __init__(self, data: Data, vocabulary: Vocabulary, seed: int) -> None:
        self._columns = data.sample.columns[:, :SCREENED_ROWS]
        self._lots = dict[int, TermBatch]()
        self._generator = lambda number: TermGenerator(data, vocabulary, random.Random(f"{seed} {number}"))
        self._fresh: list[TermBatch] = []
        self._dtype = np.float64 if data.sample.weights.min() < _MIN_WEIGHT_IN_FLOAT32 else np.float32

    @functools.cached_property
    def _shortest(self) -> TermBatch:
        return self._lot(self._generator(-1).shortest())

    def move_to(self, number: int) -> None:
        wanted = range(max(number // 2 - _LOTS, -1) + 1, number // 2 + 1)
        self._fresh = []
        self._lots = {each: self._lots.get(each) or self._lot(self._generator(each).random([])) for each in wanted}

    def _lot(self, products: Iterator[Product]) -> TermBatch:
        listed = list(products)
        values = np.array([product_of(each, self._columns) for each in listed]).reshape(len(listed), -1)
        terms = [(Term(1.0, each, False),) for each in listed]
        return TermBatch(
            listed,
            values,
            [measure(each).complexity for each in terms],
            [{own.base.name for own in calls(each) if isinstance(own.base, Call)} for each in terms],
        )

    def renew(self, generator: TermGenerator, parts: list[Factor]) -> None:
        self._fresh = [self._lot(generator.random(parts))]

    def library(self, view: View, vocabulary: Vocabulary, max_complexity: float = math.inf) -> Library:
        span = slice(view.first * TILE, (view.first + view.tiles) * TILE)
        allowed = {"", *(each.name for each in vocabulary.functions)}
        products = []
        values = []
        for lot in (self._shortest, *self._fresh, *self._lots.values()):
            kept = [
                at
                for at, (size, names) in enumerate(zip(lot.sizes, lot.names, strict=True))
                if size <= max_complexity and names <= allowed
            ]
            products += [lot.products[at] for at in kept]
            values.append(lot.values[kept, span])
        return Library(products, np.vstack(values), self._dtype)
