import dataclasses
import errno
import os
import shutil

import chex
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import memejax as mj

BOUNDS = [(-5, 5)] * 2


class Crash(Exception):
    pass


def bumpy(x, shift):
    return jnp.sum((x - shift) ** 2 - 3 * jnp.cos(3 * x))


def assert_same(first, second):
    assert (first.fun, first.nfev, first.message) == (second.fun, second.nfev, second.message)
    chex.assert_trees_all_equal(
        (first.x, first.history, first.state.search), (second.x, second.history, second.state.search)
    )


def crashing_after(generations):
    seen = []

    def callback(result):
        seen.append(result.nfev)
        if len(seen) == generations:
            raise Crash

    callback.seen = seen
    return callback


@pytest.mark.slow
def test_a_jax_run_resumes_across_restarts_to_the_same_result(tmp_path):
    settings = {"args": (1.0,), "algorithm": mj.Restarts(mj.CMAES(), "bipop", 1), "max_evals": 3000}
    unbroken, starts = mj.minimize(bumpy, BOUNDS, **settings), []
    for generations in (7, 150):
        callback = crashing_after(generations)
        with pytest.raises(Crash):
            mj.minimize(bumpy, BOUNDS, checkpoint=tmp_path, callback=callback, **settings)
        starts.append(callback.seen[0])
    assert starts == [6, 48]
    assert_same(mj.minimize(bumpy, BOUNDS, checkpoint=tmp_path, **settings), unbroken)
    assert_same(mj.minimize(bumpy, BOUNDS, checkpoint=tmp_path, callback=crashing_after(1), **settings), unbroken)
    longer = mj.minimize(bumpy, BOUNDS, checkpoint=tmp_path, **settings | {"max_evals": 3500})
    assert longer.nfev == 3500
    np.testing.assert_array_equal(longer.history.best[: len(unbroken.history.best)], unbroken.history.best)


@pytest.mark.slow
def test_groups_that_were_discovered_are_kept(tmp_path):
    settings = {"args": (1.0,), "algorithm": mj.Cooperative(mj.CMAES(), "discover"), "max_evals": 3000}
    with pytest.raises(Crash):
        mj.minimize(bumpy, BOUNDS * 2, checkpoint=tmp_path, callback=crashing_after(5), **settings)
    assert_same(
        mj.minimize(bumpy, BOUNDS * 2, checkpoint=tmp_path, **settings), mj.minimize(bumpy, BOUNDS * 2, **settings)
    )


@pytest.mark.slow
def test_another_problem_never_gets_the_old_answer(tmp_path):
    call = {"fun": bumpy, "bounds": BOUNDS, "args": (np.ones(2),), "algorithm": mj.CMAES(), "max_evals": 20}
    mj.minimize(**call, checkpoint=tmp_path)
    for name, change in [
        ("args", {"args": (np.array([1, 1 + 1e-12]),)}),
        ("bounds", {"bounds": [(-5, 5), (-5, 4)]}),
        ("objective", {"fun": lambda x, shift: bumpy(x, shift) + 0.1}),
        ("algorithm", {"algorithm": mj.CMAES(sigma=0.1)}),
        ("algorithm", {"algorithm": None}),
        ("seed", {"seed": 1}),
        ("x0", {"x0": [0, 0]}),
        ("kind", {"jit": False}),
    ]:
        with pytest.raises(mj.CheckpointError, match=f"in its {name}"):
            mj.minimize(**call | change, checkpoint=tmp_path)
    with pytest.raises(mj.CheckpointError, match="maximize"):
        mj.maximize(**call, checkpoint=tmp_path)


class Simulator:
    """Crashes once at each of some calls. Its folders are resumed without the call that verifies the objective."""

    def __init__(self, crashes=(), outcome=float):
        self.paid, self.crashes, self.outcome = [], set(crashes), outcome

    def __call__(self, x, *noise):
        if len(self.paid) in self.crashes:
            self.crashes.remove(len(self.paid))
            raise Crash
        self.paid.append(x.tolist())
        return self.outcome(np.sum((x - 1) ** 2) + sum(rng.normal() for rng in noise))

    def minimize(self, **settings):
        if (folder := settings.get("checkpoint")) is not None:
            where = folder if isinstance(folder, mj.Checkpoint) else mj.Checkpoint(folder)
            settings["checkpoint"] = dataclasses.replace(where, verify=False)
        while True:
            try:
                return mj.minimize(self, BOUNDS, jit=False, **settings)
            except Crash:
                continue


