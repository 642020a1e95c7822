"""The points of a sweep as curves: one per model and baseline, averaged over repetitions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from hwnleq.reporting.formatting import get_equalizer_name
from hwnleq.reporting.sweep_table import SweepRow, SweepTable
from hwnleq.signals.averaging import average_qualities, compute_mean_margin
from hwnleq.signals.metrics import Gain, Quality, compute_gain

FILE_VALUE = "value"  # the key of a capture's value among a row's settings
LINEAR = "linear"
# In order of preference as the x axis.
AXIS_LABELS = {
    "link.power_dbm": "Launch power (dBm)",
    "link.snr_db": "SNR (dB)",
    "capture.loading_snr_db": "SNR of the added noise (dB)",
}
_RECORD_KEYS = ("source", "seed")
_EQUALIZER_TABLES = ("model.", "train.", "hardware.", "checks.", "qonnx.")

type Interval = tuple[float | None, float | None]


@dataclass(frozen=True)
class CurvePoint:
    x: Any
    rows: Sequence[SweepRow]  # the repetitions: seeds, or captures with the same value
    qualities: Sequence[Quality]  # of this curve in `rows`
    linear: CurvePoint | None = None  # the best linear receiver on the same rows

    @cached_property
    def quality(self) -> Quality:
        if not self.qualities:
            return Quality()
        return average_qualities(self.qualities, len({row.linear for row in self.rows}))

    @property
    def linear_quality(self) -> Quality | None:
        return self.linear.quality if self.linear else None

    @property
    def gain(self) -> Gain | None:
        return compute_gain(self.linear.quality, self.quality) if self.linear else None

    def compute_interval(self, metric: str) -> Interval:
        """The confidence interval of a field of `Quality` over the repetitions, if it has one."""
        if (mean := getattr(self.quality, metric)) is None or len(self.qualities) < 2:
            return None, None
        margin = compute_mean_margin([getattr(quality, metric) for quality in self.qualities])
        return mean - margin, mean + margin

    def average_cost(self, key: str) -> int | None:
        costs = [cost for row in self.rows if (cost := getattr(row, key)) is not None]
        return round(fmean(costs)) if costs else None


@dataclass(frozen=True)
class Curve:
    label: str
    points: list[CurvePoint]
    is_baseline: bool = False


@dataclass(frozen=True)
class CurveSet:
    x_key: str
    x_label: str
    categories: list[str]  # the values of x, if they are not numbers
    curves: list[Curve]  # the baselines first

    @classmethod
    def from_table(cls, table: SweepTable, x_label: str | None = None) -> Self:
        rows = [row for row in table.rows if row.linear or row.multiplications]
        values = {key: _list_distinct_values(rows, key) for key in table.keys}
        x_key = max(values, key=lambda key: _rank_axis(key, values[key]))
        repeated = {x_key, "seed", "source" if x_key == FILE_VALUE else ""}
        series_keys = [key for key in values if key not in repeated and len(values[key]) > 1]
        categories = [] if _is_numeric(values[x_key]) else list(map(str, values[x_key]))
        if not categories:
            rows.sort(key=lambda row: row.settings[x_key])
        groups: dict[tuple[str, bool], dict[Any, list[tuple[SweepRow, Quality | None]]]] = {}
        for row in rows:
            x = str(row.settings.get(x_key)) if categories else row.settings[x_key]
            for label, quality, is_baseline in _iterate_equalizers(row, x_key, series_keys):
                groups.setdefault((label, is_baseline), {}).setdefault(x, []).append((row, quality))
        curves = [
            Curve(
                label,
                [_build_point(x, pairs, is_baseline) for x, pairs in by_x.items()],
                is_baseline,
            )
            for (label, is_baseline), by_x in groups.items()
        ]
        curves.sort(key=lambda curve: not curve.is_baseline)
        return cls(x_key, x_label or AXIS_LABELS.get(x_key, x_key), categories, curves)

    @property
    def varies_channel(self) -> bool:
        return not self.x_key.startswith((*_EQUALIZER_TABLES, "seed"))

    def format_x(self, x: Any) -> str:
        return _format_setting(self.x_key, x)


def _build_point(
    x: Any, pairs: Sequence[tuple[SweepRow, Quality | None]], is_baseline: bool
) -> CurvePoint:
    if is_baseline:  # every model on a capture repeats its baselines
        by_record = {repr([*map(pair[0].settings.get, _RECORD_KEYS)]): pair for pair in pairs}
        pairs = list(by_record.values())
    rows = [row for row, _ in pairs]
    qualities = [quality for _, quality in pairs if quality]
    # So do the seeds that change only the training.
    linear = CurvePoint(x, rows, list(dict.fromkeys(row.linear for row in rows if row.linear)))
    point = CurvePoint(x, rows, list(dict.fromkeys(qualities)) if is_baseline else qualities)
    has_gain = qualities and linear.qualities and not (is_baseline and point == linear)
    return replace(point, linear=linear) if has_gain else point


def _iterate_equalizers(
    row: SweepRow, x_key: str, series_keys: Sequence[str]
) -> Iterator[tuple[str, Quality | None, bool]]:
    """Yield the label of each curve that `row` belongs to, its quality, and if it is a baseline."""

    def build_label(name: str, keys: Sequence[str]) -> str:
        settings = ((key, _format_setting(key, row.settings.get(key))) for key in keys)
        pairs = (
            f"{key.rpartition('.')[2]}={text}".removeprefix("source=") for key, text in settings
        )
        return ", ".join([name, *pairs])

    channel_keys = [key for key in series_keys if not key.startswith(_EQUALIZER_TABLES)]
    for name, quality in ({LINEAR: row.linear} | row.baselines).items():
        if quality:
            yield build_label(get_equalizer_name(name), channel_keys), quality, True
    if row.quality or row.multiplications:
        name = "network" if x_key == "model.name" else row.model
        name += "" if row.equalizer in (None, "fixed") else " (float)"
        keys = [key for key in series_keys if key != "model.name"]
        yield build_label(name, keys), row.quality, False


def _format_setting(key: str, value: Any) -> str:
    return Path(str(value)).name if key == "source" else str(value)


def _rank_axis(key: str, values: Sequence[Any]) -> tuple[int, ...]:
    is_varied = len(values) > 1
    return (
        is_varied and key == FILE_VALUE,
        is_varied and key in AXIS_LABELS,
        is_varied and key != "seed",
        _is_numeric(values),
        key != "model.name",
        len(values),
    )


def _list_distinct_values(rows: Sequence[SweepRow], key: str) -> list[Any]:
    return list({str(row.settings.get(key)): row.settings.get(key) for row in rows}.values())


def _is_numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)
