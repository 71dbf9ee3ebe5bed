"""The protocol of a meme: a local search as a state machine that proposes points and hears their values."""

from typing import Protocol

from jax import Array

from memejax.core.plan import Needs, Reply
from memejax.core.pytree import Struct
from memejax.core.settings import Settings
from memejax.core.task import Task


class Feedback(Struct):
    """What a meme hears about the points that it proposed, one row for each.

    Attributes:
        value: The values, [points]. They are finite, and lower is better. A point that failed, was not live, or broke
            a constraint that the search had been meeting has the largest float. A search that starts infeasible hears
            the violation instead of the value.
        gradient: The values' gradients in coordinates, [points, variables], if the meme `needs` them. Like the next
            two, they may hold NaN.
        residuals: The objective's residuals, [points, residuals], if the meme `needs` them or their Jacobian.
        jacobian: Their derivatives, [points, residuals, variables], if the meme `needs` them.

    Example:
        >>> import memejax as mj
        >>> import jax.numpy as jnp
        >>> feedback = mj.memes.Feedback(value=jnp.array([3.0, 1.0]))
        >>> int(feedback.value.argmin()), feedback.gradient
        (1, None)
    """

    value: Array
    gradient: Array | None = None
    residuals: Array | None = None
    jacobian: Array | None = None

    @classmethod
    def of(cls, value: Array, reply: Reply, needs: Needs) -> "Feedback":
        """A reply has any residuals, but a meme hears them only if it asked."""
        residuals = reply.residuals if needs in ("residuals", "jacobian") else None
        return cls(value=value, gradient=reply.gradient, residuals=residuals, jacobian=reply.jacobian)


class MemeState(Protocol):
    """All that `Memetic` reads of a meme's state."""

    @property
    def done(self) -> Array: ...


class Meme[State: MemeState](Settings):
    """Base of local searches. The methods describe one search; `Memetic` maps them over its lanes.

    A state is any `Struct` with a boolean field `done`, set when the search has converged. After `init` and after
    `resume`, the first row proposed must be the point itself, which is how the meme learns its value.

    A subclass defines `init`, `propose` and `hear`. For a type checker it may name its state, as in `Meme[MyState]`.
    `mj.testing.check_meme` checks that it keeps the rules.

    Example:
        >>> import memejax as mj
        >>> import jax, jax.numpy as jnp
        >>> class Iterate(mj.Struct):
        ...     point: jax.Array
        ...     done: jax.Array
        >>> class Halve(mj.memes.Meme[Iterate]):
        ...     def init(self, task, point, radius):
        ...         return Iterate(point, done=jnp.bool(False))
        ...     def propose(self, task, state, key):
        ...         return state.point[None], jnp.ones(1, bool)
        ...     def hear(self, task, state, points, feedback):
        ...         return Iterate(task.domain.clip(points[0] / 2), done=feedback.value[0] < 1e-6)
        >>> mj.testing.check_meme(Halve())
    """

    @property
    def name(self) -> str:
        """Its label in `details`."""
        return type(self).__name__

    @property
    def superlinear(self) -> bool:
        """Whether it needs only a few more steps once it is close to an optimum."""
        return False

    def applies(self, task: Task) -> bool:
        """Whether the meme can work on this kind of problem. By default, wherever all variables are numbers."""
        return task.domain.supports_arithmetic

    def needs(self, task: Task) -> Needs:
        """What it must hear besides the value: a "gradient", "residuals", or those and their "jacobian"."""
        return "value"

    def width(self, task: Task) -> int:
        """How many points it proposes at once."""
        return 1

    def window(self, task: Task) -> int:
        """Enough evaluations to judge whether it is still making progress."""
        return 4 * task.domain.size + 10

    def init(self, task: Task, point: Array, radius: Array) -> State:
        """A new search from `point`, whose first steps are about `radius` long in each coordinate."""
        raise NotImplementedError

    def resume(self, task: Task, state: State, point: Array, radius: Array) -> State:
        """Go on from `point`, which another meme has reached meanwhile, keeping what still holds."""
        return self.init(task, point, radius)

    def propose(self, task: Task, state: State, key: Array) -> tuple[Array, Array]:
        """Points inside the bounds, [width, variables], and which are live, [width]. At least one must be."""
        raise NotImplementedError

    def hear(self, task: Task, state: State, points: Array, feedback: Feedback) -> State:
        """The next state, given the feedback on the `points` that `propose` gave."""
        raise NotImplementedError
