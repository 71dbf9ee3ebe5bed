"""`init`, `step` and `run`: the one place where an algorithm meets the objective."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from memejax.core import random
from memejax.core.algorithm import Algorithm, init_at_random, init_state
from memejax.core.archive import Best
from memejax.core.arguments import Seed
from memejax.core.checks import is_traced, require_instance, require_range, require_size
from memejax.core.compiled import compiled_for
from memejax.core.count import UNLIMITED, Count
from memejax.core.export import Export, Learned, export_of, filled_from
from memejax.core.ledger import Ledger
from memejax.core.mesh import on_every_device
from memejax.core.plan import MAX_LOOP_DEPTH, Loop, Needs, Plan, Reply, Request, Tick, Update, focus_on, ticks_of
from memejax.core.problem import Evaluation, Problem
from memejax.core.pytree import Struct, learned, repeat, rows
from memejax.spaces.space import Values


class Cursor(Struct):
    """Where `ask` and `tell` stand in the plan: the instruction, each open loop's passes, and the ticks told."""

    instruction: Array
    passes: Array
    told: Array

    @classmethod
    def start(cls) -> "Cursor":
        return cls(instruction=jnp.int32(0), passes=jnp.zeros(MAX_LOOP_DEPTH, jnp.int32), told=jnp.int32(0))


class State(Struct):
    """Everything about a run. `search` is the algorithm's own state.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> algorithm = mj.DE(20)
        >>> state = mj.init(algorithm, problem, 0)
        >>> state.best.x.shape, int(state.generation)
        ((3,), 0)
    """

    search: Any = learned("search")
    ledger: Ledger = learned("")
    generation: Array = learned("generation")
    seed: Array = learned("seed")
    cursor: Cursor

    @property
    def best(self) -> Best:
        return self.ledger.archive

    @property
    def evaluations(self) -> Count:
        return self.ledger.evaluations

    @property
    def gradient_evaluations(self) -> Count:
        return self.ledger.gradients

    @property
    def done(self) -> Array:
        """Whether the budget is spent or the target reached. Nothing is counted after that."""
        return self.ledger.done

    def next_key(self) -> tuple["State", Array]:
        words = random.bits(random.from_words(self.seed), (2, 2))
        return self.replace(seed=words[0]), random.from_words(words[1])


class Info(Struct):
    """The report of a generation. A history is the same, with one row for each generation.

    Attributes:
        best: The best value so far, with the user's sign.
        evaluations: How many were spent so far.
        details: The algorithm's own figures, such as the evaluations that each meme got.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> algorithm = mj.DE(20)
        >>> state = mj.init(algorithm, problem, 0)
        >>> state, info = mj.step(algorithm, problem, state)
        >>> int(info.evaluations)
        20
    """

    best: Any
    evaluations: Any
    details: dict[str, Any]


class StartTick(Tick):
    """Evaluates `x0`, whose values are used as given rather than decoded."""


class AnswerTick(Tick):
    """Measures the recommendation of a noisy search."""


def init(
    algorithm: Algorithm,
    problem: Problem,
    key: Seed,
    max_evals: ArrayLike | None = None,
    target: Any = None,
    learned: Mapping[str, Values] | None = None,
) -> State:
    """The state before the first generation. Nothing is evaluated.

    Args:
        key: A JAX key, a whole number as a seed, or a NumPy generator to draw one from.
        max_evals: The most evaluations that will ever be counted.
        target: A value at which the run is done.
        learned: What `export` gave of a search with the same shapes, to go on from. The counts start at 0.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> state = mj.init(mj.CMAES(), problem, key=0, max_evals=1000)
        >>> int(state.evaluations), bool(state.done)
        (0, False)
    """
    require_instance("algorithm", algorithm, Algorithm, "mj.CMAES()")
    require_instance("problem", problem, Problem, "mj.Problem(fun, bounds)")
    require_range("max_evals", max_evals, 1)
    require_range("target", target, -math.inf)
    state = compiled_for(algorithm, problem).jit(first_state)(
        algorithm, problem, *as_arrays(problem, key, max_evals, target)
    )
    if learned is None:
        return state
    search = jax.tree.map(jnp.asarray, filled_from(learned, state.search, problem.units))
    return state.replace(search=on_every_device(problem.mesh, search))


def as_arrays(problem: Problem, key: Seed, max_evals: ArrayLike | None, target: Any) -> tuple[Any, Count, Any]:
    """The key, the budget and the target, as `first_state` takes them."""
    if isinstance(key, np.random.Generator):
        key = key.integers(2**32, size=2, dtype=np.uint32)
    elif isinstance(key, int | np.integer):
        key = np.random.SeedSequence(int(key) % 2**128).generate_state(2)
    if target is None:
        target = -problem.sign * math.inf
    if not is_traced(target):
        target = np.asarray(problem.rounded(float(target)), jnp.result_type(float))
    return key, Count.of(UNLIMITED if max_evals is None else max_evals), target


