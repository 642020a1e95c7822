"""Removal of the part of a correction that the receiver's phase tracker has already applied."""

import torch
from torch import Tensor, nn

from hwnleq.signals.signature import SignalFormat
from hwnleq.training.layers.dense import DenseLayer
from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer
from hwnleq.training.layers.window import DelayLine
from hwnleq.training.schema import EqualizerSettings

BLOCK_COUNT = 9
# Of the mean phase of the correction, and of the decisions that it changes.
INITIAL_GAINS = (-0.75, 0.7)


class TrackedPhase(NamedModule):
    """(symbol + correction) x (1 + g), where the complex g follows the correction's mean phase.

    On a long link the Kerr phase changes slowly enough for a tracker to remove some of it. g is a
    learned filter, about as long as that tracker, over block sums of Im(correction x conj(symbol)).
    For square QAM it also reads the corrected decisions, whose errors had misled the tracker.
    """

    stored_names = map_names(
        "taps",
        "doublings",
        "slicer",
        correction_quantizer="correction",
        phase_quantizer="phase",
        gain_quantizer="gain",
        delay_line="window",
        center_tap="centre",
    )

    def __init__(
        self, window_symbols: int, signal: SignalFormat, settings: EqualizerSettings
    ) -> None:
        super().__init__()
        bits, channels = settings.activation_bits, signal.channel_count
        doubling_count = max(window_symbols // 6, 1).bit_length() - 1
        self.channels, self.block_symbols = channels, 1 << doubling_count
        self.memory = BLOCK_COUNT * self.block_symbols - 1
        self.delay = (self.memory + 1) // 2
        levels = signal.constellation.levels if signal.constellation else 0
        # QONNX reads a 1-bit quantizer as a sign.
        self.slicer = (
            FakeQuantizer("", levels.bit_length() - 1, rounding="floor") if levels > 2 else None
        )
        self.phase_count = channels * (2 if self.slicer else 1)
        self.correction_quantizer = FakeQuantizer("tracker_correction", bits, rounding="half_up")
        self.doublings = nn.ModuleList(DelayLine([0, 1 << k]) for k in range(doubling_count))
        self.phase_quantizer = FakeQuantizer("tracker_phase", bits, rounding="half_up")
        self.delay_line = DelayLine(range(0, self.memory + 1, self.block_symbols))
        self.taps = DenseLayer(
            "tracker", BLOCK_COUNT * self.phase_count, 2 * channels, self.phase_quantizer, settings
        )
        self.gain_quantizer = FakeQuantizer("tracker_gain", bits, rounding="half_up")
        self.center_tap = DelayLine([self.delay], self.memory)

    @property
    def multiplication_count(self) -> int:
        """Real multiplications per symbol of one channel."""
        return (self.taps.multiplication_count + 2 * self.phase_count) // self.channels + 4

    @torch.no_grad()
    def set_triangular_taps(self, channel_power: float) -> None:
        """Start from the receiver's window, which leaves out a symbol's own block."""
        window = torch.signal.windows.bartlett(BLOCK_COUNT + 2)[1:-1]
        window[BLOCK_COUNT // 2] = 0
        gains = torch.tensor(INITIAL_GAINS[: self.phase_count // self.channels])
        weights = torch.outer(window / window.sum() / channel_power, gains)
        taps = self.taps.weight.zero_().view(*weights.shape, self.channels, self.channels, 2)
        taps[..., 1].diagonal(dim1=2, dim2=3).copy_(weights[..., None])

    def forward(self, symbols: Tensor, correction: Tensor) -> Tensor:
        correction = self.correction_quantizer(correction)
        estimate, phase = symbols + correction, _compute_cross_product(correction, symbols)
        if self.slicer:
            after, before = (self._slice_to_grid(self.slicer, each) for each in (estimate, symbols))
            phase = torch.cat([phase, _compute_cross_product(after, before)], 1)
        for delay_line in self.doublings:
            phase = delay_line(phase).reshape(-1, 2, self.phase_count).sum(1)
        phase = self.phase_quantizer(phase * (1 / self.block_symbols))
        gain = self.gain_quantizer(self.taps(self.delay_line(phase))).reshape(-1, self.channels, 2)
        estimate = self.center_tap(estimate).reshape(-1, self.channels, 2)
        rotated = torch.cat([-estimate[..., 1:], estimate[..., :1]], 2)
        return (estimate + estimate * gain[..., :1] + rotated * gain[..., 1:]).flatten(1)

    @staticmethod
    def _slice_to_grid(slicer: FakeQuantizer, rails: Tensor) -> Tensor:
        half = slicer.code_range.stop
        if slicer.calibrating:
            slicer.set_frac_bits(0, rails.device)
        cells = rails.detach() * half
        cells = slicer(cells) if slicer.is_enabled else cells.floor().clamp(-half, half - 1)
        return (cells + 0.5) * (1 / half)


def _compute_cross_product(left: Tensor, right: Tensor) -> Tensor:
    """Return Im(left x conj(right)) for each channel."""
    return left[:, 1::2] * right[:, 0::2] - left[:, 0::2] * right[:, 1::2]
