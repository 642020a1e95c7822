"""The nonlinear and linear steps of learned digital back-propagation."""

import torch
from torch import Tensor, nn

from hwnleq.training.layers.fir import SymmetricFir
from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer
from hwnleq.training.schema import EqualizerSettings


class KerrTerm(NamedModule):
    """-j (power of all channels - mean) x field, on [symbols, 2 phases x channels x 2]."""

    stored_names = map_names("mean_quantizer", power_quantizer="power")
    turned: Tensor
    sign: Tensor

    def __init__(self, label: str, channels: int, bits: int) -> None:
        super().__init__()
        self.rail_count = 2 * channels
        self.mean = nn.Parameter(torch.zeros(()))
        self.mean_quantizer = FakeQuantizer("", 12)
        self.power_quantizer = FakeQuantizer(f"{label}_power", bits, rounding="half_up")
        self.register_buffer("turned", torch.arange(2 * self.rail_count) ^ 1, persistent=False)
        self.register_buffer("sign", torch.tensor([1.0, -1] * self.rail_count), persistent=False)

    def forward(self, field: Tensor) -> Tensor:
        power = (field * field).reshape(-1, 2, self.rail_count).sum(2, keepdim=True)
        power = self.power_quantizer(power - self.mean_quantizer(self.mean))
        swapped = field.index_select(1, self.turned).reshape(-1, 2, self.rail_count)
        return (power * swapped).flatten(1) * self.sign


class PropagationStep(NamedModule):
    """From one nonlinear step to the next."""

    stored_names = map_names(
        "fir",
        "kerr",
        input_quantizer="rotated",
        field_quantizer="field",
        sum_quantizer="gathered",
        carry_fir="carry",
    )

    def __init__(self, label: str, channels: int, taps: int, settings: EqualizerSettings) -> None:
        super().__init__()
        bits = settings.activation_bits
        self.input_quantizer = FakeQuantizer(f"{label}_rotated", bits, rounding="half_up")
        self.fir = SymmetricFir(label, taps, (2, 2), channels, self.input_quantizer, settings)
        self.field_quantizer = FakeQuantizer(f"{label}_field", bits, rounding="half_up")
        self.sum_quantizer = FakeQuantizer(f"{label}_gathered", bits, rounding="half_up")
        self.carry_fir = SymmetricFir(
            f"{label}_carry", taps, (2, 2), channels, self.sum_quantizer, settings
        )
        self.kerr = KerrTerm(label, channels, bits)

    def forward(self, rotated: Tensor, gathered: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the next field, its Kerr term, and the accumulated Kerr terms."""
        field = self.field_quantizer(self.fir(self.input_quantizer(rotated)))
        kerr = self.kerr(field)
        return field, kerr, self.carry_fir(self.sum_quantizer(gathered)) + kerr
