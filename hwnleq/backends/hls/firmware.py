"""The ports, hls4ml layers and constant arrays of a scheduled graph, for the C++ templates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hwnleq.backends.hls.convert import ConstantArray, Hls4mlLayer, convert_dense_layer
from hwnleq.backends.hls.dense import fit_format
from hwnleq.backends.hls.loadable import CoefficientPort, build_coefficient_ports
from hwnleq.backends.hls.ports import StreamPort, build_input_ports, build_output_ports
from hwnleq.backends.hls.schedule import HlsSchedule
from hwnleq.ir.loadable import Parameter, compute_design_id
from hwnleq.ir.ops import Format, Ints, MatrixProduct, Node, Table, Threshold


@dataclass(frozen=True, eq=False)
class Firmware:
    schedule: HlsSchedule

    @cached_property
    def layers_by_node(self) -> dict[Node, list[Hls4mlLayer]]:
        schedule, layers = self.schedule, dict[Node, list[Hls4mlLayer]]()
        for node, parts in schedule.layer_parts.items():
            layers[node] = []
            for index, part in enumerate(parts):
                symbol = schedule.symbols[node] + (f"_part{index}" if len(parts) > 1 else "")
                folding = schedule.choose_folding(part)
                backend = schedule.target.hls_backend
                layers[node].append(convert_dense_layer(part, folding, symbol, backend))
        return layers

    @property
    def hls4ml_layers(self) -> list[Hls4mlLayer]:
        return [layer for layers in self.layers_by_node.values() for layer in layers]

    @cached_property
    def constants(self) -> list[ConstantArray]:
        arrays = [constants for layer in self.hls4ml_layers for constants in layer.constants]
        for node, symbol in self.schedule.symbols.items():
            if isinstance(node, Table | Threshold):
                values = (
                    node.values if isinstance(node, Table) else self.get_threshold_rows(node)[0]
                )
                type_name = format_integer_type(fit_format(values))
                arrays.append(ConstantArray(f"{symbol}_table", type_name, values.ravel()))
            elif isinstance(node, Parameter):
                values, type_name = node.coefficients.reset_values, format_integer_type(node.format)
                arrays.append(ConstantArray(f"{symbol}_values", type_name, values))
        return arrays

    @cached_property
    def input_ports(self) -> list[StreamPort]:
        return build_input_ports(self.schedule)

    @cached_property
    def output_ports(self) -> list[StreamPort]:
        return build_output_ports(self.schedule)

    @cached_property
    def coefficient_ports(self) -> dict[Node, CoefficientPort]:
        return build_coefficient_ports(self.schedule)

    @cached_property
    def design_id(self) -> int:
        return compute_design_id(self.schedule.graph, "hls", self.schedule.target.lanes)

    def get_results(self, node: Node) -> list[Node]:
        """The nodes that the C++ function of `node` computes."""
        dense = self.schedule.dense_layers.get(node)
        return [node, dense.activation] if dense and dense.activation else [node]

    def get_arguments(self, node: Node) -> list[Node]:
        return [*dict.fromkeys(node.inputs), *self.get_results(node)]

    def get_removed_indices(self, matrix: MatrixProduct) -> Ints:
        """The elements that hls4ml does not compute."""
        columns = np.arange(matrix.size) % matrix.weights.shape[1]
        return np.flatnonzero(~np.isin(columns, self.schedule.dense_layers[matrix].columns))

    def get_fill_values(self, matrix: MatrixProduct, result: Node) -> Ints:
        """A value in range for each removed element, which for a constant is its value."""
        return np.clip(0, *result.bounds)[self.get_removed_indices(matrix)]

    @staticmethod
    def get_threshold_rows(node: Threshold) -> tuple[Ints, Ints]:
        """The distinct rows of thresholds, and each element's row."""
        word = node.inputs[0].format
        reachable = np.clip(node.table, word.low, word.high + 1)
        rows, row_indices = np.unique(reachable, axis=0, return_inverse=True)
        return rows, row_indices.ravel()[node.row_index]


def format_integer_type(word: Format) -> str:
    """The ap type of a stored constant or a coefficient."""
    return f"ap_{'' if word.signed else 'u'}int<{word.bits}>"


def format_signal_type(word: Format) -> str:
    """The ap type that holds the integer code of `word`."""
    return f"ap_{Format(word.bits, word.signed)}"
