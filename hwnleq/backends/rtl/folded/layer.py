"""The module of one folded layer: its ports, its timers and its unit instances."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from hwnleq.backends.rtl.folded.streams import BusSchedule, get_arrival_time
from hwnleq.backends.rtl.folded.timer import SlotTimer, build_control_rom
from hwnleq.backends.rtl.memory import ROM_LATENCY
from hwnleq.backends.rtl.module import Module
from hwnleq.backends.rtl.signal import Signal, make_constant
from hwnleq.ir.ops import Ints

UnitInputs = Mapping[str, Sequence[Signal]]  # of one copy, by the name of their ports
UnitBuilder = Callable[[Module, UnitInputs], Sequence[Signal]]

# Yosys maps a module once for all its copies, but its time also grows with the number of modules.
MIN_SUBMODULE_INSTANCES = 3


class FoldedLayer:
    """A submodule of the core, with an input port for each signal that it imports."""

    def __init__(self, schedule: BusSchedule, name: str) -> None:
        self.schedule, self.name = schedule, name
        self.module = Module(schedule.core.library)
        self.local_buses: set[Signal] = set()  # buses internal to the module
        self._ports: dict[Signal, Signal] = {}
        self._timers: dict[tuple[int, int], SlotTimer] = {}

    def import_signal(self, outer: Signal, stem: str) -> Signal:
        if outer not in self.local_buses and outer not in self._ports:
            self._ports[outer] = self.module.declare_signal("input", stem, outer)
        return self._ports.get(outer, outer)

    def get_timer(self, time: int, slots: int) -> SlotTimer:
        """A timer that is in slot 0 at `time`."""
        if (time, slots) not in self._timers:
            reset = self.import_signal(self.schedule.reset, "aresetn")
            start = self.import_signal(self.schedule.get_start_pulse(time - 1), "start")
            self._timers[time, slots] = SlotTimer(self.module, reset, start, slots)
        return self._timers[time, slots]

    def get_rom_timer(self, operands: Sequence[Signal], slots: int) -> SlotTimer:
        """The timer whose ROM outputs are aligned with `operands`."""
        return self.get_timer(get_arrival_time(operands) - ROM_LATENCY, slots)

    def read_constants(self, operands: Sequence[Signal], *tables: Ints) -> list[list[Signal]]:
        """Each row of `tables`, [rows, slots], aligned with `operands`."""
        varies = any(np.ptp(table, axis=1).any() for table in tables)
        slot = self.get_rom_timer(operands, tables[0].shape[1]).slot if varies else make_constant(0)
        return build_control_rom(self.module, slot, *tables)

    def replicate_unit(
        self, description: str, inputs: Sequence[UnitInputs], build: UnitBuilder, kind: str = "unit"
    ) -> list[Signal]:
        """The results of one unit per entry of `inputs`. Identical units share a module."""
        shapes = [_get_unit_key(each) for each in inputs]
        counts, results = Counter(shapes), list[Signal]()
        for each, shape in zip(inputs, shapes, strict=True):
            if counts[shape] < MIN_SUBMODULE_INSTANCES:
                results += build(self.module, each)
            else:
                results += self._instantiate_unit(kind, description, each, build)
        return results

    def _instantiate_unit(
        self, kind: str, description: str, inputs: UnitInputs, build: UnitBuilder
    ) -> list[Signal]:
        names = {signal: name for name, signals in inputs.items() for signal in signals}

        def build_body(module: Module, ports: list[Signal]) -> Sequence[Signal]:
            inner = dict(zip(names, ports, strict=True))
            return build(module, {name: [inner[x] for x in each] for name, each in inputs.items()})

        comment = f"A {kind} of {self.name} and of identical layers. It {description}."
        stem = f"{self.name}_{kind}"
        return self.module.call_submodule(stem, comment, list(names), build_body, ports=names)

    def add_to_core(
        self, comment: str, results: Sequence[Signal], owner: str | None
    ) -> list[Signal]:
        """Instantiate the module in the core, and return its outputs, aligned to one cycle."""
        core, outer = self.schedule.core, {}
        results = [self.module.delay_to(result, get_arrival_time(results)) for result in results]
        connections = {port.net.name: f"{x}" for x, port in self._ports.items() if port.net}
        for result in dict.fromkeys(results):
            outer[result] = wire = core.declare_signal("wire", f"{self.name}_bus", result)
            if not result.is_constant:
                assert wire.net is not None
                port = self.module.add_output("y", result.format_bits(), result.bits, result.signed)
                connections[port] = wire.net.name
        if connections:
            definition = core.library.add_module(self.name, comment, self.module)
            core.add_instance(definition, connections, owner)
        return [outer[result] for result in results]


def _get_unit_key(inputs: UnitInputs) -> Hashable:
    """What determines a unit's Verilog: input ranges, times and aliasing."""
    first: dict[Signal, int] = {}
    return tuple(
        (name, x.low, x.high, x.time, first.setdefault(x, len(first)))
        for name, signals in inputs.items()
        for x in signals
    )
