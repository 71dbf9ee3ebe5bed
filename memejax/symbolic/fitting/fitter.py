"""Sends formulas to the compiled fit in batches, on two threads, and gives back what it found."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from memejax.core.compiled import compiled_under
from memejax.core.fingerprint import Traced
from memejax.core.mesh import float64
from memejax.symbolic.fitting import least_squares
from memejax.symbolic.fitting.data import TILE, Data, View
from memejax.symbolic.fitting.encoding import NODES, NUMBERS, SLOTS, TABLE, Encoder, Encoding, NotEncodable, grammar_for
from memejax.symbolic.fitting.least_squares import Fitted, Jobs, Settings, Tiles
from memejax.symbolic.formulas.formula import Sum, measure, shape_of
from memejax.symbolic.formulas.vocabulary import Vocabulary

BATCH = 32
THREADS = 2
# The loss that counts as exact, as a share of the variance.
_EXACT = 1e-21


def _rounding(values: np.ndarray, centre: float | np.ndarray) -> np.ndarray:
    """For each value, the error within which a prediction of it counts as exact."""
    return np.maximum(math.sqrt(_EXACT) * np.abs(values - centre), 30 * np.finfo(float).eps * np.abs(values))


@dataclasses.dataclass(eq=False)
class Fit:
    """The fitted constants of `start`. `numbers` and `curvature` are as its `encoding` stores them.

    Attributes:
        size: With `free` and `complexity`, as in `Measure`.
        visits: How often it has been a parent.
    """

    start: Sum
    shape: tuple
    size: int
    free: int
    complexity: int
    loss: float
    encoder: Encoder
    encoding: Encoding
    numbers: np.ndarray
    curvature: np.ndarray
    visits: int = 0

    @functools.cached_property
    def formula(self) -> Sum:
        """Made only when it is wanted, which for most fits is never."""
        return self.with_numbers(self.numbers)

    def with_numbers(self, numbers: np.ndarray, fixed: list[bool] | None = None) -> Sum:
        return self.encoder.decode(self.start, numbers.tolist(), fixed)


class Job(NamedTuple):
    """A formula to fit, what `shape_of` and `measure` say of it, and the loss that would make it of use."""

    formula: Sum
    shape: tuple
    size: int
    free: int
    complexity: int
    goal: float = math.inf


class PendingBatch(NamedTuple):
    """The formulas of a batch that could be encoded."""

    entries: list[tuple[Job, Encoding]]
    view: View
    future: Future


class Fitter:
    """Building one compiles. It runs on the CPU whatever JAX's default is, since each fit is small and branches.

    Attributes:
        evaluations: How often a formula has been run on a tile of rows.
        aims_at_target: The loss is least where the prediction equals the target.
    """

    def __init__(self, data: Data, vocabulary: Vocabulary, loss: Callable[..., Any] | None) -> None:
        self._encoder = Encoder(vocabulary, data)
        self.evaluations = 0
        self._loss = loss
        self.aims_at_target = False
        self._data = data
        # Few distinct widths, so that most tables share one compilation.
        width = 4 ** max(2, math.ceil(math.log(len(data.logs), 4)))
        logs, negative = (
            data.tiled(np.pad(each, [(0, width - len(each)), (0, 0)]))
            for each in (data.logs, (data.sample.columns < 0).astype(np.float32))
        )
        with float64():
            row = jax.ShapeDtypeStruct((1,), np.float64)
            grammar = grammar_for(vocabulary)
            traced_loss = None if loss is None else Traced(loss, [row, row])
            compiled = compiled_under(grammar, traced_loss, width)
            self._fit = compiled.jit(least_squares.fit, grammar, traced_loss)
            self._row_losses = compiled.jit(least_squares.row_losses, traced_loss)
            self._ideal_predictions = compiled.jit(least_squares.ideal_predictions, traced_loss)
            target = data.sample.target
            ideal = self.ideal(data.sample.target)
            self.aims_at_target = bool((ideal == target).all())
            self._tiles = jax.device_put(Tiles(logs, negative, data.tiled(target), data.tiled(ideal), weights=None))
        self._view: View | None = None
        self._threads = ThreadPoolExecutor(THREADS)
        self.fitted([], View(0, 1))

    def floor(self, view: View, constant: float) -> float:
        """The loss that is only rounding. Each row has its own error, since the rows that count may be the smallest.

        Args:
            constant: The best one under this view.
        """
        rows = self._data.rows(view)
        if self._loss is None or view.knee is not None:
            return float(rows.weights @ _rounding(view.warp(rows.target), view.warp(np.array(constant))) ** 2)
        target = np.resize(rows.target, TILE)
        ideal = self.ideal(target)
        with float64():
            near, at = (np.asarray(self._row_losses(target, ideal + off)) for off in (_rounding(ideal, constant), 0))
        rises = np.abs(near - at) + 1e-14 * np.abs(at)
        return float(np.mean(rises * np.resize(rows.weights, TILE)) * len(rows.target))

    def ideal(self, target: np.ndarray) -> np.ndarray:
        """The predictions that the loss likes best."""
        if self._loss is None or self.aims_at_target:
            return target
        with float64():
            tiles = np.resize(target, (-(-len(target) // TILE), TILE))
            return np.ravel([self._ideal_predictions(own) for own in tiles])[: len(target)]

    def known(self, formula: Sum, loss: float, visits: int) -> Fit:
        """An earlier fit, without its curvature."""
        (size, free, complexity) = measure(formula)
        code = self._encoder.encode(formula)
        nothing = np.empty(0)
        fit = Fit(
            formula, shape_of(formula), size, free, complexity, loss, self._encoder, code, nothing, nothing, visits
        )
        fit.formula = formula
        return fit

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _tiles_for(self, view: View) -> Tiles:
        if view != self._view:
            weights = view.weights(self._data.sample.target, self._data.sample.weights)
            with float64():
                self._tiles = self._tiles._replace(weights=jax.device_put(self._data.tiled(weights, "constant")))
            self._view = view
        return self._tiles

    def _run(self, tiles: Tiles, order: Settings, jobs: Jobs) -> Fitted:
        with float64():
            return Fitted(*map(np.asarray, self._fit(tiles, order, jobs)))

    def submit(self, batch: Sequence[Job], view: View, tolerance: float, steps: int) -> PendingBatch:
        """Start to fit at most `BATCH` formulas."""
        symbols = np.zeros((BATCH, NODES), np.int32)
        columns = np.zeros((BATCH, SLOTS), np.int32)
        free = np.full((BATCH, NUMBERS), TABLE - 1, np.int32)
        jobs = Jobs(symbols, columns, np.zeros((BATCH, TABLE)), free, np.zeros(BATCH))
        entries: list[tuple[Job, Encoding]] = []
        for job in batch:
            try:
                code = self._encoder.encode(job.formula)
                row = len(entries)
            except (NotEncodable, ArithmeticError):
                continue
            symbols[row] = code.symbols
            columns[row, : len(code.columns)] = code.columns
            jobs.goal[row] = job.goal
            jobs.table[row, code.places] = code.entries
            free[row, : len(code.free)] = code.free
            entries.append((job, code))
        counts = np.array([len(entries), view.first, view.tiles, steps], np.int32)
        reals = np.array([view.knee or 0, tolerance])
        return PendingBatch(
            entries, view, self._threads.submit(self._run, self._tiles_for(view), Settings(*counts, *reals), jobs)
        )

    def collect(self, batch: PendingBatch) -> list[Fit]:
        """The fits that are under their goals."""
        found = batch.future.result()
        self.evaluations += int(found.evaluations.sum()) * batch.view.tiles + 1
        return [
            Fit(*job[:5], loss, self._encoder, code, numbers[: job.free], curvature[: job.free, : job.free].copy())
            for (job, code), numbers, loss, curvature in zip(
                batch.entries, found.numbers, found.loss.tolist(), found.curvature, strict=False
            )
            if loss < job.goal
        ]

    def fitted(self, formulas: Sequence[Sum], view: View, steps: int = 30) -> list[Fit | None]:
        """Fit any number of formulas to convergence, and wait for them."""
        size = min(BATCH, max(-(-len(formulas) // THREADS), 1))
        jobs = [Job(own, shape_of(own), *measure(own)) for own in formulas]
        batches = [
            self.submit(jobs[start : start + size], view, 1e-7, steps) for start in range(0, max(len(jobs), 1), size)
        ]
        fits = {fit.start: fit for batch in batches for fit in self.collect(batch)}
        return [fits.get(own) for own in formulas]
