"""Put simple values in place of fitted numbers, where the data can hardly tell the difference.

The loss near a fit is a paraboloid. So the cost of moving one number, and the moves of the others that make up for
it, are known without another fit (Hassibi and Stork 1993, "Optimal brain surgeon").
"""

import bisect
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from memejax.symbolic.fitting.encoding import COEFFICIENT, EXPONENT
from memejax.symbolic.fitting.fitter import Fit
from memejax.symbolic.formulas.formula import Sum, Term, mapped

# How many standard errors a number may move.
REACH = 3.0


class Simple(NamedTuple):
    """`ratio * pi**turns`. A number is taken for it only if its relative error is under `precision`."""

    value: float
    ratio: Fraction
    turns: Fraction
    precision: float


def _simple_numbers() -> list[Simple]:
    found: dict[float, Simple] = {}

    def add(
        numerators: range | tuple[int, ...], denominators: range | tuple[int, ...], turns: float, precision: float
    ) -> None:
        for ratio in (Fraction(top, bottom) for top in numerators for bottom in denominators):
            value = float(ratio) * math.pi**turns
            found.setdefault(value, Simple(value, ratio, Fraction(turns), precision))

    add((1,), (1,), 0, 0.15)
    add(range(1, 5), (1, 2), 0, 0.04)
    add(range(1, 11), (1,), 0, 0.01)
    add((1, 2, 3, 4), range(1, 6), 0, 0.01)
    for turns in (1, -1):
        add((1, 2, 4), (1, 2, 4), turns, 0.004)
    add(range(1, 33), range(1, 13), 0, 1e-7)
    for turns in (1, -1, 2, -2):
        add(range(1, 9), (1, 2, 3, 4, 6, 8, 12, 16, 32), turns, 1e-7)
    return sorted(found.values())


_SIMPLE = _simple_numbers()
_VALUES = [each.value for each in _SIMPLE]


def simple_near(value: float, error: float) -> Simple | None:
    """The simplest positive number within `REACH` errors of the magnitude."""
    size = abs(value)
    error = max(error, 1e-11 * abs(value))
    span = (
        _SIMPLE[bisect.bisect(_VALUES, size - REACH * error) : bisect.bisect(_VALUES, size + REACH * error)]
        if error < 0.15 * size
        else []
    )
    allowed = [each for each in span if error < each.precision * size]
    return max(allowed, key=lambda each: (each.precision, -abs(each.value - size)), default=None)


class _Paraboloid:
    def __init__(self, fit: Fit) -> None:
        self.numbers = fit.numbers.copy()
        self.fixed = [False] * len(fit.numbers)
        units = np.sqrt(np.diagonal(fit.curvature)) + 1e-150
        scale = np.outer(units, units)
        self.inverse = np.linalg.inv(fit.curvature / scale + 1e-13 * np.eye(len(units))) / scale

    def fix(self, at: int, value: float) -> None:
        column = self.inverse[at] / self.inverse[at, at]
        self.numbers -= column * (self.numbers[at] - value)
        self.inverse -= np.outer(column, self.inverse[at])
        self.numbers[at] = value
        self.fixed[at] = True
        self.inverse[at] = 0
        self.inverse[:, at] = 0


def snapped_complexity(fit: Fit) -> int:
    """The cost if each free exponent that is near a simple value were fixed at it."""
    cost = fit.cost
    for kind, value in zip(fit.encoding.kinds, fit.numbers.tolist(), strict=True):
        if kind == EXPONENT:
            cost -= (
                5
                if abs(value) < 0.15
                else 4
                if abs(value - 1) < 0.15
                else 2 * (abs(2 * value - round(2 * value)) < 0.3)
            )
    return max(cost, 2)


def simplified(fit: Fit, noise: float, allowances: tuple[float, ...]) -> Iterator[Sum]:
    """The formula with ever more numbers fixed, the cheapest first: terms dropped, and exponents made halves.

    Args:
        noise: The rise in the loss that one standard error makes. Coefficients are made simple only within that.
        allowances: One formula is given for each of these rises in the loss, beyond what noise explains.
    """
    paraboloid = _Paraboloid(fit)
    spent = 0.0
    changed = False
    kinds = fit.encoding.kinds
    units = fit.encoding.units

    def options() -> Iterator[tuple[float, int, float]]:
        variances = np.diagonal(paraboloid.inverse).tolist()
        for at, (value, variance) in enumerate(zip(paraboloid.numbers.tolist(), variances, strict=True)):
            if paraboloid.fixed[at] or not variance > 0 or not math.isfinite(value):
                continue
            if kinds[at] == EXPONENT:
                third = round(3 * value) / 3
                yield (value - (half := round(2 * value) / 2)) ** 2 / variance + noise * bool(half % 1), at, half
                if (value - third) ** 2 < REACH**2 * noise * variance < 0.03**2:
                    yield REACH**2 * noise, at, third
            elif kinds[at] == COEFFICIENT:
                yield value**2 / variance, at, 0.0

    for allowance in allowances:
        while (best := min(options(), default=None)) and spent + best[0] - REACH**2 * noise <= allowance:
            paraboloid.fix(*best[1:])
            spent = spent + max(best[0] - REACH**2 * noise, 0)
            changed = True
        if not changed and not allowance:
            order = [at for at, kind in enumerate(kinds) if kind != EXPONENT and units[at] > 0]
            for at in sorted(order, key=lambda at: paraboloid.inverse[at, at] / (paraboloid.numbers[at] ** 2 + 1e-300)):
                value = paraboloid.numbers[at] / units[at]
                error = math.sqrt(max(noise * paraboloid.inverse[at, at], 0)) / units[at]
                if (simple := simple_near(value, error)) is not None:
                    paraboloid.fix(at, math.copysign(simple.value, value) * units[at])
                    changed = True
            if changed:
                yield mapped(fit.with_numbers(paraboloid.numbers, paraboloid.fixed), _exact)
                paraboloid = _Paraboloid(fit)
                changed = False
        if changed:
            yield fit.with_numbers(paraboloid.numbers, paraboloid.fixed)
            changed = False


def _exact(term: Term) -> Term:
    simple = None if term.free else simple_near(term.coefficient, 0)
    return term if simple is None else Term(math.copysign(simple.value, term.coefficient), term.factors, False)


def rounded(fit: Fit, noise: float) -> Sum:
    """The formula with no more digits than the data can tell apart. The others make up for each that is rounded."""
    paraboloid = _Paraboloid(fit)
    units = fit.encoding.units

    def shortest(value: float, error: float) -> float:
        return next(
            (short for digits in range(2, 16) if abs((short := float(f"{value:.{digits}e}")) - value) <= error), value
        )

    for at in sorted(range(len(units)), key=lambda at: fit.encoding.kinds[at] != EXPONENT):
        if units[at] > 0 and paraboloid.inverse[at, at] > 0:
            error = 0.2 * math.sqrt(noise * paraboloid.inverse[at, at]) / units[at]
            paraboloid.fix(at, shortest(paraboloid.numbers[at] / units[at], error) * units[at])
    return fit.with_numbers(paraboloid.numbers, paraboloid.fixed)
