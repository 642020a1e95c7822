"""Escaping of user-supplied text for terminals, spreadsheets and HTML."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment


def replace_control_characters(text: str) -> str:
    """Replace non-printable characters, such as terminal escapes, with "?". Newlines are kept."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)


def format_csv(columns: Iterable[str], records: Iterable[Mapping[str, Any]]) -> str:
    stream = io.StringIO()
    writer = csv.DictWriter(stream, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(
        {key: _escape_formula(value) for key, value in each.items()} for each in records
    )
    return stream.getvalue()


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to a CSV cell that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(r"[=+\-@\t\r]", value) else value


def create_template_environment() -> Environment:
    """The Jinja environment of all pages, with autoescaping."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader("hwnleq.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
