"""Different algorithms that take turns, with most of the evaluations going to the one that is ahead."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Algorithm, init_state
from memejax.core.checks import require_instance, require_range, require_size
from memejax.core.outcome import Score
from memejax.core.plan import Loop, Plan, Reply, Update, focus
from memejax.core.population import Population
from memejax.core.pytree import Struct, concatenate, learned, repeat, rows, select, take, with_entry
from memejax.core.summary import Details, Summary
from memejax.core.task import Task
from memejax.evolvers.stagnation import clearly_beats

_CLEAR_GAIN = 1e-12
_TRAILING_SHARE = 0.25


class PortfolioState(Struct):
    """`debt` is each member's evaluations over its share, and the least in debt has the next `turn`.

    `idle` is each one's evaluations since it last clearly beat its record, and `used` all of them.
    """

    members: tuple[Any, ...] = learned("members")
    records: Score = learned("records")
    debt: Array = learned("debt")
    idle: Array = learned("idle")
    used: Array = learned("used")
    turn: Array
    spent: Array


class Portfolio(Algorithm[PortfolioState]):
    """A generation is one generation of one member. The members do not share points, so each stays itself.

    Args:
        members: The algorithms. One that has converged gets no turns while another has not.
        trailing_shares: For each, the evaluations it gets while behind, for every one that the leader gets.
        head_start: The evaluations that the first member gets before the others begin; or for each member but the
            last, those that it gets before the next begins.
        patience: A leader that has not gained for this many of its evaluations goes back to its trailing share.
    """

    searches_any_space = True

    members: tuple[Algorithm, ...]
    trailing_shares: tuple[float, ...]
    head_starts: tuple[float, ...]
    patience: Any

    def __init__(
        self,
        members: Sequence[Algorithm],
        trailing_shares: Sequence[float] | None = None,
        head_start: Any = 0,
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
        starts = (*starts, *[0] * len(members))[: len(members) - 1]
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
        count, zero = len(self.members), jnp.int32(0)
        members = tuple(
            init_state(member, task, own, start)
            for member, own in zip(self.members, random.split(key, count), strict=True)
        )
        debt = jnp.cumsum(jnp.asarray((0, *self.head_starts), float))
        return PortfolioState(members, task.unheard(count), debt, jnp.zeros(count), jnp.zeros(count), zero, zero)

    def plan(self, task: Task) -> Plan:
        def choose(state: PortfolioState, key: Array) -> PortfolioState:
            ran = jnp.arange(len(self.members)) == state.turn
            # A lead within rounding is no lead: both have found the same optimum.
            best = take(state.records, state.records.argbest())
            level = best.gain_over(state.records) <= 64 * jnp.finfo(state.debt.dtype).eps * jnp.abs(best.value)
            used = state.used + jnp.where(ran, state.spent, 0)
            is_fresh = used <= jnp.asarray((*self.head_starts, 0), float)
            shares = jnp.where(
                (level & (state.idle < self.patience)) | is_fresh, 1, jnp.asarray(self.trailing_shares, float)
            )
            debt = state.debt + jnp.where(ran, state.spent / shares, 0)
            ended = jnp.stack([each.converged for each in self._summaries(task, state)])
            waiting = jnp.where(ended & ~ended.all(), jnp.inf, debt)
            turn = waiting.argmin().astype(jnp.int32)
            return state.replace(debt=jnp.maximum(debt - waiting.min(), 0), used=used, turn=turn, spent=jnp.int32(0))

        return (Update(choose), *(self._turn(task, index) for index in range(len(self.members))))

    def _turn(self, task: Task, index: int) -> Loop:
        member = self.members[index]

        def put(state: PortfolioState, own: Any) -> PortfolioState:
            return state.replace(members=with_entry(state.members, index, own))

        def overhear(state: PortfolioState, reply: Reply) -> PortfolioState:
            top = repeat(take(reply.score, reply.score.argbest()), len(self.members))
            own = np.arange(len(self.members)) == index
            improves = own & top.beats(state.records)
            count = reply.cost.sum(dtype=jnp.int32)
            idle = jnp.where(improves & clearly_beats(top, state.records, _CLEAR_GAIN), 0, state.idle + count * own)
            return state.replace(records=select(improves, top, state.records), spent=state.spent + count, idle=idle)

        own = focus(member.plan(task), lambda state: state.members[index], put, overhear)
        return Loop(lambda state: state.turn == index, own)

    def _spans(self, task: Task, state: PortfolioState) -> list[tuple[Algorithm, Any, slice]]:
        sizes = [rows(each.population) for each in self._summaries(task, state)]
        spans = [slice(sum(sizes[:index]), sum(sizes[: index + 1])) for index in range(len(sizes))]
        return list(zip(self.members, state.members, spans, strict=True))

    def observe(
        self, task: Task, state: PortfolioState, points: Array, reply: Reply, slots: Array | None = None
    ) -> PortfolioState:
        def receive(member: Algorithm, own: Any, span: slice) -> Any:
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

        def stacked(singles: list[Population]) -> Population:
            return concatenate(*(repeat(single, 1) for single in singles))

        def details() -> Details:
            merged: Details = {}
            for index, each in enumerate(summaries):
                for name, figures in each.details.items():
                    label = f"{name} {index}" if name in merged else name
                    merged[label] = select(state.turn == index, figures, jax.tree.map(jnp.zeros_like, figures))
            return merged | {"member": state.turn, "member_evaluations": state.spent}

        return Summary(
            task,
            population=lambda: concatenate(*(each.population for each in summaries)),
            converged=lambda: functools.reduce(jnp.logical_and, [each.converged for each in summaries]),
            recommendation=lambda: stacked([each.recommendation for each in summaries]).best(),
            optimum=lambda: take(stacked([each.optimum for each in summaries]), state.turn),
            details=details,
        )
