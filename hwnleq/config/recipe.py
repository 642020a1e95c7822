"""A recipe: every setting that determines the result of a run."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from hwnleq.dsp.settings import ReceiverSettings
from hwnleq.link.settings import PRESETS, LinkSettings
from hwnleq.settings import Settings
from hwnleq.signals.settings import CaptureSettings, FilePaths, list_paths
from hwnleq.targets.settings import HardwareSettings
from hwnleq.training.settings import ModelSettings, TrainSettings

RECIPE = "recipe.toml"
MANIFEST = "run.json"  # marks a run directory, whose recipe can be a source
MAX_CHECK_SYMBOLS = 2**20

SourceKind = Literal["link", "capture", "qonnx"]
TABLES_BY_KIND: dict[SourceKind, tuple[str, ...]] = {
    "link": ("link", "capture", "receiver", "model", "train", "hardware", "checks"),
    "capture": ("capture", "receiver", "model", "train", "hardware", "checks"),
    "qonnx": ("qonnx", "hardware", "checks"),
}


class QonnxSettings(Settings):
    input_format: str = Field(default="fixed<16,6>", pattern=r"^(ap_)?u?fixed< *\d+ *, *-?\d+ *>$")
    """Fixed-point format of an input that has no quantizer: total bits, then integer bits."""


class CheckSettings(Settings):
    symbols: int = Field(default=1280, ge=1250, le=2**16)
    """Symbols in each bit-exact check. A fifth are full-scale inputs, the rest test symbols."""


TABLES: dict[str, type[Settings] | None] = {
    "link": LinkSettings,
    "capture": CaptureSettings,
    "receiver": ReceiverSettings,
    "model": None,  # its class follows from model.name
    "train": TrainSettings,
    "qonnx": QonnxSettings,
    "hardware": HardwareSettings,
    "checks": CheckSettings,
}


class Recipe(Settings):
    """Tables that do not apply to the kind of source are None."""

    source: FilePaths = Field(min_length=1)
    """A link preset, a QONNX model, a capture file, or one capture file per rail."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the simulated link and the training."""
    link: LinkSettings | None = None
    capture: CaptureSettings | None = None
    receiver: ReceiverSettings | None = None
    model: ModelSettings | None = None
    train: TrainSettings | None = None
    qonnx: QonnxSettings | None = None
    hardware: HardwareSettings = HardwareSettings()
    checks: CheckSettings = CheckSettings()

    @property
    def kind(self) -> SourceKind:
        return get_source_kind(self.source)

    @property
    def first_source(self) -> str:
        """The preset or the file, or the file of the first rail."""
        return list_paths(self.source)[0]

    def to_tables(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


def get_source_kind(source: FilePaths) -> SourceKind:
    if not isinstance(source, str):
        return "capture"
    if source in PRESETS:
        return "link"
    return "qonnx" if Path(source).suffix.lower() == ".onnx" else "capture"
