"""Sequential dense layers, with a quantized activation after each but the last."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import nn

from hwnleq.errors import InputError
from hwnleq.training.layers.activations import QuantizedActivation
from hwnleq.training.layers.dense import DenseLayer
from hwnleq.training.layers.quantizer import FakeQuantizer
from hwnleq.training.schema import EqualizerSettings

BALANCING_PASSES = 3
MAX_WEIGHTS = 2**22  # nine times the papers' largest network


class LayerStack(nn.Sequential):
    """`sizes` lists input to output; `names` and `factories` have one entry per layer."""

    def __init__(
        self,
        sizes: Sequence[int],
        source: FakeQuantizer,
        settings: EqualizerSettings,
        *,
        names: Sequence[str] = (),
        factories: Sequence[Callable[..., DenseLayer]] = (),
        activation: str = "relu",
        norm: bool = False,
    ) -> None:
        super().__init__()
        if (weights := sum(inputs * outputs for inputs, outputs in pairwise(sizes))) > MAX_WEIGHTS:
            raise InputError(
                f"A network of {'-'.join(map(str, sizes))} has {weights:,} weights, and the limit "
                f"is {MAX_WEIGHTS:,}. Use fewer inputs or units."
            )
        self.activation = activation
        names = names or [f"fc{number}" for number in range(1, len(sizes))]
        factories = factories or [DenseLayer] * len(names)
        for name, factory, shape in zip(names, factories, pairwise(sizes), strict=True):
            hidden = name != names[-1]
            self.add_module(name, factory(name, *shape, source, settings, norm=norm and hidden))
            if hidden:
                output = QuantizedActivation(activation, name, settings.activation_bits)
                self.add_module(f"{name}_act", output)
                source = output.quantizer

    @property
    def dense_layers(self) -> list[DenseLayer]:
        return [module for module in self if isinstance(module, DenseLayer)]

    @torch.no_grad()
    def equalize_ranges(self) -> None:
        """Cross-layer equalization: give each ReLU unit equal input and output weight ranges.

        The function is unchanged. A layer has one format, and folded batch norms spread its ranges.
        """
        if self.activation != "relu":
            return
        for producer, consumer in [*pairwise(self.dense_layers)] * BALANCING_PASSES:
            assert producer.bias is not None
            units = producer.weight.shape[1]
            outgoing = consumer.weight.unflatten(0, (-1, units))
            peak_in = producer.get_masked_weights().abs().amax((0, 2))
            peak_out = consumer.get_masked_weights().view_as(outgoing).abs().amax((0, 2, 3))
            gain = (peak_out / peak_in).sqrt().nan_to_num(1, posinf=1)
            producer.weight.mul_(gain[:, None])
            producer.bias.mul_(gain.repeat_interleave(producer.parts))
            outgoing *= (1 / gain).nan_to_num(posinf=0)[:, None, None]
