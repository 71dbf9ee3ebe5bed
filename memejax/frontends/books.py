"""The ledger of a Python objective. Results are entered in batches, since each call of JAX takes some microseconds."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core.compiled import UNOPTIMISED, executables_for
from memejax.core.count import UNLIMITED, Count
from memejax.core.ledger import Ledger, reaches
from memejax.core.mesh import float64
from memejax.core.outcome import Outcome
from memejax.core.packing import Packed, Packing
from memejax.core.problem import Evaluation, Problem
from memejax.core.pytree import select
from memejax.frontends.spares import key_of
from memejax.frontends.trials import has_failed, violation
from memejax.storage.journal import Trial

_MOST_AT_ONCE = 256
_MOST_NUMBERS = 2**14
# The columns of a result. Its flat values come last, and its number is the aux that the ledger holds.
_HEARD, _VALUE, _VIOLATION, _NUMBER, _ANSWER, _PROVISIONAL, _VALUES = range(7)


def _open(problem: Problem) -> Ledger:
    start = problem.domain.decode(problem.domain.home_lower) if problem.start is None else problem.start
    ledger = Ledger.open(problem, start, Count.of(UNLIMITED), jnp.asarray(-problem.sign * jnp.inf))
    return ledger.replace(archive=ledger.archive.replace(layout=None))


def _enter(packing: Packing, problem: Problem, packed: Packed, table: Array, trusted: Array) -> tuple[Packed, Array]:
    """The ledger after some results; and the evaluations that are left, then the best value after each result."""

    def enter(place: Array, carry: tuple[Ledger, Array]) -> tuple[Ledger, Array]:
        ledger, best_values = carry
        row = lax.dynamic_slice_in_dim(table, place, 1)
        constraints = row[:, _VIOLATION, None] if problem.task.constrained else None
        got = Evaluation(Outcome(row[:, _VALUE], constraints, aux=row[:, _NUMBER]))
        record = functools.partial(ledger.record, problem, row[:, _VALUES:], row[:, _HEARD] > 0, got, "value")
        after = record(provisional=row[0, _PROVISIONAL] > 0)[0]
        if problem.noisy:
            after = select(row[0, _ANSWER] > 0, record(answer=True)[0], after)
        return after, lax.dynamic_update_index_in_dim(best_values, after.archive.value, place, 0)

    ledger = packing.read(packed)
    ledger = ledger.with_limits(problem, ledger.budget, ledger.target, trusted)
    count = (table[:, _HEARD] > 0).sum()
    ledger, best_values = lax.fori_loop(0, count, enter, (ledger, jnp.zeros(len(table))))
    return packing.write(ledger), jnp.hstack([ledger.left, best_values, ledger.archive.value])


class Samples(NamedTuple):
    """The fresh samples of one point, which is a noisy search's recommendation."""

    key: bytes = b""
    size: int = 0
    value_sum: float = 0.0
    violation_sum: float = 0.0

    def with_sample(self, trial: Trial) -> "Samples":
        key = key_of(trial.values)
        own = self if key == self.key else Samples(key)
        if has_failed(trial):
            return own
        return Samples(key, own.size + 1, own.value_sum + trial.value, own.violation_sum + violation(trial))


