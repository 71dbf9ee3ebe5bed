"""Hands out an algorithm's points one by one, and takes results in any order.

It is behind `minimize` on a Python objective, with or without workers, and behind `Optimizer`.
"""

import collections
import copy
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from memejax.core.algorithm import Algorithm
from memejax.core.arguments import Bounds
from memejax.core.driver import State
from memejax.core.mesh import float64
from memejax.core.outcome import Outcome
from memejax.core.packing import Parcel
from memejax.core.problem import Problem
from memejax.frontends.books import Books, Samples
from memejax.frontends.host_search import Asked, HostSearch
from memejax.frontends.known_points import KnownPoints
from memejax.frontends.pieces import with_layout
from memejax.frontends.runner import Stretch
from memejax.frontends.spares import key_of, keys_of, random_start, spare_point
from memejax.frontends.stepper import SearchPosition, Stepper
from memejax.frontends.trials import Trials, without_aux
from memejax.spaces.values import can_repeat, spans
from memejax.storage.journal import Trial
from memejax.storage.migrations import Stored
from memejax.storage.states import filled, from_stored_export, mismatch, named_leaves, stored_export

# A result counts as that of a point which is out if no variable differs by more than this share of its range.
_ROUNDING = 0.006
# After this many ticks without a new point, a spare one is handed out.
_MOST_BARREN_TICKS = 32


class _Point(NamedTuple):
    values: np.ndarray
    key: bytes
    is_answer: bool = False


