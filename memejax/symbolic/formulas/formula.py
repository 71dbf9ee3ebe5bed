"""Formulas in a normal form: a sum of terms, each a coefficient times powers of variables, brackets and calls.

Every term is a power law whose exponents can be fitted like any constant. So the search need only find the few
sums and functions of a formula, and least squares finds the rest.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from memejax.core.mesh import float64
from memejax.programs import Primitive

# The built-in functions that NumPy has under the same name.
_IN_NUMPY = frozenset(("exp", "log", "sin", "cos", "tan", "asin", "acos", "atan", "tanh", "abs", "cbrt", "pow"))

# What Python and NumPy raise on the numbers of a hopeless formula.
NUMERIC_ERRORS = (ArithmeticError, ValueError, np.linalg.LinAlgError)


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
    coefficient: float
    factors: tuple[Factor, ...] = ()
    free: bool = True


Sum = tuple[Term, ...]
Product = tuple[Factor, ...]
# The way down to a sum: at each step a term, one of its factors, and an argument of that.
Path = tuple[tuple[int, int, int], ...]


def bracket(terms: Sum, power: float = 1.0, free: bool = False) -> Factor:
    return Factor(Call(None, (terms,)), power, free)


def applied(function: Primitive, *arguments: Sum, power: float = 1.0) -> Factor:
    return Factor(Call(function, arguments), power)


def apply(function: Primitive | None, arguments: list[Any], xp: Any = np) -> Any:
    """A function of columns, in NumPy's float64 or in JAX."""
    if function is None:
        return arguments[0]
    if xp is not np:
        return xp.vectorize(function.function)(*arguments)
    if function.is_built_in and function.name in _IN_NUMPY:
        return getattr(np, function.name)(*arguments)
    with float64():
        return np.asarray(jax.vmap(function.function)(*np.broadcast_arrays(*arguments)), float)


def product_of(factors: tuple[Factor, ...], columns: Any, xp: Any = np) -> Any:
    result = None
    for base, power, _ in factors:
        if isinstance(base, Call):
            value = apply(base.function, [evaluate(each, columns, xp) for each in base.arguments], xp)
        else:
            value = columns[base]
        value = value if power == 1 else value ** (int(power) if power % 1 == 0 and abs(power) < 64 else power)
        result = value if result is None else result * value
    return xp.ones(columns.shape[1:], columns.dtype) if result is None else result


def evaluate(formula: Sum, columns: Any, xp: Any = np) -> Any:
    """The values on [variables, rows]."""
    first, *rest = (term.coefficient * product_of(term.factors, columns, xp) for term in formula)
    return sum(rest, first)


def calls(formula: Sum) -> Iterator[Factor]:
    """Every factor that is a call or a bracket, at any depth."""
    for term in formula:
        for factor in term.factors:
            if isinstance(factor.base, Call):
                yield factor
                for argument in factor.base.arguments:
                    yield from calls(argument)


def sums(formula: Sum, path: Path = ()) -> Iterator[tuple[Path, Sum]]:
    yield path, formula
    for index, term in enumerate(formula):
        for place, (base, _, _) in enumerate(term.factors):
            if isinstance(base, Call):
                for number, argument in enumerate(base.arguments):
                    yield from sums(argument, (*path, (index, place, number)))


def spliced(entries: tuple[Any, ...], index: int, *new: Any) -> tuple[Any, ...]:
    """A tuple with any number of entries in place of one."""
    return (*entries[:index], *new, *entries[index + 1 :])


def rewritten(formula: Sum, path: Path, new: Sum) -> Sum:
    """The formula with another sum at the end of a path."""
    if not path:
        return new
    (index, place, number) = path[0]
    term = formula[path[0][0]]
    call: Any = term.factors[place].base
    arguments = spliced(call.arguments, number, rewritten(call.arguments[number], path[1:], new))
    factor = Factor(Call(call.function, arguments), *term.factors[place][1:])
    return spliced(formula, index, Term(term.coefficient, spliced(term.factors, place, factor), term.free))


def mapped(formula: Sum, change: Callable[[Term], Term]) -> Sum:
    """The formula with each term changed, inner ones first."""

    def inside(factor: Factor) -> Factor:
        base = factor.base
        if not isinstance(base, Call):
            return factor
        return Factor(Call(base.function, tuple(mapped(each, change) for each in base.arguments)), *factor[1:])

    return tuple(change(Term(term[0], tuple(map(inside, term.factors)), term[2])) for term in formula)


def scaled(terms: Sum, scale: float, free: bool = False) -> Sum:
    return tuple(Term(term.coefficient * scale, term.factors, term.free or free) for term in terms)


class Measure(NamedTuple):
    """The nodes, about as SymPy counts them, how many numbers are free, and what the search charges for it all.

    Fitted exponents and functions, above all nested ones, complexity extra: they can imitate any smooth curve.
    """

    size: int
    free: int
    complexity: int


def measure(formula: Sum, nesting: int = 0) -> Measure:
    nodes = int(len(formula) > 1)
    numbers = 0
    extra = 0
    for coefficient, factors, free in formula:
        shown = free or coefficient != 1 or not factors
        nodes = nodes + shown + (len(factors) + shown > 1)
        numbers = numbers + free
        for base, power, loose in factors:
            nodes = nodes + 2 * (loose or power != 1)
            numbers = numbers + loose
            extra = extra + loose
            if not isinstance(base, Call):
                nodes += 1
                continue
            named = base.function is not None
            nodes = nodes + named
            extra = extra + named * (1 + 3 * nesting)
            for argument in base.arguments:
                size, own, complexity = measure(argument, nesting + named)
                nodes = nodes + size
                numbers = numbers + own
                extra = extra + complexity - size - own
    return Measure(nodes, numbers, nodes + numbers + extra)


def shape_of(formula: Sum) -> tuple[Any, ...]:
    """What two formulas share if they differ only in their free numbers."""
    return tuple(
        (
            None if free else coefficient,
            *(
                (
                    (base.name, *map(shape_of, base.arguments)) if isinstance(base, Call) else base,
                    None if loose else power,
                )
                for base, power, loose in factors
            ),
        )
        for coefficient, factors, free in formula
    )
