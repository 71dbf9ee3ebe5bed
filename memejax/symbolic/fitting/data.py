"""The table as the search sees it: a shuffled sample in tiles, and views of the target."""

import math
from typing import NamedTuple

import numpy as np

TILE = 128
MAX_TILES = 64
MAX_COLUMNS = 1024
# Stands for the logarithm of 0. It is finite, so that the power 0 gives 1.
_LOG_ZERO = -1e5
# Up to this many rows, neither their order nor giving a row twice in place of a weight of 2 changes the result.
_MAX_SORTED = 4096
_LARGEST = 1e140
_MAX_REPEATS = 8
# A weight that says little, as a share of the largest.
_LIGHT = 1e-3


class View(NamedTuple):
    """Some tiles, and how errors count on them.

    Attributes:
        knee: None for the user's loss. Otherwise errors are in `asinh(y / knee)`, so relative above the knee. Laws
            that are products are far easier to find that way.
    """

    first: int
    tiles: int
    knee: float | None = None

    def warp(self, values: np.ndarray) -> np.ndarray:
        return values if self.knee is None else self.knee * np.arcsinh(values / self.knee)

    def slope(self, values: np.ndarray) -> np.ndarray:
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
    columns: np.ndarray
    target: np.ndarray
    weights: np.ndarray


def _drawn(y: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows in random order. Where a few outweigh the rest they take every other place, so that no sample lacks them."""
    drawn = rng.choice(len(y), min(len(y), TILE * MAX_TILES), replace=False)
    # Under weights like `1 / y**2` the lightest rows are as precise as any, relative to their size.
    precisions = np.sqrt(weights) * np.abs(y)
    heavy = np.flatnonzero((weights > _LIGHT) | (precisions > math.sqrt(_LIGHT) * precisions.max()))
    if 4 * len(heavy) > len(y):
        return drawn
    heavy = rng.permutation(heavy)[: len(drawn) // 2]
    return np.insert(drawn, np.arange(len(heavy)), heavy)


class Data:
    """`X`, `y` and `weights` are the whole table, and `sample` the rows that constants are fitted to.

    Attributes:
        centres: The mean of each column's `logs`, which has been taken off them.
        positive: The columns that may have any exponent; `unsigned` may have any positive one.
        repeats: How often each of the `distinct` rows was given, on average.
        varying: The columns that are not constant.
        between: Points halfway between pairs of rows, at which a sound formula does not blow up.
    """

    def __init__(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, rng: np.random.Generator) -> None:
        if X.shape[1] > MAX_COLUMNS:
            raise ValueError(f"a formula can be fitted to at most {MAX_COLUMNS:,} columns, not {X.shape[1]:,}")
        self.has_weights = weights is not None
        if not (1 / _LARGEST < np.abs(y).max() < _LARGEST or not y.any()):
            raise ValueError(f"the target reaches {np.abs(y).max():.3g}, whose square float64 cannot hold; rescale it")
        # Whole weights count repeats.
        count = len(y) if weights is None else weights.sum() if (weights % 1 == 0).all() else 0
        weights = np.ones(len(y)) if weights is None else weights / weights.max()
        if not weights.all():
            X = X[weights > 0]
            y = y[weights > 0]
            weights = weights[weights > 0]
        self.X = X
        self.y = y
        self.weights = weights
        if len(y) <= _MAX_SORTED:
            table, owners = np.unique(np.column_stack([X, y]), axis=0, return_inverse=True)
            X = table[:, :-1]
            y = table[:, -1]
            weights = np.bincount(owners, weights)
            # Rounding hides the order of the sums. Only the mantissa is rounded, since float32 has too few decades.
            mantissas, exponents = np.frexp(weights / weights.max())
            weights = np.ldexp(mantissas.astype(np.float32).astype(float), exponents)
        self.distinct = len(y)
        self.repeats = min(max(count / len(y), 1), _MAX_REPEATS)
        lowest = X.min(axis=0)
        highest = X.max(axis=0)
        self.positive = (lowest > 0).tolist()
        self.unsigned = (lowest >= 0).tolist()
        self.varying = np.flatnonzero(lowest < highest).tolist()
        chosen = _drawn(y, weights, rng)
        # The rows at the ends of each range say most about a formula, and are where it may be undefined.
        ends = np.unique([y.argmin(), y.argmax(), *X.argmin(axis=0)[:8], *X.argmax(axis=0)[:8]])
        others = np.unique([(own.argmin(), own.argmax(), np.abs(own).argmin()) for own in X.T[:64]])
        ordered = np.concatenate([ends, chosen[: 4 * TILE], others, chosen])
        chosen = ordered[np.sort(np.unique(ordered, return_index=True)[1])][: TILE * MAX_TILES]
        self.sample = Rows(np.ascontiguousarray(X[chosen].T), y[chosen], weights[chosen])
        self.tiles = -(-len(chosen) // TILE)
        magnitudes = np.abs(self.sample.columns)
        logs = np.log(np.where(magnitudes > 0, magnitudes, 1))
        self.centres = (logs.sum(axis=1) / np.maximum((magnitudes > 0).sum(axis=1), 1)).tolist()
        self.logs = np.where(magnitudes > 0, logs - np.array(self.centres)[:, None], _LOG_ZERO)
        some = self.sample.columns[:, :1024]
        self.between = (some + some[:, rng.permutation(some.shape[1])]) / 2

    def rows(self, view: View, most: int = TILE * MAX_TILES) -> Rows:
        span = slice(view.first * TILE, view.first * TILE + min(view.tiles * TILE, most))
        target = self.sample.target[span]
        return Rows(self.sample.columns[:, span], target, view.weights(target, self.sample.weights[span]))

    def tiled(self, array: np.ndarray, mode: str = "wrap") -> np.ndarray:
        """[..., rows] as [tiles, ..., TILE], with room for the most tiles so that every table has one shape."""
        padded = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % TILE)], mode)  # type: ignore[call-overload]
        tiles = np.moveaxis(padded.reshape(*array.shape[:-1], -1, TILE), -2, 0)
        return np.pad(tiles, [(0, MAX_TILES - len(tiles))] + [(0, 0)] * array.ndim)
