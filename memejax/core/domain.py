"""The coordinates that algorithms search, kept apart from the user's values.

A coordinate is the value, or its logarithm, over the width of its range. So every range is 1 wide. Nothing is
subtracted, which keeps the full precision of an optimum near zero in a wide box.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import random
from memejax.core.bounds import require_bounds_held, whole_limit
from memejax.core.checks import is_traced
from memejax.core.layout import Columns, Layout
from memejax.core.pytree import Struct, columns, static
from memejax.core.structure import Structure

# Where an infinite range ends, in coordinates. Squares and sums of such numbers stay finite in float32.
_FAR = {np.dtype("float32"): 1e15, np.dtype("float64"): 1e100}


class Domain(Struct):
    """A box of coordinates, one for each variable. A point is a float vector in [`lower`, `upper`].

    Attributes:
        lower: The lowest coordinates. A fixed variable has `lower == upper`.
        upper: The highest. An infinite bound is a far, finite one.
        home_lower: The region that first points are drawn from: the bounds, or a range around `x0`.
        home_upper: Its other corner.
        discrete: Which variables are integers, bits or choices. Their coordinates are rounded into values.
        unordered: Which of those are bits or choices.
        has_real: Whether any variable is real; `has_integer` (ordered) and `has_unordered` likewise.
        structures: Each part of the space that is not numbers, such as programs, and the coordinate at which it
            starts. Its coordinates are its values. They count as neither real nor `free`.
    """

    lower: Array
    upper: Array
    home_lower: Array
    home_upper: Array
    discrete: Array
    unordered: Array
    log: Array
    unit: Array
    low_value: Array
    high_value: Array
    has_real: bool = static()
    has_integer: bool = static()
    has_unordered: bool = static()
    has_log: bool = static()
    structures: tuple[tuple[int, Structure], ...] = static()

    @property
    def size(self) -> int:
        return self.lower.shape[-1]

    @property
    def has_discrete(self) -> bool:
        return self.has_integer or self.has_unordered

    @property
    def free(self) -> Array:
        """Which numbers can change at all."""
        free = self.low_value < self.high_value
        return free & ~_structured(self.structures, self.size) if self.structures else free

    @property
    def has_numbers(self) -> bool:
        return self.has_real or self.has_discrete

    def require_arithmetic(self, user: str) -> None:
        """Raise unless sums and multiples of points stand for points, as they do with numbers but not with programs."""
        if self.structures:
            raise ValueError(
                f"{user} searches only numbers, and not {type(self.structures[0][1]).__name__}. Use mj.GA or "
                "mj.Hopping, or for programs mj.PIPE. An algorithm of your own may set `searches_any_space = True`"
            )

    def middle(self, points: Array) -> Array:
        """A point that stands for some rows, of which the first is the best."""
        return points[0] if self.structures else jnp.quantile(points, 0.5, axis=0, method="lower")

    @property
    def smooth(self) -> Array:
        """Which variables are real and free."""
        return self.free & ~self.discrete

    def subset(self, indices: Any, **traits: Any) -> "Domain":
        """Some of the variables, with these static fields. An index past the end stands for a fixed variable."""
        vectors = {name: columns(jnp.asarray(vector), indices) for name, vector in _vectors(self).items()}
        return self.replace(**vectors | {"unit": jnp.where(indices < self.size, vectors["unit"], 1)} | traits)

    def clip(self, points: Array) -> Array:
        return jnp.clip(points, _like(self.lower, points), _like(self.upper, points))

    def sample(self, key: Array, count: int) -> Array:
        """`count` points, with their numbers uniform in the home region."""
        shares = random.uniform(key, (count, self.size))
        points = self.clip(self.home_lower[None] + shares * (self.home_upper - self.home_lower)[None])
        return self._with_structures(points, key, lambda structure, key, columns: structure.draw(key, count))

    def random_values(self, words: Array, count: int) -> Array:
        """The flat values of `count` sampled points, from the two words of a key."""
        return self.decode(self.sample(random.from_words(words), count))

    def _with_structures(self, points: Array, key: Array, make: Callable[[Structure, Array, slice], Array]) -> Array:
        for index, (start, structure) in enumerate(self.structures):
            columns = slice(start, start + structure.width)
            own = make(structure, random.split(key, 8 + len(self.structures))[8 + index], columns)
            points = jnp.concatenate([points[:, :start], own, points[:, columns.stop :]], axis=1)
        return points

    def vary_structures(
        self,
        key: Array,
        children: Array,
        parents: Array,
        mates: Array | None = None,
        crossover_rate: Any = 1.0,
        mutation_rate: Any = 1.0,
    ) -> Array:
        """Rows of children whose numbers are made, completed with variations of their parents' structures."""

        def make(structure: Structure, key: Array, columns: slice) -> Array:
            others = None if mates is None else mates[:, columns]
            return structure.vary(key, parents[:, columns], others, crossover_rate, mutation_rate)

        return self._with_structures(children, key, make)

    def idled(self, values: Array, live: Array) -> Array:
        """Rows of values whose structures, where they are not live, are replaced by ones that cost little."""
        for start, each in self.structures:
            own = values[:, start : start + each.width]
            values = values.at[:, start : start + each.width].set(jnp.where(live[:, None], own, each.cheapest[None]))
        return values

    def complexity(self, points: Any) -> Any:
        """What breaks a tie in score, lowest first: the size of the structures, or None where there are none."""
        sizes = [each.complexity(points[..., start : start + each.width]) for start, each in self.structures]
        return sum(sizes) if sizes else None

    def is_simpler(self, points: Array, others: Array) -> Array | None:
        return self.complexity(points) < self.complexity(others) if self.structures else None

    def decode(self, points: Array) -> Array:
        """The flat values of points. They are always inside the user's bounds, and reach them exactly."""
        if not self.has_numbers:
            return points
        own = _rows_like(self, points)
        values = points * own.unit
        if self.has_log:
            values = jnp.where(own.log, jnp.exp(jnp.where(own.log, values, 0)), values)
        if self.has_discrete:
            values = jnp.where(own.discrete, jnp.round(values), values)
        # Written so that a NaN coordinate becomes a bound too.
        values = jnp.where((points > own.lower) & (values > own.low_value), values, own.low_value)
        return jnp.where((points >= own.upper) | (values > own.high_value), own.high_value, values)

    def encode(self, values: Array) -> Array:
        """The coordinates of flat values, clipped to the bounds."""
        own = _rows_like(self, values)
        values = jnp.clip(values, own.low_value, own.high_value)
        if self.has_log:
            values = jnp.where(own.log, jnp.log(jnp.where(own.log, values, 1)), values)
        return self.clip(values / own.unit)

    def pull_back(self, values: Array, derivative: Array) -> Array:
        """A derivative in one point's values as one in its coordinates. It is 0 where they cannot move smoothly."""
        slope = jnp.where(self.log, values * self.unit, self.unit) if self.has_log else self.unit
        moves = self.smooth | _structured(self.structures, self.size)
        return jnp.where(_like(moves, derivative), derivative * _like(slope, derivative), 0)


