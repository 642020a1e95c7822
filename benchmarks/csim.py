"""C-simulation against stock hls4ml `predict`, in symbols per second of CPU time.

    python benchmarks/csim.py [foreign | equalizers | MODEL.onnx ...]

foreign, and any MODEL.onnx: the public API, `hwnleq.csim`, which includes generating the inputs,
computing the reference and comparing. The foreign model is a 242-230-64 perceptron with 8-bit
weights and activations. The rate is that of the additional symbols of a long call over a short
one, which leaves out the startup: compiling, and checking the sample with the vendor's types.

equalizers: random weights in the shapes of the pruned CNN and DNN, for two channels, through the
HLS back end. That DNN has no dead units, which is the worst case for hwnleq.

Stock hls4ml cannot read a front end or a decision, so it runs the dense layers alone and compares
nothing. Its rate leaves out compiling.
"""

import io
import os
import resource
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from hls4ml.converters import convert_from_onnx_model
from reference import build_foreign_model

import hwnleq
from hwnleq.backends.hls.convert import build_hls4ml_config, build_qonnx_model
from hwnleq.backends.hls.csim import compare_outputs, run_csim
from hwnleq.backends.hls.dense import DenseFolding, DenseLayer, fit_format
from hwnleq.backends.hls.programs import FAST
from hwnleq.backends.hls.project import write_project
from hwnleq.config.recipe import MAX_CHECK_SYMBOLS
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.ir import ops
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.graph import Graph
from hwnleq.pipeline.reference_stages import MAX_CHECK_VALUES
from hwnleq.targets.target import Target

SYMBOLS = 2**16
REPEAT_COUNT = 2  # the compiler's time varies, and the rate is a difference
SHORT_SYMBOLS = 2**12
SAMPLE_SYMBOLS = 1280
STOCK_PRODUCTS = 10**8
random = np.random.default_rng(0)


