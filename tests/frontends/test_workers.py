import contextlib
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import CancelledError, Future, ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj

BOUNDS = [(-5, 5)] * 2


def logged(folder, trouble):
    """An objective that leaves a file for each call, so that calls in other processes can be counted."""

    def fun(x):
        (folder / uuid.uuid4().hex).write_text(f"{os.getpid()} {x.tolist()}")
        if x[0] < -2 and trouble == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if x[0] < -2 and trouble == "raise":
            raise KeyError("the mesh failed")
        return np.nan if x[1] < -3 else float(((x - 1) ** 2).sum())

    return fun


def calls_in(folder):
    return [path.read_text().split(" ", 1) for path in folder.iterdir()]


def assert_nothing_lost_or_repeated(result, folder, budget):
    paid, trials = [point for _, point in calls_in(folder)], result.trials
    assert len(set(paid)) == len(paid) == result.nfev == budget
    assert sorted(paid) == sorted(map(str, trials[["x0", "x1"]].to_numpy().tolist()))
    assert (trials["failed"] == ((trials["x0"] < -2) | (trials["x1"] < -3))).all()
    assert ((trials["error"] != "") == (trials["x0"] < -2)).all()
    assert (trials["error"] != "").any()
    assert result.fun == trials["value"].min() < 1e-3


@pytest.mark.parametrize("trouble", ["raise", "die"])
@pytest.mark.slow
def test_local_workers_survive_errors_and_deaths(tmp_path, trouble):
    result = mj.minimize(logged(tmp_path, trouble), BOUNDS, jit=False, workers=3, max_evals=50, on_error="skip")
    assert_nothing_lost_or_repeated(result, tmp_path, 50)
    workers = {int(pid) for pid, _ in calls_in(tmp_path)}
    assert os.getpid() not in workers
    assert len(workers) >= 3
    for pid in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster(tmp_path):
    from dask.distributed import Client, LocalCluster

    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        settings = {"jit": False, "max_evals": 40, "on_error": "skip"}
        result = mj.minimize(logged(tmp_path, "raise"), BOUNDS, executor=client.get_executor(), **settings)
        assert_nothing_lost_or_repeated(result, tmp_path, 40)
        assert client.submit(abs, -1).result() == 1


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [None, mj.CMAES()], ids=["default", "CMAES"])
def test_the_others_go_on_while_one_evaluation_takes_for_ever(algorithm):
    release, calls, lock = threading.Event(), [], threading.Lock()

    def fun(x):
        with lock:
            calls.append(x)
            number = len(calls)
        if number == 60:
            release.set()
        assert number != 2 or release.wait(120)
        return float(((x - 1) ** 2).sum())

    with ThreadPoolExecutor(3) as executor:
        result = mj.minimize(fun, BOUNDS, jit=False, executor=executor, max_evals=60, algorithm=algorithm)
    assert result.nfev == len(calls) == 60
    assert result.fun < (1e-6 if algorithm is None else 1)


def test_by_default_an_error_reaches_the_caller_with_all_that_was_paid_for():
    returned = []

    def fun(x):
        if len(returned) >= 6 and not hasattr(fun, "failed"):
            fun.failed = True
            raise KeyError("the mesh failed")
        time.sleep(0.02)
        returned.append(float(x.sum()))
        return float(x.sum())

    with ThreadPoolExecutor(3) as executor, pytest.raises(KeyError, match="the mesh failed") as caught:
        mj.minimize(fun, BOUNDS, jit=False, executor=executor, max_evals=50)
    assert sorted(caught.value.result.trials["value"]) == sorted(returned)


def test_errors_can_be_skipped_without_workers(tmp_path):
    result = mj.minimize(
        logged(tmp_path, "raise"), BOUNDS, jit=False, algorithm=mj.CMAES(sigma=0.3), max_evals=200, on_error="skip"
    )
    assert_nothing_lost_or_repeated(result, tmp_path, 200)


@pytest.mark.parametrize("settings", [{"workers": 2}, {"on_error": "skip"}, {"jit": False, "workers": 0}])
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(ValueError, match="workers"):
        mj.minimize(lambda x: x.sum(), BOUNDS, **settings)


@pytest.mark.slow
def test_a_time_limit_outlasts_a_hung_call_and_a_second_call_has_every_result(tmp_path):
    release, calls = threading.Event(), []

    def fun(x):
        calls.append(x)
        release.wait(120 if len(calls) == 1 else 0.02)
        return float(x @ x)

    with ThreadPoolExecutor(4) as executor:
        settings = {
            "jit": False,
            "executor": executor,
            "max_time": 0.3,
            "algorithm": mj.CMAES(),
            "checkpoint": tmp_path,
        }
        first, second = (mj.minimize(fun, BOUNDS, **settings) for _ in range(2))
        release.set()
    assert calls[0].tolist() not in first.trials[["x0", "x1"]].to_numpy().tolist()
    assert first.trials.equals(second.trials.head(first.nfev))


