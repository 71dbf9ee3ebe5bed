"""Runs a plan from the host, piece by piece. A piece is loaded or compiled only when its turn is near."""

import functools
import itertools
import math
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from memejax.coevolution.cooperative import Cooperative
from memejax.coevolution.discovery import Discovery
from memejax.core import code_cache, driver
from memejax.core.algorithm import Algorithm
from memejax.core.compiled import OPTIMISED, UNOPTIMISED, executables_for
from memejax.core.count import Count
from memejax.core.driver import State
from memejax.core.executable import Executable, Job, prepare_in_background
from memejax.core.mesh import host_device
from memejax.core.packing import MAX_PACKED_SIZE, Packed, Packing, Parcel, updated
from memejax.core.plan import Loop, Needs, Tick, instructions_of, is_asynchronous, ticks_of
from memejax.core.problem import Problem
from memejax.core.waiting import search_clock, waiting_for_compiler
from memejax.frontends import pieces
from memejax.frontends.dtypes import computing_in
from memejax.frontends.pieces import Closing, Packings, Piece

LATE_AT_ONCE = 4
# A run that has lasted this long is no easy one, and is likely to need every piece.
SECONDS_BEFORE_PREPARING = 0.5
# On up to this many variables a piece is mostly overhead, so optimising its code would only slow the start.
_FEW_VARIABLES = 20
_MAX_PACKED_SIZE_IF_OPTIMISED = 1024


class SearchPosition(NamedTuple):
    """Where a search stands. Each step gives a new one, so an old one stays usable.

    Attributes:
        at: The next instruction, and `passes` those of each open loop.
        row: The history's row for the last generation, which says whether it `has_converged`.
        holding: Between generations, the loops at the next one's start whose conditions hold, if that is known.
        opened: A tick that the last piece has opened in advance, and its number.
    """

    packed: Packed
    at: int
    passes: tuple[int, ...]
    row: Parcel
    generation: int
    evaluations: int
    is_done: bool
    has_converged: bool = False
    holding: Container[int] | None = None
    opened: tuple[int, Parcel] | None = None


def _reads_names(algorithm: Algorithm) -> bool:
    """Groups can be given by name, and a user's own part may read anything."""
    nodes = jax.tree.leaves(algorithm, is_leaf=lambda node: isinstance(node, Cooperative | Discovery))
    has_groups = any(isinstance(node, Cooperative | Discovery) for node in nodes)
    return has_groups or code_cache.digest_of(jax.tree.structure(algorithm)) is None


