"""Settings classes and field types common to all models."""

from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hwnleq.settings import Settings
from hwnleq.signals.signature import SignalFormat

if TYPE_CHECKING:
    from torch.nn import Module

    from hwnleq.dsp.receiver_state import Received
    from hwnleq.training.equalizer import Equalizer

# Type aliases are evaluated lazily, so a model file can use these without importing PyTorch.
type TorchModel = Equalizer
type TorchModule = Module
type ReceivedRecord = Received

MAX_UNITS = 4096
DEFAULT_THREADS = 2
# The settings that describe the hardware's ports and budget, rather than the network.
INTERFACE_KEYS = {
    *("input", "filter_symbols", "llr_bits"),
    *("fit_to_part", "fit_epochs", "fit_limits", "fit_margin"),
}
# A `[model]` table with all these keys and no `variant` was written by release 0.1.0.
STORED_MODEL_KEYS = {
    *("epochs", "quantized_epochs", "batch_symbols", "learning_rate", "weight_decay"),
    *("input_bits", "weight_bits", "activation_bits", "output_bits", "signed_digits", "sharpness"),
    *("prune_rounds", "prune_ratio", "round_epochs", "tune_epochs", "l1_weights"),
    *("prune_channels", "l1_scales"),
}


def _require_odd(taps: int) -> int:
    if taps % 2 == 0:
        raise ValueError("must be odd, so that there is a center tap")
    return taps


def _refuse_one_bit(bits: int) -> int:
    if bits == 1:
        raise ValueError('it must be 0 or at least 2; for hard bits, set hardware.outputs = "bits"')
    return bits


