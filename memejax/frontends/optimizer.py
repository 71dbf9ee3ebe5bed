"""`Optimizer`: a search for people who run the experiments themselves."""

import math
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from memejax.composites.restarts import Restarts
from memejax.core.algorithm import Algorithm
from memejax.core.arguments import Bounds, Seed
from memejax.core.checks import require_instance, require_size
from memejax.core.missing import is_missing, unmasked
from memejax.core.outcome import Outcome
from memejax.core.plan import is_asynchronous
from memejax.frontends.exchange import Exchange
from memejax.frontends.logbook import Logbook
from memejax.frontends.opening import open_run
from memejax.frontends.result import Result
from memejax.frontends.trials import Trials, numbers_of
from memejax.presets import Situation, default
from memejax.spaces.values import require_inside
from memejax.storage import attachments
from memejax.storage.checkpoint import Location
from memejax.storage.journal import Trial

# How many points people are expected to have out at a time.
_EXPERIMENTS_AT_ONCE = 8


class Optimizer:
    """Suggests points, and learns from whichever results you give it, in any order.

    Args:
        bounds: A list of `(low, high)` pairs, a space, or a dict of either.
        seed: A whole number, a JAX key or a NumPy generator. None is a fresh one.
        algorithm: What suggests the points; by default `SurrogateAssisted()`.
        x0: The first suggestion.
        maximize: Look for the highest value.
        noisy: Points may be suggested again, and the answer is a recommendation, valued by fresh samples.
        checkpoint: A folder in which every `ask` and `tell` is recorded. An optimizer on the same folder goes on.
            From its first `ask` or `tell` it is the folder's only writer, until it is closed or no longer referred to.

    Example:
        >>> import memejax as mj
        >>> optimizer = mj.Optimizer([(-5, 5)] * 2, algorithm=mj.DE())
        >>> points = optimizer.ask(4)
        >>> optimizer.tell(points, (points**2).sum(axis=1))
        >>> points.shape, optimizer.result.nfev
        ((4, 2), 4)
    """

    def __init__(
        self,
        bounds: Bounds,
        seed: Seed = 0,
        algorithm: Algorithm | None = None,
        x0: object = None,
        maximize: bool = False,
        noisy: bool = False,
        checkpoint: Location | None = None,
    ) -> None:
        if algorithm is not None:
            require_instance("algorithm", algorithm, Algorithm, "mj.CMAES()")
        settings: dict[str, Any] = {"maximize": maximize, "noisy": noisy}
        rng, folder = open_run(
            checkpoint, "Optimizer", bounds, x0, (), algorithm, seed, None, catches_up=True, **settings
        )
        self._folder = folder
        self._is_closed = False
        if folder is not None:
            # A result outlives its optimizer, and must not keep the folder locked.
            weakref.finalize(self, folder.close)
        self._trials = Trials(None if folder is None else folder.journal())
        self._exchange = Exchange(bounds, x0, self._trials, **settings)
        situation = Situation(self._exchange.problem.task, in_python=True, workers=_EXPERIMENTS_AT_ONCE)
        algorithm = algorithm or default(situation)
        self._algorithm = (
            algorithm
            if is_asynchronous(algorithm.plan(self._exchange.problem.task)) or noisy
            else Restarts(algorithm, "same")
        )
        self._key = rng.integers(2**32, size=2, dtype=np.uint32)
        self._logbook = Logbook(self._exchange.problem.domain)
        self._exchange.begin(self._algorithm, self._key)
        self._replay()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Leave the checkpoint folder to others, as the end of a `with` block does. `result` can still be read."""
        self._is_closed = True
        if self._folder is not None:
            self._folder.close()

    def _prepare_to_write(self) -> None:
        if self._is_closed:
            raise ValueError("this Optimizer is closed. A new one on the same checkpoint folder goes on from here")
        self._trials.claim()
        self._replay()

    def _replay(self) -> None:
        while self._trials.upcoming is not None:
            trial = self._trials.replayed()
            self._propose(trial.asked - self._exchange.asked)
            if trial.values.size:
                self._enter(trial, is_new=False)

    def _propose(self, count: int) -> list[np.ndarray]:
        found: list[np.ndarray] = []
        while len(found) < count and (values := self._exchange.propose()) is not None:
            found.append(values)
        return found

    def ask(self, n: int | None = None) -> Any:
        """`n` points that are neither known nor out; fewer if the space has no more. Without `n`, one point.

        They come as the rows of an array if a point is an array, and otherwise as a list.
        """
        require_size("n", n, 0)
        self._prepare_to_write()
        found = self._propose(1 if n is None else n)
        layout = self._exchange.problem.layout
        if self._trials.journal is not None:
            self._trials.journal.append(Trial(np.empty(0), math.nan, asked=self._exchange.asked))
            self._trials.journal.close()
        if n is not None:
            return layout.to_python_rows(found)
        if not found:
            raise LookupError("every point of the space has been suggested")
        return layout.to_python(found[0])

    def tell(self, points: Any, values: Any) -> None:
        """Report results, for points that were suggested or any others inside the bounds.

        Nothing is recorded if any of them is refused.

        Args:
            points: Several points, a DataFrame with the columns of `result.trials`, or one point.
            values: A number or an `Outcome` for each, or for the one. NaN, None or a masked number is an experiment
                that failed.
        """
        layout = self._exchange.problem.layout
        values = values if isinstance(values, Outcome) else unmasked(values)
        if isinstance(values, Outcome) and np.ndim(values.value):
            columns = [[None] * len(values.value) if part is None else part for part in vars(values).values()]
            values = [Outcome(**dict(zip(vars(values), row, strict=True))) for row in zip(*columns, strict=True)]
        elif not isinstance(values, Sequence) and np.ndim(values) == 0:
            points = [points]
            values = [values]
        flat = layout.rows_of(points) if hasattr(points, "columns") else [self._flat(point) for point in points]
        flat = [np.asarray(self._exchange.domain.at_rest(np.asarray(row))) for row in flat]
        results = [numbers_of(math.nan if is_missing(value) else value) for value in values]
        if len(flat) != len(results):
            raise ValueError(f"there are {len(flat)} points but {len(results)} values")
        first = next((details or Outcome(0.0) for value, details in results if math.isfinite(value)), None)
        self._prepare_to_write()
        for point, (value, details) in zip(flat, results, strict=True):
            require_inside(self._exchange.domain, layout, point)
            self._trials.check(value, details, first)
            if self._folder is not None and details is not None:
                attachments.encode(details.aux)
        for point, result in zip(flat, results, strict=True):
            self._enter(Trial(np.array(point, float), *result, asked=self._exchange.asked))
        if self._trials.journal is not None:
            self._trials.journal.close()

    def _flat(self, point: object) -> np.ndarray:
        try:
            return self._exchange.problem.layout.ravel(point)
        except ValueError as error:
            raise ValueError(str(error).replace("x0", "a point", 1)) from None

    def _enter(self, trial: Trial, is_new: bool = True) -> None:
        self._exchange.enter(trial, is_new)
        if self._exchange.is_reshaped:
            self._exchange.begin(self._algorithm, self._key)

    @property
    def result(self) -> Result:
        """The best point so far, the history, and the `trials`."""
        if self._exchange.rows_waiting:
            self._logbook.add(self._exchange.news())
        message = f"{self._trials.count:,} results are in, and {sum(self._exchange.pending.values()):,} are out"
        sign = self._exchange.problem.sign
        state, aux = self._exchange.snapshot()
        return Result.of(state, aux, sign, self._algorithm, self._logbook, self._trials, message)
