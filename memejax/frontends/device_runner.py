"""Runs a search on a JAX objective, many generations to each call of the device."""

import functools
import math
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core import driver
from memejax.core.algorithm import Algorithm
from memejax.core.compiled import LOOPS_AS_THEY_ARE, compiled_for
from memejax.core.count import Count
from memejax.core.driver import State
from memejax.core.mesh import agreed, on_every_device
from memejax.core.packing import Parcel
from memejax.core.problem import Problem
from memejax.core.waiting import search_clock, waiting_for_compiler
from memejax.frontends.coarseness import Coarseness, coarseness_on_device
from memejax.frontends.pace import Pace
from memejax.frontends.probing import Prober
from memejax.frontends.runner import Runner, Stretch
from memejax.frontends.stepper import SECONDS_BEFORE_PREPARING, SearchPosition, Stepper
from memejax.frontends.verification import verify_at_best_point, verify_at_random_points
from memejax.storage.checkpoint import RunFolder
from memejax.storage.migrations import Stored
from memejax.storage.states import filled, from_stored_export, mismatch, named_leaves, stored_export

# The room for one call's history, in generations and in numbers.
_MOST_GENERATIONS = 1024
_MOST_NUMBERS = 2**18
# XLA compiles a small loop a second time, as one kernel. For the default algorithm on a few variables that costs
# seconds and saves a microsecond an evaluation. L-BFGS and an objective's own loops gain much more.
_FEW_VARIABLES = 32


# The state, the work that is left, the history, its length, and whether the search has converged.
type _Carry = tuple[State, Array | None, Stretch, Array, Array]


