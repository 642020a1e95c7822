"""A matrix on multiply-accumulate (MAC) units, with the weights in ROM."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hwnleq.backends.rtl.adder_tree import Term, sum_terms
from hwnleq.backends.rtl.folded.layer import FoldedLayer, UnitInputs
from hwnleq.backends.rtl.folded.operands import gather_operands
from hwnleq.backends.rtl.folded.streams import EMPTY, arrange_taps, get_arrival_time
from hwnleq.backends.rtl.folded.tiling import LiveMatrix, Tiling
from hwnleq.backends.rtl.folded.timer import build_control_rom, drive_register
from hwnleq.backends.rtl.loadable.folded import read_coefficients
from hwnleq.backends.rtl.module import Module
from hwnleq.backends.rtl.multipliers import DspAllocator, multiply_pairs
from hwnleq.backends.rtl.signal import Signal
from hwnleq.backends.rtl.wiring import CONSTANT, Taps
from hwnleq.ir.loadable import LoadableMatrix
from hwnleq.ir.ops import Ints, Node

MIN_SUBMODULE_WEIGHTS = 4096  # keeps large ROM contents out of the layer's file


@dataclass(frozen=True)
class MacSchedule:
    """The MAC schedule of one group. The last axis is the cycle."""

    rows: Ints  # [units, ports, cycles]: the input that each port reads
    weights: Ints  # [units, width, ports, cycles]
    begins: Ints  # [units, cycles]: 1 where a tile begins
    columns: Ints  # [units, width, cycles]: the output whose sum is then complete


def _schedule_macs(matrix: LiveMatrix, tiling: Tiling, order: Ints, cycles: int) -> MacSchedule:
    """Each port gets consecutive rows of `order`, so that it reads few buses."""
    units, ports, width = len(tiling.units), tiling.ports, tiling.width
    rows, columns = (np.full((units, count, cycles), EMPTY) for count in (ports, width))
    weights, begins = np.zeros((units, width, ports, cycles), int), np.zeros((units, cycles), int)
    longest = 0
    for unit, tiles in enumerate(tiling.units):
        end = 0
        for tile in tiles:
            tile_slice = slice(tile * width, (tile + 1) * width)
            used = order[matrix.weights[order, tile_slice].any(axis=1)]
            block, padding = matrix.weights[used, tile_slice].T, -len(used) % ports
            start, end = end, end + (len(used) + padding) // ports
            rows[unit, :, start:end] = np.pad(used, (0, padding), "edge").reshape(ports, -1)
            block = np.pad(block, ((0, 0), (0, padding))).reshape(len(block), ports, -1)
            weights[unit, : len(block), :, start:end] = block
            begins[unit, start] = 1
            columns[unit, : len(block), end - 1] = matrix.columns[tile_slice]
        longest = max(longest, end)
    return MacSchedule(*(part[..., :longest] for part in (rows, weights, begins, columns)))


def _expand_indices(part: Ints, groups: Ints, size: int) -> Ints:
    """Convert indices within a group, [rows, cycles], to node indices for every pass."""
    inner, outer = part[None, :, None], groups[:, None, :, None]
    indices = np.where((inner == EMPTY) | (outer == EMPTY), EMPTY, outer * size + inner)
    return indices.reshape(len(groups) * len(part), -1)


def _get_variable_taps(layer: FoldedLayer, matrix: LiveMatrix) -> Taps:
    """The inputs, with zero for the constant ones: those are part of the bias."""
    source = matrix.node.inputs[0]
    taps, fixed = layer.schedule.get_bus_taps(source), ~matrix.node.variable_inputs
    return Taps(np.where(fixed, CONSTANT, taps.source), taps.element * ~fixed, taps.age * ~fixed)


def build_mac_array(
    layer: FoldedLayer, matrix: LiveMatrix, tiling: Tiling, steps: Counter[str]
) -> tuple[Ints, list[Signal]]:
    """The sums without their bias: a layout and a bus for each accumulator."""
    node, schedule = matrix.node, layer.schedule
    height, outputs = node.weights.shape
    taps = _get_variable_taps(layer, matrix)
    sample = taps[matrix.groups[0] * height + np.arange(height)]
    macs = _schedule_macs(matrix, tiling, np.lexsort([sample.element, sample.source]), schedule.ii)
    cycles, padding = macs.begins.shape[1], tiling.copies * tiling.passes - len(matrix.groups)
    groups = np.pad(matrix.groups, (0, padding), constant_values=EMPTY).reshape(tiling.copies, -1)

    reads = _expand_indices(macs.rows.reshape(-1, cycles), groups, height)
    low, high = node.inputs[0].bounds
    operands = gather_operands(layer, arrange_taps(taps, reads))
    ports = [x.narrow_range(low.min(initial=0), high.max(initial=0)) for x in operands]
    weights, begins = _read_weights(layer, node, macs, ports, tiling.passes)

    live = schedule.wiring.get_live_elements(node)
    layout = _expand_indices(macs.columns.reshape(-1, cycles), groups, outputs)
    layout[~np.isin(layout, live)] = EMPTY
    ends = (np.array(node.bounds) - matrix.bias)[:, live]
    word = Signal(int(ends.min()), int(ends.max()), get_arrival_time(ports))

    # Adjacent entries of `order` share operands or weights, so they can share DSP slices.
    indices = np.arange(len(layout)).reshape(tiling.copies, -1)
    order = [k for k in (indices.T if tiling.width % 2 else indices).flat if layout[k].max() >= 0]
    steps["folded"] += len(order) * tiling.ports
    shape, pairs = (tiling.copies, len(begins), tiling.width), []
    for start in range(0, len(order), 2):
        copy, unit, column = np.unravel_index(order[start : start + 2], shape)
        operands = _take_blocks(ports, copy * len(begins) + unit, tiling.ports)
        factors = _take_blocks(weights, unit * tiling.width + column, tiling.ports)
        pairs.append({"begins": [begins[k] for k in unit], "operand": operands, "weight": factors})
    build = partial(_build_accumulators, DspAllocator(0, steps), word)
    sums = layer.replicate_unit("multiplies and accumulates", pairs, build)
    return layout[order], [layer.module.delay_to(each, get_arrival_time(sums)) for each in sums]


def _take_blocks(signals: list[Signal], indices: Ints, length: int) -> list[Signal]:
    return [signal for k in indices for signal in signals[k * length : (k + 1) * length]]


def _read_weights(
    layer: FoldedLayer, node: Node, macs: MacSchedule, ports: list[Signal], passes: int
) -> tuple[list[Signal], list[Signal]]:
    cycles = macs.begins.shape[1]
    table = macs.weights.reshape(-1, cycles)
    timer = layer.get_rom_timer(ports, passes * cycles)
    phase = timer.build_phase_counter(cycles)
    [begins] = build_control_rom(layer.module, phase, macs.begins)
    if isinstance(node, LoadableMatrix):
        return read_coefficients(layer, node.coefficients, table, timer, phase), begins
    comment = f"Two's complement weights of {layer.name}: a word per cycle, a field per multiplier."

    def build(module: Module, x: list[Signal]) -> list[Signal]:
        return build_control_rom(module, x[0], table)[0]

    if table.size < MIN_SUBMODULE_WEIGHTS:
        layer.module.lines.append(f"// {comment}")
        return build(layer.module, [phase]), begins
    stem, names = f"{layer.name}_weights", {phase: "cycle"}
    return layer.module.call_submodule(stem, comment, [phase], build, ports=names), begins


def _build_accumulators(
    allocator: DspAllocator, word: Signal, module: Module, x: UnitInputs
) -> list[Signal]:
    products = multiply_pairs(module, zip(x["operand"], x["weight"], strict=True), allocator)
    ports, sums = len(products) // len(x["begins"]), []
    for k, flag in enumerate(x["begins"]):
        added = sum_terms(module, map(Term, products[k * ports : (k + 1) * ports]))
        time = max(get_arrival_time([flag, added]), word.time)
        begin, added = module.delay_to(flag, time), module.delay_to(added, time)
        # Partial sums may wrap around: the complete one fits.
        register = module.declare_signal("reg", "accumulator", replace(word, time=time + 1))
        text = f"({begin} ? {word.bits}'d0 : {register}) + {added.format_bits(word.bits)}"
        drive_register(module, register, text, lut=word.bits, is_adder=True)
        sums.append(register)
    return sums
