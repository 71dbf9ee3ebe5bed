"""What an algorithm knows of a problem."""

from jax.sharding import Mesh

from memejax.core.outcome import Score
from memejax.core.pytree import Struct, static
from memejax.spaces.domain import Domain
from memejax.spaces.layout import Layout


class Task(Struct):
    """What an algorithm knows of a problem. It always minimises, in the domain's coordinates.

    Attributes:
        constraints: How many the objective returns; 0 for none. `residuals` likewise.
        gradients: Whether a tick may ask for the gradient; `jacobians` likewise for the residuals' Jacobian.
        layout: The names and shapes of the user's variables; None for a part of a problem.
        mesh: The devices that share the work, if there are several.

    Example:
        >>> import memejax as mj
        >>> task = mj.Problem(lambda x: mj.Outcome(x[0], constraints=x), [(-1, 1)] * 2).task
        >>> task.constraints, task.domain.size
        (2, 2)
    """

    domain: Domain
    constraints: int = static(default=0)
    noisy: bool = static(default=False)
    residuals: int = static(default=0)
    gradients: bool = static(default=False)
    jacobians: bool = static(default=False)
    layout: Layout | None = static(default=None)
    has_x0: bool = static(default=False)
    mesh: Mesh | None = static(default=None)

    @property
    def constrained(self) -> bool:
        return self.constraints > 0

    def unheard(self, *shape: int) -> Score:
        """The score of points that have not been evaluated. It loses to every other."""
        return Score.unheard(shape, self.constrained)