def _structured(structures: tuple[tuple[int, Structure], ...], size: int) -> np.ndarray:
    mask = np.zeros(size, bool)
    for start, structure in structures:
        mask[start : start + structure.width] = True
    return mask


def _like(vector: Array, points: Array) -> Array:
    return jnp.broadcast_to(vector, points.shape)


def _vectors(domain: Domain) -> dict[str, Any]:
    return {name: value for name, value in vars(domain).items() if not isinstance(value, bool | tuple)}


def _rows_like(domain: Domain, points: Array) -> Domain:
    return domain.replace(**{name: _like(vector, points) for name, vector in _vectors(domain).items()})


def build_domain(layout: Layout, known: Columns, start: Any) -> tuple[Domain, Any]:
    """The domain of a space in JAX's current precision, and `start`, the flat values of `x0`, in it too."""
    dtype = np.dtype(jnp.result_type(float))
    traced = is_traced(known, start)
    require_bounds_held(layout, known, start, dtype)
    xp: Any = jnp if traced else np
    low, high, log, discrete, unordered = known
    structured = _structured(layout.structures, len(log))
    with np.errstate(all="ignore"):
        low, high = xp.where(discrete, xp.ceil(low), low), xp.where(discrete, xp.floor(high), high)
        if not traced:
            low, high = _round_inward(low, high, dtype)
        anchor = xp.ones_like(low) if start is None else xp.clip(start, low, high)

        def warp(values: Any) -> Any:
            return xp.where(log, xp.log(values), values)

        # Each whole number owns the half unit on either side of it, so the ends are drawn as often as the rest.
        margin = xp.where(discrete & (low < high), 0.5, 0.0)
        lower, upper, centre = warp(low - margin), warp(high + margin), xp.where(structured, 0.0, warp(anchor))
        largest = float(np.finfo(dtype).max)
        bounded = upper - lower < largest / 4
        guess = xp.where(log | (centre == 0), 1.0, xp.maximum(xp.abs(centre), xp.where(discrete, 4.0, 0.0)))
        unit = xp.where(bounded, xp.where(upper > lower, upper - lower, guess), guess)
        reach = xp.minimum(_FAR[dtype], xp.where(log, np.log(largest) - 1, largest / 4) / unit)
        lower, upper = (xp.where(bounded, end / unit, xp.clip(end / unit, -reach, reach)) for end in (lower, upper))
        home_lower = xp.where(bounded, lower, xp.maximum(lower, centre / unit - 1))
        home_upper = xp.where(bounded, upper, xp.minimum(upper, centre / unit + 1))
        far_low, far_high = (xp.where(log, xp.exp(end * unit), end * unit) for end in (lower, upper))
        low = xp.where(bounded, low, xp.maximum(low, xp.where(discrete, -whole_limit(dtype), far_low)))
        high = xp.where(bounded, high, xp.minimum(high, xp.where(discrete, whole_limit(dtype), far_high)))
    floats = {"lower": lower, "upper": upper, "home_lower": home_lower, "home_upper": home_upper, "unit": unit}
    floats |= {"low_value": low, "high_value": high}
    domain = Domain(
        **{name: vector.astype(dtype) for name, vector in floats.items()},
        **{"discrete": discrete, "unordered": unordered, "log": log},  # type: ignore[arg-type]
        has_real=bool((~discrete & ~structured).any()),
        has_integer=bool((discrete & ~unordered).any()),
        has_unordered=bool(unordered.any()),
        has_log=bool(log.any()),
        structures=layout.structures,
    )
    return domain, None if start is None else anchor.astype(dtype)


def _round_inward(low: np.ndarray, high: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Bounds that `dtype` holds exactly and that lie inside the given ones; the nearest where none does."""
    near_low, near_high = low.astype(dtype), high.astype(dtype)
    inner_low = np.where(near_low < low, np.nextafter(near_low, dtype.type(np.inf)), near_low)
    inner_high = np.where(near_high > high, np.nextafter(near_high, dtype.type(-np.inf)), near_high)
    fits = inner_low <= inner_high
    return np.where(fits, inner_low, near_low).astype(float), np.where(fits, inner_high, near_low).astype(float)
