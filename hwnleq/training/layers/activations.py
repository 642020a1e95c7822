"""Quantized activations: ReLU as a clip, all others as lookup tables."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer, freeze_constant

TABULATED: dict[str, Callable[[Tensor], Tensor]] = {
    "elu": partial(nn.functional.elu, alpha=0.1),
    "leakyrelu": partial(nn.functional.leaky_relu, negative_slope=0.1),
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


class QuantizedActivation(NamedModule):
    """`function` is "relu", a key of TABULATED, or another elementwise function."""

    stored_names = map_names("function", "quantizer", address_quantizer="address")

    def __init__(self, function: str | Callable[[Tensor], Tensor], label: str, bits: int) -> None:
        super().__init__()
        self.function = TABULATED.get(function) if isinstance(function, str) else function
        if self.function:
            self.address_quantizer = FakeQuantizer(f"{label}_sums", bits)
        signed = function not in ("relu", "sigmoid")
        self.quantizer = FakeQuantizer(f"{label}_output", bits, signed=signed)

    def forward(self, sums: Tensor) -> Tensor:
        if self.function is None:
            return self.quantizer(torch.relu(sums))
        address = self.address_quantizer
        sums = address(sums)
        if self.training or not self.quantizer.is_enabled:
            return self.quantizer(self.function(sums))
        # Exporting the table avoids rounding differences between tools' exponentials.
        step = self.quantizer.step_size
        exact = self.function(
            torch.tensor(address.code_range, dtype=torch.float64) * address.step_size
        )
        table = freeze_constant(((exact / step).round() * step).to(sums))
        return self.quantizer(
            table[(sums * (1 / address.step_size) - address.code_range.start).long()]
        )
