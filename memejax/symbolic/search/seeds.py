"""First formulas, by linear least squares on transforms of the target.

Terms are taken from the library one at a time, and dropped again when later ones make them needless.
"""

import contextlib
import math
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from memejax.programs import Primitive
from memejax.symbolic.fitting.data import Data, Rows, View
from memejax.symbolic.formulas.formula import (
    NUMERIC_ERRORS,
    TINY,
    Call,
    Factor,
    Product,
    Sum,
    Term,
    applied,
    bracket,
    product_of,
    values_of,
)
from memejax.symbolic.formulas.vocabulary import Vocabulary
from memejax.symbolic.search.library import Library
from memejax.symbolic.search.screening import Probe

_MAX_TERMS = 6
_MIN_ROWS_PER_TERM = 3
# Earlier terms are chosen again only while there are at most this many.
_MAX_SWAPPED = 5
# The most columns in a power law, and the most calls that multiply it.
_MAX_COLUMNS = 10
_MAX_CALLS = 4
# A term is dropped if the square of the residual then grows by less than this share.
_NEEDLESS = 0.02
# Squares under these shares of the target's are rounding: that which one term explains, and the whole residual's.
_ROUNDING_OF_TERM = 1e-20
_ROUNDING_OF_RESIDUAL = 1e-18
_RIDGE = 1e-13
# Gains are scaled by a random factor between these and 1, so that restarts break near ties differently.
_TERM_JITTER = 0.97
_CALL_JITTER = 0.95
# How near to a simple exponent a fitted one must be. The loosest tolerance takes only whole ones.
_EXPONENT_TOLERANCES = (0.03, 0.1, 0.3)
# The target is tried as these powers of a sum, and as one of the rarer ones.
_POWERS = (1, -1, 0.5)
_RARER_POWERS = (-0.5, -0.5, 2, -2)
_INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {"exp": np.log, "asin": np.sin, "atan": np.tan}


class _Regressor(NamedTuple):
    """A term in the sum of one direction, and its values times that direction."""

    side: int
    product: Product
    column: np.ndarray


