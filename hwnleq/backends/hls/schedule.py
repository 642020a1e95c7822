"""The initiation interval, each layer's strategy and reuse factor, and the dataflow stages."""

import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil

from hwnleq.backends.hls.dense import DenseFolding, DenseLayer
from hwnleq.backends.hls.reuse import (
    choose_resource_folding,
    create_latency_folding,
    match_layers,
    pad_resource_folding,
)
from hwnleq.backends.protocol import is_folded
from hwnleq.errors import InputError
from hwnleq.ir.graph import Graph
from hwnleq.ir.liveness import find_live_elements
from hwnleq.ir.loadable import Parameter
from hwnleq.ir.ops import Mask, MatrixProduct, Node, Product, Select, Table, Threshold, Window
from hwnleq.targets.settings import Strategy
from hwnleq.targets.target import Target

# Vivado HLS refuses to unroll a longer loop, and Vitis HLS takes hours.
MAX_UNROLLED = 4096
MAX_NAME_LENGTH = 48


@dataclass(frozen=True)
class DataflowStage:
    """One task of a linear pipeline: it reads only from the stage before it."""

    nodes: list[Node]
    inputs: list[Node]
    outputs: list[Node]


@dataclass(frozen=True, eq=False)
class HlsSchedule:
    """One pipelined function, or for large folded layers a DATAFLOW region of loops."""

    graph: Graph
    target: Target

    @cached_property
    def symbols(self) -> dict[Node, str]:
        """C++ names. The index keeps each name, and those derived from it, unique."""
        return {
            node: f"l{k}_{make_identifier(node.name)}" for k, node in enumerate(self.graph.nodes)
        }

    @cached_property
    def live_elements(self) -> dict[Node, Mask]:
        return find_live_elements(self.graph)

    @cached_property
    def dense_layers(self) -> dict[Node, DenseLayer]:
        live = self.live_elements
        matrices = (node for node in self.graph.nodes if isinstance(node, MatrixProduct))
        return {node: DenseLayer.from_matrix(node, self.graph, live[node]) for node in matrices}

    @cached_property
    def layer_parts(self) -> dict[Node, list[DenseLayer]]:
        """The hls4ml layers of each Matrix: several where one would be too large to unroll."""
        return {
            node: dense.split_columns(
                dense.weights.size if self.strategies[node] == "Resource" else MAX_UNROLLED
            )
            for node, dense in self.dense_layers.items()
        }

    @cached_property
    def strategies(self) -> dict[Node, Strategy]:
        chosen = match_layers(self.target.strategies, self.dense_layers, "hardware.strategy")
        if self.target.lanes > 1 and "Resource" in chosen.values():
            raise InputError(
                f'hardware.strategy = "Resource" needs one lane, not {self.target.lanes}. '
                'Set hardware.lanes = 1, or use "Latency".'
            )
        default: Strategy = "Resource" if self._has_large_folded_layer else "Latency"
        return {node: chosen.get(node, default) for node in self.dense_layers}

    @cached_property
    def chosen_reuse_factors(self) -> dict[Node, int]:
        """Those that the user set, each limited to the layer's weight count."""
        chosen = match_layers(self.target.reuse_factors, self.dense_layers, "hardware.reuse_factor")
        return {
            node: min(factor, max(self.dense_layers[node].weights.size, 1))
            for node, factor in chosen.items()
        }

    @cached_property
    def fused_activations(self) -> set[Node]:
        """The nodes that hls4ml computes along with a Matrix."""
        return {dense.activation for dense in self.dense_layers.values() if dense.activation}

    @property
    def multiplier_budget(self) -> int:
        return min(self.target.multipliers, self.target.part.dsp)

    @cached_property
    def is_folded(self) -> bool:
        return is_folded(self.graph, self.target)

    @cached_property
    def max_layer_size(self) -> int:
        """In products or elements."""
        products = (
            dense.weights.size * dense.matrix.groups for dense in self.dense_layers.values()
        )
        return max([*products, *(node.size for node in self.graph.nodes)])

    @property
    def _has_large_folded_layer(self) -> bool:
        return self.is_folded and self.max_layer_size > MAX_UNROLLED

    @cached_property
    def is_dataflow(self) -> bool:
        """A Resource layer is a loop, which a pipelined caller would unroll."""
        return self._has_large_folded_layer or "Resource" in self.strategies.values()

    @cached_property
    def _automatic_interval(self) -> int:
        """The shortest within the multiplier budget, or else with the fewest multipliers."""
        shortest = max(map(self._count_turns, self.dense_layers.values()), default=1)
        if not self.is_folded:
            return shortest

        def count_required(interval: int) -> int:
            fold_layer = partial(self._fold_to_interval, interval=interval)
            return sum(self._count_multipliers(n, interval, fold_layer) for n in self.graph.nodes)

        intervals = range(shortest, self.max_layer_size + 1)
        allowed = max(self.multiplier_budget, count_required(self.max_layer_size))
        return intervals[bisect_left(intervals, True, key=lambda n: count_required(n) <= allowed)]

    @cached_property
    def initiation_interval(self) -> int:
        """That of the slowest layer. A chosen reuse factor changes no other dense layer."""
        cycles = (
            factor * self._count_turns(self.dense_layers[node])
            for node, factor in self.chosen_reuse_factors.items()
        )
        return max([self._automatic_interval, *cycles])

    def get_layer_interval(self, node: Node) -> int:
        """The II of the C++ function of `node` within a pipeline."""
        if node not in self.dense_layers:
            return self.initiation_interval
        return self.chosen_reuse_factors.get(node, self._automatic_interval)

    def _count_turns(self, dense: DenseLayer) -> int:
        """How often one instance of `dense` runs per call."""
        return dense.matrix.groups if self.is_dataflow else 1

    def is_sequential(self, node: Node) -> bool:
        """Whether `node` runs as a pipelined loop instead of being fully unrolled."""
        return self.is_dataflow and isinstance(node, Product | Table | Threshold)

    def get_unroll_factor(self, node: Node, interval: int) -> int:
        return ceil(node.size * self.target.lanes / interval)

    def count_instances(self, dense: DenseLayer) -> int:
        """In a dataflow, the groups are time-multiplexed on one instance and one ROM."""
        return 1 if self.is_dataflow else dense.matrix.groups * self.target.lanes

    def choose_folding(self, part: DenseLayer) -> DenseFolding:
        if (factor := self.chosen_reuse_factors.get(part.matrix)) is None:
            return self._fold_to_interval(part, self._automatic_interval)
        if self.strategies[part.matrix] == "Resource":
            return pad_resource_folding(len(part.rows), len(part.columns), factor)
        return create_latency_folding(part, factor)

    def _fold_to_interval(self, part: DenseLayer, interval: int) -> DenseFolding:
        cycles = interval // self._count_turns(part)
        if self.strategies[part.matrix] == "Resource":
            return choose_resource_folding(len(part.rows), len(part.columns), cycles)
        return create_latency_folding(part, cycles)

    def count_multipliers(self, node: Node) -> int:
        return self._count_multipliers(node, self.initiation_interval, self.choose_folding)

    def _count_multipliers(
        self, node: Node, interval: int, fold_layer: Callable[[DenseLayer], DenseFolding]
    ) -> int:
        if isinstance(node, Product):
            if self.is_dataflow or interval > 1:
                return self.get_unroll_factor(node, interval)
            # The HLS tool removes the unrolled products that pruning has left without a reader.
            return int(self.live_elements[node].sum()) * self.target.lanes
        parts = self.layer_parts.get(node, [])
        return sum(fold_layer(part).multipliers * self.count_instances(part) for part in parts)

    @cached_property
    def dataflow_stages(self) -> list[DataflowStage]:
        """Each folded node starts a stage; nodes at the same depth share one and run at once."""
        nodes, readers = self.graph.nodes, self.graph.consumers
        level: dict[Node, int] = {}
        for node in nodes:
            starts = self.is_dataflow and (node in self.dense_layers or self.is_sequential(node))
            level[node] = max((level[source] for source in node.inputs), default=0) + starts
        last = max(level.values())
        last_read: dict[Node, int] = {}
        for node in reversed(nodes):
            uses = [level[reader] for reader in readers[node]]
            uses += [last] * (node in self.graph.outputs.values())
            last_read[node] = max(uses)
            # Wiring moves to its first consumer's stage, so that fewer values cross stages.
            if isinstance(node, Window | Select | Parameter):
                level[node] = min(uses)

        def list_live_nodes(stage: int) -> list[Node]:
            return [node for node in nodes if level[node] <= stage < last_read[node]]

        return [
            DataflowStage(
                [node for node in nodes if level[node] == k],
                list_live_nodes(k - 1),
                list_live_nodes(k),
            )
            for k in range(last + 1)
        ]


def make_identifier(text: str) -> str:
    words = "_".join(re.findall("[A-Za-z0-9]+", text))
    return words[:MAX_NAME_LENGTH].rstrip("_") or "unnamed"
