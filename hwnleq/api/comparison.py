"""`compare`: runs, hls4ml projects and vendor reports side by side."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from hwnleq.backends.hls.firmware_parser import read_project_setting
from hwnleq.backends.hls.predict_project import predict_project
from hwnleq.backends.hls.prediction import Prediction
from hwnleq.errors import InputError
from hwnleq.reporting.compare_data import ComparedPath, Comparison
from hwnleq.reporting.schema import Report
from hwnleq.targets.resources import ResourceRow, ResourceStage
from hwnleq.toolchain.design_files import HLS_TOP
from hwnleq.toolchain.provenance import compute_design_digest
from hwnleq.toolchain.reports.read import (
    assign_design,
    find_report_paths,
    read_report,
    select_top_level_reports,
)
from hwnleq.toolchain.vendor_results import collect_vendor_results, count_dsps_by_module


def compare(paths: Iterable[str | Path] | str | Path, *more: str | Path) -> Comparison:
    """Read the resource utilization of several designs, for comparison.

    Args:
        paths: Run directories, hls4ml projects, directories of vendor reports or single reports.
        more: Further paths.

    Returns:
        A comparison with one row per design, tool and stage.

    Example:
        >>> len(hwnleq.compare("runs/first").subjects)
        1
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    return Comparison([_read_subject(Path(path)) for path in (*given, *more)])


def _read_subject(path: Path) -> ComparedPath:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run, an hls4ml project or a report.")
    if path.name == "report.json":
        return _read_run(path.parent, str(path.parent))
    if not path.is_dir():
        return ComparedPath(str(path), [read_report(path).row])
    if (path / "report.json").is_file():
        return _read_run(path, str(path))
    run, design = path.resolve().parent, path.resolve().name
    if design in ("hls", "rtl") and (run / "report.json").is_file():
        subject = _read_run(run, os.path.normpath(path / ".."))
        rows = [row for row in subject.rows if row.design == design]
        return replace(
            subject, rows=rows, prediction=subject.prediction if design == "hls" else None
        )
    return _read_project(path)


def _read_project(directory: Path) -> ComparedPath:
    reports = [read_report(path) for path in find_report_paths(directory)]
    if (directory / "firmware").is_dir() or any(each.row.design == "hls" for each in reports):
        reports = [assign_design(report, "hls") for report in reports]
    reports.sort(key=lambda report: get_args(ResourceStage).index(report.row.stage))
    rows = [report.row for report in select_top_level_reports(reports)]
    # A generated project has custom C++ layers; its prediction is in its run's report.
    is_generated = read_project_setting(directory, "project_name") == HLS_TOP
    reported_tool = next((row.tool for row in rows if row.stage == "hls-estimate"), None)
    prediction = None if is_generated else predict_project(directory, reported_tool)
    if prediction is None:
        if not rows:
            raise InputError(
                f"{directory} has no vendor report, and is neither a run nor an external hls4ml "
                "project. Give the run directories themselves, or copy the vendor reports in."
            )
        return ComparedPath(str(directory), rows)
    prediction = prediction.pair_with_report(count_dsps_by_module(reports))
    notes = _list_ii_notes(prediction, rows)
    return ComparedPath(str(directory), [*rows, prediction.row], prediction, notes=notes)


def _read_run(directory: Path, name: str) -> ComparedPath:
    try:
        report = Report.model_validate_json((directory / "report.json").read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{directory / 'report.json'} is damaged. Write it again with `hwnleq report`."
        ) from error
    # Reports may have been copied in, or the design edited, since report.json was written.
    vendor = collect_vendor_results(directory)
    stored = [
        row
        for row in report.resources
        if not row.source or not (directory / row.source).exists()
        if not row.design_digest
        or not (directory / row.design).is_dir()
        or row.design_digest == compute_design_digest(directory / row.design)
    ]
    rows = sorted([*stored, *vendor.rows], key=lambda row: (row.design, row.stage == "prediction"))
    prediction = report.hls_prediction and report.hls_prediction.pair_with_report(vendor.modules)
    link, lanes, bits_per_cycle = report.link, report.throughput.lanes, None
    if link and link.bits_per_symbol and lanes:
        bits_per_cycle = link.bits_per_symbol * link.channels * lanes
    return ComparedPath(name, rows, prediction, report, bits_per_cycle, vendor.notes)


def _list_ii_notes(prediction: Prediction, rows: list[ResourceRow]) -> list[str]:
    reuse = max((layer.reuse_factor or 0 for layer in prediction.layers), default=0)
    intervals = {row.ii for row in rows if row.ii} - {reuse}
    return [
        f"The reported initiation interval (II) is {ii:,} cycles at reuse factor {reuse:,}. "
        "Throughput follows from the II."
        for ii in sorted(intervals)
        if reuse
    ]
