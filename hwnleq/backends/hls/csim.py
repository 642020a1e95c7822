"""C-simulation: compile the current sources of an HLS project and compare with the reference."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hwnleq.backends.hls import vectors
from hwnleq.backends.hls.programs import FAST, STREAM_COUNTS, VENDOR, start_build, start_simulation
from hwnleq.errors import InputError, ToolError
from hwnleq.ir.equivalence import Check
from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import Ints, MatrixProduct
from hwnleq.progress import show_task, track_items
from hwnleq.toolchain.process import fill_buffer
from hwnleq.toolchain.testbench import run_testbench

MIN_TIMEOUT_S = 240
TIMEOUT_S_PER_OPERATION = 1e-3  # per operation of one symbol; about 50 times the measured time
BLOCK_VALUES = 2**21


def run_csim(graph: Graph, project_directory: Path, codes: Ints | None = None) -> Check:
    """Check every layer on the symbols in tb_data, with the vendor's number types.

    If the input integers `codes`, [symbols, elements], are other than those, the same sources are
    also built with fast types, and their outputs are compared on all of `codes`.
    """
    project_directory = project_directory.resolve()
    if not (project_directory / "Makefile").is_file():
        raise InputError(f"{project_directory} is not an HLS project. Make one with `hwnleq hls`.")
    if codes is not None and not len(codes):
        return Check.from_counts(0, 0)
    stored = vectors.read_stored_inputs(graph, project_directory / "tb_data")
    if codes is None or (stored is not None and np.array_equal(codes, stored)):
        return _check_stored(graph, project_directory, stored)
    with start_build(project_directory, FAST, compute_timeout_s(graph)) as wait_for_fast_build:
        sampled = _check_stored(graph, project_directory, stored)
        if sampled.status != "pass":
            return sampled
        # The fast types do not support every manual edit or every compiler.
        program = VENDOR
        with suppress(ToolError):
            program = VENDOR if wait_for_fast_build() else FAST
    check = compare_outputs(graph, project_directory, program, codes)
    if check.status != "pass":
        return check
    types = "fast integer types" if program == FAST else "the vendor's ap types"
    detail = f"outputs of {len(codes):,} symbols with {types}; {sampled.detail}"
    return replace(check, detail=detail)


def compute_timeout_s(graph: Graph) -> float:
    """For compiling, or for simulating a few thousand symbols."""
    matrices = (node for node in graph.nodes if isinstance(node, MatrixProduct))
    operations = sum(node.weights.size * node.groups for node in matrices)
    operations += sum(node.size for node in graph.nodes)
    return MIN_TIMEOUT_S + operations * TIMEOUT_S_PER_OPERATION


def compare_outputs(graph: Graph, project_directory: Path, program: str, codes: Ints) -> Check:
    """Stream all of `codes` through one run of a compiled program, and compare block by block.

    Each of the program's streams simulates one segment of `codes`. Segments overlap by the graph's
    memory, so every symbol is checked with its true history.
    """
    stream_count, overlap = STREAM_COUNTS[program], min(graph.memory_symbols, len(codes))
    length = overlap + -(-(len(codes) - overlap) // stream_count)
    starts = [k * (len(codes) - length) // max(stream_count - 1, 1) for k in range(stream_count)]
    width = sum(node.size for node in graph.outputs.values())
    block_size = min(max(BLOCK_VALUES // (width * stream_count), 1), vectors.MAX_SYMBOLS)
    buffer = np.empty((block_size, width, stream_count), np.int64)
    is_mismatch = np.zeros(len(codes), bool)
    log = project_directory / f"{program}-stream.log"
    segments = [codes[start : start + length] for start in starts]
    with start_simulation(project_directory / program, segments, log) as output_pipe:
        for offset in track_items(range(0, length, block_size), "C-simulation"):
            actual = buffer[: length - offset]
            if not fill_buffer(actual.data, output_pipe, compute_timeout_s(graph)):
                return Check("fail", detail=f"the simulation crashed or hung; see {log}")
            for stream, start in enumerate(starts):
                warmup = max(overlap - offset, 0) if start else 0
                first, stop = start + offset + warmup, start + offset + len(actual)
                if first < stop:
                    expected = vectors.compute_outputs(graph, codes, first, stop)
                    is_mismatch[first:stop] |= (actual[warmup:, :, stream] != expected).any(axis=1)
    detail = ""
    if is_mismatch.any():
        detail = _describe_mismatch(graph, project_directory, codes, int(is_mismatch.argmax()))
    return Check.from_counts(len(codes), int(is_mismatch.sum()), detail)


def _describe_mismatch(graph: Graph, project_directory: Path, codes: Ints, symbol: int) -> str:
    """Replay the inputs that reach a wrong symbol with the vendor's types, to name the layer."""
    first = max(symbol - graph.memory_symbols, 0)
    with TemporaryDirectory() as scratch:
        vectors.write_vectors(graph, Path(scratch), codes[first : symbol + 1])
        replay = _run_testbench(graph, project_directory, Path(scratch), first)
    return replay.detail if replay.mismatches else f"the outputs first differ at symbol {symbol}"


def _check_stored(graph: Graph, project_directory: Path, stored: Ints | None) -> Check:
    with (
        show_task("Compiling the C-simulation"),
        start_build(project_directory, VENDOR, compute_timeout_s(graph)) as wait_for_build,
    ):
        if error := wait_for_build():
            return Check("fail", detail=f"the sources do not compile: {error}")
    with show_task("C-simulation with the vendor's types"):
        check = _run_testbench(graph, project_directory, project_directory / "tb_data")
    if check.status == "pass" and stored is None:
        return Check("fail", detail="tb_data does not hold this model's outputs")
    return check


def _run_testbench(
    graph: Graph, project_directory: Path, vector_directory: Path, first_symbol: int = 0
) -> Check:
    command = [str(project_directory / VENDOR), str(vector_directory), str(first_symbol)]
    log = project_directory / f"{VENDOR}.log"
    check = run_testbench(command, project_directory, log, compute_timeout_s(graph))
    detail = f"every layer on {check.symbols:,} symbols with the vendor's ap types"
    return replace(check, detail=detail) if check.status == "pass" else check
