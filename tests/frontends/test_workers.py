import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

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
