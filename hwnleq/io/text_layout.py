"""Detecting the layout of a text table: delimiter, decimal mark, header and first data row."""

import csv
import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from hwnleq.errors import InputError

DELIMITERS = ("\t", ";", ",", "|", " ")
HEAD_LINES = 2000  # the numbers start within these
SAMPLE_LINES = 24  # from late in the head, where a preamble has ended
EMPTY, NOT_A_NUMBER = np.nan, np.inf  # sentinels for cells without a value
NUMBER_TRANSLATION = str.maketrans("\N{MINUS SIGN}\N{EN DASH}iI,", "--jj.", "*")
UNIT = re.compile(r"[\[(]?([mµunp]?[sVA]|volts?|seconds?|sequence|a\.?u\.?|-|)[\])]?", re.I)
NO_VALUE = re.compile(r"[-+]?(nan|inf|infinity)|n/?a|null|none|#[A-Z/0]+[!?]?|", re.I)
# Such as "1.5 V" or "1.5-".
MALFORMED_NUMBER = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)? ?(-|[mµunp]?[sVA])")
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'\s]\d{3})+")


@dataclass(frozen=True)
class TableLayout:
    delimiter: str
    decimal: str  # the predominant mark; `parse_number` accepts either
    start: int  # lines above the numbers
    width: int  # cells in the longest line
    names: dict[int, str]  # of the columns that hold numbers; without a header, their indices


def split_cells(line: str, delimiter: str) -> list[str]:
    if line.isspace() and delimiter not in line:
        return []
    if delimiter == " ":
        if line.isspace():  # a row of empty cells
            return [""] * (line.count(" ") + 1)
        line = " ".join(line.split())
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def parse_number(cell: str) -> complex:
    """Parse a real or complex cell, such as `1.5`, `1,5`, `1.5 - 2i` or `(1.5-2j)`."""
    if not (cell := cell.strip().lstrip("'")):
        return EMPTY
    cell = unicodedata.normalize("NFKC", cell).translate(NUMBER_TRANSLATION)
    if " " in cell:
        cell = re.sub(r" ?([-+]) ?", r"\1", " ".join(cell.split()))
    try:
        value = complex(cell.replace("+-", "-"))
    except ValueError:
        return NOT_A_NUMBER
    if "_" in cell or not any(map(str.isdigit, cell)):  # Python also reads 1_0, j and nan
        return NOT_A_NUMBER
    return -value if re.fullmatch(r"\([\d.]+\)", cell) else value  # a spreadsheet's negative


