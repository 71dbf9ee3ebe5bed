"""The lanes of a memetic search, and the ticks in which their memes share one batched evaluation."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import random
from memejax.core.outcome import Score, worst
from memejax.core.plan import Loop, Reply, Request, Tick, Update
from memejax.core.population import Population
from memejax.core.pytree import Struct, rows, select, take
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme

# A group of memes hands the turn to the next after this many ticks, even if none of its lanes has stopped.
_MOST_TICKS, _MOST_TICKS_ON_PROGRAMS = 64, 16
# A search is nearly at its optimum if its last window gained less than this share of its distance from the record.
_NEARLY_THERE = 1e-3


class Lanes(Struct):
    """One row for each lane. A lane applies one meme at a time to one individual.

    Attributes:
        best: The best point of the lane's search so far.
        first: The score at which the current meme took over.
        meme: Its index in the pool. `states` has one entry for each meme, which lasts while the individual does.
        known: Which memes have an unfinished state for this individual.
        entering: The meme has just taken over, and its state has yet to be set up.
        running: False once the meme has spent its depth or is `exhausted`: converged, or without hope.
        settled: It is exhausted because its meme has converged.
        spent: The evaluations of the current meme, whose turn ends at `depth`.
        mark: The score at the last review, and `marked` the count.
        goal: The score that the search must come near to be of use. `record` is the score to beat for the best.
        tolerance: Progress that is too small to go on for, unless the search is ahead of the record.
    """

    best: Population
    first: Score
    meme: Array
    states: tuple[Any, ...]
    known: Array
    entering: Array
    running: Array
    exhausted: Array
    settled: Array
    spent: Array
    depth: Array
    mark: Score
    marked: Array
    radius: Array
    goal: Score
    record: Score
    tolerance: Array

    @classmethod
    def idle(cls, task: Task, memes: Sequence[Meme], points: Array) -> "Lanes":
        count = rows(points)
        nothing, no, zero = task.unheard(count), jnp.zeros(count, bool), jnp.zeros(count, jnp.int32)
        radius = jnp.zeros(count, float)
        # Each state is set up when its meme takes over, so only its shape matters here.
        shapes = [jax.eval_shape(jax.vmap(meme.init, (None, 0, 0)), task, points, radius) for meme in memes]
        states = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), tuple(shapes))
        known = jnp.zeros((count, len(memes)), bool)
        best = Population(points, nothing)
        fields: dict[str, Any] = dict.fromkeys(("first", "mark", "goal", "record"), nothing)
        fields |= dict.fromkeys(("meme", "spent", "depth", "marked"), zero)
        fields |= {"entering": no, "running": no, "exhausted": ~no, "settled": no}
        return cls(best=best, states=states, known=known, radius=radius, tolerance=radius, **fields)


def merit(score: Score, first: Score) -> Array:
    """Scores as the single numbers that a meme hears, for searches that began at `first`. The order is kept."""
    if score.violation is None or first.violation is None:
        return score.value
    return jnp.where(first.violation > 0, score.violation, jnp.where(score.violation > 0, worst(), score.value))


class Group:
    """The memes whose evaluations have the same shape. Their lanes tick together.

    Groups take turns, so that no lane pays for a derivative or a stencil that its meme does not use.
    """

    def __init__(self, task: Task, memes: dict[int, Meme], patience: Any) -> None:
        self.task, self.memes, self.patience = task, memes, patience

    def loop(self) -> Loop:
        needs = next(iter(self.memes.values())).needs(self.task)
        most = _MOST_TICKS if self.task.domain.supports_arithmetic else _MOST_TICKS_ON_PROGRAMS
        ticks = Loop(self._is_busy, (Tick(self._ask, self._tell, needs),), most, yields=True)
        return Loop(lambda lanes: (self._owns(lanes) & lanes.running).any(), (Update(self._enter), ticks))

    def _owns(self, lanes: Lanes) -> Array:
        return (lanes.meme[:, None] == np.array([list(self.memes)], np.int32)).any(axis=1)

    def _is_busy(self, lanes: Lanes) -> Array:
        """Stop for a refill as soon as a quarter of the group's lanes are idle."""
        return jnp.where(self._owns(lanes), jnp.where(lanes.running, 1, -3), 0).sum() > 0

    def _enter(self, lanes: Lanes, key: Array) -> Lanes:
        states = list(lanes.states)
        where = (lanes.best.points, lanes.radius)
        for index, meme in self.memes.items():
            resumed = jax.vmap(meme.resume, (None, 0, 0, 0))(self.task, states[index], *where)
            entered = select(lanes.known[:, index], resumed, jax.vmap(meme.init, (None, 0, 0))(self.task, *where))
            states[index] = select(lanes.entering & (lanes.meme == index), entered, states[index])
        return lanes.replace(states=tuple(states), entering=lanes.entering & ~self._owns(lanes))

    def _ask(self, lanes: Lanes, key: Array) -> Request:
        keys = random.split(key, len(lanes.meme))
        proposal = None
        for index, meme in self.memes.items():
            own = jax.vmap(meme.propose, (None, 0, 0))(self.task, lanes.states[index], keys)
            proposal = own if proposal is None else select(lanes.meme == index, own, proposal)
        assert proposal is not None
        points, live = proposal
        live &= (self._owns(lanes) & lanes.running)[:, None]
        return Request(points.reshape(-1, points.shape[-1]), live.reshape(-1))

    def _tell(self, lanes: Lanes, request: Request, reply: Reply, key: Array) -> Lanes:
        width = len(reply.heard) // len(lanes.meme)
        points, reply = jax.tree.map(
            lambda leaf: leaf.reshape(len(lanes.meme), width, *leaf.shape[1:]), (request.points, reply)
        )
        tried = Population(points, reply.score)
        top = jax.vmap(lambda row: take(row, 0) if rows(row) == 1 else row.best(self.task.domain))(tried)
        cost = reply.cost.sum(axis=1, dtype=jnp.int32)
        active = cost > 0
        opening = active & lanes.first.failed
        first = select(opening, jax.vmap(lambda score: take(score, 0))(reply.score), lanes.first)
        best = lanes.best.or_better(self.task.domain, top)
        feedback = Feedback(jax.vmap(merit)(reply.score, first), reply.gradient, reply.residuals, reply.jacobian)

        states, converged, window = list(lanes.states), jnp.zeros_like(active), jnp.zeros_like(cost)
        superlinear = converged
        for index, meme in self.memes.items():
            heard = jax.vmap(meme.hear, (None, 0, 0, 0))(self.task, states[index], points, feedback)
            own = active & (lanes.meme == index)
            states[index] = select(own, heard, states[index])
            converged |= own & heard.done
            superlinear |= own & meme.superlinear
            window = jnp.where(own, meme.window(self.task), window)

        spent = lanes.spent + cost
        mark = select(opening, first, lanes.mark)
        review = active & (spent - lanes.marked >= window)
        pace = best.score.gain_over(mark)
        # Finishing costs such a search little, and gives `solutions` an exact optimum.
        finishing = superlinear & (pace > 0) & (pace < _NEARLY_THERE * lanes.record.gain_over(best.score))
        exhausted = lanes.exhausted | converged | (review & ~finishing & self._is_hopeless(lanes, best.score, pace))
        return lanes.replace(
            best=best,
            first=first,
            states=tuple(states),
            running=lanes.running & ~exhausted & (spent < lanes.depth),
            exhausted=exhausted,
            settled=jnp.where(active, converged, lanes.settled),
            spent=spent,
            mark=select(review, best.score, mark),
            marked=jnp.where(review, spent, lanes.marked),
        )

    def _is_hopeless(self, lanes: Lanes, score: Score, pace: Array) -> Array:
        """Whether, at its recent pace, a search that does not lead would take too long to matter."""
        enough = jnp.maximum(lanes.goal.gain_over(score) / self.patience, lanes.tolerance)
        return ~score.beats(lanes.record) & (pace <= enough)


def group_loops(task: Task, memes: Sequence[Meme], patience: Any) -> tuple[Loop, ...]:
    """A turn for each group of memes, as a plan over `Lanes`."""
    groups: dict[Any, dict[int, Meme]] = {}
    for index, meme in enumerate(memes):
        groups.setdefault((meme.needs(task), meme.width(task)), {})[index] = meme
    return tuple(Group(task, members, patience).loop() for members in groups.values())
