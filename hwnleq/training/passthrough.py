"""The equalizer that replaces a trained model which is worse than the linear receiver."""

from torch import Tensor

from hwnleq.signals.signature import SignalFormat
from hwnleq.training.equalizer import Regressor
from hwnleq.training.schema import EqualizerSettings


class Passthrough(Regressor):
    """Outputs the linear receiver's symbols and decisions."""

    def __init__(self, settings: EqualizerSettings, signal: SignalFormat) -> None:
        super().__init__(settings, signal)
        self.input_quantizer.rounding = "floor"  # moves no symbol across a decision threshold
        self.set_timing(memory=0, delay=0)

    def compute_estimate(self, symbols: Tensor) -> Tensor:
        return symbols
