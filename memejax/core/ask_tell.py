"""`ask` and `tell`: the same plan as `step` runs, paused at each evaluation.

The plan is flattened into numbered instructions and the state holds the number. Every tick is padded to the widest,
so each function has one shape and compiles once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from memejax.core import random
from memejax.core.algorithm import Algorithm
from memejax.core.driver import (
    AnswerTick,
    State,
    close_tick,
    continues,
    evaluate_tick,
    generation_plan,
    open_tick,
    revived,
)
from memejax.core.missing import unmasked
from memejax.core.objective import standardise
from memejax.core.outcome import Outcome, real_numbers
from memejax.core.plan import Loop, Needs, Tick, Update, instructions_of
from memejax.core.problem import Evaluation, Problem
from memejax.core.pytree import Struct, concatenate, repeat, rows, static, take
from memejax.spaces.layout import Layout


class Query(Struct):
    """Points to evaluate. Only the `live` rows of `x` count; the others are copies.

    Attributes:
        id: Which tick of the run this is. It tells a query that comes back late from a current one.
        values: The points as flat vectors; `points` are their coordinates.
        answer: They are copies of a noisy search's recommendation, which is being measured.
    """

    live: Array
    id: Array
    values: Array
    points: Array
    seed: Array
    instruction: Array
    answer: Array
    layout: Layout = static()

    @property
    def x(self) -> Any:
        return self.layout.unravel(self.values)


class _Program(NamedTuple):
    """A flattened plan. `moves` has a function for each instruction that is not a tick."""

    moves: dict[int, Callable[[State], State]]
    ticks: dict[int, tuple[Tick, int]]


def _jump(state: State, instruction: ArrayLike) -> State:
    return state.replace(cursor=state.cursor.replace(instruction=jnp.asarray(instruction, jnp.int32)))


def _flatten(algorithm: Algorithm, problem: Problem) -> _Program:
    program = _Program({}, {})

    def update(step: Update, after: int) -> Callable[[State], State]:
        return lambda state: _jump(step.apply(*state.next_key()), after)

    def test(loop: Loop, depth: int, body: int, after: int) -> Callable[[State], State]:
        def move(state: State) -> State:
            passes = state.cursor.passes
            again = continues(loop, state, passes[depth])
            cursor = state.cursor.replace(passes=passes.at[depth].set(jnp.where(again, passes[depth] + 1, 0)))
            return _jump(state.replace(cursor=cursor), jnp.where(again, body, after))

        return move

    for number, (step, after, body, depth) in enumerate(instructions_of(generation_plan(algorithm, problem))):
        if isinstance(step, Tick):
            program.ticks[number] = (step, after)
        elif isinstance(step, Update):
            program.moves[number] = update(step, after)
        else:
            program.moves[number] = test(step, depth, body, after)
    return program


def _switch(instruction: Array, branches: dict[int, Callable[..., Any]], *operands: object) -> Any:
    index = jnp.argmax(instruction == np.array(list(branches), np.int32))
    return lax.switch(index, list(branches.values()), *operands)


def _fall_through(instructions: dict[int, Callable[[State], State]], state: State) -> State:
    """Run each instruction in turn if the cursor is at it. A loop works in place, where a switch copies the state."""
    for number, instruction in instructions.items():
        state = lax.while_loop(lambda state, number=number: state.cursor.instruction == number, instruction, state)  # type: ignore[misc]
    return state


def _pad[Tree](tree: Tree, lanes: int) -> Tree:
    return concatenate(tree, repeat(take(tree, 0), lanes - rows(tree)))


def _lanes(problem: Problem, program: _Program, state: State) -> dict[int, int]:
    key = random.from_words(state.seed)
    return {number: rows(jax.eval_shape(tick.ask, state, key).points) for number, (tick, _) in program.ticks.items()}


def ask(algorithm: Algorithm, problem: Problem, state: State) -> tuple[Query, State]:
    """The next points to evaluate, and the state to pass to `tell`. No lane is live once the state is done.

    Args:
        algorithm: The one that the state was made for, and `problem` likewise.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> algorithm = mj.DE(20)
        >>> state = mj.init(algorithm, problem, 0)
        >>> query, state = mj.ask(algorithm, problem, state)
        >>> query.x.shape, int(query.live.sum())
        ((20, 3), 20)
    """
    state = revived(algorithm, problem, state)
    query, changes = _ask_for_changes(algorithm, problem, state)
    leaves, structure = jax.tree.flatten(state)
    return query, jax.tree.unflatten(structure, [changes.get(index, leaf) for index, leaf in enumerate(leaves)])


@jax.jit
def _ask_for_changes(algorithm: Algorithm, problem: Problem, state: State) -> tuple[Query, dict[int, Array]]:
    """Asking leaves most of a state alone, and a call from Python pays for each array that it returns."""
    query, after = _next_query(algorithm, problem, state)
    pairs = enumerate(zip(jax.tree.leaves(state), jax.tree.leaves(after), strict=True))
    return query, {index: new for index, (old, new) in pairs if new is not old}


def _next_query(algorithm: Algorithm, problem: Problem, state: State) -> tuple[Query, State]:
    """`ask`, for use inside a jitted function."""
    program = _flatten(algorithm, problem)
    moves = np.array(list(program.moves), np.int32)
    state = lax.while_loop(
        lambda state: (state.cursor.instruction == moves).any() & ~state.done,
        lambda state: _fall_through(program.moves, state),
        state,
    )
    state, key = state.next_key()
    widest = max(_lanes(problem, program, state).values())

    def opener(tick: Tick) -> Callable[[], tuple[Any, Array, Array]]:
        def branch() -> tuple[Any, Array, Array]:
            request, values, live = open_tick(problem, tick, state, key)
            return _pad(request.points, widest), _pad(values, widest), jnp.pad(live, (0, widest - len(live)))

        return branch

    at = state.cursor.instruction
    points, values, live = _switch(at, {number: opener(tick) for number, (tick, _) in program.ticks.items()})
    answers = np.array(
        [number for number, (tick, _) in program.ticks.items() if isinstance(tick, AnswerTick)], np.int32
    )
    seed = jax.random.key_data(key)
    return Query(live, state.cursor.told, values, points, seed, at, (at == answers).any(), problem.layout), state


def _complete(problem: Problem, got: Evaluation, lanes: int) -> Evaluation:
    """Derivatives that did not come are NaN, which memes take as useless."""
    task = problem.task
    size = problem.domain.size
    gradient = got.gradient
    jacobian = got.jacobian
    if task.gradients and gradient is None:
        gradient = jnp.full((lanes, size), jnp.nan, float)
    if task.jacobians and jacobian is None:
        jacobian = jnp.full((lanes, task.residuals, size), jnp.nan, float)
    return Evaluation(got.outcome, gradient, jacobian)


@jax.jit
def evaluate(algorithm: Algorithm, problem: Problem, query: Query) -> Evaluation:
    """Run the problem's JAX objective on a query, with whichever derivatives it is for. Pass the result to `tell`.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> algorithm = mj.DE(20)
        >>> state = mj.init(algorithm, problem, 0)
        >>> query, state = mj.ask(algorithm, problem, state)
        >>> mj.evaluate(algorithm, problem, query).outcome.value.shape
        (20,)
    """

    def evaluator(needs: Needs) -> Callable[[], Evaluation]:
        key = random.from_words(query.seed)
        return lambda: _complete(problem, evaluate_tick(problem, query.values, key, needs), len(query.live))

    ticks = _flatten(algorithm, problem).ticks
    by_need = {tick.needs: evaluator(tick.needs) for tick, _ in ticks.values()}
    return _switch(query.instruction, {number: by_need[tick.needs] for number, (tick, _) in ticks.items()})


def _tell_in_turn(algorithm: Algorithm, problem: Problem, state: State, query: Query, got: Evaluation) -> State:
    """`tell`, for a query that is known to be current. One that names no tick is ignored."""
    program = _flatten(algorithm, problem)
    key = random.from_words(query.seed)
    complete = _complete(problem, got, len(query.live))

    def closer(tick: Tick, after: int) -> Callable[[State], State]:
        def close(state: State) -> State:
            # Asking again with the same key recovers the memo, which differs in shape from tick to tick.
            request, _, affordable = open_tick(problem, tick, state, key)
            points, values, live, own = take((query.points, query.values, query.live, complete), slice(len(affordable)))
            told = close_tick(problem, tick, state, key, request.replace(points=points), values, live & affordable, own)
            if got.gradient is None and got.jacobian is None:
                told = told.replace(ledger=told.ledger.replace(gradients=state.ledger.gradients))
            # Negative for now, so that a tick which comes straight after is not closed as well.
            return _jump(told, ~after)

        return close

    told = _fall_through(
        {number: closer(*entry) for number, entry in program.ticks.items()}, _jump(state, query.instruction)
    )
    told = _jump(told, jnp.where(told.cursor.instruction < 0, ~told.cursor.instruction, state.cursor.instruction))
    return told.replace(cursor=told.cursor.replace(told=told.cursor.told + 1))


def tell_out_of_turn(
    algorithm: Algorithm, problem: Problem, state: State, points: Array, values: Array, live: Array, got: Evaluation
) -> State:
    """Count results that no open tick is waiting for, and show them to the algorithm."""
    ledger, reply = state.ledger.record(problem, values, state.ledger.affordable(live, len(live)), got, "value")
    search = algorithm.observe(problem.task, state.search, points, reply)
    # The search has changed, so whatever else is open is late too.
    return state.replace(ledger=ledger, search=search, cursor=state.cursor.replace(told=state.cursor.told + 1))


@jax.jit
def _tell(algorithm: Algorithm, problem: Problem, state: State, query: Query, results: object) -> State:
    got = (
        results
        if isinstance(results, Evaluation)
        else Evaluation(results if isinstance(results, Outcome) else Outcome(results))
    )
    value = jnp.asarray(got.outcome.value)
    if value.shape != query.live.shape:
        raise ValueError(f"tell needs one value for each of the {len(query.live)} rows, not shape {value.shape}")
    got = got.replace(outcome=jax.vmap(standardise)(got.outcome.replace(value=value)))
    if problem.signature[0] != jax.tree.structure(got.outcome):
        raise ValueError(
            f"tell got outcomes unlike the problem's, which are {problem.outputs}; see Problem's `returns`"
        )

    def late() -> State:
        return tell_out_of_turn(algorithm, problem, state, query.points, query.values, query.live, got)

    current = (query.id == state.cursor.told) & ~state.done
    return lax.cond(current, lambda: _tell_in_turn(algorithm, problem, state, query, got), late)


def tell(algorithm: Algorithm, problem: Problem, state: State, query: Query, results: object) -> State:
    """Hear the results of a query.

    Several queries may be open. The first to come back moves the search on; a later one is counted, and its points
    join the population as migrants do.

    Args:
        results: One value for each row of `query.x`, an `Outcome` of such rows, or what `evaluate` gave.
            Rows that are not live are ignored.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> algorithm = mj.DE(20)
        >>> state = mj.init(algorithm, problem, 0)
        >>> query, state = mj.ask(algorithm, problem, state)
        >>> state = mj.tell(algorithm, problem, state, query, (query.x**2).sum(axis=1))
        >>> int(state.evaluations)
        20
    """
    if isinstance(results, Outcome):
        results = jax.tree.map(unmasked, results.replace(value=real_numbers("values", results.value)))
    elif type(results) is not np.ndarray and not isinstance(results, jax.Array | Evaluation):
        results = real_numbers("values", results)
    return _tell(algorithm, problem, state, query, results)
