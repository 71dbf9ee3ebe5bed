"""`memejax fit` and `memejax predict`."""

__lazy_modules__ = ["memejax.symbolic.tables.table"]

import contextlib
import json
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, TypedDict

import numpy as np
import typer

from memejax.cli.output import echo
from memejax.core.waiting import showing_waits
from memejax.symbolic.fitting.fitter import Fit
from memejax.symbolic.formulas.model import Model
from memejax.symbolic.formulas.model import predict as values_of
from memejax.symbolic.formulas.vocabulary import DEFAULT_FUNCTIONS
from memejax.symbolic.formulas.writing import sketch, to_latex, to_text
from memejax.symbolic.search.discovery import DEFAULT_SIZE, MAX_SIZE, discover
from memejax.symbolic.search.rounds import Search
from memejax.symbolic.tables.table import Selection, Table

_DEFAULT_SECONDS = 10.0
_HELD_OUT_SHARE = 0.2
_MIN_ROWS_TO_HOLD_OUT = 8
_SECONDS_BETWEEN_UPDATES = 0.3
_DIGITS_SHOWN = 4
_MAX_POINTS_DRAWN = 5000
_QUIET_WAIT_SECONDS = 1.0
# The shell's status for a program that was ended by Ctrl-C.
_INTERRUPTED_STATUS = 130

TablePath = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, metavar="TABLE", help="CSV, TSV, blank-separated or xlsx.")
]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
Encoding = Annotated[str | None, typer.Option(help="Of a text file that is not Unicode, such as cp1252.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, . or , where the numbers leave it open.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, and all else on standard error.")]


class _FrontRow(TypedDict):
    """A formula of the front as `--json` prints it. `r2` is on the rows held out."""

    size: int
    loss: float
    r2: float | None
    formula: str


def _say(text: str) -> None:
    echo(text, err=True)


@contextlib.contextmanager
def _reporting(subject: Path | None = None) -> Iterator[None]:
    """Turn an error in the user's input into a message and an exit status."""
    try:
        yield
    except (ValueError, OSError, IndexError) as error:
        _say(f"Error: {error}" if subject is None else f"Error: {subject}: {error}")
        raise typer.Exit(1) from None


def _table(path: Path, wanted: list[str], sheet: str | None, encoding: str | None, decimal: str | None) -> Table:
    if decimal not in (None, ".", ","):
        raise typer.BadParameter("it must be . or ,", param_hint="--decimal")
    return Table(path, wanted, sheet, encoding, decimal)


def _listed(options: list[str] | None, known_names: list[str]) -> list[str]:
    """Options that may be repeated or hold commas, unless the comma is part of a known name."""
    parts = []
    for option in options or []:
        parts += [option] if option in known_names else option.split(",")
    return [part.strip() for part in parts if part.strip()]


def _require_writable(table: Path, outputs: dict[str, Path | None]) -> None:
    """Before the search, so that its result is not lost."""
    given = {hint: path for hint, path in outputs.items() if path is not None}
    resolved = [path.resolve() for path in given.values()]
    for hint, path in given.items():
        if not os.access(path.absolute().parent, os.W_OK):
            raise typer.BadParameter(f"cannot write into the folder {path.parent}", param_hint=hint)
        is_table = path.exists() and path.samefile(table)
        if is_table or resolved.count(path.resolve()) > 1:
            raise typer.BadParameter("that would overwrite the table, or the other output", param_hint=hint)
    if (picture := outputs["--plot"]) is not None and picture.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise typer.BadParameter("the name must end in .png, .svg or .pdf", param_hint="--plot")


