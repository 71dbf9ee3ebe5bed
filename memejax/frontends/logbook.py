"""The history of a run and the optima that it found, in bounded memory."""

import copy
from typing import Any, NamedTuple

import jax
import numpy as np

from memejax.core.driver import Info
from memejax.frontends.runner import Stretch, feasible_values
from memejax.spaces.domain import Domain
from memejax.spaces.values import apart, coordinates

MOST_ROWS = 50_000
MOST_OPTIMA = 4096
_MOST_NUMBERS = 2**23
_MOST_PIECES = 256


class Optima(NamedTuple):
    """Flat values, and scores to minimise."""

    values: np.ndarray
    score: np.ndarray


def _join[Tree](trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


class Logbook:
    def __init__(self, domain: Domain) -> None:
        self._domain = jax.device_get(domain)
        self._histories: list[Info] = []
        self._rows = self._generations = 0
        self._stride = 1
        self._last: Info | None = None
        self._optima = [Optima(np.empty((0, domain.size), domain.lower.dtype), np.empty(0))]
        self._optima_count = 0
        self._room = max(8, min(MOST_OPTIMA, _MOST_NUMBERS // domain.size))

    @property
    def evaluations(self) -> int:
        return 0 if self._last is None else int(self._last.evaluations[0])

    def export(self) -> dict[str, Any]:
        """What `restored` needs, as plain data."""
        counts = [self._generations, self._stride, int(self._optima_count)]
        return {"history": _join(self._histories), "last": self._last, "optima": self.optima(), "counts": counts}

    def restored(self, exported: dict[str, Any]) -> "Logbook":
        book = self.frozen()
        book._histories = [exported["history"]]
        book._last = exported["last"]
        book._optima = [exported["optima"]]
        book._rows = len(book._histories[0].best)
        book._generations, book._stride, book._optima_count = exported["counts"]
        return book

    def frozen(self) -> "Logbook":
        """A copy that later generations do not change."""
        if len(self._histories) > _MOST_PIECES:
            self._histories = [_join(self._histories)]
        book = copy.copy(self)
        book._histories = list(self._histories)
        book._optima = list(self._optima)
        return book

    def add(self, stretch: Stretch | None) -> None:
        if stretch is None:
            return
        self._add_history(stretch.history)
        scores = feasible_values(stretch.milestones.optimum_score)
        found = np.isfinite(scores)
        if found.any():
            self._optima.append(Optima(np.asarray(stretch.milestones.optimum)[found], scores[found]))
            self._optima_count += int(found.sum())
        if self._optima_count > 2 * self._room:
            self._optima = [self._without_repeats(_join(self._optima))]
            self._optima_count = self._room

    def _add_history(self, history: Info) -> None:
        """Keep every generation that gained. Of the rest keep all at first, then every second, fourth and so on."""
        count = len(history.best)
        if self._last is not None and self._last.details.keys() != history.details.keys():
            # What came before was the search for groups, which gets zeros for the figures of the search proper.
            earlier = _join(self._histories)
            blank = jax.tree.map(lambda leaf: np.zeros((self._rows, *leaf.shape[1:]), leaf.dtype), history.details)
            self._histories = [earlier.replace(details=blank)]
        before = np.concatenate([[np.nan] if self._last is None else self._last.best, history.best[:-1]])
        self._last = jax.tree.map(lambda leaf: leaf[-1:], history)
        keep = (history.best != before) | ((self._generations + np.arange(count)) % self._stride == 0)
        self._histories.append(jax.tree.map(lambda leaf: leaf[keep], history))
        self._generations += count
        self._rows += keep.sum()
        if self._rows > MOST_ROWS:
            whole = _join(self._histories)
            gained = np.diff(whole.best, prepend=np.nan) != 0
            keep = (np.arange(self._rows) % 2 == 0) | (gained & (gained.sum() < MOST_ROWS // 4))
            self._histories = [jax.tree.map(lambda leaf: leaf[keep], whole)]
            self._rows = keep.sum()
            self._stride = 2 * self._stride

    def history(self) -> Info:
        if self._last is None:
            return Info(np.empty(0), np.empty(0, np.int64), {})
        whole = _join(self._histories)
        return whole if whole.evaluations[-1] == self._last.evaluations[0] else _join([whole, self._last])

    def optima(self) -> Optima:
        return _join(self._optima)

    def _without_repeats(self, optima: Optima) -> Optima:
        """The best optima, one to each cell of a fine grid."""
        order = np.argsort(optima.score, kind="stable")
        cells = np.round(coordinates(self._domain, optima.values[order]) * 256) + 0.0
        firsts = {cell.tobytes(): index for index, cell in reversed(list(enumerate(cells)))}
        keep = order[sorted(firsts.values())[: self._room]]
        return Optima(optima.values[keep], optima.score[keep])

    def apart(self, values: np.ndarray, others: np.ndarray, distance: float) -> np.ndarray:
        """Which rows of `others` differ from a point by more than `distance` of a range, or in a discrete variable."""
        return apart(self._domain, values, others, distance)