class Stepper:
    """It must be used in the precision of its problem, whose objective only `evaluate` needs."""

    def __init__(self, algorithm: Algorithm, problem: Problem) -> None:
        self.algorithm = algorithm
        self.problem = problem
        self._outline = problem.outline(with_names=_reads_names(algorithm))
        self._instructions = instructions_of(driver.generation_plan(algorithm, self._outline))
        self.is_asynchronous = problem.objective is None and is_asynchronous(algorithm.plan(self._outline.task))
        self._compiled = executables_for(algorithm, self._outline)
        self._settings_packing = Packing((algorithm, self._outline))
        self._settings = jax.device_put(self._settings_packing.pack((algorithm, self._outline)), host_device())
        self._max_size = self._largest_packed()
        # Known once there is a state.
        self._packings: Packings
        self._closing: Closing = "skipped" if self.is_asynchronous else "told"
        self._has_prepared_all = False
        self._askers: dict[int, Executable] = {}
        self._runners: dict[tuple[int, Closing], tuple[Piece, Executable]] = {}
        self._evaluators: dict[int, Callable[[Packed], Packed]] = {}

    def _largest_packed(self) -> int:
        # Packing saves microseconds in each call and costs some compiling, which a costly objective has no use for.
        if self.is_asynchronous:
            return 1
        return MAX_PACKED_SIZE if self.problem.domain.size <= _FEW_VARIABLES else _MAX_PACKED_SIZE_IF_OPTIMISED

    def __getstate__(self) -> tuple[object, ...]:
        """A copy finds its compiled code for itself."""
        return self.algorithm, self.problem, self._packings

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        algorithm, problem, packings = state
        with computing_in(problem.domain.lower.dtype):
            Stepper.__init__(self, algorithm, problem)
        self._packings = packings

    def start(self, key: np.ndarray, max_evals: int | None = None, target: float | None = None) -> SearchPosition:
        arrays = driver.as_arrays(self.problem, key, max_evals, target)
        return self._begin(self._executable(pieces.first_state, self._max_size), *arrays)

    def restart(self, state: State, from_x0: bool) -> SearchPosition:
        """A fresh search with the books of a state, which may be another algorithm's."""
        books = pieces.with_layout(state.replace(search=None), None)
        return self._begin(self._executable(pieces.restarted, self._max_size, from_x0), books)

    def _begin(self, executable: Executable, *arrays: object) -> SearchPosition:
        arguments = (self.algorithm, self._outline, *arrays)
        if not executable.is_ready:
            # The first pieces need only the state's shape, so they are compiled beside it.
            with waiting_for_compiler():
                self._packings = Packings(self._settings_packing, executable.output_shapes(*arguments)[0].packing)
            if self.is_asynchronous:
                # The objective is costly, so the models are compiled while the first points are out.
                self.prepare_all()
            else:
                self._prepare_from(0)
        state, row = executable(*arguments)
        return self.load(state.packing.unpack(state.packed), row)

    def load(self, state: State, row: Parcel) -> SearchPosition:
        state = pieces.with_layout(jax.device_get(state), None)
        self._packings = Packings(self._settings_packing, Packing(state, self._max_size))
        return SearchPosition(
            packed=jax.device_put(self._packings.state.pack(state), host_device()),
            at=int(state.cursor.instruction),
            passes=tuple(state.cursor.passes.tolist()),
            row=row,
            generation=int(state.generation),
            evaluations=int(state.evaluations),
            is_done=bool(state.done),
        )

    def state(self, position: SearchPosition) -> State:
        """In NumPy."""
        state = self._packings.state.unpack(jax.device_get(position.packed))
        cursor = state.cursor.replace(instruction=np.int32(position.at), passes=np.array(position.passes, np.int32))
        return pieces.with_layout(state.replace(cursor=cursor), self.problem.layout)

    def reseeded(self, position: SearchPosition, number: int) -> SearchPosition:
        """The same with other random numbers."""
        packing = self._packings.state
        state = packing.unpack(position.packed)
        return position._replace(
            packed=packing.pack(state.replace(seed=state.seed ^ np.uint32([0, number]))), opened=None
        )

    def tick_at(self, position: SearchPosition) -> Tick | None:
        step = self._instructions[position.at].step
        return step if isinstance(step, Tick) else None

    def ask(self, position: SearchPosition) -> Parcel:
        """The `OpenTick` at a position."""
        if position.opened is not None and position.opened[0] == position.at:
            return position.opened[1]
        asker = self._asker(position.at)
        if not asker.is_ready:
            self._prepare_from(position.at)
        return asker(self._settings, position.packed)

    def _evaluate(self, position: SearchPosition, query: Parcel) -> Packed:
        if position.at not in self._evaluators:
            executable, leaves = self._evaluator(position.at, query.packing)
            self._evaluators[position.at] = functools.partial(executable, leaves)
        return self._evaluators[position.at](query.packed)

    def results_packing(self, lanes: int, needs: Needs = "value") -> Packing:
        return Packing(pieces.results_like(self._outline, lanes, needs))

    def tell(self, position: SearchPosition, query: Parcel, results: Packed, may_loop: bool = True) -> SearchPosition:
        """Unless it `may_loop`, loops that evaluate are left."""
        return self._run(position, "told", query, results, may_loop)

    def hurry(self, position: SearchPosition, query: Parcel, results: Packed) -> SearchPosition:
        """`tell`, with as much of what follows as one call can do."""
        return self._run(position, "hurried", query, results, True)

    def skip(self, position: SearchPosition) -> SearchPosition:
        """Go on from an asynchronous tick, whose results are observed instead."""
        return self._run(position, "skipped", None, None, True)

    def move(self, position: SearchPosition, may_loop: bool = True) -> SearchPosition:
        """Run the piece at a position that is not a tick."""
        if position.holding is not None and isinstance(self._instructions[position.at].step, Loop):
            at, passes = self._after_tests(position.at, position.passes, position.holding, may_loop)
            return position._replace(at=at, passes=passes, holding=None)
        return self._run(position, None, None, None, may_loop)

    def observe(self, position: SearchPosition, values: np.ndarray, results: Packed) -> SearchPosition:
        """It takes `LATE_AT_ONCE` rows."""
        changes = self._observer()(self._settings, position.packed, values, results)
        return position._replace(packed=updated(position.packed, *changes), holding=None, opened=None)

    def generation(self, position: SearchPosition, deadline: float, stops_when_done: bool) -> SearchPosition:
        """One on a JAX objective. Its loops end early once the `search_clock` has passed the deadline.

        Args:
            stops_when_done: Leave it unfinished at the tick that ends the run.
        """
        ends = position.generation + 1
        has_time = True
        while position.generation < ends and not (stops_when_done and position.is_done):
            if self.tick_at(position) is None:
                position = self.move(position, has_time)
                continue
            query = self.ask(position)
            results = self._evaluate(position, query)
            if deadline < math.inf:
                jax.block_until_ready(results)
                has_time = search_clock() < deadline
            position = self.tell(position, query, results, has_time)
        return position

    def _run(
        self, position: SearchPosition, closing: Closing, query: Parcel | None, results: Packed | None, may_loop: bool
    ) -> SearchPosition:
        piece, runner = self._runner(position.at, closing)
        if not runner.is_ready and closing != "hurried":
            self._prepare_from(position.at)
        vector, changed, report, row, opened = runner(self._settings, position.packed, query, results)
        is_done, high, low, has_converged, *tests = np.asarray(report).tolist()
        at = piece.leads_to
        passes = position.passes
        holding = [] if is_done else list(itertools.compress(piece.tests, tests))
        if not piece.ends_generation:
            at, passes = self._after_tests(at, passes, holding, may_loop)
        return SearchPosition(
            updated(position.packed, vector, changed),
            at,
            passes,
            position.row if row is None else row,
            position.generation + piece.ends_generation,
            Count.whole(high, low),
            bool(is_done),
            position.has_converged if row is None else bool(has_converged),
            holding if piece.ends_generation else None,
            None if piece.asks is None else (piece.asks, opened),
        )

    def _after_tests(
        self, at: int, passes: tuple[int, ...], holding: Container[int], may_loop: bool
    ) -> tuple[int, tuple[int, ...]]:
        counts = list(passes)
        step, after, body, depth = self._instructions[at]
        while isinstance(step, Loop):
            again = at in holding and counts[depth] < step.most and (may_loop or not ticks_of(step.body))
            counts[depth] = counts[depth] + 1 if again else 0
            at = body if again else after
            step, after, body, depth = self._instructions[at]
        return at, tuple(counts)

    def _executable(self, function: Callable[..., Any], *statics: object) -> Executable:
        options = UNOPTIMISED if self.problem.domain.size <= _FEW_VARIABLES else OPTIMISED
        return self._compiled.executable(function, *statics, **options)

    def _asker(self, at: int) -> Executable:
        if at not in self._askers:
            self._askers[at] = self._executable(pieces.ask, self._packings, at)
        return self._askers[at]

    def _runner(self, at: int, closing: Closing) -> tuple[Piece, Executable]:
        if (at, closing) not in self._runners:
            piece = pieces.piece_at(self._instructions, at, closing)
            self._runners[at, closing] = (piece, self._executable(pieces.run, self._packings, piece))
        return self._runners[at, closing]

    def _observer(self) -> Executable:
        return self._executable(pieces.observe, self._packings)

    def _evaluator(self, at: int, asked: Packing) -> tuple[Executable, list[Any]]:
        leaves, structure = jax.tree.flatten(self.problem)
        tick: Any = self._instructions[at].step
        executable = executables_for(self.problem).executable(pieces.evaluate, tick.needs, asked, structure, keep=False)
        return executable, leaves

    def prepare_all(self) -> None:
        """Begin to get ready every piece that is not rare, beside whatever is running."""
        if not self._has_prepared_all:
            self._has_prepared_all = True
            self._prepare(pieces.usual_pieces(self._instructions, self._closing))

    def _prepare_from(self, at: int) -> None:
        self._prepare(pieces.likely_pieces(self._instructions, at, self._closing))

    def _prepare(self, starts: Iterable[tuple[int, Closing]]) -> None:
        prepare_in_background([job for start in starts for job in self._jobs_at(*start)])

    def _jobs_at(self, at: int, closing: Closing) -> Iterator[Job]:
        shapes = (self._settings, self._packings.state.shapes)

        def with_results() -> tuple[Any, ...]:
            query = self._asker(at).output_shapes(*shapes)
            tick: Any = self._instructions[at].step
            return *shapes, query, self.results_packing(len(query.packing.like.live), tick.needs).shapes

        def with_late_results() -> tuple[Any, ...]:
            values = np.zeros((LATE_AT_ONCE, self.problem.domain.size))
            return *shapes, values, self.results_packing(LATE_AT_ONCE).shapes

        if closing is not None:
            yield self._asker(at), lambda: shapes
        if closing == "skipped":
            yield self._observer(), with_late_results
        yield self._runner(at, closing)[1], with_results if closing == "told" else lambda: (*shapes, None, None)
