"""Loadable coefficients in the parallel schedule: register banks that all lanes share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hwnleq.backends.rtl.adder_tree import Term, sum_terms
from hwnleq.backends.rtl.core import get_word
from hwnleq.backends.rtl.loadable.registers import RegisterMap, add_load_ports
from hwnleq.backends.rtl.module import Module, format_concatenation
from hwnleq.backends.rtl.multipliers import DspAllocator, multiply_pairs
from hwnleq.backends.rtl.signal import Net, Signal, make_constant
from hwnleq.ir.graph import Graph
from hwnleq.ir.loadable import Coefficients, LoadableNode, list_coefficients
from hwnleq.ir.ops import Ints

BANK_CONTROL_LUTS = 16


@dataclass
class RegisterBanks:
    """A lane's coefficient ports. Each cycle of the pipeline that reads a tensor has its own.

    A bank changes in the cycle in which the first word after a switch reaches it. Its output is
    therefore a signal like any other, and pipeline registers keep it with its word.
    """

    lane: Module
    ports: dict[tuple[Coefficients, int], tuple[Net, str]] = field(default_factory=dict)

    def get_signal(self, node: LoadableNode, index: int, time: int) -> Signal:
        coefficients = node.coefficients
        if (coefficients, time) not in self.ports:
            bits = coefficients.values.size * coefficients.word.bits
            port = self.lane.add_net("input", f"{coefficients.name}_bank", bits)
            self.ports[coefficients, time] = port, node.name
        return get_word(self.ports[coefficients, time][0], coefficients.word, index, time)

    def add_to_core(self, core: Module, graph: Graph) -> tuple[RegisterMap, dict[str, str]]:
        """Instantiate the banks. Returns their register map, and the lane's connections."""
        registers, connections = RegisterMap(), dict[str, str]()
        first_indices = {
            each: registers.add_block(each, np.arange(each.values.size) + 1)
            for each in list_coefficients(graph)
        }
        load = add_load_ports(core) if first_indices else {}
        for (coefficients, time), (port, layer) in self.ports.items():
            registers.last_read_cycle = max(registers.last_read_cycle, time)
            count, bits = coefficients.values.size, coefficients.word.bits
            active = core.add_net("wire", port.name, port.bits).read_slice(0, port.bits)
            literals = [make_constant(x).format_bits(bits) for x in coefficients.reset_values]
            parameters: dict[str, int | str] = {
                "BITS": bits,
                "COUNT": count,
                "FIRST_INDEX": first_indices[coefficients],
                "CYCLE": time,
                "RESET_VALUES": format_concatenation(literals),
            }
            inputs = {name: f"{load[name]}" for name in ("write", "index", "elapsed")}
            inputs |= {"data": load["data"].format_bits(bits), "aresetn": "aresetn"}
            cost = {"ff": 2 * port.bits + 1, "lut": count + BANK_CONTROL_LUTS}
            bank = core.library.use_template("bank", **cost)
            core.add_instance(bank, inputs | {"active": active}, layer, parameters)
            connections[port.name] = active
        return registers, connections


def apply_loadable_matrix(
    module: Module, operands: Sequence[Signal], layout: Ints, allocator: DspAllocator
) -> list[Signal]:
    """`operands` are one signal per row of `layout`, then its coefficients in ascending order."""
    inputs = operands[: len(layout)]
    weights = dict(zip(list_numbers(layout), operands[len(layout) :], strict=True))
    cells = np.argwhere(layout).tolist()
    pairs = [(inputs[row], weights[abs(layout[row, column])]) for row, column in cells]
    terms: list[list[Term]] = [[] for _ in layout.T]
    for (row, column), product in zip(cells, multiply_pairs(module, pairs, allocator), strict=True):
        terms[column].append(Term(product, sign=int(np.sign(layout[row, column]))))
    return [sum_terms(module, each) for each in terms]


def list_numbers(layout: Ints) -> list[int]:
    return np.unique(np.abs(layout[layout != 0])).tolist()
