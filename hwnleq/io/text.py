"""Columns of numbers in CSV and other text, as instruments, MATLAB and spreadsheets write them."""

import io
import logging
import re
from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
from bs4.dammit import UnicodeDammit
from numpy.typing import NDArray

from hwnleq.errors import InputError
from hwnleq.io import text_layout
from hwnleq.io.names import RATE_UNIT
from hwnleq.io.text_layout import DELIMITERS, HEAD_LINES, SAMPLE_LINES, TableLayout, parse_number
from hwnleq.io.variables import Variable, Variables, require_size, wrap_array

MAX_CELLS = 100  # in a line of a table; a longer line is a row vector
MAX_PREVIEW_CHARACTERS = 2**13  # characters
CHUNK_LINES = 2**17
UNIT = rf"s|(?i:{RATE_UNIT})"
SETTING = re.compile(  # such as "Sample Interval,1.25e-11" or "# symbol_rate = 10e9 Hz"
    rf'\b([A-Za-z][\w ]{{0,30}}?) ?(?:[\[(]({UNIT})[\])])?"? ?[:=,;\t][\s,;"]{{0,4}}'
    rf'(\d+(?:[.,]\d+(?=[eE])|\.\d*)?(?:[eE][-+]?\d+)?)"? ?({UNIT})? ?(?=$|[,;\t])'
)

# An undecodable title is harmless, and an undecodable cell raises its own error.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def read_text_variables(path: Path) -> Variables:
    """Yield each column by header or index, and the `name: value` lines above the table."""
    require_size("The file", path.stat().st_size)
    with open_text(path) as file:
        head = list(islice(iter(partial(file.readline, MAX_PREVIEW_CHARACTERS), ""), HEAD_LINES))
        if any("\0" in line for line in head):
            raise InputError("The file contains NUL characters. Save it as CSV, .mat, .npz or .h5.")
        file.seek(0)
        if any(map(_detect_row_delimiter, head)):
            yield from _read_row_vectors(file)
            return
        layout = text_layout.find_layout(head)
        for line in head[: layout.start + SAMPLE_LINES]:  # Tektronix puts them beside the table
            for name, name_unit, value, value_unit in SETTING.findall(line.strip()[:200]):
                unit = name_unit or value_unit
                key = name if unit in ("", "s") else f"{name} {unit}"
                yield key, wrap_array(np.array(parse_number(value).real))
        yield from _read_table(file, layout)


def open_text(path: Path) -> IO[str]:
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    # StringIO would store four bytes per character.
    return io.TextIOWrapper(io.BytesIO((text or "").encode()), encoding="utf-8")


def _seek_table(file: IO[str], layout: TableLayout) -> IO[str]:
    file.seek(0)
    for _ in range(layout.start):
        file.readline()
    return file


def _read_table(file: IO[str], layout: TableLayout) -> Variables:
    chunks = pd.read_csv(
        _seek_table(file, layout),
        sep=r"\s+" if layout.delimiter == " " else layout.delimiter,
        decimal=layout.decimal,
        names=range(layout.width),
        skipinitialspace=True,
        skip_blank_lines=False,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
        chunksize=CHUNK_LINES,
    )
    parts: dict[int, list[NDArray]] = {column: [] for column in layout.names}
    comment_masks = []
    for chunk in chunks:
        for column, values in parts.items():
            values.append(_parse_column(chunk[column]))
        comment_masks.append(_is_comment(chunk[0]))
    table = {column: np.concatenate(parts.pop(column)) for column in layout.names}
    blank = np.all([np.isnan(values) for values in table.values()], axis=0)
    keep = ~_find_spacer_lines(file, layout, blank) & ~np.concatenate(comment_masks)
    is_text_row = np.isinf(table[min(table)])  # such lines below the table are a footer
    rows = np.flatnonzero(keep[: _measure_filled_length(keep & ~blank & ~is_text_row)])
    lines = rows + layout.start + 1
    for column, name in layout.names.items():
        location_format = f"Line {{:,}}, column {column + 1}"
        yield name, _create_vector(table.pop(column)[rows], location_format, lines)


