"""The models of one problem: an ensemble for the value and for each constraint, and a model of where it fails."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.core import random
from memejax.core.outcome import Score, worst
from memejax.core.pytree import Struct, learned, take
from memejax.core.task import Task
from memejax.surrogates.archive import Archive
from memejax.surrogates.chart import Chart, feature_count
from memejax.surrogates.ensemble import Ensemble, EnsembleState, log_error, running_mean
from memejax.surrogates.kernels import Expansion, RadialBasis, squares
from memejax.surrogates.model import Samples

_HIGHEST = 1e6
_RISK = RadialBasis(noise=0.1, length=1.5)
_MOST_RISK = 0.4


class Forecast(Struct):
    """The first axis of `models`, `offset`, `scale` and `log_error` is over the value and the constraints.

    Attributes:
        chart: That of the last fit.
        offset: With `scale`, what turns the models' values into the objective's.
        log_error: The running error of each whole ensemble, in the models' units.
        risk: The model of failure, which counts only if `risky`.
        neighbours: The features of the points that were trained on, where `near`.
    """

    chart: Chart = learned("whitening")
    models: EnsembleState = learned("models")
    offset: Array = learned("offset")
    scale: Array = learned("scale")
    log_error: Array = learned("log_error")
    risk: Expansion = learned("risk")
    risky: Array = learned("risky")
    neighbours: Array = learned("neighbours")
    near: Array = learned("near")

    @classmethod
    def blank(cls, task: Task, ensemble: Ensemble, rows: int, chart: Chart, key: Array) -> "Forecast":
        features, zeros = feature_count(task), jnp.zeros(1 + task.constraints)
        models = jax.vmap(lambda key: ensemble.init(rows, features, key))(random.split(key, len(zeros)))
        risk = Expansion.blank(rows, features)
        return cls(
            chart, models, zeros, zeros + 1, zeros - 1, risk, jnp.bool(False), risk.centres, jnp.zeros(rows, bool)
        )

    def refitted(self, task: Task, ensemble: Ensemble, chart: Chart, archive: Archive, eligible: Array) -> "Forecast":
        """Train on the `eligible` points of the archive that are nearest to the chart's centre."""
        inputs, aligned = chart.inputs(task, archive.population.points)
        nearness = jnp.where(eligible, -squares(inputs), -jnp.inf).astype(jnp.float32)
        chosen = lax.top_k(nearness, len(self.near))[1]
        inputs, aligned, outputs, near = take((inputs, aligned, archive.outputs, eligible), chosen)
        used, failed = (near & take(each, chosen) for each in (archive.complete, archive.population.score.failed))

        # Heights are measured from the lowest value, or from a constraint's edge. Those of the nearest set the unit.
        offset = jnp.zeros_like(self.offset).at[0].set(jnp.where(used, outputs[:, 0], worst()).min())
        heights = jnp.where(used[:, None], jnp.clip(outputs - offset[None], -worst(), worst()), 0)
        typical = used & (jnp.cumsum(used) <= task.domain.size + 10)
        scale = jnp.nanmedian(jnp.where(typical[:, None] & (heights != 0), jnp.abs(heights), jnp.nan), axis=0)
        scale = jnp.where(scale > 0, scale, jnp.where(jnp.abs(heights).max(0) > 0, jnp.abs(heights).max(0), 1))
        values = jnp.clip(heights / scale[None], -_HIGHEST, _HIGHEST).T

        def fit(state: EnsembleState, values: Array) -> EnsembleState:
            weights = used / ((1 + values**2) * (1 + squares(inputs)))
            return ensemble.fit(state, Samples(inputs, values, weights), aligned)

        failures = Samples(inputs, failed.astype(float), near.astype(float))
        risk = lax.cond(failed.any(), lambda: _RISK.fit(self.risk, failures), lambda: self.risk)
        models = jax.vmap(fit)(self.models, values)
        return Forecast(chart, models, offset, scale, self.log_error, risk, failed.any(), inputs, near)

    def heights(self, task: Task, ensemble: Ensemble, points: Array) -> Array:
        """The predictions in the models' units, [1 + constraints, points]."""
        return jax.vmap(ensemble.predict, (0, None, None))(self.models, *self.chart.inputs(task, points))

    def score(self, task: Task, ensemble: Ensemble, points: Array) -> Score:
        """The predicted scores. A point must clear each constraint by its usual error, and be unlikely to fail."""
        heights, violation = self.heights(task, ensemble, points), None
        if task.constrained:
            margins = heights[1:] + jnp.minimum(jnp.exp(self.log_error[1:, None]), 0.1)
            violation = (jnp.maximum(margins, 0) * self.scale[1:, None]).sum(axis=0)
        fails = lax.cond(
            self.risky,
            lambda: _RISK.predict(self.risk, self.chart.inputs(task, points)[0]) > _MOST_RISK,
            lambda: jnp.zeros(len(points), bool),
        )
        return Score.of(jnp.where(fails, jnp.nan, self.offset[0] + self.scale[0] * heights[0]), violation)

    def judged(self, task: Task, ensemble: Ensemble, points: Array, outputs: Array, counted: Array) -> "Forecast":
        """Hold the models against the outputs of points that they have not been trained on."""
        inputs = self.chart.inputs(task, points)
        values = jnp.clip((outputs - self.offset[None]) / self.scale[None], -_HIGHEST, _HIGHEST)

        def judge(state: EnsembleState, error: Array, values: Array) -> tuple[EnsembleState, Array]:
            opinions = ensemble.opinions(state, *inputs)
            error = running_mean(error, log_error(ensemble.combine(state, opinions), values), counted, ensemble.rate)
            return ensemble.judge(state, opinions, values, counted), error

        models, error = jax.vmap(judge)(self.models, self.log_error, values.T)
        return self.replace(models=models, log_error=error)
