"""A small network per channel that adds a correction to the symbol."""

from typing import Literal

from pydantic import Field

from hwnleq.signals.signature import SignalFormat
from hwnleq.training import schema


class MlpSettings(schema.WindowNetworkSettings):
    """A small residual network over a window of every rail and channel."""

    is_small = True
    name: Literal["mlp"] = "mlp"
    window_symbols: schema.Taps = 7
    """Symbols in the window."""
    cross_symbols: schema.Taps = 1
    """Symbols of the other channel in each network's input."""
    hidden: schema.Hidden = Field([48, 14])
    input_bits: schema.Bits = 10
    sharpness: float = Field(6.0, ge=0, le=50)
    epochs: schema.Epochs = 40
    batch_symbols: schema.Batch = 512
    weight_decay: float = Field(0.05, ge=0, le=1)
    learning_rate: schema.Rate = 1e-2

    @property
    def span_symbols(self) -> int:
        return self.window_symbols


def build_model(settings: MlpSettings, signal: SignalFormat) -> schema.TorchModel:
    import torch
    from torch import Tensor

    from hwnleq.training.equalizer import Regressor
    from hwnleq.training.layers.parallel import ParallelNetworks

    class Mlp(Regressor):
        def __init__(self) -> None:
            super().__init__(settings, signal)
            self.set_timing(settings.window_symbols - 1, settings.window_symbols // 2)
            shape = (settings.window_symbols, signal.channel_count, signal.rail_count)
            cells = torch.cartesian_prod(*map(torch.arange, shape))
            near = (cells[:, 0] - self.delay).abs() <= settings.cross_symbols // 2
            view = cells[(cells[:, 1] == 0) | near]
            self.network = ParallelNetworks(
                [view], signal, self.input_quantizer, settings, norm=False
            )
            for net in self.network.networks:
                torch.nn.init.zeros_(
                    net.dense_layers[-1].weight
                )  # training starts at the linear filter

        def compute_estimate(self, symbols: Tensor) -> Tensor:
            return self.center_tap(symbols) + self.network(symbols)

        def count_multiplications(self) -> int:
            return self.network.multiplication_count

    return Mlp()
