"""The children of a formula. Most insert the library's terms where its derivatives say that they would help."""

import contextlib
import functools
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from memejax.programs import Primitive
from memejax.symbolic.fitting.data import Data, Rows, View
from memejax.symbolic.formulas.formula import (
    NUMERIC_ERRORS,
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
)
from memejax.symbolic.formulas.vocabulary import Vocabulary
from memejax.symbolic.search.library import Library
from memejax.symbolic.search.screening import Probe, TermMatrix
from memejax.symbolic.search.sites import Site, sites_of
from memejax.symbolic.search.term_generator import TermGenerator

_MAX_DENSE = 9
_POWERS = (-1, -1, -1, -0.5, -0.5, 0.5, 0.5, 2, -2)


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
        root = np.sqrt(rows.weights)
        self._residual = np.nan_to_num(root * (view.warp(rows.target) - view.warp(predicted)))
        self.sites = sites_of(self.parent, rows.columns, np.nan_to_num(root * view.slope(predicted)))
        dense = [column for column in data.varying if data.positive[column]]
        self._dense = dense if len(dense) <= _MAX_DENSE else sorted(rng.sample(dense, _MAX_DENSE // 2))
        self._logs = {column: np.log(rows.columns[column]) - data.centres[column] for column in self._dense}
        self._changes = [site.slope * site.value for site in self.sites]

    # Fitted exponents let a term drift to the right power law from a wrong one.

    def _loose(self, term: Term, dense: bool) -> Term:
        factors = [
            Factor(base, power, free or (self._data.positive[base] if isinstance(base, int) else power % 1 != 0))
            for base, power, free in term.factors
        ]
        present = [factor.base for factor in factors]
        extra = [Factor(column, 0.0, True) for column in self._dense if dense and column not in present]
        return Term(term.coefficient, (*factors, *extra), True)

    def _maybe_loose(self, term: Term, chance: float) -> Term:
        roll = self._rng.random()
        return self._loose(term, roll < 0.75 * chance) if roll < chance else term

    def _with(self, site: Site, *terms: Term) -> Sum:
        return rewritten(self.parent, site.path, spliced(site.terms, site.place, *terms))

    def _times(self, site: Site, factors: Product, scale: float, chance: float) -> Sum:
        host = self._maybe_loose(site.term, chance)
        return self._with(site, Term(host.coefficient * scale, host.factors + factors))

    def _joined(self, site: Site, factors: Product, dense: bool) -> Sum:
        if dense and (product_of(factors, self._columns) > 0).all():
            return self._with(site, self._refitted(site, site.term.factors + factors))
        return self._times(site, factors, self._matching(site, factors), float(dense))

    def _matching(self, site: Site, factors: Product) -> float:
        """The multiple of a new factor that leaves the site's term most as it was."""
        old = site.slope * site.value
        new = old * product_of(factors, self._columns)
        return float(np.sign(new @ old) * np.sqrt((old @ old) / (new @ new)))

    def probe(self, direction: np.ndarray, site: Site, dense: bool) -> Probe:
        changes = list(self._changes)
        if dense:
            owners = [each for each in self.sites if each is site or (each.path == () and len(each.terms) == 1)]
            changes += [each.slope * each.value * logs for each in owners for logs in self._logs.values()]
        return Probe.of(np.nan_to_num(direction, posinf=0, neginf=0), changes, self._residual)

    def _winners(self, matrix: TermMatrix, probe: Probe, count: int) -> Iterator[tuple[Product, np.ndarray]]:
        best = matrix.best(probe, 6)
        for _, product in best[:1] + self._rng.sample(best[1:], min(count - 1, len(best[1:]))):
            yield product, product_of(product, self._columns)

    def added(self, site: Site, library: Library) -> Iterator[Sum]:
        """A new term in the site's sum."""
        dense = self._rng.random() < 0.4
        probe = self.probe(site.slope, site, dense)
        for product, values in self._winners(library.terms, probe, 3):
            new = Term(probe.coefficient(values) * self._rng.choice((1, 1, 0.3)), product)
            yield self._with(site, self._loose(site.term, True) if dense else site.term, self._maybe_loose(new, 0.4))

    def multiplied(self, site: Site, library: Library) -> Iterator[Sum]:
        """The site's term times something that is `1 + c T` to first order."""
        rng = self._rng
        dense = self._rng.random() < 0.6
        exp = self._vocabulary.named("exp")
        probe = self.probe(site.slope * site.value, site, dense)
        chance = 1.0 if dense else 0.1
        weights = probe.direction**2 / (probe.direction**2).sum()
        for rank, (product, values) in enumerate(self._winners(library.terms, probe, 2)):
            slope = probe.coefficient(values)
            mean = float(weights @ values)
            for form in rng.sample(("sum", "alone", "exp", "power", "power", "power"), 3 if rank else 5):
                new = self._maybe_loose(Term(slope, product), 0.6)
                if form == "alone":
                    yield self._joined(site, product, dense)
                elif form == "exp" and exp is not None:
                    rate = slope * min(1, 3 / (abs(slope) * float(np.ptp(values))))
                    inner = applied(exp, (Term(rate, new.factors),))
                    yield self._times(site, (inner,), math.exp(-rate * mean), chance)
                else:
                    power = 1 if form == "sum" else rng.choice(_POWERS)
                    rate = slope / power
                    if power != 1:
                        rate *= min(1, 0.8 / max(float((rate * (mean - values)).max()), 1e-300))
                    terms = (Term(1 - rate * mean), Term(rate, new.factors))
                    yield self._times(site, (bracket(terms, power, power != 1 and rng.random() < 0.25),), 1, chance)

    def raised(self, site: Site, library: Library) -> Iterator[Sum]:
        """The site's term times a power of a call."""
        dense = self._rng.random() < 0.7
        probe = self.probe(site.slope * site.value, site, dense)
        for ((base, power, _),), values in self._winners(library.logarithms, probe, 3):
            power *= probe.coefficient(np.log(np.abs(values)))
            whole = round(power) or math.copysign(1, power)
            free = bool((product_of((Factor(base),), self._columns) > 0).all()) and self._rng.random() < 0.5
            factors = (Factor(base, float(np.clip(power if free else whole, -4, 4)), free),)
            yield self._joined(site, factors, dense)

    def shifted(self, site: Site, library: Library) -> Iterator[Sum]:
        """A sum in place of one of the site's variables or calls."""
        if not site.term.factors:
            return
        place = self._rng.randrange(len(site.term.factors))
        base, power, free = site.term.factors[place]
        own = product_of((Factor(base),), self._columns)
        probe = self.probe(site.slope * site.value * power / own, site, False)
        for product, values in [((), np.ones_like(own)), *self._winners(library.terms, probe, 2)]:
            rate = probe.coefficient(values)
            if power != 1:
                rate *= min(1, 0.7 / max(float((-rate * values / own).max()), 1e-300))
            terms = (Term(1.0, (Factor(base),)), self._maybe_loose(Term(rate, product), 0.2 * bool(product)))
            for new in {power, round(2 * power) / 2 or power, math.copysign(max(round(abs(power)), 1), power)}:
                factor = bracket(terms, new, free and new == power)
                yield self._with(site, Term(site.term.coefficient, spliced(site.term.factors, place, factor)))

    def regrouped(self, site: Site, generator: TermGenerator) -> Iterator[Sum]:
        """Other calls of a group of variables that the formula has found, in place of some of the site's calls.

        A rough fit often has the right dimensionless group inside the wrong function.
        """
        rng = self._rng
        factors = site.term.factors
        groups = [
            tuple(own for own in each.term.factors if isinstance(own.base, int))
            for each in self.sites
            if each is not site
        ]
        group = rng.choice([own for own in groups if own] or [(Factor(rng.choice(self._data.varying)),)])
        unit = max(abs(own.power) for own in group) if rng.random() < 0.6 else rng.choice((1, 2))
        unit *= rng.choice((1, -1))
        law = tuple(Factor(base, whole) for base, power, _ in group if (whole := round(2 * power / unit) / 2))
        family: list[Product] = [(each,) for each in generator.family(law, product_of(law, self._columns))]
        kept = tuple(own for own in factors if isinstance(own.base, int) or rng.random() < 0.25)
        own = site.slope * site.value
        gone = tuple(each for each in factors if each not in kept)
        changes = [each.slope * each.value for each in self.sites if each.path == site.path] + [
            own * logs for logs in self._logs.values()
        ]
        probe = Probe.of(
            own, changes, np.nan_to_num(self._residual + own * np.log(np.abs(product_of(gone, self._columns))))
        )
        matrix = TermMatrix(family, np.log(np.abs([product_of(each, self._columns) for each in family])), centred=True)
        for _, ((base, _, _),) in matrix.best(probe, 5):
            power = probe.coefficient(np.log(np.abs(product_of((Factor(base),), self._columns))))
            new = (*kept, Factor(base, float(np.clip(round(power) or math.copysign(1, power), -4, 4))))
            yield self._with(site, self._refitted(site, new))

    def _refitted(self, site: Site, factors: Product) -> Term:
        """A term with these factors and free exponents, fitted to the site's term in logarithms."""
        ratio = site.value / product_of(factors, self._columns)
        logs = np.array([np.ones_like(site.value), *self._logs.values()])
        sound = np.isfinite(ratio) & (ratio != 0)
        if not sound.any():
            raise ArithmeticError
        level, *powers = np.linalg.lstsq(logs.T[sound], np.log(np.abs(ratio[sound])))[0].tolist()
        level -= sum(power * self._data.centres[column] for column, power in zip(self._logs, powers, strict=True))
        extra = (Factor(column, power, True) for column, power in zip(self._logs, powers, strict=True))
        return Term(math.copysign(math.exp(level), float(np.median(ratio[sound]))), (*factors, *extra))

    def _through(self, function: Primitive | None, terms: Sum, values: np.ndarray) -> Sum:
        """About the same values, by way of a function or a power."""
        rng = self._rng
        mean = float(values.mean())
        size = float(np.abs(values).max())
        if function is None:
            power = rng.choice(_POWERS)
            reach = float(np.abs(values - mean).max()) * rng.uniform(2.2, 4)
            if (values * mean > 0).all() and rng.random() < 0.6:
                if len(terms) == 1 or rng.random() < 0.5:
                    rate = 1 / (power * mean)
                    rate *= min(1, 0.9 / max(float((rate * (mean - values)).max()), 1e-300))
                    return (
                        Term(
                            mean, (bracket((Term(1 - rate * mean), *scaled(terms, rate)), power, rng.random() < 0.3),)
                        ),
                    )
                return (Term(mean, (bracket(scaled(terms, 1 / mean), 1.0, True),)),)
            inner = (Term(1 - mean / reach), *scaled(terms, 1 / reach))
            return Term(reach / power, (bracket(inner, power),)), Term(mean - reach / power)
        others = [(Term(1.0, (Factor(rng.choice(self._data.varying)),)),) for _ in range(function.arity - 1)]
        scale = rng.uniform(0.3, 0.95) / size
        origin = float(function.name in ("log", "cos"))
        inner = ((Term(origin),) if origin else ()) + scaled(terms, scale)
        factors = (applied(function, inner, *others),)
        new = product_of(factors, self._columns)
        slope = float((new - new.mean()) @ values / (len(new) * new.var()))
        offset = mean - slope * float(new.mean())
        return (Term(slope, factors), *([Term(offset)] if abs(offset) > 0.2 * size else []))

    def wrapped(self, site: Site) -> Sum:
        """The site's term, or its whole sum, through a function or a power."""
        function = self._rng.choice([None] * 4 + list(self._vocabulary.functions))
        if len(site.terms) > 1 and self._rng.random() < 0.6:
            return rewritten(self.parent, site.path, self._through(function, site.terms, site.total))
        return self._with(site, *self._through(function, (self._maybe_loose(site.term, 0.5),), site.value))

    def guessed(self, site: Site, generator: TermGenerator) -> Sum:
        """The site's term times a random call, or one of a power law that the formula already has."""
        rng = self._rng
        factor = generator.call()
        call: Call = factor.base  # type: ignore[assignment]
        inner = [each for each in self.sites if each.path and each.term.factors]
        first = call.arguments[0]
        if inner and rng.random() < 0.4:
            donor = rng.choice(inner)
            size = rng.choice((-1, 1)) * rng.uniform(0.5, 2) / float(np.median(np.abs(donor.value)))
            first = (*(term for term in first if not term.factors), *scaled((donor.term,), size))
        first = tuple(
            mapped(
                (term,),
                lambda own: self._loose(own, True) if own.factors and isinstance(own.factors[0].base, int) else own,
            )[0]
            for term in first
        )
        factors = (Factor(Call(call.function, (first, *call.arguments[1:])), factor.power),)
        kept = tuple(each for each in site.term.factors if isinstance(each.base, int) or rng.random() < 0.6)
        return self._with(site, self._refitted(site, kept + factors))

    def loosened(self, site: Site) -> Sum:
        """Free exponents in the site's term or in all, and perhaps a constant beside it."""
        rng = self._rng
        if rng.random() < 0.3:
            return mapped(self.parent, lambda term: self._loose(term, False))
        extra = [Term(1e-3 * float(np.abs(site.value).mean()))] if rng.random() < 0.5 else []
        term = self._loose(site.term, rng.random() < 0.7)
        if rng.random() < 0.4:
            term = Term(
                term.coefficient,
                tuple(
                    Factor(
                        base,
                        power,
                        free
                        or (isinstance(base, Call) and bool((product_of((Factor(base),), self._columns) > 0).all())),
                    )
                    for base, power, free in term.factors
                ),
            )
        return self._with(site, term, *extra)

    def cut(self, site: Site) -> Sum:
        """Without the site's term, or one of its factors, or with the function of one taken off or exchanged."""
        rng = self._rng
        factors = site.term.factors
        if not factors or (len(site.terms) > 1 and rng.random() < 0.4):
            return self._with(site) if len(site.terms) > 1 else self.parent
        place = rng.randrange(len(factors))
        base, power, _ = factors[place]
        new: Product = ()
        if isinstance(base, Call) and rng.random() < 0.7:
            function = rng.choice([None, *(each for each in self._vocabulary.functions if each.arity == 1)])
            new = (Factor(Call(function, base.arguments[:1]), rng.choice((power, 1, -1))),)
        rest = spliced(factors, place, *new)
        old = site.value * site.slope
        now = product_of(rest, self._columns) * site.slope
        return self._with(site, self._maybe_loose(Term(float(old @ now / (now @ now)), rest), 0.5))

    def trimmed(self) -> Iterator[Sum]:
        """The parent without each of its terms, and with each call made a constant or a straight line."""
        for site in self.sites:
            if len(site.terms) > 1:
                yield self._with(site)
            for place, (base, power, _) in enumerate(site.term.factors):
                if isinstance(base, Call):
                    rest = spliced(site.term.factors, place)
                    values = product_of((Factor(base),), self._columns)
                    yield self._with(site, Term(site.term.coefficient * float(np.median(values**power)), rest))
                    inner = evaluate(base.arguments[0], self._columns)
                    slope = float((inner - inner.mean()) @ values / (len(inner) * inner.var() + 1e-300))
                    line = (Term(float(values.mean() - slope * inner.mean())), *scaled(base.arguments[0], slope))
                    yield self._with(site, Term(site.term.coefficient, (*rest, bracket(line, power))))

    def children(self, library: Library, generator: TermGenerator, whole: TermGenerator) -> list[Sum]:
        """`generator` has the functions of the moment, and `whole` all that the user allows."""
        rng = self._rng
        found = list[Sum]()
        screened = [
            self.multiplied,
            self.added,
            self.raised,
            rng.choice((self.shifted, self.shifted, self.multiplied)),
        ]
        blind = [self.wrapped, self.wrapped, self.loosened, self.loosened, self.cut, self.cut]
        edits: list[Callable[..., Any]] = [functools.partial(edit, library=library) for edit in screened]
        edits += [lambda site, edit=edit: [edit(site)] for edit in (*blind, lambda site: self.guessed(site, generator))]
        sites = [rng.choice(self.sites) for _ in edits]
        hosts = [site for site in self.sites if any(isinstance(each.base, Call) for each in site.term.factors)]
        if rng.random() < (0.6 if hosts else 0.1):
            edits.append(lambda site: self.regrouped(site, whole))
            sites.append(rng.choice(hosts or self.sites))
        for edit, site in zip(edits, sites, strict=True):
            with contextlib.suppress(*NUMERIC_ERRORS):
                found += edit(site)
        return found
