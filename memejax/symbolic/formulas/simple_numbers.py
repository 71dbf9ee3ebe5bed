"""Numbers such as 2, 1/3 and 4π, which a fitted constant may stand for."""

import bisect
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

# How many standard errors a number may move.
MAX_STANDARD_ERRORS = 3.0
# Relative errors: the least that rounding leaves, and the most at which any number is taken for a simple one.
_MIN_ERROR = 1e-11
_MAX_ERROR = 0.15


class SimpleNumber(NamedTuple):
    """`ratio * pi**pi_power`. A number is taken for it only if its relative error is under `precision`."""

    value: float
    ratio: Fraction
    pi_power: Fraction
    precision: float


def _simple_numbers() -> list[SimpleNumber]:
    found: dict[float, SimpleNumber] = {}

    def add(numerators: Sequence[int], denominators: Sequence[int], *, precision: float, pi_power: int = 0) -> None:
        for ratio in (Fraction(top, bottom) for top in numerators for bottom in denominators):
            value = float(ratio) * math.pi**pi_power
            number = SimpleNumber(value=value, ratio=ratio, pi_power=Fraction(pi_power), precision=precision)
            found.setdefault(value, number)

    # The simpler a number, the less evidence it needs.
    add((1,), (1,), precision=_MAX_ERROR)
    add(range(1, 5), (1, 2), precision=0.04)
    add(range(1, 11), (1,), precision=0.01)
    add((1, 2, 3, 4), range(1, 6), precision=0.01)
    for pi_power in (1, -1):
        add((1, 2, 4), (1, 2, 4), pi_power=pi_power, precision=0.004)
    add(range(1, 33), range(1, 13), precision=1e-7)
    for pi_power in (1, -1, 2, -2):
        add(range(1, 9), (1, 2, 3, 4, 6, 8, 12, 16, 32), pi_power=pi_power, precision=1e-7)
    return sorted(found.values())


_NUMBERS = _simple_numbers()
_VALUES = [number.value for number in _NUMBERS]


def simple_near(value: float, error: float) -> SimpleNumber | None:
    """The simplest positive number within `MAX_STANDARD_ERRORS` errors of the magnitude."""
    magnitude = abs(value)
    error = max(error, _MIN_ERROR * magnitude)
    if not error < _MAX_ERROR * magnitude:
        return None
    first = bisect.bisect(_VALUES, magnitude - MAX_STANDARD_ERRORS * error)
    last = bisect.bisect(_VALUES, magnitude + MAX_STANDARD_ERRORS * error)
    allowed = [number for number in _NUMBERS[first:last] if error < number.precision * magnitude]
    return max(allowed, key=lambda number: (number.precision, -abs(number.value - magnitude)), default=None)
