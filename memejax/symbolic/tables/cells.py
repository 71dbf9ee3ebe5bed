"""From a file to the names and the cells under its header."""

import csv
import io
import itertools
import json
import re
import unicodedata
import warnings
import zipfile
import zlib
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
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", name)).casefold()


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _names(cells: Sequence[Any]) -> list[str]:
    names = ["" if pd.isna(cell) else " ".join(str(cell).split()) for cell in cells]
    return names[: max((at + 1 for at, name in enumerate(names) if name), default=0)]


def _header(rows: list[list[str]], wanted: Sequence[str]) -> tuple[int, int]:
    """The row with most of the wanted names, then above numbers and with most words; and how many it has."""
    keys = set(map(plain, wanted))
    last_width = next((len(row) for row in reversed(rows) if row), 0)

    def likeness(at: int) -> tuple[int, bool, int]:
        row = rows[at]
        following = [own for own in rows[at + 1 : at + 8] if own][:2]
        found = len(keys & set(map(plain, row))) * (sum(map(bool, row)) > 1 or len(keys) == 1 == last_width)
        words = sum(bool(cell) and not _is_number(cell) for cell in row)
        return found, words > 0 and any(_is_number(cell) for own in following for cell in own), words

    place = max(range(len(rows)), key=likeness)
    return place, likeness(place)[0]


def _records(lines: list[str], separator: str | None) -> tuple[list[list[str]], list[int]]:
    """The rows, and the line at which each ends, since a quoted cell may hold a line break."""
    # NumPy and MATLAB write the header as a comment.
    lines = [re.sub(r'^(# +|[#%](?="))' if separator else r"^[#%] *", "", line) for line in lines]
    lines = lines if separator else [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator or " ", skipinitialspace=separator != "\t")
    rows = [(_names(row), reader.line_num) for row in reader]
    return [row for row, _ in rows], [end for _, end in rows]


def _from_text(text: str, wanted: Sequence[str]) -> Cells:
    lines = list(itertools.islice(io.StringIO(text), _SAMPLED_LINES))

    def promise(separator: str | None) -> tuple[int, bool]:
        try:
            rows = _records(lines, separator)[0]
        except csv.Error:
            return -1, False
        place, found = _header(rows, wanted)
        under = [row for row in rows[place + 1 :] if row]
        return found, len(rows[place]) > 1 and sum(any(map(_is_number, row)) for row in under) > len(under) / 2

    separator = max(_SEPARATORS, key=promise)
    rows, ends = _records(lines, separator)
    place = _header(rows, wanted)[0]
    names = rows[place]
    end = ends[place]
    # Room for a few cells past the header, so that they can be reported by their line.
    width = 1 + max(
        len(names), *(line.count(separator) + 1 if separator else len(line.split()) for line in lines[end - 1 :])
    )
    settings: dict[str, Any] = {"sep": separator or r"\s+", "skipinitialspace": separator != "\t", "dtype": object}
    settings |= {"skip_blank_lines": False, "keep_default_na": False, "na_values": [""], "index_col": False}
    source = text[sum(map(len, lines[:end])) :]
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            body = pd.read_csv(io.StringIO(source), header=None, names=range(width), **settings)
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise TableError(f"the rows under the header, which is line {end}, do not fit it: {error}") from None
    body = body.set_axis(body.index + end + 1)
    if separator and len(body) < source.count("\n"):
        swallowed = re.compile(rf"\n.*(\n|[{separator}]).*\d.*[{separator}].*\d|\d[{separator}].*\d\n")
        for line, cell in body.stack().dropna().items():
            if swallowed.search(cell):
                raise TableError(f"a quote that opens on line {line[0]} seems to run over the rows after it")
    return Cells(names, body, separator)


def _from_workbook(path: Path, sheet: str | None, wanted: Sequence[str]) -> Cells:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles
            sheets = pd.read_excel(
                path,
                sheet_name=None,
                header=None,
                dtype=object,
                engine="openpyxl",
                keep_default_na=False,
                na_values=[""],
            )
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, SyntaxError, ValueError) as error:
        raise TableError(f"it is not a sound xlsx workbook: {error}") from None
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
        # Blank lines at the end are no rows.
        return _from_text(text.rstrip("\x1a\n ") + "\n", wanted)
    except csv.Error as error:
        raise TableError(f"it is not a table of text: {error}") from None