def constrained(value):
    return np.nan if value > 12 else mj.Outcome(value, constraints=[1 - value], aux={"twice": 2 * value})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "outcome", "every"),
    [
        ({"algorithm": mj.CMAES()}, float, None),
        ({"algorithm": mj.CMAES(), "seed": 3}, constrained, 0),
        ({"algorithm": mj.CMAES(), "noisy": True}, float, None),
        pytest.param({}, float, None, marks=pytest.mark.slow),
    ],
    ids=["journal", "snapshots", "noisy", "surrogates"],
)
def test_a_python_objective_is_never_paid_twice(tmp_path, settings, outcome, every):
    whole, broken = Simulator(outcome=outcome), Simulator([0, 1, 9, 31], outcome)
    unbroken = whole.minimize(max_evals=40, **settings)
    for _ in range(2):
        resumed = broken.minimize(max_evals=40, checkpoint=mj.Checkpoint(tmp_path, every), **settings)
        assert broken.paid == whole.paid
        assert_same(resumed, unbroken)
        assert resumed.aux == unbroken.aux
        pd.testing.assert_frame_equal(*(each.trials.drop(columns="seconds") for each in (resumed, unbroken)))
    assert broken.minimize(max_evals=50, checkpoint=tmp_path, **settings).nfev == len(broken.paid) == 50


def test_a_journal_of_another_path_is_still_used(tmp_path):
    """As after an upgrade that changes the algorithm."""
    first, second = Simulator(), Simulator()
    first.minimize(max_evals=30, algorithm=mj.CMAES(), checkpoint=tmp_path / "a", seed=1)
    Simulator().minimize(max_evals=1, algorithm=mj.CMAES(), checkpoint=tmp_path / "b")
    shutil.copy(tmp_path / "a/journal", tmp_path / "b/journal")
    result = second.minimize(max_evals=45, algorithm=mj.CMAES(), checkpoint=tmp_path / "b")
    assert result.trials[["x0", "x1"]].to_numpy().tolist() == first.paid + second.paid
    assert result.nfev == 45


def test_a_torn_journal_loses_one_record_and_other_damage_is_an_error(tmp_path):
    settings = {"max_evals": 30, "algorithm": mj.CMAES(), "checkpoint": tmp_path}
    with pytest.raises(Crash):
        mj.minimize(Simulator([20]), BOUNDS, jit=False, **settings)
    journal, simulator = tmp_path / "journal", Simulator()
    journal.write_bytes(journal.read_bytes()[:-5])
    assert simulator.minimize(**settings).nfev == 30
    assert len(simulator.paid) == 11
    whole = journal.read_bytes()
    for damaged, message in [(whole[:700], "lost evaluations"), (whole[:100] + b"x" + whole[101:], "damaged at byte")]:
        journal.write_bytes(damaged)
        with pytest.raises(mj.CheckpointError, match=message):
            simulator.minimize(**settings)
    (tmp_path / "run.json").write_text("{")
    with pytest.raises(mj.CheckpointError, match=r"run\.json is damaged"):
        simulator.minimize(**settings)


def test_a_full_disk_stops_the_run_with_its_result_and_the_folder_stays_usable(tmp_path, monkeypatch):
    settings, room, write = {"max_evals": 30, "algorithm": mj.CMAES(), "checkpoint": tmp_path}, [1000], os.write

    def write_while_there_is_room(descriptor, data):
        if not room[0]:
            raise OSError(errno.ENOSPC, "No space left on device")
        written = write(descriptor, data[: room[0]])
        room[0] -= written
        return written

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space") as caught:
        patch.setattr(os, "write", write_while_there_is_room)
        Simulator().minimize(**settings)
    assert caught.value.result.nfev > 10
    assert_same(Simulator().minimize(**settings), Simulator().minimize(**settings | {"checkpoint": None}))
