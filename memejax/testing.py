"""Checks of your own algorithm, meme or space against its contract. Each raises `ContractError` with what to change."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import driver, random
from memejax.core.algorithm import Algorithm, init_state
from memejax.core.count import UNLIMITED, Count
from memejax.core.ledger import Ledger
from memejax.core.outcome import Outcome, worst
from memejax.core.plan import Loop, Needs, Plan, Reply, Tick, ticks_of
from memejax.core.problem import Problem
from memejax.core.pytree import rows
from memejax.memetic.meme import Feedback, Meme
from memejax.spaces.space import Space
from memejax.storage.states import named_leaves

__all__ = ["ContractError", "check_algorithm", "check_meme", "check_space"]

_BOUNDS = [(-1.0, 4.0), (0.0, 20.0), (-3.0, 1.5)]
_GENERATIONS = 30
_TICKS = 60
_SAMPLES = 32
_LARGEST_WHOLE = 2**24


class ContractError(AssertionError):
    """A part breaks the contract that the rest of the library relies on.

    Example:
        >>> import memejax as mj
        >>> try:
        ...     mj.testing.check_algorithm(mj.Algorithm())
        ... except mj.testing.ContractError as error:
        ...     print(error)
        `init` needs a method that is not defined. Define it
    """


def _require(holds: object, advice: str) -> None:
    if not holds:
        raise ContractError(advice)


def _bowl(x: Array) -> Outcome:
    """It fails on a part of the box, and has residuals for those that want them."""
    return Outcome(jnp.where(x[0] < -0.5, jnp.nan, jnp.sum((x - 1) ** 2)), residuals=x - 1)


def _called[Result](name: str, function: Callable[..., Result], *arguments: object) -> Result:
    """Its result, or advice on the usual ways in which code fails under `jit`."""
    try:
        return function(*arguments)
    except (
        jax.errors.ConcretizationTypeError,
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
    ) as error:
        raise ContractError(
            f"`{name}` uses a traced number in plain Python or NumPy. Use jnp.where or mj.select in place of `if`, and "
            "mark any setting that is a size with mj.static()"
        ) from error
    except NotImplementedError as error:
        raise ContractError(f"`{name}` needs a method that is not defined. Define it") from error


def _require_same_form(name: str, before: object, after: object) -> None:
    _require(
        len({jax.tree.structure(before), jax.tree.structure(after)}) == 1,
        f"`{name}` returned a {type(after).__name__} with another structure than the {type(before).__name__} that it "
        "was given. Return the whole state, as `state.replace(...)` does",
    )
    for (path, old), new in zip(named_leaves(before).items(), jax.tree.leaves(after), strict=True):
        forms = [f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}" for leaf in (old, new)]
        _require(
            forms[0] == forms[1],
            f"`{name}` changed state{path} from {forms[0]} to {forms[1]}. It must keep those that `init` gave it",
        )


def _require_finite(name: str, state: object) -> None:
    for path, leaf in named_leaves(state).items():
        _require(
            np.isfinite(np.asarray(leaf)).all(),
            f"state{path} is not finite after `{name}`. A failed point has the largest float as its value, and NaN "
            "derivatives, so keep those out of sums with jnp.where",
        )


def _reply(problem: Problem, points: Array, live: Array, key: Array, needs: Needs) -> Reply:
    values = problem.domain.decode(points)
    ledger = Ledger.open(problem, values[0], Count.of(UNLIMITED), jnp.zeros(()))
    return ledger.record(problem, values, live, problem.evaluate(values, key, needs), needs)[1]


def _run_once(problem: Problem, plan: Plan, state: object, key: Array) -> tuple[object, Array]:
    """Each step of a plan once. It gives the state, and whether all points that were asked for were in the bounds."""
    domain = problem.domain
    is_inside = jnp.bool(True)
    for step in plan:
        if isinstance(step, Loop):
            # Only the shapes matter here, since the body is not due.
            after = jax.eval_shape(lambda state, body=step.body: _run_once(problem, body, state, key)[0], state)
            _require_same_form("a loop of the plan", state, after)
        elif isinstance(step, Tick):
            request = _called("ask", step.ask, state, key)
            points = getattr(request, "points", None)
            _require(points is not None, "`ask` must return an mj.Request")
            shape = jnp.shape(request.points)
            _require(
                len(shape) == 2 and shape[1] == domain.size,
                f"`ask` gave points of shape {shape}. Give [points, {domain.size}]",
            )
            is_inside &= (request.points == domain.clip(request.points)).all()
            reply = _reply(problem, request.points, request.mask, key, step.needs)
            after = _called("tell", step.tell, state, request, reply, key)
            _require_same_form("tell", state, after)
            state = after
        else:
            after = _called("an update of the plan", step.apply, state, key)
            _require_same_form("an update of the plan", state, after)
            state = after
    return state, is_inside


def _check_methods(algorithm: Algorithm, problem: Problem) -> None:
    """It runs under a trace."""
    task = problem.task
    key = jax.random.key(0)
    state = _called("init", init_state, algorithm, task, key, task.domain.sample(key, 1)[0])
    plan = _called("plan", algorithm.plan, task)
    _require(ticks_of(plan), "`plan` has no tick. Every generation must ask for at least one point")
    _run_once(problem, plan, state, key)
    _require(
        hasattr(state, "population") or type(algorithm).summary is not Algorithm.summary,
        "the state has no `population`. Keep an mj.Population there, or define `summary`, `observe` and `rescore`",
    )
    summary = _called("summary", algorithm.summary, task, state)
    population = summary.population
    count = rows(population)
    _require(
        population.points.shape == (count, task.domain.size) and population.score.value.shape == (count,),
        f"the summary's population must have points of shape [rows, {task.domain.size}], and a score for each row",
    )
    for name in ("recommendation", "optimum"):
        _require(
            getattr(summary, name).points.shape == (task.domain.size,),
            f"the summary's {name} must be one row of a population",
        )
    _require(summary.converged.shape == (), "the summary's `converged` must be one truth value")
    reply = Reply(population.score, jnp.ones(count, bool))
    for slots in (None, jnp.arange(count, dtype=jnp.int32)):
        _require_same_form(
            "observe", state, _called("observe", algorithm.observe, task, state, population.points, reply, slots)
        )
    _require_same_form("rescore", state, _called("rescore", algorithm.rescore, task, state, population.score))


def check_algorithm(algorithm: Algorithm, problem: Problem | None = None, trace_only: bool = False) -> None:
    """Check the shapes of all that an algorithm returns, and then run it for some generations.

    Args:
        problem: What to try it on. By default it is a bowl in three variables, which fails on a part of its box.
        trace_only: Check only the shapes, which compiles nothing.

    Example:
        >>> import memejax as mj
        >>> mj.testing.check_algorithm(mj.DE())
    """
    problem = Problem(_bowl, _BOUNDS) if problem is None else problem
    jax.eval_shape(_check_methods, algorithm, problem)
    if trace_only:
        return
    start = driver.init(algorithm, problem, 0)
    state, history = driver.run(algorithm, problem, start, _GENERATIONS)
    _require(
        np.diff(history.evaluations, prepend=0).all(),
        "a generation evaluated nothing. At least one lane of a request must be live",
    )
    _require_finite(f"{_GENERATIONS} generations", state.search)

    @jax.jit
    def stays_inside(search: object) -> Array:
        return _run_once(problem, algorithm.plan(problem.task), search, jax.random.key(1))[1]

    _require(
        stays_inside(start.search) and stays_inside(state.search),
        "`ask` gave points outside the bounds. Pass them through `task.domain.clip`",
    )


def check_meme(meme: Meme, problem: Problem | None = None) -> None:
    """Run one local search, with a `resume` halfway, and check the meme's rules at every tick.

    Args:
        problem: What to try it on. By default it is a bowl in three variables, which fails on a part of its box.

    Example:
        >>> import memejax as mj
        >>> mj.testing.check_meme(mj.memes.SolisWets())
    """
    problem = Problem(_bowl, _BOUNDS) if problem is None else problem
    task = problem.task
    domain = task.domain
    _require(meme.applies(task), "the meme does not apply to this problem. Pass a `problem` that it applies to")
    needs = meme.needs(task)
    width = meme.width(task)

    @jax.jit
    def tick(meme: Meme, state: object, key: Array) -> tuple[object, Array, Array, Array]:
        points, live = _called("propose", meme.propose, task, state, key)
        _require(
            jnp.shape(points) == (width, domain.size) and jnp.shape(live) == (width,),
            f"`propose` must give points of shape [{width}, {domain.size}] and a mask of shape [{width}], as `width` "
            f"says, but it gave {jnp.shape(points)} and {jnp.shape(live)}",
        )
        reply = _reply(problem, points, live, key, needs)
        feedback = Feedback.of(reply.score.value, reply, needs)
        after = _called("hear", meme.hear, task, state, points, feedback)
        _require_same_form("hear", state, after)
        return after, points, live, feedback.value

    best = domain.sample(jax.random.key(0), 1)[0]
    best_value = worst()
    radius = jnp.asarray(1.0)
    state = _called("init", jax.jit(type(meme).init), meme, task, best, radius)
    _require(
        hasattr(state, "done") and jnp.shape(state.done) == (),
        "the state needs a field `done`, which is one truth value",
    )
    opener = "init"
    for count, key in enumerate(random.split(jax.random.key(1), _TICKS)):
        if count == _TICKS // 2 or state.done:
            resumed = _called("resume", jax.jit(type(meme).resume), meme, task, state, best, radius)
            _require_same_form("resume", state, resumed)
            state = resumed
            opener = "resume"
        state, points, live, values = tick(meme, state, key)
        _require(
            not opener or (live[0] and (points[0] == best).all()),
            f"after `{opener}`, the first row proposed must be the point itself, and live, to learn its value",
        )
        opener = ""
        _require(live.any(), "`propose` gave no live row. At least one must be")
        _require(
            (points == domain.clip(points)).all(), "`propose` gave a point outside the bounds. Use `task.domain.clip`"
        )
        _require_finite("hear", state)
        if values.min() < best_value:
            best = points[values.argmin()]
            best_value = float(values.min())


def check_space(space: Space, is_valid: Callable[..., object] | None = None) -> None:
    """Check that sampling, mutation and crossover give points of one form, which survive being stored as floats.

    Args:
        is_valid: Says of one point, in NumPy, whether it belongs to the space. Every point that is made must.

    Example:
        >>> import memejax as mj
        >>> mj.testing.check_space(mj.Programs(2), is_valid=lambda program: program.size <= 32)
    """
    _require(isinstance(space, Space), "a space must be a subclass of mj.Space")
    _require(type(space).__hash__ is not None, "a space must be hashable. Make it a frozen dataclass")
    keys = random.split(jax.random.key(0), _SAMPLES)
    sample = jax.jit(lambda key: space.sample(key, _SAMPLES))
    points = _called("sample", sample, keys[0])
    _require(
        all(jnp.shape(leaf)[:1] == (_SAMPLES,) for leaf in jax.tree.leaves(points)),
        "`sample(key, count)` must give `count` points, along the first axis of each array",
    )
    mates = sample(keys[1])
    made = {
        "sample": points,
        "mutate": _called("mutate", jax.jit(jax.vmap(space.mutate)), keys, points),
        "cross": _called("cross", jax.jit(jax.vmap(space.cross)), keys, points, mates),
    }
    flat = {}
    for name, batch in made.items():
        shapes = [[jnp.shape(leaf) for leaf in jax.tree.leaves(each)] for each in (points, batch)]
        _require(shapes[0] == shapes[1], f"`{name}` must give one point, with the shapes of one of `sample`'s")
        flat[name] = np.asarray(jax.vmap(space.ravel)(batch))
        _require(np.isfinite(flat[name]).all(), f"`{name}` gave a number that is not finite")
        restored = space.unravel(flat[name].astype(np.float32))
        for old, new in zip(jax.tree.leaves(batch), jax.tree.leaves(restored), strict=True):
            is_whole = not jnp.issubdtype(new.dtype, jnp.floating)
            _require(
                np.array_equal(old, new) if is_whole else np.allclose(old, new, rtol=1e-6, atol=0),
                f"a point from `{name}` changes when it is stored as floats. Give it the dtypes of `sample`'s, and "
                f"keep whole numbers below {_LARGEST_WHOLE:,}",
            )
        for values in flat[name] if is_valid else ():
            point = space.unravel(values)
            _require(is_valid is None or is_valid(point), f"`{name}` gave {point}, which is not a valid point")
    _require((flat["sample"] != flat["sample"][:1]).any(), "`sample` gave the same point every time. Draw with the key")
    _require((flat["mutate"] != flat["sample"]).any(), "`mutate` never changed a point. Return the changed copy")
    distances = _called("distance", jax.jit(jax.vmap(space.distance)), points, points)
    _require(
        distances.shape == (_SAMPLES,) and not distances.any(),
        "`distance` must be one number, which is 0 from a point to itself",
    )
