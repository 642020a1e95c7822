"""The Gauss-Newton curvature of the loss with respect to every weight and activation.

Backpropagating random signs, scaled by the square root of the loss' second derivative, gives
gradients whose mean square is the diagonal of the Gauss-Newton matrix. This needs no knowledge of
the layers, and an element whose gradient is always zero is dead.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor, nn

from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.equalizer import Equalizer
from hwnleq.training.fitting.operation_counts import OperationCounts, SignalKey, count_operations
from hwnleq.training.layers.dense import DenseLayer
from hwnleq.training.layers.quantizer import FakeQuantizer

BATCH_COUNT = 48
BATCH_SYMBOLS = 384


@dataclass(eq=False)
class WeightSensitivity:
    """One layer. Its tensors have the shape of `weights`."""

    layer: DenseLayer  # or the adapter of a layer of a Brevitas module
    use_count: int = 1  # products per weight and symbol: parts, channels, phases or positions
    input_count: int = 0  # per symbol
    curvature: Tensor = field(init=False)  # after the bias has absorbed the mean change
    input_mean: Tensor | None = None  # None if no bias can absorb it

    @property
    def weights(self) -> Tensor:
        """[inputs, outputs, parts]. A Brevitas layer keeps the order of its own axes."""
        weight, mask = self.layer.weight, self.layer.mask
        return weight.view(*mask.shape[:2], -1)

    @property
    def source(self) -> FakeQuantizer | None:
        return self.layer.source[0] if isinstance(self.layer, DenseLayer) else None

    @property
    def saliency(self) -> Tensor:
        """The loss increase from zeroing each weight."""
        return self.curvature * self.weights.square() / 2


@dataclass(eq=False)
class ActivationSensitivity:
    """One quantizer of values that vary with time."""

    quantizer: FakeQuantizer
    producer: WeightSensitivity | None  # the layer whose outputs it quantizes
    counts: OperationCounts  # since the previous quantizer
    values: Tensor  # of one batch, [symbols, elements]
    curvature: Tensor  # per element, without zeros and constants, which cost nothing

    @property
    def live_fraction(self) -> float:
        return int(self.curvature.count_nonzero()) / len(self.curvature)

    def estimate_rounding_loss(self) -> float:
        """The loss increase from rounding to `quantizer.bits`. Each bit less multiplies it by 4."""
        if not self.live_fraction:
            return 0.0
        frac_bits = self.quantizer.find_frac_bits(self.values[:, self.curvature > 0])
        return float(self.curvature.sum()) / 2 * 4.0**-frac_bits / 12


@dataclass
class Sensitivity:
    layers: list[WeightSensitivity]
    activations: list[ActivationSensitivity]


def get_weight_layers(model: Equalizer) -> dict[str, DenseLayer]:
    """The network's layers, and the linear filter if the hardware holds it."""
    return model.dense_layers | (
        {"filter": model.linear_filter.taps} if model.linear_filter else {}
    )


def measure_sensitivity(model: Equalizer, train: SymbolDataset) -> Sensitivity:
    """Estimate the curvatures on random training symbols. Frozen layers are left out."""
    layers = [
        WeightSensitivity(layer)
        for layer in get_weight_layers(model).values()
        if layer.weight.requires_grad
    ]
    biases = {each: bias for each in layers if (bias := _get_real_bias(each.layer)) is not None}
    parameters = [*(each.layer.weight for each in layers), *biases.values()]
    squares = [torch.zeros_like(values) for values in parameters]
    products = {each: torch.zeros_like(each.weights) for each in biases}
    quantizers = [
        each
        for each in model.named_quantizers.values()
        if each.label and not each.label.endswith("_weights")
    ]
    inputs = train.gather_symbols(train.index[:1], model, BATCH_SYMBOLS)[:, 0].detach()
    recorder = _ActivationRecorder(count_operations(model.train(), inputs, quantizers))
    with ExitStack() as hooks:
        for each in layers:
            record_layer = partial(recorder.record_layer, each)
            hooks.enter_context(each.layer.register_forward_hook(record_layer))
            if isinstance(each.layer, DenseLayer):
                # A weight at the limit of its format has no gradient, and would be pruned as dead.
                weight_quantizer = each.layer.weight_quantizer
                hooks.callback(setattr, weight_quantizer, "brevitas", weight_quantizer.brevitas)
                weight_quantizer.brevitas = None
        for quantizer in quantizers:
            hooks.enter_context(quantizer.register_forward_hook(recorder.record_values))
        for objective in _sample_objectives(model, train):
            model.zero_grad()
            objective.backward()
            for total, values in zip(squares, parameters, strict=True):
                if values.grad is not None:
                    total.addcmul_(values.grad, values.grad)
            for each, bias in biases.items():
                if each.layer.weight.grad is not None and bias.grad is not None:
                    products[each].addcmul_(each.layer.weight.grad, bias.grad[:, None])
    for each, total in zip(layers, squares, strict=False):
        each.curvature = total.view_as(each.weights)
    for each, total in zip(biases, squares[len(layers) :], strict=True):
        each.input_mean = (products[each] / total[:, None]).nan_to_num(0, 0, 0)
        each.curvature = (each.curvature - each.input_mean * products[each]).clamp(min=0)
    return Sensitivity(layers, list(recorder.activations.values()))


