"""From cells to numbers, with a decimal point or a decimal comma."""

import re

import numpy as np
import pandas as pd

from memejax.symbolic.tables.cells import TableError

_SPACING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u2009\u202f](?=\d{3}(?!\d))|^'")
# A true minus, and the wide digits and signs of East Asian keyboards.
_SIGNS = {0x2212: "-"} | {0xFEE0 + ord(sign): sign for sign in "0123456789+-.,"}
# Accountants write a negative number in brackets, or with the minus after it.
_ACCOUNTS = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")
_MISSING = frozenset(("", "?", "-", "--", ".", "\u2013", "\u2014", "na", "n/a", "nan", "null", "none", "missing"))


def _written_with(decimal: str, group: str) -> re.Pattern[str]:
    """A number with this decimal mark, and this mark between groups of digits."""
    whole = rf"[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}}" if group == "," else r"[1-9]\d{0,2}([.]\d{3})+"
    return re.compile(rf"[-+]?(({whole}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?")


_POINT = _written_with(".", ",")
_COMMA = _written_with(",", ".")


def _readings(cell: object) -> tuple[float, float, bool]:
    """Its value with a decimal point and with a decimal comma, or NaN; and whether it holds anything."""
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return cell, cell, not pd.isna(cell)
    if not isinstance(cell, str):
        return np.nan, np.nan, not pd.isna(cell)
    text = _SPACING.sub("", cell.strip().translate(_SIGNS))
    if negative := _ACCOUNTS.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    point = float(text.replace(",", "")) if _POINT.fullmatch(text) else np.nan
    comma = float(text.replace(".", "").replace(",", ".")) if _COMMA.fullmatch(text) else np.nan
    return point, comma, text.casefold() not in _MISSING


class Column:
    """Both readings of a column. `needs_point` and `needs_comma` say whether some cell can be read only in that way."""

    def __init__(self, cells: pd.Series, points_are_decimal: bool) -> None:
        self.cells = cells
        try:
            # The quick way, by `float`, which would also read the label 1_1 as 11.
            if not points_are_decimal or "_" in "".join(cells.dropna()):
                raise ValueError
            self.point = cells.to_numpy(float)
            self.comma = self.point
            self.filled = ~np.isnan(self.point)
            self.needs_point = bool((self.point[np.isfinite(self.point)] % 1 != 0).any())
            self.needs_comma = False
        except (ValueError, TypeError):
            self.point, self.comma, filled = np.array([_readings(cell) for cell in cells], float).reshape(-1, 3).T
            self.filled = filled > 0
            self.needs_point = bool((np.isnan(self.comma) & ~np.isnan(self.point)).any())
            self.needs_comma = bool((np.isnan(self.point) & ~np.isnan(self.comma)).any())

    @property
    def has_number(self) -> np.ndarray:
        """For each cell, whether either reading is a finite number."""
        return np.isfinite(self.point) | np.isfinite(self.comma)

    @property
    def is_numeric(self) -> bool:
        """Whether at least half of the filled cells are numbers."""
        return 2 * self.has_number.sum() >= max(self.filled.sum(), 1)

    def values(self, name: str, decimal: str | None) -> np.ndarray:
        """NaN where a cell is no number. `decimal` is the table's, if that is known."""
        if self.needs_point != self.needs_comma:
            decimal = "." if self.needs_point else ","
        ambiguous = np.abs(self.point - self.comma) > 0
        if ambiguous.any() and decimal is None:
            line = self.cells.index[ambiguous.argmax()]
            raise TableError(
                f"{self.cells[line]!r} in column {name!r} on line {line} may be {self.point[ambiguous][0]:g} or "
                f"{self.comma[ambiguous][0]:g}. Name the decimal mark with --decimal"
            )
        if decimal == ",":
            return np.where(np.isnan(self.comma), self.point, self.comma)
        return np.where(np.isnan(self.point), self.comma, self.point)
