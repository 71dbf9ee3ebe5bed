"""`SurrogateAssisted`: any algorithm searches the models, and only the few best of its points are paid for."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.core import random
from memejax.core.algorithm import Algorithm, init_state, inject
from memejax.core.checks import require_instance, require_range, require_size
from memejax.core.outcome import Score
from memejax.core.plan import Loop, Plan, Reply, Request, Tick, Update, answered, focus_on
from memejax.core.population import Population
from memejax.core.pytree import Struct, concatenate, learned, repeat, select, static, take
from memejax.core.summary import Details, Summary
from memejax.core.task import Task
from memejax.evolvers.cmaes import CMAES
from memejax.surrogates.archive import Archive
from memejax.surrogates.attempt import MOST_GENERATIONS, Attempt
from memejax.surrogates.chart import MOST_CORRELATED, Chart
from memejax.surrogates.ensemble import Ensemble
from memejax.surrogates.forecast import Forecast
from memejax.surrogates.model import Surrogate
from memejax.surrogates.proposals import choose, mutants, predicted_optimum, ventures

_SHOWN = 8
_NOISY_TICKS = 12
# For this many fits after a gain, the champion competes with the inner search's own points, and there is no restart.
_ELITE_FITS = 10
_BOLDNESS = 0.3
_VENTURES, _VENTURE_SHARE, _FAR = 3, 0.35, 2.5


class AssistedState(Struct):
    """`inner` is the search on the models, and `settled` the last state of it and of its chart that counts.

    Attributes:
        stale: Results have come since the models were fitted.
        pool: The best points of the inner search's last generation, with their predicted scores.
        proposal: What the next tick asks for.
        finished: The champion of an attempt that has just ended, or an empty row.
    """

    inner: Any = learned("inner")
    chart: Chart = learned("whitening")
    settled: tuple[Any, Chart]
    archive: Archive = learned("archive")
    forecast: Forecast = learned("forecast")
    attempt: Attempt = learned("attempt")
    stale: Array = learned("stale")
    rehearsing: Array
    pool: Population
    proposal: Array
    finished: Population


class SurrogateAssisted(Algorithm[AssistedState]):
    """For objectives that cost far more than the few milliseconds that it spends on each point.

    After a first design, `algorithm` runs on an ensemble of models that are fitted near it. Each generation pays for
    the most promising of its points, or for the predicted optimum in a trust region around the best point, and trains
    the models again. The better they predict, the further the algorithm runs between payments. Each constraint has
    its own models, and another one learns where the objective fails. A search that stalls starts again.

    Args:
        algorithm: What searches the models; `CMAES` with a large population if left out.
        models: An `Ensemble`, or the models for one.
        batch_size: How many points a generation pays for.
        design_size: The random points before the first fit. None is 4 more than the number of variables.
        neighbors: How many points the models are trained on. None grows with the dimension, up to 320.
        archive_size: How many points are kept.
        pace: Multiplies the generations that the algorithm takes for each point paid.
    """

    algorithm: Algorithm | None
    ensemble: Ensemble
    pace: Any
    batch_size: int = static()
    design_size: int | None = static()
    neighbors: int | None = static()
    archive_size: int = static()

    def __init__(
        self,
        algorithm: Algorithm | None = None,
        models: Ensemble | Sequence[Surrogate] | Surrogate | None = None,
        batch_size: int = 1,
        design_size: int | None = None,
        neighbors: int | None = None,
        archive_size: int = 1024,
        pace: float = 1.0,
    ) -> None:
        if algorithm is not None:
            require_instance("algorithm", algorithm, Algorithm, "mj.CMAES()")
        require_size("batch_size", batch_size)
        require_size("design_size", design_size, 2)
        require_size("neighbors", neighbors, 2)
        require_size("archive_size", archive_size, max(neighbors or 0, 2 * _SHOWN))
        require_range("pace", pace, 1e-3, 1e3)
        self._set(algorithm=algorithm, ensemble=models if isinstance(models, Ensemble) else Ensemble(models), pace=pace)
        self._set(batch_size=batch_size, design_size=design_size, neighbors=neighbors, archive_size=archive_size)

    def _shown(self) -> dict[str, object]:
        settings = dict(vars(self))
        ensemble = settings.pop("ensemble")
        return settings | {"models": None if repr(ensemble) == repr(Ensemble()) else ensemble}

    def _inner(self, task: Task) -> tuple[Algorithm, Task]:
        """The algorithm, and the problem as the models present it."""
        size = task.domain.size
        default: Algorithm = CMAES(max(16 + 2 * min(size, 24), 2 * self.batch_size), diagonal=size > MOST_CORRELATED)
        return self.algorithm or default, task.replace(noisy=False, residuals=0, gradients=False, jacobians=False)

    def _neighbors(self, task: Task) -> int:
        size = task.domain.size
        return self.neighbors or min(max((size + 1) * (size + 2), 96 if task.noisy else 64), 320, self.archive_size)

    def _design_size(self, task: Task) -> int:
        return min(self.design_size or task.domain.size + 4, self.archive_size // 2)

    def init(self, task: Task, key: Array, start: Array) -> AssistedState:
        (algorithm, modelled), chart, no = self._inner(task), Chart.around(start), jnp.bool(False)
        inner, attempt = (
            init_state(algorithm, modelled, key, start),
            Attempt.start(task, key, self._design_size(task), jnp.int32(0)),
        )
        archive = Archive.empty(task, self.archive_size, self.batch_size)
        forecast = Forecast.blank(task, self.ensemble, self._neighbors(task), chart, random.split(key)[0])
        pool, proposal = repeat(attempt.champion, max(24, 2 * self.batch_size)), repeat(start, self.batch_size)
        return AssistedState(
            inner, chart, (inner, chart), archive, forecast, attempt, no, no, pool, proposal, attempt.champion
        )

    def plan(self, task: Task) -> Plan:
        def update(method: Any) -> Plan:
            return (Update(functools.partial(method, task)),)

        def tell(state: AssistedState, request: Request, reply: Reply, key: Array) -> AssistedState:
            return self.observe(task, state, request.points, reply)

        algorithm, modelled = self._inner(task)
        generation = answered(focus_on("inner", algorithm.plan(modelled)), functools.partial(self._answer, task))
        payment = (
            Loop(functools.partial(self._has_stalled, task), update(self._restart)),
            Loop(functools.partial(self._is_designed, task), update(self._begin)),
            Loop(lambda state: state.attempt.begun & state.stale, update(self._refit)),
            *update(self._open),
            Loop(lambda state: state.rehearsing, (*generation, *update(self._count)), MOST_GENERATIONS),
            *update(self._propose),
            Tick(lambda state, key: Request(state.proposal), tell, asynchronous=True),
        )
        forget = Update(lambda state, key: state.replace(finished=state.finished.only(jnp.bool(False))))
        # The driver measures the answer after each generation of a noisy search, which must stay a small share.
        return (forget, *((Loop(lambda state: jnp.bool(True), payment, _NOISY_TICKS),) if task.noisy else payment))

    def _eligible(self, state: AssistedState) -> Array:
        return state.archive.stamps > state.attempt.since

    def _has_stalled(self, task: Task, state: AssistedState) -> Array:
        algorithm, modelled = self._inner(task)
        attempt, size = state.attempt, task.domain.size
        converged = algorithm.summary(modelled, state.inner).converged & (attempt.idle > 2 * size + 10)
        return (
            attempt.begun
            & (attempt.refits >= _ELITE_FITS)
            & (converged | (attempt.idle > 30 * size + 50))
            & (not task.noisy)
        )

    def _restart(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        return state.replace(
            attempt=Attempt.start(task, key, self._design_size(task), state.archive.count),
            finished=state.attempt.champion,
        )

    def _is_designed(self, task: Task, state: AssistedState) -> Array:
        """Enough has been asked for, and at least half of it is back."""
        attempt, wanted = state.attempt, self._design_size(task)
        usable = (self._eligible(state) & state.archive.complete).sum()
        asked = jnp.maximum(attempt.designed, state.archive.count - attempt.since)
        return ~attempt.begun & (asked >= wanted) & (usable >= max(wanted // 2, 2))

    def _begin(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        (algorithm, modelled), start = self._inner(task), state.attempt.champion.points
        inner = jax.tree.map(
            lambda new, old: jnp.asarray(new, old.dtype), init_state(algorithm, modelled, key, start), state.inner
        )
        attempt = state.attempt.replace(begun=jnp.bool(True), idle=jnp.int32(0), credit=jnp.zeros(()))
        return state.replace(inner=inner, chart=Chart.around(start), attempt=attempt, stale=jnp.bool(True))

    def _refit(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        algorithm, modelled = self._inner(task)
        forecast = state.forecast.refitted(task, self.ensemble, state.chart, state.archive, self._eligible(state))
        held, champion = algorithm.summary(modelled, state.inner).population, state.attempt.champion
        if task.noisy:
            # The lowest sample is a lucky one, so the models say which point is best.
            known = state.archive.population.replace(
                score=forecast.score(task, self.ensemble, state.archive.population.points)
            )
            champion = known.only(self._eligible(state) & state.archive.complete).best()
        score = forecast.score(
            task, self.ensemble, task.domain.snap(jnp.concatenate([held.points, champion.points[None]]))
        )
        inner = algorithm.rescore(modelled, state.inner, select(held.score.failed, held.score, take(score, slice(-1))))
        # The champion competes at its predicted score, like the rest, so that one lucky value cannot hold the search.
        guest = Population(champion.points[None], take(score, slice(-1, None)))
        inner = inject(algorithm, modelled, inner, guest.only((state.attempt.refits < _ELITE_FITS)[None]))
        attempt = state.attempt.replace(champion=champion, refits=state.attempt.refits + 1)
        return state.replace(forecast=forecast, inner=inner, attempt=attempt, stale=jnp.bool(False))

    def _open(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        return state.replace(
            settled=(state.inner, state.chart),
            rehearsing=state.attempt.begun,
            pool=state.pool.only(jnp.zeros(len(state.pool.points), bool)),
        )

    def _answer(self, task: Task, state: AssistedState, request: Request) -> tuple[AssistedState, Reply]:
        algorithm, modelled = self._inner(task)
        points, live = task.domain.snap(request.points), request.mask
        found = Population(points, state.forecast.score(task, self.ensemble, points)).only(live)
        pool = concatenate(state.pool, found)
        pool = take(pool, pool.score.order()[: len(state.pool.points)])
        many = len(points) >= 8
        centre = (
            request.points
            if many and request.live is None
            else algorithm.summary(modelled, state.inner).population.points
        ).mean(axis=0)
        chart = state.chart.following(task, centre, request.points, live)
        return state.replace(pool=pool, chart=chart), Reply(found.score, live)

    def _count(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        """A generation for which there is no credit only supplies fresh points, and is then undone."""
        credit = state.attempt.credit
        inner, chart = select(credit >= 1, (state.inner, state.chart), state.settled)
        credit = jnp.where(credit >= 1, credit - 1, credit)
        return state.replace(
            inner=inner,
            chart=chart,
            settled=(inner, chart),
            rehearsing=credit >= 1,
            pool=state.pool.only(repeat(credit < 1, len(state.pool.points))),
            attempt=state.attempt.replace(credit=credit),
        )

    def _propose(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        attempt, forecast, count, domain = state.attempt, state.forecast, self.batch_size, task.domain
        leap_key, venture_key, near_key, far_key = random.split(key, 4)
        champion, due = attempt.champion, attempt.begun & attempt.region.is_due(task)
        leap = lax.cond(
            due,
            lambda: predicted_optimum(task, self.ensemble, forecast, champion.points, attempt.region.radius, leap_key),
            lambda: champion.only(jnp.bool(False)),
        )
        places = attempt.designed + jnp.arange(count, dtype=jnp.int32)
        design = Population(
            take(attempt.design, places % len(attempt.design)), jax.tree.map(jnp.zeros_like, task.unheard(count))
        )
        tiers = [repeat(leap, 1), design.only(~attempt.begun & (places < len(attempt.design)))]
        if not domain.is_continuous:
            # Neighbouring options need not be alike, so no model can rule out one that has not been tried.
            points = domain.snap(ventures(task, champion.points, venture_key, _VENTURES))
            wanted = attempt.begun & (attempt.idle > 0) & (random.uniform(far_key) < _VENTURE_SHARE)
            tiers.append(
                Population(points, forecast.score(task, self.ensemble, points)).only(repeat(wanted, _VENTURES))
            )
        near = select(
            attempt.begun,
            mutants(task, state.chart, champion.points, 3.0, near_key, count + 7),
            domain.sample(near_key, count + 7),
        )
        spare = jnp.concatenate([near, domain.sample(far_key, count + 7)])
        tiers += [state.pool, Population(spare, task.unheard(len(spare)))]
        tiers = [tier.replace(points=domain.snap(tier.points)) for tier in tiers]
        points, places = choose(task, forecast, state.archive, tiers, _BOLDNESS * attempt.begun, count)
        region = attempt.region.after_requests(count, due, leap.only((places == 0).any()))
        attempt = attempt.replace(designed=attempt.designed + count * ~attempt.begun, region=region)
        return state.replace(proposal=points, attempt=attempt, archive=state.archive.with_requests(domain, points))

    def observe(
        self, task: Task, state: AssistedState, points: Array, reply: Reply, slots: Array | None = None
    ) -> AssistedState:
        results, heard, old = Population(task.domain.snap(points), reply.score), reply.heard, state.attempt
        unknown = jnp.full((len(points), task.constraints), jnp.nan)
        outputs = jnp.hstack([reply.score.value[:, None], unknown if reply.constraints is None else reply.constraints])
        counted = heard & ~reply.score.failed & jnp.isfinite(outputs).all(axis=1) & old.begun
        forecast = lax.cond(
            counted.any(),
            lambda: state.forecast.judged(task, self.ensemble, results.points, outputs, counted),
            lambda: state.forecast,
        )
        attempt = old.after_results(task, results, heard, jnp.exp(forecast.log_error.max()), self.pace)
        if not task.domain.is_continuous and not task.noisy:
            # The inner search begins again at a champion that is far from where it was looking.
            distance = jnp.linalg.norm(state.chart.inputs(task, attempt.champion.points[None])[0])
            attempt = attempt.replace(begun=old.begun & ~((attempt.idle < old.idle) & (distance > _FAR)))
        archive = state.archive.with_results(task.domain, results.points, reply.score, heard, outputs)
        return state.replace(archive=archive, forecast=forecast, attempt=attempt, stale=state.stale | heard.any())

    def _best_paid(self, state: AssistedState) -> Population:
        known = state.archive.population
        return take(known, known.score.order()[:_SHOWN])

    def rescore(self, task: Task, state: AssistedState, score: Score) -> AssistedState:
        """The archive is out of date too, so its values move by as much as the best point's has."""
        old, archive = take(self._best_paid(state).score, 0), state.archive
        shift = jnp.where(old.failed | score.failed[0], 0, score.value[0] - old.value)

        def shifted(population: Population) -> Population:
            own = population.score
            return population.replace(score=own.replace(value=jnp.where(own.failed, own.value, own.value + shift)))

        archive = archive.replace(population=shifted(archive.population), outputs=archive.outputs.at[:, 0].add(shift))
        attempt = state.attempt.replace(champion=shifted(state.attempt.champion))
        return state.replace(archive=archive, attempt=attempt, stale=jnp.bool(True))

    def summary(self, task: Task, state: AssistedState) -> Summary:
        """The details are each model's weight, and the ensemble's usual error as a share of the local spread."""

        def details() -> Details:
            weights = self.ensemble.weights(take(state.forecast.models, 0))
            return {
                "model_weights": dict(zip(self.ensemble.names, weights, strict=True)),
                "model_error": jnp.exp(state.forecast.log_error[0]),
            }

        return Summary(
            task,
            population=lambda: self._best_paid(state),
            recommendation=lambda: state.attempt.champion if task.noisy else state.archive.population.best(),
            optimum=state.finished,
            details=details,
        )
