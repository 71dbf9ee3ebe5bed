"""The outcomes at the points that have been evaluated, so that none is paid for twice."""

import hashlib

import numpy as np

from memejax.frontends.spares import key_of
from memejax.frontends.trials import without_aux
from memejax.spaces.domain import Domain
from memejax.spaces.values import count_points
from memejax.storage.journal import Trial

# A repeat costs no call but still some time, so a search may ask for this many with each new point, and run this
# many ahead. Beyond that it has nothing new to suggest, and spare points use the budget.
_REPEATS_PER_POINT = 8
_MOST_AHEAD = 1000
_NO_VALUES = np.empty(0)


def _digest(key: bytes) -> bytes:
    return hashlib.blake2b(key, digest_size=16).digest()


class KnownPoints:
    """Outcomes by a hash of their points.

    Attributes:
        repeats: How often a known point has been asked for, and `surplus` how many of those are over the allowance.
    """

    def __init__(self, domain: Domain) -> None:
        self._trials: dict[bytes, Trial] = {}
        self._size = count_points(domain)
        self.repeats = 0
        self.surplus = 0

    @property
    def is_complete(self) -> bool:
        return len(self._trials) >= self._size

    @property
    def needs_spares(self) -> bool:
        return self.surplus > _MOST_AHEAD

    def is_new(self, key: bytes) -> bool:
        return _digest(key) not in self._trials

    def add(self, trial: Trial, request: bytes) -> None:
        """`request` is the key of the point that was asked for, which a person may have rounded."""
        # A repeat never becomes the best point, so its aux is not needed.
        outcome = Trial(_NO_VALUES, trial.value, without_aux(trial).details)
        for key in {request, key_of(trial.values)}:
            self._trials[_digest(key)] = outcome
        self.surplus = max(self.surplus - _REPEATS_PER_POINT, 0)

    def recall(self, key: bytes) -> Trial | None:
        trial = self._trials.get(_digest(key))
        if trial is not None:
            self.repeats += 1
            self.surplus += 1
        return trial
