"""The product terms of a Volterra series."""

from itertools import combinations_with_replacement

import torch
from torch import Tensor

from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer
from hwnleq.training.layers.window import select_columns


class Monomials(NamedModule):
    """Quantized products of two and of three columns of a window. Triples reuse the pairs."""

    stored_names = map_names("pairs", "triples")
    factors: Tensor
    squares: Tensor
    cubes: Tensor

    def __init__(self, second: range, third: range, bits: int) -> None:
        super().__init__()
        wider = max(second, third, key=len)
        pairs = list(combinations_with_replacement(wider, 2))
        pair_index = {pair: number for number, pair in enumerate(pairs)}
        indices = {
            "factors": pairs,
            "squares": [[pair_index[pair]] for pair in combinations_with_replacement(second, 2)],
            "cubes": [[pair_index[a, b], c] for a, b, c in combinations_with_replacement(third, 3)],
        }
        for name, rows in indices.items():
            self.register_buffer(name, torch.tensor(rows).T.contiguous(), persistent=False)
        self.pairs = FakeQuantizer("pairs", bits)
        self.triples = FakeQuantizer("triples", bits)

    def forward(self, window: Tensor) -> tuple[Tensor, Tensor]:
        pairs = self.pairs(
            select_columns(window, self.factors[0]) * select_columns(window, self.factors[1])
        )
        triples = self.triples(
            select_columns(pairs, self.cubes[0]) * select_columns(window, self.cubes[1])
        )
        return select_columns(pairs, self.squares[0]), triples
