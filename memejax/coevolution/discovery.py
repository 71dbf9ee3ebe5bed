"""Searches for the groups of variables that interact. `minimize` runs one before `Cooperative`."""

import math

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

# The label of a variable that is in no group yet, and that of one that interacts with no other.
_UNASSIGNED = -1
_SEPARABLE = -2

# RDG3 raises a variable by this share of its range. It stops short of the upper bound, because in a symmetric box an
# even function is the same at both bounds.
_RAISED_SHARE = 0.9
# Two derivatives are the same if they differ by at most this many rounding errors.
_GRADIENT_TOLERANCE_EPSILONS = 16
# Two for each of the 31 bits of an index, so that no shift overflows.
_MAX_SCREENING_EVALUATIONS = 62


class DiscoveryState[MethodState](Struct):
    """The state of a search for groups.

    Attributes:
        labels: Each variable's group, which is named by the index of a member.
        group: Which variables are in the group that is being grown.
        method: What only one of the two methods needs.
    """

    population: Population = learned("population")
    labels: Array = learned("labels")
    group: Array = learned("group")
    evaluations: Array = learned("spent")
    method: MethodState = learned("own")


class Discovery[MethodState](Algorithm[DiscoveryState[MethodState]]):
    """Base of the two methods. It has converged when every variable has a label, or `most_evaluations` are spent."""

    most_evaluations: float = math.inf

    @property
    def needs(self) -> Needs:
        return "value"

    def _first_state(self, task: Task, start: Array, method: MethodState) -> DiscoveryState[MethodState]:
        labels = jnp.where(task.domain.free, _UNASSIGNED, _SEPARABLE).astype(jnp.int32)
        return DiscoveryState(
            population=repeat(Population(start, task.unheard()), 1),
            labels=labels,
            group=_next_group(labels),
            evaluations=jnp.zeros((), float),
            method=method,
        )

    def plan(self, task: Task) -> Plan:
        def tell(state: DiscoveryState, request: Request, reply: Reply, key: Array) -> DiscoveryState:
            told = self.tell(task, state, request, reply, key)
            return told.replace(evaluations=state.evaluations + reply.cost.sum())

        return (Tick(lambda state, key: self.ask(task, state, key), tell, self.needs),)

    def summary(self, task: Task, state: DiscoveryState[MethodState]) -> Summary:
        converged = (state.labels != _UNASSIGNED).all() | (state.evaluations >= self.most_evaluations)
        return Summary(task, state.population, converged)

    @staticmethod
    def found(labels: np.ndarray, pack: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The groups that interact, and the separable variables in packs of at most `pack`.

        The variables that were not reached count as one group.
        """
        order = np.argsort(labels, kind="stable")
        names, starts = np.unique(labels[order], return_index=True)
        groups = dict(zip(names.tolist(), np.split(order, starts[1:]), strict=True))
        separable = groups.pop(_SEPARABLE, None)
        packs = [] if separable is None else np.array_split(separable, math.ceil(len(separable) / pack))
        return list(groups.values()), packs


def _next_group(labels: Array) -> Array:
    """A group of only the first unassigned variable."""
    is_unassigned = labels == _UNASSIGNED
    return is_unassigned & (jnp.arange(len(labels)) == is_unassigned.argmax())


def _grown[MethodState](
    state: DiscoveryState[MethodState], partners: Array, max_size: float
) -> DiscoveryState[MethodState]:
    """Add the partners to the group. If there are none, or the group is full, label it and begin the next."""
    group = state.group | partners
    size = group.sum()
    none_is_left = (group | (state.labels != _UNASSIGNED)).all()
    is_complete = ~partners.any() | (size >= max_size) | none_is_left
    label = jnp.where(size > 1, group.argmax().astype(jnp.int32), _SEPARABLE)
    labels = jnp.where(is_complete & group, label, state.labels)
    return state.replace(labels=labels, group=jnp.where(is_complete, _next_group(labels), group))


class Bisection(Struct):
    """One pass over the unassigned variables outside the group.

    Attributes:
        spans: A stack of `depth` ranges of their ranks that are still to be tested. It is empty between passes.
        partners: Those that have been found to interact with the group.
        corners: The scores at the lower corner, and there with the group raised. Each row has the value, and the
            violation if there are constraints.
    """

    spans: Array = learned("spans")
    depth: Array = learned("depth")
    partners: Array = learned("found")
    corners: Array = learned("corners")


def _shows_interaction(scores: Array, num_variables: int) -> Array:
    """Whether raising the group has another effect in the last two rows than in the first two, beyond rounding."""
    difference = jnp.abs((scores[0] - scores[1]) - (scores[2] - scores[3]))
    rounding = (math.sqrt(num_variables) + 2) * jnp.finfo(scores.dtype).eps / 2
    tolerance = rounding / (1 - rounding) * jnp.abs(scores).sum(axis=0)
    # Where a value has failed, nothing shows that they are separable.
    has_failed = (scores >= worst()).any()
    return ~(difference <= tolerance).all() | has_failed


class RDG3(Discovery[Bisection]):
    """Recursive differential grouping (Sun, Li, Ernst and Omidvar 2019), which needs only values.

    Two sets interact if the effect of moving one from its lower to near its upper bounds changes, by more than
    rounding, when the other moves to mid-range. The other set is halved down to single variables, which join the first.

    Args:
        most: A group is closed at this size, which cuts chains of overlapping groups.
    """

    most: int = static(default=50)

    def init(self, task: Task, key: Array, start: Array) -> DiscoveryState[Bisection]:
        size = task.domain.size
        bisection = Bisection(
            spans=jnp.zeros((size.bit_length() + 2, 2), jnp.int32),
            depth=jnp.int32(0),
            partners=jnp.zeros(size, bool),
            corners=jnp.zeros((2, 1 + task.constrained), float),
        )
        return self._first_state(task, start, bisection)

    def ask(self, task: Task, state: DiscoveryState[Bisection], key: Array) -> Request:
        bisection = state.method
        others = (state.labels == _UNASSIGNED) & ~state.group
        ranks = jnp.cumsum(others, dtype=jnp.int32)
        whole_span = jnp.stack([0, ranks[-1]])
        span = jnp.where(bisection.depth > 0, bisection.spans[bisection.depth - 1], whole_span)
        tested = others & (span[0] < ranks) & (ranks <= span[1])

        lower = task.domain.home_lower
        upper = task.domain.home_upper
        # A discrete variable goes to its upper bound, since mid-range would round to the lower bound of a bit.
        moved = jnp.where(task.domain.smooth, (lower + upper) / 2, upper)
        raised = jnp.where(task.domain.smooth, lower + _RAISED_SHARE * (upper - lower), upper)
        corners = jnp.stack([lower, jnp.where(state.group, raised, lower)])
        points = jnp.concatenate([corners, jnp.where(tested[None], moved[None], corners)])
        # The first corner is evaluated only once, and the second once in each pass.
        live = jnp.stack([state.evaluations == 0, bisection.depth == 0, True, True])
        return Request(points, live, memo=(span, tested))

    def tell(
        self, task: Task, state: DiscoveryState[Bisection], request: Request, reply: Reply, key: Array
    ) -> DiscoveryState[Bisection]:
        old = state.method
        (start, stop), tested = request.memo
        heard = jnp.stack(jax.tree.leaves(reply.score), axis=1)
        corners = select(request.mask[:2], heard[:2], old.corners)
        interacts = _shows_interaction(jnp.concatenate([corners, heard[2:]]), task.domain.size)

        # Pop the span that was tested, and push its halves if it holds a partner among several variables.
        splits = interacts & (stop - start > 1)
        depth = jnp.maximum(old.depth - 1, 0)
        middle = (start + stop) // 2
        halves = jnp.array([[middle, stop], [start, middle]])
        spans = lax.dynamic_update_slice_in_dim(old.spans, halves, depth, 0)
        depth = depth + 2 * splits

        partners = old.partners | (tested & interacts & ~splits)
        state = select(depth == 0, _grown(state, partners, self.most), state)
        new = Bisection(spans=spans, depth=depth.astype(jnp.int32), partners=partners & (depth > 0), corners=corners)
        return state.replace(method=new)


class GradientProbe(Struct):
    """A random point with its gradient, another value for each variable, and which are `linked` to any other."""

    base: Array = learned("base")
    gradient: Array = learned("gradient")
    other: Array = learned("other")
    linked: Array = learned("linked")


def _screening_evaluations(task: Task) -> int:
    return 2 * max(task.domain.size - 1, 1).bit_length()


class GradientGrouping(Discovery[GradientProbe]):
    """Groups from differences of gradients: moving some variables changes the derivatives in just their partners.

    First, for each bit of the variables' indices, those that have it are moved, and then the rest. Every pair is
    split by some bit, so this screening finds all separable variables in 2 log2(n) evaluations. A group then grows by
    one evaluation for each ring of partners. Each derivative is judged on its own scale, so weak groups are found too.
    """

    @property
    def needs(self) -> Needs:
        return "gradient"

    def init(self, task: Task, key: Array, start: Array) -> DiscoveryState[GradientProbe]:
        base, other = task.domain.sample(key, 2)
        probe = GradientProbe(base=base, gradient=jnp.zeros_like(base), other=other, linked=jnp.zeros(len(base), bool))
        return self._first_state(task, start, probe)

    def ask(self, task: Task, state: DiscoveryState[GradientProbe], key: Array) -> Request:
        # The first evaluation is of the base point itself.
        screening_index = jnp.clip(state.evaluations - 1, 0, _MAX_SCREENING_EVALUATIONS - 1).astype(jnp.int32)
        bit, bit_value = jnp.divmod(screening_index, 2)
        index_bits = (jnp.arange(task.domain.size, dtype=jnp.int32) >> bit) & 1
        screened = (state.evaluations > 0) & (index_bits == bit_value)
        moved = jnp.where(state.evaluations <= _screening_evaluations(task), screened, state.group)
        point = jnp.where(moved, state.method.other, state.method.base)
        return Request(point[None], memo=moved)

    def tell(
        self, task: Task, state: DiscoveryState[GradientProbe], request: Request, reply: Reply, key: Array
    ) -> DiscoveryState[GradientProbe]:
        probe = state.method
        moved = request.memo
        gradient = take(reply, 0).gradient
        assert gradient is not None
        # The largest float stands for a derivative that is not finite, and is never the same as another.
        gradient = jnp.where(jnp.abs(gradient) < worst(), gradient, worst())
        base_gradient = jnp.where(state.evaluations == 0, gradient, probe.gradient)
        tolerance = _GRADIENT_TOLERANCE_EPSILONS * jnp.finfo(base_gradient.dtype).eps * jnp.abs(base_gradient)
        is_same = (jnp.abs(gradient - base_gradient) <= tolerance) & (base_gradient < worst())
        changed = ~is_same & ~moved & (state.labels == _UNASSIGNED)
        linked = probe.linked | changed

        is_screening = state.evaluations <= _screening_evaluations(task)
        ends_screening = state.evaluations == _screening_evaluations(task)
        labels = jnp.where(ends_screening & ~linked, _SEPARABLE, state.labels)
        screened = state.replace(labels=labels, group=_next_group(labels))
        state = select(is_screening, screened, _grown(state, changed, math.inf))
        return state.replace(method=probe.replace(gradient=base_gradient, linked=linked))