def make_layer(name, x, outputs, groups, density=1.0):
    shape = (x.size // groups, outputs)
    weights = random.integers(-127, 128, shape) * (random.random(shape) < density)
    return ops.Matrix(
        name=name, inputs=(x,), weights=weights, bias=random.integers(-99, 99, outputs)
    )


def requantize(x, low=0, high=255):
    limits = {"shift": x.format.bits - 10, "rounding": "half_even", "low": low, "high": high}
    return ops.Requantize(name=f"{x.name}_rounded", inputs=(x,), **limits)


def select_random(name, x, size):
    return ops.Select(name=name, inputs=(x,), index=random.integers(0, x.size, size))


def make_complex_products(name, left, right, size):
    operands = (
        select_random(f"{name}_left", left, 2 * size),
        select_random(f"{name}_right", right, 2 * size),
    )
    products = ops.Product(name=name, inputs=operands)
    halves = tuple(select_random(f"{name}_half{k}", products, size) for k in range(2))
    terms = {"gains": random.choice([-1, 1], (2, size)), "offset": np.zeros(size, np.int64)}
    return requantize(ops.Add(name=f"{name}_sum", inputs=halves, **terms), -128, 127)


def make_cnn_graph():
    symbols = ops.Input(name="symbols", elements=4, word=ops.Format(8, True))
    window = ops.Window(name="window", inputs=(symbols,), taps=21)
    pairs = make_complex_products("pairs", window, window, 36)
    history = ops.Window(name="history", inputs=(pairs,), taps=11)
    triplets = make_complex_products("triplets", window, history, 484)
    scores = make_layer("scores", requantize(make_layer("hidden", triplets, 230, 2)), 64, 2)
    decisions = ops.ArgMax(name="decisions", inputs=(scores,), group=64)
    return Graph({"scores": scores, "decisions": decisions}, name="CNN, 242-230-64")


def make_dnn_graph():
    symbols = ops.Input(name="symbols", elements=4, word=ops.Format(8, True))
    window = ops.Window(name="window", inputs=(symbols,), taps=186)
    rails = []
    for rail in range(4):
        x = requantize(
            make_layer(f"first{rail}", select_random(f"taps{rail}", window, 371), 360, 1, 0.05)
        )
        x = requantize(make_layer(f"second{rail}", x, 260, 1, 0.05))
        rails.append(make_layer(f"last{rail}", x, 1, 1))
    soft = ops.Select(name="soft", inputs=tuple(rails), index=np.arange(4))
    return Graph({"soft": soft}, name="DNN, 371-360-260-1")


def get_cpu_seconds():
    return sum(os.times()[:4])


def time_stock_layer(matrix, directory):
    """Per group and symbol, with hls4ml's default strategy."""
    n_in, n_out = matrix.weights.shape
    dense = DenseLayer(matrix, None, np.arange(n_in), np.arange(n_out), matrix.bias)
    folding = DenseFolding("Latency", 1, n_in, n_out, n_in * n_out)
    config = build_hls4ml_config(dense, folding)
    # hls4ml's own QONNX path makes constants ap_fixed, which it simulates faster than ap_int.
    for role, values in (("weight", matrix.weights), ("bias", matrix.bias)):
        config["LayerName"]["sums"]["Precision"][role] = str(fit_format(values))
    options = {"hls_config": config, "backend": "Vitis"}
    with redirect_stdout(io.StringIO()):
        model = convert_from_onnx_model(
            build_qonnx_model(dense, folding), str(directory), **options
        )
        model.compile()
    word = matrix.inputs[0].format
    shape = (min(STOCK_PRODUCTS // matrix.weights.size, SYMBOLS), n_in)
    inputs = random.integers(word.low, word.high, shape).astype(np.float32)
    model.predict(inputs[:2])  # loads the weights
    start = time.process_time()
    model.predict(inputs)
    return (time.process_time() - start) / len(inputs)


def measure_stock_rate(graph, directory):
    matrices = [node for node in graph.nodes if isinstance(node, ops.Matrix)]
    by_shape = {matrix.weights.shape: matrix for matrix in matrices}
    seconds = {
        shape: time_stock_layer(matrix, directory / matrix.name)
        for shape, matrix in by_shape.items()
    }
    return 1 / sum(matrix.groups * seconds[matrix.weights.shape] for matrix in matrices)


def measure_backend(graph, directory):
    """Symbols per second, and the startup time in seconds."""
    write_project(graph, Target(), directory, make_stress_inputs(graph, SAMPLE_SYMBOLS))
    codes = make_stress_inputs(graph, SYMBOLS, seed=1)
    start = get_cpu_seconds()
    sampled = run_csim(graph, directory, codes[:1])
    ready = get_cpu_seconds()
    for check in (sampled, compare_outputs(graph, directory, FAST, codes)):
        if check.status != "pass":
            sys.exit(f"{graph.name}: {check.detail}")
    return SYMBOLS / (get_cpu_seconds() - ready), ready - start


def measure_api(path, graph, directory):
    """Symbols per second, and the startup time in seconds."""

    def time_csim(symbols):
        start = get_cpu_seconds()
        hwnleq.csim(directory, symbols=symbols)  # raises on a mismatch
        return get_cpu_seconds() - start

    hwnleq.run(path, directory, until="hls")
    symbols = min(MAX_CHECK_VALUES // graph.input.size, MAX_CHECK_SYMBOLS)
    times = [(time_csim(SHORT_SYMBOLS), time_csim(symbols)) for _ in range(REPEAT_COUNT)]
    startup_s, total_s = np.min(times, axis=0)
    return (symbols - SHORT_SYMBOLS) / (total_s - startup_s), startup_s


def print_row(graph, path=None):
    with TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        rate, startup_s = measure_api(path, graph, run) if path else measure_backend(graph, run)
        stock = measure_stock_rate(graph, Path(scratch))
    print(f"| {graph.name} | {stock:,.0f} | {rate:,.0f} | {rate / stock:.0f} | {startup_s:.1f} |")


def main():
    print("| Network | Stock hls4ml, symbols/s | hwnleq, symbols/s | Speedup | Startup, s |")
    print("| --- | --- | --- | --- | --- |")
    for case in sys.argv[1:] or ["foreign", "equalizers"]:
        if case == "equalizers":
            print_row(make_cnn_graph())
            print_row(make_dnn_graph())
            continue
        with TemporaryDirectory() as scratch:
            path = Path(scratch, "foreign.onnx") if case == "foreign" else Path(case)
            if case == "foreign":
                onnx.save(build_foreign_model(scale_factor=1.0, batch_size=1), path)
            print_row(read_model(path).graph, path)
    scopes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak_kb = max(resource.getrusage(scope).ru_maxrss for scope in scopes)
    print(f"\nPeak memory of any one process: {peak_kb / 1024:.0f} MB")


if __name__ == "__main__":
    main()
