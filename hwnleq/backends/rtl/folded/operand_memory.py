"""The write side of the operand RAMs, which buffer the elements of a bus."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hwnleq.backends.rtl.folded.layer import FoldedLayer
from hwnleq.backends.rtl.folded.timer import SlotTimer, build_control_rom, drive_register
from hwnleq.backends.rtl.memory import ROM_LATENCY
from hwnleq.backends.rtl.module import Module
from hwnleq.backends.rtl.signal import Signal
from hwnleq.backends.rtl.wiring import Taps
from hwnleq.ir.ops import Ints

MIN_RAM_ADDRESS_BITS = 5  # distributed RAM has at least 32 words
WRITE_SIGNALS = ("write", "write_page", "write_place", "write_data")


@dataclass(frozen=True)
class WritePort:
    signals: Mapping[str, Signal]  # keyed by WRITE_SIGNALS
    offsets: Ints  # within a page, by slot
    page_bits: int


def build_write_ports(layer: FoldedLayer, taps: Taps, pages: Ints) -> dict[int, WritePort]:
    """A write port per bus; each tap needs `pages` pages. Skips unused slots to save RAM."""
    module, buses = layer.module, layer.schedule.buses
    is_stored, page_bits = {}, {}
    sparse_buses: dict[SlotTimer, list[int]] = defaultdict(list)
    writes: dict[int, tuple[SlotTimer, Signal, Signal]] = {}
    for k in np.unique(taps.source[taps.source >= 0]).tolist():
        time, slots, is_selected = buses[k].signal.time, buses[k].slots, taps.source == k
        is_stored[k] = np.isin(np.arange(slots), taps.element[is_selected])
        page_bits[k] = int(pages[is_selected].max() - 1).bit_length()
        min_offset_bits = MIN_RAM_ADDRESS_BITS - page_bits[k]
        offset_bits = max(int(is_stored[k].sum() - 1).bit_length(), min_offset_bits)
        if slots <= 1 << offset_bits:
            is_stored[k][:], timer = True, layer.get_timer(time, slots)
            writes[k] = timer, timer.running, timer.slot
        else:
            sparse_buses[layer.get_timer(time - ROM_LATENCY - 1, slots)].append(k)
    for timer, members in sparse_buses.items():
        enables = np.array([is_stored[k] for k in members], int)
        [flags] = build_control_rom(module, timer.slot, enables)
        counts = {flag: int(is_stored[k].sum()) for k, flag in zip(members, flags, strict=True)}
        counters = {x: _build_write_counter(module, timer, x, count) for x, count in counts.items()}
        writes |= {k: (timer, *counters[flag]) for k, flag in zip(members, flags, strict=True)}
    write_ports = {}
    for k, (timer, enable, offset) in writes.items():
        data = layer.import_signal(buses[k].signal, "bus")
        page = module.delay_to(timer.get_symbol_counter(page_bits[k]), data.time)
        write = dict(zip(WRITE_SIGNALS, (enable, page, offset, data), strict=True))
        write_ports[k] = WritePort(write, is_stored[k].cumsum() - 1, page_bits[k])
    return write_ports


def _build_write_counter(
    module: Module, timer: SlotTimer, flag: Signal, count: int
) -> tuple[Signal, Signal]:
    """A write enable for the `count` flagged slots, and the write offset."""
    text = f"{module.delay_to(timer.running, flag.time)} && {flag}"
    enable = module.add_register("write", text, Signal(0, 1, flag.time + 1), lut=1)
    offset = module.declare_signal("reg", "place", Signal(0, count - 1, enable.time))
    if not offset.is_constant:
        next_cycle = Signal(0, 1, timer.time + 1)
        continues = module.add_register("goes_on", timer.continue_condition, next_cycle, lut=1)
        text = f"{module.delay_to(continues, offset.time)} ? {offset} + "
        text += f"{enable.format_bits(offset.bits)} : {offset.bits}'d0"
        drive_register(module, offset, text, lut=2, is_adder=True)
    return enable, offset
