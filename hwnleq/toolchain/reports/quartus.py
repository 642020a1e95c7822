"""Quartus' fitter summaries and full fitter reports, of every edition."""

import re

from hwnleq.targets.resources import ResourceRow
from hwnleq.toolchain.reports.text import (
    ReportParseError,
    VendorReport,
    make_truncation_error,
    parse_integer,
)

TITLE = re.compile(r"^(Fitter Status *:|Fitter report for |; Fitter Summary +;)", re.MULTILINE)

# Families count their multipliers in different units, which no factor converts.
_DSP_UNITS = {
    "Total DSP Blocks": "DSP blocks",
    "DSP Blocks Needed": "DSP blocks",
    "DSP block 18-bit elements": "18-bit elements",
    "DSP block 9-bit elements": "9-bit elements",
    "Embedded Multiplier 9-bit elements": "9-bit elements",
}


def read_fit(text: str) -> VendorReport:
    """`<revision>.fit.summary` or `<revision>.fit.rpt`."""
    items = _read_report_items(text) if "\n;" in text else _read_summary_items(text)

    def get_first(*labels: str) -> str | None:
        return next((items[label] for label in labels if label in items), None)

    status = items.get("Fitter Status", "")
    if status.startswith("Failed"):
        raise ReportParseError("is of a fit that failed. Fix the fitter's errors and fit again.")
    # These lines follow all the others that are read; the last three, on parts without DSPs.
    if not status or not get_first(*_DSP_UNITS, "Total PLLs", "UFM blocks", "Total DLLs"):
        raise make_truncation_error("the end of its summary")
    unit = next((unit for label, unit in _DSP_UNITS.items() if label in items), None)
    logic = parse_integer(
        get_first(
            "Combinational ALUTs",
            "Total combinational functions",
            "Combinational ALUT usage for logic",
        )
    )
    memory = parse_integer(get_first("Memory ALUTs", "Memory ALUT usage")) or 0
    version = re.search(r"^(?:; )?Quartus .*Version[ :;]+(\S+)", text, re.MULTILINE)
    registers = ("Total registers", "Total dedicated logic registers", "Dedicated logic registers")
    row = ResourceRow(
        design="rtl",
        tool="quartus",
        stage="implementation",
        version=version[1] if version else None,
        part=get_first("Device"),
        top=get_first("Top-level Entity Name"),
        dsp=parse_integer(get_first(*_DSP_UNITS)),
        lut=None if logic is None else logic + memory,
        ff=parse_integer(get_first(*registers)),
        alm=parse_integer(get_first("Logic utilization (in ALMs)")),
        note=f"dsp counts Intel {unit}" if unit else None,
    )
    return VendorReport(row)


def _strip_formula(label: str) -> str:
    """Without the formula that the Pro edition appends, as in `DSP Blocks Needed [=A+B-C]`."""
    return label.partition("[=")[0].strip()


def _read_summary_items(text: str) -> dict[str, str]:
    if not text.rstrip(" ").endswith(("\n", "% )")):
        raise make_truncation_error("the end of its last line")
    pairs = (line.partition(" : ") for line in text.splitlines())
    return {_strip_formula(label): value.strip() for label, _, value in pairs if value}


def _read_report_items(text: str) -> dict[str, str]:
    """The first value of each label in the two summaries; partitions repeat the labels later."""
    if "Table of Contents" in text and not re.search(r"^; \w+ Messages +;", text, re.MULTILINE):
        raise make_truncation_error("its closing section of messages")
    items: dict[str, str] = {}
    for title in ("Fitter Summary", "Fitter Resource Usage Summary"):
        table = re.search(rf"^; {title} +;\n((?:[;+].*\n)*)", text, re.MULTILINE)
        if not table:
            continue
        if not table[1].endswith("-+\n"):
            raise make_truncation_error(f"the end of its {title}")
        for label, value in re.findall(r"^;([^;\n]*);([^;\n]*);", table[1], re.MULTILINE):
            items.setdefault(_strip_formula(label), value.strip())
    return items