@pytest.mark.slow
def test_workers_do_not_outlive_a_killed_run(tmp_path):
    script = (
        "import os, time, memejax as mj\n"
        "def fun(x): print(os.getpid(), flush=True); time.sleep(100)\n"
        "mj.minimize(fun, [(0, 1)], jit=False, workers=1, algorithm=mj.CMAES())"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert int(process.stdout.readline()) != process.pid
        process.kill()
        # The pipe closes only when the worker, which holds it too, has gone.
        assert process.communicate(timeout=60)[0] == b""


def hanging_once(release, at):
    calls, lock = [], threading.Lock()

    def fun(x):
        with lock:
            calls.append(x)
            number = len(calls)
        while number == at and not release.wait(0.01):
            pass
        return float(((x - 1) ** 2).sum())

    return fun, calls


@pytest.mark.parametrize("limit", [{"target": 0.5}, {"max_evals": 30}], ids=str)
def test_a_call_that_hangs_does_not_hold_up_the_end(limit, monkeypatch):
    monkeypatch.setattr("memejax.frontends.host_runner._LONG_WAIT", (10, 1.0))
    release = threading.Event()
    fun, calls = hanging_once(release, at=2)
    # Were the run to wait for it, this would end the wait, and the test would fail.
    rescue = threading.Timer(60, release.set)
    rescue.start()
    with ThreadPoolExecutor(2) as executor:
        result = mj.minimize(fun, BOUNDS, jit=False, executor=executor, algorithm=mj.CMAES(), **limit)
        was_waiting = not release.is_set()
        release.set()
    rescue.cancel()
    assert was_waiting
    assert result.success
    assert result.nfev == len(calls) - ("target" in limit)


@pytest.mark.slow
def test_a_timeout_frees_a_borrowed_worker():
    settings = {"jit": False, "algorithm": mj.CMAES(), "max_evals": 10, "timeout": 1}
    with ThreadPoolExecutor(1) as executor:
        fun, _ = hanging_once(threading.Event(), at=3)
        trials = mj.minimize(fun, BOUNDS, executor=executor, on_error="skip", **settings).trials
        assert trials["error"].str.startswith("TimeoutError").tolist() == [index == 2 for index in range(10)]
        with pytest.raises(TimeoutError, match="timeout of 1 s") as caught:
            mj.minimize(hanging_once(threading.Event(), at=3)[0], BOUNDS, executor=executor, **settings)
    assert caught.value.result.nfev == 2


@pytest.mark.slow
@pytest.mark.parametrize("workers", [None, 2])
def test_a_timeout_kills_a_local_worker_and_leaves_out_its_start(tmp_path, monkeypatch, workers):
    class SlowToLoad:
        def __reduce__(self):
            return importlib.import_module, ("slow_to_load",)

    (tmp_path / "slow_to_load.py").write_text("import time; time.sleep(3)")
    monkeypatch.syspath_prepend(tmp_path)

    def fun(x, _):
        if x[0] == 4:
            (tmp_path / "hung").write_text(str(os.getpid()))
            time.sleep(600)
        return float(x @ x)

    settings = {"jit": False, "algorithm": mj.CMAES(), "max_evals": 12, "on_error": "skip", "x0": [4, 0]}
    trials = mj.minimize(fun, BOUNDS, args=(SlowToLoad(),), workers=workers, timeout=2, **settings).trials
    assert len(trials) == 12
    assert trials["error"].str.startswith("TimeoutError").tolist() == (trials["x0"] == 4).tolist()
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "hung").read_text()), 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "pool",
    [
        lambda: ThreadPoolExecutor(1),
        pytest.param(contextlib.nullcontext, marks=pytest.mark.slow),
        pytest.param(lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")), marks=pytest.mark.slow),
    ],
    ids=["threads", "local", "processes"],
)
def test_workers_compute_as_the_main_program_does(pool):
    with pool() as executor, jax.enable_x64(True), jax.default_matmul_precision("float32"):
        third = jnp.ones(()) / 3

        def fun(x, seventh):
            return mj.Outcome(float(third + seventh + jnp.asarray(x)[0]), aux=jax.config.jax_default_matmul_precision)

        settings = {"jit": False, "algorithm": mj.CMAES(), "max_evals": 2, "args": (jnp.ones(()) / 7,)}
        result = mj.minimize(fun, BOUNDS, workers=1, executor=executor, **settings)
    assert (result.fun, result.aux) == (1 / 3 + 1 / 7 + result.x[0], "float32")


def test_a_cancelled_call_is_one_that_raised():
    class Cancelling(ThreadPoolExecutor):
        count = 0

        def submit(self, *call):
            self.count += 1
            if self.count % 4:
                return super().submit(*call)
            future = Future()
            future.cancel()
            return future

    settings = {"jit": False, "algorithm": mj.CMAES(), "max_evals": 20, "max_time": 20}
    with Cancelling(2) as executor:
        trials = mj.minimize(np.sum, BOUNDS, executor=executor, on_error="skip", **settings).trials
        assert (len(trials), trials["error"].str.startswith("CancelledError").sum()) == (20, 5)
        with pytest.raises(CancelledError):
            mj.minimize(np.sum, BOUNDS, executor=executor, **settings)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_may_grow_and_cancel(tmp_path):
    from dask.distributed import Client, LocalCluster
    from dask.distributed import Future as DaskFuture

    def fun(x):
        """It returns once three calls have been under way together."""
        (tmp_path / uuid.uuid4().hex).touch()
        for _ in range(600):
            if len(list(tmp_path.iterdir())) >= 4:
                return float(x @ x)
            time.sleep(0.1)
        raise TimeoutError

    def interfere():
        while not list(tmp_path.iterdir()):
            time.sleep(0.1)
        client.cancel([DaskFuture(key, client) for key in list(client.futures)])
        cluster.scale(4)

    cluster = LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        threading.Thread(target=interfere, daemon=True).start()
        result = mj.minimize(fun, BOUNDS, jit=False, executor=client, max_evals=12, on_error="skip", algorithm=mj.DE())
    assert result.nfev == 12
    assert [error.partition(":")[0] for error in result.trials["error"] if error] == ["CancelledError"]
