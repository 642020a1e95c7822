"""The schedule of an HLS project. All figures are planned: no vendor tool has run."""

from typing import Literal

from pydantic import BaseModel

from hwnleq.targets.settings import Strategy
from hwnleq.toolchain.design_files import HLS_TOP

MAX_COSIM_CYCLES = 250_000  # xsim has run out of memory at about 3.4 million


class HlsLayer(BaseModel):
    """One node of the graph."""

    name: str
    operation: str  # the node's class: "Matrix", "Product", ...
    generator: Literal["hls4ml", "hwnleq"]
    symbol: str  # its name in the C++; a Matrix is the module run_<symbol> in vendor reports
    elements: int
    format: str
    multipliers: int = 0  # the most that the pragmas allow, over all lanes; not DSP slices
    reuse_factor: int | None = None  # products per multiplier and call; Matrix and Product
    # Matrix only:
    strategy: Strategy | None = None
    n_in: int | None = None  # as given to hls4ml: dead units removed, then padded
    n_out: int | None = None
    instances: int | None = None  # copies in hardware, each with multipliers / instances
    input_bits: int | None = None
    weight_bits: int | None = None


class HlsPlan(BaseModel):
    backend: Literal["vitis", "vivado"]
    hls4ml_version: str
    top: str = HLS_TOP
    part: str
    clock_mhz: float
    lanes: int
    style: Literal["pipeline", "dataflow"]
    # Cycles per call of `lanes` symbols. For "dataflow" a lower bound: calls add a few cycles.
    interval: int
    layers: list[HlsLayer]
    notes: list[str] = []

    @property
    def max_cosim_symbols(self) -> int:
        """The symbols that fit in MAX_COSIM_CYCLES. Measuring the II takes two calls."""
        return max(MAX_COSIM_CYCLES // self.interval, 2) * self.lanes

    @property
    def multipliers(self) -> int:
        return sum(layer.multipliers for layer in self.layers)
