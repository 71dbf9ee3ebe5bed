"""A plan cut into pieces at its loops and its evaluations. Each is compiled by itself, and without the objective."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.core import driver, random
from memejax.core.algorithm import Algorithm
from memejax.core.ask_tell import tell_out_of_turn
from memejax.core.count import Count
from memejax.core.driver import State
from memejax.core.packing import Packed, Packing, Parcel, updated
from memejax.core.plan import Instruction, Loop, Needs, Request, Tick, Update, instructions_of, ticks_of
from memejax.core.problem import Evaluation, Problem
from memejax.frontends.runner import Stretch

# How a piece closes the tick that it begins at: with its results, or without, since they are observed instead. A
# "hurried" one is told, and then goes on as far as it can, which saves calls but compiles some steps a second time.
type Closing = Literal["told", "hurried", "skipped"] | None


# A query is small and is read by the host, so it is best in one array.
_MAX_PACKED_IN_QUERY = 2**14


class Piece(NamedTuple):
    """Steps that always run together, and the tests that say where to go from there. All are instructions' numbers.

    Attributes:
        tick: The one that it begins by closing, if any.
        leads_to: The instruction after its last step.
        tests: Every loop that may be tested before the next piece.
        asks: A tick that it opens too, in case that comes next.
    """

    tick: int | None
    closing: Closing
    updates: tuple[int, ...]
    ends_generation: bool
    leads_to: int
    tests: tuple[int, ...]
    asks: int | None


class Packings(NamedTuple):
    """Those of `(algorithm, problem)` and of the state."""

    settings: Packing
    state: Packing


class OpenTick(NamedTuple):
    """What was asked for: the flat values, the lanes that count, and what the tick needs to be told and evaluated."""

    values: Array
    live: Array
    request: Request
    seed: Array


def piece_at(instructions: list[Instruction], at: int, closing: Closing) -> Piece:
    """The piece that begins at an instruction. One that is told a tick's results holds no more than that."""
    tick = None if closing is None else at
    last = tick
    at = at if closing is None else instructions[at].after
    updates = []
    ends_generation = False
    while closing != "told" and not ends_generation and isinstance(instructions[at].step, Update):
        updates.append(at)
        ends_generation = at == len(instructions) - 1
        last = at
        at = instructions[at].after
    is_return = last is not None and at < last and not ends_generation
    tests = _tests_from(instructions, at, is_return)
    asks = tick if closing == "hurried" and tick is not None and _comes_back(instructions, at, tick) else None
    return Piece(
        tick=tick,
        closing=closing,
        updates=tuple(updates),
        ends_generation=ends_generation,
        leads_to=at,
        tests=tuple(sorted(tests)),
        asks=asks,
    )


def _comes_back(instructions: list[Instruction], at: int, tick: int) -> bool:
    """Whether the tick is the next step from here, or is once a loop's test has gone one way or the other."""
    step, after, body, _ = instructions[at]
    return at == tick or (isinstance(step, Loop) and (after == tick or (body == tick and step.most > 1)))


def _tests_from(instructions: list[Instruction], at: int, is_return: bool) -> set[int]:
    """The loops that can be reached through tests alone. One that is come back to after its only pass needs none."""
    tests = set()
    seen = set()
    waiting = [(at, is_return)]
    while waiting:
        at, is_return = visit = waiting.pop()
        step, after, body, _ = instructions[at]
        if isinstance(step, Loop) and visit not in seen:
            seen.add(visit)
            waiting.append((after, after < at))
            if not is_return or step.most > 1:
                tests.add(at)
                waiting.append((body, False))
    return tests


def likely_pieces(instructions: list[Instruction], at: int, closing: Closing) -> Iterator[tuple[int, Closing]]:
    """Where the next pieces are likely to begin, as far as the algorithm's next tick, since that may end the run."""
    # Once a member's loop is over, the generation's end is more likely than another member's turn.
    enters_loops = True
    tested = set()
    while True:
        step = instructions[at].step
        own_closing = closing if isinstance(step, Tick) else None
        yield at, own_closing
        piece = piece_at(instructions, at, own_closing)
        if piece.ends_generation or type(step) is Tick:
            return
        if isinstance(step, Update) and piece.leads_to < at:
            enters_loops = False
        at = piece.leads_to
        while isinstance(loop := instructions[at].step, Loop):
            enters = enters_loops and at not in tested and ticks_of(loop.body)
            tested.add(at)
            at = instructions[at].body if enters else instructions[at].after


def usual_pieces(instructions: list[Instruction], closing: Closing) -> Iterator[tuple[int, Closing]]:
    """Where each piece begins that is not in a rare loop. Those that no loop guards come first."""
    # The first instruction has a piece even if it is a loop, since its test must be computed.
    yield 0, closing if isinstance(instructions[0].step, Tick) else None
    bodies = [0]
    seen = set()
    while bodies:
        at = bodies.pop()
        while at not in seen:
            seen.add(at)
            step, after, body, _ = instructions[at]
            if isinstance(step, Loop):
                bodies += [] if step.is_rare else [body]
                at = after
            else:
                own_closing = closing if isinstance(step, Tick) else None
                yield at, own_closing
                at = piece_at(instructions, at, own_closing).leads_to


