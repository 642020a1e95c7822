"""The charts of a sweep."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from hwnleq.reporting.charts import LinePlot
from hwnleq.reporting.curves import CurvePoint, CurveSet
from hwnleq.reporting.formatting import get_gain_db
from hwnleq.reporting.quality_table import compute_gain_interval, compute_q_interval
from hwnleq.reporting.sweep_table import COST_LABELS
from hwnleq.signals.metrics import HD_FEC_BER, SD_FEC_BER, ber_to_q_db

GAIN_LABEL = "Gain over linear (dB)"
FEC_THRESHOLDS = {"HD-FEC": HD_FEC_BER, "SD-FEC": SD_FEC_BER}
MAX_THRESHOLD_RATIO = 3  # between a threshold and the nearest BER
WAVEFORM_METRICS = {"snr": "SNR (dB)", "nmse": "NMSE (dB)", "acpr": "ACPR (dBc)"}

type Estimate = tuple[float | None, float | None, float | None]  # a value and its interval


def build_sweep_charts(curves: CurveSet) -> dict[str, LinePlot]:
    """The charts with data, by file name: quality and cost against x, and gain against cost."""
    build_chart = partial(_build_chart, curves)
    thresholds = _select_fec_thresholds(curves)
    q_thresholds = {name: ber_to_q_db(ber) or 0 for name, ber in thresholds.items()}
    charts = {
        "ber": replace(build_chart("Pre-FEC BER", _estimate_ber), thresholds=thresholds),
        "q-factor": replace(build_chart("Q-factor (dB)", _estimate_q), thresholds=q_thresholds),
        "gmi": build_chart("GMI (bit/symbol)", partial(_estimate_mean, "gmi_bits")),
        "gain": build_chart(GAIN_LABEL, _estimate_gain),
    }
    if not charts["ber"].has_data:
        for name, label in WAVEFORM_METRICS.items():
            charts[name] = build_chart(label, partial(_estimate_mean, f"{name}_db"))
    models = replace(curves, curves=[curve for curve in curves.curves if not curve.is_baseline])
    for key, label in COST_LABELS.items():
        series = {
            curve.label: [(p.average_cost(key), _estimate_gain(p)[0]) for p in curve.points]
            for curve in models.curves
        }
        costs = {cost for points in series.values() for cost, _ in points if cost is not None}
        if len(costs) < 2:
            continue
        charts[key] = _build_chart(models, label, partial(_estimate_cost, key))
        if not curves.varies_channel:  # gains on different channels form no Pareto front
            log_x = max(costs) > 20 * min(costs) > 0
            chart = LinePlot(label, GAIN_LABEL, series, log_x=log_x, pareto_front=True)
            charts[f"gain-vs-{key}"] = chart
    return {name: chart for name, chart in charts.items() if chart.has_data}


def _select_fec_thresholds(curves: CurveSet) -> dict[str, float]:
    """The nearest threshold, and any other that would not compress the curves much."""
    qualities = [point.quality for curve in curves.curves for point in curve.points]
    bers = [ber for quality in qualities if (ber := quality.ber or quality.ber_high)]
    low, high = min(bers, default=1), max(bers, default=1)
    ratios = {name: max(low / ber, ber / high) for name, ber in FEC_THRESHOLDS.items()}
    max_ratio = max(min(ratios.values()), MAX_THRESHOLD_RATIO, (high / low) ** 0.5)
    return {name: ber for name, ber in FEC_THRESHOLDS.items() if ratios[name] <= max_ratio}


def _build_chart(
    curves: CurveSet, y_label: str, estimate: Callable[[CurvePoint], Estimate]
) -> LinePlot:
    get_x = curves.categories.index if curves.categories else lambda x: x
    values = {c.label: [(get_x(p.x), *estimate(p)) for p in c.points] for c in curves.curves}
    return LinePlot(
        curves.x_label,
        y_label,
        {label: [(x, y) for x, y, *_ in rows] for label, rows in values.items()},
        x_categories=[curves.format_x(value)[-24:] for value in curves.categories],
        baselines=[curve.label for curve in curves.curves if curve.is_baseline],
        intervals={label: [(x, *ends) for x, _, *ends in rows] for label, rows in values.items()},  # type: ignore[misc]
    )


def _estimate_ber(point: CurvePoint) -> Estimate:
    return point.quality.ber or None, point.quality.ber_low or None, point.quality.ber_high


def _estimate_q(point: CurvePoint) -> Estimate:
    return point.quality.q_db, *compute_q_interval(point.quality)


def _estimate_mean(metric: str, point: CurvePoint) -> Estimate:
    return getattr(point.quality, metric), *point.compute_interval(metric)


def _estimate_gain(point: CurvePoint) -> Estimate:
    if not (point.linear and point.gain):
        return None, None, None
    return get_gain_db(point.gain), *compute_gain_interval(point.linear.quality, point.quality)


def _estimate_cost(key: str, point: CurvePoint) -> Estimate:
    return point.average_cost(key), None, None
