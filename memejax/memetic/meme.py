"""The protocol of a meme: a local search as a state machine that proposes points and hears their values."""

from typing import Any

from jax import Array

from memejax.core.plan import Needs
from memejax.core.pytree import Struct
from memejax.core.settings import Settings
from memejax.core.task import Task


class Feedback(Struct):
    """What a meme hears, one row for each point that it proposed.

    `value` is finite and lower is better. It is `worst()` where the point failed, was not live, or broke a constraint
    that the search had been meeting. A search that starts infeasible hears the violation instead of the value.
    The other fields are there if the meme `needs` them, and may hold NaN.
    """

    value: Array
    gradient: Array | None = None
    residuals: Array | None = None
    jacobian: Array | None = None


class Meme(Settings):
    """Base of local searches. The methods describe one search; `Memetic` maps them over its lanes.

    A state is any `Struct` with a boolean field `done`, set when the search has converged. After `init` and after
    `resume`, the first row proposed must be the point itself, which is how the meme learns its value.
    """

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def superlinear(self) -> bool:
        """Whether it needs only a few more steps once it is close to an optimum."""
        return False

    def applies(self, task: Task) -> bool:
        """Whether the meme can work on this kind of problem. By default, wherever all variables are numbers."""
        return task.domain.supports_arithmetic

    def needs(self, task: Task) -> Needs:
        return "value"

    def width(self, task: Task) -> int:
        """How many points it proposes at once."""
        return 1

    def window(self, task: Task) -> int:
        """Enough evaluations to judge whether it is still making progress."""
        return 4 * task.domain.size + 10

    def init(self, task: Task, point: Array, radius: Array) -> Any:
        """A new search from `point`, whose first steps are about `radius` long in each coordinate."""
        raise NotImplementedError

    def resume(self, task: Task, state: Any, point: Array, radius: Array) -> Any:
        """Go on from `point`, which another meme has reached meanwhile, keeping what still holds."""
        return self.init(task, point, radius)

    def propose(self, task: Task, state: Any, key: Array) -> tuple[Array, Array]:
        """`width` points inside the bounds, and which are live. At least one must be."""
        raise NotImplementedError

    def hear(self, task: Task, state: Any, points: Array, feedback: Feedback) -> Any:
        raise NotImplementedError
