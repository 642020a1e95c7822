"""Folded element-wise operations and reductions, on the fewest units that meet the II."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, singledispatch

import numpy as np

from hwnleq.backends.rtl import logic
from hwnleq.backends.rtl.adder_tree import Term, sum_terms
from hwnleq.backends.rtl.emitters import emit_operation
from hwnleq.backends.rtl.folded.layer import FoldedLayer, UnitBuilder, UnitInputs
from hwnleq.backends.rtl.folded.operands import gather_operands
from hwnleq.backends.rtl.folded.streams import EMPTY, IDLE, arrange_taps, concatenate_taps, pad_rows
from hwnleq.backends.rtl.folded.timer import drive_register
from hwnleq.backends.rtl.module import Module
from hwnleq.backends.rtl.multipliers import DspAllocator, multiply_pairs
from hwnleq.backends.rtl.signal import Signal, make_constant
from hwnleq.backends.rtl.wiring import Taps
from hwnleq.digits import to_signed_digits
from hwnleq.ir import ops
from hwnleq.ir.ops import Ints, Node

Buses = tuple[Ints, list[Signal]]  # a layout, and a signal for each of its rows


def pack_layout(elements: Ints, taps: Taps, units: int) -> Ints:
    """A dense layout. Each unit reads few buses, and takes elements in arrival order."""
    selected = taps[elements]
    ordered = elements[np.lexsort([selected.element, selected.source])]
    runs = np.array_split(ordered, min(units, len(elements)))
    return pad_rows([run[taps.element[run].argsort(kind="stable")] for run in runs])


def _choose_layout(elements: Ints, taps: Taps, units: int, spare_units: int) -> Ints:
    """The layout of the operand's buses, which needs no RAM, unless it needs too many units."""
    selected = taps[elements]
    buses, rows = np.unique(selected.source, return_inverse=True)
    if buses[0] >= 0 and len(buses) <= units + spare_units and not selected.age.any():
        slots = selected.element - selected.element.min()
        layout = np.full((len(buses), slots.max() + 1), EMPTY)
        layout[rows, slots] = elements
        if np.count_nonzero(layout != EMPTY) == len(elements):
            return layout
    return pack_layout(elements, taps, units)


def _gather_unit_operands(
    layer: FoldedLayer, sources: Sequence[Node], ports: Sequence[Taps]
) -> list[list[Signal]]:
    """The signals of each unit, from the taps of each source, [units, slots]."""
    signals, units = gather_operands(layer, concatenate_taps(ports)), len(ports[0].source)
    narrowed = [
        x if x.is_constant else x.narrow_range(source.bounds[0].min(), source.bounds[1].max())
        for k, source in enumerate(sources)
        for x in signals[k * units : (k + 1) * units]
    ]
    return [narrowed[unit::units] for unit in range(units)]


def _get_slot_values(values: Ints, layout: Ints) -> Ints:
    """values[element] in each slot. Empty slots repeat a full one, which costs least."""
    filled = np.where(layout == EMPTY, layout.max(axis=1, keepdims=True), layout)
    return np.asarray(values[filled % len(values)])


