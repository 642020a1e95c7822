"""The curves of a sweep as a table for a paper, as CSV, and as their peak-to-peak gain."""

import re
from dataclasses import asdict, dataclass
from typing import Any

from hwnleq.reporting.curves import FILE_VALUE, Curve, CurvePoint, CurveSet
from hwnleq.reporting.escape import format_csv
from hwnleq.reporting.formatting import format_count, format_decimal, format_gain, get_gain_db
from hwnleq.reporting.quality_table import compute_gain_interval, format_paper_cells
from hwnleq.reporting.tables import TextTable
from hwnleq.signals.metrics import Gain, Quality, compute_gain


@dataclass(frozen=True)
class PeakGain:
    """An equalizer's best quality at any launch power against the linear receiver's."""

    equalizer: str  # the label of the curve
    gain: Gain
    peak: CurvePoint
    linear_peak: CurvePoint
    is_bracketed: bool  # whether both peaks lie inside the swept range


def build_curve_table(curves: CurveSet) -> TextTable:
    records = [
        {curves.x_label: curves.format_x(point.x), "Equalizer": curve.label}
        | format_paper_cells(point.quality, point.linear_quality)
        | {
            "Mult.": ""
            if curve.is_baseline
            else format_count(point.average_cost("multiplications"))
        }
        for curve, point in _list_points(curves)
    ]
    title = "Curves: means over repetitions with 95% confidence intervals (CI); gain over linear"
    return TextTable.from_records(title, records)


def format_curves_csv(curves: CurveSet) -> str:
    records = [_build_record(curve, point) for curve, point in _list_points(curves)]
    return format_csv(records[0] if records else ["x", "curve"], records)


def _build_record(curve: Curve, point: CurvePoint) -> dict[str, Any]:
    record = {"x": point.x, "curve": curve.label, "repetitions": len(point.qualities)}
    record |= asdict(point.quality)
    record["gmi_low"], record["gmi_high"] = point.compute_interval("gmi_bits")
    record["gain_db"] = (gain := point.gain) and get_gain_db(gain)
    interval = compute_gain_interval(point.linear_quality, point.quality)
    record["gain_low_db"], record["gain_high_db"] = interval
    return record | {"significant": gain and gain.significant}


def compute_peak_gains(curves: CurveSet) -> list[PeakGain]:
    """The result is empty unless x is a launch power: by its label, or by a linear optimum."""
    is_launch_power = curves.x_key == "link.power_dbm" or "launch" in curves.x_label.lower()
    is_power = curves.x_key == FILE_VALUE and re.search("power|dbm", curves.x_label, re.I)
    gains = []
    for curve in curves.curves if not curves.categories else ():
        if len(points := [point for point in curve.points if point.linear]) < 2:
            continue
        linear_points = [point.linear for point in points if point.linear]
        peak, linear_peak = (min(each, key=_rank_point) for each in (points, linear_points))
        inner = [point.x for point in points[1:-1]]
        if is_launch_power or (is_power and linear_peak.x in inner):
            gain = compute_gain(linear_peak.quality, peak.quality)
            is_bracketed = peak.x in inner and linear_peak.x in inner
            gains.append(PeakGain(curve.label, gain, peak, linear_peak, is_bracketed))
    return gains


def describe_peak_gain(peak_gain: PeakGain, x_label: str) -> str:
    unit = f" {match[1]}" if (match := re.search(r"\(([^()]+)\)$", x_label)) else ""
    peak, linear_peak = (
        f"{_format_level(point.quality)} at {point.x:g}{unit}"
        for point in (peak_gain.peak, peak_gain.linear_peak)
    )
    sentence = (
        f"Peak-to-peak gain of {peak_gain.equalizer}: {format_gain(peak_gain.gain)} ({peak}, "
        f"against {linear_peak} for the linear receiver). At {peak_gain.peak.x:g}{unit} alone: "
        f"{format_gain(peak_gain.peak.gain)}."
    )
    warning = " A peak is at the end of the range: extend the sweep before you quote this."
    return sentence + warning * (not peak_gain.is_bracketed)


def _rank_point(point: CurvePoint) -> tuple[float, float]:
    return point.quality.ber or 0, -(point.quality.snr_db or 0)


def _format_level(quality: Quality) -> str:
    if not quality.bits:
        return f"SNR {format_decimal(quality.snr_db)} dB"
    return f"Q {format_decimal(quality.q_db)} dB" if quality.errors else "no errors"


def _list_points(curves: CurveSet) -> list[tuple[Curve, CurvePoint]]:
    """In the order of x, and then of the curves."""
    pairs = [(curve, point) for curve in curves.curves for point in curve.points]
    get_order = curves.categories.index if curves.categories else float
    return sorted(pairs, key=lambda pair: get_order(pair[1].x))