class Books:
    """`problem` has at most one constraint, which is a result's violation, and a number as its aux."""

    def __init__(self, problem: Problem, failures: int) -> None:
        """`failures` is how many results there have been, none of which was finite."""
        self._problem = problem.outline()
        self._sign = problem.sign
        self._room = min(max(_MOST_NUMBERS // problem.domain.size, 1), _MOST_AT_ONCE)
        self._waiting: list[tuple[float, ...]] = []
        self._waiting_values: list[np.ndarray] = []
        self._count = failures
        self._auxes: dict[int, object] = {}
        self._marks: list[int] = []
        self._marked_values: list[float] = []
        self.samples = Samples()
        self.is_measured = not problem.noisy
        with float64():
            self._compiled = executables_for(self._problem)
            ledger = jax.device_get(self._compiled.executable(_open)(self._problem))
            ledger = ledger.replace(evaluations=Count.of(failures))
            self._packing = Packing(ledger, max_size=math.inf)
        self._packed = self._packing.pack(ledger)
        self._target = float(ledger.target)
        self._left = UNLIMITED
        self._best_value = float(ledger.archive.value)

    def _load(self, ledger: Ledger) -> None:
        self._packed = self._packing.pack(ledger)
        self._target = float(ledger.target)
        self._flush()

    def limit(self, budget: int, target: float | None) -> None:
        signed = -np.finfo(float).max if target is None else np.float64(self._sign * target)
        self._load(self.ledger.replace(budget=Count.of(budget), target=signed))

    def restore(self, ledger: Ledger, aux: object, is_measured: bool) -> None:
        """Go on from a stored ledger, under the present limits. `aux` is that of its best point."""
        own = self.ledger
        self._count = int(ledger.evaluations)
        self._auxes = {int(ledger.archive.aux): aux}
        self.is_measured = is_measured
        self._load(ledger.replace(budget=own.budget, target=own.target))

    def add(self, trial: Trial, is_sample: bool = False, ends_answer: bool = False) -> None:
        """Enter a result.

        Args:
            is_sample: It is a fresh sample of a noisy search's recommendation.
            ends_answer: No more of those are to come, so their mean becomes the best value.
        """
        value = trial.value
        broken = violation(trial)
        if is_sample:
            self.samples = self.samples.with_sample(trial)
        is_answer = is_sample and ends_answer and self.samples.size > 0
        if is_answer:
            value = self.samples.value_sum / self.samples.size
            broken = self.samples.violation_sum / self.samples.size
        self._waiting.append((1, value, broken, self._count, is_answer, not self.is_measured))
        self._waiting_values.append(trial.values)
        aux = None if trial.details is None else trial.details.aux
        if aux is not None:
            self._auxes[self._count] = aux
        self._count += 1
        # The ledger must see at once a result that may end the run. An aux may be large, so few are kept waiting.
        waiting = len(self._waiting)
        may_end = waiting >= self._left or reaches(self._sign * value, broken, self._target)
        if may_end or is_answer or aux is not None or waiting == self._room:
            self._flush()
        self.is_measured |= is_answer

    def _flush(self) -> None:
        table = np.zeros((self._room, _VALUES + self._problem.domain.size))
        if self._waiting:
            table[: len(self._waiting), :_VALUES] = self._waiting
            table[: len(self._waiting), _VALUES:] = self._waiting_values
        with float64():
            enter = self._compiled.executable(_enter, self._packing, **UNOPTIMISED)
            self._packed, figures = enter(self._problem, self._packed, table, np.bool(self.is_measured))
        left, *best_values = np.asarray(figures).tolist()
        self._marked_values += [best_values[row] for row in self._marks]
        self._left = int(left)
        self._marks = []
        self._waiting = []
        self._waiting_values = []
        self._best_value = best_values[-1]
        if self._auxes:
            number = int(self._packing.unpack(self._packed).archive.aux)
            self._auxes = {number: self._auxes.get(number)}

    @property
    def left(self) -> int:
        """How many more evaluations may begin. It is 0 once the run is done."""
        return max(self._left - len(self._waiting), 0)

    @property
    def ledger(self) -> Ledger:
        """In NumPy, with every result entered, and without a layout."""
        if self._waiting:
            self._flush()
        return self._packing.unpack(self._packed)

    @property
    def aux(self) -> object:
        """That of the best point."""
        best = self.ledger.archive
        return self._auxes.get(int(best.aux)) if math.isfinite(best.value) else None

    def mark(self) -> None:
        """Note the best value as it is now, for the history."""
        if self._waiting:
            self._marks.append(len(self._waiting) - 1)
        else:
            self._marked_values.append(self._best_value)

    def marked_values(self) -> list[float]:
        """Those noted since the last call."""
        if self._marks:
            self._flush()
        values = self._marked_values
        self._marked_values = []
        return values
