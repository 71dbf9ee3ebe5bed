"""Other ways to write the same formula, of which the search keeps the shortest."""

import itertools
import math
from collections.abc import Iterator

from memejax.symbolic.formulas.formula import Call, Factor, Sum, Term, bracket, rewritten, scaled, spliced, sums


def _over(terms: Sum, divisor: tuple[Factor, ...]) -> Sum:
    inverse = tuple(Factor(base, -power, free) for base, power, free in divisor)
    return tuple(Term(term.coefficient, term.factors + inverse, term.free) for term in terms)


def _common(terms: Sum, lowest: bool = False) -> tuple[Factor, ...]:
    """For each base, the fixed power that most terms have, or the lowest, which clears the denominators."""
    common = []
    for base in dict.fromkeys(factor.base for term in terms for factor in term.factors):
        owns = [next((own for own in term.factors if own.base == base), Factor(base, 0)) for term in terms]
        powers = [own.power for own in owns]
        if not any(own.free for own in owns):
            usual = max(powers, key=lambda power: (powers.count(power), power == 0, -abs(power)))
            common.append(Factor(base, min(powers) if lowest else usual))
    return tuple(factor for factor in common if factor.power)


def rearranged(formula: Sum) -> Iterator[Sum]:
    """Each with a factor taken out of some terms, or a bracket multiplied out, rescaled or turned in sign."""
    for path, terms in sums(formula):
        if len(terms) > 1:
            fixed = [tuple(own for own in term.factors if not own.free) for term in terms]
            singles = [(own,) for factors in fixed for own in factors]
            for divisor in dict.fromkeys([(), _common(terms), _common(terms, lowest=True), *fixed, *singles]):
                inner = scaled(_over(terms, divisor), 1, free=True)
                yield rewritten(formula, path, (Term(1.0, (*divisor, bracket(inner))),))
        if 2 < len(terms) <= 6:
            for pair in itertools.combinations(terms, 2):
                if shared := _common(pair):
                    joined = Term(1.0, (*shared, bracket(scaled(_over(pair, shared), 1, free=True))))
                    yield rewritten(formula, path, (*(term for term in terms if term not in pair), joined))
        for index, term in enumerate(terms):
            for place, (base, power, free) in enumerate(term.factors):
                if not isinstance(base, Call) or base.function is not None or free:
                    continue
                inner = base.arguments[0]
                rest = spliced(term.factors, place)
                if power == 1:
                    new = (Term(term.coefficient * own.coefficient, rest + own.factors) for own in inner)
                    yield rewritten(formula, path, spliced(terms, index, *new))
                for pivot in (own for own in inner if own.free):
                    unit = abs(pivot.coefficient)
                    sign = math.copysign(1, pivot.coefficient)
                    others = scaled(tuple(own for own in inner if own is not pivot), 1 / unit, free=True)
                    factor = bracket((Term(sign, pivot.factors, False), *others), power)
                    yield rewritten(
                        formula, path, spliced(terms, index, Term(term.coefficient * unit**power, (*rest, factor)))
                    )
                if power % 1 == 0:
                    turned = Term(
                        term.coefficient * (-1) ** int(power), (*rest, bracket(scaled(inner, -1), power)), term.free
                    )
                    yield rewritten(formula, path, spliced(terms, index, turned))
