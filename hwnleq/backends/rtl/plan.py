"""The structure and predicted resources of an RTL design. Field names are report.json keys."""

from typing import Literal

from pydantic import BaseModel

from hwnleq.backends.protocol import list_port_notes
from hwnleq.targets.resources import Usage

# The optimizations from multiplications to DSP slices, in order. A step's value is its change.
STEPS = {
    "zero": "zero weights and dead units",
    "repeated": "products shared, within and between symbols",
    "powers_of_two": "powers of two (wiring)",
    "pre_added": "equal weights pre-added",
    "three_multiply": "three-multiply complex products",
    "shift_and_add": "signed-digit shift-and-add",
    "in_logic": "narrow products in LUTs",
    "packed": "two products in one DSP",
    "wide": "products wider than one DSP",
    "folded": "folding",
    "lanes": "lanes",
}


class LayerPlan(BaseModel):
    """One node of the graph. `multiplications + sum(steps.values()) == predicted.dsp`."""

    name: str
    operation: str
    style: Literal["wiring", "parallel", "folded"]
    multiplications: int  # dense, per symbol, over all channels
    steps: dict[str, int]  # keys of STEPS, in its order; steps of zero are omitted
    predicted: Usage  # all lanes


class LoadablePlan(BaseModel):
    design_id: int
    coefficients: int
    registers: int  # that a load writes; a folded design repeats coefficients and has gaps
    transient_symbols: int  # outputs after a switch that depend on earlier coefficients too
    with_constants: Usage | None = None  # predicted for the same model with constant coefficients


class RtlPlan(BaseModel):
    lanes: int
    ii: int  # initiation interval: clock cycles between input words of `lanes` symbols
    latency_cycles: int  # from an accepted input word to its output word, without backpressure
    input_bits: int | None = None  # of TDATA; None in a result stored by 0.1.0
    output_bits: int | None = None
    layers: list[LayerPlan]
    predicted: Usage  # the whole design, with its stream control
    loadable: LoadablePlan | None = None

    @property
    def notes(self) -> list[str]:
        widths = {"s_axis_tdata": self.input_bits or 0, "m_axis_tdata": self.output_bits or 0}
        return list_port_notes("RTL", widths)

    @property
    def multiplications(self) -> int:
        return sum(layer.multiplications for layer in self.layers)

    @property
    def steps(self) -> dict[str, int]:
        totals = {key: sum(layer.steps.get(key, 0) for layer in self.layers) for key in STEPS}
        return {key: total for key, total in totals.items() if total}
