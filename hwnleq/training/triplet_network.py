"""The paper's real and complex classifiers on the triplets nearest a symbol, and their layers."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from hwnleq.signals.signature import SignalFormat
from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.equalizer import Classifier, Equalizer
from hwnleq.training.layers.dense import DenseLayer
from hwnleq.training.layers.named_module import map_names
from hwnleq.training.layers.quantizer import FakeQuantizer
from hwnleq.training.layers.sequential import LayerStack
from hwnleq.training.layers.triplet_sets import list_nearest_triplets
from hwnleq.training.layers.triplets import TripletFeatures
from hwnleq.training.models.rfnn import RfnnSettings

PCA_SYMBOLS = 2**15


def create_network(
    settings: RfnnSettings, input_count: int, output_count: int, source: FakeQuantizer
) -> LayerStack:
    """The counts are of complex values if the network is complex."""
    layer = partial(DenseLayer, complex_valued=settings.is_complex)
    first = partial(layer, components=min(settings.components, input_count))
    return LayerStack(
        [input_count, *settings.hidden, output_count],
        source,
        settings,
        factories=[first, *[layer] * len(settings.hidden)],
        activation=settings.activation.removeprefix("c"),
    )


@torch.no_grad()
def fit_principal_components(
    model: Equalizer, train: SymbolDataset, compute_inputs: Callable[[Tensor], Tensor]
) -> None:
    """Fit the PCA of any layer with one. Triplets have zero mean; a complex PCA sees real parts."""
    for layer in model.dense_layers.values():
        if (basis := layer.basis) is None:
            continue
        covariance = basis.new_zeros(len(basis), len(basis))
        for _, inputs in train.take_first(PCA_SYMBOLS).map_blocks(model, compute_inputs):
            rows = inputs.flatten(0, 1)[:, :: layer.parts].contiguous()
            covariance.addmm_(rows.T, rows)
        variances, vectors = (
            part[..., -basis.shape[1] :] for part in torch.linalg.eigh(covariance)
        )
        # The symbol itself is the strongest component, and a longer vector trains it faster.
        basis.copy_(vectors * (variances.abs() / variances.median()) ** 0.25)


def drop_features(features: Tensor, probability: float) -> Tensor:
    """Dropout with one draw per step and feature: a draw per value would dominate the time."""
    if not probability:
        return features
    kept = features.new_empty(features.shape[1:]).bernoulli_(1 - probability)
    return features * (kept / (1 - probability))


class RealNetwork(Classifier):
    run_symbols = 64

    def __init__(self, settings: RfnnSettings, signal: SignalFormat) -> None:
        super().__init__(settings, signal)
        indices = list_nearest_triplets(settings.k)
        # About 4 K triplets contain the symbol itself; unscaled, they would dominate layer 1.
        gain = 2.0 ** -round(math.log2(4 * settings.k) / 2)
        self.features = TripletFeatures(indices, signal, settings.activation_bits, gain)
        self.set_timing(self.features.memory, self.features.delay)
        self.dropout = settings.dropout
        inputs = len(indices) * (1 if settings.is_complex else signal.rail_count)
        self.network = create_network(settings, inputs, self.class_count, self.features.quantizer)
        if settings.components:
            self.restructuring = "merged PCA"

    def initialize_weights(self, train: SymbolDataset) -> None:
        fit_principal_components(self, train, self.features)

    def compute_estimate(self, symbols: Tensor) -> Tensor:
        features = drop_features(self.features(symbols), self.dropout * self.training)
        return self.network(features).flatten(1)


class ComplexNetwork(RealNetwork):
    """The scores are squared magnitudes, which have the same argmax as magnitudes."""

    stored_names = map_names(output_quantizer="outputs")

    def __init__(self, settings: RfnnSettings, signal: SignalFormat) -> None:
        super().__init__(settings, signal)
        self.restructuring = " and ".join(filter(None, [self.restructuring, "squared magnitudes"]))
        self.output_quantizer = FakeQuantizer("output", settings.output_bits)

    def compute_estimate(self, symbols: Tensor) -> Tensor:
        outputs = self.output_quantizer(super().compute_estimate(symbols))
        return (
            (outputs * outputs).reshape(-1, self.signal.channel_count * self.class_count, 2).sum(2)
        )

    def compute_loss(self, estimate: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        return super().compute_loss((estimate + 1e-6).sqrt(), target, labels)
