import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import memejax as mj
from memejax.symbolic.search.rounds import Search

X = np.linspace(1, 2, 20)[:, None]


def fit():
    return mj.SymbolicRegressor(max_evals=2000, random_state=0).fit(X, 2 * X[:, 0]).formula()


def pool_sizes():
    return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}


@pytest.mark.slow
def test_fits_that_overlap_leave_the_thread_pools_as_they_were(monkeypatch):
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))
    run = Search.run

    def overlapping(*arguments, **keywords):
        """The first fit to begin is also the first to end."""
        began, awaited = (second_began, first_ended) if first_began.is_set() else (first_began, second_began)
        began.set()
        assert awaited.wait(120)
        run(*arguments, **keywords)

    fit()  # loads every library that has a pool
    monkeypatch.setattr(Search, "run", overlapping)
    before = pool_sizes()
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(fit)
        first.add_done_callback(lambda _: first_ended.set())
        assert first_began.wait(120)
        second = threads.submit(fit)
    assert first.result() == second.result() == "2*x0"
    assert pool_sizes() == before
