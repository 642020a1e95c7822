"""The equalizer base classes: input quantization, decisions and loss."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from hwnleq.errors import InputError
from hwnleq.signals.signature import EqualizerSignature, OutputRole, SignalFormat
from hwnleq.training.layers.decision import DecisionLayer
from hwnleq.training.layers.dense import DenseLayer
from hwnleq.training.layers.linear_filter import LinearFilter
from hwnleq.training.layers.llr import LlrLayer, count_rail_frac_bits, create_soft_llr_layer
from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer
from hwnleq.training.layers.window import DelayLine, interleave_streams
from hwnleq.training.schema import EqualizerSettings

if TYPE_CHECKING:
    from hwnleq.training.dataset import SymbolDataset

NETWORK_NAME = "net"  # the ONNX scope of `Equalizer.network`, which error messages look for


class Equalizer(NamedModule):
    """Maps [time, channels x rails] to an estimate and decisions, with `memory` fewer rows.

    Output row i estimates input row i + memory - delay. A subclass calls `set_timing` and
    implements `compute_estimate`. For an input of ADC codes, `linear_filter` comes first; only
    `forward`, `input_memory` and `signature` include it.
    """

    stored_names = map_names(
        linear_filter="filter",
        input_quantizer="symbols",
        center_tap="centre",
        delay_line="window",
        features="front",
        network=NETWORK_NAME,
        llr_layer="llr",
    )
    estimate_role: OutputRole
    memory: int
    delay: int
    restructuring = ""  # why the exported multiplication count differs from the paper's
    run_symbols = 1  # consecutive symbols per training sequence, which share computation
    uses_augmentation = False  # whether it also trains on symmetric copies of the training set

    def __init__(self, settings: EqualizerSettings, signal: SignalFormat) -> None:
        super().__init__()
        self.model_name, self.signal = settings.name, signal
        self.linear_filter = LinearFilter(signal.samples, settings) if signal.samples else None
        self.input_quantizer = FakeQuantizer("input", settings.input_bits)
        self.llr_layer: LlrLayer | None = None
        self.notes: list[str] = []

    def set_timing(self, memory: int, delay: int) -> None:
        """Set both, in symbols. `center_tap` then aligns the input with the output."""
        self.memory, self.delay = memory, delay
        self.center_tap = DelayLine([delay], memory)
        vars(self).pop("delay_lines", None)  # the cached list is out of date

    def initialize_weights(self, train: SymbolDataset) -> None:
        """Set data-dependent initial weights."""

    def restore_structure(self, state: Mapping[str, Tensor]) -> None:
        """Remove the submodules and features that training removed from the checkpoint `state`."""

    def freeze_tables(self) -> None:
        """Stop training the parameters that are exported as lookup tables."""
        if self.llr_layer:
            self.llr_layer.requires_grad_(False)

    def describe_pruned_model(self) -> str | None:
        """Return a note for the report on what pruning has left."""
        return None

    def refit_weights(self, train: SymbolDataset) -> None:
        """Before a retune: solve for loadable weights directly, and change nothing else."""

    def begin_quantization(self, symbols: Tensor) -> None:
        """Calibrate every quantizer on a block of training symbols."""
        self.compute_outputs(symbols)

    def compute_estimate(self, symbols: Tensor) -> Tensor:
        raise NotImplementedError

    def decide_symbols(self, estimate: Tensor) -> Tensor:
        """Return one point index per channel. That of square QAM is I level x levels + Q level."""
        raise NotImplementedError

    def compute_loss(self, estimate: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_objective(self, estimate: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        """Return what training minimizes: the model's loss, or with LLRs their cross-entropy."""
        return (self.llr_layer or self).compute_loss(estimate, target, labels)

    def equalize_symbols(self, symbols: Tensor) -> Tensor:
        return self.compute_estimate(self.input_quantizer(symbols))

    def equalize_streams(self, streams: Tensor) -> Tensor:
        """Equalize independent streams, [time, streams, rails]. The output rows are interleaved."""
        with interleave_streams(self.delay_lines, streams.shape[1]):
            return self.equalize_symbols(streams.flatten(0, 1))

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return self.compute_outputs(self.linear_filter(inputs) if self.linear_filter else inputs)

    def compute_outputs(self, symbols: Tensor) -> tuple[Tensor, ...]:
        estimate = self.equalize_symbols(symbols)
        decisions = (self.decide_symbols(estimate),) if self.signal.constellation else ()
        llrs = (self.llr_layer(estimate),) if self.llr_layer else ()
        return estimate, *decisions, *llrs

    @property
    def input_memory(self) -> int:
        return self.memory + (self.linear_filter.memory if self.linear_filter else 0)

    @property
    def signature(self) -> EqualizerSignature:
        decisions = (OutputRole.DECISIONS,) if self.signal.constellation else ()
        llrs = (OutputRole.LLR,) if self.llr_layer else ()
        roles = (self.estimate_role, *decisions, *llrs)
        delay = self.delay + (self.linear_filter.delay if self.linear_filter else 0)
        return EqualizerSignature(self.model_name, self.signal, delay, roles)

    @property
    def output_names(self) -> list[str]:
        return [role.value for role in self.signature.output_roles]

    @property
    def dense_layers(self) -> dict[str, DenseLayer]:
        """The network's layers. The linear filter is not pruned, and no paper counts it."""
        layers = self._find_modules(DenseLayer)
        return {name: layer for name, layer in layers.items() if not name.startswith("filter.")}

    @property
    def named_quantizers(self) -> dict[str, FakeQuantizer]:
        return self._find_modules(FakeQuantizer)

    @cached_property
    def delay_lines(self) -> list[DelayLine]:
        return list(self._find_modules(DelayLine).values())

    def _find_modules[M](self, module_class: type[M]) -> dict[str, M]:
        return {name: each for name, each in self.named_modules() if isinstance(each, module_class)}

    @cached_property
    def is_large(self) -> bool:
        """Whether matrix multiplication dominates the training time."""
        return sum(values.numel() for values in self.parameters()) > 20_000

    def count_multiplications(self) -> int:
        """Count real multiplications per symbol and channel, including zero weights."""
        return sum(layer.multiplication_count for layer in self.dense_layers.values())

    def count_weights(self) -> int:
        """Count real weights, excluding biases."""
        return sum(layer.weight.numel() for layer in self.dense_layers.values())


