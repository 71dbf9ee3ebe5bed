import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from memejax.cli import app, formulas


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(formulas, "_keep_compiled_code", lambda: None)
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 3, (60, 2)), columns=["flow rate", "d"])
    frame["$p^"] = 3 * frame["flow rate"] / frame["d"] ** 2
    frame.assign(copy=frame["$p^"], error=0.1).to_csv("table.csv", index=False)
    return frame


def run(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


FIT = ("fit", "table.csv", "--target", "$P^", "--ignore", "copy", "--sigma", "error")


def test_fit_save_and_predict(table):
    result = run(*FIT, "--json", "--save", "model.json", "--plot", "fit.png")
    report = json.loads(result.stdout)
    assert (report["formula"], report["rows"], report["held_out"]) == ("3*`flow rate`/d**2", 60, 12)
    assert report["r2"] == pytest.approx(1)
    assert "R² 1.000000" in result.stderr
    assert imread("fit.png").std() > 0

    table.loc[3, "d"] = np.nan
    table[["d", "flow rate"]].to_csv("new.csv", sep=";", decimal=",", index=False)
    result = run("predict", "model.json", "new.csv")
    np.testing.assert_allclose(np.array(result.stdout.split()[1:], float), 3 * table["flow rate"] / table["d"] ** 2)
    assert "1 of 60 rows have no prediction" in result.stderr
    assert "no 99" in run("predict", "model.json", "new.csv", "--index", "99").stderr


def test_ctrl_c_prints_what_was_found(table, monkeypatch):
    def interrupt(news, search):
        if search.choice.size > 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(formulas._News, "__call__", interrupt)
    result = run(*FIT)
    assert result.exit_code == 130
    assert "$p^ = 3*`flow rate`/d**2" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("fit", "table.csv", "--target", "q"), "no column 'q'"),
        ((*FIT, "--functions", "add,sine"), "'sine' is not"),
        ((*FIT, "--save", "table.csv"), "overwrite"),
        ((*FIT, "--save", "nowhere/model.json"), "cannot write"),
        ((*FIT, "--plot", "fit.doc"), ".png"),
        (("predict", "table.csv", "table.csv"), "as a saved memejax model"),
    ],
)
def test_mistakes_get_a_message(table, arguments, message):
    result = run(*arguments)
    assert result.exit_code in (1, 2)
    assert message in result.stderr
    assert not result.stdout


def test_bench_reports_the_device_and_each_algorithm():
    report = json.loads(
        run(
            "bench", "--algorithm", "DE", "--population", "64", "--dimension", "50", "--seconds", "0.01", "--json"
        ).stdout
    )
    (row,) = report["results"]
    assert report["device"]
    assert row["evaluations_per_second"] > 0 < row["compile_seconds"]
    assert row["peak_bytes"] > 64 * 50 * 4
