"""The bus and time slot of each element of a folded design.

A bus carries one element per clock cycle. The time of its signal is the cycle of slot 0, relative
to the cycle in which the symbol was accepted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hwnleq.backends.rtl.folded.timer import SlotTimer
from hwnleq.backends.rtl.loadable.registers import RegisterMap, add_load_ports
from hwnleq.backends.rtl.memory import ROM_LATENCY
from hwnleq.backends.rtl.module import Module, ModuleLibrary
from hwnleq.backends.rtl.signal import Signal, get_latest_time
from hwnleq.backends.rtl.wiring import CONSTANT, Taps, Wiring
from hwnleq.ir.loadable import list_coefficients
from hwnleq.ir.ops import Ints, Node

IDLE = -2  # the source of an unused slot
EMPTY = -1  # in a layout, [units, slots] of element numbers: a slot without an element
MIN_BUS_TIME = ROM_LATENCY + 2  # the latency of a bus's control: a timer, a ROM and a register


@dataclass(frozen=True)
class Bus:
    signal: Signal
    slots: int


class BusSchedule:
    """The core module under construction, and the buses assigned so far."""

    def __init__(self, wiring: Wiring, library: ModuleLibrary, ii: int) -> None:
        self.wiring, self.ii = wiring, ii
        self.core = Module(library)
        self.reset = self.core.declare_signal("input", "aresetn", Signal(0, 1))
        self.buses: list[Bus] = []
        self._pulses = {0: self.core.declare_signal("input", "in_valid", Signal(0, 1))}
        self._locations: dict[int, Ints] = {}  # by node: the bus and the slot of each element
        self.registers = RegisterMap()
        self.load_ports = add_load_ports(self.core) if list_coefficients(wiring.graph) else {}

    def has_buses(self, node: Node) -> bool:
        return self.wiring.graph.nodes.index(node) in self._locations

    def get_start_pulse(self, time: int) -> Signal:
        """`in_valid`, `time` cycles later."""
        while time not in self._pulses:
            known = max(earlier for earlier in self._pulses if earlier < time)
            wait = SlotTimer(self.core, self.reset, self._pulses[known], min(time - known, self.ii))
            self._pulses[wait.end_pulse.time] = wait.end_pulse
        return self._pulses[time]

    def get_bus_taps(self, node: Node) -> Taps:
        """The node's taps with a bus as the source and a slot as the element. Dead ones are 0."""
        taps = self.wiring.taps[node]
        constants = taps.element * (taps.source == CONSTANT)
        locations = np.array([np.full(node.size, CONSTANT), constants])
        for index in set(taps.source.tolist()) & self._locations.keys():
            is_selected = taps.source == index
            locations[:, is_selected] = self._locations[index][:, taps.element[is_selected]]
        return Taps(locations[0], locations[1], taps.age)

    def assign_buses(self, node: Node, layout: Ints, signals: Sequence[Signal]) -> None:
        """Record that signals[unit] carries element layout[unit, slot] of `node` in that slot."""
        locations = np.tile([[CONSTANT], [0]], node.size)
        for elements, signal in zip(layout, signals, strict=True):
            (slots,) = np.nonzero(elements != EMPTY)
            if signal.is_constant:
                locations[1, elements[slots]] = signal.low
            else:
                locations[:, elements[slots]] = np.broadcast_arrays(len(self.buses), slots)
                self.buses.append(Bus(signal, len(elements)))
        self._locations[self.wiring.graph.nodes.index(node)] = locations


def get_arrival_time(signals: Sequence[Signal]) -> int:
    return max(get_latest_time(signals), MIN_BUS_TIME)


def arrange_taps(taps: Taps, layout: Ints) -> Taps:
    """taps[layout], idle where the layout is empty."""
    return replace(taps[layout], source=np.where(layout == EMPTY, IDLE, taps.source[layout]))


def concatenate_taps(parts: Sequence[Taps]) -> Taps:
    return Taps(*np.concatenate([[part.source, part.element, part.age] for part in parts], axis=1))


def pad_rows(rows: Sequence[Ints]) -> Ints:
    """A layout from ragged `rows`, padded with EMPTY."""
    layout = np.full((len(rows), max(map(len, rows))), EMPTY)
    for target, row in zip(layout, rows, strict=True):
        target[: len(row)] = row
    return layout