def export(problem: Problem, state: State) -> Export:
    """What a search has learned, as arrays under names that stay the same in later releases.

    Points and widths are in the user's units, with a point flattened along the last axis, and values have the user's
    sign. `init` can start from it.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(lambda x: ((x - 30) ** 2).sum(), [(0, 100)] * 2)
        >>> state, _ = mj.run(mj.CMAES(), problem, mj.init(mj.CMAES(), problem, 0), generations=80)
        >>> learned = mj.export(problem, state)
        >>> learned["mean"].round().tolist()
        [30.0, 30.0]
        >>> later = mj.init(mj.CMAES(), problem, 1, learned=learned)
    """
    if isinstance(state.search, Learned):
        raise ValueError("this state was stored by another release; take a step first, or load it with `like`")
    return export_of(state.search, problem.units)


def revived(algorithm: Algorithm, problem: Problem, state: State) -> State:
    """The state as it is, unless only what its search had learned could be loaded. Then the search starts from that."""
    if not isinstance(state.search, Learned):
        return state
    state, key = state.next_key()
    search = filled_from(state.search.arrays, _firm(init_at_random(algorithm, problem.task, key)))
    return state.replace(search=_firm(search))


def first_state(algorithm: Algorithm, problem: Problem, key: Array, budget: Count, target: Array) -> State:
    """`init`, for use inside a jitted function."""
    if not jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = _typed_key(key)
    start_key, search_key, run_key = random.split(key, 3)
    domain = problem.domain
    start = domain.sample(start_key, 1)[0] if problem.start is None else domain.encode(problem.start)
    ledger = Ledger.open(problem, domain.decode(start) if problem.start is None else problem.start, budget, target)
    search = _firm(init_state(algorithm, problem.task, search_key, start))
    seed = random.bits(run_key, (2,))
    state = State(search=search, ledger=ledger, generation=jnp.int32(0), seed=seed, cursor=Cursor.start())
    return on_every_device(problem.mesh, state)


def _typed_key(raw: Array) -> Array:
    """The key that a seed, or the words of an old-style key, stand for."""
    if raw.shape == ():
        return jax.random.key(raw)
    return jax.random.wrap_key_data(raw, impl="rbg") if raw.shape == (4,) else random.from_words(raw)


