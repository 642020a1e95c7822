"""The pruned DNN: each rail has a network of its own over both rails of its channel."""

from itertools import cycle
from typing import ClassVar, Literal

from pydantic import Field

from hwnleq.signals.signature import SignalFormat
from hwnleq.training import schema

START_TAPER = 0.5  # per symbol from the center


class DnnSettings(schema.PaperModelSettings, schema.WindowNetworkSettings):
    """The pruned DNN: one network for I and one for Q."""

    paper_defaults: ClassVar = {
        "inputs": 371,
        "hidden": [360, 260],
        "epochs": 4,
        "quantized_epochs": 1,
        "batch_symbols": 256,
        "learning_rate": 1e-3,
        "weight_decay": 0.0,
        "input_bits": 8,
        "sharpness": 10.0,
        "prune_rounds": 8,
        "prune_ratio": 0.8,
        "tune_epochs": 2,
        "l1_weights": 1e-5,
    }

    name: Literal["dnn"] = "dnn"
    inputs: schema.Units = 18
    """Real inputs per network: the nearest values of both rails of its channel."""
    hidden: schema.Hidden = Field([64, 32])
    epochs: schema.Epochs = 26
    quantized_epochs: schema.Epochs = 2
    batch_symbols: schema.Batch = 512
    learning_rate: schema.Rate = 1e-2
    weight_decay: float = Field(0.015, ge=0, le=1)
    input_bits: schema.Bits = 10
    sharpness: float = Field(6.0, ge=0, le=50)
    prune_rounds: schema.Epochs = 3
    prune_ratio: float = Field(0.2, ge=0, le=10)
    tune_epochs: schema.Epochs = 16
    l1_weights: float = Field(1e-7, ge=0)

    @property
    def span_symbols(self) -> int:
        return self.inputs + 2


def build_model(settings: DnnSettings, signal: SignalFormat) -> schema.TorchModel:
    import torch
    from torch import Tensor

    from hwnleq.training.dataset import SymbolDataset
    from hwnleq.training.equalizer import Regressor
    from hwnleq.training.layers.parallel import ParallelNetworks
    from hwnleq.training.output_initialization import fit_output_layers

    is_correction = settings.variant == "correction"

    class Dnn(Regressor):
        uses_augmentation = is_correction

        def __init__(self) -> None:
            super().__init__(settings, signal)
            delay = -(-settings.inputs // signal.rail_count) // 2
            cells = torch.cartesian_prod(*map(torch.arange, (2 * delay + 1, 1, signal.rail_count)))
            views = []
            for rail in range(signal.rail_count):
                distance = 2 * (cells[:, 0] - delay).abs() + (cells[:, 2] != rail)
                views.append(cells[distance.argsort(stable=True)[: settings.inputs].sort().values])
            self.network = ParallelNetworks(
                views, signal, self.input_quantizer, settings, norm=not is_correction
            )
            self.set_timing(self.network.delay_line.memory, delay)
            # Taper the initial weights: on distant symbols they only add noise.
            for net, view in zip(self.network.networks, cycle(views), strict=False):
                net.dense_layers[0].weight.data *= (START_TAPER ** (view[:, 0] - delay).abs())[
                    :, None, None
                ]

        def compute_estimate(self, symbols: Tensor) -> Tensor:
            outputs = self.network(symbols)
            return self.center_tap(symbols) + outputs if is_correction else outputs

        def initialize_weights(self, train: SymbolDataset) -> None:
            if is_correction:
                fit_output_layers(self, self.network, train)

        def describe_pruned_model(self) -> str:
            masks = [layer.mask for layer in self.dense_layers.values()]
            remaining = sum(int(mask.sum()) for mask in masks)
            return (
                f"Pruning left {remaining:,} of {self.count_weights():,} weights in "
                f"{len(self.network.networks)} networks, each for one rail."
            )

        def count_multiplications(self) -> int:
            return self.network.multiplication_count

    return Dnn()
