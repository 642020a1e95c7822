"""The output of `evaluate`, as text and as JSON."""

import json
from collections.abc import Sequence

from hwnleq.reporting.quality_table import list_quality_records
from hwnleq.reporting.schema import Report
from hwnleq.reporting.tables import TextTable, to_single_line

_JSON_KEYS = {"source", "model", "quality", "baseline", "gain", "notes"}


def format_evaluation_json(reports: Sequence[Report]) -> str:
    records = [report.model_dump(mode="json", include=_JSON_KEYS) for report in reports]
    return json.dumps(records, indent=1)


def format_evaluation_text(reports: Sequence[Report]) -> str:
    blocks = []
    for report in reports:
        table = TextTable.from_records("", list_quality_records(report))
        lines = [report.source, *table.to_lines(), *(f"Note: {note}" for note in report.notes)]
        blocks.append("\n".join(map(to_single_line, lines)))
    return "\n\n".join(blocks)
