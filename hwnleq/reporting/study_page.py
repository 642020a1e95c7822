"""A reproduction as a Markdown page with plots: the paper's claims first, then each figure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hwnleq.files import write_text
from hwnleq.reporting.charts import BarPlot, LinePlot, write_png
from hwnleq.reporting.formatting import format_count, format_decimal, format_ratio
from hwnleq.signals.metrics import Quality

PAGE = "README.md"
VERDICTS = {True: "**holds**", False: "**does not hold**", None: "not decided"}


@dataclass
class StudyPage:
    """All text is Markdown written by the study, so it is not escaped."""

    title: str = ""
    preface: list[str] = field(default_factory=list)
    claims: list[tuple[str, ...]] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    figures: dict[str, Sequence[LinePlot | BarPlot]] = field(default_factory=dict)

    def add_claim(self, claim: str, published: str, measured: str, holds: bool | None) -> None:
        self.claims.append((claim, published, measured, VERDICTS[holds]))

    def add_section(self, title: str, text: str) -> None:
        self.blocks += [f"## {title}", text]

    def add_table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.blocks.append(_format_table(headings, rows))

    def add_figure(self, name: str, *charts: LinePlot | BarPlot) -> None:
        self.figures[f"{name}.png"] = charts
        self.blocks.append(f"![{name.replace('-', ' ')}]({name}.png)")

    def write_files(self, directory: Path) -> None:
        for name, charts in self.figures.items():
            write_png(directory / name, charts)
        claims = [
            "## Claims",
            "A claim about BER is decided only if the 95% confidence intervals do not overlap.",
            _format_table(("Claim", "Paper", "Here", "On the simulated link"), self.claims),
        ]
        blocks = [f"# {self.title}", *self.preface, *claims * bool(self.claims), *self.blocks]
        write_text(directory / PAGE, "\n\n".join(blocks) + "\n")


def _format_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(_format_cell, line))} |" for line in lines)


def _format_cell(value: object) -> str:
    if isinstance(value, Quality):
        return format_ratio(value.ber) + ("" if value.errors is None else f" ({value.errors:,})")
    if isinstance(value, int | None):
        return format_count(value)
    return format_decimal(value) if isinstance(value, float) else str(value)
