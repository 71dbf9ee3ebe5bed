"""A user's JAX function as a trace, with its derivatives.

The function is traced afresh for each problem. The arrays that it reads become inputs, and the rest is compared by
content. So a changed global gives the new answer, and a new lambda with the same body compiles nothing.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import random
from memejax.core.fingerprint import Fingerprint
from memejax.core.layout import Layout
from memejax.core.outcome import Outcome, require_numbers

_CANNOT_TRACE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


def standardise(returned: Any, xp: Any = jnp) -> Outcome:
    """What an objective returned, as an outcome of a float and flat float vectors."""
    outcome = returned if isinstance(returned, Outcome) else Outcome(returned)
    require_numbers("value", outcome.value, single=True)

    def flatten(name: str, numbers: Any) -> Array | None:
        pieces = numbers if isinstance(numbers, list | tuple) else [] if numbers is None else [numbers]
        for piece in pieces:
            require_numbers(name, piece)
        flat = [xp.ravel(xp.asarray(piece, float)) for piece in pieces]
        return xp.concatenate(flat) if sum(piece.size for piece in flat) else None

    value = xp.asarray(outcome.value, float).reshape(())
    return Outcome(
        value, flatten("constraints", outcome.constraints), flatten("residuals", outcome.residuals), outcome.aux
    )


def violation_of(outcome: Outcome) -> Array | None:
    return None if outcome.constraints is None else jnp.maximum(outcome.constraints, 0).sum(axis=-1)


class Modes(NamedTuple):
    """How each derivative is taken: `jax.jacrev`, `jax.jacfwd`, or None where JAX cannot."""

    gradient: Any = None
    jacobian: Any = None


class Objective:
    """A traced objective of flat values. Two are equal when they compute the same from their inputs."""

    def __init__(self, closed: Any, outputs: Outcome) -> None:
        # The constants are passed back as inputs, and must not be kept alive in here.
        self._jaxpr = closed.jaxpr.replace(constvars=[], invars=[*closed.jaxpr.constvars, *closed.jaxpr.invars])
        self._structure: Any = jax.tree.structure(outputs)
        self.outputs = outputs
        fingerprint = Fingerprint()
        fingerprint.add_jaxpr(closed)
        self.has_loops = fingerprint.has_loops
        if fingerprint.has_custom_rules:
            fingerprint.add(self._trace_derivatives()[1])
        self._identity = (self._structure, *fingerprint.items)
        self._hash = hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Objective) and self._identity == other._identity)

    def __call__(self, inputs: tuple[Array, ...], values: Array, words: Array) -> Outcome:
        """The outcome at one point. `words` are the data of the key for a noisy objective."""
        return self._structure.unflatten(jax.core.eval_jaxpr(self._jaxpr, (), *inputs, values, words))

    def gradient(self, mode: Any, sign: float, inputs: Any, values: Array, words: Array) -> tuple[Array, Outcome]:
        """The gradient of what decides a point's order: its violation if it has any, else its signed value."""

        def deciding(values: Array) -> tuple[Array, Outcome]:
            outcome = self(inputs, values, words)
            violation = violation_of(outcome)
            value = sign * outcome.value
            return value if violation is None else jnp.where(violation > 0, violation, value), outcome

        return (jax.grad if mode is jax.jacrev else mode)(deciding, has_aux=True)(values)

    def jacobian(self, mode: Any, inputs: Any, values: Array, words: Array) -> tuple[Array, Outcome]:
        def residuals(values: Array) -> tuple[Array, Outcome]:
            outcome = self(inputs, values, words)
            return outcome.residuals, outcome

        return mode(residuals, has_aux=True)(values)

    def _trace_derivatives(self) -> tuple[Modes, list[Any]]:
        *inputs, values, words = (
            jax.ShapeDtypeStruct(variable.aval.shape, variable.aval.dtype, weak_type=variable.aval.weak_type)
            for variable in self._jaxpr.invars
        )
        traces = []

        def first_that_works(derivative: Callable[..., Any], *modes: Any) -> Any:
            for mode in modes:
                try:
                    traces.append(jax.make_jaxpr(functools.partial(derivative, mode))(inputs, values, words))
                except (ValueError, TypeError, NotImplementedError):  # while loops, callbacks, one-sided rules
                    continue
                # Forward mode through a rule that is only for reverse mode traces, and fails when compiled.
                if "custom_lin" not in str(traces[-1].jaxpr) if mode is jax.jacfwd else True:
                    return mode
            return None

        gradient = first_that_works(lambda mode, *rest: self.gradient(mode, 1.0, *rest), jax.jacrev, jax.jacfwd)
        if self.outputs.residuals is None:
            return Modes(gradient), traces
        return Modes(gradient, first_that_works(self.jacobian, jax.jacfwd, jax.jacrev)), traces


