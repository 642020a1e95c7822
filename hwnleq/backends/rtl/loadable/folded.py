"""Loadable coefficients in the folded schedule: RAMs in place of ROMs.

A RAM has three banks. Bank 0 holds the reset values and is never written, because a reset cannot
restore a RAM. Loads alternate between banks 1 and 2.
"""

from dataclasses import replace

import numpy as np

from hwnleq.backends.rtl.adder_tree import Term, sum_terms
from hwnleq.backends.rtl.folded.layer import FoldedLayer
from hwnleq.backends.rtl.folded.streams import BusSchedule, get_arrival_time, pad_rows
from hwnleq.backends.rtl.folded.timer import SlotTimer, build_control_rom, drive_register
from hwnleq.backends.rtl.logic import build_mux
from hwnleq.backends.rtl.memory import (
    MIN_BLOCK_RAM_BITS,
    ROM_LATENCY,
    count_block_rams,
    count_ram_luts,
    initialize_memory,
)
from hwnleq.backends.rtl.module import format_concatenation
from hwnleq.backends.rtl.signal import Signal, get_latest_time, make_constant
from hwnleq.ir.loadable import Coefficients, Parameter, expand_layout
from hwnleq.ir.ops import Ints, Node

BANK_COUNT = 3


def read_coefficients(
    layer: FoldedLayer, coefficients: Coefficients, layout: Ints, timer: SlotTimer, slot: Signal
) -> list[Signal]:
    """The values of each row of `layout`, [rows, slots], in turn. `slot` is a count of `timer`."""
    module, slot_bits = layer.module, (layout.shape[1] - 1).bit_length()
    # Rows that differ only in sign share a RAM.
    numbers, ram_indices = np.unique(np.abs(layout), axis=0, return_inverse=True)
    padded = np.pad(numbers, ((0, 0), (0, (1 << slot_bits) - layout.shape[1])))
    registers = layer.schedule.registers
    registers.last_read_cycle = max(registers.last_read_cycle, timer.time + timer.slots)
    first_row = registers.add_block(coefficients, padded, 1 << slot_bits) >> slot_bits
    slots = [slot.format_bits(slot_bits)] if slot_bits else []
    address = format_concatenation([*slots, f"{_build_bank_select(layer, timer)}"])
    words = [
        _build_ram(layer, coefficients, row, first_row + k, address, timer.time)
        for k, row in enumerate(numbers)
    ]
    # The mask and the signs are in ROM, so that no write can change them.
    codes = np.select([layout > 0, layout < 0], [1, 2])
    values = []
    for k, row, select in zip(
        ram_indices.ravel(), codes, build_control_rom(module, slot, codes)[0], strict=True
    ):
        options = [make_constant(0), words[k]]
        if row.max() == 2:
            options.append(sum_terms(module, [Term(words[k], sign=-1)]))
        values.append(build_mux(module, select, options))
    return [module.delay_to(value, get_latest_time(values)) for value in values]


def _build_bank_select(layer: FoldedLayer, timer: SlotTimer) -> Signal:
    """The bank that was active when the word that `timer` is processing entered the core."""
    module, time = layer.module, timer.time
    elapsed, active = (_import_load_port(layer, name) for name in ("elapsed", "bank"))
    start = layer.import_signal(layer.schedule.get_start_pulse(time - 1), "start")
    is_due = f"{timer.reset} && {elapsed} == {elapsed.bits}'d{time}"
    update = module.add_register("bank_update", is_due, Signal(0, 1, time - 2), lut=7)
    upcoming = module.declare_signal("reg", "next_bank", Signal(0, BANK_COUNT - 1, time - 1))
    drive_register(module, upcoming, f"!{timer.reset} ? 2'd0 : {update} ? {active} : {upcoming}", 1)
    bank = module.declare_signal("reg", "bank", replace(upcoming, time=time))
    drive_register(module, bank, f"{start} ? {upcoming} : {bank}", 0)
    return bank


def _build_ram(
    layer: FoldedLayer, coefficients: Coefficients, numbers: Ints, row: int, address: str, time: int
) -> Signal:
    """The RAM of register row `row`, read at `address` in cycle `time`."""
    module, word, slot_bits = layer.module, coefficients.word, (len(numbers) - 1).bit_length()
    name, depth = module.allocate_name("coefficients"), BANK_COUNT << slot_bits
    in_block = depth * word.bits >= MIN_BLOCK_RAM_BITS
    style = f'(* ram_style = "{"block" if in_block else "distributed"}", no_rw_check *)'
    module.lines.append(f"{style} reg [{word.bits - 1}:0] {name} [0:{depth - 1}];")
    reset_values = expand_layout(numbers, coefficients.reset_values) % (1 << word.bits)
    initialize_memory(module, name, reset_values.tolist(), word.bits)

    write, index, data, target = (
        _import_load_port(layer, port) for port in ("write", "index", "data", "target")
    )
    slots = [index.format_bits(slot_bits)] if slot_bits else []
    write_address = format_concatenation([*slots, f"!{target}", f"{target}"])
    is_selected = f"{write} && {index >> slot_bits} == {index.bits - slot_bits}'d{row}"
    statement = f"if ({is_selected}) {name}[{write_address}] <= {data.format_bits(word.bits)};"
    module.add_clocked(time + 1, statement)
    cost = {"bram_18k": count_block_rams(depth, word.bits), "ff": 0, "lut": 2}
    if not in_block:
        cost = {"lut": count_ram_luts(1 << slot_bits + 2, word.bits) + 2}
    entry = Signal(word.low, word.high, time + 1)
    read = module.add_register("coefficient", f"{name}[{address}]", entry, **cost)
    return module.delay_to(read, time + ROM_LATENCY)


def _import_load_port(layer: FoldedLayer, name: str) -> Signal:
    return layer.import_signal(layer.schedule.load_ports[name], f"load_{name}")


def add_parameter_buses(schedule: BusSchedule, operands: tuple[Node, ...]) -> None:
    """Put each Parameter that `operands` read on buses, as late as their other elements."""
    wiring = schedule.wiring
    bus_indices = {k for node in operands for k in schedule.get_bus_taps(node).source.tolist()}
    time = get_arrival_time([schedule.buses[k].signal for k in bus_indices if k >= 0])
    sources = {k for node in operands for k in wiring.taps[node].source.tolist()}
    for node in (wiring.graph.nodes[k] for k in sorted(sources) if k >= 0):
        elements = wiring.get_live_elements(node)
        if not isinstance(node, Parameter) or schedule.has_buses(node) or not len(elements):
            continue
        layout = pad_rows(np.array_split(elements, -(-len(elements) // schedule.ii)))
        layer = FoldedLayer(schedule, node.name)
        timer = layer.get_timer(time - ROM_LATENCY, layout.shape[1])
        values = read_coefficients(layer, node.coefficients, layout + 1, timer, timer.slot)
        comment = f"The loadable coefficients {node.name} ({node.format})."
        schedule.assign_buses(node, layout, layer.add_to_core(comment, values, node.name))
