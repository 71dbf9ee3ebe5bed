"""The table as the search sees it: a shuffled sample in tiles, and views of the target."""

import math
from typing import Literal, NamedTuple

import numpy as np

# Compiled code works on tiles of this many rows.
TILE = 128
MAX_TILES = 64
MAX_SAMPLE_ROWS = TILE * MAX_TILES
MAX_COLUMNS = 1024
# Stands for the logarithm of 0. It is finite, so that the power 0 gives 1.
_LOG_ZERO = -1e5
# Up to this many rows, neither their order nor giving a row twice in place of a weight of 2 changes the result.
_MAX_SORTED_ROWS = 4096
_MAX_TARGET = 1e140
_MAX_REPEATS = 8
# A weight that says little, as a share of the largest.
_LIGHT_WEIGHT = 1e-3
# The extremes of this many columns lead the sample; those of more follow after some random rows.
_LEADING_COLUMNS = 8
_FOLLOWING_COLUMNS = 64
_RANDOM_ROWS_BETWEEN = 4 * TILE
_MAX_MIDPOINTS = 1024


class View(NamedTuple):
    """Some tiles, and how errors count on them.

    Attributes:
        first: The first tile, and `tiles` how many there are.
        knee: None for the user's loss. Otherwise errors are in `asinh(y / knee)`, so relative above the knee. Laws
            that are products are far easier to find that way.
    """

    first: int
    tiles: int
    knee: float | None = None

    def warp(self, values: np.ndarray) -> np.ndarray:
        """The values in the scale in which errors are measured."""
        return values if self.knee is None else self.knee * np.arcsinh(values / self.knee)

    def slope(self, values: np.ndarray) -> np.ndarray:
        """The derivative of `warp`."""
        return np.ones_like(values) if self.knee is None else 1 / np.hypot(1, values / self.knee)

    def weights(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of the warped errors, from weights of at most 1.

        Weights such as `1 / y**2` already make errors relative. So a row is discounted by the warp or by its own
        weight, whichever does more, and never by both.
        """
        if self.knee is None:
            return weights
        return np.minimum(np.sqrt(weights) / self.slope(target), 1) ** 2


class Rows(NamedTuple):
    """`columns` is [variables, rows], and the others are [rows]."""

    columns: np.ndarray
    target: np.ndarray
    weights: np.ndarray


def _shuffled_rows(y: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows in random order. Where a few outweigh the rest they take every other place, so that no sample lacks them."""
    drawn = rng.choice(len(y), min(len(y), MAX_SAMPLE_ROWS), replace=False)
    # Under weights like `1 / y**2` the lightest rows are as precise as any, relative to their size.
    precisions = np.sqrt(weights) * np.abs(y)
    heavy = np.flatnonzero((weights > _LIGHT_WEIGHT) | (precisions > math.sqrt(_LIGHT_WEIGHT) * precisions.max()))
    if 4 * len(heavy) > len(y):
        return drawn
    heavy = rng.permutation(heavy)[: len(drawn) // 2]
    return np.insert(drawn, np.arange(len(heavy)), heavy)


def _merged(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct rows in sorted order, each with the sum of its weights."""
    table, owners = np.unique(np.column_stack([X, y]), axis=0, return_inverse=True)
    weights = np.bincount(owners, weights)
    # Rounding hides the order of the sums. Only the mantissa is rounded, since float32 has too few decades.
    mantissas, exponents = np.frexp(weights / weights.max())
    return table[:, :-1], table[:, -1], np.ldexp(mantissas.astype(np.float32).astype(float), exponents)


def _sample(X: np.ndarray, y: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Rows:
    """The rows at the ends of each range come early: they say most about a formula, and it may be undefined there."""
    shuffled = _shuffled_rows(y, weights, rng)
    lowest = X.argmin(axis=0)[:_LEADING_COLUMNS]
    highest = X.argmax(axis=0)[:_LEADING_COLUMNS]
    leading = np.unique([y.argmin(), y.argmax(), *lowest, *highest])
    following = np.unique(
        [(column.argmin(), column.argmax(), np.abs(column).argmin()) for column in X.T[:_FOLLOWING_COLUMNS]]
    )
    ordered = np.concatenate([leading, shuffled[:_RANDOM_ROWS_BETWEEN], following, shuffled])
    first_places = np.sort(np.unique(ordered, return_index=True)[1])
    chosen = ordered[first_places][:MAX_SAMPLE_ROWS]
    return Rows(np.ascontiguousarray(X[chosen].T), y[chosen], weights[chosen])


def _num_observations(y: np.ndarray, weights: np.ndarray | None) -> float:
    """Whole weights count repeats. Other weights give no count, which is 0 here."""
    if weights is None:
        return len(y)
    return weights.sum() if (weights % 1 == 0).all() else 0


class Data:
    """`X`, `y` and `weights` are the whole table, and `sample` the rows that constants are fitted to.

    Attributes:
        centres: The mean of each column's `logs`, which has been taken off them.
        positive: The columns that may have any exponent; `unsigned` may have any positive one.
        repeats: How often each of the `num_distinct` rows was given, on average.
        varying: The columns that are not constant.
        midpoints: Points halfway between pairs of rows, at which a sound formula does not blow up.
    """

    def __init__(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, rng: np.random.Generator) -> None:
        if X.shape[1] > MAX_COLUMNS:
            raise ValueError(f"a formula can be fitted to at most {MAX_COLUMNS:,} columns, not {X.shape[1]:,}")
        if y.any() and not 1 / _MAX_TARGET < np.abs(y).max() < _MAX_TARGET:
            raise ValueError(f"the target reaches {np.abs(y).max():.3g}, whose square float64 cannot hold; rescale it")
        self.has_weights = weights is not None
        num_observations = _num_observations(y, weights)
        weights = np.ones(len(y)) if weights is None else weights / weights.max()
        if not weights.all():
            counts = weights > 0
            X = X[counts]
            y = y[counts]
            weights = weights[counts]
        self.X = X
        self.y = y
        self.weights = weights

        if len(y) <= _MAX_SORTED_ROWS:
            X, y, weights = _merged(X, y, weights)
        self.num_distinct = len(y)
        self.repeats = min(max(num_observations / len(y), 1), _MAX_REPEATS)
        lowest = X.min(axis=0)
        self.positive = (lowest > 0).tolist()
        self.unsigned = (lowest >= 0).tolist()
        self.varying = np.flatnonzero(lowest < X.max(axis=0)).tolist()

        self.sample = _sample(X, y, weights, rng)
        self.tiles = math.ceil(len(self.sample.target) / TILE)
        magnitudes = np.abs(self.sample.columns)
        logs = np.log(np.where(magnitudes > 0, magnitudes, 1))
        self.centres = (logs.sum(axis=1) / np.maximum((magnitudes > 0).sum(axis=1), 1)).tolist()
        self.logs = np.where(magnitudes > 0, logs - np.array(self.centres)[:, None], _LOG_ZERO)
        ends = self.sample.columns[:, :_MAX_MIDPOINTS]
        self.midpoints = (ends + ends[:, rng.permutation(ends.shape[1])]) / 2

    def rows(self, view: View, max_rows: int = MAX_SAMPLE_ROWS) -> Rows:
        """The view's part of the sample, with the weights of its errors."""
        start = view.first * TILE
        span = slice(start, start + min(view.tiles * TILE, max_rows))
        target = self.sample.target[span]
        return Rows(self.sample.columns[:, span], target, view.weights(target, self.sample.weights[span]))

    def tiled(self, array: np.ndarray, mode: Literal["wrap", "constant"] = "wrap") -> np.ndarray:
        """[..., rows] as [tiles, ..., TILE], with room for the most tiles so that every table has one shape."""
        padded = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % TILE)], mode)
        tiles = np.moveaxis(padded.reshape(*array.shape[:-1], -1, TILE), -2, 0)
        return np.pad(tiles, [(0, MAX_TILES - len(tiles))] + [(0, 0)] * array.ndim)
