"""Iterated soft decisions on real symbols, for interference that lasts tens of symbols."""

import torch
from torch import Tensor, nn

from hwnleq.signals.constellation import Constellation
from hwnleq.training.layers.activations import QuantizedActivation
from hwnleq.training.layers.dense import DenseLayer
from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer
from hwnleq.training.layers.window import DelayLine
from hwnleq.training.schema import EqualizerSettings

ITERATIONS = 2
RIDGE = 1e-4


class SoftCancellation(NamedModule):
    """Estimates the error of a linear equalizer, which is correlated where the channel has nulls.

    error[0] = symbols - slicer(symbols)
    error[k] = symbols - slicer(symbols + filter[k] * error[k-1]), without the center tap
    """

    stored_names = map_names("slicers", "filters", delay_line="window", center_tap="centre")

    def __init__(
        self, reach: int, channels: int, constellation: Constellation, settings: EqualizerSettings
    ) -> None:
        super().__init__()
        self.reach, self.delay = reach, ITERATIONS * reach
        self.delay_line = DelayLine([delay for delay in range(2 * reach + 1) if delay != reach])
        self.center_tap = DelayLine([reach], 2 * reach)
        self.slicers = nn.ModuleList(
            _SoftSlicer(f"slicer{k}", constellation, settings) for k in range(ITERATIONS + 1)
        )
        self.filters = nn.ModuleList(
            DenseLayer(f"cancel{k}", 2 * reach * channels, channels, source, settings, bias=False)
            for k, source in enumerate(self._list_quantizers()[:-1], 1)
        )

    def _list_quantizers(self) -> list[FakeQuantizer]:
        return [each.quantizer for each in self.modules() if isinstance(each, _SoftSlicer)]

    def forward(self, symbols: Tensor) -> tuple[Tensor, Tensor]:
        """Return the symbols and their estimated error, both delayed by `delay`."""
        first_slicer, *slicers = self.slicers
        error = first_slicer(symbols, symbols)
        for layer, slicer in zip(self.filters, slicers, strict=True):
            symbols = self.center_tap(symbols)
            error = slicer(symbols, symbols + layer(self.delay_line(error)))
        return symbols, error

    @torch.no_grad()
    def fit_symbols(self, symbols: Tensor, index: Tensor, target: Tensor) -> Tensor:
        """Fit each iteration by least squares, and return the estimated error without a delay."""
        soft = symbols
        for slicer, layer in zip(self.slicers, [*self.filters, None], strict=True):
            assert isinstance(slicer, _SoftSlicer)
            slicer.variance.fill_((soft[index] - target).var().clamp(min=1e-6))
            error = slicer(symbols, soft)
            if isinstance(layer, DenseLayer):
                window = self.delay_line(nn.functional.pad(error, (0, 0, self.reach, self.reach)))
                rows = window[index].double()
                gram = rows.T @ rows
                gram.diagonal().mul_(1 + RIDGE).add_(1e-12)
                cross = rows.T @ (target - symbols[index]).double()
                layer.weight.copy_(torch.linalg.solve(gram, cross)[..., None])
                soft = symbols + layer(window)
        return error


class _SoftSlicer(NamedModule):
    """symbols - the posterior mean of the sent symbol, given `soft` in Gaussian noise."""

    stored_names = map_names("table", "quantizer")
    points: Tensor
    variance: Tensor

    def __init__(
        self, label: str, constellation: Constellation, settings: EqualizerSettings
    ) -> None:
        super().__init__()
        self.register_buffer("points", torch.tensor(constellation.grid_points[:, 0]))
        self.register_buffer("variance", torch.ones(()))
        self.table = QuantizedActivation(self._compute_means, label, settings.activation_bits)
        self.quantizer = FakeQuantizer(
            f"{label}_error", settings.activation_bits, rounding="half_up"
        )

    def _compute_means(self, soft: Tensor) -> Tensor:
        points = self.points.to(soft)
        distances = (soft[..., None] - points).square() / self.variance.to(soft)
        return (distances * -0.5).softmax(-1) @ points

    def forward(self, symbols: Tensor, soft: Tensor) -> Tensor:
        return self.quantizer(symbols - self.table(soft))
