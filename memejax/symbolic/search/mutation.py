"""The children of a formula. Most insert the library's terms where its derivatives say that they would help.

To "free" a term is to let its exponents be fitted, so that it can drift to the right power law from a wrong one. To
make it "dense" is also to give it every positive column that it lacks, at the power 0.
"""

import contextlib
import math
import random
from collections.abc import Callable, Iterable, Iterator
from typing import cast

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
    evaluate,
    mapped,
    product_of,
    rewritten,
    scaled,
    spliced,
    values_of,
)
from memejax.symbolic.formulas.vocabulary import Vocabulary
from memejax.symbolic.search.library import Library
from memejax.symbolic.search.screening import Probe, TermMatrix
from memejax.symbolic.search.sites import Site, sites_of
from memejax.symbolic.search.term_generator import TermGenerator

# With more positive columns than this, a dense term takes a random half as many.
_MAX_DENSE = 9
# The share of freed terms that are also made dense.
_DENSE_SHARE = 0.75
# A screen gives its best term, and random ones from among this many of the best.
_SHORTLIST = 6
# The powers of new brackets. A repeated one is that much more likely.
_POWERS = (-1, -1, -1, -0.5, -0.5, 0.5, 0.5, 2, -2)
_MAX_POWER = 4

# The chances of each mutation's choices, under the mutation's name.
_ADD_DENSE = 0.4
_ADD_FREE = 0.4
_MULTIPLY_DENSE = 0.6
_MULTIPLY_FREE_HOST = 0.1
_MULTIPLY_FREE_TERM = 0.6
_MULTIPLY_FREE_POWER = 0.25
_RAISE_DENSE = 0.7
_RAISE_FREE_POWER = 0.5
_SHIFT_FREE = 0.2
_REGROUP_WITH_CALLS = 0.6
_REGROUP_WITHOUT_CALLS = 0.1
_REGROUP_BY_LARGEST_POWER = 0.6
_REGROUP_KEEP_CALL = 0.25
_WRAP_WHOLE_SUM = 0.6
_WRAP_FREE = 0.5
_WRAP_AS_PRODUCT = 0.6
_WRAP_WITH_CONSTANT = 0.5
_WRAP_FREE_POWER = 0.3
_GUESS_REUSE_LAW = 0.4
_GUESS_KEEP_CALL = 0.6
_FREE_ALL = 0.3
_FREE_WITH_CONSTANT = 0.5
_FREE_DENSE = 0.7
_FREE_CALLS = 0.4
_CUT_TERM = 0.4
_CUT_REPLACE_FUNCTION = 0.7
_CUT_FREE = 0.5
# In a wrap, a power is as likely as this many functions.
_WRAP_POWER_WEIGHT = 4

# A bracket under a power must not reach 0. At first it may fall by these shares of the way there.
_MULTIPLY_MAX_FALL = 0.8
_SHIFT_MAX_FALL = 0.7
_WRAP_MAX_FALL = 0.9
# The widest range of the argument of a new exponential.
_MAX_EXP_RANGE = 3


def _damping(falls: np.ndarray, max_fall: float) -> float:
    """The factor that keeps every fall under the limit."""
    return min(1, max_fall / max(float(falls.max()), TINY))


def _nearest_whole(power: float) -> float:
    """Other than 0."""
    return round(power) or math.copysign(1, power)


def _clipped(power: float) -> float:
    return float(np.clip(power, -_MAX_POWER, _MAX_POWER))