@functools.lru_cache(maxsize=256)
def derivative_modes(objective: Objective) -> Modes:
    return objective._trace_derivatives()[0]


@functools.lru_cache(maxsize=256)
def _interned(objective: Objective) -> Objective:
    """The first of equal objectives, so that each later comparison in `jit` is by identity."""
    return objective


def trace(fun: Callable[..., Any], layout: Layout, args: tuple[Any, ...], noisy: bool) -> tuple[Objective, tuple]:
    """Trace `fun`, and return it with the arrays that it reads."""
    for part in layout.parts:
        if part.options is not None and part.options.table is None:
            raise TypeError(f"JAX cannot choose among {part.options}. Use numbers as options, or pass jit=False")
    structure: Any
    leaves, structure = jax.tree.flatten(args)

    def attempt(number_types: tuple[type, ...]) -> tuple[Objective, tuple]:
        places = [index for index, leaf in enumerate(leaves) if _is_numeric(leaf, number_types)]

        def call(numeric: list[Array], values: Array, words: Array) -> Outcome:
            replaced = dict(zip(places, numeric, strict=True))
            arguments = structure.unflatten([replaced.get(index, leaf) for index, leaf in enumerate(leaves)])
            key = (random.from_words(words),) if noisy else ()
            return standardise(fun(layout.unravel(values), *key, *arguments))

        numeric = [leaves[index] for index in places]
        values = jax.ShapeDtypeStruct((sum(part.size for part in layout.parts),), jnp.result_type(float))
        words = jax.ShapeDtypeStruct((2,), np.uint32)
        closed, outputs = jax.make_jaxpr(call, return_shape=True)(numeric, values, words)
        return _interned(Objective(closed, outputs)), (*closed.consts, *numeric)

    # Python numbers in `args` are traced, so that new ones compile nothing, unless they are sizes or switches.
    attempts = [(float, int), (float,), ()] if any(type(leaf) in (float, int) for leaf in leaves) else [()]
    for number_types in attempts[:-1]:
        try:
            return attempt(number_types)
        except (TypeError, IndexError, ValueError):
            continue
    try:
        return attempt(())
    except (TypeError, ValueError, AttributeError) as error:
        if not _is_about_tracing(error):
            raise
        raise TypeError(
            f"JAX cannot trace the objective ({type(error).__name__}). Write it with jax.numpy and without Python "
            "branches on its input, or pass jit=False to call it as plain Python"
        ) from error


def _is_numeric(leaf: Any, number_types: tuple[type, ...]) -> bool:
    is_numpy = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc"
    return is_numpy or isinstance(leaf, jax.Array) or type(leaf) in number_types


def _is_about_tracing(error: BaseException | None) -> bool:
    """Libraries wrap JAX's errors in their own, or fail on a tracer without asking JAX."""
    if error is None:
        return False
    mentions = any(word in str(error) for word in ("Tracer", "JAX arrays are immutable"))
    return isinstance(error, _CANNOT_TRACE) or mentions or _is_about_tracing(error.__cause__ or error.__context__)