def _advance(
    algorithm: Algorithm, problem: Problem, state: State, most: Array, pause_at: Count, work: Array | None
) -> tuple[State, Array | None, Stretch, Array]:
    """The state, what is left of `work`, a row for each generation, and how many rows there are."""

    row_of = functools.partial(Stretch.row_of, algorithm, problem)

    def go_on(carry: _Carry) -> Array:
        state, work, _, count, converged = carry
        has_room = (count < jnp.minimum(most, room)) & (state.evaluations.until(pause_at) > 0)
        return has_room & ~state.done & ~converged & driver.has_work_left(work)

    def generation(carry: _Carry) -> _Carry:
        state, work, stretch, count, _ = carry
        state, work = driver.advance(algorithm, problem, state, work)
        row = row_of(state)
        stretch = jax.tree.map(lambda rows, new: lax.dynamic_update_index_in_dim(rows, new, count, 0), stretch, row)
        return state, work, stretch, count + 1, row.milestones.converged

    room = max(1, min(_MOST_GENERATIONS, _MOST_NUMBERS // problem.domain.size))
    blank = jax.tree.map(lambda leaf: jnp.zeros((room, *leaf.shape), leaf.dtype), jax.eval_shape(row_of, state))
    carry = lax.while_loop(go_on, generation, (state, work, blank, jnp.int32(0), jnp.bool(False)))
    return on_every_device(problem.mesh, carry[:4])


class DeviceRunner(Runner):
    """It must be used in the precision of its problem.

    Args:
        fuse_at: The count from which the search is compiled as one with the objective. Until then the host calls
            them in turn, which is slower but starts at once. The two round differently, so no clock may decide.
    """

    def __init__(
        self, problem: Problem, is_default: bool, has_deadline: bool, fuse_at: int, folder: RunFolder | None
    ) -> None:
        self.problem = problem
        self._is_default = is_default
        self._fuse_at = fuse_at
        self._stepper: Stepper | None = None
        self._stops_at_target = False
        self.seconds = 0.0
        self._folder = folder
        self._pace = Pace() if has_deadline else None
        is_small = problem.domain.size <= _FEW_VARIABLES and problem.objective and not problem.objective.has_loops
        self._options = LOOPS_AS_THEY_ARE if is_default and is_small and problem.domain.supports_arithmetic else {}
        if folder is not None:
            verify_at_random_points(self._prober, folder)

    @functools.cached_property
    def _prober(self) -> Prober:
        return Prober(self.problem)

    def begin(self, algorithm: Algorithm, key: np.ndarray, max_evals: int, target: float | None) -> None:
        self._algorithm = algorithm
        if self._fuse_at:
            self._stepper = Stepper(algorithm, self.problem)
            self._stand_at(self._stepper, self._stepper.start(key, max_evals, target))
            # The rest of the generation would only tidy up, and an easy problem would wait longest for that code.
            self._stops_at_target = self._is_default and target is not None and self._folder is None
        else:
            with waiting_for_compiler():
                self._fuse(driver.init(algorithm, self.problem, key, max_evals, target))

    def restart(self, algorithm: Algorithm, from_x0: bool) -> None:
        self._algorithm = algorithm
        if self._stepper is not None:
            self._stepper = Stepper(algorithm, self.problem)
            self._stand_at(self._stepper, self._stepper.restart(self._state, from_x0))
        else:
            with waiting_for_compiler():
                self._fuse(driver.restart(algorithm, self.problem, self._state, from_x0))

    def _stand_at(self, stepper: Stepper, start: SearchPosition) -> None:
        self._state = stepper.state(start)
        self._first_row = start.row

    def _fuse(self, state: State) -> None:
        """Run no generations, off the clock; again if the objective has spread the state over several devices."""
        algorithm = self._algorithm
        self._stepper = None
        self._advance = compiled_for(algorithm, self.problem).jit(_advance, **self._options)
        idle = (np.int32(0), Count.of(0), None if self._pace is None else self._pace.allowance(0))
        self._state = self._advance(algorithm, self.problem, state, *idle)[0]
        if len(self._state.done.devices()) > 1:
            self._state = self._advance(algorithm, self.problem, self._state, *idle)[0]
        jax.block_until_ready(self._state)

    def advance(self, generations: int, pause_at: int, deadline: float) -> Stretch:
        if self._folder is not None:
            self._folder.claim()
        if self._stepper is not None:
            if int(self._state.evaluations) < self._fuse_at:
                return self._advance_in_pieces(self._stepper, generations, min(pause_at, self._fuse_at), deadline)
            with waiting_for_compiler():
                self._fuse(jax.device_put(self._state))
        return self._advance_fused(generations, pause_at, deadline)

    def _advance_in_pieces(self, stepper: Stepper, generations: int, pause_at: int, deadline: float) -> Stretch:
        if self.seconds > SECONDS_BEFORE_PREPARING:
            stepper.prepare_all()
        origin = search_clock() - self.seconds
        position = stepper.load(self._state, self._first_row)
        rows: list[Parcel] = []
        while len(rows) < generations:
            position = stepper.generation(
                position._replace(row=self._first_row), origin + deadline, self._stops_at_target
            )
            rows.append(position.row)
            is_late = search_clock() - origin >= deadline
            if is_late or position.is_done or position.has_converged or position.evaluations >= pause_at:
                break
        state = stepper.state(position)
        stretch = Stretch.of_rows(rows)
        # An unfinished generation has the details of a search that has not begun.
        stretch.best[-1] = state.best.value
        stretch.evaluations[-1] = position.evaluations
        # Last, so that Ctrl-C leaves the state that the history ends at.
        self._state = state
        self.seconds = search_clock() - origin
        return stretch

    def _advance_fused(self, generations: int, pause_at: int, deadline: float) -> Stretch:
        limits = (np.int32(min(generations, _MOST_GENERATIONS)), Count.of(pause_at))
        seconds = self.seconds
        while True:
            started = time.perf_counter()
            allowed = None if self._pace is None else self._pace.allowance(deadline - seconds)
            state, left, stretch, count = self._advance(self._algorithm, self.problem, self._state, *limits, allowed)
            count = int(count)
            stretch = jax.tree.map(lambda leaf, count=count: np.array(np.asarray(leaf)[:count]), stretch)
            took = agreed(self.problem.mesh, time.perf_counter() - started)
            seconds += took
            if self._pace is None or not count:
                break
            left = np.asarray(left)
            self._pace.note(allowed - left, took)
            # A generation that was cut short changes the search's path, which only a limit that is near may do.
            if left.min() > 0 or not self._pace.is_negligible(took, deadline - seconds):
                break
        # Last, so that Ctrl-C leaves the state that the history ends at.
        self.seconds = seconds
        self._state = state
        return stretch.replace(evaluations=np.asarray(stretch.evaluations))

    def coarseness(self, values: np.ndarray, value: float) -> Coarseness | None:
        return coarseness_on_device(self._prober, values, value)

    @property
    def done(self) -> bool:
        return bool(self._state.done)

    def snapshot(self) -> tuple[State, Any]:
        return self._state, jax.device_get(self._state.best.aux)

    def export(self) -> Stored:
        at_best = self._prober(np.asarray(self._state.best.values)[None])[0]
        return stored_export(self.problem, self._state) | {
            "cache": named_leaves(self._state),
            "seconds": self.seconds,
            "at_best": at_best,
        }

    def accepts(self, exported: Stored, max_evals: int) -> bool:
        return True

    def restore(self, exported: Stored) -> None:
        fresh = self._state
        if mismatch(fresh, exported["cache"]):
            state = from_stored_export(self.problem, fresh, exported)
        else:
            state = filled(fresh, exported["cache"])
        state = on_every_device(self.problem.mesh, state)
        self._verify(state, exported.get("at_best"))
        ledger = state.ledger.with_limits(self.problem, fresh.ledger.budget, fresh.ledger.target)
        self.seconds = exported["seconds"]
        self._state = state.replace(ledger=ledger)
        if self._stepper is None:
            with waiting_for_compiler():
                self._fuse(self._state)

    def _verify(self, state: State, at_best: np.ndarray | None) -> None:
        value = float(state.best.value)
        # Format 1 has only the best value, which under noise no single call repeats.
        if at_best is None and math.isfinite(value) and not self.problem.noisy:
            at_best = np.array([value])
        if at_best is not None and self._folder is not None and self._folder.settings.verify:
            verify_at_best_point(self._prober, self._folder, np.asarray(state.best.values), at_best)
