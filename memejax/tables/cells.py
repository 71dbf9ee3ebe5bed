"""From a file to the names and the cells under its header."""

import csv
import io
import itertools
import json
import re
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

# In the order of how rarely each is anything but a separator. None is blanks.
_SEPARATORS = ("\t", ";", ",", "|", None)
_SAMPLED_LINES = 300
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d([\d.,]|[ '\u00a0\u202f](?=\d{3}))*([eE][-+]?\d+)?")


class TableError(ValueError):
    """A table cannot be read, or could be read in two ways."""


class Cells(NamedTuple):
    """`body` has a column for each name, and the number of each row's line as its index."""

    names: list[str]
    body: pd.DataFrame
    separator: str | None


def plain(name: str) -> str:
    """A name without its case and spacing."""
    return re.sub(r"[\s_]+", "", name).casefold()


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _names(cells: Sequence[Any]) -> list[str]:
    names = ["" if pd.isna(cell) else " ".join(str(cell).split()) for cell in cells]
    return names[: max((at + 1 for at, name in enumerate(names) if name), default=0)]


def _header(rows: list[list[str]], wanted: Sequence[str]) -> tuple[int, int]:
    """The row with most of the wanted names, then with most words, and how many of those names it has."""
    keys = set(map(plain, wanted))

    def likeness(row: list[str]) -> tuple[int, int]:
        return len(keys & set(map(plain, row))) * (sum(map(bool, row)) > 1 or len(keys) == 1 == len(rows[-1])), sum(
            bool(cell) and not _is_number(cell) for cell in row
        )

    place = max(range(len(rows)), key=lambda at: likeness(rows[at]))
    return place, likeness(rows[place])[0]


def _split(line: str, separator: str | None) -> list[str]:
    # NumPy and MATLAB write the header as a comment.
    line = re.sub(r'^(# +|[#%](?="))' if separator else r"^[#%] *", "", line)
    line = line if separator else line.replace("\t", " ").strip()
    return _names(next(csv.reader([line], delimiter=separator or " ", skipinitialspace=separator != "\t"), []))


def _from_text(text: str, wanted: Sequence[str]) -> Cells:
    lines = [line.rstrip("\n") for line in itertools.islice(io.StringIO(text), _SAMPLED_LINES)]

    def reading(separator: str | None) -> tuple[tuple[Any, ...], int, list[list[str]]]:
        rows = [_split(line, separator) for line in lines]
        place, found = _header(rows, wanted)
        under = [row for row in rows[place + 1 :] if row]
        numeric = sum(any(map(_is_number, row)) for row in under) > len(under) / 2
        return (found, numeric and len(rows[place]) > 1), place, rows

    separator = max(_SEPARATORS, key=lambda each: reading(each)[0])
    _, place, rows = reading(separator)
    # Room for a few cells past the header, so that they can be reported by their line.
    width = (
        max(
            len(rows[place]), *(line.count(separator) + 1 if separator else len(line.split()) for line in lines[place:])
        )
        + 1
    )
    source = io.StringIO(text.split("\n", place + 1)[-1] if len(lines) > place + 1 else "")
    settings: dict[str, Any] = {
        "sep": separator or r"\s+",
        "skipinitialspace": separator != "\t",
        "skip_blank_lines": False,
    }
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            body = pd.read_csv(source, header=None, names=range(width), index_col=False, dtype=object, **settings)
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise TableError(f"the rows under the header, which is line {place + 1}, do not fit it: {error}") from None
    return Cells(rows[place], body.set_axis(body.index + place + 2), separator)


def _from_workbook(path: Path, sheet: str | None, wanted: Sequence[str]) -> Cells:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles
            sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise TableError(f"it is not an xlsx workbook: {error}") from None
    found = {}
    for name, frame in sheets.items():
        if len(frame) and (sheet is None or (name == sheet if sheet in sheets else plain(name) == plain(sheet))):
            rows = [_names(row) for row in frame.head(_SAMPLED_LINES).to_numpy()]
            place, matches = _header(rows, wanted)
            found[name] = matches, Cells(rows[place], frame.set_axis(frame.index + 1).iloc[place + 1 :], "")
    best = [name for name, (matches, _) in found.items() if matches == max(own for own, _ in found.values())]
    if len(best) != 1:
        cause = (
            "several sheets could be meant"
            if best
            else "no sheet has cells"
            if sheet is None
            else f"no sheet {sheet!r} has cells"
        )
        raise TableError(f"{cause}; choose one of {', '.join(map(repr, best or sheets))} with --sheet")
    return found[best[0]][1]


def read_cells(path: Path, wanted: Sequence[str], sheet: str | None = None, encoding: str | None = None) -> Cells:
    """`wanted` are names that the header should hold, which tells it from titles and units."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _from_workbook(path, sheet, wanted)
    if sheet is not None or path.suffix.lower() in (".xls", ".ods"):
        raise TableError("only xlsx workbooks can be read, and only they have sheets")
    data = path.read_bytes()
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding or json.detect_encoding(data)).read()
    except (UnicodeError, LookupError) as error:
        raise TableError(f"{error}. Save it as UTF-8, or name its encoding, such as --encoding cp1252") from None
    if not text.strip():
        raise TableError("it is empty")
    try:
        return _from_text(text.rstrip("\x1a"), wanted)
    except csv.Error as error:
        raise TableError(f"it is not a table of text: {error}") from None
