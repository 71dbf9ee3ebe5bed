"""The models of one problem: an ensemble for the value and for each constraint, and a model of where it fails."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.core import random
from memejax.core.outcome import Score, worst
from memejax.core.pytree import Struct, learned, repeat, rows, take
from memejax.core.task import Task
from memejax.surrogates.archive import Archive
from memejax.surrogates.ensemble import Ensemble, EnsembleState, log_error, running_mean
from memejax.surrogates.kernels import Expansion, RadialBasis, squared_norms
from memejax.surrogates.model import Samples
from memejax.surrogates.whitening import Whitening, feature_count

_MAX_SCALED_OUTPUT = 1e6
# The scale of an output comes from the nearest points: one for each variable, and this many more.
_EXTRA_POINTS_FOR_SCALE = 10
# In the models' units.
_MAX_CONSTRAINT_MARGIN = 0.1

# It is trained on 1 for a failure and 0 otherwise, so it predicts roughly a probability.
_FAILURE_MODEL = RadialBasis(noise=0.1, length=1.5)
_MAX_FAILURE_PROBABILITY = 0.4


def _typical_size(outputs: Array, is_typical: Array) -> Array:
    """For each column, the median size of the typical rows that are not 0. Failing that the largest, or else 1."""
    sizes = jnp.where(is_typical[:, None], jnp.abs(outputs), 0)
    count = (sizes > 0).sum(axis=0)
    # The zeros sort first, and the two middle entries are one if the count is odd.
    middles = len(sizes) - 1 - jnp.stack([jnp.maximum(count - 1, 0) // 2, count // 2])
    median = (jnp.take_along_axis(jnp.sort(sizes, axis=0), middles, axis=0, mode="clip") / 2).sum(axis=0)
    largest = jnp.abs(outputs).max(0)
    return jnp.where(median > 0, median, jnp.where(largest > 0, largest, 1))


def _for_each_output(function: Callable[..., Any], *stacked: object) -> Any:
    """`vmap` over the value and the constraints. For the value alone it would only slow the tracing."""
    if rows(stacked) > 1:
        return jax.vmap(function)(*stacked)
    return repeat(function(*take(stacked, 0)), 1)


class FittedModels(Struct):
    """The first axis of `ensembles`, `offset`, `scale` and `log_error` is over the value and the constraints.

    Attributes:
        whitening: That of the last fit.
        offset: With `scale`, what turns the models' values into the objective's.
        log_error: The running error of each whole ensemble, in the models' units.
        failure_model: It counts only if the last fit `has_failures` among its points.
        neighbours: The features of the points that were trained on, in the rows where `is_neighbour`.
        has_failed: Which of those failed.
    """

    whitening: Whitening = learned("whitening")
    ensembles: EnsembleState = learned("models")
    offset: Array = learned("offset")
    scale: Array = learned("scale")
    log_error: Array = learned("log_error")
    failure_model: Expansion = learned("risk")
    has_failures: Array = learned("risky")
    neighbours: Array = learned("neighbours")
    is_neighbour: Array = learned("near")
    has_failed: Array

    @classmethod
    def blank(cls, task: Task, ensemble: Ensemble, rows: int, whitening: Whitening, key: Array) -> "FittedModels":
        features = feature_count(task)
        zeros = jnp.zeros(1 + task.constraints)
        keys = random.split(key, len(zeros))
        failure_model = Expansion.blank(rows, features)
        return cls(
            whitening=whitening,
            ensembles=_for_each_output(lambda key: ensemble.init(rows, features, key), keys),
            offset=zeros,
            scale=zeros + 1,
            log_error=zeros - 1,
            failure_model=failure_model,
            has_failures=jnp.bool(False),
            neighbours=failure_model.centres,
            is_neighbour=jnp.zeros(rows, bool),
            has_failed=jnp.zeros(rows, bool),
        )

    def refitted(
        self, task: Task, ensemble: Ensemble, whitening: Whitening, archive: Archive, eligible: Array
    ) -> "FittedModels":
        """Train on the `eligible` points of the archive that are nearest to the whitening's centre."""
        inputs, aligned = whitening.inputs(task, archive.population.points)
        nearness = jnp.where(eligible, -squared_norms(inputs), -jnp.inf).astype(jnp.float32)
        chosen = lax.top_k(nearness, len(self.is_neighbour))[1]
        inputs, aligned, outputs, is_neighbour = take((inputs, aligned, archive.outputs, eligible), chosen)
        used = is_neighbour & take(archive.complete, chosen)
        failed = is_neighbour & take(archive.population.score.failed, chosen)

        # Values are measured from the lowest one, and constraints from their edge at 0.
        lowest_value = jnp.where(used, outputs[:, 0], worst()).min()
        offset = jnp.zeros_like(self.offset).at[0].set(lowest_value)
        shifted = jnp.where(used[:, None], jnp.clip(outputs - offset[None], -worst(), worst()), 0)
        is_typical = used & (jnp.cumsum(used) <= task.domain.size + _EXTRA_POINTS_FOR_SCALE)
        scale = _typical_size(shifted, is_typical)
        scaled = jnp.clip(shifted / scale[None], -_MAX_SCALED_OUTPUT, _MAX_SCALED_OUTPUT)

        def fit(state: EnsembleState, values: Array) -> EnsembleState:
            # Low and near points weigh most.
            weights = used / ((1 + values**2) * (1 + squared_norms(inputs)))
            return ensemble.fit(state, Samples(inputs, values, weights), aligned)

        return self.replace(
            whitening=whitening,
            ensembles=_for_each_output(fit, self.ensembles, scaled.T),
            offset=offset,
            scale=scale,
            has_failures=failed.any(),
            neighbours=inputs,
            is_neighbour=is_neighbour,
            has_failed=failed,
        )

    def with_failures_fitted(self) -> "FittedModels":
        """Train the failure model on the points of the last fit."""
        failures = Samples(self.neighbours, self.has_failed.astype(float), self.is_neighbour.astype(float))
        return self.replace(failure_model=_FAILURE_MODEL.fit(self.failure_model, failures))

    def predict(self, task: Task, ensemble: Ensemble, points: Array) -> Array:
        """The predictions in the models' units, [1 + constraints, points]."""
        inputs, aligned = self.whitening.inputs(task, points)
        return _for_each_output(lambda state: ensemble.predict(state, inputs, aligned), self.ensembles)

    def score(self, task: Task, ensemble: Ensemble, points: Array) -> Score:
        return self.score_of(task, points, self.predict(task, ensemble, points))

    def score_of(self, task: Task, points: Array, predicted: Array) -> Score:
        """The scores of predictions. A point must clear each constraint by its usual error, and be unlikely to fail."""

        def is_likely_to_fail() -> Array:
            inputs, _ = self.whitening.inputs(task, points)
            return _FAILURE_MODEL.predict(self.failure_model, inputs) > _MAX_FAILURE_PROBABILITY

        violation = None
        if task.constrained:
            margins = jnp.minimum(jnp.exp(self.log_error[1:, None]), _MAX_CONSTRAINT_MARGIN)
            excesses = jnp.maximum(predicted[1:] + margins, 0)
            violation = (excesses * self.scale[1:, None]).sum(axis=0)
        fails = lax.cond(self.has_failures, is_likely_to_fail, lambda: jnp.zeros(len(points), bool))
        values = self.offset[0] + self.scale[0] * predicted[0]
        return Score.of(jnp.where(fails, jnp.nan, values), violation)

    def validated(
        self, task: Task, ensemble: Ensemble, points: Array, outputs: Array, counted: Array
    ) -> "FittedModels":
        """Update the models' errors from the outputs of points that they have not been trained on."""
        inputs, aligned = self.whitening.inputs(task, points)
        scaled = jnp.clip((outputs - self.offset[None]) / self.scale[None], -_MAX_SCALED_OUTPUT, _MAX_SCALED_OUTPUT)

        def validate(state: EnsembleState, mean_error: Array, values: Array) -> tuple[EnsembleState, Array]:
            opinions = ensemble.opinions(state, inputs, aligned)
            errors = log_error(ensemble.combine(state, opinions), values)
            mean_error = running_mean(mean_error, errors, counted, ensemble.rate)
            return ensemble.judge(state, opinions, values, counted), mean_error

        ensembles, mean_errors = _for_each_output(validate, self.ensembles, self.log_error, scaled.T)
        return self.replace(ensembles=ensembles, log_error=mean_errors)
