"""The result type of the report parsers, and the ASCII tables of AMD's tools."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import groupby
from pathlib import Path

from hwnleq.targets.resources import ResourceRow

type ModuleDsps = Sequence[tuple[str, int]]  # the name and DSP count of each instance

_NS_PER_UNIT = {"ps": Decimal("0.001"), "us": Decimal(1000), "ms": Decimal(1_000_000)}


@dataclass(frozen=True)
class VendorReport:
    row: ResourceRow
    modules: ModuleDsps = ()  # the instances in the top module


class ReportParseError(Exception):
    """A recognized report has no usable figures. The message follows the file's path."""


def read_optional_text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def make_truncation_error(missing: str) -> ReportParseError:
    return ReportParseError(
        f"is truncated: {missing} is missing. Copy the whole file, or let the tool finish."
    )


@dataclass(frozen=True)
class TextTable:
    columns: list[str]  # a heading of several lines is joined
    rows: list[list[str]]  # cells keep their indentation

    def to_records(self) -> list[dict[str, str]]:
        return [dict(zip(self.columns, map(str.strip, row), strict=False)) for row in self.rows]


def parse_tables(text: str) -> list[TextTable]:
    """The tables of `text`. A truncated last table raises ReportParseError."""
    tables = []
    lines = [line.strip() for line in text.rstrip().splitlines()]
    if lines and lines[-1].startswith(("|", "+")):
        before = lines[-2] if len(lines) > 1 else ""
        if not (_is_rule(lines[-1]) and len(lines[-1]) == len(before)):
            raise make_truncation_error("the end of its last table")
    for boxed, block in groupby(lines, lambda line: line.startswith("|") or _is_rule(line)):
        if boxed and (table := _parse_table(list(block))):
            tables.append(table)
    return tables


def _is_rule(line: str) -> bool:
    return line.startswith("+-") and line.endswith("-+")


def _parse_table(lines: list[str]) -> TextTable | None:
    parts = [list(part) for rule, part in groupby(lines, _is_rule) if not rule]
    if not parts or not _is_rule(lines[0]):
        return None
    heading, *body = parts
    # A cell of an upper line may span several columns, so look it up by position.
    offsets = [cell.start() for cell in re.finditer(r"[^|]+", heading[-1])]
    columns = [" ".join(_get_cell(line, place) for line in heading).strip() for place in offsets]
    return TextTable(columns, [line[1:-1].split("|") for part in body for line in part])


def _get_cell(line: str, offset: int) -> str:
    return line[line.rfind("|", 0, offset) + 1 : line.find("|", offset)].strip()


def find_field(text: str, label: str) -> str | None:
    """The value of the first line `label: value`, where `label` is a regular expression."""
    match = re.search(rf"^[ \t|*]*(?:{label})[ \t]*:[ \t]*(\S.*)", text, re.MULTILINE)
    return match[1].strip() if match else None


def parse_number(cell: str | None) -> Decimal | None:
    """The number that a cell such as `1,526`, `21 (1%)` or `32.5` starts with."""
    match = re.match(r"\s*(-?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d{1,2})?)", cell or "")
    return Decimal(match[1].replace(",", "")) if match else None


def parse_integer(cell: str | None, factor: int = 1) -> int | None:
    value = parse_number(cell)
    return None if value is None else int(value * factor)


def parse_nanoseconds(cell: str | None) -> float | None:
    value = parse_number(cell)
    if cell is None or value is None:
        return None
    return float(value * _NS_PER_UNIT.get(cell.strip()[-2:], 1))


def get_by_prefix(record: dict[str, str], prefix: str) -> str | None:
    """The cell of the first column whose name starts with `prefix`: DSP, DSP48E, DSP Blocks."""
    return next((cell for name, cell in record.items() if name.startswith(prefix)), None)


def parse_version(cell: str | None) -> str | None:
    """2024.2.1 from `Vivado v.2024.2.1 (lin64)`."""
    match = re.search(r"\d{4}\.\d[\w.]*", cell or "")
    return match[0] if match else None
