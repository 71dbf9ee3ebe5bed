import numpy as np
import pandas as pd
import pytest

import memejax as mj

BOUNDS = [(-5, 5)] * 2


def bowl(points):
    return np.sum((np.asarray(points) - 1) ** 2, axis=-1)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [None, mj.CMAES(), mj.DE(10)], ids=["default", "CMAES", "DE"])
def test_results_may_be_late_shuffled_failed_or_missing(algorithm):
    rng, optimizer = np.random.default_rng(0), mj.Optimizer(BOUNDS, algorithm=algorithm)
    suggested, out, told = [], [], []
    for _ in range(25 if algorithm is None else 250):
        new = list(optimizer.ask(4))
        suggested += new
        out += [point for point in new if rng.random() > 0.1]
        rng.shuffle(out)
        back, out = out[3:], out[:3]
        values = [None if rng.random() < 0.1 else float(bowl(point)) for point in back]
        optimizer.tell(back, values)
        told += zip(back, values, strict=True)
    result = optimizer.result
    assert len({point.tobytes() for point in suggested}) == len(suggested)
    assert np.abs(suggested).max() <= 5
    assert result.nfev == len(told)
    np.testing.assert_array_equal(result.trials[["x0", "x1"]], [point for point, _ in told])
    np.testing.assert_array_equal(result.trials["value"], np.array([value for _, value in told], float))
    assert result.trials["failed"].tolist() == [value is None for _, value in told]
    assert result.fun == bowl(result.x) == result.trials["value"].min() == result.history.best[-1] < 1e-3


def test_earlier_experiments_are_used_at_once_and_a_result_does_not_change_later():
    optimizer, earlier = mj.Optimizer(BOUNDS), np.random.default_rng(0).uniform(-5, 5, (30, 2))
    assert not optimizer.result.success
    optimizer.tell(pd.DataFrame(earlier, columns=["x0", "x1"]), bowl(earlier))
    optimizer.tell(earlier[0], bowl(earlier[0]))
    before = optimizer.result
    for _ in range(3):
        point = optimizer.ask()
        optimizer.tell(point, bowl(point))
    assert optimizer.result.fun < 0.01 * bowl(earlier).min()
    assert len(before.trials) == before.history.evaluations[-1] == 31


def test_bad_results_are_refused_whole():
    optimizer = mj.Optimizer(BOUNDS)
    for points, values, error, message in [
        ([[0, 0], [0, 6]], [1, 2], ValueError, r"x\[1\] is 6"),
        ([[0, 0], [np.nan, 0]], [1, 2], ValueError, r"x\[0\] is nan"),
        ([[0, 0], [0, 1]], [1], ValueError, "2 points but 1 values"),
        ([[0, 0], [0, 1, 2]], [1, 2], ValueError, "a point has shape"),
        ([[0, 0], [0, 1]], [1, "2"], TypeError, "str"),
        ([[0, 0], [0, 1]], [1, mj.Outcome(1, [0])], ValueError, "shapes"),
        (pd.DataFrame({"x0": [0]}), [1], ValueError, "no column 'x1'"),
    ]:
        with pytest.raises(error, match=message):
            optimizer.tell(points, values)
    assert optimizer.result.nfev == 0


@pytest.mark.slow
def test_a_finite_space_is_handed_out_once_and_its_trials_can_be_told_again():
    space = {"value": mj.Box(1, 4, integer=True), "kind": mj.Choice(["a", None, "c"])}
    optimizer = mj.Optimizer(space, maximize=True)
    points = optimizer.ask(20)
    assert sorted((p["value"], str(p["kind"])) for p in points) == [
        (n, k) for n in range(1, 5) for k in ("None", "a", "c")
    ]
    optimizer.tell(points, [point["value"] * (point["kind"] is None) for point in points])
    assert optimizer.result.x == {"value": 4, "kind": None}
    trials, second = optimizer.result.trials, mj.Optimizer(space, maximize=True)
    second.tell(trials, trials["value"])
    assert second.result.x == optimizer.result.x
    assert second.ask(1) == []


@pytest.mark.slow
def test_it_goes_on_from_its_folder_as_if_it_had_never_stopped(tmp_path):
    def history(reopen):
        optimizer, out = mj.Optimizer(BOUNDS, checkpoint=tmp_path / str(reopen)), np.empty((0, 2))
        for _ in range(6):
            out = np.vstack([out, optimizer.ask(3)])
            optimizer = mj.Optimizer(BOUNDS, checkpoint=tmp_path / str(reopen)) if reopen else optimizer
            optimizer.tell(out[1:], bowl(out[1:]))
            out = out[:1]
        return optimizer.result.trials

    pd.testing.assert_frame_equal(history(True), history(False))
    with pytest.raises(mj.CheckpointError, match="bounds"):
        mj.Optimizer([(-5, 6)] * 2, checkpoint=tmp_path / "True")


def test_points_may_come_back_rounded():
    optimizer = mj.Optimizer(BOUNDS, algorithm=mj.CMAES())
    for _ in range(40):
        points = optimizer.ask(6).round(3)
        optimizer.tell(points, bowl(points))
    assert optimizer.result.fun < 1e-4
    assert "0 are out" in optimizer.result.message


@pytest.mark.slow
def test_a_large_batch_does_not_look_like_a_stall():
    optimizer, medians = mj.Optimizer(BOUNDS), []
    for _ in range(4):
        points = optimizer.ask(150)
        optimizer.tell(points, bowl(points))
        medians.append(np.median(bowl(points)))
    assert max(medians[2:]) < 0.1 * medians[0]
