"""Finite differences against exact derivatives, and `QuasiNewton` against SciPy's BFGS."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import memejax as mj
from memejax import memes
from memejax.memetic.memes.differences import FiniteDifferences

SIZE = 10
BOUNDS = [(-5, 5)] * SIZE
RNG = np.random.default_rng(2)
ROTATION = np.linalg.qr(RNG.normal(size=(SIZE, SIZE)))[0]
CENTRE = RNG.uniform(-2, 2, SIZE)
STARTS = RNG.uniform(0, 3, (3, SIZE))


def ellipsoid(x):
    return np.sum(np.logspace(0, 6, SIZE) * (ROTATION @ (x - CENTRE)) ** 2)


class Heard(mj.Struct):
    point: object
    gradient: object
    done: object


class Listener(memes.Meme):
    """Keeps the gradient that it hears, and stalls at once."""

    def needs(self, task):
        return "gradient"

    def init(self, task, point, radius):
        return Heard(point, jnp.zeros_like(point), jnp.bool(False))

    def propose(self, task, state, key):
        return state.point[None], jnp.ones(1, bool)

    def hear(self, task, state, points, feedback):
        return Heard(state.point, feedback.gradient[0], jnp.bool(True))


class TestStencil:
    """Seven variables: on each bound, logarithmic, plain, fixed, whole, and plain."""

    space = mj.Box([0, 0, 0.1, 0, 2, 0, 0], [1, 1, 10, 1, 2, 5, 1], log=np.arange(7) == 2, integer=np.arange(7) == 5)
    start = np.array([0, 1, 2, 0.3, 2, 3, 0.6])
    meme = FiniteDifferences(Listener(), batch=3)

    @staticmethod
    def fun(x):
        return 1e4 * np.sum((x - TestStencil.start) ** 2) + np.sin(x - TestStencil.start) @ np.arange(1, 8)

    exact = np.arange(1, 8) * np.array([1, 1, 2 * np.log(100), 1, 0, 0, 1])

    def test_takes_several_ticks_and_skips_what_cannot_move(self, search, x64):
        run = search(self.meme, self.fun, self.space, self.start).run(6)
        assert run.batches == [1, 3, 2]
        np.testing.assert_allclose(run.state.inner.gradient, self.exact, rtol=1e-3)

    def test_a_second_stencil_removes_the_error_of_curvature(self, search, x64):
        run = search(self.meme, self.fun, self.space, self.start).run(6)
        forward = np.abs(run.state.inner.gradient - self.exact).max()
        assert np.abs(run.run(5).state.inner.gradient - self.exact).max() < 1e-3 * forward

    def test_later_forward_differences_are_corrected(self, search, x64):
        run = search(self.meme, self.fun, self.space, self.start).run(11).resume(self.start).run(6)
        np.testing.assert_allclose(run.state.inner.gradient, self.exact, rtol=1e-6)

    def test_a_failed_point_is_replaced_from_the_other_side(self, search, x64):
        run = search(self.meme, lambda x: np.nan if x[3] > 0.3 + 1e-12 else self.fun(x), self.space, self.start)
        assert run.run(6).state.inner.gradient[3] == 0
        np.testing.assert_allclose(run.run(5).state.inner.gradient, self.exact, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("fun", [ellipsoid, scipy.optimize.rosen])
def test_quasi_newton_is_as_quick_as_scipy_and_more_accurate(search, fun, x64):
    ours = theirs = 0
    for start in STARTS:
        values = []
        scipy.optimize.minimize(lambda x, values=values: values.append(fun(x)) or values[-1], start, method="BFGS")
        theirs += np.flatnonzero(np.array(values) <= 1e-4)[0] + 1
        run = search(memes.QuasiNewton(), fun, BOUNDS, start).run()
        ours += run.evaluations_to(1e-4)
        assert run.done
        assert run.value < min(*values, 1e-20)
    assert ours <= theirs


@pytest.mark.slow
@pytest.mark.parametrize("fun", [ellipsoid, scipy.optimize.rosen])
def test_quasi_newton_is_accurate_in_float32(search, fun):
    for start in STARTS:
        assert search(memes.QuasiNewton(), fun, BOUNDS, start).run(3000).value < 1e-6


def test_quasi_newton_on_a_float32_objective_in_a_float64_search(search, x64):
    for start in STARTS:
        run = search(memes.QuasiNewton(), lambda x: scipy.optimize.rosen(x.astype(np.float32)), BOUNDS, start)
        assert run.run(3000).value < 1e-6


def test_quasi_newton_fits_its_differences_to_a_wide_box(search):
    assert search(memes.QuasiNewton(), scipy.optimize.rosen, [(-1e4, 1e4)] * SIZE, STARTS[0]).run(5000).value < 1e-6


def test_quasi_newton_sees_through_a_large_offset(search):
    run = search(memes.QuasiNewton(), lambda x: 1e4 + np.sum((x - CENTRE) ** 2), BOUNDS, np.zeros(SIZE)).run(1000)
    assert run.done
    assert run.value < 1e4 + 0.01


def test_quasi_newton_in_many_dimensions(search):
    run = search(memes.QuasiNewton(), lambda x: np.arange(1, 3, 2 / 150) @ x**2, [(-5, 5)] * 150, np.ones(150))
    assert run.run(3000, 1e-6).value <= 1e-6
    assert set(run.batches) == {1, 50}