def _get_real_bias(layer: DenseLayer) -> Tensor | None:
    is_real = isinstance(layer, DenseLayer) and layer.parts == 1
    return layer.bias if is_real and layer.bias is not None and layer.bias.requires_grad else None


def _sample_objectives(model: Equalizer, train: SymbolDataset) -> Iterator[Tensor]:
    """Yield scalars whose squared gradients add up to the curvature of the mean loss."""
    for start in torch.randint(max(len(train) - BATCH_SYMBOLS, 1), (BATCH_COUNT,)).tolist():
        rows = slice(start, start + BATCH_SYMBOLS)
        batch = replace(
            train, index=train.index[rows], target=train.target[rows], labels=train.labels[rows]
        )
        estimate = torch.cat(
            [block for _, block in batch.map_blocks(model, model.equalize_symbols)]
        )
        leaf = estimate.detach().requires_grad_()
        loss = model.compute_objective(leaf, batch.target, batch.labels)
        (gradient,) = torch.autograd.grad(loss, leaf, create_graph=True)
        # Hutchinson's estimate of the diagonal, which is exact for an elementwise loss.
        (curvature,) = torch.autograd.grad(gradient, leaf, torch.randn_like(leaf).sign())
        signs = torch.randn_like(leaf).sign()
        yield (estimate * signs * (curvature.abs() / BATCH_COUNT).sqrt()).sum()


class _ActivationRecorder:
    """Forward hooks that accumulate the squared gradients of the quantizers' outputs."""

    def __init__(self, counts: dict[SignalKey, OperationCounts]) -> None:
        self.counts = counts
        self.activations: dict[SignalKey, ActivationSensitivity] = {}
        self.last_layer: WeightSensitivity | None = None
        self.last_size = 0

    def record_layer(
        self, sensitivity: WeightSensitivity, _layer: nn.Module, inputs: tuple, outputs: Tensor
    ) -> None:
        self.last_layer, self.last_size = sensitivity, outputs[0].numel()
        sensitivity.use_count = self.last_size // sensitivity.weights.shape[1]
        sensitivity.input_count = inputs[0][0].numel()

    def record_values(self, quantizer: nn.Module, _inputs: object, outputs: Tensor) -> Tensor:
        assert isinstance(quantizer, FakeQuantizer)
        values = outputs.detach().reshape(len(outputs), -1)
        producer = self.last_layer if values.shape[1] == self.last_size else None
        self.last_layer, key = None, (quantizer, values.shape[1])
        activation = self.activations.setdefault(
            key, ActivationSensitivity(quantizer, producer, self.counts[key], values, values[0] * 0)
        )

        def accumulate_curvature(gradient: Tensor) -> None:
            is_rounded = (values != 0) & (values != values[0]).any(0)
            activation.curvature += (gradient.reshape_as(values).square() * is_rounded).sum(0)

        if not outputs.requires_grad:  # in the front end, before any weight
            outputs = outputs.detach().requires_grad_()
        outputs.register_hook(accumulate_curvature)
        return outputs
