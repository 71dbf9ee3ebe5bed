"""A formula as a short program over power laws, and its free numbers as a vector."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.programs import BUILT_IN, Primitive
from memejax.programs.grammar import CONSTANT, EMPTY, Grammar
from memejax.symbolic.fitting.data import Data
from memejax.symbolic.formulas.formula import Call, Factor, Sum, Term
from memejax.symbolic.formulas.vocabulary import Vocabulary

# Limits on one formula: its power laws, the slots that hold its columns, its nodes, its free numbers, and how deep its
# calls are nested. They fix the shapes, so that one compilation serves every formula.
MAX_LAWS = 12
MAX_SLOTS = 12
MAX_NODES = 40
MAX_FREE = 28
_MAX_DEPTH = 3
# The table of a formula's numbers holds a row for each law, its exponents and then its coefficient; then the
# program's constants; then one spare place.
LAW_WIDTH = MAX_SLOTS + 1
TABLE_SIZE = MAX_LAWS * LAW_WIDTH + MAX_NODES + 1
_SHORT_POWERS = {1: (), -1: ("inv",), 2: ("square",), -2: ("inv", "square"), 0.5: ("sqrt",), -0.5: ("inv", "sqrt")}

# The kinds of free number. The coefficient of a sum's only term cannot be dropped.
EXPONENT = 0
COEFFICIENT = 1
SOLE_COEFFICIENT = 2

# Beyond this, `exp` leaves float64.
_MAX_LOG = 700


def _real_power(base: Array, exponent: Array) -> Array:
    """Several times faster than `pow`, which also takes negative bases."""
    return jnp.exp(exponent * jnp.log(base))


_OPERATORS = {name: BUILT_IN[name] for name in ("inv", "square", "sqrt", "add", "mul", "pow")}
_OPERATORS["real_power"] = Primitive("real_power", 2, _real_power)


def grammar_for(vocabulary: Vocabulary) -> Grammar:
    """Its variables are the power laws. Build it in float64."""
    functions = [*_OPERATORS.values(), *(each.traced(np.float64) for each in vocabulary.functions)]
    for each in functions:
        each.require_derivative()
    laws = tuple(f"law{index}" for index in range(MAX_LAWS))
    return Grammar(
        variables=laws,
        functions=tuple(sorted(functions, key=lambda each: each.arity)),
        max_depth=4 * _MAX_DEPTH + 2,
        max_nodes=MAX_NODES,
        outputs=1,
        constants=None,
    )


class NotEncodable(Exception):
    """A formula is too large, or has a power that its column's sign rules out."""


class Encoding(NamedTuple):
    """A law's coefficient is stored for columns divided by their geometric means, which parts it from the exponents.

    Attributes:
        symbols: The program, in prefix order.
        columns: The column in each slot.
        entries: The table's values at `places`. `free` are the places of the free numbers, in the order of `numbers`.
        kinds: For each of those, what it is; and in `units` the stored value over the formula's own, or NaN if that
            depends on a free exponent.
    """

    symbols: list[int]
    columns: list[int]
    places: list[int]
    entries: list[float]
    free: list[int]
    kinds: list[int]
    units: list[float]


