"""A bidirectional GRU over the rails of all channels, which corrects the center of its window."""

from typing import Annotated, Literal

from pydantic import Field

from hwnleq.signals.signature import SignalFormat
from hwnleq.training import schema


class BiGruSettings(schema.EqualizerSettings):
    """A bidirectional GRU: a float baseline, on which the widths have no effect."""

    has_hardware = False
    name: Literal["bi-gru"] = "bi-gru"
    window_symbols: Annotated[schema.Taps, Field(le=255)] = 41
    """Symbols in the window. Each direction runs from its end to the center."""
    units: int = Field(96, ge=1, le=512)
    """Hidden units of each direction."""
    epochs: schema.Epochs = 12
    batch_symbols: schema.Batch = 1024
    learning_rate: schema.Rate = 1e-2

    @property
    def span_symbols(self) -> int:
        return self.window_symbols


def build_model(settings: BiGruSettings, signal: SignalFormat) -> schema.TorchModel:
    import torch
    from torch import Tensor, nn

    from hwnleq.training.equalizer import Regressor
    from hwnleq.training.layers.dense import DenseLayer
    from hwnleq.training.layers.named_module import map_names

    class BiGru(Regressor):
        stored_names = map_names("directions", output_layer="output")
        run_symbols = 32

        def __init__(self) -> None:
            super().__init__(settings, signal)
            self.set_timing(settings.window_symbols - 1, settings.window_symbols // 2)
            self.directions = nn.ModuleList(
                nn.GRU(signal.total_rails, settings.units) for _ in range(2)
            )
            self.output_layer = DenseLayer(
                "output", 2 * settings.units, signal.total_rails, self.input_quantizer, settings
            )
            nn.init.zeros_(self.output_layer.weight)

        def compute_estimate(self, symbols: Tensor) -> Tensor:
            forward, backward = self.directions
            streams = symbols.unflatten(0, (-1, self.center_tap.streams))
            states = [
                self._compute_states(forward, streams),
                self._compute_states(backward, streams.flip(0)).flip(0),
            ]
            return self.center_tap(symbols) + self.output_layer(torch.cat(states, 2).flatten(0, 1))

        def _compute_states(self, gru: nn.Module, streams: Tensor) -> Tensor:
            """The state at each center, [centers, streams, units]."""
            streams = streams[: len(streams) - self.delay]
            if self.training:
                # One pass serves consecutive symbols; inputs before a window have decayed.
                return gru(streams)[0][self.delay :]
            windows = streams.unfold(0, self.delay + 1, 1).permute(3, 0, 1, 2)
            return gru(windows.flatten(1, 2))[1].view(*windows.shape[1:3], -1)

        def count_weights(self) -> int:
            return super().count_weights() + self._count_step_weights()

        def count_multiplications(self) -> int:
            """Count the matrices of each step, and three gate products per unit."""
            step = self._count_step_weights() + 3 * len(self.output_layer.weight)
            return (
                (self.delay + 1) * step + self.output_layer.multiplication_count
            ) // signal.channel_count

        def _count_step_weights(self) -> int:
            return sum(
                values.numel() for values in self.directions.parameters() if values.ndim == 2
            )

    return BiGru()
