"""The AXI4-Lite register map, and the signals between its slave and the coefficient storage."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hwnleq.backends.rtl.module import Module
from hwnleq.backends.rtl.signal import Signal
from hwnleq.ir.graph import Graph
from hwnleq.ir.loadable import Coefficients, expand_layout, list_coefficients
from hwnleq.ir.ops import Ints

COEFFICIENT_OFFSET = 0x100
MIN_ADDRESS_BITS = 12  # the smallest address segment of Vivado's interconnect
LOAD_PORT_BITS = {"write": 1, "index": 24, "data": 32, "elapsed": 32, "bank": 2, "target": 1}


class ControlRegister(NamedTuple):
    name: str
    offset: int
    description: str


# hwnleq_control.v implements these.
CONTROL_REGISTERS = (
    ControlRegister("ID", 0x00, "Read: the design ID. Write a file's ID to begin loading it."),
    ControlRegister("STATUS", 0x04, "Read: the STATUS bits."),
    ControlRegister("SWITCH", 0x08, "Write any value to activate the loaded coefficients."),
    ControlRegister("SWITCH_WORD", 0x0C, "Read: the index of the first word with the active set."),
    ControlRegister("WORD_COUNT", 0x10, "Read: the input words since the reset, modulo 2^32."),
)
STATUS_BITS = {
    "BUSY": "A switch is in progress. Writes wait until it ends.",
    "LOADING": "The ID matched, and coefficient writes are accepted.",
    "REJECTED": "A write since the last one to ID was invalid. The active set is unchanged.",
    "LOADED": "The last load ended in a switch. It is clear after a reset and during a load.",
}


@dataclass(frozen=True)
class RegisterBlock:
    """Consecutive 32-bit registers that hold the values of one Coefficients."""

    name: str
    coefficients: Coefficients
    first_index: int
    numbers: Ints  # of each register: k for coefficient k - 1, or 0 if it is unused

    @property
    def offset(self) -> int:
        return COEFFICIENT_OFFSET + 4 * self.first_index


@dataclass
class RegisterMap:
    blocks: list[RegisterBlock] = field(default_factory=list)
    last_read_cycle: int = 0  # of any coefficient, from the cycle in which a word enters the core

    @property
    def register_count(self) -> int:
        return max((each.first_index + each.numbers.size for each in self.blocks), default=0)

    @property
    def address_bits(self) -> int:
        last_offset = COEFFICIENT_OFFSET + 4 * self.register_count - 1
        return max(last_offset.bit_length(), MIN_ADDRESS_BITS)

    def add_block(self, coefficients: Coefficients, numbers: Ints, alignment: int = 1) -> int:
        """Return the index of the block's first register, a multiple of `alignment`."""
        first_index = -(-self.register_count // alignment) * alignment
        name = coefficients.name
        if any(block.name == name for block in self.blocks):
            name = f"{name}_copy{len(self.blocks)}"
        self.blocks.append(RegisterBlock(name, coefficients, first_index, numbers.ravel()))
        return first_index

    def encode_values(self, graph: Graph) -> Ints:
        """The content of every coefficient register for the values in `graph`."""
        values = {each.name: each.values for each in list_coefficients(graph)}
        registers = np.zeros(self.register_count, np.int64)
        for block in self.blocks:
            span = slice(block.first_index, block.first_index + block.numbers.size)
            registers[span] = expand_layout(block.numbers, values[block.coefficients.name])
        return registers


def add_load_ports(core: Module) -> dict[str, Signal]:
    """The core's inputs from hwnleq_control, by the names of that module's outputs."""
    return {
        name: core.declare_signal("input", f"load_{name}", Signal(0, (1 << bits) - 1))
        for name, bits in LOAD_PORT_BITS.items()
    }