Bits = Annotated[int, Field(ge=2, le=16)]
Epochs = Annotated[int, Field(ge=0, le=10_000)]
Units = Annotated[int, Field(ge=1, le=MAX_UNITS)]
Hidden = Annotated[list[Units], Field(min_length=1, max_length=8)]
Taps = Annotated[int, Field(ge=1, le=1023), AfterValidator(_require_odd)]
Rate = Annotated[float, Field(gt=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Resource = Literal["dsp", "lut", "carry", "ff", "bram_18k"]
Batch = Annotated[int, Field(ge=16, le=65536)]


class TrainSettings(Settings):
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu"
    """Where to train: "cpu", "cuda" or "cuda:N"."""
    threads: int = Field(DEFAULT_THREADS, ge=1, le=256)
    """CPU threads for large networks, within the CPU limit. The trained integers depend on it."""
    patience_epochs: int = Field(8, ge=1)
    """A stage stops after this many epochs without a better validation loss."""
    base_design: str | None = None
    """The file of frozen formats and initial weights that `retune` copies from the original run."""
    retune_epochs: Epochs = 3
    """Epochs of quantization-aware training in `retune`."""


class EqualizerSettings(Settings):
    """The settings of every model."""

    requires_module: ClassVar[bool] = False  # a torch.nn.Module from the user
    has_hardware: ClassVar[bool] = True
    is_small: ClassVar[bool] = False  # trains on one thread at its default size

    name: str
    """The model."""
    input: Literal["symbols", "samples"] = "symbols"
    """The hardware's input: symbols after the linear receiver, or ADC codes, which it filters."""
    filter_symbols: Annotated[Taps, Field(le=513)] = 129
    """With `input = "samples"`, the longest linear filter. Validation symbols pick the length."""
    epochs: Epochs = 20
    """Epochs of floating-point training, before pruning."""
    quantized_epochs: Epochs = 4
    """Epochs of quantization-aware training (QAT)."""
    batch_symbols: Batch = 256
    """Symbols per training step; fewer on a short capture."""
    learning_rate: Rate = 3e-3
    """The peak learning rate of AdamW. Later stages use a fixed fraction of it."""
    weight_decay: float = Field(0.0, ge=0, le=1)
    """Decoupled weight decay, relative to the learning rate."""
    input_bits: Bits = 8
    """Bit width of each rail of the input symbols."""
    weight_bits: Bits = 8
    """Bit width of the weights."""
    activation_bits: Bits = 8
    """Bit width of the activations."""
    output_bits: Bits = 8
    """Bit width of each rail of the soft symbols, excluding a constant LSB."""
    llr_bits: Annotated[int, Field(ge=0, le=16), AfterValidator(_refuse_one_bit)] = 0
    """Bit width of an LLR output for each bit; 0 for none. With LLRs, training maximizes GMI."""
    bits: dict[str, Bits] = Field(default_factory=dict)
    """Bit widths per layer, such as `bits.conv_weights = 6`. The report lists the names."""
    signed_digits: int = Field(0, ge=0, le=8)
    """Maximum nonzero canonical signed digits (CSD) per weight; 0 for no limit."""
    sharpness: float = Field(0.0, ge=0, le=50)
    """For soft symbols: 0 selects squared error; otherwise the slope of the margin loss."""
    fit_to_part: bool = False
    """Prune and narrow the model until it fits the part at `hardware.lanes` and II = 1."""
    fit_epochs: Annotated[Epochs, Field(ge=1)] = 12
    """Epochs of training under the hardware cost, if the model does not fit at once."""
    fit_limits: dict[Resource, Annotated[int, Field(ge=0)]] = Field(default_factory=dict)
    """Maximum counts that replace `hardware.max_utilization`, such as `fit_limits.dsp = 500`."""
    fit_margin: float = Field(0.06, ge=0, le=0.5)
    """The fraction of each limit that is reserved for the error of the cost model."""
    linear_fallback: bool | None = None
    """Export the linear receiver's symbols if the model is worse in fixed point on validation data.
    If unset, this applies when the network and its training have their default settings."""

    def build_model(self, signal: SignalFormat, module: TorchModule | None = None) -> TorchModel:
        """Call `build_model` of the file that defines this class."""
        model: TorchModel = import_module(type(self).__module__).build_model(self, signal)
        return model

    def resolve_auto(self, received: ReceivedRecord) -> Self:
        """Replace each "auto" that sets the architecture. The checkpoint stores the result."""
        return self

    def dump_float_settings(self) -> dict[str, object]:
        """Return the settings that the float and the pruned network depend on."""
        names = type(self).model_fields
        later = {name for name in names if name.endswith("bits") or name.startswith("fit_")}
        return {"has_llrs": bool(self.llr_bits)} | self.model_dump(
            exclude={*later, "signed_digits", "quantized_epochs", "linear_fallback"}
        )

    @property
    def uses_linear_fallback(self) -> bool:
        """A network that the user has configured, as in a sweep, is exported as configured."""
        if self.linear_fallback is not None:
            return self.linear_fallback
        changed = self.model_dump(exclude_defaults=True, exclude=INTERFACE_KEYS)
        return not (changed or self.requires_module)

    @property
    def span_symbols(self) -> int:
        """An upper bound on the receptive field."""
        raise NotImplementedError


class WeightPruningSettings(EqualizerSettings):
    """A model with magnitude pruning of individual weights."""

    prune_rounds: Epochs = 0
    """Pruning rounds. A pruned weight can regrow until the last one."""
    prune_ratio: float = Field(0.8, ge=0, le=10)
    """A round zeroes the weights below this multiple of their layer's standard deviation."""
    round_epochs: Epochs = 1
    """Epochs per pruning round."""
    tune_epochs: Epochs = 3
    """Epochs of fine-tuning after pruning."""
    l1_weights: float = Field(0.0, ge=0)
    """The L1 penalty on the weights."""


class ChannelPruningSettings(WeightPruningSettings):
    """A model with structured pruning of hidden units."""

    prune_channels: Fraction = 0.0
    """The fraction of each hidden layer's units that is removed."""
    l1_scales: float = Field(0.0, ge=0)
    """The L1 penalty on the batch-norm scales, which rank the units."""


class PaperModelSettings(ChannelPruningSettings):
    """A model from a paper, in that paper's form or as a correction to the center symbol."""

    paper_defaults: ClassVar[dict[str, Any]] = {}  # where they differ from the fields' defaults

    variant: Literal["correction", "paper"] = "correction"
    """A correction that starts from least squares, or the paper's architecture and training."""

    @model_validator(mode="before")
    @classmethod
    def _apply_variant_defaults(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        # Release 0.1.0 stored every setting, and had only the paper's architectures.
        if table.keys() >= STORED_MODEL_KEYS:
            table = {"variant": "paper"} | table
        return cls.paper_defaults | table if table.get("variant") == "paper" else table


class TripletNetworkSettings(PaperModelSettings):
    """A network on perturbation triplets."""

    paper_defaults: ClassVar = {
        "quantized_epochs": 1,
        "learning_rate": 1e-2,
        "input_bits": 8,
        "sharpness": 0.0,
    }

    triplets: Units = 64
    """The most triplets that the correction variant selects."""
    prune_hidden_layers: bool = True
    """Remove the correction's hidden layers unless they gain significantly on validation data."""
    epochs: Epochs = 4
    quantized_epochs: Epochs = 2
    batch_symbols: Batch = 512
    learning_rate: Rate = 3e-3
    weight_decay: float = Field(0.03, ge=0, le=1)
    input_bits: Bits = 10
    sharpness: float = Field(6.0, ge=0, le=50)


class WindowNetworkSettings(ChannelPruningSettings):
    """A model with separate networks per channel, on a window of symbols."""

    hidden: Hidden
    """Units of each hidden layer."""
    share_channels: bool = False
    """Whether the channels share their weights."""