class Exchange:
    """One query at a time is open. While it waits, idle workers get further points from the same state.

    Results that no open query wants are late, and the algorithm observes them between two ticks. An asynchronous
    algorithm gets all its results in that way, so its queries never wait.

    Args:
        serial: Each result comes back before the next point is wanted, and the objective is cheap. Then ticks are made
            as quick as they can be, the history has a row for each generation, and the search starts from the first
            point. Otherwise the history has a row for each result.

    Attributes:
        pending: How often each point is out.
        asked: How many points have been handed out.
        known: The results so far, unless the objective is noisy or repeats are too rare to be worth the memory.
        is_reshaped: A result has shown constraints or residuals, so the search must `begin` again.
    """

    def __init__(self, space: Bounds, x0: object, trials: Trials, serial: bool = False, **settings: Any) -> None:
        self._build = functools.partial(Problem, None, space, **settings)
        self._x0 = x0
        self.trials = trials
        self.serial = serial
        self.asked = 0
        self.pending: dict[bytes, int] = {}
        self.is_reshaped = False
        self.is_exhausted = False
        self._search: HostSearch | None = None
        self._answers: collections.Counter[bytes] = collections.Counter()
        self._spare: bytes | None = None
        self._start: Trial | None = None
        self._began_at = 0
        self._queue: collections.deque[_Point] = collections.deque()
        self._unmatched: collections.deque[int] = collections.deque()
        self._wanted: dict[bytes, list[int]] = {}
        self._late: list[Trial] = []
        # All that a new search must be told, for as long as the outcomes' shape is unknown.
        self._early: list[Trial] = []
        self._rows: list[tuple[int, Parcel]] = []
        self._shape(Outcome(0.0), None)
        self.domain = jax.device_get(self.problem.domain)
        remembers = not self.problem.noisy and (can_repeat(self.domain) or not serial)
        self.known = KnownPoints(self.domain) if remembers else None

    def _shape(self, example: Outcome, start: Trial | None) -> None:
        """Build the problem and its books for outcomes like the example. A serial search begins at the `start`."""
        x0 = self._x0 if start is None else self.problem.layout.to_python(start.values)
        self._start = start
        self._began_at = self.trials.count
        with float64():
            self.problem: Problem = self._build(x0=x0, returns=example)
            self.problem._set(has_x0=self._x0 is not None and (start is None or not self.trials.count))
            constraints = None if example.constraints is None else [0.0]
            self._booked = self._build(x0=x0, returns=Outcome(0.0, constraints, aux=0.0))
        self._books: Books | None = None

    @property
    def books(self) -> Books:
        """They are opened late, so that they are compiled only for the shape that the first result shows."""
        if self._books is None:
            self._books = Books(self._booked, failures=self._began_at)
        return self._books

    def first_point(self, rng: np.random.Generator) -> np.ndarray:
        """`x0`, or a random point. A serial search evaluates it before it begins, to learn the outcomes' shape."""
        start = self.problem.start
        values = random_start(self.problem, copy.deepcopy(rng)) if start is None else np.asarray(start)
        return self._hand_out(_Point(values, key_of(values)))

    def begin(self, algorithm: Algorithm, key: np.ndarray) -> None:
        """Start a search that knows of all trials so far."""
        self._key = key
        self.is_reshaped = False
        with float64():
            stepper = Stepper(algorithm, self.problem)
            self._load(stepper, stepper.start(key))
        if self._start is not None:
            self._open(self.search.turn([self._start], []))
        elif not self.serial:
            self._late = list(self._early)
        # The rows so far may be of another algorithm, or of outcomes without constraints.
        self._rows = [(count, self.search.position.row) for count, _ in self._rows]

    def restart(self, algorithm: Algorithm, from_x0: bool) -> None:
        with float64():
            stepper = Stepper(algorithm, self.problem)
            self._load(stepper, stepper.restart(self.search.state, from_x0))

    @property
    def search(self) -> HostSearch:
        assert self._search is not None
        return self._search

    def _load(self, stepper: Stepper, position: SearchPosition) -> None:
        self._search = HostSearch(stepper, position)
        self._late = []
        self._open(self.search.turn([], []) if self.serial else self.search.nothing)

    @property
    def generation(self) -> int:
        return self.search.position.generation

    @property
    def has_converged(self) -> bool:
        return self.search.position.has_converged

    @property
    def repeats(self) -> int:
        return 0 if self.known is None or not self.serial else self.known.repeats

    def _points(self, asked: Asked) -> list[_Point]:
        rows = asked.values[asked.lanes]
        return [_Point(values, key, asked.is_answer) for values, key in zip(rows, keys_of(rows), strict=True)]

    def _open(self, asked: Asked) -> None:
        known = self.known
        self._asked = asked
        self._opened = (self.trials.count, (0, 0) if known is None else (known.repeats, known.surplus))
        self._results: list[Trial | None] = [None] * len(asked.values)
        self._wanted = {}
        self._queue = collections.deque()
        self._unmatched = collections.deque(asked.lanes)
        if not self.is_plain:
            self._match()

    def _match(self) -> None:
        """Queue the lanes that are still to be served, and note which point each waits for, unless that is known."""
        if not self._unmatched:
            return
        known = self.known
        lanes = list(self._unmatched)
        self._unmatched.clear()
        self._queue.extend(self._points(self._asked._replace(lanes=lanes)))
        if self.search.is_asynchronous:
            return
        for lane, point in zip(lanes, self._queue, strict=True):
            recalled = None if known is None else known.recall(point.key)
            if recalled is None:
                self._wanted.setdefault(point.key, []).append(lane)
            self._results[lane] = recalled

    def _turn(self) -> None:
        generation = self.generation
        late = self._late
        self._late = []
        self._open(self.search.turn(self._results, late))
        if self.serial and self.generation != generation:
            self._note()

    def _is_due(self) -> bool:
        """Whether the open query has all its results, or the rest may never come."""
        if self.search.is_asynchronous:
            return not self._queue
        if not self._wanted or not (self._queue or self.pending):
            return True
        lanes = len(self._results)
        return len(self._late) > 2 * lanes + min(sum(self.pending.values()), 4 * lanes)

    def _is_new(self, key: bytes) -> bool:
        return self.known is None or (key not in self.pending and self.known.is_new(key))

    def _from_queue(self) -> _Point | None:
        while self._queue:
            point = self._queue.popleft()
            if self._is_new(point.key):
                return point
        return None

    def _next_in_turn(self) -> _Point | None:
        """It stops after a tick that brings nothing new, since that may have ended a generation."""
        if self.known is not None and self.known.needs_spares:
            return self._spare_point()
        point = self._from_queue()
        if point is None:
            self._turn()
        return point

    def _next_for_a_worker(self) -> _Point | None:
        for _ in range(_MOST_BARREN_TICKS):
            if self._is_due():
                self._turn()
            is_waiting = bool(self._wanted) and not self._queue
            if is_waiting:
                self._queue.extend(self._points(self.search.ask_again()))
            if (point := self._from_queue()) is not None:
                return point
            if is_waiting:
                break
        return self._spare_point()

    def _spare_point(self) -> _Point | None:
        """One that the algorithm did not ask for."""
        # Seeded by the count, so that a resumed run draws the same.
        rng = np.random.default_rng([*self._key, self.asked])
        best = np.asarray(self.books.ledger.archive.values)
        values = spare_point(self.problem.domain, best, lambda own: self._is_new(key_of(own)), rng)
        if values is None:
            self.is_exhausted = self.serial
            return None
        self._spare = key_of(values)
        return _Point(values, self._spare)

    def propose(self, to_measure: bool = False) -> np.ndarray | None:
        """The flat values of the next point to evaluate. None if no point is left, or a serial tick had no new one.

        With `to_measure`, it is the best point again, whose value under noise is then that of fresh samples.
        """
        self._match()
        point: _Point | None
        if to_measure and math.isfinite((best := self.books.ledger.archive).value):
            point = _Point(np.asarray(best.values), key_of(np.asarray(best.values)), is_answer=True)
        else:
            point = self._next_in_turn() if self.serial else self._next_for_a_worker()
        return None if point is None else self._hand_out(point)

    def _hand_out(self, point: _Point) -> np.ndarray:
        self.asked += 1
        self.pending[point.key] = self.pending.get(point.key, 0) + 1
        if point.is_answer:
            self._answers[point.key] += 1
        return point.values.copy()

    def _request_behind(self, values: np.ndarray) -> bytes:
        """The point that is out and that these values are, perhaps after rounding; or else their own key."""
        key = key_of(values)
        if key in self.pending or not self.pending:
            return key
        domain = self.domain
        keys = list(self.pending)
        out = np.frombuffer(b"".join(keys)).reshape(len(keys), -1)
        rounds = domain.smooth & domain.supports_arithmetic
        misses = np.where(rounds, np.abs(out - values) / (_ROUNDING * spans(domain, out)), 2 * (out != values)).max(1)
        return keys[misses.argmin()] if misses.min() <= 1 else key

    def withdraw(self, key: bytes) -> None:
        count = self.pending.pop(key, 0)
        if count > 1:
            self.pending[key] = count - 1

    def enter(self, trial: Trial, is_new: bool = True) -> None:
        """Take a result. One that is not new comes from the journal."""
        self._match()
        key = self._request_behind(trial.values)
        self.withdraw(key)
        if self.trials.example is None:
            self._learn_shape(trial)
        if self.known is not None:
            self.known.add(trial, key)
            self.is_exhausted = self.serial and self.known.is_complete
        self._deliver(trial, key)
        is_sample = bool(self._answers) and self._answers[key] > 0
        if is_sample:
            self._answers -= collections.Counter([key])
        try:
            self.trials.add(trial, is_new)
        finally:
            # Even if the journal could not be written, it was paid for.
            self._book(trial, key, is_sample)
            if not self.serial:
                self._note()
        if self.serial and self._search is not None and not self.is_reshaped and self._is_due():
            self._turn()

    @property
    def is_plain(self) -> bool:
        """Whether each point of the open query is simply evaluated in its turn, so that `serve` may be used."""
        if not self.serial or not self._unmatched or self.pending:
            return False
        return self.known is None and not self._asked.is_answer and self.trials.example is not None

    def serve(self, evaluate: Callable[[np.ndarray, int], Trial], deadline: float) -> None:
        """`propose` and `enter` for the rest of a plain query, without the cost of matching results to points."""
        books = self.books
        lanes = self._unmatched
        values = self._asked.values
        while lanes and books.left:
            lane = lanes.popleft()
            self.asked += 1
            trial = evaluate(values[lane].copy(), self.asked)
            try:
                self.trials.add(trial)
            finally:
                books.add(trial)
            self._results[lane] = without_aux(trial)
            if trial.clock > deadline:
                break
        if not lanes:
            self._turn()

    def _book(self, trial: Trial, key: bytes, is_sample: bool) -> None:
        """A serial search measures its answer anew in each generation. Any other pools all samples of the point."""
        ends_answer = is_sample and not (self.serial and key in self._wanted)
        self.books.add(trial, is_sample, ends_answer)
        if ends_answer and self.serial:
            self.books.samples = Samples()

    def _learn_shape(self, trial: Trial) -> None:
        """Until a value is finite, nothing shows whether outcomes have constraints or residuals."""
        example = Outcome(0.0)
        if math.isfinite(trial.value) and trial.details is not None:
            example = trial.details.replace(aux=None)
        has_more = len(jax.tree.leaves(example)) > 1
        if not self.serial:
            self._early.append(without_aux(trial))
        if has_more or (self.serial and not self.trials.count):
            self.is_reshaped = self._search is not None
            marked = [] if self._books is None else self._books.marked_values()
            self._shape(example, trial if self.serial else None)
            for _ in marked:
                self.books.mark()

    def _deliver(self, trial: Trial, key: bytes) -> None:
        """Put a result into the lanes that wait for it."""
        lanes = self._wanted.pop(key, None)
        if lanes is None:
            # A serial search hears nothing of spare points, which would take a compilation of its own.
            if not (self.serial and key == self._spare):
                self._late.append(without_aux(trial))
            return
        if self.known is None and len(lanes) > 1:
            # Each copy of the point is evaluated for itself.
            self._wanted[key] = lanes[1:]
            lanes = lanes[:1]
        for lane in lanes:
            self._results[lane] = without_aux(trial)

    def _note(self) -> None:
        self.books.mark()
        self._rows.append((self.trials.count, self.search.position.row))

    @property
    def rows_waiting(self) -> int:
        return len(self._rows)

    def news(self, up_to_date: bool = False) -> Stretch:
        """The rows of history since the last call. With `up_to_date`, the last one has all results so far."""
        if up_to_date and not (self._rows and self._rows[-1][0] == self.trials.count):
            self._note()
        counts, rows = zip(*self._rows, strict=True)
        self._rows = []
        best = np.array(self.books.marked_values())
        return Stretch(best, np.array(counts), Stretch.of_rows(rows).milestones)

    def _with_books(self, state: State) -> State:
        return with_layout(state.replace(ledger=self.books.ledger), self.problem.layout)

    def snapshot(self) -> tuple[State, object]:
        """The state in NumPy, with the books and all results that the open query has, and the best point's aux."""
        has_results = self.serial and self._opened[0] < self.trials.count
        state = self._with_books(self.search.told(self._results) if has_results else self.search.state)
        ledger = state.ledger.replace(archive=state.best.replace(aux=None))
        return state.replace(ledger=ledger), self.books.aux

    def _cached(self) -> tuple[State, Parcel]:
        return self.search.state, jax.device_get(self.search.position.row)

    def export(self) -> Stored:
        """A serial search as it was when its query was opened. The journal has the results since then."""
        state = self.search.state
        opened_at, repeats = self._opened
        return stored_export(self.problem, self._with_books(state)) | {
            "cache": named_leaves(self._cached()),
            "calls": self.trials.count,
            "opened_at": opened_at,
            "began_at": self._began_at,
            "repeats": list(repeats),
            "is_measured": self.books.is_measured,
            "samples": list(self.books.samples),
        }

    def accepts(self, exported: Stored) -> bool:
        """Whether it is of a search on outcomes of the present shape."""
        return self.serial and exported["began_at"] == self._began_at

    def restore(self, exported: Stored) -> None:
        """Take the place of the exchange that exported this, reading its trials from the journal."""
        current = self._cached()
        lasting = from_stored_export(self.problem, self._with_books(current[0]), exported)
        is_exact = mismatch(current, exported["cache"]) is None
        best_number = int(lasting.best.aux)
        aux = self.books.aux if best_number == self._began_at else None
        since_opening = []
        while self.trials.count < exported["calls"]:
            trial = self.trials.replayed()
            if self.trials.count == best_number and trial.details is not None:
                aux = trial.details.aux
            if is_exact and self.trials.count >= exported["opened_at"]:
                since_opening.append(trial)
            elif self.known is not None:
                self.known.add(trial, key_of(trial.values))
            self.trials.add(trial, is_new=False)
        self.asked = self.trials.count
        self.books.restore(with_layout(lasting, None).ledger, aux, exported.get("is_measured", True))
        self.books.samples = Samples(*exported.get("samples", ()) if is_exact else ())
        if self.known is not None:
            self.known.repeats, self.known.surplus = exported.get("repeats", (0, 0))
        if is_exact:
            self.search.load(*filled(current, exported["cache"]))
            self._reopen(exported["opened_at"], since_opening)
        else:
            state = current[0].replace(search=lasting.search, generation=lasting.generation, seed=lasting.seed)
            self.search.load(state.replace(cursor=jax.tree.map(np.zeros_like, state.cursor)), current[1])
            self._open(self.search.turn([], []))
        self.is_exhausted = self.known is not None and self.known.is_complete

    def _reopen(self, opened_at: int, trials: list[Trial]) -> None:
        """Open the stored query again, and give it the results that it had."""
        self._open(self.search.turn([], []))
        self._match()
        self._opened = (opened_at, self._opened[1])
        for trial in trials:
            key = key_of(trial.values)
            if key in self._wanted:
                del self._queue[[point.key for point in self._queue].index(key)]
                self._deliver(trial, key)
            if self.known is not None:
                self.known.add(trial, key)
