"""A test of whether an objective is convex, in which case a local optimum is the only one."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Algorithm
from memejax.core.plan import Loop, Plan, Reply, Request
from memejax.core.population import Population
from memejax.core.pytree import Struct, learned, repeat, take
from memejax.core.summary import Endings, Summary
from memejax.core.task import Task

_POINTS_PER_LINE = 12
_LINES_PER_TICK = 2
_TICKS = 25
TEST_EVALUATIONS = _POINTS_PER_LINE * _LINES_PER_TICK * _TICKS
# How far a line reaches either way, as a share of the ranges. Most lines end at the bounds.
_REACH = 0.7
# A bulge of up to this many rounding errors of single precision proves nothing.
_ROUNDING = 16 * 2.0**-23


class ConvexityState(Struct):
    """`population` is the best point so far."""

    population: Population = learned("population")
    has_run: Array = learned("has_run")
    is_refuted: Array = learned("refuted")


class ConvexityTest(Algorithm[ConvexityState]):
    """Evaluates evenly spaced points on random lines, until one is above the mean of its two neighbours.

    It notices a narrow basin in far fewer evaluations than local searches take to fall into it. The whole test is one
    generation, after which it has converged. A refutation counts as a search that has ended elsewhere.
    """

    def init(self, task: Task, key: Array, start: Array) -> ConvexityState:
        nothing = Population(start, task.unheard())
        return ConvexityState(repeat(nothing, 1), has_run=jnp.bool(False), is_refuted=jnp.bool(False))

    def plan(self, task: Task) -> Plan:
        return (Loop(lambda state: ~state.is_refuted, super().plan(task), _TICKS),)

    def ask(self, task: Task, state: ConvexityState, key: Array) -> Request:
        domain = task.domain
        centre_key, direction_key = random.split(key)
        centres = domain.sample(centre_key, _LINES_PER_TICK)
        reach = _REACH * random.normal(direction_key, centres.shape)
        first = domain.clip(centres - reach)[None]
        last = domain.clip(centres + reach)[None]
        shares = np.linspace(0, 1, _POINTS_PER_LINE, dtype=centres.dtype)[:, None, None]
        return Request(domain.clip((first + shares * (last - first)).reshape(-1, domain.size)))

    def tell(self, task: Task, state: ConvexityState, request: Request, reply: Reply, key: Array) -> ConvexityState:
        values = reply.score.value.reshape(_POINTS_PER_LINE, _LINES_PER_TICK)
        bulges = values[1:-1] - (values[:-2] / 2 + values[2:] / 2) > _ROUNDING * jnp.abs(values[1:-1])
        # Nothing is known of what lies behind a failure, so it counts too.
        refutes = (bulges.any() | reply.score.failed.any()) & reply.heard.all()
        state = state.replace(has_run=jnp.bool(True), is_refuted=state.is_refuted | refutes)
        best = Population(request.points, reply.score).best()
        return state.replace(population=repeat(take(state.population, 0).or_better(task.domain, best), 1))

    def summary(self, task: Task, state: ConvexityState) -> Summary:
        nowhere = take(state.population, 0).only(jnp.bool(False))
        endings = Endings(count=state.is_refuted.astype(jnp.int32), worst=nowhere, attempt=jnp.int32(0))
        return Summary(task, state.population, converged=state.has_run, optimum=nowhere, endings=endings)
