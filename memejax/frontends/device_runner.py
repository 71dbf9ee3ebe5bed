"""Runs a search on a JAX objective, many generations to each call of the device."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core import driver, random
from memejax.core.algorithm import Algorithm
from memejax.core.count import Count
from memejax.core.driver import State
from memejax.core.mesh import agreed, on_every_device
from memejax.core.problem import Problem
from memejax.frontends.runner import Milestone, Runner, Stretch
from memejax.storage.checkpoint import RunFolder
from memejax.storage.snapshots import filled, named_leaves

# The room for one call's history, in generations and in numbers.
_MOST_GENERATIONS = 1024
_MOST_NUMBERS = 2**18
_PROBES = 4


def _advance(algorithm: Algorithm, problem: Problem, state: State, most: Array, pause_at: Count) -> Any:
    def row_of(state: State) -> Stretch:
        return Stretch(state.best.value, state.evaluations, Milestone.of(algorithm, problem, state.search))

    def go_on(carry: Any) -> Array:
        state, _, count, converged = carry
        return (count < jnp.minimum(most, room)) & ~state.done & ~converged & (state.evaluations.until(pause_at) > 0)

    def generation(carry: Any) -> Any:
        state, stretch, count, _ = carry
        state = driver.advance(algorithm, problem, state)
        row = row_of(state)
        stretch = jax.tree.map(lambda rows, new: lax.dynamic_update_index_in_dim(rows, new, count, 0), stretch, row)
        return state, stretch, count + 1, row.milestones.converged

    room = max(1, min(_MOST_GENERATIONS, _MOST_NUMBERS // problem.domain.size))
    blank = jax.tree.map(lambda leaf: jnp.zeros((room, *leaf.shape), leaf.dtype), jax.eval_shape(row_of, state))
    return on_every_device(
        problem.mesh, lax.while_loop(go_on, generation, (state, blank, jnp.int32(0), jnp.bool(False)))[:3]
    )


@jax.jit
def _probe(problem: Problem, values: Array) -> Array:
    outcome = problem.evaluate(values, random.from_words(jnp.zeros(2, jnp.uint32))).outcome
    return outcome.value if outcome.constraints is None else jnp.append(outcome.value, outcome.constraints)


# XLA compiles a small loop a second time, as one kernel. For the default algorithm on a few variables that costs
# seconds and saves a microsecond an evaluation. L-BFGS and an objective's own loops gain much more.
_FEW_VARIABLES = 32
_OPTIMISED = jax.jit(_advance)
_HURRIED = jax.jit(_advance, compiler_options={"xla_disable_hlo_passes": "small-while-loop-hoisting"})


class DeviceRunner(Runner):
    def __init__(self, problem: Problem, is_default: bool) -> None:
        self.problem = problem
        self.seconds = 0.0
        is_small = problem.domain.size <= _FEW_VARIABLES and problem.objective and not problem.objective.has_loops
        hurried = is_default and is_small and not problem.domain.structures
        self._advance = _HURRIED if hurried else _OPTIMISED

    def require_same_objective(self, folder: RunFolder) -> None:
        """By its values at a few points, since a trace differs from one version of JAX to the next."""
        domain = self.problem.domain
        if "probes" not in folder.choices:
            points = np.asarray(jax.jit(lambda own: own.decode(own.sample(jax.random.key(0), _PROBES)))(domain))
            folder.record(probes=points.tolist(), probed=np.asarray(_probe(self.problem, points)).tolist())
        found = _probe(self.problem, np.array(folder.choices["probes"], domain.lower.dtype))
        expected, tolerance = np.array(folder.choices["probed"]), 100 * np.finfo(found.dtype).eps
        if found.shape != expected.shape or not np.allclose(found, expected, tolerance, 0, equal_nan=True):
            folder.refuse("objective")

    def begin(self, algorithm: Algorithm, key: Any, max_evals: int, target: float | None) -> None:
        self._compile(algorithm, driver.init(algorithm, self.problem, key, max_evals, target))

    def restart(self, algorithm: Algorithm, from_x0: bool) -> None:
        self._compile(algorithm, driver.restart(algorithm, self.problem, self._state, from_x0))

    def _compile(self, algorithm: Algorithm, state: State) -> None:
        """Run no generations, off the clock; again if the objective has spread the state over several devices."""
        self._algorithm, idle = algorithm, (np.int32(0), Count.of(0))
        self._state = self._advance(algorithm, self.problem, state, *idle)[0]
        if len(self._state.done.devices()) > 1:
            self._state = self._advance(algorithm, self.problem, self._state, *idle)[0]
        jax.block_until_ready(self._state)

    def advance(self, generations: int, pause_at: int, deadline: float) -> Stretch:
        started = time.perf_counter()
        limits = np.int32(min(generations, _MOST_GENERATIONS)), Count.of(pause_at)
        state, stretch, count = self._advance(self._algorithm, self.problem, self._state, *limits)
        count = int(count)
        stretch = jax.tree.map(lambda leaf: np.array(np.asarray(leaf)[:count]), stretch)
        stretch = stretch.replace(evaluations=np.asarray(stretch.evaluations))
        # Last, so that Ctrl-C leaves the state that the history ends at.
        self.seconds, self._state = self.seconds + agreed(self.problem.mesh, time.perf_counter() - started), state
        return stretch

    @property
    def done(self) -> bool:
        return bool(self._state.done)

    def snapshot(self) -> tuple[State, Any]:
        return self._state, jax.device_get(self._state.best.aux)

    def export(self) -> dict[str, Any]:
        return {"state": named_leaves(self._state), "seconds": self.seconds}

    def accepts(self, exported: dict[str, Any], same_limits: bool) -> bool:
        return True

    def restore(self, exported: dict[str, Any]) -> None:
        state, own = on_every_device(self.problem.mesh, filled(self._state, exported["state"])), self._state.ledger
        ledger = state.ledger.replace(budget=own.budget, target=own.target)
        done = ledger.reached_target(self.problem) | (ledger.evaluations.until(ledger.budget) <= 0)
        self.seconds = exported["seconds"]
        self._compile(self._algorithm, state.replace(ledger=ledger.replace(done=done)))
