import inspect
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import memejax as mj
from memejax.frontends import logbook

BOUNDS = [(-5, 5)] * 2
both_kinds = pytest.mark.parametrize("jit", [True, False])


def bowl(x, centre=1.0):
    return ((x - centre) ** 2).sum()


def test_the_signature_is_the_documented_one():
    names = "fun bounds x0 args algorithm max_evals max_time target seed jit grad progress callback checkpoint"
    assert list(inspect.signature(mj.minimize).parameters)[:14] == names.split()


@both_kinds
@pytest.mark.slow
def test_with_no_limit_it_stops_on_convergence(jit):
    result = mj.minimize(bowl, BOUNDS, jit=jit)
    assert result.success
    assert "converged" in result.message
    np.testing.assert_allclose(result.x, 1, atol=1e-5)
    assert result.history.evaluations[-1] == result.nfev
    assert (result.njev > 0) == jit


@pytest.mark.slow
@both_kinds
def test_maximize_keeps_the_users_sign(jit):
    result = mj.maximize(lambda x: 5 - bowl(x), BOUNDS, target=4.99, jit=jit)
    assert result.success
    assert 4.99 <= result.fun <= 5
    assert result.nfev < 500
    assert (np.diff(result.history.best) >= 0).all()
    assert result.history.best[-1] == result.fun == result.state.best.value == result.solutions(1)[0].fun


@pytest.mark.slow
@both_kinds
def test_limits(jit):
    unreachable = mj.minimize(bowl, BOUNDS, target=-1.0, max_evals=500, jit=jit)
    assert (unreachable.nfev, unreachable.success) == (500, False)
    assert "target was not reached" in unreachable.message
    assert "time limit" in mj.minimize(bowl, BOUNDS, max_time=0.02, jit=jit).message


@pytest.mark.slow
def test_a_limit_restarts_an_algorithm_that_converges():
    once = mj.minimize(bowl, BOUNDS, algorithm=mj.CMAES())
    again = mj.minimize(bowl, BOUNDS, algorithm=mj.CMAES(), max_evals=5 * once.nfev)
    assert once.message == "converged"
    assert again.nfev == 5 * once.nfev


@both_kinds
def test_x0_comes_first_and_exactly(jit):
    x0 = np.array([0.1, -4.7], np.float32 if jit else np.float64)
    result = mj.minimize(lambda x: 1.0 * (x != x0).sum(), BOUNDS, x0=x0, max_evals=1, jit=jit, algorithm=mj.DE())
    assert (result.fun, result.x.tolist()) == (0, x0.tolist())


@pytest.mark.slow
@both_kinds
def test_a_second_call_compiles_nothing(jit, compilations):
    # Long enough that every part has had its turn.
    mj.minimize(bowl, BOUNDS, args=(1.0,), max_evals=10_000, jit=jit)
    compilations.clear()
    result = mj.minimize(bowl, BOUNDS, args=(-2.0,), seed=5, max_evals=1000, target=-1.0, jit=jit)
    result.solutions(2)
    assert not compilations
    np.testing.assert_allclose(result.x, -2, atol=1e-4)


def test_a_replaced_global_gives_the_new_answer(compilations):
    def fun(x):
        return bowl(x, centre)

    for centre in (np.array([1.0, 2.0]), np.array([-3.0, 0.5])):
        compilations.clear()
        np.testing.assert_allclose(mj.minimize(fun, BOUNDS, algorithm=mj.DE()).x, centre, atol=1e-3)
    assert not compilations


@both_kinds
@pytest.mark.parametrize(
    ("fun", "message"), [(lambda x: None, "None"), (lambda x: "1.5", "'1.5'"), (lambda x: x, r"shape \(2,\)")]
)
def test_a_wrong_kind_of_value_is_named(fun, message, jit):
    with pytest.raises((TypeError, ValueError), match=message):
        mj.minimize(fun, BOUNDS, jit=jit)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
@pytest.mark.parametrize("algorithm", [None, mj.DE()])
@pytest.mark.parametrize("failing_call", [2, 7])
def test_an_exception_carries_every_evaluation_made(kind, algorithm, failing_call):
    values = []

    def fun(x):
        if len(values) + 1 == failing_call:
            raise kind("mine")
        values.append(bowl(x))
        return values[-1]

    with pytest.raises(kind, match="mine") as caught:
        mj.minimize(fun, BOUNDS, jit=False, algorithm=algorithm)
    result = caught.value.result
    assert (result.nfev, result.fun, result.success) == (len(values), min(values), False)
    assert bowl(result.x) == result.fun


@both_kinds
def test_a_callback_sees_each_generation_and_can_stop_or_interrupt(jit):
    seen = []

    def stop_at_third(result):
        seen.append(result.nfev)
        return len(seen) == 3

    def interrupt(result):
        raise KeyboardInterrupt

    result = mj.minimize(bowl, BOUNDS, algorithm=mj.DE(), callback=stop_at_third, jit=jit)
    assert seen == result.history.evaluations.tolist()
    assert len(seen) == 3
    with pytest.raises(KeyboardInterrupt) as caught:
        mj.minimize(bowl, BOUNDS, algorithm=mj.DE(), callback=interrupt, jit=jit)
    assert caught.value.result.fun == result.history.best[0]


@pytest.mark.slow
def test_how_a_run_is_cut_into_stretches_does_not_change_it():
    whole, cut = (mj.minimize(bowl, BOUNDS, callback=callback) for callback in (None, lambda result: False))
    assert whole.history.evaluations.tolist() == cut.history.evaluations.tolist()


