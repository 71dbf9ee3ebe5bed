"""Sends formulas to the compiled fit in batches, on two threads, and gives back what it found."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from memejax.core.compiled import OPTIMISED, compiled_under
from memejax.core.executable import jax_settings
from memejax.core.fingerprint import Traced
from memejax.core.mesh import float64
from memejax.symbolic.fitting import least_squares
from memejax.symbolic.fitting.data import TILE, Data, View
from memejax.symbolic.fitting.encoding import (
    MAX_FREE,
    MAX_NODES,
    MAX_SLOTS,
    TABLE_SIZE,
    Encoder,
    Encoding,
    NotEncodable,
    grammar_for,
)
from memejax.symbolic.fitting.least_squares import Fitted, Jobs, Loss, Settings, Tiles
from memejax.symbolic.formulas.formula import Measure, Shape, Sum, measure, shape_of
from memejax.symbolic.formulas.vocabulary import Vocabulary

BATCH = 32
THREADS = 2
# The loss that counts as exact, as a share of the variance.
_EXACT = 1e-21
# The relative errors that rounding may leave in a prediction, and in the value of a loss.
_PREDICTION_ROUNDING = 30 * np.finfo(float).eps
_LOSS_ROUNDING = 1e-14
# A fit has converged when a step would gain less than this share of the loss.
_FULL_TOLERANCE = 1e-7
FULL_STEPS = 30


def _rounding(values: np.ndarray, centre: float | np.ndarray) -> np.ndarray:
    """For each value, the error within which a prediction of it counts as exact."""
    return np.maximum(math.sqrt(_EXACT) * np.abs(values - centre), _PREDICTION_ROUNDING * np.abs(values))


@dataclasses.dataclass(eq=False, kw_only=True)
class Fit:
    """The fitted constants of `start`. `numbers` and `curvature` are as its `encoding` stores them.

    Attributes:
        size: With `num_free` and `complexity`, as in `Measure`.
        visits: How often it has been a parent.
    """

    start: Sum
    shape: Shape
    size: int
    num_free: int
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
    shape: Shape
    measure: Measure
    goal: float = math.inf


def _job(formula: Sum) -> Job:
    return Job(formula=formula, shape=shape_of(formula), measure=measure(formula))


class PendingBatch(NamedTuple):
    """A batch that is being fitted. `entries` are those of its formulas that could be encoded."""

    entries: list[tuple[Job, Encoding]]
    view: View
    future: Future[Fitted[np.ndarray]]


class Fitter:
    """Building one compiles. It runs on the CPU whatever JAX's default is, since each fit is small and branches.

    Attributes:
        evaluations: How often a formula has been run on a tile of rows.
        aims_at_target: The loss is least where the prediction equals the target.
    """

    def __init__(self, data: Data, vocabulary: Vocabulary, loss: Loss | None) -> None:
        self.evaluations = 0
        self.aims_at_target = False
        self._encoder = Encoder(vocabulary, data)
        self._loss = loss
        self._data = data
        # Columns are padded to 16, 64, 256 or 1,024, so that most tables share one compilation.
        width = 4 ** max(2, math.ceil(math.log(len(data.logs), 4)))
        padding = [(0, width - len(data.logs)), (0, 0)]
        logs = data.tiled(np.pad(data.logs, padding))
        negative = data.tiled(np.pad((data.sample.columns < 0).astype(np.float32), padding))
        with float64():
            row = jax.ShapeDtypeStruct((1,), np.float64)
            grammar = grammar_for(vocabulary)
            traced_loss = None if loss is None else Traced(loss, [row, row])
            compiled = compiled_under(grammar, traced_loss, logs.shape, jax_settings())
            is_built_in = loss is None and all(each.is_built_in for each in vocabulary.functions)
            self._fit = compiled.executable(least_squares.fit, grammar, traced_loss, keep=is_built_in, **OPTIMISED)
            self._row_losses = compiled.jit(least_squares.row_losses, traced_loss)
            self._ideal_predictions = compiled.jit(least_squares.ideal_predictions, traced_loss)
            target = data.sample.target
            ideal = self.ideal(target)
            self.aims_at_target = bool((ideal == target).all())
            tiles = Tiles(
                logs=logs,
                negative=negative,
                target=data.tiled(target),
                ideal=data.tiled(ideal),
                weights=np.empty(0),  # each view has its own
            )
            self._tiles = jax.device_put(tiles)
        self._view: View | None = None
        self._threads = ThreadPoolExecutor(THREADS)
        # Compile now, before the search starts its clock.
        self.fit_all([], View(0, 1))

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
            near_ideal = np.asarray(self._row_losses(target, ideal + _rounding(ideal, constant)))
            at_ideal = np.asarray(self._row_losses(target, ideal))
        rises = np.abs(near_ideal - at_ideal) + _LOSS_ROUNDING * np.abs(at_ideal)
        return float(np.mean(rises * np.resize(rows.weights, TILE)) * len(rows.target))

    def ideal(self, target: np.ndarray) -> np.ndarray:
        """The predictions at which the loss is least."""
        if self._loss is None or self.aims_at_target:
            return target
        with float64():
            tiles = np.resize(target, (math.ceil(len(target) / TILE), TILE))
            return np.ravel([self._ideal_predictions(tile) for tile in tiles])[: len(target)]

    def _as_fit(self, job: Job, encoding: Encoding, loss: float, numbers: np.ndarray, curvature: np.ndarray) -> Fit:
        size, num_free, complexity = job.measure
        return Fit(
            start=job.formula,
            shape=job.shape,
            size=size,
            num_free=num_free,
            complexity=complexity,
            loss=loss,
            encoder=self._encoder,
            encoding=encoding,
            numbers=numbers[:num_free],
            # A copy, so that a fit that is kept does not hold its whole batch in memory.
            curvature=curvature[:num_free, :num_free].copy(),
        )

    def restored(self, formula: Sum, loss: float, visits: int) -> Fit:
        """A fit from a checkpoint, without its curvature."""
        fit = self._as_fit(_job(formula), self._encoder.encode(formula), loss, np.empty(0), np.empty((0, 0)))
        fit.formula = formula
        fit.visits = visits
        return fit

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _tiles_for(self, view: View) -> Tiles[jax.Array]:
        if view != self._view:
            weights = view.weights(self._data.sample.target, self._data.sample.weights)
            with float64():
                self._tiles = self._tiles._replace(weights=jax.device_put(self._data.tiled(weights, "constant")))
            self._view = view
        return self._tiles

    def _run(
        self, tiles: Tiles[jax.Array], settings: Settings[np.ndarray], jobs: Jobs[np.ndarray]
    ) -> Fitted[np.ndarray]:
        with float64():
            return Fitted(*map(np.asarray, self._fit(tiles, settings, jobs)))

    def submit(self, jobs: Sequence[Job], view: View, tolerance: float, max_steps: int) -> PendingBatch:
        """Start to fit at most `BATCH` formulas."""
        arrays = Jobs[np.ndarray](
            symbols=np.zeros((BATCH, MAX_NODES), np.int32),
            columns=np.zeros((BATCH, MAX_SLOTS), np.int32),
            table=np.zeros((BATCH, TABLE_SIZE)),
            free=np.full((BATCH, MAX_FREE), TABLE_SIZE - 1, np.int32),
            goal=np.zeros(BATCH),
        )
        entries: list[tuple[Job, Encoding]] = []
        for job in jobs:
            try:
                encoding = self._encoder.encode(job.formula)
            except (NotEncodable, ArithmeticError):
                continue
            row = len(entries)
            arrays.symbols[row] = encoding.symbols
            arrays.columns[row, : len(encoding.columns)] = encoding.columns
            arrays.table[row, encoding.places] = encoding.entries
            arrays.free[row, : len(encoding.free)] = encoding.free
            arrays.goal[row] = job.goal
            entries.append((job, encoding))
        settings = Settings(
            num_jobs=np.array(len(entries), np.int32),
            first=np.array(view.first, np.int32),
            tiles=np.array(view.tiles, np.int32),
            max_steps=np.array(max_steps, np.int32),
            knee=np.array(view.knee or 0, float),
            tolerance=np.array(tolerance, float),
        )
        return PendingBatch(entries, view, self._threads.submit(self._run, self._tiles_for(view), settings, arrays))

    def collect(self, batch: PendingBatch) -> list[Fit]:
        """Wait for a batch, and give the fits that are under their goals."""
        found = batch.future.result()
        # One more, so that a budget runs out even if no formula can be encoded.
        self.evaluations += int(found.evaluations.sum()) * batch.view.tiles + 1
        losses = found.loss.tolist()
        return [
            self._as_fit(job, encoding, losses[row], found.numbers[row], found.curvature[row])
            for row, (job, encoding) in enumerate(batch.entries)
            if losses[row] < job.goal
        ]

    def fit_all(self, formulas: Sequence[Sum], view: View, max_steps: int = FULL_STEPS) -> list[Fit | None]:
        """Fit any number of formulas to convergence, and wait for them. None stands for one that failed."""
        size = min(BATCH, max(math.ceil(len(formulas) / THREADS), 1))
        jobs = list(map(_job, formulas))
        batches = [
            self.submit(jobs[start : start + size], view, _FULL_TOLERANCE, max_steps)
            for start in range(0, max(len(jobs), 1), size)
        ]
        fits = {fit.start: fit for batch in batches for fit in self.collect(batch)}
        return [fits.get(formula) for formula in formulas]
