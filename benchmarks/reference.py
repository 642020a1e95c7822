"""The NumPy interpreter against qonnx's executor, and against the bare matrix products.

    python benchmarks/reference.py [foreign | equalizers]

foreign: 242-230-64 perceptrons with 8-bit weights and activations, written as another exporter
would, with a batch of 1. `hwnleq.apply` is timed whole, including opening the run directory and
importing the model. qonnx gets the model already loaded, cleaned up and at its fastest batch size.
Both use one thread and are measured in CPU time.

equalizers: the pruned CNN's and the DNN's shapes with random weights, for two channels, in wall
time. That DNN has no dead units, which is the interpreter's worst case. The interpreter goes from
floats to decisions and soft symbols: it computes the front end and a classifier's scores, and
stores neither. qonnx runs the same file on its block of symbols. The bare products are the dense
layers alone, in float32 BLAS on blocks of 1,024 rows, and store nothing. Memory is what the
interpreter allocates beyond its results.
"""

import os
import sys
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import helper, numpy_helper
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.util.cleanup import cleanup_model
from threadpoolctl import threadpool_limits

import hwnleq
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.frontends.qonnx.onnx_node import QUANT_DOMAIN
from hwnleq.ir import interpreter, ops
from hwnleq.threads import use_one_onnxruntime_thread

SYMBOLS = 2**13
BLOCK_ROWS = 1024
FOREIGN_ROWS = 2**18
QONNX_BATCHES = (2**12, 2**14, 2**16)
SCALE_FACTORS = {"power-of-two scales": 1.0, "float scales": 1.137}


