"""A generation as data: ticks, updates and loops. The driver runs a plan on the device or from a Python loop.

An algorithm made of others builds its plan from theirs, with `focus` and `batched`.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.outcome import Outcome, Score
from memejax.core.pytree import Struct, learned, rows, select, with_entry

Needs = Literal["value", "gradient", "residuals", "jacobian"]

MAX_LOOP_DEPTH = 12


class Request(Struct):
    """A batch of points to evaluate, in coordinates.

    Attributes:
        points: One row for each lane. Idle lanes too hold points inside the bounds.
        live: Which lanes count. None means all.
        memo: Anything that `tell` needs from `ask`.

    Example:
        >>> import memejax as mj
        >>> import jax.numpy as jnp
        >>> mj.Request(jnp.zeros((2, 5))).mask.tolist()
        [True, True]
    """

    points: Array
    live: Array | None = None
    memo: Any = None

    @property
    def mask(self) -> Array:
        return jnp.ones(rows(self.points), bool) if self.live is None else self.live


class Reply(Struct):
    """The outcomes of a request. Lanes that were idle or over the budget are not `heard`, and have the worst score.

    Attributes:
        outcome: All that the objective returned, with a row for each lane. It is None where only scores are known, as
            for migrants and for a model's predictions.
        gradient: In coordinates, if the tick `needs` it. It may hold NaN. `jacobian` likewise.

    Example:
        >>> import memejax as mj
        >>> import jax.numpy as jnp
        >>> reply = mj.Reply(mj.Score(jnp.array([4.0, 1.0])), heard=jnp.array([True, True]))
        >>> reply.only(jnp.array([True, False])).cost.tolist()
        [1, 0]
    """

    score: Score
    heard: Array
    outcome: Outcome | None = None
    gradient: Array | None = None
    jacobian: Array | None = None

    @property
    def cost(self) -> Array:
        """The evaluations that each lane was charged."""
        return self.heard.astype(jnp.int32)

    @property
    def constraints(self) -> Array | None:
        return None if self.outcome is None else self.outcome.constraints

    @property
    def residuals(self) -> Array | None:
        return None if self.outcome is None else self.outcome.residuals

    def only(self, mask: Array) -> "Reply":
        """The same, with the lanes outside `mask` unheard."""
        nothing = Score.unheard(self.score.value.shape, self.score.violation is not None)
        return self.replace(score=select(mask, self.score, nothing), heard=self.heard & mask)


class Tick(NamedTuple):
    """One batched evaluation: `ask(state, key) -> Request`, then `tell(state, request, reply, key) -> state`.

    The results of an `asynchronous` tick serve as well through the algorithm's `observe`, at any later time.
    """

    ask: Callable[[Any, Array], Request]
    tell: Callable[[Any, Request, Reply, Array], Any]
    needs: Needs = "value"
    asynchronous: bool = False


class Update(NamedTuple):
    """Work that evaluates nothing: `apply(state, key) -> state`."""

    apply: Callable[[Any, Array], Any]


class Loop(NamedTuple):
    """Run `body` while `condition(state)` holds, at most `most` times. With `most=1` it is a real branch.

    A loop that `yields` holds at first and does no harm by ending early, which it may do rather than keep others idle.
    One that `is_rare` is not compiled ahead of its turn.
    """

    condition: Callable[[Any], Array]
    body: "Plan"
    most: int = 1
    yields: bool = False
    is_rare: bool = False


Plan = tuple[Tick | Update | Loop, ...]


def ticks_of(plan: Plan) -> list[Tick]:
    """All its ticks, with those inside loops."""
    ticks = []
    for step in plan:
        if isinstance(step, Loop):
            ticks += ticks_of(step.body)
        elif isinstance(step, Tick):
            ticks.append(step)
    return ticks


class Instruction(NamedTuple):
    """A step of a flattened plan. Instructions are numbered in the order in which they are written.

    Attributes:
        after: The instruction that follows it. For the last in a loop that is the loop's test, and for the last in
            the plan it is 0.
        body: For a loop, the instruction that follows while its test holds.
        depth: How many loops are around it.
    """

    step: Tick | Update | Loop
    after: int
    body: int
    depth: int


def instructions_of(plan: Plan) -> list[Instruction]:
    instructions: list[Instruction] = []

    def length(step: Tick | Update | Loop) -> int:
        return 1 + sum(map(length, step.body)) if isinstance(step, Loop) else 1

    def visit(steps: Plan, end: int, depth: int) -> None:
        for index, step in enumerate(steps):
            number = len(instructions)
            after = number + length(step) if index + 1 < len(steps) else end
            instructions.append(Instruction(step, after, number + (length(step) > 1), depth))
            if isinstance(step, Loop):
                if depth == MAX_LOOP_DEPTH:
                    raise ValueError(f"a plan's loops can be nested at most {MAX_LOOP_DEPTH} deep")
                visit(step.body, number, depth + 1)

    visit(plan, 0, 0)
    return instructions


def is_asynchronous(plan: Plan) -> bool:
    """Whether no tick has to wait for its results."""
    return all(tick.asynchronous for tick in ticks_of(plan))


def focus(
    plan: Plan,
    get: Callable[[Any], Any],
    put: Callable[[Any, Any], Any],
    overhear: Callable[[Any, Reply], Any] | None = None,
) -> Plan:
    """A child's plan, acting on the part of its parent's state that `get` reads and `put` writes.

    `overhear(state, reply)` lets the parent take note of the child's replies. Its ticks must then wait for them.
    """

    def lift_tick(tick: Tick) -> Tick:
        def tell(state: object, request: Request, reply: Reply, key: Array) -> Any:
            state = put(state, tick.tell(get(state), request, reply, key))
            return state if overhear is None else overhear(state, reply)

        asynchronous = tick.asynchronous and overhear is None
        return Tick(lambda state, key: tick.ask(get(state), key), tell, tick.needs, asynchronous)

    def lift(step: Tick | Update | Loop) -> Tick | Update | Loop:
        if isinstance(step, Tick):
            return lift_tick(step)
        if isinstance(step, Update):
            return Update(lambda state, key: put(state, step.apply(get(state), key)))
        return step._replace(
            condition=lambda state: step.condition(get(state)), body=focus(step.body, get, put, overhear)
        )

    return tuple(map(lift, plan))


def focus_on(field: str, plan: Plan) -> Plan:
    """`focus` on one field of a `Struct`."""
    return focus(plan, lambda state: getattr(state, field), lambda state, part: state.replace(**{field: part}))


def answered(plan: Plan, answer: Callable[[Any, Request], tuple[Any, Reply]]) -> Plan:
    """A plan that evaluates nothing, since `answer(state, request)` gives each tick its reply."""

    def lift(step: Tick | Update | Loop) -> Update | Loop:
        if isinstance(step, Loop):
            return step._replace(body=answered(step.body, answer))
        if isinstance(step, Update):
            return step

        def apply(state: object, key: Array) -> Any:
            ask_key, tell_key = random.split(key)
            request = step.ask(state, ask_key)
            state, reply = answer(state, request)
            return step.tell(state, request, reply, tell_key)

        return Update(apply)

    return tuple(map(lift, plan))


def depending_on(build: Callable[[Any], Plan], like: Plan) -> Plan:
    """A plan that `build` makes from the state, such as for a task that it holds. Its shape is that of `like`."""

    def lift(index: int, step: Tick | Update | Loop) -> Tick | Update | Loop:
        def own(state: object) -> Any:
            return build(state)[index]

        if isinstance(step, Tick):
            return Tick(
                lambda state, key: own(state).ask(state, key),
                lambda state, *rest: own(state).tell(state, *rest),
                step.needs,
            )
        if isinstance(step, Update):
            return Update(lambda state, key: own(state).apply(state, key))
        body = depending_on(lambda state: own(state).body, step.body)
        return step._replace(condition=lambda state: own(state).condition(state), body=body)

    return tuple(lift(index, step) for index, step in enumerate(like))


class Batch(Struct):
    """The states of several copies of an algorithm, and for each depth of loop which copies are inside it."""

    members: Any = learned("members")
    inside: tuple[Array, ...]

    @classmethod
    def of(cls, members: object, plan: Plan) -> "Batch":
        return cls(members, (jnp.zeros(rows(members), bool),) * _depth(plan))


def _depth(plan: Plan) -> int:
    return max((1 + _depth(step.body) for step in plan if isinstance(step, Loop)), default=0)


def batched(plan: Plan, depth: int = 0) -> Plan:
    """A plan for a `Batch`. The copies share each evaluation, and a loop runs while any of them needs it.

    One that `yields` ends when a quarter of its copies are done.
    """

    def keep_active(batch: Batch, members: object) -> Batch:
        return batch.replace(members=select(batch.inside[depth - 1], members, batch.members) if depth else members)

    def keys(batch: Batch, key: Array) -> Array:
        return random.split(key, rows(batch.members))

    def lift_tick(step: Tick) -> Tick:
        def ask(batch: Batch, key: Array) -> Request:
            each = jax.vmap(step.ask)(batch.members, keys(batch, key))
            live = each.live
            if depth:
                live = jax.vmap(lambda request, inside: request.mask & inside)(each, batch.inside[depth - 1])
            points, live = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), (each.points, live))
            return Request(points, live, each.memo)

        def tell(batch: Batch, request: Request, reply: Reply, key: Array) -> Batch:
            points, live, reply = jax.tree.map(
                lambda leaf: leaf.reshape(rows(batch.members), len(leaf) // rows(batch.members), *leaf.shape[1:]),
                (request.points, request.live, reply),
            )
            each = Request(points, live, request.memo)
            return keep_active(batch, jax.vmap(step.tell)(batch.members, each, reply, keys(batch, key)))

        return Tick(ask, tell, step.needs)

    def lift_loop(step: Loop) -> Loop:
        def wanted(batch: Batch) -> Array:
            holds = jax.vmap(step.condition)(batch.members)
            return holds & batch.inside[depth - 1] if depth else holds

        def enter(batch: Batch, key: Array) -> Batch:
            return batch.replace(inside=with_entry(batch.inside, depth, wanted(batch)))

        def goes_on(batch: Batch) -> Array:
            began = batch.inside[depth - 1].sum() if depth else rows(batch.members)
            return 4 * wanted(batch).sum() > 3 * began * step.yields

        return step._replace(condition=goes_on, body=(Update(enter), *batched(step.body, depth + 1)))

    def lift(step: Tick | Update | Loop) -> Tick | Update | Loop:
        if isinstance(step, Update):
            return Update(lambda batch, key: keep_active(batch, jax.vmap(step.apply)(batch.members, keys(batch, key))))
        return lift_tick(step) if isinstance(step, Tick) else lift_loop(step)

    return tuple(map(lift, plan))
