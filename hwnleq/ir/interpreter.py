"""The bit-accurate NumPy interpreter: the outputs of the hardware after a reset.

All arithmetic is in the operations' `evaluate_block`. This module splits the symbols into blocks,
carries each operation's memory from one block to the next, and frees operands after their last use.
"""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import Block, Ints, Matrix, Node, Select
from hwnleq.threads import map_chunks

BLOCK_VALUES = 2**19  # in the widest node's block, which then stays near the size of the CPU cache
MAX_BLOCK_SYMBOLS = 2**13
# With a ufunc buffer longer than a row, NumPy first copies a gain or a bias to every symbol.
BUFFER_VALUES = 512


def run_graph(graph: Graph, codes: Ints, names: Iterable[str] | None = None) -> dict[str, Ints]:
    """The outputs in `names`, by default all, for input `codes`. All are [symbols, elements]."""
    return _collect_values(
        graph, codes, {name: graph.outputs[name] for name in names or graph.outputs}
    )


def trace_graph(graph: Graph, codes: Ints) -> dict[str, Ints]:
    """Like `run_graph`, but for every node, by name and in evaluation order."""
    return _collect_values(graph, codes, {node.name: node for node in graph.nodes})


def run_switched_graphs(segments: Iterable[tuple[Graph, Ints]]) -> dict[str, Ints]:
    """The outputs of one design whose coefficients change between segments of input codes.

    Every operation uses a segment's coefficients for all of its symbols. The delay lines carry
    their contents from one segment to the next.
    """
    results: dict[str, list[NDArray]] = {}
    history: dict[str, Block] = {}
    for graph, codes in segments:
        executor = _BlockExecutor(graph, set(graph.outputs.values()))
        executor.history = {n: history.get(n.name, past) for n, past in executor.history.items()}
        block_symbols = _count_block_symbols(graph)
        for start in range(0, len(codes), block_symbols):
            blocks = executor.run_block(codes[start : start + block_symbols])
            for name, node in graph.outputs.items():
                results.setdefault(name, []).append(_flatten_block(blocks[node]).T.astype(np.int64))
        history = {node.name: past for node, past in executor.history.items()}
    return {name: np.concatenate(blocks) for name, blocks in results.items()}


def _count_block_symbols(graph: Graph) -> int:
    # The input counts four times, for the temporaries of `read_block`.
    width = max(4 * graph.input.size, *(node.size for node in graph.nodes))
    # An odd number of cache lines per row keeps the rows from evicting each other.
    return (min(BLOCK_VALUES // width, MAX_BLOCK_SYMBOLS) // 16 | 1) * 16


def _collect_values(graph: Graph, codes: Ints, nodes: Mapping[str, Node]) -> dict[str, Ints]:
    word = graph.input.word
    if codes.ndim != 2 or codes.shape[1] != graph.input.size:
        raise ValueError(f"codes: expected shape (N, {graph.input.size}), got {codes.shape}")
    if codes.size and not word.low <= codes.min() <= codes.max() <= word.high:
        raise ValueError(f"codes: expected values in {word}, got {codes.min()} to {codes.max()}")
    results = {name: np.empty((len(codes), node.size), np.int64) for name, node in nodes.items()}

    def store_block(rows: slice, values: Mapping[str, NDArray]) -> None:
        for name, result in results.items():
            result[rows] = values[name]

    stream_graph(graph, nodes, len(codes), codes.__getitem__, store_block)
    return results


def stream_graph(
    graph: Graph,
    nodes: Mapping[str, Node],
    symbol_count: int,
    read_block: Callable[[slice], NDArray],
    write_block: Callable[[slice, Mapping[str, NDArray]], None],
    min_block_symbols: int = 1,
) -> None:
    """Evaluate `nodes` block by block, so that the caller's conversions run in the CPU cache too.

    `read_block` returns the input codes of a slice of symbols, and `write_block` receives the
    values of `nodes`. Both use [symbols, elements], and may be called from several threads.
    """
    block_symbols = max(_count_block_symbols(graph), min_block_symbols)
    # glibc keeps freed memory up to twice the largest allocation it has seen. Without this one,
    # it returns the blocks to the system and faults them in again, which doubles the time.
    np.empty(8 * BLOCK_VALUES, np.float32)

    def run_chunk(start: int, stop: int) -> None:
        """The state at `start` is restored by running the `memory_symbols` inputs before it."""
        executor = _BlockExecutor(graph, set(nodes.values()))
        for first in range(max(start - graph.memory_symbols, 0), stop, block_symbols):
            end, skipped = min(first + block_symbols, stop), max(start - first, 0)
            blocks = executor.run_block(read_block(slice(first, end)))
            values = {
                name: _flatten_block(blocks[node]).T[skipped:] for name, node in nodes.items()
            }
            if end > start:
                write_block(slice(first + skipped, end), values)

    map_chunks(run_chunk, symbol_count, 2 * max(block_symbols, graph.memory_symbols))


class _BlockExecutor:
    """Evaluates consecutive blocks of symbols, starting from the reset state."""

    def __init__(self, graph: Graph, results: set[Node]) -> None:
        self.graph = graph
        self.history = {
            node: np.zeros((node.inputs[0].size, node.get_memory()), node.dtype)
            for node in graph.nodes
            if node.get_memory()
        }
        self.last_uses = {
            node: {x for x in node.inputs if x not in results and graph.consumers[x][-1] is node}
            for node in graph.nodes
        }
        # BLAS reads a transposed operand directly; other operations need contiguous rows.
        self.copies_input = not all(isinstance(x, Matrix) for x in graph.consumers[graph.input])

    @np.errstate()  # restores the buffer size
    def run_block(self, codes: NDArray) -> dict[Node, Block]:
        np.setbufsize(BUFFER_VALUES)
        source = self.graph.input
        block = codes.T.astype(
            source.dtype, "C" if self.copies_input else "K", copy=self.copies_input
        )
        blocks: dict[Node, Block] = {}
        for node in self.graph.nodes:
            operands = self._get_operands(node, blocks) if node.inputs else [block]
            blocks[node] = node.evaluate_block(*operands)
            for operand in self.last_uses[node]:
                del blocks[operand]
        return blocks

    def _get_operands(self, node: Node, blocks: Mapping[Node, Block]) -> list[Block]:
        if isinstance(node, Select):  # it indexes a Window's view without flattening it
            return [blocks[source] for source in node.inputs]
        first, *others = (
            _flatten_block(blocks[x]).astype(node.dtype, copy=False) for x in node.inputs
        )
        if node in self.history:
            first = np.hstack([self.history[node], first])
            self.history[node] = first[:, -node.get_memory() :].copy()
        elif node.in_place and not self._owns_operand(node, first):
            first = first.copy()
        return [first, *others]

    def _owns_operand(self, node: Node, block: Block) -> bool:
        """Whether `node` may overwrite `block`, its first operand."""
        first, *others = node.inputs
        return first in self.last_uses[node] and first not in others and block.flags.writeable


def _flatten_block(block: Block) -> Block:
    return block.reshape(-1, block.shape[-1])
