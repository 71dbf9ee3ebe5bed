import numpy as np
import pytest
import scipy.optimize
from scipy.spatial.distance import pdist

from memejax import problems

ORACLES = {
    problems.rosenbrock: scipy.optimize.rosen,
    problems.rastrigin: lambda x: 10 * len(x) + np.sum(x**2 - 10 * np.cos(2 * np.pi * x)),
    problems.ellipsoid: lambda x: sum(10 ** (6 * i / (len(x) - 1)) * value**2 for i, value in enumerate(x)),
    problems.sphere: lambda x: np.linalg.norm(x) ** 2,
    problems.max_abs: lambda x: np.linalg.norm(x, np.inf),
    problems.lennard_jones: lambda x: 4 * np.sum(pdist(x.reshape(-1, 3)) ** -12.0 - pdist(x.reshape(-1, 3)) ** -6.0),
}


@pytest.mark.parametrize("fun", ORACLES, ids=lambda fun: fun.__name__)
def test_values_match_an_independent_formula(fun, x64):
    x = np.random.default_rng(0).uniform(-2, 2, 12)
    assert float(fun(x)) == pytest.approx(ORACLES[fun](x), rel=1e-12)
