"""Delivers the operands of each port of a layer in schedule order.

A port that reads one bus in order gets a shift register. Any other port gets one RAM per source
bus and an address ROM. A RAM has one page per symbol, so it is also the window's delay line.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hwnleq.backends.rtl.adder_tree import Term, sum_terms
from hwnleq.backends.rtl.folded.layer import FoldedLayer, UnitInputs
from hwnleq.backends.rtl.folded.operand_memory import WRITE_SIGNALS, build_write_ports
from hwnleq.backends.rtl.folded.streams import IDLE, MIN_BUS_TIME, get_arrival_time
from hwnleq.backends.rtl.folded.timer import build_control_rom
from hwnleq.backends.rtl.logic import build_mux
from hwnleq.backends.rtl.memory import ROM_LATENCY, build_ram
from hwnleq.backends.rtl.module import SHIFT_REGISTER_DEPTHS, Module, format_concatenation
from hwnleq.backends.rtl.signal import Signal, make_constant
from hwnleq.backends.rtl.wiring import CONSTANT, Taps
from hwnleq.ir.ops import Ints


def gather_operands(layer: FoldedLayer, taps: Taps) -> list[Signal]:
    """One signal per row of `taps`, [ports, slots], aligned to the earliest common cycle."""
    table = np.stack([taps.source, taps.element, taps.age], axis=1)
    table[:, 1:] *= table[:, :1] != IDLE
    keys = [port.tobytes() for port in table]
    distinct = {key: row for row, key in enumerate(keys)}
    signals = _gather_distinct(layer, Taps(*table[list(distinct.values())].swapaxes(0, 1)))
    time = get_arrival_time(signals)
    found = {key: layer.module.delay_to(x, time) for key, x in zip(distinct, signals, strict=True)}
    return [found[key] for key in keys]


def _gather_distinct(layer: FoldedLayer, taps: Taps) -> list[Signal]:
    schedule = layer.schedule
    starts = np.array([*(bus.signal.time for bus in schedule.buses), 0, 0])
    # For each slot: the start cycle at which it would coincide with its element on the bus.
    start_times = starts[taps.source] + taps.element - np.arange(taps.source.shape[1])
    ready = (start_times - taps.age * schedule.ii)[taps.source >= 0]
    time = int(ready.max(initial=MIN_BUS_TIME)) + 1
    signals = [_connect_directly(layer, taps[k], row, time) for k, row in enumerate(start_times)]
    stored = np.array([port for port, signal in enumerate(signals) if signal is None])
    if not len(stored):
        return [signal for signal in signals if signal]
    read = iter(_build_read_ports(layer, taps[stored], time - start_times[stored], time))
    return [signal or next(read) for signal in signals]


def _connect_directly(
    layer: FoldedLayer, taps: Taps, start_times: Ints, time: int
) -> Signal | None:
    """The port's signal if it needs no RAM."""
    (used,) = np.nonzero(taps.source != IDLE)
    if not len(used):
        return make_constant(0)
    taps, start_times = taps[used], start_times[used]
    if taps.age.any() or np.ptp(taps.source):
        return None
    if taps.source[0] == CONSTANT:
        return None if np.ptp(taps.element) else make_constant(taps.element[0])
    if np.ptp(start_times) or start_times[0] < max(time - SHIFT_REGISTER_DEPTHS[1], MIN_BUS_TIME):
        return None
    bus = layer.import_signal(layer.schedule.buses[taps.source[0]].signal, "bus")
    return replace(bus, time=int(start_times[0]))


def _build_read_ports(layer: FoldedLayer, taps: Taps, waits: Ints, time: int) -> list[Signal]:
    """Ports that read their RAMs from cycle `time`, `waits` cycles after the writes."""
    module = layer.module
    page_counts = taps.age + waits.clip(min=0) // layer.schedule.ii + 1
    write_ports = build_write_ports(layer, taps, page_counts)

    # Idle slots repeat an active slot, so that the ROM words do not widen.
    idle = taps.source == IDLE
    active = np.where(idle, idle.argmin(axis=1)[:, None], np.arange(idle.shape[1]))
    table = np.array([taps.source, taps.element, taps.age])
    source, element, age = np.take_along_axis(table, active[None], axis=2)
    offsets = np.zeros_like(element)
    for bus, write_port in write_ports.items():
        offsets[source == bus] = write_port.offsets[element[source == bus]]
    bus_lists = [np.unique(row, return_inverse=True) for row in source]
    selects = np.array([pick for _, pick in bus_lists])

    max_age = int(age.max())
    timer = layer.get_timer(time - ROM_LATENCY - bool(max_age), source.shape[1])
    bits = max([max_age.bit_length(), *(port.page_bits for port in write_ports.values())])
    symbols = timer.get_symbol_counter(bits, remember_wrap=bool(max_age))
    symbols = module.delay_to(symbols, timer.time + ROM_LATENCY)
    constants = element * (source == CONSTANT)
    controls = build_control_rom(module, timer.slot, age, offsets, selects, constants)
    ports: list[UnitInputs] = []
    for (sources, _), (delay, offset, pick, fixed) in zip(
        bus_lists, zip(*controls, strict=True), strict=True
    ):
        writes = [write_ports[bus].signals for bus in sources.tolist() if bus != CONSTANT]
        ports.append(
            {"symbols": [symbols], "age": [delay], "place": [offset], "pick": [pick]}
            | {"fixed": [fixed] if CONSTANT in sources else []}
            | {name: [write[name] for write in writes] for name in WRITE_SIGNALS}
        )
    description = "buffers its buses in RAM, one page per symbol, and reads one operand per cycle"
    return layer.replicate_unit(description, ports, partial(_build_read_port, time), "port")


def _build_read_port(time: int, module: Module, x: UnitInputs) -> list[Signal]:
    page = sum_terms(module, [Term(x["symbols"][0]), Term(x["age"][0], sign=-1)])
    page = module.delay_to(page, time)
    offset, options = module.delay_to(x["place"][0], time), list(x["fixed"])
    for enable, *written, data in zip(*(x[name] for name in WRITE_SIGNALS), strict=True):
        write_address = _build_address(module, written, written)
        read_address = replace(_build_address(module, [page, offset], written), time=time)
        options.append(build_ram(module, enable, write_address, data, read_address))
    value = build_mux(module, x["pick"][0], options)
    if page.signed:  # reset clears no RAM, so pages before the first symbol are masked
        value = build_mux(module, page.get_bit(page.bits - 1), [value, make_constant(0)])
    return [value]


def _build_address(module: Module, parts: Sequence[Signal], written: Sequence[Signal]) -> Signal:
    """The address {page, offset}, with the field widths of the write address."""
    page_bits, offset_bits = 0 if written[0].is_constant else written[0].bits, written[1].bits
    texts = [parts[1].format_bits(offset_bits)]
    texts += [parts[0].format_bits(page_bits)] if page_bits else []
    address = Signal(0, (1 << page_bits + offset_bits) - 1)
    return module.add_wire("address", format_concatenation(texts), address)
