"""`SurrogateAssisted`: any algorithm searches the models, and only the few best of its points are evaluated."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Algorithm, init_state, inject
from memejax.core.checks import require_instance, require_range, require_size
from memejax.core.outcome import Score
from memejax.core.plan import Loop, Plan, Reply, Request, Tick, Update, answered, focus_on
from memejax.core.population import Population
from memejax.core.pytree import Struct, concatenate, learned, repeat, select, static, take
from memejax.core.summary import Details, Endings, Summary
from memejax.core.task import Task
from memejax.evolvers.cmaes import CMAES
from memejax.surrogates.archive import Archive
from memejax.surrogates.attempt import MAX_CREDIT_GENERATIONS, Attempt
from memejax.surrogates.ensemble import Ensemble
from memejax.surrogates.fitted import FittedModels
from memejax.surrogates.model import Surrogate
from memejax.surrogates.proposals import choose, mutants, predicted_optimum, with_one_redrawn
from memejax.surrogates.whitening import MAX_CORRELATED_VARIABLES, Whitening

# The summary's population is this many of the best evaluated points.
_SUMMARY_POINTS = 8
# The driver measures the answer after each generation of a noisy search, which must stay a small share of the cost.
_NOISY_TICKS_PER_GENERATION = 12

# How far the models may lower a noisy sample, in units of the nearby values' spread.
_MAX_CORRECTION = 2.0

# The default sizes.
_BASE_POPULATION = 16
_MAX_EXTRA_POPULATION = 48
_EXTRA_DESIGN_POINTS = 4
_MIN_NEIGHBORS = 64
_MIN_NOISY_NEIGHBORS = 96
_MAX_NEIGHBORS = 320
_MIN_POOL_POINTS = 24

# For this many fits after a gain, the best point competes with the inner search's own, and there is no restart.
_ELITE_FITS = 10
# An attempt ends after this many results without a gain, or after the smaller number if its search has converged.
_STALL_RESULTS = 50
_STALL_RESULTS_PER_VARIABLE = 30
_CONVERGED_RESULTS = 10
_CONVERGED_RESULTS_PER_VARIABLE = 2
# In a discrete space, the inner search begins again at a new best point that is this far away, once whitened.
_RECENTRE_DISTANCE = 2.5
# A smaller request of the inner search says too little about where that search is centred.
_MIN_POINTS_FOR_CENTRE = 8

# The weight of a candidate's distance from known points, beside its rank.
_EXPLORATION = 0.3
_REDRAW_CANDIDATES = 3
_REDRAW_PROBABILITY = 0.35
_FALLBACK_RADIUS = 3.0
_EXTRA_FALLBACK_POINTS = 7


class AssistedState(Struct):
    """The state of a `SurrogateAssisted`.

    Attributes:
        inner: The state of the search on the models.
        committed: `inner` and `whitening` after the last generation that there was credit for.
        needs_refit: Whether results have come since the models were fitted.
        needs_generation: Whether the inner search is to take another generation before the next proposal.
        pool: The best points of the inner search's last generation, with their predicted scores.
        trial: The predicted optimum near the best point, as it was when that was last due.
        proposal: What the next tick asks for.
        finished: The best point of an attempt that has just ended, or an empty row.
    """

    inner: object = learned("inner")
    whitening: Whitening = learned("whitening")
    committed: tuple[object, Whitening]
    archive: Archive = learned("archive")
    models: FittedModels = learned("forecast")
    attempt: Attempt = learned("attempt")
    needs_refit: Array = learned("stale")
    needs_generation: Array
    pool: Population
    trial: Population
    proposal: Array
    finished: Population


def _is_stale(state: AssistedState) -> Array:
    return state.attempt.is_searching & state.needs_refit


def _has_new_failures(state: AssistedState) -> Array:
    return _is_stale(state) & state.models.has_failures


def _is_trial_due(task: Task, state: AssistedState) -> Array:
    return state.attempt.is_searching & state.attempt.region.is_due(task)


class SurrogateAssisted(Algorithm[AssistedState]):
    """For objectives that cost far more than the few milliseconds that it spends on each point.

    After a first design, `algorithm` runs on an ensemble of models that are fitted near it. Each generation evaluates
    the most promising of its points, or the predicted optimum in a trust region around the best point, and trains the
    models again. The better they predict, the further the algorithm runs between evaluations. Each constraint has its
    own models, and another one learns where the objective fails. A search that stalls starts again.

    Args:
        algorithm: What searches the models; `CMAES` with a large population if left out.
        models: An `Ensemble`, or the models for one.
        batch_size: How many points a generation evaluates.
        design_size: The random points before the first fit. None is 4 more than the number of variables.
        neighbors: How many points the models are trained on. None grows with the dimension, up to 320.
        archive_size: How many points are kept.
        pace: Multiplies the generations that the algorithm takes for each point that is evaluated.

    Example:
        >>> import memejax as mj
        >>> algorithm = mj.SurrogateAssisted(mj.DE(), mj.surrogates.Quadratic(), batch_size=4)
        >>> algorithm.ensemble.names
        ['Quadratic']
        >>> mj.minimize(mj.problems.sphere, [(-5, 5)] * 3, algorithm=algorithm, max_evals=60).fun < 0.01
        True
    """

    algorithm: Algorithm | None
    ensemble: Ensemble
    pace: float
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
        require_size("archive_size", archive_size, max(neighbors or 0, 2 * _SUMMARY_POINTS))
        require_range("pace", pace, 1e-3, 1e3)
        self._set(
            algorithm=algorithm,
            ensemble=models if isinstance(models, Ensemble) else Ensemble(models),
            pace=pace,
            batch_size=batch_size,
            design_size=design_size,
            neighbors=neighbors,
            archive_size=archive_size,
        )

    def _shown(self) -> dict[str, object]:
        settings = dict(vars(self))
        ensemble = settings.pop("ensemble")
        return settings | {"models": None if repr(ensemble) == repr(Ensemble()) else ensemble}

    def _inner(self, task: Task) -> tuple[Algorithm, Task]:
        """The algorithm, and the problem as the models present it."""
        size = task.domain.size
        population_size = _BASE_POPULATION + min(2 * size, _MAX_EXTRA_POPULATION)
        default: Algorithm = CMAES(max(population_size, 2 * self.batch_size), diagonal=size > MAX_CORRELATED_VARIABLES)
        model_task = task.replace(noisy=False, residuals=0, gradients=False, jacobians=False)
        return self.algorithm or default, model_task

    def _num_neighbors(self, task: Task) -> int:
        """By default, twice the points that determine a quadratic."""
        size = task.domain.size
        wanted = max((size + 1) * (size + 2), _MIN_NOISY_NEIGHBORS if task.noisy else _MIN_NEIGHBORS)
        return self.neighbors or min(wanted, _MAX_NEIGHBORS, self.archive_size)

    def _design_size(self, task: Task) -> int:
        wanted = self.design_size or task.domain.size + _EXTRA_DESIGN_POINTS
        return min(wanted, self.archive_size // 2)

    def init(self, task: Task, key: Array, start: Array) -> AssistedState:
        algorithm, model_task = self._inner(task)
        whitening = Whitening.around(start)
        inner = init_state(algorithm, model_task, key, start)
        attempt = Attempt.start(task, key, self._design_size(task), jnp.int32(0))
        models_key = random.split(key)[0]
        return AssistedState(
            inner=inner,
            whitening=whitening,
            committed=(inner, whitening),
            archive=Archive.empty(task, self.archive_size, self.batch_size),
            models=FittedModels.blank(task, self.ensemble, self._num_neighbors(task), whitening, models_key),
            attempt=attempt,
            needs_refit=jnp.bool(False),
            needs_generation=jnp.bool(False),
            pool=repeat(attempt.best, max(_MIN_POOL_POINTS, 2 * self.batch_size)),
            trial=attempt.best,
            proposal=repeat(start, self.batch_size),
            finished=attempt.best,
        )

    def plan(self, task: Task) -> Plan:
        def update(method: Callable[[Task, AssistedState, Array], AssistedState]) -> Update:
            return Update(functools.partial(method, task))

        def tell(state: AssistedState, request: Request, reply: Reply, key: Array) -> AssistedState:
            return self.observe(task, state, request.points, reply)

        def clear_finished(state: AssistedState, key: Array) -> AssistedState:
            return state.replace(finished=state.finished.only(jnp.bool(False)))

        algorithm, model_task = self._inner(task)
        inner_plan = focus_on("inner", algorithm.plan(model_task))
        on_models = answered(inner_plan, functools.partial(self._answer_from_models, task))
        one_batch: Plan = (
            Loop(functools.partial(self._has_stalled, task), (update(self._restart),), is_rare=True),
            Loop(functools.partial(self._is_design_done, task), (update(self._start_search),)),
            # Each loop is compiled by itself, and the compiler's memory follows the largest.
            Loop(_is_stale, (update(self._refit),)),
            Loop(_has_new_failures, (update(self._refit_failures),), is_rare=True),
            Loop(_is_stale, (update(self._update_search),)),
            update(self._prepare_generations),
            Loop(lambda state: state.needs_generation, (*on_models, update(self._charge)), MAX_CREDIT_GENERATIONS),
            Loop(functools.partial(_is_trial_due, task), (update(self._find_trial),)),
            update(self._propose),
            Tick(lambda state, key: Request(state.proposal), tell, asynchronous=True),
        )
        if task.noisy:
            return Update(clear_finished), Loop(lambda state: jnp.bool(True), one_batch, _NOISY_TICKS_PER_GENERATION)
        return Update(clear_finished), *one_batch

    def _is_of_attempt(self, state: AssistedState) -> Array:
        """Which rows of the archive have arrived during the present attempt."""
        return state.archive.arrivals > state.attempt.earlier_results

    def _has_stalled(self, task: Task, state: AssistedState) -> Array:
        algorithm, model_task = self._inner(task)
        attempt = state.attempt
        size = task.domain.size
        short_wait = _CONVERGED_RESULTS_PER_VARIABLE * size + _CONVERGED_RESULTS
        long_wait = _STALL_RESULTS_PER_VARIABLE * size + _STALL_RESULTS
        has_converged = algorithm.summary(model_task, state.inner).converged & (attempt.results_since_gain > short_wait)
        is_stuck = has_converged | (attempt.results_since_gain > long_wait)
        return attempt.is_searching & (attempt.fits_since_gain >= _ELITE_FITS) & is_stuck & (not task.noisy)

    def _restart(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        attempt = Attempt.start(task, key, self._design_size(task), state.archive.num_arrived)
        return state.replace(attempt=attempt, finished=state.attempt.best)

    def _is_design_done(self, task: Task, state: AssistedState) -> Array:
        """Whether enough points have been asked for, and at least half of them are back."""
        attempt = state.attempt
        wanted = self._design_size(task)
        num_usable = (self._is_of_attempt(state) & state.archive.complete).sum()
        # Results that it was told without asking count too.
        num_asked = jnp.maximum(attempt.design_requests, state.archive.num_arrived - attempt.earlier_results)
        return ~attempt.is_searching & (num_asked >= wanted) & (num_usable >= max(wanted // 2, 2))

    def _start_search(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        algorithm, model_task = self._inner(task)
        start = state.attempt.best.points
        inner = init_state(algorithm, model_task, key, start)
        inner = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), inner, state.inner)
        attempt = state.attempt.replace(
            is_searching=jnp.bool(True), results_since_gain=jnp.int32(0), credit_generations=jnp.zeros(())
        )
        return state.replace(
            inner=inner, whitening=Whitening.around(start), attempt=attempt, needs_refit=jnp.bool(True)
        )

    def _refit(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        eligible = self._is_of_attempt(state)
        return state.replace(
            models=state.models.refitted(task, self.ensemble, state.whitening, state.archive, eligible)
        )

    def _refit_failures(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        return state.replace(models=state.models.with_failures_fitted())

    def _update_search(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        """Bring the inner search up to date with the new models and the best point."""
        algorithm, model_task = self._inner(task)
        archive = state.archive
        attempt = state.attempt
        models = state.models
        best = attempt.best
        if task.noisy:
            # The lowest sample is a lucky one, so the models say which point is best.
            score = models.score(task, self.ensemble, archive.population.points)
            # Far from the search they may say anything, so they correct a sample by no more than noise could.
            least = archive.population.score.value - _MAX_CORRECTION * models.scale[0]
            smoothed = archive.population.replace(score=score.replace(value=jnp.maximum(score.value, least)))
            best = smoothed.only(self._is_of_attempt(state) & archive.complete).best()

        if self.algorithm is None and not task.noisy and not task.constrained:
            # CMA-ES keeps no scores from one generation to the next, and the best point's own is exact.
            inner = algorithm.rescore(
                model_task, state.inner, algorithm.summary(model_task, state.inner).population.score
            )
            elite = repeat(best, 1)
        else:
            inner, elite = self._with_predicted_scores(task, state, best)
        is_recent = attempt.fits_since_gain < _ELITE_FITS
        inner = inject(algorithm, model_task, inner, elite.only(is_recent[None]))
        attempt = attempt.replace(best=best, fits_since_gain=attempt.fits_since_gain + 1)
        return state.replace(inner=inner, attempt=attempt, needs_refit=jnp.bool(False))

    def _with_predicted_scores(self, task: Task, state: AssistedState, best: Population) -> tuple[object, Population]:
        """The inner search, and the best point as one row. It competes like the rest, so luck cannot hold a search."""
        algorithm, model_task = self._inner(task)
        population = algorithm.summary(model_task, state.inner).population
        points = task.domain.snap(jnp.concatenate([population.points, best.points[None]]))
        predicted = state.models.score(task, self.ensemble, points)
        new_score = select(population.score.failed, population.score, take(predicted, slice(-1)))
        elite = Population(best.points[None], take(predicted, slice(-1, None)))
        return algorithm.rescore(model_task, state.inner, new_score), elite

    def _prepare_generations(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        return state.replace(
            committed=(state.inner, state.whitening),
            needs_generation=state.attempt.is_searching,
            pool=state.pool.only(jnp.zeros(len(state.pool.points), bool)),
        )

    def _answer_from_models(self, task: Task, state: AssistedState, request: Request) -> tuple[AssistedState, Reply]:
        """Reply to the inner search with predictions, keep its best points, and let the whitening follow it."""
        algorithm, model_task = self._inner(task)
        points = task.domain.snap(request.points)
        live = request.mask
        predicted = Population(points, state.models.score(task, self.ensemble, points)).only(live)
        pool = concatenate(state.pool, predicted)
        pool = take(pool, pool.score.order()[: len(state.pool.points)])
        if len(points) >= _MIN_POINTS_FOR_CENTRE and request.live is None:
            centre = request.points.mean(axis=0)
        else:
            centre = algorithm.summary(model_task, state.inner).population.points.mean(axis=0)
        whitening = state.whitening.updated(task, centre, request.points, live)
        return state.replace(pool=pool, whitening=whitening), Reply(predicted.score, live)

    def _charge(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        """Take a generation from the credit. One without credit only fills the pool, and is then undone."""
        credit = state.attempt.credit_generations
        had_credit = credit >= 1
        inner, whitening = select(had_credit, (state.inner, state.whitening), state.committed)
        credit = jnp.where(had_credit, credit - 1, credit)
        is_last = credit < 1
        return state.replace(
            inner=inner,
            whitening=whitening,
            committed=(inner, whitening),
            needs_generation=credit >= 1,
            pool=state.pool.only(repeat(is_last, len(state.pool.points))),
            attempt=state.attempt.replace(credit_generations=credit),
        )

    def _propose(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        """Choose the next batch from tiers of candidates, which are listed in order of priority."""
        attempt = state.attempt
        redraw_key, near_key, far_key = random.split(key, 3)
        is_trial_due = _is_trial_due(task, state)
        trial = state.trial.only(is_trial_due)
        tiers = [repeat(trial, 1), self._design_candidates(task, attempt)]
        if not task.domain.is_continuous:
            tiers.append(self._redrawn_candidates(task, state, redraw_key, far_key))
        tiers += [state.pool, self._fallback_candidates(task, state, near_key, far_key)]
        tiers = [tier.replace(points=task.domain.snap(tier.points)) for tier in tiers]

        exploration = _EXPLORATION * attempt.is_searching
        points, indices = choose(task, state.models, state.archive, tiers, exploration, self.batch_size)
        is_trial_chosen = (indices == 0).any()
        attempt = attempt.replace(
            design_requests=attempt.design_requests + self.batch_size * ~attempt.is_searching,
            region=attempt.region.after_requests(self.batch_size, is_trial_due, trial.only(is_trial_chosen)),
        )
        return state.replace(proposal=points, attempt=attempt, archive=state.archive.with_requests(task.domain, points))

    def _find_trial(self, task: Task, state: AssistedState, key: Array) -> AssistedState:
        best = state.attempt.best.points
        radius = state.attempt.region.radius
        return state.replace(trial=predicted_optimum(task, self.ensemble, state.models, best, radius, key))

    def _design_candidates(self, task: Task, attempt: Attempt) -> Population:
        """The next points of the design, all with the same score. They are empty rows once it is over."""
        indices = attempt.design_requests + jnp.arange(self.batch_size, dtype=jnp.int32)
        points = take(attempt.design, indices % len(attempt.design))
        zero_score = jax.tree.map(jnp.zeros_like, task.unheard(self.batch_size))
        return Population(points, zero_score).only(~attempt.is_searching & (indices < len(attempt.design)))

    def _redrawn_candidates(self, task: Task, state: AssistedState, key: Array, chance_key: Array) -> Population:
        """Now and then, the best point with one variable drawn anew.

        Neighbouring options need not be alike, so no model can rule out one that has not been tried.
        """
        attempt = state.attempt
        points = task.domain.snap(with_one_redrawn(task, attempt.best.points, key, _REDRAW_CANDIDATES))
        is_drawn = random.uniform(chance_key) < _REDRAW_PROBABILITY
        is_wanted = attempt.is_searching & (attempt.results_since_gain > 0) & is_drawn
        candidates = Population(points, state.models.score(task, self.ensemble, points))
        return candidates.only(repeat(is_wanted, _REDRAW_CANDIDATES))

    def _fallback_candidates(self, task: Task, state: AssistedState, near_key: Array, far_key: Array) -> Population:
        """Random points near the best one and anywhere, for when no other candidate is new."""
        attempt = state.attempt
        count = self.batch_size + _EXTRA_FALLBACK_POINTS
        near = mutants(task, state.whitening, attempt.best.points, _FALLBACK_RADIUS, near_key, count)
        near = select(attempt.is_searching, near, task.domain.sample(near_key, count))
        points = jnp.concatenate([near, task.domain.sample(far_key, count)])
        return Population(points, task.unheard(len(points)))

    def observe(
        self, task: Task, state: AssistedState, points: Array, reply: Reply, slots: Array | None = None
    ) -> AssistedState:
        results = Population(task.domain.snap(points), reply.score)
        old = state.attempt
        constraints = reply.constraints
        if constraints is None:
            constraints = jnp.full((len(points), task.constraints), jnp.nan)
        outputs = jnp.hstack([reply.score.value[:, None], constraints])

        counted = reply.heard & ~reply.score.failed & jnp.isfinite(outputs).all(axis=1) & old.is_searching
        models = state.models.validated(task, self.ensemble, results.points, outputs, counted)
        attempt = old.after_results(task, results, reply.heard, jnp.exp(models.log_error.max()), self.pace)
        if not task.domain.is_continuous and not task.noisy:
            # The inner search begins again at a new best point that is far from where it was looking.
            inputs, _ = state.whitening.inputs(task, attempt.best.points[None])
            is_far = jnp.linalg.norm(inputs) > _RECENTRE_DISTANCE
            has_gained = attempt.results_since_gain < old.results_since_gain
            attempt = attempt.replace(is_searching=old.is_searching & ~(has_gained & is_far))
        return state.replace(
            archive=state.archive.with_results(task.domain, results.points, reply.score, reply.heard, outputs),
            models=models,
            attempt=attempt,
            needs_refit=state.needs_refit | reply.heard.any(),
        )

    def _best_evaluated(self, state: AssistedState) -> Population:
        evaluated = state.archive.population
        return take(evaluated, evaluated.score.order()[:_SUMMARY_POINTS])

    def rescore(self, task: Task, state: AssistedState, score: Score) -> AssistedState:
        """The archive is out of date too, so its values move by as much as the best point's has."""
        old_best = take(self._best_evaluated(state).score, 0)
        shift = jnp.where(old_best.failed | score.failed[0], 0, score.value[0] - old_best.value)

        def shifted(population: Population) -> Population:
            old = population.score
            value = jnp.where(old.failed, old.value, old.value + shift)
            return population.replace(score=old.replace(value=value))

        archive = state.archive
        archive = archive.replace(population=shifted(archive.population), outputs=archive.outputs.at[:, 0].add(shift))
        attempt = state.attempt.replace(best=shifted(state.attempt.best))
        return state.replace(archive=archive, attempt=attempt, needs_refit=jnp.bool(True))

    def summary(self, task: Task, state: AssistedState) -> Summary:
        """The details are each model's weight, and the ensemble's usual error as a share of the local spread."""

        def details() -> Details:
            weights = self.ensemble.weights(take(state.models.ensembles, 0))
            return {
                "model_weights": dict(zip(self.ensemble.names, weights, strict=True)),
                "model_error": jnp.exp(state.models.log_error[0]),
            }

        return Summary(
            task,
            population=lambda: self._best_evaluated(state),
            recommendation=lambda: state.attempt.best if task.noisy else state.archive.population.best(),
            optimum=state.finished,
            details=details,
            endings=lambda: Endings.at(state.finished, state.attempt.earlier_results),
        )
