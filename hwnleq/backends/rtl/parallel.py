"""The parallel schedule (II = 1): each operation has dedicated hardware in each lane."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, singledispatch

import numpy as np

from hwnleq.backends.rtl import logic
from hwnleq.backends.rtl.adder_tree import Term, scale_terms, sum_terms
from hwnleq.backends.rtl.core import Core, describe_node, get_word, list_output_widths
from hwnleq.backends.rtl.emitters import emit_operation
from hwnleq.backends.rtl.loadable.parallel import RegisterBanks, apply_loadable_matrix, list_numbers
from hwnleq.backends.rtl.matrix import apply_matrix
from hwnleq.backends.rtl.module import Module, ModuleBuilder, ModuleLibrary, format_concatenation
from hwnleq.backends.rtl.multipliers import DspAllocator, multiply_pairs
from hwnleq.backends.rtl.signal import Net, Signal, get_latest_time, make_constant
from hwnleq.backends.rtl.wiring import CONSTANT, Taps, Wiring
from hwnleq.ir import ops
from hwnleq.ir.loadable import LoadableMatrix, Parameter
from hwnleq.ir.ops import Ints, Node
from hwnleq.targets.parts import Part

Tap = tuple[int, int, int]  # source, element and age, as in Taps


@dataclass
class SharedDelayLine:
    """The earlier values of one signal, which all lanes share."""

    signal: Signal
    past: Net  # the lane's port, newest value first
    layer: str | None

    @property
    def depth(self) -> int:
        return self.past.bits // self.signal.bits


@dataclass
class LaneBuilder:
    """Builds the hardware of one lane, a module per node."""

    wiring: Wiring
    module: Module
    min_saving: float
    lut_savings: set[float] = field(default_factory=set)
    steps: dict[Node, Counter[str]] = field(default_factory=dict)
    values: dict[tuple[int, int], Signal] = field(default_factory=dict)
    lines: dict[tuple[int, int], SharedDelayLine] = field(default_factory=dict)
    # Elements equal to a delayed element: (node, element) -> (original element, delay).
    aliases: dict[tuple[int, int], tuple[int, int]] = field(default_factory=dict)

    @cached_property
    def banks(self) -> RegisterBanks:
        return RegisterBanks(self.module)

    def build_outputs(self) -> list[Signal]:
        graph = self.wiring.graph
        port = self.module.add_net("input", "symbol", graph.input.size * graph.input.word.bits)
        for node in self.wiring.compute_nodes:
            allocator = DspAllocator(self.min_saving, lut_savings=self.lut_savings)
            self.steps[node] = allocator.steps
            if isinstance(node, ops.Input):
                words = [get_word(port, node.word, k) for k in range(node.size)]
                self._store_results(node, range(node.size), words)
            elif isinstance(node, ops.Matrix):
                self._emit_matrix(node, allocator)
            elif isinstance(node, LoadableMatrix):
                self._emit_loadable_matrix(node, allocator)
            elif not isinstance(node, Parameter):  # its readers get it from the banks
                self._emit_elementwise(node, allocator)
        taps = [self._resolve_taps(node, np.arange(node.size)) for node in graph.outputs.values()]
        return self.module.align_signals(*(self._get_signal(tap) for each in taps for tap in each))

    def _store_results(
        self, node: Node, elements: Sequence[int], results: Sequence[Signal]
    ) -> None:
        position, (low, high) = self.wiring.graph.nodes.index(node), node.bounds
        for element, result in zip(elements, results, strict=True):
            self.values[position, element] = result.narrow_range(low[element], high[element])

    def _resolve_taps(self, node: Node, index: Ints) -> list[Tap]:
        taps: Taps = self.wiring.taps[node][index]
        resolved = []
        for source, element, age in np.array([taps.source, taps.element, taps.age]).T.tolist():
            element, delay = self.aliases.get((source, element), (element, 0))
            resolved.append((source, element, age + delay))
        return resolved

    def _get_parameter(self, source: int) -> Parameter | None:
        node = None if source == CONSTANT else self.wiring.graph.nodes[source]
        return node if isinstance(node, Parameter) else None

    def _get_signals(self, taps: list[Tap]) -> list[Signal]:
        """Parameters are read in the cycle of the latest other operand."""
        time = get_latest_time(self._get_signal(t) for t in taps if not self._get_parameter(t[0]))
        return [self._get_signal(tap, time) for tap in taps]

    def _get_signal(self, tap: Tap, parameter_time: int = 0) -> Signal:
        source, element, age = tap
        if parameter := self._get_parameter(source):
            current = self.banks.get_signal(parameter, element, 0 if age else parameter_time)
        else:
            current = make_constant(element) if source == CONSTANT else self.values[source, element]
        if not age or current.low == current.high == 0:
            return current
        if (source, element) not in self.lines:
            self.lines[source, element] = self._add_delay_line(source, element, current)
        line = self.lines[source, element]
        line.past.bits = max(line.past.bits, age * current.bits)
        low, high = min(current.low, 0), max(current.high, 0)
        return Signal(low, high, current.time, line.past, (age - 1) * current.bits)

    def _add_delay_line(self, source: int, element: int, current: Signal) -> SharedDelayLine:
        nodes = self.wiring.graph.nodes
        stem = "constant" if source == CONSTANT else f"{nodes[source].name}_{element}"
        windows = (
            node.name
            for node, taps in self.wiring.taps.items()
            if isinstance(node, ops.Window) and source in taps.source[taps.age > 0]
        )
        layer = next(windows, nodes[source].name)
        past = self.module.add_net("input", f"{stem}_past", 0)
        past.is_growing = True
        return SharedDelayLine(current, past, layer)

    def _deduplicate_units(
        self, node: Node, units: dict[int, tuple[Hashable, list[Tap]]], stride: int = 1
    ) -> list[int]:
        """The units to compute: those that are not a copy or a delayed copy of another unit.

        A unit is its parameters and operands, and yields `stride` elements. Parameters of None
        exclude a unit: zero operands give a non-zero result, unlike a delay line after reset.
        """
        duplicates: dict[Hashable, list[tuple[int, int]]] = {}
        for unit, (parameters, taps) in units.items():
            age = min((age for _, _, age in taps), default=0)
            key = parameters, *((source, element, delay - age) for source, element, delay in taps)
            duplicates.setdefault(unit if parameters is None else key, []).append((age, unit))
        position = self.wiring.graph.nodes.index(node)
        for members in duplicates.values():
            min_age, original = min(members)
            for age, unit in members:
                for k in range(stride):
                    self.aliases[position, unit * stride + k] = original * stride + k, age - min_age
        return sorted(min(members)[1] for members in duplicates.values())

    def _emit_matrix(self, node: ops.Matrix, allocator: DspAllocator) -> None:
        (height, width), live = node.weights.shape, self.wiring.live_masks[node]
        parts = [node.fold_constants(live, group) for group in range(node.groups)]
        units: dict[int, tuple[Hashable, list[Tap]]] = {}
        for group, (weights, bias) in enumerate(parts):
            indices = group * height + np.flatnonzero(weights.any(axis=1))
            taps = self._resolve_taps(node.inputs[0], indices)
            units[group] = None if bias.any() else weights.tobytes(), taps
        originals = self._deduplicate_units(node, units, width)
        for group, (weights, bias) in enumerate(parts):
            rows, columns = (np.flatnonzero(weights.any(axis=axis)) for axis in (1, 0))
            if group not in originals:
                allocator.steps["repeated"] -= int(np.count_nonzero(weights))
                continue
            block = weights[np.ix_(rows, columns)]
            build = partial(apply_matrix, weights=block, bias=bias[columns], allocator=allocator)
            operands = self._get_signals(units[group][1])
            self._add_layer(node, (group * width + columns).tolist(), operands, build)

    def _emit_loadable_matrix(self, node: LoadableMatrix, allocator: DspAllocator) -> None:
        height, width = node.weights.shape
        for group in range(node.groups):
            layout, _ = node.fold_constants(self.wiring.live_masks[node], group)
            rows, columns = (np.flatnonzero(layout.any(axis=axis)) for axis in (1, 0))
            block = layout[np.ix_(rows, columns)]
            inputs = self._get_signals(self._resolve_taps(node.inputs[0], group * height + rows))
            time = get_latest_time(inputs)
            weights = [self.banks.get_signal(node, k - 1, time) for k in list_numbers(block)]
            build = partial(apply_loadable_matrix, layout=block, allocator=allocator)
            self._add_layer(node, (group * width + columns).tolist(), inputs + weights, build)

    def _emit_elementwise(self, node: Node, allocator: DspAllocator) -> None:
        live = self.wiring.get_live_elements(node)
        units = {element: self._describe_unit(node, element) for element in live.tolist()}
        elements = self._deduplicate_units(node, units)
        products = self.wiring.count_multiplications(node)[1]
        if isinstance(node, ops.Product):
            allocator.steps["repeated"] -= products - len(elements)
        elif isinstance(node, ops.Add):
            allocator.steps["shift_and_add"] -= products
        bounds = np.cumsum([0] + [len(units[element][1]) for element in elements])

        def build(module: Module, operands: list[Signal]) -> list[Signal]:
            each = [operands[bounds[k] : bounds[k + 1]] for k in range(len(elements))]
            if isinstance(node, ops.Product):
                return multiply_pairs(module, each, allocator)
            return [emit_element(node, module, x, k) for k, x in zip(elements, each, strict=True)]

        taps = [tap for k in elements for tap in units[k][1]]
        self._add_layer(node, elements, self._get_signals(taps), build)

    def _describe_unit(self, node: Node, element: int) -> tuple[Hashable, list[Tap]]:
        group = node.inputs[0].size // node.size
        index = element * group + np.arange(group)
        taps = [tap for source in node.inputs for tap in self._resolve_taps(source, index)]
        match node:
            case ops.Product():
                return (), sorted(taps)
            case ops.Add():
                gains = node.gains[:, element]
                taps = [tap for tap, gain in zip(taps, gains, strict=True) if gain]
                return None if node.offset[element] else tuple(gains[gains != 0]), taps
            case ops.Requantize() if node.low <= 0 <= node.high:
                return (), taps
            case ops.Table() if node.first <= 0 < node.first + len(node.values):
                return None if node.values[-node.first] else (), taps
            case ops.Maximum() | ops.ArgMax():
                return (), taps
        return None, taps

    def _add_layer(
        self, node: Node, elements: list[int], operands: list[Signal], build: ModuleBuilder
    ) -> None:
        low, high = node.bounds

        def build_narrowed(module: Module, ports: list[Signal]) -> list[Signal]:
            results = zip(elements, build(module, ports), strict=True)
            return [result.narrow_range(low[k], high[k]) for k, result in results]

        comment = describe_node(node)
        results = self.module.call_submodule(
            node.name, comment, operands, build_narrowed, node.name
        )
        self._store_results(node, elements, results)


@singledispatch
def emit_element(node: Node, module: Module, operands: list[Signal], element: int) -> Signal:
    """Specialized for operations whose parameters differ between elements."""
    return emit_operation(node, module, operands)


@emit_element.register
def _emit_add(node: ops.Add, module: Module, operands: list[Signal], element: int) -> Signal:
    pairs = zip(operands, filter(None, node.gains[:, element]), strict=True)
    terms = [term for x, gain in pairs for term in scale_terms([Term(x)], gain)]
    return sum_terms(module, terms, node.offset[element])


@emit_element.register
def _emit_threshold(node: ops.Threshold, module: Module, x: list[Signal], element: int) -> Signal:
    count = logic.count_thresholds(module, x[0], make_constant(0), node.thresholds[[element]])
    return sum_terms(module, [Term(count)], node.base)


def build_parallel_core(
    wiring: Wiring, part: Part, lanes: int, min_saving: float
) -> tuple[Core, set[float]]:
    """The core for a DSP threshold of `min_saving` LUTs, and the thresholds that change it."""
    graph, library = wiring.graph, ModuleLibrary(part)
    lane = LaneBuilder(wiring, Module(library), min_saving)
    results = lane.build_outputs()
    latency = max(get_latest_time(results), *(line.signal.time for line in lane.lines.values()), 1)
    widths = list_output_widths(graph)
    delayed_results = [lane.module.delay_to(y, latency) for y in results]
    texts = [y.format_bits(bits) for y, bits in zip(delayed_results, widths, strict=True)]
    in_bits, out_bits = graph.input.size * graph.input.word.bits, sum(widths)
    lane.module.add_output("result", format_concatenation(texts), out_bits)

    core = Module(library)
    for name in ("aresetn", "in_valid"):
        core.add_net("input", name, 1).read_slice(0, 1)
    core.add_net("input", "in_data", lanes * in_bits).read_slice(0, lanes * in_bits)
    core.add_net("output", "out_data", lanes * out_bits)
    delayed = core.add_net("reg", "valid_after", latency)
    valid = ["in_valid", *(delayed.read_slice(k, 1) for k in range(latency))]
    shifted = f"{{{delayed.read_slice(0, latency - 1)}, in_valid}}" if latency > 1 else "in_valid"
    core.add_clocked(1, f"valid_after <= aresetn ? {shifted} : {latency}'d0;")
    core.add_cost(ff=latency)
    core.add_output("out_valid", valid[latency], 1)
    ports = {
        "symbol": f"in_data[lane*{in_bits} +: {in_bits}]",
        "result": f"out_data[lane*{out_bits} +: {out_bits}]",
    }
    for line in lane.lines.values():
        ports |= _connect_delay_line(core, lane.module, line, lanes, valid[line.signal.time])
    registers, bank_ports = lane.banks.add_to_core(core, graph)
    comment = "One lane (II = 1). Ports *_now feed the delay lines, and ports *_past read them."
    definition = library.add_module("lane", comment, lane.module)
    instance = core.format_instance(definition, ports | bank_ports)
    core.add_instance_cost(definition, copies=lanes)
    core.lines += [
        "genvar lane;",
        f"generate for (lane = 0; lane < {lanes}; lane = lane + 1) begin : lanes",
        *(f"  {line}" for line in instance),
        "end endgenerate",
    ]
    core_module = library.add_module("core", "The lanes and their shared delay lines.", core)
    return Core(library, core_module, lanes, 1, latency, lane.steps, registers), lane.lut_savings


def _connect_delay_line(
    core: Module, lane: Module, line: SharedDelayLine, lanes: int, valid: str
) -> dict[str, str]:
    """Add a delay line to the core, and return the lane's port connections to it."""
    stem, bits = line.past.name.removesuffix("_past"), line.signal.bits
    port = lane.add_output(f"{stem}_now", line.signal.format_bits(), bits)
    current = core.add_net("wire", port, lanes * bits).read_slice(0, lanes * bits)
    taps = core.add_net("wire", f"{stem}_line", (lanes - 1 + line.depth) * bits)
    values = taps.read_slice(0, taps.bits)
    connections = {"aresetn": "aresetn", "valid": valid, "now": current, "line": values}
    parameters = {"BITS": bits, "LANES": lanes, "DEPTH": line.depth}
    history = core.library.use_template("history", ff=line.past.bits)
    core.add_instance(history, connections, line.layer, parameters)
    newest_first = f"({lanes - 1}-lane)*{bits}"
    return {
        port: f"{current}[{newest_first} +: {bits}]",
        line.past.name: f"{taps.name}[{newest_first} +: {line.past.bits}]",
    }
