"""Put simple values in place of fitted numbers, where the data can hardly tell the difference.

The loss near a fit is a paraboloid. So the rise in the loss from moving one number, and the moves of the others that
make up for it, are known without another fit (Hassibi and Stork 1993, "Optimal brain surgeon").
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memejax.symbolic.fitting.encoding import COEFFICIENT, EXPONENT
from memejax.symbolic.fitting.fitter import Fit
from memejax.symbolic.formulas.formula import TINY, Sum, Term, mapped
from memejax.symbolic.formulas.simple_numbers import MAX_STANDARD_ERRORS, simple_near

# An exponent this near to a whole or half number is expected to snap to it.
_NEAR = 0.15
# The complexity that is saved when an exponent is fixed at 0, at 1, or at another multiple of a half.
_SAVED_AT_ZERO = 5
_SAVED_AT_ONE = 4
_SAVED_AT_HALF = 2
# An exponent becomes a multiple of a third only if it is known to within this.
_MAX_ERROR_OF_THIRDS = 0.03
# Dropping digits may move a number by this many standard errors.
_ROUNDING_ERRORS = 0.2
_RIDGE = 1e-13


class _Snap(NamedTuple):
    """Fixing the free number at `position` to `value` raises the loss by `rise`."""

    rise: float
    position: int
    value: float


class _Paraboloid:
    """The loss near a fit, whose numbers can be fixed one by one. `inverse` is that of its curvature."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self.numbers = fit.numbers.copy()
        self.fixed = [False] * len(fit.numbers)
        units = np.sqrt(np.diagonal(fit.curvature)) + 1e-150
        scale = np.outer(units, units)
        self.inverse = np.linalg.inv(fit.curvature / scale + _RIDGE * np.eye(len(units))) / scale

    def fix(self, at: int, value: float) -> None:
        """Set one number, and move the others to where the loss is then least."""
        column = self.inverse[at] / self.inverse[at, at]
        self.numbers -= column * (self.numbers[at] - value)
        self.inverse -= np.outer(column, self.inverse[at])
        self.numbers[at] = value
        self.fixed[at] = True
        self.inverse[at] = 0
        self.inverse[:, at] = 0

    def formula(self) -> Sum:
        return self._fit.with_numbers(self.numbers, self.fixed)

    def snaps(self, noise: float) -> Iterator[_Snap]:
        """Each way to drop a term, or to make an exponent a multiple of a half or a third."""
        kinds = self._fit.encoding.kinds
        variances = np.diagonal(self.inverse).tolist()
        free_rise = MAX_STANDARD_ERRORS**2 * noise
        for at, (value, variance) in enumerate(zip(self.numbers.tolist(), variances, strict=True)):
            if self.fixed[at] or not variance > 0 or not math.isfinite(value):
                continue
            if kinds[at] == EXPONENT:
                half = round(2 * value) / 2
                third = round(3 * value) / 3
                # Among equals, a whole exponent goes first.
                yield _Snap((value - half) ** 2 / variance + noise * bool(half % 1), at, half)
                if (value - third) ** 2 < free_rise * variance < _MAX_ERROR_OF_THIRDS**2:
                    yield _Snap(free_rise, at, third)
            elif kinds[at] == COEFFICIENT:
                yield _Snap(value**2 / variance, at, 0.0)

    def snap_coefficients(self, noise: float) -> bool:
        """Fix each coefficient that is near a simple number, the most precise first. True if any was."""
        units = self._fit.encoding.units
        coefficients = [at for at, kind in enumerate(self._fit.encoding.kinds) if kind != EXPONENT and units[at] > 0]
        changed = False
        for at in sorted(coefficients, key=lambda at: self.inverse[at, at] / (self.numbers[at] ** 2 + TINY)):
            value = self.numbers[at] / units[at]
            error = math.sqrt(max(noise * self.inverse[at, at], 0)) / units[at]
            if (simple := simple_near(value, error)) is not None:
                self.fix(at, math.copysign(simple.value, value) * units[at])
                changed = True
        return changed


def snapped_complexity(fit: Fit) -> int:
    """The complexity if each free exponent that is near a simple value were fixed at it."""
    complexity = fit.complexity
    for kind, value in zip(fit.encoding.kinds, fit.numbers.tolist(), strict=True):
        if kind != EXPONENT:
            continue
        if abs(value) < _NEAR:
            complexity -= _SAVED_AT_ZERO
        elif abs(value - 1) < _NEAR:
            complexity -= _SAVED_AT_ONE
        elif abs(2 * value - round(2 * value)) < 2 * _NEAR:
            complexity -= _SAVED_AT_HALF
    return max(complexity, 2)


def simplified(fit: Fit, noise: float, allowances: tuple[float, ...]) -> Iterator[Sum]:
    """The formula with ever more numbers fixed, the cheapest first: terms dropped, and exponents made halves.

    Args:
        noise: The rise in the loss that one standard error makes. Coefficients are made simple only within that.
        allowances: One formula is given for each of these rises in the loss, beyond what noise explains.
    """
    paraboloid = _Paraboloid(fit)
    free_rise = MAX_STANDARD_ERRORS**2 * noise
    spent = 0.0
    for allowance in allowances:
        changed = False
        while (snap := min(paraboloid.snaps(noise), default=None)) and spent + snap.rise - free_rise <= allowance:
            paraboloid.fix(snap.position, snap.value)
            spent += max(snap.rise - free_rise, 0)
            changed = True
        if changed:
            yield paraboloid.formula()
        elif not allowance and paraboloid.snap_coefficients(noise):
            yield mapped(paraboloid.formula(), _with_exact_coefficient)
            paraboloid = _Paraboloid(fit)


def _with_exact_coefficient(term: Term) -> Term:
    """Undo the rounding that a simple coefficient suffers on its way through the encoding."""
    simple = None if term.free else simple_near(term.coefficient, 0)
    return term if simple is None else Term(math.copysign(simple.value, term.coefficient), term.factors, False)


def _with_fewest_digits(value: float, error: float) -> float:
    for decimals in range(2, 16):
        short = float(f"{value:.{decimals}e}")
        if abs(short - value) <= error:
            return short
    return value


def rounded(fit: Fit, noise: float) -> Sum:
    """The formula with no more digits than the data can tell apart. The others make up for each that is rounded."""
    paraboloid = _Paraboloid(fit)
    units = fit.encoding.units
    exponents_first = sorted(range(len(units)), key=lambda at: fit.encoding.kinds[at] != EXPONENT)
    for at in exponents_first:
        if units[at] > 0 and paraboloid.inverse[at, at] > 0:
            error = _ROUNDING_ERRORS * math.sqrt(noise * paraboloid.inverse[at, at]) / units[at]
            paraboloid.fix(at, _with_fewest_digits(paraboloid.numbers[at] / units[at], error) * units[at])
    return paraboloid.formula()
