"""A search that is compiled piece by piece: it is the same search, and nobody waits for what they do not need."""

import copy
import os
import subprocess
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.core import executable
from memejax.core.compiled import compiled_under
from memejax.core.waiting import waiting_for_compiler
from memejax.frontends import fusing
from memejax.frontends.progress import ProgressBar
from memejax.memetic.memes import Coordinate

BOUNDS = [(-5, 5)] * 3


@pytest.fixture
def nothing_compiled(monkeypatch):
    monkeypatch.setenv("MEMEJAX_CACHE", "off")
    compiled_under.cache_clear()


def steps(x):
    """Its values are whole numbers, so rounding cannot change a search's path."""
    return jnp.floor(jnp.abs(x - 1.37) * 40).sum()


@pytest.mark.parametrize(
    "algorithm",
    [
        mj.Portfolio([mj.DE(8), mj.Restarts(mj.GA(8))], head_start=50),
        pytest.param(mj.Islands(mj.DE(8), 2, interval=3), marks=pytest.mark.slow),
        pytest.param(mj.Memetic(mj.DE(8), [mj.memes.SolisWets()], depth=12), marks=pytest.mark.slow),
    ],
    ids=["Portfolio", "Islands", "Memetic"],
)
def test_pieces_take_the_steps_of_the_fused_search(algorithm):
    apart, fused = (
        mj.minimize(steps, BOUNDS, x0=[3, 3, 3], algorithm=algorithm, max_evals=300, fuse=fuse)
        for fuse in (False, True)
    )
    jax.tree.map(np.testing.assert_allclose, apart.history, fused.history)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), apart.state.search, fused.state.search)


def test_a_run_is_fused_at_its_count_however_it_is_cut_or_resumed(monkeypatch, tmp_path, compilations):
    monkeypatch.setattr(fusing, "_OPEN_RUN_EVALUATIONS", 200)

    def run(max_evals, **settings):
        return mj.minimize(mj.problems.rastrigin, BOUNDS, algorithm=mj.CMAES(10), max_evals=max_evals, **settings)

    def has_fused():
        return any(event["fun_name"] == "jit(_advance)" for event in compilations)

    compiled_under.cache_clear()
    run(200, checkpoint=tmp_path)
    assert not has_fused()
    whole = run(500)
    assert has_fused()
    for other in (run(500, callback=lambda result: False), run(500, checkpoint=tmp_path)):
        np.testing.assert_array_equal(other.x, whole.x)
        np.testing.assert_array_equal(other.history.best, whole.history.best)


def test_an_easy_problem_compiles_neither_the_other_members_nor_the_other_memes(nothing_compiled, monkeypatch):
    traced = []

    def spy(owner, name):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: traced.append(owner) or method(*arguments))

    for owner, name in [(mj.GrowingCMAES, "ask"), (Coordinate, "hear"), (mj.memes.BFGS, "hear")]:
        spy(owner, name)
    result = mj.minimize(mj.problems.sphere, BOUNDS, target=1e-8)
    assert result.success and set(traced) == {mj.memes.BFGS}
    assert (result.history.best[-1], result.history.evaluations[-1]) == (result.fun, result.nfev)


@pytest.mark.slow
def test_a_costly_objective_is_evaluated_while_the_models_compile(nothing_compiled, monkeypatch):
    is_fit_begun = threading.Event()
    fit = mj.surrogates.GaussianProcess.fit
    monkeypatch.setattr(mj.surrogates.GaussianProcess, "fit", lambda *own: is_fit_begun.set() or fit(*own))
    had_begun = []

    def costly(x):
        had_begun.append(is_fit_begun.wait(timeout=120))
        return float(x @ x)

    # No model is due before the design is over, so only another thread can have begun on one.
    assert mj.minimize(costly, BOUNDS, jit=False, max_evals=3).nfev == 3
    assert all(had_begun)


@pytest.mark.parametrize("jit", [True, False])
def test_waits_for_the_compiler_are_off_the_clock(monkeypatch, jit):
    ahead = [0.0]
    clock = time.perf_counter
    prepare = executable.Executable.prepare

    def slowly(self, examples):
        ahead[0] += 1000 * (threading.current_thread() is threading.main_thread())
        prepare(self, examples)

    compiled_under.cache_clear()
    monkeypatch.setattr("memejax.frontends.stepper.prepare_in_background", lambda jobs: None)
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + ahead[0])
    monkeypatch.setattr(executable.Executable, "prepare", slowly)
    result = mj.minimize(lambda x: (x**2).sum(), BOUNDS, algorithm=mj.DE(8), max_evals=80, max_time=500, jit=jit)
    assert ahead[0] >= 3000 and result.nfev == 80 and result.seconds < 500


