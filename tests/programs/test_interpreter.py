import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.programs import BUILT_IN, elementary, interpreter, schedules

SCHEDULES = pytest.mark.parametrize("schedule", [schedules.SERIAL, schedules.LOCKSTEP], ids=["CPU", "GPU"])
OWN = [
    mj.Primitive("seven", 0, lambda: 7),
    mj.Primitive("median4", 4, lambda *numbers: jnp.median(jnp.stack(numbers))),
]
SPACES = {
    "default": mj.Programs(3),
    "every function": mj.Programs(2, list(BUILT_IN), max_depth=3),
    "own functions and three outputs": mj.Programs(2, ["add", "exp", "if", *OWN], outputs=3, max_nodes=20),
    "lone leaves": mj.Programs(2, ["add"], max_depth=0, max_nodes=1),
}
SMOOTH = mj.Programs(2, ["add", "mul", "sin", "tanh", "if"], max_nodes=16, outputs=2)


def sample(space, count):
    return jax.device_get(jax.jit(space.sample, static_argnums=1)(jax.random.key(1), count))


def assert_agrees(got, oracle, programs, X):
    """Compare wherever rounding cannot matter, as shown by the oracle's answer under a little noise."""
    rng, eps = np.random.default_rng(0), np.finfo(X.dtype).eps
    wanted = oracle.values(programs, X)
    close = functools.partial(np.isclose, rtol=3e3 * eps, atol=3e3 * eps, equal_nan=True)
    noisy = [oracle.values(programs, X, lambda: 1 + 20 * eps * rng.normal(size=len(X))) for _ in range(4)]
    stable = np.all([close(each, wanted) for each in noisy], axis=0)
    assert stable.mean() > 0.8
    # XLA flushes subnormal numbers to zero, which now and then changes a logarithm or a quotient.
    assert close(got, wanted)[stable].mean() > 0.999


