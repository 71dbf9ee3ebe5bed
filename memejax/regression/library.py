"""A few thousand short terms with their values."""

import functools
import math
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memejax.regression.data import TILE, Data, View
from memejax.regression.formula import Call, Factor, Product, Term, calls, measure, product_of
from memejax.regression.inventor import Inventor
from memejax.regression.screening import Shelf
from memejax.regression.vocabulary import Vocabulary

SCREENED_ROWS = 4 * TILE
_LOTS = 3
# Under this, a term's smallest values may count as much as its largest, and float32 cannot hold the squares of both.
_LEAST_WEIGHT_IN_FLOAT32 = 1e-8


class Library:
    """The terms on some rows: as they are, and the logarithms of those that are one call."""

    def __init__(self, products: list[Product], values: np.ndarray, dtype: type) -> None:
        self._products = products
        self._values = values
        self.terms = Shelf(products, values, centred=False, dtype=dtype)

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
        self._dtype = np.float64 if data.sample.weights.min() < _LEAST_WEIGHT_IN_FLOAT32 else np.float32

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
            [{own.base.name for own in calls(each) if isinstance(own.base, Call)} for each in terms],
        )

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
        return Library(products, np.vstack(values), self._dtype)
