"""`sweep`: a run for every point of a grid over any settings, and one table of them."""

import json
import math
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwnleq.config.loader import (
    StrPath,
    StrPaths,
    expand_path,
    flatten_tables,
    format_source_name,
    merge_parameters,
    parse_value,
    split_assignment,
)
from hwnleq.errors import InputError
from hwnleq.files import write_text
from hwnleq.io.capture_values import ValueSource
from hwnleq.pipeline.outputs import OUTPUT_INDEX, check_replaceable, record_output
from hwnleq.pipeline.run_directory import FORMAT, lock_directory
from hwnleq.pipeline.runner import StepName
from hwnleq.reporting.curve_tables import (
    PeakGain,
    build_curve_table,
    compute_peak_gains,
    describe_peak_gain,
)
from hwnleq.reporting.curves import CurveSet
from hwnleq.reporting.formatting import Verdict
from hwnleq.reporting.overview import Overview
from hwnleq.reporting.sweep_table import SweepRow, SweepTable
from hwnleq.studies.points import MAX_POINTS, Point, run_points, tabulate_points
from hwnleq.studies.sweep_captures import select_captures
from hwnleq.studies.sweep_files import PAGE_FILES, check_paper_files, write_sweep_files

if TYPE_CHECKING:
    from distributed.deploy import Cluster

CAPTION = (
    "Results are on the test set, in fixed point unless marked. A gain is shown only if it is "
    "significant. Resources are those of the RTL, and II is its initiation interval."
)


@dataclass(frozen=True)
class Sweep:
    folder: Path
    points: list[Point]  # in the order of the grid, the last setting changing fastest
    table: SweepTable
    overview: Overview
    curves: CurveSet
    peak_gains: list[PeakGain]  # of a sweep over launch power


def sweep(
    source: StrPaths,
    out: StrPath,
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    values: ValueSource | None = None,
    x_label: str | None = None,
    model: str | None = None,
    until: StepName | None = None,
    tx: StrPaths | None = None,
    rx_key: str | None = None,
    tx_key: str | None = None,
    device: str | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | Cluster | None = None,
    force: bool = False,
) -> Sweep:
    """Execute a run for every combination of the values in `grid`, and tabulate the results.

    Args:
        source: A directory of captures, or any source of `run`.
        out: The directory for the page, the tables, figures/ and points/. A sweep there resumes.
        grid: The values of each varied setting, by dotted key.
        values: The value of each capture on the x axis: numbers by file name, a CSV file of them,
            or a pattern such as "link_{}dBm.mat". By default, the number before dBm in its name.
        x_label: The label of the x axis.
        model, until, tx, rx_key, tx_key, device, settings: As for `run`; the same for all points.
        workers: The number of local worker processes; by default one per CPU.
        scheduler: The address of a Dask scheduler, or a cluster object, instead of local workers.
        force: Allow discarding manual edits and trained models.

    Returns:
        A `Sweep` with `folder`, `points`, `curves` and `peak_gains`. Each point has `settings`,
        `folder`, `report` and `error`. A point that fails does not stop the others.

    Example:
        >>> result = hwnleq.sweep("thz-reference", "runs/bits", {"model.weight_bits": [4, 8]})
        >>> [point.report.quality["fixed"].ber for point in result.points]
    """
    fixed = merge_parameters(
        settings, model=model, tx=tx, rx_key=rx_key, tx_key=tx_key, device=device
    )
    captures = select_captures(source, _normalize_grid(grid or {}, fixed), values, fixed)
    _check_grid_size(axes := captures.axes)
    folder = expand_path(out)
    with lock_study_directory(folder, "sweep", PAGE_FILES, force=force):
        check_paper_files(folder, force=force)
        points = run_points(
            captures.source,
            [dict(zip(axes, row, strict=True)) for row in product(*axes.values())],
            folder / "points",
            settings=fixed,
            until=until,
            workers=workers,
            scheduler=scheduler,
            force=force,
        )
        table = tabulate_points(list(map(captures.add_value, points)), "points")
        curves = CurveSet.from_table(table, x_label or captures.label)
        peak_gains = compute_peak_gains(curves)
        failures = [f"{point.label}: {point.error}" for point in points if point.error]
        headline = f"{len(points) - len(failures)} of {len(points)} points finished."
        sentences = [describe_peak_gain(each, curves.x_label) for each in peak_gains]
        sentences += [*captures.notes, *_warn_of_unequal_intervals(table.rows)]
        title = f"Sweep of {format_source_name(source)} over {', '.join(axes)}"
        tables = [table.to_text_table(), build_curve_table(curves)]
        overview = Overview(
            title, Verdict("neutral", headline, sentences), CAPTION, tables, failures
        )
        write_sweep_files(folder, table, curves, overview, force=force)
    return Sweep(folder, points, table, overview, curves, peak_gains)


def _warn_of_unequal_intervals(rows: list[SweepRow]) -> list[str]:
    if len({row.ii for row in rows if row.lut is not None}) < 2:
        return []
    from hwnleq.backends.protocol import MAX_LANE_MULTIPLICATIONS

    return [
        "The initiation intervals differ, so the resource counts are at different throughputs. "
        "To compare them at II = 1, set "
        f"hardware.multipliers = {MAX_LANE_MULTIPLICATIONS}."
    ]


def parse_grid(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """Read KEY=V1,V2 from the command line. A value may be a list or quoted text."""
    grid: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, text = split_assignment(assignment, "--grid KEY=V1,V2")
        values = [parse_value(key, each.strip()) for each in text.split(",") if each.strip()]
        if "[" in text or '"' in text:
            with suppress(ValueError, RecursionError):
                values = tomllib.loads(f"values = [{text}]")["values"]
        grid.setdefault(key, []).extend(values)
    return grid


@contextmanager
def lock_study_directory(
    folder: Path, command: str, output_names: Collection[str] = (), *, force: bool = False
) -> Iterator[None]:
    """Lock a study's directory. The block may write `output_names`, unless the user edited them."""
    marker = f"hwnleq-{command}.json"
    paths = [folder / name for name in output_names]
    with lock_directory(folder, marker):
        if (folder / OUTPUT_INDEX).is_file():  # hwnleq 0.1.0 kept no index
            for path in paths:
                check_replaceable(path, force=force)
        if not (folder / marker).is_file():
            write_text(folder / marker, json.dumps({"format": FORMAT}))
        earlier_times = _get_modification_times(paths)
        try:
            yield
        finally:
            if _get_modification_times(paths) != earlier_times:
                for path in filter(Path.is_file, paths):
                    record_output(path)


def _get_modification_times(paths: list[Path]) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}


def _normalize_grid(
    grid: Mapping[str, Iterable[Any]], fixed: Mapping[str, Any]
) -> dict[str, list[Any]]:
    axes = {}
    for key, values in flatten_tables(grid).items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            values = [values]
        plain = [value.item() if hasattr(value, "item") else value for value in values]  # NumPy's
        axes[key] = list({repr(value): value for value in plain}.values())
        if key in fixed:
            raise InputError(f"{key} is both in `grid` and a fixed setting. Give it only once.")
    return axes


def _check_grid_size(axes: Mapping[str, Sequence[Any]]) -> None:
    if not axes or not all(axes.values()):
        raise InputError(
            "`grid` is empty. Give a directory of captures, or at least one setting, each with at "
            "least one value."
        )
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(f"The grid has {count:,} points, and the limit is {MAX_POINTS:,}.")
