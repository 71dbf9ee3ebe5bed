"""Compiled code is reused exactly when the objective computes the same thing."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj

BOUNDS = [(-5, 5)] * 3
POINT = np.array([[0.5, -1.0, 2.0]], np.float32)


@jax.jit(static_argnums=1)
def evaluated(problem, needs="value"):
    return problem.evaluate(POINT, jax.random.key(0), needs)


def with_custom_slope(slope):
    fun = jax.custom_jvp(lambda x: x.sum())
    fun.defjvp(lambda primals, tangents: (primals[0].sum(), slope * tangents[0].sum()))
    return fun


FAMILIES = {
    "number": lambda c: lambda x: (x * c).sum(),
    "array": lambda c: lambda x: (x * np.full(3, c)).sum(),
    "inner jit": lambda c: jax.jit(lambda x: (x * np.full(3, c)).sum()),
    "loop": lambda c: lambda x: jax.lax.fori_loop(0, 2, lambda i, total: total + (x * np.full(3, c)).sum(), 0.0),
    "branch": lambda c: lambda x: jax.lax.cond(x[0] > 0, lambda: c * x[1], lambda: x[2]),
    "power": lambda c: lambda x: (x ** int(c)).sum(),
    "custom derivative": with_custom_slope,
}


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_changed_closure_gives_the_new_answer_and_an_equal_one_the_same_code(family):
    for constant in (2.0, 3.0, 3.000001):
        got = evaluated(mj.Problem(family(constant), BOUNDS), "gradient")
        value, gradient = jax.value_and_grad(family(constant))(POINT[0])
        np.testing.assert_allclose(got.outcome.value[0], value, rtol=1e-7)
        np.testing.assert_allclose(got.gradient[0], gradient, rtol=1e-7)
    assert jax.tree.structure(mj.Problem(family(2.0), BOUNDS)) == jax.tree.structure(mj.Problem(family(2.0), BOUNDS))


def test_args_may_hold_sizes_text_and_functions():
    def fun(x, count, mode, transform, scale):
        return scale * transform(x[:count]).sum() if mode == "sum" else x[0]

    assert evaluated(mj.Problem(fun, BOUNDS, args=(2, "sum", jnp.abs, 2.0))).outcome.value[0] == 3
    assert evaluated(mj.Problem(fun, BOUNDS, args=(3, "sum", jnp.abs, 2.0))).outcome.value[0] == 7
    assert evaluated(mj.Problem(fun, BOUNDS, args=(3, "first", jnp.abs, 2.0))).outcome.value[0] == 0.5


def in_place(x):
    x[0] = 0
    return x.sum()


def into_buffer(x):
    buffer = np.zeros(2)
    buffer[0] = x[0]
    return buffer.sum()


@pytest.mark.parametrize(
    "fun",
    [lambda x: np.sin(x).sum(), lambda x: math.sin(x[0]), lambda x: x[0] if x[0] > 0 else x[1], in_place, into_buffer],
)
def test_python_code_is_told_to_pass_jit_false(fun):
    with pytest.raises(TypeError, match="jit=False"):
        mj.Problem(fun, BOUNDS)


def test_the_objectives_own_errors_pass_unchanged():
    with pytest.raises(TypeError, match="incompatible shapes") as caught:
        mj.Problem(lambda x: (x + jnp.ones(4)).sum(), BOUNDS)
    assert "jit=False" not in str(caught.value)


def test_gradients_are_offered_in_whichever_mode_jax_can_take_them():
    def halved(x):
        return jax.lax.while_loop(lambda total: total > 1, lambda total: total / 2, (x**2).sum())

    def opaque(x):
        return jax.pure_callback(np.sum, jax.ShapeDtypeStruct((), x.dtype), x, vmap_method="sequential")

    np.testing.assert_allclose(evaluated(mj.Problem(halved, BOUNDS), "gradient").gradient, POINT / 4)
    assert not mj.Problem(opaque, BOUNDS).task.gradients
    assert not mj.Problem(halved, BOUNDS, grad=False).task.gradients
    with pytest.raises(ValueError, match="grad=True"):
        mj.Problem(opaque, BOUNDS, grad=True)


def test_jacobians_work_through_a_rule_for_reverse_mode_only():
    double = jax.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (2 * cotangent,))
    problem = mj.Problem(lambda x: mj.Outcome((double(x) ** 2).sum(), residuals=double(x)), BOUNDS)
    np.testing.assert_array_equal(evaluated(problem, "jacobian").jacobian[0], 2 * np.eye(3))


def test_batch_size_does_not_change_the_values():
    points = np.random.default_rng(0).uniform(-5, 5, (7, 3))
    got = mj.Problem(mj.problems.sphere, BOUNDS, batch_size=3).evaluate(jnp.asarray(points), jax.random.key(0))
    np.testing.assert_allclose(got.outcome.value, (points**2).sum(axis=1), rtol=1e-6)
