"""The source of each element, after resolving selections, windows and constants."""

from dataclasses import dataclass

import numpy as np

from hwnleq.ir import ops
from hwnleq.ir.counts import count_multiplications
from hwnleq.ir.graph import Graph
from hwnleq.ir.liveness import find_live_elements
from hwnleq.ir.ops import Ints, Node

CONSTANT = -1


@dataclass(frozen=True)
class Taps:
    """The source of each element of a vector. It is zero for the first `age` symbols."""

    source: Ints  # the index of the source node in the graph, or CONSTANT
    element: Ints  # of that node, or the constant itself
    age: Ints  # in symbols

    def __getitem__(self, index: Ints | slice | int) -> Taps:
        return Taps(self.source[index], self.element[index], self.age[index])


class Wiring:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.taps: dict[Node, Taps] = {}
        for index, node in enumerate(graph.nodes):
            self.taps[node] = self._resolve_taps(index, node)
        self.live_masks = find_live_elements(graph)
        self._counts = count_multiplications(graph).nodes

    @property
    def compute_nodes(self) -> list[Node]:
        return [node for node in self.graph.nodes if not is_wiring(node)]

    def get_live_elements(self, node: Node) -> Ints:
        """The elements that an output depends on and that are not constant."""
        return np.flatnonzero(self.live_masks[node])

    def count_multiplications(self, node: Node) -> tuple[int, int]:
        """Multiplications per symbol: dense, and without zero weights and dead units."""
        count = self._counts.get(node.name)
        return (count.dense, count.performed) if count else (0, 0)

    def _resolve_taps(self, index: int, node: Node) -> Taps:
        sources = [self.taps[source] for source in node.inputs]
        table = np.array(np.broadcast_arrays(index, np.arange(node.size), 0))
        if is_wiring(node):
            table = np.hstack([[taps.source, taps.element, taps.age] for taps in sources])
        if isinstance(node, ops.Select):
            table = table[:, node.index]
        elif isinstance(node, ops.Window):
            table = np.tile(table, node.taps)
            table[2] += np.arange(node.taps).repeat(node.inputs[0].size)
        low, high = node.bounds
        return Taps(*np.where(low == high, [np.full_like(low, CONSTANT), low, 0 * low], table))


def is_wiring(node: Node) -> bool:
    return isinstance(node, ops.Select | ops.Window)
