"""The hardware budget that the pipeline passes to training."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hwnleq.errors import FitError


@dataclass(frozen=True)
class Budget:
    """Resource limits of one lane. A design's *cost* is its highest usage/limit ratio."""

    dsp: float
    lut: float
    carry: float
    multiplications: int
    carry_bits: int  # the width of one carry block
    description: str  # for messages, such as "80% of xczu28dr with hardware.lanes = 32"
    compute_cost: Callable[[Path], float]  # of a QONNX file, from the back end's cost model
    is_loadable: bool = False  # a weight then costs the same whatever its value

    def create_error(self, reason: str) -> FitError:
        return FitError(
            f"The design does not fit {self.description}: {reason}. Use a larger hardware.part, "
            "fewer hardware.lanes, a higher hardware.max_utilization, or another model."
        )
