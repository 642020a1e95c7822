"""Coefficients that are loaded at run time, and the operations that read them.

Every analysis uses a coefficient's declared format and the sparsity mask, never its value. The
proven ranges, and the hardware, are therefore the same for every loadable set.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import (
    Block,
    Bounds,
    Format,
    GroupwiseLogic,
    Ints,
    Mask,
    MatrixProduct,
    Node,
    NodeCount,
)
from hwnleq.ir.simplify import rewrite_nodes


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The independent values of one trained tensor."""

    name: str  # unique, and an identifier in C++ and Verilog
    word: Format
    values: Ints  # those that the interpreter uses
    reset_values: Ints  # those that the hardware holds after a reset

    def __post_init__(self) -> None:
        for values in (self.values, self.reset_values):
            is_in_range = ((self.word.low <= values) & (values <= self.word.high)).all()
            if values.shape != self.reset_values.shape or not is_in_range:
                raise ValueError(
                    f"{self.name}: expected {self.reset_values.size} values in {self.word}"
                )


def expand_layout(layout: Ints, values: Ints) -> Ints:
    """A layout holds k for values[k - 1], -k for its negative, and 0 where the mask is zero."""
    return np.sign(layout) * np.append(0, values)[np.abs(layout)]


class LoadableNode(Node):
    coefficients: Coefficients


class Parameter(LoadableNode, GroupwiseLogic):
    """y = the coefficients, for every symbol. It has no inputs."""

    def prove_bounds(self) -> Bounds:
        word, size = self.coefficients.word, self.coefficients.values.size
        return np.full(size, word.low), np.full(size, word.high)

    def evaluate_block(self, *blocks: Block) -> Block:
        """`blocks` holds the graph's input, which gives the number of symbols."""
        column = self.coefficients.values[:, None].astype(self.dtype)
        return np.broadcast_to(column, (self.size, blocks[0].shape[-1]))


class LoadableMatrix(LoadableNode, MatrixProduct):
    """y = x @ expand_layout(weights, coefficients) for each group. `weights` is a layout."""

    def prove_bounds(self) -> Bounds:
        # Symmetric, because a layout can negate a coefficient.
        peaks = self._peak_sums.astype(np.int64)
        return -peaks, peaks

    @cached_property
    def _peak_sums(self) -> np.ndarray:
        word, peaks = self.coefficients.word, self.inputs[0].abs_bounds.reshape(self.groups, -1)
        return (peaks @ (self.weights != 0)).ravel() * max(-word.low, word.high)

    @cached_property
    def max_magnitude(self) -> float:
        return float(self._peak_sums.max())

    @property
    def weight_format(self) -> Format:
        return self.coefficients.word

    @property
    def variable_inputs(self) -> Mask:
        return self.inputs[0].abs_bounds != 0

    def count_multiplications(self, live: Mask) -> NodeCount:
        return super().count_multiplications(live)._replace(powers_of_two=0)

    def fold_constants(self, live: Mask, group: int | None = None) -> tuple[Ints, Ints]:
        groups = slice(None) if group is None else [group]
        is_used = self.variable_inputs.reshape(self.groups, -1)[groups].any(axis=0)
        is_live = live.reshape(self.groups, -1)[groups].any(axis=0)
        return self.weights * is_live * is_used[:, None], np.zeros(len(is_live), np.int64)

    @cached_property
    def _transposed_values(self) -> Block:
        return expand_layout(self.weights.T, self.coefficients.values).astype(self.dtype, "C")

    def evaluate_block(self, *blocks: Block) -> Block:
        operand = blocks[0].reshape(self.groups, len(self.weights), -1)
        return (self._transposed_values @ operand).reshape(self.size, -1)


def list_coefficients(graph: Graph) -> list[Coefficients]:
    """In the order of the nodes. It is empty for a graph with constant coefficients."""
    nodes = (node for node in graph.nodes if isinstance(node, LoadableNode))
    return list(dict.fromkeys(node.coefficients for node in nodes))


def count_transient_symbols(graph: Graph) -> int:
    """The outputs after a switch that depend on delayed results of the previous coefficients."""
    memory: dict[Node, int] = {}
    for node in graph.nodes:
        delays = [memory[source] + node.get_memory() for source in node.inputs if source in memory]
        if delays or isinstance(node, LoadableNode):
            memory[node] = max(delays, default=0)
    return max(memory.values(), default=0)


def load_coefficients(graph: Graph, values: Mapping[str, Ints]) -> Graph:
    """The same design with other `values`, by the name of their Coefficients."""
    loaded = {each: replace(each, values=values[each.name]) for each in list_coefficients(graph)}

    def rewrite_node(node: Node, inputs: tuple[Node, ...]) -> Node:
        if isinstance(node, LoadableNode):
            return replace(node, inputs=inputs, coefficients=loaded[node.coefficients])
        return replace(node, inputs=inputs)

    return rewrite_nodes(graph, rewrite_node)


def load_reset_values(graph: Graph) -> Graph:
    return load_coefficients(graph, {c.name: c.reset_values for c in list_coefficients(graph)})


def load_stress_values(graph: Graph, seed: int = 0) -> Graph:
    """Random coefficients, half of them at a limit of their format."""
    random, values = np.random.default_rng(seed), {}
    for each in list_coefficients(graph):
        low, high, size = each.word.low, each.word.high, each.values.size
        uniform = random.integers(low, high, size, endpoint=True)
        values[each.name] = np.choose(random.integers(0, 4, size), [low, high, uniform, uniform])
    return load_coefficients(graph, values)


def compute_design_id(graph: Graph, *details: object) -> int:
    """A 32-bit digest of the operations, the reset values and `details` of the hardware."""
    digest = hashlib.sha256()

    def add_value(value: object) -> None:
        if isinstance(value, Coefficients):
            value = (value.name, value.word, value.reset_values)
        if isinstance(value, tuple | list):
            for item in value:
                add_value(item)
        elif isinstance(value, np.ndarray):
            digest.update(repr(value.shape).encode() + value.astype("<i8").tobytes())
        else:
            digest.update(f"{value.name if isinstance(value, Node) else value};".encode())

    for node in graph.nodes:
        add_value([type(node).__name__, *(getattr(node, each.name) for each in fields(node))])
    add_value([*graph.outputs.items(), *details])
    return int.from_bytes(digest.digest()[:4])
