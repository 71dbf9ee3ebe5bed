"""The lanes of a memetic search, and the ticks in which their memes share one batched evaluation."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import random
from memejax.core.outcome import Score, worst
from memejax.core.plan import Loop, Needs, Reply, Request, Tick, Update
from memejax.core.population import Population
from memejax.core.pytree import Struct, rows, select, take
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme, MemeState

# A group of memes hands the turn to the next after this many ticks, even if none of its lanes has stopped.
_MAX_TICKS = 64
_MAX_TICKS_ON_PROGRAMS = 16
# A group stops for a refill once it has no more than this many running lanes for each idle one.
_RUNNING_PER_IDLE = 3
# A search is nearly at its optimum if its last window gained less than this share of its distance from the record.
_NEARLY_THERE = 1e-3


class Lanes(Struct):
    """One row for each lane. A lane applies one meme at a time to one individual.

    Attributes:
        best: The best point of the lane's search so far.
        start_score: The score at which the current meme took over.
        meme: The current meme's index in the pool.
        states: A state for each meme of the pool, which lasts as long as the lane keeps its individual.
        resumable: Which memes have an unfinished state for this individual, [lanes, memes].
        needs_setup: The meme has just taken over, and its state has yet to be set up.
        running: False once the meme has used up its turn or is `exhausted`.
        exhausted: The search has converged, or has no hope of catching up.
        converged: It is exhausted because its meme has converged.
        num_evals: The evaluations of the current turn, which ends at `max_evals`.
        review_score: The score when progress was last reviewed.
        review_evals: What `num_evals` was then.
        radius: A sensible first step, in coordinates.
        goal: The score that the search must come near to be of use.
        record: The best score. A search that beats it runs until it converges.
        tolerance: Progress that is too small to go on for, unless the search is ahead of the record.
    """

    best: Population
    start_score: Score
    meme: Array
    states: tuple[MemeState, ...]
    resumable: Array
    needs_setup: Array
    running: Array
    exhausted: Array
    converged: Array
    num_evals: Array
    max_evals: Array
    review_score: Score
    review_evals: Array
    radius: Array
    goal: Score
    record: Score
    tolerance: Array

    @classmethod
    def idle(cls, task: Task, memes: Sequence[Meme], points: Array) -> "Lanes":
        """Lanes that are waiting for their first individuals."""
        num_lanes = rows(points)
        unheard = task.unheard(num_lanes)
        false = jnp.zeros(num_lanes, bool)
        zero = jnp.zeros(num_lanes, jnp.int32)
        radius = jnp.zeros(num_lanes, float)
        # Each state is set up when its meme takes over, so only its shape matters here.
        shapes = [jax.eval_shape(jax.vmap(meme.init, (None, 0, 0)), task, points, radius) for meme in memes]
        return cls(
            best=Population(points, unheard),
            start_score=unheard,
            meme=zero,
            states=jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), tuple(shapes)),
            resumable=jnp.zeros((num_lanes, len(memes)), bool),
            needs_setup=false,
            running=false,
            exhausted=~false,
            converged=false,
            num_evals=zero,
            max_evals=zero,
            review_score=unheard,
            review_evals=zero,
            radius=radius,
            goal=unheard,
            record=unheard,
            tolerance=radius,
        )


def merit(score: Score, start: Score) -> Array:
    """Scores as the single numbers that a meme hears, for searches that began at `start`. The order is kept.

    A search that starts infeasible minimises the violation. One that starts feasible must stay so.
    """
    if score.violation is None or start.violation is None:
        return score.value
    value_if_feasible = jnp.where(score.violation > 0, worst(), score.value)
    return jnp.where(start.violation > 0, score.violation, value_if_feasible)


class MemeGroup:
    """The memes whose evaluations have the same shape. Their lanes tick together.

    Groups take turns, so that no lane pays for a derivative or a stencil that its meme does not use.
    """

    def __init__(self, task: Task, memes: dict[int, Meme], patience: float) -> None:
        self.task = task
        self.memes = memes
        self.patience = patience

    @property
    def _needs(self) -> Needs:
        return next(iter(self.memes.values())).needs(self.task)

    def loop(self) -> Loop:
        """The group's turn, which is skipped if none of its lanes is running."""
        max_ticks = _MAX_TICKS if self.task.domain.supports_arithmetic else _MAX_TICKS_ON_PROGRAMS
        ticks = Loop(self._is_busy, (Tick(self._ask, self._tell, self._needs),), max_ticks, yields=True)
        return Loop(self._has_work, (Update(self._set_up), ticks))

    def _has_work(self, lanes: Lanes) -> Array:
        return (self._owns(lanes) & lanes.running).any()

    def _owns(self, lanes: Lanes) -> Array:
        return (lanes.meme[:, None] == np.array([list(self.memes)], np.int32)).any(axis=1)

    def _is_busy(self, lanes: Lanes) -> Array:
        """Whether so few of the group's lanes are idle that a refill can wait."""
        # One weighted sum compares the two counts, since this is tested at every tick.
        weights = jnp.where(lanes.running, 1, -_RUNNING_PER_IDLE)
        return jnp.where(self._owns(lanes), weights, 0).sum() > 0

    def _set_up(self, lanes: Lanes, key: Array) -> Lanes:
        """Start or resume the memes that have just taken over a lane."""
        states = list(lanes.states)
        points = lanes.best.points
        for index, meme in self.memes.items():
            resumed = jax.vmap(meme.resume, (None, 0, 0, 0))(self.task, states[index], points, lanes.radius)
            started = jax.vmap(meme.init, (None, 0, 0))(self.task, points, lanes.radius)
            ready = select(lanes.resumable[:, index], resumed, started)
            states[index] = select(lanes.needs_setup & (lanes.meme == index), ready, states[index])
        return lanes.replace(states=tuple(states), needs_setup=lanes.needs_setup & ~self._owns(lanes))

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
        def by_lane(leaf: Array) -> Array:
            return leaf.reshape(len(lanes.meme), width, *leaf.shape[1:])

        def best_of(tried: Population) -> Population:
            return take(tried, 0) if width == 1 else tried.best(self.task.domain)

        width = len(reply.heard) // len(lanes.meme)
        points = by_lane(request.points)
        reply = jax.tree.map(by_lane, reply)
        best_tried = jax.vmap(best_of)(Population(points, reply.score))
        best = lanes.best.or_better(self.task.domain, best_tried)
        cost = reply.cost.sum(axis=1, dtype=jnp.int32)
        active = cost > 0

        # A meme's first row is its start, which gives the score of a lane that has none yet.
        is_start = active & lanes.start_score.failed
        first_row = jax.vmap(lambda score: take(score, 0))(reply.score)
        start_score = select(is_start, first_row, lanes.start_score)
        values = jax.vmap(merit)(reply.score, start_score)
        feedback = Feedback.of(values, reply, self._needs)

        states = list(lanes.states)
        converged = jnp.zeros_like(active)
        superlinear = converged
        window_evals = jnp.zeros_like(cost)
        for index, meme in self.memes.items():
            updated = jax.vmap(meme.hear, (None, 0, 0, 0))(self.task, states[index], points, feedback)
            own = active & (lanes.meme == index)
            states[index] = select(own, updated, states[index])
            converged |= own & updated.done
            superlinear |= own & meme.superlinear
            window_evals = jnp.where(own, meme.window(self.task), window_evals)

        # Progress is reviewed once in each window, and a search without hope is dropped.
        num_evals = lanes.num_evals + cost
        review_score = select(is_start, start_score, lanes.review_score)
        review_due = active & (num_evals - lanes.review_evals >= window_evals)
        pace = best.score.gain_over(review_score)
        # Finishing costs such a search little, and gives `solutions` an exact optimum.
        finishing = superlinear & (pace > 0) & (pace < _NEARLY_THERE * lanes.record.gain_over(best.score))
        dropped = review_due & ~finishing & self._is_hopeless(lanes, best.score, pace)
        exhausted = lanes.exhausted | converged | dropped
        return lanes.replace(
            best=best,
            start_score=start_score,
            states=tuple(states),
            running=lanes.running & ~exhausted & (num_evals < lanes.max_evals),
            exhausted=exhausted,
            converged=jnp.where(active, converged, lanes.converged),
            num_evals=num_evals,
            review_score=select(review_due, best.score, review_score),
            review_evals=jnp.where(review_due, num_evals, lanes.review_evals),
        )

    def _is_hopeless(self, lanes: Lanes, score: Score, pace: Array) -> Array:
        """Whether, at its recent pace, a search that does not lead would take too long to matter."""
        enough = jnp.maximum(lanes.goal.gain_over(score) / self.patience, lanes.tolerance)
        return ~score.beats(lanes.record) & (pace <= enough)


def group_loops(task: Task, memes: Sequence[Meme], patience: float) -> tuple[Loop, ...]:
    """A turn for each group of memes, as a plan over `Lanes`."""
    groups: dict[tuple[Needs, int], dict[int, Meme]] = {}
    for index, meme in enumerate(memes):
        shape = (meme.needs(task), meme.width(task))
        groups.setdefault(shape, {})[index] = meme
    return tuple(MemeGroup(task, members, patience).loop() for members in groups.values())
