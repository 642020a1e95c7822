"""A prunable real or complex fully connected layer, with foldable batch norm."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer, freeze_constant, round_to_signed_digits
from hwnleq.training.schema import EqualizerSettings

BIAS_BITS = 24  # the widest integer that qonnx's float32 represents exactly


class KernelBranch(NamedModule):
    """A smaller kernel with batch norm, trained in parallel with a layer and merged into it."""

    stored_names = map_names("norm")
    rows: Tensor

    def __init__(self, rows: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.register_buffer("rows", torch.tensor(rows))
        self.weight = nn.Parameter(torch.randn(len(rows), outputs) / len(rows) ** 0.5)
        self.norm = nn.BatchNorm1d(outputs)

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return x, w and b such that x @ w + b is the output after batch norm.

        The batch statistics are derived from the input covariance, which is much smaller.
        """
        inputs, norm = values.index_select(1, self.rows), self.norm
        if not self.training:
            gain, offset = _compute_affine(norm)
            return inputs, self.weight * gain, offset
        mean, count = inputs.mean(0), len(inputs)
        inputs = inputs - mean
        variance = (inputs.T @ inputs / count @ self.weight * self.weight).sum(0).clamp(min=0)
        with torch.no_grad():
            assert norm.running_mean is not None and norm.running_var is not None and norm.momentum
            norm.running_mean.lerp_(mean @ self.weight, norm.momentum)
            norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        return inputs, self.weight * (norm.weight * (variance + norm.eps).rsqrt()), norm.bias


class DenseLayer(NamedModule):
    """y = x @ weights + bias on the last axis of [symbols, n] or [symbols, groups, n].

    A complex layer works on (real, imaginary) pairs. `source` is the quantizer of x: the
    bias has the scale of the products, so the sum is exact. With `components`, the weights are
    `basis @ weight`: the layer sees only a projection of x, at no cost of its own in hardware.
    """

    stored_names = map_names("norm", "branches", "weight_quantizer", "bias_quantizer")
    mask: Tensor
    basis: Tensor | None

    def __init__(
        self,
        label: str,
        inputs: int,
        outputs: int,
        source: FakeQuantizer,
        settings: EqualizerSettings,
        *,
        complex_valued: bool = False,
        bias: bool = True,
        norm: bool = False,
        components: int = 0,
    ) -> None:
        super().__init__()
        self.label, self.parts = label, 2 if complex_valued else 1
        self.source = [source]  # in a list, so that it is not registered twice
        self.signed_digits = settings.signed_digits
        self.digit_limits: Tensor | None = None  # per weight; overrides `signed_digits`
        self.register_buffer("basis", torch.eye(inputs, components) if components else None)
        inputs = components or inputs
        glorot_std = (2 / (inputs + outputs) / self.parts) ** 0.5
        self.weight = nn.Parameter(torch.randn(inputs, outputs, self.parts) * glorot_std)
        self.register_buffer("mask", torch.ones(inputs, outputs, 1))
        self.masked = False
        self.bias = nn.Parameter(torch.zeros(outputs * self.parts)) if bias else None
        self.norm = nn.BatchNorm1d(outputs * self.parts) if norm else None
        self.branches = nn.ModuleList()
        self.weight_quantizer = FakeQuantizer(f"{label}_weights", settings.weight_bits)
        self.bias_quantizer = FakeQuantizer("", BIAS_BITS)

    @property
    def multiplication_count(self) -> int:
        """Real multiplications per use, zeroed weights included."""
        return self.weight.numel() * self.parts

    def get_masked_weights(self) -> Tensor:
        weights = self.weight * self.mask if self.masked else self.weight
        if self.basis is None:
            return weights
        return (self.basis @ weights.flatten(1)).unflatten(1, (-1, self.parts))

    def reshape_weights(self, weights: Tensor) -> Tensor:
        """Reshape real [inputs, outputs] weights for `apply_weights`."""
        return weights

    def apply_weights(self, values: Tensor) -> Tensor:
        return values @ self.build_matrix()

    def round_digits(self, weights: Tensor) -> Tensor:
        """Round `weights` to the weight format, within their limits on signed digits."""
        step, allowed = self.weight_quantizer.step_size, self.weight_quantizer.symmetric_range
        limits = self.signed_digits if self.digit_limits is None else self.digit_limits
        return round_to_signed_digits(weights / step, limits, allowed) * step

    def build_matrix(self) -> Tensor:
        """Return the real matrix of the layer, quantized if enabled."""
        weights, quantizer = self.get_masked_weights(), self.weight_quantizer
        if quantizer.calibrating:
            quantizer(weights)
        if quantizer.is_enabled and (self.signed_digits or self.digit_limits is not None):
            weights = self.round_digits(weights.detach()) + (weights - weights.detach())
        if self.parts == 1:
            return quantizer(freeze_constant(self.reshape_weights(weights.squeeze(2))))
        if quantizer.is_enabled:
            limit = quantizer.code_range[-1] * quantizer.step_size
            weights = weights.clamp(-limit, limit)
        rotated = torch.stack([-weights[..., 1], weights[..., 0]], 2)
        return quantizer(
            freeze_constant(torch.stack([weights, rotated], 1).flatten(2).flatten(0, 1))
        )

    def forward(self, values: Tensor) -> Tensor:
        sums = self.apply_weights(values)
        if self.norm is not None:
            normed = self.norm(sums.flatten(0, -2))
            if self.branches:
                rows = values.flatten(0, -2)
                inputs, weights, offsets = zip(*(each(rows) for each in self.branches), strict=True)
                ones, offset = torch.ones_like(rows[:, :1]), sum(offsets[1:], offsets[0])
                normed.addmm_(torch.hstack([*inputs, ones]), torch.vstack([*weights, offset]))
            return normed.view_as(sums)
        if self.bias is None:
            return sums
        if self.bias_quantizer.calibrating:
            frac_bits = self.source[0].frac_bits + self.weight_quantizer.frac_bits
            self.bias_quantizer.set_frac_bits(frac_bits, values.device)
        return sums + self.bias_quantizer(self.bias)

    def get_norms(self) -> list[nn.BatchNorm1d]:
        return [module for module in self.modules() if isinstance(module, nn.BatchNorm1d)]

    @torch.no_grad()
    def fold_norm(self) -> None:
        """Merge batch norm and branches into the weights and bias; the function stays the same."""
        if self.norm is None:
            return
        assert self.bias is not None and self.parts == 1
        gain, self.bias.data = _compute_affine(self.norm)
        self.weight.mul_(self.mask * gain[:, None])
        for branch in self.branches:
            assert isinstance(branch, KernelBranch)
            gain, offset = _compute_affine(branch.norm)
            self.weight[branch.rows, :, 0] += branch.weight * gain
            self.bias.add_(offset)
        self.norm, self.branches = None, nn.ModuleList()

    @torch.no_grad()
    def merge_basis(self) -> None:
        if self.basis is not None:
            self.weight, self.basis = nn.Parameter(self.get_masked_weights()), None
            self.mask = torch.ones_like(self.weight[..., :1])

    def recreate_parameters(self) -> None:
        """Replace the parameters after a shape change, which autograd does not allow."""
        for module in self.modules():
            for name, values in list(module.named_parameters(recurse=False)):
                setattr(module, name, nn.Parameter(values.detach()))


def _compute_affine(norm: nn.BatchNorm1d) -> tuple[Tensor, Tensor]:
    """Return the gain and offset of a batch norm in evaluation mode."""
    assert norm.running_var is not None and norm.running_mean is not None
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    return gain, norm.bias - gain * norm.running_mean
