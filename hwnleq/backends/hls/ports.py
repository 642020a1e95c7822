"""The AXI4-Stream ports of the top function."""

from dataclasses import dataclass
from math import ceil

from hwnleq.backends.hls.schedule import HlsSchedule, make_identifier
from hwnleq.backends.protocol import compute_tdata_bits
from hwnleq.ir.ops import Format, Node

MAX_PORT_BITS = 4096  # the widest stream that Vitis HLS accepts


@dataclass(frozen=True)
class StreamPort:
    """A stream with `count` of a node's values, from `first` on, counted through all lanes."""

    name: str
    node: Node
    word: Format
    first: int
    count: int

    @property
    def bits(self) -> int:
        """The width of TDATA."""
        return compute_tdata_bits(self.count * self.word.bits)


def build_input_ports(schedule: HlsSchedule) -> list[StreamPort]:
    return _build_ports("in0", schedule.graph.input, schedule.target.lanes)


def build_output_ports(schedule: HlsSchedule) -> list[StreamPort]:
    return [
        port
        for k, (name, node) in enumerate(schedule.graph.outputs.items())
        for port in _build_ports(f"out{k}_{make_identifier(name)}", node, schedule.target.lanes)
    ]


def _build_ports(name: str, node: Node, lanes: int) -> list[StreamPort]:
    word = Format(compute_tdata_bits(node.format.bits), node.format.signed)
    total = node.size * lanes
    parts = ceil(total * word.bits / MAX_PORT_BITS)
    count = ceil(total / parts)
    return [
        StreamPort(
            f"{name}_{k}" if parts > 1 else name, node, word, first, min(count, total - first)
        )
        for k, first in enumerate(range(0, total, count))
    ]
