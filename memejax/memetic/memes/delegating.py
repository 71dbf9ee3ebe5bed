"""A Newton-like meme that leaves the work to another, chosen to suit the task."""

from jax import Array

from memejax.core.checks import require_size
from memejax.core.plan import Needs
from memejax.core.pytree import static
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme, MemeState


class Delegating(Meme[MemeState]):
    """Passes the whole protocol, except `applies`, on to `delegate(task)`.

    The delegate is a Newton-like method, which may take finite differences in batches of `batch` points.
    """

    batch: int = static(default=64)

    def __post_init__(self) -> None:
        require_size("batch", self.batch)

    @property
    def superlinear(self) -> bool:
        return True

    def delegate(self, task: Task) -> Meme:
        raise NotImplementedError

    def needs(self, task: Task) -> Needs:
        return self.delegate(task).needs(task)

    def width(self, task: Task) -> int:
        return self.delegate(task).width(task)

    def window(self, task: Task) -> int:
        return self.delegate(task).window(task)

    def init(self, task: Task, point: Array, radius: Array) -> MemeState:
        return self.delegate(task).init(task, point, radius)

    def resume(self, task: Task, state: MemeState, point: Array, radius: Array) -> MemeState:
        return self.delegate(task).resume(task, state, point, radius)

    def propose(self, task: Task, state: MemeState, key: Array) -> tuple[Array, Array]:
        return self.delegate(task).propose(task, state, key)

    def hear(self, task: Task, state: MemeState, points: Array, feedback: Feedback) -> MemeState:
        return self.delegate(task).hear(task, state, points, feedback)
