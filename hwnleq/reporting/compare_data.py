"""The result of `compare`, and the tables that all its output formats show."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from hwnleq.backends.hls.prediction import Prediction
from hwnleq.reporting.formatting import UNDEFINED, format_count, format_ratio, get_gain_db
from hwnleq.reporting.quality_table import format_paper_cells
from hwnleq.reporting.schema import Report
from hwnleq.reporting.tables import TextTable
from hwnleq.signals.metrics import Quality
from hwnleq.targets.resources import FIGURES, ResourceRow

OutputFormat = Literal["table", "json", "csv", "markdown", "latex", "html"]

# The metrics of a whole run in JSON and CSV.
RUN_KEYS = (
    *("model", "linear_ber", "ber", "errors", "q_db", "snr_db"),
    *("paper_multiplications", "nonzero_multiplications", "total_multiplications"),
    *("ber_low", "ber_high", "gmi_bits", "gain_db", "significant"),
)


@dataclass(frozen=True)
class ComparedPath:
    """One PATH: a report, a project directory or a run."""

    name: str
    rows: list[ResourceRow]
    prediction: Prediction | None = None
    report: Report | None = None  # of a run
    bits_per_call: float | None = None  # of a run's hardware
    notes: list[str] = field(default_factory=list)

    @property
    def run(self) -> dict[str, Any]:
        """The metrics of a run by RUN_KEYS, with the quality of its fixed-point equalizer."""
        if (report := self.report) is None:
            return {}
        linear, gain = report.baseline_quality, report.gain.get("fixed")
        values = asdict(report.quality["fixed"] or Quality())
        values |= {f"{name}_multiplications": count for name, count in report.multiplications}
        values |= {"model": report.model, "linear_ber": linear and linear.ber}
        values |= {"gain_db": gain and get_gain_db(gain), "significant": gain and gain.significant}
        return {key: values[key] for key in RUN_KEYS}

    def compute_gbit_s(self, row: ResourceRow) -> float | None:
        """Throughput at the row's own II, which may differ from the requested II."""
        if not (self.bits_per_call and row.ii and row.clock_ns):
            return None
        return self.bits_per_call / (row.ii * row.clock_ns)


