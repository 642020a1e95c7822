"""The hardware settings, with every "auto" value resolved."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from hwnleq.errors import InputError
from hwnleq.targets.parts import Part, find_part
from hwnleq.targets.settings import MAX_LANES, HardwareSettings, Strategy

_DEFAULT = HardwareSettings()
FOLDED_MULTIPLIERS = 256
MAX_PARALLEL_MULTIPLICATIONS = 4096  # per symbol; parallel synthesis of more takes many minutes


@dataclass(frozen=True)
class Target:
    part: Part = field(default=find_part(_DEFAULT.part))
    clock_mhz: float = _DEFAULT.clock_mhz
    lanes: int = 1
    multipliers: int = FOLDED_MULTIPLIERS
    hls_backend: Literal["vitis", "vivado"] = _DEFAULT.hls_backend
    # A model with up to this many multiplications stays parallel, even above `multipliers`.
    max_parallel_count: int = 0
    outputs: tuple[str, ...] | None = None  # None for every output of the graph
    # The counts that DSP slices and fabric are balanced against, if not the part's own.
    limits: Mapping[str, int] = field(default_factory=dict, hash=False)
    # For the HLS project, by layer name or pattern.
    reuse_factors: Mapping[str, int] = field(default_factory=dict, hash=False)
    strategies: Mapping[str, Strategy] = field(default_factory=dict, hash=False)

    @property
    def clock_ns(self) -> float:
        return 1000 / self.clock_mhz

    def get_limit(self, resource: str) -> float:
        return max(self.limits.get(resource, getattr(self.part, resource)), 0.5)

    def should_fold(self, multiplications: int) -> bool:
        """Whether a model with this many non-zero multiplications per symbol is folded."""
        return self.lanes == 1 and multiplications > max(self.multipliers, self.max_parallel_count)


def resolve_target(settings: HardwareSettings, symbol_rate: float | None = None) -> Target:
    """Look up the part and resolve "auto" values. `symbol_rate` in Hz sets the lane count."""
    part = find_part(settings.part)
    lanes, multipliers, max_parallel_count = settings.lanes, settings.multipliers, 0
    if multipliers == "auto":
        multipliers = min(FOLDED_MULTIPLIERS, part.dsp * 4 // 5)
        max_parallel_count = min(MAX_PARALLEL_MULTIPLICATIONS, part.dsp)
    if lanes == "auto":
        # Folding even a single lane could fall behind the symbol rate.
        lanes, max_parallel_count = _count_lanes(symbol_rate, settings.clock_mhz), sys.maxsize
    return Target(
        part,
        settings.clock_mhz,
        lanes,
        multipliers,
        settings.hls_backend,
        max_parallel_count,
        settings.outputs,
        reuse_factors=settings.reuse_factor,
        strategies=settings.strategy,
    )


def _count_lanes(symbol_rate: float | None, clock_mhz: float) -> int:
    if symbol_rate is None:
        raise InputError(
            'hardware.lanes = "auto" needs the symbol rate. Set capture.symbol_rate, or give '
            "hardware.lanes as a number."
        )
    # A clock given in few digits, such as 333.333 MHz for 1 GBd, must not cost a lane.
    lanes = max(math.ceil(symbol_rate / (clock_mhz * 1e6) * (1 - 1e-5)), 1)
    if lanes > MAX_LANES:
        raise InputError(
            f"{symbol_rate / 1e9:g} GBd at {clock_mhz:g} MHz needs {lanes} lanes, and the limit "
            f"is {MAX_LANES}. Raise hardware.clock_mhz."
        )
    return lanes
