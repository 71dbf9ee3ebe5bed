import contextlib
import random

import numpy as np
import pytest
import sympy
from scipy.optimize import least_squares

from memejax.symbolic.fitting.data import Data, View
from memejax.symbolic.fitting.fitter import Fitter
from memejax.symbolic.formulas.algebra import rearranged
from memejax.symbolic.formulas.formula import Factor, Term, applied, bracket, evaluate
from memejax.symbolic.formulas.model import from_json, to_json
from memejax.symbolic.formulas.normal_form import normal_forms
from memejax.symbolic.formulas.vocabulary import Vocabulary
from memejax.symbolic.formulas.writing import to_sympy
from memejax.symbolic.search.screening import Probe, TermMatrix
from memejax.symbolic.search.term_generator import TermGenerator

VOCABULARY = Vocabulary.of(None)
RNG = np.random.default_rng(0)
X = RNG.uniform([0.5, 10, -2], [2, 500, 2], (300, 3))
Y = 2 * X[:, 0] ** 1.3 * X[:, 2] / (1 + 0.01 * X[:, 1]) ** 0.7 + np.sin(1.5 * X[:, 0]) + 0.05 * RNG.normal(size=300)
DATA = Data(X, Y, None, RNG)


def random_formulas(count):
    rng = random.Random(0)
    generator = TermGenerator(DATA, VOCABULARY, rng)
    with np.errstate(all="ignore"):
        while count:
            formula = tuple(
                Term(rng.uniform(-2, 2), (*generator.law(2), *(generator.call() for _ in range(rng.randrange(3)))))
                for _ in range(rng.randint(1, 3))
            )
            if np.abs(evaluate(formula, X.T)).max() < 1e8:
                count -= 1
                yield formula


def test_every_form_of_a_formula_has_its_values():
    functions = {each.name: each for each in VOCABULARY.functions}
    for raw in random_formulas(60):
        expected = evaluate(raw, X.T)
        (formula,) = normal_forms([raw])
        close = {"rtol": 1e-6, "atol": 1e-9 * np.abs(expected).max()}
        assert from_json(to_json(formula), 3, functions) == formula
        np.testing.assert_allclose(
            sympy.lambdify(sympy.symbols("a b c"), to_sympy(formula, "abc"))(*X.T) + 0 * Y, expected, **close
        )
        positive = X[:, 2] > 0
        with np.errstate(all="ignore"):
            for other in normal_forms(rearranged(formula)):
                values = evaluate(other, X.T)
                sound = positive & np.isfinite(values)
                np.testing.assert_allclose(values[sound], expected[sound], **close)


def test_constants_are_fitted_as_scipy_fits_them():
    def formula(p):
        law = Term(
            p[0],
            (Factor(0, p[1], True), Factor(2), bracket((Term(1.0, (), False), Term(p[2], (Factor(1),))), p[3], True)),
        )
        return law, Term(1.0, (applied(VOCABULARY.named("sin"), (Term(p[4], (Factor(0),)),)),), False)

    start = [1.0, 1.0, 0.02, -1.0, 1.2]
    peer = least_squares(
        lambda p: evaluate(formula(p), X.T) - Y, start, bounds=([-9, -9, 0, -9, -9], 9), xtol=1e-12, ftol=1e-12
    )
    with contextlib.closing(Fitter(DATA, VOCABULARY, None)) as fitter:
        fit, undefined = fitter.fit_all(
            [formula(start), (Term(1.0, (bracket((Term(1.0, (Factor(2),)), Term(1.0)), 0.5),)),)], View(0, DATA.tiles)
        )
    assert undefined is None
    assert fit.loss == pytest.approx(2 * peer.cost, rel=1e-6)
    np.testing.assert_allclose(evaluate(fit.formula, X.T), evaluate(formula(peer.x), X.T), atol=1e-4)


def test_a_screen_gives_the_gain_of_least_squares():
    columns = RNG.normal(size=(20, 50))
    (direction, first, second, residual) = RNG.normal(size=(4, 50))

    def left(*rows):
        return np.linalg.lstsq(np.transpose(rows), residual)[1][0]

    expected = [1 - left(first, second, direction * column) / left(first, second) for column in columns]
    matrix = TermMatrix(list(range(20)), columns.copy(), centred=False)
    np.testing.assert_allclose(
        Probe.of(direction, [first, second, first], residual).gains(matrix.values, matrix.squares), expected, atol=1e-5
    )
