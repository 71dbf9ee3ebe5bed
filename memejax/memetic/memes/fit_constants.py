"""Fit the constants of a program."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core.checks import require_range, require_size
from memejax.core.plan import Needs
from memejax.core.pytree import Struct, columns, static, take
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme, MemeState
from memejax.memetic.memes.bfgs import BFGS
from memejax.memetic.memes.levenberg_marquardt import LevenbergMarquardt
from memejax.memetic.memes.on_programs import ProgramMeme, Stall
from memejax.memetic.memes.quasi_newton import QuasiNewton
from memejax.programs.grammar import CONSTANT
from memejax.spaces.box import Box
from memejax.spaces.domain import build_domain
from memejax.spaces.layout import lay_out

# The first steps, as a share of the largest constant.
_RELATIVE_RADIUS = 0.3
# It stops after this many windows without a clear gain.
_PATIENCE_WINDOWS = 2


class FitConstantsState(Struct):
    """The first point, the `places` of its constants, padded with the domain's size, and the search on those."""

    point: Array
    places: Array
    inner: MemeState
    stall: Stall
    done: Array


class FitConstants(ProgramMeme[FitConstantsState]):
    """Levenberg-Marquardt on a program's constants, if the objective returns residuals; otherwise BFGS.

    Args:
        most: How many constants are fitted. Any further ones keep their values.
        least_gain: It stops when about a dozen steps have not gained this share of the value.
        part: Which of the space's programs it works on, in the order of their keys.

    Example:
        >>> import memejax as mj
        >>> meme = mj.memes.FitConstants(most=8)
        >>> algorithm = mj.Memetic(mj.GA(), memes=[meme])
        >>> problem = mj.Problem(lambda program: program.size, mj.Programs(2))
        >>> meme.applies(problem.task)
        True
    """

    most: int = static(default=12)
    least_gain: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        require_size("most", self.most)
        require_range("least_gain", self.least_gain, 0, 1)

    @property
    def superlinear(self) -> bool:
        return True

    def applies(self, task: Task) -> bool:
        return super().applies(task) and self.space(task).constants is not None

    def _fitter(self, task: Task) -> Meme:
        if task.residuals:
            return LevenbergMarquardt()
        return BFGS() if task.gradients else QuasiNewton()

    def _subtask(self, task: Task, places: Array | None = None) -> Task:
        """The constants as unbounded variables. Those that the program does not have are fixed."""
        domain, _ = build_domain(*lay_out(Box(-np.inf, np.inf, shape=self.most)), np.zeros(self.most))
        if places is not None:
            ends = ("lower", "upper", "home_lower", "home_upper", "low_value", "high_value")
            absent = places >= task.domain.size
            domain = domain.replace(**{end: jnp.where(absent, 0, getattr(domain, end)) for end in ends})
        return task.replace(domain=domain, layout=None)

    def needs(self, task: Task) -> Needs:
        return self._fitter(task).needs(self._subtask(task))

    def width(self, task: Task) -> int:
        return self._fitter(task).width(self._subtask(task))

    def window(self, task: Task) -> int:
        return self._fitter(task).window(self._subtask(task))

    def init(self, task: Task, point: Array, radius: Array) -> FitConstantsState:
        is_constant = self.program(task, point).symbols == CONSTANT
        nodes = jnp.flatnonzero(is_constant, size=self.most, fill_value=-1).astype(jnp.int32)
        # A program's constants are the last of its columns, one for each node.
        first_column = self.columns(task).stop - len(is_constant)
        places = jnp.where(nodes < 0, len(point), first_column + nodes)
        constants = columns(point, places)
        radius = _RELATIVE_RADIUS * jnp.maximum(jnp.abs(constants).max(), 1)
        inner = self._fitter(task).init(self._subtask(task, places), constants, radius)
        return FitConstantsState(point=point, places=places, inner=inner, stall=Stall.start(), done=jnp.bool(False))

    def propose(self, task: Task, state: FitConstantsState, key: Array) -> tuple[Array, Array]:
        constants, live = self._fitter(task).propose(self._subtask(task, state.places), state.inner, key)
        is_place = np.arange(task.domain.size)[:, None] == state.places[None]
        placed = take(constants.T, is_place.argmax(axis=1)).T
        return jnp.where(is_place.any(axis=1)[None], placed, state.point[None]), live

    def hear(self, task: Task, state: FitConstantsState, points: Array, feedback: Feedback) -> FitConstantsState:
        own = feedback.replace(
            gradient=columns(feedback.gradient, state.places), jacobian=columns(feedback.jacobian, state.places)
        )
        subtask = self._subtask(task, state.places)
        inner = self._fitter(task).hear(subtask, state.inner, columns(points, state.places), own)
        stall = state.stall.after(feedback.value, self.least_gain)
        has_no_constants = (state.places >= task.domain.size).all()
        done = inner.done | has_no_constants | (stall.idle_evals >= _PATIENCE_WINDOWS * self.window(task))
        return state.replace(inner=inner, stall=stall, done=done)
