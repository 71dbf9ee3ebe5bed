"""Bring a formula into normal form. Constants are fitted afterwards, so a rule need not hold for every sign."""

import contextlib
import math
from collections.abc import Iterable

import numpy as np

from memejax.programs import BUILT_IN
from memejax.symbolic.formulas.formula import NUMERIC_ERRORS, Call, Factor, Sum, Term, apply, bracket, evaluate, scaled

_NO_COLUMNS = np.empty((0, 1))
_EXP = BUILT_IN["exp"]
# Calls sort after the columns, as if they had this column number.
_AFTER_COLUMNS = 2**20


def normalised(formula: Sum) -> Sum:
    """Like terms and factors are joined, needless brackets are gone, and each bracket has one fixed coefficient.

    Raises ArithmeticError where a constant part is not a real number.
    """
    joined: dict[tuple[Factor, ...], Term] = {}
    for raw in formula:
        for term in _normalised_term(raw):
            other = joined.get(term.factors)
            if other is not None:
                term = Term(term.coefficient + other.coefficient, term.factors, term.free or other.free)
            joined[term.factors] = term
    terms = [term for term in joined.values() if term.coefficient]
    return tuple(sorted(terms, key=_term_order)) or (Term(0.0, (), False),)


def normal_forms(formulas: Iterable[Sum]) -> list[Sum]:
    """Of those that have one. If making a formula fails on its numbers, the rest of its source is left out too."""
    found = []
    with contextlib.suppress(*NUMERIC_ERRORS):
        for formula in formulas:
            with contextlib.suppress(ArithmeticError):
                found.append(normalised(formula))
    return found


def _term_order(term: Term) -> list[tuple[int, float]]:
    return [(base if isinstance(base, int) else _AFTER_COLUMNS, round(power)) for base, power, _ in term.factors]


def _factor_order(factor: Factor) -> tuple[int, str]:
    return (factor.base, "") if isinstance(factor.base, int) else (_AFTER_COLUMNS, factor.base.name)


def _real_power(base: float, exponent: float) -> float:
    result = base**exponent
    if isinstance(result, complex) or not math.isfinite(result):
        raise ArithmeticError
    return result


def _is_exponential(call: Call) -> bool:
    return call.function is not None and call.function.is_built_in and call.name == "exp"


def _normalised_term(term: Term) -> Sum:
    """One term in normal form, or several if it is only a bracket."""
    coefficient = term.coefficient
    free = term.free
    waiting = list(term.factors)
    # For each base, its power so far and whether that is free.
    powers: dict[int | Call, tuple[float, bool]] = {}
    # All exponentials are joined into one, whose argument has these terms.
    exponent: list[Term] = []
    while waiting:
        base, power, free_power = waiting.pop()
        if not power and not free_power:
            continue
        if isinstance(base, Call):
            if _is_exponential(base):
                exponent += scaled(base.arguments[0], power, free_power)
                continue
            base = Call(base.function, tuple(map(normalised, base.arguments)))
            inner = base.arguments[0]
            is_bracket = base.function is None
            if not any(part.factors for argument in base.arguments for part in argument):
                # A call of constants is a constant.
                value = apply(base.function, [evaluate(argument, _NO_COLUMNS) for argument in base.arguments])
                coefficient *= _real_power(float(value[0]), power)
                free = True
                continue
            if is_bracket and len(inner) == 1:
                # One term needs no bracket.
                (only,) = inner
                coefficient *= _real_power(only.coefficient, power)
                free |= only.free or (free_power and only.coefficient != 1)
                waiting += [Factor(each.base, each.power * power, each.free or free_power) for each in only.factors]
                continue
            if is_bracket and not free_power and power % 1 == 0 and all(part.coefficient < 0 for part in inner):
                inner = scaled(inner, -1)
                coefficient *= (-1) ** int(power)
                base = Call(None, (inner,))
            if is_bracket and all(part.free for part in inner):
                # The bracket's scale and the term's coefficient could not both be fitted, so the first is fixed.
                unit = abs(inner[0].coefficient)
                pivot = Term(math.copysign(1, inner[0].coefficient), inner[0].factors, False)
                base = Call(None, ((pivot, *scaled(inner[1:], 1 / unit)),))
                coefficient *= _real_power(unit, power)
                free = True
        earlier_power, earlier_free = powers.get(base, (0.0, False))
        powers[base] = (earlier_power + power, earlier_free or free_power)
    if exponent:
        inner = normalised(tuple(exponent))
        if not inner[0].factors:
            # A constant in the exponent belongs to the coefficient.
            coefficient *= math.exp(inner[0].coefficient)
            free = free or bool(inner[0].coefficient)
            inner = inner[1:]
        if inner:
            powers[Call(_EXP, (inner,))] = (1.0, False)
    factors = [Factor(base, power, free_power) for base, (power, free_power) in powers.items() if power or free_power]
    factors.sort(key=_factor_order)
    if not math.isfinite(coefficient):
        raise ArithmeticError
    if len(factors) == 1 and isinstance(call := factors[0].base, Call) and factors[0] == bracket(call.arguments[0]):
        return scaled(call.arguments[0], coefficient, free)
    return (Term(coefficient, tuple(factors), free),)
