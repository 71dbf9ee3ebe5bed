import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy

import memejax as mj
from memejax.programs import BUILT_IN

EVERYTHING = mj.Programs(2, list(BUILT_IN))
PLAIN = mj.Programs(2)


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("functions", [list(BUILT_IN), ["neg", "inv", "square", "pow", "sub", "div", "lt"]])
def test_random_programs_parse_back_exactly(functions, x64):
    with jax.enable_x64(x64):
        space = mj.Programs(["a", "flow rate"], functions, outputs=2)
        programs = jax.jit(space.sample, static_argnums=1)(jax.random.key(0), 1000)
        again = space.parse(space.format(programs))
    np.testing.assert_array_equal(again.symbols, programs.symbols)
    np.testing.assert_array_equal(again.constants, programs.constants)


@pytest.mark.slow
def test_the_text_means_in_python_what_the_interpreter_computes(x64, oracle):
    space = mj.Programs(1, ["add", "sub", "mul", "div", "neg", "inv", "square", "cube", "sin"], max_depth=4)
    programs, x = space.sample(jax.random.key(0), 300), np.float64(0.7)
    for text, value in zip(space.format(programs), space.evaluate(programs, [x]).tolist(), strict=True):
        if np.isfinite(value) and "/ (x0 - x0)" not in text:
            with np.errstate(all="ignore"):
                assert eval(text, {"x0": x, "sin": np.sin}) == pytest.approx(value, rel=1e-6, abs=1e-9), text


@pytest.mark.parametrize(
    "text",
    ["-x0**2", "2**-x0", "x0 - x1 - 1", "x0 / x1 / 2", "x1**x0**2", "-(-3) * +x0", "1e-3 + .5 - 2.", "x0 < x1 + 1"],
)
def test_precedence_is_pythons(text):
    assert EVERYTHING.evaluate(EVERYTHING.parse(text), [1.5, 0.8]) == pytest.approx(
        float(eval(text, {"x0": 1.5, "x1": 0.8})), rel=1e-5
    )


