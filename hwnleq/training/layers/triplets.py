"""Perturbation triplets T(m, n) = X[m] (X[n] X*[m+n] + Y[n] Y*[m+n]) around a symbol.

The pair product in parentheses depends only on lag and time, and is common to both channels. Each
symbol adds one per lag, and a delay line provides them to later symbols. The last axis
of every value holds its rails: two, or one for a real signal.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from hwnleq.signals.signature import SignalFormat
from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer
from hwnleq.training.layers.window import DelayLine


class PairProducts(NamedModule):
    """The pair products times `gain`, a power of two: [symbols, triplets, rails].

    For m < 0 the output must be conjugated, and for m = 0 it is real:
    `imaginary_sign` is -1 and 0 there.
    """

    stored_names = map_names("quantizer", lag_line="lagged", pair_line="history")
    columns: Tensor
    older: Tensor
    conjugate: Tensor
    imaginary_sign: Tensor

    def __init__(
        self, indices: Sequence[tuple[int, int]], signal: SignalFormat, bits: int, gain: float = 1
    ) -> None:
        super().__init__()
        self.signal, self.gain = signal, gain
        self.quantizer = FakeQuantizer("pairs", bits)
        self.set_indices(indices)

    def set_indices(self, indices: Sequence[tuple[int, int]]) -> None:
        """Size the delay lines for the triplets `indices` and for the center symbol."""
        signal = self.signal
        m, n = torch.tensor(indices).T
        times, lags = n + m.clamp(min=0), int(m.abs().max()) + 1
        self.delay = max(int(times.max()), int(m.max()), 0)
        ages = self.delay - times
        self.lag_line = DelayLine(range(lags))
        self.pair_line = DelayLine(range(max(int(ages.max()), self.delay) + 1))
        self.memory = self.lag_line.memory + self.pair_line.memory
        buffers = {
            "older": _index_columns(lags, signal),
            "columns": (ages * lags + m.abs())[:, None] * signal.rail_count
            + torch.arange(signal.rail_count),
            "conjugate": -torch.ones(lags),
            "imaginary_sign": m.sign().float(),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, symbols: Tensor) -> Tensor:
        older, newest = (
            self.lag_line.gather_columns(symbols, c) for c in (self.older, self.older[:, :1])
        )
        summed = multiply_complex(older, newest, self.conjugate).sum(1).flatten(1)
        summed = self.quantizer(summed if self.gain == 1 else summed * self.gain)
        return self.pair_line.gather_columns(summed, self.columns)


class NeighborSymbols(NamedModule):
    """X[m] for each of `offsets`, [symbols, channels, offsets, rails], in step with `pairs`."""

    stored_names = map_names(delay_line="window")
    columns: Tensor

    def __init__(self, offsets: Sequence[int], pairs: PairProducts) -> None:
        super().__init__()
        distinct = sorted(set(offsets))
        self.delay_line = DelayLine([pairs.delay - offset for offset in distinct], pairs.memory)
        columns = _index_columns(len(distinct), pairs.signal)[:, list(map(distinct.index, offsets))]
        self.register_buffer("columns", columns, persistent=False)

    def forward(self, symbols: Tensor) -> Tensor:
        return self.delay_line.gather_columns(symbols, self.columns)


class TripletFeatures(NamedModule):
    """Features times `gain`, [symbols, channels, triplets x rails]."""

    stored_names = map_names("pairs", "quantizer", neighbors="neighbours")

    def __init__(
        self, indices: Sequence[tuple[int, int]], signal: SignalFormat, bits: int, gain: float = 1
    ) -> None:
        super().__init__()
        self.pairs = PairProducts(indices, signal, bits, gain)
        self.quantizer = FakeQuantizer("triplets", bits)
        self.set_indices(indices)

    def set_indices(self, indices: Sequence[tuple[int, int]]) -> None:
        """Compute the triplets `indices` from now on, with the same quantizers."""
        self.pairs.set_indices(indices)
        self.neighbors = NeighborSymbols([m for m, _ in indices], self.pairs)
        self.memory, self.delay = self.pairs.memory, self.pairs.delay

    def forward(self, symbols: Tensor) -> Tensor:
        pair_products = self.pairs(symbols).unsqueeze(1)
        triplets = multiply_complex(
            self.neighbors(symbols), pair_products, self.pairs.imaginary_sign
        )
        return self.quantizer(triplets.flatten(2))


def multiply_complex(left: Tensor, right: Tensor, sign: Tensor) -> Tensor:
    """left x (right[0] + j sign right[1]) on [..., n, rails], with one `sign` for each of the n."""
    if left.shape[-1] == 1:
        return left * right
    if torch.jit.is_tracing():  # ONNX has no complex product
        a, b, c, d = (values[..., rail] for values in (left, right) for rail in (0, 1))
        return torch.stack([a * c - b * d * sign, b * c + a * d * sign], left.ndim - 1)
    right = right * torch.stack([torch.ones_like(sign), sign], 1)
    return torch.view_as_real(torch.view_as_complex(left) * torch.view_as_complex(right))


def _index_columns(taps: int, signal: SignalFormat) -> Tensor:
    """Return the column indices of a window of symbols, [channel, tap, rail]."""
    return (
        torch.arange(taps * signal.total_rails).view(taps, signal.channel_count, -1).transpose(0, 1)
    )
