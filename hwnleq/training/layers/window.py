"""The delay line, which is the only operation along the time axis (axis 0)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class DelayLine(nn.Module):
    """Concatenates delayed copies of a signal on axis 1, and drops the first `memory` rows.

    Row i of the result holds x[i + memory - d] for each of `delays`.
    """

    def __init__(self, delays: Sequence[int], memory: int | None = None) -> None:
        super().__init__()
        self.delays = list(delays)
        self.memory = max(self.delays) if memory is None else memory
        self.streams = 1

    def forward(self, signal: Tensor) -> Tensor:
        copies = [
            signal[(self.memory - delay) * self.streams : -delay * self.streams or None]
            for delay in self.delays
        ]
        return torch.cat(copies, 1) if len(copies) > 1 else copies[0]

    def gather_columns(self, signal: Tensor, columns: Tensor) -> Tensor:
        """Equals select_columns(self(signal), columns), without computing unused columns."""
        if signal.requires_grad or torch.jit.is_tracing():
            return select_columns(self(signal), columns)
        width = signal.shape[1]
        delays = columns.new_tensor(self.delays)[columns // width]
        offsets = ((self.memory - delays) * self.streams * width + columns % width).flatten()
        frames = signal.flatten().unfold(0, (self.memory * self.streams + 1) * width, width)
        return frames.gather(1, offsets.expand(len(frames), -1)).view(-1, *columns.shape)


def select_columns(values: Tensor, columns: Tensor) -> Tensor:
    """values[:, columns] for an index of any shape."""
    return values.index_select(1, columns.flatten()).reshape(-1, *columns.shape)


@contextmanager
def interleave_streams(delay_lines: Sequence[DelayLine], streams: int) -> Iterator[None]:
    """Let row t x streams + s be symbol t of stream s, so that a batch can mix distant symbols."""
    for delay_line in delay_lines:
        delay_line.streams = streams
    try:
        yield
    finally:
        for delay_line in delay_lines:
            delay_line.streams = 1
