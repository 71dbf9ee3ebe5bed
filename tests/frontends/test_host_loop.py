"""The loop around a Python objective, where noise, late constraints and resuming meet."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import memejax as mj

BOUNDS = [(-5, 5)] * 2


@pytest.mark.slow
def test_under_noise_the_answer_has_the_mean_value_and_violation_of_its_samples():
    def fun(x, rng):
        return mj.Outcome(float(x @ x + rng.normal()), constraints=[1 + 2 * rng.normal()])

    # A generation is 64 points, and then 8 samples of the answer.
    result = mj.minimize(fun, BOUNDS, jit=False, noisy=True, algorithm=mj.CMAES(64), max_evals=1 + 3 * 72)
    samples = result.trials.tail(8)
    assert samples["x0"].nunique() == 1
    assert result.fun == pytest.approx(samples["value"].mean())
    assert result.violation == pytest.approx(samples["violation"].mean())


@pytest.mark.slow
def test_a_noisy_run_gives_the_same_answer_wherever_it_was_stopped(tmp_path):
    def run(max_evals, **more):
        settings = {"jit": False, "noisy": True, "algorithm": mj.GA(32), "max_evals": max_evals}
        return mj.minimize(lambda x, rng: float(x.sum() + rng.normal()), mj.Bits(4), **settings, **more)

    # The fourth generation's four samples are evaluations 142 to 145.
    for stop in (100, 141, 143):
        run(stop, checkpoint=tmp_path / str(stop))
        assert run(150, checkpoint=tmp_path / str(stop)).fun == run(150).fun


@pytest.mark.slow
def test_a_run_that_stopped_as_it_converged_still_restarts_and_a_smaller_budget_is_kept(tmp_path):
    def run(max_evals, **more):
        return mj.minimize(
            lambda x: float(x @ x) + 1, BOUNDS, jit=False, algorithm=mj.CMAES(), max_evals=max_evals, **more
        )

    unbroken = run(1200)
    converged_at = run(None).nfev
    assert converged_at < 1000
    run(converged_at, checkpoint=tmp_path)
    assert run(1200, checkpoint=tmp_path).trials["value"].equals(unbroken.trials["value"])
    assert run(50, checkpoint=tmp_path).nfev == 50


def test_constraints_may_first_show_in_a_result_that_comes_after_the_end():
    calls = []

    def fun(x):
        calls.append(x)
        if len(calls) == 1:
            time.sleep(0.1)
            raise ValueError("mine")
        time.sleep(0.4)
        return mj.Outcome(float(x @ x), constraints=[x[0] - 9])

    with ThreadPoolExecutor(2) as executor, pytest.raises(ValueError, match="mine") as caught:
        mj.minimize(fun, BOUNDS, jit=False, algorithm=mj.CMAES(), executor=executor, workers=2)
    assert caught.value.result.nfev == 1
    np.testing.assert_array_equal(caught.value.result.x, calls[1])
