"""From cells to numbers, with a decimal point or a decimal comma."""

import re
from typing import Any

import numpy as np
import pandas as pd

from memejax.symbolic.tables.cells import TableError

_SPACING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u2009\u202f](?=\d{3}(?!\d))|^'")
# A true minus, and the wide digits and signs of East Asian keyboards.
_SIGNS = {0x2212: "-"} | {0xFEE0 + ord(sign): sign for sign in "0123456789+-.,"}
_ACCOUNTS = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")
_MISSING = frozenset(("", "?", "-", "--", ".", "\u2013", "\u2014", "na", "n/a", "nan", "null", "none", "missing"))


def _written_with(decimal: str, group: str) -> re.Pattern:
    whole = rf"[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}}" if group == "," else r"[1-9]\d{0,2}([.]\d{3})+"
    return re.compile(rf"[-+]?(({whole}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?")


_POINT = _written_with(".", ",")
_COMMA = _written_with(",", ".")


def _readings(cell: Any) -> tuple[float, float, bool]:
    """Its value with a decimal point and with a decimal comma, or NaN; and whether it holds anything."""
    if not isinstance(cell, str):
        is_number = isinstance(cell, int | float) and not isinstance(cell, bool)
        return (cell, cell, cell == cell) if is_number else (np.nan, np.nan, not pd.isna(cell))
    text = _SPACING.sub("", cell.strip().translate(_SIGNS))
    if negative := _ACCOUNTS.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    point = float(text.replace(",", "")) if _POINT.fullmatch(text) else np.nan
    comma = float(text.replace(".", "").replace(",", ".")) if _COMMA.fullmatch(text) else np.nan
    return point, comma, text.casefold() not in _MISSING


class Column:
    """Both readings of a column. `points` and `commas` say whether some cell can be read only in that way."""

    def __init__(self, cells: pd.Series, points_are_decimal: bool) -> None:
        self.cells = cells
        try:
            # The quick way, by `float`, which would also read the label 1_1 as 11.
            if not points_are_decimal or "_" in "".join(cells.dropna()):
                raise ValueError
            self.point = self.comma = cells.to_numpy(float)
            self.filled = ~np.isnan(self.point)
            self.points = bool((self.point[np.isfinite(self.point)] % 1 != 0).any())
            self.commas = False
        except (ValueError, TypeError):
            self.point, self.comma, filled = np.array([_readings(cell) for cell in cells], float).reshape(-1, 3).T
            self.filled = filled > 0
            self.points = bool((np.isnan(self.comma) & ~np.isnan(self.point)).any())
            self.commas = bool((np.isnan(self.point) & ~np.isnan(self.comma)).any())

    @property
    def is_numeric(self) -> bool:
        return 2 * (np.isfinite(self.point) | np.isfinite(self.comma)).sum() >= max(self.filled.sum(), 1)

    def values(self, name: str, decimal: str | None) -> np.ndarray:
        """NaN where a cell is no number. `decimal` is the table's, if that is known."""
        own = decimal if self.points == self.commas else "." if self.points else ","
        torn = np.abs(self.point - self.comma) > 0
        if torn.any() and own is None:
            line = self.cells.index[torn.argmax()]
            raise TableError(
                f"{self.cells[line]!r} in column {name!r} on line {line} may be {self.point[torn][0]:g} or "
                f"{self.comma[torn][0]:g}. Name the decimal mark with --decimal"
            )
        first, second = (self.comma, self.point) if own == "," else (self.point, self.comma)
        return np.where(np.isnan(first), second, first)
