"""Parallel networks on one window of symbols, each computing a subset of the outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hwnleq.signals.signature import SignalFormat
from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer
from hwnleq.training.layers.sequential import LayerStack
from hwnleq.training.layers.window import DelayLine, select_columns
from hwnleq.training.schema import WindowNetworkSettings


class ParallelNetworks(NamedModule):
    """One network per channel and per entry of `views`, or per entry if channels share them.

    A view lists a network's inputs as rows of (delay, channel, rail), with channels relative to
    the network's own. The views split the rails of a channel evenly between them.
    """

    stored_names = map_names(delay_line="window")
    columns: Tensor
    order: Tensor

    def __init__(
        self,
        views: Sequence[Tensor],
        signal: SignalFormat,
        source: FakeQuantizer,
        settings: WindowNetworkSettings,
        *,
        norm: bool,
    ) -> None:
        super().__init__()
        self.delay_line = DelayLine(range(max(int(view[:, 0].max()) for view in views) + 1))
        self.views, self.networks = len(views), []
        columns, outputs = [], []
        groups = torch.arange(signal.channel_count).view(
            (1, -1) if settings.share_channels else (-1, 1)
        )
        for group in groups:
            for view, rails in zip(
                views, torch.arange(signal.rail_count).chunk(len(views)), strict=True
            ):
                age, channel, rail = view.T
                channel = (channel + group[:, None]) % signal.channel_count
                columns.append((age * signal.channel_count + channel) * signal.rail_count + rail)
                outputs.append((group[:, None] * signal.rail_count + rails).flatten())
                net = LayerStack(
                    [len(view), *settings.hidden, len(rails)], source, settings, norm=norm
                )
                name = "ch" + "".join(map(str, group.tolist())) + "".join("iq"[r] for r in rails)
                self.add_module(name, net)
                self.networks.append(net)
        self.register_buffer("columns", torch.stack(columns), persistent=False)
        self.register_buffer("order", torch.cat(outputs).argsort(), persistent=False)

    def forward(self, symbols: Tensor) -> Tensor:
        outputs = [
            net(self.delay_line.gather_columns(symbols, columns)).flatten(1)
            for net, columns in zip(self.networks, self.columns, strict=True)
        ]
        return select_columns(torch.cat(outputs, 1), self.order)

    @property
    def multiplication_count(self) -> int:
        """Per symbol of one channel."""
        return sum(
            layer.multiplication_count
            for net in self.networks[: self.views]
            for layer in net.dense_layers
        )
