"""The cycles that AMD's HLS tools schedule for a layer, from its combinational delay.

The delays are round figures for UltraScale parts. docs/vendor.md gives the resulting error.
"""

import math
from dataclasses import dataclass

DSP_MULTIPLY_NS = 3.0
LUT_MULTIPLY_NS = 1.5
ADDER_NS = 0.7
TABLE_NS = 1.3
SERIES_7_DELAY_FACTOR = 2.0
CLOCK_UNCERTAINTY = {"vitis": 0.27, "vivado": 0.125}  # as hls4ml sets it


@dataclass(frozen=True)
class TimingModel:
    clock_ns: float
    backend: str
    is_series_7: bool

    def convert_to_cycles(self, delay_ns: float) -> float:
        """A fraction, since short operations chain within one cycle."""
        factor = SERIES_7_DELAY_FACTOR if self.is_series_7 else 1
        return factor * delay_ns / (self.clock_ns * (1 - CLOCK_UNCERTAINTY[self.backend]))

    def count_matrix_cycles(self, fan_in: int, uses_dsp: bool, interval: int) -> int:
        """A multiplier and an adder tree, with the last product `interval - 1` cycles late."""
        delay_ns = (DSP_MULTIPLY_NS if uses_dsp else LUT_MULTIPLY_NS) + compute_tree_ns(fan_in + 1)
        return math.ceil(self.convert_to_cycles(delay_ns)) + interval - 1


def compute_tree_ns(operand_count: int) -> float:
    """The delay of a balanced tree of adders or comparators."""
    return ADDER_NS * (max(operand_count, 1) - 1).bit_length()
