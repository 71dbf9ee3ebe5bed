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
from typing import NamedTuple

import pandas as pd

# In the order of how rarely each is anything but a separator. None is blanks.
_SEPARATORS = ("\t", ";", ",", "|", None)
# The header and the separator are chosen from this many lines.
SAMPLED_LINES = 300
# A header is above numbers if they come in the first two rows with cells, among this many.
_ROWS_UNDER_HEADER = 7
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


def _names(cells: Sequence[object]) -> list[str]:
    """The cells as text with single spaces, up to the last that is not empty."""
    names = ["" if pd.isna(cell) else " ".join(str(cell).split()) for cell in cells]
    return names[: max((at + 1 for at, name in enumerate(names) if name), default=0)]


def _header(rows: list[list[str]], wanted: Sequence[str]) -> tuple[int, int]:
    """The row with most of the wanted names, then above numbers and with most words; and how many it has."""
    keys = set(map(plain, wanted))
    last_width = next((len(row) for row in reversed(rows) if row), 0)

    def header_score(index: int) -> tuple[int, bool, int]:
        row = rows[index]
        # A lone cell is a title, unless the table has only one column.
        may_be_header = sum(map(bool, row)) > 1 or len(keys) == 1 == last_width
        num_found = len(keys & set(map(plain, row))) if may_be_header else 0
        num_words = sum(bool(cell) and not _is_number(cell) for cell in row)
        following = [other for other in rows[index + 1 : index + 1 + _ROWS_UNDER_HEADER] if other][:2]
        is_above_numbers = num_words > 0 and any(_is_number(cell) for other in following for cell in other)
        return num_found, is_above_numbers, num_words

    place = max(range(len(rows)), key=header_score)
    return place, header_score(place)[0]


def _records(lines: list[str], separator: str | None) -> tuple[list[list[str]], list[int]]:
    """The rows, and the line at which each ends, since a quoted cell may hold a line break."""
    # NumPy and MATLAB write the header as a comment.
    lines = [re.sub(r'^(# +|[#%](?="))' if separator else r"^[#%] *", "", line) for line in lines]
    lines = lines if separator else [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator or " ", skipinitialspace=separator != "\t")
    rows = [(_names(row), reader.line_num) for row in reader]
    return [row for row, _ in rows], [end for _, end in rows]


def _require_closed_quotes(body: pd.DataFrame, separator: str) -> None:
    """A stray quote makes one cell of the rows after it, which then holds line breaks, separators and numbers."""
    swallowed = re.compile(rf"\n.*(\n|[{separator}]).*\d.*[{separator}].*\d|\d[{separator}].*\d\n")
    for (line, _), cell in body.stack().dropna().items():
        if swallowed.search(cell):
            raise TableError(f"a quote that opens on line {line} seems to run over the rows after it")


def _from_text(text: str, wanted: Sequence[str]) -> Cells:
    lines = list(itertools.islice(io.StringIO(text), SAMPLED_LINES))

    def separator_score(separator: str | None) -> tuple[int, bool]:
        """How many wanted names it finds, and whether it gives several columns with numbers in most rows."""
        try:
            rows = _records(lines, separator)[0]
        except csv.Error:
            return -1, False
        place, num_found = _header(rows, wanted)
        under = [row for row in rows[place + 1 :] if row]
        num_with_numbers = sum(any(map(_is_number, row)) for row in under)
        return num_found, len(rows[place]) > 1 and num_with_numbers > len(under) / 2

    separator = max(_SEPARATORS, key=separator_score)
    rows, ends = _records(lines, separator)
    place = _header(rows, wanted)[0]
    names = rows[place]
    end = ends[place]
    widths = [line.count(separator) + 1 if separator else len(line.split()) for line in lines[end - 1 :]]
    # Room for a few cells past the header, so that they can be reported by their line.
    width = 1 + max(len(names), *widths)
    source = text[sum(map(len, lines[:end])) :]
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            body = pd.read_csv(
                io.StringIO(source),
                sep=separator or r"\s+",
                header=None,
                names=range(width),
                index_col=False,
                dtype=object,
                skipinitialspace=separator != "\t",
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise TableError(f"the rows under the header, which is line {end}, do not fit it: {error}") from None
    body = body.set_axis(body.index + end + 1)
    if separator and len(body) < source.count("\n"):
        _require_closed_quotes(body, separator)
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
    tables = {}
    num_found = {}
    for name, frame in sheets.items():
        is_meant = sheet is None or (name == sheet if sheet in sheets else plain(name) == plain(sheet))
        if len(frame) and is_meant:
            rows = [_names(row) for row in frame.head(SAMPLED_LINES).to_numpy()]
            place, num_found[name] = _header(rows, wanted)
            tables[name] = Cells(rows[place], frame.set_axis(frame.index + 1).iloc[place + 1 :], "")
    best = [name for name, count in num_found.items() if count == max(num_found.values())]
    if len(best) == 1:
        return tables[best[0]]
    if best:
        cause = "several sheets could be meant"
    elif sheet is None:
        cause = "no sheet has cells"
    else:
        cause = f"no sheet {sheet!r} has cells"
    raise TableError(f"{cause}; choose one of {', '.join(map(repr, best or sheets))} with --sheet")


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
