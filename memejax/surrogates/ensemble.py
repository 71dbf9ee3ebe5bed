"""Several models as one, each weighed by how well it predicts points that it has not seen."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, nn

from memejax.core import random
from memejax.core.checks import require_instance, require_range, require_size
from memejax.core.pytree import Struct, learned
from memejax.core.settings import Settings
from memejax.surrogates.gaussian_process import GaussianProcess
from memejax.surrogates.kernels import Quadratic, RadialBasis
from memejax.surrogates.mlp import MLP
from memejax.surrogates.model import Samples, Surrogate

# An error counts as at least this, since a perfect model has none, and at most its inverse.
_LEAST_ERROR = 1e-9


class EnsembleState(Struct):
    """Each model's state, and the running mean of the logarithm of its error."""

    members: tuple[Any, ...] = learned("members")
    log_errors: Array = learned("log_errors")


def log_error(predicted: Array, actual: Array) -> Array:
    """For values of about 1. Beyond that the error is relative."""
    error = jnp.abs(predicted - actual) / jnp.maximum(jnp.abs(actual), 1)
    return jnp.log(jnp.clip(jnp.where(jnp.isnan(error), jnp.inf, error), _LEAST_ERROR, 1 / _LEAST_ERROR))


def running_mean(mean: Array, news: Array, counted: Array, rate: Any) -> Array:
    """An exponential mean after the `counted` rows of `news`, as if they came at once."""
    count = counted.sum()
    fresh = jnp.where(counted.reshape(-1, *[1] * mean.ndim), news, 0).sum(axis=0) / jnp.maximum(count, 1)
    return fresh + (1 - rate) ** count * (mean - fresh)


class Ensemble(Settings):
    """The prediction `sum(c_i * model_i(x))`, with c_i in proportion to `1 / e_i**power`.

    e_i is a running geometric mean of model i's error on each new point, taken before any model is trained on it.
    See Lim, Jin, Ong and Sendhoff (2010), "Generalizing surrogate-assisted evolutionary computation".

    Args:
        models: By default a Gaussian process, a full and a separable quadratic, radial basis functions and an MLP.
        power: 1 is the published rule, under which a bad model adds as much error as a good one.
        rate: The share of e_i that each new point replaces.
    """

    models: tuple[Surrogate, ...]
    power: Any
    rate: Any

    def __init__(
        self, models: Sequence[Surrogate] | Surrogate | None = None, power: Any = 4.0, rate: Any = 0.08
    ) -> None:
        if models is None:
            models = GaussianProcess(), Quadratic(), Quadratic(separable=True), RadialBasis(), MLP()
        models = (models,) if isinstance(models, Surrogate) else tuple(models)
        require_size("the number of models", len(models))
        for model in models:
            require_instance("each model", model, Surrogate, "mj.surrogates.Quadratic()")
        require_range("power", power)
        require_range("rate", rate, 1e-4, 1)
        self._set(models=models, power=power, rate=rate)

    @property
    def names(self) -> list[str]:
        names = [model.name for model in self.models]
        return [name if names.count(name) == 1 else f"{name} {index}" for index, name in enumerate(names)]

    def init(self, rows: int, features: int, key: Array) -> EnsembleState:
        keys = random.split(key, len(self.models))
        members = tuple(model.init(rows, features, own) for model, own in zip(self.models, keys, strict=True))
        return EnsembleState(members, jnp.zeros(len(members)))

    def _each(self, state: EnsembleState, inputs: Array, aligned: Array | None) -> list[tuple[Surrogate, Any, Array]]:
        pairs = zip(self.models, state.members, strict=True)
        return [(model, own, aligned if model.axis_aligned and aligned is not None else inputs) for model, own in pairs]

    def fit(self, state: EnsembleState, samples: Samples, aligned: Array | None = None) -> EnsembleState:
        """Train every model. `aligned` are the inputs for those that are `axis_aligned`, if they differ."""
        each = self._each(state, samples.inputs, aligned)
        return state.replace(members=tuple(model.fit(own, samples.replace(inputs=x)) for model, own, x in each))

    def opinions(self, state: EnsembleState, inputs: Array, aligned: Array | None = None) -> Array:
        """Each model's prediction, [rows, models]."""
        return jnp.stack([model.predict(own, x) for model, own, x in self._each(state, inputs, aligned)], axis=1)

    def weights(self, state: EnsembleState) -> Array:
        return nn.softmax(-self.power * state.log_errors)

    def combine(self, state: EnsembleState, opinions: Array) -> Array:
        return (jnp.where(jnp.isfinite(opinions), opinions, 0) * self.weights(state)[None]).sum(axis=1)

    def predict(self, state: EnsembleState, inputs: Array, aligned: Array | None = None) -> Array:
        return self.combine(state, self.opinions(state, inputs, aligned))

    def judge(self, state: EnsembleState, opinions: Array, values: Array, counted: Array) -> EnsembleState:
        """Hold the models' `opinions` of points that they were not trained on against the true values."""
        errors = log_error(opinions, values[:, None])
        return state.replace(log_errors=running_mean(state.log_errors, errors, counted, self.rate))
