"""The breakdown from a paper's multiplication count to DSP slices, in total and per layer."""

from collections import Counter
from dataclasses import dataclass, field

from hwnleq.backends.rtl.plan import STEPS
from hwnleq.reporting.schema import NetworkSummary, Report
from hwnleq.targets.parts import RESOURCES
from hwnleq.targets.resources import Usage

STEP_HEADINGS = {
    "zero": "zero",
    "repeated": "shared",
    "powers_of_two": "powers of 2",
    "pre_added": "pre-added",
    "three_multiply": "3-multiply",
    "shift_and_add": "shift-add",
    "in_logic": "in LUTs",
}


@dataclass(frozen=True)
class BreakdownEntry:
    label: str
    remaining: int  # the running total: multiplications per symbol, and finally DSP slices
    change: int | None  # None for a subtotal
    source: str
    lanes: int = 1  # the lane count that `remaining` covers


@dataclass(frozen=True)
class LayerBreakdown:
    name: str
    multiplications: int
    steps: dict[str, int]
    style: str = ""
    front_end: bool = False
    predicted: int | None = None
    measured: Usage | None = None


@dataclass
class _BreakdownBuilder:
    entries: list[BreakdownEntry] = field(default_factory=list)
    lanes: int = 1

    def add_subtotal(self, label: str, remaining: int, source: str = "counted") -> None:
        self.entries.append(BreakdownEntry(label, remaining, None, source, self.lanes))

    def add_change(self, label: str, change: int, source: str = "counted") -> None:
        if change:
            remaining = self.entries[-1].remaining + change
            self.entries.append(BreakdownEntry(label, remaining, change, source, self.lanes))

    def add_change_to(self, label: str, remaining: int, source: str = "counted") -> None:
        self.add_change(label, remaining - self.entries[-1].remaining, source)


def build_breakdown(report: Report) -> list[BreakdownEntry]:
    """Each entry's `remaining` is that of the previous entry plus its `change`."""
    builder, training, layers = _BreakdownBuilder(), report.training, build_layer_breakdowns(report)
    if training:
        label = "Dense network for one channel (paper count)"
        builder.add_subtotal(label, training.unpruned_multiplications)
        builder.add_change_to("structured pruning", training.paper_multiplications)
    if report.network is None:
        return builder.entries
    network_multiplications = sum(layer.multiplications for layer in layers if not layer.front_end)
    if training:
        channels = report.network.channels
        label = f"replicated for {channels} channels"
        builder.add_change_to(label, channels * training.paper_multiplications)
        undone = " undone" if network_multiplications > builder.entries[-1].remaining else ""
        label = training.restructuring + undone if training.restructuring else "as exported"
        builder.add_change_to(label, network_multiplications)
    else:
        builder.add_subtotal("Dense network", network_multiplications)
    total = sum_breakdowns(layers)
    builder.add_change_to("front end added", total.multiplications)
    if len(builder.entries) > 1:
        builder.add_subtotal("Total multiplications", total.multiplications)
    for key, change in total.steps.items():
        if key == "lanes" and report.rtl:
            builder.add_subtotal("DSP slices per lane", builder.entries[-1].remaining, "planned")
            builder.lanes = report.rtl.lanes
        source = "planned" if report.rtl else "counted"
        builder.add_change(_get_step_label(key, report), change, source)
    if report.rtl is None:
        builder.add_subtotal("Remaining multiplications", builder.entries[-1].remaining)
        return builder.entries
    builder.add_subtotal("DSP slices, predicted", report.rtl.predicted.dsp, "predicted")
    if report.mapping and report.mapping.row.dsp is not None:
        builder.add_change_to("synthesis minus prediction", report.mapping.row.dsp, "Yosys")
        builder.add_subtotal("DSP slices, measured", report.mapping.row.dsp, "Yosys")
    return builder.entries


def build_price_rows(report: Report) -> dict[str, dict[str, str]]:
    """The cost of loadable coefficients: cells by row label and resource. Empty for constants."""
    rtl = report.rtl
    if not (rtl and rtl.loadable and rtl.loadable.with_constants):
        return {}
    loadable, constant = rtl.predicted.model_dump(), rtl.loadable.with_constants.model_dump()
    return {
        "RTL with constants, predicted": {key: f"{constant[key]:,}" for key in RESOURCES},
        "Price of loadable coefficients, predicted": {
            key: f"{loadable[key] - constant[key]:+,}" for key in RESOURCES
        },
    }


def _get_step_label(key: str, report: Report) -> str:
    if report.rtl and key == "lanes":
        return f"{report.rtl.lanes} parallel lanes"
    if report.rtl and key == "folded":
        return f"folding, II = {report.rtl.ii:,}"
    return "zero weights" if key == "zero" and not report.rtl else STEPS[key]


def build_layer_breakdowns(report: Report) -> list[LayerBreakdown]:
    """The layers that multiply, then one entry for all the rest of the design."""
    if report.network is None:
        return []
    if report.rtl is None:
        return _count_layer_multiplications(report.network)
    front_end = {layer.name for layer in report.network.layers if layer.front_end}
    measured = dict(report.mapping.layers) if report.mapping else {}
    unused = Usage(carry=None if report.mapping and report.mapping.row.carry is None else 0)
    breakdowns = [
        LayerBreakdown(
            layer.name,
            layer.multiplications,
            layer.steps,
            layer.style,
            layer.name in front_end,
            layer.predicted.dsp,
            measured.pop(layer.name, unused) if report.mapping else None,
        )
        for layer in report.rtl.layers
        if layer.multiplications or layer.steps
    ]
    if measured:
        rest = _sum_usage(list(measured.values()))
        breakdowns.append(LayerBreakdown("other logic", 0, {}, predicted=0, measured=rest))
    return breakdowns


def sum_breakdowns(layers: list[LayerBreakdown]) -> LayerBreakdown:
    steps = {key: sum(layer.steps.get(key, 0) for layer in layers) for key in STEPS}
    predicted = [layer.predicted for layer in layers if layer.predicted is not None]
    measured = [layer.measured for layer in layers if layer.measured]
    return LayerBreakdown(
        "total",
        sum(layer.multiplications for layer in layers),
        {key: n for key, n in steps.items() if any(layer.steps.get(key) for layer in layers)},
        predicted=sum(predicted) if predicted else None,
        measured=_sum_usage(measured) if measured else None,
    )


def _count_layer_multiplications(network: NetworkSummary) -> list[LayerBreakdown]:
    return [
        LayerBreakdown(
            layer.name,
            layer.dense,
            {"zero": layer.nonzero - layer.dense, "powers_of_two": -layer.powers_of_two},
            front_end=layer.front_end,
        )
        for layer in network.layers
        if layer.dense
    ]


def _sum_usage(usages: list[Usage]) -> Usage:
    total: Counter[str] = Counter()
    for usage in usages:
        total.update(usage.model_dump(exclude_none=True))
    return Usage(**total)


def get_utilization(report: Report) -> tuple[str, dict[str, tuple[int, int]]]:
    """The source of the counts, and (used, available) for each resource of the RTL."""
    if report.target is None or report.rtl is None:
        return "", {}
    used = report.mapping.row if report.mapping else report.rtl.predicted
    utilization = {
        key: (getattr(used, key), getattr(report.target.part, key))
        for key in Usage.model_fields
        if getattr(used, key) is not None
    }
    return "Yosys" if report.mapping else "predicted", utilization
