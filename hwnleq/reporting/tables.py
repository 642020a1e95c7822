"""One table of formatted cells, rendered for a terminal, Markdown, LaTeX or `table.html`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hwnleq.reporting.escape import replace_control_characters
from hwnleq.reporting.formatting import UNDEFINED

# These columns and the first one are left-aligned. All others hold numbers.
TEXT_HEADINGS = {"Source", "Status", "Settings", "Part", "Design", "Tool", "Stage", "Model"}
TEXT_HEADINGS |= {"Row", "Difference", "Equalizer"}
STATUS_STYLES = {"pass": "green", "fail": "bold red", "not run": "dim"}
_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row terminator, [ and * would be parsed as its options
    "*": "{*}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "\N{MINUS SIGN}": "$-$",
}
_NUMBER = r"[-+]?\d+(?:\.\d+)?"
_LATEX_MATH = re.compile(rf"(?:(?:> )?{_NUMBER}|\[{_NUMBER}, {_NUMBER}\])(?:e-?\d+)?")


@dataclass(frozen=True)
class TextTable:
    title: str
    headings: list[str]
    rows: list[list[str]]
    links: Mapping[int, str] = field(default_factory=dict)  # relative URL by row index

    @classmethod
    def from_records(cls, title: str, records: Sequence[Mapping[str, str]]) -> Self:
        """Build a table from cells by heading, and omit the columns that have no value."""
        headings = [
            heading
            for heading in (records[0] if records else ())
            if any(record[heading] not in ("", UNDEFINED) for record in records)
        ]
        return cls(title, headings, [[record[key] for key in headings] for record in records])

    def is_numeric(self, column: int) -> bool:
        return column > 0 and self.headings[column] not in TEXT_HEADINGS

    def to_rich(self) -> Table:
        table = Table(box=None, pad_edge=False)
        for column, heading in enumerate(self.headings):
            justify_right = self.is_numeric(column)
            table.add_column(
                Text(heading), justify="right" if justify_right else "left", overflow="fold"
            )
        for row in self.rows:
            table.add_row(*(Text(to_single_line(c), STATUS_STYLES.get(c, "")) for c in row))
        return table

    def to_lines(self) -> list[str]:
        """The headings and then each row as aligned plain text, never wrapped."""
        console = Console(width=100_000, color_system=None)
        with console.capture() as capture:
            console.print(self.to_rich())
        return [line.rstrip() for line in capture.get().splitlines()]

    def to_markdown(self) -> str:
        rule = ["---:" if self.is_numeric(i) else "---" for i in range(len(self.headings))]
        rows = [self.headings, rule, *(map(escape_markdown, row) for row in self.rows)]
        lines = (f"| {' | '.join(row)} |\n" for row in rows)
        return f"### {escape_markdown(self.title)}\n\n{''.join(lines)}"

    def to_latex(self) -> str:
        alignment = "".join("r" if self.is_numeric(i) else "l" for i in range(len(self.headings)))
        heading, *rows = (
            " & ".join(map(_format_latex_cell, row)) + r" \\" for row in (self.headings, *self.rows)
        )
        preamble = [f"% {to_single_line(self.title)}", rf"\begin{{tabular}}{{{alignment}}}"]
        rule = r"\hline\noalign{\smallskip}"
        body = [rule, heading, rule, *rows, r"\hline"]
        return "\n".join([*preamble, *body, r"\end{tabular}", ""])


def _format_latex_cell(text: str) -> str:
    """Typeset a number or an interval as mathematics, and anything else as literal text."""
    if text == UNDEFINED:
        return "--"
    if _LATEX_MATH.fullmatch(text):
        text = re.sub(r"e(-?)0*(\d+)", r"{\\times}10^{\1\2}", text)
        return f"${text}$"
    escaped = to_single_line(text).translate(str.maketrans(_LATEX_ESCAPES))
    return re.sub("-(?=-)", "-{}", escaped)


def to_single_line(text: str) -> str:
    return replace_control_characters(text).replace("\n", "?")


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", to_single_line(text))