def _firm[Tree](tree: Tree) -> Tree:
    """Arrays without weak types, which would change in the first step and so compile it twice."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)


def restart(algorithm: Algorithm, problem: Problem, state: State, from_x0: bool = False) -> State:
    """A fresh search from a random point, or from any `x0`, with the same books. The algorithm may be another one."""
    return compiled_for(algorithm, problem).jit(restarted, from_x0)(algorithm, problem, state)


def restarted(from_x0: bool, algorithm: Algorithm, problem: Problem, state: State) -> State:
    """`restart`, for use inside a jitted function."""
    state, key = state.next_key()
    if from_x0 and problem.start is not None:
        search = init_state(algorithm, problem.task, key, problem.domain.encode(problem.start))
    else:
        search = init_at_random(algorithm, problem.task, key)
    return on_every_device(problem.mesh, rewound(state.replace(search=_firm(search))))


def rewound(state: State) -> State:
    return state.replace(cursor=jax.tree.map(jnp.zeros_like, state.cursor).replace(told=state.cursor.told + 1))


def generation_plan(algorithm: Algorithm, problem: Problem) -> Plan:
    """The algorithm's plan over the whole `State`, between the driver's own ticks."""
    task = problem.task
    plan = focus_on("search", algorithm.plan(task))
    if (start := problem.start) is not None:

        def ask_start(state: State, key: Array) -> Request:
            return Request(repeat(problem.domain.encode(start), 1))

        def tell_start(state: State, request: Request, reply: Reply, key: Array) -> State:
            return state.replace(search=algorithm.observe(task, state.search, request.points, reply))

        first = StartTick(ask_start, tell_start)
        plan = (Loop(lambda state: state.generation == 0, (first,)), *plan)
    if problem.noisy:

        def ask_answer(state: State, key: Array) -> Request:
            summary = algorithm.summary(task, state.search)
            copies = min(max(rows(summary.population) // 8, 1), 32)
            return Request(repeat(summary.recommendation.points, copies))

        plan = (*plan, AnswerTick(ask_answer, lambda state, request, reply, key: state))
    return (*plan, Update(lambda state, key: state.replace(generation=state.generation + 1)))


def open_tick(problem: Problem, tick: Tick, state: State, key: Array) -> tuple[Request, Any, Array]:
    """The first half of a tick: the request, its flat values, and the lanes that the budget allows."""
    request = tick.ask(state, random.split(key, 3)[0])
    values: Any = repeat(problem.start, 1) if isinstance(tick, StartTick) else problem.domain.decode(request.points)
    heard = state.ledger.affordable(request.live, rows(request.points))
    return request, values if request.live is None else problem.domain.idled(values, heard), heard


def close_tick(
    problem: Problem,
    tick: Tick,
    state: State,
    key: Array,
    request: Request,
    values: Array,
    heard: Array,
    got: Evaluation,
) -> State:
    """The second half: enter what came back in the books, and tell the algorithm."""
    ledger, reply = state.ledger.record(problem, values, heard, got, tick.needs, isinstance(tick, AnswerTick))
    return tick.tell(state.replace(ledger=ledger), request, reply, random.split(key, 3)[1])


def evaluate_tick(problem: Problem, values: Array, key: Array, needs: Needs) -> Evaluation:
    return problem.evaluate(values, random.split(key, 3)[2], needs)


def _execute(problem: Problem, plan: Plan, state: State, work: Array | None) -> tuple[State, Array | None]:
    for instruction in plan:
        if isinstance(instruction, Loop):
            state, work = _repeat(problem, instruction, state, work)
            continue
        state, key = state.next_key()
        if isinstance(instruction, Update):
            state = instruction.apply(state, key)
        else:
            request, values, heard = open_tick(problem, instruction, state, key)
            got = evaluate_tick(problem, values, key, instruction.needs)
            state = close_tick(problem, instruction, state, key, request, values, heard, got)
            work = None if work is None else work - np.array([1, len(heard)], np.int32)
    return state, work


def continues(loop: Loop, state: State, passes: Array) -> Array:
    return (passes < loop.most) & ~state.done & loop.condition(state)


def has_work_left(work: Array | None) -> Array | bool:
    return True if work is None else (work[0] > 0) & (work[1] > 0)


def _repeat(problem: Problem, loop: Loop, state: State, work: Array | None) -> tuple[State, Array | None]:
    if work is not None and not ticks_of(loop.body):
        return _repeat(problem, loop, state, None)[0], work

    def goes_on(carry: tuple[State, Array | None, Array]) -> Array:
        state, work, passes = carry
        return continues(loop, state, passes) & has_work_left(work)

    def one_pass(carry: tuple[State, Array | None, Array]) -> tuple[State, Array | None, Array]:
        state, work, passes = carry
        return *_execute(problem, loop.body, state, work), passes + 1

    return lax.while_loop(goes_on, one_pass, (state, work, jnp.int32(0)))[:2]


def advance(
    algorithm: Algorithm, problem: Problem, state: State, work: Array | None = None
) -> tuple[State, Array | None]:
    """One generation, for use inside a jitted function, and what is left of `work`.

    Args:
        work: The ticks, and the lanes in them, that it may take. Once either is used up its loops end early, which is
            how a generation is kept within a time limit.
    """
    state, work = _execute(problem, generation_plan(algorithm, problem), state, work)
    return on_every_device(problem.mesh, rewound(state)), work


def _step(algorithm: Algorithm, problem: Problem, state: State) -> tuple[State, Info]:
    state, _ = advance(algorithm, problem, state)
    details = on_every_device(problem.mesh, algorithm.summary(problem.task, state.search).details)
    return state, Info(state.best.value, state.evaluations, details)


@jax.jit
def step(algorithm: Algorithm, problem: Problem, state: State) -> tuple[State, Info]:
    """One whole generation, jitted. The old state stays usable.

    Args:
        algorithm: The one that the state was made for, and `problem` likewise.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> algorithm = mj.DE(20)
        >>> state = mj.init(algorithm, problem, 0)
        >>> state, info = mj.step(algorithm, problem, state)
        >>> int(state.generation)
        1
    """
    return _step(algorithm, problem, revived(algorithm, problem, state))


@jax.jit(static_argnames="generations")
def run(algorithm: Algorithm, problem: Problem, state: State, generations: int = 100) -> tuple[State, Info]:
    """`generations` steps under one `scan`. The history has a row for each.

    Args:
        algorithm: The one that the state was made for, and `problem` likewise.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> algorithm = mj.DE(20)
        >>> state = mj.init(algorithm, problem, 0)
        >>> state, history = mj.run(algorithm, problem, state, generations=10)
        >>> history.best.shape
        (10,)
    """
    require_size("generations", generations, 0)
    state = revived(algorithm, problem, state)
    return lax.scan(lambda state, _: _step(algorithm, problem, state), state, length=generations)
