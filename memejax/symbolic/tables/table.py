"""The columns of numbers that a fit or a prediction uses, and notes on all that is left out."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from memejax.symbolic.tables.cells import SAMPLED_LINES, TableError, plain, read_cells
from memejax.symbolic.tables.numbers import Column

_SUMMARY = re.compile(
    r"\s*((grand |sub)?totals?|sums?|means?|averages?|avg|median|min(imum)?|max(imum)?|count|sd|st(andar)?d.*)\s*:?\s*",
    re.IGNORECASE,
)
_MAX_FOOTER_ROWS = 12
# A second header is looked for in this many rows of text.
_MAX_TEXT_ROWS = 1000
# An error lists a header of up to this many names, and of a longer one only the closest.
_MAX_NAMES_SHOWN = 20
_CLOSEST_NAMES_SHOWN = 10


class Selection(NamedTuple):
    """What a fit takes from a table. `sigma` holds the standard errors of `y`, and `notes` say what is left out."""

    names: list[str]
    X: np.ndarray
    target: str
    y: np.ndarray
    sigma: np.ndarray | None
    notes: list[str]


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _footer(body: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """The last rows that are each labelled as a summary, with a label that no other row has."""
    footer = np.zeros(len(body), bool)
    for at in np.flatnonzero(rows)[::-1][:_MAX_FOOTER_ROWS]:
        labels = [
            (place, cell) for place, cell in body.iloc[at].items() if isinstance(cell, str) and _SUMMARY.fullmatch(cell)
        ]
        if not any((body[place] == cell).sum() == 1 for place, cell in labels):
            break
        footer[at] = True
    return footer


def _may_group_with_points(body: pd.DataFrame, separator: str | None) -> bool:
    """Beside semicolons or decimal commas, a point may well group thousands."""
    if separator in (";", ","):
        return separator == ";"
    text = "\n".join(map(str, body.head(SAMPLED_LINES).to_numpy().ravel()))
    return re.search(r"\d,\d", text) is not None


def _decimal_mark(columns: Sequence[Column]) -> str | None:
    """The mark that some numbers need, unless others need the other one."""
    needs_point = any(column.needs_point for column in columns if column.is_numeric)
    needs_comma = any(column.needs_comma for column in columns if column.is_numeric)
    if needs_point == needs_comma:
        return None
    return "." if needs_point else ","


class Table:
    """`wanted` are names that the header should hold. `decimal` is "." or ",", or None to go by the cells."""

    def __init__(
        self,
        path: Path,
        wanted: Sequence[str] = (),
        sheet: str | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
    ) -> None:
        self.names, body, separator = read_cells(path, wanted, sheet, encoding)
        points_are_decimal = decimal == "." or (decimal is None and not _may_group_with_points(body, separator))
        columns = [Column(body[label], points_are_decimal) for label in body]
        self.lines = body.index.to_numpy()
        self._notes: list[str] = []
        filled = np.array([column.filled for column in columns]).reshape(len(columns), -1)
        has_number = np.any([column.has_number for column in columns], axis=0)
        # The rows in use. At first they are all that hold anything.
        self._rows = has_number.copy()
        self._rows[~has_number] = (
            body[~has_number].map(lambda cell: not pd.isna(cell) and bool(str(cell).strip())).any(axis=1)
        )
        is_text = ~has_number & filled[[column.is_numeric for column in columns]].any(axis=0)
        self._require_one_header(body[is_text])
        self._leave_out(is_text, "of text")
        stray = filled[len(self.names) :].any(axis=0) & self._rows
        if stray.any():
            raise TableError(
                f"line {self.lines[stray.argmax()]} has more cells than the header's {len(self.names)} names. Each "
                "column needs a name, and a name or a number that holds the separator needs quotes"
            )
        if separator is None and self.names:
            # Between blanks an empty cell leaves no trace, so the cells after it would be taken for their neighbours.
            self._leave_out(body[len(self.names) - 1].isna().to_numpy(), "with too few cells")
        if not self._rows.any():
            raise TableError("it has no rows of numbers under a header of names")
        self._body = body
        self._columns = columns[: len(self.names)]
        self._decimal = decimal or _decimal_mark(self._columns)

    def _require_one_header(self, text: pd.DataFrame) -> None:
        names = [plain(name) for name in self.names]
        for line, *cells in text.head(_MAX_TEXT_ROWS).itertuples():
            words = [plain(cell) if isinstance(cell, str) else "" for cell in cells]
            if len(set(words) & set(names) - {""}) > 1 and words[: len(names)] != names:
                raise TableError(f"line {line} is a second header with other columns; keep one table in each file")

    def _leave_out(self, rows: np.ndarray, why: str) -> None:
        self._notes += self._left_out(rows & self._rows, why)
        self._rows = self._rows & ~rows

    def _left_out(self, rows: np.ndarray, why: str) -> list[str]:
        if not rows.any():
            return []
        return [f"Left out {counted(rows.sum(), 'row')} {why}, from line {self.lines[rows.argmax()]}."]

    def place(self, name: str, known: Sequence[str] = ()) -> int:
        """Of the column with that name, or with that name but for case and spacing.

        Args:
            known: The other names in use. Where only case or spacing tells one of them from this one, those count.
        """
        found = [at for at, heading in enumerate(self.names) if heading == name]
        if not found and all(other == name or plain(other) != plain(name) for other in known):
            found = [at for at, heading in enumerate(self.names) if plain(heading) == plain(name)]
        if len(found) > 1:
            raise TableError(
                f"{name!r} could be any of the columns {', '.join(str(at + 1) for at in found)}; rename one"
            )
        if found:
            return found[0]
        shown = self.names
        if len(shown) > _MAX_NAMES_SHOWN:
            shown = difflib.get_close_matches(name, self.names, _CLOSEST_NAMES_SHOWN, cutoff=0)
        raise TableError(f"it has no column {name!r}. Its header was read as {', '.join(map(repr, shown))}")

    def numbers(self, places: Sequence[int]) -> np.ndarray:
        """[rows, columns] for every row under the header, with NaN where a cell is missing or no number."""
        for at in places:
            if not self._columns[at].is_numeric:
                examples = self._columns[at].cells[self._columns[at].filled & self._rows].head(1).tolist()
                found = f"text such as {examples[0]!r}" if examples else "nothing"
                raise TableError(f"column {self.names[at]!r} holds {found}, not numbers")
        table = np.empty((len(self.lines), len(places)))
        for column, at in zip(table.T, places, strict=True):
            column[:] = self._columns[at].values(self.names[at], self._decimal)
        return np.where(np.isfinite(table) & self._rows[:, None], table, np.nan)

    @property
    def is_blank(self) -> np.ndarray:
        """The rows under the header that are empty, all text, or short of cells."""
        return ~self._rows

    def select(self, target: str, ignore: Sequence[str] = (), sigma: str | None = None) -> Selection:
        """The complete rows of the target, of any column of its errors, and of all other columns of numbers."""
        named = [target] if sigma is None else [target, sigma]
        known = [*named, *ignore]
        special = [self.place(name, known) for name in named]
        skipped = {self.place(name, known) for name in known}
        footer = _footer(self._body, self._rows)
        rows = self._rows & ~footer
        notes = self._notes + self._left_out(footer, "of totals or statistics")
        others = [
            at
            for at, column in enumerate(self._columns)
            if at not in skipped and (self.names[at] or column.filled.any())
        ]
        used = [at for at in others if self.names[at] and self._columns[at].is_numeric]
        unused = [repr(self.names[at]) if self.names[at] else f"number {at + 1}" for at in others if at not in used]
        if unused:
            notes.append(
                f"Left out {counted(len(unused), 'column')} of text, or without a name or values: {', '.join(unused)}."
            )
        target_name = self.names[special[0]]
        if not used:
            raise TableError(" ".join([f"it has no column of numbers beside {target_name!r}.", *notes]))

        # Each column is looked up by its name again, which refuses two of one name.
        table = self.numbers([*(self.place(self.names[at]) for at in used), *special])[rows]
        lines = self.lines[rows]
        gaps = np.isnan(table)
        is_incomplete = gaps.any(axis=1)
        if is_incomplete.any():
            counts = zip(used + special, gaps.sum(axis=0), strict=True)
            where = ", ".join(f"{count:,} in {self.names[at]!r}" for at, count in counts if count)
            notes.append(
                f"Left out {counted(is_incomplete.sum(), 'row')} with a value that is missing or no number "
                f"({where}), from line {lines[is_incomplete.argmax()]}."
            )
        table = table[~is_incomplete]
        lines = lines[~is_incomplete]
        if not len(table):
            raise TableError(" ".join(["no row is complete.", *notes, "Leave a column out with --ignore"]))

        errors = None if sigma is None else table[:, -1]
        if errors is not None and (errors <= 0).any():
            line = lines[(errors <= 0).argmax()]
            raise TableError(f"the errors in {sigma!r} must be positive, and line {line}'s is not")
        return Selection(
            names=[self.names[at] for at in used],
            X=table[:, : len(used)],
            target=target_name,
            y=table[:, len(used)],
            sigma=errors,
            notes=notes,
        )
