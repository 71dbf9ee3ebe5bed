"""An algorithm that the host steps through one tick at a time. It holds no books, and never runs out of budget."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from memejax.core.driver import AnswerTick, State
from memejax.core.mesh import float64
from memejax.core.packing import Packed, Packing, Parcel
from memejax.frontends.stepper import LATE_AT_ONCE, SearchPosition, Stepper
from memejax.storage.journal import Trial

# From this count on, fewer calls are worth some more compiling.
_LONG_RUN_EVALUATIONS = 2000

# For each lane of a query its result, or None.
type Results = Sequence[Trial | None]


class Asked(NamedTuple):
    """A query, as the host reads it.

    Attributes:
        lanes: The live ones, and `values` the flat values of all.
        is_answer: They are copies of a noisy search's recommendation.
    """

    lanes: list[int]
    values: np.ndarray
    is_answer: bool


class HostSearch:
    """One query is open at a time. Until the first `turn` there is none."""

    def __init__(self, stepper: Stepper, position: SearchPosition) -> None:
        self._stepper = stepper
        self.position = position
        self._query: Parcel | None = None
        self._asked_again = 0
        self._outputs = stepper.problem.outputs
        self._packings: dict[int, Packing] = {}
        self.nothing = Asked([], np.empty((0, stepper.problem.domain.size)), False)

    @property
    def is_asynchronous(self) -> bool:
        return self._stepper.is_asynchronous

    @property
    def state(self) -> State:
        """That from which the open query was asked."""
        return self._stepper.state(self.position)

    def load(self, state: State, row: Parcel) -> None:
        with float64():
            self.position = self._stepper.load(state, row)
        self._query = None

    def prepare_all(self) -> None:
        with float64():
            self._stepper.prepare_all()

    def turn(self, results: Results, late: Sequence[Trial]) -> Asked:
        """Close the open query with its results, let the algorithm observe some others, and open the next."""
        stepper = self._stepper
        with float64():
            position = self._after(results, may_hurry=not late)
            for start in range(0, len(late), LATE_AT_ONCE):
                position = self._observed(position, late[start : start + LATE_AT_ONCE])
            if self._query is not None and self.is_asynchronous:
                position = stepper.skip(position)
            while stepper.tick_at(position) is None and not position.is_done:
                position = stepper.move(position)
            query = None if position.is_done else stepper.ask(position)
        self.position = position
        self._query = query
        self._asked_again = 0
        return self._read(query)

    def ask_again(self) -> Asked:
        """Further points for idle workers, while the open query waits."""
        self._asked_again += 1
        with float64():
            return self._read(self._stepper.ask(self._stepper.reseeded(self.position, self._asked_again)))

    def told(self, results: Results) -> State:
        """The state after these results of the open query. The search itself stays as it is."""
        with float64():
            return self._stepper.state(self._after(results))

    def _after(self, results: Results, may_hurry: bool = True) -> SearchPosition:
        if self._query is None or self.is_asynchronous:
            return self.position
        hurries = may_hurry and self.position.evaluations >= _LONG_RUN_EVALUATIONS
        close = self._stepper.hurry if hurries else self._stepper.tell
        return close(self.position, self._query, self._packed(results))

    def _observed(self, position: SearchPosition, late: Sequence[Trial]) -> SearchPosition:
        values = np.zeros((LATE_AT_ONCE, self._stepper.problem.domain.size))
        values[: len(late)] = [trial.values for trial in late]
        return self._stepper.observe(position, values, self._packed([*late, *[None] * (LATE_AT_ONCE - len(late))]))

    def _packed(self, results: Results) -> Packed:
        lanes = len(results)
        heard = [trial is not None for trial in results]
        values = [0.0 if trial is None else trial.value for trial in results]
        parts = (self._outputs.constraints, self._outputs.residuals)
        tables = [np.zeros((lanes, part.size)) for part in parts if part is not None]
        for lane, trial in enumerate(results if tables else ()):
            # A failed outcome need not have the constraints and residuals of the others.
            if trial is not None and trial.details is not None and math.isfinite(trial.value):
                for table, numbers in zip(tables, jax.tree.leaves(trial.details.replace(aux=None))[1:], strict=True):
                    table[lane] = numbers
        if lanes not in self._packings:
            self._packings[lanes] = self._stepper.results_packing(lanes)
        return self._packings[lanes].pack_leaves([np.array(heard), np.array(values, float), *tables])

    def _read(self, query: Parcel | None) -> Asked:
        if query is None:
            return self.nothing
        values, live = query.packing.unpack_leaves(query.packed, 2)
        is_answer = isinstance(self._stepper.tick_at(self.position), AnswerTick)
        return Asked(np.asarray(live).nonzero()[0].tolist(), np.asarray(values), is_answer)
