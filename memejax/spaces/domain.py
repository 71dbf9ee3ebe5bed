"""The coordinates that algorithms search, kept apart from the user's values.

A coordinate is the value, or its logarithm, over the width of its range. So every range is 1 wide. Nothing is
subtracted, which keeps the full precision of an optimum near zero in a wide box.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from memejax.core import random
from memejax.core.checks import is_traced
from memejax.core.pytree import Struct, columns, static
from memejax.spaces.bounds import require_bounds_held, whole_limit
from memejax.spaces.branches import Condition
from memejax.spaces.layout import INTEGER, REAL, UNORDERED, Columns, Layout
from memejax.spaces.space import Space, Values

# Where an infinite range ends, in coordinates. Squares and sums of such numbers stay finite in float32.
_FAR = {np.dtype("float32"): 1e15, np.dtype("float64"): 1e100}


class Domain(Struct):
    """A space as algorithms search it. A point is a vector of `size` coordinates in [`lower`, `upper`].

    Ask it what it can do, with `has_smooth`, `is_continuous` and `supports_arithmetic`, or vary points with `sample`,
    `mutate` and `cross`, which work on any space. The fields that name kinds of variables are for the spaces' own use.

    Attributes:
        lower: The lowest coordinates. A fixed variable has `lower == upper`.
        upper: The highest. An infinite bound is a far, finite one.
        home_lower: The region that first points are drawn from: the bounds, or a range around `x0`.
        home_upper: Its other corner.
        discrete: Which variables are integers, bits or choices. Their coordinates are rounded into values.
        unordered: Which of those are bits or choices.
        has_real: Whether any variable is real; `has_integer` (ordered) and `has_unordered` likewise.
        structures: Each `Space` that is not numbers, such as programs, and the coordinate at which it starts. Its
            coordinates are its values. They count as neither real nor `free`.
        conditions: Which variables count only under one option of a conditional `Choice`.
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
    structures: tuple[tuple[int, Space], ...] = static()
    conditions: tuple[Condition, ...] = static(default=())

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

    @property
    def has_smooth(self) -> bool:
        """Whether any variable can move by as little as one likes. `smooth` says which."""
        return self.has_real

    @property
    def is_continuous(self) -> bool:
        """Whether all of them can."""
        return not self.has_discrete and not self.structures

    @property
    def supports_arithmetic(self) -> bool:
        """Whether sums and multiples of points stand for points, as they do with numbers but not with programs."""
        return not self.structures

    @property
    def is_differentiable(self) -> bool:
        """Whether a gradient could be of use."""
        return self.has_real or any(each.differentiable for _, each in self.structures)

    @property
    def indivisible(self) -> list[range]:
        """The runs of coordinates that mean something only together."""
        return [range(start, start + each.width) for start, each in self.structures]

    @property
    def cells(self) -> ArrayLike:
        """How far apart each variable's neighbouring values are, where that is the same everywhere; else 0."""
        return jnp.where(self.discrete & ~self.log, 1 / self.unit, 0) if self.has_discrete else 0.0

    def cells_at(self, point: Callable[[], Array]) -> ArrayLike:
        """The same near a point, which is worked out only if the spacing depends on it."""
        if not (self.has_discrete and self.has_log):
            return self.cells
        return jnp.where(self.discrete, 1 / self.unit / jnp.where(self.log, self.decode(point()), 1), 0)

    def require_arithmetic(self, user: str) -> None:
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

    def traits(self, layout: Layout | None, group: np.ndarray) -> "Traits":
        """Those of some variables. Without the layout, they may be of any kind that the whole has."""
        structures = tuple((int(group.searchsorted(start)), each) for start, each in self.structures if start in group)
        if layout is None:
            return Traits(self.has_real, self.has_integer, self.has_unordered, structures)
        sorts = layout.sorts[group]
        return Traits(REAL in sorts, INTEGER in sorts, UNORDERED in sorts, structures)

    def subset(self, indices: Values, traits: "Traits") -> "Domain":
        """Some of the variables. An index past the end stands for a fixed variable."""
        vectors = {name: columns(jnp.asarray(vector), indices) for name, vector in _vectors(self).items()}
        vectors["unit"] = jnp.where(indices < self.size, vectors["unit"], 1)
        return self.replace(**vectors, **traits._asdict(), conditions=())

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

    def _with_structures(self, points: Array, key: Array, make: Callable[[Space, Array, slice], Array]) -> Array:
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
        crossover_rate: ArrayLike = 1.0,
        mutation_rate: ArrayLike = 1.0,
    ) -> Array:
        """Rows of children whose numbers are made, completed with variations of their parents' structures."""

        def make(structure: Space, key: Array, columns: slice) -> Array:
            others = None if mates is None else mates[:, columns]
            return structure.vary(key, parents[:, columns], others, crossover_rate, mutation_rate)

        return self._with_structures(children, key, make)

    def mutate(self, key: Array, points: Array, width: ArrayLike) -> Array:
        """A random neighbour of each row, in any space. `width` is a number's usual step, as a share of its range."""
        jump_key, home_key = random.split(key)
        moved = points + width * random.normal(jump_key, points.shape)
        # A narrow Gaussian would never change a rounded variable, so those are redrawn at a matching rate.
        moved = self.redraw_steps(random.split(home_key)[0], home_key, moved, jnp.clip(width, 1 / self.size, 0.5))
        return self.vary_structures(jump_key, self.reflect(moved), points)

    def cross(self, key: Array, points: Array, mates: Array) -> Array:
        """A child of each row and its mate, in any space. Each number comes from either of them."""
        children = jnp.where(random.uniform(key, points.shape) < 0.5, points, mates)
        return self.vary_structures(key, children, points, mates, mutation_rate=0.0)

    def reflect(self, points: Array) -> Array:
        """Points inside the bounds. Clipping would pile them up there."""
        return self.clip(2 * self.clip(points) - points)

    def redraw_steps(self, chance_key: Array, value_key: Array, points: Array, rate: ArrayLike) -> Array:
        """Rows in which each variable that moves only in steps is drawn anew with the chance `rate`."""
        if not self.has_discrete:
            return points
        redrawn = self.discrete[None] & (random.uniform(chance_key, points.shape) < rate)
        return jnp.where(redrawn, self.sample(value_key, len(points)), points)

    def snap(self, points: Array) -> Array:
        """Rows of points such that two with the same values have the same coordinates too."""
        if not self.has_discrete:
            return points
        conditional = np.zeros(self.size, bool)
        for start, stop, _, _ in self.conditions:
            conditional[start:stop] = True
        return jnp.where((self.discrete | conditional)[None], self.encode(self.decode(points)), points)

    def idled(self, values: Array, live: Array) -> Array:
        """Rows of values whose structures, where they are not live, are replaced by ones that cost little."""
        for start, each in self.structures:
            own = values[:, start : start + each.width]
            values = values.at[:, start : start + each.width].set(jnp.where(live[:, None], own, each.cheapest[None]))
        return values

    def complexity(self, points: Values) -> Any:
        """What breaks a tie in score, lowest first: the size of the structures, or None where there are none."""
        sizes = [each.complexity(points[..., start : start + each.width]) for start, each in self.structures]
        sizes = [size for size in sizes if size is not None]
        return sum(sizes) if sizes else None

    def is_simpler(self, points: Array, others: Array) -> Array | None:
        own = self.complexity(points)
        return None if own is None else own < self.complexity(others)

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
        values = jnp.where((points >= own.upper) | (values > own.high_value), own.high_value, values)
        return jnp.asarray(self.at_rest(values))

    def at_rest(self, values: Values) -> Values:
        """Flat values whose unchosen branches hold fixed values, so that equal points are equal rows."""
        if not self.conditions:
            return values
        xp: Any = np if isinstance(values, np.ndarray) else jnp
        places = np.arange(self.size)
        resting = xp.clip(0, self.low_value, self.high_value)
        for start, each in self.structures:
            resting = xp.concatenate([resting[:start], each.cheapest, resting[start + each.width :]])
        for start, stop, selector, option in self.conditions:
            inside = xp.broadcast_to((start <= places) & (places < stop), values.shape)
            unchosen = inside & (values[..., selector, None] != option)
            values = xp.where(unchosen, xp.broadcast_to(resting, values.shape), values)
        return values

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
        moves = self.smooth | _structured(tuple(own for own in self.structures if own[1].differentiable), self.size)
        return jnp.where(_like(moves, derivative), derivative * _like(slope, derivative), 0)


