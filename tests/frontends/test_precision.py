"""`minimize` gives the answer that float64 and 64-bit integers would, whatever the caller's JAX settings."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import memejax as mj

BOUNDS = [(-5, 5)] * 2
CENTRE = np.array([1.0, 2.0])
EPS = np.finfo(float).eps


def lifted(x, offset):
    return offset + ((x - CENTRE) ** 2).sum()


@pytest.mark.slow
def test_a_large_constant_does_not_hide_the_optimum_and_the_callers_settings_stay():
    settings = dict(jax.config.values)
    in_callback = []
    result = mj.minimize(lifted, BOUNDS, args=(1e8,), callback=lambda _: in_callback.append(jnp.ones(1).dtype))
    np.testing.assert_allclose(result.x, CENTRE, atol=2e-4)
    assert (result.fun, result.success) == (1e8, True)
    assert "converged" in result.message
    assert dict(jax.config.values) == settings
    assert set(in_callback) == {np.dtype("float32")}
    np.testing.assert_array_equal(result.state.best.x[:1], result.x[:1])


@pytest.mark.slow
@pytest.mark.parametrize(("x64", "dtype"), [(False, None), (True, "float32")])
def test_the_last_state_steps_on_in_the_callers_precision(x64, dtype):
    with jax.enable_x64(x64):
        result = mj.minimize(lifted, BOUNDS, args=(0.0,), algorithm=mj.CMAES(), dtype=dtype, callback=lambda _: True)
        state, _ = mj.run(result.algorithm, mj.Problem(lifted, BOUNDS, (0.0,)), result.state, generations=60)
    assert float(state.best.value) < 1e-6 < result.fun
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
    assert result.x.dtype == (dtype or np.float64)


def quadratic(x, centre, width, offset, scale):
    z = (x - centre) / width
    return offset + scale * (z[0] ** 2 + 10 * (z[1] - z[0] / 2) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("jit", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_quadratic_at_any_offset_and_scale_is_solved_as_well_as_float64_allows(jit):
    rng = np.random.default_rng(0)
    for _ in range(60 if jit else 30):
        shifts = rng.choice([-1, 0, 1], 3) * 10 ** rng.uniform(-12, 12, 3)
        width = np.maximum(10 ** rng.uniform(-12, 12, 2), 100 * EPS * np.abs(shifts[:2]))
        low = shifts[:2]
        centre = low + rng.uniform(0.1, 0.9, 2) * width
        args = (centre, width, float(shifts[2]), float(10 ** rng.uniform(-12, 12)))
        result = mj.minimize(quadratic, np.c_[low, low + width], args=args, jit=jit)
        assert ((low <= result.x) & (result.x <= low + width)).all(), args
        excess = quadratic(result.x, centre, width, 0, args[3])
        assert result.fun == pytest.approx(args[2] + excess, rel=1e-12, abs=0), args
        # What a few units in the last place of the value, and of each variable, amount to.
        in_x = 4 * EPS * (np.maximum(np.abs(centre), width) / width).max()
        assert excess <= 4 * EPS * abs(args[2]) + 30 * args[3] * in_x**2, args


@pytest.mark.slow
def test_narrow_bounds_far_from_zero():
    bounds = [(1e9 + 1, 1e9 + 20)] * 2
    result = mj.minimize(lambda x: jnp.sum((x - (1e9 + 5)) ** 2), bounds)
    np.testing.assert_allclose(result.x - 1e9, 5, atol=1e-6)


@pytest.mark.slow
def test_a_large_constant_does_not_look_like_a_stall():
    def fun(x, offset):
        return offset + scipy.optimize.rosen(x)

    result = mj.minimize(fun, [(-2, 2)] * 6, args=(1e9,), jit=False, algorithm=mj.DE(200))
    assert result.fun - 1e9 < 1e-2


@pytest.mark.parametrize(
    ("space", "args", "message"),
    [
        ([(1e9 + 1, 1e9 + 20)], (), "cannot tell them apart"),
        ([(1e6, 1e6 + 1)], (), "cannot tell them apart"),
        ([(1e-50, 1e-45)], (), "cannot tell them apart"),
        (mj.Box(1e-60, 1.0, log=True), (), "cannot hold"),
        ([(1e50, 1e50), (0, 1)], (), "cannot hold"),
        (mj.Box(0, 10**8, integer=True), (), "only up to"),
        (mj.Choice([10**9, 3 * 10**9]), (), "cannot hold 3000000000"),
        (mj.Choice([1e9, 1e9 + 1]), (), "apart"),
        (mj.Choice([0.0, 1e-60]), (), "apart"),
        (BOUNDS, (np.array([1, 2**31]),), "cannot hold 2147483648"),
        (BOUNDS, (np.array([1e60]),), "cannot hold 1e"),
    ],
)
def test_float32_refuses_what_it_cannot_hold(space, args, message):
    def fun(x, *args):
        return jnp.sum(x) + sum(jnp.sum(each) for each in args)

    with pytest.raises(ValueError, match=message):
        mj.Problem(fun, space, args)
    with pytest.raises(ValueError, match=message):
        mj.minimize(fun, space, args=args, dtype="float32")
    with jax.enable_x64(True):
        mj.Problem(fun, space, args)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [None, jnp.float32])
@pytest.mark.parametrize("optimum", [0.1, 0.7, -0.3])
def test_a_target_at_the_optimum_is_reached(optimum, dtype):
    result = mj.minimize(lifted, BOUNDS, args=(optimum,), target=optimum, dtype=dtype)
    assert (result.success, result.message) == (True, "the target was reached")
    assert result.x.dtype == (dtype or np.float64)
    assert not mj.minimize(lifted, BOUNDS, args=(optimum,), target=optimum - 1e-6, dtype=dtype).success


def test_a_float32_value_reaches_its_target_in_a_float64_search():
    assert mj.minimize(lambda x: lifted(x, 0.1).astype("float32"), BOUNDS, target=0.1, algorithm=mj.CMAES()).success


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [None, "float32"])
@pytest.mark.parametrize(("n", "power"), [(100_000, 2), (100, 11), (3 * 10**9, 3), (np.int64(50_000), 2)])
def test_integers_in_args_are_pythons(n, power, dtype):
    def fun(x, n):
        return ((x - n**power / (n**power // 2)) ** 2).sum()

    result = mj.minimize(fun, BOUNDS, args=(n,), algorithm=mj.CMAES(), dtype=dtype)
    np.testing.assert_allclose(result.x, 2, atol=1e-4)


@pytest.mark.slow
def test_large_options_keep_their_values():
    space = {"n": mj.Choice([10**9, 2 * 10**9, 3 * 10**9]), "m": mj.Box(0, 10**12, integer=True)}
    result = mj.maximize(lambda x: x["n"] * x["n"] / 1e18 + x["m"], space, algorithm=mj.DE(), max_evals=20_000)
    assert result.x == {"n": 3 * 10**9, "m": 10**12}
    assert result.fun == 10**12 + 9


WEIGHTS = jnp.array([0.5, 0.25, 1.0], jnp.float32)


def tied_to_float32(x, offset=0.0):
    total, _ = jax.lax.scan(lambda total, weight: (total + weight * lifted(x, 0), None), WEIGHTS[0] * 0, WEIGHTS)
    return offset + total


def test_an_objective_that_traces_only_in_float32_runs_in_it():
    result = mj.minimize(tied_to_float32, BOUNDS, algorithm=mj.CMAES())
    assert result.success
    assert result.x.dtype == np.float32
    np.testing.assert_allclose(result.x, CENTRE, atol=1e-4)
    with pytest.raises(TypeError, match="carry"):
        mj.minimize(tied_to_float32, BOUNDS, dtype=float)
    with pytest.raises(ValueError, match=r"(?s)does not trace in float64.*cannot tell them apart"):
        mj.minimize(tied_to_float32, [(1e9, 1e9 + 20)] * 2)


@pytest.mark.slow
def test_a_host_callback_gets_the_dtype_that_it_was_written_for():
    def fun(x):
        shape = jax.ShapeDtypeStruct((), jnp.float32)
        return jax.pure_callback(lambda x: np.sum(np.asarray(x) ** 2), shape, x, vmap_method="sequential")

    assert mj.minimize(fun, BOUNDS, algorithm=mj.CMAES(), max_evals=400).fun < 1e-4


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_float32_can_be_chosen_where_the_callers_arrays_are_float64(x64):
    half = jnp.asarray(CENTRE / 2)

    def fun(x, other_half):
        return jnp.sum((x - jnp.where(half > 0, half, 0) - other_half) ** 2) + jnp.sum(jnp.abs(x - half - half))

    result = mj.minimize(fun, BOUNDS, args=(half,), dtype="float32", algorithm=mj.CMAES())
    assert result.x.dtype == np.float32
    np.testing.assert_allclose(result.x, CENTRE, atol=1e-5)


@pytest.mark.slow
def test_a_tpu_gets_float32(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert mj.minimize(lifted, BOUNDS, args=(0.0,), max_evals=50).x.dtype == np.float32


def assert_says_coarse(result, success=False):
    assert "too coarse" in result.message
    assert "converged" not in result.message
    assert result.success == success


@pytest.mark.slow
@pytest.mark.parametrize("offset", [3e4, 1e6, 1e8, -1e8, 1e12])
def test_float32_values_that_cannot_place_the_optimum_say_so(offset):
    assert_says_coarse(mj.minimize(lifted, BOUNDS, args=(offset,), dtype="float32"))
    assert_says_coarse(mj.minimize(lifted, BOUNDS, args=(offset,), dtype="float32", target=offset + 1e-3))
    assert_says_coarse(mj.minimize(tied_to_float32, BOUNDS, args=(offset,), algorithm=mj.CMAES()))


@pytest.mark.slow
def test_coarse_values_are_noticed_wherever_they_come_from():
    assert_says_coarse(mj.minimize(lifted, [(-1e6, 1e6)] * 2, args=(1e8,), dtype="float32"))
    assert_says_coarse(mj.minimize(lambda x: lifted(x, 1e8).astype("float32"), BOUNDS, algorithm=mj.CMAES()))
    assert_says_coarse(mj.minimize(lambda x: float(lifted(jnp.asarray(x), 1e8)), BOUNDS, jit=False))
    # No wider precision exists, so the point is as good as the function can tell.
    for jit in (True, False):
        for offset in (1e17, 1.2345e30):
            assert_says_coarse(mj.minimize(lifted, BOUNDS, args=(offset,), jit=jit), success=True)


@pytest.mark.slow
@pytest.mark.parametrize("jit", [True, False])
def test_plateaus_and_unused_variables_are_not_coarse(jit):
    def fun(x, case):
        shapes = [lifted(x, 0), jnp.floor(lifted(x, 0)), (x[0] - 1) ** 2, jnp.maximum(lifted(x, 0) - 1, 0), x.sum()]
        return 100 + jnp.stack(shapes)[case]

    for case in range(5):
        settings = {"dtype": "float32"} if jit else {"jit": False}
        result = mj.minimize(jax.jit(fun), BOUNDS, args=(case,), algorithm=mj.CMAES(), **settings)
        assert (result.success, result.message) == (True, "converged"), case


@pytest.mark.parametrize("chosen", [None, "bfloat16"])
def test_matrix_products_lower_at_full_precision_unless_another_is_chosen(chosen):
    matrix = np.random.default_rng(0).normal(size=(20, 2))
    product = jax.custom_jvp(lambda x: matrix @ x)
    product.defjvp(lambda primals, tangents: (matrix @ primals[0], matrix @ tangents[0]))

    def fun(x):
        return jnp.sum(jax.jit(jnp.dot)(matrix, x) ** 2) + jnp.sum(product(x)) + jnp.sum(jnp.convolve(x, x))

    with jax.default_matmul_precision(chosen):
        problem = mj.Problem(fun, BOUNDS)
        text = jax.jit(lambda x: problem.evaluate(x, jax.random.key(0), "gradient")).lower(jnp.ones((8, 2))).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert len(products) >= 5
    assert {"HIGHEST" in line for line in products} == {chosen is None}


@pytest.mark.parametrize(
    "settings", [{"dtype": "float16"}, {"dtype": int}, {"dtype": "no such"}, {"dtype": "float32", "jit": False}]
)
def test_a_dtype_that_cannot_be_used_is_refused(settings):
    with pytest.raises(ValueError, match="dtype"):
        mj.minimize(lifted, BOUNDS, args=(0.0,), **settings)
