"""Detecting the format of a vendor report from its content, and finding reports recursively."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from hwnleq.errors import InputError
from hwnleq.targets.resources import Design
from hwnleq.toolchain.reports import hls, quartus, vivado
from hwnleq.toolchain.reports.text import ReportParseError, VendorReport

MAX_REPORT_BYTES = 512 * 2**20
_HEAD_CHARACTERS = 32_768  # Vivado draws rules as long as the command that it quotes
_Reader = Callable[[str], VendorReport]
_READERS: dict[re.Pattern[str], _Reader] = {
    hls.SYNTHESIS_TITLE: hls.read_synthesis,
    hls.SUMMARY_TITLE: hls.read_summary,
    hls.EXPORT_TITLE: hls.read_export,
    hls.SHORT_EXPORT_TITLE: hls.read_short_export,
    hls.XML_TITLE: hls.read_xml,
    vivado.UTILIZATION_TITLE: vivado.read_utilization,
    vivado.TIMING_TITLE: vivado.read_timing,
    quartus.TITLE: quartus.read_fit,
}
# Logs and notes quote reports; sources and checkpoints are too large to scan.
_IGNORED_SUFFIXES = {
    ".log",
    ".jou",
    ".md",
    ".py",
    ".tcl",
    ".v",
    ".vhd",
    ".h",
    ".cpp",
    ".dat",
    ".dcp",
}


def read_report(path: Path) -> VendorReport:
    reader = _detect_reader(path)
    if reader is None:
        raise InputError(
            f"{path} is not a report that hwnleq knows, or is truncated before its title. Give a "
            "synthesis or export report of Vitis HLS or Vivado HLS, a utilization report or "
            "timing summary of Vivado, or a fitter summary or report of Quartus."
        )
    if path.stat().st_size > MAX_REPORT_BYTES:
        raise InputError(f"{path} is over {MAX_REPORT_BYTES >> 20} MiB. Report fewer paths.")
    try:
        report = reader(_read_text(path))
    except ReportParseError as error:
        raise InputError(f"{path} {error}") from error
    except (LookupError, StopIteration, ValueError) as error:
        raise InputError(
            f"{path} is damaged: its tables are not as the tool writes them. Copy it again."
        ) from error
    return replace(report, row=report.row.model_copy(update={"source": str(path)}))


def find_report_paths(directory: Path) -> Iterator[Path]:
    """The reports under `directory`. Hidden directories hold the tools' working copies."""
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for name in sorted(names):
            path = Path(parent, name)
            if path.suffix not in _IGNORED_SUFFIXES and path.is_file() and _detect_reader(path):
                yield path


def select_top_level_reports(reports: list[VendorReport]) -> list[VendorReport]:
    """Drop the report that HLS writes for each module inside the top."""
    by_solution: dict[Path, list[VendorReport]] = {}
    for report in reports:
        directory = Path(report.row.source or "").resolve().parent
        if report.row.stage == "hls-estimate" and directory.parts[-2:] == ("syn", "report"):
            by_solution.setdefault(directory, []).append(report)
    inner = set()
    for solution in by_solution.values():
        instanced = {name for report in solution for name, _ in report.modules}
        outer = [report.row for report in solution if report.row.top not in instanced]
        top = max(outer, key=lambda row: (row.lut or 0, row.ff or 0)).top if outer else None
        inner |= {report.row.source for report in solution if report.row.top != top}
    return [report for report in reports if report.row.source not in inner]


def assign_design(report: VendorReport, design: Design) -> VendorReport:
    """Vivado does not know whether its Verilog came from HLS; its directory does."""
    return replace(report, row=report.row.model_copy(update={"design": design}))


def _detect_reader(path: Path) -> _Reader | None:
    head = _read_text(path, _HEAD_CHARACTERS)
    return next((reader for title, reader in _READERS.items() if title.search(head)), None)


def _read_text(path: Path, character_count: int = -1) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            return stream.read(character_count)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
