"""Formulas in a normal form: a sum of terms, each a coefficient times powers of variables, brackets and calls.

Every term is a power law whose exponents can be fitted like any constant. So the search need only find the few
sums and functions of a formula, and least squares finds the rest.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import NamedTuple, cast

import jax
import numpy as np
from jax import Array

from memejax.core.mesh import float64
from memejax.programs import Primitive

# The built-in functions that NumPy has under the same name.
_IN_NUMPY = frozenset(("exp", "log", "sin", "cos", "tan", "asin", "acos", "atan", "tanh", "abs", "cbrt", "pow"))

# What Python and NumPy raise on the numbers of a hopeless formula.
NUMERIC_ERRORS = (ArithmeticError, ValueError, np.linalg.LinAlgError)
# Added to a divisor that may be 0.
TINY = 1e-300

# Whole powers under this are computed by multiplication.
_MAX_WHOLE_POWER = 64
# The complexity that a function gains for each function around it.
_NESTING_PENALTY = 3


class Call(NamedTuple):
    """A function of some sums. With no function it is one sum in brackets."""

    function: Primitive | None
    arguments: "tuple[Sum, ...]"

    @property
    def name(self) -> str:
        return "" if self.function is None else self.function.name


class Factor(NamedTuple):
    """A power of a column, given by its number, or of a call. A number that is `free` is fitted."""

    base: int | Call
    power: float = 1.0
    free: bool = False


class Term(NamedTuple):
    """A coefficient times some factors. The coefficient is fitted if it is `free`."""

    coefficient: float
    factors: tuple[Factor, ...] = ()
    free: bool = True


Sum = tuple[Term, ...]
Product = tuple[Factor, ...]
# The way down to a sum: at each step a term, one of its factors, and an argument of that.
Path = tuple[tuple[int, int, int], ...]
# A formula without the values of its free numbers, as nested tuples.
Shape = tuple[object, ...]


def bracket(terms: Sum, power: float = 1.0, free: bool = False) -> Factor:
    """A power of a sum."""
    return Factor(Call(None, (terms,)), power, free)


def applied(function: Primitive, *arguments: Sum, power: float = 1.0) -> Factor:
    """A power of a call."""
    return Factor(Call(function, arguments), power)


def apply[Values: (np.ndarray, Array)](
    function: Primitive | None, arguments: Sequence[Values], xp: ModuleType = np
) -> Values:
    """A function of columns. `xp` is `numpy`, which computes in float64, or `jax.numpy`."""
    if function is None:
        return arguments[0]
    if xp is not np:
        return xp.vectorize(function.function)(*arguments)
    if function.is_built_in and function.name in _IN_NUMPY:
        return getattr(np, function.name)(*arguments)
    with float64():
        return xp.asarray(jax.vmap(function.function)(*np.broadcast_arrays(*arguments)), float)


def product_of[Values: (np.ndarray, Array)](factors: Product, columns: Values, xp: ModuleType = np) -> Values:
    """The values of a product on [variables, rows]."""
    result = None
    for base, power, _ in factors:
        if isinstance(base, Call):
            value = apply(base.function, [evaluate(argument, columns, xp) for argument in base.arguments], xp)
        else:
            value = columns[base]
        if power != 1:
            value = value ** (int(power) if power % 1 == 0 and abs(power) < _MAX_WHOLE_POWER else power)
        result = value if result is None else result * value
    return xp.ones(columns.shape[1:], columns.dtype) if result is None else result


def values_of(base: int | Call, columns: np.ndarray) -> np.ndarray:
    """The values of one column or call on [variables, rows]."""
    return product_of((Factor(base),), columns)


def evaluate[Values: (np.ndarray, Array)](formula: Sum, columns: Values, xp: ModuleType = np) -> Values:
    """The values on [variables, rows]."""
    terms: list[Values] = [term.coefficient * product_of(term.factors, columns, xp) for term in formula]
    return functools.reduce(operator.add, terms)


def calls(formula: Sum) -> Iterator[Factor]:
    """Every factor that is a call or a bracket, at any depth."""
    for term in formula:
        for factor in term.factors:
            if isinstance(factor.base, Call):
                yield factor
                for argument in factor.base.arguments:
                    yield from calls(argument)


def sums(formula: Sum, path: Path = ()) -> Iterator[tuple[Path, Sum]]:
    """The formula and every sum inside it, each with the path to it."""
    yield path, formula
    for index, term in enumerate(formula):
        for place, (base, _, _) in enumerate(term.factors):
            if isinstance(base, Call):
                for number, argument in enumerate(base.arguments):
                    yield from sums(argument, (*path, (index, place, number)))


def spliced[T](entries: tuple[T, ...], index: int, *new: T) -> tuple[T, ...]:
    """A tuple with any number of entries in place of one."""
    return (*entries[:index], *new, *entries[index + 1 :])


def rewritten(formula: Sum, path: Path, new: Sum) -> Sum:
    """The formula with another sum at the end of a path."""
    if not path:
        return new
    index, place, number = path[0]
    term = formula[index]
    old = term.factors[place]
    call = cast("Call", old.base)
    arguments = spliced(call.arguments, number, rewritten(call.arguments[number], path[1:], new))
    factor = Factor(Call(call.function, arguments), old.power, old.free)
    return spliced(formula, index, Term(term.coefficient, spliced(term.factors, place, factor), term.free))


def mapped(formula: Sum, change: Callable[[Term], Term]) -> Sum:
    """The formula with each term changed, inner ones first."""

    def inside(factor: Factor) -> Factor:
        base = factor.base
        if not isinstance(base, Call):
            return factor
        return Factor(
            Call(base.function, tuple(mapped(each, change) for each in base.arguments)), factor.power, factor.free
        )

    return tuple(change(Term(term.coefficient, tuple(map(inside, term.factors)), term.free)) for term in formula)


def scaled(terms: Sum, scale: float, free: bool = False) -> Sum:
    """The sum times a number. If that number is `free`, every coefficient becomes so."""
    return tuple(Term(term.coefficient * scale, term.factors, term.free or free) for term in terms)


class Measure(NamedTuple):
    """How large a formula is.

    Attributes:
        size: The nodes, about as SymPy counts them.
        num_free: The numbers that are fitted.
        complexity: What the search charges: those two, and a penalty for fitted exponents and for functions, above
            all nested ones, since they can imitate any smooth curve.
    """

    size: int
    num_free: int
    complexity: int


def measure(formula: Sum, nesting: int = 0) -> Measure:
    """`nesting` is the number of functions around the formula."""
    size = int(len(formula) > 1)
    num_free = 0
    penalty = 0
    for coefficient, factors, free in formula:
        shows_coefficient = free or coefficient != 1 or not factors
        is_product = len(factors) + shows_coefficient > 1
        size += shows_coefficient + is_product
        num_free += free
        for base, power, free_power in factors:
            size += 2 * (free_power or power != 1)
            num_free += free_power
            penalty += free_power
            if not isinstance(base, Call):
                size += 1
                continue
            is_function = base.function is not None
            size += is_function
            penalty += is_function * (1 + _NESTING_PENALTY * nesting)
            for argument in base.arguments:
                inner = measure(argument, nesting + is_function)
                size += inner.size
                num_free += inner.num_free
                penalty += inner.complexity - inner.size - inner.num_free
    return Measure(size, num_free, size + num_free + penalty)


def shape_of(formula: Sum) -> Shape:
    """What two formulas share if they differ only in their free numbers."""
    terms = []
    for coefficient, factors, free in formula:
        parts: list[object] = [None if free else coefficient]
        for base, power, free_power in factors:
            inner = (base.name, *map(shape_of, base.arguments)) if isinstance(base, Call) else base
            parts.append((inner, None if free_power else power))
        terms.append(tuple(parts))
    return tuple(terms)