def _find_spacer_lines(file: IO[str], layout: TableLayout, blank: NDArray) -> NDArray[np.bool_]:
    """Return the mask of the `blank` rows that are formatting. Any other is a missing sample."""
    if not blank[: _measure_filled_length(~blank)].any():
        return np.zeros_like(blank)
    # The same number of empty rows after every row is line spacing.
    filled = np.flatnonzero(~blank)
    spacers = (np.arange(len(blank)) - filled[0]) % np.diff(filled).min(initial=len(blank)) != 0
    if layout.width > 1:  # with one column, an empty line is an empty cell
        for index, line in enumerate(islice(_seek_table(file, layout), len(blank))):
            spacers[index] |= line.isspace() and layout.delimiter not in line
    return spacers & blank


def _parse_column(column: pd.Series) -> NDArray:
    if column.dtype.kind in "iuf":
        return column.to_numpy(np.float64)
    return _parse_cells(column.fillna("").astype(str).tolist())


def _parse_cells(texts: Iterable[str]) -> NDArray:
    values = np.fromiter(map(parse_number, texts), complex)
    return values if values.imag.any() else values.real


def _is_comment(column: pd.Series) -> NDArray[np.bool_]:
    """Return the mask of comment rows. A spreadsheet error such as #VALUE! is not one."""
    if column.dtype.kind in "iuf":
        return np.zeros(len(column), bool)
    return column.fillna("").astype(str).str.match(r"[#%](\s|$|[A-Z]?[a-z])").to_numpy(bool)


def _measure_filled_length(filled: NDArray[np.bool_]) -> int:
    return len(filled) - int(filled[::-1].argmax()) if filled.any() else 0


def _create_vector(values: NDArray, location_format: str, locations: NDArray) -> Variable:
    """Trailing empty cells are dropped. Any other invalid cell raises when it is loaded."""
    values = values[: _measure_filled_length(~np.isnan(values))]

    def load_array() -> NDArray:
        invalid = np.flatnonzero(~np.isfinite(values))
        if not len(invalid):
            return values
        location = location_format.format(locations[invalid[0]])
        count = f" (first of {len(invalid):,} invalid cells)" if len(invalid) > 1 else ""
        if np.isnan(values[invalid[0]]):
            raise InputError(
                f"{location} is empty{count}. If no sample is missing there, delete the empty "
                "line or cell. Otherwise trim the capture to a range without gaps."
            )
        raise InputError(
            f"{location} is not a plain, finite number{count}. "
            "Export numbers without units, or trim the capture to a range without such cells."
        )

    return Variable(values.shape, values.nbytes, load_array)


def _detect_row_delimiter(line: str) -> str | None:
    """Return the delimiter if `line` holds a whole signal."""
    start = line[:MAX_PREVIEW_CHARACTERS]
    if len(start) < 2 * MAX_CELLS:
        return None
    ends = {mark: len(re.findall(rf'\d[ij)"]{{0,3}}[{mark}]', start)) for mark in DELIMITERS}
    return next((mark for mark in DELIMITERS if ends[mark] > MAX_CELLS), None)


def _read_row_vectors(file: IO[str]) -> Variables:
    """Yield one signal per line, with an optional name in the first cell."""
    rows = (
        (n, line, mark) for n, line in enumerate(file, 1) if (mark := _detect_row_delimiter(line))
    )
    for index, (line_number, line, delimiter) in enumerate(rows):
        if index == MAX_CELLS:
            raise InputError(
                f"The table has more than {MAX_CELLS} rows and columns. "
                "Save one sample per line, with one column per channel or rail."
            )
        row = text_layout.split_cells(line, delimiter)
        named = re.match(r"(?!nan|inf)[^\W\d]|$", row[0], re.I)
        name = (row.pop(0) or "index") if named else str(index)
        values = _parse_cells(row)
        yield (
            name,
            _create_vector(values, f"Line {line_number}, value {{:,}}", np.arange(len(row)) + 1),
        )