class Mutator:
    """Makes the children of one parent on some rows. They are not yet in normal form."""

    def __init__(
        self, parent: Sum, data: Data, rows: Rows, view: View, vocabulary: Vocabulary, rng: random.Random
    ) -> None:
        self._data = data
        self._columns = rows.columns
        self._vocabulary = vocabulary
        self._rng = rng
        self.parent = mapped(parent, lambda term: Term(term.coefficient, term.factors, True))
        predicted = evaluate(parent, rows.columns)
        root_weights = np.sqrt(rows.weights)
        self._residual = np.nan_to_num(root_weights * (view.warp(rows.target) - view.warp(predicted)))
        self.sites = sites_of(self.parent, rows.columns, np.nan_to_num(root_weights * view.slope(predicted)))
        positive = [column for column in data.varying if data.positive[column]]
        self._dense = positive if len(positive) <= _MAX_DENSE else sorted(rng.sample(positive, _MAX_DENSE // 2))
        self._logs = {column: np.log(rows.columns[column]) - data.centres[column] for column in self._dense}
        # How the residual would change with each coefficient.
        self._changes = [site.slope * site.value for site in self.sites]

    def _is_positive(self, base: int | Call) -> bool:
        return bool((values_of(base, self._columns) > 0).all())

    def _freed(self, term: Term, dense: bool) -> Term:
        factors = [
            Factor(base, power, free or (self._data.positive[base] if isinstance(base, int) else power % 1 != 0))
            for base, power, free in term.factors
        ]
        if dense:
            present = [factor.base for factor in factors]
            factors += [Factor(column, 0.0, True) for column in self._dense if column not in present]
        return Term(term.coefficient, tuple(factors), True)

    def _maybe_freed(self, term: Term, chance: float) -> Term:
        draw = self._rng.random()
        return self._freed(term, dense=draw < _DENSE_SHARE * chance) if draw < chance else term

    def _replaced(self, site: Site, *terms: Term) -> Sum:
        """The parent with any number of terms in place of the site's."""
        return rewritten(self.parent, site.path, spliced(site.terms, site.place, *terms))

    def _times(self, site: Site, factors: Product, scale: float, free_chance: float) -> Sum:
        host = self._maybe_freed(site.term, free_chance)
        return self._replaced(site, Term(host.coefficient * scale, host.factors + factors))

    def _with_factors(self, site: Site, factors: Product, dense: bool) -> Sum:
        """More factors in the site's term, which is rescaled to stay most as it was."""
        values = product_of(factors, self._columns)
        if dense and (values > 0).all():
            return self._replaced(site, self._refitted(site, site.term.factors + factors))
        old = site.slope * site.value
        new = old * values
        scale = float(np.sign(new @ old) * np.sqrt((old @ old) / (new @ new)))
        return self._times(site, factors, scale, free_chance=float(dense))

    def _refitted(self, site: Site, factors: Product) -> Term:
        """A term with these factors and free exponents, fitted to the site's term in logarithms."""
        ratio = site.value / product_of(factors, self._columns)
        logs = np.array([np.ones_like(site.value), *self._logs.values()])
        usable = np.isfinite(ratio) & (ratio != 0)
        if not usable.any():
            raise ArithmeticError
        level, *powers = np.linalg.lstsq(logs.T[usable], np.log(np.abs(ratio[usable])))[0].tolist()
        level -= sum(power * self._data.centres[column] for column, power in zip(self._logs, powers, strict=True))
        law = (Factor(column, power, True) for column, power in zip(self._logs, powers, strict=True))
        return Term(math.copysign(math.exp(level), float(np.median(ratio[usable]))), (*factors, *law))

    def _probe(self, direction: np.ndarray, site: Site, dense: bool) -> Probe:
        """If `dense`, what refitted exponents could explain is not credited to a new term."""
        changes = list(self._changes)
        if dense:
            owners = [other for other in self.sites if other is site or (other.path == () and len(other.terms) == 1)]
            changes += [owner.slope * owner.value * logs for owner in owners for logs in self._logs.values()]
        return Probe.of(np.nan_to_num(direction, posinf=0, neginf=0), changes, self._residual)

    def _screened(self, matrix: TermMatrix, probe: Probe, count: int) -> Iterator[tuple[Product, np.ndarray]]:
        """The best term and some other good ones, with their values."""
        best = matrix.best(probe, _SHORTLIST)
        runners_up = self._rng.sample(best[1:], min(count - 1, len(best[1:])))
        for _, product in best[:1] + runners_up:
            yield product, product_of(product, self._columns)

    def added(self, site: Site, library: Library) -> Iterator[Sum]:
        """A new term in the site's sum."""
        dense = self._rng.random() < _ADD_DENSE
        probe = self._probe(site.slope, site, dense)
        host = self._freed(site.term, dense=True) if dense else site.term
        for product, values in self._screened(library.terms, probe, count=3):
            # The linear estimate may overshoot, so sometimes the term starts smaller.
            new = Term(probe.coefficient(values) * self._rng.choice((1, 1, 0.3)), product)
            yield self._replaced(site, host, self._maybe_freed(new, _ADD_FREE))

    def multiplied(self, site: Site, library: Library) -> Iterator[Sum]:
        """The site's term times something that is `1 + c T` to first order."""
        rng = self._rng
        dense = rng.random() < _MULTIPLY_DENSE
        free_chance = 1.0 if dense else _MULTIPLY_FREE_HOST
        exp = self._vocabulary.named("exp")
        probe = self._probe(site.slope * site.value, site, dense)
        weights = probe.direction**2 / (probe.direction**2).sum()
        for rank, (product, values) in enumerate(self._screened(library.terms, probe, count=2)):
            slope = probe.coefficient(values)
            mean = float(weights @ values)
            for form in rng.sample(("sum", "alone", "exp", "power", "power", "power"), 3 if rank else 5):
                factors = self._maybe_freed(Term(slope, product), _MULTIPLY_FREE_TERM).factors
                if form == "alone":
                    yield self._with_factors(site, product, dense)
                elif form == "exp" and exp is not None:
                    rate = slope * min(1, _MAX_EXP_RANGE / (abs(slope) * float(np.ptp(values))))
                    call = applied(exp, (Term(rate, factors),))
                    yield self._times(site, (call,), math.exp(-rate * mean), free_chance)
                else:
                    power = 1 if form == "sum" else rng.choice(_POWERS)
                    rate = slope / power
                    if power != 1:
                        rate *= _damping(rate * (mean - values), _MULTIPLY_MAX_FALL)
                    free_power = power != 1 and rng.random() < _MULTIPLY_FREE_POWER
                    call = bracket((Term(1 - rate * mean), Term(rate, factors)), power, free_power)
                    yield self._times(site, (call,), 1, free_chance)

    def raised(self, site: Site, library: Library) -> Iterator[Sum]:
        """The site's term times a power of a call."""
        dense = self._rng.random() < _RAISE_DENSE
        probe = self._probe(site.slope * site.value, site, dense)
        for (call,), values in self._screened(library.logarithms, probe, count=3):
            power = call.power * probe.coefficient(np.log(np.abs(values)))
            whole = _nearest_whole(power)
            free = self._is_positive(call.base) and self._rng.random() < _RAISE_FREE_POWER
            yield self._with_factors(site, (Factor(call.base, _clipped(power if free else whole), free),), dense)

    def shifted(self, site: Site, library: Library) -> Iterator[Sum]:
        """A sum in place of one of the site's variables or calls."""
        if not site.term.factors:
            return
        place = self._rng.randrange(len(site.term.factors))
        base, power, free = site.term.factors[place]
        old = values_of(base, self._columns)
        probe = self._probe(site.slope * site.value * power / old, site, dense=False)
        constant = ((), np.ones_like(old))
        for product, values in [constant, *self._screened(library.terms, probe, count=2)]:
            rate = probe.coefficient(values)
            if power != 1:
                rate *= _damping(-rate * values / old, _SHIFT_MAX_FALL)
            shift = self._maybe_freed(Term(rate, product), _SHIFT_FREE if product else 0)
            terms = (Term(1.0, (Factor(base),)), shift)
            half = round(2 * power) / 2 or power
            whole = math.copysign(max(round(abs(power)), 1), power)
            for new_power in {power, half, whole}:
                factor = bracket(terms, new_power, free and new_power == power)
                yield self._replaced(site, Term(site.term.coefficient, spliced(site.term.factors, place, factor)))

    def _law_from_elsewhere(self, site: Site) -> Product:
        """The power law of another term, with its exponents rescaled and rounded to halves."""
        rng = self._rng
        groups = [
            tuple(factor for factor in other.term.factors if isinstance(factor.base, int))
            for other in self.sites
            if other is not site
        ]
        group = rng.choice([group for group in groups if group] or [(Factor(rng.choice(self._data.varying)),)])
        largest = max(abs(factor.power) for factor in group)
        unit = largest if rng.random() < _REGROUP_BY_LARGEST_POWER else rng.choice((1, 2))
        unit *= rng.choice((1, -1))
        return tuple(Factor(base, half) for base, power, _ in group if (half := round(2 * power / unit) / 2))

    def _with_some_calls(self, factors: Product, keep_chance: float) -> Product:
        """All the columns, and each call by chance."""
        return tuple(factor for factor in factors if isinstance(factor.base, int) or self._rng.random() < keep_chance)

    def regrouped(self, site: Site, generator: TermGenerator) -> Iterator[Sum]:
        """Other calls of a group of variables that the formula has found, in place of some of the site's calls.

        A rough fit often has the right dimensionless group inside the wrong function.
        """
        law = self._law_from_elsewhere(site)
        family: list[Product] = [(call,) for call in generator.family(law, product_of(law, self._columns))]
        kept = self._with_some_calls(site.term.factors, _REGROUP_KEEP_CALL)
        dropped = tuple(factor for factor in site.term.factors if factor not in kept)
        direction = site.slope * site.value
        changes = [other.slope * other.value for other in self.sites if other.path == site.path]
        changes += [direction * logs for logs in self._logs.values()]
        # The new call must also explain what the dropped ones did.
        residual = np.nan_to_num(self._residual + direction * np.log(np.abs(product_of(dropped, self._columns))))
        probe = Probe.of(direction, changes, residual)
        family_logs = np.log(np.abs([product_of(product, self._columns) for product in family]))
        for _, (call,) in TermMatrix(family, family_logs, centred=True).best(probe, count=5):
            power = probe.coefficient(np.log(np.abs(values_of(call.base, self._columns))))
            factors = (*kept, Factor(call.base, _clipped(_nearest_whole(power))))
            yield self._replaced(site, self._refitted(site, factors))

    def _through_power(self, terms: Sum, values: np.ndarray) -> Sum:
        """About the same values, by way of a power of a bracket."""
        rng = self._rng
        mean = float(values.mean())
        power = rng.choice(_POWERS)
        # Dividing by this keeps the bracket well away from 0.
        spread = float(np.abs(values - mean).max()) * rng.uniform(2.2, 4)
        has_one_sign = (values * mean > 0).all()
        if not (has_one_sign and rng.random() < _WRAP_AS_PRODUCT):
            inner = (Term(1 - mean / spread), *scaled(terms, 1 / spread))
            return Term(spread / power, (bracket(inner, power),)), Term(mean - spread / power)
        if len(terms) == 1 or rng.random() < _WRAP_WITH_CONSTANT:
            rate = 1 / (power * mean)
            rate *= _damping(rate * (mean - values), _WRAP_MAX_FALL)
            inner = (Term(1 - rate * mean), *scaled(terms, rate))
            return (Term(mean, (bracket(inner, power, free=rng.random() < _WRAP_FREE_POWER),)),)
        return (Term(mean, (bracket(scaled(terms, 1 / mean), 1.0, free=True),)),)

    def _through(self, function: Primitive | None, terms: Sum, values: np.ndarray) -> Sum:
        """About the same values, by way of a function, or of a power if there is none."""
        if function is None:
            return self._through_power(terms, values)
        rng = self._rng
        size = float(np.abs(values).max())
        other_arguments = [(Term(1.0, (Factor(rng.choice(self._data.varying)),)),) for _ in range(function.arity - 1)]
        # The argument stays within 1 of a point where the function is nearly straight.
        inner = scaled(terms, rng.uniform(0.3, 0.95) / size)
        if function.name in ("log", "cos"):
            inner = (Term(1.0), *inner)
        factors = (applied(function, inner, *other_arguments),)
        new = product_of(factors, self._columns)
        slope = float((new - new.mean()) @ values / (len(new) * new.var()))
        offset = float(values.mean()) - slope * float(new.mean())
        return (Term(slope, factors), Term(offset)) if abs(offset) > 0.2 * size else (Term(slope, factors),)

    def wrapped(self, site: Site) -> Sum:
        """The site's term, or its whole sum, through a function or a power."""
        function = self._rng.choice([None] * _WRAP_POWER_WEIGHT + list(self._vocabulary.functions))
        if len(site.terms) > 1 and self._rng.random() < _WRAP_WHOLE_SUM:
            return rewritten(self.parent, site.path, self._through(function, site.terms, site.total))
        term = self._maybe_freed(site.term, _WRAP_FREE)
        return self._replaced(site, *self._through(function, (term,), site.value))

    def guessed(self, site: Site, generator: TermGenerator) -> Sum:
        """The site's term times a random call, or one of a power law that the formula already has."""

        def dense_if_law(term: Term) -> Term:
            return self._freed(term, dense=True) if term.factors and isinstance(term.factors[0].base, int) else term

        rng = self._rng
        factor = generator.call()
        call = cast("Call", factor.base)
        argument = call.arguments[0]
        donors = [other for other in self.sites if other.path and other.term.factors]
        if donors and rng.random() < _GUESS_REUSE_LAW:
            donor = rng.choice(donors)
            scale = rng.choice((-1, 1)) * rng.uniform(0.5, 2) / float(np.median(np.abs(donor.value)))
            argument = (*(term for term in argument if not term.factors), *scaled((donor.term,), scale))
        new = Factor(Call(call.function, (mapped(argument, dense_if_law), *call.arguments[1:])), factor.power)
        kept = self._with_some_calls(site.term.factors, _GUESS_KEEP_CALL)
        return self._replaced(site, self._refitted(site, (*kept, new)))

    def with_free_exponents(self, site: Site) -> Sum:
        """Free exponents in the site's term or in all, and perhaps a small constant beside it."""
        rng = self._rng
        if rng.random() < _FREE_ALL:
            return mapped(self.parent, lambda term: self._freed(term, dense=False))
        constants = [Term(1e-3 * float(np.abs(site.value).mean()))] if rng.random() < _FREE_WITH_CONSTANT else []
        term = self._freed(site.term, dense=rng.random() < _FREE_DENSE)
        if rng.random() < _FREE_CALLS:
            factors = tuple(
                Factor(base, power, free or (isinstance(base, Call) and self._is_positive(base)))
                for base, power, free in term.factors
            )
            term = Term(term.coefficient, factors)
        return self._replaced(site, term, *constants)

    def cut(self, site: Site) -> Sum:
        """Without the site's term, or one of its factors, or with the function of one taken off or exchanged."""
        rng = self._rng
        factors = site.term.factors
        if not factors or (len(site.terms) > 1 and rng.random() < _CUT_TERM):
            return self._replaced(site) if len(site.terms) > 1 else self.parent
        place = rng.randrange(len(factors))
        base, power, _ = factors[place]
        replacement: Product = ()
        if isinstance(base, Call) and rng.random() < _CUT_REPLACE_FUNCTION:
            function = rng.choice([None, *(each for each in self._vocabulary.functions if each.arity == 1)])
            replacement = (Factor(Call(function, base.arguments[:1]), rng.choice((power, 1, -1))),)
        factors = spliced(factors, place, *replacement)
        old = site.value * site.slope
        new = product_of(factors, self._columns) * site.slope
        return self._replaced(site, self._maybe_freed(Term(float(old @ new / (new @ new)), factors), _CUT_FREE))

    def trimmed(self) -> Iterator[Sum]:
        """The parent without each of its terms, and with each call made a constant or a straight line."""
        for site in self.sites:
            if len(site.terms) > 1:
                yield self._replaced(site)
            for place, (base, power, _) in enumerate(site.term.factors):
                if not isinstance(base, Call):
                    continue
                rest = spliced(site.term.factors, place)
                values = values_of(base, self._columns)
                yield self._replaced(site, Term(site.term.coefficient * float(np.median(values**power)), rest))
                inner = evaluate(base.arguments[0], self._columns)
                slope = float((inner - inner.mean()) @ values / (len(inner) * inner.var() + TINY))
                line = (Term(float(values.mean() - slope * inner.mean())), *scaled(base.arguments[0], slope))
                yield self._replaced(site, Term(site.term.coefficient, (*rest, bracket(line, power))))

    def children(self, library: Library, generator: TermGenerator, full_generator: TermGenerator) -> list[Sum]:
        """Each mutation at a random site.

        `generator` has the functions of this round, and `full_generator` all that the user allows.
        """
        rng = self._rng
        fourth = rng.choice((self.shifted, self.shifted, self.multiplied))
        mutations: list[Callable[[Site], Iterable[Sum]]] = [
            lambda site: self.multiplied(site, library),
            lambda site: self.added(site, library),
            lambda site: self.raised(site, library),
            lambda site: fourth(site, library),
            *[lambda site: [self.wrapped(site)]] * 2,
            *[lambda site: [self.with_free_exponents(site)]] * 2,
            *[lambda site: [self.cut(site)]] * 2,
            lambda site: [self.guessed(site, generator)],
        ]
        sites = [rng.choice(self.sites) for _ in mutations]
        with_calls = [site for site in self.sites if any(isinstance(base, Call) for base, _, _ in site.term.factors)]
        if rng.random() < (_REGROUP_WITH_CALLS if with_calls else _REGROUP_WITHOUT_CALLS):
            mutations.append(lambda site: self.regrouped(site, full_generator))
            sites.append(rng.choice(with_calls or self.sites))
        children: list[Sum] = []
        for mutation, site in zip(mutations, sites, strict=True):
            with contextlib.suppress(*NUMERIC_ERRORS):
                children += mutation(site)
        return children
