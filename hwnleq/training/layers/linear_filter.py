"""The front end of an equalizer that takes ADC codes: scaling and the linear filter."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hwnleq.dsp.adc_samples import fit_sample_filter
from hwnleq.dsp.mimo import Filter
from hwnleq.dsp.receiver_state import Received
from hwnleq.signals.sample_format import SampleFormat
from hwnleq.training.layers.dense import DenseLayer
from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer
from hwnleq.training.layers.window import DelayLine, interleave_streams
from hwnleq.training.schema import EqualizerSettings

# The filter carries the whole symbol, so it needs more precision than a network's correction.
MIN_BITS = 10


class LinearFilter(NamedModule):
    """Maps [time, codes] to one value per rail on the grid scale, with `memory` fewer rows.

    The codes are centered by an integer and scaled by a power of two, which needs no multiplier.
    """

    stored_names = map_names("taps", port="samples", scaled="scaled", delay_line="window")
    offset: Tensor
    gain: Tensor
    columns: Tensor
    tap_rows: Tensor

    def __init__(self, samples: SampleFormat, settings: EqualizerSettings) -> None:
        super().__init__()
        self.filter_symbols, width = samples.filter_symbols, samples.code_count
        # [tap, output rail]: how many symbols after the output's own the tap reads.
        leads = np.arange(self.filter_symbols)[:, None] - self.filter_symbols // 2 + samples.skews
        self.delay = max(int(leads.max()), 0)
        delays, rows = np.unique(self.delay - leads, return_inverse=True)
        self.delay_line = DelayLine(delays.tolist(), max(int(delays.max()), self.delay))
        self.memory = self.delay_line.memory

        self.port = FakeQuantizer("", samples.bits, signed=samples.signed)
        bits = min(samples.bits + 1, max(settings.input_bits, MIN_BITS))  # centering adds one
        self.scaled = FakeQuantizer("filter_input", bits, rounding="floor")
        # The loss can favor clipping, as a nonlinearity that fails when the level changes.
        self.scaled.is_tuned_on_loss = False
        self.taps = DenseLayer("filter", len(delays) * width, leads.shape[1], self.scaled, settings)
        self.taps.weight_quantizer.bits = max(settings.weight_bits, MIN_BITS)
        self.register_buffer("offset", torch.zeros(width))
        self.register_buffer("gain", torch.zeros(()))
        self.register_buffer("columns", torch.arange(len(delays) * width), persistent=False)
        # [tap, code, output rail]: the row of the weight matrix.
        tap_rows = torch.from_numpy(rows[:, None] * width + np.arange(width)[:, None])
        self.register_buffer("tap_rows", tap_rows, persistent=False)
        self.taps.mask = torch.zeros_like(self.taps.mask).scatter(
            0, tap_rows.flatten(0, 1)[..., None], 1.0
        )
        self.taps.masked = True

    @torch.no_grad()
    def fit_received(self, received: Received) -> Received:
        """Start from the least-squares filter, and return `received` with that filter's symbols.

        The first call also sets the scaling.
        """
        assert received.samples is not None
        if not self.gain:
            codes = received.samples[received.split.train]
            self.offset.copy_(torch.from_numpy(codes.mean(axis=0).round()))
            self.gain.fill_(2.0 ** -round(math.log2(2 * codes.std(axis=0).max())))
        self.set_taps(fitted := fit_sample_filter(received, [self.filter_symbols]))
        return replace(received, symbols=fitted(received.samples.astype(np.float32)))

    @torch.no_grad()
    def set_taps(self, fitted: Filter) -> None:
        """Load a filter of `filter_symbols` taps whose input is the unscaled codes."""
        assert self.taps.bias is not None
        # Training data too short for the length gives a shorter filter.
        padding = (self.filter_symbols - len(fitted.taps)) // 2
        taps = torch.as_tensor(np.pad(fitted.taps, ((padding,), (0,), (0,)))).to(self.gain)
        weights = self.taps.weight[..., 0].zero_()
        weights.scatter_(0, self.tap_rows.flatten(0, 1), taps.flatten(0, 1) / self.gain)
        self.taps.bias.copy_(torch.as_tensor(fitted.bias).to(taps) + self.offset @ taps.sum(0))

    def forward(self, codes: Tensor) -> Tensor:
        if self.port.calibrating:
            self.port.set_frac_bits(0, codes.device)
        scaled = (self.port(codes) - self.offset) * self.gain
        if self.scaled.calibrating and not self.scaled.is_enabled:
            code_frac_bits = -round(math.log2(self.gain))  # a finer step would only lose range
            frac_bits = min(self.scaled.find_frac_bits(scaled), code_frac_bits)
            self.scaled.set_frac_bits(frac_bits, codes.device)
        return self.taps(self.delay_line.gather_columns(self.scaled(scaled), self.columns))

    def filter_streams(self, streams: Tensor) -> Tensor:
        """Filter independent streams, [time, streams, codes], into [time, streams, rails]."""
        with interleave_streams([self.delay_line], streams.shape[1]):
            return self(streams.flatten(0, 1)).unflatten(0, (-1, streams.shape[1]))
