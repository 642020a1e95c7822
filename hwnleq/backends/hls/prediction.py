"""Each layer's DSP slices, derived from its multiplications and paired with a vendor's report."""

import re
from typing import Any

from pydantic import BaseModel, computed_field

from hwnleq.targets.resources import ResourceRow
from hwnleq.toolchain.reports.text import ModuleDsps

STEPS = {
    "zero": "zero weights",
    "shift": "shifts and adds",
    "repeated": "repeated products",
    "shared": "shared in time",
    "narrow": "narrow, in LUTs",
    "fused": "narrow, but fused with an adder in a slice",
    "wide": "wider than a slice",
}
_UNPAIRED_REMARK = "in the report, and not paired with a layer"


class LayerPrediction(BaseModel):
    name: str = ""
    function: str = ""  # with `module`, how a report's instance is named
    module: str = ""
    multiplications: int | None = None  # real multiplications per call; None if unsupported
    steps: dict[str, int] = {}  # by STEPS; with `multiplications` they add up to `predicted`
    reuse_factor: int | None = None
    reported: int | None = None
    paired_by_size: bool = False
    remark: str = ""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def predicted(self) -> int | None:
        if self.multiplications is None:
            return None
        return self.multiplications + sum(self.steps.values())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def explanation(self) -> str:
        parts = [f"{count:+,} {STEPS[step]}" for step, count in self.steps.items() if count]
        if self.reported is not None and self.predicted not in (None, self.reported):
            parts.append(f"{self.reported - (self.predicted or 0):+,} not explained")
        if self.paired_by_size:
            parts.append("paired by size, as the report does not name the layer")
        return "; ".join(filter(None, [*parts, self.remark]))


class Prediction(BaseModel):
    row: ResourceRow
    layers: list[LayerPrediction]
    notes: list[str] = []

    @classmethod
    def from_layers(
        cls, layers: list[LayerPrediction], part: str | None, clock_ns: float | None, **figures: Any
    ) -> Prediction:
        """The DSP total is None if any layer is unsupported.

        `figures` are further fields of the row.
        """
        unknown = [layer.name for layer in layers if layer.predicted is None]
        dsp = None if unknown else sum(layer.predicted or 0 for layer in layers)
        notes = [f"No total: the rule does not cover {', '.join(unknown)}."] if unknown else []
        fused = sum(layer.steps.get("fused", 0) for layer in layers)
        if narrow := -sum(layer.steps.get("narrow", 0) for layer in layers) - fused:
            notes.append(
                f"{narrow:,} narrow multipliers are predicted in LUTs. Vivado may move some to "
                "DSP slices."
            )
        if fused:
            notes.append(
                f"{fused:,} narrow multiply-adds are predicted in DSP slices, as Vitis HLS binds "
                "them. That is an upper bound: of two products that share an adder, one may stay "
                "in LUTs."
            )
        origin: dict[str, Any] = {"design": "hls", "tool": "hwnleq", "stage": "prediction"}
        row = ResourceRow(part=part, clock_ns=clock_ns, dsp=dsp, **origin, **figures)
        return cls(row=row, layers=layers, notes=notes)

    def pair_with_report(self, modules: ModuleDsps) -> Prediction:
        """A copy in which each layer has the reported DSP count of its instances."""
        unpaired = {"reported": None, "paired_by_size": False}
        layers = [
            item.model_copy(update=unpaired)
            for item in self.layers
            if item.remark != _UNPAIRED_REMARK
        ]
        remaining = _pair_by_size(layers, _pair_by_name(layers, modules))
        layers += [
            LayerPrediction(name=name, reported=dsp, remark=_UNPAIRED_REMARK)
            for name, dsp in remaining
            if dsp
        ]
        return self.model_copy(update={"layers": layers})


def _pair_by_name(layers: list[LayerPrediction], modules: ModuleDsps) -> ModuleDsps:
    unpaired = []
    for name, dsp in modules:
        named = [
            layer
            for layer in layers
            if layer.module and re.search(rf"(^|_){re.escape(layer.module)}(_|$)", name)
        ]
        if named:
            layer = max(named, key=lambda layer: len(layer.module))
            layer.reported = (layer.reported or 0) + dsp
        else:
            unpaired.append((name, dsp))
    return unpaired


def _pair_by_size(layers: list[LayerPrediction], modules: ModuleDsps) -> ModuleDsps:
    """Vivado HLS shortens long names to `dense_latency_0_0_0`, which loses the layer."""
    for function in {layer.function for layer in layers if layer.function}:
        unpaired = [
            layer for layer in layers if layer.function == function and layer.reported is None
        ]
        unnamed = [module for module in modules if module[0].startswith(function)]
        if len(unpaired) != len(unnamed):
            continue
        unpaired.sort(key=lambda layer: layer.predicted or 0)
        for layer, dsp in zip(unpaired, sorted(dsp for _, dsp in unnamed), strict=True):
            layer.reported = dsp
            layer.paired_by_size = len(unnamed) > 1
        modules = [module for module in modules if module not in unnamed]
    return modules
