"""A comparison as terminal text, JSON, CSV, Markdown, LaTeX or one HTML page."""

import json
from collections.abc import Callable
from dataclasses import replace

from hwnleq.reporting.compare_data import RUN_KEYS, Comparison, OutputFormat
from hwnleq.reporting.escape import create_template_environment, format_csv
from hwnleq.reporting.tables import TextTable, escape_markdown, to_single_line
from hwnleq.targets.resources import FIGURES, ResourceRow

_CHARTED_RESOURCES = ("dsp", "lut", "alm", "carry", "ff", "bram_18k")


def render_comparison(comparison: Comparison, output_format: OutputFormat) -> str:
    return _RENDERERS[output_format](comparison)


def _render_text(comparison: Comparison) -> str:
    blocks = [*map(_format_text_block, comparison.build_tables()), comparison.collect_notes()]
    return "\n\n".join("\n".join(map(to_single_line, block)) for block in blocks if block) + "\n"


def _format_text_block(table: TextTable) -> list[str]:
    """Source and part can be as wide as all other columns, so they get a line of their own."""
    start = 2 if table.headings[0] == "Source" else 0
    body = replace(table, headings=table.headings[start:], rows=[r[start:] for r in table.rows])
    heading, *lines = (f"  {line}" for line in body.to_lines())
    block, previous_source = [table.title, heading], ""
    for row, line in zip(table.rows, lines, strict=True):
        if start and row[0] not in ("", previous_source):
            block.append(f"{row[0]} ({row[1]})")
            previous_source = row[0]
        block.append(line)
    return block


def _render_json(comparison: Comparison) -> str:
    records = comparison.to_records()
    for record, (subject, row) in zip(records, comparison.entries, strict=True):
        if subject.prediction and row == subject.prediction.row:
            record["layers"] = [layer.model_dump() for layer in subject.prediction.layers]
    return json.dumps(records, indent=1) + "\n"


def _render_csv(comparison: Comparison) -> str:
    run_columns = RUN_KEYS if any(subject.run for subject in comparison.subjects) else ()
    columns = ["path", *ResourceRow.model_fields, "gbit_s", *run_columns]
    return format_csv(columns, comparison.to_records())


def _render_markdown(comparison: Comparison) -> str:
    tables = [table.to_markdown() for table in comparison.build_tables()]
    notes = [f"- {escape_markdown(note)}" for note in comparison.collect_notes()]
    return "\n".join(tables + notes).strip() + "\n"


def _render_latex(comparison: Comparison) -> str:
    tables = [table.to_latex() for table in comparison.build_tables(with_differences=False)]
    notes = [f"% {to_single_line(note)}" for note in comparison.collect_notes()]
    return "\n".join(tables + notes) + "\n"


def _render_html(comparison: Comparison) -> str:
    sources = comparison.split_source_prefix()[1]
    charts = {
        FIGURES[key]: [
            {"number": number, "source": source, "row": row, "value": value}
            for number, (source, row) in enumerate(zip(sources, comparison.rows, strict=True), 1)
            if (value := getattr(row, key)) is not None
        ]
        for key in _CHARTED_RESOURCES
        if any(getattr(row, key) for row in comparison.rows)
    }
    template = create_template_environment().get_template("compare.html")
    return template.render(comparison=comparison, charts=charts)


_RENDERERS: dict[OutputFormat, Callable[[Comparison], str]] = {
    "table": _render_text,
    "json": _render_json,
    "csv": _render_csv,
    "markdown": _render_markdown,
    "latex": _render_latex,
    "html": _render_html,
}
