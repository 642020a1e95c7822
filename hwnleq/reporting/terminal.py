"""The terminal summary of a report."""

from rich.console import Console
from rich.text import Text

from hwnleq.reporting import formatting
from hwnleq.reporting.escape import replace_control_characters
from hwnleq.reporting.formatting import format_count
from hwnleq.reporting.quality_table import list_quality_records
from hwnleq.reporting.resource_breakdown import build_breakdown, build_price_rows, get_utilization
from hwnleq.reporting.schema import Report
from hwnleq.reporting.tables import TextTable
from hwnleq.targets.parts import RESOURCES
from hwnleq.targets.resources import FIGURES

TONE_STYLES = {"good": "bold green", "neutral": "bold", "bad": "bold red"}


def print_summary(report: Report, console: Console | None = None) -> None:
    console = console or Console(highlight=False)
    tables = (list_quality_records, _list_breakdown, _list_resources, _list_checks)
    for records in filter(None, (list_records(report) for list_records in tables)):
        console.print("", TextTable.from_records("", records).to_rich())
    if notes := "".join(f"\nNote: {note}" for note in formatting.collect_notes(report)):
        console.print(Text(replace_control_characters(notes)))
    verdict = formatting.build_verdict(report)
    console.print(
        Text(f"\n{replace_control_characters(verdict.headline)}", TONE_STYLES[verdict.tone])
    )
    for sentence in verdict.sentences:
        console.print(Text(replace_control_characters(sentence)))


def _list_breakdown(report: Report) -> list[dict[str, str]]:
    return [
        {
            "Multiplications per symbol": f"  {entry.label}" if entry.change else entry.label,
            "Change": f"{entry.change:+,}" if entry.change else "",
            "Total": format_count(entry.remaining),
            "Source": entry.source,
        }
        for entry in build_breakdown(report)
    ]


def _list_resources(report: Report) -> list[dict[str, str]]:
    records = [
        {"Resources": f"{row.design.upper()}, {formatting.format_source(row)}"}
        | {FIGURES[key]: format_count(getattr(row, key)) for key in RESOURCES}
        for row in report.resources
    ]
    records += [
        {"Resources": label} | {FIGURES[key]: text for key, text in cells.items()}
        for label, cells in build_price_rows(report).items()
    ]
    source, utilization = get_utilization(report)
    if records and utilization and report.target:
        record = {"Resources": f"RTL utilization of {report.target.part.name} ({source})"}
        record |= {FIGURES[key]: "not counted" for key in RESOURCES}
        for key, (used, available) in utilization.items():
            record[FIGURES[key]] = formatting.format_percent(used / available)
        records.append(record)
    return records


def _list_checks(report: Report) -> list[dict[str, str]]:
    return [
        {
            "Bit-exactness check": formatting.get_check_name(name),
            "Status": check.status,
            "Symbols": format_count(check.symbols) if check.symbols else "",
            "Mismatches": format_count(check.mismatches) if check.symbols else "",
        }
        for name, check in report.checks.items()
        if report.network
    ]
