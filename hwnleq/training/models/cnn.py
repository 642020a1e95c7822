"""The pruned CNN. Its kernel covers the whole triplet map, so the convolution is one matrix."""

from functools import partial
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from hwnleq.signals.signature import SignalFormat
from hwnleq.training import schema

BRANCH_KERNELS = (3, 1)


class CnnSettings(schema.TripletNetworkSettings):
    """The pruned CNN: filters that each cover a whole map of triplets."""

    paper_defaults: ClassVar = schema.TripletNetworkSettings.paper_defaults | {
        "channels": 270,
        "prune_channels": 0.15,
        "l1_scales": 1e-4,
        "epochs": 16,
    }

    name: Literal["cnn"] = "cnn"
    map_size: Annotated[schema.Taps, Field(le=41)] = 11
    """The side of the triplet map and of the kernel."""
    channels: schema.Units = 32
    """Filters of the convolution, before pruning."""
    prune_channels: schema.Fraction = 0.5
    tune_epochs: schema.Epochs = 2

    @property
    def span_symbols(self) -> int:
        return 2 * self.map_size - 1


def build_model(settings: CnnSettings, signal: SignalFormat) -> schema.TorchModel:
    from torch import Tensor

    from hwnleq.training.equalizer import Classifier
    from hwnleq.training.layers.dense import KernelBranch
    from hwnleq.training.layers.sequential import LayerStack
    from hwnleq.training.layers.triplet_sets import list_square_triplets
    from hwnleq.training.layers.triplets import TripletFeatures
    from hwnleq.training.triplet_correction import TripletCorrection

    indices, rails = list_square_triplets(settings.map_size), signal.rail_count
    create_network = partial(LayerStack, settings=settings, names=["conv", "fc"])
    if settings.variant == "correction":
        return TripletCorrection(
            settings,
            signal,
            indices,
            lambda count, source: create_network([count * rails, settings.channels, rails], source),
        )

    class Cnn(Classifier):
        run_symbols = 8

        def __init__(self) -> None:
            super().__init__(settings, signal)
            self.features = TripletFeatures(indices, signal, settings.activation_bits)
            self.set_timing(self.features.memory, self.features.delay)
            features = [index for index in indices for _ in range(rails)]
            sizes = [len(features), settings.channels, self.class_count]
            self.network = create_network(sizes, self.features.quantizer, norm=True)
            # Structural reparameterization: smaller kernels train beside the large one.
            for kernel in BRANCH_KERNELS:
                rows = [
                    row
                    for row, index in enumerate(features)
                    if index in list_square_triplets(kernel)
                ]
                self.network.dense_layers[0].branches.append(KernelBranch(rows, settings.channels))

        def compute_estimate(self, symbols: Tensor) -> Tensor:
            return self.network(self.features(symbols)).flatten(1)

    return Cnn()
