import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from scipy import stats

import memejax as mj

INF = np.inf


def drawn(space, count=4000, **settings):
    problem = mj.Problem(None, space, **settings)
    return problem.layout.unravel(np.asarray(problem.domain.decode(problem.domain.sample(jax.random.key(1), count))))


def test_a_product_space_is_sampled_evenly_on_each_scale():
    x = drawn(
        {
            "rate": mj.Box(1e-6, 1.0, log=True),
            "depth": mj.Box(2, 6, integer=True),
            "size": mj.Choice([8, 64, 16]),
            "mask": mj.Bits(3),
            "net": {"shift": (-1, 3)},
        }
    )
    assert stats.kstest(np.log10(x["rate"]), stats.uniform(-6, 6).cdf).pvalue > 1e-3
    assert stats.kstest(x["net"]["shift"], stats.uniform(-1, 4).cdf).pvalue > 1e-3
    for name, options in {"depth": [2, 3, 4, 5, 6], "size": [8, 16, 64], "mask": [0, 1]}.items():
        found, counts = np.unique(x[name], return_counts=True)
        assert found.tolist() == options
        assert found.dtype.kind == "i"
        assert stats.chisquare(counts).pvalue > 1e-3


def test_pytree_bounds_give_pytree_points():
    x = drawn(mj.Box({"w": -np.ones((2, 3)), "b": [0.0, 0.5]}, 1.0), 500)
    assert x["w"].shape == (500, 2, 3)
    np.testing.assert_allclose(x["b"].min(axis=0), [0, 0.5], atol=0.02)


@pytest.mark.parametrize("double", [False, True])
def test_any_coordinate_decodes_inside_the_bounds_and_the_ends_are_reached(double):
    rng = np.random.default_rng(0)
    low = np.abs(rng.normal(size=300)) * 10.0 ** rng.integers(-8, 8, 300)
    high = low * (1 + 10.0 ** rng.uniform(-4, 4, 300))
    with jax.enable_x64(double):
        domain = mj.Problem(None, mj.Box(low, high, log=rng.random(300) < 0.5)).domain
        near = [np.nextafter(domain.lower, INF), np.nextafter(domain.upper, -INF)]
        wild = [np.full(300, value) for value in (-INF, INF, np.nan)]
        values = np.asarray(domain.decode(jnp.array([domain.lower, domain.upper, *near, *wild])), float)
    assert ((values >= low) & (values <= high)).all()
    np.testing.assert_allclose(values[:2], [low, high], rtol=0 if double else 2e-7)


def test_whole_numbers_survive_encoding():
    domain = mj.Problem(None, mj.Box([-(10**6), 1], [10**6, 10**4], integer=True, log=[False, True])).domain
    values = np.random.default_rng(0).integers([-(10**6), 1], [10**6, 10**4], (2000, 2)).astype(np.float32)
    np.testing.assert_array_equal(domain.decode(domain.encode(values)), values)


def test_gradients_are_in_coordinates(x64):
    problem = mj.Problem(lambda x: jnp.sum(x**3), mj.Box([0.1, -4.0], [50.0, 9.0], log=[True, False]))
    domain, point = problem.domain, problem.domain.sample(jax.random.key(0), 1)[0]
    values = domain.decode(point)
    gradient = domain.pull_back(values, problem.evaluate(values[None], jax.random.key(0), "gradient").gradient[0])
    expected = scipy.optimize.approx_fprime(point, lambda z: float(jnp.sum(domain.decode(jnp.asarray(z)) ** 3)))
    np.testing.assert_allclose(gradient, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "bounds",
    [[[0, 1], [2, 5]], np.array([[0, 1], [2, 5]]), scipy.optimize.Bounds([0, 2], [1, 5]), mj.Box([0, 2], (1, 5))],
)
def test_ways_of_writing_bounds_agree(bounds):
    np.testing.assert_array_equal(drawn(bounds, 5), drawn([(0, 1), (2, 5)], 5))


@pytest.mark.parametrize(
    ("build", "x0", "message"),
    [
        (lambda: [(0, 1), (np.nan, 1)], None, r"x\[1\].*NaN"),
        (lambda: [(0, 1), (0, 1), (3, 2)], None, r"x\[2\].*above"),
        (lambda: [(0, 1), (0, 1)], [0.5, 1.5], r"x\[1\].*outside"),
        (lambda: [(0, 1), (0, 1)], [np.nan, 0.5], r"x\[0\].*outside"),
        (lambda: [(0, 1), (0, 1)], [0.5, 0.5, 0.5], r"x0 has shape \(3,\).*x\[1\]"),
        (lambda: mj.Box([0, 0, 0], [1, 1]), None, r"upper has shape \(2,\).*x\[2\]"),
        (lambda: [(0, 1), (0, INF)], None, r"x\[1\].*needs an x0"),
        (lambda: [(0, 1), (None, 1)], None, r"x\[1\].*needs an x0"),
        (lambda: [(0, 1), (0, 1, 2)], None, r"x\[1\].*pair"),
        (lambda: (0, 1), None, r"x\[0\].*pair"),
        (lambda: [], None, "no variables"),
        (lambda: {"rate": mj.Box(0, 1, log=True)}, None, r"x\['rate'\].*positive"),
        (lambda: {"n": mj.Box(0.2, 0.8, integer=True)}, None, r"x\['n'\].*no whole number"),
        (lambda: {"n": mj.Box(0, 10**9, integer=True)}, None, r"x\['n'\].*only up to"),
        (lambda: {"n": mj.Box(0, 9, integer=True)}, {"n": 2.5}, r"x\['n'\].*not a whole number"),
        (lambda: {"kind": mj.Choice(["a", "b"])}, {"kind": "c"}, r"x\['kind'\].*not among"),
        (lambda: {"a": (0, 1)}, {"b": 0.5}, "x0 does not have"),
        (lambda: mj.Choice([]), None, "at least one"),
        (lambda: mj.Bits(0), None, "at least 1"),
    ],
)
def test_bad_spaces_name_the_variable(build, x0, message):
    with pytest.raises(ValueError, match=message):
        mj.Problem(None, build(), x0=x0)


def test_a_box_with_a_new_bound_keeps_its_flags():
    box = mj.Box([1, 2], [10, 20], log=[True, False], integer=[False, True])
    wider = box.replace(upper=[30, 40])
    assert (wider.log, wider.integer, wider.upper.tolist()) == (box.log, box.integer, [30, 40])