def build_foreign_model(scale_factor, batch_size):
    """Quant, MatMul, Add, Relu, Quant, MatMul, Add. Biases are floats in both variants."""
    random, nodes, constants = np.random.default_rng(0), [], []

    def add_node(op_type, *operands, **attributes):
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                constants.append(
                    numpy_helper.from_array(np.array(operand, "f4"), f"c{len(constants)}")
                )
            names.append(operand if isinstance(operand, str) else constants[-1].name)
        nodes.append(helper.make_node(op_type, names, [f"y{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def add_quantizer(x, scale, signed=1):
        attributes = {
            "signed": signed,
            "narrow": 0,
            "rounding_mode": "ROUND",
            "domain": QUANT_DOMAIN,
        }
        return add_node("Quant", x, scale * scale_factor, 0, 8, **attributes)

    def add_layer(x, *shape):
        weights = add_quantizer(random.normal(0, 1 / 16, shape), 2**-9)
        return add_node("Add", add_node("MatMul", x, weights), random.normal(0, 0.1, shape[1]))

    hidden = add_node("Relu", add_layer(add_quantizer("x", 2**-5), 242, 230))
    output = add_layer(add_quantizer(hidden, 2**-6, signed=0), 230, 64)
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (batch_size, size))
        for name, size in (("x", 242), (output, 64))
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid(QUANT_DOMAIN, 1)]
    graph = helper.make_graph(nodes, "foreign", [x], [y], constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def run_qonnx(model, rows, batch_size):
    source, result = model.graph.input[0].name, model.graph.output[0].name
    batches = np.split(rows, len(rows) // batch_size)
    return np.concatenate([execute_onnx(model, {source: batch})[result] for batch in batches])


def benchmark_foreign(directory):
    print(
        "| Model | hwnleq.apply, rows/s | qonnx, rows/s | Batch | Times qonnx | Rows that agree |"
    )
    print("| --- " * 6 + "|")
    rows = np.random.default_rng(1).standard_normal((FOREIGN_ROWS, 242), np.float32)
    peer_rows = rows[: max(QONNX_BATCHES)]
    for index, (name, scale_factor) in enumerate(SCALE_FACTORS.items()):
        path, run_directory = directory / f"foreign_{index}.onnx", directory / f"run_{index}"
        onnx.save(build_foreign_model(scale_factor, 1), path)
        hwnleq.run(path, run_directory, until="export")
        runs = {"apply": partial(hwnleq.apply, run_directory, rows)}
        for batch_size in QONNX_BATCHES:
            peer = cleanup_model(ModelWrapper(build_foreign_model(scale_factor, batch_size)))
            runs[batch_size] = partial(run_qonnx, peer, peer_rows, batch_size)
        rates = dict.fromkeys(runs, 0)
        with threadpool_limits(1), use_one_onnxruntime_thread():
            for key in 5 * list(runs):  # interleaved, so that all see the same machine load
                start = time.process_time()
                row_count = len(np.asarray(runs[key]()))
                rates[key] = max(rates[key], row_count / (time.process_time() - start))
            # qonnx's float32 sums can move a hidden value across a rounding boundary.
            errors = np.abs(runs["apply"]().outputs[: len(peer_rows)] - runs[batch_size]()).max(
                axis=1
            )
        rate = rates.pop("apply")
        batch_size = max(rates, key=rates.get)
        print(
            f"| {name} | {rate:,.0f} | {rates[batch_size]:,.0f} | {batch_size} "
            f"| {rate / rates[batch_size]:.2f} | {np.mean(errors < 1e-5):.2%} |"
        )


def export_untrained(name, directory, **changes):
    import torch

    from hwnleq.signals.signature import SignalFormat
    from hwnleq.training import checkpoint
    from hwnleq.training.export import export_model
    from hwnleq.training.settings import MODELS

    torch.manual_seed(0)
    settings = MODELS[name](variant="paper", **changes)
    model = checkpoint.build_model(
        settings, SignalFormat.from_levels(channels=2, rails=2, levels=8)
    ).eval()
    for layer in model.dense_layers.values():
        layer.fold_norm()
        torch.nn.init.normal_(layer.weight, std=len(layer.weight) ** -0.5)
    for quantizer in model.named_quantizers.values():
        quantizer.calibrating = True
    with torch.no_grad():
        model(symbols := torch.rand(2 * BLOCK_ROWS, 4) * 2 - 1)
    checkpoint.save_checkpoint(model, settings, directory / checkpoint.WEIGHTS_FILE)
    export_model(directory, directory / f"{name}.onnx", symbols.numpy())
    return directory / f"{name}.onnx"


def measure_seconds(function, repeats=7):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_memory_mb(graph, codes):
    tracemalloc.start()
    outputs = interpreter.run_graph(graph, codes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - sum(values.nbytes for values in outputs.values())) / 2**20


def measure_equalizer(path, threads):
    warnings.simplefilter("ignore")  # qonnx expects the shapes that its clean-up would add
    model, peer = read_model(path), ModelWrapper(str(path))
    graph, long_inputs = model.graph, model.make_random_inputs(10 * SYMBOLS)
    short_inputs, block = (
        long_inputs[:SYMBOLS],
        {"symbols": long_inputs[: model.analysis.row_count]},
    )
    names = [name for name in graph.outputs if name != "scores"]
    layers = [
        (np.ones((BLOCK_ROWS * node.groups, len(node.weights)), "f4"), node.weights.astype("f4"))
        for node in graph.nodes
        if isinstance(node, ops.Matrix)
    ]
    short, long = (
        measure_seconds(lambda x=x: interpreter.run_graph(graph, model.encode_inputs(x), names))
        for x in (short_inputs, long_inputs)
    )
    rate, blocks = len(long_inputs) / long, len(long_inputs) // BLOCK_ROWS
    bare = (
        blocks * BLOCK_ROWS / measure_seconds(lambda: [(x @ w).shape for x, w in blocks * layers])
    )
    peer_rate = model.analysis.row_count / measure_seconds(
        lambda: execute_onnx(peer, block), repeats=2
    )
    memory = [measure_memory_mb(graph, model.encode_inputs(x)) for x in (short_inputs, long_inputs)]
    return (
        f"| {graph.name} | {threads} | {rate:,.0f} | {peer_rate:,.0f} | {rate / peer_rate:,.0f} "
        f"| {bare:,.0f} | {bare / rate:.2f} | {long / short:.1f} "
        f"| {memory[0]:.0f}, {memory[1]:.0f} |"
    )


def benchmark_equalizers(directory):
    paths = [export_untrained("cnn", directory, channels=230), export_untrained("dnn", directory)]
    print(
        "| Network | Threads | Interpreter, symbols/s | qonnx, symbols/s | Times qonnx "
        "| Bare products, symbols/s | Time over bare | Time for 10 x the symbols "
        "| Memory at 1 x and 10 x, MB |"
    )
    print("| --- " * 9 + "|")
    for path in paths:
        for threads in (1, os.cpu_count()):
            with threadpool_limits(threads):
                print(measure_equalizer(path, threads))


if __name__ == "__main__":
    benchmarks = {"foreign": benchmark_foreign, "equalizers": benchmark_equalizers}
    with TemporaryDirectory() as scratch:
        for benchmark in sys.argv[1:] or benchmarks:
            benchmarks[benchmark](Path(scratch))
