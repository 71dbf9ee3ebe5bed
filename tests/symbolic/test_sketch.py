"""A progress line says what its formula computes."""

import numpy as np

from memejax.programs import BUILT_IN
from memejax.symbolic.formulas.formula import Factor, Term, applied, bracket
from memejax.symbolic.formulas.model import predict
from memejax.symbolic.formulas.writing import sketch


def random_sum(rng, depth):
    def factor():
        kind = rng.integers(3) if depth else 0
        if kind == 0:
            return Factor(int(rng.integers(2)), rng.choice([1, -2, 0.37]))
        inner = random_sum(rng, depth - 1)
        return bracket(inner, 2.0) if kind == 1 else applied(BUILT_IN["sin"], inner)

    coefficients = rng.choice([1, -1, 2.5e-7, -3.25], rng.integers(1, 4))
    return tuple(Term(float(each), tuple(factor() for _ in range(rng.integers(3)))) for each in coefficients)


def test_a_sketch_read_as_python_gives_the_formulas_values():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 2, (5, 2))
    for _ in range(50):
        formula = random_sum(rng, depth=2)
        text = sketch(formula, ["a", "b"], digits=17)
        values = eval(text, {"a": X[:, 0], "b": X[:, 1], "sin": np.sin})
        np.testing.assert_allclose(values, predict(formula, X), rtol=1e-9, atol=1e-12, err_msg=text)
