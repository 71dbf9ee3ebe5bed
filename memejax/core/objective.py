"""A user's JAX function as a trace, with its derivatives.

The function is traced afresh for each problem. The arrays and numbers that it reads become inputs, and the rest is
compared by content. So a changed global gives the new answer, and a new lambda with the same body compiles nothing.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import random
from memejax.core.compiled import MOST_SEARCHES
from memejax.core.fingerprint import Fingerprint
from memejax.core.literals import without_literals
from memejax.core.missing import unmasked
from memejax.core.outcome import Outcome, real_numbers
from memejax.core.precision import full_matmul_precision, narrowed
from memejax.spaces.layout import Layout

_CANNOT_TRACE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
# Sums of Python integers up to this size are safe in 32 bits.
_SMALL_INTEGER = 2**16


def standardise(returned: object, xp: ModuleType = jnp) -> Outcome:
    """What an objective returned, as an outcome of a float and flat float vectors."""
    outcome = returned if isinstance(returned, Outcome) else Outcome(returned)

    def flatten(name: str, numbers: object) -> Array | None:
        pieces = [] if numbers is None else _pieces(numbers)
        flat = [xp.ravel(xp.asarray(real_numbers(name, piece), float)) for piece in pieces]
        return xp.concatenate(flat) if sum(piece.size for piece in flat) else None

    value = xp.asarray(real_numbers("value", outcome.value, single=True), float).reshape(())
    return Outcome(
        value, flatten("constraints", outcome.constraints), flatten("residuals", outcome.residuals), outcome.aux
    )


def _pieces(numbers: object) -> list[Any]:
    """The entries of nested lists, each with its own dtype still."""
    if isinstance(numbers, list | tuple):
        return [piece for entry in numbers for piece in _pieces(entry)]
    return [numbers]


def as_args(fun: Callable[..., Any], args: object, noisy: bool) -> tuple[Any, ...]:
    """A tuple is the arguments, and so is a list if `fun` takes that many. Anything else is the only argument."""
    if isinstance(args, tuple):
        return args
    if not isinstance(args, list):
        return (args,)
    # A function written in C may have no signature.
    with contextlib.suppress(ValueError):
        try:
            inspect.signature(fun).bind(*[None] * (1 + noisy), *args)
        except TypeError:
            return (args,)
    return tuple(args)


def violation_of(outcome: Outcome) -> Array | None:
    return None if outcome.constraints is None else jnp.maximum(outcome.constraints, 0).sum(axis=-1)


class Modes(NamedTuple):
    """How each derivative is taken: `jax.jacrev`, `jax.jacfwd`, or None where JAX cannot."""

    gradient: Any = None
    jacobian: Any = None


class Objective:
    """A traced objective of flat values. Two are equal when they compute the same from their inputs.

    Attributes:
        value_dtype: The float type that the function gave its value in, which may be coarser than the search's.
    """

    def __init__(self, closed: Any, outputs: Outcome, value_dtype: np.dtype) -> None:
        # The constants are passed back as inputs, and must not be kept alive in here.
        self._jaxpr = closed.jaxpr.replace(constvars=[], invars=[*closed.jaxpr.constvars, *closed.jaxpr.invars])
        self._structure: Any = jax.tree.structure(outputs)
        self.outputs = outputs
        self.value_dtype = value_dtype
        fingerprint = Fingerprint()
        fingerprint.add_jaxpr(closed)
        self.has_loops = fingerprint.has_loops
        self.has_float32 = fingerprint.has_float32
        self.has_callbacks = fingerprint.has_callbacks
        self.multiplies_integers = fingerprint.multiplies_integers
        if fingerprint.has_custom_rules:
            fingerprint.add(self._trace_derivatives()[1])
        self._identity = (self._structure, value_dtype, *fingerprint.items)
        self._hash = hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Objective) and self._identity == other._identity)

    def __call__(self, inputs: tuple[Array, ...], values: Array, words: Array) -> Outcome:
        """The outcome at one point. `words` are the data of the key for a noisy objective."""
        return self._structure.unflatten(jax.core.eval_jaxpr(self._jaxpr, (), *inputs, values, words))

    def gradient(
        self, mode: Callable[..., Any], sign: float, inputs: tuple[Array, ...], values: Array, words: Array
    ) -> tuple[Array, Outcome]:
        """The gradient of what decides a point's order: its violation if it has any, else its signed value."""

        def deciding(values: Array) -> tuple[Array, Outcome]:
            outcome = self(inputs, values, words)
            violation = violation_of(outcome)
            value = sign * outcome.value
            return value if violation is None else jnp.where(violation > 0, violation, value), outcome

        return (jax.grad if mode is jax.jacrev else mode)(deciding, has_aux=True)(values)

    def jacobian(
        self, mode: Callable[..., Any], inputs: tuple[Array, ...], values: Array, words: Array
    ) -> tuple[Array, Outcome]:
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

        def first_that_works(derivative: Callable[..., Any], *modes: object) -> Any:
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


