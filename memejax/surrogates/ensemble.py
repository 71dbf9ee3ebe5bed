"""Several models as one, each weighed by how well it predicts points that it has not seen."""

from collections.abc import Sequence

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

# Errors are clipped, so that the logarithm is finite for a perfect model and for one that has failed.
_MIN_ERROR = 1e-9
_MAX_ERROR = 1 / _MIN_ERROR


class EnsembleState(Struct):
    """Each model's state, and the running mean of the logarithm of its error."""

    members: tuple[object, ...] = learned("members")
    log_errors: Array = learned("log_errors")


def log_error(predicted: Array, actual: Array) -> Array:
    """The logarithm of the error, which is absolute for values up to 1 and relative for larger ones."""
    error = jnp.abs(predicted - actual) / jnp.maximum(jnp.abs(actual), 1)
    error = jnp.where(jnp.isnan(error), jnp.inf, error)
    return jnp.log(jnp.clip(error, _MIN_ERROR, _MAX_ERROR))


def running_mean(mean: Array, batch: Array, counted: Array, rate: float) -> Array:
    """An exponential moving average after the `counted` rows of `batch`, as if they came at once."""
    count = counted.sum()
    mask = counted.reshape(-1, *[1] * mean.ndim)
    batch_mean = jnp.where(mask, batch, 0).sum(axis=0) / jnp.maximum(count, 1)
    return batch_mean + (1 - rate) ** count * (mean - batch_mean)


def _inputs_for(model: Surrogate, inputs: Array, aligned: Array | None) -> Array:
    return aligned if model.axis_aligned and aligned is not None else inputs


class Ensemble(Settings):
    """The prediction `sum(c_i * model_i(x))`, with c_i in proportion to `1 / e_i**power`.

    e_i is a running geometric mean of model i's error on each new point, taken before any model is trained on it.
    See Lim, Jin, Ong and Sendhoff (2010), "Generalizing surrogate-assisted evolutionary computation".

    Args:
        models: By default a Gaussian process, a full and a separable quadratic, radial basis functions and an MLP.
        power: 1 is the published rule, under which a bad model adds as much error as a good one.
        rate: The share of e_i that each new point replaces.

    Example:
        >>> import memejax as mj
        >>> import jax, jax.numpy as jnp
        >>> ensemble = mj.surrogates.Ensemble([mj.surrogates.Quadratic(), mj.surrogates.RadialBasis()], 1, rate=1)
        >>> state = ensemble.init(8, 2, jax.random.key(0))
        >>> opinions = jnp.array([[0.1, 0.3]])  # of a point whose true value is 0
        >>> state = ensemble.judge(state, opinions, values=jnp.zeros(1), counted=jnp.array([True]))
        >>> [round(weight, 2) for weight in ensemble.weights(state).tolist()]
        [0.75, 0.25]
    """

    models: tuple[Surrogate, ...]
    power: float
    rate: float

    def __init__(
        self, models: Sequence[Surrogate] | Surrogate | None = None, power: float = 4.0, rate: float = 0.08
    ) -> None:
        if models is None:
            models = (GaussianProcess(), Quadratic(), Quadratic(separable=True), RadialBasis(), MLP())
        models = (models,) if isinstance(models, Surrogate) else tuple(models)
        require_size("the number of models", len(models))
        for model in models:
            require_instance("each model", model, Surrogate, "mj.surrogates.Quadratic()")
        require_range("power", power)
        require_range("rate", rate, 1e-4, 1)
        self._set(models=models, power=power, rate=rate)

    @property
    def names(self) -> list[str]:
        """Each model's name, followed by its index if another has the same."""
        names = [model.name for model in self.models]
        return [name if names.count(name) == 1 else f"{name} {index}" for index, name in enumerate(names)]

    def init(self, rows: int, features: int, key: Array) -> EnsembleState:
        """The state before any training, in which all models weigh the same."""
        keys = random.split(key, len(self.models))
        members = tuple(model.init(rows, features, own_key) for model, own_key in zip(self.models, keys, strict=True))
        return EnsembleState(members, jnp.zeros(len(members)))

    def fit(self, state: EnsembleState, samples: Samples, aligned: Array | None = None) -> EnsembleState:
        """Train every model. `aligned` are the inputs for those that are `axis_aligned`, if they differ."""
        members = tuple(
            model.fit(member, samples.replace(inputs=_inputs_for(model, samples.inputs, aligned)))
            for model, member in zip(self.models, state.members, strict=True)
        )
        return state.replace(members=members)

    def opinions(self, state: EnsembleState, inputs: Array, aligned: Array | None = None) -> Array:
        """Each model's prediction, [rows, models]."""
        predictions = [
            model.predict(member, _inputs_for(model, inputs, aligned))
            for model, member in zip(self.models, state.members, strict=True)
        ]
        return jnp.stack(predictions, axis=1)

    def weights(self, state: EnsembleState) -> Array:
        """Each model's weight, [models]. They add up to 1."""
        return nn.softmax(-self.power * state.log_errors)

    def combine(self, state: EnsembleState, opinions: Array) -> Array:
        """The weighted sum of `opinions`, [rows]. One that is not finite counts as 0."""
        finite = jnp.where(jnp.isfinite(opinions), opinions, 0)
        return (finite * self.weights(state)[None]).sum(axis=1)

    def predict(self, state: EnsembleState, inputs: Array, aligned: Array | None = None) -> Array:
        """The ensemble's prediction, [rows]."""
        return self.combine(state, self.opinions(state, inputs, aligned))

    def judge(self, state: EnsembleState, opinions: Array, values: Array, counted: Array) -> EnsembleState:
        """Hold the models' `opinions` of points that they were not trained on against the true values."""
        errors = log_error(opinions, values[:, None])
        return state.replace(log_errors=running_mean(state.log_errors, errors, counted, self.rate))