class Classifier(Equalizer):
    """Outputs one score per constellation point and channel; the decision is the argmax."""

    estimate_role = OutputRole.SCORES

    def __init__(self, settings: EqualizerSettings, signal: SignalFormat) -> None:
        super().__init__(settings, signal)
        if signal.constellation is None:
            raise InputError(
                f"The {settings.name} model is a classifier, but the transmitted data is a "
                'waveform. Use a regression model, such as `model="mlp"`.'
            )
        self.class_count = signal.constellation.size
        if settings.llr_bits:
            self.llr_layer = LlrLayer(signal, settings.llr_bits)

    def decide_symbols(self, estimate: Tensor) -> Tensor:
        return estimate.reshape(-1, self.signal.channel_count, self.class_count).argmax(2)

    def compute_loss(self, estimate: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(estimate.reshape(-1, self.class_count), labels.flatten())


class Regressor(Equalizer):
    """Outputs soft symbols, and decisions from a slicer or a `DecisionLayer`."""

    stored_names = map_names("slicer", "decision", output_quantizer="soft")
    estimate_role = OutputRole.SOFT

    def __init__(self, settings: EqualizerSettings, signal: SignalFormat) -> None:
        super().__init__(settings, signal)
        self.sharpness = settings.sharpness
        self.levels = signal.constellation.levels if signal.constellation else None
        # A waveform has no decision margin to absorb rounding, so it needs at least 12 bits.
        bits = settings.output_bits if signal.constellation else max(settings.output_bits, 12)
        self.output_quantizer = FakeQuantizer("output", bits, rounding="floor")
        level_bits = (self.levels or 2).bit_length() - 1
        # QONNX reads a 1-bit quantizer as a sign, so two levels take two bits and a clip.
        self.slicer = FakeQuantizer("", max(level_bits, 2), signed=False, rounding="floor")
        self.decision: DecisionLayer | None = None
        if signal.constellation and not signal.constellation.has_slicer:
            # These thresholds are off the grid, so rounding the soft symbols moves them.
            self.output_quantizer.bits = max(bits, count_rail_frac_bits(signal.constellation) + 2)
            self.decision = DecisionLayer(signal.demapper, self.output_quantizer)
        if settings.llr_bits:
            self.llr_layer = create_soft_llr_layer(signal, settings.llr_bits, self.output_quantizer)

    def equalize_symbols(self, symbols: Tensor) -> Tensor:
        soft = self.output_quantizer(super().equalize_symbols(symbols))
        # Flooring preserves every decision. Adding half an LSB removes its bias at no cost.
        return (
            soft + self.output_quantizer.step_size / 2 if self.output_quantizer.is_enabled else soft
        )

    def decide_symbols(self, estimate: Tensor) -> Tensor:
        if self.decision:
            return self.decision(estimate)
        levels = self.levels
        assert levels
        cells = (estimate + 1) * (levels / 2)
        if self.slicer.calibrating:
            self.slicer.set_frac_bits(0, estimate.device)
        level = self.slicer(cells) if self.slicer.is_enabled else cells.floor().clamp(0, levels - 1)
        if levels == 2:
            level = level - torch.relu(level - 1)
        return level if self.signal.rail_count == 1 else level[:, 0::2] * levels + level[:, 1::2]

    def compute_loss(self, estimate: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        if self.decision and (self.sharpness or self.decision.demapper.constellation.priors):
            return self.decision.compute_loss(estimate, target, labels)
        if not (self.levels and self.sharpness):
            return nn.functional.mse_loss(estimate, target)
        # Squared error rewards moving correct symbols onto the grid. This logistic loss on the
        # margins to the two nearest thresholds concentrates on symbols that may cross one.
        error = (estimate - target) * self.levels
        return nn.functional.softplus(torch.stack([error, -error]) - 1, self.sharpness).mean()
