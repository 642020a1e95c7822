"""Symmetric complex filters between one and two samples per symbol."""

import torch
from torch import Tensor, nn

from hwnleq.training.layers.dense import DenseLayer
from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer
from hwnleq.training.layers.window import DelayLine
from hwnleq.training.schema import EqualizerSettings


class SymmetricFir(NamedModule):
    """A filter at two samples per symbol on [symbols, phases x channels x 2].

    With one input phase it interpolates, with one output phase it decimates. The two samples
    that share a tap are added before it. Taps are shared by the channels. Sample p of a symbol
    lies p / 2 symbols after it, and the filter delays by a whole number of symbols.
    """

    stored_names = map_names(delay_line="window", branches="banks")

    def __init__(
        self,
        label: str,
        taps: int,
        phases: tuple[int, int],
        channels: int,
        source: FakeQuantizer,
        settings: EqualizerSettings,
        *,
        bias: bool = False,
    ) -> None:
        super().__init__()
        (phases_in, phases_out), half_length = phases, taps // 2
        self.taps = taps
        self.delay = (half_length + phases_out - 1) // 2
        self.delay_line = DelayLine(range(self.delay + (half_length + 1) // 2 + 1))
        self.memory = self.delay_line.memory
        cells = torch.arange((self.memory + 1) * phases_in * channels * 2)
        cells = cells.view(-1, phases_in, channels, 2)
        # An interpolator's two output phases use different taps; otherwise they share them.
        banks = [[0], [1]] if phases_in == 1 else [list(range(phases_out))]
        self.branches = nn.ModuleList()
        for outputs in banks:
            offsets = [k for k in range(half_length + 1) if (outputs[0] + k) % 2 < phases_in]
            times = torch.tensor(outputs)[:, None] + torch.tensor([1, -1])[
                :, None, None
            ] * torch.tensor(offsets)
            columns = cells[self.delay - times // 2, times % 2].transpose(2, 3).flatten(1, 2)
            layer = DenseLayer(
                label, len(offsets), 1, source, settings, complex_valued=True, bias=bias
            )
            self.branches.append(_PolyphaseBranch(offsets, columns.flatten(2), layer))

    @torch.no_grad()
    def set_taps(self, taps: Tensor) -> None:
        """Set the complex taps, ordered from the center outward."""
        for bank in self.branches:
            assert isinstance(bank, _PolyphaseBranch)
            bank.taps.weight[:, 0] = torch.view_as_real(taps[bank.offsets])

    def forward(self, samples: Tensor) -> Tensor:
        window = self.delay_line(samples)
        return torch.cat([bank(window).flatten(1) for bank in self.branches], 1)


class _PolyphaseBranch(NamedModule):
    stored_names = map_names("taps")
    later: Tensor
    earlier: Tensor
    paired: Tensor

    def __init__(self, offsets: list[int], columns: Tensor, taps: DenseLayer) -> None:
        super().__init__()
        self.taps = taps
        self.offsets, self.shape = offsets, tuple(columns.shape[1:])
        later, earlier = columns.flatten(1)
        self.register_buffer("later", later, persistent=False)
        self.register_buffer("earlier", earlier, persistent=False)
        self.register_buffer("paired", (later != earlier).float(), persistent=False)

    def forward(self, window: Tensor) -> Tensor:
        quantizer = self.taps.weight_quantizer
        if torch.is_grad_enabled() or quantizer.is_enabled or quantizer.calibrating:
            return self._apply_taps(window)
        # In floating-point evaluation, one dense matrix is faster than gathering the pairs.
        width = window.shape[1]
        responses = self._apply_taps(torch.eye(width + 1, width).to(window)).flatten(1)
        return torch.addmm(responses[-1], window, responses[:-1] - responses[-1])

    def _apply_taps(self, window: Tensor) -> Tensor:
        sums = (
            window.index_select(1, self.later) + window.index_select(1, self.earlier) * self.paired
        )
        return self.taps(sums.reshape(-1, *self.shape))
