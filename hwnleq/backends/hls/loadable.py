"""The AXI4-Lite ports of a project with loadable coefficients."""

from dataclasses import dataclass

from hwnleq.backends.hls.schedule import HlsSchedule
from hwnleq.ir.loadable import Coefficients, LoadableNode
from hwnleq.ir.ops import Node


@dataclass(frozen=True)
class CoefficientPort:
    """An array that the host writes, and that one node copies when a load is requested."""

    name: str
    coefficients: Coefficients


def build_coefficient_ports(schedule: HlsSchedule) -> dict[Node, CoefficientPort]:
    """Each node has its own, because a dataflow region allows only one reader of an array."""
    return {
        node: CoefficientPort(f"{symbol}_next_values", node.coefficients)
        for node, symbol in schedule.symbols.items()
        if isinstance(node, LoadableNode)
    }
