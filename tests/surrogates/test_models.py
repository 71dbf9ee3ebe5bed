import jax
import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

import memejax as mj
from memejax.surrogates import MLP, Ensemble, GaussianProcess, Quadratic, RadialBasis, Samples
from memejax.surrogates.archive import Archive

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (60, 3))
FRESH = RNG.uniform(-1, 1, (40, 3))


def wave(x):
    return np.sin(2 * x[:, 0]) + x[:, 1] ** 2


def trained(model, inputs, values, weights=None, fits=1):
    samples = Samples(inputs, values, np.ones(len(values)) if weights is None else weights)
    state = model.init(*inputs.shape, jax.random.key(0))
    fit = jax.jit(type(model).fit)
    for _ in range(fits):
        state = fit(model, state, samples)
    return state


@pytest.mark.parametrize("separable", [False, True])
def test_a_quadratic_is_weighted_least_squares(x64, separable):
    def terms(x):
        crossed = [] if separable else [x[:, [0]] * x[:, 1:], x[:, [1]] * x[:, [2]]]
        return np.hstack([np.ones((len(x), 1)), x, x**2, *crossed])

    weights = RNG.uniform(0.1, 1, 60) * (np.arange(60) < 50)
    model = Quadratic(1e-6, separable)
    root = np.sqrt(weights)
    expected = terms(FRESH) @ np.linalg.lstsq(terms(X) * root[:, None], wave(X) * root)[0]
    np.testing.assert_allclose(model.predict(trained(model, X, wave(X), weights), FRESH), expected, atol=1e-3)


def test_radial_basis_functions_match_scikit_learn(x64):
    model = RadialBasis(noise=1e-4, length=2.0)
    peer = GaussianProcessRegressor(ConstantKernel() + Matern(2.0, nu=2.5), alpha=1e-4, optimizer=None).fit(X, wave(X))
    np.testing.assert_allclose(model.predict(trained(model, X, wave(X)), FRESH), peer.predict(FRESH), atol=1e-6)


@pytest.mark.parametrize(("model", "bound"), [(GaussianProcess(), 0.02), (MLP(), 0.1)], ids=["process", "MLP"])
def test_trained_models_improve_from_fit_to_fit(x64, model, bound):
    first, last = (
        np.abs(model.predict(trained(model, X, wave(X), fits=fits), FRESH) - wave(FRESH)).mean() for fits in (1, 100)
    )
    assert last < min(first / 1.5, bound)


@pytest.mark.slow
def test_duplicate_collinear_and_absent_samples_give_finite_predictions():
    ensemble = Ensemble()
    line = np.repeat(np.linspace(0, 1, 6), 10)[:, None] * np.ones((1, 3))
    for weights in (np.ones(60), np.zeros(60)):
        state = trained(ensemble, line, RNG.normal(size=60), weights, fits=3)
        assert np.isfinite(jax.jit(Ensemble.opinions)(ensemble, state, FRESH)).all()


def test_the_published_weights_are_the_inverse_errors():
    ensemble = Ensemble([Quadratic(), RadialBasis(), Quadratic()], power=1, rate=1)
    state = ensemble.init(4, 2, jax.random.key(0))
    opinions = np.array([[0.6, 0.3, 0.9], [9, 9, 9]])
    state = ensemble.judge(state, opinions, np.array([0.5, 0]), np.array([True, False]))
    inverse = 1 / np.array([0.1, 0.2, 0.4])
    np.testing.assert_allclose(ensemble.weights(state), inverse / inverse.sum(), rtol=1e-5)
    np.testing.assert_allclose(ensemble.combine(state, opinions), opinions @ inverse / inverse.sum(), rtol=1e-5)


def test_a_full_archive_keeps_the_best_and_the_newest():
    task = mj.Problem(None, [(0, 1)]).task
    values = np.random.default_rng(1).permutation(99).astype(np.float32)
    archive = Archive.empty(task, 16, 1)
    enter = jax.jit(Archive.with_results)
    for batch in values.reshape(-1, 3):
        archive = enter(archive, task.domain, batch[:, None] / 100, mj.Score(batch), np.ones(3, bool), batch[:, None])
    assert {0, 1, 2, *values[-8:]} <= set(archive.population.score.value.tolist())
