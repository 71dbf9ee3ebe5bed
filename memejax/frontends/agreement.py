"""Whether independent searches agree on the best value, so that a run may end before its budget does."""

import dataclasses
import math
from typing import Any

import numpy as np

from memejax.frontends.runner import Milestone, feasible_values
from memejax.spaces.domain import Domain
from memejax.spaces.values import apart

# Two searches have ended at the same optimum if they differ by less than this share of each range, and of the value.
_SAME_PLACE = 1e-3
_SAME_VALUE = 1e-6
# Values near 0 have no such share, and may be small for their units alone. Then the places must be this close.
_VERY_SAME_PLACE = 1e-6
# While every search has ended at one optimum, this many are enough.
_SEARCHES = 4
# Where there are several optima, two attempts too often end at the same poor one.
_ATTEMPTS = 3


@dataclasses.dataclass
class Agreement:
    """What the searches that have ended say. Checkpoints hold these fields by name.

    Attributes:
        searches: How many have ended at the `first` optimum, as flat values, whose score is `first_score`.
        is_unanimous: No search has ended anywhere else.
        attempts: The stage, the number and the lowest score of the few best attempts, best first.
    """

    searches: int = 0
    first: np.ndarray | None = None
    first_score: float = math.nan
    is_unanimous: bool = True
    attempts: list[tuple[int, int, float]] = dataclasses.field(default_factory=list)

    def add(self, domain: Domain, milestones: Milestone, stage: int, tol: float | None) -> None:
        """Take in the rows of some generations."""
        endings: Any = milestones.endings
        scores = feasible_values(milestones.optimum_score)
        worst_scores = feasible_values(endings.worst.score)
        for row in np.flatnonzero(endings.count) if self.is_unanimous else ():
            if self.first is None:
                self.first = np.asarray(endings.worst.points[row])
                self.first_score = float(worst_scores[row])
            # If the best and the worst of a generation are at one optimum, those between are too.
            self._witness(domain, endings.worst.points[row], worst_scores[row], tol)
            if math.isfinite(scores[row]):
                self._witness(domain, milestones.optimum[row], scores[row], tol)
            if not self.is_unanimous:
                break
            self.searches += int(endings.count[row])
        limit = self.attempts[-1][2] if len(self.attempts) == _ATTEMPTS else math.inf
        for row in np.flatnonzero(scores < limit):
            self._rank(stage, int(endings.attempt[row]), float(scores[row]))

    def _witness(self, domain: Domain, values: Any, score: float, tol: float | None) -> None:
        assert self.first is not None
        is_tight = tol is not None or math.isclose(score, self.first_score, rel_tol=_SAME_VALUE)
        distance = _SAME_PLACE if is_tight else _VERY_SAME_PLACE
        is_elsewhere = apart(domain, self.first, np.asarray(values)[None], distance)[0]
        self.is_unanimous &= bool(_agree(score, self.first_score, tol) and not is_elsewhere)

    def _rank(self, stage: int, number: int, score: float) -> None:
        best = {(own_stage, own_number): own for own_stage, own_number, own in self.attempts}
        best[stage, number] = min(score, best.get((stage, number), math.inf))
        self.attempts = sorted(((*name, own) for name, own in best.items()), key=lambda entry: entry[2])[:_ATTEMPTS]

    def verdict(self, best_score: float, has_explored: bool, tol: float | None) -> str:
        """Why the run may end, if it may. Only with a `tol` does it end where there are several optima."""
        has_one_optimum = has_explored and self.is_unanimous and self.searches >= _SEARCHES
        if has_one_optimum and _agree(self.first_score, best_score, tol):
            return f"converged: all {self.searches} searches ended at the same optimum"
        if tol is not None and len(self.attempts) == _ATTEMPTS and _agree(self.attempts[-1][2], best_score, tol):
            return f"converged: {_ATTEMPTS} independent searches agree on the best value to tol={tol:g}"
        return ""


def _agree(score: float, other: float, tol: float | None) -> bool:
    return abs(float(score) - other) <= (_SAME_VALUE if tol is None else tol) * (1 + abs(other)) < math.inf
