"""Vivado's utilization reports and timing summaries."""

import re
from decimal import Decimal
from typing import Any

from hwnleq.targets.resources import ResourceRow, ResourceStage
from hwnleq.toolchain.reports.text import (
    ReportParseError,
    TextTable,
    VendorReport,
    find_field,
    get_by_prefix,
    make_truncation_error,
    parse_integer,
    parse_number,
    parse_tables,
    parse_version,
)

UTILIZATION_TITLE = re.compile(r"^(Accelerator )?Utilization Design Information", re.MULTILINE)
TIMING_TITLE = re.compile(r"^(Timing Summary Report|\| Design Timing Summary)", re.MULTILINE)

# The names that each figure has on 7-series, UltraScale and Versal parts.
_SITES = {
    "lut": ("Slice LUTs", "CLB LUTs"),
    "ff": ("Slice Registers", "CLB Registers", "Registers"),
    "bram_18k": ("Block RAM Tile",),
    "dsp": ("DSPs", "DSP Slices"),
    "uram": ("URAM",),
    "carry": ("CARRY8", "LOOKAHEAD8"),
}
_SLACK_COLUMNS = {
    "slack_ns": "WNS(ns)",
    "hold_slack_ns": "WHS(ns)",
    "pulse_width_slack_ns": "WPWS(ns)",
}


def read_utilization(text: str) -> VendorReport:
    """`report_utilization`, flat, `-hierarchical` or `-slr`; `report_accelerator_utilization`."""
    found = parse_tables(text)
    _require_last_section(text)
    first = next((table for table in found if "Total LUTs" in table.columns), None)
    if first and first.rows:
        return VendorReport(
            _build_utilization_row(text, _read_instance_usage(first.to_records()[0]))
        )
    kernels = [record for table in found if "REG" in table.columns for record in table.to_records()]
    if used := next((record for record in kernels if record["Name"] == "Used Resources"), None):
        return VendorReport(_build_utilization_row(text, _read_kernel_usage(used)))
    return VendorReport(_build_utilization_row(text, _read_site_usage(found)))


def read_timing(text: str) -> VendorReport:
    """`report_timing_summary`. With several clocks, the period is that of the worst one."""
    _require_last_path(text)
    summary = _read_timing_summary(text)
    slack = summary.get("WNS(ns)")
    periods = {
        cells[0]: parse_number(cells[-2]) for cells in _parse_timing_rows(text, "Clock Summary")
    }
    slacks = _read_intra_clock_slacks(text)
    clock = min(slacks, key=slacks.__getitem__, default=next(iter(periods), ""))
    period = periods.get(clock)
    # A path between two clocks has no period of its own.
    achieved = period - slack if period and slack is not None and slacks.get(clock) == slack else 0
    row = ResourceRow(
        stage=_read_design_state(text) or _infer_stage_from_nets(text),
        clock_ns=None if period is None else float(period),
        timing_met=_evaluate_timing(text, summary),
        achieved_ns=float(achieved) or None,
        note=f"{clock}, the worst of {len(periods)} clocks" if len(periods) > 1 else None,
        **_read_header(text),
    )
    worst_slacks = {
        key: float(summary[name]) for key, name in _SLACK_COLUMNS.items() if name in summary
    }
    return VendorReport(row.model_copy(update=worst_slacks))


def _read_timing_summary(text: str) -> dict[str, Decimal]:
    """The Design Timing Summary by column name, without the cells that say NA."""
    heading = re.search(r".*\(ns\).*", text.partition("| Design Timing Summary\n")[2])
    rows = _parse_timing_rows(text, "Design Timing Summary")
    if not heading or not rows:
        return {}
    cells = zip(re.findall(r"\w+\(ns\)|\w+ \w+ Endpoints", heading[0]), rows[0], strict=False)
    return {name: value for name, cell in cells if (value := parse_number(cell)) is not None}


def _evaluate_timing(text: str, summary: dict[str, Decimal]) -> bool | None:
    """None before routing, which repairs hold violations, or if a check is missing."""
    state = find_field(text, "Design State")
    if not (re.search("(?<!Partially )Route", state) if state else ", routed)" in text):
        return None
    slacks = [summary[name] for name in _SLACK_COLUMNS.values() if name in summary]
    has_failing_endpoints = any(count for name, count in summary.items() if "Failing" in name)
    if has_failing_endpoints or min(slacks, default=0) < 0 or "constraints are not met" in text:
        return False
    return True if len(slacks) == len(_SLACK_COLUMNS) else None


def _read_header(text: str) -> dict[str, Any]:
    return {
        "design": "rtl",
        "tool": "vivado",
        "version": parse_version(find_field(text, "Tool Version")),
        "part": find_field(text, "Device"),
        "top": find_field(text, "Design"),
    }


def _read_design_state(text: str) -> ResourceStage | None:
    state = find_field(text, "Design State")
    if state is None:
        return None
    return "implementation" if re.search("Place|Route", state) else "synthesis"