@pytest.mark.slow
@SCHEDULES
@pytest.mark.parametrize("name", SPACES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_both_schedules_agree_with_numpy_on_random_programs(schedule, name, dtype, oracle):
    with jax.enable_x64(dtype == np.float64):
        space, X = (
            SPACES[name],
            np.random.default_rng(0).uniform(-3, 3, (37, len(SPACES[name].variables))).astype(dtype),
        )
        programs = sample(space, 200)
        got = jax.jit(schedule.outputs, static_argnums=0)(space, programs.symbols, programs.constants, X.T[None])
        assert got.dtype == dtype
        assert_agrees(np.asarray(got).mT, oracle, programs, X)


@pytest.mark.parametrize("rows", [1, 3073, 7000])
def test_any_number_of_rows(rows, oracle):
    space, X = SPACES["default"], np.random.default_rng(0).uniform(0, 2, (rows, 3)).astype(np.float32)
    programs = sample(space, 200)[:30]
    assert_agrees(space.evaluate(programs, X)[..., None], oracle, programs, X)


def test_chunks_cover_every_program():
    numbers = jnp.arange(11.0)
    np.testing.assert_array_equal(schedules.in_chunks(jnp.add, 4, numbers, jnp.ones(1)), np.arange(1, 12))


def test_shapes_and_bad_input():
    space = mj.Programs(["a", "b"])
    batch, X = space.parse(["a + b", "7.5"]), [[1, 2], [3, 4], [5, 6]]
    assert space.evaluate(batch, X).tolist() == [[3, 7, 11], [7.5] * 3]
    assert space.evaluate(batch[1], X).tolist() == [7.5] * 3
    assert space.evaluate(batch, X[0]).tolist() == [3, 7.5]
    assert space.evaluate(batch, np.empty((0, 2))).shape == (2, 0)
    with pytest.raises(ValueError, match=r"each of the 2 variables.*\(2, 3\)"):
        space.evaluate(batch, np.transpose(X))
    with pytest.raises(ValueError, match="another space"):
        mj.Programs(["b", "a"]).evaluate(batch, X)
    with pytest.raises(TypeError, match="parse"):
        space.evaluate("a + b", X)


@pytest.mark.slow
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_an_outer_vmap_over_programs_or_data(axes, oracle):
    programs, X = sample(SMOOTH, 12), np.random.default_rng(0).normal(size=(3, 5, 2)).astype(np.float32)
    groups = jax.tree.map(lambda leaf: leaf.reshape(3, 4, -1), programs)
    mapped = jax.vmap(SMOOTH.evaluate, axes)(groups[0] if axes[0] is None else groups, X[0] if axes[1] is None else X)
    for index in range(3):
        own = [0 if axis is None else index for axis in axes]
        np.testing.assert_allclose(mapped[index], oracle.values(groups[own[0]], X[own[1]]), atol=1e-5)


def test_nested_vmaps_are_still_one_call_of_the_interpreter():
    programs = jax.tree.map(lambda leaf: leaf.reshape(3, 4, -1), sample(SMOOTH, 12))
    text = str(jax.make_jaxpr(jax.vmap(jax.vmap(lambda one: SMOOTH.evaluate(one, np.ones((5, 2))))))(programs))
    assert text.count("f32[12,2,5] = evaluate_programs") == text.count("evaluate_programs") == 1


def differences(function, point):
    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + step) - function(point - step)) / 2e-6 for step in steps]
    return np.moveaxis(slopes, 0, -1).reshape(*slopes[0].shape, *point.shape)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_derivatives_in_constants_and_inputs(mode, oracle, x64):
    programs, X = sample(SMOOTH, 6), np.random.default_rng(0).normal(size=(3, 2))
    by_constants = differences(
        lambda constants: oracle.values(programs.replace(constants=constants), X), programs.constants
    )
    by_inputs = differences(lambda X: oracle.values(programs, X), X)
    assert np.abs(by_constants).max() > 0.1 < np.abs(by_inputs).max()

    def run(symbols, constants, X):
        return SMOOTH.evaluate(mj.Program(symbols, constants, SMOOTH), X)

    got = mode(run, (1, 2))(programs.symbols, programs.constants, X)
    np.testing.assert_allclose(got[0], by_constants, atol=1e-7)
    np.testing.assert_allclose(got[1], by_inputs, atol=1e-7)
    each = jax.vmap(mode(run, (1, 2)), (0, 0, None))(programs.symbols, programs.constants, X)
    np.testing.assert_allclose(each[0], np.einsum("propn->pron", by_constants), atol=1e-7)
    np.testing.assert_allclose(each[1], by_inputs, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("along", ["constants", "inputs"])
def test_the_gpu_schedule_has_the_same_derivatives(along):
    programs, rng = sample(SMOOTH, 12), np.random.default_rng(0)
    arrays = (
        programs.symbols,
        programs.constants,
        *(rng.normal(size=shape).astype("f4") for shape in [(12, 2, 5), (12, 3, 2, 5)]),
    )
    serial, lockstep = (
        jax.jit(
            functools.partial(
                interpreter.linearised, each._replace(room=400), grammar=SMOOTH, along=along, transposed=True
            )
        )(*arrays)
        for each in (schedules.SERIAL, schedules.LOCKSTEP)
    )
    np.testing.assert_allclose(serial, lockstep, atol=1e-5)


def test_an_undefined_branch_that_is_not_taken_leaves_gradients_finite():
    space = mj.Programs(1, ["mul", "if", "log", "exp"])
    program = space.parse("if(x0, 2 * x0, 3 * log(-5) * exp(1000))")
    gradient = jax.grad(lambda constants: space.evaluate(program.replace(constants=constants), [1.5]))(
        program.constants
    )
    assert gradient[gradient != 0].tolist() == [1.5]


def test_a_primitive_that_reads_a_changed_global_gives_the_new_answer():
    factor = np.array([2.0])
    space = mj.Programs(1, [mj.Primitive("scaled", 1, lambda a: (factor * a)[0])])
    assert space.evaluate(space.parse("scaled(x0)"), [3.0]) == 6
    factor = np.array([5.0])
    assert space.evaluate(space.parse("scaled(x0)"), [3.0]) == 15


def test_a_primitive_with_no_derivative_leaves_the_problem_without_gradients():
    halve = mj.Primitive("halve", 1, lambda a: jax.lax.while_loop(lambda b: b > 1, lambda b: b / 2, a))
    for own, has_gradients in [(halve, False), (OWN[1], True)]:
        space = mj.Programs(1, [own])
        assert mj.Problem(lambda one, space=space: space.evaluate(one, [3.0]), space).task.gradients == has_gradients


def loss(space, X, symbols, constants):
    return jnp.mean(space.evaluate(mj.Program(symbols, constants, space), X) ** 2)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator's chunks are larger than this batch")
@pytest.mark.parametrize("differentiate", [lambda function, _: function, jax.grad], ids=["values", "gradients"])
def test_memory_does_not_grow_with_programs_times_nodes_times_rows(differentiate):
    space = mj.Programs(2, ["add", "mul"], max_nodes=64)
    shapes = [jax.ShapeDtypeStruct((500, 64), dtype) for dtype in (np.int32, np.float32)]
    function = jax.jit(jax.vmap(differentiate(functools.partial(loss, space, np.ones((1000, 2))), 1)))
    assert function.lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 4 * (500 * 1000 * 4)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_it_lowers_for_accelerators_without_branches(platform):
    programs = sample(SMOOTH, 12)
    function = jax.jit(jax.vmap(jax.value_and_grad(functools.partial(loss, SMOOTH, np.ones((5, 2))), 1)))
    text = jax.export.export(function, platforms=[platform])(programs.symbols, programs.constants).mlir_module()
    assert "stablehlo.while" in text
    assert "stablehlo.case" not in text


@pytest.mark.slow
def test_two_cpu_devices_share_the_programs_and_give_the_same_answer():
    script = """
import jax, numpy as np, memejax as mj
jax.config.update("jax_num_cpu_devices", 2)
space, X = mj.Programs(2, ["add", "mul"]), np.random.default_rng(0).normal(size=(700, 2))
programs = space.sample(jax.random.key(0), 101)
mapped = jax.vmap(lambda program: space.evaluate(program, X))
assert "shard_map" in str(jax.make_jaxpr(mapped)(programs))
alone = [space.evaluate(program, X) for program in programs]
np.testing.assert_array_equal(mapped(programs), alone)
np.testing.assert_array_equal(space.evaluate(programs, jax.device_put(X, jax.devices()[1])), alone)
error = lambda program: ((space.evaluate(program, X) - X[:, 0] * X[:, 1]) ** 2).mean()
result = mj.minimize(error, space, algorithm=mj.PIPE(128), target=1e-9)
assert result.success
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"JAX_PLATFORMS": "cpu"})


def quickly(name, rows):
    return jax.lax.map(lambda row: elementary.QUICK[name](lambda: row), rows)


@pytest.mark.parametrize("formula", ["sin(x0)", "cos(1e20)", "sin(x0 * x1)"])
def test_large_angles_are_exact_in_programs(formula, oracle):
    space, X = mj.Programs(2), np.float32([[1e20, 2], [3, 1], [np.nan, 1]])
    programs = space.parse([formula])
    np.testing.assert_allclose(space.evaluate(programs, X), oracle.values(programs, X)[..., 0], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos"])
@pytest.mark.parametrize("level", [0, 3])
def test_the_quick_functions_are_accurate_over_all_floats(name, level):
    magnitudes = np.append(
        np.arange(2**23, 0x7F800000, 2039, dtype=np.int32).view(np.float32), np.float32([0, np.inf, np.nan])
    )
    x = np.resize(np.concatenate([magnitudes, -magnitudes]), (2049, 1024))
    run = jax.jit(lambda x: quickly(name, x), compiler_options={"xla_backend_optimization_level": level})
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(x.astype(float)).astype(np.float32)
    tolerance = {"atol": 3e-7, "rtol": 0} if name in ("sin", "cos") else {"atol": 3e-38, "rtol": 3e-7}
    np.testing.assert_allclose(run(x), wanted, **tolerance)


@pytest.mark.parametrize("rows", [1, 9, 130, 1000])
def test_one_large_angle_anywhere_in_a_row_is_noticed(rows):
    x = np.where(np.eye(rows), 1e20, 1).astype(np.float32)
    np.testing.assert_allclose(quickly("sin", x), np.sin(x.astype(float)), atol=3e-7)
