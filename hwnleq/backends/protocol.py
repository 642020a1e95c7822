"""The interface of a back end, and the scheduling rules that all back ends share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from hwnleq.errors import CheckError, InputError
from hwnleq.ir.counts import count_multiplications
from hwnleq.ir.equivalence import Check
from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import Ints
from hwnleq.targets.target import Target

MAX_LANE_MULTIPLICATIONS = 20_000  # Yosys needs about 10 GB for a lane of this size
MIN_LUTS_PER_MULTIPLICATION = 4  # even on a DSP slice, a product needs an adder
MAX_DMA_BITS = 1024  # the widest TDATA that AXI DMA accepts


class Backend[Plan, Estimate](Protocol):
    """Compiles an integer graph to hardware. `codes` are input integers, [symbols, elements].

    The hardware has the outputs that `select_outputs` returns for `target.outputs`, and `simulate`
    expects that graph.
    """

    def estimate(self, graph: Graph, target: Target) -> Estimate:
        """Predict resources and timing, without running a tool."""

    def generate(self, graph: Graph, target: Target, output_directory: Path, codes: Ints) -> Plan:
        """Write the sources, and a self-checking testbench with vectors from `codes`."""

    def simulate(self, graph: Graph, directory: Path, codes: Ints | None = None) -> Check:
        """Compare the current sources in `directory` with the interpreter, bit for bit."""


def compute_tdata_bits(payload_bits: int) -> int:
    """The narrowest power of two, at least 8, that holds `payload_bits`."""
    return max(1 << (payload_bits - 1).bit_length(), 8)


def list_port_notes(design: str, bits_by_port: Mapping[str, int]) -> list[str]:
    """A note if a port of `design` is too wide for AXI DMA."""
    name = max(bits_by_port, key=bits_by_port.__getitem__)
    if bits_by_port[name] <= MAX_DMA_BITS:
        return []
    return [
        f"The {design} port {name} has {bits_by_port[name]:,} bits, and AXI DMA accepts at most "
        f"{MAX_DMA_BITS:,}. For DMA, reduce hardware.outputs or hardware.lanes, or add a data "
        "width converter."
    ]


def count_performed_multiplications(graph: Graph) -> int:
    """Per symbol over all channels, without zero weights, constant inputs and dead units."""
    return sum(count.performed for count in count_multiplications(graph).nodes.values())


def is_folded(graph: Graph, target: Target) -> bool:
    return target.should_fold(count_performed_multiplications(graph))


def check_design_size(graph: Graph, target: Target) -> None:
    """Reject a parallel design that is too large to generate, from its operation count alone."""
    count = count_performed_multiplications(graph)
    if target.should_fold(count) or count <= MAX_LANE_MULTIPLICATIONS:
        return
    min_luts = MIN_LUTS_PER_MULTIPLICATION * count * target.lanes
    fix = 'Set hardware.lanes = 1 and hardware.multipliers = "auto", which folds it and fits.'
    if min_luts > target.part.lut:
        raise CheckError(
            f"The design does not fit {target.part.name}: {count:,} multiplications in each of "
            f"{target.lanes} lanes need at least {min_luts:,} LUTs of {target.part.lut:,}. {fix}"
        )
    raise InputError(
        f"A lane would do {count:,} multiplications in parallel, and the limit is "
        f"{MAX_LANE_MULTIPLICATIONS:,}. {fix}"
    )
