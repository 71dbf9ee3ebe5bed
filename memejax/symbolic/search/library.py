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
# This many batches of random terms are in use at once. Every second round, the oldest is replaced.
_NUM_BATCHES = 3
_ROUNDS_PER_BATCH = 2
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
        lone = [
            at for at, product in enumerate(self._products) if len(product) == 1 and isinstance(product[0].base, Call)
        ]
        return TermMatrix([self._products[at] for at in lone], np.log(np.abs(self._values[lone])), centred=True)


class TermBatch(NamedTuple):
    """Terms with their values, their complexities, and the names of the functions in each."""

    products: list[Product]
    values: np.ndarray
    complexities: list[int]
    names: list[set[str]]


class TermCache:
    """The shortest terms and some batches of random ones, with their values on the first rows of the sample.

    One batch is made for the pool at hand. The others depend only on the number of the round, and last for a few.
    """

    def __init__(self, data: Data, vocabulary: Vocabulary, seed: int) -> None:
        self._data = data
        self._vocabulary = vocabulary
        self._seed = seed
        self._columns = data.sample.columns[:, :SCREENED_ROWS]
        self._lasting: dict[int, TermBatch] = {}
        self._fresh: list[TermBatch] = []
        self._dtype = np.float64 if data.sample.weights.min() < _MIN_WEIGHT_IN_FLOAT32 else np.float32

    def _generator(self, number: int) -> TermGenerator:
        """Each batch has its own seed, so that a resumed search makes the same ones."""
        return TermGenerator(self._data, self._vocabulary, random.Random(f"{self._seed} {number}"))

    @functools.cached_property
    def _shortest(self) -> TermBatch:
        return self._evaluated(self._generator(-1).shortest())

    def start_round(self, round_number: int) -> None:
        newest = round_number // _ROUNDS_PER_BATCH
        self._fresh = []
        self._lasting = {
            number: self._lasting.get(number) or self._evaluated(self._generator(number).random([]))
            for number in range(max(newest - _NUM_BATCHES + 1, 0), newest + 1)
        }

    def _evaluated(self, products: Iterator[Product]) -> TermBatch:
        listed = list(products)
        formulas = [(Term(1.0, product, False),) for product in listed]
        return TermBatch(
            products=listed,
            values=np.array([product_of(product, self._columns) for product in listed]).reshape(len(listed), -1),
            complexities=[measure(formula).complexity for formula in formulas],
            names=[{base.name for base, _, _ in calls(formula) if isinstance(base, Call)} for formula in formulas],
        )

    def renew(self, generator: TermGenerator, useful_calls: list[Factor]) -> None:
        """Make the batch for the pool at hand."""
        self._fresh = [self._evaluated(generator.random(useful_calls))]

    def library(self, view: View, vocabulary: Vocabulary, max_complexity: float = math.inf) -> Library:
        """The terms that are allowed and simple enough, on the view's rows."""
        span = slice(view.first * TILE, (view.first + view.tiles) * TILE)
        # A bracket has the empty name.
        allowed = {"", *(function.name for function in vocabulary.functions)}
        products = []
        values = []
        for batch in (self._shortest, *self._fresh, *self._lasting.values()):
            kept = [
                at
                for at, (complexity, names) in enumerate(zip(batch.complexities, batch.names, strict=True))
                if complexity <= max_complexity and names <= allowed
            ]
            products += [batch.products[at] for at in kept]
            values.append(batch.values[kept, span])
        return Library(products, np.vstack(values), self._dtype)
