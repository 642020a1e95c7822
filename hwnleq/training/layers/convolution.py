"""A 2-D convolution over per-channel triplet maps."""

from typing import Any

import torch
from torch import Tensor, nn

from hwnleq.training.layers.dense import DenseLayer


class Convolution(DenseLayer):
    """From `maps` square maps, channels last, to [symbols, maps x positions, outputs]."""

    def __init__(
        self, label: str, inputs: int, *rest: Any, maps: int, side: int, kernel: int, norm: bool
    ) -> None:
        super().__init__(label, kernel**2 * inputs, *rest, norm=norm)
        self.maps, self.side, self.kernel = maps, side, kernel

    @property
    def multiplication_count(self) -> int:
        return super().multiplication_count * (self.side - self.kernel + 1) ** 2

    def reshape_weights(self, weights: Tensor) -> Tensor:
        return weights.unflatten(0, (self.kernel, self.kernel, -1)).permute(3, 2, 0, 1)

    def apply_weights(self, values: Tensor) -> Tensor:
        kernels = self.build_matrix()
        depth = int(self.weight.shape[0]) // self.kernel**2
        maps = values.reshape(-1, self.maps, self.side, self.side, depth)
        # One call per map, since axis 0 must stay time.
        sums = [
            nn.functional.conv2d(maps[:, n].permute(0, 3, 1, 2), kernels) for n in range(self.maps)
        ]
        return torch.cat([one.flatten(2).transpose(1, 2) for one in sums], 1)
