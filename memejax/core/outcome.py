"""What an objective returns, and the one order that every algorithm uses: feasibility, then value."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core.checks import is_traced
from memejax.core.missing import unmasked
from memejax.core.pytree import Struct, learned, take

# Up to this length, comparing every pair is one small kernel, and faster than a sort.
_COMPARE_ALL = 32


class Outcome(Struct):
    """The result of one evaluation, for objectives that have more to say than a number.

    Attributes:
        value: The number to optimise.
        constraints: Numbers that must all be <= 0.
        residuals: A vector whose sum of squares the value grows with. It enables Levenberg-Marquardt.
        aux: Anything else. That of the best point is kept.

    Example:
        >>> import memejax as mj
        >>> def above_one(x):
        ...     return mj.Outcome(x[0] ** 2, constraints=[1 - x[0]])
        >>> mj.minimize(above_one, [(-5, 5)], algorithm=mj.DE(), max_evals=2000).x.round(3).tolist()
        [1.0]
    """

    value: Any
    constraints: Any = None
    residuals: Any = None
    aux: Any = None


def real_numbers(name: str, found: object, single: bool = False) -> Any:
    """A part of an outcome as an array, with NaN where it is masked. Raises, saying what came back, if it is none."""
    wanted = "a single real number or an mj.Outcome of one" if single else f"real numbers as its {name}"
    try:
        array = (jnp if is_traced(found) or isinstance(found, jax.Array) else np).asarray(unmasked(found))
    except (TypeError, ValueError):
        array = np.asarray(None)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        shown = f"an array of {found.dtype}" if hasattr(found, "dtype") else f"{found!r:.80} ({type(found).__name__})"
        raise TypeError(f"the objective must return {wanted}, but it returned {shown}")
    if name == "constraints" and array.dtype == bool:
        raise TypeError(
            "a constraint is a number that must be <= 0, but the objective returned True or False. Write "
            "`1 - x[0]` for `x[0] >= 1`, `a - b` for `a <= b`, and `1.0 - holds` for a test that has no measure"
        )
    if single and array.size != 1:
        raise ValueError(
            f"the objective must return {wanted}, but it returned a vector or array of shape {array.shape}. "
            "For residuals r, return mj.Outcome(sum(r**2), residuals=r)"
        )
    return array


def worst() -> float:
    """The value of a point that failed or was never heard. It is finite, so that states stay finite."""
    return float(jnp.finfo(jnp.result_type(float)).max)


class Score(Struct):
    """Outcomes as algorithms see them: finite, and lower is better.

    `violation` is the sum of the broken constraints, or None where the problem has none.

    Example:
        >>> import memejax as mj
        >>> import jax.numpy as jnp
        >>> score = mj.Score(value=jnp.array([1.0, 2.0, 3.0]), violation=jnp.array([0.5, 0.0, 0.0]))
        >>> score.order().tolist()
        [1, 2, 0]
    """

    value: Array = learned("value", "value")
    violation: Array | None = learned("violation", "violation", default=None)

    @classmethod
    def of(cls, value: Array, violation: Array | None) -> "Score":
        """Scores of raw numbers. Anything not finite fails the point."""
        if violation is None:
            return cls(jnp.where(jnp.isfinite(value), value, worst()))
        finite = jnp.isfinite(value) & jnp.isfinite(violation)
        return cls(jnp.where(finite, value, worst()), jnp.where(finite, violation, worst()))

    @classmethod
    def unheard(cls, shape: tuple[int, ...], constrained: bool) -> "Score":
        filled = jnp.full(shape, worst(), float)
        return cls(filled, filled if constrained else None)

    @property
    def failed(self) -> Array:
        return self.value >= worst()

    @property
    def feasible(self) -> Array:
        return ~self.failed if self.violation is None else self.violation <= 0

    def beats(self, other: "Score", on_a_tie: Array | None = None) -> Array:
        """Strictly better, element by element; or as good and not failed, where `on_a_tie` holds."""
        if on_a_tie is not None:
            return self.beats(other) | (on_a_tie & ~other.beats(self) & ~self.failed)
        if self.violation is None or other.violation is None:
            return self.value < other.value
        return jnp.where(self.violation == other.violation, self.value < other.value, self.violation < other.violation)

    def gain_over(self, other: "Score") -> Array:
        """How much better than `other`, in violation while either is infeasible. Negative where worse."""
        gain = other.value - self.value
        if self.violation is not None and other.violation is not None:
            gain = jnp.where(self.violation == other.violation, gain, other.violation - self.violation)
        return jnp.clip(gain, -worst(), worst())

    def size_beside(self, other: "Score") -> Array:
        """The magnitude of what `gain_over` compares."""
        if self.violation is None:
            return jnp.abs(self.value)
        return jnp.where(self.violation == other.violation, jnp.abs(self.value), self.violation)

    def argbest(self, complexity: Array | None = None) -> Array:
        """The index of the best of a vector. Among equals, the least complex, and then the first."""
        if complexity is not None:
            trails = take(self, self.argbest()).beats(self)
            return lax.argmin(jnp.where(trails, np.iinfo(np.int32).max, complexity), 0, np.int32)
        if self.violation is None:
            return lax.argmin(self.value, 0, np.int32)
        return lax.argmin(jnp.where(self.violation == self.violation.min(), self.value, jnp.inf), 0, np.int32)

    def order(self) -> Array:
        """Indices of a vector, best first; equals keep their order."""
        places = jnp.arange(len(self.value), dtype=jnp.int32)
        if len(places) <= _COMPARE_ALL:
            return jnp.where(self.ranks()[:, None] == places[None], places[:, None], 0).sum(axis=0, dtype=jnp.int32)
        keys = [_sortable(leaf) for leaf in (self.violation, self.value) if leaf is not None]
        if len(keys) == 1 and keys[0].dtype == jnp.int32 and len(places) <= 2**16:
            return _order_by_halves(keys[0])
        return lax.sort((*keys, places), num_keys=len(keys))[-1]

    def ranks(self) -> Array:
        """Each one's place in `order`."""
        places = jnp.arange(len(self.value), dtype=jnp.int32)
        if len(places) > _COMPARE_ALL:
            return jnp.zeros_like(places).at[self.order()].set(places, unique_indices=True, mode="promise_in_bounds")
        other = jax.tree.map(lambda leaf: leaf[:, None], self)
        own = jax.tree.map(lambda leaf: leaf[None], self)
        ahead = jnp.where(places[:, None] < places[None], ~own.beats(other), other.beats(own))
        return ahead.sum(axis=0, dtype=jnp.int32)


def _sortable(numbers: Array) -> Array:
    """Integers in the order of these floats. XLA compares them much faster."""
    if not jnp.issubdtype(numbers.dtype, jnp.floating):
        return numbers
    magnitude = lax.bitcast_convert_type(jnp.abs(numbers), np.dtype(f"int{8 * numbers.dtype.itemsize}"))
    return jnp.where(numbers < 0, -magnitude, magnitude)


def _order_by_halves(keys: Array) -> Array:
    """A stable argsort of at most 2**16 int32 keys, by their low halves and then their high ones.

    Each half shares a word with its index, since a CPU sorts one array of integers several times faster than a pair.
    """
    places = jnp.arange(len(keys), dtype=jnp.int32)
    by_low = lax.sort(((keys << 16) ^ np.int32(-(2**31))) | places) & 0xFFFF
    return take(by_low, lax.sort((take(keys, by_low) & ~0xFFFF) | places) & 0xFFFF)
