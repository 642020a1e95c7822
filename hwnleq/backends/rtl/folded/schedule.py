"""The folded core: a pipeline of concurrent layers, each on a different symbol."""

from collections import Counter

import numpy as np

from hwnleq.backends.rtl.core import Core, describe_node, get_word, list_output_widths
from hwnleq.backends.rtl.folded.elementwise import add_bias, emit_layer, pack_layout
from hwnleq.backends.rtl.folded.layer import FoldedLayer
from hwnleq.backends.rtl.folded.matrix import build_mac_array
from hwnleq.backends.rtl.folded.operands import gather_operands
from hwnleq.backends.rtl.folded.streams import (
    EMPTY,
    MIN_BUS_TIME,
    BusSchedule,
    arrange_taps,
    concatenate_taps,
    get_arrival_time,
    pad_rows,
)
from hwnleq.backends.rtl.folded.tiling import MultiplierAllocation, allocate_multipliers
from hwnleq.backends.rtl.folded.timer import drive_register
from hwnleq.backends.rtl.loadable.folded import add_parameter_buses
from hwnleq.backends.rtl.module import Module, ModuleLibrary, format_concatenation
from hwnleq.backends.rtl.signal import Net, Signal
from hwnleq.backends.rtl.wiring import Wiring
from hwnleq.ir import ops
from hwnleq.ir.loadable import Parameter
from hwnleq.ir.ops import Node
from hwnleq.targets.target import Target


def build_folded_core(wiring: Wiring, target: Target) -> Core:
    """The folded core for a budget of `target.multipliers`, in one lane."""
    graph, budget = wiring.graph, allocate_multipliers(wiring, target)
    library = ModuleLibrary(target.part)
    schedule = BusSchedule(wiring, library, budget.ii)
    port = schedule.core.add_net("input", "in_data", graph.input.size * graph.input.word.bits)
    steps: dict[Node, Counter[str]] = {node: Counter() for node in wiring.compute_nodes}
    for node in wiring.compute_nodes:
        if not len(wiring.get_live_elements(node)):
            continue
        saving = "shift_and_add" if isinstance(node, ops.Add) else "folded"
        steps[node][saving] -= wiring.count_multiplications(node)[1]
        if isinstance(node, ops.Input):
            _serialize_input(schedule, node, port)
        elif not isinstance(node, Parameter):
            add_parameter_buses(schedule, node.inputs)
            _add_layer(schedule, node, budget, steps[node])
    add_parameter_buses(schedule, tuple(graph.outputs.values()))
    latency = _deserialize_outputs(schedule)
    comment = f"The layers and their start timers. Initiation interval: {budget.ii} cycles."
    core = library.add_module("core", comment, schedule.core)
    return Core(library, core, 1, budget.ii, latency, steps, schedule.registers)


def _add_layer(
    schedule: BusSchedule, node: Node, budget: MultiplierAllocation, steps: Counter[str]
) -> None:
    layer = FoldedLayer(schedule, node.name)
    if node in budget.matrices:
        matrix, tiling = budget.matrices[node]
        layout, sums = build_mac_array(layer, matrix, tiling, steps)
        schedule.assign_buses(node, layout, sums)
        layer.local_buses.update(sums)
        layout, signals = add_bias(layer, node, matrix.bias, tiling.copies)
    else:
        layout, signals = emit_layer(node, layer, steps)
    low, high = (bound[schedule.wiring.get_live_elements(node)] for bound in node.bounds)
    signals = [signal.narrow_range(low.min(), high.max()) for signal in signals]
    schedule.assign_buses(node, layout, layer.add_to_core(describe_node(node), signals, node.name))
    # Units that compute the same product in every cycle share its register.
    planned = schedule.wiring.count_multiplications(node)[1] + steps.total()
    steps["repeated"] += layer.module.cost[None]["dsp"] - planned


def _make_unsigned(bits: int, time: int) -> Signal:
    return Signal(0, (1 << bits) - 1, time)


def _serialize_input(schedule: BusSchedule, node: ops.Input, port: Net) -> None:
    """Serialize the elements of an input word onto buses."""
    layer, bits = FoldedLayer(schedule, node.name), node.word.bits
    elements = schedule.wiring.get_live_elements(node)
    module, valid = layer.module, layer.import_signal(schedule.get_start_pulse(0), "in_valid")
    data = layer.import_signal(Signal(0, (1 << port.bits) - 1, 0, port), "in_data")
    runs = np.array_split(elements, -(-len(elements) // schedule.ii))
    signals = []
    for run in runs:
        assert data.net is not None
        loaded = format_concatenation([f"{get_word(data.net, node.word, k)}" for k in run.tolist()])
        shift_register = module.declare_signal("reg", "queue", _make_unsigned(len(run) * bits, 1))
        text = f"{valid} ? {loaded} : {shift_register} >> {bits}"
        drive_register(module, shift_register, text, lut=shift_register.bits - bits + 1)
        assert shift_register.net is not None
        head = get_word(shift_register.net, node.word, 0, time=1)
        signals.append(module.delay_to(head, MIN_BUS_TIME))
    outer = layer.add_to_core(f"Serializes the elements of {node.name}.", signals, node.name)
    schedule.assign_buses(node, pad_rows(runs), outer)


def _deserialize_outputs(schedule: BusSchedule) -> int:
    """Deserialize the outputs into one word, and return the cycle in which it is valid."""
    layer, outputs = FoldedLayer(schedule, "output"), list(schedule.wiring.graph.outputs.values())
    taps = concatenate_taps([schedule.get_bus_taps(node) for node in outputs])
    bits = list_output_widths(schedule.wiring.graph)
    layout = pack_layout(np.arange(len(bits)), taps, -(-len(bits) // schedule.ii))
    buses = gather_operands(layer, arrange_taps(taps, layout))
    latency, texts = get_arrival_time(buses) + layout.shape[1], {}
    for elements, bus in zip(layout.tolist(), buses, strict=True):
        for element, value in zip(
            elements, _build_shift_register(layer.module, bus, len(elements)), strict=True
        ):
            if element != EMPTY:
                texts[element] = value.format_bits(bits[element])
    text = format_concatenation([texts[element] for element in range(len(bits))])
    word = layer.module.add_wire("word", text, _make_unsigned(sum(bits), latency))
    [outer] = layer.add_to_core("Deserializes the outputs into one word.", [word], None)
    schedule.core.add_output("out_data", outer.format_bits(), outer.bits)
    schedule.core.add_output("out_valid", schedule.get_start_pulse(latency).format_bits(), 1)
    return latency


def _build_shift_register(module: Module, bus: Signal, slots: int) -> list[Signal]:
    """The values of the last `slots` cycles, the oldest first."""
    if bus.is_constant:
        return [bus] * slots
    contents = _make_unsigned(slots * bus.bits, bus.time + 1)
    shift_register = module.declare_signal("reg", "queue", contents)
    older = [(shift_register >> bus.bits).format_bits()] if slots > 1 else []
    drive_register(module, shift_register, format_concatenation([*older, bus.format_bits()]), lut=0)
    return [Signal(bus.low, bus.high, 0, shift_register.net, k * bus.bits) for k in range(slots)]
