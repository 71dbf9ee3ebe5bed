"""What the memes for programs share."""

import jax.numpy as jnp
from jax import Array

from memejax.core.checks import require_size
from memejax.core.outcome import Score
from memejax.core.pytree import Struct, select, static
from memejax.core.task import Task
from memejax.evolvers.stagnation import clearly_beats
from memejax.memetic.meme import Meme, MemeState
from memejax.memetic.memes.moves import unknown_value
from memejax.programs import Program, Programs
from memejax.programs.space import program_parts


class Stall(Struct):
    """The last value that was a clear gain, and the evaluations since. A program can always be polished a little."""

    record: Array
    idle_evals: Array

    @classmethod
    def start(cls) -> "Stall":
        return cls(unknown_value(), jnp.int32(0))

    def after(self, values: Array, least_gain: float) -> "Stall":
        gained = clearly_beats(Score(values.min()), Score(self.record), least_gain)
        reset = Stall(values.min(), jnp.int32(0))
        continued = Stall(self.record, self.idle_evals + len(values))
        return select(gained, reset, continued)


class ProgramMeme[State: MemeState](Meme[State]):
    """Base of memes that work on one program: number `part` of those in the space, in the order of their keys."""

    part: int = static(default=0, kw_only=True)

    def __post_init__(self) -> None:
        require_size("part", self.part, 0)

    def applies(self, task: Task) -> bool:
        return self.part < len(program_parts(task.domain))

    def space(self, task: Task) -> Programs:
        _, space = program_parts(task.domain)[self.part]
        return space

    def columns(self, task: Task) -> slice:
        start, space = program_parts(task.domain)[self.part]
        return slice(start, start + space.width)

    def program(self, task: Task, points: Array) -> Program:
        return self.space(task).unravel(points[..., self.columns(task)])

    def holding(self, task: Task, point: Array, programs: Program) -> Array:
        """A copy of the point for each program, with that in place of its own."""
        columns = self.columns(task)
        copies = jnp.broadcast_to(point, (len(programs), len(point)))
        return jnp.concatenate([copies[:, : columns.start], programs.values, copies[:, columns.stop :]], axis=1)