class Encoder:
    """Turns formulas into `Encoding`s, and fitted numbers back into formulas."""

    def __init__(self, vocabulary: Vocabulary, data: Data) -> None:
        ordered = sorted([*_OPERATORS.values(), *vocabulary.functions], key=lambda each: each.arity)
        numbered = list(enumerate(ordered, 1 + MAX_LAWS))
        self._calls = {each.name: symbol for symbol, each in numbered if each in vocabulary.functions}
        self._operators = {each.name: symbol for symbol, each in numbered if each in _OPERATORS.values()}
        self._centres = data.centres
        self._unsigned = data.unsigned

    def _unit(self, factors: tuple[Factor, ...] | list[Factor]) -> float:
        """The value of the factors' power law at the columns' geometric means."""
        exponent = sum([power * self._centres[base] for base, power, _ in factors if isinstance(base, int)])
        return math.exp(exponent) if -_MAX_LOG < exponent < _MAX_LOG else math.nan

    def encode(self, formula: Sum) -> Encoding:
        code = Encoding(symbols=[], columns=[], places=[], entries=[], free=[], kinds=[], units=[])
        symbols = code.symbols
        columns = code.columns
        operators = self._operators
        laws = 0

        def add_number(place: int, value: float, free: bool, kind: int, unit: float = 1.0) -> None:
            code.places.append(place)
            code.entries.append(value)
            if free:
                code.free.append(place)
                code.kinds.append(kind)
                code.units.append(unit)

        def add_constant(value: float, free: bool, kind: int) -> None:
            add_number(MAX_LAWS * LAW_WIDTH + len(symbols), value, free, kind)
            symbols.append(CONSTANT)

        def add_law(term: Term, variables: list[Factor], kind: int) -> None:
            nonlocal laws
            unit = self._unit(variables)
            has_free_power = any(factor.free for factor in variables)
            add_number(
                laws * LAW_WIDTH + MAX_SLOTS,
                term.coefficient * unit,
                term.free,
                kind,
                math.nan if has_free_power else unit,
            )
            for base, power, free in variables:
                assert isinstance(base, int)
                if not self._unsigned[base] and (free or power % 1):
                    raise NotEncodable
                if base not in columns:
                    columns.append(base)
                add_number(laws * LAW_WIDTH + columns.index(base), power, free, EXPONENT)
            laws += 1
            symbols.append(laws)

        def add_call(factor: Factor, depth: int) -> None:
            base, power, free = factor
            assert isinstance(base, Call)
            short = None if free else _SHORT_POWERS.get(power)
            general = ("real_power" if free or power % 1 else "pow",)
            symbols.extend(operators[name] for name in (general if short is None else short))
            if base.function is not None:
                symbols.append(self._calls[base.name])
            for argument in base.arguments:
                add_sum(argument, depth + 1)
            if short is None:
                add_constant(power, free, EXPONENT)

        def add_sum(terms: Sum, depth: int) -> None:
            if depth > _MAX_DEPTH:
                raise NotEncodable
            kind = COEFFICIENT if len(terms) > 1 else SOLE_COEFFICIENT
            for terms_left, term in zip(range(len(terms), 0, -1), terms, strict=True):
                variables = [factor for factor in term.factors if isinstance(factor.base, int)]
                rest = term.factors[len(variables) :]
                has_leading_node = bool(variables) or term.free or term.coefficient != 1 or not rest
                symbols.extend(
                    [operators["add"]] * (terms_left > 1) + [operators["mul"]] * (has_leading_node and bool(rest))
                )
                if variables:
                    add_law(term, variables, kind)
                elif has_leading_node:
                    add_constant(term.coefficient, term.free, kind)
                for index, factor in enumerate(rest, 1):
                    symbols.extend([operators["mul"]] * (index < len(rest)))
                    add_call(factor, depth)

        add_sum(formula, 0)
        if laws > MAX_LAWS or len(columns) > MAX_SLOTS or len(symbols) > MAX_NODES or len(code.free) > MAX_FREE:
            raise NotEncodable
        symbols.extend([EMPTY] * (MAX_NODES - len(symbols)))
        return code

    def decode(self, formula: Sum, numbers: list[float], fixed: list[bool] | None = None) -> Sum:
        """The formula with these for its free numbers, of which some may now be `fixed`."""
        supply: Iterator[tuple[float, bool]] = zip(numbers, fixed or [False] * len(numbers), strict=False)

        def taken(value: float, free: bool) -> tuple[float, bool]:
            if not free:
                return value, False
            value, held = next(supply)
            return value, not held

        def refill(term: Term) -> Term:
            stored, free = taken(term.coefficient * self._unit(term.factors), term.free)
            factors = []
            for base, power, free_power in term.factors:
                if isinstance(base, Call):
                    base = Call(base.function, tuple(tuple(map(refill, each)) for each in base.arguments))
                factors.append(Factor(base, *taken(power, free_power)))
            unit = self._unit(factors)
            if not term.free and unit == self._unit(term.factors):
                return Term(term.coefficient, tuple(factors), False)
            # A fixed coefficient moves with the exponents, and rounding must not spoil one that was just fixed.
            value = stored / unit
            if term.free and not free:
                return Term(float(f"{value:.15g}"), tuple(factors), False)
            return Term(value, tuple(factors), True)

        return tuple(map(refill, formula))
