"""The vendor results in a run directory, wherever they were produced."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from hwnleq.errors import InputError
from hwnleq.ir.equivalence import Check
from hwnleq.targets.resources import FIGURES, Design, ResourceRow
from hwnleq.toolchain.cosim import read_cosim_result
from hwnleq.toolchain.design_files import HLS_TOP
from hwnleq.toolchain.provenance import VENDOR_DIRECTORY, Provenance, find_cosim_reports
from hwnleq.toolchain.reports.read import find_report_paths, read_report, select_top_level_reports
from hwnleq.toolchain.reports.text import ModuleDsps, VendorReport

_COSIM_PRIORITY = ("fail", "pass", "not run")


@dataclass(frozen=True)
class VendorResults:
    rows: list[ResourceRow]
    cosim: Check
    modules: ModuleDsps
    notes: list[str]


def collect_vendor_results(run_directory: Path) -> VendorResults:
    """A report that cannot be used becomes a note, so that the run's own report is written."""
    provenance = Provenance(run_directory)
    reports, notes, stale_paths = [], [], []
    for path in find_report_paths(run_directory):
        try:
            report = read_report(path)
        except InputError as error:
            notes.append(str(error).replace(str(path), str(path.relative_to(run_directory))))
            continue
        from_hls = "hls" in path.relative_to(run_directory).parts[:2] or report.row.top == HLS_TOP
        design: Design = "hls" if from_hls else report.row.design
        if provenance.is_current(path, design):
            origin = {"design": design, "design_digest": provenance.current[design]}
            reports.append(replace(report, row=report.row.model_copy(update=origin)))
        else:
            stale_paths.append(path)
    checks = []
    for path in find_cosim_reports(run_directory):
        if provenance.is_current(path, "hls"):
            checks.append(read_cosim_result(path, run_directory / "hls"))
        else:
            stale_paths.append(path)
    checks.append(Check("not run", detail="it needs Vitis HLS: `hwnleq synth DIR --tool vitis`"))
    cosim = min(checks, key=lambda check: _COSIM_PRIORITY.index(check.status))
    rows = _merge_rows([report.row for report in select_top_level_reports(reports)], run_directory)
    notes += _describe_stale_reports([path.relative_to(run_directory) for path in stale_paths])
    return VendorResults(rows, cosim, count_dsps_by_module(reports), notes)


def get_work_directory(design_directory: Path, tool: str) -> Path:
    return design_directory.parent / VENDOR_DIRECTORY / design_directory.name / tool


def _describe_stale_reports(paths: list[Path]) -> list[str]:
    if not paths:
        return []
    locations = sorted(
        {
            "/".join(path.parts[:3]) if path.parts[0] == VENDOR_DIRECTORY else str(path)
            for path in paths
        }
    )
    remainder = f" and {len(locations) - 5} more" if len(locations) > 5 else ""
    return [
        f"The vendor results in {', '.join(locations[:5])}{remainder} are left out: the design "
        "has changed since they were made. Run the vendor's tool on the current design."
    ]


def count_dsps_by_module(reports: list[VendorReport]) -> ModuleDsps:
    """The DSPs of an HLS estimate by instance; nothing where the estimates disagree."""
    tops = [each for each in select_top_level_reports(reports) if each.row.stage == "hls-estimate"]
    if len({report.row.dsp for report in tops}) != 1:
        return ()
    top = max(tops, key=lambda report: len(report.modules))
    # Our dataflow designs wrap their layers in stages, each with a report of its own.
    stages = {
        report.row.top: report
        for report in reports
        if report.modules and re.match(r"stage\d", report.row.top or "")
    }
    return [
        module
        for name, dsp in _list_module_dsps(top, "top level")
        for module in (_list_module_dsps(stages[name], name) if name in stages else [(name, dsp)])
    ]


def _list_module_dsps(report: VendorReport, name: str) -> ModuleDsps:
    own = (report.row.dsp or 0) - sum(dsp for _, dsp in report.modules)
    return (*report.modules, (name, own)) if report.modules else ()


def _merge_rows(rows: list[ResourceRow], run_directory: Path) -> list[ResourceRow]:
    """One row for the reports of one directory and stage, such as utilization and timing."""
    groups: dict[tuple[object, ...], list[ResourceRow]] = {}
    for row in rows:
        source = Path(row.source or "").relative_to(run_directory)
        key = row.design, row.tool, row.stage, source.parent
        groups.setdefault(key, []).append(row.model_copy(update={"source": source.as_posix()}))
    merged = []
    for group in groups.values():
        if any(len({getattr(row, name) for row in group} - {None}) > 1 for name in FIGURES):
            merged += group
            continue
        group.sort(key=lambda row: row.lut is not None)
        fields = {k: v for row in group for k, v in row.model_dump(exclude_none=True).items()}
        merged.append(ResourceRow(**fields))
    return merged