@pytest.mark.parametrize("wanted", [True, False, None])
def test_the_display_says_that_it_waits_for_the_compiler_if_it_is_wanted(capsys, monkeypatch, wanted):
    monkeypatch.setattr("memejax.frontends.progress._BRIEF_WAIT_SECONDS", 0)
    monkeypatch.setattr("memejax.frontends.progress._QUIET_WAIT_SECONDS", 0)
    has_spoken = threading.Event()
    say = ProgressBar._say_compiling
    monkeypatch.setattr(ProgressBar, "_say_compiling", lambda bar: say(bar) or has_spoken.set())

    def fun(x):
        with waiting_for_compiler():
            has_spoken.wait(timeout=60 if wanted else 0.01)
        return float(x @ x)

    mj.minimize(fun, BOUNDS, algorithm=mj.DE(8), max_evals=8, jit=False, progress=wanted)
    shown = capsys.readouterr()
    assert shown.err.count("compiling") == bool(wanted) and not shown.out


def test_an_error_in_a_piece_reaches_the_caller_and_nobody_else(capfd):
    class Broken(mj.DE):
        def tell(self, task, state, request, reply, key):
            raise ZeroDivisionError("from tell")

    with pytest.raises(ZeroDivisionError, match="from tell"):
        mj.minimize(mj.problems.sphere, BOUNDS, algorithm=Broken(8), max_evals=80)
    assert not capfd.readouterr().err


def test_an_aux_of_any_kind_comes_through_the_pieces():
    def fun(x):
        aux = {"wave": x * 1j, "image": jnp.outer(x, jnp.ones(40)), "half": x.astype(jnp.bfloat16), "sign": x > 0}
        return mj.Outcome((x**2).sum(), aux=aux)

    result = mj.minimize(fun, BOUNDS, algorithm=mj.DE(8), max_evals=40)
    with jax.enable_x64(True):
        jax.tree.map(np.testing.assert_array_equal, result.aux, jax.device_get(fun(jnp.asarray(result.x)).aux))


def test_a_copy_of_an_optimizer_goes_on_as_the_original_does():
    first = mj.Optimizer(BOUNDS, algorithm=mj.DE(8))
    points = first.ask(8)
    second = copy.deepcopy(first)
    for optimizer in (first, second):
        optimizer.tell(points, (points**2).sum(axis=1))
    np.testing.assert_array_equal(first.ask(8), second.ask(8))


@pytest.mark.parametrize("jit", [True, False])
def test_settings_of_a_with_block_reach_every_piece(jit):
    class Drawn(mj.DE):
        def ask(self, task, state, key):
            points = jax.random.uniform(jax.random.key(0), (8, 3), minval=-0.5, maxval=0.5)
            return super().ask(task, state, key).replace(points=points)

    for is_partitionable in (True, False):
        with jax.threefry_partitionable(is_partitionable):
            result = mj.minimize(lambda x: x[0], BOUNDS, algorithm=Drawn(8), max_evals=8, jit=jit)
            with jax.enable_x64(True):
                expected = jax.random.uniform(jax.random.key(0), (8, 3), minval=-5, maxval=5)[:, 0].min().item()
        assert result.fun == pytest.approx(expected)


ELSEWHERE = """
import contextlib, jax, numpy as np, memejax as mj
mesh = jax.make_mesh((2,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
data = np.ones((4, 2), np.float32)
def check(context, data, jit):
    with context():
        fun = lambda x, data: ((x - data) ** 2).sum()
        result = mj.minimize(fun, [(-5, 5)] * 2, args=(data,), algorithm=mj.DE(8), max_evals=24, jit=jit)
    assert result.nfev == 24 and np.isclose(result.fun, 4 * ((result.x - 1) ** 2).sum())
for place in (jax.devices()[1], jax.NamedSharding(mesh, jax.P("rows"))):
    check(contextlib.nullcontext, jax.device_put(data, place), True)
for jit in (True, False):
    check(jax.disable_jit, data, jit)
    check(lambda: jax.set_mesh(mesh), data, jit)
"""


@pytest.mark.slow
def test_data_on_other_devices_an_ambient_mesh_and_disabled_jit():
    subprocess.run([sys.executable, "-c", ELSEWHERE], env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"}, check=True)
