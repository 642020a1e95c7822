"""The hard decision and the loss for a constellation that a slicer cannot decide."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from hwnleq.signals.demapper import Demapper
from hwnleq.training.layers.dense import BIAS_BITS
from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer

STEPS_PER_DISTANCE = 32  # resolution of the points, relative to their minimum distance
MAX_WEIGHT_FRAC_BITS = 10
MAX_OFFSET_FRAC_BITS = 18
CHUNK_SCORES = 2**17  # fits the CPU cache
# Cross-entropy ignores errors that change no decision. This keeps the soft output near the points.
SQUARED_ERROR_WEIGHT = 0.01
MIN_DEVIATION = 0.1  # of the loss's noise, in minimum distances; below, its gradient vanishes


class DecisionLayer(NamedModule):
    """The argmax of a `Demapper`'s scores: one constant matrix, exact once it is quantized.

    Shaped square QAM is decided per rail, which takes 2L scores in place of L^2.
    """

    stored_names = map_names("weight_quantizer", "bias_quantizer")

    def __init__(self, demapper: Demapper, source: FakeQuantizer) -> None:
        """`source` is the quantizer of the soft symbols."""
        super().__init__()
        constellation = demapper.constellation
        self.is_per_rail = constellation.rails == 2 and constellation.has_independent_rails
        self.demapper = demapper.rail_demapper if self.is_per_rail else demapper
        self.source = [source]  # in a list, so that it is not registered twice
        frac_bits = math.ceil(math.log2(STEPS_PER_DISTANCE / constellation.min_distance))
        frac_bits = min(frac_bits, MAX_WEIGHT_FRAC_BITS)
        if constellation.levels:
            frac_bits = constellation.levels.bit_length() - 1  # holds a square grid exactly
        self.weight_quantizer = FakeQuantizer("", frac_bits + 1)
        self.bias_quantizer = FakeQuantizer("", BIAS_BITS)
        limit = 2**frac_bits - 1
        weights = np.round(self.demapper.weights * 2**frac_bits).clip(-limit, limit) / 2**frac_bits
        # With the offsets of the rounded points, each boundary moves by at most their rounding.
        energy_change = np.square(self.demapper.weights).sum(0) - np.square(weights).sum(0)
        self.weights = weights
        self.offsets = (self.demapper.offsets + energy_change / 2).astype(np.float32)

    def forward(self, soft: Tensor) -> Tensor:
        """Return one point index per channel."""
        indices, size = self.compute_scores(soft).argmax(2), len(self.offsets)
        return indices[:, 0::2] * size + indices[:, 1::2] if self.is_per_rail else indices

    def compute_scores(self, soft: Tensor) -> Tensor:
        """Return the scores of `demapper`: [symbols, channels or rails, points]."""
        if self.weight_quantizer.calibrating:
            frac_bits = self.weight_quantizer.bits - 1
            self.weight_quantizer.set_frac_bits(frac_bits, soft.device)
            offset_frac_bits = min(frac_bits + self.source[0].frac_bits, MAX_OFFSET_FRAC_BITS)
            self.bias_quantizer.set_frac_bits(offset_frac_bits, soft.device)
        weights = self.weight_quantizer(_to_tensor(self.weights, soft))
        offsets = self.bias_quantizer(_to_tensor(self.offsets, soft))
        rail_count = len(self.weights)
        return soft.reshape(-1, int(soft.shape[1]) // rail_count, rail_count) @ weights + offsets

    def compute_loss(self, soft: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        """Return the cross-entropy of the demapper's posterior, on the scale of the margin loss.

        Squared error would move shaped symbols toward the likely points, and the decision would
        then apply the priors a second time.
        """
        constellation = self.demapper.constellation
        size, distance = constellation.size, constellation.min_distance
        if self.is_per_rail:
            labels = torch.stack([labels // size, labels % size], -1)
        variance = max(self.demapper.noise_variance, (MIN_DEVIATION * distance) ** 2)
        weights, offsets = (_to_tensor(x / variance, soft) for x in (self.weights, self.offsets))
        vectors, row_count = soft.reshape(-1, constellation.rails), CHUNK_SCORES // size
        chunks = zip(vectors.split(row_count), labels.flatten().split(row_count), strict=True)
        sums = [
            nn.functional.cross_entropy(torch.addmm(offsets, x, weights), y, reduction="sum")
            for x, y in chunks
        ]
        entropy = torch.stack(sums).sum() / len(vectors)
        error = nn.functional.mse_loss(soft, target)
        return (
            entropy * variance / constellation.rails + SQUARED_ERROR_WEIGHT * error
        ) / distance**2


def _to_tensor(values: np.ndarray, like: Tensor) -> Tensor:
    return torch.tensor(values, dtype=like.dtype, device=like.device)