def results_like(problem: Problem, lanes: int, needs: Needs) -> tuple[jax.ShapeDtypeStruct, Evaluation]:
    """The shapes of a tick's results: which lanes were evaluated, and what came of them."""
    task = problem.task

    def floats(*shape: int) -> Array:
        return jax.ShapeDtypeStruct((lanes, *shape, task.domain.size), task.domain.lower.dtype)  # type: ignore[return-value]

    evaluation = Evaluation(
        jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((lanes, *leaf.shape), leaf.dtype), problem.outputs),
        gradient=floats() if needs == "gradient" and task.gradients else None,
        jacobian=floats(task.residuals) if needs == "jacobian" and task.jacobians else None,
    )
    return jax.ShapeDtypeStruct((lanes,), bool), evaluation


def with_layout(state: State, layout: object) -> State:
    return state.replace(ledger=state.ledger.replace(archive=state.best.replace(layout=layout)))


def _row(algorithm: Algorithm, problem: Problem, state: State) -> Parcel:
    """All in the vector, so that the host can stack many."""
    return Parcel.of(Stretch.row_of(algorithm, problem, state), max_size=math.inf)


def first_state(max_size: int, algorithm: Algorithm, problem: Problem, *arrays: Array | Count) -> tuple[Parcel, Parcel]:
    """The state without the user's names, packed with this `max_size`, and its row of history."""
    state = driver.first_state(algorithm, problem, *arrays)  # type: ignore[arg-type]
    return Parcel.of(with_layout(state, None), max_size), _row(algorithm, problem, state)


def restarted(
    max_size: int, from_x0: bool, algorithm: Algorithm, problem: Problem, state: State
) -> tuple[Parcel, Parcel]:
    state = driver.restarted(from_x0, algorithm, problem, state)
    return Parcel.of(state, max_size), _row(algorithm, problem, state)


def ask(packings: Packings, at: int, settings: Packed, packed: Packed) -> Parcel:
    """An `OpenTick`. The state stays as it is, so asking again gives the same."""
    algorithm, problem = packings.settings.read(settings)
    state, key = packings.state.read(packed).next_key()
    tick = instructions_of(driver.generation_plan(algorithm, problem))[at].step
    assert isinstance(tick, Tick)
    request, values, live = driver.open_tick(problem, tick, state, key)
    return Parcel.of(OpenTick(values, live, request, jax.random.key_data(key)), _MAX_PACKED_IN_QUERY)


def evaluate(needs: Needs, asked: Packing, structure: jax.tree_util.PyTreeDef, leaves: list, query: Packed) -> Packed:
    """The one piece that holds the objective. It takes the problem's bare leaves, so that a call walks no tree."""
    problem = structure.unflatten(leaves)
    opened = asked.read(query)
    got = driver.evaluate_tick(problem, opened.values, random.from_words(opened.seed), needs)
    return Packing(results_like(problem, len(opened.live), needs)).write((opened.live, got))


def run(
    packings: Packings,
    piece: Piece,
    settings: Packed,
    packed: Packed,
    query: Parcel | None,
    results: Packed | None,
) -> tuple[Array, dict[int, Array], Array, Parcel | None, Parcel | None]:
    """The state as `rewrite` gives it, a report for the host, any row of history, and any tick that it has opened.

    The report holds whether the run is done, the two halves of its count, whether it has converged, and the tests.
    """
    algorithm, problem = packings.settings.read(settings)
    steps: list = [each.step for each in instructions_of(driver.generation_plan(algorithm, problem))]
    state = before = packings.state.read(packed)
    if piece.tick is not None:
        state, key = state.next_key()
        if query is not None and results is not None:
            tick = steps[piece.tick]
            values, live, request, _ = query.packing.read(query.packed)
            heard, got = Packing(results_like(problem, len(live), tick.needs)).read(results)
            state = driver.close_tick(problem, tick, state, key, request, values, live & heard, got)
    for number in piece.updates:
        state = steps[number].apply(*state.next_key())
    row = Stretch.row_of(algorithm, problem, state) if piece.ends_generation else None
    converged = False if row is None else row.milestones.converged
    vector, changed = packings.state.rewrite(packed, before, state)
    # Read back, or the report's kernel would repeat all that led to the state.
    packed = lax.optimization_barrier(updated(packed, vector, changed))
    state = packings.state.read(packed)
    tests = [steps[number].condition(state) for number in piece.tests]
    figures = [state.done, state.evaluations.high, state.evaluations.low, converged, *tests]
    report = jnp.stack([jnp.asarray(figure, jnp.int32) for figure in figures])
    opened = None
    if (asks := piece.asks) is not None:
        # In a branch, it costs nothing when its loop ends, and is compiled just as it is by itself.
        is_in_loop = asks == piece.leads_to + 1 and isinstance(steps[piece.leads_to], Loop)
        is_wanted = tests[piece.tests.index(piece.leads_to)] if is_in_loop else ~state.done
        opened = lax.cond(is_wanted, lambda: ask(packings, asks, settings, packed), lambda: query)
    return vector, changed, report, None if row is None else Parcel.of(row, max_size=math.inf), opened


def observe(
    packings: Packings, settings: Packed, packed: Packed, values: Array, results: Packed
) -> tuple[Array, dict[int, Array]]:
    """Results that no tick is waiting for."""
    algorithm, problem = packings.settings.read(settings)
    before = packings.state.read(packed)
    heard, got = Packing(results_like(problem, len(values), "value")).read(results)
    state = tell_out_of_turn(algorithm, problem, before, problem.domain.encode(values), values, heard, got)
    return packings.state.rewrite(packed, before, state)