def _build_utilization_row(text: str, figures: dict[str, Any]) -> ResourceRow:
    # Releases that print no state describe the distribution of logic only once it is placed.
    placed = "Logic Distribution" in text
    stage = _read_design_state(text) or ("implementation" if placed else "synthesis")
    return ResourceRow(stage=stage, **_read_header(text), **figures)


def _require_last_section(text: str) -> None:
    contents = re.search(r"^Table of Contents\n-+\n((?:.+\n)+)", text, re.MULTILINE)
    if contents:
        last = contents[1].splitlines()[-1].strip()
        if not parse_tables(text[contents.end() :].partition(f"\n{last}\n")[2]):
            raise make_truncation_error(f"the section {last!r}")


def _read_instance_usage(record: dict[str, str]) -> dict[str, Any]:
    large, small = parse_integer(record.get("RAMB36"), 2), parse_integer(record.get("RAMB18"))
    return {
        "lut": parse_integer(record["Total LUTs"]),
        "ff": parse_integer(record.get("FFs")),
        "bram_18k": None if large is None or small is None else large + small,
        "dsp": parse_integer(get_by_prefix(record, "DSP")),
        "uram": parse_integer(record.get("URAM")),
    }


def _read_kernel_usage(record: dict[str, str]) -> dict[str, Any]:
    return {
        "lut": parse_integer(record.get("LUT")),
        "ff": parse_integer(record["REG"]),
        "bram_18k": parse_integer(record.get("BRAM"), 2),
        "dsp": parse_integer(record.get("DSP")),
        "uram": parse_integer(record.get("URAM")),
        "note": "kernels only, without the platform",
    }


def _read_site_usage(tables: list[TextTable]) -> dict[str, Any]:
    """Figures from the tables for the whole device or, failing those, summed over its SLRs."""
    by_site = [table for table in tables if table.columns[0] == "Site Type"]
    whole_device = [table for table in by_site if "Used" in table.columns]
    used: dict[str, Decimal] = {}
    for table in whole_device or by_site:
        columns = [name for name in table.columns if re.fullmatch(r"Used|SLR\d+", name)]
        for record in table.to_records():
            counts = (parse_number(record.get(column)) or Decimal() for column in columns)
            used.setdefault(record["Site Type"].rstrip("* "), sum(counts, Decimal()))
    figures: dict[str, Any] = {}
    for figure, names in _SITES.items():
        name = next((name for name in names if name in used), None)
        if name is not None:
            figures[figure] = int(used[name] * (2 if figure == "bram_18k" else 1))
        elif figure not in ("uram", "carry"):
            raise make_truncation_error(f"the row {' or '.join(names)}")
    # The 7 series lists its carry blocks only among the primitives, and only if it uses any.
    if primitives := next((table for table in tables if table.columns[0] == "Ref Name"), None):
        carry_rows = (row for row in primitives.to_records() if row["Ref Name"] == "CARRY4")
        figures.setdefault("carry", sum(parse_integer(row["Used"]) or 0 for row in carry_rows))
    if not whole_device and not any(figures.values()):
        raise ReportParseError(
            "counts by SLR, and nothing is placed yet. Run report_utilization without -slr."
        )
    return figures


def _parse_timing_rows(text: str, title: str) -> list[list[str]]:
    return [line.split() for line in _find_timing_table(text, title)[1:]]


def _find_timing_table(text: str, title: str) -> list[str]:
    """The line of dashes under a timing table's heading, then its rows."""
    section = text.partition(f"| {title}\n")[2].partition("\n| ")[0]
    table = re.search(r"^ *-+ +-[- ]+\n(?:.*\S.*\n)*", section, re.MULTILINE)
    return table[0].splitlines() if table else []


def _read_intra_clock_slacks(text: str) -> dict[str, Decimal]:
    """Cells are told apart by position: a clock without paths has blanks in place of a slack."""
    rule, *rows = _find_timing_table(text, "Intra Clock Table") or ["- -"]
    _, slack, *_ = re.finditer("-+", rule)
    found = {
        row.split()[0]: parse_number(row[: slack.end()].strip().partition(" ")[2]) for row in rows
    }
    return {clock: value for clock, value in found.items() if value is not None}


def _require_last_path(text: str) -> None:
    if "| Timing Details" not in text and "-no_detailed_paths" not in text:
        raise make_truncation_error("its Timing Details section")
    if not re.search(r"\| (Other Path Groups Table|Timing Details)", text):
        raise make_truncation_error("the end of its clock tables")
    path = text.rpartition("\nSlack (")
    if path[1] and not re.search(r"^ +slack +\S+ *\n", path[2], re.MULTILINE):
        raise make_truncation_error("the end of its last path")


def _infer_stage_from_nets(text: str) -> ResourceStage:
    """Releases that print no state still mark each net as unplaced, estimated or routed."""
    marks = set(re.findall(r"net \(fo=\d+, (routed|estimated|unplaced)\)", text))
    if not marks and "| Timing Details" in text and _read_intra_clock_slacks(text):
        raise make_truncation_error("its first path")
    return "implementation" if "routed" in marks or marks == {"estimated"} else "synthesis"
