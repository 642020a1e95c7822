"""The results of many runs as one table: the points of a sweep or of a reproduction."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from hwnleq.reporting import formatting
from hwnleq.reporting.escape import format_csv
from hwnleq.reporting.formatting import format_count, format_decimal, format_ratio
from hwnleq.reporting.resource_breakdown import get_utilization
from hwnleq.reporting.schema import EQUALIZERS, LINEAR_BASELINES, Report
from hwnleq.reporting.tables import TextTable
from hwnleq.signals.metrics import Gain, Quality, compute_gain

# The last columns of sweep.csv and sweep.json: attributes of SweepRow, in stored order.
_STORED_FIELDS = ("multiplications", "dsp", "lut", "counted_by", "error", "page", "ii", "gbit_s")
COST_LABELS = {
    "multiplications": "Multiplications per symbol",
    "dsp": "DSP slices",
    "lut": "LUTs",
    "carry": "Carry blocks",
}


@dataclass(frozen=True)
class SweepRow:
    settings: dict[str, Any]  # the user's settings that vary between rows, by dotted key
    linear: Quality | None = None
    quality: Quality | None = None
    equalizer: str | None = None  # the key of `quality` in the report: fixed, pruned or float
    multiplications: int | None = None  # per symbol of one channel
    dsp: int | None = None
    lut: int | None = None
    carry: int | None = None
    counted_by: str | None = None  # the source of `dsp`, `lut` and `carry`
    error: str | None = None
    page: str | None = None  # the path of report.html, relative to the table's directory
    ii: int | None = None
    gbit_s: float | None = None
    model: str = ""
    baselines: dict[str, Quality] = field(default_factory=dict)  # those that are not linear

    @classmethod
    def from_report(
        cls, settings: dict[str, Any], report: Report | None, error: str | None, page: str
    ) -> Self:
        if report is None:
            return cls(settings, error=error)
        source, utilization = get_utilization(report)
        used = {key: count for key, (count, _) in utilization.items()}
        return cls(
            settings,
            linear=report.baseline_quality,
            quality=report.quality.get(report.final_equalizer or ""),
            equalizer=report.final_equalizer,
            multiplications=report.multiplications.total,
            dsp=used.get("dsp"),
            lut=used.get("lut"),
            carry=used.get("carry"),
            counted_by=source or None,
            error=error,
            page=page,
            ii=report.throughput.ii,
            gbit_s=report.throughput.gbit_s,
            model=report.model,
            baselines={
                name: quality
                for name, quality in report.quality.items()
                if quality and name not in (*EQUALIZERS, *LINEAR_BASELINES)
            },
        )

    @property
    def gain(self) -> Gain | None:
        return compute_gain(self.linear, self.quality) if self.linear and self.quality else None

    @property
    def gain_db(self) -> float | None:
        return formatting.get_gain_db(self.gain) if self.gain else None

    def to_record(self) -> dict[str, Any]:
        return {
            **self.settings,
            **{f"linear_{k}": getattr(self.linear, k, None) for k in ("ber", "q_db", "snr_db")},
            "equalizer": self.equalizer,
            **asdict(self.quality or Quality()),
            "gain_db": self.gain_db,
            "significant": self.gain and self.gain.significant,
            **{key: getattr(self, key) for key in (*_STORED_FIELDS, "carry")},
        }

    def format_cells(self) -> dict[str, str]:
        linear, quality = self.linear or Quality(), self.quality or Quality()
        precision = "" if self.equalizer in (None, "fixed") else "float"
        return {key: str(value) for key, value in self.settings.items()} | {
            "Linear BER": format_ratio(linear.ber),
            "BER": format_ratio(quality.ber),
            "Errors": format_count(quality.errors),
            "Q (dB)": format_decimal(quality.q_db),
            "Linear SNR (dB)": format_decimal(None if linear.bits else linear.snr_db),
            "SNR (dB)": format_decimal(None if quality.bits else quality.snr_db),
            "Gain": formatting.format_gain(self.gain),
            "Multiplications": format_count(self.multiplications),
            "DSP": format_count(self.dsp),
            "LUT": format_count(self.lut),
            "Carry": format_count(self.carry),
            "II": format_count(self.ii),
            "Throughput": formatting.format_si(self.gbit_s * 1e9, "b/s") if self.gbit_s else "",
            "Source": self.counted_by or "",
            "Status": "failed" if self.error else precision,
        }


@dataclass(frozen=True)
class SweepTable:
    rows: list[SweepRow]

    @property
    def keys(self) -> list[str]:
        """The settings that have a column."""
        return list(dict.fromkeys(key for row in self.rows for key in row.settings))

    def to_text_table(self) -> TextTable:
        blank = dict.fromkeys(self.keys, "")  # a table as a grid value gives rows different keys
        table = TextTable.from_records("Points", [blank | row.format_cells() for row in self.rows])
        return replace(table, links={i: row.page for i, row in enumerate(self.rows) if row.page})

    def to_json(self) -> str:
        return json.dumps([row.to_record() for row in self.rows], indent=1, default=str) + "\n"

    def to_csv(self) -> str:
        columns = [*self.keys, *SweepRow({}).to_record()]
        return format_csv(columns, [row.to_record() for row in self.rows])
