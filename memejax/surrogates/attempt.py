"""One run of a surrogate-assisted search, from a first design until it stalls."""

import jax.numpy as jnp
from jax import Array

from memejax.core.population import Population
from memejax.core.pytree import Struct, learned, select, take
from memejax.core.task import Task
from memejax.evolvers.stagnation import clearly_beats
from memejax.surrogates.proposals import latin_hypercube

# The trust region's radius is in whitened coordinates, in which the region being searched has the radius 1.
_INITIAL_RADIUS = 2.0
_MIN_RADIUS = 0.3
_MAX_RADIUS = 12.0
_RADIUS_GROWTH = 2
_RADIUS_SHRINKAGE = 0.5
_MAX_INTERVAL_REQUESTS = 6
# A trial whose result is this late is given up.
_TIMEOUT_REQUESTS_PER_VARIABLE = 4
# People round the points that they are given, so a result counts as the trial's within this share of its step.
_TRIAL_TOLERANCE = 0.1

# A result earns the inner search this many generations, divided by the square root of the models' error.
_GENERATIONS_PER_RESULT = 0.13
_MIN_GENERATIONS_PER_RESULT = 0.03
_MAX_GENERATIONS_PER_RESULT = 1.5
MAX_CREDIT_GENERATIONS = 64


class TrustRegion(Struct):
    """A ball around the best point. Its predicted optimum is tried often while that succeeds, and otherwise seldom.

    Attributes:
        requests_left: The requests until the next trial. After each trial it counts down from `interval_requests`.
        trial: The last predicted optimum with its predicted score, or an empty row once its result is back.
    """

    radius: Array = learned("radius")
    requests_left: Array = learned("wait")
    interval_requests: Array = learned("patience")
    trial: Population

    def is_due(self, task: Task) -> Array:
        is_back = self.trial.score.failed
        is_overdue = self.requests_left < -_TIMEOUT_REQUESTS_PER_VARIABLE * task.domain.size
        return (self.requests_left <= 0) & (is_back | is_overdue)

    def after_requests(self, count: int, was_due: Array, trial: Population) -> "TrustRegion":
        return self.replace(
            requests_left=jnp.where(was_due, self.interval_requests, self.requests_left - count),
            trial=select(was_due, trial, self.trial),
        )

    def after_results(self, results: Population, heard: Array, best: Population) -> "TrustRegion":
        """If the trial is among the results, adapt the radius and the interval to how it did against `best`."""

        def distances_to_trial(points: Array) -> Array:
            return jnp.abs(points - self.trial.points[None]).max(axis=1)

        step_length = distances_to_trial(best.points[None])
        is_close = distances_to_trial(results.points) <= _TRIAL_TOLERANCE * step_length
        is_trial = heard & ~self.trial.score.failed & is_close
        score = take(results.score, is_trial.argmax())

        succeeded = score.beats(best.score)
        has_half_the_predicted_gain = 2 * score.gain_over(best.score) > self.trial.score.gain_over(best.score)
        factor_on_success = jnp.where(has_half_the_predicted_gain, _RADIUS_GROWTH, 1)
        factor = jnp.where(succeeded, factor_on_success, _RADIUS_SHRINKAGE)
        longer_interval = jnp.minimum(self.interval_requests + 1, _MAX_INTERVAL_REQUESTS)
        adapted = self.replace(
            radius=jnp.clip(self.radius * factor, _MIN_RADIUS, _MAX_RADIUS),
            interval_requests=jnp.where(succeeded, 1, longer_interval),
            trial=self.trial.only(jnp.bool(False)),
        )
        return select(is_trial.any(), adapted, self)


class Attempt(Struct):
    """Where the run stands.

    Attributes:
        earlier_results: How many had reached the archive when it began. The models see only later ones.
        design_requests: How many points it has asked for before it had models.
        is_searching: Whether the design is over and the inner search has started.
        results_since_gain: The results since `best` last clearly improved. `fits_since_gain` likewise.
        credit_generations: How many the inner search may still take on the models.
    """

    earlier_results: Array = learned("since")
    design: Array
    design_requests: Array = learned("designed")
    is_searching: Array = learned("begun")
    best: Population = learned("best")
    results_since_gain: Array = learned("idle")
    fits_since_gain: Array = learned("refits")
    credit_generations: Array = learned("credit")
    region: TrustRegion = learned("region")

    @classmethod
    def start(cls, task: Task, key: Array, design_size: int, earlier_results: Array) -> "Attempt":
        design = latin_hypercube(task, key, design_size)
        zero = jnp.int32(0)
        empty_row = Population(design[0], task.unheard())
        region = TrustRegion(
            radius=jnp.asarray(_INITIAL_RADIUS, float), requests_left=zero, interval_requests=zero + 1, trial=empty_row
        )
        return cls(
            earlier_results=earlier_results,
            design=design,
            design_requests=zero,
            is_searching=jnp.bool(False),
            best=empty_row,
            results_since_gain=zero,
            fits_since_gain=zero,
            credit_generations=jnp.zeros(()),
            region=region,
        )

    def after_results(
        self, task: Task, results: Population, heard: Array, model_error: Array, pace: float
    ) -> "Attempt":
        best_result = results.best()
        count = heard.sum(dtype=jnp.int32)
        gained = clearly_beats(best_result.score, self.best.score)
        per_result = _GENERATIONS_PER_RESULT / jnp.sqrt(model_error)
        earned = pace * count * jnp.clip(per_result, _MIN_GENERATIONS_PER_RESULT, _MAX_GENERATIONS_PER_RESULT)
        return self.replace(
            best=self.best.or_better(task.domain, best_result),
            results_since_gain=jnp.where(gained, 0, self.results_since_gain + count),
            fits_since_gain=jnp.where(gained, 0, self.fits_since_gain),
            credit_generations=jnp.minimum(self.credit_generations + earned, MAX_CREDIT_GENERATIONS),
            region=self.region.after_results(results, heard, self.best),
        )