@contextlib.contextmanager
def _saying_compiling() -> Iterator[None]:
    timer = threading.Timer(_QUIET_WAIT_SECONDS, _say, ["Compiling the search; later runs start sooner."])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _r2(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float | None:
    """None where it is undefined."""
    if len(y) < 2 or y.min() == y.max():
        return None
    # In this unit the squares of very large or small values stay in range.
    unit = np.abs(y).max()
    with np.errstate(all="ignore"):
        unexplained = weights @ ((y - predicted) / unit) ** 2
        total = weights @ ((y - np.average(y, weights=weights)) / unit) ** 2
        score = 1 - unexplained / total
    return float(score) if math.isfinite(score) else None


class _Progress:
    """Prints the best formula whenever it changes, but not faster than anyone can read."""

    def __init__(self, target: str, names: list[str]) -> None:
        self._target = target
        self._names = names
        self._shown: Fit | None = None
        self._shown_at = -math.inf

    def __call__(self, search: Search) -> None:
        seconds = search.seconds
        choice = search.choice
        if choice is not self._shown and choice.size > 1 and seconds - self._shown_at >= _SECONDS_BETWEEN_UPDATES:
            self._shown = choice
            self._shown_at = seconds
            text = sketch(choice.formula, self._names, _DIGITS_SHOWN)
            _say(f"{seconds:5.1f} s  R² {1 - choice.loss / search.main.baseline:.6f}  {self._target} = {text}")


def fit(
    table: TablePath,
    target: Annotated[str, typer.Option(help="The column to explain.")],
    max_time: Annotated[float | None, typer.Option(min=0.01, help="The most seconds; 10 if there is no limit.")] = None,
    max_evals: Annotated[int | None, typer.Option(min=1, help="A limit that makes the fit repeatable.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    ignore: Annotated[list[str] | None, typer.Option(help="Columns to leave out, with commas between them.")] = None,
    sigma: Annotated[str | None, typer.Option(help="A column of the target's standard errors.")] = None,
    functions: Annotated[list[str] | None, typer.Option(help=f"By default {','.join(DEFAULT_FUNCTIONS)}.")] = None,
    max_size: Annotated[int, typer.Option(min=1, max=MAX_SIZE, help="The most nodes in a formula.")] = DEFAULT_SIZE,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    as_json: AsJson = False,
    plot: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Draw the front and the fit into this file.")
    ] = None,
    save: Annotated[Path | None, typer.Option(dir_okay=False, help="Write the model here, as JSON.")] = None,
) -> None:
    """Find a short formula for one column of a table. Ctrl-C stops, and prints what was found."""
    _require_writable(table, {"--plot": plot, "--save": save})
    with _reporting(table):
        whole = _table(table, [target], sheet, encoding, decimal)
        data = whole.select(target, _listed(ignore, whole.names), sigma)
    rows = len(data.y)
    weights = np.ones(rows) if data.sigma is None else (data.sigma.min() / data.sigma) ** 2
    num_held_out = round(_HELD_OUT_SHARE * rows) if rows >= _MIN_ROWS_TO_HOLD_OUT else 0
    held, train = np.split(np.random.default_rng(seed).permutation(rows), [num_held_out])
    for note in (*data.notes, f"Fitting {data.target} to {', '.join(data.names)}, on {len(train):,} of {rows:,} rows."):
        _say(note)
    if max_time is None and max_evals is None:
        max_time = _DEFAULT_SECONDS
    interrupted = False
    try:
        with showing_waits(_saying_compiling), _reporting():
            model = discover(
                data.X[train],
                data.y[train],
                data.names,
                weights[train],
                functions=_listed(functions, []) or None,
                max_size=max_size,
                max_time=max_time,
                max_evals=max_evals,
                seed=seed,
                target=data.target,
                callback=_Progress(data.target, data.names),
            )
    except KeyboardInterrupt as interrupt:
        if not hasattr(interrupt, "model"):
            raise
        model = interrupt.model
        interrupted = True
    # The model is saved even if printing fails, and printed even if saving does.
    try:
        if save is not None:
            with _reporting():
                model.save(save)
    finally:
        _report(model, data, held, weights, interrupted, as_json)
    if save is not None:
        _say(f"The model is in {save}")
    if plot is not None:
        with _reporting():
            _draw(model, data, held, plot)
        _say(f"The picture is in {plot}")
    raise typer.Exit(_INTERRUPTED_STATUS if interrupted else 0)


def _report(
    model: Model, data: Selection, held: np.ndarray, weights: np.ndarray, interrupted: bool, as_json: bool
) -> None:
    front = [
        _FrontRow(
            size=entry.size,
            loss=entry.loss,
            r2=_r2(data.y[held], values_of(entry.formula, data.X[held]), weights[held]),
            formula=model.text(index),
        )
        for index, entry in enumerate(model.front)
    ]
    _show(model, front, len(held), as_json)
    if as_json:
        report = {
            "target": data.target,
            **front[model.chosen],
            "latex": to_latex(model.formula(), model.variables),
            "rows": len(data.y),
            "held_out": len(held),
            "variables": data.names,
            "notes": data.notes,
            "interrupted": interrupted,
            "index": model.chosen,
            "front": front,
        }
        echo(json.dumps(report, allow_nan=False))


def _show(model: Model, front: list[_FrontRow], held_out: int, err: bool) -> None:
    def score(entry: _FrontRow) -> str:
        return "-" if entry["r2"] is None else f"{entry['r2']:.6f}"

    lines = ["", "  index  size       loss  held-out R²  formula, rounded"]
    for at, entry in enumerate(front):
        text = to_text(model.formula(at), model.variables, digits=_DIGITS_SHOWN)
        figures = f"{at:5} {entry['size']:5} {entry['loss']:10.3g} {score(entry):>12}"
        lines.append(f"{'*' if at == model.chosen else ' '} {figures}  {text}")
    chosen = front[model.chosen]
    verdict = f"R² on {held_out:,} rows held out: {score(chosen) if chosen['r2'] is not None else 'undefined'}"
    lines += ["", f"{model.target} = {chosen['formula']}", verdict if held_out else "Too few rows to hold any out."]
    echo("\n".join(lines), err=err)


def _draw(model: Model, data: Selection, held: np.ndarray, path: Path) -> None:
    from matplotlib.figure import Figure

    from memejax import plot

    figure = Figure(figsize=(9, 4), layout="constrained")
    plot.front(model, figure.add_subplot(1, 2, 1))
    shown = held[:_MAX_POINTS_DRAWN] if len(held) else slice(None)
    axes = plot.predictions(model, data.X[shown], data.y[shown], figure.add_subplot(1, 2, 2))
    axes.set_title("rows held out" if len(held) else "all rows")
    figure.savefig(path, dpi=110)


def predict(
    model: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A file from `fit --save`.")],
    table: TablePath,
    index: Annotated[int | None, typer.Option(help="Another formula of the front.")] = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    as_json: AsJson = False,
) -> None:
    """Apply a saved model to a table, and print a CSV column with a line for each row under the header."""
    with _reporting():
        saved = Model.load(model)[0]
        formula = saved.formula(index)
        used = saved.columns_used(index)
    with _reporting(table):
        names = [saved.variables[at] for at in used]
        whole = _table(table, names or list(saved.variables), sheet, encoding, decimal)
        known = [*saved.variables, *filter(None, [saved.target])]
        places = [whole.place(name, known) for name in names]
        numbers = whole.numbers(places)
    X = np.zeros((len(numbers), len(saved.variables)))
    X[:, used] = numbers
    values = np.where(np.isnan(numbers).any(axis=1) | whole.is_blank, np.nan, values_of(formula, X))
    for name, place in zip(names, places, strict=True):
        if whole.names[place] != name:
            _say(f"Took the column {whole.names[place]!r} for {name!r}.")
    undefined = whole.lines[~np.isfinite(values)]
    if len(undefined):
        _say(
            f"{len(undefined):,} of {len(values):,} rows have no prediction, from line {undefined[0]}: "
            "a value is missing or out of range."
        )
    if as_json:
        echo(json.dumps({"predictions": [value if math.isfinite(value) else None for value in values.tolist()]}))
    else:
        echo("\n".join(["prediction", *map(repr, values.tolist())]))
