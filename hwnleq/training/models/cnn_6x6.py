"""The CNN paper's baseline: two valid convolutions that leave one position."""

from functools import partial
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from hwnleq.signals.signature import SignalFormat
from hwnleq.training import schema


class Cnn6x6Settings(schema.TripletNetworkSettings):
    """The CNN paper's baseline: two convolutions over the triplet map."""

    paper_defaults: ClassVar = schema.TripletNetworkSettings.paper_defaults | {
        "channels": [16, 128],
        "epochs": 8,
    }

    name: Literal["cnn-6x6"] = "cnn-6x6"
    kernel_size: int = Field(6, ge=2, le=16)
    """The side of both kernels. The triplet map is as large as they cover together."""
    channels: Annotated[list[schema.Units], Field(min_length=2, max_length=2)] = Field([4, 32])
    """Filters of the two convolutions."""

    @property
    def span_symbols(self) -> int:
        return 4 * self.kernel_size - 3


def build_model(settings: Cnn6x6Settings, signal: SignalFormat) -> schema.TorchModel:
    from torch import Tensor

    from hwnleq.training.equalizer import Classifier
    from hwnleq.training.layers.convolution import Convolution
    from hwnleq.training.layers.dense import DenseLayer
    from hwnleq.training.layers.quantizer import FakeQuantizer
    from hwnleq.training.layers.sequential import LayerStack
    from hwnleq.training.layers.triplet_sets import list_square_triplets
    from hwnleq.training.layers.triplets import TripletFeatures
    from hwnleq.training.triplet_correction import TripletCorrection

    kernel = settings.kernel_size
    sides = (2 * kernel - 1, kernel)
    indices = list_square_triplets(sides[0])
    convolution = partial(Convolution, maps=signal.channel_count, kernel=kernel)

    def create_network(output_count: int, source: FakeQuantizer) -> LayerStack:
        return LayerStack(
            [signal.rail_count, *settings.channels, output_count],
            source,
            settings,
            names=["conv1", "conv2", "fc"],
            factories=[*(partial(convolution, side=side) for side in sides), DenseLayer],
            norm=True,
        )

    if settings.variant == "correction":
        return TripletCorrection(
            settings,
            signal,
            indices,
            lambda _, source: create_network(signal.rail_count, source),
            needs_full_map=True,
        )

    class Cnn6x6(Classifier):
        run_symbols = 8

        def __init__(self) -> None:
            super().__init__(settings, signal)
            self.features = TripletFeatures(indices, signal, settings.activation_bits)
            self.set_timing(self.features.memory, self.features.delay)
            self.network = create_network(self.class_count, self.features.quantizer)

        def compute_estimate(self, symbols: Tensor) -> Tensor:
            return self.network(self.features(symbols)).flatten(1)

    return Cnn6x6()