def _solve(columns: list[np.ndarray], target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients, the residual, and what its square would grow by without each column."""
    rows = np.array(columns)
    units = np.linalg.norm(rows, axis=1) + TINY
    rows = rows / units[:, None]
    inverse = np.linalg.inv(rows @ rows.T + _RIDGE * np.eye(len(rows)))
    solution = inverse @ (rows @ target)
    return solution / units, target - solution @ rows, solution**2 / np.diagonal(inverse)


def _greedy(
    target: np.ndarray, directions: list[np.ndarray], rows: Rows, library: Library, rng: random.Random
) -> Iterator[list[Sum]]:
    """Ever better sums S_i, one for each direction d_i, such that `sum(d_i * S_i)` is near the target."""

    def best_beside(others: list[_Regressor]) -> _Regressor:
        probe = Probe.of(directions[0], [other.column for other in others], target)
        options = [
            (gain * rng.uniform(_TERM_JITTER, 1), side, product)
            for side, direction in enumerate(directions)
            for gain, product in library.terms.best(probe._replace(direction=direction), 2)
        ]
        _, side, product = max(options, key=lambda option: option[0])
        return _Regressor(side, product, directions[side] * product_of(product, rows.columns))

    chosen = [_Regressor(0, (), directions[0])]
    for _ in range(min(_MAX_TERMS, len(target) // _MIN_ROWS_PER_TERM)):
        chosen.append(best_beside(chosen))
        if len(chosen) <= _MAX_SWAPPED:
            # An early choice stood in for several terms, and may now give way to one of them.
            for at in range(1, len(chosen) - 1):
                chosen[at] = best_beside(chosen[:at] + chosen[at + 1 :])
        while True:
            coefficients, residual, worth = _solve([regressor.column for regressor in chosen], target)
            needless = _NEEDLESS * (residual @ residual) + _ROUNDING_OF_TERM * (target @ target)
            if len(chosen) == 1 or worth.min() > needless:
                break
            del chosen[int(worth.argmin())]
        sums: list[Sum] = [()] * len(directions)
        for coefficient, regressor in zip(coefficients.tolist(), chosen, strict=True):
            sums[regressor.side] += (Term(coefficient, regressor.product),)
        yield sums
        if residual @ residual < _ROUNDING_OF_RESIDUAL * (target @ target):
            return


def _power_law(data: Data, rows: Rows) -> Sum:
    """The best one in logarithms."""
    usable = rows.target != 0
    columns = [column for column in data.varying if (rows.columns[column, usable] != 0).all()]
    # The row of e's gives the intercept.
    logs = np.log(np.abs(np.vstack([np.full(usable.sum(), math.e), rows.columns[columns][:, usable]])))
    powers = np.linalg.lstsq(logs.T, np.log(np.abs(rows.target[usable])))[0][1:]
    strongest = np.argsort(-np.abs(powers) * logs[1:].std(axis=1))[:_MAX_COLUMNS]
    factors = tuple(_factor(columns[at], float(powers[at]), data.positive[columns[at]]) for at in strongest)
    values = product_of(factors, rows.columns)
    return (Term(float(np.median((rows.target / values)[usable])), factors),)


def _factor(base: int | Call, power: float, is_positive: bool) -> Factor:
    """Only a positive base can have a fitted power."""
    return Factor(base, power, True) if is_positive else Factor(base, round(power))


def products(data: Data, rows: Rows, library: Library, rng: random.Random) -> Iterator[Sum]:
    """A power law times ever more calls, by regression on the logarithms of magnitudes, which ignores signs."""
    columns = [column for column in data.varying if (rows.columns[column] != 0).all()][:_MAX_COLUMNS]
    # Errors in logarithms are relative all the way down to the smallest value.
    relative = View(0, 0, knee=np.abs(rows.target[rows.target != 0]).min())
    weights = np.sqrt(relative.weights(rows.target, rows.weights)) * (rows.target != 0)
    target = weights * np.log(np.abs(np.where(rows.target == 0, 1, rows.target)))

    def logs(bases: list[int | Call]) -> list[np.ndarray]:
        return [weights, *(weights * np.log(np.abs(values_of(base, rows.columns))) for base in bases)]

    def best_beside(others: list[int | Call]) -> int | Call:
        options = library.logarithms.best(Probe.of(weights, logs(others), target), 3)
        _, product = max(options, key=lambda option: option[0] * rng.uniform(_CALL_JITTER, 1))
        return product[0].base

    bases: list[int | Call] = list(columns)
    for _ in range(_MAX_CALLS):
        bases.append(best_beside(bases))
        for at in range(len(columns), len(bases) - 1):
            bases[at] = best_beside(bases[:at] + bases[at + 1 :])
        powers = _solve(logs(bases), target)[0][1:].tolist()
        factors = tuple(
            _factor(base, power, bool((values_of(base, rows.columns) > 0).all()))
            for base, power in zip(bases, powers, strict=True)
        )
        yield (Term(float(np.median(rows.target / product_of(factors, rows.columns))), factors),)


def _separable_part(law: Sum, rng: random.Random) -> Product:
    """The factors of a power law whose exponents are so near simple ones that they may stand apart from the rest."""
    tolerance = rng.choice(_EXPONENT_TOLERANCES)
    allows_halves = tolerance < max(_EXPONENT_TOLERANCES)
    factors = []
    for base, power, _ in law[0].factors:
        simple = round(2 * power) / 2 if allows_halves and abs(power) % 1 > 0.4 else round(power)
        if simple and abs(simple - power) < tolerance:
            factors.append(Factor(base, simple))
    return tuple(factors)


def seeds(
    data: Data, rows: Rows, view: View, vocabulary: Vocabulary, library: Library, rng: random.Random
) -> Iterator[Sum]:
    """The best power law; then powers, functions and ratios of sums, alone and times the law's separable part."""
    weights = np.sqrt(rows.weights) * view.slope(rows.target)
    law = _power_law(data, rows)
    yield law
    for apart in dict.fromkeys(((), _separable_part(law, rng))):
        values = product_of(apart, rows.columns)
        sign = math.copysign(1, np.mean(rows.target / values))
        rest = Rows(rows.columns, sign * rows.target / values, weights * np.abs(values))
        powers = [_power(rest, exponent, library, rng) for exponent in (*_POWERS, rng.choice(_RARER_POWERS))]
        inverses = [
            _inverted(rest, function, library, rng) for name in _INVERSES if (function := vocabulary.named(name))
        ]
        for source in (*powers, *inverses, _ratios(rest, library, rng)):
            with contextlib.suppress(*NUMERIC_ERRORS):
                for factors in source:
                    yield (Term(sign, apart + factors),)


def _transformed_sums(
    rows: Rows, transform: Callable[[np.ndarray], np.ndarray], library: Library, rng: random.Random
) -> Iterator[Sum]:
    """Sums near the transformed target, weighted so that their errors are those of the target to first order."""
    y = rows.target
    step = 1e-6 * np.abs(rows.target) + TINY
    scale = rows.weights * np.abs(2 * step / (transform(y + step) - transform(y - step)))
    scale /= scale.max()
    if np.isfinite(scale * transform(y)).all():
        yield from (terms for (terms,) in _greedy(scale * transform(y), [scale], rows, library, rng))


def _power(rows: Rows, exponent: float, library: Library, rng: random.Random) -> Iterator[Product]:
    if exponent % 1 == 0 or rows.target.min() >= 0:
        yield from (
            (bracket(terms, exponent),)
            for terms in _transformed_sums(rows, lambda y: y ** (1 / exponent), library, rng)
        )


def _inverted(rows: Rows, function: Primitive, library: Library, rng: random.Random) -> Iterator[Product]:
    if function.name == "exp" or np.abs(rows.target).max() < math.pi / 2:
        yield from (
            (applied(function, terms),) for terms in _transformed_sums(rows, _INVERSES[function.name], library, rng)
        )


def _ratios(rows: Rows, library: Library, rng: random.Random) -> Iterator[Product]:
    """`y = P / (1 + Q)` is `y = P - y Q`."""
    weighted = rows.weights * rows.target
    for above, below in _greedy(weighted, [rows.weights, -weighted], rows, library, rng):
        if above and below:
            yield bracket(above), bracket((Term(1.0), *below), -1)
