"""A Matrix node as dense layers for hls4ml."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np

from hwnleq.ir.graph import Graph
from hwnleq.ir.loadable import LoadableMatrix
from hwnleq.ir.ops import Format, Ints, Mask, MatrixProduct, Requantize
from hwnleq.targets.settings import Strategy


@dataclass(frozen=True)
class DenseFolding:
    """How one group of a layer shares multipliers. Sizes include padding with zeros."""

    strategy: Strategy
    reuse_factor: int
    n_in: int
    n_out: int
    multipliers: int


@dataclass(frozen=True, eq=False)
class DenseLayer:
    """The live part of one group of a Matrix, and its activation if hls4ml can compute that."""

    matrix: MatrixProduct
    activation: Requantize | None
    rows: Ints
    columns: Ints
    bias: Ints  # of the live columns, with constant inputs folded in

    @classmethod
    def from_matrix(cls, matrix: MatrixProduct, graph: Graph, live: Mask) -> DenseLayer:
        weights, bias = matrix.fold_constants(live)
        rows = np.flatnonzero(weights.any(axis=1))
        columns = np.flatnonzero(live.reshape(matrix.groups, -1).any(axis=0))
        return cls(matrix, _find_fusable_activation(matrix, graph), rows, columns, bias[columns])

    @cached_property
    def weights(self) -> Ints:
        return self.matrix.weights[np.ix_(self.rows, self.columns)]

    @cached_property
    def weight_format(self) -> Format:
        if not isinstance(self.matrix, LoadableMatrix):
            return fit_format(self.weights)
        word, signs = self.matrix.weight_format, np.unique(np.sign(self.weights))
        return fit_format(np.outer([word.low, word.high], signs))

    @cached_property
    def nonzero_count(self) -> int:
        return int(np.count_nonzero(self.weights))

    def split_columns(self, max_weights: int) -> list[DenseLayer]:
        """Split into column ranges, each with the rows that it reads. Empty if all are dead."""
        if not self.columns.size:
            return []
        count = ceil(self.columns.size / max(max_weights // self.rows.size, 1))
        return [
            replace(
                self,
                rows=self.rows[self.weights[:, indices].any(axis=1)],
                columns=self.columns[indices],
                bias=self.bias[indices],
            )
            for indices in np.array_split(np.arange(self.columns.size), count)
        ]

    def pad_constants(self, folding: DenseFolding) -> tuple[Ints, Ints]:
        """The weights and the bias."""
        rows, columns = folding.n_in - len(self.rows), folding.n_out - len(self.columns)
        return np.pad(self.weights, ((0, rows), (0, columns))), np.pad(self.bias, (0, columns))


def fit_format(values: Ints) -> Format:
    """The narrowest format for `values` and for zero, which padding adds."""
    return Format.from_range(values.min(initial=0), values.max(initial=0))


def _find_fusable_activation(matrix: MatrixProduct, graph: Graph) -> Requantize | None:
    """hls4ml rounds and saturates by converting to a type, so the limits must be a word's.

    The vendor's types abort if that drops more bits than there are.
    """
    match graph.consumers[matrix]:
        case [Requantize(low=low, high=high) as consumer] if (
            0 < consumer.shift <= matrix.format.bits
        ):
            word = Format.from_range(low, high)
            return consumer if (word.low, word.high) == (low, high) else None
    return None
