"""Fixed-point formats with power-of-two scales, applied by Brevitas."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from hwnleq.digits import count_signed_digits
from hwnleq.training.layers.named_module import NamedModule, map_names

CALIBRATION_VALUES = 2**17
MAX_SIGNED_DIGITS = 8  # of a 16-bit weight

# Brevitas imports it, and in a CUDA build on a machine without a GPU it warns of no runtime.
logging.getLogger("torch.utils.cpp_extension").addFilter(
    lambda line: line.levelno > logging.WARNING
)


class FakeQuantizer(NamedModule):
    """The identity until `set_frac_bits` or calibration gives it a fixed-point format.

    While `calibrating`, it selects the `frac_bits` with the least squared error on its first
    input, so one forward pass calibrates a whole network.
    """

    stored_names = map_names("brevitas")

    def __init__(
        self,
        label: str,
        bits: int,
        *,
        signed: bool = True,
        rounding: Literal["half_even", "half_up", "floor"] = "half_even",
    ) -> None:
        super().__init__()
        self.label, self.bits, self.signed, self.rounding = label, bits, signed, rounding
        self.frac_bits = 0
        self.calibrating = False
        self.is_tuned_on_loss = bool(label)  # whether calibration may move its binary point
        self.brevitas: Callable[[Tensor], Tensor] | None = None

    @property
    def is_enabled(self) -> bool:
        return self.brevitas is not None

    @property
    def step_size(self) -> float:
        return 2.0**-self.frac_bits

    @property
    def code_range(self) -> range:
        return range(-(1 << self.bits - 1) if self.signed else 0, 1 << self.bits - self.signed)

    @property
    def symmetric_range(self) -> range:
        """The codes of a weight, because the imaginary part of a complex one is also negated."""
        return range(1 - self.code_range.stop, self.code_range.stop)

    def set_frac_bits(self, frac_bits: int, device: torch.device) -> None:
        """Enable Brevitas' IntQuant core, which is much faster to construct than a layer."""
        from brevitas.core.function_wrapper import FloorSte, RoundSte
        from brevitas.core.quant import IntQuant

        self.frac_bits = frac_bits
        rounder = RoundSte() if self.rounding == "half_even" else FloorSte()
        core = IntQuant(False, self.signed, nn.Identity(), rounder, _Clip())
        self.brevitas = partial(core, *torch.tensor([self.step_size, 0, self.bits], device=device))

    def make_exportable(self) -> None:
        """Put the same format into a Brevitas layer, which exports as a QONNX node."""
        from brevitas.inject.enum import FloatToIntImplType, ScalingImplType
        from brevitas.nn import QuantIdentity
        from brevitas.quant import Int8ActPerTensorFixedPoint

        rounding = FloatToIntImplType["ROUND" if self.rounding == "half_even" else "FLOOR"]
        self.brevitas = QuantIdentity(
            act_quant=Int8ActPerTensorFixedPoint,
            bit_width=self.bits,
            signed=self.signed,
            scaling_impl_type=ScalingImplType.CONST,
            scaling_init=self.code_range.stop * self.step_size,
            float_to_int_impl_type=rounding,
        ).eval()

    def find_frac_bits(self, values: Tensor) -> int:
        flat = values.detach().flatten()
        # An odd stride visits every column of a block whose width is a power of two.
        flat = flat[:: len(flat) // CALIBRATION_VALUES | 1]
        peak = max(float(flat.abs().max()), 2.0**-12)
        unclipped = self.bits - self.signed - int(torch.tensor(peak).log2().ceil())

        def compute_squared_error(frac_bits: int) -> float:
            codes = (flat * 2.0**frac_bits).round().clamp(self.code_range[0], self.code_range[-1])
            return float((codes * 2.0**-frac_bits - flat).square().sum())

        return min(range(unclipped - 1, unclipped + 6), key=compute_squared_error)

    def forward(self, values: Tensor) -> Tensor:
        if self.calibrating and not self.is_enabled:
            self.set_frac_bits(self.find_frac_bits(values), values.device)
        if self.brevitas is None:
            return values
        # Half an LSB merges into the preceding sum, which is cheaper than rounding ties to even.
        return self.brevitas(values + self.step_size / 2 if self.rounding == "half_up" else values)


class _Clip(nn.Module):
    """One pass over the values, where Brevitas' own clamp makes four."""

    def forward(self, values: Tensor, min_val: Tensor, max_val: Tensor) -> Tensor:
        return values.clamp(min_val, max_val)


def freeze_constant(values: Tensor) -> Tensor:
    """Export `values` as a constant, without the operations that computed them."""
    if torch.jit.is_tracing():
        return torch.tensor(values.tolist(), dtype=values.dtype)
    return values


def round_to_signed_digits(codes: Tensor, digits: int | Tensor, allowed: range) -> Tensor:
    """Round to the nearest `allowed` integers with at most `digits` nonzero CSD digits.

    A tensor `digits` broadcasts against `codes`, and so gives each its own limit.
    """
    table = _tabulate_nearest_codes(allowed, codes.device)
    columns = ((2 * codes).ceil().long() - 2 * allowed.start).clamp(0, table.shape[1] - 1)
    return table[digits, columns].to(codes.dtype)


@cache
def _tabulate_nearest_codes(allowed: range, device: torch.device) -> Tensor:
    """[digit limit, value in half steps from `allowed.start`]; all thresholds lie on that grid."""
    codes = np.arange(allowed.start, allowed.stop)
    values, counts = np.arange(codes[0], codes[-1] + 0.5, 0.5), count_signed_digits(codes)
    levels = (codes[counts <= limit] for limit in range(MAX_SIGNED_DIGITS + 1))
    rows = [each[np.searchsorted((each[1:] + each[:-1]) / 2, values)] for each in levels]
    return torch.as_tensor(np.array(rows), device=device)
