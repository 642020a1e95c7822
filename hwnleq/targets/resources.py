"""Resource vectors, and rows of resource figures that name their source."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict

Design = Literal["hls", "rtl"]
ResourceStage = Literal["prediction", "hls-estimate", "synthesis", "implementation"]
STREAM_LAYER = "stream"  # owns the ports, the control logic and all cells outside the graph nodes
FIGURES = {
    "dsp": "DSP",
    "lut": "LUT",
    "alm": "ALM",
    "carry": "Carry",
    "ff": "FF",
    "bram_18k": "BRAM 18K",
    "uram": "URAM",
    "latency_cycles": "Latency",
    "ii": "II",
    "clock_ns": "Clock ns",
    "achieved_ns": "Path ns",
    "slack_ns": "Slack ns",
    "hold_slack_ns": "Hold ns",
    "pulse_width_slack_ns": "Pulse ns",
}
TIMING_CHECKS = {
    "slack_ns": "setup",
    "hold_slack_ns": "hold",
    "pulse_width_slack_ns": "pulse width",
}


class Usage(BaseModel):
    """A resource vector. The field names are keys of report.json and attributes of Part."""

    dsp: int = 0
    lut: int = 0
    carry: int | None = None  # None: stored by a release that did not count carry blocks
    ff: int = 0
    bram_18k: int = 0

    @classmethod
    def from_counts(cls, counts: Mapping[str, int | None]) -> Usage:
        """A complete count, in which a missing resource is 0."""
        return cls.model_validate({"carry": 0, **counts})


class ResourceRow(BaseModel):
    """One source's figures for one design. A figure that it does not report is None, not 0."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    design: Design
    tool: str
    """One of hwnleq, yosys, vitis-hls, vivado-hls, vivado and quartus."""
    stage: ResourceStage
    """Any state before placement is "synthesis"."""
    part: str | None = None
    dsp: int | None = None
    lut: int | None = None
    """Shift-register and RAM LUTs included."""
    carry: int | None = None
    """Carry blocks in the family's unit: CARRY8 for UltraScale, CARRY4 for the 7 series."""
    ff: int | None = None
    bram_18k: int | None = None
    """A 36K tile counts as two."""
    uram: int | None = None
    latency_cycles: int | None = None
    """The worst case of a range, as is `ii`."""
    ii: int | None = None
    clock_ns: float | None = None
    """The target period."""
    achieved_ns: float | None = None
    """The critical path: estimated or timed, as `stage` says."""
    slack_ns: float | None = None
    """The worst setup slack, negative where timing fails."""
    hold_slack_ns: float | None = None
    pulse_width_slack_ns: float | None = None
    timing_met: bool | None = None
    """Whether a routed design passes all of TIMING_CHECKS; None if the source cannot tell."""
    alm: int | None = None
    """Adaptive logic modules, which only Quartus reports."""
    version: str | None = None
    """The tool's version as it prints it."""
    top: str | None = None
    """The module that the figures are for."""
    source: str | None = None
    """The report file."""
    design_digest: str | None = None
    """For a vendor's report in a run: the digest of the design that it belongs to."""
    note: str | None = None
    """A caveat for comparing this row with others."""


def describe_timing_failure(row: ResourceRow) -> str:
    """For example "by 0.4 ns (setup) and by 0.02 ns (hold)"."""
    slacks = {check: getattr(row, key) or 0 for key, check in TIMING_CHECKS.items()}
    violations = [f"by {-slack:g} ns ({check})" for check, slack in slacks.items() if slack < 0]
    return " and ".join(violations) or "on a constraint that its timing report names"
