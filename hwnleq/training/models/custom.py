"""A user's PyTorch module as an equalizer."""

from typing import Literal

from hwnleq.errors import InputError
from hwnleq.signals.signature import SignalFormat
from hwnleq.training import schema


class CustomSettings(schema.WeightPruningSettings):
    """A Brevitas or plain PyTorch module that is passed to the Python API."""

    requires_module = True
    name: Literal["custom"] = "custom"
    window_symbols: schema.Taps = 11
    """The module takes [batch, window_symbols x channels x rails], the newest symbol first."""
    output: Literal["correction", "symbols", "scores"] = "correction"
    """The output for the center symbol: a correction or a value per rail, or point scores."""
    fingerprint: str = ""
    """A digest of the module, set by the API. A different one causes retraining."""
    input_bits: schema.Bits = 10

    @property
    def span_symbols(self) -> int:
        return self.window_symbols

    def build_model(
        self, signal: SignalFormat, module: schema.TorchModule | None = None
    ) -> schema.TorchModel:
        from hwnleq.training.user_module import CustomClassifier, CustomRegressor

        if module is None:
            raise InputError(
                "A custom model trains and exports only from Python: call hwnleq.run with your "
                "torch.nn.Module as its model argument."
            )
        model_class = CustomClassifier if self.output == "scores" else CustomRegressor
        return model_class(self, signal, module)
