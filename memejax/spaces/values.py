"""Questions about flat values, answered in NumPy on the host. The domain must be in NumPy too."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from memejax.core.checks import is_traced, namespace
from memejax.spaces.domain import Domain
from memejax.spaces.layout import Layout
from memejax.spaces.space import Values

_MOST_COUNTED = 2**60


class Scales(NamedTuple):
    """Turns coordinates into values and back, with no rounding or clipping, so that nothing is lost. JAX works too.

    The fields are [..., variables], and their leading axes lead the arrays that are converted.
    """

    unit: Values
    log: Values

    @classmethod
    def of(cls, domain: Domain) -> "Scales":
        scales = cls(domain.unit, domain.log)
        return scales if is_traced(scales) else cls(*map(np.asarray, scales))

    def _like(self, array: Values) -> "Scales":
        shape = (*self.unit.shape[:-1], *[1] * (array.ndim - self.unit.ndim), -1)
        return Scales(self.unit.reshape(shape), self.log.reshape(shape))

    def subset(self, indices: Values) -> "Scales":
        """Those of some variables. An index past the end is padding."""
        xp = namespace(self, indices)
        last = self.unit.shape[-1] - 1
        return Scales(*(xp.take_along_axis(own, xp.minimum(indices, last), axis=-1) for own in self._like(indices)))

    def to_values(self, array: Values, is_length: bool) -> Values:
        """A length on a log scale stays a length in the logarithm."""
        xp = namespace(self, array)
        unit, log = self._like(array)
        return array * unit if is_length else xp.where(log, xp.exp(xp.where(log, array * unit, 0)), array * unit)

    def to_coordinates(self, array: Values, is_length: bool) -> Values:
        xp = namespace(self, array)
        unit, log = self._like(array)
        return (array if is_length else xp.where(log, xp.log(xp.where(log, array, 1)), array)) / unit


def spans(domain: Domain, values: np.ndarray) -> np.ndarray:
    """How much each value changes, near these values, for a step as long as its range."""
    return np.asarray(domain.unit, float) * np.where(domain.log, np.abs(values), 1)


def whole_moves(domain: Domain, moves: np.ndarray) -> np.ndarray:
    """The lengths of moves, made long enough to change a variable that moves in steps."""
    return np.where(domain.discrete, np.maximum(np.round(moves), 1), moves)


def nearest(domain: Domain, values: np.ndarray) -> np.ndarray:
    """The nearest points of the space."""
    whole = np.where(domain.discrete, np.round(values), values)
    return np.asarray(domain.at_rest(np.clip(whole, domain.low_value, domain.high_value)))


def require_inside(domain: Domain, layout: Layout, values: np.ndarray) -> None:
    low = domain.low_value
    high = domain.high_value
    wrong = ~((low <= values) & (values <= high)) | (domain.discrete & (values != np.round(values)))
    if wrong.any():
        at = int(wrong.argmax())
        kind = "a whole number" if domain.discrete[at] else "a number"
        raise ValueError(f"{layout.name(at)} is {values[at]:g}, not {kind} in [{low[at]:g}, {high[at]:g}]")


def coordinates(domain: Domain, values: np.ndarray) -> np.ndarray:
    """In float64, whatever JAX's precision is, and neither clipped nor rounded."""
    return np.asarray(Scales.of(domain).to_coordinates(np.asarray(values, float), is_length=False))


def apart(domain: Domain, values: np.ndarray, others: np.ndarray, distance: float) -> np.ndarray:
    """Which rows of `others` differ from a point by more than `distance` of a range, or in a discrete variable."""
    far = np.abs(coordinates(domain, others) - coordinates(domain, values)) > distance
    far = np.where(domain.discrete, others != values, far)
    for start, space in domain.structures:
        own = slice(start, start + space.width)
        distances = jax.vmap(space.distance, (None, 0))(space.unravel(values[own]), space.unravel(others[:, own]))
        far[:, own] = np.asarray(distances)[:, None] > distance
    return far.any(axis=1)


def can_repeat(domain: Domain) -> bool:
    """Whether a search is likely to ask for a point twice. With a free real variable it hardly ever does."""
    return not domain.is_continuous and not domain.smooth.any()


def count_points(domain: Domain) -> float:
    """How many points there are. It is infinite with reals or programs, or beyond 2**60."""
    if domain.structures or domain.smooth.any():
        return math.inf
    counts = [int(size) for size in domain.high_value - domain.low_value + 1]
    # Inner choices first: a selector takes the sum of its branches' counts, and their variables then count as 1.
    for selector in sorted({condition.selector for condition in domain.conditions}, reverse=True):
        spans = [slice(each.start, each.stop) for each in domain.conditions if each.selector == selector]
        counts[selector] = sum(math.prod(counts[span]) for span in spans)
        for span in spans:
            counts[span] = [1] * (span.stop - span.start)
    return math.inf if sum(map(math.log2, counts)) > math.log2(_MOST_COUNTED) else math.prod(counts)


def every_point(domain: Domain) -> Iterator[np.ndarray]:
    """Each point of a finite space, once."""
    low = np.asarray(domain.low_value)
    values = low.copy()
    while True:
        yield np.array(domain.at_rest(values))
        can_rise = values < np.asarray(domain.high_value)
        for start, stop, selector, option in domain.conditions:
            can_rise[start:stop] &= values[selector] == option
        if not can_rise.any():
            return
        last = np.flatnonzero(can_rise)[-1]
        values[last] += 1
        values[last + 1 :] = low[last + 1 :]
