"""The capture files of a directory, and the value that each was recorded at, such as its power."""

import csv
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hwnleq.errors import InputError

MAX_TABLE_BYTES = 2**20
PLACEHOLDER = "{}"
_SIGNS = {"": 1, "+": 1, "p": 1, "plus": 1} | dict.fromkeys(("-", "\u2212", "m", "minus"), -1)
_DIGITS = r"\d+(?:[.,p]\d+)?"
_NUMBER = rf"({'|'.join(map(re.escape, _SIGNS))})({_DIGITS})"
_NUMBER_WITH_UNIT = re.compile(rf"([^\d_= ]*)({_DIGITS})[_ ]?(dBm|dB)(?![a-z])", re.I)

type ValueSource = str | os.PathLike[str] | Mapping[str, float]


@dataclass(frozen=True)
class CaptureValues:
    by_name: dict[str, float]  # by file name, without its directory
    label: str = "Value"


def list_capture_files(directory: Path) -> list[Path]:
    from hwnleq.io.source import SUFFIXES

    return sorted(
        path
        for path in directory.iterdir()
        if path.suffix.lower() in SUFFIXES and path.is_file() and not path.name.startswith(".")
        if path.suffix.lower() != ".sigmf-data"  # its .sigmf-meta stands for the recording
    )


def resolve_values(source: ValueSource | None, names: Sequence[str]) -> CaptureValues | None:
    """Return the values of the files `names`, from a mapping, a name pattern or a CSV file.

    Without `source`, the result is None unless the names state an unambiguous value in dBm or dB.
    """
    if source is None:
        return _detect_values(names)
    if isinstance(source, Mapping):
        rows = {Path(name).name: _parse_number(str(value)) for name, value in source.items()}
        if invalid := [name for name, value in rows.items() if value is None]:
            raise InputError(f"`values` has no finite number for {invalid[0]}. Give one.")
        values = CaptureValues({name: v for name, v in rows.items() if v is not None})
    elif PLACEHOLDER in os.fspath(source):
        values = _match_pattern(Path(source).name, names)
    else:
        values = _read_table(Path(source).expanduser())
    if unknown := [name for name in values.by_name if name not in names]:
        raise InputError(f"`values` lists {unknown[0]}, which is not a capture of this sweep.")
    if not values.by_name:
        raise InputError(f"`values` matches none of the captures, such as {names[0]}. Check it.")
    return values


def _convert_digits(sign: str, digits: str) -> float:
    value = _SIGNS[sign.lower()] * float(re.sub("[,pP]", ".", digits))
    return int(value) if value.is_integer() else value


def _parse_number(text: str) -> float | None:
    try:
        value = float(text.replace("\u2212", "-").replace(",", "."))
    except ValueError:
        return None
    return (int(value) if value.is_integer() else value) if math.isfinite(value) else None


def _match_pattern(pattern: str, names: Sequence[str]) -> CaptureValues:
    """`pattern` has {} for the value and * for any text, and may omit the suffix."""
    if pattern.count(PLACEHOLDER) != 1:
        raise InputError(f"The pattern in `values` needs one {PLACEHOLDER}, got {pattern!r}.")
    head, tail = (re.escape(part).replace(r"\*", ".*?") for part in pattern.split(PLACEHOLDER))
    expression = re.compile(rf"{head}{_NUMBER}{tail}(?:\.[a-z][\w-]*)?", re.I)
    matches = {name: match for name in names if (match := expression.fullmatch(name))}
    by_name = {name: _convert_digits(*match.groups()) for name, match in matches.items()}
    unit = re.match(r"[_ ]?(dBm|dB)", pattern.partition(PLACEHOLDER)[2], re.I)
    return CaptureValues(by_name, _get_unit_label(unit[1] if unit else ""))


def _get_unit_label(unit: str) -> str:
    return {"dbm": "Power (dBm)", "db": "Value (dB)"}.get(unit.lower(), "Value")


def _detect_values(names: Sequence[str]) -> CaptureValues | None:
    fields = {name: found for name in names if (found := _NUMBER_WITH_UNIT.findall(name))}
    if len(set(map(len, fields.values()))) != 1:
        return None
    varying = [column for column in zip(*fields.values(), strict=True) if len(set(column)) > 1]
    if len(varying) != 1:
        return None
    prefixes, digits, units = ([text.lower() for text in t] for t in zip(*varying[0], strict=True))
    common = os.path.commonprefix(prefixes)  # noqa: RUF071  (of characters, not of path parts)
    common = "" if common in _SIGNS else common
    signs = [prefix.removeprefix(common) for prefix in prefixes]
    # In rop-8dBm and rop-9dBm, the dash is either a minus sign or a separator.
    is_ambiguous = not any(signs) and common.endswith(tuple(s for s in _SIGNS if _SIGNS[s] < 0))
    if is_ambiguous or len(set(units)) > 1 or not _SIGNS.keys() >= set(signs):
        return None
    by_name = dict(zip(fields, map(_convert_digits, signs, digits, strict=True), strict=True))
    return CaptureValues(by_name, _get_unit_label(units[0]))


def _read_table(path: Path) -> CaptureValues:
    """Two columns: a file name and its value. The heading of the second is the label."""
    from hwnleq.io.text import open_text

    if not path.is_file() or path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(
            f"`values`: {path} is neither a CSV file of at most 1 MiB nor a pattern with "
            f"{PLACEHOLDER}. Give file names and values in two columns, or 'link_{PLACEHOLDER}dBm'."
        )
    lines = open_text(path).read().splitlines()
    delimiter = next((each for each in "\t;" if any(each in line for line in lines)), ",")
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
    by_name: dict[str, float] = {}
    label = None
    for number, (name, *cells) in ((n, row) for n, row in enumerate(rows, 1) if any(row)):
        name = re.split(r"[/\\]", name)[-1]
        value = _parse_number(cells[0]) if cells and not any(cells[1:]) else None
        if value is None and cells and not (by_name or label or Path(name).suffix):
            label = cells[0]
        elif value is None or by_name.setdefault(name, value) != value:
            raise InputError(
                f"{path.name}, line {number}: expected a new file name and one number."
            )
    return CaptureValues(by_name, label or "Value")