def test_common_spellings_work_without_their_own_functions():
    assert PLAIN.evaluate(PLAIN.parse("-x0^2 + x1**3 * pi"), [2, 3]) == pytest.approx(27 * np.pi - 4)
    protected = mj.Programs(1, protected=True)
    assert protected.format(protected.parse("log(x0) / x0")) == "pdiv(rlog(x0), x0)"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "found the end"),
        ("x0 +", "found the end"),
        ("(x0", r"'\)'"),
        ("x0 x1", "expected an operator"),
        ("2x0", "expected an operator"),
        ("x2", "'x2' is not a variable.*x0, x1"),
        ("tanh(x0)", "'tanh' is not a function"),
        ("x0 ** x1", "'pow' is not a function"),
        ("sin(x0, x1)", "sin takes 1 arguments, not 2"),
        ("x0, x1", "2 outputs"),
        ("1e99", "too large for float32"),
        ("__import__('os').getcwd()", "'__import__' is not a function"),
        ("x0.real", "expected an operator"),
        ("sin(" * 7 + "x0" + ")" * 7, "max_depth=6"),
        (" * ".join(["(x0 * x0 + x1 * x1)"] * 5), "max_nodes=32"),
        pytest.param("(" * 10**6, "nested too deeply", id="a million brackets"),
        pytest.param("x0" + " + x0" * 10**6, "max_depth=6", id="a million terms"),
    ],
)
def test_a_malformed_formula_names_its_fault(text, cause):
    with pytest.raises(ValueError, match=cause):
        PLAIN.parse([text])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"functions": ["add", "sine"]}, "'sine'"),
        ({"functions": "add"}, "a list"),
        ({"functions": []}, "at least one"),
        ({"functions": ["add", "add"]}, "'add' is listed 2 times"),
        ({"variables": ["a", "a"]}, "'a' is listed 2 times"),
        ({"variables": "abc"}, "a list of names"),
        ({"variables": []}, "number of variables"),
        ({"max_nodes": 10**9}, "at most 1024"),
        ({"max_nodes": 2, "outputs": 3}, "max_nodes"),
        ({"max_depth": -1}, "max_depth"),
        ({"constants": (1, 0)}, "constants"),
        ({"functions": [mj.Primitive("two", 1, lambda a, b: a)]}, "cannot call two on 1 numbers"),
        ({"functions": [mj.Primitive("pair", 1, lambda a: jnp.stack([a, a]))]}, "one number"),
    ],
)
def test_a_bad_space_names_its_fault(settings, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        mj.Programs(**settings)


def test_any_name_is_a_plain_distinct_variable():
    names = [
        "N",
        "E",
        "I",
        "pi",
        "lambda",
        "sin",
        "flow rate",
        "flow_rate",
        "load %",
        "x1",
        "x0",
        "a`b",
        "2",
        "é",
        "x²",
        "\n",
    ]
    space = mj.Programs(names, ["sin"])
    programs = space.parse([f"sin(`{name.replace('`', '``')}`)" for name in names])
    row = np.arange(len(names)) / 10
    np.testing.assert_allclose(space.evaluate(space.parse(space.format(programs)), row), np.sin(row), atol=1e-6)
    assert space.sympy(programs) == [sympy.sin(sympy.Symbol(name)) for name in names]


def test_every_function_agrees_with_sympy_also_on_what_is_undefined(x64):
    X = np.array(list(itertools.product([-2, -1e-9, 0, 1e-9, 2], repeat=2)))
    calls = [f"{name}({', '.join(['x0', 'x1', '0.5'][: each.arity])})" for name, each in BUILT_IN.items()]
    programs = EVERYTHING.parse(calls)
    values = EVERYTHING.evaluate(EVERYTHING.parse(EVERYTHING.format(programs)), X)
    for call, expression, own in zip(calls, EVERYTHING.sympy(programs), np.asarray(values), strict=True):
        for row, value in zip(X, own, strict=True):
            exact = {sympy.Symbol(f"x{index}"): sympy.Rational(str(number)) for index, number in enumerate(row)}
            wanted = expression.xreplace(exact).evalf(30)
            assert np.isfinite(value) == bool(wanted.is_real), (call, row)
            assert not wanted.is_real or value == pytest.approx(float(wanted), rel=1e-12, abs=1e-15), (call, row)


@pytest.mark.slow
def test_large_random_programs_export_to_sympy_with_their_values(x64):
    programs, row = PLAIN.sample(jax.random.key(0), 300), [0.6, 1.3]
    values, expressions = np.asarray(PLAIN.evaluate(programs, row)), PLAIN.sympy(programs)
    point = dict(zip(sympy.symbols("x0 x1"), map(sympy.Float, row), strict=True))
    tame = [
        (value, each)
        for value, each in zip(values, expressions, strict=True)
        if abs(value) < 1e6 and not each.has(sympy.nan)
    ]
    assert (
        np.mean([abs(complex(each.xreplace(point)) - value) < 1e-6 * (1 + abs(value)) for value, each in tame]) > 0.98
    )
    assert len(tame) > 150
    assert len(EVERYTHING.sympy(EVERYTHING.sample(jax.random.key(0), 100))) == 100
    assert PLAIN.sympy(PLAIN.parse("sin(exp(exp(exp(exp(9)))))")) is sympy.nan


@pytest.mark.parametrize("text", ["abs(exp(x0) * x1)", "psqrt(2**x0 * x1)", "cbrt(exp(sqrt(x0)))", "size(exp(x0))"])
def test_sympy_takes_variables_for_real_and_keeps_them_plain(text):
    space = mj.Programs(2, [*BUILT_IN, mj.Primitive("size", 1, jnp.abs, sympy.Abs)])
    program = space.parse(text)
    expression = space.sympy(program)
    assert not expression.has(sympy.re, sympy.im)
    value = expression.subs({sympy.Symbol("x0"): 0.5, sympy.Symbol("x1"): -2})
    assert float(value) == pytest.approx(float(space.evaluate(program, [0.5, -2])), rel=1e-6)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x1 + x0 / (1 / 0)", -2),
        ("exp(log(x0 - x0)) + x0", 0.5),
        ("tanh(x1 / (x0 - x0))", -1),
        ("tanh(1 / (x1 * (x0 - x0)))", -1),
        ("atan(1 / -(x0 - x0))", -np.pi / 2),
        ("x0 + x1 / exp(exp(9))", 0.5),
    ],
)
def test_an_infinity_that_does_not_reach_the_output_is_the_same_in_sympy(text, value):
    program = EVERYTHING.parse(text)
    assert EVERYTHING.evaluate(program, [0.5, -2]) == pytest.approx(value)
    assert float(EVERYTHING.sympy(program).subs({"x0": 0.5, "x1": -2})) == pytest.approx(value)


def test_a_primitive_of_ones_own_reaches_the_text_and_sympy():
    hypot = mj.Primitive("hypot", 2, jnp.hypot, lambda a, b: sympy.sqrt(a**2 + b**2))
    space = mj.Programs(1, [hypot, mj.Primitive("step", 1, lambda a: a > 0), mj.Primitive("e", 0, lambda: np.e)])
    program = space.parse("hypot(step(x0), e())")
    assert str(program) == "hypot(step(x0), e())"
    assert space.evaluate(program, [3.0]) == pytest.approx(np.hypot(1, np.e))
    assert space.sympy(program) == sympy.sqrt(
        sympy.Function("step")(sympy.Symbol("x0")) ** 2 + sympy.Function("e")() ** 2
    )


def test_programs_pickle():
    program = pickle.loads(pickle.dumps(EVERYTHING.parse("x0**2 + 0.5")))
    assert EVERYTHING.evaluate(program, [3, 0]) == 9.5