@functools.lru_cache(maxsize=MOST_SEARCHES)
def derivative_modes(objective: Objective) -> Modes:
    return objective._trace_derivatives()[0]


@functools.lru_cache(maxsize=MOST_SEARCHES)
def _interned(objective: Objective) -> Objective:
    """The first of equal objectives, so that each later comparison in `jit` is by identity."""
    return objective


def trace(fun: Callable[..., Any], layout: Layout, args: tuple[Any, ...], noisy: bool) -> tuple[Objective, tuple]:
    """Trace `fun`, and return it with the arrays that it reads."""
    layout.require_traceable()
    args = jax.tree.map(unmasked, args)

    # Python numbers in `args` are traced, so that even a new index or count compiles nothing. Those that are sizes or
    # switches cannot be, and nor can integers that might overflow where Python's would not.
    types = {_number_type(leaf) for leaf in jax.tree.leaves(args) if _is_traceable(leaf, (int, float))}
    if int in types:
        with contextlib.suppress(TypeError, IndexError, ValueError):
            objective, inputs = _trace_with((int, float), fun, layout, args, noisy)
            if not objective.multiplies_integers:
                return objective, inputs
    if float in types:
        with contextlib.suppress(TypeError, IndexError, ValueError):
            return _trace_with((float,), fun, layout, args, noisy)
    try:
        return _trace_with((), fun, layout, args, noisy)
    except (TypeError, ValueError, AttributeError) as error:
        if not _is_about_tracing(error):
            raise
        raise TypeError(
            f"JAX cannot trace the objective ({type(error).__name__}). Write it with jax.numpy and without Python "
            "branches on its input, or pass jit=False to call it as plain Python"
        ) from error


def _trace_with(
    number_types: tuple[type, ...], fun: Callable[..., Any], layout: Layout, args: tuple[Any, ...], noisy: bool
) -> tuple[Objective, tuple]:
    """Trace with the arrays in `args`, and their Python numbers of these types, as inputs."""
    structure: Any
    leaves, structure = jax.tree.flatten(args)
    traced = {index: narrowed("args", leaf) for index, leaf in enumerate(leaves) if _is_traceable(leaf, number_types)}
    value_dtype = jnp.result_type(float)

    def call(numeric: list[Array], values: Array, words: Array) -> Outcome:
        replaced = dict(zip(traced, numeric, strict=True))
        arguments = structure.unflatten([replaced.get(index, leaf) for index, leaf in enumerate(leaves)])
        key = (random.from_words(words),) if noisy else ()

        def at(point: object) -> Outcome:
            nonlocal value_dtype
            returned = fun(point, *key, *arguments)
            value = returned.value if isinstance(returned, Outcome) else returned
            if isinstance(value, jax.Array) and value.dtype == np.float32:
                value_dtype = value.dtype
            return standardise(returned)

        return layout.call(at, values)

    values = jax.ShapeDtypeStruct((layout.size,), jnp.result_type(float))
    words = jax.ShapeDtypeStruct((2,), np.uint32)
    with full_matmul_precision():
        closed, outputs = jax.make_jaxpr(call, return_shape=True)(list(traced.values()), values, words)
        closed, numbers = without_literals(closed)
        return _interned(Objective(closed, outputs, value_dtype)), (*closed.consts, *numbers, *traced.values())


def _number_type(leaf: object) -> type:
    """One of NumPy's integers is also wider than 32 bits when the function is called directly."""
    return int if isinstance(leaf, np.integer) else type(leaf)


def _is_traceable(leaf: Any, number_types: tuple[type, ...]) -> bool:
    if _number_type(leaf) is int:
        return int in number_types and abs(leaf) <= _SMALL_INTEGER
    if type(leaf) is float:
        return float in number_types
    is_numpy = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc"
    return is_numpy or isinstance(leaf, jax.Array)


def _is_about_tracing(error: BaseException | None) -> bool:
    """Libraries wrap JAX's errors in their own, or fail on a tracer without asking JAX."""
    if error is None:
        return False
    mentions = any(word in str(error) for word in ("Tracer", "JAX arrays are immutable"))
    return isinstance(error, _CANNOT_TRACE) or mentions or _is_about_tracing(error.__cause__ or error.__context__)
