"""The symbol plus every product of up to three rails near it, each with a coefficient per rail."""

from typing import Annotated, Literal

from pydantic import Field

from hwnleq.signals.signature import SignalFormat
from hwnleq.training import schema

RIDGE = 1e-4  # relative to each term's energy; regularizes the fit on short captures


class VolterraSettings(schema.WeightPruningSettings):
    """A MIMO Volterra series in the rails of all channels, initialized by least squares."""

    is_small = True
    name: Literal["volterra"] = "volterra"
    first_order_symbols: Annotated[schema.Taps, Field(le=255)] = 11
    """The window of the linear terms."""
    second_order_symbols: Annotated[schema.Taps, Field(le=15)] = 3
    """The window of the products of two rails."""
    third_order_symbols: Annotated[schema.Taps, Field(le=7)] = 3
    """The window of the products of three rails."""
    input_bits: schema.Bits = 10
    epochs: schema.Epochs = 0
    quantized_epochs: schema.Epochs = 1
    batch_symbols: schema.Batch = 1024
    learning_rate: schema.Rate = 1e-3

    @property
    def span_symbols(self) -> int:
        return max(self.first_order_symbols, self.second_order_symbols, self.third_order_symbols)


def build_model(settings: VolterraSettings, signal: SignalFormat) -> schema.TorchModel:
    import torch
    from torch import Tensor

    from hwnleq.training.dataset import SymbolDataset
    from hwnleq.training.equalizer import Regressor
    from hwnleq.training.layers.dense import DenseLayer
    from hwnleq.training.layers.monomials import Monomials
    from hwnleq.training.layers.window import DelayLine

    class Volterra(Regressor):
        def __init__(self) -> None:
            super().__init__(settings, signal)
            self.set_timing(settings.span_symbols - 1, settings.span_symbols // 2)
            self.delay_line = DelayLine(range(settings.span_symbols))

            def get_columns(symbols: int) -> range:
                start = (self.delay - symbols // 2) * signal.total_rails
                return range(start, start + symbols * signal.total_rails)

            self.linear = get_columns(settings.first_order_symbols)
            self.features = Monomials(
                get_columns(settings.second_order_symbols),
                get_columns(settings.third_order_symbols),
                settings.activation_bits,
            )
            for name, terms, source in (
                ("first", len(self.linear), self.input_quantizer),
                ("second", self.features.squares.shape[1], self.features.pairs),
                ("third", self.features.cubes.shape[1], self.features.triples),
            ):
                layer = DenseLayer(
                    name, terms, signal.total_rails, source, settings, bias=name == "first"
                )
                self.add_module(name, layer)

        def compute_terms(self, symbols: Tensor) -> tuple[Tensor, ...]:
            window = self.delay_line(symbols)
            return window[:, self.linear.start : self.linear.stop], *self.features(window)

        def compute_estimate(self, symbols: Tensor) -> Tensor:
            layers = zip(self.dense_layers.values(), self.compute_terms(symbols), strict=True)
            return sum((layer(terms) for layer, terms in layers), self.center_tap(symbols))

        @torch.no_grad()
        def initialize_weights(self, train: SymbolDataset) -> None:
            layers = list(self.dense_layers.values())
            sizes = [*(len(layer.weight) for layer in layers), 1]
            count = sum(sizes)
            moments = train.target.new_zeros(count, count + signal.total_rails, dtype=torch.float64)
            blocks = train.map_blocks(self, lambda block: torch.cat(self.compute_terms(block), 1))
            for indices, terms in blocks:
                error = train.target[indices] - train.received[train.index[indices]]
                rows = torch.cat([terms, torch.ones_like(terms[:, :1]), error], 1)
                moments += rows[:, :count].T @ rows
            moments.diagonal().mul_(1 + RIDGE)
            *weights, bias = torch.linalg.solve(moments[:, :count], moments[:, count:]).split(sizes)
            for layer, solution in zip(layers, weights, strict=True):
                layer.weight.copy_(solution[..., None])
                if layer.bias is not None:
                    layer.bias.copy_(bias[0])

        def refit_weights(self, train: SymbolDataset) -> None:
            self.initialize_weights(train)

        def count_multiplications(self) -> int:
            return super().count_multiplications() // signal.channel_count

    return Volterra()
