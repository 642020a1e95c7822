"""The weights of a plain `torch.nn` module, in layers that can be pruned and quantized."""

import torch
from torch import Tensor, nn

from hwnleq.errors import InputError
from hwnleq.training.layers.dense import DenseLayer
from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer, freeze_constant
from hwnleq.training.schema import EqualizerSettings

WeightedLayer = nn.Linear | nn.Conv1d | nn.Conv2d
BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d


class ImportedLayer(DenseLayer):
    """A Linear or convolution with its optional batch `norm`, or a batch norm alone.

    A batch norm alone becomes one weight and one bias per channel.
    """

    def __init__(
        self,
        label: str,
        layer: WeightedLayer | BatchNorm,
        norm: BatchNorm | None,
        source: FakeQuantizer,
        settings: EqualizerSettings,
    ) -> None:
        weight: Tensor
        if isinstance(layer, BatchNorm):
            norm, weight, bias = layer, torch.ones(layer.num_features, 1), None
        else:
            weight, bias = layer.weight, layer.bias
        has_bias = bias is not None or norm is not None
        super().__init__(label, weight[0].numel(), len(weight), source, settings, bias=has_bias)
        self.template = [layer]  # in a list, so that its float weights are not parameters
        self.weight = nn.Parameter(
            weight.detach().flatten(1).T[..., None].contiguous(), weight.requires_grad
        )
        if norm is not None:
            self.norm = _import_norm(label, norm, bias)
        elif bias is not None:
            self.bias = nn.Parameter(bias.detach().clone(), bias.requires_grad)

    def reshape_weights(self, weights: Tensor) -> Tensor:
        (layer,) = self.template
        if isinstance(layer, nn.Linear | BatchNorm):
            return weights
        return weights.T.reshape(layer.out_channels, -1, *layer.kernel_size)

    def apply_weights(self, values: Tensor) -> Tensor:
        """With the output channels on the last axis, where Dense adds its bias."""
        (layer,) = self.template
        if isinstance(layer, nn.Linear):
            return values @ self.build_matrix()
        if isinstance(layer, BatchNorm):
            return values.transpose(1, -1) * self.build_matrix()
        return layer._conv_forward(values, self.build_matrix(), None).transpose(1, -1).contiguous()

    def forward(self, values: Tensor) -> Tensor:
        sums = super().forward(values)
        return (
            sums if isinstance(self.template[0], nn.Linear) else sums.transpose(1, -1).contiguous()
        )


class QuantizedConstant(NamedModule):
    """A parameter, buffer or scalar that `forward` uses directly. Indices are not quantized."""

    stored_names = map_names("quantizer")
    values: Tensor

    def __init__(self, label: str, values: Tensor, bits: int) -> None:
        super().__init__()
        if isinstance(values, nn.Parameter):
            self.values = values
        else:
            self.register_buffer("values", values)
        self.quantizer = (
            FakeQuantizer(f"{label}_weights", bits) if values.is_floating_point() else None
        )

    def forward(self) -> Tensor:
        return self.quantizer(freeze_constant(self.values)) if self.quantizer else self.values


def _import_norm(label: str, norm: BatchNorm, bias: Tensor | None) -> nn.BatchNorm1d:
    """Dense adds no bias before its batch norm, so `bias` moves into the running mean."""
    if not norm.track_running_stats:
        raise InputError(
            f"The batch norm of layer {label!r} has track_running_stats=False, so it cannot be "
            "folded into constant weights. Set it to True."
        )
    imported = nn.BatchNorm1d(norm.num_features, norm.eps, norm.momentum)
    imported.load_state_dict(norm.state_dict(), strict=norm.affine)
    if bias is not None:
        imported.running_mean = imported.running_mean - bias.detach()  # type: ignore[operator]
    return imported
