"""What `minimize` returns."""

__lazy_modules__ = ["pandas"]

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_range, require_size
from memejax.core.driver import Info, State
from memejax.core.ledger import reaches
from memejax.frontends.logbook import Logbook
from memejax.frontends.trials import Trials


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

    Example:
        >>> import memejax as mj
        >>> result = mj.minimize(lambda x: (x[0] - 1) ** 2, [(-5, 5)], algorithm=mj.DE(), max_evals=2000)
        >>> result.nfev, result.message
        (2000, 'the budget of 2,000 evaluations is spent')
        >>> result.algorithm
        DE(population_size=20)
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
    _trials: Trials | None = dataclasses.field(repr=False)

    @classmethod
    def of(
        cls,
        state: State,
        aux: object,
        sign: float,
        algorithm: Algorithm,
        logbook: Logbook,
        trials: Trials | None,
        message: str,
        seconds: float = math.nan,
        target: float | None = None,
        interrupted: bool = False,
    ) -> "Result":
        best = state.best
        fun = float(best.value)
        violation = 0.0 if best.violation is None else float(best.violation)
        success = False
        if not math.isfinite(fun):
            message = f"no finite value was seen; {message}"
        elif violation > 0:
            message = f"no feasible point was found: the least constraint violation is {violation:.6g}; {message}"
        elif target is not None and not reaches(sign * fun, violation, sign * target):
            message = f"the target was not reached; {message}"
        elif not interrupted:
            success = True
            message = message if target is None else "the target was reached"
        x = best.layout.to_python(np.asarray(best.values))
        nfev = int(state.evaluations)
        njev = int(state.gradient_evaluations)
        book = logbook.frozen()
        return cls(x, fun, nfev, njev, success, message, violation, aux, seconds, state, algorithm, sign, book, trials)

    @functools.cached_property
    def trials(self) -> "pd.DataFrame":
        """A DataFrame with a row for each evaluation of a Python objective, in the order in which they came back."""
        if self._trials is None:
            raise AttributeError("only a Python objective (jit=False) has trials; see `history`")
        return self._trials.frame(self.state.best.layout, self.nfev)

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
