"""A problem: an objective, where to search, and in which direction."""

import copy
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from memejax.core import random
from memejax.core.arguments import Bounds, Devices
from memejax.core.checks import require_size
from memejax.core.export import Units
from memejax.core.mesh import as_mesh, on_every_device, spread
from memejax.core.objective import Modes, Objective, as_args, derivative_modes, standardise, trace
from memejax.core.outcome import Outcome
from memejax.core.plan import Needs
from memejax.core.precision import full_matmul_precision
from memejax.core.pytree import Struct, static
from memejax.core.task import Task
from memejax.spaces.bounds import require_bounds
from memejax.spaces.choice import as_space
from memejax.spaces.domain import Domain, build_domain
from memejax.spaces.layout import Layout, lay_out
from memejax.spaces.values import Scales


class Evaluation(Struct):
    """Outcomes of a batch as the objective gave them, with any derivatives in the flat values."""

    outcome: Outcome
    gradient: Array | None = None
    jacobian: Array | None = None


class Problem(Struct):
    """What to optimise. It is a pytree whose bounds, `x0` and `args` are traced, in the precision now set.

    Args:
        fun: A JAX function `fun(x, *args)` that returns a number or an `Outcome`. None if you evaluate the points
            yourself, between `ask` and `tell`.
        space: A space, a dict of spaces, or a list of `(low, high)` pairs.
        args: More arguments for `fun`.
        x0: A point that is evaluated first, exactly as given.
        maximize: Look for the highest value.
        grad: None offers gradients to the algorithm where JAX can take them, True insists, and False never does.
        noisy: The objective is `fun(x, key, *args)`, and the answer is the algorithm's recommendation.
        batch_size: Evaluate at most this many points at once, to bound memory.
        mesh: A `jax.sharding.Mesh` or a list of devices, which share each batch and any islands.
        returns: With `fun=None`, an example of an outcome, if it is more than a number.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> problem.task.domain.size, problem.task.gradients
        (3, True)
    """

    domain: Domain
    start: Array | None
    inputs: tuple[Array, ...]
    layout: Layout = static()
    objective: Objective | None = static()
    modes: Modes = static()
    signature: Any = static()
    maximize: bool = static()
    noisy: bool = static()
    has_x0: bool = static()
    batch_size: int | None = static()
    mesh: Mesh | None = static()

    def __init__(
        self,
        fun: Callable[..., Any] | None,
        space: Bounds,
        args: object = (),
        x0: object = None,
        maximize: bool = False,
        grad: bool | None = None,
        noisy: bool = False,
        batch_size: int | None = None,
        returns: object = 0.0,
        mesh: Devices = None,
    ) -> None:
        require_size("batch_size", batch_size)
        if grad not in (None, True, False):
            raise TypeError(f"grad must be None, True or False, not {grad!r}")
        layout, columns = lay_out(as_space(space, x0))
        start = None if x0 is None else layout.ravel(x0)
        if start is not None and layout.conditions:
            start = columns.filled(start, layout.in_use(start))
        require_bounds(layout, columns, start)
        if fun is None:
            objective = None
            inputs = ()
            outputs = jax.eval_shape(lambda: standardise(returns))
        else:
            objective, inputs = trace(fun, layout, as_args(fun, args, noisy), noisy)
            outputs = objective.outputs
        domain, start = build_domain(layout, columns, start)
        modes = derivative_modes(objective) if objective and grad is not False and domain.is_differentiable else Modes()
        if grad and modes.gradient is None:
            raise ValueError("grad=True needs real variables and an objective that JAX can differentiate")
        leaves, structure = jax.tree.flatten(outputs)
        # On the device once, rather than at every step.
        mesh = as_mesh(mesh)
        arrays = (domain, start, inputs)
        domain, start, inputs = jax.device_put(arrays) if mesh is None else on_every_device(mesh, arrays)
        self._set(domain=domain, start=start, inputs=inputs, layout=layout, objective=objective, modes=modes, mesh=mesh)
        self._set(signature=(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)))
        self._set(maximize=bool(maximize), noisy=bool(noisy), batch_size=batch_size, has_x0=x0 is not None)

    def replace(self, **changes: object) -> NoReturn:
        raise TypeError("a Problem holds a trace of its objective; build a new one, which compiles nothing")

    def outline(self, with_names: bool = False) -> "Problem":
        """All that a search needs but the objective. Code that is compiled for it serves every problem like it."""
        outline = copy.copy(self)
        outline._set(objective=None, inputs=(), layout=self.layout if with_names else self.layout.anonymous())
        return outline

    @property
    def sign(self) -> float:
        """What turns the user's values into ones to minimise, and back."""
        return -1.0 if self.maximize else 1.0

    @property
    def units(self) -> Units:
        return Units(Scales.of(self.domain), self.sign)

    def rounded(self, value: float) -> float:
        """The nearest value that the objective can give, so that a float32 0.1 reaches the target 0.1."""
        dtype = self.domain.lower.dtype if self.objective is None else self.objective.value_dtype
        with np.errstate(over="ignore"):
            return float(np.asarray(value, dtype))

    @property
    def outputs(self) -> Outcome:
        """The shapes and dtypes of one outcome."""
        structure, leaves = self.signature
        return structure.unflatten([jax.ShapeDtypeStruct(*leaf) for leaf in leaves])

    @property
    def task(self) -> Task:
        outputs = self.outputs
        return Task(
            self.domain,
            constraints=0 if outputs.constraints is None else outputs.constraints.size,
            noisy=self.noisy,
            residuals=0 if outputs.residuals is None else outputs.residuals.size,
            gradients=self.modes.gradient is not None,
            jacobians=self.modes.jacobian is not None,
            layout=self.layout,
            has_x0=self.has_x0,
            mesh=self.mesh,
        )

    def evaluate(self, values: Array, key: Array, needs: Needs = "value") -> Evaluation:
        """Run the objective on rows of flat values."""
        objective = self.objective
        if objective is None:
            raise ValueError("this problem has no JAX objective; evaluate its points yourself, with ask and tell")

        def one(inputs: tuple[Array, ...], point: Array, words: Array) -> Evaluation:
            if needs == "gradient":
                gradient, outcome = objective.gradient(self.modes.gradient, self.sign, inputs, point, words)
                return Evaluation(outcome, gradient=gradient)
            if needs == "jacobian":
                jacobian, outcome = objective.jacobian(self.modes.jacobian, inputs, point, words)
                return Evaluation(outcome, jacobian=jacobian)
            return Evaluation(objective(inputs, point, words))

        def several(inputs: tuple[Array, ...], batch: tuple[Array, Array]) -> Evaluation:
            if self.batch_size is None or self.batch_size >= len(batch[0]):
                return jax.vmap(one, (None, 0, 0))(inputs, *batch)
            return jax.lax.map(lambda row: one(inputs, *row), batch, batch_size=self.batch_size)

        shape = (len(values), 2)
        words = random.bits(key, shape) if self.noisy else jnp.zeros(shape, jnp.uint32)
        # The objective's own products have their precision already, but custom derivatives are traced only now.
        with full_matmul_precision():
            return spread(self.mesh, several, self.inputs, (values, words))
