"""The AXI4-Stream wrapper of a core: the TDATA layout and the output FIFO."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hwnleq.backends.protocol import compute_tdata_bits
from hwnleq.backends.rtl.core import Core, get_port_format
from hwnleq.backends.rtl.memory import count_block_rams, count_ram_luts
from hwnleq.ir.graph import Graph
from hwnleq.ir.loadable import compute_design_id
from hwnleq.ir.ops import Format, Ints, Node
from hwnleq.targets.resources import Usage

WRAPPER_LATENCY = 3  # the input register, the FIFO and its output register
MAX_LUT_FIFO_DEPTH = 64
CONTROL_USAGE = Usage(lut=150, ff=230, carry=16)  # of hwnleq_control.v


@dataclass(frozen=True)
class PortField:
    """The elements of one input or output, within a symbol."""

    name: str
    size: int
    word: Format
    lsb: int  # on the port
    core_lsb: int  # in the core, which has no padding

    @property
    def slot_bits(self) -> int:
        return -(-self.word.bits // 8) * 8


class AxisPort:
    """A word holds `lanes` symbols of `bits` bits from its LSB up, then zero padding."""

    def __init__(self, nodes: Mapping[str, Node], lanes: int) -> None:
        self.lanes = lanes
        self.fields: list[PortField] = []
        self.bits = self.core_bits = 0  # of one symbol
        for name, node in nodes.items():
            word = get_port_format(node)
            field = PortField(sanitize_name(name), node.size, word, self.bits, self.core_bits)
            self.fields.append(field)
            self.bits += field.size * field.slot_bits
            self.core_bits += field.size * field.word.bits

    @property
    def payload_bits(self) -> int:
        return self.lanes * self.bits

    @property
    def word_bits(self) -> int:
        """The width of TDATA."""
        return compute_tdata_bits(self.payload_bits)

    def pack_words(self, values: list[Ints]) -> bytes:
        """The words in little-endian byte order, from one array [symbols, size] per field."""
        slots = [
            np.ascontiguousarray(array, "<i8")[:, :, None].view(np.uint8)[:, :, : f.slot_bits // 8]
            for f, array in zip(self.fields, values, strict=True)
        ]
        symbols = np.hstack([slot.reshape(len(slot), -1) for slot in slots])
        padding = (0, (self.word_bits - self.payload_bits) // 8)
        return np.pad(symbols.reshape(-1, self.payload_bits // 8), ((0, 0), padding)).tobytes()


@dataclass(frozen=True)
class StreamWrapper:
    graph: Graph
    core: Core

    @cached_property
    def input_port(self) -> AxisPort:
        return AxisPort({self.graph.input.name: self.graph.input}, self.core.lanes)

    @cached_property
    def output_port(self) -> AxisPort:
        return AxisPort(self.graph.outputs, self.core.lanes)

    @property
    def is_loadable(self) -> bool:
        return bool(self.core.registers.blocks)

    @cached_property
    def design_id(self) -> int:
        blocks = [
            (each.name, each.first_index, each.numbers) for each in self.core.registers.blocks
        ]
        return compute_design_id(self.graph, self.core.lanes, self.core.ii, blocks)

    @property
    def latency_cycles(self) -> int:
        return self.core.latency + WRAPPER_LATENCY

    @property
    def address_bits(self) -> int:
        """At full rate, a FIFO entry is reusable two cycles after its word is read."""
        return (-(-(self.latency_cycles + 2) // self.core.ii) + 1).bit_length()

    @property
    def fifo_capacity(self) -> int:
        """The maximum number of words in flight."""
        return (1 << self.address_bits) - 1

    @property
    def in_block_ram(self) -> bool:
        return 1 << self.address_bits > MAX_LUT_FIFO_DEPTH

    @property
    def predicted_usage(self) -> Usage:
        depth, bits = 1 << self.address_bits, self.core.lanes * self.output_port.core_bits
        timer_bits = (self.core.ii - 1).bit_length()
        count_blocks = self.core.library.count_carry_blocks
        usage = Usage(
            # The in-flight counter and the four FIFO pointers, then the II counter.
            carry=5 * count_blocks(self.address_bits) + count_blocks(timer_bits),
            lut=24 + 3 * self.address_bits + 2 * timer_bits,
            ff=self.core.lanes * self.input_port.core_bits + 5 * self.address_bits + timer_bits + 5,
        )
        for key, count in CONTROL_USAGE if self.is_loadable else ():
            setattr(usage, key, getattr(usage, key) + count)
        if self.in_block_ram:
            usage.bram_18k = count_block_rams(depth, bits)
        else:
            usage.lut += count_ram_luts(depth, bits)
            usage.ff += bits
        return usage


def sanitize_name(text: str) -> str:
    """`text` reduced to characters that are inert in Verilog code, comments and strings."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text)[:80]
