"""Reports of Vivado HLS and Vitis HLS: C synthesis and export, as text and as XML."""

import re
from functools import partial
from typing import Any
from xml.etree import ElementTree

from hwnleq.targets.resources import ResourceRow
from hwnleq.toolchain.reports.text import (
    ReportParseError,
    TextTable,
    VendorReport,
    find_field,
    get_by_prefix,
    make_truncation_error,
    parse_integer,
    parse_nanoseconds,
    parse_tables,
    parse_version,
)

SYNTHESIS_TITLE = re.compile(r"^== (Vivado|Vitis) HLS Report for '(.*)'", re.MULTILINE)
SUMMARY_TITLE = re.compile(r"^== Synthesis Summary Report of '(.*)'", re.MULTILINE)
EXPORT_TITLE = re.compile(r"^== Vivado (RTL Synthesis|Place & Route) Results", re.MULTILINE)
SHORT_EXPORT_TITLE = re.compile(r"^Implementation tool:.*Vivado", re.MULTILINE)
XML_TITLE = re.compile(r"<profile>\s*<(ReportVersion|RunData|TimingReport|AreaReport)>")

_make_hls_row = partial(ResourceRow, design="hls")


def read_synthesis(text: str) -> VendorReport:
    """`<module>_csynth.rpt`."""
    title = SYNTHESIS_TITLE.search(text)
    performance, _, rest = text.partition("\n== Utilization Estimates")
    utilization, _, interface = rest.partition("\n== Interface")
    if not title or not any(table.rows for table in parse_tables(interface)):
        raise make_truncation_error("its Interface section")
    timing_text, _, latency_text = performance.partition("+ Latency")
    timing = _parse_first_table(timing_text)
    latency = _parse_first_table(latency_text.partition("+ Detail")[0])
    summary = _parse_first_table(utilization)
    total = next(record for record in summary.to_records() if record["Name"] == "Total")
    clock = timing.to_records()[0] if timing.rows else {}
    cycles = latency.rows[0] if latency.rows else ["", ""]
    row = _make_hls_row(
        tool=f"{title[1].lower()}-hls",
        stage="hls-estimate",
        top=title[2],
        latency_cycles=parse_integer(cycles[1]),
        ii=parse_integer(cycles[-2]),
        clock_ns=parse_nanoseconds(clock.get("Target")),
        achieved_ns=parse_nanoseconds(clock.get("Estimated")),
        **_read_header(text),
        **_read_resources(total),
    )
    instances = _parse_first_table(utilization.partition("* Instance:")[2].partition("* DSP")[0])
    modules = tuple(
        (record["Module"], parse_integer(get_by_prefix(record, "DSP")) or 0)
        for record in instances.to_records()
        if record["Module"]
    )
    return VendorReport(row, modules)


def read_summary(text: str) -> VendorReport:
    """`csynth.rpt` or `hls_compile.rpt`: one table of all modules and loops, the top first."""
    title = SUMMARY_TITLE.search(text)
    table = _parse_first_table(text.partition("Performance & Resource Estimates")[2])
    if not title or not table.rows:
        raise make_truncation_error("its table of modules")
    top = table.to_records()[0]
    row = _make_hls_row(
        tool="vitis-hls",
        stage="hls-estimate",
        top=title[1],
        latency_cycles=parse_integer(top.get("Latency (cycles)")),
        ii=parse_integer(top.get("Interval")),
        slack_ns=parse_nanoseconds(top.get("Slack")),
        **_read_header(text),
        # A dash is "none" for a resource, though "unknown" for a latency.
        **_read_resources({name: "0" if cell == "-" else cell for name, cell in top.items()}),
    )
    modules = tuple(
        (cells[0].strip(" +*"), parse_integer(get_by_prefix(record, "DSP")) or 0)
        for cells, record in zip(table.rows, table.to_records(), strict=True)
        if cells[0].startswith(" +")
    )
    return VendorReport(row, modules)


def read_export(text: str) -> VendorReport:
    """`export_syn.rpt` and `export_impl.rpt`."""
    timing = _parse_first_table(text.partition(" Timing Summary\n")[2]).to_records()
    periods = {record["Timing"]: parse_nanoseconds(record["Period (ns)"]) for record in timing}
    if not periods:
        raise make_truncation_error("its timing summary")
    routed = "== Vivado Place & Route Results" in text
    row = _make_hls_row(
        tool="vitis-hls",
        stage="implementation" if routed else "synthesis",
        clock_ns=periods.get("Target"),
        achieved_ns=periods.get("Post-Route" if routed else "Post-Synthesis"),
        **_read_header(text),
        **_read_resource_list(text.partition(" Resource Summary\n")[2]),
    )
    return VendorReport(row)