def find_layout(head: list[str]) -> TableLayout:
    lines = [line for line in head if re.search(r"\d", line)]
    sample = lines[len(lines) * 3 // 4 :][:SAMPLE_LINES]
    delimiter = _detect_delimiter(sample, "".join(lines[-200:]))
    table = [split_cells(line, delimiter) for line in head]
    _refuse_grouped_digits(table)
    found = [i for line in sample for i in _find_numeric_cells(split_cells(line, delimiter))]
    columns = set(np.flatnonzero(np.bincount(found, minlength=1) > len(sample) / 2).tolist())
    is_data = (columns and _find_numeric_cells(row) >= columns for row in table)
    start = next((index for index, is_match in enumerate(is_data) if is_match), None)
    if start is None:
        raise InputError(
            f"No table of numbers starts in the first {HEAD_LINES:,} lines. "
            "Save one sample per line, as I and Q columns or as complex cells like 0.5-1.2i."
        )
    if _is_range_header(table[start]) and "." in "".join(head[start + 1 : start + SAMPLE_LINES]):
        # A single column may also start with the value 0.
        start += len(table[start]) > 1
    else:
        while start and _is_invalid_data_row(table[start - 1], table[start], columns):
            start -= 1
    # A short column of sent symbols may have ended before the sample.
    columns.update(*map(_find_numeric_cells, table[start + 2 * SAMPLE_LINES :][:1]))
    names = _parse_header(head[:start], delimiter, columns)
    names = {column: names.get(column, str(column)) for column in sorted(columns)}
    decimal = "," if delimiter != "," and "," in "".join(sample) else "."
    return TableLayout(delimiter, decimal, start, max(map(len, table[start:])), names)


def _find_numeric_cells(row: list[str]) -> set[int]:
    """Return the indices of numeric cells. Malformed numbers count, so that they are reported."""
    is_numeric = [np.isfinite(parse_number(c)) or bool(MALFORMED_NUMBER.fullmatch(c)) for c in row]
    return set(np.flatnonzero(is_numeric).tolist())


def _detect_delimiter(sample: list[str], text: str) -> str:
    """Return the delimiter that gives the highest share of numeric cells."""
    decimal_comma = _has_decimal_comma(text)

    def score_delimiter(mark: str) -> tuple[float, bool]:
        rows = [split_cells(line, mark) for line in sample]
        cell_count = sum(bool(cell) for row in rows for cell in row)
        share = sum(len(_find_numeric_cells(row)) for row in rows) / max(cell_count, 1)
        return share, mark != "," if decimal_comma else mark in "".join(sample)

    return max(DELIMITERS, key=score_delimiter)


def _has_decimal_comma(text: str) -> bool:
    """Whether a line such as 12,3 is one number and not two integers."""
    if "." in text:
        return False
    # No integer is written 05 or -0, and no column of symbol indices has the maximum 9.
    fractions = re.findall(r",(\d+)", text)
    is_tenths = max(map(len, fractions), default=0) == 1 and "9" in fractions
    return is_tenths or bool(re.search(r"\d,0\d|-0,\d", text))


def _refuse_grouped_digits(table: list[list[str]]) -> None:
    """Among integers such as 870, the cell 1,234 or 1.234 is ambiguous."""
    for index in range(len(table[len(table) * 3 // 4]) if table else 0):
        column = {n: row[index] for n, row in enumerate(table, 1) if index < len(row)}
        grouped = [n for n, cell in column.items() if GROUPED.fullmatch(cell)]
        integers = [cell for cell in column.values() if re.fullmatch(r"[-+]?\d{1,3}", cell)]
        is_mixed = grouped and any(abs(int(cell)) >= 100 for cell in integers)
        numeric_count = sum(np.isfinite(parse_number(cell)) for cell in column.values() if is_mixed)
        if is_mixed and numeric_count <= len(grouped) + len(integers):
            raise InputError(
                f"Line {grouped[0]:,}, column {index + 1} has {column[grouped[0]]!r} among "
                "integers. Save the file without thousands separators."
            )


def _is_invalid_data_row(row: list[str], below: list[str], columns: set[int]) -> bool:
    """Whether `row` is a data row with an invalid cell, rather than part of a preamble."""
    if len(row) != len(below) or (not row[0] and _is_range_header(row[1:])):
        return False
    if not any(row):
        return True
    if len(row) == 1 and "." in below[0]:  # "about 8.2" above "3.6" is not a header
        decimal_count = len(below[0].partition(".")[2])
        if re.fullmatch(rf"\w+ -?\d+\.\d{{{decimal_count}}}", row[0]):
            return True
    numeric = _find_numeric_cells(row) & columns
    return all(
        NO_VALUE.fullmatch(row[index]) or (numeric and re.search(r"\d", row[index]))
        for index in columns
    ) and any(row[index] for index in columns)


def _is_range_header(row: list[str]) -> bool:
    """Whether `row` is the header 0, 1, 2 that pandas gives to columns without names."""
    return bool(row) and row == list(map(str, range(len(row))))


def _parse_header(above: list[str], delimiter: str, columns: set[int]) -> dict[int, str]:
    """Return the column names from the nearest complete header line, skipping a row of units."""
    for line in reversed([line for line in above if re.search(r"\w", line)][-3:]):
        header = unicodedata.normalize("NFKC", line).replace("μ", "µ").lstrip("#% ")
        row = split_cells(header, delimiter)
        unnamed_index = row[:1] == [""]  # as pandas writes it
        names = {index: row[index] for index in columns if index < len(row) and row[index]}
        if unnamed_index and _is_range_header(row[1:]):
            return {0: "index"} | names
        is_complete = len({*names.values()}) >= len(columns) - unnamed_index
        is_unit_row = all(map(UNIT.fullmatch, row))
        if is_complete and not is_unit_row and not _find_numeric_cells(row) & columns:
            return names
    return {}
