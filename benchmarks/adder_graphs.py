"""One trained dense network as hwnleq's Verilog and as alkaid's, under the same Yosys command.

    python benchmarks/adder_graphs.py

The network is one channel of the default `mlp` on `thz-reference`, resumed in runs/adder-graphs.
Both tools get the same integers, truncate between layers, and use no DSP slice. alkaid gets as
many pipeline stages as hwnleq takes. Each design is flattened.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from alkaid.codegen import RTLModel
from alkaid.trace import FVArrayInput, trace

import hwnleq
from hwnleq.backends.rtl.backend import RtlBackend
from hwnleq.backends.rtl.stream import WRAPPER_LATENCY
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.ir import ops
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.graph import Graph
from hwnleq.ir.interpreter import run_graph
from hwnleq.pipeline.run_directory import MODEL
from hwnleq.targets.target import Target
from hwnleq.toolchain.design_files import RTL_TOP
from hwnleq.toolchain.process import run_tool
from hwnleq.toolchain.yosys import build_yosys_command, count_netlist

PEER_TOP = "network"
TARGET = Target(max_parallel_count=sys.maxsize)
SYNTHESIS = f"synth_xilinx -family {TARGET.part.family} -flatten -noiopad -noclkbuf"


def extract_network(graph: Graph) -> Graph:
    """The first chain of matrices and requantizers."""
    source = next(node for node in graph.nodes if isinstance(node, ops.Matrix))
    word = source.inputs[0].format
    node = ops.Input(name="symbols", elements=source.inputs[0].size, word=word)
    while isinstance(source, ops.Matrix | ops.Requantize):
        changes = {"rounding": "floor"} if isinstance(source, ops.Requantize) else {}
        node = replace(source, inputs=(node,), **changes)
        source = graph.consumers[source][0]
    return Graph({"soft": node})


def trace_peer(graph: Graph, codes: np.ndarray):
    """alkaid's adder graph, checked against hwnleq's reference on `codes`."""
    inputs = FVArrayInput(graph.input.size)
    x = inputs.quantize(1, graph.input.word.bits - 1, 0)
    for node in graph.nodes[1:]:
        if isinstance(node, ops.Matrix):
            x = x @ node.weights.astype(np.float32) + node.bias.astype(np.float32)
        else:
            x = (x * 2.0**-node.shift).quantize(0, node.high.bit_length(), 0, "SAT", "TRN")
    logic = trace(inputs, x)
    expected = run_graph(graph, codes)["soft"]
    np.testing.assert_array_equal(logic.predict(codes.astype(np.float64)), expected)
    return logic


def print_row(label: str, directory: Path, pattern: str, top: str, stage_count: int) -> None:
    script = [f"read_verilog -sv {pattern}", f"{SYNTHESIS} -top {top}", f"rename {top} {RTL_TOP}"]
    command = build_yosys_command(*script, "write_json net.json")
    run_tool(command, cwd=directory, log=directory / "yosys.log", timeout_s=3600, name="Yosys")
    result = count_netlist(json.loads((directory / "net.json").read_bytes()), TARGET)
    row = result.row
    figures = (row.lut, row.carry, row.ff, row.dsp, stage_count, result.stage_depth)
    print(f"| {label} | {' | '.join(f'{figure:,}' for figure in figures)} |", flush=True)


def main() -> None:
    run = hwnleq.run("thz-reference", "runs/adder-graphs", model="mlp", until="export")
    graph = extract_network(read_model(run.folder / MODEL).graph)
    codes = make_stress_inputs(graph, 256)
    weight_count = sum(np.count_nonzero(getattr(node, "weights", 0)) for node in graph.nodes)
    print(f"{weight_count:,} non-zero weights; `{SYNTHESIS}`\n")
    print("| Verilog | LUT | CARRY8 | FF | DSP | Stages | Carry chains per stage |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    # With unlimited fabric, no product is allocated to a DSP slice.
    target = replace(TARGET, part=replace(TARGET.part, lut=10**12, ff=10**12))
    with TemporaryDirectory() as scratch:
        directory = Path(scratch, "hwnleq")
        plan = RtlBackend().generate(graph, target, directory, codes)
        stage_count = plan.latency_cycles - WRAPPER_LATENCY
        print_row("hwnleq", directory, "*.v", "hwnleq_lane", stage_count)
        logic = trace_peer(graph, codes)
        for label, is_ternary in (("alkaid", True), ("alkaid, two-input adders", False)):
            directory = Path(scratch, f"alkaid-{is_ternary}")
            RTLModel(
                logic, directory, PEER_TOP, n_stages=stage_count, ternary_fuse=is_ternary
            ).write()
            print_row(label, directory, "src/*.v src/static/*.v", PEER_TOP, stage_count)


if __name__ == "__main__":
    main()