class Traits(NamedTuple):
    """What shapes the code for some variables. Groups with equal traits and sizes can share it."""

    has_real: bool
    has_integer: bool
    has_unordered: bool
    structures: tuple[tuple[int, Space], ...]

    @property
    def can_be_padded(self) -> bool:
        return not self.structures


def _structured(structures: tuple[tuple[int, Space], ...], size: int) -> np.ndarray:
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
        low = xp.where(discrete, xp.ceil(low), low)
        high = xp.where(discrete, xp.floor(high), high)
        if not traced:
            low, high = _round_inward(low, high, dtype)
        anchor = xp.ones_like(low) if start is None else xp.clip(start, low, high)

        def warp(values: Values) -> Any:
            return xp.where(log, xp.log(values), values)

        # Each whole number owns the half unit on either side of it, so the ends are drawn as often as the rest.
        margin = xp.where(discrete & (low < high), 0.5, 0.0)
        lower = warp(low - margin)
        upper = warp(high + margin)
        centre = xp.where(structured, 0.0, warp(anchor))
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
        conditions=layout.conditions,
    )
    return domain, None if start is None else anchor.astype(dtype)


def _round_inward(low: np.ndarray, high: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Bounds that `dtype` holds exactly and that lie inside the given ones; the nearest where none does."""
    near_low = low.astype(dtype)
    near_high = high.astype(dtype)
    inner_low = np.where(near_low < low, np.nextafter(near_low, dtype.type(np.inf)), near_low)
    inner_high = np.where(near_high > high, np.nextafter(near_high, dtype.type(-np.inf)), near_high)
    fits = inner_low <= inner_high
    return np.where(fits, inner_low, near_low).astype(float), np.where(fits, inner_high, near_low).astype(float)
