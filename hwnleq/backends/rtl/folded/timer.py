"""The control logic of a folded design: pulse-started counters that address ROMs."""

from dataclasses import replace

import numpy as np

from hwnleq.backends.rtl.memory import ROM_LATENCY, build_rom, get_column_range
from hwnleq.backends.rtl.module import Module
from hwnleq.backends.rtl.signal import Signal, make_constant
from hwnleq.ir.ops import Ints


class SlotTimer:
    """Counts `slots` cycles after each start pulse. Pulses come at least that far apart."""

    def __init__(self, module: Module, reset: Signal, start: Signal, slots: int) -> None:
        self.module, self.reset, self.slots, self.time = module, reset, slots, start.time + 1
        self.running = self.last = module.declare_signal("reg", "running", Signal(0, 1, self.time))
        self.slot = make_constant(0)
        self._counts: dict[tuple[int, bool], Signal] = {}
        if slots == 1:
            self._drive_counter(self.running, f"{reset} && {start}", lut=1)
            return
        self.last = module.declare_signal("reg", "last", self.running)
        self.slot = slot = module.declare_signal("reg", "slot", Signal(0, slots - 1, self.time))
        is_penultimate = f"{self.running} && {_format_equals(slot, slots - 2)}"
        is_running = f"{start} || {self.continue_condition}"
        self._drive_counter(self.running, f"{reset} && ({is_running})", lut=1)
        self._drive_counter(self.last, f"{reset} && {is_penultimate}", lut=2 + slot.bits // 6)
        self._drive_counter(slot, _format_increment(slot, self.continue_condition), lut=2)

    @property
    def continue_condition(self) -> str:
        return f"{self.running} && !{self.last}"

    @property
    def end_pulse(self) -> Signal:
        """The start pulse, `slots` cycles later."""
        return replace(self.last, time=self.time + self.slots - 1)

    def build_phase_counter(self, period: int) -> Signal:
        """The slot modulo `period`, which divides the number of slots."""
        if period in (1, self.slots):
            return self.slot if period > 1 else make_constant(0)
        phase = self.module.declare_signal("reg", "phase", Signal(0, period - 1, self.time))
        condition = f"{self.running} && !({_format_equals(phase, period - 1)})"
        self._drive_counter(phase, _format_increment(phase, condition), lut=3)
        return phase

    def get_symbol_counter(self, bits: int, *, remember_wrap: bool = False) -> Signal:
        """The symbol count since reset modulo 2**bits, optionally with a sticky overflow bit."""
        if not bits + remember_wrap:
            return make_constant(0)
        if (bits, remember_wrap) not in self._counts:
            word = Signal(0, (1 << bits + remember_wrap) - 1, self.time)
            count = self.module.declare_signal("reg", "symbols", word)
            increment = f"{count} + {count.bits}'d1"
            if remember_wrap:
                increment = f"({increment}) | ({count} & {count.bits}'d{1 << bits})"
            next_count = f"{self.last} ? {increment} : {count}"
            self._drive_counter(count, f"!{self.reset} ? {count.bits}'d0 : {next_count}", lut=2)
            self._counts[bits, remember_wrap] = count
        return self._counts[bits, remember_wrap]

    def _drive_counter(self, register: Signal, text: str, lut: int) -> None:
        """Each register of a timer is a counter, or a one-bit flag that needs no carry chain."""
        drive_register(self.module, register, text, lut, is_adder=True)


def drive_register(
    module: Module, register: Signal, text: str, lut: int, *, is_adder: bool = False
) -> None:
    """Assign a declared register its next value, which may depend on its current value."""
    assert register.net is not None
    module.add_clocked(register.time, f"{register.net.name} <= {text};")
    carry = module.library.count_carry_blocks(register.bits) if is_adder else 0
    module.add_cost(ff=register.bits, lut=lut, carry=carry)


def _format_equals(counter: Signal, value: int) -> str:
    return f"{counter} == {counter.bits}'d{value}"


def _format_increment(counter: Signal, condition: str) -> str:
    return f"{condition} ? {counter} + {counter.bits}'d1 : {counter.bits}'d0"


def build_control_rom(module: Module, slot: Signal, *tables: Ints) -> list[list[Signal]]:
    """row[slot] for each row of each table, ROM_CYCLES later.

    Equal rows are stored once, and constant or counting rows not at all. The others of a table
    get one word length, so that the units which they control are copies of one module.
    """
    keys = [[(k, row.tobytes()) for row in table] for k, table in enumerate(tables)]
    found: dict[tuple[int, bytes], Signal] = {}
    stored: dict[tuple[int, bytes], Ints] = {}
    for table, names in zip(tables, keys, strict=True):
        for row, key in zip(table, names, strict=True):
            if row.min() == row.max():
                found[key] = make_constant(row[0])
            elif np.array_equal(row, np.arange(len(row))):
                found[key] = module.delay_to(slot, slot.time + ROM_LATENCY)
            else:
                stored[key] = row
    if stored:
        words = [get_column_range(table) for table in tables]
        read = build_rom(module, slot, list(stored.values()), [words[k] for k, _ in stored])
        found |= zip(stored, read, strict=True)
    return [[found[key] for key in names] for names in keys]
