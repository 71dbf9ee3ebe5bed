"""How much work the device may be given before the clock is next looked at."""

import numpy as np

_MOST = 2**30
# Costs vary from tick to tick, so each call gets only this share of the time that is left.
_SHARE_OF_TIME_LEFT = 0.5
# Work that was cut short is done again if it took under this share of the time that is left.
_NEGLIGIBLE_SHARE = 0.02


class Pace:
    """Work is counted both in ticks and in their lanes, since an objective's time may follow either."""

    def __init__(self) -> None:
        self._per_second: np.ndarray | None = None

    def allowance(self, seconds_left: float) -> np.ndarray:
        """One tick at first, and never less."""
        if self._per_second is None:
            return np.ones(2, np.int32)
        return np.clip(self._per_second * _SHARE_OF_TIME_LEFT * seconds_left, 1, _MOST).astype(np.int32)

    def note(self, work: np.ndarray, seconds: float) -> None:
        self._per_second = work / max(seconds, 1e-9)

    @staticmethod
    def is_negligible(seconds: float, seconds_left: float) -> bool:
        return seconds < _NEGLIGIBLE_SHARE * seconds_left
