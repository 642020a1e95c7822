"""X[0] + sum of C(m, n) T(m, n), summed over n before the product with X[m].

The inner sums are filters on the pair products and serve both channels, so a symbol costs one
complex product per m and not one per triplet.
"""

from typing import Annotated, Literal

from pydantic import Field

from hwnleq.signals.signature import SignalFormat
from hwnleq.training import schema


class PerturbationSettings(schema.WeightPruningSettings):
    """Triplets with learned coefficients, added to the symbol."""

    is_small = True
    name: Literal["perturbation"] = "perturbation"
    map_size: Annotated[schema.Taps, Field(le=81)] = 11
    """The side of the square of triplets, before pruning."""
    input_bits: schema.Bits = 10
    epochs: schema.Epochs = 6
    prune_rounds: schema.Epochs = 2
    prune_ratio: float = Field(0.15, ge=0, le=10)
    quantized_epochs: schema.Epochs = 2
    batch_symbols: schema.Batch = 1024

    @property
    def span_symbols(self) -> int:
        return 2 * self.map_size - 1


def build_model(settings: PerturbationSettings, signal: SignalFormat) -> schema.TorchModel:
    import torch
    from torch import Tensor

    from hwnleq.training.equalizer import Regressor
    from hwnleq.training.layers.dense import DenseLayer
    from hwnleq.training.layers.named_module import map_names
    from hwnleq.training.layers.quantizer import FakeQuantizer
    from hwnleq.training.layers.triplet_sets import list_square_triplets
    from hwnleq.training.layers.triplets import NeighborSymbols, PairProducts, multiply_complex

    class Perturbation(Regressor):
        stored_names = map_names("coefficients", neighbors="neighbours", sum_quantizer="sums")
        run_symbols = 32
        sign: Tensor
        restructuring = "coefficients applied once for both channels"

        def __init__(self) -> None:
            super().__init__(settings, signal)
            indices, size = list_square_triplets(settings.map_size), settings.map_size
            self.size = size
            self.features = PairProducts(indices, signal, settings.activation_bits)
            self.set_timing(self.features.memory, self.features.delay)
            self.neighbors = NeighborSymbols(range(-(size // 2), size // 2 + 1), self.features)
            self.coefficients = DenseLayer(
                "coefficients",
                len(indices),
                size,
                self.features.quantizer,
                settings,
                complex_valued=signal.rail_count == 2,
            )
            self.coefficients.mask = torch.eye(size).repeat_interleave(size, 0)[..., None]
            self.coefficients.masked = True
            torch.nn.init.zeros_(self.coefficients.weight)
            self.sum_quantizer = FakeQuantizer("sums", settings.activation_bits)
            # Where the pairs are conjugated, so are the learned coefficients and their sum.
            self.register_buffer(
                "sign", torch.arange(size).ge(size // 2) * 2.0 - 1, persistent=False
            )

        def compute_estimate(self, symbols: Tensor) -> Tensor:
            sums = self.sum_quantizer(self.coefficients(self.features(symbols).flatten(1)))
            factors = sums.reshape(-1, 1, self.size, signal.rail_count)
            terms = multiply_complex(self.neighbors(symbols), factors, self.sign)
            return self.center_tap(symbols) + terms.sum(2).flatten(1)

        def count_multiplications(self) -> int:
            return len(self.coefficients.weight) * signal.rail_count**2

    return Perturbation()
