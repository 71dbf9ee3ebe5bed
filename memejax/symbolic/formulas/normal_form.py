"""Bring a formula into normal form. Constants are fitted afterwards, so a rule need not hold for every sign."""

import contextlib
import math
from collections.abc import Iterable

import numpy as np

from memejax.programs import BUILT_IN
from memejax.symbolic.formulas.formula import NUMERIC_ERRORS, Call, Factor, Sum, Term, apply, bracket, evaluate, scaled

_NO_COLUMNS = np.empty((0, 1))
_EXP = BUILT_IN["exp"]


def normalised(formula: Sum) -> Sum:
    """Like terms and factors are joined, needless brackets are gone, and each bracket has one fixed coefficient.

    Raises ArithmeticError where a constant part is not a real number.
    """
    joined: dict[tuple[Factor, ...], Term] = {}
    for raw in formula:
        for term in _terms(raw):
            other = joined.get(term.factors)
            if other is not None:
                term = Term(term.coefficient + other.coefficient, term.factors, term.free or other.free)
            joined[term.factors] = term
    terms = [term for term in joined.values() if term.coefficient]
    return tuple(sorted(terms, key=_order)) or (Term(0.0, (), False),)


def normal_forms(formulas: Iterable[Sum]) -> list[Sum]:
    """Of those that have one. If making a formula fails on its numbers, the rest of its source is left out too."""
    found = []
    with contextlib.suppress(*NUMERIC_ERRORS):
        for formula in formulas:
            with contextlib.suppress(ArithmeticError):
                found.append(normalised(formula))
    return found


def _order(term: Term) -> list[tuple[int, float]]:
    return [(base if isinstance(base, int) else 2**20, round(power)) for base, power, _ in term.factors]


def _power(base: float, exponent: float) -> float:
    result = base**exponent
    if isinstance(result, complex) or not math.isfinite(result):
        raise ArithmeticError
    return result


def _is_exponential(call: Call) -> bool:
    return call.function is not None and call.function.is_built_in and call.name == "exp"


def _terms(term: Term) -> Sum:
    """One term in normal form, or several if it is only a bracket."""
    coefficient = term.coefficient
    waiting = list(term.factors)
    free = term.free
    powers: dict[int | Call, tuple[float, bool]] = {}
    exponent: list[Term] = []
    while waiting:
        base, power, loose = waiting.pop()
        if not power and not loose:
            continue
        if isinstance(base, Call):
            if _is_exponential(base):
                exponent += scaled(base.arguments[0], power, loose)
                continue
            base = Call(base.function, tuple(map(normalised, base.arguments)))
            inner = base.arguments[0]
            if not any(each.factors for argument in base.arguments for each in argument):
                value = apply(base.function, [evaluate(each, _NO_COLUMNS) for each in base.arguments])
                coefficient = coefficient * _power(float(value[0]), power)
                free = True
                continue
            if base.function is None and len(inner) == 1:
                coefficient *= _power(inner[0].coefficient, power)
                free |= inner[0].free or (loose and inner[0].coefficient != 1)
                waiting += [Factor(own, each * power, tie or loose) for own, each, tie in inner[0].factors]
                continue
            if base.function is None and not loose and power % 1 == 0 and all(each.coefficient < 0 for each in inner):
                inner = scaled(inner, -1)
                coefficient = coefficient * (-1) ** int(power)
                base = Call(None, (inner,))
            if base.function is None and all(each.free for each in inner):
                unit = abs(inner[0].coefficient)
                pivot = Term(math.copysign(1, inner[0].coefficient), inner[0].factors, False)
                base = Call(None, ((pivot, *scaled(inner[1:], 1 / unit)),))
                coefficient = coefficient * _power(unit, power)
                free = True
        before, tied = powers.get(base, (0.0, False))
        powers[base] = before + power, tied or loose
    if exponent:
        inner = normalised(tuple(exponent))
        if not inner[0].factors:
            coefficient = coefficient * math.exp(inner[0].coefficient)
            free = free or bool(inner[0][0])
            inner = inner[1:]
        if inner:
            powers[Call(_EXP, (inner,))] = 1.0, False
    factors = [Factor(base, power, loose) for base, (power, loose) in powers.items() if power or loose]
    factors.sort(key=lambda factor: (factor.base, "") if isinstance(factor.base, int) else (2**20, factor.base.name))
    if not math.isfinite(coefficient):
        raise ArithmeticError
    if len(factors) == 1 and isinstance(only := factors[0].base, Call) and factors[0] == bracket(only.arguments[0]):
        return scaled(only.arguments[0], coefficient, free)
    return (Term(coefficient, tuple(factors), free),)
