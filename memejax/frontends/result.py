"""What `minimize` returns."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_range, require_size
from memejax.core.driver import Info, State
from memejax.frontends.logbook import Logbook


class Solution(NamedTuple):
    x: Any
    fun: float


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """The outcome of a search.

    Attributes:
        x: The best point, shaped like the space, in NumPy arrays and Python numbers.
        fun: Its value.
        nfev: The points evaluated, of which `njev` also took a gradient or a Jacobian.
        success: A finite, feasible point was found, and it reached the target if there was one.
        message: Why the search stopped, or what went wrong.
        violation: The sum of the constraints that `x` breaks.
        aux: What the objective returned as `aux` at `x`.
        seconds: The time spent searching, without compilation.
        state: The last state of `algorithm`, which is the algorithm of the last restart.
    """

    x: Any
    fun: float
    nfev: int
    njev: int
    success: bool
    message: str
    violation: float
    aux: Any
    seconds: float
    state: State = dataclasses.field(repr=False)
    algorithm: Algorithm = dataclasses.field(repr=False)
    _sign: float = dataclasses.field(repr=False)
    _logbook: Logbook = dataclasses.field(repr=False)

    @property
    def history(self) -> Info:
        """`best`, `evaluations` and `details` for each generation, as NumPy arrays. Very long runs are thinned."""
        return self._logbook.history()

    def solutions(self, k: int, distance: float = 0.01) -> list[Solution]:
        """Up to `k` of the best distinct optima that the search ended at, best first.

        Two are distinct if some variable differs by more than `distance` of its range, or a discrete one at all.
        """
        require_size("k", k)
        require_range("distance", distance)
        if not np.isfinite(self.fun) or self.violation > 0:
            return []
        best = self.state.best
        found = [Solution(self.x, self.fun)]
        values, score = self._logbook.optima()
        remaining = self._logbook.apart(np.asarray(best.values), values, distance) & (score >= self._sign * self.fun)
        while len(found) < k and remaining.any():
            index = np.where(remaining, score, np.inf).argmin()
            found.append(Solution(best.layout.to_python(values[index]), float(self._sign * score[index])))
            remaining &= self._logbook.apart(values[index], values, distance)
        return found
