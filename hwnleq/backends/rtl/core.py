"""The core module's interface, which the parallel and the folded schedule share."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from hwnleq.backends.rtl.loadable.registers import RegisterMap
from hwnleq.backends.rtl.module import ModuleDefinition, ModuleLibrary
from hwnleq.backends.rtl.signal import Net, Signal
from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import Format, Node


@dataclass(frozen=True)
class Core:
    """The datapath. It never stalls: `out_valid` follows `in_valid` after `latency` cycles."""

    library: ModuleLibrary
    definition: ModuleDefinition
    lanes: int
    ii: int
    latency: int
    steps: Mapping[Node, Counter[str]]  # for one lane, from the non-zero multiplications on
    registers: RegisterMap = field(default_factory=RegisterMap)


def get_port_format(node: Node) -> Format:
    """The format of each element of `node` on a stream port."""
    return getattr(node, "word", node.format)


def list_output_widths(graph: Graph) -> list[int]:
    """The bit width of each output element, in port order."""
    return [get_port_format(node).bits for node in graph.outputs.values() for _ in range(node.size)]


def get_word(net: Net, word: Format, index: int, time: int = 0) -> Signal:
    """The word at `index` in a packed vector of words."""
    return Signal(word.low, word.high, time, net, index * word.bits)


def describe_node(node: Node) -> str:
    sources = ", ".join(f"{source.name} ({source.format})" for source in dict.fromkeys(node.inputs))
    return f"{type(node).__name__} {node.name} ({node.format}) of {sources}."