def read_short_export(text: str) -> VendorReport:
    """`<top>_export.rpt`."""
    if not re.search(r"^(Timing (not )?met|No Sequential Path)", text, re.MULTILINE):
        raise make_truncation_error("its last line, on timing,")
    routed = "Post-Synthesis Resource usage" not in text
    achieved = "CP achieved(?: post-implementation)?" if routed else "CP achieved post-synthesis"
    row = _make_hls_row(
        tool="vivado",
        stage="implementation" if routed else "synthesis",
        part=find_field(text, "Device target"),
        version=parse_version(find_field(text, "Implementation tool")),
        clock_ns=parse_nanoseconds(find_field(text, "CP required")),
        achieved_ns=parse_nanoseconds(find_field(text, achieved)),
        **_read_resource_list(text),
    )
    return VendorReport(row)


def read_xml(text: str) -> VendorReport:
    try:
        profile = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise ReportParseError(
            f"is truncated or damaged XML ({error}). Copy the whole file, or let the tool finish."
        ) from error
    is_export = profile.find("AreaReport") is not None
    return _read_export_xml(profile) if is_export else _read_synthesis_xml(profile)


def _read_synthesis_xml(profile: ElementTree.Element) -> VendorReport:
    version = parse_version(profile.findtext("ReportVersion/Version"))
    # The XML does not name its tool. Vivado HLS ended with 2020.1, where only Vitis has flows.
    vitis = profile.find("UserAssignments/FlowTarget") is not None or (version or "") >= "2020.2"
    assigned = _read_children(profile, "UserAssignments")
    latency = _read_children(profile, "PerformanceEstimates/SummaryOfOverallLatency")
    timing = _read_children(profile, "PerformanceEstimates/SummaryOfTimingAnalysis")
    row = _make_hls_row(
        tool="vitis-hls" if vitis else "vivado-hls",
        stage="hls-estimate",
        version=version,
        part=assigned.get("Part"),
        top=assigned.get("TopModelName"),
        latency_cycles=parse_integer(latency.get("Worst-caseLatency")),
        ii=parse_integer(latency.get("Interval-max", latency.get("PipelineInitiationInterval"))),
        clock_ns=_read_period(assigned, "TargetClockPeriod"),
        achieved_ns=_read_period(timing, "EstimatedClockPeriod"),
        **_read_resources(_read_children(profile, "AreaEstimates/Resources")),
    )
    return VendorReport(row)


def _read_export_xml(profile: ElementTree.Element) -> VendorReport:
    general = {item.get("NAME"): item.get("VALUE") for item in profile.iterfind("GeneralInfo/item")}
    used = _read_children(profile, "AreaReport/Resources")
    timing = _read_children(profile, "TimingReport")
    # Older releases do not name the run, and count slices only once they are placed.
    placed = parse_integer(used.get("SLICE")) or parse_integer(used.get("CLB"))
    routed = profile.findtext("RunData/RUN_TYPE", "impl" if placed else "synth") == "impl"
    row = _make_hls_row(
        tool="vitis-hls" if general else "vivado",
        stage="implementation" if routed else "synthesis",
        version=parse_version(general.get("Version")),
        part=general.get("Target device"),
        clock_ns=_read_period(timing, "TargetClockPeriod"),
        achieved_ns=_read_period(timing, "AchievedClockPeriod"),
        **_read_resources(used),
    )
    return VendorReport(row)


def _read_children(profile: ElementTree.Element, path: str) -> dict[str, str]:
    return {child.tag: (child.text or "").strip() for child in profile.iterfind(f"{path}/*")}


def _read_period(children: dict[str, str], tag: str) -> float | None:
    return parse_nanoseconds(f"{children.get(tag, '')} {children.get('unit', 'ns')}")


def _parse_first_table(text: str) -> TextTable:
    return next(iter(parse_tables(text)), TextTable([], []))


def _read_header(text: str) -> dict[str, Any]:
    return {
        "part": find_field(text, "Target device"),
        "version": parse_version(find_field(text, "Version")),
    }


def _read_resource_list(text: str) -> dict[str, Any]:
    names = ("LUT", "FF", "DSP", "BRAM", "URAM")
    return _read_resources({name: find_field(text, name) or "" for name in names})


def _read_resources(cells: dict[str, str]) -> dict[str, Any]:
    """HLS reports count block RAM in 18K blocks, whatever they call the column."""
    if parse_integer(cells.get("LUT")) is None:
        raise make_truncation_error("its count of LUTs")
    return {
        "dsp": parse_integer(get_by_prefix(cells, "DSP")),
        "lut": parse_integer(cells["LUT"]),
        "ff": parse_integer(cells.get("FF")),
        "bram_18k": parse_integer(get_by_prefix(cells, "BRAM")),
        "uram": parse_integer(cells.get("URAM")),
    }
