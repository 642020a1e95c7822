"""A frozen dataflow graph at symbol rate."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter

from hwnleq.ir.ops import Input, Node
from hwnleq.signals.signature import EqualizerSignature


@dataclass(frozen=True, eq=False)
class Graph:
    """Each symbol takes one input vector and yields one vector per output."""

    outputs: Mapping[str, Node]  # for an equalizer, keyed by OutputRole
    name: str = "model"  # may be a user's text
    signature: EqualizerSignature | None = None  # None for a model that hwnleq did not export

    @property
    def channels(self) -> int:
        return self.signature.signal.channel_count if self.signature else 1

    @property
    def delay_symbols(self) -> int:
        return self.signature.delay_symbols if self.signature else 0

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every node that an output depends on, in topological order."""
        predecessors: dict[Node, tuple[Node, ...]] = {}
        pending = list(self.outputs.values())
        while pending:
            node = pending.pop()
            if node not in predecessors:
                predecessors[node] = node.inputs
                pending.extend(node.inputs)
        return tuple(TopologicalSorter(predecessors).static_order())

    @cached_property
    def input(self) -> Input:
        (input_node,) = (node for node in self.nodes if isinstance(node, Input))
        return input_node

    @cached_property
    def consumers(self) -> dict[Node, list[Node]]:
        consumers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in dict.fromkeys(node.inputs):
                consumers[source].append(node)
        return consumers

    @cached_property
    def memory_symbols(self) -> int:
        """The number of past input symbols that an output depends on."""
        memory: dict[Node, int] = {}
        for node in self.nodes:
            memory[node] = node.get_memory() + max(map(memory.__getitem__, node.inputs), default=0)
        return max(memory.values())
