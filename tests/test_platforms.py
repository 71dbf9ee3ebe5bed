"""Every algorithm's step lowers for accelerators, in float32 and without leaving the device."""

import re

import jax
import jax.numpy as jnp
import pytest

import memejax as mj
from memejax.cli.bench import CASES


def residuals(x):
    return mj.Outcome(jnp.sum(x**2), residuals=x)


def formula_problem():
    return CASES["PIPE"][1](0)


def default_case():
    problem = mj.Problem(residuals, [(-1, 1)] * 8)
    return mj.presets.default(mj.presets.Situation(problem.task, 10**6)), problem


STEPS = {
    name: lambda build=build, problem=problem: (build(32), problem(50)) for name, (build, problem) in CASES.items()
}
STEPS |= {
    "default": default_case,
    "every numeric meme": lambda: (mj.Memetic(), mj.Problem(residuals, [(-1, 1)] * 8, grad=False)),
    "every program meme": lambda: (mj.Islands(mj.Memetic(mj.PIPE())), formula_problem()),
    "genetic programming": lambda: (mj.GA(), formula_problem()),
}


def exported_text(function, *arguments):
    leaves, structure = jax.tree.flatten(arguments)
    flat = jax.jit(lambda *own: jax.tree.leaves(function(*structure.unflatten(own))))
    return jax.export.export(flat, platforms=["cuda", "tpu"])(*leaves).mlir_module()


@pytest.mark.slow
@pytest.mark.parametrize("name", STEPS)
def test_a_step_lowers_for_cuda_and_tpu(name):
    algorithm, problem = STEPS[name]()
    text = exported_text(mj.step, algorithm, problem, jax.eval_shape(mj.init, algorithm, problem, jax.random.key(0)))
    assert not re.search(r"callback|stablehlo\.(send|recv|infeed|outfeed)|[x<]f64>", re.sub(r"#loc.*", "", text))


def test_a_callback_would_not_get_through():
    with pytest.raises((NotImplementedError, ValueError), match=r"callback|multi-platform"):
        exported_text(lambda x: jax.pure_callback(abs, x, x), jnp.ones(2))
