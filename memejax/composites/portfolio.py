"""Different algorithms that take turns, with most of the evaluations going to the one that is ahead."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Algorithm, init_state
from memejax.core.checks import require_instance, require_range, require_size
from memejax.core.outcome import Score
from memejax.core.plan import Loop, Plan, Reply, Update, focus
from memejax.core.pytree import Struct, concatenate, learned, repeat, rows, select, take, with_entry
from memejax.core.summary import Details, Summary
from memejax.core.task import Task
from memejax.evolvers.stagnation import clearly_beats

# A gain of less than this share of the value does not count as progress.
_CLEAR_GAIN = 1e-12
_TRAILING_SHARE = 0.25
# A lead of fewer rounding errors than this is no lead: both members have found the same optimum.
_ROUNDING_ERRORS = 64


class PortfolioState(Struct):
    """The members' states, and what the scheduler knows. All but the last two fields have a row for each member.

    Attributes:
        records: The best score that the member has found.
        debt: Its evaluations divided by its share. The member with the least runs next.
        evals_since_gain: Its evaluations since it last clearly beat its record.
        evals_used: Its evaluations before this generation.
        turn: The member that runs in this generation.
        evals_this_turn: What that one has spent in it.
    """

    members: tuple[object, ...] = learned("members")
    records: Score = learned("records")
    debt: Array = learned("debt")
    evals_since_gain: Array = learned("idle")
    evals_used: Array = learned("used")
    turn: Array
    evals_this_turn: Array


class Portfolio(Algorithm[PortfolioState]):
    """A generation is one generation of one member. The members do not share points, so each stays itself.

    Args:
        members: The algorithms. One that has converged gets no turns while another has not.
        trailing_shares: For each, the evaluations it gets while behind, for every one that the leader gets.
        head_start: The evaluations that the first member gets before the others begin; or for each member but the
            last, those that it gets before the next begins.
        patience: A leader that has not gained for this many of its evaluations goes back to its trailing share.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 2)
        >>> algorithm = mj.Portfolio([mj.DE(10), mj.Hopping()], trailing_shares=[0.25, 0.1], head_start=100)
        >>> algorithm.summary(problem.task, mj.init(algorithm, problem, 0).search).population.points.shape
        (11, 2)

    """

    searches_any_space = True

    members: tuple[Algorithm, ...]
    trailing_shares: tuple[float, ...]
    head_starts: tuple[float, ...]
    patience: float

    def __init__(
        self,
        members: Sequence[Algorithm],
        trailing_shares: Sequence[float] | None = None,
        head_start: float | Sequence[float] = 0,
        patience: float = math.inf,
    ) -> None:
        shares = (_TRAILING_SHARE,) * len(members) if trailing_shares is None else tuple(trailing_shares)
        require_size("the number of members", len(members))
        if len(shares) != len(members):
            raise ValueError(f"there are {len(members)} members but {len(shares)} trailing shares")
        for member, share in zip(members, shares, strict=True):
            require_instance("each member", member, Algorithm, "mj.CMAES()")
            require_range("each trailing share", share, 1e-4, 1)
        starts = tuple(head_start) if isinstance(head_start, Sequence) else (head_start,)
        for start in starts:
            require_range("head_start", start)
        require_range("patience", patience, 1)
        # One for each member but the last, with 0 where none was given.
        starts = (starts + (0,) * len(members))[: len(members) - 1]
        self._set(members=tuple(members), trailing_shares=shares, head_starts=starts, patience=patience)

    def _shown(self) -> dict[str, object]:
        is_usual = all(isinstance(share, float) and share == _TRAILING_SHARE for share in self.trailing_shares)
        has_head_start = not all(isinstance(start, int) and start == 0 for start in self.head_starts)
        return {
            "members": self.members,
            "trailing_shares": None if is_usual else self.trailing_shares,
            "head_start": self.head_starts if has_head_start else 0,
            "patience": self.patience,
        }

    def _summaries(self, task: Task, state: PortfolioState) -> list[Summary]:
        return [member.summary(task, own) for member, own in zip(self.members, state.members, strict=True)]

    def init(self, task: Task, key: Array, start: Array) -> PortfolioState:
        count = len(self.members)
        keys = random.split(key, count)
        members = [init_state(member, task, own, start) for member, own in zip(self.members, keys, strict=True)]
        return PortfolioState(
            members=tuple(members),
            records=task.unheard(count),
            debt=jnp.cumsum(jnp.asarray((0, *self.head_starts), float)),
            evals_since_gain=jnp.zeros(count),
            evals_used=jnp.zeros(count),
            turn=jnp.int32(0),
            evals_this_turn=jnp.int32(0),
        )

    def plan(self, task: Task) -> Plan:
        turns = [self._turn(task, index) for index in range(len(self.members))]
        return (Update(functools.partial(self._schedule, task)), *turns)

    def _shares(self, state: PortfolioState, evals_used: Array) -> Array:
        """1 for a member that leads and still gains, or is within its head start. Otherwise its trailing share."""
        best = take(state.records, state.records.argbest())
        rounding = _ROUNDING_ERRORS * jnp.finfo(state.debt.dtype).eps * jnp.abs(best.value)
        leads = best.gain_over(state.records) <= rounding
        still_gains = state.evals_since_gain < self.patience
        in_head_start = evals_used <= jnp.asarray((*self.head_starts, 0), float)
        return jnp.where((leads & still_gains) | in_head_start, 1, jnp.asarray(self.trailing_shares, float))

    def _schedule(self, task: Task, state: PortfolioState, key: Array) -> PortfolioState:
        """Charge the last turn to the member that had it, and choose the next."""
        ran = jnp.arange(len(self.members)) == state.turn
        evals_used = state.evals_used + jnp.where(ran, state.evals_this_turn, 0)
        debt = state.debt + jnp.where(ran, state.evals_this_turn / self._shares(state, evals_used), 0)
        converged = jnp.stack([each.converged for each in self._summaries(task, state)])
        queue = jnp.where(converged & ~converged.all(), jnp.inf, debt)
        return state.replace(
            debt=jnp.maximum(debt - queue.min(), 0),
            evals_used=evals_used,
            turn=queue.argmin().astype(jnp.int32),
            evals_this_turn=jnp.int32(0),
        )

    def _turn(self, task: Task, index: int) -> Loop:
        """A generation of one member, which runs only if it is that member's turn."""
        member = self.members[index]

        def put(state: PortfolioState, own: object) -> PortfolioState:
            return state.replace(members=with_entry(state.members, index, own))

        def record_reply(state: PortfolioState, reply: Reply) -> PortfolioState:
            top = repeat(take(reply.score, reply.score.argbest()), len(self.members))
            own = np.arange(len(self.members)) == index
            improves = own & top.beats(state.records)
            count = reply.cost.sum(dtype=jnp.int32)
            gained = improves & clearly_beats(top, state.records, _CLEAR_GAIN)
            return state.replace(
                records=select(improves, top, state.records),
                evals_this_turn=state.evals_this_turn + count,
                evals_since_gain=jnp.where(gained, 0, state.evals_since_gain + count * own),
            )

        own = focus(member.plan(task), lambda state: state.members[index], put, record_reply)
        return Loop(lambda state: state.turn == index, own)

    def _spans(self, task: Task, state: PortfolioState) -> list[tuple[Algorithm, object, slice]]:
        """Each member with its state, and its rows in the portfolio's population."""
        sizes = [rows(each.population) for each in self._summaries(task, state)]
        spans = [slice(sum(sizes[:index]), sum(sizes[: index + 1])) for index in range(len(sizes))]
        return list(zip(self.members, state.members, spans, strict=True))

    def observe(
        self, task: Task, state: PortfolioState, points: Array, reply: Reply, slots: Array | None = None
    ) -> PortfolioState:
        def receive(member: Algorithm, own: object, span: slice) -> object:
            if slots is None:
                return member.observe(task, own, points, reply)
            mine = (slots >= span.start) & (slots < span.stop)
            return member.observe(task, own, points, reply.only(mine), jnp.where(mine, slots - span.start, 0))

        return state.replace(members=tuple(receive(*entry) for entry in self._spans(task, state)))

    def rescore(self, task: Task, state: PortfolioState, score: Score) -> PortfolioState:
        members = tuple(member.rescore(task, own, take(score, span)) for member, own, span in self._spans(task, state))
        return state.replace(members=members, records=task.unheard(len(members)))

    def summary(self, task: Task, state: PortfolioState) -> Summary:
        """The details say which `member` ran and what it spent, and have its own figures. The others' are zero."""
        summaries = self._summaries(task, state)

        def stacked[Tree](singles: list[Tree]) -> Tree:
            return concatenate(*(repeat(single, 1) for single in singles))

        def details() -> Details:
            merged: Details = {}
            for index, each in enumerate(summaries):
                for name, figures in each.details.items():
                    label = f"{name} {index}" if name in merged else name
                    merged[label] = select(state.turn == index, figures, jax.tree.map(jnp.zeros_like, figures))
            return merged | {"member": state.turn, "member_evaluations": state.evals_this_turn}

        return Summary(
            task,
            population=lambda: concatenate(*(each.population for each in summaries)),
            converged=lambda: functools.reduce(jnp.logical_and, [each.converged for each in summaries]),
            recommendation=lambda: stacked([each.recommendation for each in summaries]).best(),
            optimum=lambda: take(stacked([each.optimum for each in summaries]), state.turn),
            details=details,
            endings=lambda: take(stacked([each.endings for each in summaries]), state.turn).within(state.turn),
        )
