"""A checkpoint folder gives no stale answer, has one writer, may have any name, and keeps `aux` whole."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import logging
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize

import memejax as mj

BOUNDS = [(-5, 5)] * 2
T = np.linspace(0, 1, 20)
both_kinds = pytest.mark.parametrize("jit", [True, False])


def bowl(x):
    return ((x - 1) ** 2).sum()


def run(fun, folder, bounds=BOUNDS, **settings):
    return mj.minimize(fun, bounds, checkpoint=folder, **{"algorithm": mj.CMAES(), "max_evals": 30} | settings)


def optimizer(folder):
    return mj.Optimizer(BOUNDS, algorithm=mj.CMAES(), checkpoint=folder)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class LineFit:
    def __init__(self, data, offset=0.0):
        self.data, self.offset, self.calls = data, offset, 0

    def __call__(self, x):
        self.calls += 1
        return self.offset + ((x[0] * T + x[1] - self.data) ** 2).sum()


@pytest.mark.slow
@both_kinds
@pytest.mark.parametrize("offset", [0.0, 1e9])
@pytest.mark.parametrize("changed", [2 * T + 1, T + 2.01], ids=["much", "little"])
def test_changed_data_never_get_the_old_answer(tmp_path, changed, offset, jit):
    settings = {"bounds": [(-1e6, 1e6)] * 2, "max_evals": 1200, "jit": jit}
    first = run(LineFit(T + 2, offset), tmp_path, **settings)
    stored = contents(tmp_path)
    other = LineFit(changed, offset)
    with pytest.raises(mj.CheckpointError, match="in its objective"):
        run(other, tmp_path, **settings)
    same = LineFit(T + 2, offset)
    again = run(same, tmp_path, **settings)
    assert (again.fun, again.nfev) == (first.fun, 1200)
    assert jit or (other.calls, same.calls) == (2, 1)
    assert contents(tmp_path) == stored
    waived = LineFit(changed, offset)
    assert run(waived, mj.Checkpoint(tmp_path, verify=False), **settings).fun == first.fun
    assert jit or waived.calls == 0


@pytest.mark.slow
@both_kinds
def test_a_loosened_constraint_is_a_change(tmp_path, jit):
    def limited(least):
        return lambda x: mj.Outcome(bowl(x), constraints=[least - x[0]])

    settings = {"bounds": [(-1e15, 1e15)] * 2, "max_evals": 1500, "jit": jit}
    run(limited(3.0), tmp_path, **settings)
    with pytest.raises(mj.CheckpointError, match="objective"):
        run(limited(2.0), tmp_path, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("declared", [False, True])
def test_noise_is_told_from_change(tmp_path, declared):
    rng = np.random.default_rng(0)

    def noisy(shift):
        return lambda x, *_: shift + bowl(x) + 0.01 * rng.normal()

    settings = {"jit": False, "noisy": declared, "max_evals": 300}
    run(noisy(0), tmp_path, **settings)
    for _ in range(10):
        assert run(noisy(0), tmp_path, **settings).nfev == 300
        with pytest.raises(mj.CheckpointError, match="objective"):
            run(noisy(1), tmp_path, **settings)


@pytest.mark.slow
def test_other_rounding_is_no_change(tmp_path):
    for jit in (True, False):
        settings = {"max_evals": 1500, "jit": jit}
        run(lambda x: ((x[0] * T + x[1] - (T / 3 + 2)) ** 2).sum(), tmp_path / str(jit), **settings)
        run(lambda x: (((x[0] - 1 / 3) * T + (x[1] - 2)) ** 2)[::-1].sum(), tmp_path / str(jit), **settings)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_fixed_crash_goes_on(tmp_path, on_error):
    def crashing(x):
        return 1 / 0 if x[0] > 1.3 else bowl(x)

    settings = {"jit": False, "on_error": on_error, "x0": [0, 0]}
    try:
        before = run(crashing, tmp_path, **settings)
    except ZeroDivisionError as error:
        before = error.result
    after = run(bowl, tmp_path, max_evals=60, **settings)
    assert after.nfev == 60
    assert after.trials["seconds"][: before.nfev].equals(before.trials["seconds"])


@pytest.mark.slow
def test_a_run_keeps_the_precision_that_it_was_stored_in(tmp_path):
    run(bowl, tmp_path, dtype="float32")
    resumed = run(bowl, tmp_path, max_evals=60)
    assert (resumed.nfev, resumed.x.dtype) == (60, np.float32)
    with pytest.raises(mj.CheckpointError, match="kind"):
        run(bowl, tmp_path, dtype="float64")


@pytest.mark.slow
@both_kinds
def test_a_second_run_on_a_live_folder_is_refused_before_it_pays(tmp_path, jit):
    second = LineFit(T)

    def intrude(result):
        with pytest.raises(mj.CheckpointError, match="in use"):
            run(second, tmp_path, jit=jit)

    assert run(LineFit(T), tmp_path, jit=jit, max_evals=12, callback=intrude).nfev == 12
    assert jit or second.calls == 0
    assert run(second, tmp_path, jit=jit).nfev == 30


@pytest.mark.slow
def test_an_optimizer_that_only_looks_changes_nothing_and_can_write_once_the_other_has_closed(tmp_path):
    folder = tmp_path / "run"
    assert optimizer(folder).result.nfev == 0
    assert not folder.exists()
    with optimizer(folder) as writer:
        points = writer.ask(6)
        writer.tell(points[:2], [1, 2])
        whole = (folder / "journal").read_bytes()
        # As if the writer were in the middle of a record.
        (folder / "journal").write_bytes(whole + whole[:20])
        stored = contents(folder)
        reader = optimizer(folder)
        assert reader.result.nfev == 2
        with pytest.raises(mj.CheckpointError, match="in use"):
            reader.tell(points[2], 9)
        assert contents(folder) == stored
        (folder / "journal").write_bytes(whole)
        writer.tell(points[2:4], [3, 4])
    with pytest.raises(ValueError, match="closed"):
        writer.ask()
    reader.tell(points[4:], [5, 6])
    assert reader.result.trials["value"].tolist() == optimizer(folder).result.trials["value"].tolist() == [*range(1, 7)]


def test_a_cell_that_is_run_again_is_not_refused(tmp_path, monkeypatch):
    results = []
    for _ in range(2):
        study = optimizer(tmp_path)
        study.tell(study.ask(), 1.0)
        results.append(study.result)
    # A notebook also keeps the old one in its outputs and its last traceback.
    monkeypatch.setattr(sys, "ps1", "In : ", raising=False)
    newer = optimizer(tmp_path)
    newer.tell(newer.ask(), 2.0)
    study.tell(study.ask(), 3.0)
    assert optimizer(tmp_path).result.trials["value"].tolist() == [1, 1, 2, 3]


@pytest.mark.slow
def test_another_process_is_refused_until_the_writer_is_killed(tmp_path):
    script = (
        "import sys, memejax as mj\n"
        "study = mj.Optimizer([(-5, 5)] * 2, algorithm=mj.CMAES(), checkpoint=sys.argv[1])\n"
        "study.tell([0, 0], 1.0); print('told', flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", script, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"told\n"
        study = optimizer(tmp_path)
        with pytest.raises(mj.CheckpointError, match="in use"):
            study.ask()
        process.kill()
    study.tell([1, 1], 0.0)
    assert study.result.nfev == 2


NAMES = ["Project [2027]/run", "a*b?", "50%20 #1", "é漢", "a\\b", "12:30", "x.__lock/snapshot-1", "~~"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="most of these names are illegal there")
@pytest.mark.parametrize("name", NAMES)
def test_any_legal_name_resumes(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    run(bowl, name)
    seen = []
    run(bowl, name, max_evals=36, callback=lambda result: seen.append(result.nfev))
    assert seen == [36]
    mj.save(f"{name}/state", [np.arange(3)])
    assert mj.load(tmp_path / name / "state")[0].tolist() == [0, 1, 2]


def test_a_state_that_format_1_saved_under_brackets_opens(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/state", tmp_path / "Project [2027]")
    # There Orbax found nothing to merge, and left these out.
    (folder / "snapshot-1/arrays/manifest.ocdbt").unlink()
    shutil.rmtree(folder / "snapshot-1/arrays/d")
    assert int(mj.load(folder).evaluations) == 18


def test_a_tilde_is_the_home_folder_and_a_url_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    run(bowl, "~/run")
    mj.save(Path("~/state"), [1])
    assert mj.load("~/state") == mj.load(tmp_path / "home/state") == [1]
    assert (tmp_path / "home/run/run.json").exists()
    for url in ("gs://bucket/run", Path("s3://bucket/run")):
        for use in (lambda url: run(bowl, url), optimizer, mj.load, lambda url: mj.save(url, [1])):
            with pytest.raises(mj.CheckpointError, match="Mount the bucket"):
                use(url)
    assert os.listdir(tmp_path) == ["home"]


def test_snapshots_leave_the_root_logger_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    run(bowl, tmp_path)
    run(bowl, tmp_path)
    mj.load(Path(__file__).parents[1] / "fixtures/format-1/state")
    assert logging.root.handlers == []


@dataclasses.dataclass(frozen=True, slots=True)
class Report:
    where: Path
    loads: tuple


class Verdict(enum.Enum):
    SAFE = 1


Pair = collections.namedtuple("Pair", "low high")
FRAME = pd.DataFrame(
    {
        "real": [0.1, np.nan],
        "text": ["007", None],
        "mixed": [1, "a"],
        "count": pd.array([1, None], "Int64"),
        "kind": pd.Categorical(["b", "a"], ["b", "a", "c"], ordered=True),
        "bin": pd.cut([1, 5], 2),
        "when": pd.date_range("2027-01-01", periods=2, tz="Europe/Paris"),
        "day": pd.to_datetime(["2027-01-01", None]),
        "span": pd.to_timedelta([1, 2], "s"),
        3: [1j, 2],
    }
).set_axis(pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["case", None]))
AUXES = [
    *(Path("out/1.csv"), 1 + 2j, b"\xff", 2**80, float("nan"), "é", range(1, 9, 2), {1, (2, "a")}, {(1, 2): None}),
    *(datetime.datetime(2027, 1, 4, 12, tzinfo=datetime.UTC), datetime.timedelta(1, 2), decimal.Decimal("0.10")),
    *(fractions.Fraction(1, 3), Report(Path("a"), (1.5,)), Verdict.SAFE, Pair(1, Path("b")), {"opaque": "text"}),
    *(types.SimpleNamespace(a=[1]), collections.OrderedDict(b=1, a=2), scipy.optimize.OptimizeResult(x=np.ones(2))),
    *(np.array([[1 + 2j]]), np.complex64(1j), np.float32(0.1), np.array(3), np.zeros((0, 2)), np.array(["a", "bc"])),
    *(np.array(["2027-01-04"], "M8[D]"), np.array([(1, 2.5)], [("a", "i4"), ("b", "f8")]), np.ones(2, jnp.bfloat16)),
    *(np.array([Path("a"), None]), np.ma.masked_equal([1, -999], -999), np.str_(""), FRAME, FRAME["kind"]),
    *(pd.DataFrame(np.eye(2)), pd.Series([1.0, 2.0], pd.date_range("2027", periods=2), name="load"), pd.DataFrame()),
]


def test_aux_comes_back_whole(tmp_path):
    def fun(x):
        return mj.Outcome(bowl(x), aux=AUXES)

    run(fun, tmp_path, jit=False, max_evals=2)
    for old, new in zip(AUXES, run(fun, tmp_path, jit=False, max_evals=2).aux, strict=True):
        assert type(new) is type(old)
        if isinstance(old, pd.DataFrame):
            pd.testing.assert_frame_equal(new, old, check_exact=True)
        elif isinstance(old, pd.Series):
            pd.testing.assert_series_equal(new, old, check_exact=True)
        else:
            assert new == old if isinstance(old, set) else repr(new) == repr(old)


@pytest.mark.parametrize("aux", [len, {"model": LineFit(T)}, pd.DataFrame({"a": [object()]})], ids=type)
def test_aux_that_cannot_be_stored_is_an_error_at_once(tmp_path, aux):
    calls = []
    with pytest.raises(TypeError, match="cannot store"):
        run(lambda x: calls.append(x) or mj.Outcome(bowl(x), aux=aux), tmp_path / "run", jit=False)
    assert len(calls) == 1
    study = optimizer(tmp_path / "study")
    with pytest.raises(TypeError, match="cannot store"):
        study.tell([[0, 0], [1, 1]], [1.0, mj.Outcome(0.0, aux=aux)])
    assert study.result.nfev == 0


@pytest.mark.slow
def test_a_changed_loss_never_gets_the_old_formula(tmp_path):
    def fit(loss):
        return mj.SymbolicRegressor(loss=loss, max_evals=300, random_state=0, checkpoint=tmp_path).fit(
            T[:, None], 2 * T
        )

    first = fit(lambda true, predicted: (true - predicted) ** 2)
    assert fit(lambda true, predicted: (predicted - true) ** 2).formula() == first.formula()
    with pytest.raises(mj.CheckpointError, match="in its loss"):
        fit(lambda true, predicted: abs(true - predicted))
