import inspect
import json
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import sympy
from matplotlib.image import imread
from typer.testing import CliRunner

import memejax as mj
from memejax.cli import app, formulas


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")


@pytest.fixture
def table():
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 3, (60, 2)), columns=["flow rate", "d"])
    frame["$p^"] = 3 * frame["flow rate"] / frame["d"] ** 2
    frame.assign(copy=frame["$p^"], error=0.1).to_csv("table.csv", index=False)
    return frame


def run(*arguments, encoding="utf-8"):
    # Click before 8.2 mixes the two streams unless told otherwise.
    apart = {"mix_stderr": False} if "mix_stderr" in inspect.signature(CliRunner).parameters else {}
    return CliRunner(charset=encoding, **apart).invoke(app, list(arguments), catch_exceptions=False)


def term(*factors):
    return [{"coefficient": 1, "fitted": False, "factors": [{"power": 1, "fitted": False} | own for own in factors]}]


def save_model(variables, terms, target="y"):
    front = [{"size": 5, "loss": 0, "terms": terms}]
    model = {"kind": "memejax formula", "format": 1, "variables": variables, "target": target, "chosen": 0}
    Path("model.json").write_text(json.dumps(model | {"front": front}))


def predict(text, *options, encoding="utf-8"):
    Path("new.csv").write_text(text, encoding="utf-8")
    return run("predict", "model.json", "new.csv", *options, encoding=encoding)


FIRST = term({"variable": 0})
RATIO = term({"variable": 0}, {"variable": 1, "power": -2})


FIT = ("fit", "table.csv", "--target", "$P^", "--ignore", "copy", "--sigma", "error")


@pytest.mark.slow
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


@pytest.mark.slow
def test_standard_errors_may_span_many_decades():
    rng = np.random.default_rng(0)
    x = 10 ** rng.uniform(-8, 8, 200)
    y = 3 * x**2 * (1 + 0.01 * rng.normal(size=200))
    pd.DataFrame({"x": x, "y": y, "error": 0.01 * y}).to_csv("table.csv", index=False)
    result = run("fit", "table.csv", "--target", "y", "--sigma", "error", "--max-evals", "10000", "--json")
    coefficient, rest = sympy.sympify(json.loads(result.stdout)["formula"]).as_coeff_Mul()
    assert rest == sympy.Symbol("x") ** 2
    assert float(coefficient) == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize(
    ("variables", "terms", "target", "text", "absent"),
    [
        (["T", "t"], RATIO, "y", "t\n2\n", "T"),
        (["T", "t"], FIRST, "y", "t\n2\n", "T"),
        (["flow rate", "flow_rate"], RATIO, "y", "flow rate\n2\n", "flow_rate"),
        (["v"], FIRST, "V", "V,other\n2,3\n", "v"),
    ],
)
def test_no_column_stands_in_for_another_that_the_model_knows(variables, terms, target, text, absent):
    save_model(variables, terms, target)
    result = predict(text)
    assert result.exit_code == 1
    assert f"no column {absent!r}" in result.stderr
    assert not result.stdout


def test_fit_takes_no_column_for_two_of_its_options(table):
    result = run("fit", "table.csv", "--target", "D", "--sigma", "d")
    assert "no column 'D'" in result.stderr


def test_a_name_in_another_case_is_said():
    save_model(["Mass"], FIRST)
    result = predict("mass\n2\n")
    assert result.stdout.split() == ["prediction", "2.0"]
    assert "'mass' for 'Mass'" in result.stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\n1,1\n,\n3,1\n", [1, np.nan, 3]),
        ("a,b\n1,1\n\n3,1\n,\n\n\n", [1, np.nan, 3, np.nan]),
        ("a,b\nkg,m\n1,1\nfailed,failed\n3,1\n", [np.nan, 1, np.nan, 3]),
        ("name,a,b\nAda,1,1\nMin,2,1\nMax,3,1\n", [1, 2, 3]),
        ("name,a,b\nMax,3,1\n", [3]),
        ("a b c\n1 1 0\n2 1\n3 1 0\n", [1, np.nan, 3]),
    ],
)
def test_predictions_line_up_with_the_rows(text, expected):
    save_model(["a", "b"], RATIO)
    result = predict(text)
    np.testing.assert_array_equal(np.array(result.stdout.split()[1:], float), expected)
    assert ("no prediction" in result.stderr) == np.isnan(expected).any()


def test_empty_rows_of_one_column_and_of_a_workbook_keep_their_place():
    save_model(["a"], FIRST)
    assert json.loads(predict('a\n1\n\n3\n""\n', "--json").stdout)["predictions"] == [1, None, 3, None]
    pd.DataFrame({"a": [1, None, 3]}).to_excel("new.xlsx", index=False)
    assert run("predict", "model.json", "new.xlsx").stdout.split()[1:] == ["1.0", "nan", "3.0"]


GREEK = ("fit", "greek.csv", "--target", "y", "--max-evals", "2000", "--save", "model.json")


@pytest.fixture
def greek():
    Path("greek.csv").write_text("Δp,y\n" + "".join(f"{x},{2 * x}\n" for x in range(1, 21)), encoding="utf-8")


@pytest.mark.parametrize(("encoding", "name"), [("cp1252", r"\u0394p"), ("shift_jis", "Δp"), ("utf-8", "Δp")])
def test_output_in_any_encoding(greek, encoding, name):
    assert f"y = 2*{name}" in run(*GREEK, encoding=encoding).stdout
    assert mj.SymbolicRegressor.load("model.json").formula() == "2*Δp"
    assert json.loads(run(*GREEK, "--json", encoding=encoding).stdout)["formula"] == "2*Δp"
    assert f"no column '{name}'" in predict("q\n1\n", encoding=encoding).stderr


def fail(*arguments, **settings):
    raise OSError("the disk is full")


def test_the_model_is_saved_even_if_it_cannot_be_printed(greek, monkeypatch):
    monkeypatch.setattr("typer.echo", lambda text, err=False: err or fail())
    with pytest.raises(OSError, match="full"):
        run(*GREEK)
    assert mj.SymbolicRegressor.load("model.json").formula() == "2*Δp"


def test_the_model_is_printed_even_if_it_cannot_be_saved(greek, monkeypatch):
    monkeypatch.setattr("os.fsync", fail)
    result = run(*GREEK)
    assert result.exit_code == 1
    assert "y = 2*Δp" in result.stdout
    assert "the disk is full" in result.stderr


def test_a_magnitude_is_written_for_real_numbers():
    inner = term({"variable": 1}, {"function": "exp", "arguments": [FIRST]})
    save_model(["x", "y"], term({"function": "abs", "arguments": [inner]}))
    model = mj.SymbolicRegressor.load("model.json")
    assert model.formula() == "Abs(y*exp(x))"
    assert model.latex() == r"\left|{y e^{x}}\right|"
    assert model.sympy().subs({sympy.Symbol("x"): 1, sympy.Symbol("y"): -2}) == 2 * sympy.E


def test_the_program_that_calls_fit_keeps_its_settings(greek):
    def settings():
        return dict(jax.config.values), list(warnings.filters), np.geterr(), sys.getrecursionlimit()

    before = settings()
    assert run(*GREEK).exit_code == 0
    assert settings() == before


def test_ctrl_c_prints_what_was_found(table, monkeypatch):
    def interrupt(progress, search):
        if search.choice.size > 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(formulas._Progress, "__call__", interrupt)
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
