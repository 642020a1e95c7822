"""Real multiplications per symbol.

Each use of a weight counts as one, as does each product of two signals and each gain of an Add
that is not a power of two. A complex product is four. Pre-added symmetric taps count once. A back
end reports its further savings (powers of two, three-multiplier complex products, shift-and-add)
itself, so `total` is an upper bound.
"""

from dataclasses import dataclass

from hwnleq.ir.graph import Graph
from hwnleq.ir.liveness import find_live_elements
from hwnleq.ir.ops import NodeCount


@dataclass(frozen=True)
class MultiplicationCounts:
    """The totals are per symbol of one channel, rounded up."""

    nodes: dict[str, NodeCount]  # only the nodes that multiply
    paper: int  # dense, without the front end
    nonzero: int  # the same without zero weights
    front_end: int
    total: int  # all performed multiplications, including the front end


def count_multiplications(graph: Graph) -> MultiplicationCounts:
    live = find_live_elements(graph)
    counts = {node: node.count_multiplications(live[node]) for node in graph.nodes}
    network = [count for node, count in counts.items() if not node.front_end]
    front_end = [count for node, count in counts.items() if node.front_end]

    def sum_per_channel(values: list[int]) -> int:
        return -(-sum(values) // graph.channels)

    return MultiplicationCounts(
        nodes={node.name: count for node, count in counts.items() if count.dense},
        paper=sum_per_channel([count.dense for count in network]),
        nonzero=sum_per_channel([count.nonzero for count in network]),
        front_end=sum_per_channel([count.performed for count in front_end]),
        total=sum_per_channel([count.performed for count in counts.values()]),
    )
