"""Searches for the groups of variables that interact. `minimize` runs one before `Cooperative`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core.algorithm import Algorithm
from memejax.core.outcome import worst
from memejax.core.plan import Needs, Plan, Reply, Request, Tick
from memejax.core.population import Population
from memejax.core.pytree import Struct, learned, repeat, select, static, take
from memejax.core.summary import Summary
from memejax.core.task import Task

# The labels of a variable that is in no group yet, and of one that interacts with none.
OPEN, LONE = -1, -2


class DiscoveryState(Struct):
    """`labels` holds each variable's group, named after a member. `group` is the one that is being grown."""

    population: Population = learned("population")
    labels: Array = learned("labels")
    group: Array = learned("group")
    spent: Array = learned("spent")
    own: Any = learned("own")


class Discovery(Algorithm[DiscoveryState]):
    """Base of the two methods. It has converged when every variable has a label, or `most_evaluations` are spent."""

    most_evaluations: Any = math.inf

    @property
    def needs(self) -> Needs:
        return "value"

    def _begin(self, task: Task, start: Array, own: Any) -> DiscoveryState:
        labels = jnp.where(task.domain.free, OPEN, LONE).astype(jnp.int32)
        return DiscoveryState(
            repeat(Population(start, task.unheard()), 1), labels, _seed(labels), jnp.zeros((), float), own
        )

    def plan(self, task: Task) -> Plan:
        def tell(state: DiscoveryState, request: Request, reply: Reply, key: Array) -> DiscoveryState:
            return self.tell(task, state, request, reply, key).replace(spent=state.spent + reply.cost.sum())

        return (Tick(lambda state, key: self.ask(task, state, key), tell, self.needs),)

    def summary(self, task: Task, state: DiscoveryState) -> Summary:
        converged = (state.labels != OPEN).all() | (state.spent >= self.most_evaluations)
        return Summary(task, state.population, converged)

    @staticmethod
    def found(labels: np.ndarray, pack: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The groups that interact, and the lone variables in packs. Those that were not reached count as one group."""
        order = np.argsort(labels, kind="stable")
        names, firsts = np.unique(labels[order], return_index=True)
        groups = dict(zip(names.tolist(), np.split(order, firsts[1:]), strict=True))
        lone = groups.pop(LONE, order[:0])
        return list(groups.values()), np.array_split(lone, -(-len(lone) // pack)) if len(lone) else []


def _seed(labels: Array) -> Array:
    """A group of only the first open variable."""
    return (labels == OPEN) & (jnp.arange(len(labels)) == (labels == OPEN).argmax())


def _grown(state: DiscoveryState, found: Array, most: Any) -> DiscoveryState:
    """Add what was found to the group. If that is nothing, or the group is full, label it and seed the next."""
    group = state.group | found
    closes = ~found.any() | (group.sum() >= most) | (group | (state.labels != OPEN)).all()
    labels = jnp.where(closes & group, jnp.where(group.sum() > 1, group.argmax().astype(jnp.int32), LONE), state.labels)
    return state.replace(labels=labels, group=jnp.where(closes, _seed(labels), group))


class Halving(Struct):
    """One pass over the variables outside the group.

    Attributes:
        spans: A stack of `depth` ranges of their ranks that are still to be tested. It is empty between passes.
        corners: The scores at the lower corner, and there with the group raised; as [2, measures].
    """

    spans: Array = learned("spans")
    depth: Array = learned("depth")
    found: Array = learned("found")
    corners: Array = learned("corners")


class RDG3(Discovery):
    """Recursive differential grouping (Sun, Li, Ernst and Omidvar 2019), which needs only values.

    Two sets interact if the effect of moving one from its lower to near its upper bounds changes, by more than
    rounding, when the other moves to mid-range. The other set is halved down to single variables, which join the first.

    Args:
        most: A group is closed at this size, which cuts chains of overlapping groups.
    """

    most: int = static(default=50)

    def init(self, task: Task, key: Array, start: Array) -> DiscoveryState:
        size = task.domain.size
        spans, corners = jnp.zeros((size.bit_length() + 2, 2), jnp.int32), jnp.zeros((2, 1 + task.constrained), float)
        return self._begin(task, start, Halving(spans, jnp.int32(0), jnp.zeros(size, bool), corners))

    def ask(self, task: Task, state: DiscoveryState, key: Array) -> Request:
        low, high, own = task.domain.home_lower, task.domain.home_upper, state.own
        others = (state.labels == OPEN) & ~state.group
        ranks = jnp.cumsum(others, dtype=jnp.int32)
        span = jnp.where(own.depth > 0, own.spans[own.depth - 1], jnp.stack([0, ranks[-1]]))
        tested = others & (span[0] < ranks) & (ranks <= span[1])
        # Mid-range would round to the lower bound of a bit.
        moved = jnp.where(task.domain.smooth, (low + high) / 2, high)
        # Short of the upper bound, since in a symmetric box an even function is the same at both.
        raised = jnp.where(task.domain.smooth, low + 0.9 * (high - low), high)
        corners = jnp.stack([low, jnp.where(state.group, raised, low)])
        points = jnp.concatenate([corners, jnp.where(tested[None], moved[None], corners)])
        return Request(points, jnp.stack([state.spent == 0, own.depth == 0, True, True]), (span, tested))

    def tell(self, task: Task, state: DiscoveryState, request: Request, reply: Reply, key: Array) -> DiscoveryState:
        own, ((start, stop), tested) = state.own, request.memo
        measures = jnp.stack(jax.tree.leaves(reply.score), axis=1)
        y = jnp.concatenate([select(request.mask[:2], measures[:2], own.corners), measures[2:]])
        error = (math.sqrt(task.domain.size) + 2) * jnp.finfo(y.dtype).eps / 2
        apart = jnp.abs((y[0] - y[1]) - (y[2] - y[3])) <= error / (1 - error) * jnp.abs(y).sum(axis=0)
        # Where a value failed, nothing shows that they are apart.
        interact = ~apart.all() | (y >= worst()).any()
        splits, depth, middle = interact & (stop - start > 1), jnp.maximum(own.depth - 1, 0), (start + stop) // 2
        spans = lax.dynamic_update_slice_in_dim(own.spans, jnp.array([[middle, stop], [start, middle]]), depth, 0)
        depth, found = depth + 2 * splits, own.found | (tested & interact & ~splits)
        state = select(depth == 0, _grown(state, found, self.most), state)
        return state.replace(own=Halving(spans, depth.astype(jnp.int32), found & (depth > 0), y[:2]))


class Probing(Struct):
    """A random point with its gradient, another value for each variable, and which are `linked` to any other."""

    base: Array = learned("base")
    gradient: Array = learned("gradient")
    other: Array = learned("other")
    linked: Array = learned("linked")


class GradientGrouping(Discovery):
    """Groups from differences of gradients: moving some variables changes the derivatives in just their partners.

    First, for each bit of the variables' indices, those that have it are moved, and then the rest. Every pair is
    split by some bit, so this finds all lone variables in 2 log2(n) evaluations. A group then grows by one
    evaluation for each ring of partners. Each derivative is judged on its own scale, so weak groups are found too.
    """

    @property
    def needs(self) -> Needs:
        return "gradient"

    def init(self, task: Task, key: Array, start: Array) -> DiscoveryState:
        base, other = task.domain.sample(key, 2)
        return self._begin(task, start, Probing(base, jnp.zeros_like(base), other, jnp.zeros(len(base), bool)))

    def _screens(self, task: Task) -> int:
        return 2 * max(task.domain.size - 1, 1).bit_length()

    def ask(self, task: Task, state: DiscoveryState, key: Array) -> Request:
        bit, side = jnp.divmod(jnp.clip(state.spent - 1, 0, 61).astype(jnp.int32), 2)
        screened = (state.spent > 0) & ((jnp.arange(task.domain.size, dtype=jnp.int32) >> bit) & 1 == side)
        moved = jnp.where(state.spent <= self._screens(task), screened, state.group)
        return Request(jnp.where(moved, state.own.other, state.own.base)[None], memo=moved)

    def tell(self, task: Task, state: DiscoveryState, request: Request, reply: Reply, key: Array) -> DiscoveryState:
        own, gradient = state.own, take(reply, 0).gradient
        assert gradient is not None
        # The largest float stands for a derivative that is not finite, and is never the same as another.
        gradient = jnp.where(jnp.abs(gradient) < worst(), gradient, worst())
        base = jnp.where(state.spent == 0, gradient, own.gradient)
        same = (jnp.abs(gradient - base) <= 16 * jnp.finfo(base.dtype).eps * jnp.abs(base)) & (base < worst())
        changed = ~same & ~request.memo & (state.labels == OPEN)
        linked = own.linked | changed
        labels = jnp.where((state.spent == self._screens(task)) & ~linked, LONE, state.labels)
        screening = state.replace(labels=labels, group=_seed(labels))
        state = select(state.spent <= self._screens(task), screening, _grown(state, changed, math.inf))
        return state.replace(own=own.replace(gradient=base, linked=linked))