@pytest.mark.slow
def test_a_python_objective_gets_python_values_and_the_callers_precision():
    space = {"kernel": mj.Choice(["rbf", None, (1, 2)]), "n": mj.Box(1, 9, integer=True), "c": (0, 2)}

    def fun(x):
        assert not jax.config.jax_enable_x64
        assert (type(x["n"]), type(x["c"])) == (int, float)
        value = (x["kernel"] != (1, 2)) + abs(x["n"] - 4) + (x["c"] - 0.5) ** 2
        return mj.Outcome(value, constraints=[0.75 - x["c"]], aux=f"scored {value}")

    result = mj.minimize(fun, space, x0={"kernel": None, "n": 1, "c": 0.0}, jit=False, max_evals=3000)
    assert result.x == {"kernel": (1, 2), "n": 4, "c": pytest.approx(0.75, abs=1e-3)}
    assert result.aux == f"scored {result.fun}"
    with pytest.raises(TypeError, match="jit=False"):
        mj.minimize(fun, space)


@pytest.mark.slow
@pytest.mark.parametrize("failures", [1, 25])
def test_calls_that_fail_before_the_first_outcome_are_counted_and_the_search_goes_on(failures):
    calls = []

    def fun(x):
        calls.append(x)
        return np.nan if len(calls) <= failures else mj.Outcome(bowl(x), constraints=[2 - x[0]], aux=len(calls))

    result = mj.minimize(fun, BOUNDS, jit=False, max_evals=3000, algorithm=mj.DE())
    assert result.nfev == len(calls) == 3000
    assert calls[result.aux - 1].tolist() == result.x.tolist() == pytest.approx([2, 1], abs=1e-2)


@pytest.mark.slow
def test_a_noisy_python_objective_gets_a_generator():
    result = mj.minimize(lambda x, rng: bowl(x) + rng.normal(), BOUNDS, jit=False, noisy=True, max_evals=4000)
    assert bowl(result.x) < 0.3


@pytest.mark.slow
def test_the_default_copes_with_gradients_that_mislead_or_vanish():
    def fun(x, rounded):
        misleading = jax.lax.stop_gradient(bowl(x) + x.sum()) - x.sum()
        return jnp.where(rounded, bowl(jnp.round(10 * x) / 10), misleading)

    for rounded in (True, False):
        assert mj.minimize(fun, [(-5, 5)] * 6, args=(rounded,), max_evals=30_000).fun < 1e-4


@pytest.mark.slow
def test_solutions_are_himmelblaus_four_minima_and_nothing_else():
    def himmelblau(x):
        return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2

    found = sorted(solution.x.tolist() for solution in mj.minimize(himmelblau, BOUNDS).solutions(6))
    published = [[-3.779310, -3.283186], [-2.805118, 3.131312], [3.0, 2.0], [3.584428, -1.848126]]
    np.testing.assert_allclose(found, published, atol=1e-2)


@pytest.mark.slow
def test_solutions_are_local_optima_in_order():
    solutions = mj.minimize(mj.problems.rastrigin, BOUNDS).solutions(9)
    np.testing.assert_allclose([fun for _, fun in solutions], [0] + [0.99496] * 4 + [1.98992] * 4, atol=1e-4)
    for x in np.array([x for x, _ in solutions], float):
        assert (
            np.abs(scipy.optimize.minimize(lambda x: np.sum(x**2 - 10 * np.cos(2 * np.pi * x)), x).x - x).max() < 1e-3
        )


@pytest.mark.slow
def test_a_long_history_is_thinned_but_keeps_every_gain(monkeypatch):
    settings = {"algorithm": mj.DE(), "max_evals": 100_000}
    whole = mj.minimize(bowl, BOUNDS, **settings).history
    monkeypatch.setattr(logbook, "MOST_ROWS", 400)
    thin = mj.minimize(bowl, BOUNDS, **settings).history
    assert len(thin.best) <= 401 < len(whole.best)
    np.testing.assert_array_equal(
        thin.best[np.searchsorted(thin.evaluations, whole.evaluations, "right") - 1], whole.best
    )


@pytest.mark.slow
def test_the_progress_bar_is_on_standard_error_and_only_when_wanted(capsys):
    mj.minimize(bowl, BOUNDS, max_evals=1000)
    assert capsys.readouterr() == ("", "")
    mj.minimize(bowl, BOUNDS, max_evals=1000, progress=True)
    out, err = capsys.readouterr()
    assert out == ""
    assert "1,000 evaluations" in err


@pytest.mark.parametrize(
    "settings", [{"max_evals": 0}, {"max_time": -1}, {"target": np.nan}, {"algorithm": mj.DE}, {"grad": "yes"}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        mj.minimize(bowl, BOUNDS, **settings)


def test_a_new_process_gives_the_same_result_and_touches_nothing_global():
    call = "mj.minimize(mj.problems.rastrigin, [(-5, 5)] * 2, algorithm=mj.DE(), max_evals=300).x.tolist()"
    script = f"""
import sys, jax, numpy as np
settings, generator = dict(jax.config.values), np.random.get_state()[1].copy()
import memejax as mj
print({call})
assert dict(jax.config.values) == settings and (np.random.get_state()[1] == generator).all()
assert not {{"matplotlib", "optax", "typer", "pandas", "sympy", "flax", "tensorstore"}} & set(sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert printed.strip() == str(eval(call))