@dataclass(frozen=True)
class Comparison:
    subjects: list[ComparedPath]

    @property
    def rows(self) -> list[ResourceRow]:
        return [row for _, row in self.entries]

    @property
    def entries(self) -> list[tuple[ComparedPath, ResourceRow]]:
        return [(subject, row) for subject in self.subjects for row in subject.rows]

    def to_records(self) -> list[dict[str, Any]]:
        """Each resource row, with its PATH and the metrics of its run."""
        return [
            {"path": path.name, **row.model_dump(), "gbit_s": path.compute_gbit_s(row), **path.run}
            for path, row in self.entries
        ]

    def split_source_prefix(self) -> tuple[str, list[str]]:
        """The common parent directory of all rows, and each row's source relative to it."""
        labels = [format_row_source(subject, row) for subject, row in self.entries]
        parents = (f"{parent}/" for each in labels[:1] for parent in Path(each).parents)
        common = (path for path in parents if all(each.startswith(path) for each in labels))
        prefix = next(common, "")
        return prefix, [each.removeprefix(prefix) for each in labels]

    def build_tables(self, *, with_differences: bool = True) -> list[TextTable]:
        """The resource table comes first."""
        tables = [self._build_resource_table(with_differences), self._build_run_table()]
        tables += [_build_layer_table(s.name, s.prediction) for s in self.subjects if s.prediction]
        return [table for table in tables if table.rows]

    def collect_notes(self) -> list[str]:
        numbered = enumerate(self.rows, 1)
        notes = [f"Row {number}: {row.note}." for number, row in numbered if row.note]
        for subject in self.subjects:
            prediction_notes = subject.prediction.notes if subject.prediction else []
            notes += [f"{subject.name}: {note}" for note in (*subject.notes, *prediction_notes)]
        if any(row.stage in ("prediction", "hls-estimate") for row in self.rows):
            notes.append("Not measured: a prediction (by hwnleq) or an hls-estimate (by HLS).")
        return notes

    def _build_resource_table(self, with_differences: bool) -> TextTable:
        records = self.to_records()
        headings = FIGURES | {"gbit_s": "Gb/s"}
        keys = [name for name in headings if any(each[name] is not None for each in records)]
        lines, (prefix, sources) = [], self.split_source_prefix()
        for row_index, (row, record) in enumerate(zip(self.rows, records, strict=True)):
            origin = [sources[row_index], row.part or UNDEFINED, str(row_index + 1)]
            figures = [_format_value(record[name]) for name in keys]
            lines.append([*origin, row.design, row.tool, row.stage, *figures])
            if not with_differences or (base := self._find_baseline_index(row_index)) is None:
                continue
            changes = [_format_difference(record[name], records[base][name]) for name in keys]
            if any(changes):
                lines.append(["", "", "", "", "", f"minus row {base + 1}", *changes])
        columns = ["Source", "Part", "Row", "Design", "Tool", "Stage"]
        title = f"Resources in {prefix}" if prefix else "Resources"
        return TextTable(title, columns + [headings[name] for name in keys], lines)

    def _find_baseline_index(self, row_index: int) -> int | None:
        """The first row of the same kind in an earlier PATH, else the first earlier tool report."""
        *earlier, (subject, row) = self.entries[: row_index + 1]
        kind = row.design, row.tool, row.stage
        for index, (other, old) in enumerate(earlier):
            if other is not subject and (old.design, old.tool, old.stage) == kind:
                return index
        for index, (other, old) in enumerate(earlier):
            if old.stage != "prediction" and (other is not subject or old.design == row.design):
                return index
        return None

    def _build_run_table(self) -> TextTable:
        records = [_format_run_cells(s.name, s.report) for s in self.subjects if s.report]
        title = (
            "Runs: fixed-point quality on the test set with 95% confidence intervals (CI), and "
            "multiplications per symbol of one channel"
        )
        return TextTable.from_records(title, records)


def _format_run_cells(name: str, report: Report) -> dict[str, str]:
    linear, fixed, counts = report.baseline_quality, report.quality["fixed"], report.multiplications
    return {
        "Run": name,
        "Model": report.model,
        "Linear BER": format_ratio(linear.ber if linear else None),
        "Errors": format_count(fixed.errors if fixed else None),
        **format_paper_cells(fixed or Quality(), fixed and linear),
        "Paper mult.": format_count(counts.paper),
        "Nonzero mult.": format_count(counts.nonzero),
        "Total mult.": format_count(counts.total),
    }


def format_row_source(subject: ComparedPath, row: ResourceRow) -> str:
    if subject.run and row.source:
        return f"{subject.name}/{row.source}"
    return row.source or subject.name


def _build_layer_table(name: str, prediction: Prediction) -> TextTable:
    def format_total(figures: list[int | None]) -> str:
        known = [figure for figure in figures if figure is not None]
        return _format_value(sum(known) if known else None)

    layers, lines = prediction.layers, []
    for layer in layers:
        counts = (layer.multiplications, layer.reuse_factor, layer.predicted, layer.reported)
        lines.append([layer.name, *map(_format_value, counts), layer.explanation])
    complete = prediction.row.dsp is not None
    multiplications = format_total([layer.multiplications for layer in layers if complete])
    reported = format_total([layer.reported for layer in layers])
    lines.append(["Total", multiplications, "", _format_value(prediction.row.dsp), reported, ""])
    columns = ["Layer", "Multiplications", "Reuse factor", "Predicted", "Reported", "Difference"]
    return TextTable(f"{name}: DSP slices of the HLS design, by layer", columns, lines)


def _format_value(value: float | None) -> str:
    return UNDEFINED if value is None else format(value, ".3f" if isinstance(value, float) else ",")


def _format_difference(value: float | None, base: float | None) -> str:
    if value is None or base is None:
        return ""
    if value == base:
        return "0"
    return format(value - base, "+.3f" if isinstance(value, float) else "+,")
