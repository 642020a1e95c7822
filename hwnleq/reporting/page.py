"""The report as one HTML page that needs no other file, no script and no network."""

import math
from dataclasses import dataclass
from typing import Any

from hwnleq.backends.rtl.plan import STEPS
from hwnleq.reporting import formatting, plots, resource_breakdown
from hwnleq.reporting.escape import create_template_environment
from hwnleq.reporting.schema import Report
from hwnleq.signals.metrics import HD_FEC_BER, SD_FEC_BER
from hwnleq.targets.parts import RESOURCES
from hwnleq.targets.resources import FIGURES

FEC_LIMITS = {"HD": HD_FEC_BER, "SD": SD_FEC_BER}


@dataclass(frozen=True)
class LogAxis:
    """A logarithmic axis from `low` to `high` over the width of a chart."""

    low: float
    high: float

    def format_position(self, value: float) -> str:
        fraction = math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)
        return f"{100 * fraction:.2f}%"

    @property
    def ticks(self) -> dict[str, float]:
        """Tick values by label, few enough for a phone screen."""
        decades = math.log10(self.high / self.low)
        exponents = range(math.floor(math.log10(self.low)), 1, 1 + int(decades // 5))
        digits = (1, 3) if decades < 2.5 else (1,)
        labels = [f"{digit}e{exponent}" for exponent in exponents for digit in digits]
        return {label: float(label) for label in labels if self.low <= float(label) <= self.high}


def render_page(report: Report) -> str:
    templates = create_template_environment()
    templates.filters.update(
        count=formatting.format_count,
        quantity=formatting.format_quantity,
        decimals=formatting.format_decimal,
        ratio=formatting.format_ratio,
        percent=formatting.format_percent,
    )
    templates.globals.update(
        formatting=formatting,
        FEC_LIMITS=FEC_LIMITS,
        RESOURCES=RESOURCES,
        STEPS=STEPS,
        STEP_HEADINGS=resource_breakdown.STEP_HEADINGS,
    )
    return templates.get_template("report.html").render(_build_context(report))


def _build_context(report: Report) -> dict[str, Any]:
    scored = formatting.get_scored_equalizers(report)
    ber_bounds = [ber for q in scored.values() for ber in (q.ber_low, q.ber_high) if ber]
    ber_bounds += FEC_LIMITS.values()
    steps = resource_breakdown.build_breakdown(report)
    layers = resource_breakdown.build_layer_breakdowns(report)
    low_margin = 2 if all(quality.errors for quality in scored.values()) else 10
    linear_ber = report.validation["linear"].ber if "linear" in report.validation else None
    with plots.use_plot_style():
        pictures = {name: plots.plot_constellation(each) for name, each in report.pictures.items()}
        curves = report.training and plots.plot_training_curves(report.training, linear_ber)
    utilization_source, utilization = resource_breakdown.get_utilization(report)
    return {
        "report": report,
        "scored": scored,
        "ber_axis": LogAxis(min(ber_bounds) / low_margin, 1.5 * max(ber_bounds)),
        "steps": steps,
        "max_count": max([step.remaining / step.lanes for step in steps] + [1]),
        "layers": layers,
        "total": resource_breakdown.sum_breakdowns(layers),
        "price_rows": resource_breakdown.build_price_rows(report),
        "pictures": pictures,
        "curves": curves,
        "columns": {
            key: heading
            for key, heading in (FIGURES | {"clock_ns": "Target period (ns)"}).items()
            if any(getattr(row, key) is not None for row in report.resources)
        },
        "utilization": utilization,
        "utilization_source": utilization_source,
        "hls_layers": {layer.name: layer for layer in report.hls.layers} if report.hls else {},
    }
