"""Fit the constants of a program."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core.checks import require_range, require_size
from memejax.core.plan import Needs
from memejax.core.pytree import Struct, columns, static, take
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.bfgs import BFGS
from memejax.memetic.memes.levenberg_marquardt import LevenbergMarquardt
from memejax.memetic.memes.on_programs import ProgramMeme, Stall
from memejax.memetic.memes.quasi_newton import QuasiNewton
from memejax.programs.grammar import CONSTANT
from memejax.spaces.box import Box
from memejax.spaces.domain import build_domain
from memejax.spaces.layout import lay_out


class FitConstantsState(Struct):
    """The first point, the `places` of its constants, padded with the domain's size, and the search on those."""

    point: Array
    places: Array
    inner: Any
    stall: Stall
    done: Array


class FitConstants(ProgramMeme):
    """Levenberg-Marquardt on a program's constants, if the objective returns residuals; otherwise BFGS.

    Args:
        most: How many constants are fitted. Any further ones keep their values.
        least_gain: It stops when about a dozen steps have not gained this share of the value.
    """

    most: int = static(default=12)
    least_gain: Any = 0.01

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
        return LevenbergMarquardt() if task.residuals else BFGS() if task.gradients else QuasiNewton()

    def _subtask(self, task: Task, places: Any = None) -> Task:
        """The constants as unbounded variables. Those that the program does not have are fixed."""
        domain, _ = build_domain(*lay_out(Box(-np.inf, np.inf, shape=self.most)), np.zeros(self.most))
        if places is not None:
            ends = ("lower", "upper", "home_lower", "home_upper", "low_value", "high_value")
            domain = domain.replace(
                **{end: jnp.where(places >= task.domain.size, 0, getattr(domain, end)) for end in ends}
            )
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
        places = jnp.where(nodes < 0, len(point), self.columns(task).stop - len(is_constant) + nodes)
        constants = columns(point, places)
        radius = 0.3 * jnp.maximum(jnp.abs(constants).max(), 1)
        inner = self._fitter(task).init(self._subtask(task, places), constants, radius)
        return FitConstantsState(point, places, inner, Stall.start(), jnp.bool(False))

    def propose(self, task: Task, state: FitConstantsState, key: Array) -> tuple[Array, Array]:
        constants, live = self._fitter(task).propose(self._subtask(task, state.places), state.inner, key)
        is_place = np.arange(task.domain.size)[:, None] == state.places[None]
        placed = take(constants.T, is_place.argmax(axis=1)).T
        return jnp.where(is_place.any(axis=1)[None], placed, state.point[None]), live

    def hear(self, task: Task, state: FitConstantsState, points: Array, feedback: Feedback) -> FitConstantsState:
        own = feedback.replace(
            gradient=columns(feedback.gradient, state.places), jacobian=columns(feedback.jacobian, state.places)
        )
        inner = self._fitter(task).hear(
            self._subtask(task, state.places), state.inner, columns(points, state.places), own
        )
        stall = state.stall.after(feedback.value, self.least_gain)
        done = inner.done | (state.places >= task.domain.size).all() | (stall.age >= 2 * self.window(task))
        return state.replace(inner=inner, stall=stall, done=done)
