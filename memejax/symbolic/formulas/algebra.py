"""Other ways to write the same formula, of which the search keeps the shortest."""

import itertools
import math
from collections.abc import Iterator

from memejax.symbolic.formulas.formula import (
    Call,
    Factor,
    Product,
    Sum,
    Term,
    bracket,
    rewritten,
    scaled,
    spliced,
    sums,
)

# Pairs of terms are factored only in sums of up to this many, since the number of pairs grows fast.
_MAX_TERMS_TO_PAIR = 6


def _divided(terms: Sum, divisor: Product) -> Sum:
    inverse = tuple(Factor(base, -power, free) for base, power, free in divisor)
    return tuple(Term(term.coefficient, term.factors + inverse, term.free) for term in terms)


def _common_factors(terms: Sum, lowest: bool = False) -> Product:
    """For each base, the fixed power that most terms have, or the lowest, which clears the denominators."""
    common = []
    for base in dict.fromkeys(factor.base for term in terms for factor in term.factors):
        factors = [next((factor for factor in term.factors if factor.base == base), Factor(base, 0)) for term in terms]
        powers = [factor.power for factor in factors]
        if not any(factor.free for factor in factors):
            usual = max(powers, key=lambda power: (powers.count(power), power == 0, -abs(power)))
            common.append(Factor(base, min(powers) if lowest else usual))
    return tuple(factor for factor in common if factor.power)


def _taken_out(terms: Sum, divisor: Product) -> Term:
    """The sum as one term: the divisor times a bracket."""
    return Term(1.0, (*divisor, bracket(scaled(_divided(terms, divisor), 1, free=True))))


def _factored(terms: Sum) -> Iterator[Sum]:
    """The sum with a factor taken out of all its terms, or out of two."""
    if len(terms) > 1:
        fixed = [tuple(factor for factor in term.factors if not factor.free) for term in terms]
        singles = [(factor,) for factors in fixed for factor in factors]
        divisors = [(), _common_factors(terms), _common_factors(terms, lowest=True), *fixed, *singles]
        for divisor in dict.fromkeys(divisors):
            yield (_taken_out(terms, divisor),)
    if 2 < len(terms) <= _MAX_TERMS_TO_PAIR:
        for pair in itertools.combinations(terms, 2):
            if shared := _common_factors(pair):
                yield (*(term for term in terms if term not in pair), _taken_out(pair, shared))


def _rebracketed(term: Term) -> Iterator[Sum]:
    """The term with one of its brackets multiplied out, rescaled or turned in sign."""
    for place, (base, power, free) in enumerate(term.factors):
        if not isinstance(base, Call) or base.function is not None or free:
            continue
        inner = base.arguments[0]
        rest = spliced(term.factors, place)
        if power == 1:
            yield tuple(Term(term.coefficient * part.coefficient, rest + part.factors) for part in inner)
        for pivot in (part for part in inner if part.free):
            unit = abs(pivot.coefficient)
            sign = math.copysign(1, pivot.coefficient)
            others = scaled(tuple(part for part in inner if part is not pivot), 1 / unit, free=True)
            rescaled = bracket((Term(sign, pivot.factors, False), *others), power)
            yield (Term(term.coefficient * unit**power, (*rest, rescaled)),)
        if power % 1 == 0:
            negated = bracket(scaled(inner, -1), power)
            yield (Term(term.coefficient * (-1) ** int(power), (*rest, negated), term.free),)


def rearranged(formula: Sum) -> Iterator[Sum]:
    """Formulas with the same values, each of which differs from this one by one step of algebra."""
    for path, terms in sums(formula):
        for new in _factored(terms):
            yield rewritten(formula, path, new)
        for index, term in enumerate(terms):
            for new in _rebracketed(term):
                yield rewritten(formula, path, spliced(terms, index, *new))
