"""Least-squares initialization of networks that output a correction to the center symbol."""

from functools import partial

import torch
from torch import Tensor

from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.equalizer import Equalizer
from hwnleq.training.layers.parallel import ParallelNetworks
from hwnleq.training.layers.sequential import LayerStack
from hwnleq.training.least_squares import accumulate_moments, solve_ridge

MAX_SYMBOLS = 2**16
BIAS_STD = 0.1  # with zero biases a ReLU network is homogeneous, and cannot fit compression


@torch.no_grad()
def fit_output_layers(model: Equalizer, parallel: ParallelNetworks, train: SymbolDataset) -> None:
    """Fit each output layer to the linear receiver's error, on its random hidden units."""
    train = train.take_first(MAX_SYMBOLS)
    errors = (train.target - train.received[train.index])[:, parallel.order.argsort()]

    def compute_hidden(network: LayerStack, columns: Tensor, symbols: Tensor) -> Tensor:
        values = parallel.delay_line.gather_columns(symbols, columns)
        for module in list(network)[:-1]:
            values = module(values)
        return torch.cat([values, torch.ones_like(values[..., :1])], 2)

    networks = parallel.networks
    for network, columns, error in zip(
        networks, parallel.columns, errors.chunk(len(networks), 1), strict=True
    ):
        first, *_, last = network.dense_layers
        assert first.bias is not None and last.bias is not None
        first.bias.normal_(0, BIAS_STD)
        moments = accumulate_moments(
            torch.cat([hidden, error[rows].unflatten(1, (len(columns), -1))], 2).flatten(0, 1)
            for rows, hidden in train.map_blocks(model, partial(compute_hidden, network, columns))
        )
        solution = solve_ridge(moments, len(last.weight) + 1)
        last.weight.copy_(solution[:-1, :, None])
        last.bias.copy_(solution[-1])
