"""Verilog modules, built one pipeline register at a time.

The datapath has no clock enables: a register's inputs are delayed to one cycle, and its output
is valid in the next. Modules with equal text are one module, so tools handle each once.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from hwnleq.backends.rtl.signal import Net, Signal, get_latest_time
from hwnleq.targets.parts import Part

SHIFT_REGISTER_DEPTHS = (3, 32)  # the range of delays that map to one SRL
MAX_STEM_LENGTH = 64  # modules become file names
MIN_CARRY_CHAIN_BITS = 3  # synthesis maps shorter chains to LUTs
Cost = Counter[str]  # predicted, by the fields of Usage
ModuleBuilder = Callable[["Module", list[Signal]], Sequence[Signal]]


@dataclass(frozen=True)
class ModuleDefinition:
    """A complete module. One that a template defines has no body."""

    name: str
    cost: Mapping[str | None, Cost]  # by layer; None stands for the layer of the instance
    comment: str = ""
    ports: tuple[str, ...] = ()
    body: tuple[str, ...] = ()


@dataclass
class NameAllocator:
    """Allocates identifiers that are unique ignoring case, because they become file names."""

    taken: set[str] = field(default_factory=set)
    counters: Counter[str] = field(default_factory=Counter)

    def allocate_name(self, stem: str) -> str:
        stem = stem[:MAX_STEM_LENGTH]
        while True:
            name = f"{stem}_{self.counters[stem]}" if self.counters[stem] else stem
            self.counters[stem] += 1
            if name.lower() not in self.taken:
                self.taken.add(name.lower())
                return name


class ModuleLibrary:
    """The distinct modules of a design."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self.modules: dict[tuple[str, ...], ModuleDefinition] = {}
        self.templates: set[str] = set()
        fixed = ("top", "fifo", "history", "bank", "control", "tb", "sim")
        self._names = NameAllocator({f"hwnleq_{stem}" for stem in fixed})

    def add_module(self, stem: str, comment: str, module: Module) -> ModuleDefinition:
        ports, body = module.format_ports(), module.format_body()
        if ports + body not in self.modules:
            name = self._names.allocate_name(f"hwnleq_{stem}")
            self.modules[ports + body] = ModuleDefinition(name, module.cost, comment, ports, body)
        return self.modules[ports + body]

    def count_carry_blocks(self, chain_bits: int) -> int:
        """The blocks that a carry chain occupies: no two chains share one."""
        return -(-chain_bits // self.part.carry_bits) if chain_bits >= MIN_CARRY_CHAIN_BITS else 0

    def use_template(self, stem: str, **cost: int) -> ModuleDefinition:
        self.templates.add(stem)
        return ModuleDefinition(f"hwnleq_{stem}", {None: Counter(cost)}, ports=("input wire aclk",))


class Module:
    def __init__(self, library: ModuleLibrary) -> None:
        self.library = library
        self.cost: dict[str | None, Cost] = defaultdict(Counter)
        self.lines: list[str] = []  # instances, memories and assignments
        self._names = NameAllocator({"aclk", "unused"})
        self._nets: dict[str, list[Net]] = {"input": [], "output": [], "reg": [], "wire": []}
        self._stages: dict[int, list[str]] = defaultdict(list)
        self._drivers: dict[tuple[str, str], Signal] = {}
        self._has_clock = False

    def allocate_name(self, stem: str) -> str:
        return self._names.allocate_name(stem)

    def add_net(self, kind: str, stem: str, bits: int, signed: bool = False) -> Net:
        self._nets[kind].append(Net(self.allocate_name(stem), bits, signed))
        return self._nets[kind][-1]

    def declare_signal(self, kind: str, stem: str, like: Signal) -> Signal:
        """A new net with the range and time of `like`. A constant is returned unchanged."""
        if like.is_constant:
            return like
        return replace(like, net=self.add_net(kind, stem, like.bits, like.signed), lsb=0)

    def add_cost(self, **cost: int) -> None:
        self.cost[None].update(cost)

    def add_clocked(self, time: int, statement: str) -> None:
        self._has_clock = True
        self._stages[time].append(statement)

    def add_register(self, stem: str, text: str, result: Signal, **cost: int) -> Signal:
        """A register for `text`, which is as wide as `result`. Equal texts share one."""
        if ("reg", text) not in self._drivers:
            declared = self._drivers["reg", text] = self.declare_signal("reg", stem, result)
            assert declared.net is not None
            self.add_clocked(result.time, f"{declared.net.name} <= {text};")
            self.add_cost(**{"ff": result.bits, **cost})
        return replace(result, net=self._drivers["reg", text].net, lsb=0)

    def add_wire(self, stem: str, text: str, result: Signal, **cost: int) -> Signal:
        if ("wire", text) not in self._drivers:
            declared = self._drivers["wire", text] = self.declare_signal("wire", stem, result)
            assert declared.net is not None
            self.lines.append(f"assign {declared.net.name} = {text};")
            self.add_cost(**cost)
        return replace(result, net=self._drivers["wire", text].net, lsb=0)

    def delay_to(self, signal: Signal, time: int) -> Signal:
        """`signal`, delayed to cycle `time` by pipeline registers."""
        if signal.is_constant or signal.net is None:
            return signal
        assert signal.time <= time
        stem = re.sub(r"_d(_\d+)?$", "", signal.net.name) + "_d"
        new_count = 0
        while signal.time < time:
            text = signal.format_bits()
            new_count += ("reg", text) not in self._drivers
            signal = self.add_register(stem, text, replace(signal, time=signal.time + 1), ff=0)
        min_depth, max_depth = SHIFT_REGISTER_DEPTHS
        if new_count < min_depth:
            self.add_cost(ff=new_count * signal.bits)
        else:
            self.add_cost(lut=-(-new_count // max_depth) * signal.bits)
        return signal

    def align_signals(self, *signals: Signal) -> list[Signal]:
        time = get_latest_time(signals)
        return [self.delay_to(signal, time) for signal in signals]

    def add_output(self, stem: str, text: str, bits: int, signed: bool = False) -> str:
        name = self.add_net("output", stem, bits, signed).name
        self.lines.append(f"assign {name} = {text};")
        return name

    def add_instance(
        self,
        definition: ModuleDefinition,
        connections: Mapping[str, str],
        layer: str | None = None,
        parameters: Mapping[str, int | str] | None = None,
    ) -> None:
        self.lines += self.format_instance(definition, connections, layer, parameters)
        self.add_instance_cost(definition, layer)

    def format_instance(
        self,
        definition: ModuleDefinition,
        connections: Mapping[str, str],
        layer: str | None = None,
        parameters: Mapping[str, int | str] | None = None,
    ) -> list[str]:
        if "input wire aclk" in definition.ports:
            self._has_clock = True
            connections = {"aclk": "aclk", **connections}
        settings = ", ".join(f".{key}({value})" for key, value in (parameters or {}).items())
        head = f'(* layer = "{layer}" *) ' if layer else ""
        head += f"{definition.name} #({settings})" if settings else definition.name
        head += f" {self.allocate_name('u_' + definition.name.removeprefix('hwnleq_'))} ("
        return [head, *wrap_list([f".{port}({text})" for port, text in connections.items()]), ");"]

    def add_instance_cost(
        self, definition: ModuleDefinition, layer: str | None = None, copies: int = 1
    ) -> None:
        for owner, cost in definition.cost.items():
            self.cost[layer or owner].update({key: copies * n for key, n in cost.items()})

    def call_submodule(
        self,
        stem: str,
        comment: str,
        operands: Sequence[Signal],
        build: ModuleBuilder,
        layer: str | None = None,
        ports: Mapping[Signal, str] | None = None,
    ) -> list[Signal]:
        """Run `build` on `operands` in a new submodule, and return the instance's outputs."""
        child = Module(self.library)
        stems = {x: ports[x] if ports else "x" for x in operands}
        inner = {x: child.declare_signal("input", name, x) for x, name in stems.items()}
        results = build(child, [inner[x] for x in operands])
        signals = [y for y in dict.fromkeys(results) if not y.is_constant]
        outer = {y: self.declare_signal("wire", f"{stem}_out", y) for y in signals}
        if signals:
            connections = {port.net.name: x.format_bits() for x, port in inner.items() if port.net}
            for y, wire in outer.items():
                assert wire.net is not None
                connections[child.add_output("y", f"{y}", y.bits, y.signed)] = wire.net.name
            self.add_instance(self.library.add_module(stem, comment, child), connections, layer)
        return [outer.get(y, y) for y in results]

    def format_ports(self) -> tuple[str, ...]:
        clock = ["input wire aclk"] if self._has_clock else []
        kinds = ("input", "output")
        return (*clock, *(f"{k} wire {net.declaration}" for k in kinds for net in self._nets[k]))

    def format_body(self) -> tuple[str, ...]:
        lines = [
            f"{net.dsp_attribute}{k} {net.declaration};"
            for k in ("wire", "reg")
            for net in self._nets[k]
        ]
        lines += ["", *self.lines]
        first = min(self._stages, default=0)
        for time, statements in sorted(self._stages.items()):
            lines += ["", f"always @(posedge aclk) begin  // stage {time - first + 1}"]
            lines += [*(f"  {statement}" for statement in statements), "end"]
        nets = [net for kind in ("input", "wire", "reg") for net in self._nets[kind]]
        if unused := [part for net in nets for part in _list_unread_slices(net)]:
            lines += ["", "wire unused = &{", *wrap_list(unused), "};"]
        return tuple(lines)


def _list_unread_slices(net: Net) -> list[str]:
    if net.read_mask == (1 << net.bits) - 1:
        return []
    flags = f"{net.read_mask:0{net.bits}b}"[::-1]
    return [replace(net).read_slice(run.start(), len(run[0])) for run in re.finditer("0+", flags)]


def wrap_list(items: Sequence[str], columns: int = 92) -> list[str]:
    """A comma-separated list on indented lines."""
    lines = [" "]
    for item in items:
        if len(lines[-1]) + len(item) > columns and lines[-1].strip():
            lines.append(" ")
        lines[-1] += f" {item},"
    lines[-1] = lines[-1].removesuffix(",")
    return lines


def format_concatenation(texts: Sequence[str]) -> str:
    """A Verilog concatenation with `texts[0]` in the least significant bits."""
    if len(texts) <= 4:
        return f"{{{', '.join(reversed(texts))}}}" if len(texts) > 1 else texts[0]
    return "\n".join(["{", *wrap_list(texts[::-1]), "}"])
