"""The testbench's files: inputs, the reference's outputs, and a digest of every layer."""

from contextlib import suppress
from pathlib import Path
from warnings import catch_warnings

import numpy as np

from hwnleq.files import replacing
from hwnleq.ir.graph import Graph
from hwnleq.ir.interpreter import run_graph, trace_graph
from hwnleq.ir.liveness import find_live_elements
from hwnleq.ir.ops import Ints, Mask, Node
from hwnleq.toolchain.design_files import DIGEST_FILE, INPUT_FILE, OUTPUT_FILE

MAX_SYMBOLS = 2048
SAMPLE_HEAD, SAMPLE_TAIL = 1000, 500
TRACED_VALUES = 2**22  # bounds the memory that tracing takes


def select_sample(codes: Ints) -> Ints:
    """The inputs for the slow vendor types: the head, and the full-scale inputs at the tail."""
    if len(codes) <= MAX_SYMBOLS:
        return codes
    return np.concatenate([codes[:SAMPLE_HEAD], codes[-SAMPLE_TAIL:]])


def get_comparison_masks(graph: Graph) -> dict[Node, Mask]:
    """The firmware leaves out elements that no output depends on."""
    return {node: live | node.is_constant for node, live in find_live_elements(graph).items()}


def compute_digests(values: Ints, compared: Mask | bool = True) -> Ints:
    """32 bits for each row of `values`. `digest_key` in hwnleq_probes.h is the same sequence."""
    spread = np.arange(1, values.shape[-1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys = (spread ^ spread >> 29) * np.uint64(0xBF58476D1CE4E5B9) | 1
    return (values.astype(np.uint64) @ (keys * compared) >> 32).astype(np.int64)


def compute_outputs(graph: Graph, codes: Ints, first: int, stop: int) -> Ints:
    """The reference's outputs side by side, for rows `first` to `stop` of `codes`."""
    history = min(first, graph.memory_symbols)
    return np.hstack(list(run_graph(graph, codes[first - history : stop]).values()))[history:]


def read_stored_inputs(graph: Graph, vector_directory: Path) -> Ints | None:
    """The inputs in `vector_directory`, if the outputs beside them are this graph's."""
    with suppress(OSError, ValueError), catch_warnings(action="ignore"):  # an empty file warns
        codes = np.loadtxt(vector_directory / INPUT_FILE, np.int64, ndmin=2)
        stored = np.loadtxt(vector_directory / OUTPUT_FILE, np.int64, ndmin=2)
        if np.array_equal(stored, compute_outputs(graph, codes, 0, len(codes))):
            return codes
    return None


def write_vectors(graph: Graph, vector_directory: Path, codes: Ints) -> None:
    compared = get_comparison_masks(graph)
    results, digests = [], []
    block = max(TRACED_VALUES // sum(node.size for node in graph.nodes), graph.memory_symbols, 1)
    for start in range(0, max(len(codes), 1), block):
        history = min(start, graph.memory_symbols)
        layers = trace_graph(graph, codes[start - history : start + block])
        values = {node: layers[node.name][history:] for node in graph.nodes}
        results.append(np.hstack([values[node] for node in graph.outputs.values()]))
        digests.append(
            np.column_stack([compute_digests(values[node], compared[node]) for node in values])
        )
    for name, rows in {INPUT_FILE: [codes], OUTPUT_FILE: results, DIGEST_FILE: digests}.items():
        with replacing(vector_directory / name) as scratch:
            np.savetxt(scratch, np.vstack(rows), fmt="%d")
