"""Batches and blocks of a capture. Windows and features are computed on demand."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hwnleq.dsp.receiver_state import Received
from hwnleq.training.equalizer import Equalizer

BLOCK_SYMBOLS = 2048
MIN_STEPS_PER_EPOCH = 64


@dataclass(frozen=True)
class SymbolDataset:
    """One split of a capture. Targets outside `index` are not stored, so they cannot leak."""

    received: Tensor  # [all symbols, rails]
    index: Tensor  # ascending
    target: Tensor  # [len(index), rails]
    labels: Tensor  # [len(index), channels]; zero for a waveform
    samples: Tensor | None = None  # [all symbols, codes]; the model's filter replaces `received`

    @classmethod
    def from_received(cls, received: Received, index: NDArray[np.int64], device: str) -> Self:
        target = received.target[index]
        labels = np.zeros((len(index), received.channels), np.int64)
        if received.constellation:
            labels[:] = received.constellation.decide_indices(target)
        arrays = (received.symbols, index, target, labels)
        dataset = cls(*(torch.as_tensor(array, device=device) for array in arrays))
        if received.samples is None:
            return dataset
        samples = torch.as_tensor(received.samples.astype(np.float32), device=device)
        return replace(dataset, samples=samples)

    def __len__(self) -> int:
        return len(self.index)

    def shuffle_batches(self, model: Equalizer, batch_symbols: int) -> list[Tensor]:
        """Return one epoch of batches, each [run, streams] indices into `index`."""
        run = min(model.run_symbols, max(len(self) // MIN_STEPS_PER_EPOCH, 1))
        batch_symbols = min(batch_symbols, len(self) // MIN_STEPS_PER_EPOCH)
        run_count = len(self) // run
        starts = torch.randperm(run_count) * run + torch.randint(len(self) % run + 1, ())
        streams = max(batch_symbols // run, 2)
        starts = starts[: run_count - run_count % streams].view(-1, 1, streams)
        return list((starts + torch.arange(run)[:, None]).to(self.index.device))

    def compute_batch_loss(self, model: Equalizer, indices: Tensor) -> Tensor:
        """Compute the loss on the runs of consecutive symbols in the columns of `indices`."""
        run, streams = indices.shape
        starts = self.index[indices[0]]
        estimate = model.equalize_streams(self.gather_symbols(starts, model, run))
        # Where pilots or repeats are excluded, consecutive indices are not consecutive in time.
        offsets = self.index[indices] - starts
        in_run = offsets < run
        rows = (offsets * streams + torch.arange(streams, device=starts.device))[in_run]
        indices = indices[in_run]
        if not in_run.all() or offsets[-1].max() >= run:
            estimate = estimate[rows]
        return model.compute_objective(estimate, self.target[indices], self.labels[indices])

    def gather_symbols(self, starts: Tensor, model: Equalizer, run: int) -> Tensor:
        """Like `gather_inputs`, from the receiver's symbols or through the model's own filter."""
        if self.samples is None:
            return gather_inputs(self.received, starts, model, run)
        linear_filter = model.linear_filter
        assert linear_filter
        first = starts + linear_filter.delay - linear_filter.memory
        codes = gather_inputs(self.samples, first, model, run + linear_filter.memory)
        return linear_filter.filter_streams(codes)

    def take_first(self, count: int) -> Self:
        head = slice(count)
        return replace(
            self, index=self.index[head], target=self.target[head], labels=self.labels[head]
        )

    def map_blocks(
        self, model: Equalizer, function: Callable[[Tensor], Tensor]
    ) -> Iterator[tuple[slice, Tensor]]:
        """Apply `function` to blocks of inputs. Yields (slice of `index`, outputs)."""
        start = 0
        while start < len(self):
            first = self.index[start]
            stop = int(torch.searchsorted(self.index, first + BLOCK_SYMBOLS))
            offsets = self.index[start:stop] - first
            block = self.gather_symbols(first[None], model, int(offsets[-1]) + 1)
            yield slice(start, stop), function(block[:, 0])[offsets]
            start = stop


def gather_inputs(signal: Tensor, starts: Tensor, model: Equalizer, run: int) -> Tensor:
    """Return the inputs, [memory + run, starts, rails], for `run` symbols from each start."""
    offsets = torch.arange(model.delay - model.memory, model.delay + run, device=starts.device)
    rows = (starts + offsets[:, None]).clamp(0, len(signal) - 1)
    return signal.index_select(0, rows.flatten()).view(*rows.shape, -1)
