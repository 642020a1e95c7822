"""The `[hardware]` table of a recipe."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from hwnleq.settings import Settings

MAX_LANES = 512
HLS_SETTINGS = ("hls_backend", "reuse_factor", "strategy")  # these do not change the RTL
OutputName = Literal["soft", "scores", "decisions", "llr", "bits"]


def _split_names(value: object) -> object:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


OutputNames = Annotated[tuple[OutputName, ...], Field(min_length=1), BeforeValidator(_split_names)]


def _apply_to_all_layers(value: object) -> object:
    return value if isinstance(value, dict) else {"*": value}


Strategy = Literal["Latency", "Resource"]
_AnyCaseStrategy = Annotated[Strategy, BeforeValidator(lambda name: str(name).title())]
_ALL_LAYERS = BeforeValidator(_apply_to_all_layers)


class HardwareSettings(Settings):
    part: str = "xczu28dr"
    """The FPGA, by device name or by full part number."""
    clock_mhz: float = Field(default=312.5, gt=0, le=2000)
    """The target clock."""
    lanes: Annotated[int, Field(ge=1, le=MAX_LANES)] | Literal["auto"] = 1
    """Symbols per clock; "auto" takes as many as the symbol rate needs."""
    multipliers: Annotated[int, Field(ge=1)] | Literal["auto"] = "auto"
    """With one lane, fold the model onto this many; "auto" folds only a large one, onto 256."""
    outputs: OutputNames | None = None
    """What the ports carry. By default every output of the model, without "bits"."""
    loadable: bool = False
    """Put the coefficients in registers behind AXI4-Lite, so that `retune` can replace them."""
    max_utilization: float = Field(default=0.8, gt=0, le=1)
    """The share of each resource of the part that a search or `model.fit_to_part` may fill."""
    hls_backend: Literal["vitis", "vivado"] = "vitis"
    """Vitis HLS, or the older Vivado HLS."""
    reuse_factor: Annotated[dict[str, PositiveInt], _ALL_LAYERS] = Field(default_factory=dict)
    """hls4ml's reuse factor for all dense layers, or by layer, such as `reuse_factor.fc1 = 4`."""
    strategy: Annotated[dict[str, _AnyCaseStrategy], _ALL_LAYERS] = Field(default_factory=dict)
    """hls4ml's "Latency" or "Resource" strategy for all dense layers, or by layer."""