def _arrange_operands(layer: FoldedLayer, node: Node) -> tuple[Ints, list[Taps]]:
    """The layout of an element-wise node, and each input's taps in that layout."""
    if any(source.size != node.size for source in node.inputs):
        raise NotImplementedError(
            f"Node {node.name}: {type(node).__name__} is not element-wise, so the folded schedule "
            f"needs its own emitter. Register one with {__name__}.emit_layer."
        )
    elements = layer.schedule.wiring.get_live_elements(node)
    taps = [layer.schedule.get_bus_taps(source) for source in node.inputs]
    unit_count = -(-len(elements) // layer.schedule.ii)
    scattered = max(taps, key=lambda each: len(np.unique(each.source[elements])))
    spare_count = 0 if isinstance(node, ops.Product) else unit_count
    layout = _choose_layout(elements, scattered, unit_count, spare_count)
    return layout, [arrange_taps(each, layout) for each in taps]


def _replicate_elementwise(layer: FoldedLayer, node: Node, build: UnitBuilder) -> Buses:
    layout, ports = _arrange_operands(layer, node)
    units = [{"x": each} for each in _gather_unit_operands(layer, node.inputs, ports)]
    description = f"computes one {type(node).__name__} per cycle"
    return layout, layer.replicate_unit(description, units, build)


@singledispatch
def emit_layer(node: Node, layer: FoldedLayer, steps: Counter[str]) -> Buses:
    """Add the units of `node` to `layer`. By default, each is one `emit_operation`."""
    return _replicate_elementwise(layer, node, lambda unit, x: [emit_operation(node, unit, x["x"])])


@emit_layer.register
def _emit_product(node: ops.Product, layer: FoldedLayer, steps: Counter[str]) -> Buses:
    def build_unit(module: Module, x: UnitInputs) -> list[Signal]:
        return multiply_pairs(module, [x["x"]], DspAllocator(0, steps))

    layout, signals = _replicate_elementwise(layer, node, build_unit)
    steps["folded"] += len(layout)
    return layout, signals


def add_bias(layer: FoldedLayer, node: Node, bias: Ints, copies: int) -> Buses:
    """Merge the accumulator outputs of a matrix onto few buses, and add the bias."""
    elements = layer.schedule.wiring.get_live_elements(node)
    taps = layer.schedule.get_bus_taps(node)
    units = -(-len(elements) // layer.schedule.ii)
    # With separate buses per copy, each port of the next layer needs fewer RAMs.
    if units > 1 and copies <= 2 * units:
        units += -units % copies
    layout = _choose_layout(elements, taps, units, 0)
    sums = gather_operands(layer, arrange_taps(taps, layout))
    [offsets] = layer.read_constants(sums, _get_slot_values(bias, layout))
    pairs = zip(sums, offsets, strict=True)
    return layout, [sum_terms(layer.module, map(Term, pair)) for pair in pairs]


@emit_layer.register
def _emit_add(node: ops.Add, layer: FoldedLayer, steps: Counter[str]) -> Buses:
    """One term per CSD digit that occurs in an input's gains, enabled by a ROM."""
    layout, taps = _arrange_operands(layer, node)
    ports, digits, flags = [], [], []
    for k, (port, gains) in enumerate(zip(taps, node.gains, strict=True)):
        by_slot = _get_slot_values(gains, layout)
        ports.append(replace(port, source=np.where(by_slot, port.source, IDLE)))
        csd = {gain: to_signed_digits(gain) for gain in np.unique(by_slot).tolist()}
        for digit in sorted({digit for each in csd.values() for digit in each}):
            digits.append((k, *digit))
            flags.append(np.isin(by_slot, [g for g, each in csd.items() if digit in each]) * 1)
    operands = _gather_unit_operands(layer, node.inputs, ports)
    inputs = [x for each in operands for x in each]
    offsets, *switches = layer.read_constants(inputs, _get_slot_values(node.offset, layout), *flags)

    def build(module: Module, x: UnitInputs) -> list[Signal]:
        terms = [
            Term(logic.build_mux(module, switch, [make_constant(0), x["x"][k]]), shift, sign)
            for switch, (k, shift, sign) in zip(x["switch"], digits, strict=True)
        ]
        return [sum_terms(module, [*terms, *map(Term, x["offset"])])]

    units = [
        {"x": selected, "offset": [offsets[unit]], "switch": [each[unit] for each in switches]}
        for unit, selected in enumerate(operands)
    ]
    return layout, layer.replicate_unit("computes a shift-and-add sum", units, build)


@emit_layer.register
def _emit_threshold(node: ops.Threshold, layer: FoldedLayer, steps: Counter[str]) -> Buses:
    layout, ports = _arrange_operands(layer, node)
    operands = [x for [x] in _gather_unit_operands(layer, node.inputs, ports)]
    counts = []
    for x, table in zip(operands, _get_slot_values(node.thresholds, layout), strict=True):
        is_shared = (table == table[0]).all()
        row = make_constant(0) if is_shared else layer.get_rom_timer(operands, len(table)).slot
        count = logic.count_thresholds(layer.module, x, row, table[:1] if is_shared else table)
        counts.append(sum_terms(layer.module, [Term(count)], node.base))
    return layout, counts


@emit_layer.register
def _emit_max(node: ops.Maximum | ops.ArgMax, layer: FoldedLayer, steps: Counter[str]) -> Buses:
    """A comparator tree over a unit's ports, then a running maximum over the cycles."""
    schedule, group = layer.schedule, node.group
    elements, ports = schedule.wiring.get_live_elements(node), -(-group // schedule.ii)
    cycles = -(-group // ports)
    results = pad_rows(np.array_split(elements, -(-len(elements) // (schedule.ii // cycles))))
    layout = results.repeat(cycles, axis=1)
    cycle = np.arange(layout.shape[1]) % cycles
    taps = schedule.get_bus_taps(node.inputs[0])
    offsets = [(cycle * ports + port).clip(max=group - 1) for port in range(ports)]
    indices = [np.where(layout == EMPTY, EMPTY, layout * group + k) for k in offsets]
    reads = [arrange_taps(taps, index) for index in indices]
    operands = _gather_unit_operands(layer, node.inputs * ports, reads)
    inputs = [x for each in operands for x in each]
    return_index = isinstance(node, ops.ArgMax)
    first_indices = cycle[None] * ports * return_index
    [begin], [first] = layer.read_constants(inputs, (cycle == 0)[None] * 1, first_indices)
    layout[:, cycle < cycles - 1] = EMPTY
    units = [{"begins": [begin], "first": [first], "x": selected} for selected in operands]
    description = "computes the running maximum of each group"
    build_unit = partial(_build_running_max, return_index)
    return layout, layer.replicate_unit(description, units, build_unit)


def _build_running_max(return_index: bool, module: Module, x: UnitInputs) -> list[Signal]:
    [begin], [first], values = x["begins"], x["first"], x["x"]
    value = output = logic.build_max_tree(module, values, return_index=False)
    if return_index:
        index = logic.build_max_tree(module, values, return_index=True)
        output = sum_terms(module, [Term(first), Term(index)])
    if begin.is_constant or output.is_constant:
        return [output]
    begin, value, output = module.align_signals(begin, value, output)
    best = module.declare_signal("reg", "best", replace(value, time=begin.time + 1))
    text = f"{begin} || {logic.format_greater(value, best)}"
    carry = logic.count_comparator_blocks(module, value, best)
    better = module.add_wire("better", text, begin, lut=value.bits, carry=carry)
    result = best
    if return_index:
        result = module.declare_signal("reg", "place", replace(output, time=best.time))
    for register, new in {best: value, result: output}.items():
        if not register.is_constant:
            drive_register(module, register, f"{better} ? {new} : {register}", 0)
    return [result]
