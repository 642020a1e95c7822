"""Liveness analysis: the elements that can affect an output. Pruning leaves many that cannot."""

import numpy as np

from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import Mask, Node


def find_live_elements(graph: Graph) -> dict[Node, Mask]:
    """The elements that are not constant and that an output depends on.

    Any other element may take any value within its bounds without changing a live one.
    """
    live = {node: np.full(node.size, node in graph.outputs.values()) for node in graph.nodes}
    for node in reversed(graph.nodes):
        live[node] &= ~node.is_constant
        for source, mask in zip(node.inputs, node.find_live_inputs(live[node]), strict=True):
            live[source] |= mask
    return live
