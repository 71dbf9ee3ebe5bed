"""First formulas, by linear least squares on transforms of the target.

Terms are taken from the library one at a time, and dropped again when later ones make them needless.
"""

import contextlib
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from memejax.programs import Primitive
from memejax.symbolic.fitting.data import Data, Rows, View
from memejax.symbolic.formulas.formula import NUMERIC_ERRORS, Factor, Product, Sum, Term, applied, bracket, product_of
from memejax.symbolic.formulas.vocabulary import Vocabulary
from memejax.symbolic.search.library import Library
from memejax.symbolic.search.screening import Probe

_MAX_TERMS = 6
_MAX_SWAPPED = 5
_MAX_COLUMNS = 10
# A term is dropped if the square of the residual then grows by less than this share.
_NEEDLESS = 0.02
_INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {"exp": np.log, "asin": np.sin, "atan": np.tan}


def _solve(columns: list[np.ndarray], target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients, the residual, and what its square would grow by without each column."""
    rows = np.array(columns)
    units = np.linalg.norm(rows, axis=1) + 1e-300
    rows = rows / units[:, None]
    inverse = np.linalg.inv(rows @ rows.T + 1e-13 * np.eye(len(rows)))
    solution = inverse @ (rows @ target)
    return solution / units, target - solution @ rows, solution**2 / np.diagonal(inverse)


def _greedy(
    target: np.ndarray, directions: list[np.ndarray], rows: Rows, library: Library, rng: random.Random
) -> Iterator[list[Sum]]:
    """Ever better sums S_i, one for each direction d_i, such that `sum(d_i * S_i)` is near the target."""
    chosen: list[tuple[int, Product, np.ndarray]] = [(0, (), directions[0])]

    def best_beside(others: list[tuple[int, Product, np.ndarray]]) -> tuple[int, Product, np.ndarray]:
        probe = Probe.of(directions[0], [column for _, _, column in others], target)
        options = [
            (gain * rng.uniform(0.97, 1), side, product)
            for side, direction in enumerate(directions)
            for gain, product in library.terms.best(probe._replace(direction=direction), 2)
        ]
        _, side, product = max(options, key=lambda option: option[0])
        return side, product, directions[side] * product_of(product, rows.columns)

    for _ in range(min(_MAX_TERMS, len(target) // 3)):
        chosen.append(best_beside(chosen))
        # An early choice stood in for several terms, and may now give way to one of them.
        for at in range(1, len(chosen) - 1) if len(chosen) <= _MAX_SWAPPED else ():
            chosen[at] = best_beside(chosen[:at] + chosen[at + 1 :])
        while True:
            coefficients, residual, worth = _solve([column for _, _, column in chosen], target)
            if len(chosen) == 1 or worth.min() > _NEEDLESS * (residual @ residual) + 1e-20 * (target @ target):
                break
            del chosen[int(worth.argmin())]
        pairs = list(zip(coefficients.tolist(), chosen, strict=True))
        yield [tuple(Term(c, own) for c, (at, own, _) in pairs if at == side) for side in range(len(directions))]
        if residual @ residual < 1e-18 * (target @ target):
            return


def power_law(data: Data, rows: Rows) -> Iterator[Sum]:
    """The best one in logarithms."""
    usable = rows.target != 0
    columns = [each for each in data.varying if (rows.columns[each, usable] != 0).all()]
    logs = np.log(np.abs(np.vstack([np.full(usable.sum(), math.e), rows.columns[columns][:, usable]])))
    powers = np.linalg.lstsq(logs.T, np.log(np.abs(rows.target[usable])))[0][1:]
    strongest = np.argsort(-np.abs(powers) * logs[1:].std(axis=1))[:10]
    factors = tuple(
        Factor(columns[at], float(powers[at]), True)
        if data.positive[columns[at]]
        else Factor(columns[at], round(powers[at]))
        for at in strongest
    )
    values = product_of(factors, rows.columns)
    yield (Term(float(np.median((rows.target / values)[usable])), factors),)


def products(data: Data, rows: Rows, library: Library, rng: random.Random) -> Iterator[Sum]:
    """A power law times ever more calls, by regression on the logarithms of magnitudes, which ignores signs."""
    columns = [each for each in data.varying if (rows.columns[each] != 0).all()][:_MAX_COLUMNS]
    # Errors in logarithms are relative all the way down to the smallest value.
    relative = View(0, 0, knee=np.abs(rows.target[rows.target != 0]).min())
    weights = np.sqrt(relative.weights(rows.target, rows.weights)) * (rows.target != 0)
    target = weights * np.log(np.abs(np.where(rows.target == 0, 1, rows.target)))
    bases: list[Any] = list(columns)

    def logs(bases: list[Any]) -> list[np.ndarray]:
        return [weights, *(weights * np.log(np.abs(product_of((Factor(own),), rows.columns))) for own in bases)]

    def best_beside(others: list[Any]) -> Any:
        options = library.logarithms.best(Probe.of(weights, logs(others), target), 3)
        return max(options, key=lambda option: option[0] * rng.uniform(0.95, 1))[1][0].base

    for _ in range(4):
        bases.append(best_beside(bases))
        for at in range(len(columns), len(bases) - 1):
            bases[at] = best_beside(bases[:at] + bases[at + 1 :])
        powers = _solve(logs(bases), target)[0][1:].tolist()
        pairs = list(zip(bases, powers, strict=True))
        positive = [(product_of((Factor(base),), rows.columns) > 0).all() for base in bases]
        factors = tuple(
            Factor(base, power if free else round(power), bool(free))
            for (base, power), free in zip(pairs, positive, strict=True)
        )
        yield (Term(float(np.median(rows.target / product_of(factors, rows.columns))), factors),)


def _separable_part(law: Sum, rng: random.Random) -> Product:
    """The factors of a power law whose exponents are so near simple ones that they may stand apart from the rest."""
    tolerance = rng.choice((0.03, 0.1, 0.3))
    near = (
        (base, round(2 * power) / 2 if abs(power) % 1 > 0.4 and tolerance < 0.3 else round(power), power)
        for base, power, _ in law[0].factors
    )
    return tuple(Factor(base, simple) for base, simple, power in near if simple and abs(simple - power) < tolerance)


def seeds(
    data: Data, rows: Rows, view: View, vocabulary: Vocabulary, library: Library, rng: random.Random
) -> Iterator[Sum]:
    weights = np.sqrt(rows.weights) * view.slope(rows.target)
    law = next(power_law(data, rows))
    yield law
    for apart in dict.fromkeys(((), _separable_part(law, rng))):
        values = product_of(apart, rows.columns)
        sign = math.copysign(1, np.mean(rows.target / values))
        rest = Rows(rows.columns, sign * rows.target / values, weights * np.abs(values))
        powers = [_power(rest, exponent, library, rng) for exponent in (1, -1, 0.5, rng.choice((-0.5, -0.5, 2, -2)))]
        inverses = [
            _inverted(rest, function, library, rng) for name in _INVERSES if (function := vocabulary.named(name))
        ]
        for source in (*powers, *inverses, _ratios(rest, library, rng)):
            with contextlib.suppress(*NUMERIC_ERRORS):
                for factors in source:
                    yield (Term(sign, apart + factors),)


def _through(
    rows: Rows, transform: Callable[[np.ndarray], np.ndarray], library: Library, rng: random.Random
) -> Iterator[Sum]:
    """Sums near the transformed target, weighted so that their errors are those of the target to first order."""
    y = rows.target
    step = 1e-6 * np.abs(rows.target) + 1e-300
    scale = rows.weights * np.abs(2 * step / (transform(y + step) - transform(y - step)))
    scale /= scale.max()
    if np.isfinite(scale * transform(y)).all():
        yield from (terms for (terms,) in _greedy(scale * transform(y), [scale], rows, library, rng))


def _power(rows: Rows, exponent: float, library: Library, rng: random.Random) -> Iterator[Product]:
    if exponent % 1 == 0 or rows.target.min() >= 0:
        yield from (
            (bracket(terms, exponent),) for terms in _through(rows, lambda y: y ** (1 / exponent), library, rng)
        )


def _inverted(rows: Rows, function: Primitive, library: Library, rng: random.Random) -> Iterator[Product]:
    if function.name == "exp" or np.abs(rows.target).max() < math.pi / 2:
        yield from ((applied(function, terms),) for terms in _through(rows, _INVERSES[function.name], library, rng))


def _ratios(rows: Rows, library: Library, rng: random.Random) -> Iterator[Product]:
    """`y = P / (1 + Q)` is `y = P - y Q`."""
    weighted = rows.weights * rows.target
    for above, below in _greedy(weighted, [rows.weights, -weighted], rows, library, rng):
        if above and below:
            yield bracket(above), bracket((Term(1.0), *below), -1)
