"""The logic depth: carry chains and multipliers in series between two registers of a netlist."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from hwnleq.errors import CheckError

Netlist = dict[str, Any]  # as Yosys' write_json gives it
Cell = dict[str, Any]
Pin = tuple[str, int]  # a port and one of its bits
START, END = ("from a register", 0), ("to a register", 0)
Arcs = dict[tuple[Pin, Pin], int]  # the most chains and multipliers from one pin to another

_CLOCKED = re.compile(r"FD.*|SRL.*|RAMB.*|URAM.*")


@dataclass(frozen=True)
class CriticalStage:
    """The deepest stage: its count, and the module that holds its whole path."""

    depth: int
    module: str


def is_primitive(netlist: Netlist, name: str) -> bool:
    module = netlist["modules"].get(name)
    return module is None or "blackbox" in module["attributes"]


def find_deepest_stage(netlist: Netlist, top: str) -> CriticalStage:
    """The ports of `top` count as registers. Each module is traced once."""
    stages: list[CriticalStage] = []

    @cache
    def trace_module(name: str) -> Arcs:
        module = netlist["modules"][name]
        carries = {
            cell["connections"]["CO"][-1]
            for cell in module["cells"].values()
            if cell["type"].startswith("CARRY") and "CO" in cell["connections"]
        }
        before: dict[object, list[tuple[object, int]]] = defaultdict(list)
        for cell in module["cells"].values():
            cell_type, nets = cell["type"], dict(_iterate_pins(cell["connections"]))
            arcs = (
                _get_primitive_arcs(cell, carries)
                if is_primitive(netlist, cell_type)
                else trace_module(cell_type)
            )
            for (source, sink), depth in arcs.items():
                before[nets.get(sink, sink)].append((nets.get(source, source), depth))
        arcs = _compute_longest_paths(name, module["ports"], before)
        stages.append(CriticalStage(max(arcs.values(), default=0), name))
        return arcs

    trace_module(top)
    return max(stages, key=lambda stage: stage.depth)


def _compute_longest_paths(
    name: str, ports: Mapping[str, Any], predecessors: dict[object, list[tuple[object, int]]]
) -> Arcs:
    """From the arcs between a module's nets to those between its own pins."""
    depths: dict[object, dict[Pin, int]] = defaultdict(dict, {START: {START: 0}})
    ends: list[tuple[Pin, object]] = [(END, END)]
    for pin, net in _iterate_pins({port: ports[port]["bits"] for port in ports}):
        if ports[pin[0]]["direction"] == "input":
            depths[net][pin] = 0
        else:
            ends.append((pin, net))
    order = TopologicalSorter(
        {net: [source for source, _ in arcs] for net, arcs in predecessors.items()}
    )
    try:
        order_of_nets = list(order.static_order())
    except CycleError:
        raise CheckError(f"Module {name} has a loop without a register. Undo the edit.") from None
    for sink in order_of_nets:
        sink_depths = depths[sink]
        for source, depth in predecessors.get(sink, ()):
            for pin, source_depth in depths[source].items():
                sink_depths[pin] = max(sink_depths.get(pin, 0), source_depth + depth)
    return {(start, end): depth for end, net in ends for start, depth in depths[net].items()}


def _iterate_pins(connections: Mapping[str, list[int | str]]) -> Iterator[tuple[Pin, int]]:
    """Constants, which Yosys writes as text, are on no path."""
    for port, nets in connections.items():
        yield from (((port, k), net) for k, net in enumerate(nets) if isinstance(net, int))


def _get_primitive_arcs(cell: Cell, carries: set[int]) -> Arcs:
    cell_type, directions = cell["type"], cell["port_directions"]
    pins = dict(_iterate_pins(cell["connections"]))
    inputs = [pin for pin in pins if directions[pin[0]] == "input"]
    outputs = [pin for pin in pins if directions[pin[0]] == "output"]
    registered = {(pin, END): 0 for pin in inputs} | {(START, pin): 0 for pin in outputs}
    if _CLOCKED.fullmatch(cell_type):
        return registered
    if cell_type.startswith("RAM"):  # in LUTs, which read without a clock
        addresses = [pin for pin in inputs if re.match("A|DPRA", pin[0])]
        return registered | {(pin, out): 0 for pin in addresses for out in outputs}
    if cell_type.startswith("DSP"):
        registers = {
            key for key, bits in cell["parameters"].items() if key.endswith("REG") and "1" in bits
        }
        direct = [pin for pin in inputs if pin[0] in "ABCD" and f"{pin[0]}REG" not in registers]
        if registers & {"MREG", "PREG"}:
            return registered | {(pin, END): 1 for pin in direct}
        return registered | {(pin, out): 1 for pin in [START, *direct] for out in outputs}
    chain = int(cell_type.startswith("CARRY"))
    continues = {pin for pin in inputs if pin[0] == "CI" and pins[pin] in carries}
    return {(pin, out): chain - (pin in continues) for pin in inputs for out in outputs}
