"""A toy equalizer: one linear layer on a window. A test copies this file into the package."""

from typing import Literal

from hwnleq.signals.signature import SignalFormat
from hwnleq.training import schema


class ToySettings(schema.EqualizerSettings):
    """A linear correction."""

    name: Literal["toy"] = "toy"
    taps: schema.Taps = 3
    """Symbols in the window."""

    @property
    def span_symbols(self) -> int:
        return self.taps


def build_model(settings: ToySettings, signal: SignalFormat) -> schema.TorchModel:
    from torch import Tensor

    from hwnleq.training.equalizer import Regressor
    from hwnleq.training.layers.dense import DenseLayer
    from hwnleq.training.layers.window import DelayLine

    class Toy(Regressor):
        def __init__(self) -> None:
            super().__init__(settings, signal)
            self.set_timing(memory=settings.taps - 1, delay=settings.taps // 2)
            self.delay_line = DelayLine(range(settings.taps))
            sizes = (settings.taps * signal.input_size, signal.total_rails)
            self.network = DenseLayer("fc", *sizes, self.input_quantizer, settings)

        def compute_estimate(self, symbols: Tensor) -> Tensor:
            return self.center_tap(symbols) + self.network(self.delay_line(symbols))

    return Toy()
