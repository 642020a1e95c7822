"""Simplification passes on the finished graph: bias fusion, window sharing and naming."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import Add, ArgMax, Ints, Matrix, Node, Select, Window

Inputs = tuple[Node, ...]


def simplify_graph(graph: Graph) -> Graph:
    return _assign_names(_share_windows(_fuse_biases(graph)))


def rewrite_nodes(graph: Graph, rewrite_node: Callable[[Node, Inputs], Node]) -> Graph:
    rewritten: dict[Node, Node] = {}
    for node in graph.nodes:
        rewritten[node] = rewrite_node(node, tuple(rewritten[source] for source in node.inputs))
    return replace(graph, outputs={name: rewritten[node] for name, node in graph.outputs.items()})


def _fuse_biases(graph: Graph) -> Graph:
    """Fuse into its matrices an Add that only scales and offsets their columns."""

    def has_one_consumer(node: Node) -> bool:
        return len(graph.consumers[node]) == 1 and node not in graph.outputs.values()

    def rewrite_node(node: Node, inputs: Inputs) -> Node:
        if isinstance(node, Add) and len(inputs) == 1 and has_one_consumer(node.inputs[0]):
            (source,) = inputs
            if fused := _fuse_add(source, node, np.arange(node.size)):
                return fused
            if isinstance(source, Select) and all(map(has_one_consumer, node.inputs[0].inputs)):
                sizes, order = [item.size for item in source.inputs], np.argsort(source.index)
                if np.array_equal(source.index[order], np.arange(sum(sizes))):
                    pairs = zip(source.inputs, np.split(order, np.cumsum(sizes)), strict=False)
                    parts = [_fuse_add(item, node, indices) for item, indices in pairs]
                    if all(parts):
                        matrices = tuple(filter(None, parts))
                        return replace(source, inputs=matrices, frac_bits=node.frac_bits)
        return node if inputs == node.inputs else replace(node, inputs=inputs)

    return rewrite_nodes(graph, rewrite_node)


def _fuse_add(matrix: Node, add: Add, indices: Ints) -> Matrix | None:
    """`matrix` fused with the elements `indices` of `add`, if all its groups are scaled alike."""
    if not isinstance(matrix, Matrix):
        return None
    gains, offset = (item[indices].reshape(matrix.groups, -1) for item in (*add.gains, add.offset))
    if (gains != gains[0]).any() or (offset != offset[0]).any():
        return None
    weights, bias = matrix.weights * gains[0], matrix.bias * gains[0] + offset[0]
    return replace(matrix, weights=weights, bias=bias, frac_bits=add.frac_bits)


def _share_windows(graph: Graph) -> Graph:
    """One window per signal. Only a Select reads a window, and a shorter one is a prefix."""
    taps: dict[Node, int] = {}
    for node in graph.nodes:
        if isinstance(node, Window):
            taps[node.inputs[0]] = max(node.taps, taps.get(node.inputs[0], 0))
    windows: dict[Node, Node] = {}

    def rewrite_node(node: Node, inputs: Inputs) -> Node:
        if isinstance(node, Window):
            if inputs[0] not in windows:
                windows[inputs[0]] = replace(node, inputs=inputs, taps=taps[node.inputs[0]])
            return windows[inputs[0]]
        if not isinstance(node, Select):
            return node if inputs == node.inputs else replace(node, inputs=inputs)
        starts = np.cumsum([0, *(source.size for source in inputs)])
        moved = [
            start + np.arange(old.size) for start, old in zip(starts, node.inputs, strict=False)
        ]
        index = np.concatenate([*moved, [-1]])[node.index]
        if len(inputs) == 1 and np.array_equal(index, np.arange(inputs[0].size)):
            return inputs[0]
        return replace(node, inputs=inputs, index=index)

    return rewrite_nodes(graph, rewrite_node)


def _assign_names(graph: Graph) -> Graph:
    """Make names unique. An Add, Select or ArgMax at an output is named after that output."""
    preferred = {node: node.name for node in graph.nodes} | {
        node: f"{name}_out"
        for name, node in graph.outputs.items()
        if isinstance(node, Add | Select | ArgMax)
    }
    reserved, used_names = set(preferred.values()), set(graph.outputs)
    uses: Counter[str] = Counter()

    def rewrite_node(node: Node, inputs: Inputs) -> Node:
        name = stem = preferred[node]
        while name in used_names or (name != stem and name in reserved):
            uses[stem] += 1
            name = f"{stem}_{uses[stem] + 1}"
        used_names.add(name)
        return replace(node, inputs=inputs, name=name)

    return rewrite_nodes(graph, rewrite_node)
