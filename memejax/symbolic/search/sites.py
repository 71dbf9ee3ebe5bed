"""The terms of a formula with their values, and how much the residual depends on each."""

from typing import NamedTuple

import numpy as np

from memejax.programs import Primitive
from memejax.symbolic.formulas.formula import (
    Call,
    Path,
    Sum,
    Term,
    apply,
    evaluate,
    product_of,
)


class Site(NamedTuple):
    """A term in its sum: its values, the sum's, and the derivative of the weighted residual in the sum."""

    path: Path
    terms: Sum
    place: int
    value: np.ndarray
    total: np.ndarray
    slope: np.ndarray

    @property
    def term(self) -> Term:
        return self.terms[self.place]


def sites_of(terms: Sum, columns: np.ndarray, slope: np.ndarray, path: Path = ()) -> list[Site]:
    """Every term at any depth. `slope` is the derivative of the weighted residual in this sum."""
    values = [term.coefficient * product_of(term.factors, columns) for term in terms]
    total = sum(values[1:], values[0])
    sites = [
        Site(path=path, terms=terms, place=index, value=value, total=total, slope=slope)
        for index, value in enumerate(values)
    ]
    for index, term in enumerate(terms):
        for place, (base, power, _) in enumerate(term.factors):
            if isinstance(base, Call):
                inner = [evaluate(each, columns) for each in base.arguments]
                outer = slope * values[index] * power / apply(base.function, inner)
                for number, argument in enumerate(base.arguments):
                    inner_slope = np.nan_to_num(outer * _derivative(base.function, inner, number), posinf=0, neginf=0)
                    sites += sites_of(argument, columns, inner_slope, (*path, (index, place, number)))
    return sites


def _derivative(function: Primitive | None, arguments: list[np.ndarray], number: int) -> np.ndarray | float:
    """In one argument, by central differences, which are exact enough to choose a term by."""
    if function is None:
        return 1.0
    at = arguments[number]
    step = 1e-6 * np.abs(at) + 1e-12
    above = apply(function, [*arguments[:number], at + step, *arguments[number + 1 :]])
    below = apply(function, [*arguments[:number], at - step, *arguments[number + 1 :]])
    return (above - below) / (2 * step)
